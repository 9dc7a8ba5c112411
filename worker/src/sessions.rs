//! What outlives a task: the snapshots that this worker holds, and the targets that it has open.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lakeferry_common::ids::{Epoch, JobName, RunId};
use lakeferry_common::job::{JobSpec, WarehouseSettings};
use lakeferry_common::location::Location;
use lakeferry_common::source::{Resolve, Snapshot, Source, SourceConfig};
use lakeferry_common::target::{Target, TargetConfig};
use lakeferry_common::{Result, lock};
use serde::{Deserialize, Serialize};

use crate::{Secrets, registry};

const TARGET_KEPT_IDLE: Duration = Duration::from_secs(60);

/// Locked while the snapshot is taken or joined, so that two tasks do it once.
type SnapshotSlot = Arc<Mutex<Option<Arc<dyn Snapshot>>>>;

/// The run, its target and its stage. Those are resolved, so that a rotated secret opens the target anew.
type TargetKey = (RunId, String, Option<String>);

/// All that opening a run's target takes. It holds no secret.
#[derive(Serialize, Deserialize)]
pub struct TargetAddress {
    pub job: JobName,
    pub location: Location,
    pub warehouse: WarehouseSettings,
    pub run: RunId,
}

pub struct Sessions {
    secrets: Arc<Secrets>,
    slots: u32,
    snapshots: Mutex<HashMap<Epoch, SnapshotSlot>>,
    targets: Mutex<HashMap<TargetKey, OpenTarget>>,
}

struct OpenTarget {
    target: Arc<dyn Target>,
    used: Instant,
}

impl Sessions {
    pub fn new(secrets: Secrets, slots: u32) -> Self {
        Self { secrets: Arc::new(secrets), slots, snapshots: Mutex::default(), targets: Mutex::default() }
    }

    /// This worker's hold on the round's snapshot, made by `take` if it has none.
    pub fn snapshot(
        &self,
        job: &JobSpec,
        round: Epoch,
        take: impl FnOnce(&dyn Source) -> Result<Box<dyn Snapshot>>,
    ) -> Result<Arc<dyn Snapshot>> {
        let slot = lock(&self.snapshots).entry(round).or_default().clone();
        let mut slot = lock(&slot);
        if let Some(snapshot) = &*slot {
            return Ok(snapshot.clone());
        }
        Ok(slot.insert(take(&*self.source(job)?)?.into()).clone())
    }

    /// Connects to nothing.
    pub fn source(&self, job: &JobSpec) -> Result<Arc<dyn Source>> {
        registry::open_source(SourceConfig {
            location: self.resolver(&job.source),
            replica: job.snapshot_source.as_ref().map(|replica| self.resolver(replica)),
            max_connections: job.snapshot_connections(),
            parallel: self.slots.min(job.parallel.unwrap_or(u32::MAX)),
        })
    }

    /// Lets go of each snapshot that `keep` refuses, once the tasks that use it have ended.
    pub fn retain_snapshots(&self, keep: impl Fn(Epoch) -> bool) {
        let unwanted: Vec<_> = lock(&self.snapshots).extract_if(|round, _| !keep(*round)).collect();
        if !unwanted.is_empty() {
            // Closing connections blocks.
            tokio::task::spawn_blocking(|| drop(unwanted));
        }
    }

    pub fn target(&self, address: &TargetAddress) -> Result<Arc<dyn Target>> {
        let TargetAddress { job, location, warehouse, run } = address;
        let stage = warehouse.stage.as_ref().map(|stage| self.secrets.resolve(stage)).transpose()?;
        let key = (*run, self.secrets.resolve(location)?, stage);
        let mut targets = lock(&self.targets);
        targets.retain(|_, open| open.used.elapsed() < TARGET_KEPT_IDLE);
        let target = match targets.remove(&key) {
            Some(open) => open.target,
            None => registry::open_target(TargetConfig {
                location: self.resolver(location),
                job: job.clone(),
                warehouse: warehouse.clone(),
                stage: warehouse.stage.as_ref().map(|stage| self.resolver(stage)),
            })?,
        };
        targets.insert(key, OpenTarget { target: target.clone(), used: Instant::now() });
        Ok(target)
    }

    fn resolver(&self, location: &Location) -> Resolve {
        let (secrets, location) = (self.secrets.clone(), location.clone());
        Arc::new(move || registry::anchor(&secrets.resolve(&location)?))
    }
}
