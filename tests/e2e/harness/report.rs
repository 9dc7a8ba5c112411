//! What a finished `lakeferry` command said.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::delta::Delta;
use super::workspace;

#[derive(Debug)]
pub struct Outcome {
    /// The exit status, or `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// Where it ran.
    pub(super) folder: PathBuf,
}

/// The `--json` report of a sync, written out here so that a renamed field fails a test.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Report {
    pub job: String,
    pub status: String,
    pub seconds: f64,
    pub tables: Vec<TableReport>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct TableReport {
    pub source: String,
    /// Empty if the table failed before it had one.
    #[serde(deserialize_with = "text_or_null")]
    pub target: String,
    pub status: String,
    pub rows_source: Option<u64>,
    pub rows_target: Option<u64>,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    pub chunks: u64,
    pub chunks_resumed: u64,
    pub renamed_columns: BTreeMap<String, String>,
    pub events: Vec<Value>,
    pub error: Option<String>,
}

fn text_or_null<'de, D: Deserializer<'de>>(json: D) -> Result<String, D::Error> {
    Option::deserialize(json).map(Option::unwrap_or_default)
}

impl TableReport {
    /// The messages of its events of one kind.
    pub fn messages(&self, kind: &str) -> Vec<&str> {
        let of_kind = self.events.iter().filter(|event| event["kind"] == kind);
        of_kind.map(|event| event["message"].as_str().unwrap()).collect()
    }

    /// Inserted, updated and deleted.
    pub fn counts(&self) -> [u64; 3] {
        [self.inserted, self.updated, self.deleted]
    }
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.fails(0, "")
    }

    /// Checks the exit status, and that the output has `words` in it.
    #[track_caller]
    pub fn fails(self, code: i32, words: &str) -> Self {
        let Self { stdout, stderr, .. } = &self;
        assert_eq!(self.code, Some(code), "exit status\n--- stdout\n{stdout}\n--- stderr\n{stderr}");
        assert!(self.says(words), "no {words:?} in the output\n--- stdout\n{stdout}\n--- stderr\n{stderr}");
        self
    }

    pub fn says(&self, words: &str) -> bool {
        self.stdout.contains(words) || self.stderr.contains(words)
    }

    /// The `--json` output of any command.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("stdout is not JSON: {error}: {self:#?}"))
    }

    #[track_caller]
    pub fn report(&self) -> Report {
        Report::deserialize(self.json()).unwrap_or_else(|error| panic!("{error} in the report {}", self.stdout))
    }

    /// The report on the source's `schema.table`.
    #[track_caller]
    pub fn table(&self, source: &str) -> TableReport {
        let found = self.report().tables.into_iter().find(|table| table.source == source);
        found.unwrap_or_else(|| panic!("no {source} in the report {}", self.stdout))
    }

    /// The table that the report says `schema.table` went to.
    #[track_caller]
    pub fn delta(&self, source: &str) -> Delta {
        let TableReport { target, renamed_columns, .. } = self.table(source);
        let location = match target.splitn(3, '.').collect::<Vec<_>>()[..] {
            _ if target.starts_with("s3://") => target.into(),
            [catalog, schema, table] if !target.contains('/') => workspace::table_path(catalog, schema, table),
            _ => self.folder.join(target),
        };
        Delta::at(location).with_renamed_columns(renamed_columns)
    }
}
