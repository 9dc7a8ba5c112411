//! The chosen tables, kept in step with the catalog.
//!
//! The log says nothing of DDL. So it is read in terms of the newest catalog, and a table is copied
//! again wherever the two catalogs, and the columns that the stream names, leave a doubt.

mod compare;
mod following;
mod identity;
mod inspect;
mod layout;
mod publish;
mod shape;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use lakeferry_common::ids::LogPosition;
use lakeferry_common::log::{Followed, LogSink, Retention};
use lakeferry_common::schema::TableName;
use lakeferry_common::source::{Listed, TableKind};
use lakeferry_common::{Cancel, Error, ErrorKind, Result};

pub use self::following::{Definition, Following};
pub use self::layout::Layout;
use self::publish::{Found, Outcome};
pub use self::shape::{Attribute, Shape};
use self::survey::{Survey, Watched};
use super::changes::Encoding;
use super::control::Control;
use super::message::Transaction;
use super::names::Names;
use super::position::{self, Visible};
use super::publication::Publication;
use super::slot::Slot;
use crate::catalog;
use crate::wire::{Oid, Patience};

/// Before a locked table is tried again.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// What one read works with.
pub struct Context<'a> {
    pub control: &'a mut Control,
    pub encoding: &'a Encoding,
    pub sink: &'a mut dyn LogSink,
    pub patience: Patience<'a>,
}

pub struct Tables {
    /// The definitions are at least as new as these transactions.
    pub visible: Visible,
    pub retention: Retention,
    names: Names,
    publication: Publication,
    /// From the last run, until the first choice.
    remembered: BTreeMap<TableName, Followed>,
    /// Why none of those can be gone on with.
    loss: Option<&'static str>,
    /// A fingerprint of the list that the tables were chosen from.
    list: Option<String>,
    tables: Vec<Table>,
    /// The table that each relation belongs to.
    places: HashMap<Oid, usize>,
    /// Set while a lock keeps something from being done.
    retry_at: Option<Instant>,
}

struct Table {
    name: TableName,
    watched: Watched,
    /// `None` until it has been looked at.
    state: Option<Result<Following>>,
}

impl Tables {
    pub fn new(
        names: Names,
        publication: Publication,
        remembered: BTreeMap<TableName, Followed>,
        loss: Option<&'static str>,
        slot: Option<&Slot>,
    ) -> Self {
        Self {
            visible: Visible::default(),
            retention: Slot::retention(slot.filter(|_| loss.is_none()), &names),
            names,
            publication,
            remembered,
            loss,
            list: None,
            tables: Vec::new(),
            places: HashMap::default(),
            retry_at: None,
        }
    }

    pub fn is_unchosen(&self) -> bool {
        self.list.is_none()
    }

    pub fn is_time_to_retry(&self) -> bool {
        self.retry_at.is_some_and(|time| Instant::now() >= time)
    }

    pub fn following(&mut self) -> impl Iterator<Item = &mut Following> {
        self.tables.iter_mut().filter_map(Table::following)
    }

    /// The table of a relation, unless its copy will have what this transaction did.
    #[inline]
    pub fn wanting(&mut self, relation: Oid, transaction: Transaction) -> Option<&mut Following> {
        let table = self.tables[*self.places.get(&relation)?].following()?;
        (transaction.position >= table.since()).then_some(table)
    }

    /// Says how many tables were emptied.
    pub fn truncate(
        &mut self,
        relations: &[Oid],
        transaction: Transaction,
        context: &mut Context<'_>,
    ) -> Result<usize> {
        let relations: BTreeSet<_> = relations.iter().copied().collect();
        let (mut places, mut emptied) = (BTreeSet::new(), 0);
        for relation in &relations {
            if places.insert(self.places.get(relation).copied())
                && let Some(table) = self.wanting(*relation, transaction)
            {
                if table.is_all_of(&relations) {
                    table.piece.push_truncate(transaction);
                    emptied += 1;
                } else {
                    table.recopy("a partition was truncated", context)?;
                }
            }
        }
        Ok(emptied)
    }

    /// Nothing may be held back.
    pub fn forget_before(&mut self, position: LogPosition, context: &mut Context<'_>) -> Result<()> {
        self.following().try_for_each(|table| table.forget_before(position, context))
    }

    /// Takes one round trip unless something has changed. Gives the end of the log.
    pub fn refresh(&mut self, context: &mut Context<'_>) -> Result<LogPosition> {
        let is_first = self.is_unchosen();
        let mut remembered = BTreeMap::new();
        for (name, followed) in std::mem::take(&mut self.remembered) {
            remembered.insert(name, Following::resume(followed)?);
        }
        let watched = self.tables.iter().map(|table| &table.watched).chain(remembered.values().map(Following::watched));
        let survey = Survey::take(context.control, &self.names, &self.publication, watched, context.patience)?;
        self.retention = Slot::retention(survey.slot.as_ref(), &self.names);

        let is_new_list = self.list.as_ref() != Some(&survey.list);
        if is_new_list {
            self.choose(remembered, context)?;
        }
        let is_retry = self.is_time_to_retry();
        let is_stale = |table: &Table| match &table.state {
            None => true,
            Some(Err(error)) if is_new_list || is_retry && error.kind == ErrorKind::Busy => true,
            Some(_) => !table.watched.is_as_in(&survey),
        };
        let stale: Vec<_> = (0..self.tables.len()).filter(|place| is_stale(&self.tables[*place])).collect();
        if is_first {
            let unchanged = self.tables.iter_mut().filter(|table| table.watched.is_as_in(&survey));
            unchanged.filter_map(Table::following).try_for_each(|table| table.tell(context))?;
        }
        if is_new_list || is_retry || !stale.is_empty() {
            self.redefine(&stale, context)?;
        }
        (self.visible, self.list, self.loss) = (survey.visible, Some(survey.list), None);
        Ok(survey.end)
    }

