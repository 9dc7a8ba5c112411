//! Tells from two definitions of a table whether its rows may have changed without a word in the log.

use lakeferry_common::Result;
use lakeferry_common::schema::ColumnType;

use super::following::Definition;
use super::identity::is_same;
use super::inspect::{self, Inspected};
use super::shape::{Attribute, Part, Relatives, Shape};
use crate::catalog::{Types, builtin};
use crate::hold::Session;
use crate::table::WireType;
use crate::wire::{Fault, Oid, Patience};

/// Gives the reason to copy the table again. If there is none, `new` has its fills and births.
pub fn compare(
    earlier: &Definition,
    new: &mut Shape,
    table: &Relatives<'_>,
    types: &Types,
    session: &mut Session,
    patience: Patience<'_>,
) -> Result<Option<String>, Fault> {
    let old = &earlier.memory.shape;
    let why = members(old, new).map(String::from).or_else(|| columns(earlier, new, table, types));
    if why.is_some() {
        return Ok(why);
    }
    let unaccounted = note_births(old, new, table);
    let has_rows = !unaccounted.is_empty() && !inspect::are_empty(session, unaccounted.into_iter(), patience)?;
    Ok(has_rows.then(|| "a partition was added with rows that are not in the log".into()))
}

fn members(old: &Shape, new: &Shape) -> Option<&'static str> {
    if old.oid != new.oid {
        return Some("it was replaced by another table of the same name");
    }
    for (oid, was) in &old.members {
        let Some(is) = new.members.get(oid).filter(|is| is.attached_by == was.attached_by) else {
            return Some("a partition was dropped or detached");
        };
        if !was.entries.is_empty() && !was.entries.iter().any(|entry| is.entries.contains(entry)) {
            return Some("it was out of the publication for a time");
        }
        if !was.keys.is_empty() && !was.keys.iter().any(|key| is.keys.contains(key)) {
            return Some("its key changed, or was dropped and added again");
        }
        if is.filenode != was.filenode && new.is_via_root {
            return Some("a partition may have been truncated, which this publication does not tell");
        }
    }
    (!is_same(&old.key, &new.key)).then_some("its key changed")
}

/// What became of the table's files.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Storage {
    Same,
    /// By VACUUM FULL, CLUSTER, TRUNCATE or SET TABLESPACE, all of which keep the TOAST table.
    Moved,
    MovedOrAltered,
    /// By ALTER TABLE, which makes a new TOAST table.
    Altered,
}

fn storage(was: &Part, is: &Part) -> Storage {
    match (was.toast, is.toast) {
        _ if was.filenode == is.filenode => Storage::Same,
        (Oid(0), _) | (_, Oid(0)) => Storage::MovedOrAltered,
        (was, is) if was == is => Storage::Moved,
        _ => Storage::Altered,
    }
}

fn columns(earlier: &Definition, new: &mut Shape, table: &Relatives<'_>, types: &Types) -> Option<String> {
    let old = &earlier.memory.shape;
    let leaves = old.leaves().filter_map(|(oid, was)| Some(storage(was, new.members.get(oid)?)));
    let storage = leaves.max().unwrap_or(Storage::MovedOrAltered);
    for (column, inspected) in new.columns.iter_mut().zip(table.root().1.live_columns()) {
        let how = match old.place(column.number) {
            Some(place) => {
                column.fill.clone_from(&old.columns[place].fill);
                let was = (&earlier.followed.table.columns[place].ty, earlier.detail.columns[place].ty);
                let (ty, wire) = types.resolve(column.type_oid, inspected.modifier);
                altered(&old.columns[place], column, storage).or_else(|| retyped(was, (&ty, wire)))
            }
            None => match fill(column, old, table, storage) {
                Ok(fill) => {
                    column.fill = fill;
                    None
                }
                Err(how) => Some(how),
            },
        };
        if let Some(how) = how {
            return Some(format!("column \"{}\" {how}", column.name));
        }
    }
    (storage == Storage::Altered).then(|| "it was rewritten by ALTER TABLE".into())
}

fn altered(was: &Attribute, is: &Attribute, storage: Storage) -> Option<&'static str> {
    let expression = |column: &Attribute| column.generated.as_ref().map(|generated| generated.fingerprint.clone());
    let keeps_default = was.default.is_some() && was.default == is.default;
    if expression(was) != expression(is) {
        Some("has another generation expression")
    } else if storage >= Storage::MovedOrAltered && was.written_by != is.written_by && !keeps_default {
        Some("was altered, and the table rewritten")
    } else if !was.marks.iter().all(|mark| is.marks.contains(mark)) {
        Some("has a type whose labels or fields changed")
    } else {
        None
    }
}

/// Without a rewrite the bytes are the same, but another type may print them differently.
fn retyped((was, was_wire): (&ColumnType, WireType), (is, wire): (&ColumnType, WireType)) -> Option<&'static str> {
    let is_string = |wire: WireType| matches!(wire.oid, builtin::TEXT | builtin::VARCHAR);
    let prints_the_same = was_wire.oid == wire.oid || is_string(was_wire) && is_string(wire);
    (!prints_the_same || !is.holds(was)).then_some("has another type")
}

/// What an added column holds in the rows that were there.
fn fill(
    column: &Attribute,
    old: &Shape,
    table: &Relatives<'_>,
    storage: Storage,
) -> Result<Option<String>, &'static str> {
    if column.generated.is_some() {
        return Err("was added with a generated value");
    }
    let missing = |leaf: &Inspected| leaf.column(&column.name).and_then(|column| column.missing.clone());
    let mut values =
        table.leaves().filter(|(leaf, _)| old.members.contains_key(&leaf.oid)).map(|(_, leaf)| missing(leaf));
    let first = values.next().flatten();
    // A rewrite puts the value into the rows, and forgets it.
    let is_known = (first.is_some() || storage == Storage::Same) && values.all(|value| value == first);
    if is_known { Ok(first) } else { Err("was added, and the table rewritten") }
}

/// Gives the new partitions that may have had rows before their changes were published.
fn note_births(old: &Shape, new: &mut Shape, table: &Relatives<'_>) -> Vec<Oid> {
    let is_new = |oid: &Oid| !old.members.contains_key(oid);
    let attached: Vec<_> =
        table.members().filter(|(_, it)| !it.is_made_in_place).map(|(member, _)| member.oid).filter(is_new).collect();
    let known_entry = |entry: &Oid| old.members.values().any(|part| part.entries.contains(entry));
    let mut unaccounted = Vec::new();
    for (member, inspected) in table.members() {
        let Some(part) = new.members.get_mut(&member.oid) else { continue };
        if let Some(was) = old.members.get(&member.oid) {
            part.is_born_published = was.is_born_published;
            continue;
        }
        // Only a publication of all tables needs no entry.
        let was_covered = part.entries.is_empty() || part.entries.iter().any(known_entry);
        part.is_born_published = was_covered && !inspected.lineage.iter().any(|(oid, _)| attached.contains(oid));
        unaccounted.extend((!part.is_born_published && part.filenode != Oid(0)).then_some(member.oid));
    }
    unaccounted
}
