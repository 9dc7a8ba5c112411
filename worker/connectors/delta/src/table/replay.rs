//! Folds a log's actions into the table's state, in one pass.
//!
//! Commits are parsed directly. The kernel would read them through Arrow, once for each question,
//! which for a small table costs more than copying it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use delta_kernel::actions::{Metadata, Protocol, get_commit_schema};
use delta_kernel::engine::arrow_utils::to_json_bytes;
use delta_kernel::log_segment::LogSegment;
use delta_kernel::schema::SchemaRef;
use delta_kernel::{FilteredEngineData, Version};
use lakeferry_common::{Context, Error, Result};
use lakeferry_storage::Folder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{engine, fault};
use crate::actions::{self, Add, DeletionVector, FileChange, Info, Txn};
use crate::live_file::ListedFile;
use crate::names::LOG_FOLDER;

static CHECKPOINT_SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| log_schema(&["add", "txn", "metaData", "protocol"]));

pub struct State {
    pub metadata: Metadata,
    pub protocol: Protocol,
    /// Each application's latest version.
    pub transactions: HashMap<String, i64>,
    pub files: Vec<Arc<ListedFile>>,
    pub events: Events,
}

/// What the commits that were read say of the table's past. A checkpoint says nothing of it.
#[derive(Clone, Copy, Default)]
pub struct Events {
    /// The first of those commits.
    pub known_from: Version,
    /// The last that restored or overwrote the whole table.
    pub replaced: Option<Version>,
    /// The last with a `metaData` action.
    pub redefined: Option<Version>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    add: Option<Box<Add>>,
    remove: Option<Box<FileChange>>,
    txn: Option<Txn>,
    meta_data: Option<Value>,
    protocol: Option<Value>,
    commit_info: Option<Info>,
}

/// A file's path, and where its deletion vector is.
type Identity = (String, Option<(String, Option<i32>)>);

/// Takes the newest actions first, so the first word on anything is the last.
#[derive(Default)]
struct Fold {
    metadata: Option<Value>,
    protocol: Option<Value>,
    transactions: HashMap<String, i64>,
    files: Vec<Arc<ListedFile>>,
    events: Events,
    settled: HashSet<Identity>,
}

impl Fold {
    fn take_commit(&mut self, version: Version, commit: &[u8]) -> Result<()> {
        let lines: Vec<Line> = actions::decode_lines(commit)?;
        let info = lines.iter().find_map(|line| line.commit_info.as_ref());
        let time = info.and_then(Info::timestamp);
        let Events { replaced, redefined, .. } = &mut self.events;
        *replaced = replaced.or(info.is_some_and(Info::replaces_table).then_some(version));
        *redefined = redefined.or(lines.iter().any(|line| line.meta_data.is_some()).then_some(version));
        // A commit that removes a file and adds it again leaves it in.
        let (adds, others): (Vec<_>, Vec<_>) = lines.into_iter().partition(|line| line.add.is_some());
        for line in adds.into_iter().chain(others.into_iter().rev()) {
            let add = line.add.as_ref().map(|add| identity(&add.path, add.deletion_vector.as_ref()));
            let remove = line.remove.as_ref().map(|remove| identity(&remove.path, remove.deletion_vector.as_ref()));
            self.take(line, time);
            self.settled.extend(add.or(remove));
        }
        Ok(())
    }

    fn take(&mut self, line: Line, time: Option<i64>) {
        if let Some(add) = line.add.filter(|add| self.is_open(add)) {
            self.files.push(Arc::new(ListedFile::new(*add, time)));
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
            let kept: Vec<_> = earlier.files.iter().filter(|file| self.is_open(&file.add)).cloned().collect();
            self.files.extend(kept);
            transactions.clone_from(&earlier.transactions);
            let Events { known_from, replaced, redefined } = earlier.events;
            self.events = Events {
                known_from,
                replaced: self.events.replaced.or(replaced),
                redefined: self.events.redefined.or(redefined),
            };
        }
        transactions.extend(self.transactions);

        let doing = || format!("reading the definition of the Delta table {folder}");
        let metadata = self.metadata.map(serde_json::from_value::<LoggedMetadata>).transpose().or_failed(doing())?;
        let protocol = self.protocol.map(serde_json::from_value).transpose().or_failed(doing())?;
        let metadata = metadata.map(Metadata::from).or_else(|| Some(earlier?.metadata.clone()));
        let (metadata, protocol) = (metadata.zip(protocol.or_else(|| Some(earlier?.protocol.clone()))))
            .ok_or_else(|| Error::failed("its log has no schema or no protocol").context(doing()))?;
        Ok(State { metadata, protocol, transactions, files: self.files, events: self.events })
    }
}

fn identity(path: &str, vector: Option<&DeletionVector>) -> Identity {
    (path.to_owned(), vector.map(|vector| (vector.path_or_inline_dv.clone(), vector.offset)))
}

pub fn replay(folder: &Folder, segment: &LogSegment) -> Result<State> {
    let (log, commits) = (folder.child(LOG_FOLDER), segment.listed.ascending_commit_files.iter().rev());
    let mut fold = Fold::default();
    fold.events.known_from = segment.checkpoint_version.map_or(0, |version| version + 1);
    for (file, commit) in commits.clone().zip(log.read_each(commits.map(|it| it.filename.clone()).collect())) {
        let cleaned = || Error::passing(format!("someone cleaned the log of {folder} as it was read"));
        fold.take_commit(file.version, &commit?.ok_or_else(cleaned)?)?;
    }
    if segment.checkpoint_version.is_some() {
        let mut checkpoint = segment.clone();
        checkpoint.listed.ascending_commit_files.clear();
        lines(folder, &checkpoint, &CHECKPOINT_SCHEMA)?.try_for_each(|line| line.map(|it| fold.take(it, None)))?;
    }
    fold.into_state(None, folder)
}

/// The state after the `commits` that follow the `earlier` one, which is of `version`.
pub fn advance(folder: &Folder, earlier: &State, version: Version, commits: &[Bytes]) -> Result<State> {
    let mut fold = Fold::default();
    for (place, commit) in commits.iter().enumerate().rev() {
        fold.take_commit(version + 1 + place as u64, commit)?;
    }
    fold.into_state(Some(earlier), folder)
}

/// The schema of some kinds of action.
pub fn log_schema(kinds: &[&str]) -> SchemaRef {
    get_commit_schema().project(kinds).expect("these are kinds of action")
}

/// Newest first, through the kernel. Going through JSON lets one set of types read commits and checkpoints alike.
pub fn lines<'a, Line: DeserializeOwned>(
    folder: &'a Folder,
    segment: &LogSegment,
    schema: &SchemaRef,
) -> Result<impl Iterator<Item = Result<Line>> + use<'a, Line>> {
    let batches =
        segment.read_actions(engine(folder).as_ref(), schema.clone()).map_err(|error| fault(folder, error))?;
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
