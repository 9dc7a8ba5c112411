//! Spells a lease out as the task that its worker runs.

use lakeferry_common::ids::{Epoch, TableId, WorkerId};
use lakeferry_common::protocol::{ChunkOrder, Extract, ExtractItem, Holding, PrepareItem, Task, Work};

use crate::machine::{Assignment, Part, Phase, Run, State};

pub fn holding(state: &State, worker: WorkerId) -> Holding {
    let mut holding = Holding::default();
    for (_, run) in state.running() {
        for (epoch, lease) in run.leases.iter().filter(|(_, lease)| lease.worker == worker) {
            holding.leases.push(*epoch);
            holding.rounds.extend(matches!(lease.assignment, Assignment::Survey(_)).then_some(epoch));
        }
        holding
            .rounds
            .extend(run.round.as_ref().filter(|round| round.seats.contains_key(&worker)).map(|round| round.id));
    }
    holding.leases.sort();
    holding.rounds.sort();
    holding
}

pub fn task(state: &State, epoch: Epoch) -> Option<Task> {
    let (run, lease) = state.running().find_map(|(_, run)| Some((run, run.leases.get(&epoch)?)))?;
    let work = match &lease.assignment {
        Assignment::Survey(ids) => {
            let readers = state.cluster.workers.values().map(|worker| worker.slots).sum::<u32>();
            Work::Survey {
                tables: run.listed.then(|| ids.iter().filter_map(|id| Some(run.table(*id)?.name.clone())).collect()),
                readers: readers.min(run.spec.max_connections).min(run.spec.parallel.unwrap_or(u32::MAX)),
            }
        }
        Assignment::Prepare(ids) => Work::Prepare(ids.iter().filter_map(|id| prepare_item(run, *id)).collect()),
        Assignment::Extract { round, stager, parts } => Work::Extract(Extract {
            round: *round,
            tokens: run.round.as_ref()?.holders.values().flatten().cloned().collect(),
            stager: state.cluster.workers.get(stager)?.address.clone().filter(|_| *stager != lease.worker),
            items: parts.iter().map(|part| extract_item(run, part)).collect::<Option<_>>()?,
        }),
        Assignment::Apply(ids) => {
            Work::Apply(ids.iter().filter_map(|id| Some((*id, run.table(*id)?.batch()?))).collect())
        }
        Assignment::Finish => Work::Finish(run.cleanup()?),
    };
    Some(Task { epoch, job: run.spec.clone(), run: run.info.clone(), work })
}

fn prepare_item(run: &Run, id: TableId) -> Option<PrepareItem> {
    let table = run.table(id)?;
    let Phase::Surveyed(survey) = &table.phase else { return None };
    Some(PrepareItem {
        table: id,
        scan: survey.scan.clone(),
        unsettled: survey.unsettled.clone(),
        earlier: table.plan.clone(),
    })
}

fn extract_item(run: &Run, part: &Part) -> Option<ExtractItem> {
    let table = run.table(part.table)?;
    let chunk = part.chunk.and_then(|id| {
        Some(ChunkOrder {
            id,
            chunk: table.chunks.get(id.0 as usize)?.clone(),
            earlier: table.unproved.get(&id).cloned(),
        })
    });
    Some(ExtractItem { plan: table.plan.clone()?, chunk, count: part.count })
}
