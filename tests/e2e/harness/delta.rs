//! Delta tables, as Python's deltalake and DuckDB see them.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::reader;

#[derive(Clone, Copy, Debug, Serialize)]
pub enum Engine {
    Deltalake,
    DuckDb,
}

pub const ENGINES: [Engine; 2] = [Engine::Deltalake, Engine::DuckDb];

/// The rows of a query at a source.
#[derive(Clone, Debug)]
pub struct Expected {
    source: String,
    sql: String,
}

impl Expected {
    /// `source` is a PostgreSQL URL, `sqlite:PATH` or the URL of a [`super::Workspace`].
    pub fn new(source: &str, sql: &str) -> Self {
        Self { source: source.into(), sql: sql.into() }
    }
}

#[derive(Clone, Debug)]
pub struct Delta {
    location: String,
    engine: Engine,
    compared: String,
    renamed_columns: BTreeMap<String, String>,
}

/// A table's latest version.
#[derive(Debug, PartialEq, Deserialize)]
pub struct Description {
    pub version: u64,
    /// What the last commit says that it did.
    pub operation: String,
    pub reader_version: u32,
    pub writer_version: u32,
    pub features: Vec<String>,
    pub properties: BTreeMap<String, String>,
    /// Names and Delta's types, such as `long`, `decimal(10,2)` and `array<string>`.
    pub columns: Vec<(String, String)>,
    /// The add actions of its files, with `stats` parsed.
    pub adds: Vec<Value>,
    /// The version of each `txn` action, by application id.
    pub transactions: BTreeMap<String, i64>,
}

impl Description {
    pub fn types(&self) -> Vec<&str> {
        self.columns.iter().map(|(_, ty)| ty.as_str()).collect()
    }
}

impl Delta {
    /// `location` is an absolute path, or an `s3://` URL in the shared MinIO.
    pub fn at(location: impl AsRef<Path>) -> Self {
        let location = location.as_ref().display().to_string();
        Self {
            location,
            engine: Engine::Deltalake,
            compared: "SELECT * FROM t".into(),
            renamed_columns: BTreeMap::new(),
        }
    }

    pub fn read_by(&self, engine: Engine) -> Self {
        Self { engine, ..self.clone() }
    }

    /// Makes comparisons take the rows of a query that calls the table `t`, rather than all of it.
    pub fn seen_through(&self, sql: &str) -> Self {
        Self { compared: sql.into(), ..self.clone() }
    }

    /// Tells comparisons which source columns have other names here.
    pub fn with_renamed_columns(self, renamed_columns: BTreeMap<String, String>) -> Self {
        Self { renamed_columns, ..self }
    }

    /// Runs a query that calls the table `t`, and gives an array of rows, each an array. What JSON
    /// lacks is text: `"1.50"`, `"nan"`, `"\\x00ff"`, `"2024-01-31 12:00:00"`.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> Value {
        reader::call("sql", &self.location, json!({"engine": self.engine, "sql": sql}))
    }

    /// Like [`Delta::sql`], on an earlier version and always through deltalake.
    #[track_caller]
    pub fn sql_at(&self, version: u64, sql: &str) -> Value {
        reader::call("sql_at", &self.location, json!({"version": version, "sql": sql}))
    }

    #[track_caller]
    pub fn count(&self) -> u64 {
        self.sql("SELECT count(*) FROM t")[0][0].as_u64().unwrap()
    }

    #[track_caller]
    pub fn describe(&self) -> Description {
        reader::call("describe", &self.location, json!({}))
    }

    /// The change data feed from a version on, sorted: the version, the kind of change and the row.
    #[track_caller]
    pub fn changes_since(&self, version: u64) -> Value {
        reader::call("changes_since", &self.location, json!({"version": version}))
    }

    /// Each version must be the one before it with that version's changes applied.
    #[track_caller]
    pub fn assert_feed_explains_every_version(&self) {
        let unexplained: Vec<String> = reader::call("unexplained_changes", &self.location, json!({}));
        assert!(unexplained.is_empty(), "{}: {unexplained:#?}", self.location);
    }

    /// Runs an action of `other_writer.py` on a local table.
    #[track_caller]
    pub fn other_writer(&self, action: &str, options: Value) {
        reader::call("other_writer", &self.location, json!({"action": action, "options": options}))
    }

    /// Empty if the table has the same columns in the same order, and each row as many times.
    /// A string column must hold the source's own text form of each value.
    #[track_caller]
    pub fn differences(&self, expected: &Expected) -> Vec<String> {
        let Expected { source, sql } = expected;
        let Self { engine, compared, renamed_columns: renamed, .. } = self;
        let arguments =
            json!({"engine": engine, "compared": compared, "source": source, "sql": sql, "renamed": renamed});
        reader::call("differences", &self.location, arguments)
    }

    #[track_caller]
    pub fn assert_equals(&self, expected: &Expected) {
        let differences = self.differences(expected).join("\n");
        assert!(differences.is_empty(), "{} differs from {}:\n{differences}", self.location, expected.sql);
    }
}

/// The files under a table or a whole lake that no version of any table refers to.
#[track_caller]
pub fn stray_files(location: impl AsRef<Path>) -> Vec<String> {
    reader::call("stray_files", &location.as_ref().display().to_string(), json!({}))
}
