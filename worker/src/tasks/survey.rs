//! Takes a snapshot, and describes and cuts the job's tables under it.

use std::collections::BTreeMap;

use lakeferry_common::ids::Digest;
use lakeferry_common::log::{LogInstant, Readiness};
use lakeferry_common::protocol::{CopyPoint, Lineage, Outcome, Purpose, Survey};
use lakeferry_common::schema::TableName;
use lakeferry_common::source::{Scan, Snapshot, SourceTable};
use lakeferry_common::{Error, Result};

use super::TaskContext;
use crate::changes::{log_of, log_options};
use crate::planning::selection::{check_named_columns, choose_scan, choose_tables};
use crate::planning::{Intent, needs_targets_key};

/// Each chunk becomes a file, and small files are slow to query. A large one is much to redo.
const LEAST_CHUNK_BYTES: u64 = 64 << 20;
const MOST_CHUNK_BYTES: u64 = 1 << 30;
/// More would swamp the coordinator and the target's log, whatever `--chunk-size` says.
const MOST_CHUNKS: u64 = 100_000;

pub fn run(
    task: &TaskContext,
    tables: Option<Vec<TableName>>,
    readers: u32,
    lineages: Vec<(TableName, Lineage)>,
) -> Result<Outcome> {
    let (job, cancel) = (&*task.job, &task.cancel);
    let (mut lineages, mut instant) = (BTreeMap::from_iter(lineages), None);
    let snapshot = task.worker.sessions.snapshot(job, task.epoch, |source| {
        if lineages.is_empty() {
            return source.snapshot(cancel);
        }
        let (snapshot, at) = log_of(source)?.snapshot(&log_options(job, task.run.id, &task.worker.budget), cancel)?;
        instant = Some(at);
        Ok(snapshot)
    })?;
    let whole_job = tables.is_none();
    let names = match tables {
        Some(names) => names,
        None => choose_tables(job, &snapshot.list(cancel)?)?,
    };
    let described = snapshot.describe(&names, cancel)?;
    if whole_job {
        let tables: Vec<_> = names.iter().zip(&described).map(|(name, table)| (name, table.as_ref().ok())).collect();
        check_named_columns(job, &tables)?;
    }
    let Readiness { server: missing, tables: mut unready } = check_log(task, &names)?;
    let surveys = names.iter().zip(described).map(|(name, table)| {
        let mut survey = match (table.and_then(|table| survey(task, &*snapshot, table, readers)), unready.remove(name))
        {
            (Err(error), Some(other)) => Err(Error::new(error.kind, format!("{error} Also: {other}"))),
            (survey, other) => other.map_or(survey, Err),
        }?;
        let point = lineages.remove(name).map(|lineage| copy_point(task, &survey.scan, lineage, instant));
        survey.point = point.transpose()?;
        Ok(survey)
    });
    Ok(Outcome::Surveyed { token: snapshot.token(), tables: names.iter().cloned().zip(surveys).collect(), missing })
}

/// A sync learns the same from its capture.
fn check_log(task: &TaskContext, names: &[TableName]) -> Result<Readiness> {
    let job = &*task.job;
    if task.run.purpose != Purpose::Plan || !job.follows_log() {
        return Ok(Readiness::default());
    }
    let followed: Vec<_> = names.iter().filter(|name| job.options_for(name).follows_log()).cloned().collect();
    log_of(&*task.source()?)?.check(&log_options(job, task.run.id, &task.worker.budget), &followed, &task.cancel)
}

fn survey(task: &TaskContext, snapshot: &dyn Snapshot, table: SourceTable, readers: u32) -> Result<Survey> {
    let options = task.job.options_for(&table.name);
    let bytes = table.bytes.unwrap_or(0);
    let two_each = (bytes / u64::from(readers.max(1) * 2) + 1).clamp(LEAST_CHUNK_BYTES, MOST_CHUNK_BYTES);
    let chunk_bytes = options.chunk_size.unwrap_or(two_each).max(bytes / MOST_CHUNKS);
    let scan = choose_scan(table, &options, task.run.started)?;
    if !needs_targets_key(&scan, &options) {
        Intent::new(&scan, &options)?;
    }
    let has_cursor = options.cursor.is_some();
    Ok(Survey {
        chunks: snapshot.cut(&scan, chunk_bytes, &task.cancel)?,
        whole: if has_cursor { snapshot.cut(&scan, u64::MAX, &task.cancel)?.pop() } else { None },
        unsettled: (has_cursor && snapshot.is_unsettled()).then(|| snapshot.moment()),
        point: None,
        scan,
    })
}

fn copy_point(task: &TaskContext, scan: &Scan, lineage: Lineage, at: Option<LogInstant>) -> Result<CopyPoint> {
    let at = at.ok_or_else(|| Error::passing("its snapshot has no place in the log"))?;
    let all = log_of(&*task.source()?)?.column_ids(&scan.table)?;
    let id = |name: &String| all.of(&scan.table, name);
    let ids: Vec<_> = scan.columns.iter().filter_map(|column| id(&column.name)).collect();
    // The capture refuses a rename that brings in an excluded column, but may not have seen it yet.
    if lineage.excluded.iter().any(|id| ids.contains(id)) || lineage.key.iter().any(|name| id(name).is_none()) {
        return Err(Error::passing("a column has just been renamed"));
    }
    Ok(CopyPoint { origin: Digest::of(&(lineage.server, all.table)), lineage, at, ids })
}
