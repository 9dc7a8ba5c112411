//! Gives a table other columns: in place if they are only added, and otherwise by making it anew from its own rows.

use arrow::array::{Array, ArrayRef};
use lakeferry_common::batches::repeat;
use lakeferry_common::ids::BatchId;
use lakeferry_common::schema::{Column, ColumnType};
use lakeferry_common::target::{Alteration, Batch, Commit, Origin, Write};
use lakeferry_common::widen::widen;
use lakeferry_common::{Context, Error, Result};

use super::ledger::{Counts, Intent, Record, Repeat};
use super::load::{key_of, names_at, select_as};
use super::names::quoted;
use super::sql::definition::{self, Definition, Properties};
use super::stage::{self, Files, Staging};
use super::table::Table;
use super::writer::Writer;
use crate::types::sql_type;

impl Writer<'_> {
    /// Makes the table fit the batch, and says whether the batch's own statement must make it instead.
    /// `None` if it is not the table that the batch was planned on.
    pub fn make_room(
        &mut self,
        batch: &Batch,
        files: &Files,
        staging: &Staging,
        memory: usize,
    ) -> Result<Option<bool>> {
        let wanted = &batch.table;
        let Some(table) = &self.table else { return Ok(Some(true)) };
        let (old, new): (Vec<_>, Vec<_>) = wanted.columns.iter().partition(|it| table.column(&it.name).is_some());
        let retyped: Vec<_> = old.iter().filter(|it| table.type_of(&it.name).as_ref() != Some(&it.ty)).collect();
        let key = self.ledger.state.done.as_ref().map_or(&[][..], |done| &done.key);
        let has_values = |name: &String| {
            wanted.columns.iter().position(|it| it.name == *name).is_some_and(|it| !files.with_nulls.contains(&it))
        };
        let loses_key = files.rows > 0 && !key.iter().all(has_values);
        if batch.write == Write::Replace {
            let partition_by = names_at(wanted, &wanted.settings.partition_by);
            let only_grows = retyped.is_empty() && old.len() == table.columns.len();
            if !only_grows
                || (!partition_by.is_empty() && partition_by != table.partition_by)
                || (!key.is_empty() && key != key_of(wanted, files))
            {
                return self.check_may_remake(table).map(|()| Some(true));
            }
        } else if retyped.iter().any(|it| table.type_of(&it.name).is_none_or(|stored| !it.ty.holds(&stored))) {
            return Ok(None);
        } else if let Some(Column { name, ty, .. }) = retyped.first().filter(|_| !batch.marker.owned) {
            return Err(Error::failed(format!(
                "\"{name}\" must become {ty}, and this job did not create the table, so it does not make it anew: widen the column yourself"
            )));
        } else if !retyped.is_empty() || loses_key {
            let column = |name: &str| {
                let wider = retyped.iter().find(|it| it.name == name).map(|it| it.ty.clone());
                let ty = wider.or(table.type_of(name)).ok_or_else(|| {
                    Error::failed(format!(
                        "the table must be made anew, and Lakeferry cannot write its column \"{name}\""
                    ))
                })?;
                Ok((Column::new(name, ty), Origin::Column(name.to_owned())))
            };
            let columns = table.names().map(column).collect::<Result<Vec<_>>>()?;
            let record =
                self.record()?.map(|record| if loses_key { Record { key: Vec::new(), ..record } } else { record });
            self.remake(&columns, record, self.count()?, staging, memory)?;
        }
        let mut properties = definition::properties_for(&new);
        properties.extend(definition::properties(&wanted.settings)?);
        let is_altered = self.set_properties(properties)? || !new.is_empty();
        if !new.is_empty() {
            self.run(&definition::add_columns(&self.name, &new))?;
        }
        if is_altered {
            self.look()?;
        }
        Ok(Some(false))
    }

    pub fn alter(
        &mut self,
        Alteration { columns, previous, marker, position, .. }: &Alteration,
        memory: usize,
    ) -> Result<Commit> {
        if let Some(commit) = self.check_marker(Some(*previous), marker, true)? {
            return Ok(commit);
        }
        let Some(table) = &self.table else { return Ok(Commit::Conflict) };
        let (rows, staging) = (self.count()?, self.staging(marker));
        let record = self.next_record(*marker, Some(position.clone()), Counts::default(), rows);
        let stays = |(name, (column, origin)): (&str, &(Column, Origin))| {
            column.name == name
                && table.type_of(name).as_ref() == Some(&column.ty)
                && matches!(origin, Origin::Column(old) if old == name)
        };
        let only_adds = columns.split_at_checked(table.columns.len()).filter(|(old, new)| {
            table.names().zip(*old).all(stays)
                && new.iter().all(|it| matches!(&it.1, Origin::Value(value) if value.is_null(0)))
        });
        match only_adds.map(|(_, new)| Vec::from_iter(new.iter().map(|(column, _)| column))) {
            None => self.remake(columns, Some(record), rows, &staging, memory)?,
            Some(new) if new.is_empty() => self.note(record)?,
            Some(new) => {
                let base = Some(table.base());
                self.set_properties(definition::properties_for(&new))?;
                let (statement, repeat) =
                    (definition::add_columns(&self.name, &new), Repeat::Added(new[0].name.clone()));
                let (gate, then, files) = (staging.gate(Vec::new())?, Vec::new(), Vec::new());
                self.publish(Intent {
                    statement,
                    repeat,
                    then,
                    gate,
                    files,
                    base,
                    keeps_rows: false,
                    rows,
                    record: Some(record),
                })?;
            }
        }
        Ok(self.committed())
    }

    /// Returns whether any was missing.
    fn set_properties(&self, wanted: Properties) -> Result<bool> {
        let statement = self.table.as_ref().and_then(|table| definition::set_properties(table, wanted));
        statement.map(|statement| self.run(&statement)).transpose().map(|reply| reply.is_some())
    }

    /// Reading a guarded table may give masked values, and a mask does not follow its column to a new name.
    fn check_may_remake(&self, table: &Table) -> Result<()> {
        let why = if self.settings.create_tables == Some(false) {
            "--create-tables is false"
        } else if table.is_guarded(self.workspace, self.cancel)? {
            "it has a column mask or a row filter"
        } else {
            return Ok(());
        };
        Err(Error::failed(format!(
            "its columns have changed, and {} is not made anew because {why}: alter it yourself",
            self.name
        )))
    }

    fn remake(
        &mut self,
        columns: &[(Column, Origin)],
        mut record: Option<Record>,
        rows: u64,
        staging: &Staging,
        memory: usize,
    ) -> Result<()> {
        let table = self.table.as_ref().ok_or_else(|| Error::passing("someone else dropped the target table"))?;
        self.check_may_remake(table)?;
        let fill =
            |(_, origin): &(Column, Origin)| if let Origin::Value(value) = origin { Some(value.clone()) } else { None };
        let gate = staging.gate(columns.iter().filter_map(fill).collect())?;
        let is_cast = |(new, origin): &(Column, Origin)| match origin {
            Origin::Column(old) => table.type_of(old).is_some_and(|old| casts_exactly(&old, &new.ty)),
            Origin::Value(_) => true,
        };
        let wanted: Vec<_> = columns.iter().map(|(column, _)| column.clone()).collect();
        let restaged =
            (!columns.iter().all(is_cast)).then(|| self.restage(table, columns, staging, memory)).transpose()?;
        let files = restaged.clone().unwrap_or_default();
        let sides = self.sides(&wanted, &gate, &files);
        let selected = if restaged.is_some() { sides.batch() } else { cast_rows(table, columns, &sides.gate()) };

        let renamed = |old: &str| {
            columns.iter().find(|it| matches!(&it.1, Origin::Column(name) if name == old)).map(|it| it.0.name.clone())
        };
        let key = record
            .as_ref()
            .and_then(|record| record.key.iter().map(|name| renamed(name)).collect::<Option<Vec<_>>>())
            .unwrap_or_default();
        let (stamp, names) = (BatchId::random(), Vec::from_iter(wanted.iter().map(|column| column.name.as_str())));
        let statement =
            Definition::of(table, renamed).create(&self.name, true, stamp, &names, &select_as(&names, &selected));
        let (then, base) = (definition::declare_key(&self.name, &key), Some(table.base()));
        record.iter_mut().for_each(|record| record.key = key.clone());
        // It puts back the rows of that version, so it would undo anything newer.
        self.look()?;
        if self.table.is_none() || !self.writes_since(base.as_ref())?.is_empty() {
            return Err(Error::passing("someone else wrote to the table while its columns were being changed"));
        }
        self.publish(Intent {
            statement,
            repeat: Repeat::Stamped(stamp),
            then,
            gate,
            files: files.names.clone(),
            base,
            keeps_rows: true,
            rows,
            record,
        })?;
        stage::delete(&self.folder, &files.names)
    }

    /// The warehouse spells some values otherwise than a source does, so those pass through here.
    fn restage(&self, table: &Table, columns: &[(Column, Origin)], staging: &Staging, memory: usize) -> Result<Files> {
        let old: Vec<_> = table.names().filter_map(|name| Some(Column::new(name, table.type_of(name)?))).collect();
        let mut stage = staging.open(memory / 2);
        self.fetch(&old, None, memory / 2, &mut |values: Vec<ArrayRef>| {
            let column = |(column, origin): &(Column, Origin)| match origin {
                Origin::Value(value) => repeat(value, values[0].len()).or_failed("filling a column"),
                Origin::Column(name) => {
                    let place = old.iter().position(|it| it.name == *name);
                    widen(
                        &values[place.ok_or_else(|| Error::passing("someone else changed the table's columns"))?],
                        &column.ty,
                    )
                }
            };
            stage.push(&columns.iter().map(column).collect::<Result<Vec<_>>>()?)
        })?;
        stage.into_files()
    }
}

/// The gate carries the new columns' values.
fn cast_rows(table: &Table, columns: &[(Column, Origin)], gate: &str) -> String {
    let mut fills = (0..).map(|place| format!("g.c{place}"));
    let values = columns.iter().enumerate().map(|(place, (column, origin))| {
        let value = if let Origin::Column(old) = origin { Some(format!("t.{}", quoted(old))) } else { fills.next() };
        format!("CAST({} AS {}) AS c{place}", value.unwrap_or_default(), sql_type(&column.ty))
    });
    let values = values.collect::<Vec<_>>().join(", ");
    format!(
        "(SELECT {values} FROM (SELECT * FROM {} VERSION AS OF {}) t CROSS JOIN {gate} g)",
        table.name, table.version
    )
}

fn casts_exactly(from: &ColumnType, to: &ColumnType) -> bool {
    use ColumnType::*;
    match (from, to) {
        (List(from), List(to)) => casts_exactly(from, to),
        (_, Text) => matches!(from, Text | SmallInt | Int | BigInt | Date),
        _ => true,
    }
}
