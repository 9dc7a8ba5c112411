//! `job` and `cluster`: looking at them, and steering a cluster's jobs.

use lakeferry_common::ids::RunId;
use lakeferry_common::names::suggestion;
use lakeferry_common::net::CoordinatorClient;
use lakeferry_common::protocol::{JobReport, Purpose, Request, Submission};
use lakeferry_common::{Error, Result};

use crate::args::{ClientArgs, JobPlace, NamedJob};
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

pub async fn show_job(NamedJob { name, place }: &NamedJob) -> Result<()> {
    let report = match cluster_of(place)? {
        Some(client) => runner::look(&client, name, false).await?,
        None => {
            let jobs = StateDir::new(place.state_dir.as_ref()).jobs()?;
            let near = || suggestion(name.as_str(), jobs.iter().map(|report| report.job.as_str()));
            let found = jobs.iter().find(|report| report.job == *name).cloned();
            found.ok_or_else(|| Error::failed(format!("there is no job named {name}{}", near())))?
        }
    };
    output::job(&report, Format::new(place.client.json));
    Ok(())
}

pub async fn wait_for_job(NamedJob { name, place }: &NamedJob) -> Result<JobReport> {
    let client = needs_cluster(place)?;
    let attempt = runner::look(&client, name, false).await?.attempt;
    let mut narrator = Narrator::new(Purpose::Sync, Format::new(place.client.json));
    let report = runner::follow(&client, name, attempt, &mut |report| narrator.observe(report)).await?;
    runner::acknowledge(&client, name, attempt).await;
    Ok(report)
}

pub async fn pause_job(job @ NamedJob { name, place }: &NamedJob) -> Result<()> {
    let client = needs_cluster(place)?;
    // A scheduled run may start between the look and the request.
    while let report = runner::look(&client, name, false).await?
        && (!report.status.has_ended() || report.next_run.is_some())
    {
        client.propose(&Request::Stop { job: name.clone(), attempt: report.attempt }).await?;
    }
    show_job(job).await
}

pub async fn resume_job(NamedJob { name, place }: &NamedJob) -> Result<()> {
    let (client, job, purpose) = (needs_cluster(place)?, name.clone(), Purpose::Sync);
    let submission = Submission { attempt: RunId::random(), job, spec: None, purpose, detached: true, trace: None };
    client.propose(&Request::Submit(submission)).await?;
    output::submitted(&runner::look(&client, name, false).await?, Format::new(place.client.json));
    Ok(())
}

pub async fn cluster_status(args: &ClientArgs) -> Result<()> {
    let client = runner::connect(&runner::cluster_addresses(&args.cluster), args.tls_ca.as_ref())?;
    output::cluster(&client.cluster_status().await?, Format::new(args.json));
    Ok(())
}

fn needs_cluster(place: &JobPlace) -> Result<CoordinatorClient> {
    cluster_of(place)?
        .ok_or_else(|| Error::usage("this needs --cluster: Ctrl-C stops a sync of its own, and it resumes"))
}

/// A state directory that is named beats a cluster that is only in the environment.
fn cluster_of(place: &JobPlace) -> Result<Option<CoordinatorClient>> {
    let addresses = runner::cluster_addresses(&place.client.cluster);
    let local = addresses.is_empty() || (place.state_dir.is_some() && place.client.cluster.is_empty());
    (!local).then(|| runner::connect(&addresses, place.client.tls_ca.as_ref())).transpose()
}
