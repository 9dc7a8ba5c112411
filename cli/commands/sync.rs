//! `sync`, `plan` and `drop`: one job, submitted for three purposes.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use lakeferry_common::ids::RunId;
use lakeferry_common::protocol::{JobReport, Purpose, Status, Submission};
use lakeferry_common::{Cancel, Context, Error, ErrorKind, Result, telemetry};

use crate::args::JobArgs;
use crate::output::{self, Format, Narrator};
use crate::state_dir::{JobDir, StateDir};
use crate::{job, runner};

const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// Runs once, or on the job's schedule until stopped. Gives the last run's report, if there was one.
pub async fn repeat(args: &JobArgs, stop: &Cancel) -> Result<Option<JobReport>> {
    let schedule = args.settings.schedule()?.filter(|_| !args.settings.detach);
    let Some(schedule) = schedule else { return run(args, Purpose::Sync, stop).await.map(Some) };
    // A mistake must not wait for the first run to show.
    job::define(args, !runner::cluster_addresses(&args.settings.cluster).is_empty())?;
    let (mut due, mut last) = (schedule.first(Utc::now()), Ok(None));
    while let Some(time) = due {
        output::next_run(time);
        // The clock is read again and again, since a sleep does not count the time that a machine is suspended.
        while let Ok(wait) = (time - Utc::now()).to_std() {
            if stop.guard(tokio::time::sleep(wait.min(CLOCK_CHECK_INTERVAL))).await.is_err() {
                return last;
            }
        }
        let started = Utc::now();
        last = run(args, Purpose::Sync, stop).await.map(Some);
        match &last {
            Ok(Some(report)) if report.wrong_usage => break,
            Err(error) if error.kind == ErrorKind::Usage => break,
            _ if stop.check().is_err() => break,
            Err(error) => output::error(error, args.settings.json),
            Ok(_) => {}
        }
        due = schedule.next(started, Utc::now());
    }
    last
}

pub async fn run(args: &JobArgs, purpose: Purpose, stop: &Cancel) -> Result<JobReport> {
    let cluster = runner::cluster_addresses(&args.settings.cluster);
    submit(args, purpose, &cluster, Format::new(args.settings.json), stop).await
}

/// Runs embedded if `cluster` is empty.
#[tracing::instrument(name = "run", skip_all, fields(?purpose))]
pub async fn submit(
    args: &JobArgs,
    purpose: Purpose,
    cluster: &[String],
    format: Format,
    stop: &Cancel,
) -> Result<JobReport> {
    let settings = &args.settings;
    let (name, spec, secrets) = match (purpose, &settings.name, &settings.source) {
        (Purpose::Drop, Some(name), None) => (name.clone(), None, Default::default()),
        _ => {
            let (spec, secrets) = job::define(args, !cluster.is_empty())?;
            (spec.name.clone(), Some(Arc::new(spec)), secrets)
        }
    };
    let attempt = RunId::random();
    let submission = Submission {
        attempt,
        job: if purpose == Purpose::Plan { format!("plan-{attempt}").parse()? } else { name.clone() },
        spec,
        purpose,
        detached: settings.detach && purpose == Purpose::Sync,
        trace: telemetry::current_trace(),
    };
    let mut narrator = Narrator::new(purpose, format);
    narrator.drop_command = Some(job::drop_command(args, &submission, cluster, !secrets.is_empty()));
    if !cluster.is_empty() {
        let (client, detached) = (runner::connect(cluster, settings.tls_ca.as_ref())?, submission.detached);
        let report = runner::on_cluster(&client, submission, stop, &mut |report| narrator.observe(report)).await?;
        if detached {
            output::submitted(&report, format);
        }
        return Ok(report);
    }

    let scratch =
        (purpose == Purpose::Plan).then(tempfile::tempdir).transpose().or_failed("making a temporary folder")?;
    let dir = match &scratch {
        Some(scratch) => JobDir(scratch.path().to_owned()),
        None => StateDir::new(settings.state_dir.as_ref()).job(&name),
    };
    if submission.spec.is_none() && !dir.0.exists() {
        return Err(Error::usage(format!("there is no job named {name}: `lakeferry job list` shows those there are")));
    }
    let mut observe = |report: &JobReport| {
        narrator.observe(report);
        dir.show_progress(report);
    };
    let report = runner::embedded(&dir, settings, secrets, submission, stop, &mut observe).await?;
    dir.clear_progress();
    // The coordinator also forgets a job that turned out never to have been.
    if purpose == Purpose::Drop && (report.status == Status::Ok || dir.jobs().is_ok_and(|jobs| jobs.is_empty())) {
        std::fs::remove_dir_all(&dir.0).or_failed(format_args!("removing {}", dir.0.display()))?;
    }
    Ok(report)
}
