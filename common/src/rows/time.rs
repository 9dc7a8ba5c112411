//! Dates and timestamps to and from ISO 8601 text, within the years 1 to 9999.

use std::io::{self, Write};

use chrono::{DateTime, NaiveDate, Utc};

use super::value::Unfit;

const DAY_MICROS: i64 = 86_400_000_000;
pub(super) const FIRST_DAY: i64 = -719_162;
pub(super) const LAST_DAY: i64 = 2_932_896;
pub(super) const FIRST_MICRO: i64 = FIRST_DAY * DAY_MICROS;
pub(super) const LAST_MICRO: i64 = (LAST_DAY + 1) * DAY_MICROS - 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Zone {
    /// Text with an offset is unfit, since the column would lose it.
    None,
    /// Text without an offset is in UTC.
    Utc,
}

#[inline]
fn within(value: i64, first: i64, last: i64) -> Result<i64, Unfit> {
    match value {
        _ if value < first => Err(Unfit::TooLow),
        _ if value > last => Err(Unfit::TooHigh),
        _ => Ok(value),
    }
}

#[inline]
pub(super) fn checked_date(days: i64) -> Result<i32, Unfit> {
    within(days, FIRST_DAY, LAST_DAY).map(|days| days as i32)
}

#[inline]
pub(super) fn checked_timestamp(micros: i64) -> Result<i64, Unfit> {
    within(micros, FIRST_MICRO, LAST_MICRO)
}

pub(super) fn parse_date(text: &[u8]) -> Result<i32, Unfit> {
    let micros = parse_timestamp(text, Zone::None)?;
    if micros % DAY_MICROS != 0 {
        return Err(Unfit::TooPrecise);
    }
    checked_date(micros / DAY_MICROS)
}

pub(super) fn parse_timestamp(text: &[u8], zone: Zone) -> Result<i64, Unfit> {
    if text == b"infinity" {
        return Err(Unfit::TooHigh);
    }
    if text == b"-infinity" || (text.first().is_some_and(u8::is_ascii_digit) && text.ends_with(b" BC")) {
        return Err(Unfit::TooLow);
    }
    let mut text = Cursor(text);
    let mut micros = text.day()? * DAY_MICROS;
    if text.skip(b' ') || text.skip(b'T') {
        micros += text.time_of_day()?;
        if zone == Zone::Utc {
            micros -= text.offset_seconds()? * 1_000_000;
        }
    }
    if !text.0.is_empty() {
        return Err(Unfit::OtherType);
    }
    checked_timestamp(micros)
}

/// A date or a timestamp, in UTC unless it has an offset.
pub fn parse_instant(text: &str) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp_micros(parse_timestamp(text.as_bytes(), Zone::Utc).ok()?)
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn skip(&mut self, byte: u8) -> bool {
        self.0.strip_prefix(&[byte]).map(|rest| self.0 = rest).is_some()
    }

    fn digits(&mut self) -> &'a [u8] {
        let (digits, rest) = self.0.split_at(self.0.iter().take_while(|byte| byte.is_ascii_digit()).count());
        self.0 = rest;
        digits
    }

    fn two_digits(&mut self, below: i64) -> Result<i64, Unfit> {
        let digits = self.digits();
        (digits.len() == 2).then(|| number(digits)).filter(|value| *value < below).ok_or(Unfit::OtherType)
    }

    /// The two digits after `separator`, if it comes next.
    fn after(&mut self, separator: u8, below: i64) -> Result<Option<i64>, Unfit> {
        self.skip(separator).then(|| self.two_digits(below)).transpose()
    }

    fn day(&mut self) -> Result<i64, Unfit> {
        let year = self.digits();
        let (Some(month), Some(day), 4..=9) = (self.after(b'-', 13)?, self.after(b'-', 32)?, year.len()) else {
            return Err(Unfit::OtherType);
        };
        let year = within(number(year), 1, 9999)?;
        let date = NaiveDate::from_ymd_opt(year as i32, month as u32, day as u32).ok_or(Unfit::OtherType)?;
        Ok(date.to_epoch_days().into())
    }

    fn time_of_day(&mut self) -> Result<i64, Unfit> {
        let minutes = self.two_digits(24)? * 60 + self.after(b':', 60)?.ok_or(Unfit::OtherType)?;
        let Some(seconds) = self.after(b':', 60)? else { return Ok(minutes * 60_000_000) };
        let fraction = if self.skip(b'.') { self.digits() } else { &[] };
        let (kept, lost) = fraction.split_at(fraction.len().min(6));
        if lost.iter().any(|digit| *digit != b'0') {
            return Err(Unfit::TooPrecise);
        }
        Ok((minutes * 60 + seconds) * 1_000_000 + number(kept) * 10_i64.pow(6 - kept.len() as u32))
    }

    fn offset_seconds(&mut self) -> Result<i64, Unfit> {
        let sign = match () {
            () if self.skip(b'+') => 1,
            () if self.skip(b'-') => -1,
            () => {
                self.skip(b'Z');
                return Ok(0);
            }
        };
        let minutes = self.two_digits(24)? * 60 + self.after(b':', 60)?.unwrap_or(0);
        Ok(sign * (minutes * 60 + self.after(b':', 60)?.unwrap_or(0)))
    }
}

