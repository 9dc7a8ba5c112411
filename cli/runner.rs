//! Submits a job and follows it to its end, on a cluster or on one made in this process.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use lakeferry_common::ids::{JobName, RunId};
use lakeferry_common::job::Settings;
use lakeferry_common::location::TypedSecrets;
use lakeferry_common::net::{CoordinatorClient, Dialer, Token};
use lakeferry_common::protocol::{JobReport, Request, Submission, Watch};
use lakeferry_common::{Cancel, Context, Error, ErrorKind, Result};
use lakeferry_coordinator::Coordinator;
use lakeferry_worker::{Secrets, Worker};

use crate::mailbox;
use crate::state_dir::JobDir;

/// `job list` locks a state directory for a moment, and so does a process that is being killed.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// The coordinators that were named, else those in the environment.
pub fn cluster_addresses(named: &[String]) -> Vec<String> {
    let inherited = std::env::var("LAKEFERRY_CLUSTER").unwrap_or_default();
    let inherited = inherited.split(',').filter(|address| !address.is_empty()).map(str::to_owned);
    if named.is_empty() { inherited.collect() } else { named.to_vec() }
}

pub fn connect(addresses: &[String], tls_ca: Option<&PathBuf>) -> Result<CoordinatorClient> {
    let tls_ca = tls_ca.cloned().or_else(|| std::env::var_os("LAKEFERRY_TLS_CA").map(PathBuf::from));
    CoordinatorClient::new(addresses, Dialer::new(Token::from_env()?, tls_ca.as_deref())?)
}

/// Sees each state of the run. Its last call, with the run ended, must tell the user how it went.
pub type Observer<'a> = &'a mut (dyn FnMut(&JobReport) + Send);

pub async fn on_cluster(
    client: &CoordinatorClient,
    submission: Submission,
    stop: &Cancel,
    observe: Observer<'_>,
) -> Result<JobReport> {
    let (job, attempt, detached) = (submission.job.clone(), submission.attempt, submission.detached);
    client.propose(&Request::Submit(submission)).await?;
    if detached {
        return look(client, &job, false).await;
    }
    let report = see_through(client, &job, attempt, stop, observe).await?;
    acknowledge(client, &job, attempt).await;
    Ok(report)
}

pub async fn embedded(
    dir: &JobDir,
    settings: &Settings,
    secrets: TypedSecrets,
    submission: Submission,
    stop: &Cancel,
    observe: Observer<'_>,
) -> Result<JobReport> {
    let (job, attempt) = (submission.job.clone(), submission.attempt);
    let (mut coordinator, client) = start_coordinator(dir, &job).await?;
    dir.clear_progress();
    let running = async {
        let config = lakeferry_worker::Config {
            state_dir: dir.worker(),
            address: None,
            region: None,
            parallel: settings.parallel,
            memory: settings.memory.map(|size| size.0),
            secrets: Secrets::Own(secrets),
            dialer: None,
        };
        let worker = Worker::open(config, client.clone())?;
        worker.hand_in_leftovers().await?;
        // The worker starts only now, or it would take up the last attempt's tasks and options.
        client.propose(&Request::Submit(submission)).await?;
        dir.show_progress(&look(&client, &job, false).await?);
        let done = Cancel::default();
        let mut working = tokio::spawn(worker.work(done.clone()));
        let report = tokio::select! {
            report = see_through(&client, &job, attempt, stop, observe) => report?,
            never = mailbox::serve(dir, &client, &job) => match never {},
            ended = &mut working => return ended.or_failed("the worker")?.and(Err(Error::cancelled())),
        };
        done.cancel();
        working.await.or_failed("the worker")??;
        acknowledge(&client, &job, attempt).await;
        Ok(report)
    };
    let result = tokio::select! {
        result = running => result,
        error = coordinator.failure() => Err(error),
    };
    coordinator.stop().await;
    result
}

async fn start_coordinator(dir: &JobDir, job: &JobName) -> Result<(Coordinator, CoordinatorClient)> {
    let started = Instant::now();
    loop {
        match Coordinator::embedded(dir.coordinator()) {
            Err(error) if error.kind == ErrorKind::Busy && started.elapsed() > LOCK_PATIENCE => {
                return Err(
                    error.context(format_args!("the job {job} is already running, and its runs may not overlap"))
                );
            }
            Err(error) if error.kind == ErrorKind::Busy => tokio::time::sleep(LOCK_PATIENCE / 20).await,
            result => return result,
        }
    }
}

pub async fn look(client: &CoordinatorClient, job: &JobName, following: bool) -> Result<JobReport> {
    let report = client.watch(&Watch { job: job.clone(), following }).await?;
    report.ok_or_else(|| Error::failed(format!("there is no job named {job}")))
}

/// Waits a moment for news first, and outlasts a change of leader.
pub async fn watch(client: &CoordinatorClient, job: &JobName) -> Result<JobReport> {
    loop {
        match look(client, job, true).await {
            Err(error) if error.kind == ErrorKind::Passing => tracing::warn!("{error}; still waiting"),
            report => return report,
        }
    }
}

pub fn same_attempt(report: JobReport, attempt: RunId) -> Result<JobReport> {
    if report.attempt == attempt { Ok(report) } else { Err(Error::failed("another command has taken the job over")) }
}

/// Follows the attempt to its end.
async fn follow(client: &CoordinatorClient, job: &JobName, attempt: RunId, observe: Observer<'_>) -> Result<JobReport> {
    loop {
        let report = same_attempt(watch(client, job).await?, attempt)?;
        observe(&report);
        if report.status.has_ended() {
            return Ok(report);
        }
    }
}

async fn see_through(
    client: &CoordinatorClient,
    job: &JobName,
    attempt: RunId,
    stop: &Cancel,
    observe: Observer<'_>,
) -> Result<JobReport> {
    if let Ok(result) = stop.guard(follow(client, job, attempt, observe)).await {
        return result;
    }
    client.propose(&Request::Stop { job: job.clone(), attempt }).await?;
    follow(client, job, attempt, observe).await
}

/// The last step, so that a command killed at any earlier one resumes rather than appends again.
pub async fn acknowledge(client: &CoordinatorClient, job: &JobName, attempt: RunId) {
    fail::fail_point!("before-acknowledge");
    if let Err(error) = client.propose(&Request::Acknowledge { job: job.clone(), attempt }).await {
        tracing::warn!("the job's next run will count as this one resumed, because {error}");
    }
}
