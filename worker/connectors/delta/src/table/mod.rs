//! One version of a table, as its log has it.

mod listing;
mod recent;
mod replay;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use delta_kernel::actions::{Metadata, Protocol};
use delta_kernel::schema::{SchemaRef, StructField};
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::table_features::{ColumnMappingMode, Operation};
use delta_kernel::table_properties::TableProperties;
use delta_kernel::{Engine, KernelError, KernelResult, Snapshot, Version};
use delta_kernel_default_engine::DefaultEngine;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use lakeferry_common::ids::Digest;
use lakeferry_common::schema::Column;
use lakeferry_common::{Error, Result};
use lakeferry_storage::Folder;
use serde::de::DeserializeOwned;

use self::replay::State;
use crate::actions::{self, FileLine, InfoLine};
use crate::live_file::LiveFile;
use crate::names::LOG_FOLDER;
use crate::rows::Shape;
use crate::{features, types};

const DEFAULT_CHECKPOINT_INTERVAL: u64 = 10;

pub struct Table {
    folder: Folder,
    engine: Arc<dyn Engine>,
    snapshot: Snapshot,
    schema: SchemaRef,
    state: Arc<State>,
}

impl Table {
    /// The latest version, or `None` if the folder has no log.
    pub fn load(folder: &Folder) -> Result<Option<Self>> {
        let engine = engine(folder);
        let Some(segment) = listing::latest(folder, engine.as_ref())? else { return Ok(None) };
        let state = replay::replay(folder, engine.as_ref(), &segment)?;
        let (metadata, protocol) = (state.metadata.clone(), state.protocol.clone());
        let snapshot = TableConfiguration::try_new(metadata, protocol, folder.url().clone(), segment.end_version)
            .and_then(|configuration| {
                configuration.ensure_operation_supported(Operation::Scan)?;
                Snapshot::new(segment, configuration)
            })
            .map_err(|error| fault(folder, error))?;
        Ok(Some(Self { folder: folder.clone(), engine, schema: snapshot.schema(), snapshot, state }))
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    pub fn version(&self) -> Version {
        self.snapshot.version()
    }

    pub fn metadata(&self) -> &Metadata {
        self.snapshot.table_configuration().metadata()
    }

    pub fn protocol(&self) -> &Protocol {
        self.snapshot.table_configuration().protocol()
    }

    pub fn properties(&self) -> &TableProperties {
        self.snapshot.table_properties()
    }

    pub fn has_feature(&self, feature: &str) -> bool {
        features::writer_features(self.protocol()).contains(feature)
    }

    pub fn fields(&self) -> impl Iterator<Item = &StructField> {
        self.schema.fields()
    }

    pub fn field(&self, name: &str) -> Option<&StructField> {
        self.schema.field(name)
    }

    /// Fails unless it has these columns and no others, in this order and these types.
    pub fn check_has_just(&self, columns: &[Column]) -> Result<()> {
        let present = self.fields().map(|field| (&field.name, types::from_delta(&field.data_type)));
        if present.ne(columns.iter().map(|column| (&column.name, Some(column.ty.clone())))) {
            return Err(Error::passing(format!("the Delta table {} has other columns than its changes", self.folder)));
        }
        Ok(())
    }

    pub fn mapping_mode(&self) -> ColumnMappingMode {
        self.snapshot.table_configuration().column_mapping_mode()
    }

    /// The highest id that column mapping has ever given out here.
    pub fn max_column_id(&self) -> i64 {
        let in_use = self.fields().filter_map(StructField::column_mapping_id);
        in_use.chain(self.properties().column_mapping_max_column_id).max().unwrap_or(0)
    }

    /// Changes when the table is made anew or its schema changes, and not with its properties.
    pub fn definition_digest(&self) -> Digest {
        let fields = self.fields().map(|field| (&field.name, field.data_type.to_string(), field.nullable));
        Digest::of(&(self.metadata().id(), fields.collect::<Vec<_>>(), self.metadata().partition_columns()))
    }

    /// `None` unless the table has in-commit timestamps.
    pub fn in_commit_timestamp(&self) -> Result<Option<i64>> {
        self.explain(self.snapshot.get_in_commit_timestamp(self.engine.as_ref()))
    }

    /// `None` unless new files must be given row ids.
    pub fn next_row_id(&self) -> Result<Option<i64>> {
        if !self.has_feature(features::ROW_TRACKING) || self.properties().row_tracking_suspended == Some(true) {
            return Ok(None);
        }
        let last = self.explain(self.snapshot.get_row_tracking_high_water_mark(self.engine.as_ref()))?;
        Ok(Some(last.map_or(0, |last| last + 1)))
    }

    /// Each application's latest version.
    pub fn transactions(&self) -> &HashMap<String, i64> {
        &self.state.transactions
    }

    /// The last step of the path of every file that the log still mentions, live or removed.
    pub fn mentioned_files(&self) -> Result<HashSet<String>> {
        let mut names = HashSet::new();
        for line in self.log_lines::<FileLine>(&replay::log_schema(&["add", "remove", "cdc"]))? {
            names.extend(line?.file_names());
        }
        Ok(names)
    }

    /// The same for one commit, or `None` if it has been cleaned out of the log.
    pub fn files_in(&self, version: Version) -> Result<Option<HashSet<String>>> {
        let Some(commit) = self.folder.child(LOG_FOLDER).read(&actions::commit_file_name(version))? else {
            return Ok(None);
        };
        Ok(Some(actions::decode_lines(&commit)?.into_iter().flat_map(FileLine::file_names).collect()))
    }

    /// Whether a later commit that is still in the log restored or overwrote the whole table.
    pub fn was_replaced_after(&self, version: Version) -> Result<bool> {
        let later = (version + 1..=self.version()).rev().map(actions::commit_file_name);
        for commit in self.folder.child(LOG_FOLDER).read_each(later.collect()) {
            let Some(commit) = commit? else { break };
            if actions::decode_lines(&commit)?.iter().any(InfoLine::replaces_table) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn live_files(&self) -> Result<Vec<LiveFile>> {
        self.state.files.iter().map(|add| LiveFile::listed(&self.folder, add.clone())).collect()
    }

    pub fn shape(&self) -> Result<Shape> {
        let stores_partition_columns = self.has_feature(features::STORED_PARTITION_COLUMNS);
        Shape::new(self.fields(), self.metadata().partition_columns(), self.mapping_mode(), stores_partition_columns)
    }

    pub fn commits_since_checkpoint(&self) -> u64 {
        self.version() - self.snapshot.log_segment().checkpoint_version.unwrap_or(0)
    }

    /// Whether `version` is far enough from the last checkpoint. One that failed is due again.
    pub fn is_checkpoint_due(&self, version: Version) -> bool {
        let interval = self.properties().checkpoint_interval.map_or(DEFAULT_CHECKPOINT_INTERVAL, u64::from);
        version - self.snapshot.log_segment().checkpoint_version.unwrap_or(0) >= interval
    }

    /// Whether the commit at `version` redefined a partitioned table, and its checkpoint was never written.
    /// Until one is, some readers parse the removed files' partition values by the new types.
    pub fn owes_checkpoint_for(&self, version: Version) -> Result<bool> {
        #[derive(serde::Deserialize)]
        struct Line {
            #[serde(rename = "metaData")]
            metadata: Option<serde::de::IgnoredAny>,
        }
        let checkpointed = self.version() - self.commits_since_checkpoint();
        if version <= checkpointed || self.metadata().partition_columns().is_empty() {
            return Ok(false);
        }
        let commit = self.folder.child(LOG_FOLDER).read(&actions::commit_file_name(version))?.unwrap_or_default();
        Ok(actions::decode_lines::<Line>(&commit)?.iter().any(|line| line.metadata.is_some()))
    }

    pub fn checkpoint(&self) -> Result<()> {
        let protocol = features::protocol_for_checkpoint(self.protocol())?;
        let root = self.snapshot.table_root().clone();
        let written = TableConfiguration::try_new(self.metadata().clone(), protocol, root, self.version())
            .and_then(|configuration| Snapshot::new(self.snapshot.log_segment().clone(), configuration))
            .and_then(|snapshot| Arc::new(snapshot).checkpoint(self.engine.as_ref(), None));
        self.explain(written).map(drop)
    }

    pub fn log_lines<Line: DeserializeOwned>(&self, schema: &SchemaRef) -> Result<impl Iterator<Item = Result<Line>>> {
        replay::lines(&self.folder, self.engine.as_ref(), self.snapshot.log_segment(), schema)
    }

    fn explain<T>(&self, outcome: KernelResult<T>) -> Result<T> {
        outcome.map_err(|error| fault(&self.folder, error))
    }
}

pub fn engine(folder: &Folder) -> Arc<dyn Engine> {
    let executor = Arc::new(TokioMultiThreadExecutor::new(tokio::runtime::Handle::current()));
    Arc::new(DefaultEngine::builder(folder.client()).with_task_executor(executor).build())
}

fn without_backtrace(error: KernelError) -> KernelError {
    match error {
        KernelError::Backtraced { source, .. } => without_backtrace(*source),
        error => error,
    }
}

pub fn fault(folder: &Folder, error: KernelError) -> Error {
    const DOING: &str = "reading the Delta table";
    match without_backtrace(error) {
        // The kernel does not give this one as its error's source.
        KernelError::ObjectStore(error) => folder.fault(DOING, &error),
        // Someone cleaned the log between its listing and its reading.
        error @ KernelError::FileNotFound(_) => Error::passing(folder.fault(DOING, &error)),
        error => folder.fault(DOING, &error),
    }
}
