//! Runs a job's filter on changes.

use lakeferry_common::log::{Changes, Head, Operation};
use lakeferry_common::rows::{OnUnfit, RowRules};
use lakeferry_common::schema::Column;
use lakeferry_common::source::{Filter, Scan, SourceColumn};
use lakeferry_common::{Error, ErrorKind, Result};
use lakeferry_sql::Predicate;

use super::decode::decode;
use crate::changes::backlog::Member;
use crate::changes::rows::keep;

pub struct RowFilter {
    filter: Filter,
    predicate: Predicate,
    /// Those that it uses, which need not be copied.
    columns: Vec<SourceColumn>,
    /// The names of those and of the copied ones.
    read: Vec<String>,
    /// The log has enough of a row's old image to say whether that was in.
    pub knows_past: bool,
}

pub struct Verdicts {
    /// True too where the filter does not apply, or cannot tell.
    pub is_in: Vec<bool>,
    /// The rows for which the source gave the values that they leave out. `None` if it could not be asked.
    pub found: Option<Vec<usize>>,
    /// Updates, in order, that change nothing that the filter uses.
    pub unmoved: Vec<usize>,
}

impl RowFilter {
    pub fn new(filter: &Filter, scan: &Scan, member: &Member) -> Result<Self> {
        let (predicate, all) = (Predicate::parse(filter)?, &scan.table.columns);
        let columns: Vec<_> = predicate.columns(all)?.into_iter().map(|place| all[place].clone()).collect();
        let read = scan.columns.iter().map(|it| it.name.clone()).chain(columns.iter().map(|it| it.name.clone()));
        Ok(Self { filter: filter.clone(), predicate, read: read.collect(), columns, knows_past: member.knows_past() })
    }

    pub fn judge(&self, changes: &mut dyn Changes, heads: &[Head], rules: RowRules) -> Result<Verdicts> {
        // A row that enters the filter has no stored values to keep.
        let found = match changes.look_up(&self.read, &self.filter) {
            Err(error) if error.kind == ErrorKind::Busy => None,
            found => Some(found?),
        };
        let wanted = self.columns.iter().map(|column| Column::new(&column.name, column.ty.clone())).collect();
        let decoded = decode(changes, wanted, &[], RowRules { on_unfit: OnUnfit::Widen, ..rules }, &|_, _| false)?;

        let applies = |head: &Head| match head.operation {
            Operation::Insert | Operation::Update => true,
            Operation::Before | Operation::Delete => self.knows_past,
            Operation::Truncate | Operation::Fill => false,
        };
        let mut is_in = vec![true; heads.len()];
        for (row, _) in decoded.omitted.iter().filter(|(row, _)| applies(&heads[*row])) {
            let locked =
                || Error::new(ErrorKind::Busy, "it was locked, and its filter needs a value that the log left out");
            // If the row is not in by now, a later change says so.
            is_in[*row] = found.as_ref().ok_or_else(locked)?.binary_search(row).is_ok();
        }
        let is_tested = |row: &usize| applies(&heads[*row]) && is_in[*row];
        let values = if self.columns.is_empty() { Vec::new() } else { keep(decoded.columns, |row| is_tested(&row))? };
        let tested: Vec<_> = (0..heads.len()).filter(is_tested).collect();
        let matches = self.predicate.evaluate(&self.columns, &|column| values[column].clone(), tested.len())?;
        tested.into_iter().zip(matches.values()).for_each(|(row, matches)| is_in[row] = matches);
        let unmoved = decoded.omitted.chunk_by(|one, next| one.0 == next.0).filter(|it| it.len() == self.columns.len());
        Ok(Verdicts { is_in, found, unmoved: unmoved.map(|it| it[0].0).collect() })
    }
}
