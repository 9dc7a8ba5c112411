//! When a job runs again.

use std::str::FromStr;
use std::time::Duration;

use chrono::{DateTime, Utc};
use croner::Cron;
use serde::{Deserialize, Serialize};

use crate::{Context, Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Schedule {
    /// From the start of one run to the start of the next.
    Every(Duration),
    /// In UTC.
    Cron(String),
}

impl Schedule {
    pub fn cron(expression: &str) -> Result<Self> {
        let cron = Cron::from_str(expression).or_usage(format_args!("--cron '{expression}'"))?;
        match cron.find_next_occurrence(&Utc::now(), false) {
            Ok(_) => Ok(Self::Cron(expression.to_owned())),
            Err(_) => Err(Error::usage(format!("--cron '{expression}' names no time in the future"))),
        }
    }

    /// When the first run is due, if the job is given `now`.
    pub fn first(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        match self {
            Self::Every(_) => Some(now),
            Self::Cron(_) => self.next(now, now),
        }
    }

    /// Times that pass while a run lasts are not made up for, so runs neither overlap nor pile up.
    pub fn next(&self, started: DateTime<Utc>, ended: DateTime<Utc>) -> Option<DateTime<Utc>> {
        match self {
            Self::Every(interval) => Some((started + *interval).max(ended)),
            Self::Cron(expression) => {
                let second = DateTime::from_timestamp(ended.timestamp(), 0)?;
                Cron::from_str(expression).ok()?.find_next_occurrence(&second, false).ok()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_delays_the_next_or_skips_its_time() {
        let at = |time: &str| format!("2025-01-01T{time}Z").parse::<DateTime<Utc>>().unwrap();
        let every = Schedule::Every(Duration::from_secs(900));
        assert_eq!(every.next(at("10:00:00"), at("10:01:00")), Some(at("10:15:00")));
        assert_eq!(every.next(at("10:00:00"), at("10:50:00")), Some(at("10:50:00")));
        let cron = Schedule::cron("*/15 * * * *").unwrap();
        assert_eq!(cron.next(at("10:00:00"), at("10:00:00.4")), Some(at("10:15:00")));
        assert_eq!(cron.next(at("10:00:00"), at("10:50:00")), Some(at("11:00:00")));
        assert!(Schedule::cron("0 0 30 2 *").is_err() && Schedule::cron("hourly").is_err());
    }
}
