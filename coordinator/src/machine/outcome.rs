//! What each task's result does to its run.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use lakeferry_common::ids::{Epoch, TableId, WorkerId};
use lakeferry_common::protocol::{
    Application, Event, EventKind, Extraction, Outcome, Preparation, Published, Purpose, Survey, Verdict,
};
use lakeferry_common::schema::TableName;
use lakeferry_common::source::SnapshotToken;
use lakeferry_common::{Error, ErrorKind, Result};

use super::lease::{Assignment, Part};
use super::retry::{Retry, may_pass};
use super::run::{Round, Run};
use super::table::{Phase, Table};

/// A table that changed is no fault of anyone's, so it is planned again even with `--retries 0`.
const LEAST_REPLANS: u32 = 3;

impl Run {
    pub(super) fn complete(&mut self, epoch: Epoch, outcome: Outcome, now: DateTime<Utc>) {
        let Some(lease) = self.leases.remove(&epoch) else { return };
        // Whatever the outcome does not settle is on offer again.
        self.set_taken(&lease.assignment, false);
        self.stream.iter_mut().for_each(|stream| stream.is_stale = true);
        match (lease.assignment, outcome) {
            (Assignment::Survey(_), Outcome::Surveyed { token, tables, missing }) => {
                self.missing = missing;
                self.surveyed(tables, now);
                self.start_round(epoch, lease.worker, token);
            }
            (Assignment::Prepare(_), Outcome::Prepared { origin, tables }) => {
                (self.info.origin, self.noted) = (origin, self.info.purpose == Purpose::Sync);
                tables.into_iter().for_each(|(id, result)| self.prepared(id, result, now));
            }
            (Assignment::Extract { parts, .. }, Outcome::Extracted(results)) => {
                for (part, result) in parts.into_iter().zip(results) {
                    self.extracted(part, result, lease.worker, now);
                }
            }
            (Assignment::Apply(_), Outcome::Applied(results)) => {
                results.into_iter().for_each(|(id, result)| self.applied(id, result, now));
            }
            (Assignment::Follow { through, .. }, Outcome::Followed(visits)) => {
                self.noted = true;
                visits.into_iter().for_each(|(id, visit)| self.followed(id, &through, visit, now));
            }
            (Assignment::Record { points, keep_from }, Outcome::Finished) => self.recorded(points, keep_from),
            (Assignment::Release, Outcome::Released { found }) => {
                (self.must_release, self.retention) = (false, None);
                self.is_unknown &= !found;
            }
            (Assignment::Finish, Outcome::Finished) => self.cleaned_up = true,
            (assignment, Outcome::Failed(error)) => self.task_failed(assignment, lease.worker, error, now),
            (assignment, _) => {
                let error = Error::failed("a worker handed in the result of another kind of task");
                self.task_failed(assignment, lease.worker, error, now);
            }
        }
    }

    fn task_failed(&mut self, assignment: Assignment, worker: WorkerId, error: Error, now: DateTime<Utc>) {
        match assignment {
            Assignment::Survey(mut ids) if self.listed => {
                ids.retain(|id| self.table(*id).is_some_and(Table::awaits_surveying));
                ids.into_iter().for_each(|id| self.stumble(id, error.clone(), now))
            }
            Assignment::Survey(_) | Assignment::Capture { .. } | Assignment::Release | Assignment::Finish => {
                self.error = self.retry.after(&error, self.patience(), now).err();
            }
            Assignment::Record { .. } => {
                let patience = self.patience();
                self.error = self.stream.as_mut().and_then(|it| it.record_retry.after(&error, patience, now).err());
            }
            Assignment::Follow { tables, through } => {
                tables.into_iter().for_each(|id| self.followed(id, &through, Err(error.clone()), now));
            }
            Assignment::Prepare(ids) => ids.into_iter().for_each(|id| self.prepared(id, Err(error.clone()), now)),
            Assignment::Apply(ids) => ids.into_iter().for_each(|id| self.applied(id, Err(error.clone()), now)),
            Assignment::Extract { parts, .. } => {
                parts.into_iter().for_each(|part| self.extracted(part, Err(error.clone()), worker, now));
            }
        }
    }

