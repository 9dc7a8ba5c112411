//! One table's way from planned to published.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lakeferry_common::Error;
use lakeferry_common::ids::{ChunkId, WorkerId};
use lakeferry_common::protocol::{Event, EventKind, Published, Receipt, Survey, TableDesign, TablePlan};
use lakeferry_common::rows::{OnUnfit, UnfitColumn};
use lakeferry_common::schema::TableName;
use lakeferry_common::source::Chunk;
use lakeferry_common::target::{Batch, Marker};
use serde::{Deserialize, Serialize};

use super::retry::{Retry, may_pass};
use super::stream::Following;

const EVENTS_KEPT: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// For the next round's snapshot.
    Waiting,
    Surveyed(Box<Survey>),
    Extracting,
    /// Its batch is fixed, and waits for the owner to commit it.
    Sealed,
    /// It takes its changes from the log.
    Following,
    Published(Published),
    Described(Box<TableDesign>),
    Failed(Error),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub name: TableName,
    pub phase: Phase,
    pub location: Option<String>,
    pub renamed_columns: BTreeMap<String, String>,
    pub owner: Option<WorkerId>,
    pub bytes_estimate: Option<u64>,
    pub rows_estimate: Option<u64>,
    /// Outlives a return to `Waiting`, with its chunks, so that what was staged can be kept.
    pub plan: Option<Arc<TablePlan>>,
    pub chunks: Vec<Chunk>,
    /// Chunks that have neither a receipt nor a lease.
    pub open_chunks: BTreeSet<ChunkId>,
    pub open_count: bool,
    pub count: Option<u64>,
    pub receipts: BTreeMap<ChunkId, Receipt>,
    /// Receipts from earlier snapshots, not yet proved under this one.
    pub unproved: BTreeMap<ChunkId, Receipt>,
    /// Set if it is followed, also while it is copied.
    pub following: Option<Following>,
    #[serde(default)]
    pub is_paused: bool,
    /// A lease to prepare, apply or follow it is live.
    pub at_target: bool,
    /// Commits that were ordered and may yet happen. While there are any, nothing staged may be discarded.
    pub unsettled_commits: u32,
    pub retry: Retry,
    pub replans: u32,
    pub events: Vec<Event>,
    /// All that is kept of the chunks once the run is over.
    pub totals: Option<Totals>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub chunks: usize,
    pub chunks_done: usize,
    pub chunks_resumed: usize,
    pub rows_read: u64,
    pub rows_staged: u64,
    pub bytes_staged: u64,
}

impl Table {
    pub fn new(name: TableName) -> Self {
        Self {
            name,
            phase: Phase::Waiting,
            location: None,
            renamed_columns: BTreeMap::new(),
            owner: None,
            bytes_estimate: None,
            rows_estimate: None,
            plan: None,
            chunks: Vec::new(),
            open_chunks: BTreeSet::new(),
            open_count: false,
            count: None,
            receipts: BTreeMap::new(),
            unproved: BTreeMap::new(),
            following: None,
            is_paused: false,
            at_target: false,
            unsettled_commits: 0,
            retry: Retry::default(),
            replans: 0,
            events: Vec::new(),
            totals: None,
        }
    }

