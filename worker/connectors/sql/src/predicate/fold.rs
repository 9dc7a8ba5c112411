//! Builds nodes, working out at once those whose operands are literals, so that an expression over
//! `now()` is one instant on every system.

use chrono::NaiveDateTime;
use lakeferry_common::Result;

use super::expr::{CastType, Expr, Literal, Operator};
use super::time::{Interval, TimeType, Unit, parse_time};

pub(super) fn time(time: NaiveDateTime, ty: TimeType) -> Expr {
    Expr::Literal(Literal::Time(if ty == TimeType::Date { Unit::Day.truncate(time) } else { time }, ty))
}

fn interval(interval: Interval) -> Expr {
    Expr::Literal(Literal::Interval(interval))
}

pub(super) fn negate(value: Expr) -> Result<Expr> {
    Ok(match value {
        Expr::Literal(Literal::Number(digits)) if !digits.starts_with('-') => {
            Expr::Literal(Literal::Number(format!("-{digits}")))
        }
        Expr::Literal(Literal::Interval(length)) => interval(length.times(-1.0)?),
        _ => Expr::Negate(Box::new(value)),
    })
}

pub(super) fn cast(value: Expr, to: CastType) -> Result<Expr> {
    Ok(match (&value, to) {
        (Expr::Literal(Literal::Text(text)), CastType::Time(ty)) => time(parse_time(text, ty)?, ty),
        (Expr::Literal(Literal::Time(at, _)), CastType::Time(ty)) => time(*at, ty),
        (Expr::Literal(Literal::Text(text)), CastType::Interval) => interval(Interval::parse(text)?),
        _ => Expr::Cast(Box::new(value), to),
    })
}

pub(super) fn truncate(unit: Unit, value: Expr) -> Expr {
    match value {
        Expr::Literal(Literal::Time(at, ty)) => time(unit.truncate(at), with_clock(ty)),
        _ => Expr::Truncate(unit, Box::new(value)),
    }
}

pub(super) fn binary(left: Expr, operator: Operator, right: Expr) -> Result<Expr> {
    if let (Expr::Literal(left), Expr::Literal(right)) = (&left, &right)
        && let Some(folded) = literals(left, operator, right)?
    {
        return Ok(folded);
    }
    Ok(Expr::Binary(Box::new(left), operator, Box::new(right)))
}

fn literals(left: &Literal, operator: Operator, right: &Literal) -> Result<Option<Expr>> {
    use Literal::{Interval as Length, Number, Text, Time};
    use Operator::{Add, Concat, Divide, Multiply, Subtract};
    let sign = if operator == Subtract { -1.0 } else { 1.0 };
    let amount = |digits: &str| digits.parse().unwrap_or(f64::NAN);
    Ok(Some(match (left, operator, right) {
        (Time(at, ty), Add | Subtract, Length(length)) | (Length(length), Add, Time(at, ty)) => {
            time(length.times(sign)?.after(*at)?, with_clock(*ty))
        }
        (Time(at, ty), Add | Subtract, Text(text)) if *ty != TimeType::Date => {
            time(Interval::parse(text)?.times(sign)?.after(*at)?, *ty)
        }
        (Time(at, TimeType::Date), Add | Subtract, Number(days)) if days.parse::<i32>().is_ok() => {
            time(Unit::Day.interval().times(sign * amount(days))?.after(*at)?, TimeType::Date)
        }
        (Length(left), Add | Subtract, Length(right)) => interval(left.plus(right.times(sign)?)?),
        (Length(length), Multiply, Number(factor)) | (Number(factor), Multiply, Length(length)) => {
            interval(length.times(amount(factor))?)
        }
        (Length(length), Divide, Number(divisor)) => interval(length.times(amount(divisor).recip())?),
        (Text(left), Concat, Text(right)) => Expr::Literal(Text(format!("{left}{right}"))),
        _ => return Ok(None),
    }))
}

fn with_clock(ty: TimeType) -> TimeType {
    if ty == TimeType::Date { TimeType::Timestamp } else { ty }
}
