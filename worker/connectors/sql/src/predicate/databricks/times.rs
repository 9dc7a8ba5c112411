//! Times. Databricks works on a TIMESTAMP in the session's zone, so each becomes the TIMESTAMP_NTZ
//! that a clock in UTC shows, and only functions that keep it so are used.

use chrono::NaiveDateTime;
use lakeferry_common::{Error, Result};

use super::kind::{Kind, kind};
use super::{converted, refused};
use crate::predicate::expr::{Expr, Field, Literal, Operator};
use crate::predicate::render::Renderer;
use crate::predicate::time::{Interval, SECOND_MICROS, SORTABLE, TimeType, Unit, parse_time};

const DATE: Kind = Kind::Time(TimeType::Date);

pub(super) fn literal(time: NaiveDateTime, ty: TimeType) -> String {
    match ty {
        TimeType::Date => format!("DATE '{}'", time.date()),
        _ => format!("TIMESTAMP_NTZ '{}'", time.format(SORTABLE)),
    }
}

/// `convert_timezone` would go through the session's clock, which shows one hour a year twice.
pub(super) fn in_utc(instant: &str) -> String {
    format!("(TIMESTAMP_NTZ '1970-01-01 00:00:00' + INTERVAL '0.000001' SECOND * unix_micros({instant}))")
}

/// A TIMESTAMP column as it is, or a literal to compare with one, so that the server can skip files.
pub(super) fn instant(renderer: &Renderer<'_>, expr: &Expr) -> Option<String> {
    let time = match expr {
        Expr::Column(_) if kind(renderer, expr) == Ok(Kind::Time(TimeType::TimestampTz)) => {
            return renderer.standard(expr).ok();
        }
        Expr::Literal(Literal::Time(time, _)) => *time,
        Expr::Literal(Literal::Text(text)) => parse_time(text, TimeType::TimestampTz).ok()?,
        _ => return None,
    };
    Some(format!("TIMESTAMP '{}+00:00'", time.format(SORTABLE)))
}

/// Any time as a TIMESTAMP_NTZ.
pub(super) fn clock(renderer: &Renderer<'_>, time: &Expr) -> Result<String> {
    converted(renderer, time, Kind::Time(TimeType::TimestampTz))
}

pub(super) fn shift(renderer: &Renderer<'_>, left: &Expr, operator: Operator, right: &Expr) -> Result<String> {
    let (left, right) = match (operator, kind(renderer, left)?) {
        (Operator::Add | Operator::Subtract, Kind::Time(_)) => (left, right),
        (Operator::Add, _) => (right, left),
        _ => return Err(arithmetic()),
    };
    let is_back = operator == Operator::Subtract;
    let Interval { months, micros } = match (kind(renderer, left)?, right, kind(renderer, right)?) {
        (DATE, _, DATE) if is_back => {
            return Ok(format!("datediff({}, {})", renderer.expr(left)?, renderer.expr(right)?));
        }
        (DATE, days, Kind::Integer(_)) => {
            let name = if is_back { "date_sub" } else { "date_add" };
            return Ok(format!("{name}({}, try_cast({} AS INT))", renderer.expr(left)?, renderer.expr(days)?));
        }
        (_, Expr::Literal(Literal::Interval(interval)), _) => *interval,
        (time, Expr::Literal(Literal::Text(text)), _) if time != DATE => Interval::parse(text)?,
        _ => return Err(arithmetic()),
    };
    let sign = |is_negative: bool| if is_negative == is_back { '+' } else { '-' };
    let mut sql = clock(renderer, left)?;
    if months != 0 {
        sql = format!("({sql} {} INTERVAL '{}' MONTH)", sign(months < 0), months.unsigned_abs());
    }
    if micros != 0 {
        let (seconds, fraction) = ((micros / SECOND_MICROS).abs(), (micros % SECOND_MICROS).abs());
        sql = format!("({sql} {} INTERVAL '{seconds}.{fraction:06}' SECOND)", sign(micros < 0));
    }
    Ok(sql)
}

pub(super) fn arithmetic() -> Error {
    Error::usage(
        "on Databricks, a column's time can only be moved by a fixed interval, or a date by days. \
         Write it like [end] > [start] + interval '1 hour'",
    )
}

pub(super) fn cast(renderer: &Renderer<'_>, value: &Expr, to: TimeType) -> Result<String> {
    Ok(match (kind(renderer, value)?, to) {
        (Kind::Time(_) | Kind::Unknown, TimeType::Date) => format!("CAST({} AS DATE)", renderer.expr(value)?),
        (Kind::Time(_) | Kind::Unknown, _) => clock(renderer, value)?,
        (Kind::Text, TimeType::Date) => format!("try_cast({} AS DATE)", renderer.expr(value)?),
        (Kind::Text, TimeType::Timestamp) => format!("try_cast({} AS TIMESTAMP_NTZ)", renderer.expr(value)?),
        (Kind::Text, TimeType::TimestampTz) => return Err(refused("a cast of a column's text to timestamptz")),
        (other, _) => return Err(refused(format_args!("a cast of {other} to {}", Kind::Time(to)))),
    })
}

pub(super) fn extract(field: Field, time: &str) -> String {
    let date = format!("CAST({time} AS DATE)");
    match field {
        Field::Unit(Unit::Week) => format!("weekofyear({date})"),
        Field::Unit(unit @ (Unit::Hour | Unit::Minute)) => format!("{}({time})", unit.name()),
        Field::Unit(Unit::Second) => format!("EXTRACT(SECOND FROM {time})"),
        Field::Unit(unit) => format!("{}({date})", unit.name()),
        Field::DayOfWeek => format!("(dayofweek({date}) - 1)"),
        Field::IsoDayOfWeek => format!("((dayofweek({date}) + 5) % 7 + 1)"),
        Field::DayOfYear => format!("dayofyear({date})"),
        Field::Epoch => {
            let minutes = format!("CAST(unix_date({date}) AS BIGINT) * 1440 + hour({time}) * 60 + minute({time})");
            format!("(({minutes}) * 60 + EXTRACT(SECOND FROM {time}))")
        }
    }
}

/// `date_trunc` would give a TIMESTAMP.
pub(super) fn truncate(unit: Unit, time: &str) -> String {
    let date = format!("CAST({time} AS DATE)");
    let at = |minute: &str, second: &str| {
        format!("make_timestamp_ntz(year({date}), month({date}), day({date}), hour({time}), {minute}, {second})")
    };
    match unit {
        Unit::Day => format!("CAST({date} AS TIMESTAMP_NTZ)"),
        Unit::Hour => at("0", "0"),
        Unit::Minute => at(&format!("minute({time})"), "0"),
        Unit::Second => at(&format!("minute({time})"), &format!("second({time})")),
        _ => format!("CAST(trunc({date}, '{}') AS TIMESTAMP_NTZ)", unit.name()),
    }
}
