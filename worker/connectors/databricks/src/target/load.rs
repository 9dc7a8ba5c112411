//! Turns a batch into one statement, after the warehouse has counted what that will do.

use arrow::array::ArrayRef;
use lakeferry_common::ids::BatchId;
use lakeferry_common::json::Opaque;
use lakeferry_common::schema::Column;
use lakeferry_common::target::{Batch, Change, Commit, Marker, Merge, TargetTable, Write};
use lakeferry_common::{Error, Result};

use super::ledger::{Counts, Intent, Record, Repeat};
use super::names::{FullName, quoted};
use super::sql::change::Deletes;
use super::sql::definition::{Definition, declare_key, properties};
use super::sql::{Sides, Statements, append, change, merge};
use super::stage::{self, Files, Staging};
use super::table::Table;
use super::writer::Writer;
use crate::api::Reply;

impl Writer<'_> {
    pub fn commit(&mut self, batch: &Batch, change: Option<Change<'_>>, memory: usize) -> Result<Commit> {
        if let Some(commit) = self.check_marker(batch.previous, &batch.marker, change.is_some())? {
            return Ok(commit);
        }
        let sizes = self.folder.sizes(batch.files.iter().map(|file| file.name.as_str()))?;
        if batch.files.iter().zip(sizes).any(|(file, size)| size != Some(file.bytes)) {
            return Ok(Commit::FilesMissing);
        }
        let staging = self.staging(&batch.marker);
        let files = Files::of(&batch.files)?;
        let Some(remakes) = self.make_room(batch, &files, &staging, memory)? else { return Ok(Commit::Conflict) };
        let deletes = change.map(|change| staging.named(change.deletes, memory)).transpose()?.unwrap_or_default();
        let gate = staging.gate(gate_values(batch)?)?;
        let load = Load { writer: self, batch, change, files: &files, deletes: &deletes, gate: &gate, remakes };
        let outcome = match load.plan() {
            Ok(Plan::Publish(intent)) => self.publish(*intent).map(|()| None),
            Ok(Plan::Nothing(record)) => self.note(*record).map(|()| None),
            Ok(Plan::Unexpected) => Ok(Some(Commit::Unexpected)),
            Err(error) => Err(error),
        };
        if self.ledger.state.pending.is_none() {
            stage::delete(&self.folder, [&gate])?;
            stage::delete(&self.folder, &deletes.names)?;
        }
        if matches!(outcome, Ok(None)) {
            stage::delete(&self.folder, &files.names)?;
        }
        Ok(outcome?.unwrap_or_else(|| self.committed()))
    }

    pub fn committed(&self) -> Commit {
        self.ledger.state.done.as_ref().map_or(Commit::Conflict, Record::commit)
    }

    /// The outcome, unless the table is still as `marker` was planned on. A change also needs its position.
    pub fn check_marker(&self, previous: Option<Marker>, marker: &Marker, is_change: bool) -> Result<Option<Commit>> {
        let record = self.record()?;
        let has_position = |record: &Option<Record>| record.as_ref().is_some_and(|record| record.position.is_some());
        let has_lost_position = has_position(&self.ledger.state.done) && !has_position(&record);
        Ok(match record {
            Some(record) if record.marker.id == marker.id => Some(record.commit()),
            _ if record.as_ref().map(|record| record.marker) != previous || (is_change && has_lost_position) => {
                Some(Commit::Conflict)
            }
            _ => None,
        })
    }

    pub fn staging(&self, marker: &Marker) -> Staging {
        Staging { folder: self.folder.clone(), batch: marker.batch, run: marker.run }
    }

    pub fn sides<'a>(&'a self, columns: &'a [Column], gate: &'a str, files: &'a Files) -> Sides<'a> {
        Sides { name: &self.name, table: self.table.as_ref(), columns, folder: self.folder.to_string(), gate, files }
    }

    /// As it will be once the table's id, version and rows are known.
    pub fn next_record(&self, marker: Marker, position: Option<Opaque>, counts: Counts, rows: u64) -> Record {
        let key = self.ledger.state.done.as_ref().map(|done| done.key.clone()).unwrap_or_default();
        let (table_id, version) =
            self.table.as_ref().map(|table| (table.id.clone(), table.version)).unwrap_or_default();
        Record { name: self.asked.clone(), marker, position, counts, key, table_id, version, rows }
    }
}

