//! The few text forms that a column cannot parse as they are.

use std::io::Write;

use lakeferry_common::Result;
use lakeferry_common::rows::Value;
use lakeferry_common::schema::ColumnType;

use crate::table::WireType;
use crate::wire::malformed;

#[derive(Clone, Copy, Debug)]
pub enum TextForm {
    Plain,
    /// A `bytea` as `\x0aff`.
    Hex,
    /// An amount with any locale's symbols and separators.
    Money {
        scale: u8,
    },
}

impl TextForm {
    pub fn new(wire: WireType, closest: &ColumnType, wanted: &ColumnType) -> Self {
        match (wire.money_scale, closest, wanted) {
            (_, _, ColumnType::Text) => Self::Plain,
            (_, ColumnType::Binary, ColumnType::Binary) => Self::Hex,
            (Some(scale), ..) => Self::Money { scale },
            _ => Self::Plain,
        }
    }

    #[inline]
    pub fn value<'a>(self, text: &'a [u8], scratch: &'a mut Vec<u8>) -> Result<Value<'a>> {
        scratch.clear();
        match self {
            Self::Plain => Ok(Value::Text(text)),
            Self::Hex => {
                let Some((pairs, [])) = text.strip_prefix(b"\\x").map(<[u8]>::as_chunks) else {
                    return Err(malformed());
                };
                let digit = |byte: u8| char::from(byte).to_digit(16).ok_or_else(malformed);
                for [high, low] in pairs {
                    scratch.push((digit(*high)? << 4 | digit(*low)?) as u8);
                }
                Ok(Value::Binary(scratch))
            }
            // Every locale prints all the digits, and marks a negative amount with a minus or parentheses.
            Self::Money { scale } => {
                scratch.extend(text.iter().any(|byte| b"-(".contains(byte)).then_some(b'-'));
                scratch.extend(text.iter().filter(|byte| byte.is_ascii_digit()));
                write!(scratch, "e-{scale}").map_err(|_| malformed())?;
                Ok(Value::Text(scratch))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn money_reads_the_same_in_any_locale() {
        for text in ["-$1,234.50", "-1.234,50 €", "($1,234.50)", "CHF- 1'234.50"] {
            let scratch = &mut Vec::new();
            assert_eq!(TextForm::Money { scale: 2 }.value(text.as_bytes(), scratch), Ok(Value::Text(b"-123450e-2")));
        }
    }

    #[test]
    fn hex_is_whole_pairs_of_digits() {
        assert_eq!(TextForm::Hex.value(b"\\x00aF", &mut Vec::new()), Ok(Value::Binary(&[0, 0xaf])));
        for text in ["00", "\\x0", "\\x0g"] {
            assert_eq!(TextForm::Hex.value(text.as_bytes(), &mut Vec::new()), Err(malformed()), "{text}");
        }
    }
}
