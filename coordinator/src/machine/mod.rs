//! The replicated state machine. It is pure: time and randomness arrive inside its commands.

mod lease;
mod outcome;
mod retry;
mod run;
mod stream;
mod table;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use chrono::{DateTime, TimeDelta, Utc};
use lakeferry_common::ids::{Digest, Epoch, JobName, RunId, TableId, WorkerId};
use lakeferry_common::protocol::{JobSummary, Purpose, Request, Status, Submission, WorkerInfo};
use lakeferry_common::{Error, Result};
use serde::{Deserialize, Serialize};

pub use self::lease::{Assignment, Lease, Part};
pub use self::run::{Round, Run};
pub use self::stream::Stream;
pub use self::table::{Phase, Table};

const RUNS_KEPT: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Command {
    Request(Request),
    Join(WorkerInfo),
    /// The worker has been silent for longer than a lease lasts.
    Expire(WorkerId),
    /// The job's next scheduled run is due.
    Repeat(JobName),
    Own {
        job: JobName,
        owners: Vec<(TableId, WorkerId)>,
    },
    /// Ignored if the work was no longer on offer when the command arrived.
    Grant {
        job: JobName,
        lease: Lease,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub cluster: Cluster,
    pub jobs: BTreeMap<JobName, Job>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub workers: BTreeMap<WorkerId, WorkerInfo>,
    last_epoch: Epoch,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub run: Run,
    /// The newest first.
    pub history: VecDeque<JobSummary>,
    pub next_run: Option<DateTime<Utc>>,
}

/// What applying commands leaves for the caller to do.
#[derive(Debug, Default)]
pub struct Effects {
    /// These jobs' checkpoints are out of date.
    pub changed: BTreeSet<JobName>,
    pub run_ended: bool,
}

impl State {
    /// An error is the answer to whoever proposed the command, which has then changed nothing.
    pub fn apply(&mut self, command: Command, now: DateTime<Utc>, effects: &mut Effects) -> Result<()> {
        match command {
            Command::Request(request) => return self.serve(request, now, effects),
            Command::Join(worker) => {
                if self.cluster.workers.get(&worker.id) != Some(&worker) {
                    // An embedded worker is the only one, whatever id its directory last had.
                    let replaced = |id: &WorkerId| *id == worker.id || worker.address.is_none();
                    for id in self.cluster.workers.keys().copied().filter(replaced).collect::<Vec<_>>() {
                        self.forget(id, now, effects);
                    }
                    self.cluster.workers.insert(worker.id, worker);
                }
            }
            Command::Expire(worker) => self.forget(worker, now, effects),
            Command::Repeat(job) => {
                if let Some(Job { run, next_run: Some(_), .. }) = self.jobs.get(&job) {
                    let attempt = RunId(Digest::of(&run.attempt).0);
                    let purpose = Purpose::Sync;
                    let submission = Submission { attempt, job, spec: None, purpose, detached: true, trace: None };
                    return self.submit(submission, now, effects);
                }
            }
            Command::Own { job, owners } => self.change(&job, now, effects, |run| run.own(&owners)),
            Command::Grant { job, lease } => {
                if lease.workers().all(|worker| self.cluster.workers.contains_key(&worker)) {
                    self.cluster.last_epoch = self.cluster.last_epoch.next();
                    let epoch = self.cluster.last_epoch;
                    self.change(&job, now, effects, |run| run.grant(epoch, lease));
                }
            }
        }
        Ok(())
    }

    /// The runs that have not ended.
    pub fn running(&self) -> impl Iterator<Item = (&JobName, &Run)> {
        self.jobs.iter().map(|(name, job)| (name, &job.run)).filter(|(_, run)| run.end.is_none())
    }

    /// For reading the state of a process that has died: its runs are not running.
    pub fn interrupt_all(&mut self) {
        for Job { run, .. } in self.jobs.values_mut().filter(|job| job.run.end.is_none()) {
            run.interrupt(run.attempt, run.changed_at);
        }
    }

    fn serve(&mut self, request: Request, now: DateTime<Utc>, effects: &mut Effects) -> Result<()> {
        match request {
            Request::Submit(submission) => return self.submit(submission, now, effects),
            Request::Stop { job: name, attempt } => {
                self.change(&name, now, effects, |run| run.stop(attempt, now));
                if let Some(job) = self.jobs.get_mut(&name).filter(|job| job.run.attempt == attempt) {
                    job.next_run = None;
                    effects.changed.insert(name);
                }
            }
            Request::Acknowledge { job: name, attempt } => {
                let Some(Job { run, .. }) = self.jobs.get_mut(&name) else { return Ok(()) };
                if run.attempt == attempt && run.end.is_some() {
                    run.acknowledged = true;
                    let is_over =
                        matches!((run.info.purpose, run.status()), (Purpose::Plan, _) | (Purpose::Drop, Status::Ok));
                    if is_over || run.is_unknown && run.status() == Status::Failed {
                        self.jobs.remove(&name);
                    }
                    effects.changed.insert(name);
                }
            }
            Request::Hold { worker, round, token } => {
                if let Some(job) = self.find(|run| run.round.as_ref().is_some_and(|current| current.id == round)) {
                    self.change(&job, now, effects, |run| run.hold(worker, token));
                }
            }
            Request::Complete { run: id, epoch, outcome } => {
                if let Some(job) = self.find(|run| run.info.id == id && run.leases.contains_key(&epoch)) {
                    self.change(&job, now, effects, |run| run.complete(epoch, outcome, now));
                }
            }
            Request::Retain { epoch, retention } => {
                if let Some(job) = self.find(|run| run.leases.contains_key(&epoch)) {
                    self.change(&job, now, effects, |run| run.retain(retention));
                }
            }
            Request::Seal { epoch, cut } => {
                if let Some(job) = self.find(|run| run.leases.contains_key(&epoch)) {
                    self.change(&job, now, effects, |run| run.seal(*cut));
                }
            }
            Request::Steer { job: name, steer } => {
                self.jobs.get_mut(&name).ok_or_else(|| no_such_job(&name))?.run.steer(steer)?;
                self.change(&name, now, effects, |_| ());
                effects.changed.insert(name);
            }
        }
        Ok(())
    }

    fn submit(&mut self, submission: Submission, now: DateTime<Utc>, effects: &mut Effects) -> Result<()> {
        let name = submission.job.clone();
        let spec = submission.spec.clone().or_else(|| Some(self.jobs.get(&name)?.run.spec.clone()));
        let spec = spec.ok_or_else(|| no_such_job(&name))?;
        let (is_respecified, detached) = (submission.spec.is_some(), submission.detached);
        let first_run = spec.schedule.as_ref().filter(|_| detached && is_respecified).and_then(|when| when.first(now));
        let run = Run::new(submission, spec, first_run.unwrap_or(now));
        match self.jobs.get_mut(&name) {
            Some(job) if job.run.attempt == run.attempt => return Ok(()),
            Some(job) if job.run.end.is_none() && !job.run.is_pending(now) && !job.run.is_paused() => {
                return Err(Error::failed(format!(
                    "the job {name} is already running, and its runs may not overlap: wait for it, or stop it with \
                     `lakeferry job pause`"
                )));
            }
            Some(job) => {
                let has_begun = !job.run.is_pending(now);
                if job.run.end.is_none() {
                    job.run.interrupt(job.run.attempt, now);
                }
                if has_begun {
                    job.history.push_front(job.run.summary(now));
                }
                job.history.truncate(RUNS_KEPT);
                job.run.follow_with(run, is_respecified);
                job.next_run = None;
            }
            None => drop(self.jobs.insert(name.clone(), Job { run, history: VecDeque::new(), next_run: None })),
        }
        let unread_plan = |run: &Run| run.info.purpose == Purpose::Plan && now - run.info.started > TimeDelta::days(1);
        effects.changed.extend(self.jobs.extract_if(.., |_, job| unread_plan(&job.run)).map(|(name, _)| name));
        self.change(&name, now, effects, |_| ());
        Ok(())
    }

    /// Ends the worker's leases and its holds on snapshots.
    fn forget(&mut self, worker: WorkerId, now: DateTime<Utc>, effects: &mut Effects) {
        if self.cluster.workers.remove(&worker).is_some() {
            for job in self.running().map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                self.change(&job, now, effects, |run| run.forget(worker));
            }
        }
    }

    fn find(&self, wanted: impl Fn(&Run) -> bool) -> Option<JobName> {
        self.running().find(|(_, run)| wanted(run)).map(|(name, _)| name.clone())
    }

    /// Changes a run that has not ended, then lets it move on as far as it can.
    fn change(&mut self, name: &JobName, now: DateTime<Utc>, effects: &mut Effects, change: impl FnOnce(&mut Run)) {
        let Some(job) = self.jobs.get_mut(name).filter(|job| job.run.end.is_none()) else { return };
        change(&mut job.run);
        job.run.changed_at = now;
        job.run.settle(now);
        job.next_run = job.run.next_due();
        effects.run_ended |= job.run.end.is_some();
        effects.changed.insert(name.clone());
    }
}

fn no_such_job(name: &JobName) -> Error {
    Error::usage(format!("there is no job named {name}"))
}
