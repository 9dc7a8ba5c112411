//! What statistics prove of a column's values, whoever wrote them. What is in doubt counts as unknown.

use std::cell::OnceCell;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Date32Array, Int64Array, StringArray, TimestampMicrosecondArray};
use arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use arrow::datatypes::{DataType, Date32Type};
use chrono::Utc;
use lakeferry_storage::ParquetReader;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::statistics::Statistics;
use serde_json::Value;

use super::conform::conform;
use super::{Shape, ShapeColumn, partition};
use crate::live_file::LiveFile;

/// Spark and delta-rs cut timestamps to milliseconds.
const CUT_MICROS: i64 = 999;
/// What writers put after a maximum that they have cut short. Not all of these sort after every character.
const TIE_BREAKERS: [char; 3] = ['\u{7F}', '\u{FFFD}', char::MAX];

#[derive(Clone, Default)]
pub struct Bounds {
    /// No value is below the first or above the second. Each is an array of one.
    pub range: Option<(ArrayRef, ArrayRef)>,
    pub has_no_null: bool,
    pub has_only_null: bool,
}

impl Bounds {
    /// Of a column that has the one `value` throughout.
    pub(super) fn exactly(column: &ShapeColumn, value: ArrayRef) -> Self {
        Self::new(column, Some((value.clone(), value.clone())), Some(value.null_count() as u64), 1)
    }

    /// Floats have no range, since writers leave NaN out of theirs. Nor has a column that is being
    /// widened, which may change its order.
    fn new(column: &ShapeColumn, range: Option<(ArrayRef, ArrayRef)>, nulls: Option<u64>, rows: u64) -> Self {
        let data_type = column.field.data_type();
        if data_type.is_nested() {
            return Self::default();
        }
        let typed = |bound: &ArrayRef| conform(bound, data_type, false).ok().filter(|bound| bound.is_valid(0));
        let range = range.filter(|_| !data_type.is_floating() && column.widened_to.is_none());
        Self {
            range: range.and_then(|(min, max)| typed(&min).zip(typed(&max))),
            has_no_null: nulls == Some(0),
            has_only_null: nulls == Some(rows),
        }
    }

    /// From a Parquet footer. `stored` is the column's place in the file.
    pub(super) fn in_row_group(column: &ShapeColumn, parquet: &ParquetReader, row_group: usize, stored: usize) -> Self {
        let (schema, group) = (parquet.footer().file_metadata().schema_descr(), parquet.footer().row_group(row_group));
        let leaf = (0..schema.num_columns()).find(|leaf| schema.get_column_root_idx(*leaf) == stored);
        let Some((leaf, statistics)) = leaf.and_then(|leaf| Some((leaf, group.column(leaf).statistics()?))) else {
            return Self::default();
        };
        // Old writers compared bytes as signed numbers.
        let is_sound = match statistics {
            Statistics::Int32(_) | Statistics::Int64(_) | Statistics::Boolean(_) => true,
            Statistics::ByteArray(_) | Statistics::FixedLenByteArray(_) => !statistics.is_min_max_deprecated(),
            _ => false,
        };
        let converter = StatisticsConverter::from_column_index(leaf, parquet.schema().field(stored), schema).ok();
        let range = converter
            .filter(|_| is_sound)
            .and_then(|converter| converter.row_group_mins([group]).ok().zip(converter.row_group_maxes([group]).ok()));
        Self::new(column, range, statistics.null_count_opt(), group.num_rows() as u64)
    }
}

/// What the log says of one file.
pub struct FileBounds<'a> {
    shape: &'a Shape,
    file: &'a LiveFile,
    statistics: OnceCell<Value>,
}

impl<'a> FileBounds<'a> {
    pub fn new(shape: &'a Shape, file: &'a LiveFile) -> Self {
        Self { shape, file, statistics: OnceCell::new() }
    }

    pub fn of(&self, place: usize) -> Bounds {
        let column = &self.shape.columns[place];
        if self.shape.partition_by.contains(&place) {
            let value = partition::value(column, &self.file.partition_values);
            return value.map(|value| Bounds::exactly(column, value)).unwrap_or_default();
        }
        let parse = || self.file.statistics.as_ref().and_then(|text| text.parse().ok()).unwrap_or_default();
        let statistics = self.statistics.get_or_init(parse);
        let stated = |kind: &str| &statistics[kind][column.field.name()];
        let range = range(column.field.data_type(), stated("minValues"), stated("maxValues"));
        Bounds::new(column, range, stated("nullCount").as_u64(), self.file.rows + self.file.deleted_rows())
    }
}

/// Decimals are left to the Parquet footer, because some writers round them here.
fn range(data_type: &DataType, min: &Value, max: &Value) -> Option<(ArrayRef, ArrayRef)> {
    fn both<A: Array + 'static, T>(array: fn(Vec<T>) -> A, min: T, max: T) -> Option<(ArrayRef, ArrayRef)> {
        Some((Arc::new(array(vec![min])), Arc::new(array(vec![max]))))
    }
    let day = |bound: &Value| Date32Type::parse(bound.as_str()?);
    let micros = |bound: &Value| Some(string_to_datetime(&Utc, bound.as_str()?).ok()?.timestamp_micros());
    match data_type {
        DataType::Int16 | DataType::Int32 | DataType::Int64 => both(Int64Array::from, min.as_i64()?, max.as_i64()?),
        DataType::Date32 => both(Date32Array::from, day(min)?, day(max)?),
        DataType::Timestamp(..) => {
            both(TimestampMicrosecondArray::from, micros(min)? - CUT_MICROS, micros(max)? + CUT_MICROS)
        }
        DataType::Utf8 => both(StringArray::from, min.as_str()?.to_owned(), above_prefix(max.as_str()?)?),
        _ => None,
    }
}

/// A text that sorts after every value of which `max` could be the beginning.
fn above_prefix(max: &str) -> Option<String> {
    let mut prefix = max.trim_end_matches(TIE_BREAKERS).to_owned();
    let raised = (prefix.pop()?..=char::MAX).nth(1)?;
    Some(format!("{prefix}{raised}"))
}
