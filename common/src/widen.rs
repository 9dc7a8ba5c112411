//! Gives stored values a wider type, in the form that a fresh read from the source would have.

use std::fmt::LowerExp;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Date32Type, Float32Type, Float64Type, TimeUnit, TimestampMicrosecondType};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;

use crate::rows::Value;
use crate::schema::ColumnType;
use crate::{Context, Result};

/// `to` must hold every value of the array's type.
pub fn widen(values: &ArrayRef, to: &ColumnType) -> Result<ArrayRef> {
    convert(values, to).or_failed(format_args!("widening {} to {to}", values.data_type()))
}

fn convert(values: &ArrayRef, to: &ColumnType) -> Result<ArrayRef, ArrowError> {
    match (values.data_type(), to) {
        (from, _) if *from == to.to_arrow() => Ok(values.clone()),
        (_, ColumnType::Text) => {
            let rows = (0..values.len()).map(|row| values.is_valid(row).then(|| text(values, row)).transpose());
            Ok(Arc::new(rows.collect::<Result<StringArray, _>>()?))
        }
        (DataType::List(_), ColumnType::List(element)) => {
            let (_, offsets, elements, nulls) = values.as_list::<i32>().clone().into_parts();
            Ok(Arc::new(ListArray::try_new(element.element_field(), offsets, convert(&elements, element)?, nulls)?))
        }
        _ => cast_with_options(values, &to.to_arrow(), &CastOptions { safe: false, ..CastOptions::default() }),
    }
}

/// A value that is not NULL, as PostgreSQL prints it.
fn text(values: &dyn Array, row: usize) -> Result<String, ArrowError> {
    Ok(match values.data_type() {
        DataType::Boolean => Value::Boolean(values.as_boolean().value(row)).to_string(),
        DataType::Binary => Value::Binary(values.as_binary::<i32>().value(row)).to_string(),
        DataType::Date32 => Value::Date(values.as_primitive::<Date32Type>().value(row).into()).to_string(),
        DataType::Float32 => float(values.as_primitive::<Float32Type>().value(row), 6),
        DataType::Float64 => float(values.as_primitive::<Float64Type>().value(row), 15),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            let text = Value::Timestamp(values.as_primitive::<TimestampMicrosecondType>().value(row)).to_string();
            let text = if text.contains('.') { text.trim_end_matches('0') } else { &text };
            format!("{text}{}", if zone.is_some() { "+00" } else { "" })
        }
        DataType::List(_) => {
            let list = values.as_list::<i32>().value(row);
            let element =
                |at| if list.is_null(at) { Ok("NULL".to_owned()) } else { text(&list, at).map(quote_element) };
            format!("{{{}}}", (0..list.len()).map(element).collect::<Result<Vec<_>, _>>()?.join(","))
        }
        _ => array_value_to_string(values, row)?,
    })
}

/// The shortest digits that give the value back, with an exponent from `plain_digits` on.
fn float<T: Copy + Into<f64> + LowerExp + ToString>(value: T, plain_digits: i32) -> String {
    let scientific = format!("{value:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        None => Value::Double(value.into()).to_string(),
        Some((_, exponent)) if (-4..plain_digits).contains(&exponent) => value.to_string(),
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
    }
}

fn quote_element(text: String) -> String {
    let is_special = |c: char| "\"\\{}, \t\n\r\x0b\x0c".contains(c);
    if text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(is_special) {
        return format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    }
    text
}
