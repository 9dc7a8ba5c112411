//! The growing buffers of one Arrow column.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowPrimitiveType, BinaryArray, BooleanArray, ListArray, NullBufferBuilder, PrimitiveArray, StringArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, TimestampMicrosecondType,
};
use arrow::error::ArrowError;

use super::value::{Unfit, Value};
use super::{number, time};
use crate::schema::ColumnType;

pub(super) struct ColumnBuffer {
    ty: ColumnType,
    values: Values,
    /// Rows that are NULL. Other rows then cost nothing to mark.
    null_rows: Vec<u32>,
}

/// A plain tag is quicker to test than one folded into a vector's capacity.
#[repr(u8)]
enum Values {
    Boolean(Vec<bool>),
    SmallInt(Vec<i16>),
    Int(Vec<i32>),
    BigInt(Vec<i64>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Decimal(Vec<i128>, number::DecimalRange),
    Date(Vec<i32>),
    Timestamp(Vec<i64>, time::Zone),
    Text(Varying),
    Binary(Varying),
    List(Vec<i32>, Box<ColumnBuffer>),
}

struct Varying {
    offsets: Vec<i32>,
    bytes: Vec<u8>,
}

impl Varying {
    fn new() -> Self {
        Self { offsets: vec![0], bytes: Vec::new() }
    }

    #[inline(always)]
    fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.end_value();
    }

    #[inline(always)]
    fn end_value(&mut self) {
        self.offsets.push(self.bytes.len() as i32);
    }

    fn take(&mut self) -> Result<(OffsetBuffer<i32>, Vec<u8>), ArrowError> {
        if i32::try_from(self.bytes.len()).is_err() {
            return Err(ArrowError::OffsetOverflowError(self.bytes.len()));
        }
        Ok((take_offsets(&mut self.offsets), take(&mut self.bytes)))
    }
}

impl ColumnBuffer {
    pub fn new(ty: &ColumnType) -> Self {
        let values = match ty {
            ColumnType::Boolean => Values::Boolean(Vec::new()),
            ColumnType::SmallInt => Values::SmallInt(Vec::new()),
            ColumnType::Int => Values::Int(Vec::new()),
            ColumnType::BigInt => Values::BigInt(Vec::new()),
            ColumnType::Float => Values::Float(Vec::new()),
            ColumnType::Double => Values::Double(Vec::new()),
            ColumnType::Decimal { precision, scale } => {
                Values::Decimal(Vec::new(), number::DecimalRange::new(*precision, *scale))
            }
            ColumnType::Date => Values::Date(Vec::new()),
            ColumnType::Timestamp => Values::Timestamp(Vec::new(), time::Zone::None),
            ColumnType::TimestampTz => Values::Timestamp(Vec::new(), time::Zone::Utc),
            ColumnType::Text => Values::Text(Varying::new()),
            ColumnType::Binary => Values::Binary(Varying::new()),
            ColumnType::List(element) => Values::List(vec![0], Box::new(Self::new(element))),
        };
        Self { ty: ty.clone(), values, null_rows: Vec::new() }
    }

    /// Adds nothing if the value is unfit. The arms are the pairs that bulk reads are made of.
    #[inline(always)]
    pub fn push(&mut self, value: Value<'_>) -> Result<(), Unfit> {
        match (&mut self.values, value) {
            (_, Value::Null) => self.push_null(),
            (Values::Text(values), Value::Text(text)) => values.push(text),
            (Values::SmallInt(values), Value::Int(int)) => values.push(number::narrow(int.into())?),
            (Values::Int(values), Value::Int(int)) => values.push(number::narrow(int.into())?),
            (Values::BigInt(values), Value::Int(int)) => values.push(int),
            (Values::Decimal(values, range), Value::Text(text)) => values.push(range.parse(text)?),
            (Values::Date(values), Value::Date(days)) => values.push(time::checked_date(days)?),
            (Values::Timestamp(values, _), Value::Timestamp(micros)) => values.push(time::checked_timestamp(micros)?),
            (Values::Double(values), Value::Double(double)) => values.push(double),
            (Values::Float(values), Value::Float(float)) => values.push(float),
            (Values::Boolean(values), Value::Boolean(boolean)) => values.push(boolean),
            (Values::Binary(values), Value::Binary(bytes) | Value::Text(bytes)) => values.push(bytes),
            _ => return self.convert(value),
        }
        Ok(())
    }

