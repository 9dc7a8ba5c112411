//! Comparisons and IN.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef, BooleanArray, Datum, Scalar};
use arrow::compute::concat;
use arrow::compute::kernels::cmp;
use arrow::datatypes::Float64Type;
use arrow::row::{RowConverter, SortField};
use lakeferry_common::Result;

use super::kind::Kind;
use super::values::{Values, unified};
use super::{Evaluator, any, kernel_failed, numeric, refused, text};
use crate::predicate::expr::{Comparison, Expr};

impl Evaluator<'_> {
    pub(super) fn compare(&self, left: &Values, comparison: Comparison, right: &Values) -> Result<Values> {
        let kind = left.kind.operand(&right.kind)?;
        let is_ordering = !matches!(comparison, Comparison::Equal | Comparison::NotEqual | Comparison::Distinct);
        if is_ordering && (kind.is_text() || kind == Kind::Label) {
            let order = if kind == Kind::Label { "labels" } else { "collation" };
            return Err(refused(format_args!("ordering {kind} ({}), which rests on its {order},", comparison.sql())));
        }
        let keys = self.keys(vec![left.clone().to(&kind)?, right.clone().to(&kind)?])?;
        by_key(&keys[0], comparison, &keys[1]).map(Values::from)
    }

    /// As PostgreSQL does, gives two or more constants one type with the value, and compares the rest singly.
    pub(super) fn is_in(&self, value: Values, list: &[Expr]) -> Result<Values> {
        let (mut constants, mut others): (Vec<_>, Vec<_>) = list.iter().partition(|item| item.is_constant());
        if constants.len() == 1 {
            others.append(&mut constants);
        }
        let among_constants = (!constants.is_empty()).then(|| self.is_among(value.clone(), self.each(constants)?));
        let singly = others.into_iter().map(|item| self.compare(&value, Comparison::Equal, &self.expr(item)?));
        any(singly.chain(among_constants))
    }

    fn is_among(&self, value: Values, mut constants: Vec<Values>) -> Result<Values> {
        constants.push(value);
        let mut keys = self.keys(unified(constants)?)?;
        let value = keys.remove(keys.len() - 1);
        let list = concat(&keys.iter().map(AsRef::as_ref).collect::<Vec<_>>()).map_err(kernel_failed)?;
        let converter = RowConverter::new(vec![SortField::new(value.data_type().clone())]).map_err(kernel_failed)?;
        let encoded = |array: &ArrayRef| converter.convert_columns(std::slice::from_ref(array)).map_err(kernel_failed);
        let (listed, rows) = (encoded(&list)?, encoded(&value)?);
        let listed: HashSet<_> = listed.iter().collect();
        let otherwise = (list.null_count() == 0).then_some(false);
        let found = rows.iter().enumerate().map(|(index, row)| {
            if value.is_null(index) { None } else { listed.contains(&row).then_some(true).or(otherwise) }
        });
        Ok(found.collect::<BooleanArray>().into())
    }

    /// For values of one kind, arrays of one type in which Arrow finds equal what the source does.
    pub(super) fn keys(&self, operands: Vec<Values>) -> Result<Vec<ArrayRef>> {
        let scale = numeric::widest_scale(&operands);
        let key = |values: Values| match &values.kind {
            Kind::Numeric(_) => numeric::rescaled(&values, scale),
            // In Arrow's total order -0 is below 0, and a NaN with a sign is below everything.
            Kind::Real | Kind::Double => {
                let plain = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 };
                Ok(Values::new(Kind::Double, values.floats().unary::<_, Float64Type>(plain)))
            }
            Kind::Padded => Ok(text::unpadded(&values)),
            Kind::Caseless => Ok(self.recased(&values, false)),
            Kind::Opaque(_) => Err(refused(format_args!("comparing values of the type {}", values.kind))),
            _ => Ok(values),
        };
        operands.into_iter().map(|values| Ok(key(values)?.array)).collect()
    }
}

pub(super) fn by_key(left: &ArrayRef, comparison: Comparison, right: &ArrayRef) -> Result<BooleanArray> {
    let kernel = match comparison {
        Comparison::Equal => cmp::eq,
        Comparison::NotEqual => cmp::neq,
        Comparison::Less => cmp::lt,
        Comparison::LessOrEqual => cmp::lt_eq,
        Comparison::Greater => cmp::gt,
        Comparison::GreaterOrEqual => cmp::gt_eq,
        Comparison::Distinct => cmp::distinct,
    };
    kernel(&*datum(left), &*datum(right)).map_err(kernel_failed)
}

pub(super) fn datum(array: &ArrayRef) -> Box<dyn Datum> {
    if array.len() == 1 { Box::new(Scalar::new(array.clone())) } else { Box::new(array.clone()) }
}
