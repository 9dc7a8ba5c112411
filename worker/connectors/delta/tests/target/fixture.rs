//! A lake in a temporary directory, with one table to write and read.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use delta_kernel::Snapshot;
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::table_changes::TableChanges;
use delta_kernel_default_engine::DefaultEngine;
use lakeferry_common::batches::Spill;
use lakeferry_common::ids::{BatchId, BatchNumber, Epoch, RunId};
use lakeferry_common::json::Opaque;
use lakeferry_common::schema::{Column, TableName, arrow_schema};
use lakeferry_common::target::{
    Allowance, Alteration, Batch, Change, Commit, Existing, Marker, Named, Origin, StageSlot, TableSettings, Target,
    TargetConfig, TargetTable, Write,
};
use lakeferry_common::{Cancel, Result};
use lakeferry_storage::Folder;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::{EnterGuard, Runtime};

pub const APPEND: Write = Write::Append { reread: None };
pub const RUN: RunId = RunId(7);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn enter_runtime() -> EnterGuard<'static> {
    RUNTIME.enter()
}

pub fn open(root: &Path, job: &str) -> Result<Arc<dyn Target>> {
    let location = root.to_str().unwrap().to_owned();
    let (location, job) = (Arc::new(move || Ok(location.clone())), job.parse().unwrap());
    lakeferry_delta::open(TargetConfig { location, job, warehouse: Default::default(), stage: None })
}

/// From `"name type"` pairs, the name ending at the last space.
pub fn columns(specs: &[&str]) -> Vec<Column> {
    let parts = specs.iter().map(|spec| spec.rsplit_once(' ').unwrap());
    parts.map(|(name, column_type)| Column::new(name, column_type.parse().unwrap())).collect()
}

pub fn done(version: u64, inserted: u64, deleted: u64, rows: u64) -> Commit {
    Commit::Done { version: Some(version), inserted, updated: 0, deleted, rows }
}

#[derive(Clone)]
pub struct Lake {
    pub target: Arc<dyn Target>,
    pub name: TableName,
    pub root: PathBuf,
    pub settings: TableSettings,
    pub memory: usize,
    _directory: Arc<TempDir>,
}

impl Lake {
    /// Also puts this thread in the runtime's context, for good.
    pub fn new() -> Self {
        std::mem::forget(enter_runtime());
        let directory = TempDir::new().unwrap();
        let root = directory.path().join("a lake #1");
        let name = TableName::new("public", "Odd Name.v2");
        Self {
            target: open(&root, "job").unwrap(),
            name,
            root,
            settings: TableSettings::default(),
            memory: 32 << 20,
            _directory: Arc::new(directory),
        }
    }

    /// The same lake, as another process or another job sees it.
    pub fn as_job(&self, job: &str) -> Self {
        Self { target: open(&self.root, job).unwrap(), ..self.clone() }
    }

    pub fn path(&self) -> PathBuf {
        self.target.locate(&self.name).into()
    }

    pub fn existing(&self) -> Option<Existing> {
        self.target
            .prepare(&self.name, &columns(&["id bigint"]), &Write::Replace, &TableSettings::default())
            .unwrap()
            .existing
    }

    /// The job's next batch, with no files yet.
    pub fn plan(&self, write: Write, columns: &[Column]) -> Result<Batch> {
        let prepared = self.target.prepare(&self.name, columns, &write, &self.settings)?;
        let columns = prepared.names.iter().zip(columns).map(|(name, column)| Column::new(name, column.ty.clone()));
        let previous = prepared.existing.and_then(|existing| existing.marker);
        let batch = previous.map_or(BatchNumber(1), |marker| marker.batch.next());
        Ok(Batch {
            table: TargetTable {
                name: self.name.clone(),
                columns: columns.collect(),
                settings: self.settings.clone(),
                layout: prepared.layout,
            },
            write,
            previous,
            marker: Marker { batch, id: BatchId::random(), run: RUN, rows: 0, owned: true, sample: false },
            position: None,
            files: Vec::new(),
        })
    }

    /// Stages one more file for the batch.
    pub fn stage(&self, batch: &mut Batch, values: Vec<ArrayRef>) -> Result<()> {
        let slot = StageSlot { run: batch.marker.run, batch: batch.marker.batch, epoch: Epoch(1) };
        let mut stage = self.target.stage(&batch.table, &slot, 8 << 20)?;
        stage.write(RecordBatch::try_new(arrow_schema(&batch.table.columns), values).unwrap())?;
        batch.files.extend(stage.finish()?);
        batch.marker.rows = batch.files.iter().map(|file| file.rows).sum();
        Ok(())
    }

