//! A job: what to copy, where to, and how.

mod file;
mod forms;
mod settings;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::forms::{Pattern, Size, Span};
pub use self::settings::{Ends, Settings};
use crate::ids::JobName;
use crate::location::Location;
use crate::rows::OnUnfit;
use crate::schema::{ColumnType, TableName};

/// A job as the coordinator stores it. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub name: JobName,
    pub source: Location,
    /// The source without its user, password or options.
    pub source_identity: String,
    pub target: Location,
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
    /// Add the rows to each table
    Append,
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
        }
    }

    /// Every source column that these options name, each with the option that names it.
    pub fn named_columns(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let key = self.key.iter().map(|name| ("--key", name));
        key.chain(self.columns.iter().map(|name| ("--columns", name)))
            .chain(self.exclude_columns.iter().map(|name| ("--exclude-columns", name)))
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
    /// Each option comes from the first matching rule that sets it, else from the defaults.
    pub fn options_for(&self, table: &TableName) -> TableOptions {
        let matching = self.rules.iter().filter(|rule| rule.pattern.matches(table)).map(|rule| &rule.options);
        matching.chain([&self.defaults]).fold(TableOptions::default(), TableOptions::or)
    }
}
