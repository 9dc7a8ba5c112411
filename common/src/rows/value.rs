//! One value on its way from a source into a column.

use std::fmt::{self, Display};

/// A column of any type takes `Text`, and parses it. A text column takes any value, in its usual form.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    Int(i64),
    Float(f32),
    Double(f64),
    /// Days since 1970-01-01. The source saturates what is infinite or out of range.
    Date(i64),
    /// Microseconds since 1970-01-01 00:00:00, saturated likewise.
    Timestamp(i64),
    /// UTF-8, checked once for each batch. Dates and times are in ISO 8601, as PostgreSQL prints it.
    Text(&'a [u8]),
    Binary(&'a [u8]),
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        super::column::write_text(*self, &mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

/// Why a column cannot hold a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfit {
    TooHigh,
    TooLow,
    /// More digits after the point than the column keeps.
    TooPrecise,
    NotANumber,
    /// An array with several dimensions, or one whose index does not start at 1.
    Shape,
    OtherType,
}

impl Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooHigh => "is infinite or above the range of",
            Self::TooLow => "is infinite or below the range of",
            Self::TooPrecise => "has more digits than fit",
            Self::NotANumber => "is NaN, which does not fit",
            Self::Shape => "has several dimensions or does not start at index 1, so it does not fit",
            Self::OtherType => "cannot be read as",
        })
    }
}
