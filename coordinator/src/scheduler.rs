//! Decides who does what next. Only the leader runs it; its decisions count once Raft has them.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use lakeferry_common::ids::{JobName, TableId, WorkerId};
use lakeferry_common::job::Apply;
use lakeferry_common::protocol::WorkerInfo;

use crate::machine::{Assignment, Command, Lease, Part, Phase, Round, Run, State, Table};

/// Small tables share a task, up to these limits.
const BUNDLE_TABLES: usize = 16;
const BUNDLE_BYTES: u64 = 16 << 20;
const TARGET_BUNDLE_TABLES: usize = 32;
/// Tasks that prepare or apply mostly wait for storage, so they take no slot.
const TARGET_TASKS: u32 = 2;
/// What owning a table costs whatever its size, in bytes of table.
const OWNING_COST: u64 = 1 << 20;

/// `responsive` are the workers that were heard from just now. Others keep their leases, but get no more.
pub fn decide(state: &State, responsive: &BTreeSet<WorkerId>, now: DateTime<Utc>) -> Vec<Command> {
    let mut scheduler = Scheduler { state, loads: BTreeMap::new(), commands: Vec::new(), now };
    for worker in state.cluster.workers.values().filter(|worker| responsive.contains(&worker.id)) {
        scheduler.loads.insert(worker.id, Load { worker, reads: 0, counts: 0, stages: 0, target_tasks: 0 });
    }
    let mut runs: Vec<_> = state.running().collect();
    runs.iter().flat_map(|(_, run)| run.leases.values()).for_each(|lease| scheduler.count(lease));
    // The job with the least going on chooses first.
    runs.sort_by_key(|(_, run)| run.leases.len());
    for (job, run) in runs {
        scheduler.capture(job, run);
        scheduler.survey(job, run);
        scheduler.at_target(job, run);
        scheduler.extract(job, run);
        scheduler.record(job, run);
        scheduler.finish(job, run);
    }
    let due = state.jobs.iter().filter(|(_, job)| job.next_run.is_some_and(|time| time <= now));
    scheduler.commands.extend(due.map(|(name, _)| Command::Repeat(name.clone())));
    scheduler.commands
}

pub fn serves(worker: &WorkerInfo, region: Option<&String>) -> bool {
    region.is_none() || worker.region.as_ref() == region
}

struct Scheduler<'a> {
    state: &'a State,
    loads: BTreeMap<WorkerId, Load<'a>>,
    commands: Vec<Command>,
    now: DateTime<Utc>,
}

struct Load<'a> {
    worker: &'a WorkerInfo,
    reads: u32,
    /// A count is all the source's work, so it takes none of the slots that reads do.
    counts: u32,
    stages: u32,
    target_tasks: u32,
}

impl Load<'_> {
    /// In thousandths of its slots.
    fn share(&self) -> u32 {
        (self.reads + self.stages) * 1000 / self.worker.slots.max(1)
    }
}

impl<'a> Scheduler<'a> {
    fn count(&mut self, lease: &Lease) {
        let mut add = |worker, change: fn(&mut Load<'_>)| self.loads.get_mut(&worker).into_iter().for_each(change);
        match lease.assignment {
            Assignment::Extract { ref parts, .. } if only_counts(parts) => add(lease.worker, |load| load.counts += 1),
            Assignment::Extract { stager, .. } => {
                add(lease.worker, |load| load.reads += 1);
                add(stager, |load| load.stages += 1);
            }
            Assignment::Prepare(_) | Assignment::Apply(_) => add(lease.worker, |load| load.target_tasks += 1),
            Assignment::Capture { .. } => add(lease.worker, |load| load.stages += 1),
            _ => {}
        }
    }

    fn grant(&mut self, job: &JobName, worker: WorkerId, assignment: Assignment) {
        let lease = Lease { worker, assignment };
        self.count(&lease);
        self.commands.push(Command::Grant { job: job.clone(), lease });
    }

    fn in_region(&self, region: &Option<String>) -> impl Iterator<Item = &Load<'a>> {
        self.loads.values().filter(move |load| serves(load.worker, region.as_ref()))
    }

