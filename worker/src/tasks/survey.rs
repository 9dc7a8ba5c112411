//! Takes a snapshot, and describes and cuts the job's tables under it.

use lakeferry_common::job::Mode;
use lakeferry_common::protocol::{Outcome, Survey};
use lakeferry_common::schema::TableName;
use lakeferry_common::source::{Filter, Scan, Snapshot, SourceTable};
use lakeferry_common::{Error, Result};
use lakeferry_sql::Predicate;

use super::TaskContext;
use super::selection::{check_named_columns, choose_columns, choose_tables};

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

fn survey(task: &TaskContext, snapshot: &dyn Snapshot, mut table: SourceTable, readers: u32) -> Result<Survey> {
    let options = task.job.options_for(&table.name);
    let columns = choose_columns(&table, &options)?;
    if let Some(missing) = options.key.iter().find(|key| !table.columns.iter().any(|column| column.name == **key)) {
        return Err(Error::usage(format!("--key names \"{missing}\", which is not one of its columns")));
    }
    if !options.key.is_empty() {
        table.key = options.key;
    }
    if options.mode == Some(Mode::Append) && options.filter.is_some() {
        return Err(Error::usage(
            "--mode append cannot yet replace the rows that --where matches: use one or the other",
        ));
    }
    let filter = options.filter.map(|text| Filter { text, now: task.run.started });
    if let Some(filter) = &filter {
        Predicate::parse(filter)?.check(&table.columns)?;
    }
    let bytes = table.bytes.unwrap_or(0);
    let two_each = (bytes / u64::from(readers.max(1) * 2) + 1).clamp(LEAST_CHUNK_BYTES, MOST_CHUNK_BYTES);
    let chunk_bytes = options.chunk_size.unwrap_or(two_each).max(bytes / MOST_CHUNKS);
    let scan = Scan { table, columns, filter, limit: options.limit };
    Ok(Survey { chunks: snapshot.cut(&scan, chunk_bytes, &task.cancel)?, scan })
}
