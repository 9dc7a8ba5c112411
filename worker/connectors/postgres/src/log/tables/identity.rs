//! How the log names a table's rows. The server refuses the application's updates and deletes on a
//! published table for which it has no way.

use lakeferry_common::{Error, Result};

use super::inspect::{Identity, Inspected};
use super::shape::Relatives;
use crate::catalog::Member;
use crate::log::publication::Publication;
use crate::table::qualified;

pub struct Naming {
    /// Empty if rows are named by all their values.
    pub key: Vec<i16>,
    pub operators: Vec<String>,
    pub is_full: bool,
}

/// Where there is a choice, the key stays `earlier`.
pub fn naming(table: &Relatives<'_>, earlier: &[i16], publication: &Publication, version: u32) -> Result<Naming> {
    let root = table.root().1;
    let mut keys = Vec::new();
    for (leaf, inspected) in table.leaves() {
        check_generated(leaf, inspected, publication, version)?;
        match inspected.identity_key() {
            Some(key) => keys.push((inspected.numbers_in(root, key.numbers.iter().copied()), &key.operators)),
            None if inspected.identity == Identity::Full => {}
            None => return Err(no_identity(table)),
        }
    }
    let Some((key, operators)) = keys.first() else {
        let key = root.keys.iter().find(|key| is_same(&key.numbers, earlier)).or(root.keys.first());
        let is_full = key.is_none() || table.leaves().next().is_some();
        let (key, operators) = key.map(|key| (key.numbers.clone(), key.operators.clone())).unwrap_or_default();
        return Ok(Naming { key, operators, is_full });
    };
    // Rows with the same key are then in the same partition.
    let decides_partition = table.members().all(|(_, member)| {
        let columns = member.numbers_in(root, member.partitioned_by.iter().copied());
        columns.len() == member.partitioned_by.len() && columns.iter().all(|column| key.contains(column))
    });
    let has_key = |(_, leaf): (_, &Inspected)| {
        leaf.keys.iter().any(|own| is_same(&leaf.numbers_in(root, own.numbers.iter().copied()), key))
    };
    if !decides_partition || !keys.iter().all(|(other, _)| is_same(other, key)) || !table.leaves().all(has_key) {
        let fixes = make_full(table.leaves().filter(|(_, leaf)| leaf.identity != Identity::Full));
        return Err(Error::failed(format!(
            "its partitions have no key in common that is unique over them all: as their owner, run {fixes}"
        )));
    }
    Ok(Naming { key: key.clone(), operators: operators.to_vec(), is_full: false })
}

pub fn is_same(key: &[i16], other: &[i16]) -> bool {
    key.iter().all(|number| other.contains(number)) && other.iter().all(|number| key.contains(number))
}

fn check_generated(leaf: &Member, inspected: &Inspected, publication: &Publication, version: u32) -> Result<()> {
    let name = qualified(&leaf.name);
    let mut unsent = inspected.live_columns().filter(|column| !column.is_sent(publication));
    let message = match (inspected.identity_key(), inspected.identity) {
        (None, Identity::Full) if version >= 18 && inspected.live_columns().any(|column| column.is_virtual) => format!(
            "the server would refuse updates of a published table with REPLICA IDENTITY FULL and a virtual generated \
             column: as its owner, give it a primary key and run ALTER TABLE {name} REPLICA IDENTITY DEFAULT;"
        ),
        (None, Identity::Full) if version >= 18 && unsent.next().is_some() => publish_generated(publication),
        (Some(key), _) if unsent.any(|column| key.numbers.contains(&column.number)) => match version {
            18.. => publish_generated(publication),
            _ => format!(
                "its key has a generated column, which the log leaves out: as its owner, run ALTER TABLE {name} \
                 REPLICA IDENTITY FULL;"
            ),
        },
        _ => return Ok(()),
    };
    Err(Error::failed(message))
}

fn publish_generated(publication: &Publication) -> String {
    format!(
        "its replica identity has a generated column, which the publication leaves out: as its owner, run ALTER \
         PUBLICATION {} SET (publish_generated_columns = stored);",
        crate::table::quoted(&publication.name)
    )
}

fn no_identity(table: &Relatives<'_>) -> Error {
    let lacking =
        || table.leaves().filter(|(_, leaf)| leaf.identity != Identity::Full && leaf.identity_key().is_none());
    let why = lacking().next().map_or("", |(_, leaf)| match leaf.identity {
        Identity::Nothing => "it is set to NOTHING",
        Identity::Index => "its index is gone",
        _ if leaf.has_deferrable_primary_key => "its primary key is deferrable",
        _ => "it has no primary key",
    });
    let subject = if table.members().count() > 1 { "a partition" } else { "it" };
    Error::failed(format!(
        "{subject} has no replica identity ({why}), so publishing it would make the application's updates and deletes \
         fail: as its owner, run {}",
        fixes(lacking())
    ))
}

fn fixes<'a>(leaves: impl Iterator<Item = (&'a Member, &'a Inspected)>) -> String {
    let fix = |(leaf, inspected): (&Member, &Inspected)| {
        let has_key = inspected.identity != Identity::PrimaryKey && inspected.keys.iter().any(|key| key.is_primary);
        format!("ALTER TABLE {} REPLICA IDENTITY {};", qualified(&leaf.name), if has_key { "DEFAULT" } else { "FULL" })
    };
    leaves.map(fix).collect::<Vec<_>>().join(" ")
}

fn make_full<'a>(leaves: impl Iterator<Item = (&'a Member, &'a Inspected)>) -> String {
    let fix = |(leaf, _): (&Member, _)| format!("ALTER TABLE {} REPLICA IDENTITY FULL;", qualified(&leaf.name));
    leaves.map(fix).collect::<Vec<_>>().join(" ")
}
