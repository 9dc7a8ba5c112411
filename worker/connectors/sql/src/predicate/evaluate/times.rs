//! Operators and functions on dates, timestamps and intervals.

use arrow::array::{Int64Array, StringArray};
use arrow::datatypes::Int64Type;
use chrono::{DateTime, Datelike, NaiveDateTime, NaiveTime, Timelike};
use lakeferry_common::Result;

use super::arithmetic::on_integers;
use super::kind::Kind;
use super::values::{Values, aligned};
use super::{numeric, refused};
use crate::predicate::expr::{Field, Operator};
use crate::predicate::time::{DAY_MICROS, Interval, SECOND_MICROS, TimeType, Unit, parse_any_year};

fn is_infinite(micros: i64) -> bool {
    micros == i64::MIN || micros == i64::MAX
}

fn micros(time: NaiveDateTime) -> i64 {
    time.and_utc().timestamp_micros()
}

fn calendar_time(micros: i64) -> Result<NaiveDateTime> {
    let time = DateTime::from_timestamp_micros(micros).map(|time| time.naive_utc());
    time.ok_or_else(|| refused("taking apart or subtracting an infinite time"))
}

/// Reads what PostgreSQL prints. `None` also for text that has more than the type keeps,
/// such as a date's hours or a timestamp's offset, since sources differ on what that means.
pub(super) fn parse(text: &str, ty: TimeType) -> Option<i64> {
    let text = match text {
        "infinity" => return Some(i64::MAX),
        "-infinity" => return Some(i64::MIN),
        _ => {
            let (year, rest) = text.split_once('-').filter(|(year, _)| year.len() >= 4)?;
            let year: i32 = year.parse().ok()?;
            match rest.strip_suffix(" BC") {
                Some(rest) => format!("{:+}-{rest}", 1 - year),
                None => format!("{year:+}-{rest}"),
            }
        }
    };
    let time = parse_any_year(&text, TimeType::TimestampTz)?;
    let keeps_offset = ty == TimeType::TimestampTz || parse_any_year(&text, ty)? == time;
    let keeps_clock = ty != TimeType::Date || time.time() == NaiveTime::MIN;
    (keeps_offset && keeps_clock && time.nanosecond() % 1000 == 0).then(|| micros(time))
}

pub(super) fn parse_time_of_day(text: &str) -> Option<i64> {
    match text {
        "24:00" | "24:00:00" => Some(DAY_MICROS),
        _ => parse(&format!("1970-01-01 {text}"), TimeType::Timestamp),
    }
}

pub(super) fn time_of_day(values: &Values) -> Result<Values> {
    let clock = |micros: i64| (!is_infinite(micros)).then(|| micros.rem_euclid(DAY_MICROS));
    Ok(Values::new(Kind::TimeOfDay, values.integers().unary_opt::<_, Int64Type>(clock)))
}

/// As PostgreSQL prints them in UTC.
pub(super) fn to_text(values: &Values, ty: TimeType) -> Result<Values> {
    let text = |micros| {
        let time = calendar_time(micros)?;
        let (is_ad, year) = time.year_ce();
        let clock = time.format(" %H:%M:%S%.6f").to_string();
        let clock = if ty == TimeType::Date { "" } else { clock.trim_end_matches('0').trim_end_matches('.') };
        let zone = if ty == TimeType::TimestampTz { "+00" } else { "" };
        Ok(format!("{year:04}-{}{clock}{zone}{}", time.format("%m-%d"), if is_ad { "" } else { " BC" }))
    };
    let texts = values.integers().iter().map(|micros| micros.map(text).transpose());
    Ok(Values::new(Kind::Text, texts.collect::<Result<StringArray>>()?))
}

pub(super) fn truncate(unit: Unit, values: &Values) -> Result<Values> {
    let Kind::Time(ty) = values.kind else { return Err(refused(format_args!("date_trunc() of {}", values.kind))) };
    let start = |at| if is_infinite(at) { Ok(at) } else { calendar_time(at).map(|time| micros(unit.truncate(time))) };
    let ty = if ty == TimeType::Date { TimeType::TimestampTz } else { ty };
    Ok(Values::new(Kind::Time(ty), values.integers().try_unary::<_, Int64Type, _>(start)?))
}

