//! Runs, jobs and clusters as tables of text.

use lakeferry_common::protocol::{ClusterStatus, JobReport, JobSummary, Status};

use super::text::{count, counted, grid, printable};
use super::{Format, log};

pub(super) fn run(report: &JobReport) -> String {
    let rows = report.tables.iter().map(|table| {
        let resumed =
            if table.chunks_resumed > 0 { format!(" ({} resumed)", table.chunks_resumed) } else { String::new() };
        [
            table.source.clone(),
            table.status.to_string(),
            count(table.rows_read),
            count(table.inserted),
            count(table.updated),
            count(table.deleted),
            table.rows_target.map_or_else(|| "-".to_owned(), count),
            format!("{}/{}{resumed}", table.chunks_done, table.chunks),
            table.target.clone().unwrap_or_default(),
        ]
    });
    let headings = ["TABLE", "STATUS", ">READ", ">INSERTED", ">UPDATED", ">DELETED", ">IN TARGET", "CHUNKS", "TARGET"];
    let tables = if report.tables.is_empty() { String::new() } else { grid(headings, rows) };
    let copied = report.tables.iter().filter(|table| table.status == Status::Ok).count();
    let of = if copied < report.tables.len() { format!("{copied} of ") } else { String::new() };
    let JobSummary { job, status, seconds, rows, tables: total, .. } = report.summary();
    format!(
        "{tables}Job {job}: {status}. {of}{}, {}, {seconds:.2} s.\n",
        counted(total, "table"),
        counted(rows as usize, "row")
    )
}

pub(super) fn next_run(time: chrono::DateTime<chrono::Utc>) -> String {
    format!("The next run is at {}.", time.format("%F %T UTC"))
}

pub fn submitted(report: &JobReport, format: Format) {
    format.print(report, || format!("Submitted the job {0}. `lakeferry job wait {0}` follows it.\n", report.job));
}

pub fn resyncing(report: &JobReport, format: Format) {
    let when = if report.status.has_ended() { "in its next run" } else { "now" };
    format.print(report, || format!("The job {} recopies {when}.\n", report.job));
}

pub fn job(report: &JobReport, format: Format) {
    format.print(report, || {
        let mut text = format!("Source: {}\nTarget: {}\n\n{}", report.source, report.target, run(report));
        let events = report.tables.iter().flat_map(|table| {
            let events = table.events.iter().map(|event| format!("{}: {}", table.source, event.message));
            events.chain(table.error.iter().map(|error| format!("error: {error}")))
        });
        let own = (report.cdc.iter().map(log::describe))
            .chain(report.cdc.iter().filter_map(|log| log.retention.as_ref()?.warning.clone()))
            .chain(report.next_run.map(next_run))
            .chain(report.waiting.clone())
            .chain(report.error.iter().map(|error| format!("error: {error}")));
        text.extend(own.chain(events).map(|line| line + "\n"));
        if !report.history.is_empty() {
            text += &format!("\nEarlier runs:\n{}", summaries(&report.history));
        }
        printable(&text)
    });
}

pub fn jobs(jobs: &[JobSummary], format: Format) {
    format.print(&serde_json::json!({ "jobs": jobs }), || summaries(jobs));
}

fn summaries(jobs: &[JobSummary]) -> String {
    let rows = jobs.iter().map(|job| {
        [
            job.job.to_string(),
            job.status.to_string(),
            job.started.format("%Y-%m-%d %H:%M:%S").to_string(),
            format!("{:.1}", job.seconds),
            job.tables.to_string(),
            job.tables_failed.to_string(),
            count(job.rows),
        ]
    });
    grid(["JOB", "STATUS", "STARTED (UTC)", ">SECONDS", ">TABLES", ">FAILED", ">ROWS"], rows)
}

pub fn cluster(status: &ClusterStatus, format: Format) {
    format.print(status, || {
        let coordinators = status
            .coordinators
            .iter()
            .map(|node| [node.id.to_string(), node.address.clone(), node.role.clone(), node.log_index.to_string()]);
        let workers = status.workers.iter().map(|worker| {
            [
                worker.id.to_string(),
                worker.address.clone().unwrap_or_default(),
                worker.region.clone().unwrap_or_else(|| "-".to_owned()),
                worker.slots.to_string(),
                worker.tasks.to_string(),
                worker.tables_owned.to_string(),
                count(worker.activity.rows_extracted),
                count(worker.activity.rows_staged),
                format!("{:.1} s ago", worker.seconds_since_heartbeat),
            ]
        });
        format!(
            "Coordinator {} leads in term {}.\n\n{}\n{}",
            status.leader,
            status.term,
            grid(["COORDINATOR", "ADDRESS", "ROLE", ">LOG"], coordinators),
            grid(
                ["WORKER", "ADDRESS", "REGION", ">SLOTS", ">TASKS", ">TABLES", ">EXTRACTED", ">STAGED", "HEARD"],
                workers
            ),
        )
    });
}
