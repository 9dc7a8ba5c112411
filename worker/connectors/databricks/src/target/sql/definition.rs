//! Making and altering schemas and tables.

use std::collections::BTreeMap;

use chrono::{SecondsFormat, Utc};
use lakeferry_common::Result;
use lakeferry_common::column_names::needs_mapping;
use lakeferry_common::ids::{BatchId, JobName};
use lakeferry_common::schema::{Column, ColumnType};
use lakeferry_common::target::TableSettings;

use crate::catalog::HIVE;
use crate::target::names::{FullName, literal, quoted};
use crate::target::table::Table;
use crate::types::sql_type;

/// The property in which a statement that makes a table leaves its id.
pub const STAMP: &str = "lakeferry.madeBy";
const MAPPING: &str = "delta.columnMapping.mode";
/// The table keeps these itself, and refuses to be given them.
const INTERNAL: [&str; 5] = [
    "delta.columnMapping.maxColumnId",
    "delta.constraints.",
    "delta.rowTracking.",
    "delta.inCommitTimestampEnablement",
    "clusteringColumns",
];

pub type Properties = BTreeMap<String, String>;

#[derive(Default)]
pub struct Definition {
    pub partition_by: Vec<String>,
    pub cluster_by: Vec<String>,
    pub location: Option<String>,
    pub properties: Properties,
}

impl Definition {
    /// What a table keeps when it is made anew. `renamed` gives a column's new name, unless it goes.
    pub fn of(table: &Table, renamed: impl Fn(&str) -> Option<String>) -> Self {
        let [partition_by, cluster_by] = [&table.partition_by, &table.cluster_by]
            .map(|names| names.iter().filter_map(|name| renamed(name)).collect());
        let mut properties = table.properties.clone();
        properties.retain(|key, _| !INTERNAL.iter().any(|internal| key.starts_with(internal)));
        Self { partition_by, cluster_by, location: None, properties }
    }

    /// Makes the table with its rows in one step. `values` are named as its columns are.
    pub fn create(mut self, name: &FullName, replaces: bool, stamp: BatchId, names: &[&str], select: &str) -> String {
        self.properties.extend(mapping_for(names.iter().copied()));
        self.properties.insert(STAMP.to_owned(), stamp.to_string());
        format!("CREATE {}TABLE {name}{} AS {select}", if replaces { "OR REPLACE " } else { "" }, self.clauses())
    }

    /// The same table, for a person to read or to make it by.
    pub fn show(mut self, name: &FullName, columns: &[Column], key: &[String]) -> String {
        self.properties.extend(mapping_for(columns.iter().map(|column| column.name.as_str())));
        let line = |column: &Column| {
            format!("{}{}", declared(column), if key.contains(&column.name) { " NOT NULL" } else { "" })
        };
        let lines: Vec<_> = columns.iter().map(line).chain((!key.is_empty()).then(|| primary_key(name, key))).collect();
        format!("CREATE TABLE {name} (\n  {}\n){}", lines.join(",\n  "), self.clauses())
    }

    fn clauses(&self) -> String {
        let layout = match (&self.partition_by[..], &self.cluster_by[..]) {
            ([], []) => String::new(),
            ([], columns) => format!(" CLUSTER BY ({})", names(columns)),
            (columns, _) => format!(" PARTITIONED BY ({})", names(columns)),
        };
        let location = self.location.as_ref().map(|url| format!(" LOCATION {}", literal(url))).unwrap_or_default();
        let properties =
            if self.properties.is_empty() { String::new() } else { format!(" {}", clause(&self.properties)) };
        format!(" USING DELTA{layout}{location}{properties}")
    }
}

pub fn create_schema(schema: &str, job: &JobName) -> String {
    let comment =
        format!("Made by Lakeferry for the job {job} at {}", Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true));
    format!("CREATE SCHEMA IF NOT EXISTS {schema} COMMENT {}", literal(&comment))
}

/// All that the settings ask for.
pub fn properties(settings: &TableSettings) -> Result<Properties> {
    let mut properties = settings.properties.clone();
    properties.extend(settings.switches()?.into_iter().map(|(key, is_on)| (key.to_owned(), is_on.to_string())));
    Ok(properties)
}

/// What a table must have turned on before it can be given these columns.
pub fn properties_for(new: &[&Column]) -> Properties {
    let mut properties = Properties::from_iter(mapping_for(new.iter().map(|column| column.name.as_str())));
    if new.iter().any(|column| has_local_time(&column.ty)) {
        properties.insert("delta.feature.timestampNtz".to_owned(), "supported".to_owned());
    }
    properties
}

/// `None` if it has them all.
pub fn set_properties(table: &Table, mut wanted: Properties) -> Option<String> {
    let is_mapped = table.properties.get(MAPPING).is_some_and(|mode| mode != "none");
    wanted.retain(|key, value| {
        table.properties.get(key).or(table.protocol.get(key)) != Some(value) && !(key == MAPPING && is_mapped)
    });
    (!wanted.is_empty()).then(|| format!("ALTER TABLE {} SET {}", table.name, clause(&wanted)))
}

pub fn fence(name: &FullName) -> String {
    format!(
        "ALTER TABLE {name} SET {}",
        clause(&[("lakeferry.fence".to_owned(), BatchId::random().to_string())].into())
    )
}

pub fn add_columns(name: &FullName, new: &[&Column]) -> String {
    format!(
        "ALTER TABLE {name} ADD COLUMNS ({})",
        new.iter().map(|column| declared(column)).collect::<Vec<_>>().join(", ")
    )
}

pub fn declare_key(name: &FullName, key: &[String]) -> Vec<String> {
    if key.is_empty() || name.catalog == HIVE {
        return Vec::new();
    }
    let not_null = key.iter().map(|column| format!("ALTER TABLE {name} ALTER COLUMN {} SET NOT NULL", quoted(column)));
    not_null.chain([format!("ALTER TABLE {name} ADD {}", primary_key(name, key))]).collect()
}

/// A constraint's name is unique in its schema.
fn primary_key(name: &FullName, key: &[String]) -> String {
    format!("CONSTRAINT pk_{:016x} PRIMARY KEY ({})", name.digest().0, names(key))
}

fn mapping_for<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<(String, String)> {
    names.any(needs_mapping).then(|| (MAPPING.to_owned(), "name".to_owned()))
}

fn has_local_time(ty: &ColumnType) -> bool {
    match ty {
        ColumnType::List(element) => has_local_time(element),
        ty => *ty == ColumnType::Timestamp,
    }
}

fn declared(column: &Column) -> String {
    format!("{} {}", quoted(&column.name), sql_type(&column.ty))
}

fn names(columns: &[String]) -> String {
    columns.iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", ")
}

fn clause(properties: &Properties) -> String {
    let pairs: Vec<_> =
        properties.iter().map(|(key, value)| format!("{} = {}", literal(key), literal(value))).collect();
    format!("TBLPROPERTIES ({})", pairs.join(", "))
}
