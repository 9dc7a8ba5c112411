//! The state machine and the scheduler against model workers, under seeded faults.

mod log;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use lakeferry_common::ids::{BatchId, BatchNumber, Digest, Epoch, Incarnation, JobName, RunId, WorkerId};
use lakeferry_common::job::{Ends, JobSpec, Settings};
use lakeferry_common::json::{self, Opaque};
use lakeferry_common::protocol::*;
use lakeferry_common::rows::{OnUnfit, UnfitColumn};
use lakeferry_common::schema::{Column, ColumnType, TableName};
use lakeferry_common::source::{Chunk, Moment, Scan, SnapshotToken, SourceTable};
use lakeferry_common::target::{Marker, StagedFile, TargetTable, Write};
use lakeferry_common::testing::seeded;
use lakeferry_common::{Error, ErrorKind};
use proptest::prelude::*;

use crate::machine::{Command, Effects, State};
use crate::{scheduler, views};

const CHUNKS: [u64; 5] = [7, 3, 1, 1, 1];
const MAX_CONNECTIONS: u32 = 5;

#[derive(Clone, Debug)]
enum Step {
    Decide,
    /// The scheduler's decisions land only after the next step.
    DecideLate,
    Complete(usize),
    Fail(usize, ErrorKind),
    Widen(usize),
    Expire(u64),
    Join(u64),
    Interrupt,
}

fn step() -> impl Strategy<Value = Step> {
    let kinds = [ErrorKind::Passing, ErrorKind::Busy, ErrorKind::Changed, ErrorKind::SnapshotLost];
    prop_oneof![
        8 => Just(Step::Decide),
        2 => Just(Step::DecideLate),
        12 => any::<usize>().prop_map(Step::Complete),
        2 => (any::<usize>(), prop::sample::select(kinds.to_vec())).prop_map(|(task, kind)| Step::Fail(task, kind)),
        1 => any::<usize>().prop_map(Step::Widen),
        1 => (0..3_u64).prop_map(Step::Expire),
        2 => (0..3_u64).prop_map(Step::Join),
        1 => Just(Step::Interrupt),
    ]
}

#[derive(Default)]
struct World {
    /// In place of the usual one.
    spec: Option<JobSpec>,
    state: State,
    now: DateTime<Utc>,
    attempts: u64,
    late: Vec<Command>,
    /// Tasks stay here after their leases end, as on a paused worker.
    tasks: BTreeMap<Epoch, Task>,
    started: BTreeSet<Epoch>,
    published: BTreeSet<String>,
}

impl World {
    fn apply(&mut self, command: Command) {
        self.now += TimeDelta::milliseconds(300);
        self.state.apply(command, self.now, &mut Effects::default()).unwrap();
        for (_, run) in self.state.running() {
            let connections: u32 = run.round.iter().flat_map(|round| round.seats.values()).map(|seats| seats + 1).sum();
            assert!(connections <= MAX_CONNECTIONS);
            let parts = || run.leases.values().flat_map(|lease| lease.parts());
            assert_eq!(parts().map(|part| (part.table, part.chunk)).collect::<BTreeSet<_>>().len(), parts().count());
            for epoch in run.leases.keys().filter(|epoch| self.started.insert(**epoch)) {
                self.tasks.insert(*epoch, views::task(&self.state, *epoch).expect("every lease has a task"));
            }
        }
    }

    fn spec(&self) -> JobSpec {
        let ends = Ends::nowhere(job());
        let mut spec = Settings::default().to_spec(&Settings::default(), ends).unwrap();
        (spec.max_connections, spec.patience.retries) = (MAX_CONNECTIONS, 1000);
        self.spec.clone().unwrap_or(spec)
    }

    fn submit(&mut self) {
        self.attempts += 1;
        let (attempt, spec) = (RunId(self.attempts), Some(Arc::new(self.spec())));
        let submission = Submission { attempt, job: job(), spec, purpose: Purpose::Sync, detached: false, trace: None };
        self.apply(Command::Request(Request::Submit(submission)));
    }

    fn decide(&self) -> Vec<Command> {
        scheduler::decide(&self.state, &self.state.cluster.workers.keys().copied().collect(), self.now)
    }

    fn step(&mut self, step: Step) {
        let late = std::mem::take(&mut self.late);
        match step {
            Step::Decide | Step::DecideLate if !late.is_empty() => {}
            Step::Decide => self.decide().into_iter().for_each(|command| self.apply(command)),
            Step::DecideLate => self.late = self.decide(),
            Step::Complete(pick) => self.complete(pick, Self::work),
            Step::Fail(pick, kind) => self.complete(pick, |_, _| Outcome::Failed(Error::new(kind, "a fault"))),
            Step::Widen(pick) => self.complete(pick, |world, task| match &task.work {
                Work::Extract(order) => {
                    let unfit = UnfitColumn { column: 0, count: 1, first: String::new() };
                    Outcome::Extracted(order.items.iter().map(|_| Ok(Extraction::Widen(vec![unfit.clone()]))).collect())
                }
                _ => world.work(task),
            }),
            Step::Expire(id) => self.apply(Command::Expire(WorkerId(id))),
            Step::Join(id) => {
                let (id, incarnation, address) = (WorkerId(id), Incarnation(0), Some(id.to_string()));
                self.apply(Command::Join(WorkerInfo { id, incarnation, address, region: None, slots: 2 }));
            }
            Step::Interrupt => {
                self.apply(Command::Request(Request::Stop { job: job(), attempt: RunId(self.attempts) }));
                self.submit();
            }
        }
        late.into_iter().for_each(|command| self.apply(command));
    }