fn number(digits: &[u8]) -> i64 {
    digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'))
}

pub(super) fn write_date(days: i64, out: &mut impl Write) -> io::Result<()> {
    write_moment(days.saturating_mul(DAY_MICROS), "%Y-%m-%d", out)
}

pub(super) fn write_timestamp(micros: i64, out: &mut impl Write) -> io::Result<()> {
    write_moment(micros, "%Y-%m-%d %H:%M:%S%.f", out)
}

fn write_moment(micros: i64, format: &str, out: &mut impl Write) -> io::Result<()> {
    match DateTime::from_timestamp_micros(micros) {
        Some(moment) => write!(out, "{}", moment.format(format)),
        None => out.write_all(if micros < 0 { b"-infinity" } else { b"infinity" }),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn the_range_is_the_years_1_to_9999() {
        assert_eq!(parse_timestamp(b"0001-01-01", Zone::None), Ok(FIRST_MICRO));
        assert_eq!(parse_timestamp(b"9999-12-31T23:59:59.999999Z", Zone::Utc), Ok(LAST_MICRO));
        assert_eq!(parse_timestamp(b"9999-12-31 23:00:00-01", Zone::Utc), Err(Unfit::TooHigh));
        assert_eq!(parse_date(b"10000-01-01"), Err(Unfit::TooHigh));
        assert_eq!(parse_date(b"0001-12-31 BC"), Err(Unfit::TooLow));
    }

    #[test]
    fn nothing_is_dropped() {
        assert_eq!(parse_timestamp(b"1970-01-01 00:53:28+00:53:28", Zone::Utc), Ok(0));
        assert_eq!(parse_timestamp(b"1970-01-01 01:00:00+01", Zone::None), Err(Unfit::OtherType));
        assert_eq!(parse_timestamp(b"1970-01-01 00:00:00.0000001", Zone::None), Err(Unfit::TooPrecise));
        assert_eq!(parse_date(b"1970-01-01 12:00"), Err(Unfit::TooPrecise));
        assert_eq!(parse_date(b"2023-02-29"), Err(Unfit::OtherType));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_printed_timestamp_parses_back(micros in FIRST_MICRO..=LAST_MICRO) {
            let mut text = Vec::new();
            write_timestamp(micros, &mut text).unwrap();
            prop_assert_eq!(parse_timestamp(&text, Zone::None), Ok(micros));
        }

        #[test]
        fn other_text_is_in_range_or_unfit(text in "[0-9]{3,12}-[0-9]{1,2}-[0-9]{2}[ T0-9:.+Z-]{0,30}") {
            if let Ok(micros) = parse_timestamp(text.as_bytes(), Zone::Utc) {
                prop_assert!((FIRST_MICRO..=LAST_MICRO).contains(&micros));
            }
        }
    }
}
