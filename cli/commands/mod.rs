//! What each command does.

mod demo;
mod jobs;
mod servers;
mod sync;
mod table;

use std::process::ExitCode;

use lakeferry_common::Result;
use lakeferry_common::protocol::{JobReport, Purpose, Status};

pub use self::table::TableCommand;
use crate::args::{ClusterCommand, Command, JobCommand};
use crate::signals;

pub async fn run(command: &Command) -> Result<ExitCode> {
    let done = |()| ExitCode::SUCCESS;
    match command {
        Command::Demo(args) => demo::run(args, &signals::on_stop()?).await.map(exit_code),
        Command::Sync(args) => Ok(sync::repeat(args, &signals::on_stop()?).await?.map_or(ExitCode::SUCCESS, exit_code)),
        Command::Plan(args) => sync::run(args, Purpose::Plan, &signals::on_stop()?).await.map(exit_code),
        Command::Drop(args) => sync::run(args, Purpose::Drop, &signals::on_stop()?).await.map(exit_code),
        Command::Table(command) => table::run(command).map(done),
        Command::Job(JobCommand::List(place)) => jobs::list_jobs(place).await.map(done),
        Command::Job(JobCommand::Show(job)) => jobs::show_job(job).await.map(done),
        Command::Job(JobCommand::Wait(job)) => jobs::wait_for_job(job).await.map(exit_code),
        Command::Job(JobCommand::Pause(job)) => jobs::pause_job(job).await.map(done),
        Command::Job(JobCommand::Resume(job)) => jobs::resume_job(job).await.map(done),
        Command::Job(JobCommand::Resync(job)) => jobs::resync_job(job).await.map(done),
        Command::Cluster(ClusterCommand::Status(client)) => jobs::cluster_status(client).await.map(done),
        Command::Coordinator(args) => servers::coordinator(args, &signals::on_stop()?).await.map(done),
        Command::Worker(args) => servers::worker(args, &signals::on_stop()?).await.map(done),
    }
}

fn exit_code(report: JobReport) -> ExitCode {
    match report.status {
        Status::Failed if report.wrong_usage => crate::WRONG_USAGE.into(),
        Status::Failed | Status::Interrupted => crate::FAILED.into(),
        Status::Ok | Status::Running | Status::Paused | Status::Waiting => ExitCode::SUCCESS,
    }
}
