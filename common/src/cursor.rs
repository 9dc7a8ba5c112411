//! Following a table by a column that only grows: how far it has been read, and what to read next.
//!
//! Reading from too low a value costs only time, since the target drops the rows that it has.
//! So every doubt here is settled downwards.

use std::cmp::Ordering;
use std::str::FromStr;
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::compute::{CastOptions, SortOptions, cast_with_options, sort_limit};
use arrow::datatypes::DataType;
use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use crate::ids::Digest;
use crate::job::Span;
use crate::rows::parse_instant;
use crate::schema::ColumnType;
use crate::source::{Filter, Moment, Since, SourceColumn};
use crate::widen::widen;
use crate::{Context, Error, Result};

const MAX_VALUE_BYTES: usize = 100;
const DEFAULT_STEPS: u64 = 1000;
const DEFAULT_TIME: TimeDelta = TimeDelta::minutes(15);

/// How far below the last run's highest value to read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Overlap {
    Steps(u64),
    Time(Duration),
}

/// A cursor's value in its text form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CursorValue(String);

/// What is committed with a batch. It is part of the marker's stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// Which rows it is a position in: the source, the table, the column and the filter.
    pub of: Digest,
    pub highest: Option<CursorValue>,
    /// When they were read.
    pub at: DateTime<Utc>,
    /// Transactions were open then, and may commit rows with any value.
    pub unsettled: Option<Moment>,
    /// How many columns the table had when the cursor began. All rows brought since have values in those.
    pub old_columns: usize,
}

impl Position {
    /// The rows that may be new, or `None` if any may be. A given overlap is trusted to cover late commits.
    pub fn since(&self, cursor: &SourceColumn, overlap: Option<Overlap>) -> Option<Since> {
        let highest = &self.highest.as_ref()?.0;
        let lowest = match (&cursor.ty, overlap) {
            (ColumnType::Text, _) => format!("'{}'", highest.replace('\'', "''")),
            (ty, Some(Overlap::Time(time))) if is_time(ty) => {
                self.earlier(highest, ty, TimeDelta::from_std(time).ok())?
            }
            (ty, Some(_)) if is_time(ty) => self.earlier(highest, ty, Some(TimeDelta::zero()))?,
            (ty, None) if is_time(ty) => self.earlier(highest, ty, None)?,
            (_, overlap) => {
                let steps = if let Some(Overlap::Steps(steps)) = overlap { steps } else { DEFAULT_STEPS };
                let (whole, fraction) = highest.split_once('.').unwrap_or((highest, ""));
                let below_zero = i128::from(highest.starts_with('-') && !fraction.is_empty());
                let floor = whole.parse::<i128>().ok().filter(|_| !highest.contains('e'))? - below_zero;
                (floor - i128::from(steps)).to_string()
            }
        };
        let column = format!("\"{}\"", cursor.name.replace('"', "\"\""));
        Some(Since {
            cursor: cursor.name.clone(),
            filter: Filter { text: format!("{column} >= {lowest} OR {column} IS NULL"), now: self.at },
            unsettled: self.unsettled.clone().filter(|_| overlap.is_none()),
        })
    }

    fn earlier(&self, highest: &str, ty: &ColumnType, overlap: Option<TimeDelta>) -> Option<String> {
        // A time without a zone may be in any, and goes back an hour when summer ends.
        let (keyword, format, usual, ahead, behind) = match ty {
            ColumnType::Date => ("DATE", "%F", TimeDelta::days(1), 14, 12),
            ColumnType::Timestamp => ("TIMESTAMP", "%F %T%.6f", DEFAULT_TIME + TimeDelta::hours(1), 14, 12),
            _ => ("TIMESTAMPTZ", "%F %T%.6f+00", DEFAULT_TIME, 0, 0),
        };
        let highest = if highest == "infinity" { DateTime::<Utc>::MAX_UTC } else { parse_instant(highest)? };
        // One row dated far in the future must not hide all that come before it.
        // Unless the job vouches for its times, one that is ahead only in some zones counts as such too.
        let leeway =
            if *ty == ColumnType::Timestamp && overlap.is_none() { DEFAULT_TIME } else { TimeDelta::hours(ahead) };
        let is_ahead = highest > self.at + leeway;
        let lowest = if is_ahead { self.at - TimeDelta::hours(behind) } else { highest } - overlap.unwrap_or(usual);
        let lowest = lowest.format(format).to_string();
        parse_instant(&lowest).map(|_| format!("{keyword} '{lowest}'"))
    }
}

fn is_time(ty: &ColumnType) -> bool {
    matches!(ty, ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz)
}

pub fn check(cursor: &SourceColumn, overlap: Option<Overlap>) -> Result<()> {
    let declared = cursor.declared.to_lowercase();
    let is_ordered = match cursor.ty {
        ColumnType::Boolean | ColumnType::Binary | ColumnType::List(_) => false,
        ColumnType::Text => {
            let ordered = ["numeric", "decimal", "number", "time", "interval", "uuid", "pg_lsn", "any"];
            cursor.is_characters() || declared.is_empty() || ordered.iter().any(|name| declared.contains(name))
        }
        _ => !declared.contains("money"),
    };
    let problem = match (&cursor.ty, overlap) {
        _ if !is_ordered => "cannot be a --cursor",
        (_, None | Some(Overlap::Steps(0))) => return Ok(()),
        (ColumnType::Text, _) => "takes no --cursor-overlap but 0",
        (ty, Some(Overlap::Steps(_))) if is_time(ty) => "needs a --cursor-overlap such as 15m",
        (ty, Some(Overlap::Time(_))) if !is_time(ty) => "needs a --cursor-overlap such as 1000",
        _ => return Ok(()),
    };
    Err(Error::usage(format!("the column \"{}\" is {}, which {problem}", cursor.name, cursor.declared)))
}

