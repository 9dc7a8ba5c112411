//! Granting work to a worker, and taking it back.

use lakeferry_common::ids::{ChunkId, Epoch, TableId, WorkerId};
use lakeferry_common::protocol::{Mark, Start};
use serde::{Deserialize, Serialize};

use super::run::Run;
use super::table::{Phase, Table};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub worker: WorkerId,
    pub assignment: Assignment,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Assignment {
    /// Of the tables that are waiting, or of all that match if the run has not listed them.
    Survey(Vec<TableId>),
    Prepare(Vec<TableId>),
    Extract {
        round: Epoch,
        stager: WorkerId,
        parts: Vec<Part>,
    },
    Apply(Vec<TableId>),
    Capture {
        keeper: WorkerId,
    },
    Follow {
        tables: Vec<TableId>,
        through: Mark,
    },
    /// Of the first few points that are not recorded.
    Record {
        points: usize,
        keep_from: Start,
    },
    Release,
    Finish,
}

/// One chunk of a table, its count, or both.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub table: TableId,
    pub chunk: Option<ChunkId>,
    pub count: bool,
}

impl Lease {
    /// It ends when any of these is lost.
    pub fn workers(&self) -> impl Iterator<Item = WorkerId> {
        let stager = match self.assignment {
            Assignment::Extract { stager, .. } | Assignment::Capture { keeper: stager } => Some(stager),
            _ => None,
        };
        std::iter::once(self.worker).chain(stager)
    }

    pub fn parts(&self) -> &[Part] {
        if let Assignment::Extract { parts, .. } = &self.assignment { parts } else { &[] }
    }

    pub fn reads(&self, table: TableId) -> bool {
        self.parts().iter().any(|part| part.table == table)
    }
}

impl Table {
    pub fn awaits_preparing(&self) -> bool {
        matches!(self.phase, Phase::Surveyed(_)) && !self.at_target
    }

    pub fn awaits_applying(&self) -> bool {
        self.phase == Phase::Sealed && !self.at_target && !self.is_paused
    }

    pub fn awaits_surveying(&self) -> bool {
        self.phase == Phase::Waiting && !self.is_paused
    }

    fn offers(&self, part: &Part) -> bool {
        self.phase == Phase::Extracting
            && part.chunk.is_none_or(|chunk| self.open_chunks.contains(&chunk))
            && (!part.count || self.open_count)
    }
}

impl Run {
    /// One snapshot at a time.
    pub fn may_survey(&self) -> bool {
        let surveying = self.has_lease(|assignment| matches!(assignment, Assignment::Survey(_)));
        let log_is_ready = !self.must_release && self.stream.as_ref().is_none_or(|it| it.is_open || it.is_done);
        self.round.is_none() && self.error.is_none() && !surveying && log_is_ready
    }

    pub fn has_lease(&self, wanted: impl Fn(&Assignment) -> bool) -> bool {
        self.leases.values().any(|lease| wanted(&lease.assignment))
    }

    /// The lease to read the log, and its worker.
    pub fn capture(&self) -> Option<(Epoch, WorkerId)> {
        let mut leases = self.leases.iter();
        leases
            .find_map(|(epoch, it)| matches!(it.assignment, Assignment::Capture { .. }).then_some((*epoch, it.worker)))
    }

    pub(super) fn grant(&mut self, epoch: Epoch, lease: Lease) {
        if !self.offers(&lease.assignment) {
            return;
        }
        self.set_taken(&lease.assignment, true);
        if let Assignment::Survey(ids) = &lease.assignment {
            self.skip_sealed_cuts(ids);
        }
        let worker = lease.worker;
        let reading = !lease.parts().is_empty();
        self.leases.insert(epoch, lease);
        if let Some(round) = self.round.as_mut().filter(|_| reading) {
            let reads = self.leases.values().filter(|lease| lease.worker == worker && !lease.parts().is_empty());
            let seats = round.seats.entry(worker).or_default();
            *seats = (*seats).max(reads.count() as u32);
        }
    }

    pub(super) fn revoke(&mut self, unwanted: impl Fn(&Lease) -> bool) {
        let revoked: Vec<_> = self.leases.extract_if(.., |_, lease| unwanted(lease)).collect();
        for (_, lease) in revoked {
            self.set_taken(&lease.assignment, false);
        }
    }

    pub fn offers(&self, assignment: &Assignment) -> bool {
        let all = |ids: &[TableId], test: fn(&Table) -> bool| ids.iter().all(|id| self.table(*id).is_some_and(test));
        match assignment {
            Assignment::Survey(ids) => {
                self.may_survey() && self.listed != ids.is_empty() && all(ids, Table::awaits_surveying)
            }
            Assignment::Prepare(ids) => all(ids, Table::awaits_preparing),
            Assignment::Extract { round, parts, .. } => {
                self.round.as_ref().is_some_and(|current| current.id == *round)
                    && parts.iter().all(|part| self.table(part.table).is_some_and(|table| table.offers(part)))
            }
            Assignment::Apply(ids) => all(ids, Table::awaits_applying),
            Assignment::Capture { .. } => {
                self.capture().is_none() && self.stream.as_ref().is_some_and(|it| !it.is_done)
            }
            Assignment::Follow { tables, through } => {
                self.stream.as_ref().is_some_and(|stream| stream.mark == *through && !stream.is_done)
                    && tables.iter().all(|id| self.table(*id).is_some_and(|table| table.awaits_following(through)))
            }
            Assignment::Record { points, keep_from } => {
                !self.has_lease(|assignment| matches!(assignment, Assignment::Record { .. }))
                    && self.to_record().is_some_and(|(most, latest)| *points <= most && keep_from.cut <= latest.cut)
            }
            Assignment::Release => self.must_release && self.leases.is_empty(),
            Assignment::Finish => self.leases.is_empty() && self.cleanup().is_some(),
        }
    }

    /// Takes the work off offer, or puts it back.
    pub(super) fn set_taken(&mut self, assignment: &Assignment, taken: bool) {
        match assignment {
            Assignment::Prepare(ids) | Assignment::Apply(ids) | Assignment::Follow { tables: ids, .. } => {
                for id in ids {
                    let Some(table) = self.table_mut(*id) else { continue };
                    table.at_target = taken;
                    table.unsettled_commits += u32::from(taken && table.phase == Phase::Sealed);
                }
            }
            Assignment::Extract { parts, .. } => {
                for part in parts {
                    let Some(table) = self.table_mut(part.table) else { continue };
                    if part.count {
                        table.open_count = !taken;
                    }
                    match part.chunk {
                        Some(chunk) if taken => drop(table.open_chunks.remove(&chunk)),
                        chunk => table.open_chunks.extend(chunk.filter(|_| !taken)),
                    }
                }
            }
            Assignment::Capture { .. } => self.stream.iter_mut().for_each(|stream| stream.is_open = false),
            Assignment::Survey(_) | Assignment::Record { .. } | Assignment::Release | Assignment::Finish => {}
        }
    }
}
