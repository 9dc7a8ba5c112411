//! Taking a mutex.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Goes on after a panic elsewhere, so it is for locks that guard nothing a panic leaves half-done.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
