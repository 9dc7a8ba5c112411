//! Times and intervals in a predicate. All of it is in UTC, where every day has 24 hours.

use std::sync::LazyLock;

use chrono::{DateTime, Datelike, Days, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike};
use lakeferry_common::{Error, Result};
use regex::Regex;

pub(super) const SECOND_MICROS: i64 = 1_000_000;
pub(super) const DAY_MICROS: i64 = 86_400 * SECOND_MICROS;
/// Text in this form sorts as the times do.
pub(super) const SORTABLE: &str = "%Y-%m-%d %H:%M:%S%.6f";

/// Where two meet, the later one wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TimeType {
    Date,
    Timestamp,
    TimestampTz,
}

/// Reads ISO 8601. As in PostgreSQL, only a `TimestampTz` heeds an offset.
pub(super) fn parse_time(text: &str, ty: TimeType) -> Result<NaiveDateTime> {
    parse_any_year(text, ty)
        .filter(in_range)
        .ok_or_else(|| Error::usage(format!("'{text}' is not a time: write '2024-01-31' or '2024-01-31 23:59:00'")))
}

/// A year outside 0 to 9999 needs its sign.
pub(super) fn parse_any_year(text: &str, ty: TimeType) -> Option<NaiveDateTime> {
    let spaced = text.trim().replacen('T', " ", 1).replace(" UTC", "Z");
    let with_time = |format: &str| match DateTime::parse_from_str(&spaced, &format!("{format}%#z")) {
        Ok(zoned) if ty == TimeType::TimestampTz => Some(zoned.naive_utc()),
        Ok(zoned) => Some(zoned.naive_local()),
        Err(_) => NaiveDateTime::parse_from_str(&spaced, format).ok(),
    };
    with_time("%Y-%m-%d %H:%M:%S%.f")
        .or_else(|| with_time("%Y-%m-%d %H:%M"))
        .or_else(|| NaiveDate::parse_from_str(&spaced, "%Y-%m-%d").ok().map(NaiveDateTime::from))
}

fn in_range(time: &NaiveDateTime) -> bool {
    (1..=9999).contains(&time.year())
}

fn out_of_range() -> Error {
    Error::usage("a time or an interval in it is beyond the years 1 to 9999")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unit {
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
}

impl Unit {
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name.to_lowercase().as_str() {
            "year" | "years" | "yr" | "yrs" | "y" => Self::Year,
            "quarter" | "quarters" => Self::Quarter,
            "month" | "months" | "mon" | "mons" => Self::Month,
            "week" | "weeks" | "w" => Self::Week,
            "day" | "days" | "d" => Self::Day,
            "hour" | "hours" | "hr" | "hrs" | "h" => Self::Hour,
            "minute" | "minutes" | "min" | "mins" | "m" => Self::Minute,
            "second" | "seconds" | "sec" | "secs" | "s" => Self::Second,
            _ => {
                return Err(Error::usage(format!(
                    "'{name}' is not a unit of time: use year, quarter, month, week, day, hour, minute or second"
                )));
            }
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Year => "year",
            Self::Quarter => "quarter",
            Self::Month => "month",
            Self::Week => "week",
            Self::Day => "day",
            Self::Hour => "hour",
            Self::Minute => "minute",
            Self::Second => "second",
        }
    }

    pub fn interval(self) -> Interval {
        let (months, seconds) = match self {
            Self::Year => (12, 0),
            Self::Quarter => (3, 0),
            Self::Month => (1, 0),
            Self::Week => (0, 7 * 86_400),
            Self::Day => (0, 86_400),
            Self::Hour => (0, 3600),
            Self::Minute => (0, 60),
            Self::Second => (0, 1),
        };
        Interval { months, micros: seconds * SECOND_MICROS }
    }

    /// The start of the unit that holds `time`. Weeks start on Monday.
    pub fn truncate(self, time: NaiveDateTime) -> NaiveDateTime {
        let Interval { months, micros } = self.interval();
        let date = time.date();
        match self {
            Self::Year | Self::Quarter | Self::Month => {
                (date - Days::new(date.day0().into()) - Months::new(date.month0() % months as u32)).into()
            }
            Self::Week => (date - Days::new(date.weekday().num_days_from_monday().into())).into(),
            Self::Day | Self::Hour | Self::Minute | Self::Second => {
                let seconds = i64::from(time.num_seconds_from_midnight());
                date.and_time(NaiveTime::MIN) + TimeDelta::seconds(seconds - seconds % (micros / SECOND_MICROS))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Interval {
    pub months: i32,
    pub micros: i64,
}

impl Interval {
    /// Reads amounts with their units, such as `1 day 2.5 hours`, and `HH:MM[:SS]`.
    pub fn parse(text: &str) -> Result<Self> {
        static PART: LazyLock<Regex> = LazyLock::new(|| {
            let clock = r"(?<hour>[0-9]+):(?<minute>[0-9]+)(?::(?<second>[0-9.]+))?";
            Regex::new(&format!(r"^(?<sign>[+-]?)\s*(?:{clock}|(?<amount>[0-9.]+)\s*(?<unit>[a-zA-Z]+))\s*"))
                .expect("the pattern is valid")
        });
        let malformed = || Error::usage(format!("'{text}' is not an interval: write it like '1 day 2 hours'"));
        let mut sum = Self::default();
        let mut rest = text.trim();
        loop {
            let part = PART.captures(rest).ok_or_else(malformed)?;
            for group in ["amount", "hour", "minute", "second"] {
                let Some(amount) = part.name(group) else { continue };
                let unit = Unit::named(part.name("unit").map_or(group, |unit| unit.as_str()))?;
                let amount = format!("{}{}", &part["sign"], amount.as_str()).parse().map_err(|_| malformed())?;
                sum = sum.plus(unit.interval().times(amount)?)?;
            }
            rest = &rest[part[0].len()..];
            if rest.is_empty() {
                return Ok(sum);
            }
        }
    }

    pub fn plus(self, other: Self) -> Result<Self> {
        let (months, micros) = (self.months.checked_add(other.months), self.micros.checked_add(other.micros));
        months.zip(micros).map(|(months, micros)| Self { months, micros }).ok_or_else(out_of_range)
    }

    pub fn times(self, factor: f64) -> Result<Self> {
        let (months, micros) = (f64::from(self.months) * factor, (self.micros as f64 * factor).round());
        if !(months.abs() < f64::from(i32::MAX) && micros.abs() < i64::MAX as f64) {
            return Err(out_of_range());
        }
        if months.fract() != 0.0 {
            return Err(Error::usage("a part of a month has no fixed length: give the interval in days"));
        }
        Ok(Self { months: months as i32, micros: micros as i64 })
    }

    pub fn after(self, time: NaiveDateTime) -> Result<NaiveDateTime> {
        self.moved(time).filter(in_range).ok_or_else(out_of_range)
    }

    /// Months come first, and a day that the new month lacks becomes its last.
    pub fn moved(self, time: NaiveDateTime) -> Option<NaiveDateTime> {
        let months = Months::new(self.months.unsigned_abs());
        let moved = if self.months < 0 { time.checked_sub_months(months) } else { time.checked_add_months(months) };
        moved?.checked_add_signed(TimeDelta::microseconds(self.micros))
    }
}
