//! The gRPC service that clients and workers call.

use std::sync::mpsc::Sender;
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use chrono::Utc;
use lakeferry_common::ids::{Probe, WorkerId};
use lakeferry_common::net::{LEADER_HEADER, from_document, to_document};
use lakeferry_common::protocol::{self, ClusterStatus, Orders, Poll, Submission, Watch};
use lakeferry_common::telemetry::{KeyValue, METRICS};
use lakeferry_proto::Document;
use lakeferry_proto::coordinator_server::Coordinator;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tonic::{Request, Response, Status};

use crate::machine::{Command, Run};
use crate::presence::RESPONSIVE;
use crate::raft::{Input, Proposal};
use crate::shared::{Shared, View};
use crate::{Config, views};

/// How long a call waits for news before it answers without.
const POLL_WAIT: Duration = Duration::from_millis(250);
const WATCH_WAIT: Duration = Duration::from_millis(200);
/// For a run that only follows a log, which it may do for weeks.
const QUIET_WATCH_WAIT: Duration = Duration::from_secs(1);

type Reply = Result<Response<Document>, Status>;

pub struct Api {
    pub config: Config,
    pub shared: Arc<Shared>,
    pub inputs: Sender<Input>,
}

#[tonic::async_trait]
impl Coordinator for Api {
    async fn poll(&self, request: Request<Document>) -> Reply {
        let poll: Poll = read(&request)?;
        let worker = poll.worker.id;
        let joined = self.lead().await?.state.cluster.workers.get(&worker) == Some(&poll.worker);
        self.hear(&poll);
        if !joined {
            self.commit(Command::Join(poll.worker.clone())).await?.ok();
            tracing::info!("worker {worker} has joined");
        }
        let view = self.wait(POLL_WAIT, |view| views::holding(&view.state, worker) != poll.holding).await?;
        let holding = views::holding(&view.state, worker);
        let new = holding.leases.iter().filter(|epoch| !poll.holding.leases.contains(epoch));
        let tasks = new.filter_map(|epoch| views::task(&view.state, *epoch)).collect();
        let steered = holding.steered.iter().filter(|steered| !poll.holding.steered.contains(steered));
        let steering = steered.filter_map(|(epoch, _)| Some((*epoch, views::steering(&view.state, *epoch)?))).collect();
        measure_lag(&view, worker);
        let orders = Orders { index: view.applied, holding, tasks, steering, lease_timeout: self.config.lease_timeout };
        drop(view);
        reply(Ok(orders))
    }

    async fn propose(&self, request: Request<Document>) -> Reply {
        let request = read(&request)?;
        drop(self.lead().await?);
        if let protocol::Request::Submit(submission) = &request {
            self.stop_if_abandoned(submission).await?;
        }
        reply(self.commit(Command::Request(request)).await?)
    }

    async fn watch(&self, request: Request<Document>) -> Reply {
        let Watch { job, following } = read(&request)?;
        if following {
            self.lead().await?.presence.followed(&job, Instant::now());
        }
        let run = |view: &View, of: fn(&Run) -> _| view.state.jobs.get(&job).map(|job| of(&job.run));
        let (is_quiet, met) = {
            let view = self.lead().await?;
            (view.state.jobs.get(&job).is_some_and(|job| is_quiet(&job.run)), run(&view, catch_up_met))
        };
        let has_ended = |view: &View| view.state.jobs.get(&job).is_none_or(|job| job.run.end.is_some());
        let has_news = |view: &View| !following || has_ended(view) || (is_quiet && run(view, catch_up_met) != met);
        let view = self.wait(if is_quiet { QUIET_WATCH_WAIT } else { WATCH_WAIT }, has_news).await?;
        let report = views::job_report(&view.state, &view.presence, &job, Utc::now());
        drop(view);
        reply(Ok(report))
    }

    async fn list_jobs(&self, _: Request<Document>) -> Reply {
        reply(Ok(views::job_summaries(&self.lead().await?.state, Utc::now())))
    }

    async fn cluster_status(&self, _: Request<Document>) -> Reply {
        let view = self.lead().await?;
        reply(Ok(ClusterStatus {
            leader: self.config.id,
            term: view.role.term,
            applied_index: view.applied,
            snapshot_index: view.role.snapshot_index,
            coordinators: view.role.coordinators.clone(),
            workers: views::workers(&view.state, &view.presence, Instant::now()),
        }))
    }
}

