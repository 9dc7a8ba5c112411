//! The tables and views that users made.

use std::collections::HashMap;

use lakeferry_common::Result;
use lakeferry_common::schema::TableName;
use lakeferry_common::source::{Listed, TableKind};
use serde::Deserialize;

use super::inherits;
use crate::hold::Session;
use crate::table::RelationKind;
use crate::wire::{Fault, Oid, Patience, Statement};

#[derive(Deserialize)]
struct Entry {
    oid: Oid,
    #[serde(flatten)]
    name: TableName,
    kind: RelationKind,
    partition_of: Option<Oid>,
    is_of_extension: bool,
}

pub fn list(session: &mut Session, patience: Patience<'_>) -> Result<Vec<Listed>, Fault> {
    let query = Statement::json(&format!(
        "SELECT c.oid::int8, n.nspname AS schema, c.relname AS table, c.relkind AS kind,
           (SELECT inhparent::int8 FROM {} i WHERE inhrelid = c.oid AND c.relispartition) AS partition_of,
           EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')
             AS is_of_extension
         FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
         WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND left(n.nspname, 3) <> 'pg_'
           AND n.nspname <> 'information_schema'
         ORDER BY n.nspname, c.relname",
        inherits(session.facts.version)
    ));
    let entries: Vec<Entry> = session.query(query, patience)?;
    let by_oid: HashMap<_, _> = entries.iter().map(|entry| (entry.oid, entry)).collect();
    let parent = |entry: &Entry| by_oid.get(&entry.partition_of?).copied();
    let listed = entries.iter().map(|entry| {
        let ancestors = std::iter::successors(parent(entry), |ancestor| parent(ancestor));
        let kind = match entry.kind {
            _ if parent(entry).is_some() => {
                TableKind::Partition { of: ancestors.map(|table| table.name.clone()).collect() }
            }
            // An extension's tables, like views, are copied only on request.
            RelationKind::Table | RelationKind::Partitioned if !entry.is_of_extension => TableKind::Table,
            _ => TableKind::View,
        };
        Listed { name: entry.name.clone(), kind }
    });
    Ok(listed.collect())
}
