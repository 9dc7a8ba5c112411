//! What is said of a job's change log.

use bytesize::ByteSize;
use lakeferry_common::protocol::{JobReport, LogReport};

use super::text::{count, counted};

pub fn lag(log: &LogReport) -> String {
    format!("lag {} and {:.1} s", ByteSize(log.lag_bytes), log.lag_seconds)
}

pub fn progress_line(report: &JobReport, log: &LogReport) -> String {
    let changes = report.tables.iter().map(|table| table.inserted + table.updated + table.deleted).sum();
    format!(
        "{} {}, {} rows changed, {}",
        report.status,
        counted(report.tables.len(), "table"),
        count(changes),
        lag(log)
    )
}

/// For `job show`.
pub fn describe(log: &LogReport) -> String {
    let position = log.position.as_ref().map(|position| format!("at {position}"));
    let backlog = format!("{} of changes stored", ByteSize(log.backlog_bytes));
    let slot = log.retention.as_ref().and_then(|retention| {
        Some(format!("the slot {} retains {}", retention.slot.as_ref()?, ByteSize(retention.retained_bytes)))
    });
    let facts: Vec<_> = [position, Some(lag(log)), Some(backlog), slot].into_iter().flatten().collect();
    format!("Log: {}.", facts.join("; "))
}

/// For a run that has ended. `drop` is the command that drops the job.
pub fn slot_left_behind(log: &LogReport, drop: &str) -> Option<String> {
    let retention = log.retention.as_ref()?;
    let way_out = match retention.owns_slot {
        true => format!("If you are done with the job, free it with: {drop}"),
        false => format!("The slot is yours to drop; the rest is freed with: {drop}"),
    };
    Some(format!(
        "note: the replication slot {} stays at the source. It retains {} of log, and more with every write until the \
         job runs again. {way_out}",
        retention.slot.as_ref()?,
        ByteSize(retention.retained_bytes)
    ))
}

pub fn earlier_slot(slot: &str) -> String {
    format!(
        "note: with an earlier target or options the job made the replication slot {slot}. Unless it has been dropped, \
         it retains log: `lakeferry drop` with that run's SOURCE, TARGET and --name frees it"
    )
}