    fn least_loaded(&self, region: &Option<String>) -> Option<WorkerId> {
        self.in_region(region).min_by_key(|load| load.share()).map(|load| load.worker.id)
    }

    fn survey(&mut self, job: &JobName, run: &Run) {
        if !run.may_survey() || !run.retry.is_due(self.now) {
            return;
        }
        let due = |table: &Table| run.listed && table.awaits_surveying() && table.retry.is_due(self.now);
        let tables: Vec<_> = run.tables().filter(|(_, table)| due(table)).map(|(id, _)| id).collect();
        if let Some(worker) = self.least_loaded(&run.spec.source_region).filter(|_| !run.listed || !tables.is_empty()) {
            self.grant(job, worker, Assignment::Survey(tables));
        }
    }

    /// Has the log read, or for `drop` let go of.
    fn capture(&mut self, job: &JobName, run: &Run) {
        let (source, target) = (&run.spec.source_region, &run.spec.target_region);
        let Some(reader) = self.least_loaded(source).filter(|_| run.retry.is_due(self.now)) else { return };
        let is_near = self.in_region(target).any(|load| load.worker.id == reader);
        let keeper = if is_near { Some(reader) } else { self.least_loaded(target) };
        let assignments = keeper.map(|keeper| Assignment::Capture { keeper }).into_iter().chain([Assignment::Release]);
        assignments.filter(|it| run.offers(it)).for_each(|assignment| self.grant(job, reader, assignment));
    }

    fn record(&mut self, job: &JobName, run: &Run) {
        let due =
            run.stream.as_ref().filter(|stream| stream.record_retry.is_due(self.now)).and_then(|_| run.to_record());
        let assignment = due.map(|(points, keep_from)| Assignment::Record { points, keep_from });
        if let Some((worker, assignment)) = self.least_loaded(&run.spec.target_region).zip(assignment)
            && run.offers(&assignment)
        {
            self.grant(job, worker, assignment);
        }
    }

    fn finish(&mut self, job: &JobName, run: &Run) {
        let due = run.leases.is_empty() && run.retry.is_due(self.now) && run.cleanup().is_some();
        if let Some(worker) = self.least_loaded(&run.spec.target_region).filter(|_| due) {
            self.grant(job, worker, Assignment::Finish);
        }
    }

    /// Each table is prepared, applied and brought up to the mark by its owner.
    fn at_target(&mut self, job: &JobName, run: &Run) {
        let new_owners = self.choose_owners(run);
        let (mut to_prepare, mut to_apply) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        let mut to_follow = BTreeMap::<_, Vec<_>>::new();
        for (id, table) in run.tables().filter(|(_, table)| table.retry.is_due(self.now)) {
            let Some(owner) = new_owners.get(&id).copied().or(table.owner) else { continue };
            if table.awaits_preparing() {
                to_prepare.entry(owner).or_default().push(id);
            } else if table.awaits_applying() {
                to_apply.entry(owner).or_default().push(id);
            } else if run.stream.as_ref().is_some_and(|stream| !stream.is_done && table.awaits_following(&stream.mark))
            {
                // Those that are waited for share no task with those that may take long.
                to_follow.entry((table.following.as_ref().map(|it| it.is_lagging), owner)).or_default().push(id);
            }
        }
        if !new_owners.is_empty() {
            self.commands.push(Command::Own { job: job.clone(), owners: new_owners.into_iter().collect() });
        }
        self.follow(job, run, to_follow.into_iter().map(|((_, owner), tables)| (owner, tables)));
        let kinds = [(to_apply, Assignment::Apply as fn(_) -> _), (to_prepare, Assignment::Prepare)];
        for (by_owner, assignment) in kinds {
            for (owner, tables) in by_owner {
                let free = self.loads.get(&owner).map_or(0, |load| TARGET_TASKS.saturating_sub(load.target_tasks));
                for bundle in tables.chunks(TARGET_BUNDLE_TABLES).take(free as usize) {
                    self.grant(job, owner, assignment(bundle.to_vec()));
                }
            }
        }
    }

