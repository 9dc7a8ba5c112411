//! The applied state in sled, with the log index that it reflects. It spares a restart most of the
//! log, and can always be rebuilt from the log and its snapshot.

use std::collections::BTreeSet;
use std::path::Path;

use lakeferry_common::ids::{JobName, LogIndex};
use lakeferry_common::{Context, Result, json, store};

use crate::machine::State;

const FORMAT: u8 = 1;
const CLUSTER_KEY: &str = "cluster";
const JOB_PREFIX: &str = "job/";

pub struct Checkpoints(sled::Db);

impl Checkpoints {
    pub fn open(dir: &Path) -> Result<Self> {
        store::open(dir, FORMAT).map(Self)
    }

    /// `None` if there is none, or if it cannot be read.
    pub fn load(&self) -> Option<(LogIndex, State)> {
        let (index, cluster) = json::decode(&self.0.get(CLUSTER_KEY).ok()??).ok()?;
        let jobs = self.0.scan_prefix(JOB_PREFIX).values().map(|job| json::decode(&job.ok()?).ok());
        Some((index, State { cluster, jobs: jobs.collect::<Option<_>>()? }))
    }

    /// Writes only the `changed` jobs, or all if `None`.
    pub fn save(&self, index: LogIndex, state: &State, changed: Option<&BTreeSet<JobName>>) -> Result<()> {
        let doing = "saving a checkpoint";
        let mut batch = sled::Batch::default();
        batch.insert(CLUSTER_KEY, json::encode(&(index, &state.cluster)));
        let names: Vec<_> = match changed {
            Some(changed) => changed.iter().collect(),
            None => {
                self.0
                    .scan_prefix(JOB_PREFIX)
                    .keys()
                    .try_for_each(|key| key.map(|key| batch.remove(key)))
                    .or_failed(doing)?;
                state.jobs.keys().collect()
            }
        };
        for name in names {
            let key = format!("{JOB_PREFIX}{name}");
            match state.jobs.get(name) {
                Some(job) => batch.insert(key.as_str(), json::encode(&(name, job))),
                None => batch.remove(key.as_str()),
            }
        }
        self.0.apply_batch(batch).and_then(|()| self.0.flush()).map(drop).or_failed(doing)
    }
}
