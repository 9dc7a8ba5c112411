//! A hold on a snapshot: one connection that keeps it alive, and a pool of others that read in it.

mod pool;
mod session;
mod watch;

use std::sync::{Mutex, MutexGuard, OnceLock, TryLockError};
use std::time::Duration;

use lakeferry_common::source::{Resolve, SnapshotToken, SourceConfig};
use lakeferry_common::{Cancel, Error, ErrorKind, Result};

use self::pool::Pool;
use self::session::Role;
pub use self::session::{BackendId, Facts, Scope, Session, check_version, pin_settings};
pub use self::watch::Watch;
use crate::location::settings;
use crate::wire::{Connection, Endpoint, Fault, POOLER_ADVICE, Patience, connect_to, connect_to_any};

pub struct Hold {
    pub facts: Facts,
    location: Resolve,
    endpoint: Endpoint,
    holder: Mutex<Session>,
    readers: Pool,
    /// Set once the holder is gone.
    loss: OnceLock<Error>,
}

impl Hold {
    pub fn take(config: &SourceConfig, cancel: &Cancel) -> Result<Self> {
        Self::new(config, cancel, |connection, patience| Session::holding(connection, None, patience))
    }

    /// On this very server: the snapshot that it has exported under an id, or else a new one.
    pub fn take_at(
        config: &SourceConfig,
        endpoint: &Endpoint,
        exported: Option<&str>,
        cancel: &Cancel,
    ) -> Result<Self> {
        let begin = |connection, patience: Patience<'_>| Session::holding(connection, exported, patience);
        Ok(Self::around(connect_to(&settings(&(config.location)()?)?, endpoint, cancel, begin)?, config))
    }

    pub fn join(config: &SourceConfig, tokens: &[SnapshotToken], cancel: &Cancel) -> Result<Self> {
        Self::new(config, cancel, |connection, patience| Session::importing(connection, Role::Holder, tokens, patience))
    }

    fn new(
        config: &SourceConfig,
        cancel: &Cancel,
        begin: impl FnMut(Connection, Patience<'_>) -> Result<Session, Fault>,
    ) -> Result<Self> {
        Ok(Self::around(connect_to_any(&settings(&(config.location)()?)?, cancel, begin)?, config))
    }

    fn around(holder: Session, config: &SourceConfig) -> Self {
        Self {
            facts: holder.facts.clone(),
            location: config.location.clone(),
            endpoint: holder.endpoint().clone(),
            holder: Mutex::new(holder),
            readers: Pool::new(config.max_connections.saturating_sub(1) as usize),
            loss: OnceLock::new(),
        }
    }

    /// For catalog queries, which are short and keep no table's lock.
    pub fn with_holder<T>(&self, cancel: &Cancel, call: impl FnOnce(&mut Session) -> Result<T, Fault>) -> Result<T> {
        // Whoever has the holder may be waiting on a dead network, so this wait must be open to a cancel.
        loop {
            match self.idle_holder() {
                Some(mut holder) => return self.on_holder(&mut holder, call),
                None => cancel.check()?,
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Does nothing if a call is using the holder, which shows just as well that it is alive.
    fn with_idle_holder(&self, call: impl FnOnce(&mut Session) -> Result<(), Fault>) -> Result<()> {
        self.idle_holder().map_or(Ok(()), |mut holder| self.on_holder(&mut holder, call))
    }

    /// A panic in a call leaves its session marked unusable, so a poisoned lock does no harm.
    fn idle_holder(&self) -> Option<MutexGuard<'_, Session>> {
        match self.holder.try_lock() {
            Ok(holder) => Some(holder),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    fn on_holder<T>(&self, holder: &mut Session, call: impl FnOnce(&mut Session) -> Result<T, Fault>) -> Result<T> {
        self.check_not_lost()?;
        call(holder).map_err(|Fault { error, .. }| {
            if holder.is_usable() {
                return error;
            }
            let message = format!("the session that held the snapshot at {} has ended: {error}", self.endpoint.server);
            let loss = self.loss.get_or_init(|| Error::new(ErrorKind::SnapshotLost, message));
            if error.kind == ErrorKind::Passing { loss.clone() } else { error }
        })
    }

    /// For whatever locks a table. Falls back on the holder when it is the only connection to be had.
    pub fn with_reader<T>(&self, cancel: &Cancel, call: impl FnOnce(&mut Session) -> Result<T, Fault>) -> Result<T> {
        self.check_not_lost()?;
        let loan = self.readers.borrow(cancel, || self.open_reader(cancel));
        let Some(mut loan) = loan.map_err(|error| self.explain(error, cancel))? else {
            return self.with_holder(cancel, call);
        };
        call(loan.session()).map_err(|Fault { error, .. }| {
            if error.kind != ErrorKind::Passing || loan.session().is_usable() {
                error
            } else if loan.was_in_the_way() {
                Error::new(ErrorKind::Busy, "the read gave way to a session that was waiting to lock the table")
            } else {
                self.explain(error.context(format_args!("reading from {}", self.endpoint.server)), cancel)
            }
        })
    }

    fn open_reader(&self, cancel: &Cancel) -> Result<Session, Fault> {
        connect_to(&settings(&(self.location)()?)?, &self.endpoint, cancel, |connection, patience| {
            Session::importing(connection, Role::Reader, self.facts.token().as_slice(), patience).map_err(|fault| {
                // The holder got in by the same way, so something in between treats a second session differently.
                fault.map(|error| match error.kind {
                    ErrorKind::Passing | ErrorKind::SnapshotLost => Error::passing(format!(
                        "a second session could not enter the snapshot: {error}: {POOLER_ADVICE}, or use \
                         --max-connections 1"
                    )),
                    _ => error,
                })
            })
        })
    }

    /// What took a reader away may have taken the holder too, which matters more.
    fn explain(&self, error: Error, cancel: &Cancel) -> Error {
        if error.kind != ErrorKind::Passing {
            return error;
        }
        match self.with_holder(cancel, |holder| holder.call(Vec::new(), Patience::until(cancel), |_, _| Ok(()))) {
            Err(loss) if loss.kind == ErrorKind::SnapshotLost => loss,
            _ => error,
        }
    }

    fn check_not_lost(&self) -> Result<()> {
        self.loss.get().cloned().map_or(Ok(()), Err)
    }
}
