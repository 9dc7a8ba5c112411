//! The `Snapshot` contract, over a [`Hold`].

use std::path::PathBuf;

use lakeferry_common::json::Opaque;
use lakeferry_common::rows::Rows;
use lakeferry_common::schema::TableName;
use lakeferry_common::source::{Chunk, Listed, Moment, Scan, Snapshot, SnapshotToken, SourceTable};
use lakeferry_common::{Cancel, Result};

use crate::catalog::{self, Storage};
use crate::hold::Hold;
use crate::pool::Pool;
use crate::stamp::Stamp;
use crate::{chunks, scan};

pub(crate) struct SqliteSnapshot {
    path: PathBuf,
    pool: Pool,
    stamp: Option<Stamp>,
}

impl SqliteSnapshot {
    pub fn new(Hold { path, connections, stamp }: Hold) -> Self {
        Self { path, pool: Pool::new(connections), stamp }
    }
}

impl Snapshot for SqliteSnapshot {
    fn token(&self) -> Option<SnapshotToken> {
        None
    }

    fn moment(&self) -> Moment {
        Moment(Opaque::new(&self.stamp))
    }

    /// It has one writer at a time, so its rows commit in the order in which they were written.
    fn is_unsettled(&self) -> bool {
        false
    }

    fn list(&self, cancel: &Cancel) -> Result<Vec<Listed>> {
        self.pool.with(cancel, catalog::list)
    }

    fn describe(&self, tables: &[TableName], cancel: &Cancel) -> Result<Vec<Result<SourceTable>>> {
        let described = self.pool.with(cancel, |connection| catalog::describe(connection, &self.path, tables))?;
        cancel.check().map(|()| described)
    }

    fn cut(&self, scan: &Scan, chunk_bytes: u64, cancel: &Cancel) -> Result<Vec<Chunk>> {
        self.pool.with(cancel, |connection| chunks::cut(connection, scan, chunk_bytes))
    }

    fn read(&self, scan: &Scan, chunk: &Chunk, rows: &mut Rows<'_>, cancel: &Cancel) -> Result<()> {
        self.pool.with(cancel, |connection| scan::read(connection, scan, &chunk.range.get()?, rows))
    }

    fn count(&self, scan: &Scan, cancel: &Cancel) -> Result<u64> {
        self.pool.with(cancel, |connection| scan::count(connection, scan))
    }

    fn unchanged(&self, scan: &Scan, _: &Chunk, since: &Moment, _: u64, _: &Cancel) -> Result<bool> {
        // A view can give other rows from the same file, with random() or the time of day.
        let is_stored = scan.table.detail.get::<Storage>()? != Storage::Computed;
        Ok(is_stored && self.stamp.is_some() && since.0.get::<Option<Stamp>>()? == self.stamp)
    }
}