    fn surveyed(&mut self, mut surveys: Vec<(TableName, Result<Survey>)>, now: DateTime<Utc>) {
        match &mut self.stream {
            // The copies can go on from the log only once it is cut after their snapshot.
            Some(stream) => stream.probe(),
            None => self.retry = Retry::default(),
        }
        if !std::mem::replace(&mut self.listed, true) {
            if self.info.purpose == Purpose::Drop {
                let targets = surveys.iter().map(|(name, _)| self.spec.options_for(name).target_name(name));
                return self.abandoned.extend(targets);
            }
            // A size that is not known may be large, and large tables must start first.
            let size = |survey: &Result<Survey>| survey.as_ref().ok().and_then(|survey| survey.scan.table.bytes);
            surveys.sort_by_key(|(_, survey)| Reverse(size(survey).unwrap_or(u64::MAX)));
            self.list(surveys.iter().map(|(name, _)| name));
        }
        let ids: BTreeMap<_, _> = self.tables().map(|(id, table)| (table.name.clone(), id)).collect();
        for (name, survey) in surveys {
            let Some(&id) = ids.get(&name).filter(|id| self.tables[id.0 as usize].awaits_surveying()) else { continue };
            match survey {
                Ok(survey) => {
                    let table = &mut self.tables[id.0 as usize];
                    (table.bytes_estimate, table.rows_estimate) = (survey.scan.table.bytes, survey.scan.table.rows);
                    table.phase = Phase::Surveyed(Box::new(survey));
                }
                Err(error) => self.stumble(id, error, now),
            }
        }
    }

