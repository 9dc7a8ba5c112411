//! When to send a request again. The worker retries whole tasks, so giving up here loses little.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const MAX_FAILURES: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    /// The server turned the request away, and may have said for how long.
    Busy(Option<Duration>),
    Failure,
}

pub struct Backoff {
    patience: Duration,
    pauses: u32,
    failures: u32,
}

impl Backoff {
    /// `patience` bounds the sum of the pauses.
    pub fn new(patience: Duration) -> Self {
        Self { patience, pauses: 0, failures: 0 }
    }

    /// How long to wait, or `None` to give up.
    pub fn after(&mut self, setback: Setback) -> Option<Duration> {
        let full = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.pauses)).min(LONGEST_PAUSE);
        // Requests that were turned away together should not come back together.
        let own = full / 2 + full * (RandomState::new().hash_one(()) % 50) as u32 / 100;
        let pause = match setback {
            Setback::Busy(asked) => own.max(asked.unwrap_or_default()),
            Setback::Failure if self.failures == MAX_FAILURES => return None,
            Setback::Failure => {
                self.failures += 1;
                own
            }
        };
        self.pauses += 1;
        self.patience = self.patience.checked_sub(pause)?;
        Some(pause)
    }
}
