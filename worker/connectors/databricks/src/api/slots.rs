//! The cap on the statements that this process has on one warehouse at once.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use lakeferry_common::{Cancel, Result, lock};

const CHECK_CANCEL_EVERY: Duration = Duration::from_millis(100);
const WIND_DOWN_PATIENCE: Duration = Duration::from_secs(30);

static WAREHOUSES: Mutex<BTreeMap<String, Arc<Usage>>> = Mutex::new(BTreeMap::new());

/// Cancelled once the process is about to exit.
pub static EXITING: LazyLock<Cancel> = LazyLock::new(Cancel::default);

/// Cancels every statement and waits for them to end, since they would outlive the process.
pub fn wind_down() {
    EXITING.cancel();
    let warehouses: Vec<_> = lock(&WAREHOUSES).values().cloned().collect();
    for usage in warehouses {
        drop(usage.ended.wait_timeout_while(lock(&usage.running), WIND_DOWN_PATIENCE, |running| *running > 0));
    }
}

#[derive(Default)]
struct Usage {
    running: Mutex<usize>,
    ended: Condvar,
}

/// Every user of a warehouse counts the others' statements against its own cap.
pub struct Slots {
    usage: Arc<Usage>,
    most: usize,
}

pub struct Slot<'a>(&'a Usage);

impl Slots {
    pub fn of(warehouse: String, most: usize) -> Self {
        Self { usage: lock(&WAREHOUSES).entry(warehouse).or_default().clone(), most }
    }

    pub fn take(&self, cancel: &Cancel) -> Result<Slot<'_>> {
        let mut running = lock(&self.usage.running);
        loop {
            cancel.check().and(EXITING.check())?;
            if *running < self.most {
                *running += 1;
                return Ok(Slot(&self.usage));
            }
            running =
                self.usage.ended.wait_timeout(running, CHECK_CANCEL_EVERY).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        *lock(&self.0.running) -= 1;
        self.0.ended.notify_all();
    }
}
