//! What this connector keeps about a table between planning and reading.

use lakeferry_common::schema::TableName;
use lakeferry_common::source::{Scan, SourceColumn, SourceTable};
use lakeferry_common::{Error, Result};
use lakeferry_sql::Dialect;
use serde::{Deserialize, Serialize};

use crate::wire::Oid;

#[derive(Serialize, Deserialize)]
pub struct Detail {
    pub relation: Relation,
    /// In the order of the table's columns.
    pub columns: Vec<ColumnDetail>,
    pub access: Access,
    /// The size of its own heap, without TOAST. A partitioned table has none.
    pub pages: u32,
    /// Every row has a `ctid` and an `xmin`, and we may read them.
    pub is_addressable: bool,
}

/// A table or one of its partitions, as the snapshot saw it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Relation {
    pub name: TableName,
    pub oid: Oid,
    pub kind: RelationKind,
    /// Changes when the table is rewritten or truncated. 0 if it has no file.
    pub filenode: Oid,
    /// The `attnum` of each of the table's columns, which can differ between partitions.
    pub numbers: Vec<i16>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RelationKind {
    #[serde(rename = "r")]
    Table,
    #[serde(rename = "p")]
    Partitioned,
    #[serde(rename = "v")]
    View,
    #[serde(rename = "m")]
    MaterializedView,
    #[serde(rename = "f")]
    Foreign,
}

#[derive(Serialize, Deserialize)]
pub struct ColumnDetail {
    pub ty: WireType,
    pub is_granted: bool,
}

/// A column's type as the server sends it, which for a domain is its base type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WireType {
    pub oid: Oid,
    pub modifier: i32,
    /// What separates the elements, if it is an array.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delimiter: Option<u8>,
    /// Set if it, or its element, is `money`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub money_scale: Option<u8>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Access {
    pub may_use_schema: bool,
    /// On the whole table, rather than on some columns.
    pub may_select: bool,
    pub has_row_security: bool,
}

impl Access {
    pub fn is_full(self) -> bool {
        self.may_use_schema && self.may_select && !self.has_row_security
    }
}

impl Detail {
    /// Fails, naming the statements that fix it, unless the role can read every row of the scan.
    pub fn check_access(&self, scan: &Scan, role: &str) -> Result<()> {
        let name = &self.relation.name;
        let mut fixes = Vec::new();
        if !self.access.may_use_schema {
            fixes.push(format!("GRANT USAGE ON SCHEMA {} TO {};", quoted(&name.schema), quoted(role)));
        }
        let is_granted =
            |name: &str| find_column(&scan.table, name).is_ok_and(|(index, _)| self.columns[index].is_granted);
        if !self.access.may_select && !scan.columns.iter().all(|column| is_granted(&column.name)) {
            fixes.push(grant_select(name, role));
        }
        if !fixes.is_empty() {
            let fixes = fixes.join(" ");
            return Err(Error::failed(format!("permission denied: as the table's owner, run {fixes}")));
        }
        if self.access.has_row_security {
            return Err(Error::failed(format!(
                "row-level security could hide rows from this role: as a superuser, run ALTER ROLE {} \
                 BYPASSRLS; or copy a view of the rows that you want",
                quoted(role)
            )));
        }
        Ok(())
    }
}

/// A column and its place in the table.
pub fn find_column<'a>(table: &'a SourceTable, name: &str) -> Result<(usize, &'a SourceColumn)> {
    let found = table.columns.iter().enumerate().find(|(_, column)| column.name == name);
    found.ok_or_else(|| Error::failed(format!("{} has no column \"{name}\"", table.name)))
}

pub fn grant_select(table: &TableName, role: &str) -> String {
    format!("GRANT SELECT ON {} TO {};", qualified(table), quoted(role))
}

pub fn quoted(name: &str) -> String {
    Dialect::Postgres.identifier(name)
}

pub fn qualified(table: &TableName) -> String {
    format!("{}.{}", quoted(&table.schema), quoted(&table.table))
}
