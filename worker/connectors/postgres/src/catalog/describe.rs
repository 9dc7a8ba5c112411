//! Puts the catalog's parts together into tables.

use std::collections::HashMap;

use lakeferry_common::ids::Digest;
use lakeferry_common::json::Opaque;
use lakeferry_common::schema::TableName;
use lakeferry_common::source::{SourceColumn, SourceTable};
use lakeferry_common::{Error, ErrorKind, Result};
use serde_json::Value;

use super::columns::{Attribute, UniqueIndex, attributes, unique_indexes};
use super::relations::{Family, Member, families};
use super::types::Types;
use crate::hold::Session;
use crate::table::{Access, ColumnDetail, Detail, Relation};
use crate::wire::{Fault, Oid, Patience, Statement};

/// Takes five round trips, however many tables there are.
pub fn describe(
    session: &mut Session,
    names: &[TableName],
    patience: Patience<'_>,
) -> Result<Vec<Result<SourceTable>>, Fault> {
    let families = families(session, names, patience)?;
    let roots = || families.values().map(|family| family.root.oid);
    let attributes = attributes(session, roots(), patience)?;
    let indexes = unique_indexes(session, roots(), patience)?;
    let types = Types::load(session, attributes.values().flatten().map(|column| column.type_oid).collect(), patience)?;
    let server = server_identity(session, patience)?;
    let describe = |name| {
        let family = families.get(name).ok_or_else(|| missing(name))?;
        Ok(table(family, rows_of(&attributes, family.root.oid), rows_of(&indexes, family.root.oid), &types, &server))
    };
    Ok(names.iter().map(describe).collect())
}

fn table(
    family: &Family,
    attributes: &[Attribute],
    indexes: &[UniqueIndex],
    types: &Types,
    server: &[Value],
) -> SourceTable {
    let root = &family.root;
    let column = |attribute: &Attribute| {
        let (ty, wire) = types.resolve(attribute.type_oid, attribute.modifier);
        let column = SourceColumn { name: attribute.name.clone(), declared: attribute.declared.clone(), ty };
        (column, ColumnDetail { ty: wire, is_granted: attribute.is_granted })
    };
    let (columns, column_details): (Vec<_>, Vec<_>) = attributes.iter().map(column).unzip();

    let members = std::iter::once(root).chain(&family.partitions);
    let storage: Vec<_> =
        members.map(|member| (member.oid, &member.name, member.filenode, &member.attached_by)).collect();
    let layout: Vec<_> = attributes
        .iter()
        .map(|column| (column.number, column.type_oid, column.modifier, column.collation, &column.expression))
        .collect();
    let definitions = types.definitions(attributes.iter().map(|column| column.type_oid));

    let is_stored = family.leaves().all(|leaf| leaf.filenode != Oid(0));
    SourceTable {
        is_key_claimed: false,
        has_usual_text: true,
        name: root.name.clone(),
        key: indexes.iter().find_map(|index| index.key(attributes)).unwrap_or_default(),
        bytes: is_stored.then(|| family.leaves().map(|leaf| leaf.bytes).sum()),
        rows: family.leaves().map(Member::rows).sum::<Option<_>>().filter(|_| is_stored),
        identity: Digest::of(&(server, storage, &columns, layout, definitions)),
        columns,
        detail: Opaque::new(&Detail {
            relation: root.relation(attributes.iter().map(|column| column.number).collect()),
            columns: column_details,
            access: root.access,
            pages: root.pages,
            is_addressable: root.access.may_select && family.leaves().all(|leaf| leaf.is_heap),
        }),
    }
}

/// Differs wherever a transaction id could mean another transaction: on another cluster, or after a
/// failover or a restore to an earlier time. Where that is hidden from us, it differs after any restart.
fn server_identity(session: &mut Session, patience: Patience<'_>) -> Result<Vec<Value>, Fault> {
    let history = Statement::json(
        "SELECT system_identifier::text, current_database(), CASE WHEN pg_is_in_recovery()
           THEN greatest((pg_control_checkpoint()).timeline_id, (pg_control_recovery()).min_recovery_end_timeline)
           ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int END AS timeline
         FROM pg_control_system()",
    );
    match session.query(history, patience) {
        Err(fault) if fault.error.kind == ErrorKind::Failed => {
            session.query(Statement::json("SELECT pg_postmaster_start_time(), current_database()"), patience)
        }
        identity => identity,
    }
}

/// A partition that holds rows.
pub struct Leaf {
    pub relation: Relation,
    pub access: Access,
    pub pages: u32,
    pub bytes: u64,
}

pub fn leaves(session: &mut Session, table: &SourceTable, patience: Patience<'_>) -> Result<Vec<Leaf>, Fault> {
    let family = families(session, std::slice::from_ref(&table.name), patience)?.remove(&table.name);
    let family = family.ok_or_else(|| missing(&table.name))?;
    let attributes = attributes(session, family.leaves().map(|leaf| leaf.oid), patience)?;
    let leaf = |leaf: &Member| {
        let own: HashMap<_, _> =
            rows_of(&attributes, leaf.oid).iter().map(|column| (&column.name, column.number)).collect();
        let numbers = table.columns.iter().map(|column| own.get(&column.name).copied()).collect::<Option<_>>();
        let relation = leaf.relation(numbers.ok_or_else(|| missing(&leaf.name))?);
        Ok(Leaf { relation, access: leaf.access, pages: leaf.pages, bytes: leaf.bytes })
    };
    family.leaves().map(leaf).collect()
}

fn rows_of<T>(groups: &HashMap<Oid, Vec<T>>, relation: Oid) -> &[T] {
    groups.get(&relation).map_or(&[], Vec::as_slice)
}

pub fn missing(name: &TableName) -> Error {
    Error::failed(format!("{name} no longer exists at the source"))
}
