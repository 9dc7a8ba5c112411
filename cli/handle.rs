//! One job, wherever it is: on a cluster, or in a state directory, whether or not a process is running it.

use std::time::{Duration, Instant};

use lakeferry_common::ids::JobName;
use lakeferry_common::names::suggestion;
use lakeferry_common::net::CoordinatorClient;
use lakeferry_common::protocol::{JobReport, Request, Steer};
use lakeferry_common::{Error, ErrorKind, Result};
use lakeferry_coordinator::Coordinator;

use crate::args::{JobPlace, NamedJob};
use crate::mailbox::Letter;
use crate::runner;
use crate::state_dir::StateDir;

const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// A script may start `sync` in the background just before it asks something of it.
const START_PATIENCE: Duration = Duration::from_secs(2);

pub struct Handle {
    pub name: JobName,
    pub cluster: Option<CoordinatorClient>,
    state: StateDir,
}

impl Handle {
    pub fn new(NamedJob { name, place }: &NamedJob) -> Result<Self> {
        Ok(Self { name: name.clone(), cluster: cluster_of(place)?, state: StateDir::new(place.state_dir.as_ref()) })
    }

    pub async fn look(&self) -> Result<JobReport> {
        if let Some(client) = &self.cluster {
            return runner::look(client, &self.name, false).await;
        }
        let (name, own) = (&self.name, self.state.job(&self.name).jobs()?);
        let jobs = if own.is_empty() { self.state.jobs()? } else { own };
        let near = || suggestion(name.as_str(), jobs.iter().map(|report| report.job.as_str()));
        let found = jobs.iter().find(|report| report.job == *name).cloned();
        found.ok_or_else(|| Error::failed(format!("there is no job named {name}{}", near())))
    }

    /// Waits a moment for news first, and outlasts a change of leader.
    pub async fn look_again(&self) -> Result<JobReport> {
        let Some(client) = &self.cluster else {
            tokio::time::sleep(LOOK_INTERVAL).await;
            return self.look().await;
        };
        runner::watch(client, &self.name).await
    }

    /// Returns once a process is running the job, or it is clear that none is about to.
    pub async fn await_start(&self) {
        let started = Instant::now();
        while self.cluster.is_none() && !self.state.job(&self.name).is_running() && started.elapsed() < START_PATIENCE {
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }

    pub async fn steer(&self, steer: Steer) -> Result<()> {
        self.propose(&Request::Steer { job: self.name.clone(), steer }).await
    }

    pub async fn propose(&self, request: &Request) -> Result<()> {
        if let Some(client) = &self.cluster {
            return client.propose(request).await;
        }
        self.look().await?;
        let dir = self.state.job(&self.name);
        let letter = Letter::new(&dir, request);
        loop {
            match Coordinator::embedded(dir.coordinator()) {
                Err(error) if error.kind == ErrorKind::Busy => {}
                opened => return self.propose_to_stopped(opened?, request).await,
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
            if let Some(answer) = letter.deliver()? {
                return answer;
            }
        }
    }

    /// Its state may still say that it runs, if its process was killed.
    async fn propose_to_stopped(
        &self,
        (coordinator, client): (Coordinator, CoordinatorClient),
        request: &Request,
    ) -> Result<()> {
        let answer = match request {
            Request::Steer { steer: Steer::Resync(_), .. } | Request::Stop { .. } => client.propose(request).await,
            _ => Err(Error::failed(format!("the job {} is not running: its sync command starts it", self.name))),
        };
        coordinator.stop().await;
        answer
    }
}

/// A state directory that is named beats a cluster that is only in the environment.
pub fn cluster_of(place: &JobPlace) -> Result<Option<CoordinatorClient>> {
    let addresses = runner::cluster_addresses(&place.client.cluster);
    let local = addresses.is_empty() || (place.state_dir.is_some() && place.client.cluster.is_empty());
    (!local).then(|| runner::connect(&addresses, place.client.tls_ca.as_ref())).transpose()
}
