//! `sync`, `plan` and `drop`: one job, submitted for three purposes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lakeferry_common::ids::RunId;
use lakeferry_common::protocol::{JobReport, Purpose, Status, Submission};
use lakeferry_common::{Cancel, Context, Error, Result, telemetry};

use crate::args::JobArgs;
use crate::output::{self, Format, Narrator};
use crate::state_dir::{JobDir, StateDir};
use crate::{job, runner};

const PROGRESS_FILE_INTERVAL: Duration = Duration::from_secs(1);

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
    let mut shown: Option<Instant> = None;
    let mut observe = |report: &JobReport| {
        narrator.observe(report);
        if !report.status.has_ended() && shown.is_none_or(|at| at.elapsed() > PROGRESS_FILE_INTERVAL) {
            dir.show_progress(report);
            shown = Some(Instant::now());
        }
    };
    let report = runner::embedded(&dir, settings, secrets, submission, stop, &mut observe).await?;
    dir.clear_progress();
    if purpose == Purpose::Drop && report.status == Status::Ok {
        std::fs::remove_dir_all(&dir.0).or_failed(format_args!("removing {}", dir.0.display()))?;
    }
    Ok(report)
}
