//! `demo`: the main job, with nothing else installed.

use lakeferry_common::protocol::{JobReport, Purpose, Status};
use lakeferry_common::{Cancel, Context, Result};
use lakeferry_worker::execute_sqlite;

use super::sync;
use crate::args::{DemoArgs, JobArgs};
use crate::output::Format;

pub async fn run(args: &DemoArgs, stop: &Cancel) -> Result<JobReport> {
    std::fs::create_dir_all(&args.dir).or_failed(format_args!("making {}", args.dir.display()))?;
    let (database, lake) = (args.dir.join("sample-shop.sqlite"), args.dir.join("lake"));
    let (source, target) = (format!("sqlite:{}", database.display()), lake.display().to_string());
    let command =
        format!("lakeferry sync {source} {target} --name demo --state-dir {}", args.dir.join("state").display());
    let mut job = JobArgs::default();
    (job.settings.source, job.settings.target) = (Some(source), Some(target));
    (job.settings.name, job.settings.state_dir) = (Some("demo".parse()?), Some(args.dir.join("state")));

    eprintln!("Making a sample database, {}\n\n$ {command}", database.display());
    execute_sqlite(&database, include_str!("demo_create.sql"))?;
    let first =
        sync::submit(&job, Purpose::Sync, &[], if args.json { Format::Silent } else { Format::Text }, stop).await?;
    if first.status != Status::Ok {
        return Ok(first);
    }

    eprintln!("\nAdding 500 orders, shipping the open ones and deleting the cancelled ones\n\n$ {command}");
    execute_sqlite(&database, include_str!("demo_change.sql"))?;
    let second = sync::submit(&job, Purpose::Sync, &[], Format::new(args.json), stop).await?;
    eprintln!(
        "\nAny Delta reader opens the tables. In DuckDB: FROM delta_scan('{}')",
        lake.join("main/orders").display()
    );
    Ok(second)
}
