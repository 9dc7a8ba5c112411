//! Operators and functions on text.

use arrow::array::{Array, BooleanArray, Int64Array, StringArray};
use arrow::compute::kernels::comparison;
use arrow::compute::kernels::concat_elements::concat_elements_utf8;
use lakeferry_common::Result;

use super::compare::datum;
use super::kind::Kind;
use super::values::{Values, aligned, rows};
use super::{Evaluator, kernel_failed, refused};
use crate::predicate::expr::{Like, PatternPart};

/// The ways in which a source may change the case of letters.
#[derive(Clone, Copy)]
pub(super) enum Casing {
    /// The C locale, and SQLite.
    Ascii,
    /// The C library's other locales: `ß` stays.
    LetterByLetter,
    /// ICU: `ß` becomes `SS`.
    Full,
}

impl Casing {
    fn apply(self, text: &str, to_upper: bool) -> String {
        let letter = |letter: char| {
            let (mut upper, mut lower) = (letter.to_uppercase(), letter.to_lowercase());
            if to_upper { upper.next().filter(|_| upper.len() == 0) } else { lower.next() }.unwrap_or(letter)
        };
        match (self, to_upper) {
            (Self::Ascii, true) => text.to_ascii_uppercase(),
            (Self::Ascii, false) => text.to_ascii_lowercase(),
            (Self::LetterByLetter, _) => text.chars().map(letter).collect(),
            (Self::Full, true) => text.to_uppercase(),
            (Self::Full, false) => text.to_lowercase(),
        }
    }
}

impl Values {
    /// As the argument of a function that takes text.
    pub fn into_text(self) -> Result<Self> {
        if self.kind.is_text() {
            self.to(&Kind::Text)
        } else {
            Err(refused(format_args!("using {} as text", self.kind)))
        }
    }
}

impl Evaluator<'_> {
    pub(super) fn recased(&self, values: &Values, to_upper: bool) -> Values {
        if !values.texts().is_ascii() {
            self.casing_mattered.set(true);
        }
        let texts = values.texts().iter().map(|text| Some(self.casing.apply(text?, to_upper)));
        Values::new(Kind::Text, texts.collect::<StringArray>())
    }

    pub(super) fn like(&self, like: &Like) -> Result<Values> {
        let (value, pattern) = (self.expr(&like.value)?, self.expr(&like.pattern)?);
        let ignore_case = like.ignore_case || value.kind == Kind::Caseless;
        // LIKE alone sees the padding.
        let mut value = if value.kind == Kind::Padded { value } else { value.into_text()? };
        let pattern = pattern.into_text()?;
        let patterns = pattern.texts().iter().map(|pattern| pattern.map(|pattern| like.parts(pattern)).transpose());
        let patterns = patterns.map(|parts| Ok(parts?.map(arrow_pattern))).collect::<Result<StringArray>>()?;
        let mut pattern = Values::new(Kind::Text, patterns);
        if ignore_case {
            (value, pattern) = (self.recased(&value, false), self.recased(&pattern, false));
        }
        let rows = rows(&[value.clone(), pattern.clone()]);
        let matched = comparison::like(&value.spread(rows)?.array, &*datum(&pattern.array));
        matched.map(Values::from).map_err(kernel_failed)
    }
}

fn arrow_pattern(parts: Vec<PatternPart>) -> String {
    let mut pattern = String::new();
    for part in parts {
        match part {
            PatternPart::AnyText => pattern.push('%'),
            PatternPart::AnyCharacter => pattern.push('_'),
            PatternPart::Exactly(special @ ('%' | '_' | '\\')) => pattern.extend(['\\', special]),
            PatternPart::Exactly(other) => pattern.push(other),
        }
    }
    pattern
}

pub(super) fn unpadded(values: &Values) -> Values {
    let texts = values.texts().iter().map(|text| Some(text?.trim_end_matches(' ')));
    Values::new(Kind::Text, texts.collect::<StringArray>())
}

/// The operator `||`.
pub(super) fn join(left: Values, right: Values) -> Result<Values> {
    let [left, right] = aligned([left.to(&Kind::Text)?, right.to(&Kind::Text)?])?;
    Ok(Values::new(Kind::Text, concat_elements_utf8(left.texts(), right.texts()).map_err(kernel_failed)?))
}

