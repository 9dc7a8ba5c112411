//! Partition values: as text in the log, and as the names of folders.

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use arrow::util::display::array_value_to_string;
use chrono::DateTime;
use delta_kernel::schema::DataType as DeltaType;
use lakeferry_common::ids::Digest;
use lakeferry_common::{Context, Error, Result};

use super::conform::conform;
use super::{Shape, ShapeColumn};
use crate::actions::PartitionValues;

/// What Hive and Spark call the folder of NULL.
const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";
const MAX_NAME_BYTES: usize = 64;

/// The column's value in a file, as an array of one.
pub fn value(column: &ShapeColumn, values: &PartitionValues) -> Result<ArrayRef> {
    let text = values.get(column.field.name()).and_then(Option::as_deref).unwrap_or_default();
    let (DeltaType::Primitive(primitive), false) = (&column.delta_type, text.is_empty()) else {
        return Ok(new_null_array(column.field.data_type(), 1));
    };
    let parsed = primitive.parse_scalar(text).and_then(|value| value.to_array(1)).ok();
    parsed.and_then(|value| conform(&value, column.field.data_type(), false).ok()).ok_or_else(|| {
        Error::failed(format!("a value of the Delta table's partition column '{}' is not a {primitive}", column.name))
    })
}

/// The partition of one row, whose `columns` are all of the shape's.
pub fn of_row(shape: &Shape, columns: &[ArrayRef], row: usize) -> Result<PartitionValues> {
    let entry = |place: &usize| {
        let (column, values) = (&shape.columns[*place], &columns[*place]);
        let text = values.is_valid(row).then(|| text(column, values, row)).transpose()?;
        Ok((column.field.name().clone(), text))
    };
    shape.partition_by.iter().map(entry).collect()
}

fn text(column: &ShapeColumn, values: &ArrayRef, row: usize) -> Result<String> {
    let refuse = |what: &str| {
        Error::failed(format!(
            "the partition column '{}' holds {what}: leave such rows out with --where, or partition by another column",
            column.name
        ))
    };
    let text = match values.data_type() {
        DataType::Timestamp(_, zone) => {
            let time = DateTime::from_timestamp_micros(values.as_primitive::<TimestampMicrosecondType>().value(row));
            let format = if zone.is_some() { "%Y-%m-%dT%H:%M:%S%.6fZ" } else { "%Y-%m-%d %H:%M:%S%.6f" };
            time.ok_or_else(|| refuse("a time that no calendar has"))?.format(format).to_string()
        }
        DataType::Binary => (str::from_utf8(values.as_binary::<i32>().value(row)))
            .map_err(|_| refuse("bytes that are not UTF-8, which Delta cannot store there"))?
            .to_owned(),
        other => {
            let text = array_value_to_string(values, row).or_failed("writing a partition value")?;
            if other.is_floating() { text.replace("inf", "Infinity") } else { text }
        }
    };
    if text.is_empty() { Err(refuse("an empty value, which Delta would read back as NULL")) } else { Ok(text) }
}

/// Such as `day=2026-01-31/`. Readers take values from the log, so a folder's name need only be
/// recognisable, and is kept to characters that no store or URL escapes.
pub fn folder(shape: &Shape, values: &PartitionValues) -> String {
    let step = |place: &usize| {
        let name = shape.columns[*place].field.name();
        let value = values.get(name).and_then(Option::as_deref).unwrap_or(NULL_FOLDER);
        format!("{}={}/", plain(name), plain(value))
    };
    shape.partition_by.iter().map(step).collect()
}

fn plain(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if text.len() <= MAX_NAME_BYTES && text.chars().all(is_plain) && !text.ends_with('.') {
        return text.to_owned();
    }
    let cleaned: String = text.chars().take(MAX_NAME_BYTES).map(|c| if is_plain(c) { c } else { '_' }).collect();
    format!("{cleaned}_{}", Digest::of(text).short())
}
