//! Operators and functions on numbers.

use arrow::array::{Float64Array, Int64Array};
use arrow::datatypes::{Float64Type, Int64Type};
use lakeferry_common::Result;

use super::kind::Kind;
use super::numeric::{self, Rounding};
use super::values::{Values, aligned};
use super::{refused, times};
use crate::predicate::expr::Operator;

pub(super) fn binary(left: Values, operator: Operator, right: Values) -> Result<Values> {
    if ![&left, &right].iter().all(|operand| operand.kind.is_number() || operand.kind == Kind::Unknown) {
        return times::binary(left, operator, right);
    }
    match left.kind.operand(&right.kind)? {
        Kind::Numeric(_) => numeric::binary(left, operator, right),
        Kind::Integer => {
            let apply = match operator {
                Operator::Add => i64::checked_add,
                Operator::Subtract => i64::checked_sub,
                Operator::Multiply => i64::checked_mul,
                Operator::Divide => i64::checked_div,
                _ => |left: i64, right| (right != 0).then(|| left.wrapping_rem(right)),
            };
            on_integers(left.to(&Kind::Integer)?, right.to(&Kind::Integer)?, Kind::Integer, apply)
        }
        kind if kind.is_float() && operator != Operator::Remainder => {
            let apply = |left: f64, right: f64| match operator {
                Operator::Add => Some(left + right),
                Operator::Subtract => Some(left - right),
                Operator::Multiply => Some(left * right),
                _ => (right != 0.0 || left.is_nan()).then(|| left / right),
            };
            let [left, right] = aligned([left.to(&kind)?, right.to(&kind)?])?;
            let results = left.floats().iter().zip(right.floats()).map(|(left, right)| apply(left?, right?));
            // A double has so many more digits that rounding its result gives what a real's operator does.
            Values::new(Kind::Double, results.collect::<Float64Array>()).to(&kind)
        }
        kind => Err(refused(format_args!("the operator {} on {kind}", operator.sql()))),
    }
}

/// For any two kinds that are held as integers.
pub(super) fn on_integers(
    left: Values,
    right: Values,
    kind: Kind,
    apply: impl Fn(i64, i64) -> Option<i64>,
) -> Result<Values> {
    let [left, right] = aligned([left, right])?;
    let results = left.integers().iter().zip(right.integers()).map(|(left, right)| apply(left?, right?));
    Ok(Values::new(kind, results.collect::<Int64Array>()))
}

pub(super) fn negate(values: Values) -> Result<Values> {
    if values.kind.is_float() {
        return Ok(Values::new(values.kind.clone(), values.floats().unary::<_, Float64Type>(|value| -value)));
    }
    binary(values, Operator::Multiply, Values::new(Kind::Integer, Int64Array::from(vec![-1])))
}

/// `abs`, `ceil`, `floor` or `round`.
pub(super) fn call(name: &str, values: Values) -> Result<Values> {
    let (rounding, on_float): (_, fn(f64) -> f64) = match name {
        "abs" => (None, f64::abs),
        "ceil" => (Some(Rounding::Up), f64::ceil),
        "floor" => (Some(Rounding::Down), f64::floor),
        _ => (Some(Rounding::Nearest), f64::round_ties_even),
    };
    match (&values.kind, rounding) {
        (Kind::Numeric(_), Some(rounding)) => numeric::round(&values, 0, rounding),
        (Kind::Numeric(_), None) => numeric::abs(&values),
        (Kind::Integer, None) => {
            Ok(Values::new(Kind::Integer, values.integers().unary_opt::<_, Int64Type>(i64::checked_abs)))
        }
        (kind, _) if kind.is_number() => {
            let kind = if rounding.is_some() { Kind::Double } else { kind.clone() };
            Ok(Values::new(kind, values.to(&Kind::Double)?.floats().unary::<_, Float64Type>(on_float)))
        }
        (kind, _) => Err(refused(format_args!("{name}() of {kind}"))),
    }
}

pub(super) fn round_to(values: Values, places: &str) -> Result<Values> {
    match (&values.kind, places.parse::<i8>()) {
        (Kind::Integer | Kind::Numeric(_), Ok(places)) => {
            numeric::round(&values.to(&Kind::Numeric(None))?, places.into(), Rounding::Nearest)
        }
        (kind, _) => Err(refused(format_args!("round() of {kind} to {places} places"))),
    }
}
