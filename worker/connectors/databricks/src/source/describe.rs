//! Pins a table to its newest version, and reads the columns that it has there.

use lakeferry_common::ids::Digest;
use lakeferry_common::json::Opaque;
use lakeferry_common::schema::{ColumnType, TableName};
use lakeferry_common::source::{Listed, SourceColumn, SourceTable, TableKind};
use lakeferry_common::{Cancel, Error, ErrorKind, Result};
use lakeferry_sql::Dialect::Databricks;
use serde::{Deserialize, Serialize};

use crate::api::{Fault, ResultColumn};
use crate::catalog::{Catalog, text};
use crate::types::closest_type;

/// A table's `detail`, which is `None` for what has no versions to read, such as a view.
#[derive(Serialize, Deserialize)]
pub(super) struct Pin {
    id: String,
    version: u64,
}

impl Pin {
    pub fn of(table: &SourceTable) -> Result<Option<Self>> {
        table.detail.get()
    }

    /// A table that is dropped and made again counts its versions anew, so a number alone proves nothing.
    pub fn check(&self, catalog: &Catalog, name: &TableName, cancel: &Cancel) -> Result<()> {
        let detail = catalog.workspace.run(&format!("DESCRIBE DETAIL {}", catalog.qualified(name)), cancel);
        match detail.map_err(|fault| explain(catalog, name, fault))?.get(0, "id") {
            Some(id) if id == self.id => Ok(()),
            _ => Err(Error::new(ErrorKind::Changed, "it was dropped and made again")),
        }
    }
}

/// What follows FROM.
pub(super) fn relation(catalog: &Catalog, name: &TableName, pin: Option<&Pin>) -> String {
    let version = pin.map(|pin| format!(" VERSION AS OF {}", pin.version)).unwrap_or_default();
    catalog.qualified(name) + &version
}

pub(super) fn describe(catalog: &Catalog, table: &Listed, key: &[String], cancel: &Cancel) -> Result<SourceTable> {
    let name = &table.name;
    let pinned = match (table.kind == TableKind::Table).then(|| pinned(catalog, name, cancel)) {
        // Such as a table with a row filter. One statement still sees it at one instant.
        Some(Err(error)) if matches!(error.kind, ErrorKind::Failed | ErrorKind::Usage) => {
            tracing::info!(table = %name, %error, "it cannot be read at a version, so it is one chunk");
            None
        }
        other => other.transpose()?,
    };
    let (pin, bytes, columns) = match pinned {
        Some((pin, bytes, columns)) => (Some(pin), bytes, columns),
        None => (None, None, columns(catalog, name, None, cancel)?),
    };
    // `information_schema` need not spell a name in the case that the table does.
    let spelled = |part: &String| columns.iter().find(|column| column.name.to_lowercase() == part.to_lowercase());
    let key: Option<Vec<_>> = key.iter().map(|part| Some(spelled(part)?.name.clone())).collect();
    Ok(SourceTable {
        name: name.clone(),
        key: key.unwrap_or_default(),
        bytes,
        rows: None,
        is_key_claimed: true,
        has_usual_text: true,
        identity: Digest::of(&(&catalog.name, &pin, &columns)),
        detail: Opaque::new(&pin),
        columns,
    })
}

/// With the table's stored size.
fn pinned(catalog: &Catalog, name: &TableName, cancel: &Cancel) -> Result<(Pin, Option<u64>, Vec<SourceColumn>)> {
    let table = catalog.qualified(name);
    let detail = catalog.workspace.run(&format!("DESCRIBE DETAIL {table}"), cancel)?;
    let id = text(&detail, 0, "id")?;
    let history = catalog.workspace.run(&format!("DESCRIBE HISTORY {table} LIMIT 1"), cancel)?;
    let pin = Pin { id, version: history.number(0, "version")? };
    let columns = columns(catalog, name, Some(&pin), cancel)?;
    Ok((pin, detail.number(0, "sizeInBytes").ok(), columns))
}

/// `information_schema` would give those of some other version, and would not show that SELECT is granted.
fn columns(catalog: &Catalog, name: &TableName, pin: Option<&Pin>, cancel: &Cancel) -> Result<Vec<SourceColumn>> {
    let sql = format!("SELECT * FROM {} LIMIT 0", relation(catalog, name, pin));
    let reply = catalog.workspace.run(&sql, cancel).map_err(|fault| explain(catalog, name, fault))?;
    let column = |ResultColumn { name, type_text }| SourceColumn {
        name,
        ty: closest_type(&type_text).unwrap_or(ColumnType::Text),
        declared: type_text,
    };
    Ok(reply.columns.into_iter().map(column).collect())
}

/// Classifies the failure of a statement that reads the table.
pub(super) fn explain(catalog: &Catalog, name: &TableName, fault: Fault) -> Error {
    const GONE: [&str; 5] = [
        "TABLE_OR_VIEW_NOT_FOUND",
        "UNRESOLVED_COLUMN",
        "DELTA_VERSION_NOT_FOUND",
        "DELTA_FILE_NOT_FOUND_DETAILED",
        "DELTA_UNSUPPORTED_TIME_TRAVEL_BEYOND_DELETED_FILE_RETENTION_DURATION",
    ];
    if GONE.iter().any(|class| fault.is(class)) {
        return Error::new(ErrorKind::Changed, fault.error);
    }
    if fault.is("INSUFFICIENT_PERMISSIONS") || fault.sql_state.as_deref() == Some("42501") {
        let [catalog_name, schema] = [&catalog.name, &name.schema].map(|part| Databricks.identifier(part));
        return Error::failed(format!(
            "{}. Reading it takes: GRANT USE CATALOG ON CATALOG {catalog_name} TO `USER`; \
             GRANT USE SCHEMA ON SCHEMA {catalog_name}.{schema} TO `USER`; GRANT SELECT ON TABLE {} TO `USER`",
            fault.error,
            catalog.qualified(name)
        ));
    }
    fault.into()
}
