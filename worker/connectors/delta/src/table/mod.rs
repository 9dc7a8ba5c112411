//! One version of a table, as its log has it.

mod checkpoint;
mod listing;
mod recent;
mod replay;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use delta_kernel::actions::{Metadata, Protocol};
use delta_kernel::schema::{SchemaRef, StructField};
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::table_properties::TableProperties;
use delta_kernel::{Engine, KernelError, KernelResult, Snapshot, Version};
use delta_kernel_default_engine::DefaultEngine;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use lakeferry_common::ids::Digest;
use lakeferry_common::schema::Column;
use lakeferry_common::{Error, Result};
use lakeferry_storage::Folder;
use serde::de::DeserializeOwned;

use self::recent::Known;
use crate::actions::{self, FileLine, InfoLine};
use crate::live_file::LiveFile;
use crate::names::LOG_FOLDER;
use crate::rows::Shape;
use crate::{features, marker, types};

const DEFAULT_CHECKPOINT_INTERVAL: u64 = 10;
/// For a table that may get a commit every second.
const BUSY_CHECKPOINT_INTERVAL: u64 = 50;
pub const DEFAULT_FILE_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
pub const DEFAULT_LOG_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct Table {
    folder: Folder,
    known: Arc<Known>,
    schema: SchemaRef,
}

impl Table {
    /// The latest version, or `None` if the folder has no log.
    pub fn load(folder: &Folder) -> Result<Option<Self>> {
        let known = recent::latest(folder)?;
        Ok(known.map(|known| Self { folder: folder.clone(), schema: known.configuration.logical_schema(), known }))
    }

    /// The same from a listing of the log, which also shows the checkpoints and clean-ups of others.
    pub fn load_afresh(folder: &Folder) -> Result<Option<Self>> {
        recent::forget(folder);
        Self::load(folder)
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    pub fn version(&self) -> Version {
        self.known.version()
    }

    pub fn metadata(&self) -> &Metadata {
        &self.known.state.metadata
    }

    pub fn protocol(&self) -> &Protocol {
        &self.known.state.protocol
    }

    pub fn properties(&self) -> &TableProperties {
        self.known.configuration.table_properties()
    }

    /// How long other tools' vacuums leave a removed file.
    pub fn file_retention(&self) -> Duration {
        self.properties().deleted_file_retention_duration.unwrap_or(DEFAULT_FILE_RETENTION)
    }

    pub fn takes_changes(&self) -> bool {
        self.transactions().contains_key(marker::TAKES_CHANGES)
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
        self.known.configuration.column_mapping_mode()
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
        if !self.has_feature(features::IN_COMMIT_TIMESTAMP) {
            return Ok(None);
        }
        self.ask(Snapshot::get_in_commit_timestamp)
    }

    /// `None` unless new files must be given row ids.
    pub fn next_row_id(&self) -> Result<Option<i64>> {
        if !self.has_feature(features::ROW_TRACKING) || self.properties().row_tracking_suspended == Some(true) {
            return Ok(None);
        }
        let last = self.ask(Snapshot::get_row_tracking_high_water_mark)?;
        Ok(Some(last.map_or(0, |last| last + 1)))
    }

    /// Each application's latest version.
    pub fn transactions(&self) -> &HashMap<String, i64> {
        &self.known.state.transactions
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
        let events = self.known.state.events;
        if events.replaced > Some(version) {
            return Ok(true);
        }
        let later = (version + 1..events.known_from).rev().map(actions::commit_file_name);
        for commit in self.folder.child(LOG_FOLDER).read_each(later.collect()) {
            let Some(commit) = commit? else { break };
            let lines = actions::decode_lines::<InfoLine>(&commit)?;
            if lines.into_iter().filter_map(|line| line.commit_info).any(|info| info.replaces_table()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn live_files(&self) -> Result<Vec<LiveFile>> {
        self.known.state.files.iter().map(|file| file.live(&self.folder)).collect()
    }

    pub fn rows(&self) -> Result<u64> {
        self.known.state.files.iter().map(|file| file.rows(&self.folder)).sum()
    }

    /// Whether a later version lacks some of this one's files, which a vacuum may then have deleted.
    pub fn has_lost_files(&self) -> bool {
        let Ok(Some(latest)) = Self::load(&self.folder) else { return false };
        let live: HashSet<_> = latest.known.state.files.iter().map(|file| file.identity()).collect();
        self.known.state.files.iter().any(|file| !live.contains(&file.identity()))
    }

    pub fn shape(&self) -> Result<Shape> {
        let stores_partition_columns = self.has_feature(features::STORED_PARTITION_COLUMNS);
        Shape::new(self.fields(), self.metadata().partition_columns(), self.mapping_mode(), stores_partition_columns)
    }

    pub fn commits_since_checkpoint(&self) -> u64 {
        self.version() - self.known.checkpoint_version().unwrap_or(0)
    }

    /// Whether `version` is far enough from the last checkpoint. One that failed is due again.
    pub fn is_checkpoint_due(&self, version: Version) -> bool {
        let default = if self.takes_changes() { BUSY_CHECKPOINT_INTERVAL } else { DEFAULT_CHECKPOINT_INTERVAL };
        let interval = self.properties().checkpoint_interval.map_or(default, u64::from);
        version - self.known.checkpoint_version().unwrap_or(0) >= interval
    }

    /// Whether a partitioned table was redefined at `version` or later, and the checkpoint for that was never
    /// written. Until one is, some readers parse the removed files' partition values by the new types.
    pub fn owes_checkpoint_for(&self, version: Version) -> bool {
        version > self.known.checkpoint_version().unwrap_or(0)
            && self.known.state.events.redefined >= Some(version)
            && !self.metadata().partition_columns().is_empty()
    }

    pub fn log_lines<Line: DeserializeOwned>(&self, schema: &SchemaRef) -> Result<impl Iterator<Item = Result<Line>>> {
        replay::lines(&self.folder, &self.explain(self.known.segment())?, schema)
    }

    fn snapshot(&self, protocol: Protocol) -> KernelResult<Snapshot> {
        let configuration =
            TableConfiguration::try_new(self.metadata().clone(), protocol, self.folder.url().clone(), self.version())?;
        Snapshot::new(self.known.segment()?, configuration)
    }

    /// Asks the kernel, which reads the log for itself.
    fn ask<T>(&self, question: impl FnOnce(&Snapshot, &dyn Engine) -> KernelResult<T>) -> Result<T> {
        let snapshot = self.explain(self.snapshot(self.protocol().clone()))?;
        self.explain(question(&snapshot, engine(&self.folder).as_ref()))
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
    // The log files that were remembered may be the cause.
    recent::forget(folder);
    match without_backtrace(error) {
        // The kernel does not give this one as its error's source.
        KernelError::ObjectStore(error) => folder.fault(DOING, &error),
        // Someone cleaned the log between its listing and its reading.
        error @ KernelError::FileNotFound(_) => Error::passing(folder.fault(DOING, &error)),
        error => folder.fault(DOING, &error),
    }
}