impl Api {
    async fn lead(&self) -> Result<MutexGuard<'_, View>, Status> {
        self.wait(POLL_WAIT, |_| true).await
    }

    /// Gives the leader's view once `ready` holds or the time is up. During an election it waits
    /// for the result, and on a follower it refuses at once.
    async fn wait(&self, most: Duration, ready: impl Fn(&View) -> bool) -> Result<MutexGuard<'_, View>, Status> {
        let deadline = tokio::time::Instant::now() + most;
        let mut changed = self.shared.changed.subscribe();
        let mut time_is_up = false;
        loop {
            {
                let view = self.shared.view();
                if view.role.serving && (time_is_up || ready(&view)) {
                    return Ok(view);
                }
                if time_is_up || view.role.leader.is_some_and(|leader| leader != self.config.id) {
                    return Err(self.not_leader(&view));
                }
            }
            time_is_up = tokio::time::timeout_at(deadline, changed.changed()).await.is_err();
        }
    }

    fn not_leader(&self, view: &View) -> Status {
        let leader = view.role.leader.and_then(|leader| self.config.members.get(&leader)?.parse().ok());
        let Some(leader) = leader else {
            return Status::unavailable("it knows no leader; most of the coordinators must be up to elect one");
        };
        let mut status = Status::unavailable("it is not the leader");
        status.metadata_mut().insert(LEADER_HEADER, leader);
        status
    }

    fn hear(&self, poll: &Poll) {
        let (mut view, now) = (self.shared.view(), Instant::now());
        if !view.presence.is_responsive(poll.worker.id, now) {
            let _ = self.inputs.send(Input::Wake);
        }
        view.presence.heard(poll, now);
    }

    /// The outer error means that the outcome is unknown, and the caller should ask the next leader.
    async fn commit(&self, command: Command) -> Result<lakeferry_common::Result<()>, Status> {
        let (answer, answered) = oneshot::channel();
        let _ = self.inputs.send(Input::Propose(Proposal { command, answer }));
        answered.await.map_err(|_| Status::unavailable("it has stopped leading"))
    }

    /// A run whose waiting client has died counts as interrupted, so the same command resumes it.
    async fn stop_if_abandoned(&self, submission: &Submission) -> Result<(), Status> {
        let (job, asked) = (submission.job.clone(), Instant::now());
        let running = self.lead().await?.state.jobs.get(&job).map(|job| &job.run).and_then(|run| {
            (run.end.is_none() && run.attempt != submission.attempt).then_some((run.attempt, run.detached))
        });
        let Some((attempt, false)) = running else { return Ok(()) };
        // An embedded coordinator has had no client but this one.
        while self.config.lease_timeout.is_some() && asked.elapsed() < RESPONSIVE {
            if self.lead().await?.presence.followed_since(&job, asked) {
                return Ok(());
            }
            tokio::time::sleep(WATCH_WAIT / 2).await;
        }
        self.commit(Command::Request(protocol::Request::Stop { job, attempt })).await.map(drop)
    }
}

fn catch_up_met(run: &Run) -> Option<Probe> {
    run.stream.as_ref().map(|stream| stream.met)
}

fn is_quiet(run: &Run) -> bool {
    run.spec.log.follow && run.round.is_none() && catch_up_met(run) > Some(Probe::default())
}

/// Of the logs that `worker` reads, or that no one does.
fn measure_lag(view: &View, worker: WorkerId) {
    for (job, run) in view.state.running().filter(|(_, run)| run.capture().is_none_or(|(_, it)| it == worker)) {
        if let Some(report) = run.stream.as_ref().and_then(|_| views::log_report(run, &view.presence, Utc::now())) {
            let labels = [KeyValue::new("job", job.to_string())];
            METRICS.lag_bytes.record(report.lag_bytes, &labels);
            METRICS.lag_seconds.record(report.lag_seconds, &labels);
        }
    }
}

fn read<T: DeserializeOwned>(request: &Request<Document>) -> Result<T, Status> {
    from_document(request.get_ref()).map_err(|error| Status::invalid_argument(error.message))
}

fn reply(result: lakeferry_common::Result<impl Serialize>) -> Reply {
    Ok(Response::new(to_document(&result)))
}
