//! Makes sure that new rows can be told from stored ones. A value that is stored in another form
//! than it now arrives in, or not at all, would match nothing, and its row would be doubled.

use lakeferry_common::cursor::Position;
use lakeferry_common::schema::ColumnType;
use lakeferry_common::source::Scan;
use lakeferry_common::target::{ColumnIndex, Existing, Reread, Write};
use lakeferry_common::{Error, Result};
use lakeferry_sql::Predicate;

/// The batch's columns beside the table's.
pub struct Sides<'a> {
    pub scan: &'a Scan,
    /// In the target.
    pub names: &'a [String],
    pub existing: Option<&'a Existing>,
}

impl Sides<'_> {
    /// The column's place in the table, and its type there.
    fn stored(&self, column: ColumnIndex) -> Option<(usize, &ColumnType)> {
        let columns = &self.existing?.columns;
        let place = columns.iter().position(|(name, _)| *name == self.names[column])?;
        Some((place, columns[place].1.as_ref()?))
    }

    /// A cursor reads some rows again, and the target must know them from new ones.
    pub fn expect_rereads(&self, write: &mut Write, cursor: ColumnIndex, key: &[String], position: &Position) {
        let Some(existing) = self.existing else { return };
        let all = 0..self.names.len();
        let highest = position.highest.clone().filter(|_| self.scan.columns[cursor].ty.is_exact_scale());
        match write {
            // A row that is merged again changes nothing, but would still be written and counted.
            Write::Merge(merge) if self.scan.since.is_some() => {
                merge.reread = Some(Reread { cursor, highest, identity: all.collect() });
            }
            Write::Append { reread } => {
                // A column that was added later is NULL in the table's earlier rows.
                let is_old = |column: &_| self.stored(*column).is_some_and(|(place, _)| place < position.old_columns);
                let in_key = |column: &ColumnIndex| key.contains(&self.scan.columns[*column].name);
                // Another source's rows in the same table may have the same keys.
                let by_key = existing.marker.is_some()
                    && !key.is_empty()
                    && all.clone().filter(in_key).filter(is_old).count() == key.len();
                let identity: Vec<_> = all.filter(is_old).filter(|it| !by_key || *it == cursor || in_key(it)).collect();
                *reread = match identity.contains(&cursor) {
                    true => Some(Reread { cursor, highest, identity }),
                    false => identity.first().copied().map(|cursor| Reread { cursor, highest: None, identity }),
                };
            }
            _ => {}
        }
    }

    /// Refuses a write whose rows could not be matched, and gives the columns that must not become text later.
    pub fn check(&self, write: &Write) -> Result<Vec<ColumnIndex>> {
        let matched = match write {
            Write::Replace | Write::Change | Write::Append { reread: None } => Vec::new(),
            Write::Append { reread: Some(reread) } => reread.identity.clone(),
            Write::ReplaceSlice(slice) => Predicate::parse(&slice.filter)?.columns(&slice.columns)?,
            Write::Merge(merge) => merge.key.clone(),
        };
        let mut fixed = Vec::new();
        for column in matched.into_iter().filter(|_| self.existing.is_some()) {
            let refuse = |problem: &str| {
                let name = &self.names[column];
                Err(Error::failed(format!(
                    "rows are matched by the column \"{name}\", which {problem}, or replace the table with --mode overwrite"
                )))
            };
            match self.stored(column) {
                None => return refuse("the target does not have: give its old name with --rename-columns"),
                Some((_, stored)) if is_text(stored) || self.keeps_its_text(column, stored) => {}
                Some((_, stored)) if is_text(&self.scan.columns[column].ty) => {
                    return refuse(&format!(
                        "would read differently once widened to text: keep it {stored} with --type"
                    ));
                }
                Some(_) => fixed.push(column),
            }
        }
        if let Write::Merge(merge) = write
            && let Some(cursor) = merge.newest_by
        {
            self.check_ranks(cursor)?;
            fixed.push(cursor);
        }
        Ok(fixed)
    }

    /// Whether a stored value, widened to text, reads as the source's same value does.
    fn keeps_its_text(&self, column: ColumnIndex, stored: &ColumnType) -> bool {
        use ColumnType::*;
        let table = &self.scan.table;
        table.column(&self.scan.columns[column].name).is_some_and(|source| match (stored, &source.ty) {
            (SmallInt | Int | BigInt, SmallInt | Int | BigInt | Decimal { scale: 0, .. }) => true,
            (SmallInt | Int | BigInt, Text) if source.declared == "numeric" => true,
            (SmallInt | Int | BigInt | Decimal { .. } | Date, Text) => source.is_characters(),
            _ => table.has_usual_text && *stored == source.ty,
        })
    }

    fn check_ranks(&self, cursor: ColumnIndex) -> Result<()> {
        let column = &self.scan.columns[cursor];
        match self.scan.table.column(&column.name) {
            Some(source) if column.ty == ColumnType::Text && !source.is_characters() => Err(Error::usage(format!(
                "the cursor \"{}\" is copied as text, whose order cannot say which row of a key is the newest: give it \
                 a type such as bigint, decimal(38,9) or timestamp with --type",
                column.name
            ))),
            _ => Ok(()),
        }
    }
}

fn is_text(ty: &ColumnType) -> bool {
    match ty {
        ColumnType::List(element) => is_text(element),
        ty => *ty == ColumnType::Text,
    }
}
