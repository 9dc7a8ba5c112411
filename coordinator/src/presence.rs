//! What only the leader knows: who it has heard from, and how far they have got.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use lakeferry_common::ids::{Epoch, JobName, WorkerId};
use lakeferry_common::protocol::{Activity, Poll, Reading};

/// Workers and waiting clients call several times within this.
pub const RESPONSIVE: Duration = Duration::from_millis(1500);

pub struct Presence {
    /// No one counts as silent since before this, when no one was listening.
    listening_since: Instant,
    workers: BTreeMap<WorkerId, Heard>,
    followed: BTreeMap<JobName, Instant>,
}

struct Heard {
    at: Instant,
    progress: Vec<(Epoch, u64)>,
    readings: Vec<(Epoch, Reading)>,
    activity: Activity,
}

impl Presence {
    pub fn new(now: Instant) -> Self {
        Self { listening_since: now, workers: BTreeMap::new(), followed: BTreeMap::new() }
    }

    pub fn heard(&mut self, poll: &Poll, at: Instant) {
        let (progress, readings) = (poll.progress.clone(), poll.readings.clone());
        self.workers.insert(poll.worker.id, Heard { at, progress, readings, activity: poll.activity });
    }

    pub fn forget(&mut self, worker: WorkerId) {
        self.workers.remove(&worker);
    }

    pub fn silence(&self, worker: WorkerId, now: Instant) -> Duration {
        now - self.workers.get(&worker).map_or(self.listening_since, |heard| heard.at)
    }

    pub fn is_responsive(&self, worker: WorkerId, now: Instant) -> bool {
        self.workers.get(&worker).is_some_and(|heard| now - heard.at < RESPONSIVE)
    }

    pub fn responsive(&self, now: Instant) -> BTreeSet<WorkerId> {
        self.workers.keys().copied().filter(|worker| self.is_responsive(*worker, now)).collect()
    }

    pub fn activity(&self, worker: WorkerId) -> Activity {
        self.workers.get(&worker).map(|heard| heard.activity).unwrap_or_default()
    }

    pub fn rows_read(&self, worker: WorkerId, lease: Epoch) -> u64 {
        let mut progress = self.workers.get(&worker).into_iter().flat_map(|heard| &heard.progress);
        progress.find(|(epoch, _)| *epoch == lease).map_or(0, |(_, rows)| *rows)
    }

    pub fn reading(&self, worker: WorkerId, lease: Epoch) -> Option<Reading> {
        self.workers.get(&worker)?.readings.iter().find(|(epoch, _)| *epoch == lease).map(|(_, reading)| *reading)
    }

    pub fn followed(&mut self, job: &JobName, now: Instant) {
        self.followed.retain(|_, at| now - *at < RESPONSIVE * 2);
        self.followed.insert(job.clone(), now);
    }

    pub fn followed_since(&self, job: &JobName, since: Instant) -> bool {
        self.followed.get(job).is_some_and(|at| *at > since)
    }
}
