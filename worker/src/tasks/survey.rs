//! Takes a snapshot, and describes and cuts the job's tables under it.

use chrono::{DateTime, Utc};
use lakeferry_common::Result;
use lakeferry_common::protocol::{Outcome, Survey};
use lakeferry_common::schema::TableName;
use lakeferry_common::source::{Filter, Scan, Snapshot, SourceTable};
use lakeferry_sql::{Dialect, Predicate};

use super::TaskContext;
use crate::planning::Intent;
use crate::planning::selection::{check_named_columns, choose_columns, choose_tables};

/// Each chunk becomes a file, and small files are slow to query. A large one is much to redo.
const LEAST_CHUNK_BYTES: u64 = 64 << 20;
const MOST_CHUNK_BYTES: u64 = 1 << 30;
/// More would swamp the coordinator and the target's log, whatever `--chunk-size` says.
const MOST_CHUNKS: u64 = 100_000;

pub fn run(task: &TaskContext, tables: Option<Vec<TableName>>, readers: u32) -> Result<Outcome> {
    let (job, cancel) = (&*task.job, &task.cancel);
    let snapshot = task.worker.sessions.snapshot(job, task.epoch, |source| source.snapshot(cancel))?;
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
    let surveys = described.into_iter().map(|table| survey(task, &*snapshot, table?, readers));
    Ok(Outcome::Surveyed { token: snapshot.token(), tables: names.into_iter().zip(surveys).collect() })
}

fn survey(task: &TaskContext, snapshot: &dyn Snapshot, table: SourceTable, readers: u32) -> Result<Survey> {
    let options = task.job.options_for(&table.name);
    let columns = choose_columns(&table, &options)?;
    let filter = options.filter.as_ref().map(|text| filter(text, task.run.started, &table)).transpose()?;
    let bytes = table.bytes.unwrap_or(0);
    let two_each = (bytes / u64::from(readers.max(1) * 2) + 1).clamp(LEAST_CHUNK_BYTES, MOST_CHUNK_BYTES);
    let chunk_bytes = options.chunk_size.unwrap_or(two_each).max(bytes / MOST_CHUNKS);
    let scan = Scan { table, columns, filter, since: None, limit: options.limit };
    let has_cursor = Intent::new(&scan, &options)?.cursor.is_some();
    Ok(Survey {
        chunks: snapshot.cut(&scan, chunk_bytes, &task.cancel)?,
        whole: if has_cursor { snapshot.cut(&scan, u64::MAX, &task.cancel)?.pop() } else { None },
        unsettled: (has_cursor && snapshot.is_unsettled()).then(|| snapshot.moment()),
        scan,
    })
}

/// A predicate that ignores the time is the same filter on any day, so its chunks can be kept.
fn filter(text: &str, now: DateTime<Utc>, table: &SourceTable) -> Result<Filter> {
    let [timed, timeless] = [now, DateTime::UNIX_EPOCH].map(|now| Filter { text: text.to_owned(), now });
    let predicate = Predicate::parse(&timed)?;
    predicate.check(&table.columns)?;
    let meaning = |predicate: Predicate| predicate.render(Dialect::Postgres, &table.columns);
    let is_timeless = meaning(predicate).is_ok_and(|sql| Predicate::parse(&timeless).and_then(meaning) == Ok(sql));
    Ok(if is_timeless { timeless } else { timed })
}
