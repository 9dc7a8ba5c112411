//! Databricks as a [`Target`]: rows are staged as Parquet, and a SQL warehouse loads them.

mod fetch;
mod ledger;
mod load;
mod names;
mod places;
mod reshape;
mod sql;
mod stage;
mod table;
mod writer;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use arrow::array::ArrayRef;
use lakeferry_common::column_names::{match_columns, name_columns};
use lakeferry_common::ids::{BatchNumber, Digest, JobName, RunId};
use lakeferry_common::json::Opaque;
use lakeferry_common::schema::{Column, TableName};
use lakeferry_common::shelf::Shelf;
use lakeferry_common::target::{
    Allowance, Alteration, Batch, Change, Commit, Existing, Named, Prepared, Stage, StageSlot, TableSettings, Target,
    TargetConfig, TargetTable, Write,
};
use lakeferry_common::{Cancel, Error, Result, lock};
use lakeferry_storage::{Folder, OWN_FOLDER, RunNote};

use self::ledger::{Ledger, Record};
use self::names::FullName;
use self::places::Places;
use self::sql::Sides;
use self::stage::{Files, Staging};
use self::table::Table;
use self::writer::{KnownTables, Writer};
use crate::api::Workspace;
use crate::catalog::Catalog;

pub struct Warehouse {
    workspace: Arc<Workspace>,
    config: TargetConfig,
    places: Mutex<Option<Arc<Places>>>,
    known: KnownTables,
    /// A run has begun, so this may write: it is no plan.
    is_running: AtomicBool,
    /// For the calls that are given none.
    never: Cancel,
}

impl Warehouse {
    pub fn open(config: TargetConfig) -> Result<Self> {
        let (places, known, is_running, never) = Default::default();
        Ok(Self { workspace: Workspace::open(config.location.clone())?, config, places, known, is_running, never })
    }

    fn places(&self) -> Result<Arc<Places>> {
        let mut places = lock(&self.places);
        let found = match places.take() {
            Some(found) => found,
            None => Arc::new(Places::find(&self.workspace, &self.config, &self.never)?),
        };
        Ok(places.insert(found).clone())
    }

    fn made_places(&self) -> Result<Arc<Places>> {
        let places = self.places()?;
        let _one_at_a_time = lock(&self.places);
        if !self.is_running.load(Ordering::Relaxed) {
            places.make(&self.workspace, &self.config, &self.never)?;
            self.is_running.store(true, Ordering::Relaxed);
        }
        Ok(places)
    }

    fn own_folder(&self, root: &Folder) -> Folder {
        root.child(OWN_FOLDER).child(self.config.job.as_str())
    }

    /// It has read the ledger, and not yet asked the warehouse.
    fn writer<'a>(&'a self, asked: &'a TableName, cancel: &'a Cancel) -> Result<Writer<'a>> {
        let (name, folder) = self.stage_of(asked)?;
        let records =
            self.own_folder(&self.places()?.records).child("tables").child(&format!("{:016x}", name.digest().0));
        let TargetConfig { job, warehouse: settings, .. } = &self.config;
        let ledger = Ledger::read(records)?;
        Ok(Writer {
            workspace: &self.workspace,
            job,
            settings,
            cancel,
            asked,
            name,
            folder,
            ledger,
            table: None,
            known: &self.known,
        })
    }

    fn recovered<'a>(&'a self, asked: &'a TableName, cancel: &'a Cancel) -> Result<Writer<'a>> {
        let mut writer = self.writer(asked, cancel)?;
        writer.look()?;
        writer.recover()?;
        Ok(writer)
    }

    /// Spark passes over folders whose names start with an underscore.
    fn stage_of(&self, table: &TableName) -> Result<(FullName, Folder)> {
        let places = self.places()?;
        let name = FullName::new(&places.catalog, table);
        let folder =
            places.stage.child("staged").child(&format!("{:016x}", Digest::of(&(&self.config.job, name.digest())).0));
        Ok((name, folder))
    }

    /// Deletes the staged files that `is_unwanted`, given the last batch, unless a statement may yet read them.
    fn clean(&self, table: &TableName, is_unwanted: impl Fn(BatchNumber, (BatchNumber, RunId)) -> bool) -> Result<()> {
        // Listed first, so that the ledger is no older than the files.
        let (_, folder) = self.stage_of(table)?;
        let mut files = folder.list()?;
        if !files.is_empty() {
            let state = self.writer(table, &self.never)?.ledger.state;
            let last = state.done.map(|done| done.marker.batch).unwrap_or_default();
            let is_needed = |name: &String| state.pending.iter().any(|it| it.gate == *name || it.files.contains(name));
            files.retain(|file| {
                !is_needed(&file.name) && stage::origin(&file.name).is_some_and(|it| is_unwanted(last, it))
            });
            stage::delete(&folder, state.spent.iter().filter(|gate| files.iter().any(|file| file.name == **gate)))?;
            folder.delete(files)?;
        }
        Ok(())
    }

    fn show(&self, table: &TargetTable) -> Result<String> {
        let (name, folder) = self.stage_of(&table.name)?;
        let files = Files { names: vec!["ROWS.parquet".to_owned()], ..Files::default() };
        let definition = load::new_definition(&name, self.config.warehouse.external_location.as_deref(), table)?;
        let create = definition.show(&name, &table.columns, &load::key_of(table, &files));
        let (columns, folder) = (&table.columns, folder.to_string());
        let sides = Sides {
            name: &name,
            table: Some(&Table::planned(&name)),
            columns,
            folder,
            gate: "GATE.parquet",
            files: &files,
        };
        Ok(format!("{create};\n{}", load::statements(&sides, &table.layout.get()?)?.publish))
    }
}

