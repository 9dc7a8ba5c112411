//! Folds a log's actions into the table's state, in one pass.
//!
//! Commits are parsed directly. The kernel would read them through Arrow, once for each question,
//! which for a small table costs more than copying it.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use delta_kernel::actions::{Metadata, Protocol, get_commit_schema};
use delta_kernel::engine::arrow_utils::to_json_bytes;
use delta_kernel::log_segment::LogSegment;
use delta_kernel::schema::SchemaRef;
use delta_kernel::{Engine, FilteredEngineData};
use lakeferry_common::{Context, Error, Result};
use lakeferry_storage::Folder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::fault;
use crate::actions::{self, Add, DeletionVector, FileChange, Txn};
use crate::names::LOG_FOLDER;

static CHECKPOINT_SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| log_schema(&["add", "txn", "metaData", "protocol"]));

pub struct State {
    pub metadata: Metadata,
    pub protocol: Protocol,
    /// Each application's latest version.
    pub transactions: HashMap<String, i64>,
    pub files: Vec<Add>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    add: Option<Box<Add>>,
    remove: Option<Box<FileChange>>,
    txn: Option<Txn>,
    meta_data: Option<Value>,
    protocol: Option<Value>,
}

/// A file's path, and where its deletion vector is.
type Identity = (String, Option<(String, Option<i32>)>);

/// Takes the newest actions first, so the first word on anything is the last.
#[derive(Default)]
struct Fold {
    metadata: Option<Value>,
    protocol: Option<Value>,
    transactions: HashMap<String, i64>,
    files: Vec<Add>,
    settled: HashSet<Identity>,
}

impl Fold {
    fn take(&mut self, line: Line, is_from_commit: bool) {
        let identity = |path: String, vector: Option<&DeletionVector>| {
            (path, vector.map(|vector| (vector.path_or_inline_dv.clone(), vector.offset)))
        };
        if let Some(add) = line.add {
            let identity = identity(add.path.clone(), add.deletion_vector.as_ref());
            let is_first =
                if is_from_commit { self.settled.insert(identity) } else { !self.settled.contains(&identity) };
            self.files.extend(is_first.then_some(*add));
        }
        self.settled.extend(line.remove.map(|remove| identity(remove.path, remove.deletion_vector.as_ref())));
        if let Some(Txn { app_id, version }) = line.txn {
            self.transactions.entry(app_id).or_insert(version);
        }
        self.metadata = self.metadata.take().or(line.meta_data);
        self.protocol = self.protocol.take().or(line.protocol);
    }
}

pub fn replay(folder: &Folder, engine: &dyn Engine, segment: &LogSegment) -> Result<State> {
    let mut fold = Fold::default();
    let names = segment.listed.ascending_commit_files.iter().rev().map(|commit| commit.filename.clone());
    for commit in folder.child(LOG_FOLDER).read_each(names.collect()) {
        let commit =
            commit?.ok_or_else(|| Error::passing(format!("someone cleaned the log of {folder} as it was read")))?;
        // A commit that removes a file and adds it again leaves it in.
        let (adds, others): (Vec<Line>, Vec<_>) =
            actions::decode_lines(&commit)?.into_iter().partition(|it: &Line| it.add.is_some());
        adds.into_iter().chain(others.into_iter().rev()).for_each(|line| fold.take(line, true));
    }
    if segment.checkpoint_version.is_some() {
        let mut checkpoint = segment.clone();
        checkpoint.listed.ascending_commit_files.clear();
        lines(folder, engine, &checkpoint, &CHECKPOINT_SCHEMA)?
            .try_for_each(|line| line.map(|it| fold.take(it, false)))?;
    }

    let doing = format!("reading the definition of the Delta table {folder}");
    let (Some(metadata), Some(protocol)) = (fold.metadata, fold.protocol) else {
        return Err(Error::failed("its log has no schema or no protocol").context(doing));
    };
    Ok(State {
        metadata: serde_json::from_value::<LoggedMetadata>(metadata).or_failed(&doing)?.into(),
        protocol: serde_json::from_value(protocol).or_failed(&doing)?,
        transactions: fold.transactions,
        files: fold.files,
    })
}

/// The schema of some kinds of action.
pub fn log_schema(kinds: &[&str]) -> SchemaRef {
    get_commit_schema().project(kinds).expect("these are kinds of action")
}

/// Newest first, through the kernel. Going through JSON lets one set of types read commits and checkpoints alike.
pub fn lines<'a, Line: DeserializeOwned>(
    folder: &'a Folder,
    engine: &'a dyn Engine,
    segment: &'a LogSegment,
    schema: &SchemaRef,
) -> Result<impl Iterator<Item = Result<Line>> + use<'a, Line>> {
    let batches = segment.read_actions(engine, schema.clone()).map_err(|error| fault(folder, error))?;
    Ok(batches.flat_map(move |batch| {
        let rows = batch.map(|batch| FilteredEngineData::with_all_rows_selected(batch.actions));
        let json = to_json_bytes(std::iter::once(rows)).map_err(|error| fault(folder, error));
        match json.and_then(|json| actions::decode_lines(&json)) {
            Ok(lines) => lines.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        }
    }))
}

/// Writers differ in what they leave out, or set to null.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LoggedMetadata {
    id: String,
    name: Option<String>,
    description: Option<String>,
    schema_string: String,
    partition_columns: Option<Vec<String>>,
    created_time: Option<i64>,
    configuration: Option<HashMap<String, Option<String>>>,
}

impl From<LoggedMetadata> for Metadata {
    fn from(logged: LoggedMetadata) -> Self {
        let properties = logged.configuration.into_iter().flatten().filter_map(|(key, value)| Some((key, value?)));
        Self::from_parts(
            logged.id,
            logged.name,
            logged.description,
            "parquet".to_owned(),
            HashMap::new(),
            logged.schema_string,
            logged.partition_columns.unwrap_or_default(),
            logged.created_time,
            properties.collect(),
        )
    }
}
