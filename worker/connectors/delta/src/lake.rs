//! The [`Target`] itself: finds each table's folder and hands the work on.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use arrow::array::ArrayRef;
use delta_kernel::Version;
use lakeferry_common::column_names::{match_columns, name_columns};
use lakeferry_common::ids::{Digest, JobName, RunId};
use lakeferry_common::json::Opaque;
use lakeferry_common::schema::{Column, TableName};
use lakeferry_common::shelf::Shelf;
use lakeferry_common::source::Resolve;
use lakeferry_common::target::{
    Allowance, Alteration, Batch, Change, Commit, Existing, Named, Prepared, Stage, StageSlot, TableSettings, Target,
    TargetConfig, TargetTable, Write,
};
use lakeferry_common::{Error, Result, lock};
use lakeferry_storage::{Folder, OWN_FOLDER, RunNote};
use percent_encoding::percent_decode_str;

use crate::cleanup::{self, Committed};
use crate::commit::{Request, Work};
use crate::definition::properties;
use crate::layout::Layout;
use crate::marker::Record;
use crate::stage::DeltaStage;
use crate::table::Table;
use crate::{features, fetch, marker, names, types};

pub struct Lake {
    job: JobName,
    location: Resolve,
    /// The location as it last resolved, and the root opened from it.
    opened: Mutex<(String, Folder)>,
    /// Each table's last commit, if it was made here and not yet swept after.
    unswept: Mutex<HashMap<TableName, Committed>>,
    /// The version that the caller plans each table's next commit on: what `inspect` last showed, or else `prepare`.
    seen: Mutex<HashMap<TableName, Version>>,
}

impl Lake {
    pub fn open(TargetConfig { location, job, warehouse, .. }: TargetConfig) -> Result<Self> {
        if let Some(option) = warehouse.first_given() {
            return Err(Error::usage(format!("{option} is for a SQL warehouse, and this target is a lake")));
        }
        let resolved = location()?;
        let root = open_root(&resolved)?;
        Ok(Self {
            job,
            location,
            opened: Mutex::new((resolved, root)),
            unswept: Mutex::default(),
            seen: Mutex::default(),
        })
    }

    /// Keeps its connections until a secret in the location changes.
    fn root(&self) -> Result<Folder> {
        let resolved = (self.location)()?;
        let mut opened = lock(&self.opened);
        if opened.0 != resolved {
            let root = open_root(&resolved)?;
            *opened = (resolved, root);
        }
        Ok(opened.1.clone())
    }

    fn folder(&self, table: &TableName) -> Result<Folder> {
        Ok(names::table_folder(&self.root()?, table))
    }

    fn publish(&self, table: &TableName, work: Work<'_>, allowance: Allowance<'_>) -> Result<Commit> {
        let seen = lock(&self.seen).get(table).copied();
        let outcome = Request { folder: &self.folder(table)?, job: &self.job, work, seen, allowance }.commit()?;
        if matches!(outcome.commit, Commit::Done { .. } | Commit::Conflict) {
            lock(&self.seen).remove(table);
        }
        if let Some(committed) = outcome.wrote {
            lock(&self.unswept).insert(table.clone(), committed);
        }
        Ok(outcome.commit)
    }

    fn run_note(&self) -> Result<RunNote<'_>> {
        Ok(RunNote::new(&self.root()?, &self.job))
    }
}

impl Target for Lake {
    fn locate(&self, table: &TableName) -> String {
        names::table_folder(&lock(&self.opened).1, table).to_string()
    }

    fn inspect(&self, name: &TableName) -> Result<Option<Existing>> {
        let Some(table) = Table::load(&self.folder(name)?)? else { return Ok(None) };
        lock(&self.seen).insert(name.clone(), table.version());
        let record = marker::read(&table, &self.job)?.map(|record| record.still_true_of(&table)).transpose()?;
        describe(&table, record).map(Some)
    }

    #[tracing::instrument(level = "debug", name = "delta.prepare", skip_all, fields(table = %name))]
    fn prepare(
        &self,
        name: &TableName,
        columns: &[Column],
        write: &Write,
        settings: &TableSettings,
    ) -> Result<Prepared> {
        let table = Table::load(&self.folder(name)?)?;
        let table = table.as_ref();
        if let Some(table) = table.filter(|_| *write == Write::Change) {
            lock(&self.seen).entry(name.clone()).or_insert(table.version());
        }
        table.map_or(Ok(()), |table| features::check_writable(table, write))?;
        let record = table.map_or(Ok(None), |table| marker::read(table, &self.job))?;
        let record = record.zip(table).map(|(record, table)| record.still_true_of(table)).transpose()?;
        let names = match table.filter(|_| !matches!(write, Write::Replace | Write::Change)) {
            Some(table) => match_columns(columns, table.fields().map(|field| field.name.as_str())),
            None => name_columns(columns),
        };
        let named: Vec<_> = names.iter().zip(columns).map(|(name, from)| Column::new(name, from.ty.clone())).collect();
        let layout = Layout::plan(&named, table, write, settings, record.as_ref())?;
        // So that a property is refused before any row is read.
        properties::wanted(table, settings)?;
        let existing = table.map(|table| describe(table, record)).transpose()?;
        Ok(Prepared { names, layout: Opaque::new(&layout), existing })
    }

