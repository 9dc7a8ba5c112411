//! A sink that applies changes one by one to rows in memory, and holds the reader to its contract.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use lakeferry_common::ids::{ColumnId, LogPosition};
use lakeferry_common::log::{Changes, Followed, LogSink, LogSource, Operation, Progress};
use lakeferry_common::rows::{OnUnfit, RowRules, Rows};
use lakeferry_common::schema::{Column, ColumnType, TableName};
use lakeferry_common::source::{Filter, Listed, SourceTable, TableKind};
use lakeferry_common::{Error, Result};

/// Each value as its closest type and as text. NULL has no entry.
pub type Row = BTreeMap<ColumnId, String>;

#[derive(Default)]
pub struct Model {
    pub tables: BTreeMap<TableName, Table>,
    pub errors: BTreeMap<TableName, Error>,
    /// Otherwise every table.
    pub chosen: Option<Vec<&'static str>>,
    pub looks_up: bool,
    pub pieces: usize,
    pub left_out: usize,
}

pub struct Table {
    pub followed: Followed,
    ids: Vec<ColumnId>,
    pub rows: Vec<Row>,
    /// Of its copy, or of the last read.
    pub position: LogPosition,
}

pub struct Sink<'a> {
    pub model: &'a mut Model,
    pub log: &'a dyn LogSource,
    pub until: LogPosition,
}

/// The rows that `read` pushes, which is called twice.
pub fn rows_of(
    table: &SourceTable,
    ids: &[ColumnId],
    mut read: impl FnMut(&[Column], &mut Rows<'_>) -> Result<()>,
) -> Result<Vec<Row>> {
    let mut found = Vec::<Row>::new();
    for as_text in [true, false] {
        let ty = |closest: &ColumnType| if as_text { ColumnType::Text } else { closest.clone() };
        let columns: Vec<_> = table.columns.iter().map(|column| Column::new(&column.name, ty(&column.ty))).collect();
        let mut next = 0;
        let mut emit = |batch: RecordBatch| {
            found.resize_with(found.len().max(next + batch.num_rows()), Row::new);
            for (id, array) in ids.iter().zip(batch.columns()) {
                let array = without_zones(array);
                let formatter = ArrayFormatter::try_new(&array, &FormatOptions::default()).unwrap();
                for row in (0..array.len()).filter(|row| array.is_valid(*row)) {
                    let text = formatter.value(row);
                    *found[next + row].entry(*id).or_default() += &format!("<{text}>");
                }
            }
            next += batch.num_rows();
            Ok(())
        };
        let rules = RowRules { on_unfit: OnUnfit::Clamp, show_values: true, batch_bytes: 1 << 14 };
        let mut rows = Rows::new(&columns, &[], rules, &mut emit);
        read(&columns, &mut rows)?;
        rows.finish()?;
    }
    Ok(found)
}

/// Arrow prints a time zone only with a database of them.
fn without_zones(array: &ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Timestamp(..) => arrow::compute::cast(array, &DataType::Int64).unwrap(),
        _ => array.clone(),
    }
}

impl LogSink for Sink<'_> {
    fn choose(&mut self, listed: &[Listed]) -> Result<Vec<TableName>> {
        let is_chosen = |listed: &&Listed| match &self.model.chosen {
            Some(names) => names.contains(&&*listed.name.table),
            None => listed.kind == TableKind::Table,
        };
        let chosen: Vec<_> = listed.iter().filter(is_chosen).map(|listed| listed.name.clone()).collect();
        self.model.tables.retain(|name, _| chosen.contains(name));
        self.model.errors.retain(|name, _| chosen.contains(name));
        Ok(chosen)
    }

    fn define(&mut self, name: &TableName, definition: Result<Followed>) -> Result<()> {
        let earlier = self.model.tables.remove(name);
        self.model.errors.remove(name);
        match definition {
            Err(error) => drop(self.model.errors.insert(name.clone(), error)),
            Ok(followed) => {
                assert!(followed.has_whole_rows || !followed.key.is_empty());
                let ids = self.log.column_ids(&followed.table)?.all;
                let (mut rows, position) = earlier.map(|table| (table.rows, table.position)).unwrap_or_default();
                rows.iter_mut().for_each(|row| row.retain(|id, _| ids.contains(id)));
                self.model.tables.insert(name.clone(), Table { followed, ids, rows, position });
            }
        }
        Ok(())
    }

    fn copied(&self, table: &SourceTable) -> Vec<Column> {
        table.columns.iter().map(|column| Column::new(&column.name, column.ty.clone())).collect()
    }

    fn take(&mut self, name: &TableName, changes: &mut dyn Changes) -> Result<()> {
        let Some(table) = self.model.tables.get_mut(name) else { return Ok(()) };
        let mut left_out = Vec::new();
        let read = |columns: &[Column], rows: &mut Rows<'_>| {
            let names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
            let any = Filter { text: "true".into(), now: Default::default() };
            let found = if self.model.looks_up { changes.look_up(&names, &any)? } else { Vec::new() };
            left_out = changes.read(columns, rows)?;
            left_out.retain(|(row, _)| !found.contains(row));
            Ok(())
        };
        match rows_of(&table.followed.table, &table.ids, read) {
            Ok(rows) if table.position >= table.followed.since => table.apply(changes, rows, &left_out),
            Ok(_) => {}
            Err(error) => self.define(name, Err(error))?,
        }
        self.model.pieces += 1;
        self.model.left_out += left_out.len();
        Ok(())
    }

    fn has_enough(&mut self, progress: &Progress) -> bool {
        progress.position >= self.until
    }
}

impl Table {
    fn apply(&mut self, changes: &dyn Changes, rows: Vec<Row>, left_out: &[(usize, usize)]) {
        assert_eq!(changes.heads().len(), rows.len());
        let mut before = None;
        for (index, (head, mut row)) in changes.heads().iter().zip(rows).enumerate() {
            match head.operation {
                Operation::Fill => self.rows.iter_mut().for_each(|stored| stored.extend(row.clone())),
                _ if head.position < self.position => {}
                Operation::Insert => self.rows.push(row),
                Operation::Before => before = Some(row),
                Operation::Delete => drop(self.remove(&row)),
                Operation::Truncate => self.rows.clear(),
                Operation::Update => {
                    assert!(before.is_some() || !self.followed.has_whole_rows);
                    let mut old = self.remove(&before.take().unwrap_or_else(|| row.clone()));
                    let kept = left_out.iter().filter(|(of_row, _)| *of_row == index);
                    row.extend(kept.filter_map(|(_, column)| old.remove_entry(&self.ids[*column])));
                    self.rows.push(row);
                }
            }
        }
    }

    fn remove(&mut self, image: &Row) -> Row {
        let Followed { table, key, has_whole_rows, .. } = &self.followed;
        let named =
            table.columns.iter().zip(&self.ids).filter(|(column, _)| *has_whole_rows || key.contains(&column.name));
        let named: Vec<_> = named.map(|(_, id)| id).collect();
        let place = self.rows.iter().position(|row| named.iter().all(|id| row.get(id) == image.get(id)));
        self.rows.swap_remove(place.unwrap_or_else(|| panic!("{} has no row {image:?}", table.name)))
    }
}
