//! What the warehouse says of a table.

use std::collections::BTreeMap;

use lakeferry_common::schema::ColumnType;
use lakeferry_common::{Cancel, Error, Result, json};
use serde::de::DeserializeOwned;

use super::ledger::Base;
use super::names::{FullName, literal, quoted};
use crate::api::{Reply, ResultColumn, Workspace};
use crate::catalog::HIVE;
use crate::types::column_type;

/// Enough for most runs to see all that happened since the last.
const RECENT_COMMITS: u64 = 20;

#[derive(Clone)]
pub struct Table {
    pub name: FullName,
    /// Another table that takes its name has another.
    pub id: String,
    pub columns: Vec<ResultColumn>,
    pub partition_by: Vec<String>,
    pub cluster_by: Vec<String>,
    pub properties: BTreeMap<String, String>,
    /// The properties that a table is given, but keeps in its protocol.
    pub protocol: BTreeMap<String, String>,
    pub version: u64,
    /// The newest first.
    recent: Vec<Operation>,
}

#[derive(Clone, PartialEq)]
pub struct Operation {
    pub version: u64,
    time: String,
    name: String,
    parameters: BTreeMap<String, serde_json::Value>,
}

impl Table {
    pub fn describe(workspace: &Workspace, name: &FullName, cancel: &Cancel) -> Result<Option<Self>> {
        let columns = match workspace.run(&format!("SELECT * FROM {name} LIMIT 0"), cancel) {
            Err(fault) if fault.is("TABLE_OR_VIEW_NOT_FOUND") || fault.is("SCHEMA_NOT_FOUND") => return Ok(None),
            reply => reply?.columns,
        };
        let detail = workspace.run(&format!("DESCRIBE DETAIL {name}"), cancel)?;
        let recent = history(workspace, name, RECENT_COMMITS, cancel)?;
        let (Some(id), Some(last)) = (detail.get(0, "id"), recent.first()) else {
            return Err(Error::failed(format!("{name} is not a Delta table")));
        };
        Ok(Some(Self {
            name: name.clone(),
            id: id.to_owned(),
            columns,
            partition_by: nested(&detail, 0, "partitionColumns")?,
            cluster_by: nested(&detail, 0, "clusteringColumns")?,
            properties: nested(&detail, 0, "properties")?,
            protocol: protocol(&detail)?,
            version: last.version,
            recent,
        }))
    }

    /// The table now, if its history has just so many more commits, which the caller knows to alter nothing.
    pub fn after(self, commits: usize, workspace: &Workspace, cancel: &Cancel) -> Option<Self> {
        let recent = history(workspace, &self.name, RECENT_COMMITS, cancel).ok()?;
        (recent.get(commits) == self.recent.first()).then(|| Self { version: recent[0].version, recent, ..self })
    }

    /// Enough for the statements about a table that has just the batch's columns.
    pub fn planned(name: &FullName) -> Self {
        let (id, columns, partition_by, cluster_by, properties, protocol, version, recent) = Default::default();
        Self { name: name.clone(), id, columns, partition_by, cluster_by, properties, protocol, version, recent }
    }

    pub fn base(&self) -> Base {
        Base { id: self.id.clone(), version: self.version }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    pub fn column(&self, name: &str) -> Option<&ResultColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn type_of(&self, name: &str) -> Option<ColumnType> {
        column_type(&self.column(name)?.type_text)
    }

    /// The commits after `version`, as far as the table still remembers them.
    pub fn since(&self, workspace: &Workspace, version: u64, cancel: &Cancel) -> Result<Vec<Operation>> {
        let mut operations = match self.version.saturating_sub(version) {
            many if many > RECENT_COMMITS => history(workspace, &self.name, many + RECENT_COMMITS, cancel)?,
            _ => self.recent.clone(),
        };
        operations.retain(|operation| (version + 1..=self.version).contains(&operation.version));
        Ok(operations)
    }

    /// Whether it has a column mask or a row filter.
    pub fn is_guarded(&self, workspace: &Workspace, cancel: &Cancel) -> Result<bool> {
        let FullName { catalog, schema, table } = &self.name;
        if catalog == HIVE {
            return Ok(false);
        }
        let guards = ["column_masks", "row_filters"].map(|view| {
            let (catalog, schema, table) = (quoted(catalog), literal(schema), literal(table));
            format!("SELECT 1 FROM {catalog}.information_schema.{view} WHERE table_schema = {schema} AND table_name = {table}")
        });
        Ok(!workspace.run(&guards.join(" UNION ALL "), cancel)?.rows.is_empty())
    }
}

impl Operation {
    /// It put other rows in place of all that the table had.
    pub fn replaces_all(&self) -> bool {
        let says = |key| self.parameters.get(key).and_then(|value| value.as_str()).filter(|value| *value != "[]");
        let overwrites = says("mode") == Some("Overwrite") && says("predicate").is_none();
        overwrites || ["RESTORE", "TRUNCATE", "REPLACE TABLE", "CLONE"].iter().any(|word| self.name.contains(word))
    }

    pub fn may_change_rows(&self) -> bool {
        !["OPTIMIZE", "VACUUM", "SET TBLPROPERTIES", "ADD COLUMNS", "CHANGE COLUMN", "ADD CONSTRAINT"]
            .iter()
            .any(|word| self.name.starts_with(word))
    }
}

fn protocol(detail: &Reply) -> Result<BTreeMap<String, String>> {
    let features = nested::<Vec<String>>(detail, 0, "tableFeatures")?.into_iter();
    let version = |name: &str| Some((format!("delta.{name}"), detail.get(0, name)?.to_owned()));
    let versions = ["minReaderVersion", "minWriterVersion"].into_iter().filter_map(version);
    Ok(features.map(|name| (format!("delta.feature.{name}"), "supported".to_owned())).chain(versions).collect())
}

fn history(workspace: &Workspace, name: &FullName, most: u64, cancel: &Cancel) -> Result<Vec<Operation>> {
    let reply = workspace.run(&format!("DESCRIBE HISTORY {name} LIMIT {most}"), cancel)?;
    let operation = |row| {
        Ok(Operation {
            version: reply.number(row, "version")?,
            time: reply.get(row, "timestamp").unwrap_or_default().to_owned(),
            name: reply.get(row, "operation").unwrap_or_default().to_owned(),
            parameters: nested(&reply, row, "operationParameters")?,
        })
    };
    (0..reply.rows.len()).map(operation).collect()
}

/// An array or a map comes as JSON text.
fn nested<T: DeserializeOwned + Default>(reply: &Reply, row: usize, column: &str) -> Result<T> {
    reply.get(row, column).map_or(Ok(T::default()), |text| json::decode(text.as_bytes()))
}
