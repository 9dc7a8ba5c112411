//! A file's Delta statistics, taken from its Parquet footer so that no value is compared twice.
//! A bound is left out wherever a reader could get it wrong: no bound means "may match".

use std::cmp::Ordering;

use arrow::datatypes::{Decimal128Type, DecimalType};
use chrono::{DateTime, NaiveDate, SecondsFormat};
use lakeferry_common::schema::ColumnType;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::statistics::{Statistics, ValueStatistics};
use serde_json::Value;

use super::Shape;

/// Some readers pass numbers through a double, which keeps 15 digits.
const DECIMAL_LIMIT: u128 = 10_u128.pow(15);
/// Parquet cuts text bounds to 64 bytes and raises the maximum's last character. Where none can be
/// raised, it keeps the whole value.
const MAX_TEXT_BYTES: usize = 128;

/// `stored` are the places of the file's columns in `shape`.
/// The JSON is put together by hand, because `serde_json` would round decimals.
pub fn of_file(footer: &ParquetMetaData, shape: &Shape, stored: &[usize]) -> String {
    let (mut minimums, mut maximums, mut null_counts) = (Vec::new(), Vec::new(), Vec::new());
    let schema = footer.file_metadata().schema_descr();
    for position in 0..schema.num_columns() {
        let place = stored[schema.get_column_root_idx(position)];
        let column = &shape.columns[place];
        // Parquet counts a list's elements, and Delta the lists.
        if column.field.data_type().is_nested() || shape.partition_by.contains(&place) {
            continue;
        }
        let name = quoted(column.field.name());
        let chunks = || footer.row_groups().iter().map(|row_group| row_group.column(position));
        if let Some(nulls) = chunks().map(null_count).sum::<Option<u64>>() {
            null_counts.push(format!("{name}:{nulls}"));
        }
        let with_values = chunks().filter(|chunk| null_count(chunk) != Some(chunk.num_values() as u64));
        if let Some((min, max)) = range(with_values)
            && let Some(ty) = column.column_type()
            && let (Some(min), Some(max)) = (min.to_json(&ty, -0.0), max.to_json(&ty, 0.0))
        {
            minimums.push(format!("{name}:{min}"));
            maximums.push(format!("{name}:{max}"));
        }
    }
    format!(
        r#"{{"numRecords":{},"minValues":{{{}}},"maxValues":{{{}}},"nullCount":{{{}}}}}"#,
        footer.file_metadata().num_rows(),
        minimums.join(","),
        maximums.join(","),
        null_counts.join(",")
    )
}

/// The statistics of a file of `stored` rows once a deletion vector may have taken its bounds' rows out.
/// They are edited as text, to keep every digit, and dropped unless that has the intended effect.
pub fn loosened(statistics: Option<&str>, stored: u64) -> String {
    const LOOSE: &str = r#""tightBounds":false"#;
    let edit = |text: &str| {
        let mut intended: serde_json::Map<String, Value> = serde_json::from_str(text).ok()?;
        let edited = match intended.insert("tightBounds".to_owned(), false.into()) {
            Some(_) => text.replace(r#""tightBounds":true"#, LOOSE),
            None => text.replacen('{', &format!("{{{LOOSE},"), 1),
        };
        let has_count = intended.get("numRecords") == Some(&stored.into());
        (has_count && serde_json::from_str::<Value>(&edited).ok()? == Value::Object(intended)).then_some(edited)
    };
    statistics.and_then(edit).unwrap_or_else(|| format!(r#"{{"numRecords":{stored},{LOOSE}}}"#))
}

fn null_count(chunk: &ColumnChunkMetaData) -> Option<u64> {
    chunk.statistics()?.null_count_opt()
}

/// `None` if any chunk has no bounds, as one that holds NaN does.
fn range<'a>(chunks: impl Iterator<Item = &'a ColumnChunkMetaData>) -> Option<(Bound<'a>, Bound<'a>)> {
    let ranges = chunks.map(|chunk| chunk_range(chunk.statistics()?)).collect::<Option<Vec<_>>>()?;
    let order = |a: &Bound, b: &Bound| a.partial_cmp(b).unwrap_or(Ordering::Equal);
    ranges.iter().map(|range| range.0).min_by(order).zip(ranges.iter().map(|range| range.1).max_by(order))
}

fn chunk_range(statistics: &Statistics) -> Option<(Bound<'_>, Bound<'_>)> {
    fn both<'a, T>(values: &'a ValueStatistics<T>, bound: fn(&'a T) -> Bound<'a>) -> Option<(Bound<'a>, Bound<'a>)> {
        values.min_opt().map(bound).zip(values.max_opt().map(bound))
    }
    match statistics {
        Statistics::Int32(values) => both(values, |value| Bound::Integer((*value).into())),
        Statistics::Int64(values) => both(values, |value| Bound::Integer((*value).into())),
        Statistics::FixedLenByteArray(values) => both(values, |value| Bound::Integer(from_big_endian(value.data()))),
        Statistics::Float(values) => both(values, |value| Bound::Float((*value).into())),
        Statistics::Double(values) => both(values, |value| Bound::Float(*value)),
        Statistics::ByteArray(values) => both(values, |value| Bound::Bytes(value.data())),
        Statistics::Boolean(_) | Statistics::Int96(_) => None,
    }
}

fn from_big_endian(bytes: &[u8]) -> i128 {
    let sign = if bytes.first().is_some_and(|byte| *byte >= 0x80) { -1 } else { 0 };
    bytes.iter().fold(sign, |value, byte| value << 8 | i128::from(*byte))
}

/// A value as Parquet stores it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Bound<'a> {
    Integer(i128),
    Float(f64),
    Bytes(&'a [u8]),
}

impl Bound<'_> {
    /// Engines disagree on whether the two zeros are equal, so `zero` is the one that bounds both.
    fn to_json(self, column_type: &ColumnType, zero: f64) -> Option<String> {
        let instant = |micros| DateTime::from_timestamp_micros(i64::try_from(micros).ok()?);
        match (self, column_type) {
            (Self::Integer(value), ColumnType::SmallInt | ColumnType::Int | ColumnType::BigInt) => {
                Some(value.to_string())
            }
            (Self::Integer(value), ColumnType::Decimal { precision, scale }) => (value.unsigned_abs() < DECIMAL_LIMIT)
                .then(|| Decimal128Type::format_decimal(value, *precision, *scale as i8)),
            (Self::Integer(days), ColumnType::Date) => {
                Some(quoted(&NaiveDate::from_epoch_days(i32::try_from(days).ok()?)?.to_string()))
            }
            // To the microsecond: a maximum cut to milliseconds hides rows from a reader that trusts it.
            (Self::Integer(micros), ColumnType::TimestampTz) => {
                Some(quoted(&instant(micros)?.to_rfc3339_opts(SecondsFormat::Micros, true)))
            }
            (Self::Integer(micros), ColumnType::Timestamp) => {
                Some(quoted(instant(micros)?.to_rfc3339_opts(SecondsFormat::Micros, true).trim_end_matches('Z')))
            }
            (Self::Float(value), _) => {
                value.is_finite().then(|| Value::from(if value == 0.0 { zero } else { value }).to_string())
            }
            (Self::Bytes(text), ColumnType::Text) if text.len() <= MAX_TEXT_BYTES => {
                str::from_utf8(text).ok().map(quoted)
            }
            _ => None,
        }
    }
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}
