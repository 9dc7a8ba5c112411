//! What is remembered of a table's definition, to tell later what has happened to it.

use std::collections::{BTreeMap, HashMap};

use lakeferry_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::identity::{self, Naming, is_same};
use super::inspect::{Inspected, InspectedColumn, Key};
use crate::catalog::{Family, Member, Types};
use crate::log::position::Xid;
use crate::log::publication::{Entries, Entry, Publication};
use crate::table::{RelationKind, qualified, quoted};
use crate::wire::Oid;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub oid: Oid,
    pub columns: Vec<Attribute>,
    /// With the transaction that dropped each. Every other number up to the highest is a column's.
    pub dropped: BTreeMap<i16, Xid>,
    /// The table, and its partitions at any depth.
    pub members: BTreeMap<Oid, Part>,
    pub key: Vec<i16>,
    /// Equality, for each column of the key.
    pub operators: Vec<String>,
    /// Every old image has every column.
    pub is_full: bool,
    /// What the job's own publication lists for it.
    pub published: Vec<Oid>,
    /// The changes of some partition come under another name than its own.
    pub is_via_root: bool,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attribute {
    pub number: i16,
    pub name: String,
    /// Stays for as long as nothing about the column is altered.
    pub written_by: Xid,
    pub type_oid: Oid,
    /// Its type in SQL.
    pub cast: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    /// A change of type makes the default again, under another id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<Oid>,
    /// Of the enums and composites in its type.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generated: Option<Generated>,
    /// What it holds in changes from before it was added, if it is copied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fill: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Generated {
    pub fingerprint: String,
    pub inputs: Vec<i16>,
    /// Set if the log leaves the column out.
    pub sql: Option<String>,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    /// 0 unless it holds rows.
    pub filenode: Oid,
    pub toast: Oid,
    /// The constraints that keep its rows unique in the table's key.
    pub keys: Vec<Oid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attached_by: Option<String>,
    /// The table's columns in this partition's order, unless that is the table's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub order: Vec<i16>,
    /// The publication's entries that cover it.
    pub entries: Vec<Oid>,
    /// The log has had its changes from its first moment.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_born_published: bool,
}

/// A table and its partitions, as the catalog has them.
pub struct Relatives<'a> {
    members: Vec<(&'a Member, &'a Inspected)>,
}

impl<'a> Relatives<'a> {
    pub fn new(family: &'a Family, inspected: &'a HashMap<Oid, Inspected>) -> Option<Self> {
        let members = std::iter::once(&family.root).chain(&family.partitions);
        Some(Self {
            members: members.map(|member| Some((member, inspected.get(&member.oid)?))).collect::<Option<_>>()?,
        })
    }

    pub fn root(&self) -> (&'a Member, &'a Inspected) {
        self.members[0]
    }

    pub fn members(&self) -> impl Iterator<Item = (&'a Member, &'a Inspected)> {
        self.members.iter().copied()
    }

    pub fn leaves(&self) -> impl Iterator<Item = (&'a Member, &'a Inspected)> {
        self.members().filter(|(member, _)| member.kind != RelationKind::Partitioned)
    }

    /// All whose rows in the catalog the shape is made from.
    pub fn watched(&self, types: &Types) -> Vec<Oid> {
        let root = self.root().1;
        let definitions = types.definitions(root.live_columns().map(|column| column.type_oid));
        let above = root.lineage.iter().skip(1).map(|(table, _)| *table);
        let types = definitions.into_iter().filter_map(|definition| definition.marked_by());
        self.members().map(|(member, _)| member.oid).chain(above).chain(types).collect()
    }

    fn check_logged(&self) -> Result<()> {
        for (leaf, inspected) in self.leaves() {
            let what = match leaf.kind {
                RelationKind::View => "a view",
                RelationKind::MaterializedView => "a materialized view",
                RelationKind::Foreign => "a foreign table",
                _ if !inspected.is_logged => "unlogged",
                _ => continue,
            };
            let subject =
                if leaf.oid == self.root().0.oid { "it".into() } else { format!("its partition {}", leaf.name) };
            return Err(Error::failed(format!(
                "{subject} is {what}, so its changes are not in the log: give the table another mode in a job file, or \
                 leave it out"
            )));
        }
        Ok(())
    }

    /// Publishing a partitioned table publishes its future partitions, which only a primary key is sure to reach.
    fn to_publish(&self, version: u32) -> Vec<(&'a Member, &'a Inspected)> {
        let has_primary_key = self.root().1.keys.iter().any(|key| key.is_primary);
        if version >= 13 && has_primary_key { vec![self.root()] } else { self.leaves().collect() }
    }
}

impl InspectedColumn {
    pub fn is_sent(&self, publication: &Publication) -> bool {
        !self.is_virtual && (!self.is_stored_generated || publication.sends_stored_generated)
    }
}

/// What every table's shape depends on.
pub struct Setting<'a> {
    pub publication: &'a Publication,
    pub entries: &'a Entries,
    pub types: &'a Types,
    pub version: u32,
    pub role: &'a str,
}

