//! A job as people write it. One definition gives both the command's options and the file's keys.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::forms::{Pair, Pattern, Size, Span, comma_list, list, pairs};
use super::{
    Apply, Deletes, JobSpec, LogSettings, Mode, OnMissingRow, OnSchemaChange, Patience, Rule, Schedule, TableOptions,
    WarehouseSettings,
};
use crate::cursor::Overlap;
use crate::ids::JobName;
use crate::location::Location;
use crate::rows::OnUnfit;
use crate::schema::ColumnType;
use crate::target::Strategy;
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
            /// How --mode merge changes a table [default: merge]
            #[arg(long, help_heading = "Tables")]
            strategy: Option<Strategy>,
            /// With append or merge: copy only the rows past the last run's highest value of this column
            #[arg(long, value_name = "COL", help_heading = "Tables")]
            cursor: Option<String>,
            /// How far below that value a row can commit late, such as 5m or 100 [default: found out where possible]
            #[arg(long, value_name = "AMOUNT", help_heading = "Tables")]
            cursor_overlap: Option<Overlap>,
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
            /// The columns that identify a row [default: the primary key, else a unique index]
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
            /// What to do when the source's columns are no longer the target's [default: evolve]
            #[arg(long, value_name = "RULE", help_heading = "Columns")]
            on_schema_change: Option<OnSchemaChange>,
            /// Partition the table by these columns
            #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = "Delta tables")]
            #[serde(deserialize_with = "comma_list")]
            partition_by: Vec<String>,
            /// Set a table property (repeatable)
            #[arg(long, value_name = "KEY=VALUE", value_parser = property, help_heading = "Delta tables")]
            #[serde(deserialize_with = "pairs")]
            table_properties: Vec<Pair<String>>,
            /// Whether a merge marks old rows rather than rewrite their files [default: in tables that Lakeferry made]
            #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Delta tables")]
            deletion_vectors: Option<bool>,
            /// Whether the table keeps a change data feed [default: as it is]
            #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", help_heading = "Delta tables")]
            change_data_feed: Option<bool>,
            /// What a delete does [default: hard]
            #[arg(long, value_name = "RULE", help_heading = "Changes (--mode cdc)")]
            deletes: Option<Deletes>,
            /// What to do when the target lacks a row that is updated [default: repair]
            #[arg(long, value_name = "RULE", help_heading = "Changes (--mode cdc)")]
            on_missing_row: Option<OnMissingRow>,
            /// Replace rows that this job did not write
            #[arg(long, help_heading = "Changes (--mode cdc)")]
            take_over: bool,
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
                    strategy: own.strategy,
                    cursor: own.cursor,
                    cursor_overlap: own.cursor_overlap,
                    on_schema_change: own.on_schema_change,
                    partition_by: own.partition_by,
                    table_properties: own.table_properties.into_iter().map(|Pair(key, value)| (key, value)).collect(),
                    deletion_vectors: own.deletion_vectors,
                    change_data_feed: own.change_data_feed,
                    deletes: own.deletes,
                    on_missing_row: own.on_missing_row,
                    take_over: own.take_over,
                }
            }
        }
    };
}

