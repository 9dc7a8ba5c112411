//! Spreads blocking work over the processor's cores.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError};

use lakeferry_common::{Result, lock};
use tokio::runtime::Handle;

/// With less, a thread's row groups and reads would be too small to pay.
const LEAST_PER_THREAD: usize = 8 << 20;

/// How many threads should share `memory`.
pub fn threads_for(memory: usize) -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    (memory / LEAST_PER_THREAD).clamp(1, *CORES)
}

/// The results are in the order of `items`. After a failure, no further item is begun.
pub fn map<'a, T: Sync, R: Send>(
    items: &'a [T],
    threads: usize,
    work: impl Fn(&'a T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let runtime = Handle::current();
    let take_turns = || {
        let _context = runtime.enter();
        loop {
            let place = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(place) else { break };
            let result = work(item).inspect_err(|_| next.store(items.len(), Ordering::Relaxed));
            lock(&done).push((place, result));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads.min(items.len()) {
            scope.spawn(take_turns);
        }
        take_turns();
    });
    let mut done = done.into_inner().unwrap_or_else(PoisonError::into_inner);
    done.sort_by_key(|(place, _)| *place);
    done.into_iter().map(|(_, result)| result).collect()
}
