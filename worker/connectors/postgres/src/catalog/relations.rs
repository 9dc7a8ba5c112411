//! Tables with their partitions: storage, size and grants.

use std::collections::HashMap;

use lakeferry_common::schema::TableName;
use lakeferry_common::{ErrorKind, Result, json};
use serde::Deserialize;

use super::inherits;
use crate::hold::Session;
use crate::table::{Access, Relation, RelationKind};
use crate::wire::{Fault, Oid, Patience, Statement};

/// A table, or a partition of it at any depth.
#[derive(Deserialize)]
pub struct Member {
    root: Oid,
    pub oid: Oid,
    #[serde(flatten)]
    pub name: TableName,
    pub kind: RelationKind,
    pub filenode: Oid,
    /// The transaction that attached it.
    pub attached_by: Option<String>,
    pub is_heap: bool,
    pub pages: u32,
    /// With TOAST, without indexes.
    pub bytes: u64,
    rows_per_page: Option<f64>,
    #[serde(flatten)]
    pub access: Access,
}

impl Member {
    pub fn relation(&self, numbers: Vec<i16>) -> Relation {
        Relation { name: self.name.clone(), oid: self.oid, kind: self.kind, filenode: self.filenode, numbers }
    }

    pub fn rows(&self) -> Option<u64> {
        if self.pages == 0 { Some(0) } else { Some((self.rows_per_page? * f64::from(self.pages)) as u64) }
    }
}

pub struct Family {
    pub root: Member,
    pub partitions: Vec<Member>,
}

impl Family {
    /// The members that rows come from.
    pub fn leaves(&self) -> impl Iterator<Item = &Member> {
        std::iter::once(&self.root).chain(&self.partitions).filter(|member| member.kind != RelationKind::Partitioned)
    }
}

/// Leaves out names that are no table or view.
pub fn families(
    session: &mut Session,
    names: &[TableName],
    patience: Patience<'_>,
) -> Result<HashMap<TableName, Family>, Fault> {
    let query = query(names, session.facts.version);
    let members: Vec<Member> = match session.query(query.clone().bind(true), patience) {
        // A table was locked just after we looked, so all sizes come from the statistics.
        Err(fault) if fault.error.kind == ErrorKind::Busy => session.query(query.bind(false), patience)?,
        members => members?,
    };
    let (roots, partitions): (Vec<_>, Vec<_>) = members.into_iter().partition(|member| member.oid == member.root);
    let mut families: HashMap<_, _> =
        roots.into_iter().map(|root| (root.oid, Family { root, partitions: Vec::new() })).collect();
    for partition in partitions {
        families.entry(partition.root).and_modify(|family| family.partitions.push(partition));
    }
    Ok(families.into_values().map(|family| (family.root.name.clone(), family)).collect())
}

/// Measuring a file takes a lock, so it is done only if `$2` is true and nobody is in the way.
/// The functions here see the newest catalog, and give NULL for a table dropped since the snapshot.
fn query(names: &[TableName], version: u32) -> Statement {
    let query = format!(
        "WITH RECURSIVE family (root, oid, attached_by) AS (
           SELECT c.oid, c.oid, NULL::text
           FROM json_to_recordset($1) wanted (schema name, \"table\" name)
           JOIN pg_namespace n ON n.nspname = wanted.schema
           JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.table
           WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
           UNION
           SELECT root, i.inhrelid, i.xmin::text FROM family JOIN {} i ON i.inhparent = family.oid
           WHERE (SELECT relispartition FROM pg_class WHERE oid = i.inhrelid))
         SELECT root::int8, c.oid::int8, c.relkind AS kind, c.relfilenode::int8 AS filenode, attached_by,
           (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace) AS schema, c.relname AS table,
           c.relam = (SELECT oid FROM pg_am WHERE amname = 'heap') AS is_heap,
           heap / page AS pages, heap + toast AS bytes,
           CASE WHEN c.relpages > 0 AND c.reltuples >= 0 THEN c.reltuples / c.relpages END AS rows_per_page,
           has_schema_privilege(c.relnamespace, 'USAGE') IS NOT FALSE AS may_use_schema,
           has_table_privilege(c.oid, 'SELECT') IS NOT FALSE AS may_select,
           row_security_active(c.oid) IS TRUE AS has_row_security
         FROM family JOIN pg_class c USING (oid),
         LATERAL (SELECT current_setting('block_size')::int8 AS page,
           $2 AND NOT ARRAY[c.oid, c.reltoastrelid] &&
             ARRAY(SELECT relation FROM pg_locks WHERE mode = 'AccessExclusiveLock') AS measurable OFFSET 0) state,
         LATERAL (SELECT
           coalesce(CASE WHEN measurable THEN pg_relation_size(c.oid) END, greatest(c.relpages, 0) * page) AS heap,
           coalesce(CASE WHEN measurable THEN pg_relation_size(nullif(c.reltoastrelid, 0)) END, 0) AS toast
           OFFSET 0) size
         ORDER BY c.oid",
        inherits(version)
    );
    Statement::json(&query).bind(String::from_utf8_lossy(&json::encode(names)))
}
