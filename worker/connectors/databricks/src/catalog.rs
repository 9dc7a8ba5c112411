//! Finds a catalog's tables and their keys.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lakeferry_common::schema::TableName;
use lakeferry_common::source::{Listed, TableKind};
use lakeferry_common::{Cancel, Error, Result};
use lakeferry_sql::Dialect::Databricks;

use crate::api::{Reply, Workspace};

pub const HIVE: &str = "hive_metastore";

pub struct Catalog {
    pub workspace: Arc<Workspace>,
    pub name: String,
}

impl Catalog {
    pub fn qualified(&self, table: &TableName) -> String {
        [&self.name, &table.schema, &table.table].map(|part| Databricks.identifier(part)).join(".")
    }

    pub fn list(&self, cancel: &Cancel) -> Result<Vec<Listed>> {
        let listed = if self.is_hive() { self.list_hive(cancel) } else { self.list_unity(cancel) };
        let mut listed = listed.map_err(|error| error.context(format_args!("listing the catalog {}", self.name)))?;
        listed.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(listed)
    }

    /// The primary keys in these tables' schemas.
    pub fn keys(&self, tables: &[TableName], cancel: &Cancel) -> Result<BTreeMap<TableName, Vec<String>>> {
        let mut keys = BTreeMap::<_, Vec<_>>::new();
        if self.is_hive() || tables.is_empty() {
            return Ok(keys);
        }
        let schemas: BTreeSet<_> = tables.iter().map(|table| Databricks.literal(&table.schema)).collect();
        let sql = format!(
            "SELECT k.table_schema, k.table_name, k.column_name FROM {0}.information_schema.table_constraints c \
             JOIN {0}.information_schema.key_column_usage k \
             ON c.constraint_schema = k.constraint_schema AND c.constraint_name = k.constraint_name \
             AND c.table_name = k.table_name \
             WHERE c.constraint_type = 'PRIMARY KEY' AND k.table_schema IN ({1}) ORDER BY k.ordinal_position",
            Databricks.identifier(&self.name),
            Vec::from_iter(schemas).join(", ")
        );
        let reply = self.workspace.run(&sql, cancel)?;
        for row in 0..reply.rows.len() {
            keys.entry(table_name(&reply, row)?).or_default().push(text(&reply, row, "column_name")?);
        }
        Ok(keys)
    }

    /// It has neither an `information_schema` nor keys.
    fn is_hive(&self) -> bool {
        self.name.eq_ignore_ascii_case(HIVE)
    }

    fn list_unity(&self, cancel: &Cancel) -> Result<Vec<Listed>> {
        let sql = format!(
            "SELECT table_schema, table_name, table_type FROM {}.information_schema.tables \
             WHERE table_schema <> 'information_schema'",
            Databricks.identifier(&self.name)
        );
        let reply = self.workspace.run(&sql, cancel)?;
        let mut listed = Vec::new();
        for row in 0..reply.rows.len() {
            let (name, kind) = (table_name(&reply, row)?, text(&reply, row, "table_type")?);
            let is_stored = ["MANAGED", "EXTERNAL", "STREAMING_TABLE"].iter().any(|word| kind.starts_with(word));
            // Databricks keeps a materialized view's rows in such a table.
            if !name.table.starts_with("__materialization_") {
                listed.push(Listed { name, kind: if is_stored { TableKind::Table } else { TableKind::View } });
            }
        }
        Ok(listed)
    }

    fn list_hive(&self, cancel: &Cancel) -> Result<Vec<Listed>> {
        let names = |sql: String, column: &str| -> Result<BTreeSet<String>> {
            let reply = self.workspace.run(&sql, cancel)?;
            (0..reply.rows.len()).map(|row| text(&reply, row, column)).collect()
        };
        let catalog = Databricks.identifier(&self.name);
        let mut listed = Vec::new();
        for schema in names(format!("SHOW SCHEMAS IN {catalog}"), "databaseName")? {
            let place = format!("{catalog}.{}", Databricks.identifier(&schema));
            let views = names(format!("SHOW VIEWS IN {place}"), "viewName")?;
            for table in names(format!("SHOW TABLES IN {place}"), "tableName")?.union(&views) {
                let kind = if views.contains(table) { TableKind::View } else { TableKind::Table };
                listed.push(Listed { name: TableName::new(&schema, table), kind });
            }
        }
        Ok(listed)
    }
}

fn table_name(reply: &Reply, row: usize) -> Result<TableName> {
    Ok(TableName::new(text(reply, row, "table_schema")?, text(reply, row, "table_name")?))
}

pub fn text(reply: &Reply, row: usize, column: &str) -> Result<String> {
    let value = reply.get(row, column).map(str::to_owned);
    value.ok_or_else(|| Error::failed(format!("the warehouse's answer has no {column}")))
}
