//! Gives values the table's types, however their writer chose to store them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Fields, Int64Type, TimeUnit, TimestampMicrosecondType};
use arrow::error::ArrowError;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

/// Where `wanted` is among a file's fields.
pub fn find(stored: &Fields, wanted: &Field, by_id: bool) -> Option<usize> {
    fn id(field: &Field) -> Option<&String> {
        field.metadata().get(PARQUET_FIELD_ID_META_KEY)
    }
    if by_id && id(wanted).is_some() && stored.iter().any(|field| id(field).is_some()) {
        return stored.iter().position(|field| id(field) == id(wanted));
    }
    let exact = stored.iter().position(|field| field.name() == wanted.name());
    exact.or_else(|| stored.iter().position(|field| field.name().to_lowercase() == wanted.name().to_lowercase()))
}

/// Fails rather than lose a value.
pub fn conform(values: &ArrayRef, wanted: &DataType, by_id: bool) -> Result<ArrayRef, ArrowError> {
    Ok(match (values.data_type(), wanted) {
        (stored, _) if stored == wanted => values.clone(),
        (DataType::Struct(stored), DataType::Struct(fields)) => {
            let child = |field: &Arc<Field>| match find(stored, field, by_id) {
                Some(place) => conform(values.as_struct().column(place), field.data_type(), by_id),
                None => Ok(new_null_array(field.data_type(), values.len())),
            };
            let children = fields.iter().map(child).collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), children, values.nulls().cloned(), values.len())?)
        }
        (DataType::List(_), DataType::List(element)) => {
            let (_, offsets, elements, nulls) = values.as_list::<i32>().clone().into_parts();
            let elements = conform(&elements, element.data_type(), by_id)?;
            Arc::new(ListArray::try_new(element.clone(), offsets, elements, nulls)?)
        }
        (DataType::Map(..), DataType::Map(entry, sorted)) if let DataType::Struct(fields) = entry.data_type() => {
            let (_, offsets, entries, nulls, _) = values.as_map().clone().into_parts();
            let halves =
                entries.columns().iter().zip(fields).map(|(half, field)| conform(half, field.data_type(), by_id));
            let entries = StructArray::try_new(fields.clone(), halves.collect::<Result<_, _>>()?, None)?;
            Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *sorted)?)
        }
        // The number counts from the epoch whether or not the file names a zone.
        (DataType::Timestamp(unit, _), DataType::Timestamp(_, zone)) => {
            let (times, over) = match unit {
                TimeUnit::Second => (1_000_000, 1),
                TimeUnit::Millisecond => (1000, 1),
                TimeUnit::Microsecond => (1, 1),
                TimeUnit::Nanosecond => (1, 1000),
            };
            let numbers = cast(values, &DataType::Int64)?;
            let micros = numbers.as_primitive::<Int64Type>().try_unary::<_, TimestampMicrosecondType, _>(|number| {
                number.div_euclid(over).checked_mul(times).ok_or(ArrowError::ArithmeticOverflow(wanted.to_string()))
            })?;
            Arc::new(micros.with_timezone_opt(zone.clone()))
        }
        _ => cast(values, wanted)?,
    })
}

/// The library's own message would quote the value.
fn cast(values: &ArrayRef, wanted: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(values, wanted, &CastOptions { safe: false, ..CastOptions::default() })
        .map_err(|_| ArrowError::CastError(format!("it is stored as {}, not as {wanted}", values.data_type())))
}