enum Plan {
    Publish(Box<Intent>),
    Nothing(Box<Record>),
    Unexpected,
}

struct Load<'a> {
    writer: &'a Writer<'a>,
    batch: &'a Batch,
    change: Option<Change<'a>>,
    files: &'a Files,
    deletes: &'a Files,
    gate: &'a str,
    /// The table is made, or made anew, by the same statement.
    remakes: bool,
}

impl Load<'_> {
    fn plan(&self) -> Result<Plan> {
        let Self { writer, batch, files, .. } = *self;
        let sides = writer.sides(&batch.table.columns, self.gate, files);
        let mut statements = self.statements(&sides, false)?;
        let reply = writer.run(&sides.with_totals(&statements.counts))?;
        let [staged, held, inserted, updated, deleted] =
            ["staged", "held", "inserted", "updated", "deleted"].map(|name| reply.number(0, name));
        let (staged, held) = (staged?, held?);
        let counts = match batch.write {
            Write::Replace => Counts { inserted: staged, updated: 0, deleted: held },
            _ => Counts { inserted: inserted?, updated: updated?, deleted: deleted? },
        };
        if staged != files.rows {
            return Err(Error::failed(format!("the warehouse finds {staged} staged rows, not {}", files.rows)));
        } else if !self.check(&sides, &reply, counts)? {
            return Ok(Plan::Unexpected);
        } else if self.change.is_some_and(|change| change.is_keyed) && reply.number(0, "twice")? > 0 {
            statements = self.statements(&sides, true)?;
        }

        let rows = (held + counts.inserted).saturating_sub(counts.deleted);
        let mut record = writer.next_record(batch.marker, batch.position.clone(), counts, rows);
        let (statement, repeat, then) = if self.remakes {
            let stamp = BatchId::random();
            record.key = key_of(&batch.table, files);
            (
                self.create(&statements.first_rows, stamp)?,
                Repeat::Stamped(stamp),
                declare_key(&writer.name, &record.key),
            )
        } else if counts == Counts::default() {
            return Ok(Plan::Nothing(Box::new(record)));
        } else {
            let only_adds = batch.write == Write::Append { reread: None };
            (statements.publish, if only_adds { Repeat::Loaded } else { Repeat::Same }, Vec::new())
        };
        let (gate, files) = (self.gate.to_owned(), [&files.names[..], &self.deletes.names].concat());
        let (base, keeps_rows) = (writer.table.as_ref().map(Table::base), false);
        Ok(Plan::Publish(Box::new(Intent {
            statement,
            repeat,
            then,
            gate,
            files,
            base,
            keeps_rows,
            rows,
            record: Some(record),
        })))
    }

    fn statements(&self, sides: &Sides<'_>, swaps: bool) -> Result<Statements> {
        let Some(change) = self.change else { return statements(sides, &self.batch.write) };
        let deletes = Deletes { files: self.deletes, by: change.deletes.columns };
        Ok(if change.is_keyed { change::keyed(sides, &deletes, swaps) } else { change::counted(sides, &deletes) })
    }

    /// False if the table lacks rows that a change must find.
    fn check(&self, sides: &Sides<'_>, reply: &Reply, counts: Counts) -> Result<bool> {
        match (&self.batch.write, self.change) {
            (_, Some(change)) => Ok(change.must_update.is_none_or(|must| must == counts.updated)
                && (!change.must_delete || reply.number(0, "found")? == self.deletes.rows)),
            (Write::Merge(merge), _) if reply.number(0, "twice")? > 0 => Err(self.duplicate(sides, merge)?),
            (Write::ReplaceSlice(_), _) if reply.number(0, "outside")? > 0 => Err(Error::failed(
                "some of the rows that were copied do not match --where as they are stored, so a rerun would add them again",
            )),
            _ => Ok(true),
        }
    }

    fn duplicate(&self, sides: &Sides<'_>, merge: &Merge) -> Result<Error> {
        let reply = self.writer.run(&merge::duplicate(sides, merge))?;
        let shown = |place: &usize| {
            format!("{}={}", sides.columns[*place].name, reply.get(0, &format!("c{place}")).unwrap_or("NULL"))
        };
        let key = merge.key.iter().map(shown).collect::<Vec<_>>().join(", ");
        let side = if reply.number(0, "copies")? > 1 { "the source" } else { "the target table" };
        Ok(Error::failed(format!(
            "{side} has more than one row with the key {key}: choose a --key that is unique there"
        )))
    }

    fn create(&self, rows: &str, stamp: BatchId) -> Result<String> {
        let (writer, wanted) = (self.writer, &self.batch.table);
        let stays = |name: &str| wanted.columns.iter().any(|column| column.name == name).then(|| name.to_owned());
        let definition = match &writer.table {
            Some(table) => with_settings(Definition::of(table, stays), wanted)?,
            None => new_definition(&writer.name, writer.settings.external_location.as_deref(), wanted)?,
        };
        let names: Vec<_> = wanted.columns.iter().map(|column| column.name.as_str()).collect();
        Ok(definition.create(&writer.name, writer.table.is_some(), stamp, &names, &select_as(&names, rows)))
    }
}

