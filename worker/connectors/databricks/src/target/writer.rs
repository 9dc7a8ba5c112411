//! Sends a table's statements so that each takes effect once, and none after a later one.
//!
//! A statement is entered in the ledger, sent, and settled. Whoever finds one unsettled sends it again, which
//! does no harm. Settling deletes its gate, so a copy that starts late fails.

use std::collections::HashMap;
use std::sync::Mutex;

use lakeferry_common::ids::JobName;
use lakeferry_common::job::WarehouseSettings;
use lakeferry_common::schema::TableName;
use lakeferry_common::target::Existing;
use lakeferry_common::{Cancel, Error, ErrorKind, Result, lock};
use lakeferry_storage::Folder;

use super::ledger::{Base, Intent, Ledger, Record, Repeat, State};
use super::names::FullName;
use super::sql::definition::{self, STAMP, create_schema};
use super::stage;
use super::table::{Operation, Table};
use crate::api::{Fault, Reply, Workspace};
use crate::types::column_type;

pub type KnownTables = Mutex<HashMap<TableName, Table>>;

/// One table, as one job last saw it.
pub struct Writer<'a> {
    pub workspace: &'a Workspace,
    pub job: &'a JobName,
    pub settings: &'a WarehouseSettings,
    pub cancel: &'a Cancel,
    /// As the job spells it.
    pub asked: &'a TableName,
    pub name: FullName,
    pub folder: Folder,
    pub ledger: Ledger,
    pub table: Option<Table>,
    pub known: &'a KnownTables,
}

