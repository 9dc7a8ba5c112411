//! Looks closely at tables, and makes the job's own publication list exactly those that can be followed.

use std::collections::{BTreeSet, HashMap};

use lakeferry_common::schema::TableName;
use lakeferry_common::source::SourceTable;
use lakeferry_common::{Error, ErrorKind, Result};

use super::compare::compare;
use super::following::Definition;
use super::inspect::{self, Expression, Inspected};
use super::shape::{Relatives, Setting, Shape};
use super::survey::{Fingerprints, Watched};
use crate::catalog::{self, Family, Types};
use crate::hold::Session;
use crate::log::control::{Control, together_or_singly};
use crate::log::publication::{Entries, Publication};
use crate::table::qualified;
use crate::wire::{Fault, Oid, Patience, Statement};

/// Each takes a place in the server's table of locks.
const MOST_TABLES_AT_ONCE: usize = 256;
const MOST_ROUNDS: usize = 3;

/// A table, with its last definition.
pub type Wanted<'a> = (&'a TableName, Option<&'a Definition>);

pub struct Outcome {
    pub found: Vec<Found>,
    /// A table that should leave the publication is still in it.
    pub is_held_up: bool,
}

pub struct Found {
    pub watched: Watched,
    pub described: Result<Described>,
}

pub struct Described {
    pub table: SourceTable,
    pub shape: Shape,
    /// Why the log cannot lead from the last definition to this one.
    pub gap: Option<String>,
}

pub struct Judged {
    pub shapes: Vec<Result<Shape>>,
    families: HashMap<TableName, Family>,
    inspected: HashMap<Oid, Inspected>,
    types: Types,
    entries: Entries,
}

/// Relations with their quoted names.
#[derive(Default)]
struct Amendments {
    add: Vec<(Oid, String)>,
    remove: Vec<(Oid, String)>,
}

/// `kept` is what the publication lists for the job's other tables.
pub fn settle(
    control: &mut Control,
    publication: &Publication,
    wanted: &[Wanted<'_>],
    kept: &BTreeSet<Oid>,
    patience: Patience<'_>,
) -> Result<Outcome> {
    let mut refused = HashMap::new();
    for round in 1.. {
        let mut amendments = Amendments::default();
        let outcome = control.in_snapshot(patience, |session| {
            let mut judged = judge(session, publication, wanted, patience)?;
            if publication.is_own {
                amendments = judged.amendments(kept);
            }
            let is_held_up = !amendments.remove.is_empty();
            amendments.add.retain(|(oid, _)| !refused.contains_key(oid));
            amendments.remove.retain(|(oid, _)| !refused.contains_key(oid));
            if round < MOST_ROUNDS && amendments.add.len() + amendments.remove.len() > 0 {
                return Ok(None);
            }
            judged.refuse_unpublished(&refused);
            Ok(Some(Outcome { found: judged.describe(session, publication, wanted, patience)?, is_held_up }))
        })?;
        if let Some(outcome) = outcome {
            return Ok(outcome);
        }
        for (verb, tables) in [("DROP", &amendments.remove), ("ADD", &amendments.add)] {
            for tables in tables.chunks(MOST_TABLES_AT_ONCE) {
                let failed = together_or_singly(tables, |tables| {
                    let alter = publication.alter(verb, tables.iter().map(|(_, name)| name.as_str()));
                    control.write([lock_timeout(tables), Statement::new(alter)], patience)
                })?;
                refused.extend(failed.into_iter().map(|((oid, _), fault)| (*oid, fault.error)));
            }
        }
    }
    unreachable!("the last round gives an outcome")
}

/// Publishing a table takes a lock that reads and writes pass, but that a vacuum holds. Autovacuum gives
/// way to whoever has waited for `deadlock_timeout`, so that is worth it, but not with other tables locked.
fn lock_timeout(tables: &[(Oid, String)]) -> Statement {
    let set = "SELECT set_config('lock_timeout', CASE WHEN cardinality($1::oid[]) = 1 AND EXISTS (
                 SELECT FROM pg_locks JOIN pg_stat_get_activity(NULL) holder USING (pid)
                 WHERE relation = ANY ($1) AND mode = 'ShareUpdateExclusiveLock' AND holder.usesysid IS NULL)
               THEN least(setting::int, 5000) + 500 ELSE 100 END::text, true)
               FROM pg_settings WHERE name = 'deadlock_timeout'";
    Statement::new(set).bind(catalog::oid_array(tables.iter().map(|(oid, _)| *oid))).routine()
}

pub fn judge(
    session: &mut Session,
    publication: &Publication,
    wanted: &[Wanted<'_>],
    patience: Patience<'_>,
) -> Result<Judged, Fault> {
    let entries = publication.entries(session, patience)?;
    let names: Vec<_> = wanted.iter().map(|(name, _)| (*name).clone()).collect();
    let (mut families, mut inspected, mut types) = (HashMap::new(), HashMap::new(), Types::default());
    if !names.is_empty() {
        families = catalog::families(session, &names, patience)?;
        let members = families.values().flat_map(|family| std::iter::once(&family.root).chain(&family.partitions));
        inspected = inspect::inspect(session, members.map(|member| member.oid), patience)?;
        let used = inspected.values().flat_map(Inspected::live_columns).map(|column| column.type_oid);
        types = Types::load(session, used.collect(), patience)?;
    }
    let mut judged = Judged { shapes: Vec::new(), families, inspected, types, entries };
    let (version, role) = (session.facts.version, &session.facts.role);
    let setting = Setting { publication, entries: &judged.entries, types: &judged.types, version, role };
    let shape = |(name, earlier): &Wanted<'_>| {
        Shape::new(&judged.relatives(name)?, earlier.map(|earlier| &earlier.memory.shape), &setting)
    };
    judged.shapes = wanted.iter().map(shape).collect();
    Ok(judged)
}

