//! `job` and `cluster`: looking at them, and steering jobs.

use lakeferry_common::ids::RunId;
use lakeferry_common::protocol::{JobReport, Purpose, Request, Status, Steer, Submission};
use lakeferry_common::{Error, Result};

use crate::args::{ClientArgs, JobPlace, NamedJob, SteeredJob, WaitArgs};
use crate::handle::{Handle, cluster_of};
use crate::output::{self, Format, Narrator};
use crate::runner;
use crate::state_dir::StateDir;

pub async fn list_jobs(place: &JobPlace) -> Result<()> {
    let jobs = match cluster_of(place)? {
        Some(client) => client.jobs().await?,
        None => StateDir::new(place.state_dir.as_ref()).jobs()?.iter().map(JobReport::summary).collect(),
    };
    output::jobs(&jobs, Format::new(place.client.json));
    Ok(())
}

pub async fn show_job(job: &NamedJob) -> Result<()> {
    output::job(&Handle::new(job)?.look().await?, job.format());
    Ok(())
}

/// Gives the report of the run as it has ended, or as it would if it were stopped once caught up.
pub async fn wait_for_job(WaitArgs { job, caught_up }: &WaitArgs) -> Result<JobReport> {
    let (handle, mut narrator) = (Handle::new(job)?, Narrator::new(Purpose::Sync, job.format()));
    if *caught_up {
        handle.await_start().await;
        if let Err(error) = handle.steer(Steer::CatchUp).await {
            return Err(handle.look().await.ok().and_then(|report| between_runs(&report)).unwrap_or(error));
        }
    }
    let mut report = handle.look().await?;
    let (attempt, asked) = (report.attempt, report.cdc.as_ref().map(|log| log.catch_up_asked).filter(|_| *caught_up));
    let is_met = |report: &JobReport| asked.is_some() && report.cdc.as_ref().map(|log| log.catch_up_met) >= asked;
    while !report.status.has_ended() && !is_met(&report) {
        narrator.observe(&report);
        report = runner::same_attempt(handle.look_again().await?, attempt)?;
    }
    if is_met(&report) {
        let has_failed = report.tables.iter().any(|table| table.error.is_some());
        narrator.caught_up(&report, has_failed);
        return Ok(JobReport { status: if has_failed { Status::Failed } else { Status::Ok }, ..report });
    } else if *caught_up && report.status == Status::Ok {
        let ended = || Error::failed("the run ended before it had caught up: run its sync command again");
        return Err(between_runs(&report).unwrap_or_else(ended));
    }
    narrator.observe(&report);
    if let Some(client) = &handle.cluster {
        runner::acknowledge(client, &handle.name, attempt).await;
    }
    Ok(report)
}

pub async fn pause_job(SteeredJob { job, tables }: &SteeredJob) -> Result<()> {
    let handle = Handle::new(job)?;
    let mut report = handle.look().await?;
    if follows(&report) || !tables.is_empty() {
        handle.steer(Steer::Pause(tables.clone())).await?;
        // A commit that is under way runs to its end.
        report = handle.look().await?;
        while report.tables.iter().any(|table| table.is_paused && table.status == Status::Running) {
            report = handle.look_again().await?;
        }
    } else {
        // A scheduled run may start between the look and the request.
        while !report.status.has_ended() || report.next_run.is_some() {
            handle.propose(&Request::Stop { job: handle.name.clone(), attempt: report.attempt }).await?;
            report = handle.look().await?;
        }
    }
    output::job(&report, job.format());
    Ok(())
}

pub async fn resume_job(SteeredJob { job, tables }: &SteeredJob) -> Result<()> {
    let handle = Handle::new(job)?;
    if follows(&handle.look().await?) || !tables.is_empty() {
        handle.steer(Steer::Resume(tables.clone())).await?;
        return show_job(job).await;
    }
    submit_again(&handle, job.format()).await
}

pub async fn resync_job(SteeredJob { job, tables }: &SteeredJob) -> Result<()> {
    let handle = Handle::new(job)?;
    handle.steer(Steer::Resync(tables.clone())).await?;
    let report = handle.look().await?;
    // A job that was meant to run for ever may have stopped to wait for just this.
    let has_stopped = report.status == Status::Failed && report.cdc.as_ref().is_some_and(|log| log.follows);
    if has_stopped && handle.cluster.is_some() {
        return submit_again(&handle, job.format()).await;
    }
    output::resyncing(&report, job.format());
    Ok(())
}

pub async fn cluster_status(args: &ClientArgs) -> Result<()> {
    let client = runner::connect(&runner::cluster_addresses(&args.cluster), args.tls_ca.as_ref())?;
    output::cluster(&client.cluster_status().await?, Format::new(args.json));
    Ok(())
}

fn between_runs(report: &JobReport) -> Option<Error> {
    (report.scheduled && report.cdc.is_some() && report.status.has_ended()).then(|| {
        Error::failed(format!(
            "the job {} has a schedule and is between runs, so only its next run catches up: to have that now, stop \
             the job and run its sync command without --every or --cron",
            report.job
        ))
    })
}

/// Such a run is paused in place. Any other is stopped, and resumed as its next.
fn follows(report: &JobReport) -> bool {
    !report.status.has_ended() && report.cdc.as_ref().is_some_and(|log| log.follows)
}

async fn submit_again(handle: &Handle, format: Format) -> Result<()> {
    let Some(client) = &handle.cluster else {
        return Err(Error::usage("without --cluster, a job is resumed by running its sync command again"));
    };
    let (job, purpose) = (handle.name.clone(), Purpose::Sync);
    let submission = Submission { attempt: RunId::random(), job, spec: None, purpose, detached: true, trace: None };
    client.propose(&Request::Submit(submission)).await?;
    output::submitted(&handle.look().await?, format);
    Ok(())
}
