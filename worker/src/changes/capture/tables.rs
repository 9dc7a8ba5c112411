//! Keeps the roster as the source defines tables, and gathers the news of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use lakeferry_common::ids::{Digest, StreamId};
use lakeferry_common::log::{Changes, Followed};
use lakeferry_common::protocol::{CaptureOrder, Lineage, News};
use lakeferry_common::schema::TableName;
use lakeferry_common::source::{Listed, Scan, SourceTable};
use lakeferry_common::{Error, ErrorKind, Result};

use super::encode::{Encoded, Encoder};
use super::member::{digest, member};
use crate::changes::backlog::{Entry, Exclusions, Member, Roster};
use crate::changes::log_of;
use crate::planning::selection::{check_named_columns, choose_scan, choose_tables, clashes, match_tables};
use crate::tasks::TaskContext;

/// The log waits this long for a table from which a value must be read. Then that table is recopied.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

pub struct Tables<'a> {
    task: &'a TaskContext,
    order: &'a CaptureOrder,
    server: Digest,
    exclusions: Exclusions,
    entries: BTreeMap<TableName, Entry>,
    /// Of the tables whose changes are captured.
    encoders: BTreeMap<TableName, Encoder>,
    /// Why these start afresh, where the source cannot know.
    reasons: BTreeMap<TableName, &'static str>,
    /// All that the job matches, with its description once there is one.
    chosen: Option<BTreeMap<TableName, Option<SourceTable>>>,
    held_since: BTreeMap<TableName, Instant>,
    news: BTreeMap<TableName, News>,
    is_stored: bool,
}

impl<'a> Tables<'a> {
    pub fn new(task: &'a TaskContext, order: &'a CaptureOrder, roster: Roster) -> Self {
        let mut entries: BTreeMap<_, _> = roster.tables.into_iter().map(|entry| (entry.name.clone(), entry)).collect();
        let mut reasons = BTreeMap::new();
        for (name, entry) in &mut entries {
            let is_asked =
                order.resync.as_ref().is_some_and(|it| it.is_empty() || it.iter().any(|it| it.matches(name)));
            if is_asked {
                entry.member = None;
                reasons.insert(name.clone(), "`job resync` asked for it");
            }
        }
        let (encoders, chosen, held_since, news) = Default::default();
        let may_have_moved = order.resync.as_ref().is_some_and(Vec::is_empty);
        let server = roster.server.filter(|_| !may_have_moved).unwrap_or_else(|| Digest::of(&StreamId::random()));
        let exclusions = roster.exclusions.under(&task.job);
        Self { task, order, server, exclusions, entries, encoders, reasons, chosen, held_since, news, is_stored: false }
    }

    /// The tables that the source can go on with.
    pub fn followed(&self) -> BTreeMap<TableName, Followed> {
        let followed = |entry: &Entry| Some((entry.name.clone(), entry.member.as_ref()?.followed.clone()));
        self.entries.values().filter_map(followed).collect()
    }

    /// A pattern that matches nothing is a mistake as a run starts, and later only a table that has gone.
    pub fn choose(&mut self, listed: &[Listed]) -> Result<Vec<TableName>> {
        let job = &*self.task.job;
        let is_first = self.order.is_first && self.chosen.is_none();
        let mut names = if is_first { choose_tables(job, listed)? } else { match_tables(job, listed) };
        // Of two tables with one target, the one that was there first keeps it.
        let is_known = |name: &TableName| {
            self.entries.contains_key(name) || self.chosen.as_ref().is_some_and(|it| it.contains_key(name))
        };
        names.sort_by_key(|name| !is_known(name));
        for (name, error) in clashes(job, &names) {
            names.retain(|other| *other != name);
            self.news.insert(name, News::Refused(error));
        }
        let mut before = self.chosen.take().unwrap_or_default();
        let is_followed = |name: &&TableName| job.options_for(name).follows_log();
        let followed: BTreeSet<_> = names.iter().filter(is_followed).cloned().collect();
        let unfollowed = names.iter().filter(|name| !followed.contains(name) && !before.contains_key(name));
        self.news.extend(unfollowed.map(|name| (name.clone(), News::Unfollowed)));
        self.chosen = Some(names.into_iter().map(|name| before.remove_entry(&name).unwrap_or((name, None))).collect());

        for (name, _) in self.entries.extract_if(.., |name, _| !followed.contains(name)) {
            self.is_stored = false;
            self.encoders.remove(&name);
            self.held_since.remove(&name);
            if before.contains_key(&name) {
                self.news.insert(name, News::Gone);
            }
        }
        Ok(followed.into_iter().collect())
    }

