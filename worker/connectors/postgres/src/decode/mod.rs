//! Decodes the server's rows straight into columns.

mod array;
mod text;

use lakeferry_common::Result;
use lakeferry_common::rows::{Rows, Unfit, Value};
use lakeferry_common::schema::ColumnType;

use self::text::TextForm;
use crate::catalog::builtin;
use crate::table::WireType;
use crate::wire::{Body, Format, malformed};

/// PostgreSQL counts from 2000-01-01.
const EPOCH_DAYS: i64 = 10_957;
pub const EPOCH_MICROS: i64 = EPOCH_DAYS * 86_400_000_000;

/// How one column arrives. Binary is cheaper for both sides only where a value has a fixed size or is
/// raw bytes: the server spends more on a binary string or numeric than on its text.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Decoder {
    Boolean,
    SmallInt,
    Int,
    BigInt,
    Float,
    Double,
    Date,
    Timestamp,
    Bytes,
    Text,
    Rewritten(TextForm),
    Array { delimiter: u8, element: TextForm },
}

impl Decoder {
    pub fn new(wire: WireType, closest: &ColumnType, wanted: &ColumnType) -> Self {
        Self::binary(wire).filter(|_| closest == wanted).unwrap_or_else(|| Self::of_text(wire, closest, wanted))
    }

    /// For where the server sends nothing but text.
    pub fn of_text(wire: WireType, closest: &ColumnType, wanted: &ColumnType) -> Self {
        match (wire.delimiter, closest, wanted) {
            (Some(delimiter), ColumnType::List(closest), ColumnType::List(wanted)) => {
                Self::Array { delimiter, element: TextForm::new(wire, closest, wanted) }
            }
            (Some(_), ..) => Self::Text,
            (None, ..) => match TextForm::new(wire, closest, wanted) {
                TextForm::Plain => Self::Text,
                form => Self::Rewritten(form),
            },
        }
    }

    fn binary(wire: WireType) -> Option<Self> {
        use builtin::*;
        Some(match wire.oid {
            BOOL => Self::Boolean,
            INT2 => Self::SmallInt,
            INT4 => Self::Int,
            INT8 => Self::BigInt,
            FLOAT4 => Self::Float,
            FLOAT8 => Self::Double,
            DATE => Self::Date,
            TIMESTAMP | TIMESTAMPTZ => Self::Timestamp,
            BYTEA => Self::Bytes,
            _ => return None,
        })
    }

    fn format(&self) -> Format {
        match self {
            Self::Text | Self::Rewritten(_) | Self::Array { .. } => Format::Text,
            _ => Format::Binary,
        }
    }
}

pub struct RowDecoder {
    decoders: Vec<Decoder>,
    /// Reused for array elements with escapes, and for rewritten values.
    unescaped: Vec<u8>,
    rewritten: Vec<u8>,
}

impl RowDecoder {
    pub fn new(decoders: Vec<Decoder>) -> Self {
        Self { decoders, unescaped: Vec::new(), rewritten: Vec::new() }
    }

    pub fn formats(&self) -> Vec<Format> {
        self.decoders.iter().map(Decoder::format).collect()
    }

    pub fn push(&mut self, mut row: Body<'_>, rows: &mut Rows<'_>) -> Result<()> {
        let size = row.0.len();
        self.push_values(rows, |_| row.value())?;
        if row.0.is_empty() { rows.end_row(size) } else { Err(malformed()) }
    }

