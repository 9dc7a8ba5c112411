//! A job as people write it. One definition gives both the command's options and the file's keys.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::forms::{Pair, Pattern, Size, Span, comma_list, list, pairs};
use super::{JobSpec, Mode, Patience, Rule, TableOptions};
use crate::ids::JobName;
use crate::location::Location;
use crate::rows::OnUnfit;
use crate::schema::ColumnType;
use crate::{Error, Result};

/// Adds the per-table options to a struct. `serde(flatten)` would do, but it loses unknown keys.
macro_rules! with_table_options {
    ($(#[$meta:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, Deserialize, clap::Args)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($fields)*

            /// Without this option, tables are overwritten only if this job made them
            #[arg(long, help_heading = "Tables")]
            mode: Option<Mode>,
            /// Copy only the rows that match, such as "[hour] >= 12"
            #[arg(long = "where", value_name = "PREDICATE", help_heading = "Tables")]
            #[serde(rename = "where")]
            filter: Option<String>,
            /// Copy at most N rows of each table
            #[arg(long, value_name = "N", help_heading = "Tables")]
            limit: Option<u64>,
            /// Put the tables in this schema
            #[arg(long, value_name = "SCHEMA", help_heading = "Tables")]
            target_schema: Option<String>,
            /// Give the one table this name
            #[arg(long, value_name = "TABLE", help_heading = "Tables")]
            target_table: Option<String>,
            /// The columns that name a row [default: the primary key, else a unique index]
            #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = "Columns")]
            #[serde(deserialize_with = "comma_list")]
            key: Vec<String>,
            /// Copy only these columns
            #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = "Columns")]
            #[serde(deserialize_with = "comma_list")]
            columns: Vec<String>,
            /// Never read these columns
            #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = "Columns")]
            #[serde(deserialize_with = "comma_list")]
            exclude_columns: Vec<String>,
            /// Give a column another name (repeatable)
            #[arg(long, alias = "rename", value_name = "OLD=NEW", help_heading = "Columns")]
            #[serde(alias = "rename", deserialize_with = "pairs")]
            rename_columns: Vec<Pair<String>>,
            /// Give a column another type (repeatable)
            #[arg(long = "type", value_name = "COL=TYPE", help_heading = "Columns")]
            #[serde(rename = "type", deserialize_with = "pairs")]
            types: Vec<Pair<ColumnType>>,
            /// What to do with a value that its column cannot hold [default: widen]
            #[arg(long, value_name = "RULE", help_heading = "Columns")]
            #[serde(deserialize_with = "super::file::on_unfit")]
            on_unfit: Option<OnUnfit>,
            /// How much of a table one task reads [default: 64MiB to 1GiB, by the table's size]
            #[arg(long, value_name = "SIZE", help_heading = "Resources")]
            chunk_size: Option<Size>,
        }

        impl $name {
            fn table_options(&self) -> TableOptions {
                let own = self.clone();
                TableOptions {
                    mode: own.mode,
                    key: own.key,
                    filter: own.filter,
                    limit: own.limit,
                    columns: own.columns,
                    exclude_columns: own.exclude_columns,
                    types: own.types.into_iter().map(|Pair(column, ty)| (column, ty)).collect(),
                    rename_columns: own.rename_columns.into_iter().map(|Pair(old, new)| (old, new)).collect(),
                    target_schema: own.target_schema,
                    target_table: own.target_table,
                    on_unfit: own.on_unfit,
                    chunk_size: own.chunk_size.map(|size| size.0),
                }
            }
        }
    };
}

with_table_options! {
    pub struct Settings {
        /// postgres://USER@HOST/DATABASE or sqlite:PATH
        pub source: Option<String>,
        /// A Delta lake: a directory, s3://, az://, abfss:// or gs://
        pub target: Option<String>,
        /// The job's name [default: made from the two locations]
        #[arg(long)]
        pub name: Option<JobName>,
        /// Where jobs keep their checkpoints [default: $LAKEFERRY_STATE_DIR, else ~/.local/state/lakeferry]
        #[arg(long, value_name = "DIR")]
        pub state_dir: Option<PathBuf>,
        /// Print one report on stdout
        #[arg(long)]
        pub json: bool,
        /// Log the effective settings and the SQL
        #[arg(short, long)]
        pub verbose: bool,
        /// Let messages quote the values that they are about
        #[arg(long)]
        show_values: bool,
        /// Copy the tables and views whose `table` or `schema.table` matches (repeatable) [default: all tables]
        #[arg(long, value_name = "RE", help_heading = "Tables")]
        #[serde(deserialize_with = "list")]
        tables: Vec<TablesItem>,
        /// Leave out the tables that match (repeatable)
        #[arg(long, value_name = "RE", help_heading = "Tables")]
        #[serde(deserialize_with = "list")]
        exclude: Vec<Pattern>,
        /// How many chunks are read at once [default: by the number of cores]
        #[arg(long, value_name = "N", help_heading = "Resources")]
        pub parallel: Option<NonZeroU32>,
        /// The budget for rows in memory [default: a quarter of the machine's or cgroup's]
        #[arg(long, value_name = "SIZE", help_heading = "Resources")]
        pub memory: Option<Size>,
        /// The most connections to the source, over all workers [default: 8]
        #[arg(long, value_name = "N", help_heading = "Resources")]
        max_connections: Option<NonZeroU32>,
        /// How often a passing fault is retried [default: 5]
        #[arg(long, value_name = "N", help_heading = "Resources")]
        retries: Option<u32>,
        /// The wait before the first retry, which then doubles [default: 500ms]
        #[arg(long, value_name = "TIME", help_heading = "Resources")]
        retry_interval: Option<Span>,
        /// How long to keep coming back to a locked table [default: 10m]
        #[arg(long, value_name = "TIME", help_heading = "Resources")]
        lock_wait: Option<Span>,
        /// Run on the cluster with these coordinators [default: $LAKEFERRY_CLUSTER]
        #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', help_heading = "Cluster")]
        #[serde(deserialize_with = "comma_list")]
        pub cluster: Vec<String>,
        /// Use TLS, trusting this PEM file [default: $LAKEFERRY_TLS_CA]
        #[arg(long, value_name = "FILE", help_heading = "Cluster")]
        pub tls_ca: Option<PathBuf>,
        /// Submit the job and return at once
        #[arg(long, help_heading = "Cluster")]
        pub detach: bool,
        /// Only workers in this region read the source
        #[arg(long, value_name = "REGION", help_heading = "Cluster")]
        pub source_region: Option<String>,
        /// Only workers in this region write to the target
        #[arg(long, value_name = "REGION", help_heading = "Cluster")]
        pub target_region: Option<String>,
    }
}