    fn ddl(&self, table: &TargetTable) -> String {
        let layout = table.layout.get::<Layout>().ok();
        let mut properties = BTreeMap::from_iter(properties::wanted(None, &table.settings).unwrap_or_default());
        if layout.as_ref().is_some_and(Layout::is_mapped) {
            properties.insert(properties::MAPPING_MODE.to_owned(), "name".to_owned());
        }
        let partition_by = layout.map(|layout| layout.partition_by).unwrap_or_default();
        types::ddl(&self.locate(&table.name), &table.columns, &partition_by, &properties)
    }

    fn stage(&self, table: &TargetTable, slot: &StageSlot, memory: usize) -> Result<Box<dyn Stage>> {
        Ok(Box::new(DeltaStage::new(self.folder(&table.name)?, &self.job, table, *slot, memory)?))
    }

    #[tracing::instrument(level = "debug", name = "delta.commit", skip_all, fields(table = %batch.table.name))]
    fn commit(&self, batch: &Batch, allowance: Allowance<'_>) -> Result<Commit> {
        self.publish(&batch.table.name, Work::Batch(batch), allowance)
    }

    #[tracing::instrument(level = "debug", name = "delta.change", skip_all, fields(table = %batch.table.name))]
    fn change(&self, batch: &Batch, change: Change<'_>, allowance: Allowance<'_>) -> Result<Commit> {
        self.publish(&batch.table.name, Work::Change(batch, change), allowance)
    }

    #[tracing::instrument(level = "debug", name = "delta.alter", skip_all, fields(table = %alteration.table))]
    fn alter(&self, alteration: &Alteration, allowance: Allowance<'_>) -> Result<Commit> {
        self.publish(&alteration.table, Work::Alter(alteration), allowance)
    }

    #[tracing::instrument(level = "debug", name = "delta.fetch", skip_all, fields(table = %table.name))]
    fn fetch(
        &self,
        table: &TargetTable,
        wanted: Option<Named<'_>>,
        allowance: Allowance<'_>,
        sink: &mut (dyn FnMut(Vec<ArrayRef>) -> Result<()> + Send),
    ) -> Result<()> {
        fetch::fetch(&self.folder(&table.name)?, table, wanted, allowance, sink)
    }

    fn shelf(&self, name: &str) -> Result<Arc<dyn Shelf>> {
        Ok(Arc::new(self.root()?.child(OWN_FOLDER).child(self.job.as_str()).child(name)))
    }

    fn maintain(&self, table: &TableName, allowance: Allowance<'_>) -> Result<()> {
        crate::upkeep::maintain(&self.folder(table)?, allowance)
    }

    fn sweep(&self, table: &TableName) -> Result<()> {
        let committed = lock(&self.unswept).remove(table);
        cleanup::sweep(&self.folder(table)?, &self.job, committed)
    }

    fn discard(&self, table: &TableName, run: Option<RunId>) -> Result<()> {
        let root = self.root()?;
        cleanup::discard(&names::table_folder(&root, table), &self.job, run)?;
        names::schema_folder(&root, table).remove_if_empty();
        Ok(())
    }

    fn begin_run(&self, run: RunId, source: Digest, ended: Option<RunId>) -> Result<RunId> {
        self.run_note()?.begin(run, source, ended)
    }

    fn end_run(&self) -> Result<()> {
        self.run_note()?.end()
    }

    fn jobs(&self, tables: &[TableName]) -> Result<Vec<JobName>> {
        let mut jobs = self.run_note()?.jobs()?;
        for table in tables {
            if jobs.contains(&self.job) {
                break;
            } else if let Some(table) = Table::load(&self.folder(table)?)? {
                jobs.extend(marker::jobs(&table)?);
            }
        }
        Ok(jobs)
    }
}

fn describe(table: &Table, record: Option<Record>) -> Result<Existing> {
    let counted = record.as_ref().filter(|record| record.version == table.version()).map(|record| record.total);
    Ok(Existing {
        marker: record.as_ref().map(|record| record.marker),
        position: record.and_then(|record| record.position),
        columns: table.fields().map(|field| (field.name.clone(), types::from_delta(&field.data_type))).collect(),
        rows: counted.map_or_else(|| table.rows(), Ok)?,
        version: Some(table.version()),
    })
}

pub fn open_root(location: &str) -> Result<Folder> {
    let root = Folder::open(location)?;
    // The kernel, which other readers use too, turns listed paths into URLs without escaping them.
    let shown = root.to_string();
    if shown.contains('\\') || percent_decode_str(&shown).ne(shown.bytes()) {
        return Err(Error::usage(format!(
            "Delta readers would misread the path {shown}: choose one without a backslash or a '%' before two \
             hex digits"
        )));
    }
    Ok(root)
}
