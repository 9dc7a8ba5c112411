//! Tells the user about a run as it goes, and how it ended.

use std::collections::{BTreeMap, HashSet};
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use lakeferry_common::protocol::{EventKind, JobReport, Purpose, Status, TableReport};

use super::bars::{Bars, expected_rows};
use super::text::{count, counted, note};
use super::{Format, plan, reports};

const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Narrator {
    purpose: Purpose,
    format: Format,
    bars: Option<Bars>,
    said: HashSet<String>,
    last_line: Instant,
}

impl Narrator {
    pub fn new(purpose: Purpose, format: Format) -> Self {
        let bars = (purpose == Purpose::Sync && std::io::stderr().is_terminal()).then(Bars::new);
        Self { purpose, format, bars, said: HashSet::new(), last_line: Instant::now() }
    }

    pub fn observe(&mut self, report: &JobReport) {
        let ended = report.status.has_ended();
        let mut news: Vec<_> = report.waiting.iter().cloned().collect();
        // Counts of replaced values grow until their table has ended.
        let events = report.tables.iter().flat_map(|table| {
            let settled = table.events.iter().filter(|event| event.count.is_none() || table.status.has_ended());
            settled.map(|event| (&*table.source, &*event.message))
        });
        news.extend(grouped(events));
        if self.bars.is_none() && self.purpose == Purpose::Sync {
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
            None if self.last_line.elapsed() > LINE_INTERVAL => {
                self.last_line = Instant::now();
                note(&progress_line(report));
            }
            None => {}
        }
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
        let errors = report.tables.iter().filter_map(|table| {
            Some((&*table.source, table.error.as_ref()?.strip_prefix(&table.source)?.strip_prefix(": ")?))
        });
        report.error.iter().cloned().chain(grouped(errors)).for_each(|error| note(&format!("error: {error}")));
        if report.status == Status::Interrupted {
            note("interrupted: run the same command again to resume");
        } else if report.resumable && self.purpose == Purpose::Sync {
            note("the same command carries this run on, and until it succeeds appends no table a second time");
        }
    }
}

fn was_skipped(table: &TableReport) -> bool {
    table.events.iter().any(|event| event.kind == EventKind::AlreadyAppended)
}

/// One line for each message, since a fault at either end befalls every table alike.
fn grouped<'a>(messages: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<String> {
    const MOST_NAMED: usize = 5;
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    messages.for_each(|(table, message)| tables.entry(message).or_default().push(table));
    let line = |(message, tables): (&str, Vec<&str>)| match tables.len() {
        ..=MOST_NAMED => format!("{}: {message}", tables.join(", ")),
        _ => format!("{} and other tables: {message}", tables[0]),
    };
    tables.into_iter().map(line).collect()
}

fn progress_line(report: &JobReport) -> String {
    let ended = report.tables.iter().filter(|table| table.status.has_ended()).count();
    let read: u64 = report.tables.iter().map(|table| table.rows_read).sum();
    let expected: u64 = report.tables.iter().map(expected_rows).sum();
    format!(
        "{ended} of {} tables, {} of about {} rows, {:.0} s",
        report.tables.len(),
        count(read),
        count(expected),
        report.seconds
    )
}