    /// Hands the result in twice, as after a lost reply.
    fn complete(&mut self, pick: usize, outcome: impl FnOnce(&mut Self, &Task) -> Outcome) {
        let Some(epoch) = self.tasks.keys().nth(pick % self.tasks.len().max(1)).copied() else { return };
        let task = self.tasks.remove(&epoch).unwrap();
        let request = Request::Complete { run: task.run.id, epoch, outcome: outcome(self, &task) };
        (0..2).for_each(|_| self.apply(Command::Request(request.clone())));
    }

    fn work(&mut self, task: &Task) -> Outcome {
        match &task.work {
            Work::Survey { tables, .. } => {
                let all = || (0..CHUNKS.len()).map(|table| TableName::new("s", table.to_string())).collect();
                let tables =
                    tables.clone().unwrap_or_else(all).into_iter().map(|name| (name.clone(), Ok(survey(name))));
                Outcome::Surveyed {
                    token: Some(SnapshotToken(task.epoch.to_string())),
                    tables: tables.collect(),
                    missing: Vec::new(),
                }
            }
            Work::Prepare(items) => {
                let tables = items.iter().map(|item| (item.table, Ok(prepare(item))));
                Outcome::Prepared { origin: task.run.origin, tables: tables.collect() }
            }
            Work::Extract(order) => {
                Outcome::Extracted(order.items.iter().map(|item| Ok(extract(order, item))).collect())
            }
            Work::Apply(batches) => {
                for ApplyItem { batch, .. } in batches {
                    // Each chunk once, all as of one snapshot and of the types that the table will have.
                    let table = &batch.table.name;
                    let names: Vec<_> = batch.files.iter().map(|file| file.name.clone()).collect();
                    let expected = |chunk| format!("{chunk} {}", batch.table.columns[0].ty);
                    assert_eq!(names, (0..chunks_of(table)).map(expected).collect::<Vec<_>>());
                    self.published.insert(table.table.clone());
                }
                Outcome::Applied(
                    batches.iter().map(|item| (item.table, Ok(Application::Published(Published::default())))).collect(),
                )
            }
            _ => Outcome::Finished,
        }
    }
}

fn job() -> JobName {
    "job".parse().unwrap()
}

fn chunks_of(table: &TableName) -> u64 {
    CHUNKS[table.table.parse::<usize>().unwrap()]
}

fn survey(name: TableName) -> Survey {
    let (chunks, detail) = (chunks_of(&name), Opaque::default());
    let table = SourceTable {
        name,
        columns: vec![],
        key: vec![],
        bytes: Some(chunks),
        rows: None,
        is_key_claimed: false,
        has_usual_text: true,
        identity: Digest(0),
        detail,
    };
    let scan =
        Scan { table, columns: vec![Column::new("c", ColumnType::Date)], filter: None, since: None, limit: None };
    Survey {
        scan,
        whole: None,
        unsettled: None,
        point: None,
        chunks: (0..chunks).map(|_| Chunk { range: Opaque::default(), bytes: None }).collect(),
    }
}

fn prepare(item: &PrepareItem) -> Preparation {
    let scan = item.scan.clone();
    let plan = item.earlier.clone().unwrap_or_else(|| {
        Arc::new(TablePlan {
            target: TargetTable {
                name: scan.table.name.clone(),
                columns: scan.columns.clone(),
                settings: Default::default(),
                layout: Opaque::default(),
            },
            scan,
            key: Vec::new(),
            cursor: None,
            point: None,
            write: Write::Replace,
            previous: None,
            marker: Marker {
                batch: BatchNumber(1),
                id: BatchId(1),
                run: RunId(1),
                rows: 0,
                owned: true,
                sample: false,
            },
            on_unfit: OnUnfit::Widen,
            fixed_types: Vec::new(),
            widened: Vec::new(),
        })
    });
    let verdict = Verdict::Copy { plan, keeps_chunks: item.earlier.is_some() };
    Preparation { location: String::new(), renamed_columns: BTreeMap::new(), events: Vec::new(), verdict }
}

fn extract(order: &Extract, item: &ExtractItem) -> Extraction {
    let moment = Moment(Opaque::new(&order.round));
    let receipt = item.chunk.as_ref().map(|chunk| match &chunk.earlier {
        Some(earlier) => Receipt { moment, resumed: true, ..earlier.clone() },
        None => {
            let name = format!("{} {}", chunk.id, item.plan.scan.columns[0].ty);
            let files = vec![StagedFile { name, rows: 1, bytes: 1, detail: Opaque::default() }];
            Receipt { moment, rows_read: 1, files, highest: None, replaced: Vec::new(), resumed: false }
        }
    });
    Extraction::Read { receipt, count: item.count.then(|| chunks_of(&item.plan.scan.table.name)) }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_table_is_published_whole_once_the_faults_stop(steps in prop::collection::vec(step(), 0..200)) {
        let mut world = World::default();
        world.submit();
        for step in steps {
            world.step(step);
            for table in &world.state.jobs[&job()].run.tables {
                prop_assert!(table.receipts.values().all(|receipt| receipt.moment == table.receipts.values().next().unwrap().moment));
            }
        }
        // A node that restarts from a snapshot must decide as this one does.
        prop_assert_eq!(&json::decode::<State>(&json::encode(&world.state)).unwrap(), &world.state);

        world.step(Step::Join(0));
        for _ in 0..200 {
            world.now += TimeDelta::minutes(1);
            world.step(Step::Decide);
            world.step(Step::Complete(0));
        }
        prop_assert_eq!(world.state.jobs[&job()].run.status(), Status::Ok);
        prop_assert_eq!(world.published.len(), CHUNKS.len());
    }
}
