//! Waiting for something to happen.

use std::time::{Duration, Instant};

/// Long enough that only a hang reaches it, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `happened` is true.
#[track_caller]
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    eventually_some(what, || happened().then_some(()));
}

/// Polls until `look` finds something.
#[track_caller]
pub fn eventually_some<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}