/// Leaves out NULLs, and keeps padding.
fn concat(arguments: Vec<Values>) -> Result<Values> {
    arguments.into_iter().try_fold(Values::new(Kind::Text, StringArray::from(vec![""])), |joined, next| {
        let next = match next.kind {
            Kind::Padded => next,
            Kind::Boolean => return Err(refused("concat() of a boolean")),
            _ => next.to(&Kind::Text)?,
        };
        join(
            joined,
            Values::new(Kind::Text, StringArray::from_iter_values(next.texts().iter().map(Option::unwrap_or_default))),
        )
    })
}

pub(super) fn call(name: &str, arguments: Vec<Values>) -> Result<Values> {
    if name == "concat" {
        return concat(arguments);
    }
    if matches!(name, "replace" | "strpos") && arguments.iter().any(|argument| argument.kind == Kind::Caseless) {
        return Err(refused(format_args!("{name}() of citext")));
    }
    let rows = rows(&arguments);
    let takes_counts = matches!(name, "left" | "right" | "substr");
    let typed = |(index, argument): (usize, Values)| match argument.kind {
        Kind::Integer if takes_counts && index > 0 => argument.spread(rows),
        kind if takes_counts && index > 0 => Err(refused(format_args!("{name}() with a count that is {kind}"))),
        _ => argument.into_text()?.spread(rows),
    };
    let arguments = arguments.into_iter().enumerate().map(typed).collect::<Result<Vec<_>>>()?;
    let rows = (0..rows).map(|index| {
        arguments.iter().all(|argument| argument.array.is_valid(index)).then_some(Row { arguments: &arguments, index })
    });
    let counts = |count: fn(Row<'_>) -> i64| {
        Values::new(Kind::Integer, rows.clone().map(|row| row.map(count)).collect::<Int64Array>())
    };
    Ok(match name {
        "length" => counts(|row| length(row.text(0))),
        "strpos" => counts(|row| row.text(0).find(row.text(1)).map_or(0, |at| length(&row.text(0)[..at]) + 1)),
        "starts_with" => {
            rows.map(|row| row.map(|row| row.text(0).starts_with(row.text(1)))).collect::<BooleanArray>().into()
        }
        "replace" => Values::new(Kind::Text, rows.map(|row| row.map(Row::replaced)).collect::<StringArray>()),
        _ => Values::new(Kind::Text, rows.map(|row| row?.part(name)).collect::<StringArray>()),
    })
}

/// A function's arguments in a row where none is NULL.
#[derive(Clone, Copy)]
struct Row<'a> {
    arguments: &'a [Values],
    index: usize,
}

impl<'a> Row<'a> {
    fn text(self, argument: usize) -> &'a str {
        self.arguments[argument].texts().value(self.index)
    }

    fn count(self, argument: usize) -> Option<i64> {
        Some(self.arguments.get(argument)?.integers().value(self.index))
    }

    fn replaced(self) -> String {
        if self.text(1).is_empty() { self.text(0).into() } else { self.text(0).replace(self.text(1), self.text(2)) }
    }

    /// What a function that cuts or trims leaves.
    fn part(self, name: &str) -> Option<&'a str> {
        let text = self.text(0);
        let is_trimmed = |letter| if self.arguments.len() > 1 { self.text(1).contains(letter) } else { letter == ' ' };
        let offset = |letters: i64| text.char_indices().nth(letters.max(0) as usize).map_or(text.len(), |(at, _)| at);
        Some(match name {
            "btrim" => text.trim_matches(is_trimmed),
            "ltrim" => text.trim_start_matches(is_trimmed),
            "rtrim" => text.trim_end_matches(is_trimmed),
            _ => match (name, self.count(1)?, self.count(2)) {
                ("left", count @ 0.., _) => &text[..offset(count)],
                ("left", count, _) => &text[..offset(length(text) + count)],
                ("right", count @ 0.., _) => &text[offset(length(text) - count)..],
                ("right", count, _) => &text[offset(count.saturating_neg())..],
                (_, _, Some(..0)) => return None,
                (_, start, count) => {
                    let start = start.saturating_sub(1);
                    &text[offset(start)..count.map_or(text.len(), |count| offset(start.saturating_add(count)))]
                }
            },
        })
    }
}

fn length(text: &str) -> i64 {
    text.chars().count() as i64
}
