//! The columns that a followed table is to have, and where each one's present values come from.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, new_null_array};
use lakeferry_common::ids::{ColumnId, Digest, LogPosition, StreamId};
use lakeferry_common::job::{Deletes, TableOptions};
use lakeferry_common::json::Opaque;
use lakeferry_common::protocol::{Event, FollowPosition, StoredIds};
use lakeferry_common::schema::{Column, ColumnType};
use lakeferry_common::target::{Existing, Origin, TableSettings};
use lakeferry_common::{Error, Result};

use super::Setback;
use super::commits::Committer;
use crate::changes::net_effect::Rules;
use crate::planning::evolution::announce;
use crate::planning::past::past_columns;
use crate::planning::selection::target_column;
use crate::planning::table_settings;

/// One of the source's columns, with its name there.
pub struct Wanted {
    pub id: ColumnId,
    pub column: Column,
    /// Says which value makes it text, if one does.
    pub unfit: Option<String>,
}

pub struct Design {
    /// The source's, then those that the table only keeps, then those of its past.
    pub columns: Vec<(Column, Origin)>,
    /// Of the source's.
    pub ids: Vec<ColumnId>,
    pub deletes: Deletes,
    pub settings: TableSettings,
    pub options: TableOptions,
    pub renamed_columns: BTreeMap<String, String>,
    /// How it differs from the table.
    pub changes: Vec<Event>,
    /// The table must be altered first, if only to put its columns in order.
    pub differs: bool,
    /// For staging, unless it differs.
    pub layout: Opaque,
}

/// The table as it is, and the ids of its first columns: `None` for those that the source no longer has.
pub type Stored<'a> = (&'a Existing, &'a [Option<ColumnId>]);

impl Design {
    /// `fill` gives what a new column holds in the table's present rows.
    pub fn new(
        committer: &Committer<'_>,
        options: &TableOptions,
        wanted: Vec<Wanted>,
        stored: Option<Stored<'_>>,
        fill: impl Fn(ColumnId, &ColumnType) -> Result<Option<ArrayRef>, Setback>,
    ) -> Result<Self, Setback> {
        let deletes = options.deletes.unwrap_or_default();
        let present = stored.map_or(Ok(Vec::new()), |(existing, ids)| present_columns(existing, ids, deletes))?;
        let mut columns = Vec::new();
        for Wanted { id, column, unfit } in &wanted {
            let old = present.iter().find(|(other, _)| *other == Some(*id)).map(|(_, old)| old);
            let ty = if unfit.is_some() { ColumnType::Text } else { column.ty.clone() };
            let ty = old.map_or(ty.clone(), |old| old.ty.widened_for(&ty));
            let origin = match old {
                Some(old) => Origin::Column(old.name.clone()),
                None => Origin::Value(fill(*id, &ty)?.unwrap_or_else(|| new_null_array(&ty.to_arrow(), 1))),
            };
            columns.push((Column::new(target_column(&column.name, options), ty), origin));
        }
        // With hard deletes a table has no past, so it keeps only columns that someone else added.
        let is_kept =
            |id: &Option<ColumnId>| id.is_none_or(|id| deletes != Deletes::Hard && wanted.iter().all(|it| it.id != id));
        for (_, old) in present.iter().filter(|(id, _)| is_kept(id)) {
            let name = free_name(&old.name, &columns, &present);
            columns.push((Column::new(name, old.ty.clone()), Origin::Column(old.name.clone())));
        }
        columns.extend(past_columns(deletes).into_iter().map(|it| (it.clone(), Origin::Column(it.name))));

        let source: Vec<_> = wanted.iter().map(|wanted| wanted.column.clone()).collect();
        let settings = table_settings(&source, options)?;
        let prepared = committer.prepare(&Vec::from_iter(columns.iter().map(|it| it.0.clone())), &settings)?;
        columns.iter_mut().zip(prepared.names).for_each(|((column, _), name)| column.name = name);
        let renamed = source.iter().zip(&columns).filter(|(from, (to, _))| from.name != to.name);
        let ids: Vec<_> = wanted.iter().map(|wanted| wanted.id).collect();
        Ok(Self {
            renamed_columns: renamed.map(|(from, (to, _))| (from.name.clone(), to.name.clone())).collect(),
            changes: stored.map_or(Ok(Vec::new()), |_| describe(&columns, &wanted, &present, options))?,
            differs: stored.is_some_and(|(existing, stored_ids)| {
                let is_same = |((column, origin), (name, ty)): (&(Column, Origin), &(String, Option<ColumnType>))| {
                    (&column.name, Some(&column.ty)) == (name, ty.as_ref())
                        && matches!(origin, Origin::Column(it) if it == name)
                };
                columns.len() != existing.columns.len()
                    || !columns.iter().zip(&existing.columns).all(is_same)
                    || stored_ids.iter().flatten().ne(&ids)
            }),
            columns,
            ids,
            deletes,
            settings,
            options: options.clone(),
            layout: prepared.layout,
        })
    }