    pub fn define(&mut self, name: &TableName, definition: Result<Followed>) {
        match definition.and_then(|followed| self.admit(name, followed)) {
            Ok(()) => drop(self.held_since.remove(name)),
            Err(error) if matches!(error.kind, ErrorKind::Busy | ErrorKind::Passing) => {
                self.held_since.entry(name.clone()).or_insert_with(Instant::now);
                self.stop(name, News::Held(error.message));
            }
            Err(error) => {
                self.held_since.remove(name);
                self.stop(name, News::Refused(error));
            }
        }
    }

    fn admit(&mut self, name: &TableName, followed: Followed) -> Result<()> {
        let (job, table) = (&*self.task.job, followed.table.clone());
        if let Some(described) = self.chosen.as_mut().and_then(|chosen| chosen.get_mut(name)) {
            *described = Some(table.clone());
        }
        let ids = log_of(&*self.task.source()?)?.column_ids(&table)?;
        let options = job.options_for(name);
        let scan = choose_scan(table, &options, self.task.run.started)?;
        let mut member = member(followed, &ids, &scan, &options)?;
        member.excluded = self.exclusions.check(&member, &ids, &options.exclude_columns)?;
        let earlier = self.entries.get(name);
        let (named, absent): (Vec<_>, _) =
            options.columns.iter().cloned().partition(|it| scan.table.column(it).is_some());
        if let Some(gone) = absent.iter().find(|name| earlier.is_some_and(|earlier| earlier.named.contains(name))) {
            return Err(Error::failed(format!("--columns names \"{gone}\", which it no longer has")));
        }

        let options = digest(&options, scan.filter.as_ref());
        let same_options = earlier.filter(|earlier| earlier.options == options);
        let why = match (self.reasons.remove(name), same_options.map(|earlier| &earlier.member)) {
            (Some(why), _) => why,
            _ if earlier.is_none() => "the job has no record of its changes so far",
            (_, None) => "its filter, key or columns were changed in the job",
            (_, Some(None)) => "its changes were not captured for a while",
            (_, Some(Some(earlier))) if earlier.followed.since != member.followed.since => &member.followed.why,
            (_, Some(Some(earlier))) if (&earlier.key, &earlier.filtered_by) != (&member.key, &member.filtered_by) => {
                "the columns of its key or filter have changed"
            }
            (_, Some(Some(earlier))) => {
                member.stream = earlier.stream;
                &earlier.why
            }
        };
        member.why = why.to_owned();
        self.enter(Entry { name: name.clone(), options, named, member: Some(member) }, &scan)
    }

    fn enter(&mut self, entry: Entry, scan: &Scan) -> Result<()> {
        let (name, Some(member)) = (entry.name.clone(), &entry.member) else { return Ok(()) };
        self.encoders.insert(name.clone(), Encoder::new(member, scan, &self.task.job)?);
        self.news.insert(name.clone(), defined(member, self.server));
        self.entries.insert(name, entry);
        self.is_stored = false;
        Ok(())
    }

