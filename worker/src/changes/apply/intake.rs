//! Reads a table's stored changes, and gives them all the columns and types that it is to have.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use lakeferry_common::batches::{Spill, repeat};
use lakeferry_common::ids::{ColumnId, LogPosition};
use lakeferry_common::job::{Deletes, TableOptions};
use lakeferry_common::log::Operation;
use lakeferry_common::rows::OnUnfit;
use lakeferry_common::schema::ColumnType;
use lakeferry_common::shelf::Shelf;
use lakeferry_common::target::Allowance;
use lakeferry_common::widen::widen;
use lakeferry_common::{Context, Result};

use super::columns::{Design, Wanted};
use super::{CHANGES_ARE_GONE, Setback, needs_copy};
use crate::changes::backlog::{LogColumn, Member, Piece, read_pieces};
use crate::changes::rows::{HEAD_COLUMNS, Heads, keep, twin_name};

pub struct Intake<'a> {
    shelf: Arc<dyn Shelf>,
    all: &'a [Piece],
    table_at: LogPosition,
    member: &'a Member,
    /// For each new column, the row that has its fill.
    fills: OnceCell<HashMap<ColumnId, RecordBatch>>,
}

pub struct Gathered {
    pub rows: Spill,
    /// Every row of the table went. Unless it keeps its past, `rows` has only what came after.
    pub truncates: bool,
}

impl Gathered {
    pub fn is_empty(&self) -> bool {
        self.rows.rows() == 0 && !self.truncates
    }
}

impl<'a> Intake<'a> {
    pub fn new(shelf: Arc<dyn Shelf>, all: &'a [Piece], table_at: LogPosition, member: &'a Member) -> Self {
        Self { shelf, all, table_at, member, fills: OnceCell::new() }
    }

    /// Those that the table lacks.
    pub fn pieces(&self) -> impl Iterator<Item = &'a Piece> {
        self.all.iter().filter(|piece| piece.concerns(self.table_at))
    }

    /// Their rows and bytes.
    pub fn size(&self) -> (u64, u64) {
        self.pieces().fold((0, 0), |(rows, bytes), it| (rows + it.rows, bytes + it.span.end - it.span.start))
    }

    /// The source's columns, as text where a value needs that. The table has those with the ids `stored`.
    pub fn columns(&self, options: &TableOptions, stored: &[ColumnId]) -> Vec<Wanted> {
        let widens = options.on_unfit.unwrap_or_default() == OnUnfit::Widen;
        let wanted = |LogColumn { id, column }: &LogColumn| {
            let concerns = |piece: &&Piece| piece.concerns(self.table_at) || (piece.has_fill && !stored.contains(id));
            let unfit =
                self.all.iter().filter(concerns).flat_map(|piece| &piece.unfit).find(|it| widens && it.0 == *id);
            Wanted { id: *id, column: column.clone(), unfit: unfit.map(|(_, unfit)| unfit.first.clone()) }
        };
        self.member.columns.iter().map(wanted).collect()
    }

    /// What a new column holds in the rows that were there before it, as an array of one.
    pub fn fill(&self, id: ColumnId, ty: &ColumnType) -> Result<ArrayRef, Setback> {
        if self.fills.get().is_none() {
            let mut fills = HashMap::new();
            let pieces = self.all.iter().filter(|piece| piece.has_fill);
            for batch in read_pieces(&*self.shelf, pieces.map(Piece::place)) {
                // It is deleted once every table has taken it.
                let Some(batch) = batch? else { continue };
                let heads = Heads::of(batch.columns())?;
                for row in heads.rows().filter(|row| heads.operation(*row) == Operation::Fill) {
                    let ids = batch.schema_ref().fields().iter().filter_map(|field| field.name().parse().ok());
                    let given = ids.map(ColumnId).filter(|id| heads.omitted(row).all(|other| other != *id));
                    fills.extend(given.map(|id| (id, batch.slice(row, 1))));
                }
            }
            self.fills.get_or_init(|| fills);
        }
        let row = self.fills.get().and_then(|fills| fills.get(&id));
        let fill = row.and_then(|row| ByName::of(row).get(id, ty));
        Ok(fill.ok_or_else(|| needs_copy("the log does not tell what a new column holds"))??)
    }

    pub fn read(&self, design: &Design, allowance: Allowance<'_>) -> Result<Gathered, Setback> {
        let mut changes = Gathered { rows: Spill::new(allowance.memory / 3), truncates: false };
        for batch in read_pieces(&*self.shelf, self.pieces().map(Piece::place)) {
            let batch = batch?.ok_or_else(|| needs_copy(CHANGES_ARE_GONE))?;
            allowance.cancel.check()?;
            let heads = Heads::of(batch.columns())?;
            let is_new = |row| heads.operation(row) != Operation::Fill && heads.get(row).position >= self.table_at;
            let truncate = heads.rows().rfind(|row| heads.operation(*row) == Operation::Truncate && is_new(*row));
            changes.truncates |= truncate.is_some();
            let forgotten = truncate.filter(|_| design.deletes == Deletes::Hard);
            if forgotten.is_some() {
                changes.rows = Spill::new(allowance.memory / 3);
            }
            let is_wanted = |row| is_new(row) && forgotten.is_none_or(|last| row > last);
            changes.rows.push(keep(self.conform(&batch, design)?, is_wanted)?)?;
        }
        Ok(changes)
    }

    fn conform(&self, batch: &RecordBatch, design: &Design) -> Result<Vec<ArrayRef>, Setback> {
        let (own, rows) = (ByName::of(batch), batch.num_rows());
        let mut columns = Vec::new();
        for (place, (column, _)) in design.columns[..design.width()].iter().enumerate() {
            columns.push(match design.ids.get(place).map(|id| (id, own.get(*id, &column.ty))) {
                Some((_, Some(values))) => values?,
                Some((id, None)) => {
                    let fill = self.fill(*id, &column.ty)?;
                    repeat(&fill, rows).or_failed("filling a new column")?
                }
                None => new_null_array(&column.ty.to_arrow(), rows),
            });
        }
        columns.extend_from_slice(&batch.columns()[batch.num_columns() - HEAD_COLUMNS.len()..]);
        Ok(columns)
    }
}

/// A stored batch's columns.
struct ByName<'a>(HashMap<&'a str, &'a ArrayRef>);

impl<'a> ByName<'a> {
    fn of(batch: &'a RecordBatch) -> Self {
        Self(batch.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(batch.columns()).collect())
    }

    fn get(&self, id: ColumnId, ty: &ColumnType) -> Option<Result<ArrayRef>> {
        let twin = (*ty == ColumnType::Text).then(|| self.0.get(&*twin_name(id))).flatten();
        twin.or_else(|| self.0.get(&*id.to_string())).map(|values| widen(values, ty))
    }
}