    /// How many columns come before those of its past.
    pub fn width(&self) -> usize {
        self.columns.len() - past_columns(self.deletes).len()
    }

    pub fn position(&self, stream: StreamId, origin: Digest, at: LogPosition) -> Opaque {
        let names: Vec<_> = self.columns.iter().map(|(column, _)| column.name.as_str()).collect();
        let (columns, settings) = (StoredIds::new(origin, &self.ids, &names), self.settings.digest());
        Opaque::new(&FollowPosition { stream, deletes: self.deletes, columns, settings, at })
    }

    pub fn rules(&self, key: &[ColumnId], is_key_claimed: bool) -> Rules {
        Rules {
            ids: self.ids.clone(),
            width: self.width(),
            key: key.iter().filter_map(|id| self.ids.iter().position(|other| other == id)).collect(),
            is_multiset: key.is_empty() || is_key_claimed,
            deletes: self.deletes,
            has_read_all: self.deletes != Deletes::Hard,
            is_copy: false,
        }
    }
}

/// All but those of its past.
fn present_columns(
    existing: &Existing,
    ids: &[Option<ColumnId>],
    deletes: Deletes,
) -> Result<Vec<(Option<ColumnId>, Column)>> {
    let past = past_columns(deletes);
    let columns = existing.columns.iter().enumerate().filter(|(_, (name, _))| past.iter().all(|it| it.name != *name));
    let column = |(place, (name, ty)): (usize, &(String, Option<ColumnType>))| match ty {
        Some(ty) => Ok((ids.get(place).copied().flatten(), Column::new(name, ty.clone()))),
        None => Err(Error::failed(format!(
            "the target's column \"{name}\" has a type that Lakeferry cannot write: drop it"
        ))),
    };
    columns.map(column).collect()
}

/// A column that is only kept gives way to one of the source's.
fn free_name(name: &str, taken: &[(Column, Origin)], present: &[(Option<ColumnId>, Column)]) -> String {
    let is_same = |one: &str, other: &str| one.to_lowercase() == other.to_lowercase();
    let is_free = |new: &String| {
        taken.iter().all(|(it, _)| !is_same(&it.name, new))
            && (new == name || present.iter().all(|it| !is_same(&it.1.name, new)))
    };
    let mut names = std::iter::successors(Some(name.to_owned()), |name| Some(format!("{name}_dropped")));
    names.find(is_free).unwrap_or_default()
}

/// Fails if there is a change that the job forbids.
fn describe(
    columns: &[(Column, Origin)],
    wanted: &[Wanted],
    present: &[(Option<ColumnId>, Column)],
    options: &TableOptions,
) -> Result<Vec<Event>> {
    let (mut changes, mut widened) = (Vec::new(), Vec::new());
    for (Wanted { id, unfit, .. }, (new, _)) in wanted.iter().zip(columns) {
        let Some((_, old)) = present.iter().find(|(other, _)| *other == Some(*id)) else {
            changes.push((&new.name, format!("is new, as {}", new.ty)));
            continue;
        };
        changes.extend((old.name != new.name).then(|| (&old.name, format!("is now named \"{}\"", new.name))));
        if old.ty != new.ty {
            widened.extend(unfit.iter().map(|first| (changes.len(), first)));
            changes.push((&new.name, format!("widens from {} to {}", old.ty, new.ty)));
        }
    }
    let dropped = present.iter().filter(|(id, _)| id.is_some_and(|id| wanted.iter().all(|wanted| wanted.id != id)));
    let fate = if options.deletes.is_some_and(|it| it != Deletes::Hard) { "keeps its values" } else { "is dropped" };
    changes.extend(dropped.map(|(_, old)| (&old.name, format!("is not in the source, and {fate}"))));

    let mut events = announce(&changes, options)?;
    for (place, first) in widened {
        events[place] = Event { column: events[place].column.take(), ..Event::widened(first) };
    }
    Ok(events)
}