    /// Makes these the run's tables, keeping what earlier attempts did for them.
    pub(super) fn list<'a>(&mut self, names: impl Iterator<Item = &'a TableName>) {
        let mut earlier: BTreeMap<_, _> = self.tables.drain(..).map(|table| (table.name.clone(), table)).collect();
        self.tables = names.map(|name| earlier.remove(name).unwrap_or_else(|| Table::new(name.clone()))).collect();
        self.abandoned.extend(earlier.values().filter_map(Table::discardable).cloned());
    }

    fn start_round(&mut self, id: Epoch, worker: WorkerId, token: Option<SnapshotToken>) {
        self.round = Some(Round { id, holders: [(worker, token)].into(), seats: [(worker, 1)].into() });
    }

    fn prepared(&mut self, id: TableId, result: Result<Preparation>, now: DateTime<Utc>) {
        let Some(table) = self.tables.get_mut(id.0 as usize) else { return };
        let Phase::Surveyed(survey) = &mut table.phase else { return };
        let Preparation { location, renamed_columns, events, verdict } = match result {
            Ok(preparation) => preparation,
            Err(error) => return self.stumble(id, error, now),
        };
        (table.location, table.renamed_columns) = (Some(location), renamed_columns);
        match verdict {
            Verdict::Copy { plan, keeps_chunks } => {
                if !keeps_chunks || table.unproved.is_empty() {
                    let increment = survey.whole.take().filter(|_| plan.scan.since.is_some());
                    table.rows_estimate = table.rows_estimate.filter(|_| increment.is_none());
                    table.chunks = increment.map_or_else(|| std::mem::take(&mut survey.chunks), |whole| vec![whole]);
                    table.forget_staged();
                }
                self.abandoned.extend(table.discardable().cloned());
                self.abandoned.remove(&plan.target.name);
                table.plan = Some(plan);
                table.start_extracting();
            }
            Verdict::Appended(published) => {
                let message = "its rows were appended before the run was cut short, and are not appended again";
                table.note(Event::new(EventKind::AlreadyAppended, message));
                table.receipts = std::mem::take(&mut table.unproved);
                table.receipts.values_mut().for_each(|receipt| receipt.resumed = true);
                table.count = Some(published.inserted);
                table.phase = Phase::Published(published);
            }
            Verdict::Described(design) => {
                table.chunks = std::mem::take(&mut survey.chunks);
                table.phase = Phase::Described(Box::new(design));
            }
            Verdict::Refused(error) => table.fail(error),
        }
        events.into_iter().for_each(|event| table.note(event));
    }

    fn extracted(&mut self, part: Part, result: Result<Extraction>, worker: WorkerId, now: DateTime<Utc>) {
        let Some(table) = self.tables.get_mut(part.table.0 as usize) else { return };
        if table.phase != Phase::Extracting {
            return;
        }
        match result {
            Ok(Extraction::Read { receipt, count }) => {
                if let Some((chunk, receipt)) = part.chunk.zip(receipt) {
                    // Only a chunk that was read is progress: every round can count, and prove the old ones.
                    if !receipt.resumed {
                        table.retry = Retry::default();
                    }
                    table.open_chunks.remove(&chunk);
                    table.unproved.remove(&chunk);
                    table.receipts.insert(chunk, receipt);
                }
                if count.is_some() {
                    (table.count, table.open_count) = (count, false);
                }
                table.seal_if_complete();
            }
            Ok(Extraction::Widen(columns)) => {
                self.revoke(|lease| lease.reads(part.table));
                self.tables[part.table.0 as usize].widen(columns);
            }
            Err(error) if error.kind == ErrorKind::SnapshotLost => self.snapshot_lost(worker, &error, now),
            Err(error) if error.kind == ErrorKind::Changed => self.replan(part.table, error),
            Err(error) => self.stumble(part.table, error, now),
        }
    }

    /// If the worker had a hold, that is gone. If it had none, it found every token dead.
    fn snapshot_lost(&mut self, worker: WorkerId, error: &Error, now: DateTime<Utc>) {
        let Some(round) = self.round.as_mut().filter(|round| round.seats.contains_key(&worker)) else { return };
        if !round.holders.contains_key(&worker) {
            round.holders.clear();
        }
        if self.let_go(worker) {
            for id in
                self.tables().filter(|(_, table)| table.phase == Phase::Waiting).map(|(id, _)| id).collect::<Vec<_>>()
            {
                self.stumble(id, error.clone(), now);
            }
        }
    }

    fn applied(&mut self, id: TableId, result: Result<Application>, now: DateTime<Utc>) {
        let Some(table) = self.table_mut(id).filter(|table| table.phase == Phase::Sealed) else { return };
        table.unsettled_commits -= u32::from(!result.as_ref().is_err_and(may_pass));
        match result {
            Ok(Application::Published(published)) => self.published(id, published, Vec::new()),
            Ok(Application::Reconciled(published, events)) => self.published(id, published, events),
            Ok(Application::Void(why)) => {
                table.forget_staged();
                self.replan(id, Error::new(ErrorKind::Changed, why));
            }
            Err(error) => self.stumble(id, error, now),
        }
    }

    fn published(&mut self, id: TableId, published: Published, events: Vec<Event>) {
        let table = &mut self.tables[id.0 as usize];
        table.phase = Phase::Published(published);
        events.into_iter().for_each(|event| table.note(event));
        if let Some(stream) = &self.stream {
            table.follow_copy(published, &stream.mark);
        }
    }

    fn replan(&mut self, id: TableId, why: Error) {
        self.revoke(|lease| lease.reads(id));
        let retries = self.spec.patience.retries.max(LEAST_REPLANS);
        let Some(table) = self.table_mut(id) else { return };
        if table.replans >= retries {
            return table.fail(Error::new(why.kind, format!("{why} (gave up after planning it {retries} more times)")));
        }
        table.replans += 1;
        table.note(Event::new(EventKind::Replanned, format!("{why}; planning it again")));
        table.wait();
    }

    /// Backs off, or fails the table. Its chunks in flight run to their end, so that none of them
    /// leaves a file behind after the cleanup.
    pub(super) fn stumble(&mut self, id: TableId, error: Error, now: DateTime<Utc>) {
        let patience = self.patience();
        let Some(table) = self.table_mut(id) else { return };
        let kind = if error.kind == ErrorKind::Busy { EventKind::Locked } else { EventKind::Retried };
        match table.retry.after(&error, patience, now) {
            Ok(()) => table.note(Event::new(kind, format!("{error}; trying again"))),
            Err(error) => table.fail(error),
        }
    }
}
