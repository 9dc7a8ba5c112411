//! A job: what to copy, where to, and how.

mod file;
mod follow;
mod forms;
mod schedule;
mod settings;
mod warehouse;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::follow::{Apply, Deletes, LogSettings, OnMissingRow};
pub use self::forms::{Pattern, Size, Span};
pub use self::schedule::Schedule;
pub use self::settings::{Ends, Settings};
pub use self::warehouse::WarehouseSettings;
use crate::cursor::Overlap;
use crate::ids::JobName;
use crate::location::Location;
use crate::rows::OnUnfit;
use crate::schema::{ColumnType, TableName};
use crate::target::Strategy;

/// A job as the coordinator stores it. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub name: JobName,
    pub source: Location,
    /// The source without its user, password or options.
    pub source_identity: String,
    pub snapshot_source: Option<Location>,
    pub target: Location,
    #[serde(default)]
    pub target_identity: String,
    /// Empty means every table.
    pub tables: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
    pub rules: Vec<Rule>,
    pub defaults: TableOptions,
    pub source_region: Option<String>,
    pub target_region: Option<String>,
    pub parallel: Option<u32>,
    pub max_connections: u32,
    pub patience: Patience,
    pub show_values: bool,
    pub schedule: Option<Schedule>,
    #[serde(default)]
    pub log: LogSettings,
    #[serde(default)]
    pub warehouse: WarehouseSettings,
}

/// How long to keep trying.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patience {
    pub retries: u32,
    pub retry_interval: Duration,
    pub lock_wait: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub pattern: Pattern,
    pub options: TableOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Replace each table
    Overwrite,
    /// Add the rows to each table; with --where, in place of those that match
    Append,
    /// Update each table's rows by key, and add the new ones
    Merge,
    /// Copy each table, then apply the changes in the source's log
    Cdc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum OnSchemaChange {
    /// Add and widen columns, and keep those that the source has dropped
    Evolve,
    /// Fail the table
    Stop,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableOptions {
    /// `None` overwrites too, but only what the job made itself.
    pub mode: Option<Mode>,
    pub key: Vec<String>,
    pub filter: Option<String>,
    pub limit: Option<u64>,
    pub columns: Vec<String>,
    pub exclude_columns: Vec<String>,
    pub types: BTreeMap<String, ColumnType>,
    pub rename_columns: BTreeMap<String, String>,
    pub target_schema: Option<String>,
    pub target_table: Option<String>,
    pub on_unfit: Option<OnUnfit>,
    pub chunk_size: Option<u64>,
    pub strategy: Option<Strategy>,
    pub cursor: Option<String>,
    pub cursor_overlap: Option<Overlap>,
    pub on_schema_change: Option<OnSchemaChange>,
    pub partition_by: Vec<String>,
    pub table_properties: BTreeMap<String, String>,
    pub deletion_vectors: Option<bool>,
    pub change_data_feed: Option<bool>,
    pub deletes: Option<Deletes>,
    pub on_missing_row: Option<OnMissingRow>,
    #[serde(default)]
    pub take_over: bool,
}

impl TableOptions {
    /// Takes from `other` whatever is not set here. Exclusions add up, so that none is lost.
    fn or(self, other: &Self) -> Self {
        let other = other.clone();
        let or_list = |own: Vec<String>, other| if own.is_empty() { other } else { own };
        Self {
            mode: self.mode.or(other.mode),
            key: or_list(self.key, other.key),
            filter: self.filter.or(other.filter),
            limit: self.limit.or(other.limit),
            columns: or_list(self.columns, other.columns),
            exclude_columns: [self.exclude_columns, other.exclude_columns].concat(),
            types: other.types.into_iter().chain(self.types).collect(),
            rename_columns: other.rename_columns.into_iter().chain(self.rename_columns).collect(),
            target_schema: self.target_schema.or(other.target_schema),
            target_table: self.target_table.or(other.target_table),
            on_unfit: self.on_unfit.or(other.on_unfit),
            chunk_size: self.chunk_size.or(other.chunk_size),
            strategy: self.strategy.or(other.strategy),
            cursor: self.cursor.or(other.cursor),
            cursor_overlap: self.cursor_overlap.or(other.cursor_overlap),
            on_schema_change: self.on_schema_change.or(other.on_schema_change),
            partition_by: or_list(self.partition_by, other.partition_by),
            table_properties: other.table_properties.into_iter().chain(self.table_properties).collect(),
            deletion_vectors: self.deletion_vectors.or(other.deletion_vectors),
            change_data_feed: self.change_data_feed.or(other.change_data_feed),
            deletes: self.deletes.or(other.deletes),
            on_missing_row: self.on_missing_row.or(other.on_missing_row),
            take_over: self.take_over || other.take_over,
        }
    }

    pub fn follows_log(&self) -> bool {
        self.mode == Some(Mode::Cdc)
    }

    /// Every source column that these options name, each with the option that names it.
    pub fn named_columns(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let key = self.key.iter().map(|name| ("--key", name));
        key.chain(self.columns.iter().map(|name| ("--columns", name)))
            .chain(self.exclude_columns.iter().map(|name| ("--exclude-columns", name)))
            .chain(self.cursor.iter().map(|name| ("--cursor", name)))
            .chain(self.partition_by.iter().map(|name| ("--partition-by", name)))
            .chain(self.types.keys().map(|name| ("--type", name)))
            .chain(self.rename_columns.keys().map(|name| ("--rename-columns", name)))
    }

    pub fn target_name(&self, source: &TableName) -> TableName {
        TableName::new(
            self.target_schema.as_ref().unwrap_or(&source.schema),
            self.target_table.as_ref().unwrap_or(&source.table),
        )
    }
}

impl JobSpec {
    /// The defaults, and each rule's options.
    pub fn all_options(&self) -> impl Iterator<Item = &TableOptions> {
        self.rules.iter().map(|rule| &rule.options).chain([&self.defaults])
    }

    /// Whether any of its tables may.
    pub fn follows_log(&self) -> bool {
        self.all_options().any(TableOptions::follows_log)
    }

    /// Reading a log takes two of the source's connections.
    pub fn snapshot_connections(&self) -> u32 {
        let for_log = if self.follows_log() && self.snapshot_source.is_none() { 2 } else { 0 };
        self.max_connections.saturating_sub(for_log).max(1)
    }

    /// Each option comes from the first matching rule that sets it, else from the defaults.
    pub fn options_for(&self, table: &TableName) -> TableOptions {
        let matching = self.rules.iter().filter(|rule| rule.pattern.matches(table)).map(|rule| &rule.options);
        matching.chain([&self.defaults]).fold(TableOptions::default(), TableOptions::or)
    }
}
