//! Databricks' spellings, chosen to mean what the predicate means in PostgreSQL.
//!
//! A statement cannot set its session, so nothing here rests on the time zone or on `ANSI_MODE`:
//! every conversion is written out, and what would fail in PostgreSQL gives NULL.

mod kind;
mod numbers;
mod text;
mod times;

use lakeferry_common::{Error, Result};

use self::kind::{Kind, common, kind, plain_digits};
use super::expr::{CastType, Expr, Function, Literal, Operator};
use super::render::Renderer;
use super::time::{TimeType, parse_time};
use super::unsupported;

fn refused(what: impl std::fmt::Display) -> Error {
    unsupported(format_args!("on Databricks, {what}"))
}

pub(super) fn render(renderer: &Renderer<'_>, expr: &Expr) -> Result<String> {
    let own = kind(renderer, expr)?;
    Ok(match expr {
        Expr::Column(_) if own == Kind::Time(TimeType::TimestampTz) => times::in_utc(&renderer.standard(expr)?),
        Expr::IsNull(value) if matches!(**value, Expr::Column(_)) => {
            format!("({} IS NULL)", renderer.standard(value)?)
        }
        Expr::Literal(Literal::Number(digits)) => numbers::literal(digits, own)?,
        Expr::Literal(Literal::Time(time, ty)) => times::literal(*time, *ty),
        Expr::Literal(Literal::Interval(_)) => return Err(times::arithmetic()),
        Expr::Negate(value) => numbers::negate(&converted(renderer, value, own)?, own),
        // PostgreSQL gives a list one type, so here a decimal does not make a real a double.
        Expr::In(value, list) if list.len() > 1 && common(renderer, list.iter().chain([&**value]))? == Kind::Real => {
            let list = all_converted(renderer, list, Kind::Real)?.join(", ");
            format!("({} IN ({list}))", converted(renderer, value, Kind::Real)?)
        }
        Expr::Like(like) => text::like(renderer, like)?,
        Expr::Binary(left, Operator::Concat, right) => {
            format!("({} || {})", text::printed(renderer, left)?, text::printed(renderer, right)?)
        }
        Expr::Binary(left, operator, right) => match (kind(renderer, left)?, kind(renderer, right)?) {
            (Kind::Time(_), _) | (_, Kind::Time(_)) => times::shift(renderer, left, *operator, right)?,
            _ => numbers::arithmetic(renderer, left, *operator, right, own)?,
        },
        Expr::Case { operand, branches, otherwise } => {
            let mut sql = String::from("(CASE");
            for (when, then) in branches {
                let when = match operand {
                    Some(operand) => compared(renderer, &[operand, when])?.join(" = "),
                    None => converted(renderer, when, Kind::Boolean)?,
                };
                sql += &format!(" WHEN {when} THEN {}", converted(renderer, then, own)?);
            }
            format!("{sql} ELSE {} END)", converted(renderer, otherwise, own)?)
        }
        Expr::Cast(value, CastType::Text(_)) => text::printed(renderer, value)?,
        Expr::Cast(value, CastType::Time(to)) => times::cast(renderer, value, *to)?,
        Expr::Cast(value, _) => numbers::cast(renderer, value, own)?,
        Expr::Extract(field, value) => times::extract(*field, &times::clock(renderer, value)?),
        Expr::Truncate(unit, value) => times::truncate(*unit, &times::clock(renderer, value)?),
        Expr::Call(Function(name @ ("coalesce" | "nullif" | "greatest" | "least")), values) => {
            format!("{name}({})", all_converted(renderer, values, own)?.join(", "))
        }
        Expr::Call(Function(name @ ("abs" | "ceil" | "floor" | "round")), values) => {
            numbers::call(renderer, name, values)?
        }
        Expr::Call(Function(name), values) => text::call(renderer, name, values)?,
        _ => renderer.standard(expr)?,
    })
}

pub(super) fn compared(renderer: &Renderer<'_>, exprs: &[&Expr]) -> Result<Vec<String>> {
    let mut to = common(renderer, exprs.iter().copied())?;
    if to == Kind::Real && exprs.iter().any(|expr| kind(renderer, expr).is_ok_and(Kind::is_exact)) {
        to = Kind::Double;
    }
    if to == Kind::Time(TimeType::TimestampTz)
        && let Some(instants) = exprs.iter().map(|expr| times::instant(renderer, expr)).collect()
    {
        return Ok(instants);
    }
    all_converted(renderer, exprs.iter().copied(), to)
}

fn all_converted<'e>(
    renderer: &Renderer<'_>,
    exprs: impl IntoIterator<Item = &'e Expr>,
    to: Kind,
) -> Result<Vec<String>> {
    exprs.into_iter().map(|expr| converted(renderer, expr, to)).collect()
}

/// The value where PostgreSQL would take it as a `to` without being asked.
fn converted(renderer: &Renderer<'_>, expr: &Expr, to: Kind) -> Result<String> {
    let from = kind(renderer, expr)?;
    match (expr, to) {
        (Expr::Literal(Literal::Text(text)), Kind::Time(ty)) => Ok(times::literal(parse_time(text, ty)?, ty)),
        (Expr::Literal(Literal::Text(text)), Kind::Boolean) => match text.trim().to_lowercase().as_str() {
            "t" | "true" | "y" | "yes" | "on" | "1" => Ok("TRUE".into()),
            "f" | "false" | "n" | "no" | "off" | "0" => Ok("FALSE".into()),
            _ => Err(Error::usage(format!("'{text}' is not true or false"))),
        },
        (Expr::Literal(Literal::Text(digits) | Literal::Number(digits)), _) if to.is_number() => {
            numbers::literal(digits.trim(), to)
        }
        (Expr::Literal(Literal::Text(_)), Kind::Binary) => Err(refused("quoted text as binary, rather than x'00ff',")),
        _ if from != Kind::Unknown && from.with(to).is_none() => Err(refused(format_args!("{from} used as {to}"))),
        (_, Kind::Real | Kind::Double) if from != to => Ok(format!("CAST({} AS {})", renderer.expr(expr)?, to.sql())),
        (_, Kind::Time(ty)) if ty != TimeType::Date && from == Kind::Time(TimeType::Date) => {
            Ok(format!("CAST({} AS TIMESTAMP_NTZ)", renderer.expr(expr)?))
        }
        _ => renderer.expr(expr),
    }
}

/// The number that a literal spells, if it is a small whole one.
fn whole_literal(expr: &Expr) -> Option<i32> {
    let Expr::Literal(Literal::Number(digits)) = expr else { return None };
    plain_digits(digits)?.parse().ok()
}
