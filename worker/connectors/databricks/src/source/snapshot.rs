//! The `Snapshot` contract, over tables that are each pinned to a version.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use lakeferry_common::json::Opaque;
use lakeferry_common::rows::Rows;
use lakeferry_common::schema::TableName;
use lakeferry_common::source::{Chunk, Listed, Moment, Scan, Snapshot, SnapshotToken, SourceTable};
use lakeferry_common::{Cancel, Error, Result, lock};

use super::describe::{Pin, describe, explain};
use super::results::{Results, Share, download};
use super::{select, values};
use crate::api::{Fault, Linked, Workspace};
use crate::catalog::Catalog;

/// No statement gives the versions of many tables, so they are asked for side by side.
const DESCRIBED_AT_ONCE: usize = 10;

pub(super) struct DatabricksSnapshot {
    catalog: Catalog,
    listed: OnceLock<Vec<Listed>>,
    results: Results,
}

impl DatabricksSnapshot {
    pub fn new(workspace: Arc<Workspace>, name: String) -> Self {
        Self { catalog: Catalog { workspace, name }, listed: OnceLock::new(), results: Results::default() }
    }

    fn result(&self, sql: &str, table: &SourceTable, cancel: &Cancel) -> Result<Arc<Linked>> {
        self.results.get(sql, || {
            let result = self.catalog.workspace.query(sql, cancel);
            self.checked(table, result.map_err(|fault| explain(&self.catalog, &table.name, fault)), cancel)
        })
    }

    /// The outcome of a statement, unless the table that it ran on was no longer the one described.
    fn checked<T>(&self, table: &SourceTable, outcome: Result<T>, cancel: &Cancel) -> Result<T> {
        if let Some(pin) = Pin::of(table)? {
            pin.check(&self.catalog, &table.name, cancel)?;
        }
        outcome
    }
}

impl Snapshot for DatabricksSnapshot {
    fn token(&self) -> Option<SnapshotToken> {
        Some(SnapshotToken(self.catalog.name.clone()))
    }

    /// Each table has its own, which is part of its identity.
    fn moment(&self) -> Moment {
        Moment(Opaque::new(&()))
    }

    /// Nothing shows which writes are under way.
    fn is_unsettled(&self) -> bool {
        false
    }

    fn list(&self, cancel: &Cancel) -> Result<Vec<Listed>> {
        if let Some(listed) = self.listed.get() {
            return Ok(listed.clone());
        }
        let listed = self.catalog.list(cancel)?;
        Ok(self.listed.get_or_init(|| listed).clone())
    }

    fn describe(&self, tables: &[TableName], cancel: &Cancel) -> Result<Vec<Result<SourceTable>>> {
        let listed: BTreeMap<_, _> = self.list(cancel)?.into_iter().map(|table| (table.name.clone(), table)).collect();
        let keys = self.catalog.keys(tables, cancel).map_err(|error| error.context("reading primary keys"))?;
        let one = |name: &TableName| {
            let table = listed.get(name).ok_or_else(|| Error::failed("it is no longer there"))?;
            describe(&self.catalog, table, keys.get(name).map_or(&[], Vec::as_slice), cancel)
        };
        let (next, described) = (AtomicUsize::new(0), Mutex::new(BTreeMap::new()));
        let runtime = tokio::runtime::Handle::current();
        std::thread::scope(|scope| {
            for _ in 0..DESCRIBED_AT_ONCE.min(tables.len()) {
                scope.spawn(|| {
                    let _in_runtime = runtime.enter();
                    loop {
                        let place = next.fetch_add(1, Ordering::Relaxed);
                        let Some(table) = tables.get(place).map(one) else { break };
                        lock(&described).insert(place, table);
                    }
                });
            }
        });
        cancel.check()?;
        Ok(std::mem::take(&mut *lock(&described)).into_values().collect())
    }

    fn cut(&self, scan: &Scan, chunk_bytes: u64, _: &Cancel) -> Result<Vec<Chunk>> {
        // A filter that Databricks cannot take is refused before anything is read.
        select::count(&self.catalog, scan)?;
        let can_cut = Pin::of(&scan.table)?.is_some() && scan.limit.is_none();
        let of = scan.table.bytes.filter(|_| can_cut).map_or(1, |bytes| bytes.div_ceil(chunk_bytes.max(1)).max(1));
        let bytes = scan.table.bytes.map(|bytes| bytes / of);
        Ok((0..of).map(|index| Chunk { range: Opaque::new(&Share { index, of }), bytes }).collect())
    }

    fn read(&self, scan: &Scan, chunk: &Chunk, rows: &mut Rows<'_>, cancel: &Cancel) -> Result<()> {
        let share: Share = chunk.range.get()?;
        let sql = select::rows(&self.catalog, scan, share.of > 1)?;
        let result = self.result(&sql, &scan.table, cancel)?;
        match download(&self.catalog.workspace, &result, share, cancel, &mut |batch| values::push(scan, &batch, rows)) {
            // The next try runs the statement again, and finds the same rows in the same share.
            Err(fault) if fault.is(Fault::RESULT_GONE) => {
                self.results.forget(&sql, &result);
                Err(Error::passing(fault))
            }
            outcome => Ok(outcome?),
        }
    }

    fn count(&self, scan: &Scan, cancel: &Cancel) -> Result<u64> {
        // With no version to read, a second statement would see other rows after any write.
        if Pin::of(&scan.table)?.is_none() {
            let result = self.result(&select::rows(&self.catalog, scan, false)?, &scan.table, cancel)?;
            return Ok(result.chunk_rows.iter().sum());
        }
        let sql = select::count(&self.catalog, scan)?;
        let reply = self.catalog.workspace.run(&sql, cancel);
        let reply = reply.map_err(|fault| explain(&self.catalog, &scan.table.name, fault));
        self.checked(&scan.table, reply, cancel)?.number(0, "n")
    }

    /// The identity, which the caller has compared, covers the table's id and version.
    fn unchanged(&self, scan: &Scan, _: &Chunk, _: &Moment, _: u64, _: &Cancel) -> Result<bool> {
        Ok(Pin::of(&scan.table)?.is_some() && scan.limit.is_none())
    }
}