impl Setting<'_> {
    fn covering<'e>(&'e self, lineage: &'e [(Oid, Oid)]) -> impl Iterator<Item = &'e Entry> {
        let entries = |(table, schema): &(Oid, Oid)| [self.entries.tables.get(table), self.entries.schemas.get(schema)];
        lineage.iter().flat_map(entries).flatten()
    }

    fn covers(&self, lineage: &[(Oid, Oid)]) -> bool {
        !lineage.is_empty() && self.publication.has_all_tables || self.covering(lineage).next().is_some()
    }

    /// Gives what the job's own publication must list.
    fn check_published(&self, table: &Relatives<'_>) -> Result<Vec<Oid>> {
        let (publication, wanted) = (self.publication, table.to_publish(self.version));
        if publication.is_own {
            let foreign =
                wanted.iter().filter(|(member, it)| !it.is_owned && !self.entries.tables.contains_key(&member.oid));
            let fix = |(member, _): &(&Member, _)| {
                format!("ALTER TABLE {} OWNER TO {};", qualified(&member.name), quoted(self.role))
            };
            let fixes: Vec<_> = foreign.map(fix).collect();
            if !fixes.is_empty() {
                return Err(Error::failed(format!(
                    "only its owner may publish it: name a publication that has it with --publication, make this \
                     role a member of its owner, or run {}",
                    fixes.join(" ")
                )));
            }
            return Ok(wanted.iter().map(|(member, _)| member.oid).collect());
        }
        let name = quoted(&publication.name);
        let absent = wanted.iter().filter(|(_, inspected)| !self.covers(&inspected.lineage));
        let absent: Vec<_> = absent.map(|(member, _)| qualified(&member.name)).collect();
        let narrowed =
            table.members().flat_map(|(_, member)| self.covering(&member.lineage)).find(|entry| entry.is_narrowed);
        let message = if !table.leaves().all(|(_, leaf)| self.covers(&leaf.lineage)) {
            let add = publication.alter("ADD", absent.iter().map(String::as_str));
            format!("it is not in the publication {name}: as the owner of both, run {add};")
        } else if let Some(entry) = narrowed {
            let [remove, add] = ["DROP", "ADD"].map(|verb| publication.alter(verb, std::iter::once(&*entry.name)));
            format!(
                "the publication {name} has only some of its rows or columns: as the owner of both, run \
                 {remove}; {add};"
            )
        } else if publication.is_via_root && self.covers(table.root().1.lineage.get(1..).unwrap_or_default()) {
            format!(
                "the publication {name} sends its changes as those of the table that it is a partition of: follow that \
                 table, or run ALTER PUBLICATION {name} SET (publish_via_partition_root = false);"
            )
        } else {
            return Ok(Vec::new());
        };
        Err(Error::failed(message))
    }

    fn attribute(&self, column: &InspectedColumn) -> Attribute {
        let generated = |(fingerprint, inputs)| Generated {
            fingerprint,
            inputs,
            sql: (!column.is_sent(self.publication)).then(String::new),
        };
        let definitions = self.types.definitions(std::iter::once(column.type_oid));
        Attribute {
            number: column.number,
            name: column.name.clone(),
            written_by: column.written_by,
            type_oid: column.type_oid,
            cast: column.cast.clone(),
            collation: column.collation.clone(),
            default: column.default,
            marks: definitions.into_iter().flat_map(|definition| definition.marks()).collect(),
            generated: column.generation.clone().map(generated),
            fill: None,
        }
    }

    fn part(&self, member: &Member, inspected: &Inspected, table: &Relatives<'_>, key: &[i16]) -> Part {
        let is_key = |own: &&Key| is_same(&inspected.numbers_in(table.root().1, own.numbers.iter().copied()), key);
        let order = inspected.numbers_in(table.root().1, inspected.live_columns().map(|column| column.number));
        Part {
            filenode: member.filenode,
            toast: inspected.toast,
            keys: inspected.keys.iter().filter(is_key).map(|key| key.id).collect(),
            attached_by: member.attached_by.clone(),
            order: if order.is_sorted() { Vec::new() } else { order },
            entries: self.covering(&inspected.lineage).map(|entry| entry.id).collect(),
            is_born_published: false,
        }
    }
}

impl Shape {
    /// Fails if the table cannot be followed. Expressions and fills are left for the caller.
    pub fn new(table: &Relatives<'_>, earlier: Option<&Self>, setting: &Setting<'_>) -> Result<Self> {
        table.check_logged()?;
        let earlier_key = earlier.map_or(&[][..], |earlier| &earlier.key);
        let Naming { key, operators, is_full } =
            identity::naming(table, earlier_key, setting.publication, setting.version)?;
        let published = setting.check_published(table)?;
        let (root, inspected) = table.root();
        let dropped = inspected.columns.iter().filter(|column| column.is_dropped);
        let is_renamed = |(_, leaf): (_, &Inspected)| setting.covers(leaf.lineage.get(1..).unwrap_or_default());
        Ok(Self {
            oid: root.oid,
            columns: inspected.live_columns().map(|column| setting.attribute(column)).collect(),
            dropped: dropped.map(|column| (column.number, column.written_by)).collect(),
            members: table.members().map(|(member, it)| (member.oid, setting.part(member, it, table, &key))).collect(),
            key,
            operators,
            is_full,
            published,
            is_via_root: setting.publication.is_via_root && table.leaves().any(is_renamed),
        })
    }

    pub fn column(&self, number: i16) -> Option<&Attribute> {
        self.place(number).map(|place| &self.columns[place])
    }

    pub fn place(&self, number: i16) -> Option<usize> {
        self.columns.binary_search_by_key(&number, |column| column.number).ok()
    }

    pub fn highest_number(&self) -> i16 {
        (self.columns.len() + self.dropped.len()) as i16
    }

    pub fn leaves(&self) -> impl Iterator<Item = (&Oid, &Part)> {
        self.members.iter().filter(|(_, part)| part.filenode != Oid(0))
    }
}

impl Attribute {
    /// The expression by which it must be computed, since the log leaves it out.
    pub fn computed_by(&self) -> Option<&str> {
        self.generated.as_ref()?.sql.as_deref()
    }
}
