//! Splits an array's text form, as the server prints it, into elements.

use lakeferry_common::Result;

use crate::wire::malformed;

/// False for several dimensions (`{{1},{2}}`) or another lower bound (`[0:1]={1,2}`).
#[inline]
pub fn is_list(text: &[u8]) -> bool {
    !matches!(text, [b'[', ..] | [b'{', b'{', ..])
}

/// `None` is a NULL element. The server quotes any element that could be taken for something else.
pub fn for_each_element(
    text: &[u8],
    delimiter: u8,
    scratch: &mut Vec<u8>,
    mut on_element: impl FnMut(Option<&[u8]>) -> Result<()>,
) -> Result<()> {
    let mut rest = match text {
        b"{}" => return Ok(()),
        [b'{', elements @ .., b'}'] => elements,
        _ => return Err(malformed()),
    };
    loop {
        if let [b'"', quoted @ ..] = rest {
            rest = unquote(quoted, scratch)?;
            on_element(Some(scratch))?;
        } else {
            let element;
            (element, rest) = rest.split_at(rest.iter().position(|byte| *byte == delimiter).unwrap_or(rest.len()));
            on_element((element != b"NULL").then_some(element))?;
        }
        match rest {
            [] => return Ok(()),
            [next, others @ ..] if *next == delimiter => rest = others,
            _ => return Err(malformed()),
        }
    }
}

/// Copies up to the closing quote, and returns what follows it.
fn unquote<'a>(mut text: &'a [u8], element: &mut Vec<u8>) -> Result<&'a [u8]> {
    element.clear();
    loop {
        let plain = text.iter().position(|byte| matches!(byte, b'"' | b'\\')).unwrap_or(text.len());
        element.extend_from_slice(&text[..plain]);
        match &text[plain..] {
            [b'"', rest @ ..] => return Ok(rest),
            [b'\\', escaped, rest @ ..] => {
                element.push(*escaped);
                text = rest;
            }
            _ => return Err(malformed()),
        }
    }
}

#[cfg(test)]
mod tests {
    use lakeferry_common::testing::seeded;
    use proptest::prelude::*;

    use super::*;

    /// Follows `array_out`.
    fn print(elements: &[Option<String>], delimiter: char) -> String {
        let print = |element: &Option<String>| match element {
            None => "NULL".to_owned(),
            Some(text) if text.is_empty() || text == "NULL" || text.contains(['"', '\\', '{', '}', ' ', delimiter]) => {
                format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
            }
            Some(text) => text.clone(),
        };
        format!("{{{}}}", elements.iter().map(print).collect::<Vec<_>>().join(&delimiter.to_string()))
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_printed_list_splits_back(
            elements in prop::collection::vec(prop::option::of(r#"NULL|[aé"\\{}\[,; ]{0,4}"#), 0..5),
            delimiter in prop::sample::select(vec![',', ';']),
        ) {
            let (text, mut found) = (print(&elements, delimiter), Vec::new());
            prop_assert!(is_list(text.as_bytes()));
            for_each_element(text.as_bytes(), delimiter as u8, &mut Vec::new(), |element| {
                found.push(element.map(|element| String::from_utf8(element.into()).unwrap()));
                Ok(())
            })?;
            prop_assert_eq!(found, elements);
        }
    }
}