pub(super) fn extract(field: Field, values: &Values) -> Result<Values> {
    let is_of_clock = matches!(field, Field::Unit(Unit::Hour | Unit::Minute | Unit::Second));
    let scale = match (&values.kind, field) {
        (Kind::Time(_) | Kind::TimeOfDay | Kind::Interval { months: 0 }, Field::Epoch) => 6,
        (Kind::Time(_) | Kind::TimeOfDay, Field::Unit(Unit::Second)) => 6,
        (Kind::Time(_), _) => 0,
        (Kind::TimeOfDay, _) if is_of_clock => 0,
        (kind, _) => return Err(refused(format_args!("EXTRACT of {} from {kind}", field.name()))),
    };
    let part = |at: i64| {
        let time = calendar_time(at)?;
        Ok(match field {
            Field::Epoch => at,
            // There is no year 0.
            Field::Unit(Unit::Year) => i64::from(time.year()) - i64::from(time.year() < 1),
            Field::Unit(Unit::Quarter) => time.quarter().into(),
            Field::Unit(Unit::Month) => time.month().into(),
            Field::Unit(Unit::Week) => time.iso_week().week().into(),
            Field::Unit(Unit::Day) => time.day().into(),
            Field::Unit(Unit::Hour) if values.kind == Kind::TimeOfDay => at / (3600 * SECOND_MICROS),
            Field::Unit(Unit::Hour) => time.hour().into(),
            Field::Unit(Unit::Minute) => time.minute().into(),
            Field::Unit(Unit::Second) => at.rem_euclid(60 * SECOND_MICROS),
            Field::DayOfWeek => time.weekday().num_days_from_sunday().into(),
            Field::IsoDayOfWeek => time.weekday().number_from_monday().into(),
            Field::DayOfYear => time.ordinal().into(),
        })
    };
    let parts: Int64Array = values.integers().try_unary(part)?;
    Ok(Values::new(Kind::Numeric(Some(scale)), numeric::from_integers(&parts, scale)))
}

pub(super) fn binary(left: Values, operator: Operator, right: Values) -> Result<Values> {
    use Kind::{Integer, Interval as Length, Time, Unknown};
    use Operator::{Add, Multiply, Subtract};
    const DATE: Kind = Time(TimeType::Date);
    const NO_MONTHS: Kind = Length { months: 0 };
    let sign = if operator == Subtract { -1 } else { 1 };
    match (left.kind.clone(), operator, right.kind.clone()) {
        (Length { .. } | Integer, Add, Time(_)) | (Integer, Multiply, Length { .. }) => binary(right, operator, left),
        (Time(ty), Add | Subtract, Length { months }) => {
            let shift =
                |length: i64| Some(Interval { months: months * sign, micros: length.checked_mul(sign.into())? });
            moved(left, right, ty.max(TimeType::Timestamp), shift)
        }
        (DATE, Add | Subtract, Integer) => moved(left, right, TimeType::Date, |days| {
            Some(Interval { months: 0, micros: days.checked_mul(i64::from(sign) * DAY_MICROS)? })
        }),
        (Time(_), Subtract, Time(_) | Unknown) | (Unknown, Subtract, Time(_)) => {
            let kind = left.kind.common(&right.kind)?;
            let (left, right) = (left.to(&kind)?, right.to(&kind)?);
            left.integers().iter().chain(right.integers()).flatten().try_for_each(|at| calendar_time(at).map(drop))?;
            let (kind, unit) = if kind == DATE { (Integer, DAY_MICROS) } else { (NO_MONTHS, 1) };
            on_integers(left, right, kind, |left, right| Some(left.checked_sub(right)? / unit))
        }
        (NO_MONTHS, Add, NO_MONTHS) => on_integers(left, right, NO_MONTHS, i64::checked_add),
        (NO_MONTHS, Subtract, NO_MONTHS) => on_integers(left, right, NO_MONTHS, i64::checked_sub),
        (NO_MONTHS, Multiply, Integer) => on_integers(left, right, NO_MONTHS, i64::checked_mul),
        (left, _, right) => Err(refused(format_args!("{left} {} {right}", operator.sql()))),
    }
}

fn moved(times: Values, lengths: Values, ty: TimeType, shift: impl Fn(i64) -> Option<Interval>) -> Result<Values> {
    let [times, lengths] = aligned([times, lengths])?;
    let apply = |(at, length)| {
        if is_infinite(at) {
            return Ok(at);
        }
        let time = calendar_time(at)?;
        shift(length).and_then(|shift| shift.moved(time)).map(micros).ok_or_else(|| refused("moving a time so far"))
    };
    let results = times.integers().iter().zip(lengths.integers()).map(|(at, length)| at.zip(length).map(apply));
    Ok(Values::new(Kind::Time(ty), results.map(Option::transpose).collect::<Result<Int64Array>>()?))
}
