//! A run's change log: the cuts that its capture seals, and the waves in which tables take them.
//!
//! All tables are brought to one mark before any goes on to the next, so that their versions there
//! make a consistent point. A table that is being copied, is catching up or has stopped holds up no one.

mod cuts;
mod following;
mod steer;
mod waves;

use std::collections::{BTreeSet, VecDeque};

use chrono::{DateTime, Utc};
use lakeferry_common::ids::{Digest, Probe, TableId};
use lakeferry_common::protocol::{ConsistentPoint, Mark, Start};
use serde::{Deserialize, Serialize};

pub use self::following::Following;
use super::retry::Retry;

/// A run asks this as it starts.
const FIRST_PROBE: Probe = Probe(1);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    /// The last cut that is sealed.
    pub head: Option<Mark>,
    /// The live capture has sealed a cut, so the source is the one that the tables came from.
    pub is_open: bool,
    /// Earlier cuts are deleted.
    pub oldest: Start,
    pub queue: VecDeque<Wave>,
    /// Where the tables are to be.
    pub mark: Mark,
    /// The probe that the mark answers.
    answers: Probe,
    /// Something has happened since the last point was made.
    pub(super) is_stale: bool,
    /// Of what the last point says of the tables, and the probe that it met.
    last_point: Option<(Digest, Probe)>,
    /// Each with the probe that it meets.
    pub unrecorded: Vec<(ConsistentPoint, Probe)>,
    /// The position of the last point that is recorded.
    pub recorded: Option<String>,
    pub record_retry: Retry,
    pub asked: Probe,
    pub met: Probe,
    /// How often the capture's steering has changed.
    pub steered: u64,
    /// So are the tables that join later.
    pub is_paused: bool,
    /// A run that does not follow has caught up.
    pub is_done: bool,
}

/// Cuts that tables take together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wave {
    mark: Mark,
    rows: u64,
    /// When its first change was committed.
    pub oldest: Option<DateTime<Utc>>,
    answers: Probe,
    changed: BTreeSet<TableId>,
}

impl Stream {
    pub fn new() -> Self {
        Self { asked: FIRST_PROBE, ..Self::default() }
    }

    /// Has the capture cut the log at its present end.
    pub(super) fn probe(&mut self) {
        self.asked = self.asked.next();
        self.steered += 1;
    }
}
