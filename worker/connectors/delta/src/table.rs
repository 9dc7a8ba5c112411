//! Reads one version of a table, through the kernel.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use delta_kernel::actions::{Metadata, Protocol};
use delta_kernel::engine::arrow_utils::to_json_bytes;
use delta_kernel::schema::{DataType, SchemaRef, StructField, StructType};
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::table_properties::TableProperties;
use delta_kernel::{Engine, FilteredEngineData, KernelError, KernelResult, Snapshot, SnapshotRef, Version};
use delta_kernel_default_engine::DefaultEngine;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use lakeferry_common::ids::Digest;
use lakeferry_common::{Error, Result};
use lakeferry_storage::Folder;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::actions::{self, Add, DeletionVector, FileChange, FileLine, PartitionValues, RowIds, Txn};
use crate::features;
use crate::live_file::LiveFile;
use crate::names::LOG_FOLDER;
use crate::rows::Shape;

const DEFAULT_CHECKPOINT_INTERVAL: u64 = 10;

static TXN_SCHEMA: LazyLock<SchemaRef> =
    LazyLock::new(|| log_schema(&["txn"], &[("appId", DataType::STRING), ("version", DataType::LONG)]));
static PATH_SCHEMA: LazyLock<SchemaRef> =
    LazyLock::new(|| log_schema(&["add", "remove"], &[("path", DataType::STRING)]));

pub struct Table {
    folder: Folder,
    engine: Arc<dyn Engine>,
    snapshot: SnapshotRef,
    schema: SchemaRef,
}

