//! Ids, epochs and counters, each with its own type.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

macro_rules! counter {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $inner);

        impl $name {
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }

        impl Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// Has 63 bits, so that it fits a signed integer in any target.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl $name {
            pub fn random() -> Self {
                let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
                Self((high ^ low) >> 1)
            }
        }

        impl Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }
    };
}

counter!(
    /// Names one lease. Every grant gets a higher one than all before it.
    Epoch(u64)
);
counter!(
    /// A job's commits to one table count from 1.
    BatchNumber(u64)
);
counter!(
    /// A table within a run.
    TableId(u32)
);
counter!(
    /// A chunk within a table's plan.
    ChunkId(u32)
);
counter!(
    /// A coordinator within its Raft group.
    NodeId(u64)
);
counter!(
    /// A position in the Raft log.
    LogIndex(u64)
);
counter!(
    /// A place in a source's change log. Later places are higher, by about the bytes between them.
    LogPosition(u64)
);
counter!(
    /// A job's cuts through its source's change log count from 1.
    CutNumber(u64)
);
counter!(
    /// A column within its source table, whatever it is named.
    ColumnId(u32)
);
counter!(
    /// Names one request to catch up with the source. Each gets a higher one than all before it.
    Probe(u64)
);
random_id!(
    /// One unbroken history of a table's changes. Only a copy that was made for it can take them.
    StreamId
);
random_id!(
    /// One run of a job. A resumed run keeps its id.
    RunId
);
random_id!(
    /// Tells two attempts at the same batch number apart.
    BatchId
);
random_id!(
    /// A worker, for as long as it keeps its state directory.
    WorkerId
);
random_id!(
    /// One life of a worker's process.
    Incarnation
);

/// A stable 63-bit fingerprint. Stored in targets, so the method never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Digest(pub u64);

impl Digest {
    /// The leading bits of the SHA-256 of the value's JSON.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        let hash = Sha256::digest(crate::json::encode(value));
        Self(hash[..8].iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte)) >> 1)
    }

    /// Eight hex digits, for use in names.
    pub fn short(self) -> String {
        format!("{:08x}", self.0 as u32)
    }
}

/// A job's name: safe as a file name and in any target.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct JobName(String);

impl JobName {
    const MAX_BYTES: usize = 100;

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for JobName {
    type Error = crate::Error;

    fn try_from(name: String) -> crate::Result<Self> {
        let allowed = |c: char| c.is_alphanumeric() || "-_. ".contains(c);
        if name.is_empty() || name.len() > Self::MAX_BYTES || name.starts_with('.') || !name.chars().all(allowed) {
            return Err(crate::Error::usage(format!(
                "a job's name is 1 to {} bytes of letters, digits, spaces, '-', '_' and '.', and does not start with '.'",
                Self::MAX_BYTES
            )));
        }
        Ok(Self(name))
    }
}

impl std::str::FromStr for JobName {
    type Err = crate::Error;

    fn from_str(name: &str) -> crate::Result<Self> {
        name.to_owned().try_into()
    }
}

impl Display for JobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