    fn follow(&mut self, job: &JobName, run: &Run, groups: impl Iterator<Item = (WorkerId, Vec<TableId>)>) {
        let Some(stream) = &run.stream else { return };
        let is_applying = run.has_lease(|assignment| matches!(assignment, Assignment::Follow { .. }));
        let most = if run.spec.log.apply == Apply::Single { usize::from(!is_applying) } else { usize::MAX };
        for (owner, tables) in groups.take(most) {
            if self.loads.contains_key(&owner) {
                self.grant(job, owner, Assignment::Follow { tables, through: stream.mark.clone() });
            }
        }
    }

    /// Tables come largest first, and each goes to the worker that owns the least.
    fn choose_owners(&self, run: &Run) -> BTreeMap<TableId, WorkerId> {
        let region = &run.spec.target_region;
        let has_owner = |table: &Table| {
            let owner = table.owner.and_then(|owner| self.state.cluster.workers.get(&owner));
            owner.is_some_and(|owner| serves(owner, region.as_ref()))
        };
        let orphans = run.tables().filter(|(_, table)| run.listed && !table.has_ended() && !has_owner(table));
        let mut orphans = orphans.peekable();
        if orphans.peek().is_none() {
            return BTreeMap::new();
        }
        let cost = |table: &Table| table.bytes_estimate.unwrap_or(0) + OWNING_COST;
        let mut owned: BTreeMap<_, u64> = self.in_region(region).map(|load| (load.worker.id, 0)).collect();
        for table in self.state.running().flat_map(|(_, run)| &run.tables).filter(|table| !table.has_ended()) {
            if let Some(bytes) = table.owner.and_then(|owner| owned.get_mut(&owner)) {
                *bytes += cost(table);
            }
        }
        if run.stream.is_some() && run.spec.log.apply == Apply::Single {
            let present = run.tables.iter().find(|table| has_owner(table)).and_then(|table| table.owner);
            let only = present.or(owned.iter().min_by_key(|(_, bytes)| **bytes).map(|(worker, _)| *worker));
            return orphans.filter_map(|(id, _)| Some((id, only?))).collect();
        }
        let choose = |(id, table)| {
            let (worker, bytes) = owned.iter_mut().min_by_key(|(_, bytes)| **bytes)?;
            *bytes += cost(table);
            Some((id, *worker))
        };
        orphans.filter_map(choose).collect()
    }

    fn extract(&mut self, job: &JobName, run: &Run) {
        let Some(round) = &run.round else { return };
        if self.least_loaded(&run.spec.target_region).is_none() {
            return;
        }
        let mut seating = Seating::new(run, round);
        let mut parts = open_parts(run, self.now).peekable();
        let mut tasks = Vec::new();
        while let Some((next, _)) = parts.peek() {
            let counting = only_counts(&[*next]);
            let free = |load: &&mut Load<'_>| {
                serves(load.worker, run.spec.source_region.as_ref())
                    && (if counting { load.counts } else { load.reads }) < load.worker.slots
                    && seating.has_room_for(load.worker.id)
            };
            let Some(reader) = self.loads.values_mut().filter(free).min_by_key(|load| load.reads) else { break };
            let (worker, parts) = (reader.worker.id, bundle(&mut parts));
            seating.seat(worker);
            if counting {
                self.grant(job, worker, Assignment::Extract { round: round.id, stager: worker, parts });
            } else {
                reader.reads += 1;
                tasks.push((worker, parts));
            }
        }
        // Stagers are chosen once all readers are, since a worker that reads nothing has time to encode.
        for (reader, parts) in tasks {
            let stager = self.choose_stager(reader, &run.spec.target_region).unwrap_or(reader);
            self.loads.entry(reader).and_modify(|load| load.reads -= 1);
            self.grant(job, reader, Assignment::Extract { round: round.id, stager, parts });
        }
    }

    /// Rows leave their reader only to reach the target's region, or a worker with less to do.
    fn choose_stager(&self, reader: WorkerId, region: &Option<String>) -> Option<WorkerId> {
        let stays = self.in_region(region).any(|load| load.worker.id == reader);
        let candidates = self.in_region(region).filter(|load| !stays || load.worker.id == reader || load.reads == 0);
        candidates.min_by_key(|load| (load.share(), load.worker.id != reader)).map(|load| load.worker.id)
    }
}

