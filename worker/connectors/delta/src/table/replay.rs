//! Folds a log's actions into the table's state, in one pass.
//!
//! Commits are parsed directly. The kernel would read them through Arrow, once for each question,
//! which for a small table costs more than copying it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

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

use super::{fault, recent};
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
    fn take_commit(&mut self, lines: Vec<Line>) {
        // A commit that removes a file and adds it again leaves it in.
        let (adds, others): (Vec<_>, Vec<_>) = lines.into_iter().partition(|line| line.add.is_some());
        for line in adds.into_iter().chain(others.into_iter().rev()) {
            let add = line.add.as_ref().map(|add| identity(&add.path, add.deletion_vector.as_ref()));
            let remove = line.remove.as_ref().map(|remove| identity(&remove.path, remove.deletion_vector.as_ref()));
            self.take(line);
            self.settled.extend(add.or(remove));
        }
    }

    fn take(&mut self, line: Line) {
        if let Some(add) = line.add.filter(|add| self.is_open(add)) {
            self.files.push(*add);
        }
        if let Some(Txn { app_id, version }) = line.txn {
            self.transactions.entry(app_id).or_insert(version);
        }
        self.metadata = self.metadata.take().or(line.meta_data);
        self.protocol = self.protocol.take().or(line.protocol);
    }

    fn is_open(&self, add: &Add) -> bool {
        !self.settled.contains(&identity(&add.path, add.deletion_vector.as_ref()))
    }

    /// `earlier` is the state that its actions follow, if they are not all of the log.
    fn into_state(mut self, earlier: Option<&State>, folder: &Folder) -> Result<State> {
        let mut transactions = HashMap::new();
        if let Some(earlier) = earlier {
            let kept: Vec<_> = earlier.files.iter().filter(|add| self.is_open(add)).cloned().collect();
            self.files.extend(kept);
            transactions.clone_from(&earlier.transactions);
        }
        transactions.extend(self.transactions);

        let doing = || format!("reading the definition of the Delta table {folder}");
        let metadata = self.metadata.map(serde_json::from_value::<LoggedMetadata>).transpose().or_failed(doing())?;
        let protocol = self.protocol.map(serde_json::from_value).transpose().or_failed(doing())?;
        let metadata = metadata.map(Metadata::from).or_else(|| Some(earlier?.metadata.clone()));
        let (metadata, protocol) = (metadata.zip(protocol.or_else(|| Some(earlier?.protocol.clone()))))
            .ok_or_else(|| Error::failed("its log has no schema or no protocol").context(doing()))?;
        Ok(State { metadata, protocol, transactions, files: self.files })
    }
}

fn identity(path: &str, vector: Option<&DeletionVector>) -> Identity {
    (path.to_owned(), vector.map(|vector| (vector.path_or_inline_dv.clone(), vector.offset)))
}

pub fn replay(folder: &Folder, engine: &dyn Engine, segment: &LogSegment) -> Result<Arc<State>> {
    let (earlier, known) = recent::recall(folder, segment).unzip();
    let commits = &segment.listed.ascending_commit_files[known.unwrap_or(0)..];
    if let (Some(state), []) = (&earlier, commits) {
        return Ok(state.clone());
    }
    let mut fold = Fold::default();
    for commit in folder.child(LOG_FOLDER).read_each(commits.iter().rev().map(|it| it.filename.clone()).collect()) {
        let cleaned = || Error::passing(format!("someone cleaned the log of {folder} as it was read"));
        fold.take_commit(actions::decode_lines(&commit?.ok_or_else(cleaned)?)?);
    }
    if earlier.is_none() && segment.checkpoint_version.is_some() {
        let mut checkpoint = segment.clone();
        checkpoint.listed.ascending_commit_files.clear();
        lines(folder, engine, &checkpoint, &CHECKPOINT_SCHEMA)?.try_for_each(|line| line.map(|it| fold.take(it)))?;
    }
    let state = Arc::new(fold.into_state(earlier.as_deref(), folder)?);
    recent::remember(folder, segment, &state);
    Ok(state)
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
