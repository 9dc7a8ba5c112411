//! A capture's way to the shelf of cuts, which a worker in the target's region keeps for it.

use std::sync::Arc;

use lakeferry_common::Result;
use serde::{Deserialize, Serialize};

use crate::Worker;
use crate::changes::backlog::{Backlog, CUTS, Head, Manifest, Roster};
use crate::sessions::TargetAddress;
use crate::tasks::TaskContext;

pub struct Keeper<'a> {
    pub task: &'a TaskContext,
    /// Its Flight service, unless it is this worker.
    pub address: Option<&'a str>,
}

/// The body of a `DoAction`.
#[derive(Serialize, Deserialize)]
pub struct KeeperRequest {
    target: TargetAddress,
    call: Call,
}

#[derive(Serialize, Deserialize)]
enum Call {
    Head,
    Seal(Box<Manifest>, Option<Roster>),
}

impl Keeper<'_> {
    pub fn head(&self) -> Result<Option<Head>> {
        self.call(Call::Head)
    }

    pub fn seal(&self, manifest: &Manifest, roster: Option<Roster>) -> Result<()> {
        self.call(Call::Seal(Box::new(manifest.clone()), roster)).map(drop)
    }

    fn call(&self, call: Call) -> Result<Option<Head>> {
        let TaskContext { worker, cancel, .. } = self.task;
        let request = KeeperRequest { target: self.task.target_address(), call };
        match self.address {
            Some(address) => worker.stagers.act(address, &request, cancel),
            None => serve(worker, request),
        }
    }
}

/// Blocks.
pub fn serve(worker: &Arc<Worker>, request: KeeperRequest) -> Result<Option<Head>> {
    let backlog = Backlog(worker.sessions.target(&request.target)?.shelf(CUTS)?);
    match request.call {
        Call::Head => backlog.head(),
        Call::Seal(manifest, roster) => backlog.seal(&manifest, roster.as_ref()).map(|()| None),
    }
}
