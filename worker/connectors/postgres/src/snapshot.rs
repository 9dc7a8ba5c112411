//! The source's contract, on top of a hold.

use std::sync::Arc;

use lakeferry_common::json::Opaque;
use lakeferry_common::rows::Rows;
use lakeferry_common::schema::TableName;
use lakeferry_common::source::{Chunk, Listed, Moment, Scan, Snapshot, SnapshotToken, SourceTable};
use lakeferry_common::{Cancel, Result};
use serde::de::DeserializeOwned;

use crate::decode::{Decoder, RowDecoder};
use crate::hold::{Hold, Watch};
use crate::select::{Horizon, Part};
use crate::table::{Detail, Relation, find_column, quoted};
use crate::wire::{Field, Patience, Reply, Statement, malformed};
use crate::{catalog, chunks, guard};

/// `age()` compares 32-bit ids, so it orders only transactions less than 2^31 apart.
const MOST_TRANSACTIONS_BETWEEN: u64 = 1 << 30;

pub struct PostgresSnapshot {
    hold: Arc<Hold>,
    _watch: Watch,
}

impl PostgresSnapshot {
    pub fn new(hold: Hold) -> Result<Self> {
        let hold = Arc::new(hold);
        Ok(Self { _watch: Watch::start(hold.clone())?, hold })
    }

    /// The one row of a guarded query whose only column is JSON.
    fn aggregate<T: DeserializeOwned>(&self, relation: &Relation, query: Statement, cancel: &Cancel) -> Result<T> {
        let mut result = None;
        guard::run(&self.hold, relation, query, cancel, |reply| reply.json().map(|row| result = row))?;
        result.ok_or_else(malformed)
    }
}

impl Snapshot for PostgresSnapshot {
    fn token(&self) -> Option<SnapshotToken> {
        self.hold.facts.token()
    }

    fn moment(&self) -> Moment {
        Moment(Opaque::new(&Horizon { xmin: self.hold.facts.xmin, xmax: self.hold.facts.xmax }))
    }

    fn is_unsettled(&self) -> bool {
        self.hold.facts.is_unsettled
    }

    fn list(&self, cancel: &Cancel) -> Result<Vec<Listed>> {
        self.hold.with_holder(cancel, |holder| catalog::list(holder, Patience::until(cancel)))
    }

    fn describe(&self, tables: &[TableName], cancel: &Cancel) -> Result<Vec<Result<SourceTable>>> {
        self.hold.with_holder(cancel, |holder| catalog::describe(holder, tables, Patience::until(cancel)))
    }

    fn cut(&self, scan: &Scan, chunk_bytes: u64, cancel: &Cancel) -> Result<Vec<Chunk>> {
        chunks::cut(&self.hold, scan, chunk_bytes, cancel)
    }

    fn read(&self, scan: &Scan, chunk: &Chunk, rows: &mut Rows<'_>, cancel: &Cancel) -> Result<()> {
        let detail: Detail = scan.table.detail.get()?;
        let (mut places, mut decoders) = (Vec::new(), Vec::new());
        for wanted in &scan.columns {
            let (place, column) = find_column(&scan.table, &wanted.name)?;
            places.push(place);
            decoders.push(Decoder::new(detail.columns[place].ty, &column.ty, &wanted.ty));
        }
        let mut decoder = RowDecoder::new(decoders);
        let outputs = scan.columns.iter().map(|column| quoted(&column.name)).collect::<Vec<_>>().join(", ");

        for part in chunk.range.get::<Vec<Part>>()? {
            let relation = part.relation(&detail);
            let planned = places.iter().map(|place| {
                let ty = detail.columns[*place].ty;
                Field { table: relation.oid, number: relation.numbers[*place], type_oid: ty.oid, modifier: ty.modifier }
            });
            let query =
                Statement { formats: decoder.formats(), ..Statement::new(part.select(&outputs, scan, &detail)?) };
            guard::run(&self.hold, relation, query, cancel, |reply| match reply {
                Reply::Row(row) => decoder.push(row, rows),
                Reply::Columns(fields) if planned.clone().eq(fields.iter().copied()) => Ok(()),
                Reply::Columns(_) => Err(guard::changed("a column was replaced or has another type")),
            })?;
        }
        Ok(())
    }

    fn count(&self, scan: &Scan, cancel: &Cancel) -> Result<u64> {
        let detail: Detail = scan.table.detail.get()?;
        let query = format!("SELECT count(*) FROM ({}) scan", Part::default().select("", scan, &detail)?);
        self.aggregate(&detail.relation, Statement::new(query), cancel)
    }

    /// A row that is visible now, and was written before the old snapshot's `xmin`, was visible then.
    /// So if all of the chunk's rows are that old, and there are as many, they are the same rows.
    fn unchanged(&self, scan: &Scan, chunk: &Chunk, since: &Moment, rows: u64, cancel: &Cancel) -> Result<bool> {
        let detail: Detail = scan.table.detail.get()?;
        let (then, now) = (since.0.get::<Horizon>()?, self.hold.facts.xmax);
        let is_comparable = then.xmax <= now && now.saturating_sub(then.xmin) < MOST_TRANSACTIONS_BETWEEN;
        if !is_comparable || !detail.is_addressable || scan.limit.is_some() {
            return Ok(false);
        }
        let tally = format!("json_build_array(count(*), count(*) FILTER (WHERE {}))", then.may_have_missed());
        let mut total = 0;
        for part in chunk.range.get::<Vec<Part>>()? {
            let query = Statement::new(part.select(&tally, scan, &detail)?);
            let (all, newer): (u64, u64) = self.aggregate(part.relation(&detail), query, cancel)?;
            if newer > 0 {
                return Ok(false);
            }
            total += all;
        }
        Ok(total == rows)
    }
}