    /// Its changes are dropped from here on, so it will need a copy.
    fn stop(&mut self, name: &TableName, news: News) {
        let unknown = || Entry {
            name: name.clone(),
            options: digest(&Default::default(), None),
            named: Vec::new(),
            member: None,
        };
        self.entries.entry(name.clone()).or_insert_with(unknown).member = None;
        self.encoders.remove(name);
        self.news.insert(name.clone(), news);
        self.is_stored = false;
    }

    /// What is wrong with one table's changes stops only that table.
    pub fn encode(&mut self, name: &TableName, changes: &mut dyn Changes) -> Result<Option<Encoded>> {
        let Some(encoder) = self.encoders.get_mut(name) else { return Ok(None) };
        let (started, is_locked) = (Instant::now(), |error: &Error| error.kind == ErrorKind::Busy);
        let mut encoded = encoder.encode(changes);
        while encoded.as_ref().is_err_and(is_locked) && started.elapsed() < LOCK_PATIENCE {
            encoded = encoder.encode(changes);
        }
        match encoded {
            Ok(None) => {}
            Ok(encoded) => {
                self.news.entry(name.clone()).or_insert(News::Changed);
                return Ok(encoded);
            }
            Err(error) if matches!(error.kind, ErrorKind::Failed | ErrorKind::Usage) => {
                self.stop(name, News::Refused(error))
            }
            Err(error) if matches!(error.kind, ErrorKind::Changed | ErrorKind::Busy) => {
                let Some(Entry { member: Some(member), .. }) = self.entries.get_mut(name) else {
                    return Ok(None);
                };
                (member.stream, member.why) = (StreamId::random(), error.message);
                (encoder.stream, self.is_stored) = (member.stream, false);
                self.news.insert(name.clone(), defined(member, self.server));
            }
            Err(error) => return Err(error),
        }
        Ok(None)
    }

    pub fn are_all_refused(&self) -> bool {
        self.encoders.is_empty() && self.held_since.is_empty() && self.order.is_first
    }

    pub fn has_held(&self) -> bool {
        !self.held_since.is_empty()
    }

    pub fn has_news(&self) -> bool {
        !self.news.is_empty() || self.held_since.values().any(|since| self.is_overdue(since))
    }

    fn is_overdue(&self, since: &Instant) -> bool {
        since.elapsed() > self.task.job.patience.lock_wait
    }

    /// `None` if the last one still holds.
    pub fn take_roster(&mut self, opens: bool) -> Result<Option<Roster>> {
        if opens && self.order.is_first {
            let tables: Vec<_> = self.chosen.iter().flatten().map(|(name, table)| (name, table.as_ref())).collect();
            check_named_columns(&self.task.job, &tables)?;
        }
        if std::mem::replace(&mut self.is_stored, true) {
            return Ok(None);
        }
        self.exclusions.forget_old(self.entries.len());
        let (exclusions, tables) = (self.exclusions.clone(), self.entries.values().cloned().collect());
        Ok(Some(Roster { server: Some(self.server), exclusions, tables }))
    }

    /// The largest table first, as the coordinator lists them.
    pub fn take_news(&mut self) -> Vec<(TableName, News)> {
        let overdue: Vec<_> =
            self.held_since.iter().filter(|it| self.is_overdue(it.1)).map(|it| it.0.clone()).collect();
        for name in overdue {
            let why = format!("it is still locked after --lock-wait {:?}", self.task.job.patience.lock_wait);
            self.held_since.remove(&name);
            self.news.insert(name, News::Refused(Error::new(ErrorKind::Busy, why)));
        }
        let mut news = Vec::from_iter(std::mem::take(&mut self.news));
        news.sort_by_key(|(_, news)| Reverse(if let News::Defined { bytes, .. } = news { *bytes } else { None }));
        news
    }
}

fn defined(member: &Member, server: Digest) -> News {
    let (stream, is_key_claimed, excluded) = (member.stream, member.is_key_claimed, member.excluded.clone());
    let lineage = Lineage { stream, server, key: member.key_names(), is_key_claimed, excluded };
    News::Defined { lineage, bytes: member.followed.table.bytes }
}
