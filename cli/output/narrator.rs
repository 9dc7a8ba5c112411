//! Tells the user about a run as it goes, and how it ended.

use std::collections::{BTreeMap, HashSet};
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use lakeferry_common::protocol::{EventKind, JobReport, Purpose, Status, TableReport};

use super::bars::{Bars, expected_rows};
use super::text::{count, counted, note};
use super::{Format, log, plan, reports};

const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Narrator {
    purpose: Purpose,
    format: Format,
    bars: Option<Bars>,
    said: HashSet<String>,
    last_line: (Instant, String),
    /// For a run that leaves the source keeping its log.
    pub drop_command: Option<String>,
}

impl Narrator {
    pub fn new(purpose: Purpose, format: Format) -> Self {
        let bars = (purpose == Purpose::Sync && std::io::stderr().is_terminal()).then(Bars::new);
        Self {
            purpose,
            format,
            bars,
            said: HashSet::new(),
            last_line: (Instant::now(), String::new()),
            drop_command: None,
        }
    }

    pub fn observe(&mut self, report: &JobReport) {
        let ended = report.status.has_ended();
        let mut news: Vec<_> = report.waiting.iter().cloned().collect();
        let log = report.cdc.as_ref().filter(|_| self.purpose == Purpose::Sync);
        news.extend(log.and_then(|log| log.retention.as_ref()?.warning.as_ref()).map(|it| format!("warning: {it}")));
        let paused = report.tables.iter().filter(|table| table.status == Status::Paused);
        news.extend(grouped(paused.map(|table| (&*table.source, "paused, until `lakeferry job resume`"))));
        let follows = log.is_some_and(|log| log.follows);
        news.extend(table_errors(report).into_iter().filter(|_| follows && !ended).map(|it| format!("error: {it}")));
        // Counts of replaced values grow until their table has ended.
        let events = report.tables.iter().flat_map(|table| {
            let settled =
                table.events.iter().filter(|event| event.count.is_none() || table.status.has_ended() || follows);
            settled.map(|event| (&*table.source, &*event.message))
        });
        news.extend(grouped(events));
        if self.bars.is_none() && self.purpose == Purpose::Sync && log.is_none() {
            let copied = report.tables.iter().filter(|table| table.status == Status::Ok && !was_skipped(table));
            news.extend(copied.map(|table| {
                format!("{}: copied {}", table.source, counted((table.inserted + table.updated) as usize, "row"))
            }));
        }
        news.retain(|line| self.said.insert(line.clone()));
        let tell = || news.iter().for_each(|line| note(line));
        match &mut self.bars {
            Some(bars) if !news.is_empty() => bars.suspend(tell),
            _ => tell(),
        }
        match &mut self.bars {
            _ if ended => self.conclude(report),
            Some(bars) => bars.update(report),
            None if self.last_line.0.elapsed() > LINE_INTERVAL => {
                let line = progress_line(report);
                // A job that follows an idle source has nothing to say.
                if line != self.last_line.1 {
                    note(&line);
                }
                self.last_line = (Instant::now(), line);
            }
            None => {}
        }
    }

    pub fn caught_up(&mut self, report: &JobReport, has_failed: bool) {
        self.bars = None;
        let position = report.cdc.as_ref().and_then(|log| log.position.as_deref()).unwrap_or_default();
        let but = if has_failed { ", but for the tables that have failed" } else { "" };
        self.format.print(report, || format!("The job {} has caught up, at {position}{but}.\n", report.job));
        table_errors(report).iter().for_each(|error| note(&format!("error: {error}")));
    }

    fn conclude(&mut self, report: &JobReport) {
        self.bars = None;
        self.format.print(report, || match self.purpose {
            Purpose::Sync => reports::run(report),
            Purpose::Plan => plan::describe(report),
            Purpose::Drop if report.status == Status::Ok => {
                format!("Dropped the job {}. Its tables remain.\n", report.job)
            }
            Purpose::Drop => String::new(),
        });
        let errors = report.error.iter().chain(&report.missing).cloned().chain(table_errors(report));
        errors.for_each(|error| note(&format!("error: {error}")));
        let drop = self.drop_command.clone().unwrap_or_else(|| format!("lakeferry drop --name '{}'", report.job));
        report.cdc.iter().filter_map(|log| log::slot_left_behind(log, &drop)).for_each(|line| note(&line));
        report.left_slots.iter().for_each(|slot| note(&log::earlier_slot(slot)));
        if report.status == Status::Interrupted {
            note("interrupted: run the same command again to resume");
        } else if report.resumable && self.purpose == Purpose::Sync && report.cdc.is_none() {
            note("the same command carries this run on, and until it succeeds appends no table a second time");
        }
    }
}

fn table_errors(report: &JobReport) -> Vec<String> {
    grouped(report.tables.iter().filter_map(|table| {
        Some((&*table.source, table.error.as_ref()?.strip_prefix(&table.source)?.strip_prefix(": ")?))
    }))
}

fn was_skipped(table: &TableReport) -> bool {
    table.events.iter().any(|event| event.kind == EventKind::AlreadyAppended)
}

/// One line for each message, since a fault at either end befalls every table alike.
fn grouped<'a>(messages: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    const MOST_NAMED: usize = 5;
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    let mut seen = HashSet::new();
    messages.filter(|it| seen.insert(*it)).for_each(|(table, message)| tables.entry(message).or_default().push(table));
    let line = |(message, tables): (&str, Vec<&str>)| match tables.len() {
        ..=MOST_NAMED => format!("{}: {message}", tables.join(", ")),
        _ => format!("{} and other tables: {message}", tables[0]),
    };
    tables.into_iter().map(line).collect()
}

fn progress_line(report: &JobReport) -> String {
    let is_copied = |table: &&TableReport| table.rows_target.is_some() && table.chunks_done == table.chunks;
    let ended = report.tables.iter().filter(|table| table.status.has_ended() || is_copied(table)).count();
    let lag = match &report.cdc {
        Some(log) if ended == report.tables.len() => return log::progress_line(report, log),
        log => log.as_ref().map(|log| format!(", {}", log::lag(log))).unwrap_or_default(),
    };
    let read: u64 = report.tables.iter().map(|table| table.rows_read).sum();
    let expected: u64 = report.tables.iter().map(expected_rows).sum();
    format!(
        "{ended} of {} tables, {} of about {} rows, {:.0} s{lag}",
        report.tables.len(),
        count(read),
        count(expected),
        report.seconds
    )
}