with_table_options! {
    /// An item of `tables`: a pattern, and in a job file options for the tables that it matches.
    pub struct TablesRule {
        #[arg(skip)]
        #[serde(rename = "match")]
        pub(super) pattern: Option<Pattern>,
    }
}

#[derive(Clone, Debug)]
pub struct TablesItem(pub(super) Rule);

impl From<String> for TablesItem {
    fn from(pattern: String) -> Self {
        Self(Rule { pattern: pattern.into(), options: TableOptions::default() })
    }
}

impl TablesRule {
    pub(super) fn into_item(self) -> Option<TablesItem> {
        Some(TablesItem(Rule { options: self.table_options(), pattern: self.pattern? }))
    }
}

impl Settings {
    /// Takes from the job file whatever the command line leaves open, other than table options,
    /// which [`Settings::to_spec`] layers.
    pub fn or(self, file: &Self) -> Self {
        let file = file.clone();
        Self {
            source: self.source.or(file.source),
            target: self.target.or(file.target),
            name: self.name.or(file.name),
            state_dir: self.state_dir.or(file.state_dir),
            json: self.json || file.json,
            verbose: self.verbose || file.verbose,
            show_values: self.show_values || file.show_values,
            exclude: [self.exclude, file.exclude].concat(),
            parallel: self.parallel.or(file.parallel),
            memory: self.memory.or(file.memory),
            max_connections: self.max_connections.or(file.max_connections),
            retries: self.retries.or(file.retries),
            retry_interval: self.retry_interval.or(file.retry_interval),
            lock_wait: self.lock_wait.or(file.lock_wait),
            cluster: if self.cluster.is_empty() { file.cluster } else { self.cluster },
            tls_ca: self.tls_ca.or(file.tls_ca),
            detach: self.detach || file.detach,
            source_region: self.source_region.or(file.source_region),
            target_region: self.target_region.or(file.target_region),
            ..self
        }
    }

    /// `--tables` replaces the file's choice of tables, but the file's rules still apply to them.
    pub fn to_spec(&self, file: &Self, ends: Ends) -> Result<JobSpec> {
        let chosen = if self.tables.is_empty() { &file.tables } else { &self.tables };
        let rules = file.tables.iter().map(|item| item.0.clone());
        let spec = JobSpec {
            name: ends.name,
            source: ends.source,
            source_identity: ends.source_identity,
            target: ends.target,
            tables: chosen.iter().map(|item| item.0.pattern.clone()).collect(),
            exclude: self.exclude.clone(),
            rules: rules.filter(|rule| rule.options != TableOptions::default()).collect(),
            defaults: self.table_options().or(&file.table_options()),
            source_region: self.source_region.clone(),
            target_region: self.target_region.clone(),
            parallel: self.parallel.map(NonZeroU32::get),
            max_connections: self.max_connections.map_or(8, NonZeroU32::get),
            patience: Patience {
                retries: self.retries.unwrap_or(5),
                retry_interval: self.retry_interval.map_or(Duration::from_millis(500), |span| span.0),
                lock_wait: self.lock_wait.map_or(Duration::from_secs(600), |span| span.0),
            },
            show_values: self.show_values,
        };
        let rule_patterns = spec.rules.iter().map(|rule| &rule.pattern);
        spec.tables.iter().chain(&spec.exclude).chain(rule_patterns).try_for_each(Pattern::check)?;
        for options in spec.rules.iter().map(|rule| &rule.options).chain([&spec.defaults]) {
            let mut new_names =
                options.rename_columns.values().chain(&options.target_schema).chain(&options.target_table);
            if new_names.any(String::is_empty) {
                return Err(Error::usage("a schema, table or column cannot be renamed to an empty name"));
            }
        }
        Ok(spec)
    }
}

/// A job's name and two ends, with their secrets taken out.
pub struct Ends {
    pub name: JobName,
    pub source: Location,
    pub source_identity: String,
    pub target: Location,
}