impl Target for Warehouse {
    fn locate(&self, table: &TableName) -> String {
        let catalog = self.workspace.named_catalog();
        let name = FullName::new(catalog.unwrap_or_default(), table);
        Vec::from_iter(catalog.into_iter().chain([&*name.schema, &name.table])).join(".")
    }

    fn inspect(&self, table: &TableName) -> Result<Option<Existing>> {
        self.recovered(table, &self.never)?.existing()
    }

    fn key(&self, table: &TableName) -> Result<Vec<String>> {
        let FullName { catalog, schema, table } = FullName::new(&self.places()?.catalog, table);
        let (catalog, stored) =
            (Catalog { workspace: self.workspace.clone(), name: catalog }, TableName::new(schema, table));
        Ok(catalog.keys(std::slice::from_ref(&stored), &self.never)?.remove(&stored).unwrap_or_default())
    }

    fn prepare(
        &self,
        name: &TableName,
        columns: &[Column],
        write: &Write,
        settings: &TableSettings,
    ) -> Result<Prepared> {
        sql::definition::properties(settings)?;
        let mut writer = self.writer(name, &self.never)?;
        writer.look()?;
        if self.is_running.load(Ordering::Relaxed) {
            writer.recover()?;
        }
        if writer.table.is_none() && self.config.warehouse.create_tables == Some(false) {
            return Err(Error::failed(format!(
                "{} does not exist, and --create-tables is false: `plan` shows its definition",
                writer.name
            )));
        }
        let columns: &Vec<_> =
            &columns.iter().map(|it| Column::new(names::without_variables(&it.name), it.ty.clone())).collect();
        let kept = writer.table.as_ref().filter(|_| !matches!(write, Write::Replace | Write::Change));
        let names = match &writer.table {
            // An overwrite can then keep the table's definition.
            Some(table)
                if *write != Write::Change
                    && (kept.is_some() || self.config.warehouse.create_tables == Some(false)) =>
            {
                match_columns(columns, table.names())
            }
            _ => name_columns(columns),
        };
        let partition_by: Vec<_> = settings.partition_by.iter().map(|place| names[*place].clone()).collect();
        if kept.is_some_and(|table| !partition_by.is_empty() && table.partition_by != partition_by) {
            return Err(Error::usage(
                "--partition-by is not how the table is partitioned: only --mode overwrite changes that",
            ));
        }
        Ok(Prepared { names, layout: Opaque::new(write), existing: writer.existing()? })
    }

    fn ddl(&self, table: &TargetTable) -> String {
        self.show(table).unwrap_or_else(|error| format!("-- {error}"))
    }

    fn stage(&self, table: &TargetTable, slot: &StageSlot, memory: usize) -> Result<Box<dyn Stage>> {
        Ok(Box::new(Staging { folder: self.stage_of(&table.name)?.1, batch: slot.batch, run: slot.run }.open(memory)))
    }

    fn commit(&self, batch: &Batch, allowance: Allowance<'_>) -> Result<Commit> {
        self.recovered(&batch.table.name, allowance.cancel)?.commit(batch, None, allowance.memory)
    }

    fn change(&self, batch: &Batch, change: Change<'_>, allowance: Allowance<'_>) -> Result<Commit> {
        self.recovered(&batch.table.name, allowance.cancel)?.commit(batch, Some(change), allowance.memory)
    }

    fn alter(&self, alteration: &Alteration, allowance: Allowance<'_>) -> Result<Commit> {
        self.recovered(&alteration.table, allowance.cancel)?.alter(alteration, allowance.memory)
    }

    fn fetch(
        &self,
        table: &TargetTable,
        wanted: Option<Named<'_>>,
        allowance: Allowance<'_>,
        sink: &mut (dyn FnMut(Vec<ArrayRef>) -> Result<()> + Send),
    ) -> Result<()> {
        let mut writer = self.writer(&table.name, allowance.cancel)?;
        writer.table = Some(Table::planned(&writer.name));
        writer.fetch(&table.columns, wanted, allowance.memory, sink)
    }

    fn shelf(&self, name: &str) -> Result<Arc<dyn Shelf>> {
        Ok(Arc::new(self.own_folder(&self.made_places()?.stage).child(name)))
    }

    /// Databricks compacts its own tables.
    fn maintain(&self, _: &TableName, _: Allowance<'_>) -> Result<()> {
        Ok(())
    }

    fn sweep(&self, table: &TableName) -> Result<()> {
        self.clean(table, |last, (batch, _)| batch <= last)
    }

    fn discard(&self, table: &TableName, run: Option<RunId>) -> Result<()> {
        if run.is_none() {
            let mut writer = self.writer(table, &self.never)?;
            if let Some(intent) = writer.ledger.state.pending.clone() {
                writer.settle(&intent, writer.ledger.state.done.clone().map(Record::without_position))?;
            }
        }
        self.clean(table, |last, (batch, by)| batch > last && run.is_none_or(|run| run == by))
    }

    fn begin_run(&self, run: RunId, source: Digest, ended: Option<RunId>) -> Result<RunId> {
        RunNote::new(&self.made_places()?.records, &self.config.job).begin(run, source, ended)
    }

    fn end_run(&self) -> Result<()> {
        RunNote::new(&self.places()?.records, &self.config.job).end()
    }

    fn jobs(&self, _: &[TableName]) -> Result<Vec<JobName>> {
        let places = self.places()?;
        let jobs = [&places.records, &places.stage].map(|root| RunNote::new(root, &self.config.job).jobs());
        Ok(jobs.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }
}
