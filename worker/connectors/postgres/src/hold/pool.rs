//! A snapshot's reader connections, opened only as calls at the same time need them.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use lakeferry_common::{Cancel, Result};

use super::session::{BackendId, Session};
use crate::wire::{Fault, TICK};

/// Well within the time after which the server would end an idle session.
const KEEP_IDLE: Duration = Duration::from_secs(10);
/// How long to make do with fewer connections after the server refused one more.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(10);

pub struct Pool {
    most: usize,
    state: Mutex<State>,
    returned: Condvar,
}

#[derive(Default)]
struct State {
    idle: Vec<(Session, Instant)>,
    /// Readers that are in a call, or being opened for one.
    lent: usize,
    /// For each reader in a call, whether it was seen to keep someone waiting.
    was_in_the_way: HashMap<BackendId, bool>,
    refused_at: Option<Instant>,
}

/// Returns its reader to the pool when dropped, unless the reader is no longer usable.
pub struct Loan<'a> {
    pool: &'a Pool,
    session: Option<Session>,
}

impl Pool {
    pub fn new(most: usize) -> Self {
        Self { most, state: Mutex::default(), returned: Condvar::new() }
    }

    /// `None` if there is no reader and none can be opened.
    pub fn borrow(&self, cancel: &Cancel, open: impl Fn() -> Result<Session, Fault>) -> Result<Option<Loan<'_>>> {
        while let Some(mut loan) = self.reserve(cancel)? {
            match loan.session.take().map_or_else(&open, Ok) {
                Ok(session) => {
                    self.state().was_in_the_way.insert(session.facts.backend, false);
                    loan.session = Some(session);
                    return Ok(Some(loan));
                }
                Err(fault) if fault.is_too_many_connections() => {
                    tracing::info!(error = %fault.error, "going on with fewer connections");
                    self.state().refused_at = Some(Instant::now());
                }
                Err(fault) => return Err(fault.error),
            }
        }
        Ok(None)
    }

    /// Waits for an idle reader, or for room to open one.
    fn reserve(&self, cancel: &Cancel) -> Result<Option<Loan<'_>>> {
        let mut state = self.state();
        loop {
            cancel.check()?;
            let session = state.idle.pop().map(|(session, _)| session);
            let is_refused = state.refused_at.is_some_and(|at| at.elapsed() < PAUSE_AFTER_REFUSAL);
            if session.is_some() || (state.lent < self.most && !is_refused) {
                state.lent += 1;
                return Ok(Some(Loan { pool: self, session }));
            }
            if state.lent == 0 {
                return Ok(None);
            }
            state = self.returned.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lakeferry_common::lock(&self.state)
    }

    pub fn note_in_the_way(&self, reader: BackendId) {
        self.state().was_in_the_way.entry(reader).and_modify(|seen| *seen = true);
    }

    pub fn close_idle(&self) {
        self.state().idle.retain(|(_, since)| since.elapsed() < KEEP_IDLE);
    }
}

impl Loan<'_> {
    pub fn session(&mut self) -> &mut Session {
        self.session.as_mut().expect("a loan is handed out only with its session")
    }

    pub fn was_in_the_way(&mut self) -> bool {
        let reader = self.session().facts.backend;
        self.pool.state().was_in_the_way.get(&reader) == Some(&true)
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut state = self.pool.state();
        state.lent -= 1;
        if let Some(session) = self.session.take() {
            state.was_in_the_way.remove(&session.facts.backend);
            state.idle.extend(session.is_usable().then(|| (session, Instant::now())));
        }
        self.pool.returned.notify_all();
    }
}