impl Judged {
    fn relatives(&self, name: &TableName) -> Result<Relatives<'_>> {
        let relatives = self.families.get(name).and_then(|family| Relatives::new(family, &self.inspected));
        relatives.ok_or_else(|| catalog::missing(name))
    }

    fn amendments(&self, kept: &BTreeSet<Oid>) -> Amendments {
        let wanted: BTreeSet<_> = self.shapes.iter().flatten().flat_map(|shape| &shape.published).collect();
        let listed = &self.entries.tables;
        let members = self.families.values().flat_map(|family| std::iter::once(&family.root).chain(&family.partitions));
        let add = members.filter(|member| wanted.contains(&member.oid) && !listed.contains_key(&member.oid));
        let remove =
            listed.iter().filter(|(oid, entry)| entry.is_narrowed || !wanted.contains(oid) && !kept.contains(oid));
        Amendments {
            add: add.map(|member| (member.oid, qualified(&member.name))).collect(),
            remove: remove.map(|(oid, entry)| (*oid, entry.name.clone())).collect(),
        }
    }

    fn refuse_unpublished(&mut self, refused: &HashMap<Oid, Error>) {
        let is_absent = |oid: &&Oid| self.entries.tables.get(oid).is_none_or(|entry| entry.is_narrowed);
        for shape in &mut self.shapes {
            if let Some(oid) = shape.iter().flat_map(|shape| &shape.published).find(is_absent) {
                *shape =
                    Err(refused.get(oid).filter(|error| error.kind != ErrorKind::Busy).cloned().unwrap_or_else(busy));
            }
        }
    }

    fn describe(
        mut self,
        session: &mut Session,
        publication: &Publication,
        wanted: &[Wanted<'_>],
        patience: Patience<'_>,
    ) -> Result<Vec<Found>, Fault> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        self.add_expressions(session, wanted, patience)?;
        let names: Vec<_> = wanted.iter().map(|(name, _)| (*name).clone()).collect();
        let tables = catalog::describe(session, &names, patience)?;
        let watched = |name| self.relatives(name).map(|table| table.watched(&self.types)).unwrap_or_default();
        let watched: Vec<_> = names.iter().map(watched).collect();
        let query = Fingerprints::query(watched.iter().flatten().copied(), publication, session.facts.version);
        let fingerprints: Fingerprints = session.query(query, patience)?.pop().unwrap_or_default();

        let mut found = Vec::new();
        let shapes = std::mem::take(&mut self.shapes);
        for (((name, earlier), shape), (table, watched)) in
            wanted.iter().zip(shapes).zip(tables.into_iter().zip(watched))
        {
            let mut described = shape.and_then(|shape| Ok(Described { table: table?, shape, gap: None }));
            if let (Ok(new), Some(earlier)) = (&mut described, earlier) {
                new.gap = compare(earlier, &mut new.shape, &self.relatives(name)?, &self.types, session, patience)?;
            }
            found.push(Found { watched: Watched::new(watched, &fingerprints), described });
        }
        Ok(found)
    }

    fn add_expressions(
        &mut self,
        session: &mut Session,
        wanted: &[Wanted<'_>],
        patience: Patience<'_>,
    ) -> Result<(), Fault> {
        let computes = |shape: &&Shape| shape.columns.iter().any(|column| column.computed_by().is_some());
        let computing: Vec<_> = self.shapes.iter().flatten().filter(computes).collect();
        let mut expressions = Vec::new();
        together_or_singly(&computing, |shapes| {
            let members = shapes.iter().flat_map(|shape| shape.members.keys().copied());
            inspect::expressions(session, members, patience).map(|found| expressions.extend(found))
        })?;
        for (shape, (_, earlier)) in self.shapes.iter_mut().zip(wanted) {
            let earlier = earlier.map(|earlier| &earlier.memory.shape);
            if let Ok(Err(error)) = shape.as_mut().map(|shape| set_expressions(shape, &expressions, earlier)) {
                *shape = Err(error);
            }
        }
        Ok(())
    }
}

fn set_expressions(shape: &mut Shape, expressions: &[Expression], earlier: Option<&Shape>) -> Result<()> {
    let keeps_names = |earlier: &&Shape| {
        earlier.oid == shape.oid
            && earlier.columns.iter().all(|was| shape.column(was.number).is_none_or(|is| is.name == was.name))
    };
    let earlier = earlier.filter(keeps_names);
    for column in shape.columns.iter_mut().filter(|column| column.computed_by().is_some()) {
        let Some(generated) = &mut column.generated else { continue };
        let is_its = |expression: &&Expression| {
            expression.name == column.name && shape.members.contains_key(&expression.relation)
        };
        let mut found = expressions.iter().filter(is_its).map(|expression| &expression.sql);
        // A locked table is no trouble if the expression is as it was.
        let remembered = earlier.and_then(|earlier| earlier.column(column.number)?.generated.as_ref());
        let remembered =
            remembered.filter(|was| was.fingerprint == generated.fingerprint).and_then(|was| was.sql.as_ref());
        let sql = found.next().or(remembered).ok_or_else(busy)?;
        if found.any(|other| other != sql) {
            return Err(Error::failed(format!(
                "its partitions generate column \"{}\" in different ways, and the log leaves it out: follow each \
                 partition as a table of its own",
                column.name
            )));
        }
        generated.sql = Some(sql.clone());
    }
    Ok(())
}

fn busy() -> Error {
    Error::new(ErrorKind::Busy, "another session has it locked, so it cannot be followed yet")
}