impl CursorValue {
    /// As the one element of an array of that type.
    pub fn to_array(&self, ty: &DataType) -> Result<ArrayRef> {
        let exactly = CastOptions { safe: false, ..CastOptions::default() };
        cast_with_options(&StringArray::from(vec![&*self.0]), ty, &exactly).or_failed("reading the cursor's position")
    }

    pub fn highest_of(values: &ArrayRef) -> Result<Option<Self>> {
        let ty = values.data_type();
        let descending = SortOptions { descending: true, nulls_first: false };
        let candidates = match ty.is_floating() || ty.is_string() {
            true => values.clone(),
            false => sort_limit(values, Some(descending), Some(1)).or_failed("finding the cursor's highest value")?,
        };
        let texts = widen(&candidates, &ColumnType::Text)?;
        // A source ranks NaN above every number, so nothing would ever be past it.
        let usable = |text: &&str| text.len() <= MAX_VALUE_BYTES && !matches!(*text, "NaN" | "Infinity" | "-Infinity");
        let highest = texts.as_string::<i32>().iter().flatten().filter(usable).max_by(|a, b| compare(a, b));
        Ok(highest.map(|text| Self(text.to_owned())))
    }

    pub fn highest(values: impl IntoIterator<Item = Self>) -> Option<Self> {
        values.into_iter().max_by(|a, b| compare(&a.0, &b.0))
    }
}

/// Numbers as numbers, and all else by its bytes. Where the source orders them otherwise, the
/// value picked is still one that it holds, and so no higher than its highest.
fn compare(a: &str, b: &str) -> Ordering {
    let numbers = a.parse::<f64>().ok().zip(b.parse::<f64>().ok());
    numbers.map_or(Ordering::Equal, |(a, b)| a.total_cmp(&b)).then_with(|| a.cmp(b))
}

impl FromStr for Overlap {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(Self::Steps).or_else(|_| text.parse().map(|Span(time)| Self::Time(time)))
    }
}

impl TryFrom<String> for Overlap {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Overlap> for String {
    fn from(overlap: Overlap) -> Self {
        match overlap {
            Overlap::Steps(steps) => steps.to_string(),
            Overlap::Time(time) => humantime::format_duration(time).to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Float64Array, Int64Array};

    use super::*;

    fn lowest(ty: &str, highest: &str, overlap: Option<&str>) -> Option<String> {
        let cursor = SourceColumn { name: "c".into(), declared: ty.into(), ty: ty.parse().unwrap() };
        let (highest, at) = (Some(CursorValue(highest.into())), "2025-06-01T12:00:00Z".parse().unwrap());
        let position = Position { of: Digest(0), highest, at, unsettled: None, old_columns: 0 };
        let text = position.since(&cursor, overlap.map(|overlap| overlap.parse().unwrap()))?.filter.text;
        Some(text.strip_prefix("\"c\" >= ")?.strip_suffix(" OR \"c\" IS NULL")?.to_owned())
    }

    #[test]
    fn reading_starts_an_overlap_below_the_highest_value() {
        assert_eq!(lowest("bigint", "5000", None).unwrap(), "4000");
        assert_eq!(lowest("decimal(5,2)", "-0.50", Some("0")).unwrap(), "-1");
        assert_eq!(lowest("text", "it's", None).unwrap(), "'it''s'");
        assert_eq!(lowest("date", "2025-03-01", None).unwrap(), "DATE '2025-02-28'");
        assert_eq!(lowest("timestamp", "2025-06-01 12:00:00", None).unwrap(), "TIMESTAMP '2025-06-01 10:45:00.000000'");
        let zoned = lowest("timestamptz", "2025-01-01 00:00:00.5+00", Some("1s"));
        assert_eq!(zoned.unwrap(), "TIMESTAMPTZ '2024-12-31 23:59:59.500000+00'");
    }

    #[test]
    fn doubt_means_reading_more() {
        for future in ["infinity", "9999-12-31 00:00:00+00"] {
            assert_eq!(lowest("timestamptz", future, None).unwrap(), "TIMESTAMPTZ '2025-06-01 11:45:00.000000+00'");
        }
        assert_eq!(lowest("timestamp", "2025-06-01 22:00:00", None).unwrap(), "TIMESTAMP '2025-05-31 22:45:00.000000'");
        assert_eq!(lowest("date", "0001-01-01", None), None);
        assert_eq!(lowest("double", "1.5e-07", None), None);
        assert_eq!(lowest("bigint", "not a number", None), None);
    }

    #[test]
    fn the_highest_value_is_one_that_others_can_be_past() {
        let highest = |values: ArrayRef| CursorValue::highest_of(&values).unwrap().map(|value| value.0);
        assert_eq!(highest(Arc::new(Int64Array::from(vec![Some(9), None, Some(10)]))).unwrap(), "10");
        assert_eq!(highest(Arc::new(StringArray::from(vec!["9", "NaN", "10.5"]))).unwrap(), "10.5");
        assert_eq!(highest(Arc::new(Float64Array::from(vec![f64::NAN, 2.5, f64::INFINITY]))).unwrap(), "2.5");
        assert_eq!(highest(Arc::new(Int64Array::new_null(2))), None);
    }
}