    /// Asks for each column's value in turn, and leaves the row to be ended.
    /// Each arm has its own `push`, so that it is compiled for that one kind of value.
    #[inline(always)]
    pub fn push_values<'a>(
        &mut self,
        rows: &mut Rows<'_>,
        mut value: impl FnMut(usize) -> Result<Option<&'a [u8]>>,
    ) -> Result<()> {
        for (column, decoder) in self.decoders.iter().enumerate() {
            let Some(bytes) = value(column)? else {
                rows.push(column, Value::Null);
                continue;
            };
            match *decoder {
                Decoder::Text => rows.push(column, Value::Text(bytes)),
                Decoder::Boolean => rows.push(column, Value::Boolean(exactly(bytes)? != [0])),
                Decoder::SmallInt => rows.push(column, Value::Int(i16::from_be_bytes(exactly(bytes)?).into())),
                Decoder::Int => rows.push(column, Value::Int(i32::from_be_bytes(exactly(bytes)?).into())),
                Decoder::BigInt => rows.push(column, Value::Int(i64::from_be_bytes(exactly(bytes)?))),
                Decoder::Float => rows.push(column, Value::Float(f32::from_be_bytes(exactly(bytes)?))),
                Decoder::Double => rows.push(column, Value::Double(f64::from_be_bytes(exactly(bytes)?))),
                Decoder::Date => {
                    rows.push(column, Value::Date(i64::from(i32::from_be_bytes(exactly(bytes)?)) + EPOCH_DAYS));
                }
                Decoder::Timestamp => {
                    let micros = i64::from_be_bytes(exactly(bytes)?).saturating_add(EPOCH_MICROS);
                    rows.push(column, Value::Timestamp(micros));
                }
                Decoder::Bytes => rows.push(column, Value::Binary(bytes)),
                Decoder::Rewritten(form) => rows.push(column, form.value(bytes, &mut self.rewritten)?),
                Decoder::Array { .. } if !array::is_list(bytes) => {
                    rows.push_unfit(column, Unfit::Shape, Value::Text(bytes))
                }
                Decoder::Array { delimiter, element } => {
                    array::for_each_element(bytes, delimiter, &mut self.unescaped, |text| {
                        let value = text.map_or(Ok(Value::Null), |text| element.value(text, &mut self.rewritten))?;
                        rows.push_element(column, value);
                        Ok(())
                    })?;
                    rows.end_list(column);
                }
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn exactly<const N: usize>(bytes: &[u8]) -> Result<[u8; N]> {
    bytes.try_into().map_err(|_| malformed())
}

#[cfg(test)]
mod tests {
    use lakeferry_common::rows::{OnUnfit, RowRules};
    use lakeferry_common::schema::Column;
    use lakeferry_common::testing::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn columns() -> Vec<(Decoder, &'static str)> {
        use Decoder::*;
        let array = |element| Array { delimiter: b',', element };
        vec![
            (Boolean, "boolean"),
            (SmallInt, "smallint"),
            (Int, "int"),
            (BigInt, "bigint"),
            (Float, "float"),
            (Double, "double"),
            (Date, "date"),
            (Timestamp, "timestamptz"),
            (Bytes, "binary"),
            (Text, "text"),
            (Text, "decimal(5,2)"),
            (Rewritten(TextForm::Money { scale: 2 }), "decimal(19,2)"),
            (array(TextForm::Plain), "timestamp[]"),
            (array(TextForm::Hex), "binary[]"),
        ]
    }

    fn value() -> impl Strategy<Value = Vec<u8>> {
        prop_oneof![vec(any::<u8>(), 0..9), r#"\{?[0-9a"\\x,{}.:$-]{0,12}\}?"#.prop_map(String::into_bytes)]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_bytes_give_one_row_or_an_error(value in value(), length in prop::option::weighted(0.2, any::<i32>())) {
            let row = [&length.unwrap_or(value.len() as i32).to_be_bytes()[..], &value].concat();
            for (decoder, ty) in columns() {
                let columns = [Column::new("c", ty.parse().unwrap())];
                let rules = RowRules { on_unfit: OnUnfit::Clamp, show_values: true, batch_bytes: 1 };
                let mut emit = |_| Ok(());
                let mut rows = Rows::new(&columns, &[], rules, &mut emit);
                if RowDecoder::new(vec![decoder]).push(Body(&row), &mut rows).is_ok() {
                    prop_assert_eq!(rows.finish().unwrap().rows, 1);
                }
            }
        }
    }
}