    fn choose(&mut self, remembered: BTreeMap<TableName, Following>, context: &mut Context<'_>) -> Result<()> {
        let patience = context.patience;
        let listed = context.control.in_snapshot(patience, |session| catalog::list(session, patience))?;
        let chosen: BTreeSet<_> = context.sink.choose(&listed)?.into_iter().collect();
        let resumed = remembered.into_iter().map(|(name, following)| Table {
            name,
            watched: following.watched().clone(),
            state: Some(Ok(following)),
        });
        let mut known: BTreeMap<_, _> =
            self.tables.drain(..).chain(resumed).map(|table| (table.name.clone(), table)).collect();
        let mut doubled = BTreeSet::new();
        for Listed { name, kind } in listed.iter().filter(|listed| chosen.contains(&listed.name)) {
            if let TableKind::Partition { of } = kind
                && let Some(above) = of.iter().find(|above| chosen.contains(above))
            {
                let error =
                    Error::failed(format!("it is a partition of {above}, which the job follows too: leave one out"));
                context.sink.define(name, Err(error))?;
                doubled.insert(name);
            }
        }
        for name in chosen.iter().filter(|name| !doubled.contains(name)) {
            let new = || Table { name: name.clone(), watched: Watched::default(), state: None };
            self.tables.push(known.remove(name).unwrap_or_else(new));
        }
        Ok(())
    }

    fn redefine(&mut self, stale: &[usize], context: &mut Context<'_>) -> Result<()> {
        let start = Instant::now();
        let is_kept = |(place, _): &(usize, &Table)| stale.binary_search(place).is_err();
        let kept = self.tables.iter().enumerate().filter(is_kept).filter_map(|(_, table)| table.definition());
        let kept = kept.flat_map(|definition| definition.memory.shape.published.iter().copied()).collect();
        let wanted: Vec<_> =
            stale.iter().map(|place| (&self.tables[*place].name, self.tables[*place].definition())).collect();
        let Outcome { found, is_held_up } =
            publish::settle(context.control, &self.publication, &wanted, &kept, context.patience)?;

        let now = if stale.is_empty() { LogPosition(0) } else { position::end(context.control, context.patience)? };
        for (place, Found { watched, described }) in stale.iter().zip(found) {
            let table = &mut self.tables[*place];
            let earlier = table.state.take();
            table.state = Some(match (described, earlier) {
                (Err(error), earlier) => {
                    if !matches!(earlier, Some(Err(earlier)) if earlier == error) {
                        context.sink.define(&table.name, Err(error.clone()))?;
                    }
                    Err(error)
                }
                (Ok(described), Some(Ok(following))) => Ok(following.redefine(described, &watched, now, context)?),
                (Ok(described), earlier) => {
                    let why = match earlier {
                        Some(_) => "its changes could not be followed for a time",
                        None => self.loss.unwrap_or("its changes were not being followed"),
                    };
                    Ok(Following::begin(described, &watched, now, why, context)?)
                }
            });
            table.watched = watched;
        }

        let is_busy = |table: &Table| matches!(&table.state, Some(Err(error)) if error.kind == ErrorKind::Busy);
        // Waiting for locks takes at most a small share of the other tables' time.
        let pause = LEAST_PAUSE.max(start.elapsed() * 5).min(LONGEST_PAUSE);
        self.retry_at = (is_held_up || self.tables.iter().any(is_busy)).then(|| Instant::now() + pause);
        self.places.clear();
        for (place, table) in self.tables.iter().enumerate() {
            let members = table.definition().into_iter().flat_map(|definition| definition.memory.shape.members.keys());
            self.places.extend(members.map(|member| (*member, place)));
        }
        Ok(())
    }
}

impl Table {
    #[inline]
    fn following(&mut self) -> Option<&mut Following> {
        self.state.as_mut()?.as_mut().ok()
    }

    fn definition(&self) -> Option<&Definition> {
        Some(&self.state.as_ref()?.as_ref().ok()?.definition)
    }
}

/// Why each of these tables could not be followed.
pub fn problems(
    control: &mut Control,
    publication: &Publication,
    tables: &[TableName],
    cancel: &Cancel,
) -> Result<BTreeMap<TableName, Error>> {
    let patience = Patience::until(cancel);
    let wanted: Vec<_> = tables.iter().map(|name| (name, None)).collect();
    let judged = control.in_snapshot(patience, |session| publish::judge(session, publication, &wanted, patience))?;
    let problems = tables.iter().zip(judged.shapes).filter_map(|(name, shape)| Some((name.clone(), shape.err()?)));
    Ok(problems.collect())
}
