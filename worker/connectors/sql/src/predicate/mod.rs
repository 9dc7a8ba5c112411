//! `--where`: parsed once into a tree of our own, then rendered for each system or evaluated on Arrow arrays.
//!
//! The language is a part of PostgreSQL's, with PostgreSQL's meaning. No text of the user's reaches
//! a server except as a quoted literal, a checked number or the quoted name of a known column.

mod databricks;
mod evaluate;
mod expr;
mod fold;
mod lower;
mod names;
mod postgres;
mod render;
mod sqlite;
mod syntax;
#[cfg(test)]
mod tests;
mod time;

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, BooleanArray, new_empty_array};
use lakeferry_common::source::{Filter, SourceColumn};
use lakeferry_common::{Context, Error, Result};

use self::expr::Expr;
use self::lower::Lowering;
use self::render::Renderer;
use crate::Dialect;

const MAX_BYTES: usize = 256 << 10;
/// A chain of AND or of OR counts as one level, however long it is.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq)]
pub struct Predicate(Expr);

impl Predicate {
    pub fn parse(filter: &Filter) -> Result<Self> {
        // sqlparser's tree is as deep as a chain of operators is long, and is dropped by recursion.
        const STACK_BYTES: usize = MAX_BYTES * 512;
        let parse = || Lowering { now: filter.now }.expr(&syntax::parse(&filter.text)?, 0);
        let parsed = std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, parse);
            parser.or_failed("starting a thread")?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        parsed.map(Self).map_err(in_where)
    }

    /// Fails if the predicate names a column that is not among these.
    pub fn check(&self, columns: &[SourceColumn]) -> Result<()> {
        // PostgreSQL can say all of the language, so only a name can fail.
        self.render(Dialect::Postgres, columns).map(drop)
    }

    /// The result can be joined to other conditions as it is. PostgreSQL's session must be in UTC.
    pub fn render(&self, dialect: Dialect, columns: &[SourceColumn]) -> Result<String> {
        Renderer { dialect, columns }.expr(&self.0).map_err(in_where)
    }

    /// The places of the columns that it uses, in order.
    pub fn columns(&self, columns: &[SourceColumn]) -> Result<Vec<usize>> {
        let used = self.0.column_names().into_iter().map(|name| names::find(columns, name));
        Ok(used.collect::<Result<BTreeSet<_>>>().map_err(in_where)?.into_iter().collect())
    }

    /// Fails, naming the construct, if [`Predicate::evaluate`] might not pick the rows that the source picks.
    pub fn check_evaluable(&self, columns: &[SourceColumn]) -> Result<()> {
        self.evaluate(columns, &|index| new_empty_array(&columns[index].ty.to_arrow()), 0).map(drop)
    }

    /// True for each row that the source would pick, and never NULL. `column` gives the values of a
    /// column that it uses, in the column's type or a wider one. Fails rather than guess.
    pub fn evaluate(
        &self,
        columns: &[SourceColumn],
        column: &dyn Fn(usize) -> ArrayRef,
        rows: usize,
    ) -> Result<BooleanArray> {
        evaluate::matches(&self.0, columns, column, rows).map_err(in_where)
    }

    /// False only if no row can match whose values are NULL or within `bounds`, which gives a column's
    /// inclusive minimum and maximum as arrays of one element.
    pub fn may_match(&self, columns: &[SourceColumn], bounds: &dyn Fn(usize) -> Option<(ArrayRef, ArrayRef)>) -> bool {
        evaluate::Skipping { columns, bounds }.may_be(&self.0, true)
    }
}

fn in_where(error: Error) -> Error {
    error.context("--where")
}

fn too_deep() -> Error {
    Error::usage(format!("it is nested more than {MAX_DEPTH} levels deep"))
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    const MOST_SHOWN_CHARS: usize = 100;
    let mut what = what.to_string();
    if let Some((end, _)) = what.char_indices().nth(MOST_SHOWN_CHARS) {
        what.replace_range(end.., "...");
    }
    Error::usage(format!("{what} is not supported. Put it in a view at the source, and copy the view"))
}
