//! Picks each column's Parquet encoding from a sample of its values.
//!
//! The library's default is a dictionary for every column. That hashes every value, and for most
//! columns gives up or saves nothing, so a dictionary is used here only where it clearly pays.

use std::collections::HashSet;
use std::hash::Hash;

use arrow::array::{Array, ArrowPrimitiveType, AsArray, RecordBatch};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, TimeUnit,
    TimestampMicrosecondType,
};
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::SchemaDescriptor;

/// Files have no page index, so small pages would let no reader skip anything.
const PAGE_ROWS: usize = 1 << 17;
const SAMPLE_VALUES: usize = 2048;
/// Parquet stores a decimal of more digits as bytes, not as an integer.
const MAX_INTEGER_DECIMAL_DIGITS: u8 = 18;
/// The values that share one bit width in the delta encoding.
const DELTA_BLOCK_VALUES: usize = 64;
/// What a dictionary must save on each integer to be worth its hashing.
const MIN_DICTIONARY_SAVING_BITS: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Choice {
    Plain,
    /// The library goes on in plain encoding if the dictionary outgrows its page.
    Dictionary,
    Delta,
}

/// `schema` describes `sample`.
pub fn properties(schema: &SchemaDescriptor, sample: &RecordBatch) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_write_batch_size(8192)
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_dictionary_enabled(false);
    for (place, leaf) in schema.columns().iter().enumerate() {
        let path = leaf.path().clone();
        properties = match choose(sample.column(schema.get_column_root_idx(place))) {
            Choice::Plain => properties,
            Choice::Dictionary => properties.set_column_dictionary_enabled(path, true),
            Choice::Delta => properties.set_column_encoding(path, Encoding::DELTA_BINARY_PACKED),
        };
    }
    properties.build()
}

fn choose(values: &dyn Array) -> Choice {
    match values.data_type() {
        DataType::Int16 => for_integers(&sample::<Int16Type, _>(values, i64::from)),
        DataType::Int32 => for_integers(&sample::<Int32Type, _>(values, i64::from)),
        DataType::Int64 => for_integers(&sample::<Int64Type, _>(values, i64::from)),
        DataType::Date32 => for_integers(&sample::<Date32Type, _>(values, i64::from)),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            for_integers(&sample::<TimestampMicrosecondType, _>(values, i64::from))
        }
        DataType::Decimal128(..=MAX_INTEGER_DECIMAL_DIGITS, _) => {
            for_integers(&sample::<Decimal128Type, _>(values, |value| value as i64))
        }
        DataType::Decimal128(..) => by_repeats(&sample::<Decimal128Type, _>(values, i128::from)),
        DataType::Float32 => by_repeats(&sample::<Float32Type, _>(values, f32::to_bits)),
        DataType::Float64 => by_repeats(&sample::<Float64Type, _>(values, f64::to_bits)),
        DataType::Utf8 => by_repeats(&first_values(values.as_string::<i32>())),
        DataType::Binary => by_repeats(&first_values(values.as_binary::<i32>())),
        DataType::List(_) => choose(values.as_list::<i32>().values()),
        _ => Choice::Plain,
    }
}

fn sample<T: ArrowPrimitiveType, Value>(values: &dyn Array, convert: impl Fn(T::Native) -> Value) -> Vec<Value> {
    first_values(values.as_primitive::<T>()).into_iter().map(convert).collect()
}

fn first_values<Value>(values: impl IntoIterator<Item = Option<Value>>) -> Vec<Value> {
    values.into_iter().flatten().take(SAMPLE_VALUES).collect()
}

fn distinct<Value: Hash + Eq>(sample: &[Value]) -> usize {
    sample.iter().collect::<HashSet<_>>().len()
}

/// One repeat in ten, in a full sample, points to some 10,000 distinct values or fewer.
/// With nothing but NULLs to go by, a dictionary is the guess that can correct itself.
fn by_repeats<Value: Hash + Eq>(sample: &[Value]) -> Choice {
    if distinct(sample) * 10 <= sample.len() * 9 { Choice::Dictionary } else { Choice::Plain }
}

fn for_integers(sample: &[i64]) -> Choice {
    let deltas: Vec<i64> = sample.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect();
    let widths: Vec<u32> = deltas.chunks(DELTA_BLOCK_VALUES).map(width_of_range).collect();
    let delta_bits = widths.iter().sum::<u32>().checked_div(widths.len() as u32).unwrap_or(0);
    if delta_bits <= MIN_DICTIONARY_SAVING_BITS {
        return Choice::Delta;
    }
    let distinct = distinct(sample);
    if distinct * 2 <= sample.len() && bits(distinct as u64) + MIN_DICTIONARY_SAVING_BITS <= delta_bits {
        Choice::Dictionary
    } else if delta_bits < i64::BITS - 8 {
        Choice::Delta
    } else {
        Choice::Plain
    }
}

fn width_of_range(values: &[i64]) -> u32 {
    values.iter().min().zip(values.iter().max()).map_or(0, |(min, max)| bits(max.abs_diff(*min)))
}

fn bits(value: u64) -> u32 {
    u64::BITS - value.leading_zeros()
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, Int64Array, StringArray};

    use super::*;

    fn scattered(row: i64) -> i64 {
        (row * row).wrapping_mul(0x9E37_79B9_7F4A_7C15_u64 as i64)
    }

    fn for_column(value: impl Fn(i64) -> i64) -> Choice {
        choose(&Int64Array::from_iter_values((0..5000).map(value)))
    }

    #[test]
    fn integers_are_delta_encoded_unless_they_are_sparse_codes_or_noise() {
        assert_eq!(for_column(|row| row), Choice::Delta);
        assert_eq!(for_column(|row| scattered(row) >> 44), Choice::Delta);
        assert_eq!(for_column(|row| scattered(row) >> 61), Choice::Delta);
        assert_eq!(for_column(|row| (scattered(row) >> 59) * 86_400_000_000), Choice::Dictionary);
        assert_eq!(for_column(scattered), Choice::Plain);
    }

    #[test]
    fn only_repeating_text_and_floats_get_a_dictionary() {
        let text = |distinct| StringArray::from_iter_values((0..5000).map(|row| format!("v{}", row % distinct)));
        assert_eq!(choose(&text(7)), Choice::Dictionary);
        assert_eq!(choose(&text(5000)), Choice::Plain);
        assert_eq!(choose(&StringArray::new_null(10)), Choice::Dictionary);
        assert_eq!(choose(&Float64Array::from_iter_values((0..5000).map(f64::from))), Choice::Plain);
        assert_eq!(choose(&Float64Array::from_value(0.5, 5000)), Choice::Dictionary);
    }
}