    pub fn needs_snapshot(&self) -> bool {
        matches!(self.phase, Phase::Surveyed(_) | Phase::Extracting)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Published(_) | Phase::Described(_) | Phase::Failed(_))
    }

    pub fn error(&self) -> Option<&Error> {
        if let Phase::Failed(error) = &self.phase { Some(error) } else { None }
    }

    /// What the run has committed to it.
    pub fn published(&self) -> Option<Published> {
        match (&self.phase, &self.following) {
            (_, Some(following)) => Some(following.taken).filter(|taken| *taken != Published::default()),
            (Phase::Published(published), None) => Some(*published),
            _ => None,
        }
    }

    /// The target table in which it may have files that nothing can commit any more.
    pub fn discardable(&self) -> Option<&TableName> {
        self.plan.as_ref().filter(|_| self.unsettled_commits == 0).map(|plan| &plan.target.name)
    }

    pub fn totals(&self) -> Totals {
        let files = || self.receipts.values().flat_map(|receipt| &receipt.files);
        self.totals.unwrap_or_else(|| Totals {
            chunks: self.chunks.len(),
            chunks_done: self.receipts.len(),
            chunks_resumed: self.receipts.values().filter(|receipt| receipt.resumed).count(),
            rows_read: self.receipts.values().map(|receipt| receipt.rows_read).sum(),
            rows_staged: files().map(|file| file.rows).sum(),
            bytes_staged: files().map(|file| file.bytes).sum(),
        })
    }

    pub fn batch(&self) -> Option<Batch> {
        let plan = self.plan.as_ref()?;
        Some(Batch {
            table: plan.target.clone(),
            write: plan.write.clone(),
            previous: plan.previous,
            marker: Marker { rows: self.count?, ..plan.marker },
            position: plan.position(self.receipts.values()),
            files: self.receipts.values().flat_map(|receipt| receipt.files.clone()).collect(),
        })
    }

    /// Keeps the latest events. Counts add up, and of the others only a recopy is worth telling twice.
    pub(super) fn note(&mut self, event: Event) {
        let is_alike = |known: &&mut Event| match known.count.and(event.count) {
            Some(_) => (known.kind, &known.column) == (event.kind, &event.column),
            None => **known == event && event.kind != EventKind::Recopied,
        };
        match self.events.iter_mut().find(is_alike) {
            Some(known) => known.count = known.count.zip(event.count).map(|(earlier, more)| earlier + more),
            None => {
                self.events.drain(..self.events.len().saturating_sub(EVENTS_KEPT - 1));
                self.events.push(event);
            }
        }
    }

    /// Sets what was staged aside, to be proved under the next snapshot.
    pub(super) fn wait(&mut self) {
        self.unproved.append(&mut self.receipts);
        self.count = None;
        self.phase = Phase::Waiting;
    }

    pub(super) fn resume(&mut self) {
        self.wait();
        (self.retry, self.replans, self.events, self.totals, self.following, self.is_paused) = Default::default();
    }

    pub(super) fn forget_staged(&mut self) {
        self.receipts.clear();
        self.unproved.clear();
    }

    pub(super) fn start_extracting(&mut self) {
        self.open_chunks = (0..self.chunks.len() as u32).map(ChunkId).collect();
        self.open_count = self.count.is_none();
        self.phase = Phase::Extracting;
    }

    pub(super) fn widen(&mut self, columns: Vec<UnfitColumn>) {
        if let Some(plan) = self.plan.as_mut().map(Arc::make_mut) {
            columns.into_iter().for_each(|column| plan.widen(column));
        }
        self.forget_staged();
        self.start_extracting();
    }

    pub(super) fn fail(&mut self, error: Error) {
        if !may_pass(&error) {
            self.totals = Some(self.totals());
            self.forget_staged();
        }
        self.phase = Phase::Failed(error);
    }

    /// Seals the batch once every receipt is in and all three counts agree.
    pub(super) fn seal_if_complete(&mut self) {
        let Some(count) = self.count.filter(|_| self.receipts.len() == self.chunks.len()) else { return };
        let Totals { rows_read, rows_staged, .. } = self.totals();
        if rows_read != count || rows_staged != count {
            return self.fail(Error::failed(format!(
                "the row counts differ: the source counts {count}, {rows_read} were read and {rows_staged} staged. \
                 Nothing was published. A view must give the same rows each time it is read"
            )));
        }
        (self.phase, self.retry) = (Phase::Sealed, Retry::default());
    }

    /// What became of the values that did not fit.
    pub fn unfit_events(&self) -> Vec<Event> {
        let Some(plan) = &self.plan else { return Vec::new() };
        let column = |unfit: &UnfitColumn| plan.scan.columns.get(unfit.column).map(|column| column.name.clone());
        let widened = plan.widened.iter().map(|unfit| Event { column: column(unfit), ..Event::widened(&unfit.first) });
        let mut replaced = BTreeMap::new();
        for unfit in self.receipts.values().flat_map(|receipt| &receipt.replaced) {
            replaced.entry(unfit.column).or_insert((unfit, 0)).1 += unfit.count;
        }
        let verb = if plan.on_unfit == OnUnfit::Clamp { "clamped" } else { "set to NULL" };
        let replaced = replaced.into_values().map(|(unfit, count)| {
            let event = Event::new(EventKind::Replaced, format!("{count} {verb}, the first because {}", unfit.first));
            Event { column: column(unfit), count: Some(count), ..event }
        });
        widened.chain(replaced).collect()
    }

    /// Drops all that only a resumed run would need.
    pub(super) fn shrink(&mut self) {
        self.totals = Some(self.totals());
        let unfit = self.unfit_events();
        self.events.extend(unfit);
        self.plan = None;
        self.chunks.clear();
        self.open_chunks.clear();
        self.forget_staged();
    }
}
