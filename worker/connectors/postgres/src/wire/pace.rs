//! Waking for each little that the server sends costs both sides more than the data does. So in a long
//! run of it, a small read is followed by a pause in which data gathers.

use std::time::Duration;

use lakeferry_common::Result;

const LONG_RUN_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct Pace {
    pause: Duration,
    small_read_bytes: usize,
    total: usize,
    last: usize,
}

impl Pace {
    pub const fn new(pause: Duration, small_read_bytes: usize) -> Self {
        Self { pause, small_read_bytes, total: 0, last: 0 }
    }

    /// A read that gives nothing ends the run.
    pub fn read(&mut self, read: impl FnOnce() -> Result<usize>) -> Result<usize> {
        if self.total > LONG_RUN_BYTES && self.last < self.small_read_bytes {
            std::thread::sleep(self.pause);
        }
        self.last = read()?;
        self.total = if self.last == 0 { 0 } else { self.total.saturating_add(self.last) };
        Ok(self.last)
    }
}
