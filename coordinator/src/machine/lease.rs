//! Granting work to a worker, and taking it back.

use lakeferry_common::ids::{ChunkId, Epoch, TableId, WorkerId};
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
        let stager = if let Assignment::Extract { stager, .. } = self.assignment { Some(stager) } else { None };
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
        self.phase == Phase::Sealed && !self.at_target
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
        let surveying = self.leases.values().any(|lease| matches!(lease.assignment, Assignment::Survey(_)));
        self.round.is_none() && self.error.is_none() && !surveying
    }

    pub(super) fn grant(&mut self, epoch: Epoch, lease: Lease) {
        if !self.offers(&lease.assignment) {
            return;
        }
        self.set_taken(&lease.assignment, true);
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

    fn offers(&self, assignment: &Assignment) -> bool {
        let all = |ids: &[TableId], test: fn(&Table) -> bool| ids.iter().all(|id| self.table(*id).is_some_and(test));
        match assignment {
            Assignment::Survey(ids) => {
                self.may_survey() && self.listed != ids.is_empty() && all(ids, |table| table.phase == Phase::Waiting)
            }
            Assignment::Prepare(ids) => all(ids, Table::awaits_preparing),
            Assignment::Extract { round, parts, .. } => {
                self.round.as_ref().is_some_and(|current| current.id == *round)
                    && parts.iter().all(|part| self.table(part.table).is_some_and(|table| table.offers(part)))
            }
            Assignment::Apply(ids) => all(ids, Table::awaits_applying),
            Assignment::Finish => self.leases.is_empty() && self.cleanup().is_some(),
        }
    }

    /// Takes the work off offer, or puts it back.
    pub(super) fn set_taken(&mut self, assignment: &Assignment, taken: bool) {
        match assignment {
            Assignment::Prepare(ids) | Assignment::Apply(ids) => {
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
            Assignment::Survey(_) | Assignment::Finish => {}
        }
    }
}