impl Table {
    /// The latest version, or `None` if the folder has no log.
    pub fn load(folder: &Folder) -> Result<Option<Self>> {
        // The kernel takes a missing directory for a mistake.
        if folder.child(LOG_FOLDER).is_absent()? {
            return Ok(None);
        }
        let engine = engine(folder);
        match Snapshot::builder_for(folder.url()).build(engine.as_ref()).map_err(without_backtrace) {
            Ok(snapshot) => Ok(Some(Self { folder: folder.clone(), engine, schema: snapshot.schema(), snapshot })),
            Err(KernelError::EmptyLog) => Ok(None),
            Err(error) => Err(fault(folder, error)),
        }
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
        Digest::of(&(self.metadata().id(), fields.collect::<Vec<_>>()))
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

    /// Newest first. The log is read only as far as the iterator is.
    pub fn transactions(&self) -> Result<impl Iterator<Item = Result<Txn>>> {
        #[derive(Deserialize)]
        struct Line {
            txn: Option<Txn>,
        }
        Ok(self.log_lines::<Line>(&TXN_SCHEMA)?.filter_map(|line| line.map(|line| line.txn).transpose()))
    }

    /// The last step of the path of every file that the log still mentions, live or removed.
    pub fn mentioned_files(&self) -> Result<HashSet<String>> {
        let changes =
            self.log_lines::<FileLine>(&PATH_SCHEMA)?.filter_map(|line| line.map(FileLine::change).transpose());
        changes.map(|change| Ok(change?.path.rsplit('/').next().unwrap_or_default().to_owned())).collect()
    }

    /// What one commit added and removed, or `None` if it has been cleaned out of the log.
    pub fn changes_in(&self, version: Version) -> Result<Option<Vec<FileChange>>> {
        let Some(commit) = self.folder.child(LOG_FOLDER).read(&actions::commit_file_name(version))? else {
            return Ok(None);
        };
        Ok(Some(actions::decode_lines(&commit)?.into_iter().filter_map(FileLine::change).collect()))
    }

    /// Whether a later commit that is still in the log added or removed rows.
    pub fn rows_changed_after(&self, version: Version) -> Result<bool> {
        for later in (version + 1..=self.version()).rev() {
            let Some(changes) = self.changes_in(later)? else { break };
            if changes.iter().any(|change| change.data_change) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn live_files(&self) -> Result<Vec<LiveFile>> {
        let scan = self.explain(self.snapshot.clone().scan_builder().without_row_transforms().build())?;
        let mut files = Vec::new();
        for batch in self.explain(scan.scan_metadata(self.engine.as_ref()))? {
            for row in self.decode::<ScanRow>(batch.map(|batch| batch.scan_files))? {
                let add = Add {
                    path: row.path,
                    partition_values: row.file_constant_values.partition_values,
                    size: row.size,
                    modification_time: 0,
                    data_change: true,
                    stats: row.stats,
                    deletion_vector: row.deletion_vector,
                    row_ids: row.file_constant_values.row_ids,
                    clustering_provider: None,
                    tags: None,
                };
                files.push(LiveFile::listed(&self.folder, add)?);
            }
        }
        Ok(files)
    }

    pub fn shape(&self) -> Result<Shape> {
        let stores_partition_columns = self.has_feature(features::STORED_PARTITION_COLUMNS);
        Shape::new(self.fields(), self.metadata().partition_columns(), self.mapping_mode(), stores_partition_columns)
    }

    /// Whether `version` is far enough from the last checkpoint. One that failed is due again.
    pub fn is_checkpoint_due(&self, version: Version) -> bool {
        let interval = self.properties().checkpoint_interval.map_or(DEFAULT_CHECKPOINT_INTERVAL, u64::from);
        version - self.snapshot.log_segment().checkpoint_version.unwrap_or(0) >= interval
    }

    pub fn checkpoint(&self) -> Result<()> {
        let protocol = features::protocol_for_checkpoint(self.protocol())?;
        let root = self.snapshot.table_root().clone();
        let written = TableConfiguration::try_new(self.metadata().clone(), protocol, root, self.version())
            .and_then(|configuration| Snapshot::new(self.snapshot.log_segment().clone(), configuration))
            .and_then(|snapshot| Arc::new(snapshot).checkpoint(self.engine.as_ref(), None));
        self.explain(written).map(drop)
    }

    fn log_lines<Line: DeserializeOwned>(&self, schema: &SchemaRef) -> Result<impl Iterator<Item = Result<Line>>> {
        let batches = self.explain(self.snapshot.log_segment().read_actions(self.engine.as_ref(), schema.clone()))?;
        Ok(batches.flat_map(|batch| {
            match self.decode(batch.map(|batch| FilteredEngineData::with_all_rows_selected(batch.actions))) {
                Ok(lines) => lines.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }
        }))
    }

    /// Going through JSON lets one set of types read commits and checkpoints alike.
    fn decode<Row: DeserializeOwned>(&self, rows: KernelResult<FilteredEngineData>) -> Result<Vec<Row>> {
        actions::decode_lines(&self.explain(to_json_bytes(std::iter::once(rows)))?)
    }

    fn explain<T>(&self, outcome: KernelResult<T>) -> Result<T> {
        outcome.map_err(|error| fault(&self.folder, error))
    }
}

/// A row of the kernel's list of live files.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScanRow {
    path: String,
    size: u64,
    stats: Option<String>,
    deletion_vector: Option<DeletionVector>,
    #[serde(default)]
    file_constant_values: Constants,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Constants {
    #[serde(default)]
    partition_values: PartitionValues,
    #[serde(flatten)]
    row_ids: RowIds,
}

pub fn engine(folder: &Folder) -> Arc<dyn Engine> {
    let executor = Arc::new(TokioMultiThreadExecutor::new(tokio::runtime::Handle::current()));
    Arc::new(DefaultEngine::builder(folder.client()).with_task_executor(executor).build())
}

fn log_schema(actions: &[&str], fields: &[(&str, DataType)]) -> SchemaRef {
    let fields =
        StructType::new_unchecked(fields.iter().map(|(name, kind)| StructField::nullable(*name, kind.clone())));
    Arc::new(StructType::new_unchecked(actions.iter().map(|action| StructField::nullable(*action, fields.clone()))))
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
