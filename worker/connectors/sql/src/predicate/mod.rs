//! `--where`: parsed once into a tree of our own, then rendered for each system.
//!
//! The language is a part of PostgreSQL's, with PostgreSQL's meaning. No text of the user's reaches
//! a server except as a quoted literal, a checked number or the quoted name of a known column.

mod expr;
mod fold;
mod lower;
mod postgres;
mod render;
mod sqlite;
mod syntax;
#[cfg(test)]
mod tests;
mod time;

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
