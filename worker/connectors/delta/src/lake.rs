//! The [`Target`] itself: finds each table's folder and hands the work on.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lakeferry_common::ids::{Digest, JobName, RunId};
use lakeferry_common::json::Opaque;
use lakeferry_common::schema::{Column, TableName};
use lakeferry_common::source::Resolve;
use lakeferry_common::target::{
    Allowance, Batch, Commit, Existing, Prepared, Stage, StageSlot, TableSettings, Target, TargetConfig, TargetTable,
    Write,
};
use lakeferry_common::{Error, Result};
use lakeferry_storage::Folder;
use percent_encoding::percent_decode_str;

use crate::cleanup::{self, Committed};
use crate::layout::Layout;
use crate::run_note::RunNote;
use crate::stage::DeltaStage;
use crate::table::Table;
use crate::{commit, features, marker, names, types};

pub struct Lake {
    job: JobName,
    location: Resolve,
    /// The location as it last resolved, and the root opened from it.
    opened: Mutex<(String, Folder)>,
    /// Commits made here and not yet swept after.
    unswept: Mutex<HashMap<TableName, Committed>>,
}

impl Lake {
    pub fn open(TargetConfig { location, job }: TargetConfig) -> Result<Self> {
        let resolved = location()?;
        let root = open_root(&resolved)?;
        Ok(Self { job, location, opened: Mutex::new((resolved, root)), unswept: Mutex::default() })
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

    fn run_note(&self) -> Result<RunNote<'_>> {
        Ok(RunNote::new(&self.root()?, &self.job))
    }
}

impl Target for Lake {
    fn locate(&self, table: &TableName) -> String {
        names::table_folder(&lock(&self.opened).1, table).to_string()
    }

    #[tracing::instrument(level = "debug", name = "delta.prepare", skip_all, fields(%table))]
    fn prepare(&self, table: &TableName, columns: &[Column], write: &Write, _: &TableSettings) -> Result<Prepared> {
        let found = Table::load(&self.folder(table)?)?;
        let mut existing = None;
        if let Some(found) = &found {
            features::check_writable(found, write)?;
            let record = marker::read(found, &self.job)?;
            existing = Some(Existing {
                marker: record.map(|record| record.marker),
                position: None,
                columns: found
                    .fields()
                    .map(|field| (field.name.clone(), types::from_delta(&field.data_type)))
                    .collect(),
            });
        }
        let marked = existing.as_ref().is_some_and(|existing| existing.marker.is_some());
        let names = match (&found, write) {
            (Some(found), Write::Append { .. }) => names::match_columns(columns, found.fields())?,
            _ => names::name_columns(columns),
        };
        let layout = Layout::plan(&names, found.as_ref(), write, marked)?;
        Ok(Prepared { names, layout: Opaque::new(&layout), existing })
    }

    fn ddl(&self, table: &TargetTable) -> String {
        let mapped = table.layout.get::<Layout>().is_ok_and(|layout| layout.is_mapped());
        types::ddl(&self.locate(&table.name), &table.columns, mapped)
    }

    fn stage(&self, table: &TargetTable, slot: &StageSlot, memory: usize) -> Result<Box<dyn Stage>> {
        Ok(Box::new(DeltaStage::new(self.folder(&table.name)?, &self.job, table, *slot, memory)?))
    }

    #[tracing::instrument(level = "debug", name = "delta.commit", skip_all, fields(table = %batch.table.name))]
    fn commit(&self, batch: &Batch, _: Allowance<'_>) -> Result<Commit> {
        let outcome = commit::commit(&self.folder(&batch.table.name)?, &self.job, batch)?;
        if outcome.wrote {
            lock(&self.unswept).insert(batch.table.name.clone(), Committed::from(batch));
        }
        Ok(outcome.commit)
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
}

fn open_root(location: &str) -> Result<Folder> {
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

/// Nothing here is left half-changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