/// Keeps a run within its source's connections, over all workers.
struct Seating<'a> {
    run: &'a Run,
    joinable: bool,
    seats: BTreeMap<WorkerId, u32>,
    taken: BTreeMap<WorkerId, u32>,
}

impl<'a> Seating<'a> {
    fn new(run: &'a Run, round: &Round) -> Self {
        let joinable = round.holders.values().any(Option::is_some);
        let mut seating = Self { run, joinable, seats: round.seats.clone(), taken: BTreeMap::new() };
        run.leases.values().filter(|lease| !lease.parts().is_empty()).for_each(|lease| seating.seat(lease.worker));
        seating
    }

    fn has_room_for(&self, worker: WorkerId) -> bool {
        let (spec, most_connections) = (&self.run.spec, self.run.spec.snapshot_connections());
        let connections: u32 = self.seats.values().map(|seats| seats + 1).sum();
        let has_connection = match self.seats.get(&worker) {
            Some(seats) => self.taken.get(&worker).unwrap_or(&0) < seats || connections < most_connections,
            None => self.joinable && connections + 2 <= most_connections,
        };
        has_connection && spec.parallel.is_none_or(|most| self.taken.values().sum::<u32>() < most)
    }

    fn seat(&mut self, worker: WorkerId) {
        let taken = self.taken.entry(worker).or_default();
        *taken += 1;
        let seats = self.seats.entry(worker).or_default();
        *seats = (*seats).max(*taken);
    }
}

fn only_counts(parts: &[Part]) -> bool {
    parts.iter().all(|part| part.chunk.is_none())
}

/// Each part on offer, with its size if it is a whole table that may share a task.
fn open_parts(run: &Run, now: DateTime<Utc>) -> impl Iterator<Item = (Part, Option<u64>)> {
    let open = run.tables().filter(move |(_, table)| table.phase == Phase::Extracting && table.retry.is_due(now));
    open.flat_map(|(id, table)| {
        let whole = table.chunks.len() == 1 && !table.open_chunks.is_empty();
        let size = table.bytes_estimate.filter(|_| whole);
        let count = whole && table.open_count;
        let chunks = table.open_chunks.iter().map(move |chunk| (Part { table: id, chunk: Some(*chunk), count }, size));
        let own_count = (!whole && table.open_count).then_some((Part { table: id, chunk: None, count: true }, None));
        own_count.into_iter().chain(chunks)
    })
}

fn bundle(parts: &mut std::iter::Peekable<impl Iterator<Item = (Part, Option<u64>)>>) -> Vec<Part> {
    let (mut bundle, mut bytes) = (Vec::new(), 0_u64);
    let weight = |size: Option<u64>| size.unwrap_or(u64::MAX);
    while let Some((part, size)) = parts.next_if(|(_, size)| {
        bundle.is_empty() || (bundle.len() < BUNDLE_TABLES && bytes.saturating_add(weight(*size)) <= BUNDLE_BYTES)
    }) {
        bytes = bytes.saturating_add(weight(size));
        bundle.push(part);
    }
    bundle
}
