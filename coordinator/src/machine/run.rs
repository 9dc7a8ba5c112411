//! One run of a job: its tables, its current snapshot, and how it ends or is resumed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use lakeferry_common::Error;
use lakeferry_common::ids::{Epoch, RunId, TableId, WorkerId};
use lakeferry_common::job::{JobSpec, Mode, Patience, Pattern};
use lakeferry_common::log::Retention;
use lakeferry_common::protocol::{Cleanup, JobSummary, Purpose, RunInfo, Status, Submission};
use lakeferry_common::schema::TableName;
use lakeferry_common::source::SnapshotToken;
use serde::{Deserialize, Serialize};

use super::lease::{Assignment, Lease};
use super::retry::{ENDLESS, Retry, may_pass};
use super::stream::Stream;
use super::table::{Phase, Table};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub spec: Arc<JobSpec>,
    pub info: RunInfo,
    pub attempt: RunId,
    pub attempt_started: DateTime<Utc>,
    pub changed_at: DateTime<Utc>,
    pub detached: bool,
    pub acknowledged: bool,
    /// This attempt has matched the job's patterns against the source.
    pub listed: bool,
    /// The largest first. A `TableId` is an index here.
    pub tables: Vec<Table>,
    pub round: Option<Round>,
    pub leases: BTreeMap<Epoch, Lease>,
    /// Set if it follows a change log.
    pub stream: Option<Stream>,
    /// What the source keeps for the job, as this run or an earlier one last heard.
    pub retention: Option<Retention>,
    /// Slots that the job made under earlier options. Nothing tells when someone drops them.
    #[serde(default)]
    pub left_slots: BTreeSet<String>,
    /// Tables that the next capture starts afresh, in this run or a later one. No pattern means all.
    pub resync: Option<Vec<Pattern>>,
    /// It drops the job, and the source may still keep its log.
    #[serde(default)]
    pub must_release: bool,
    /// It drops a job that had no state here, and nothing at the source as far as is known.
    #[serde(default)]
    pub is_unknown: bool,
    /// What a plan found that the source as a whole lacks.
    #[serde(default)]
    pub missing: Vec<String>,
    /// Target tables that an earlier attempt staged for, and this one does not copy.
    pub abandoned: BTreeSet<TableName>,
    /// The target holds a note of this run.
    pub noted: bool,
    pub cleaned_up: bool,
    pub retry: Retry,
    pub error: Option<Error>,
    pub end: Option<End>,
}

/// The time that tables are read under one snapshot. Those it cannot serve wait for the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Round {
    pub id: Epoch,
    /// The snapshot lives while any of these does. One without a token cannot be joined.
    pub holders: BTreeMap<WorkerId, Option<SnapshotToken>>,
    /// The most reads that each worker has had at once. It keeps a connection for each, and one more.
    pub seats: BTreeMap<WorkerId, u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub at: DateTime<Utc>,
    pub status: Status,
    /// What is staged was kept for the job's next submission.
    pub resumable: bool,
}

impl Run {
    pub(super) fn new(submission: Submission, spec: Arc<JobSpec>, start: DateTime<Utc>) -> Self {
        let Submission { attempt, purpose, detached, trace, .. } = submission;
        Self {
            stream: (purpose == Purpose::Sync && spec.follows_log()).then(Stream::new),
            retention: None,
            left_slots: BTreeSet::new(),
            resync: None,
            must_release: purpose == Purpose::Drop,
            is_unknown: purpose == Purpose::Drop,
            missing: Vec::new(),
            spec,
            info: RunInfo { id: attempt, origin: attempt, ended: None, purpose, started: start, trace },
            attempt,
            attempt_started: start,
            changed_at: start,
            detached,
            acknowledged: detached,
            listed: false,
            tables: Vec::new(),
            round: None,
            leases: BTreeMap::new(),
            abandoned: BTreeSet::new(),
            noted: false,
            cleaned_up: false,
            retry: Retry::not_before(start),
            error: None,
            end: None,
        }
    }