with_table_options! {
    pub struct Settings {
        /// postgres://USER@HOST/DATABASE, sqlite:PATH or databricks://HOST/CATALOG?warehouse=ID
        pub source: Option<String>,
        /// A Delta lake: a directory, s3://, az://, abfss:// or gs://. Or databricks://HOST/CATALOG?warehouse=ID
        pub target: Option<String>,
        /// The job's name [default: made from the two locations]
        #[arg(long)]
        pub name: Option<JobName>,
        /// Where jobs keep their checkpoints [default: $LAKEFERRY_STATE_DIR, else ~/.local/state/lakeferry]
        #[arg(long, value_name = "DIR")]
        pub state_dir: Option<PathBuf>,
        /// Run now, and again at this interval, such as 15m
        #[arg(long, value_name = "TIME")]
        every: Option<Span>,
        /// Run at the times, in UTC, that this cron expression names
        #[arg(long, value_name = "EXPR")]
        cron: Option<String>,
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
        /// Keep applying changes until stopped
        #[arg(long, help_heading = "Changes (--mode cdc)")]
        follow: bool,
        /// How long a change waits for others before they are committed [default: 5s]
        #[arg(long, value_name = "TIME", help_heading = "Changes (--mode cdc)")]
        flush_interval: Option<Span>,
        /// Commit sooner, after the transaction that brings this many changes [default: 250000]
        #[arg(long, value_name = "N", help_heading = "Changes (--mode cdc)")]
        batch_rows: Option<NonZeroU64>,
        /// The same by their size [default: 64MiB]
        #[arg(long, value_name = "SIZE", help_heading = "Changes (--mode cdc)")]
        batch_bytes: Option<Size>,
        /// How the work of applying is spread [default: by-table]
        #[arg(long, value_name = "HOW", help_heading = "Changes (--mode cdc)")]
        apply: Option<Apply>,
        /// How much is stored for a failed or paused table before it is marked for a recopy [default: 10GiB]
        #[arg(long, value_name = "SIZE", help_heading = "Changes (--mode cdc)")]
        max_backlog: Option<Size>,
        /// Use this replication slot [default: one that the job makes]
        #[arg(long, value_name = "NAME", help_heading = "Changes (--mode cdc)")]
        slot: Option<String>,
        /// Use this publication [default: one that the job makes]
        #[arg(long, value_name = "NAME", help_heading = "Changes (--mode cdc)")]
        publication: Option<String>,
        /// Take copies from this read replica of the source
        #[arg(long, value_name = "URL", help_heading = "Changes (--mode cdc)")]
        pub snapshot_source: Option<String>,
        /// Where batches wait: s3://, abfss://, gs:// or /Volumes/CATALOG/SCHEMA/VOLUME [default: a volume in the metadata schema]
        #[arg(long, value_name = "URL", help_heading = "Databricks as the target")]
        stage: Option<String>,
        /// The schema for Lakeferry's own records [default: lakeferry]
        #[arg(long, value_name = "SCHEMA", help_heading = "Databricks as the target")]
        metadata_schema: Option<String>,
        /// Whether schemas and tables may be made, and made anew [default: true]
        #[arg(long, value_name = "BOOL", help_heading = "Databricks as the target")]
        create_tables: Option<bool>,
        /// Make external tables, at URL/SCHEMA/TABLE [default: managed tables]
        #[arg(long, value_name = "URL", help_heading = "Databricks as the target")]
        external_location: Option<String>,
        /// How many chunks are read at once [default: by the number of cores]
        #[arg(long, value_name = "N", help_heading = "Resources")]
        pub parallel: Option<NonZeroU32>,
        /// The budget for rows in memory [default: a quarter of the machine's or cgroup's]
        #[arg(long, value_name = "SIZE", help_heading = "Resources")]
        pub memory: Option<Size>,
        /// The most connections to the source, over all workers. Whatever N is, --mode cdc takes 2 for the log,
        /// 3 during a copy, and 5 as a copy starts [default: 8]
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
        let has_schedule = self.every.is_some() || self.cron.is_some();
        Self {
            source: self.source.or(file.source),
            target: self.target.or(file.target),
            name: self.name.or(file.name),
            state_dir: self.state_dir.or(file.state_dir),
            every: if has_schedule { self.every } else { file.every },
            cron: if has_schedule { self.cron } else { file.cron },
            json: self.json || file.json,
            verbose: self.verbose || file.verbose,
            show_values: self.show_values || file.show_values,
            exclude: [self.exclude, file.exclude].concat(),
            follow: self.follow || file.follow,
            flush_interval: self.flush_interval.or(file.flush_interval),
            batch_rows: self.batch_rows.or(file.batch_rows),
            batch_bytes: self.batch_bytes.or(file.batch_bytes),
            apply: self.apply.or(file.apply),
            max_backlog: self.max_backlog.or(file.max_backlog),
            slot: self.slot.or(file.slot),
            publication: self.publication.or(file.publication),
            snapshot_source: self.snapshot_source.or(file.snapshot_source),
            stage: self.stage.or(file.stage),
            metadata_schema: self.metadata_schema.or(file.metadata_schema),
            create_tables: self.create_tables.or(file.create_tables),
            external_location: self.external_location.or(file.external_location),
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

    pub fn schedule(&self) -> Result<Option<Schedule>> {
        match (self.every, &self.cron) {
            (Some(_), Some(_)) => Err(Error::usage("give --every or --cron, not both")),
            (Some(Span(Duration::ZERO)), _) => Err(Error::usage("--every must be more than zero")),
            (Some(Span(interval)), _) => Ok(Some(Schedule::Every(interval))),
            (None, cron) => cron.as_deref().map(Schedule::cron).transpose(),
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
            snapshot_source: ends.snapshot_source,
            target: ends.target,
            target_identity: ends.target_identity,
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
            schedule: self.schedule()?,
            log: self.log_settings(),
            warehouse: self.warehouse_settings()?,
        };
        let any = |test: fn(&TableOptions) -> bool| spec.all_options().any(test);
        if any(|options| options.strategy.is_some()) && !any(|options| options.mode == Some(Mode::Merge)) {
            return Err(Error::usage("--strategy needs --mode merge"));
        }
        if any(|options| options.cursor_overlap.is_some()) && !any(|options| options.cursor.is_some()) {
            return Err(Error::usage("--cursor-overlap needs --cursor"));
        }
        for options in spec.all_options() {
            let mut new_names =
                options.rename_columns.values().chain(&options.target_schema).chain(&options.target_table);
            if new_names.any(String::is_empty) {
                return Err(Error::usage("a schema, table or column cannot be renamed to an empty name"));
            }
        }
        self.check_log_options(&spec)?;
        Ok(spec)
    }

    fn warehouse_settings(&self) -> Result<WarehouseSettings> {
        let place = |text: &String| match Location::without_secrets(text, "") {
            (place, secrets) if secrets.is_empty() => Ok(place),
            _ => Err(Error::usage(
                "--stage and --external-location take no secret: give the stage's keys in the environment, or as ${VAR}",
            )),
        };
        Ok(WarehouseSettings {
            stage: self.stage.as_ref().map(place).transpose()?,
            metadata_schema: self.metadata_schema.clone(),
            create_tables: self.create_tables,
            external_location: self.external_location.as_ref().map(place).transpose()?.map(|it| it.to_string()),
        })
    }

    fn log_settings(&self) -> LogSettings {
        let usual = LogSettings::default();
        LogSettings {
            follow: self.follow,
            persists: self.follow && self.retries.is_none(),
            flush_interval: self.flush_interval.map_or(usual.flush_interval, |span| span.0),
            batch_rows: self.batch_rows.map_or(usual.batch_rows, NonZeroU64::get),
            batch_bytes: self.batch_bytes.map_or(usual.batch_bytes, |size| size.0),
            apply: self.apply.unwrap_or(usual.apply),
            max_backlog: self.max_backlog.map_or(usual.max_backlog, |size| size.0),
            slot: self.slot.clone(),
            publication: self.publication.clone(),
        }
    }

    fn check_log_options(&self, spec: &JobSpec) -> Result<()> {
        let any = |test: fn(&TableOptions) -> bool| spec.all_options().any(test);
        let given = [
            ("--follow", self.follow),
            ("--flush-interval", self.flush_interval.is_some()),
            ("--batch-rows", self.batch_rows.is_some()),
            ("--batch-bytes", self.batch_bytes.is_some()),
            ("--apply", self.apply.is_some()),
            ("--max-backlog", self.max_backlog.is_some()),
            ("--slot", self.slot.is_some()),
            ("--publication", self.publication.is_some()),
            ("--snapshot-source", self.snapshot_source.is_some()),
            ("--deletes", any(|options| options.deletes.is_some())),
            ("--on-missing-row", any(|options| options.on_missing_row.is_some())),
            ("--take-over", any(|options| options.take_over)),
        ];
        match given.into_iter().find(|(_, is_given)| *is_given) {
            Some((option, _)) if !spec.follows_log() => Err(Error::usage(format!("{option} needs --mode cdc"))),
            _ if self.follow && spec.schedule.is_some() => {
                Err(Error::usage("--follow never ends, so it cannot repeat with --every or --cron"))
            }
            _ => Ok(()),
        }
    }
}

/// Unlike a column's name, a key has no `=` in it, and a value may.
fn property(text: &str) -> Result<Pair<String>> {
    let (key, value) = text.split_once('=').ok_or_else(|| Error::usage("expected KEY=VALUE"))?;
    Ok(Pair(key.to_owned(), value.to_owned()))
}

/// A job's name and two ends, with their secrets taken out.
pub struct Ends {
    pub name: JobName,
    pub source: Location,
    pub source_identity: String,
    pub snapshot_source: Option<Location>,
    pub target: Location,
    pub target_identity: String,
}

#[cfg(any(test, feature = "testing"))]
impl Ends {
    pub fn nowhere(name: JobName) -> Self {
        let (place, identity) = (|| Location::without_secrets("x", "x").0, || "x".to_owned());
        let (source, target) = (place(), place());
        Self { name, source, source_identity: identity(), snapshot_source: None, target, target_identity: identity() }
    }
}