/// For all but a change.
pub fn statements(sides: &Sides<'_>, write: &Write) -> Result<Statements> {
    match write {
        Write::Replace | Write::Change => Ok(Statements {
            publish: sides.overwrite(&sides.own(), &sides.batch()),
            counts: "SELECT 1 AS one".to_owned(),
            first_rows: sides.batch(),
        }),
        Write::Append { reread: None } => Ok(append::all(sides)),
        Write::Append { reread: Some(reread) } => Ok(append::unread(sides, reread)),
        Write::ReplaceSlice(slice) => append::slice(sides, slice),
        Write::Merge(how) => Ok(merge::statements(sides, how)),
    }
}

pub fn new_definition(name: &FullName, external: Option<&str>, wanted: &TargetTable) -> Result<Definition> {
    let location = external.map(|root| format!("{}/{}/{}", root.trim_end_matches('/'), name.schema, name.table));
    with_settings(Definition { location, ..Definition::default() }, wanted)
}

fn with_settings(mut definition: Definition, wanted: &TargetTable) -> Result<Definition> {
    if !wanted.settings.partition_by.is_empty() {
        definition.partition_by = names_at(wanted, &wanted.settings.partition_by);
    }
    definition.properties.extend(properties(&wanted.settings)?);
    Ok(definition)
}

/// A primary key has no NULL.
pub fn key_of(table: &TargetTable, files: &Files) -> Vec<String> {
    let key = &table.settings.key;
    if key.iter().any(|place| files.with_nulls.contains(place)) { Vec::new() } else { names_at(table, key) }
}

pub fn names_at(table: &TargetTable, places: &[usize]) -> Vec<String> {
    places.iter().map(|place| table.columns[*place].name.clone()).collect()
}

pub fn select_as(names: &[&str], rows: &str) -> String {
    let values: Vec<_> =
        names.iter().enumerate().map(|(place, name)| format!("s.c{place} AS {}", quoted(name))).collect();
    format!("SELECT {} FROM {rows} s", values.join(", "))
}

fn gate_values(batch: &Batch) -> Result<Vec<ArrayRef>> {
    let Write::Append { reread: Some(reread) } = &batch.write else { return Ok(Vec::new()) };
    reread.highest.iter().map(|highest| highest.to_array(&batch.table.columns[reread.cursor].ty.to_arrow())).collect()
}
