//! PostgreSQL's spellings.

use chrono::NaiveDateTime;
use lakeferry_common::Result;

use super::expr::{CastType, Expr, Literal};
use super::render::{Renderer, hex};
use super::time::{DAY_MICROS, Interval, SECOND_MICROS, SORTABLE, TimeType};

pub(super) fn render(renderer: &Renderer<'_>, expr: &Expr) -> Result<String> {
    match expr {
        // X'..' would be a string of bits.
        Expr::Literal(Literal::Bytes(bytes)) => Ok(format!("decode('{}', 'hex')", hex(bytes))),
        _ => renderer.standard(expr),
    }
}

pub(super) fn time(time: NaiveDateTime, ty: TimeType) -> String {
    match ty {
        TimeType::Date => format!("DATE '{}'", time.date()),
        TimeType::Timestamp => format!("TIMESTAMP '{}'", time.format(SORTABLE)),
        TimeType::TimestampTz => format!("TIMESTAMPTZ '{}+00'", time.format(SORTABLE)),
    }
}

pub(super) fn interval(Interval { months, micros }: Interval) -> String {
    // Older servers take only 32 bits in each field. Signs are explicit so that none carries over.
    let (days, seconds, micros) = (micros / DAY_MICROS, micros % DAY_MICROS / SECOND_MICROS, micros % SECOND_MICROS);
    format!("INTERVAL '{months:+} months {days:+} days {seconds:+} seconds {micros:+} microseconds'")
}

pub(super) fn type_name(ty: CastType) -> String {
    match ty {
        CastType::Boolean => "boolean",
        CastType::Integer(name) | CastType::Float(name) | CastType::Text(name) => name,
        CastType::Numeric(None) => "numeric",
        CastType::Numeric(Some((precision, scale))) => return format!("numeric({precision},{scale})"),
        CastType::Time(TimeType::Date) => "date",
        CastType::Time(TimeType::Timestamp) => "timestamp",
        CastType::Time(TimeType::TimestampTz) => "timestamptz",
        CastType::Interval => "interval",
    }
    .into()
}
