//! Cuts the log between transactions, at the same place for every table.

mod decode;
mod encode;
mod exclusions;
mod filter;
mod member;
mod outlets;
mod pace;
mod tables;

use std::collections::HashSet;

use lakeferry_common::Result;
use lakeferry_common::ids::CutNumber;
use lakeferry_common::log::{Bookmark, Changes, Followed, LogSink, Progress, Retention};
use lakeferry_common::protocol::{CaptureOrder, Cut, Mark, Start};
use lakeferry_common::schema::{Column, TableName};
use lakeferry_common::source::{Listed, SourceTable};
use lakeferry_common::telemetry::METRICS;

use self::outlets::Outlets;
pub use self::pace::Pace;
use self::tables::Tables;
use super::backlog::{Head, Manifest, Roster, fresh_roster_name};
use crate::planning::selection::choose_scan;
use crate::tasks::TaskContext;

/// Gathers one cut after another.
pub struct Cutter<'a> {
    pub tables: Tables<'a>,
    pub pace: Pace<'a>,
    task: &'a TaskContext,
    outlets: Outlets<'a>,
    last: Option<Manifest>,
    /// The oldest stored cut, until this capture has sealed one.
    opens: Option<Start>,
}

impl<'a> Cutter<'a> {
    pub fn new(task: &'a TaskContext, order: &'a CaptureOrder, head: Option<Head>) -> Self {
        let (last, roster, oldest) = match head {
            Some(Head { manifest, roster, oldest }) => (Some(manifest), roster, oldest),
            None => (None, None, Start { cut: CutNumber(1), bytes: 0 }),
        };
        let next = last.as_ref().map_or(oldest.cut, |last| last.mark.cut.next());
        Self {
            tables: Tables::new(task, order, roster.unwrap_or_default()),
            pace: Pace::new(task),
            task,
            outlets: Outlets::new(task, order, next),
            last,
            opens: Some(oldest),
        }
    }

    /// Where the stored cuts end.
    pub fn bookmark(&self) -> Option<&Bookmark> {
        self.last.as_ref().map(|last| &last.bookmark)
    }

    /// Not one table can be followed, so the run is over before it has begun.
    pub fn is_in_vain(&self) -> bool {
        self.opens.is_some() && self.tables.are_all_refused()
    }

    /// Whether a cut here would say anything.
    pub fn has_news(&self, bookmark: &Bookmark) -> bool {
        self.opens.is_some()
            || self.tables.has_news()
            || self.pace.has_answer(bookmark.position)
            || self.bookmark().is_none_or(|last| last.position != bookmark.position)
    }

    /// Makes the cut's changes durable. Gives its manifest, and the roster if that is new.
    pub fn end_cut(&mut self, bookmark: Bookmark) -> Result<(Manifest, Option<Roster>)> {
        let (cut, roster) = (self.outlets.cut, self.tables.take_roster(self.opens.is_some())?);
        let (pieces, bytes) = self.outlets.finish()?;
        let last = self.last.as_ref();
        let mut earlier = last.map(Manifest::last_changes).unwrap_or_default();
        if let Some(roster) = &roster {
            let streams: HashSet<_> =
                roster.tables.iter().filter_map(|entry| Some(entry.member.as_ref()?.stream)).collect();
            earlier.retain(|stream, _| streams.contains(stream));
        }
        let mark = Mark {
            cut,
            position: bookmark.position,
            shown: bookmark.shown.clone(),
            time: chrono::Utc::now(),
            bytes: last.map_or(0, |last| last.mark.bytes) + bytes,
        };
        let name = last.filter(|_| roster.is_none()).map_or_else(|| fresh_roster_name(cut), |it| it.roster.clone());
        Ok((Manifest { mark, bookmark, bytes, roster: name, earlier, pieces }, roster))
    }

    /// Starts the next cut, once this one's manifest is stored, and gives what the coordinator needs to know.
    pub fn sealed(&mut self, manifest: Manifest, retention: Option<Retention>) -> Cut {
        let mark = self.last.insert(manifest).mark.clone();
        let (progress, answers) = self.pace.restart(mark.position, self.tables.has_held());
        METRICS.changes_captured.add(progress.rows, &[]);
        let (opens, news) = (self.opens.take(), self.tables.take_news());
        Cut { mark, opens, rows: progress.rows, oldest: progress.oldest, answers, retention, news }
    }
}

impl LogSink for Cutter<'_> {
    fn choose(&mut self, listed: &[Listed]) -> Result<Vec<TableName>> {
        self.tables.choose(listed)
    }

    fn define(&mut self, table: &TableName, definition: Result<Followed>) -> Result<()> {
        self.tables.define(table, definition);
        Ok(())
    }

    fn copied(&self, table: &SourceTable) -> Vec<Column> {
        let scan = choose_scan(table.clone(), &self.task.job.options_for(&table.name), self.task.run.started);
        scan.map(|scan| scan.columns).unwrap_or_default()
    }

    fn take(&mut self, table: &TableName, changes: &mut dyn Changes) -> Result<()> {
        match self.tables.encode(table, changes)? {
            Some(encoded) => self.outlets.write(table, encoded),
            None => Ok(()),
        }
    }

    fn has_enough(&mut self, progress: &Progress) -> bool {
        self.pace.has_enough(progress) || self.opens.is_some()
    }
}
