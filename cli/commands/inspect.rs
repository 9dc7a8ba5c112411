//! `job` and `cluster`: commands that only look.

use lakeferry_common::names::suggestion;
use lakeferry_common::net::CoordinatorClient;
use lakeferry_common::protocol::{JobReport, Purpose};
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
    let client = cluster_of(place)?.ok_or_else(|| Error::usage("`job wait` needs --cluster"))?;
    let attempt = runner::look(&client, name, false).await?.attempt;
    let mut narrator = Narrator::new(Purpose::Sync, Format::new(place.client.json));
    runner::follow(&client, name, attempt, &mut |report| narrator.observe(report)).await
}

pub async fn cluster_status(args: &ClientArgs) -> Result<()> {
    let client = runner::connect(&runner::cluster_addresses(&args.cluster), args.tls_ca.as_ref())?;
    output::cluster(&client.cluster_status().await?, Format::new(args.json));
    Ok(())
}

/// A state directory that is named beats a cluster that is only in the environment.
fn cluster_of(place: &JobPlace) -> Result<Option<CoordinatorClient>> {
    let addresses = runner::cluster_addresses(&place.client.cluster);
    let local = addresses.is_empty() || (place.state_dir.is_some() && place.client.cluster.is_empty());
    (!local).then(|| runner::connect(&addresses, place.client.tls_ca.as_ref())).transpose()
}