    /// Replaces this ended run with the next, which resumes it if it was cut short.
    pub(super) fn follow_with(&mut self, next: Self, is_respecified: bool) {
        let mut last = std::mem::replace(self, next);
        let resumable = last.end.is_some_and(|end| end.resumable);
        (self.retention, self.resync) = (last.retention.take(), last.resync.take());
        self.left_slots = std::mem::take(&mut last.left_slots);
        if self.info.purpose == Purpose::Drop {
            let has_followed = self.retention.is_some() || last.spec.follows_log() || self.spec.follows_log();
            self.must_release = has_followed || last.must_release;
            // A drop that was cut short may have removed the last trace.
            self.is_unknown = last.is_unknown && last.status() == Status::Failed;
            // Known tables spare it a visit to the source, which may be gone.
            self.listed = !last.tables.is_empty() || !is_respecified;
            let targets = last.tables.iter().map(|table| last.spec.options_for(&table.name).target_name(&table.name));
            self.abandoned = targets.chain(last.abandoned).collect();
        } else if last.info.purpose == Purpose::Sync && resumable {
            // After a failure that was seen, `now()` moves on: an old slice must not pass for today's.
            let was_cut_short = last.status() == Status::Interrupted || !last.acknowledged;
            let started = if was_cut_short { last.info.started } else { self.info.started };
            self.info = RunInfo { trace: self.info.trace.take(), started, ..last.info };
            last.tables.iter_mut().for_each(Table::resume);
            (self.tables, self.abandoned, self.noted) = (last.tables, last.abandoned, last.noted);
        } else if !last.acknowledged || !last.noted {
            // Its client died before it saw the end, or it never began: to the user this is the same run again.
            (self.info.origin, self.info.ended) = (last.info.origin, last.info.ended);
        } else {
            self.info.ended = Some(last.info.origin);
        }
    }

    pub fn status(&self) -> Status {
        self.end.map_or(if self.is_paused() { Status::Paused } else { Status::Running }, |end| end.status)
    }

    pub(super) fn patience(&self) -> Patience {
        let has_started = self.stream.as_ref().is_some_and(|stream| stream.head.is_some());
        let retries = if self.spec.log.persists && has_started { ENDLESS } else { self.spec.patience.retries };
        Patience { retries, ..self.spec.patience }
    }

    /// It is waiting for its schedule's first time.
    pub fn is_pending(&self, now: DateTime<Utc>) -> bool {
        self.end.is_none() && self.detached && self.attempt_started > now && !self.listed && self.leases.is_empty()
    }

    pub fn table(&self, id: TableId) -> Option<&Table> {
        self.tables.get(id.0 as usize)
    }

    pub(super) fn table_mut(&mut self, id: TableId) -> Option<&mut Table> {
        self.tables.get_mut(id.0 as usize)
    }

    pub fn tables(&self) -> impl Iterator<Item = (TableId, &Table)> {
        (0..).map(TableId).zip(&self.tables)
    }

    pub fn summary(&self, now: DateTime<Utc>) -> JobSummary {
        let rows = |table: &Table| table.published().map_or(0, |published| published.inserted + published.updated);
        JobSummary {
            job: self.spec.name.clone(),
            status: if self.is_pending(now) { Status::Waiting } else { self.status() },
            started: self.attempt_started,
            seconds: (self.end.map_or(now, |end| end.at) - self.attempt_started).num_milliseconds().max(0) as f64 / 1e3,
            tables: self.tables.len(),
            tables_failed: self.tables.iter().filter_map(Table::error).count(),
            rows: self.tables.iter().map(rows).sum(),
        }
    }

    /// What is left to do at the target, once nothing else is.
    pub fn cleanup(&self) -> Option<Cleanup> {
        let log_ended =
            !self.must_release && self.stream.as_ref().is_none_or(|it| it.is_done) && self.to_record().is_none();
        let tables_ended = self.listed && log_ended && self.tables.iter().all(Table::has_ended);
        (tables_ended && self.error.is_none() && !self.cleaned_up).then(|| {
            let is_resumable = self.is_resumable();
            let lost = |table: &&Table| table.error().is_some_and(|error| !is_resumable || !may_pass(error));
            let failed = self.tables.iter().filter(lost).filter_map(Table::discardable);
            Cleanup {
                discard: failed.chain(&self.abandoned).cloned().collect(),
                close: self.info.purpose == Purpose::Drop || (self.noted && !is_resumable),
                is_unknown: self.is_unknown,
            }
        })
    }

    /// Whether the next submission carries on with the failed tables: to keep their chunks, or to keep
    /// the others from being appended twice. On a schedule, that would starve the others of new rows.
    fn is_resumable(&self) -> bool {
        let appends = self.spec.all_options().any(|options| options.mode == Some(Mode::Append));
        let has_published = |table: &Table| matches!(table.phase, Phase::Published(_));
        let may_have_appended = appends && (self.info.origin != self.attempt || self.tables.iter().any(has_published));
        let mut errors = self.tables.iter().filter_map(Table::error);
        self.spec.schedule.is_none() && errors.any(|error| may_have_appended || may_pass(error))
    }

