//! The `lakeferry` command: arguments, progress and reports.

mod allocator;
mod args;
mod commands;
mod handle;
mod job;
mod mailbox;
mod output;
mod runner;
mod signals;
mod state_dir;

use std::process::ExitCode;
use std::time::Duration;

use lakeferry_common::telemetry::Telemetry;
use lakeferry_common::{Context, ErrorKind, Result};

use crate::args::Command;

/// 0 is done.
const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;

fn main() -> ExitCode {
    allocator::tune();
    // Only the tests' build has failpoints.
    let _failpoints = fail::has_failpoints().then(fail::FailScenario::setup);
    let mut command = args::parse();
    run(&mut command).unwrap_or_else(|error| {
        output::error(&error, command.wants_json());
        ExitCode::from(if error.kind == ErrorKind::Usage { WRONG_USAGE } else { FAILED })
    })
}

fn run(command: &mut Command) -> Result<ExitCode> {
    command.load_job_file()?;
    let _telemetry = Telemetry::start(command.log_level())?;
    let runtime = tokio::runtime::Runtime::new().or_failed("starting threads")?;
    let result = runtime.block_on(commands::run(command));
    lakeferry_worker::registry::wind_down();
    runtime.shutdown_timeout(Duration::from_millis(500));
    result
}
