//! The actions of one commit.

use std::collections::BTreeMap;

use lakeferry_common::Result;
use lakeferry_common::ids::JobName;
use lakeferry_common::target::{Strategy, Write};

use crate::actions::{Action, ChangeFile, CommitInfo, DomainMetadata, RowIds};
use crate::definition::Definition;
use crate::definition::altered::Impact;
use crate::edit::{Counts, Edit};
use crate::live_file::LiveFile;
use crate::marker::Record;
use crate::table::Table;
use crate::tombstones;

pub const ENGINE: &str = concat!("Lakeferry/", env!("CARGO_PKG_VERSION"));

#[derive(Clone, Copy, PartialEq)]
pub enum Operation<'a> {
    Write(&'a Write),
    Alter(Impact),
}

pub struct Entry<'a> {
    pub table: Option<&'a Table>,
    pub operation: Operation<'a>,
    pub definition: &'a Definition,
    pub edit: &'a Edit,
    pub record: &'a Record,
}

impl Entry<'_> {
    pub fn actions(&self, job: &JobName) -> Result<Vec<Action>> {
        let now = chrono::Utc::now().timestamp_millis();
        // Rows that are only widened have not changed, and a change feed must not take them for new.
        let data_change = self.edit.counts != Counts::default()
            || matches!(self.operation, Operation::Write(Write::Replace) | Operation::Alter(Impact::Values));
        let mut actions = vec![Action::CommitInfo(self.commit_info(now)?)];
        actions.extend(self.definition.protocol.clone().map(Action::Protocol));
        actions.extend(self.definition.metadata.clone().map(Action::MetaData));
        let is_change = self.operation == Operation::Write(&Write::Change);
        actions.extend(self.record.transactions(job, self.table, is_change).into_iter().map(Action::Txn));
        if let Some(table) = self.table {
            actions.extend(tombstones::removals(table, &self.edit.removed, &self.edit.added, now, data_change));
        }

        let mut next_row_id = self.table.map_or(Ok(None), Table::next_row_id)?;
        for file in &self.edit.added {
            let mut add = file.addition(now, data_change);
            if let Some(next) = next_row_id.as_mut().filter(|_| add.row_ids.base_row_id.is_none()) {
                add.row_ids =
                    RowIds { base_row_id: Some(*next), default_row_commit_version: Some(self.record.version) };
                *next += (file.rows + file.deleted_rows()) as i64;
            }
            actions.push(Action::Add(add));
        }
        actions.extend(self.edit.feed.iter().map(|file| {
            let LiveFile { path, partition_values, size, .. } = file.clone();
            Action::Cdc(ChangeFile { path, partition_values, size, data_change: false })
        }));
        actions.extend(next_row_id.map(|next| {
            let configuration = serde_json::json!({ "rowIdHighWaterMark": next - 1 }).to_string();
            Action::DomainMetadata(DomainMetadata { domain: "delta.rowTracking", configuration, removed: false })
        }));
        Ok(actions)
    }

    /// In Spark's words, where it has any.
    fn commit_info(&self, now: i64) -> Result<CommitInfo> {
        let Counts { inserted, updated, deleted } = self.edit.counts;
        let written = [("numOutputRows", inserted + updated), ("numDeletedRows", deleted + updated)];
        let merged =
            [("numTargetRowsInserted", inserted), ("numTargetRowsUpdated", updated), ("numTargetRowsDeleted", deleted)];
        let (operation, parameters, rows): (_, &[(_, &str)], &[_]) = match self.operation {
            Operation::Alter(_) => ("CHANGE COLUMN", &[], &[]),
            Operation::Write(Write::Replace) => ("WRITE", &[("mode", "Overwrite")], &written),
            Operation::Write(Write::Append { .. }) => ("WRITE", &[("mode", "Append")], &written),
            Operation::Write(Write::ReplaceSlice(slice)) => {
                ("WRITE", &[("mode", "Overwrite"), ("predicate", &slice.filter.text)], &written)
            }
            Operation::Write(Write::Change) => ("MERGE", &[("strategy", "changes")], &merged),
            Operation::Write(Write::Merge(merge)) => match merge.strategy {
                Strategy::Merge => ("MERGE", &[("strategy", "merge")], &merged),
                Strategy::Switch => ("MERGE", &[("strategy", "switch")], &merged),
                Strategy::DeleteInsert => ("DELETE AND INSERT", &[("strategy", "delete-insert")], &written),
            },
        };
        let new_files = || self.edit.added.iter().filter(|file| file.deletion_vector.is_none());
        let files = [("numFiles", new_files().count() as u64), ("numOutputBytes", new_files().map(|it| it.size).sum())];
        let last_timestamp = self.table.map_or(Ok(None), Table::in_commit_timestamp)?;
        Ok(CommitInfo {
            timestamp: now,
            in_commit_timestamp: last_timestamp.map(|last| now.max(last + 1)),
            operation,
            operation_parameters: parameters.iter().map(|(name, value)| (*name, (*value).to_owned())).collect(),
            operation_metrics: BTreeMap::from_iter(rows.iter().chain(&files).map(|(name, it)| (*name, it.to_string()))),
            read_version: self.table.map(Table::version),
            is_blind_append: self.operation == Operation::Write(&Write::Append { reread: None })
                && self.edit.removed.is_empty(),
            engine_info: ENGINE,
        })
    }
}