    /// When the cluster runs the job again. A client that waits for its runs starts them itself.
    pub(super) fn next_due(&self) -> Option<DateTime<Utc>> {
        let end = self.end.filter(|end| self.detached && end.status != Status::Interrupted)?;
        self.spec.schedule.as_ref()?.next(self.attempt_started, end.at)
    }

    /// Ends the round, and the run, when nothing more needs them.
    pub(super) fn settle(&mut self, now: DateTime<Utc>) {
        if self.error.is_some() {
            self.revoke(|_| true);
        } else if self.end.is_none() {
            self.advance();
        }
        let reading = self.has_lease(|assignment| matches!(assignment, Assignment::Extract { .. }));
        if !reading && !self.tables.iter().any(Table::needs_snapshot) {
            self.round = None;
        }
        if self.end.is_some() || !self.leases.is_empty() {
            return;
        }
        if self.error.is_some() {
            // A resumed run that cannot start, say for a wrong password, loses nothing.
            self.end(Status::Failed, !self.tables.is_empty(), now);
        } else if self.cleaned_up || self.cleanup().is_some_and(|cleanup| cleanup == Cleanup::default()) {
            self.end(self.verdict(), self.is_resumable(), now);
        }
    }

    fn verdict(&self) -> Status {
        let failed = !self.missing.is_empty() || self.tables.iter().any(|table| table.error().is_some());
        if failed { Status::Failed } else { Status::Ok }
    }

    /// For a run that follows a log, with nothing left to copy, this is the normal end.
    pub(super) fn stop(&mut self, attempt: RunId, now: DateTime<Utc>) {
        let is_placed = |table: &Table| table.following.as_ref().is_some_and(|it| it.position.is_some());
        let is_settled = |table: &Table| table.has_ended() || (table.phase == Phase::Following && is_placed(table));
        if attempt == self.attempt && self.spec.log.follow && self.listed && self.tables.iter().all(is_settled) {
            self.revoke(|_| true);
            return self.end(self.verdict(), false, now);
        }
        self.interrupt(attempt, now);
    }

    pub(super) fn interrupt(&mut self, attempt: RunId, now: DateTime<Utc>) {
        if attempt == self.attempt {
            self.revoke(|_| true);
            self.end(Status::Interrupted, !self.tables.is_empty(), now);
        }
    }

    fn end(&mut self, status: Status, resumable: bool, at: DateTime<Utc>) {
        if !resumable {
            self.tables.iter_mut().for_each(Table::shrink);
        }
        self.round = None;
        self.end = Some(End { at, status, resumable });
    }

    pub(super) fn own(&mut self, owners: &[(TableId, WorkerId)]) {
        for (table, owner) in owners {
            if let Some(table) = self.table_mut(*table) {
                table.owner = Some(*owner);
            }
        }
        self.stream.iter_mut().for_each(|stream| stream.steered += 1);
    }

    pub(super) fn hold(&mut self, worker: WorkerId, token: SnapshotToken) {
        if let Some(round) = self.round.as_mut().filter(|round| round.seats.contains_key(&worker)) {
            round.holders.insert(worker, Some(token));
        }
    }

    pub(super) fn forget(&mut self, worker: WorkerId) {
        self.revoke(|lease| lease.workers().any(|involved| involved == worker));
        self.let_go(worker);
        // The capture may have sent it a part of the cut that is open.
        if self.tables.iter().any(|table| table.owner == Some(worker)) {
            self.restart_capture();
        }
    }

    /// The worker no longer holds the snapshot. Returns whether that ended the round.
    pub(super) fn let_go(&mut self, worker: WorkerId) -> bool {
        self.revoke(|lease| lease.worker == worker && matches!(lease.assignment, Assignment::Extract { .. }));
        let Some(round) = &mut self.round else { return false };
        round.seats.remove(&worker);
        round.holders.remove(&worker);
        if !round.holders.is_empty() {
            return false;
        }
        self.round = None;
        self.revoke(|lease| matches!(lease.assignment, Assignment::Extract { .. } | Assignment::Prepare(_)));
        self.tables.iter_mut().filter(|table| table.needs_snapshot()).for_each(Table::wait);
        true
    }
}
