//! Progress bars, for a terminal.

use std::collections::BTreeMap;

use indicatif::{MultiProgress, ProgressBar, ProgressState, ProgressStyle};
use lakeferry_common::protocol::{JobReport, Status, TableReport};

use super::log;
use super::text::{count, printable};

const MOST_TABLE_BARS: usize = 8;

pub struct Bars {
    all: MultiProgress,
    total: ProgressBar,
    tables: BTreeMap<String, ProgressBar>,
}

impl Bars {
    pub fn new() -> Self {
        let all = MultiProgress::new();
        Self { total: all.add(bar()), all, tables: BTreeMap::new() }
    }

    pub fn update(&mut self, report: &JobReport) {
        let ended = report.tables.iter().filter(|table| table.status.has_ended()).count();
        let tables = || format!("{ended} of {} tables", report.tables.len());
        self.total.set_message(report.cdc.as_ref().map_or_else(tables, log::lag));
        let changed = |table: &TableReport| table.inserted + table.updated + table.deleted;
        self.total.set_length(report.tables.iter().map(|table| expected_rows(table).max(changed(table))).sum());
        self.total.set_position(report.tables.iter().map(|table| table.rows_read.max(changed(table))).sum());

        let reading = report
            .tables
            .iter()
            .filter(|table| table.status == Status::Running && table.rows_read > 0 && table.chunks_done < table.chunks);
        let shown: BTreeMap<_, _> = reading.take(MOST_TABLE_BARS).map(|table| (&table.source, table)).collect();
        for (_, bar) in self.tables.extract_if(.., |name, _| !shown.contains_key(name)) {
            self.all.remove(&bar);
        }
        for (name, table) in shown {
            let new_bar = || self.all.insert_before(&self.total, bar().with_message(printable(name)));
            let bar = self.tables.entry(name.clone()).or_insert_with(new_bar);
            bar.set_length(expected_rows(table));
            bar.set_position(table.rows_read);
        }
    }

    pub fn suspend(&self, print: impl FnOnce()) {
        self.all.suspend(print);
    }
}

impl Drop for Bars {
    fn drop(&mut self) {
        self.tables.values().chain([&self.total]).for_each(ProgressBar::finish_and_clear);
    }
}

pub fn expected_rows(table: &TableReport) -> u64 {
    table.rows_source.or(table.rows_estimate).unwrap_or(0).max(table.rows_read)
}

fn bar() -> ProgressBar {
    let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let _ = write!(out, "{:>10}", count(state.per_sec() as u64));
    };
    let style = ProgressStyle::with_template("{msg:26!} {wide_bar} {human_pos:>13} rows {rate}/s {eta:>4} left");
    ProgressBar::new(0).with_style(style.expect("a valid template").with_key("rate", rate))
}
