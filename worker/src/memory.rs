//! What a worker remembers of the jobs whose changes it applies, to spare storage some calls.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use lakeferry_common::ids::{BatchId, JobName};
use lakeferry_common::lock;
use lakeferry_common::schema::TableName;

use crate::changes::backlog::Roster;

#[derive(Default)]
pub struct Memory(Mutex<HashMap<JobName, JobMemory>>);

#[derive(Default)]
struct JobMemory {
    /// With the name of its file.
    roster: Option<(String, Arc<Roster>)>,
    /// This worker's last commit to each table, if nothing has been staged there since.
    tidy: HashMap<TableName, BatchId>,
    /// Written since old points were last deleted.
    points: Option<usize>,
}

impl Memory {
    fn with<T>(&self, job: &JobName, work: impl FnOnce(&mut JobMemory) -> T) -> T {
        work(lock(&self.0).entry(job.clone()).or_default())
    }

    pub fn roster(&self, job: &JobName) -> Option<(String, Arc<Roster>)> {
        self.with(job, |memory| memory.roster.clone())
    }

    pub fn keep_roster(&self, job: &JobName, roster: (String, Arc<Roster>)) {
        self.with(job, |memory| memory.roster = Some(roster));
    }

    /// It is forgotten until the next commit is noted.
    pub fn take_tidy_commit(&self, job: &JobName, table: &TableName) -> Option<BatchId> {
        self.with(job, |memory| memory.tidy.remove(table))
    }

    pub fn note_tidy_commit(&self, job: &JobName, table: &TableName, commit: BatchId) {
        self.with(job, |memory| memory.tidy.insert(table.clone(), commit));
    }

    /// True the first time, and then after every so many points.
    pub fn count_points(&self, job: &JobName, written: usize, every: usize) -> bool {
        self.with(job, |memory| {
            let points = memory.points.map(|points| points + written).filter(|points| *points < every);
            memory.points = points.or(Some(0));
            points.is_none()
        })
    }
}