    /// Any other pair goes through the value's text form, so each conversion is written once.
    fn convert(&mut self, value: Value<'_>) -> Result<(), Unfit> {
        if let Values::Text(values) = &mut self.values {
            write_text(value, &mut values.bytes);
            values.end_value();
            return Ok(());
        }
        let Value::Text(text) = value else {
            if matches!(self.values, Values::Binary(_)) || matches!(value, Value::Binary(_)) {
                return Err(Unfit::OtherType);
            }
            let mut buffer = std::io::Cursor::new([0; 64]);
            write_text(value, &mut buffer);
            return self.push(Value::Text(&buffer.get_ref()[..buffer.position() as usize]));
        };
        match &mut self.values {
            Values::Boolean(values) => values.push(number::parse_boolean(text)?),
            Values::SmallInt(values) => values.push(number::parse_int(text)?),
            Values::Int(values) => values.push(number::parse_int(text)?),
            Values::BigInt(values) => values.push(number::parse_int(text)?),
            Values::Float(values) => values.push(number::parse_float(text)?),
            Values::Double(values) => values.push(number::parse_float(text)?),
            Values::Date(values) => values.push(time::parse_date(text)?),
            Values::Timestamp(values, zone) => values.push(time::parse_timestamp(text, *zone)?),
            _ => return Err(Unfit::OtherType),
        }
        Ok(())
    }

    pub fn push_null(&mut self) {
        self.null_rows.push(self.len() as u32);
        match &mut self.values {
            Values::Boolean(values) => values.push(false),
            Values::SmallInt(values) => values.push(0),
            Values::Int(values) | Values::Date(values) => values.push(0),
            Values::BigInt(values) | Values::Timestamp(values, _) => values.push(0),
            Values::Float(values) => values.push(0.0),
            Values::Double(values) => values.push(0.0),
            Values::Decimal(values, _) => values.push(0),
            Values::Text(values) | Values::Binary(values) => values.end_value(),
            Values::List(..) => self.end_list(),
        }
    }

    /// Pushes the end of the column's range that the value is past, or NULL if it is past neither.
    pub fn push_clamped(&mut self, why: Unfit) {
        fn end<T>(why: Unfit, low: T, high: T) -> T {
            if why == Unfit::TooLow { low } else { high }
        }
        match &mut self.values {
            _ if !matches!(why, Unfit::TooLow | Unfit::TooHigh) => self.push_null(),
            Values::SmallInt(values) => values.push(end(why, i16::MIN, i16::MAX)),
            Values::Int(values) => values.push(end(why, i32::MIN, i32::MAX)),
            Values::BigInt(values) => values.push(end(why, i64::MIN, i64::MAX)),
            Values::Float(values) => values.push(end(why, f32::MIN, f32::MAX)),
            Values::Double(values) => values.push(end(why, f64::MIN, f64::MAX)),
            Values::Decimal(values, range) => values.push(end(why, -range.max, range.max)),
            Values::Date(values) => values.push(end(why, time::FIRST_DAY, time::LAST_DAY) as i32),
            Values::Timestamp(values, _) => values.push(end(why, time::FIRST_MICRO, time::LAST_MICRO)),
            _ => self.push_null(),
        }
    }

    /// The buffer of a list's elements; any other column is its own.
    #[inline]
    pub fn elements(&mut self) -> &mut Self {
        match self.values {
            Values::List(_, ref mut elements) => elements,
            _ => self,
        }
    }

    #[inline]
    pub fn end_list(&mut self) {
        if let Values::List(offsets, elements) = &mut self.values {
            offsets.push(elements.len() as i32);
        }
    }

