//! Spells a lease out as the task that its worker runs.

use lakeferry_common::ids::{CutNumber, Epoch, TableId, WorkerId};
use lakeferry_common::protocol::{
    ApplyItem, CaptureOrder, ChunkOrder, Extract, ExtractItem, FollowOrder, Holding, PrepareItem, RecordOrder,
    Steering, Task, Work,
};
use lakeferry_common::target::Write;

use crate::machine::{Assignment, Part, Phase, Run, State, Table};

pub fn holding(state: &State, worker: WorkerId) -> Holding {
    let mut holding = Holding::default();
    for (_, run) in state.running() {
        for (epoch, lease) in run.leases.iter().filter(|(_, lease)| lease.worker == worker) {
            holding.leases.push(*epoch);
            holding.rounds.extend(matches!(lease.assignment, Assignment::Survey(_)).then_some(epoch));
        }
        let capture = run.capture().filter(|(_, reader)| *reader == worker).zip(run.stream.as_ref());
        holding.steered.extend(capture.map(|((epoch, _), stream)| (epoch, stream.steered)));
        holding
            .rounds
            .extend(run.round.as_ref().filter(|round| round.seats.contains_key(&worker)).map(|round| round.id));
    }
    holding.leases.sort();
    holding.rounds.sort();
    holding
}

pub fn steering(state: &State, epoch: Epoch) -> Option<Steering> {
    let (run, lease) = state.running().find_map(|(_, run)| Some((run, run.leases.get(&epoch)?)))?;
    let owner = |table: &Table| Some((table.name.clone(), address(state, table.owner?, lease.worker)?));
    Some(Steering { probe: run.stream.as_ref()?.asked, owners: run.tables.iter().filter_map(owner).collect() })
}

/// Where `caller` reaches the Flight service of `worker`, unless that is its own. `None` if it has left.
fn address(state: &State, worker: WorkerId, caller: WorkerId) -> Option<Option<String>> {
    Some(state.cluster.workers.get(&worker)?.address.clone().filter(|_| worker != caller))
}

pub fn task(state: &State, epoch: Epoch) -> Option<Task> {
    let (run, lease) = state.running().find_map(|(_, run)| Some((run, run.leases.get(&epoch)?)))?;
    let work = match &lease.assignment {
        Assignment::Survey(ids) => {
            let readers = state.cluster.workers.values().map(|worker| worker.slots).sum::<u32>();
            let lineage = |table: &Table| Some((table.name.clone(), table.following.as_ref()?.lineage.clone()?));
            Work::Survey {
                lineages: ids.iter().filter_map(|id| lineage(run.table(*id)?)).collect(),
                tables: run.listed.then(|| ids.iter().filter_map(|id| Some(run.table(*id)?.name.clone())).collect()),
                readers: readers.min(run.spec.snapshot_connections()).min(run.spec.parallel.unwrap_or(u32::MAX)),
            }
        }
        Assignment::Prepare(ids) => Work::Prepare(ids.iter().filter_map(|id| prepare_item(run, *id)).collect()),
        Assignment::Extract { round, stager, parts } => Work::Extract(Extract {
            round: *round,
            tokens: run.round.as_ref()?.holders.values().flatten().cloned().collect(),
            stager: address(state, *stager, lease.worker)?,
            items: parts.iter().map(|part| extract_item(run, part)).collect::<Option<_>>()?,
        }),
        Assignment::Apply(ids) => Work::Apply(ids.iter().filter_map(|id| apply_item(run, *id)).collect()),
        Assignment::Capture { keeper } => Work::Capture(CaptureOrder {
            keeper: address(state, *keeper, lease.worker)?,
            resync: run.resync.clone(),
            is_first: !run.listed,
        }),
        Assignment::Follow { tables, through } => Work::Follow(follow_order(run, tables, through.cut)?),
        Assignment::Record { points, keep_from } => Work::Record(RecordOrder {
            points: run.stream.as_ref()?.unrecorded.iter().take(*points).map(|(point, _)| point.clone()).collect(),
            keep_from: keep_from.cut,
        }),
        Assignment::Release => Work::Release,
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
        point: survey.point.clone(),
        earlier: table.plan.clone(),
    })
}

fn apply_item(run: &Run, id: TableId) -> Option<ApplyItem> {
    let table = run.table(id)?;
    let difference = table.plan.clone().filter(|plan| plan.write == Write::Change);
    Some(ApplyItem { table: id, batch: table.batch()?, difference })
}

fn follow_order(run: &Run, ids: &[TableId], through: CutNumber) -> Option<FollowOrder> {
    let tables = || ids.iter().filter_map(|id| Some((*id, run.table(*id)?)));
    let needed = tables().filter_map(|(_, table)| Some(table.following.as_ref()?.next.cut)).min()?;
    Some(FollowOrder {
        from: needed.max(run.stream.as_ref()?.oldest.cut).min(through),
        through,
        tables: tables().map(|(id, table)| (id, table.name.clone())).collect(),
        begins_run: !run.noted,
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