    /// The next batch of a table whose one column is `id`.
    pub fn staged(&self, write: Write, ids: &[i64]) -> Batch {
        let mut batch = self.plan(write, &columns(&["id bigint"])).unwrap();
        self.stage(&mut batch, vec![bigints(ids)]).unwrap();
        batch
    }

    pub fn commit(&self, batch: &Batch) -> Commit {
        self.try_commit(batch).unwrap()
    }

    pub fn try_commit(&self, batch: &Batch) -> Result<Commit> {
        self.target.commit(batch, self.allowance())
    }

    pub fn write(&self, write: Write, ids: &[i64]) -> Commit {
        self.commit(&self.staged(write, ids))
    }

    /// Commits the staged rows and `deletes` as a change by the columns `by`, with a new position.
    pub fn change(
        &self,
        batch: &Batch,
        by: &[usize],
        deletes: Vec<ArrayRef>,
        adjust: impl FnOnce(&mut Change<'_>),
    ) -> Commit {
        let values = self.spill(deletes);
        let deletes = Named { columns: by, values: &values };
        let mut change = Change { deletes, is_keyed: true, must_update: None, must_delete: false };
        adjust(&mut change);
        let batch = Batch { position: Some(Opaque::new(&json!({"lsn": batch.marker.batch}))), ..batch.clone() };
        self.target.change(&batch, change, self.allowance()).unwrap()
    }

    pub fn alter(&self, columns: Vec<(Column, Origin)>) -> Result<Commit> {
        let next = self.plan(Write::Change, &Vec::from_iter(columns.iter().map(|(column, _)| column.clone())))?;
        let alteration = Alteration {
            table: self.name.clone(),
            columns: next.table.columns.into_iter().zip(columns.into_iter().map(|(_, origin)| origin)).collect(),
            previous: next.previous.unwrap(),
            marker: next.marker,
            position: Opaque::new(&"altered"),
        };
        self.target.alter(&alteration, self.allowance())
    }

    pub fn spill(&self, values: Vec<ArrayRef>) -> Spill {
        let mut spill = Spill::new(self.memory);
        spill.push(values).unwrap();
        spill
    }

    pub fn allowance(&self) -> Allowance<'static> {
        static NEVER: LazyLock<Cancel> = LazyLock::new(Cancel::default);
        Allowance { memory: self.memory, cancel: &NEVER }
    }

    pub fn folder(&self) -> Folder {
        Folder::open(self.path().to_str().unwrap()).unwrap()
    }

    /// The table as the kernel reads it.
    pub fn scan(&self) -> Vec<RecordBatch> {
        let engine = Arc::new(DefaultEngine::builder(self.folder().client()).build());
        let snapshot = Snapshot::builder_for(self.folder().url()).build(engine.as_ref()).unwrap();
        let batches = snapshot.scan_builder().build().unwrap().execute(engine).unwrap();
        batches.map(|batch| batch.try_into_record_batch().unwrap()).collect()
    }

    /// The change feed of one commit, likewise.
    pub fn feed(&self, version: u64) -> Vec<RecordBatch> {
        let engine = Arc::new(DefaultEngine::builder(self.folder().client()).build());
        let changes = TableChanges::try_new(self.folder().url().clone(), engine.as_ref(), version, Some(version));
        let batches = changes.unwrap().into_scan_builder().build().unwrap().execute(engine).unwrap();
        batches.map(|batch| batch.try_into_record_batch().unwrap()).collect()
    }

    /// The first column of the table, sorted.
    pub fn ids(&self) -> Vec<i64> {
        let ids = |batch: &RecordBatch| batch.column(0).as_primitive::<Int64Type>().values().to_vec();
        let mut ids: Vec<_> = self.scan().iter().flat_map(ids).collect();
        ids.sort();
        ids
    }

    pub fn commit_path(&self, version: u64) -> PathBuf {
        self.path().join(format!("_delta_log/{version:020}.json"))
    }

    /// The actions of one kind in one commit.
    pub fn actions(&self, version: u64, kind: &str) -> Vec<Value> {
        let commit = std::fs::read_to_string(self.commit_path(version)).unwrap();
        commit.lines().filter_map(|line| serde_json::from_str::<Value>(line).unwrap().get(kind).cloned()).collect()
    }

    /// Commits as another tool would.
    pub fn foreign_commit(&self, version: u64, actions: &[Value]) {
        std::fs::create_dir_all(self.path().join("_delta_log")).unwrap();
        let lines: Vec<_> = actions.iter().map(Value::to_string).collect();
        std::fs::write(self.commit_path(version), lines.join("\n")).unwrap();
    }

    /// The names of the files beside the log, sorted.
    pub fn data_files(&self) -> Vec<String> {
        names_in(&self.path()).into_iter().filter(|name| name != "_delta_log").collect()
    }
}

pub fn names_in(directory: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(directory).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

pub fn bigints(values: &[i64]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}