impl Writer<'_> {
    pub fn run(&self, sql: &str) -> Result<Reply> {
        Ok(self.workspace.run(sql, self.cancel)?)
    }

    pub fn count(&self) -> Result<u64> {
        self.run(&format!("SELECT count(*) AS n FROM {}", self.name))?.number(0, "n")
    }

    pub fn look(&mut self) -> Result<()> {
        self.look_after(0)
    }

    /// It takes one statement if the table is as it was last seen, but for so many of the job's commits of rows.
    fn look_after(&mut self, commits: usize) -> Result<()> {
        let known = lock(self.known).remove(self.asked);
        self.table = match known.and_then(|table| table.after(commits, self.workspace, self.cancel)) {
            None => Table::describe(self.workspace, &self.name, self.cancel)?,
            table => table,
        };
        lock(self.known).extend(self.table.clone().map(|table| (self.asked.clone(), table)));
        Ok(())
    }

    /// The job's last commit, as far as others have left it true.
    pub fn record(&self) -> Result<Option<Record>> {
        let both = self.ledger.state.done.as_ref().zip(self.table.as_ref());
        let Some((record, table)) = both.filter(|(record, table)| record.table_id == table.id) else { return Ok(None) };
        if record.name != *self.asked {
            return Err(Error::failed(format!(
                "{} is this job's copy of {}, as Databricks ignores case in names: give {} a target_table of its own",
                self.name, record.name, self.asked
            )));
        }
        let is_replaced = table.since(self.workspace, record.version, self.cancel)?.iter().any(Operation::replaces_all);
        Ok(Some(if is_replaced { record.clone().without_position() } else { record.clone() }))
    }

    pub fn existing(&self) -> Result<Option<Existing>> {
        let (Some(table), record) = (&self.table, self.record()?) else { return Ok(None) };
        let counted = record.as_ref().filter(|record| record.version == table.version).map(|record| record.rows);
        Ok(Some(Existing {
            marker: record.as_ref().map(|record| record.marker),
            position: record.and_then(|record| record.position),
            columns: table.columns.iter().map(|it| (it.name.clone(), column_type(&it.type_text))).collect(),
            rows: counted.map_or_else(|| self.count(), Ok)?,
            version: Some(table.version),
        }))
    }

    /// Finishes what an earlier worker left unsettled, and forgets a table that has been dropped.
    pub fn recover(&mut self) -> Result<()> {
        if let Some(intent) = self.ledger.state.pending.clone() {
            // From here on, its first sender can no longer withdraw it.
            self.ledger.write(self.ledger.state.clone())?;
            self.repeat(intent)?;
        }
        let State { done, spent, .. } = &self.ledger.state;
        if done.as_ref().is_some_and(|done| self.table.as_ref().is_none_or(|table| table.id != done.table_id)) {
            self.ledger.write(State { spent: spent.clone(), ..State::default() })?;
        }
        Ok(())
    }

    pub fn publish(&mut self, intent: Intent) -> Result<()> {
        stage::delete(&self.folder, &self.ledger.state.spent)?;
        let done = self.ledger.state.done.clone();
        self.ledger.write(State { done: done.clone(), pending: Some(intent.clone()), spent: None })?;
        fail::fail_point!("warehouse-before-statement");
        let Err(fault) = self.send(&intent) else { return self.complete(intent, true) };
        // A statement can fail after its commit, so only the table's history shows that it did nothing.
        if !fault.may_have_run && self.look().is_ok() && !self.has_changed_since(&intent)? {
            self.settle(&intent, done)?;
        }
        Err(fault.error)
    }

    fn send(&self, intent: &Intent) -> Result<(), Fault> {
        match self.workspace.run(&intent.statement, self.cancel) {
            Err(fault) if fault.is("SCHEMA_NOT_FOUND") && intent.base.is_none() => {
                self.run(&create_schema(&self.name.schema_sql(), self.job))?;
                self.workspace.run(&intent.statement, self.cancel).map(drop)
            }
            sent => sent.map(drop),
        }
    }

    fn repeat(&mut self, intent: Intent) -> Result<()> {
        let done = self.ledger.state.done.clone();
        let is_same_table = self.table.as_ref().map(|table| &table.id) == intent.base.as_ref().map(|base| &base.id);
        if is_same_table && intent.base.is_some() {
            self.fence()?;
        }
        if self.has_run(&intent) {
            return self.complete(intent, false);
        } else if !is_same_table || (intent.base.is_some() && matches!(intent.repeat, Repeat::Stamped(_))) {
            // Sent again, it would undo whatever has been written since.
            return self.withdraw(&intent, done);
        }
        let error = match self.send(&intent) {
            Ok(()) => return self.complete(intent, false),
            Err(fault) if fault.error.kind != ErrorKind::Failed => return Err(fault.error),
            Err(fault) => fault.error,
        };
        self.look()?;
        if self.has_run(&intent) {
            self.complete(intent, false)
        } else if !self.has_changed_since(&intent)? {
            self.withdraw(&intent, done)
        } else if intent.repeat == Repeat::Loaded {
            Err(error.context("finishing an append that was interrupted, which `lakeferry drop` gives up"))
        } else {
            // It may have run the first time, so all is read again.
            self.withdraw(&intent, done.map(Record::without_position))
        }
    }

    /// A change to a table's properties fails every write to it that is under way.
    fn fence(&mut self) -> Result<()> {
        match self.run(&definition::fence(&self.name)) {
            Err(error) if error.kind == ErrorKind::Failed => {
                tracing::warn!("cannot stop an earlier statement: {error}")
            }
            fenced => drop(fenced?),
        }
        self.look()
    }

    /// False too where the table cannot tell.
    fn has_run(&self, intent: &Intent) -> bool {
        self.table.as_ref().is_some_and(|table| match &intent.repeat {
            Repeat::Stamped(stamp) => table.properties.get(STAMP) == Some(&stamp.to_string()),
            Repeat::Added(column) => table.column(column).is_some(),
            Repeat::Same | Repeat::Loaded => false,
        })
    }

    fn has_changed_since(&self, intent: &Intent) -> Result<bool> {
        Ok(self.has_run(intent) || !self.writes_since(intent.base.as_ref())?.is_empty())
    }

    /// The commits that may have changed rows, the newest first.
    pub fn writes_since(&self, base: Option<&Base>) -> Result<Vec<Operation>> {
        let Some((table, base)) = self.table.as_ref().zip(base) else { return Ok(Vec::new()) };
        Ok(table
            .since(self.workspace, base.version, self.cancel)?
            .into_iter()
            .filter(Operation::may_change_rows)
            .collect())
    }

    fn complete(&mut self, intent: Intent, is_first: bool) -> Result<()> {
        fail::fail_point!("warehouse-after-statement");
        let rows = self.count()?;
        for statement in &intent.then {
            match self.run(statement) {
                Err(error) if error.kind == ErrorKind::Failed => tracing::warn!("cannot declare the key: {error}"),
                declared => drop(declared?),
            }
        }
        self.look_after(usize::from(is_first && matches!(intent.repeat, Repeat::Same | Repeat::Loaded)))?;
        let table = self.table.as_ref().ok_or_else(|| Error::passing("someone else dropped the target table"))?;
        let writes = self.writes_since(intent.base.as_ref())?;
        let problem = match &writes[..] {
            [] | [_] if rows != intent.rows && (intent.base.is_some() || is_first) => {
                Some(format!("the warehouse left {rows} rows in the table, not {}", intent.rows))
            }
            [last, _, ..] if intent.keeps_rows && last.replaces_all() => Some(
                "someone wrote to the table just before it was made anew with other columns, which undid that"
                    .to_owned(),
            ),
            _ => None,
        };
        let own = usize::from(
            matches!(intent.repeat, Repeat::Stamped(_)) || intent.statement.starts_with("INSERT OVERWRITE"),
        );
        let has_place = problem.is_none() && writes.iter().filter(|write| write.replaces_all()).count() <= own;
        let record =
            intent.record.clone().map(|it| Record { table_id: table.id.clone(), version: table.version, rows, ..it });
        self.settle(&intent, if has_place { record } else { record.map(Record::without_position) })?;
        let Some(problem) = problem else { return Ok(()) };
        let undo = writes
            .first()
            .map(|last| format!(": RESTORE TABLE {} TO VERSION AS OF {} goes back", self.name, last.version - 1));
        Err(Error::failed(problem + &undo.unwrap_or_default()))
    }

    /// An append reads no gate, so its rows go too.
    fn withdraw(&mut self, intent: &Intent, done: Option<Record>) -> Result<()> {
        self.settle(intent, done)?;
        stage::delete(&self.folder, &intent.files)
    }

    pub fn settle(&mut self, intent: &Intent, done: Option<Record>) -> Result<()> {
        self.ledger.write(State { done, pending: None, spent: Some(intent.gate.clone()) })?;
        stage::delete(&self.folder, [&intent.gate])
    }

    /// For a batch that changes nothing in the table.
    pub fn note(&mut self, record: Record) -> Result<()> {
        self.ledger.write(State { done: Some(record), pending: None, spent: self.ledger.state.spent.clone() })
    }
}
