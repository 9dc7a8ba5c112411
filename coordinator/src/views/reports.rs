//! Reports on jobs and workers.

use std::collections::BTreeMap;
use std::time::Instant;

use chrono::{DateTime, Utc};
use lakeferry_common::ErrorKind;
use lakeferry_common::ids::JobName;
use lakeferry_common::protocol::{JobReport, JobSummary, Published, Purpose, Status, TableReport, WorkerStatus};

use super::log_report;
use crate::machine::{Phase, Run, State, Table};
use crate::presence::Presence;
use crate::scheduler::serves;

pub fn job_summaries(state: &State, now: DateTime<Utc>) -> Vec<JobSummary> {
    let runs = state.jobs.values().map(|job| &job.run);
    runs.filter(|run| run.info.purpose != Purpose::Plan).map(|run| run.summary(now)).collect()
}

pub fn job_report(state: &State, presence: &Presence, name: &JobName, now: DateTime<Utc>) -> Option<JobReport> {
    let job = state.jobs.get(name)?;
    let run = &job.run;
    let mut in_flight = BTreeMap::<_, u64>::new();
    for (epoch, lease) in &run.leases {
        if let [part] = lease.parts() {
            *in_flight.entry(part.table).or_default() += presence.rows_read(lease.worker, *epoch);
        }
    }
    let report = |(id, table)| table_report(run, table, in_flight.get(&id).copied().unwrap_or(0));
    let mut tables: Vec<_> = run.tables().map(report).collect();
    tables.sort_by(|a, b| a.source.cmp(&b.source));
    let misused = |error: Option<&lakeferry_common::Error>| error.is_some_and(|error| error.kind == ErrorKind::Usage);
    let all_tables_misused = !run.tables.is_empty() && run.tables.iter().all(|table| misused(table.error()));
    let summary = run.summary(now);
    Some(JobReport {
        job: summary.job,
        status: summary.status,
        seconds: summary.seconds,
        source: run.spec.source_identity.clone(),
        target: run.spec.target.to_string(),
        attempt: run.attempt,
        started: summary.started,
        scheduled: run.spec.schedule.is_some(),
        next_run: job.next_run.or(run.is_pending(now).then_some(run.attempt_started)),
        resumable: run.end.is_some_and(|end| end.resumable),
        tables,
        cdc: log_report(run, presence, now),
        left_slots: run.left_slots.iter().cloned().collect(),
        missing: run.missing.clone(),
        waiting: held_up_by(state, run).filter(|_| run.end.is_none()),
        error: run.error.as_ref().map(ToString::to_string),
        wrong_usage: misused(run.error.as_ref()) || all_tables_misused,
        history: job.history.iter().cloned().collect(),
    })
}

fn held_up_by(state: &State, run: &Run) -> Option<String> {
    let unserved =
        |region: &&Option<String>| !state.cluster.workers.values().any(|worker| serves(worker, region.as_ref()));
    match [&run.spec.source_region, &run.spec.target_region].into_iter().find(unserved) {
        Some(Some(region)) => Some(format!("waiting for a worker in the region {region}")),
        Some(None) => Some("waiting for a worker".to_owned()),
        None => {
            let retry = run.stream.as_ref().filter(|it| it.is_open).map_or(&run.retry, |stream| &stream.record_retry);
            retry.cause.as_ref().map(|cause| format!("{cause}; trying again"))
        }
    }
}

fn table_report(run: &Run, table: &Table, rows_in_flight: u64) -> TableReport {
    let totals = table.totals();
    let published = table.published();
    let Published { version, inserted, updated, deleted, .. } = published.unwrap_or_default();
    TableReport {
        source: table.name.to_string(),
        target: table.location.clone(),
        status: match table.phase {
            Phase::Published(_) | Phase::Described(_) => Status::Ok,
            Phase::Failed(_) => Status::Failed,
            Phase::Following if run.end.is_some_and(|end| !end.resumable) => Status::Ok,
            _ if run.end.is_some() => Status::Interrupted,
            _ if table.is_paused => {
                if table.at_target {
                    Status::Running
                } else {
                    Status::Paused
                }
            }
            Phase::Following if published.is_none() => Status::Waiting,
            Phase::Waiting | Phase::Surveyed(_) => Status::Waiting,
            Phase::Extracting | Phase::Sealed | Phase::Following => Status::Running,
        },
        is_paused: table.is_paused,
        rows_source: table.count,
        rows_target: published.map(|published| published.rows),
        inserted,
        updated,
        deleted,
        chunks: totals.chunks,
        chunks_done: totals.chunks_done,
        chunks_resumed: totals.chunks_resumed,
        rows_read: totals.rows_read + rows_in_flight,
        rows_estimate: table.rows_estimate,
        bytes_written: totals.bytes_staged,
        version,
        owner: table.owner.map(|owner| owner.to_string()),
        renamed_columns: table.renamed_columns.clone(),
        events: table.events.iter().cloned().chain(table.unfit_events()).collect(),
        error: table.error().map(|error| format!("{}: {error}", table.name)),
        design: if let Phase::Described(design) = &table.phase { Some((**design).clone()) } else { None },
    }
}

pub fn workers(state: &State, presence: &Presence, now: Instant) -> Vec<WorkerStatus> {
    let runs = || state.running().map(|(_, run)| run);
    let workers = state.cluster.workers.values().map(|worker| WorkerStatus {
        id: worker.id,
        address: worker.address.clone(),
        region: worker.region.clone(),
        slots: worker.slots,
        tasks: runs().flat_map(|run| run.leases.values()).filter(|lease| lease.worker == worker.id).count(),
        tables_owned: runs().flat_map(|run| &run.tables).filter(|table| table.owner == Some(worker.id)).count(),
        seconds_since_heartbeat: presence.silence(worker.id, now).as_secs_f64(),
        activity: presence.activity(worker.id),
    });
    workers.collect()
}
