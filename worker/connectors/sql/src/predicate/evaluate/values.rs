//! What an expression gives: a value for each row, or one for all of them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float64Array, Int64Array, StringArray};
use arrow::compute::is_null;
use lakeferry_common::Result;
use lakeferry_common::batches::repeat;

use super::kind::Kind;
use super::{kernel_failed, numeric};
use crate::predicate::expr::Literal;

/// The kind decides the array's type: `Boolean`, `Binary`, `Decimal256` for a numeric, `Float64` for both
/// floats, `Int64` for integers and all times, and `Utf8` for the rest. An opaque one can have any.
#[derive(Clone)]
pub(super) struct Values {
    pub kind: Kind,
    pub array: ArrayRef,
}

impl Values {
    pub fn new(kind: Kind, array: impl Array + 'static) -> Self {
        Self { kind, array: Arc::new(array) }
    }

    pub fn literal(literal: &Literal) -> Result<Self> {
        let integer = |kind, value: i64| Self::new(kind, Int64Array::from(vec![value]));
        Ok(match literal {
            Literal::Null => Self::new(Kind::Unknown, StringArray::new_null(1)),
            Literal::Boolean(truth) => BooleanArray::from(vec![*truth]).into(),
            Literal::Number(digits) => match digits.parse() {
                Ok(value) => integer(Kind::Integer, value),
                Err(_) => {
                    let array = numeric::parse(&StringArray::from(vec![digits.as_str()]))?;
                    Self::new(Kind::Numeric(Some(array.scale())), array)
                }
            },
            Literal::Text(text) => Self::new(Kind::Unknown, StringArray::from(vec![text.as_str()])),
            Literal::Bytes(bytes) => Self::new(Kind::Bytes, BinaryArray::from_vec(vec![bytes])),
            Literal::Time(time, ty) => integer(Kind::Time(*ty), time.and_utc().timestamp_micros()),
            Literal::Interval(interval) => integer(Kind::Interval { months: interval.months }, interval.micros),
        })
    }

    /// Repeats a value that stands for all rows.
    pub fn spread(self, rows: usize) -> Result<Self> {
        if self.array.len() == rows {
            return Ok(self);
        }
        let array = repeat(&self.array, rows).map_err(kernel_failed)?;
        Ok(Self { kind: self.kind, array })
    }

    pub fn truths(&self) -> Result<BooleanArray> {
        Ok(self.clone().to(&self.kind.common(&Kind::Boolean)?)?.array.as_boolean().clone())
    }

    pub fn nulls(&self) -> Result<BooleanArray> {
        is_null(&self.array).map_err(kernel_failed)
    }

    pub fn integers(&self) -> &Int64Array {
        self.array.as_primitive()
    }

    pub fn floats(&self) -> &Float64Array {
        self.array.as_primitive()
    }

    pub fn texts(&self) -> &StringArray {
        self.array.as_string()
    }
}

impl From<BooleanArray> for Values {
    fn from(array: BooleanArray) -> Self {
        Self::new(Kind::Boolean, array)
    }
}

/// The length of the result of an operation on these.
pub(super) fn rows(operands: &[Values]) -> usize {
    operands.iter().map(|operand| operand.array.len()).find(|length| *length != 1).unwrap_or(1)
}

/// Gives them all one length.
pub(super) fn aligned<const N: usize>(mut operands: [Values; N]) -> Result<[Values; N]> {
    let rows = rows(&operands);
    for operand in &mut operands {
        *operand = operand.clone().spread(rows)?;
    }
    Ok(operands)
}

/// Gives them all their common kind.
pub(super) fn unified(all: Vec<Values>) -> Result<Vec<Values>> {
    let mut kinds = all.iter().map(|values| &values.kind);
    let first = kinds.next().cloned().unwrap_or(Kind::Unknown);
    let kind = match kinds.try_fold(first, |common, kind| common.common(kind))? {
        Kind::Unknown => Kind::Text,
        kind => kind,
    };
    if let Kind::Opaque(_) = kind {
        return Err(super::refused(format_args!("using a value of the type {kind}")));
    }
    all.into_iter().map(|values| values.to(&kind)).collect()
}
