//! Pushes the warehouse's Arrow batches through `Rows`, which judges whether each value fits.

use std::io::Write;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array,
    Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, TimeUnit};
use lakeferry_common::rows::{Rows, Value};
use lakeferry_common::schema::ColumnType;
use lakeferry_common::source::Scan;
use lakeferry_common::{Context, Error, Result};

const NUMBER_BYTES: usize = 8;

pub(super) fn push(scan: &Scan, batch: &RecordBatch, rows: &mut Rows<'_>) -> Result<()> {
    if batch.num_columns() < scan.columns.len() {
        return Err(Error::failed("a download lacks some of the columns that were asked for"));
    }
    let mut columns = Vec::new();
    for (wanted, array) in scan.columns.iter().zip(batch.columns()) {
        let is_instant = |ty: &ColumnType| match ty {
            ColumnType::List(element) => **element == ColumnType::TimestampTz,
            _ => *ty == ColumnType::TimestampTz,
        };
        let shows_zone =
            !is_instant(&wanted.ty) && scan.table.column(&wanted.name).is_some_and(|own| is_instant(&own.ty));
        let cells =
            Cells::new(array, shows_zone).map_err(|error| error.context(format_args!("\"{}\"", wanted.name)))?;
        columns.push((cells, matches!(wanted.ty, ColumnType::List(_))));
    }
    let mut text = Vec::new();
    for row in 0..batch.num_rows() {
        let mut bytes = 0;
        for (column, (cells, wants_list)) in columns.iter().enumerate() {
            if let (Values::List(offsets, elements), true) = (&cells.values, *wants_list && !cells.is_null(row)) {
                for element in offsets[row]..offsets[row + 1] {
                    let value = elements.value(element as usize, &mut text);
                    bytes += size(value);
                    rows.push_element(column, value);
                }
                rows.end_list(column);
            } else {
                let value = cells.value(row, &mut text);
                bytes += size(value);
                rows.push(column, value);
            }
        }
        rows.end_row(bytes)?;
    }
    Ok(())
}

fn size(value: Value<'_>) -> usize {
    match value {
        Value::Text(bytes) | Value::Binary(bytes) => bytes.len(),
        _ => NUMBER_BYTES,
    }
}

struct Cells {
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Boolean(BooleanArray),
    Int(Int64Array),
    Float(Float32Array),
    Double(Float64Array),
    Decimal(Decimal128Array),
    Date(Date32Array),
    Timestamp(TimestampMicrosecondArray),
    /// Instants that are wanted as another type, which reads them from text with an offset.
    Zoned(TimestampMicrosecondArray),
    Text(StringArray),
    Binary(BinaryArray),
    List(OffsetBuffer<i32>, Box<Cells>),
}

impl Cells {
    fn new(array: &ArrayRef, shows_zone: bool) -> Result<Self> {
        use DataType::*;
        let cast = |to: DataType| arrow::compute::cast(array, &to).or_failed("reading its values");
        let values = match array.data_type() {
            Boolean => Values::Boolean(array.as_boolean().clone()),
            Null | Int8 | Int16 | Int32 | Int64 => Values::Int(cast(Int64)?.as_primitive().clone()),
            Float32 => Values::Float(array.as_primitive().clone()),
            Float64 => Values::Double(array.as_primitive().clone()),
            Decimal128(_, 0..) => Values::Decimal(array.as_primitive().clone()),
            Date32 => Values::Date(array.as_primitive().clone()),
            // Its zone is the session's, and is only a label.
            Timestamp(TimeUnit::Microsecond, _) if shows_zone => Values::Zoned(array.as_primitive().clone()),
            Timestamp(TimeUnit::Microsecond, _) => Values::Timestamp(array.as_primitive().clone()),
            Utf8 | LargeUtf8 | Utf8View => Values::Text(cast(Utf8)?.as_string().clone()),
            Binary | LargeBinary | BinaryView => Values::Binary(cast(Binary)?.as_binary().clone()),
            List(element) | LargeList(element) => {
                let lists = cast(List(element.clone()))?;
                let lists = lists.as_list::<i32>();
                Values::List(lists.offsets().clone(), Box::new(Self::new(lists.values(), shows_zone)?))
            }
            other => return Err(Error::failed(format!("the warehouse sent it as {other}, which cannot be read"))),
        };
        Ok(Self { nulls: array.logical_nulls(), values })
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// `text` is room for a value that goes as its text.
    #[inline]
    fn value<'a>(&'a self, row: usize, text: &'a mut Vec<u8>) -> Value<'a> {
        if self.is_null(row) {
            return Value::Null;
        }
        text.clear();
        match &self.values {
            Values::Boolean(array) => return Value::Boolean(array.value(row)),
            Values::Int(array) => return Value::Int(array.value(row)),
            Values::Float(array) => return Value::Float(array.value(row)),
            Values::Double(array) => return Value::Double(array.value(row)),
            Values::Date(array) => return Value::Date(array.value(row).into()),
            Values::Timestamp(array) => return Value::Timestamp(array.value(row)),
            Values::Text(array) => return Value::Text(array.value(row).as_bytes()),
            Values::Binary(array) => return Value::Binary(array.value(row)),
            Values::Decimal(array) => write_decimal(array.value(row), array.scale() as usize, text),
            Values::Zoned(array) => {
                let clock = Value::Timestamp(array.value(row)).to_string();
                let (clock, era) = clock.strip_suffix(" BC").map_or((&*clock, ""), |clock| (clock, " BC"));
                text.extend([clock, "+00", era].iter().flat_map(|part| part.bytes()));
            }
            Values::List(offsets, elements) => elements.write_list(offsets[row]..offsets[row + 1], text),
        }
        Value::Text(text)
    }

    /// As PostgreSQL prints an array, which is a list's usual text.
    fn write_list(&self, rows: std::ops::Range<i32>, out: &mut Vec<u8>) {
        let mut room = Vec::new();
        out.push(b'{');
        for row in rows.clone() {
            if row > rows.start {
                out.push(b',');
            }
            let value = self.value(row as usize, &mut room);
            let text = value.to_string();
            let is_odd = |letter: char| "{},\"\\ \t\n\r\x0b\x0c".contains(letter);
            if value != Value::Null && (text.is_empty() || text.eq_ignore_ascii_case("null") || text.contains(is_odd)) {
                out.extend(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")).bytes());
            } else {
                out.extend(text.bytes());
            }
        }
        out.push(b'}');
    }
}

fn write_decimal(units: i128, scale: usize, out: &mut Vec<u8>) {
    let sign = if units < 0 { "-" } else { "" };
    // Writing to a vector cannot fail.
    let _ = write!(out, "{sign}{:0digits$}", units.unsigned_abs(), digits = scale + 1);
    if scale > 0 {
        out.insert(out.len() - scale, b'.');
    }
}
