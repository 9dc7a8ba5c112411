//! When to try again, and when to give up.

use std::time::Duration;

use chrono::{DateTime, Utc};
use lakeferry_common::job::Patience;
use lakeferry_common::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);
/// A job that never gives up is one that someone wants current.
const LONGEST_ENDLESS_BACK_OFF: Duration = Duration::from_secs(10);
pub const ENDLESS: u32 = u32::MAX;
const LOCKED_BACK_OFF: Duration = Duration::from_millis(500);

/// The faults since the last progress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    failures: u32,
    locked_since: Option<DateTime<Utc>>,
    not_before: Option<DateTime<Utc>>,
    pub cause: Option<String>,
}

impl Retry {
    pub fn not_before(time: DateTime<Utc>) -> Self {
        Self { not_before: Some(time), ..Self::default() }
    }

    pub fn is_due(&self, now: DateTime<Utc>) -> bool {
        self.not_before.is_none_or(|time| time <= now)
    }

    /// Schedules another try, or gives the error to end with.
    pub fn after(&mut self, error: &Error, patience: Patience, now: DateTime<Utc>) -> Result<()> {
        let give_up = |why: String| Err(Error::new(error.kind, format!("{error} ({why})")));
        let wait = match error.kind {
            ErrorKind::Usage | ErrorKind::Failed => return Err(error.clone()),
            // Chunks that were in flight together fail together, and that is one fault.
            _ if !self.is_due(now) => return Ok(()),
            ErrorKind::Busy if now > *self.locked_since.get_or_insert(now) + patience.lock_wait => {
                return give_up(format!("still so after --lock-wait {:?}", patience.lock_wait));
            }
            ErrorKind::Busy => LOCKED_BACK_OFF,
            _ if self.failures >= patience.retries => {
                return give_up(format!("gave up after {} retries", self.failures));
            }
            _ => {
                self.failures += 1;
                let doubled = patience.retry_interval.saturating_mul(2_u32.saturating_pow(self.failures - 1));
                let longest = if patience.retries == ENDLESS { LONGEST_ENDLESS_BACK_OFF } else { LONGEST_BACK_OFF };
                doubled.min(longest.max(patience.retry_interval))
            }
        };
        self.not_before = Some(now + wait);
        self.cause = Some(error.message.clone());
        Ok(())
    }
}

/// Whether running the job again may get further without anyone mending anything.
pub fn may_pass(error: &Error) -> bool {
    !matches!(error.kind, ErrorKind::Usage | ErrorKind::Failed)
}
