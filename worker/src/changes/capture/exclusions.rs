//! Keeps a rename from bringing in a column that the job leaves out.

use lakeferry_common::ids::{ColumnId, Digest};
use lakeferry_common::job::JobSpec;
use lakeferry_common::log::ColumnIds;
use lakeferry_common::{Error, Result};

use crate::changes::backlog::{Exclusions, Member};

/// A table that has gone cannot be told from one that is only renamed, so this many more are remembered.
const MOST_UNLISTED: usize = 1000;

impl Exclusions {
    /// Whoever changes the job's lists has said anew what is left out.
    pub fn under(self, job: &JobSpec) -> Self {
        let lists = job.rules.iter().map(|rule| (&rule.pattern, &rule.options.exclude_columns));
        let lists: Vec<_> = lists.filter(|(_, names)| !names.is_empty()).collect();
        let asked = Some(Digest::of(&(&job.defaults.exclude_columns, lists)));
        if self.asked == asked { self } else { Self { asked, tables: Vec::new() } }
    }

    /// Gives all of the table's columns that are left out, and fails if the member has one of them.
    pub fn check(&mut self, member: &Member, ids: &ColumnIds, named: &[String]) -> Result<Vec<ColumnId>> {
        let earlier = self.tables.iter().position(|(table, _)| *table == ids.table);
        let mut excluded = earlier.map(|place| self.tables.remove(place).1).unwrap_or_default();
        excluded.extend(named.iter().filter_map(|name| ids.of(&member.followed.table, name)));
        excluded.sort();
        excluded.dedup();
        self.tables.extend((!excluded.is_empty()).then(|| (ids.table, excluded.clone())));
        match member.columns.iter().find(|column| excluded.contains(&column.id)) {
            None => Ok(excluded),
            Some(renamed) => Err(Error::failed(format!(
                "a column that the job leaves out was renamed to \"{}\", and would now be copied: change \
                 --exclude-columns to say whether it should be",
                renamed.column.name
            ))),
        }
    }

    pub fn forget_old(&mut self, listed: usize) {
        self.tables.drain(..self.tables.len().saturating_sub(listed + MOST_UNLISTED));
    }
}
