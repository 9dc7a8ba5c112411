//! One error type. Its kind decides what happens next; its message is for a person.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The command or job is wrong as written. Exit status 2.
    Usage,
    /// Trying again will not help until an operator acts.
    Failed,
    /// May pass by itself: retried with back-off. A write that ends so may have taken effect.
    Passing,
    /// The table is locked by someone else: let go of it and come back.
    Busy,
    /// The table changed so that this snapshot cannot read it: plan it again.
    Changed,
    /// The snapshot is gone: take a new one.
    SnapshotLost,
    /// The lease ended or the user stopped the run.
    Cancelled,
}

/// The message names the cause and what to do next. It never holds a secret or a row's values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn failed(message: impl Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub fn passing(message: impl Display) -> Self {
        Self::new(ErrorKind::Passing, message)
    }

    pub fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "stopped")
    }

    /// Says what was being done, keeping the kind.
    pub fn context(self, doing: impl Display) -> Self {
        Self::new(self.kind, format!("{doing}: {}", self.message))
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// An error and its causes on one line, leaving out causes that it already quotes.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// Classifies a library's error.
pub trait Context<T>: Sized {
    fn or_kind(self, kind: ErrorKind, doing: impl Display) -> Result<T>;

    fn or_failed(self, doing: impl Display) -> Result<T> {
        self.or_kind(ErrorKind::Failed, doing)
    }

    fn or_passing(self, doing: impl Display) -> Result<T> {
        self.or_kind(ErrorKind::Passing, doing)
    }

    fn or_usage(self, doing: impl Display) -> Result<T> {
        self.or_kind(ErrorKind::Usage, doing)
    }
}

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn or_kind(self, kind: ErrorKind, doing: impl Display) -> Result<T> {
        self.map_err(|error| Error::new(kind, format!("{doing}: {}", with_causes(&error))))
    }
}
