//! Arithmetic. The `try_` functions give NULL where the plain ones would fail or wrap, as `ANSI_MODE` says.

use lakeferry_common::Result;

use super::kind::{Kind, kind, plain_digits, reciprocal};
use super::{converted, refused};
use crate::Dialect;
use crate::predicate::expr::{Expr, Operator};
use crate::predicate::render::Renderer;

pub(super) fn literal(digits: &str, to: Kind) -> Result<String> {
    if to.is_exact() {
        return plain_digits(digits).ok_or_else(|| refused(format_args!("'{digits}' as a number of up to 38 digits")));
    }
    digits.parse::<f64>().map_err(|_| refused(format_args!("'{digits}' as a number")))?;
    Ok(format!("CAST({} AS {})", Dialect::Databricks.literal(digits), to.sql()))
}

pub(super) fn negate(value: &str, kind: Kind) -> String {
    match kind {
        Kind::Integer(_) => format!("try_subtract(CAST(0 AS BIGINT), {value})"),
        _ => format!("(- {value})"),
    }
}

pub(super) fn arithmetic(
    renderer: &Renderer<'_>,
    left: &Expr,
    operator: Operator,
    right: &Expr,
    result: Kind,
) -> Result<String> {
    if let (Operator::Divide, Kind::Decimal(..), Some(factor)) = (operator, result, reciprocal(right)) {
        return Ok(format!("({} * {factor})", converted(renderer, left, result)?));
    }
    let (mut left, right) = (converted(renderer, left, result)?, converted(renderer, right, result)?);
    let is_whole = matches!(result, Kind::Integer(_));
    if is_whole {
        left = format!("CAST({left} AS BIGINT)");
    }
    Ok(match operator {
        Operator::Add if is_whole => format!("try_add({left}, {right})"),
        Operator::Subtract if is_whole => format!("try_subtract({left}, {right})"),
        Operator::Multiply if is_whole => format!("try_multiply({left}, {right})"),
        Operator::Divide if is_whole => format!("({left} DIV nullif({right}, 0))"),
        Operator::Divide => format!("CAST({left} / nullif({right}, 0) AS {})", result.sql()),
        Operator::Remainder => format!("({left} % nullif({right}, 0))"),
        _ => format!("({left} {} {right})", operator.sql()),
    })
}

/// To a number or a boolean.
pub(super) fn cast(renderer: &Renderer<'_>, value: &Expr, to: Kind) -> Result<String> {
    let (from, sql) = (kind(renderer, value)?, renderer.expr(value)?);
    let rounded = match (from, to) {
        (Kind::Unknown | Kind::Boolean, Kind::Boolean) => return converted(renderer, value, to),
        (Kind::Integer(_), Kind::Boolean) => return Ok(format!("({sql} <> 0)")),
        (Kind::Text, Kind::Boolean) => {
            let is = |words: &str| format!("WHEN lower(trim({sql})) IN ({words})");
            let (yes, no) = (is("'t', 'true', 'y', 'yes', 'on', '1'"), is("'f', 'false', 'n', 'no', 'off', '0'"));
            return Ok(format!("(CASE {yes} THEN TRUE {no} THEN FALSE END)"));
        }
        // Databricks would cut the fraction off.
        (Kind::Decimal(..), Kind::Integer(_)) => format!("round({sql}, 0)"),
        (Kind::Real | Kind::Double, Kind::Integer(_)) => format!("bround({sql}, 0)"),
        (Kind::Boolean, Kind::Integer(_)) | (Kind::Unknown | Kind::Text, _) => sql,
        (Kind::Real | Kind::Double, Kind::Real | Kind::Double) => sql,
        _ if from.is_exact() && to.is_number() => sql,
        _ => return Err(refused(format_args!("a cast of {from} to {to}"))),
    };
    Ok(format!("try_cast({rounded} AS {})", to.sql()))
}

pub(super) fn call(renderer: &Renderer<'_>, name: &str, arguments: &[Expr]) -> Result<String> {
    let (from, value) = (kind(renderer, &arguments[0])?, renderer.expr(&arguments[0])?);
    Ok(match (name, from, arguments.get(1)) {
        ("abs", Kind::Integer(_), _) => format!("try_cast(abs(CAST({value} AS DECIMAL(20,0))) AS BIGINT)"),
        (_, Kind::Integer(_), Some(places)) => {
            format!("round(CAST({value} AS DECIMAL(20,0)), {})", renderer.expr(places)?)
        }
        (_, _, Some(places)) => format!("round({value}, {})", renderer.expr(places)?),
        ("abs", ..) | (_, Kind::Decimal(..), _) => format!("{name}({value})"),
        (_, Kind::Integer(_), _) => format!("CAST({value} AS DOUBLE)"),
        ("round", ..) => format!("bround({value}, 0)"),
        // Databricks' result is a BIGINT, which holds neither NaN nor a large float. Those are whole already.
        _ => format!("(CASE WHEN abs({value}) < 9E15 THEN CAST({name}({value}) AS DOUBLE) ELSE {value} END)"),
    })
}