    #[inline]
    fn len(&self) -> usize {
        match &self.values {
            Values::Boolean(values) => values.len(),
            Values::SmallInt(values) => values.len(),
            Values::Int(values) | Values::Date(values) => values.len(),
            Values::BigInt(values) | Values::Timestamp(values, _) => values.len(),
            Values::Float(values) => values.len(),
            Values::Double(values) => values.len(),
            Values::Decimal(values, _) => values.len(),
            Values::Text(Varying { offsets, .. })
            | Values::Binary(Varying { offsets, .. })
            | Values::List(offsets, _) => offsets.len() - 1,
        }
    }

    /// Hands over what was pushed, and starts again with room for as much.
    pub fn take(&mut self) -> Result<ArrayRef, ArrowError> {
        let nulls = self.take_nulls();
        let ty = &self.ty;
        Ok(match &mut self.values {
            Values::Boolean(values) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            Values::SmallInt(values) => primitive::<Int16Type>(values, nulls, ty),
            Values::Int(values) => primitive::<Int32Type>(values, nulls, ty),
            Values::BigInt(values) => primitive::<Int64Type>(values, nulls, ty),
            Values::Float(values) => primitive::<Float32Type>(values, nulls, ty),
            Values::Double(values) => primitive::<Float64Type>(values, nulls, ty),
            Values::Decimal(values, _) => primitive::<Decimal128Type>(values, nulls, ty),
            Values::Date(values) => primitive::<Date32Type>(values, nulls, ty),
            Values::Timestamp(values, _) => primitive::<TimestampMicrosecondType>(values, nulls, ty),
            Values::Text(values) => {
                let (offsets, bytes) = values.take()?;
                Arc::new(StringArray::try_new(offsets, bytes.into(), nulls)?)
            }
            Values::Binary(values) => {
                let (offsets, bytes) = values.take()?;
                Arc::new(BinaryArray::try_new(offsets, bytes.into(), nulls)?)
            }
            Values::List(offsets, elements) => {
                let field = elements.ty.element_field();
                Arc::new(ListArray::try_new(field, take_offsets(offsets), elements.take()?, nulls)?)
            }
        })
    }

    fn take_nulls(&mut self) -> Option<NullBuffer> {
        let mut nulls = NullBufferBuilder::new(self.len());
        nulls.append_n_non_nulls(self.len());
        for row in self.null_rows.drain(..) {
            nulls.set_bit(row as usize, false);
        }
        nulls.finish()
    }
}

/// A value's usual text form, as PostgreSQL prints it.
pub(super) fn write_text(value: Value<'_>, out: &mut impl Write) {
    // Both callers' buffers have room for what they pass.
    let _ = match value {
        Value::Null => out.write_all(b"NULL"),
        Value::Boolean(boolean) => out.write_all(if boolean { b"t" } else { b"f" }),
        Value::Int(int) => write!(out, "{int}"),
        Value::Float(float) if float.is_finite() => write!(out, "{float:?}"),
        Value::Float(float) => return write_text(Value::Double(float.into()), out),
        Value::Double(f64::INFINITY) => out.write_all(b"Infinity"),
        Value::Double(f64::NEG_INFINITY) => out.write_all(b"-Infinity"),
        Value::Double(double) => write!(out, "{double:?}"),
        Value::Date(days) => time::write_date(days, out),
        Value::Timestamp(micros) => time::write_timestamp(micros, out),
        Value::Text(text) => out.write_all(text),
        Value::Binary(bytes) => {
            out.write_all(b"\\x").and_then(|()| bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}")))
        }
    };
}

fn take<T>(values: &mut Vec<T>) -> Vec<T> {
    // One oversized value must not make every later batch reserve as much.
    const MOST_RESERVED: usize = 4 << 20;
    let room = (values.len() + values.len() / 8).min(MOST_RESERVED / size_of::<T>());
    std::mem::replace(values, Vec::with_capacity(room))
}

fn take_offsets(offsets: &mut Vec<i32>) -> OffsetBuffer<i32> {
    let taken = take(offsets);
    offsets.push(0);
    OffsetBuffer::new(taken.into())
}

fn primitive<T: ArrowPrimitiveType>(
    values: &mut Vec<T::Native>,
    nulls: Option<NullBuffer>,
    ty: &ColumnType,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(take(values).into(), nulls).with_data_type(ty.to_arrow()))
}
