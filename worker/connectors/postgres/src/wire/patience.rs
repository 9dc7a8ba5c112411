//! How long a blocking step may wait.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use lakeferry_common::{Cancel, Context, Error, Result};

/// How often blocked code looks whether to give up.
pub const TICK: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub struct Patience<'a> {
    cancel: Option<&'a Cancel>,
    deadline: Option<Instant>,
}

impl<'a> Patience<'a> {
    pub fn until(cancel: &'a Cancel) -> Self {
        Self { cancel: Some(cancel), deadline: None }
    }

    /// For cleaning up, which goes on after a cancel but must not hang.
    pub fn brief() -> Self {
        Self { cancel: None, deadline: Some(Instant::now() + Duration::from_secs(3)) }
    }

    pub fn at_most(self, limit: Option<Duration>) -> Self {
        Self { deadline: limit.map(|limit| Instant::now() + limit), ..self }
    }

    pub fn check(self) -> Result<()> {
        self.cancel.map_or(Ok(()), Cancel::check)?;
        match self.deadline {
            Some(deadline) if Instant::now() > deadline => Err(Error::passing("the server did not answer in time")),
            _ => Ok(()),
        }
    }

    /// Repeats a socket call for as long as it only times out.
    pub fn retry<T>(self, mut call: impl FnMut() -> io::Result<T>) -> Result<T> {
        use io::ErrorKind::{Interrupted, WouldBlock};
        loop {
            self.check()?;
            match call() {
                Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => {}
                result => return result.or_passing("the connection was lost"),
            }
        }
    }

    /// Runs a call that cannot be interrupted on a thread of its own, which is left to finish if we give up.
    pub fn wait_for<T: Send + 'static>(self, call: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let (sender, receiver) = mpsc::channel();
        std::thread::Builder::new().spawn(move || sender.send(call()).is_ok()).or_passing("starting a thread")?;
        loop {
            match receiver.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) => self.check()?,
                result => return result.or_failed("waiting for a thread"),
            }
        }
    }
}
