//! The same for a run that follows a change log.

use lakeferry_common::ids::{CutNumber, Digest, LogPosition, Probe, StreamId};
use lakeferry_common::job::Mode;
use lakeferry_common::log::LogInstant;

use super::*;

const TABLES: usize = 3;

#[derive(Clone, Debug)]
enum LogStep {
    Other(Step),
    Write(usize),
    /// The log cannot tell what became of the table.
    Break(usize),
    Cut,
    Pause(bool),
}

fn log_steps() -> impl Strategy<Value = Vec<LogStep>> {
    let step = prop_oneof![
        8 => step().prop_map(LogStep::Other),
        14 => Just(LogStep::Other(Step::Decide)),
        16 => any::<usize>().prop_map(|task| LogStep::Other(Step::Complete(task))),
        6 => (0..TABLES).prop_map(LogStep::Write),
        1 => (0..TABLES).prop_map(LogStep::Break),
        6 => Just(LogStep::Cut),
        1 => prop::bool::weighted(0.3).prop_map(LogStep::Pause),
    ];
    prop::collection::vec(step, 0..400)
}

#[derive(Default)]
struct LogWorld {
    world: World,
    /// The table of each change, by its position.
    log: Vec<usize>,
    streams: [u64; TABLES],
    /// Each cut's end, and the streams as they were then.
    cuts: Vec<(usize, [u64; TABLES])>,
    kept_from: u64,
    /// Each table's versions: their stream and position.
    versions: [Vec<(u64, usize)>; TABLES],
    opened: BTreeSet<Epoch>,
    /// Where each table's last snapshot was taken.
    points: BTreeMap<TableName, CopyPoint>,
}

fn name(table: usize) -> TableName {
    TableName::new("s", table.to_string())
}

fn number(name: &TableName) -> usize {
    name.table.parse().unwrap()
}

impl LogWorld {
    fn run(&self) -> &crate::machine::Run {
        &self.world.state.jobs[&job()].run
    }

    fn step(&mut self, step: LogStep) {
        match step {
            LogStep::Write(table) => self.log.push(table),
            LogStep::Break(table) => {
                self.log.push(table);
                self.streams[table] += 1;
            }
            LogStep::Cut => self.cut(),
            LogStep::Pause(pauses) if self.run().end.is_none() => {
                let steer = if pauses { Steer::Pause(Vec::new()) } else { Steer::Resume(Vec::new()) };
                self.world.apply(Command::Request(Request::Steer { job: job(), steer }));
            }
            LogStep::Other(Step::Complete(pick)) => self.complete(pick),
            LogStep::Other(Step::Widen(_)) | LogStep::Pause(_) => {}
            LogStep::Other(step) => self.world.step(step),
        }
    }

    fn cut(&mut self) {
        let Some((epoch, _)) = self.run().capture() else { return };
        let (start, before) = self.cuts.last().copied().unwrap_or_default();
        let opens = self.opened.insert(epoch);
        let end = if opens { start } else { self.log.len() };
        self.cuts.push((end, self.streams));
        let news = (0..TABLES).filter_map(|table| {
            let stream = StreamId(self.streams[table]);
            let lineage =
                Lineage { stream, server: Digest(0), key: Vec::new(), is_key_claimed: false, excluded: Vec::new() };
            match opens || before[table] != self.streams[table] {
                true => Some((name(table), News::Defined { lineage, bytes: None })),
                false => self.log[start..end].contains(&table).then(|| (name(table), News::Changed)),
            }
        });
        let (cut, position) = (CutNumber(self.cuts.len() as u64), LogPosition(end as u64));
        let cut = Cut {
            mark: Mark { cut, position, shown: end.to_string(), time: self.world.now, bytes: end as u64 },
            opens: opens.then_some(Start { cut: CutNumber(self.kept_from.max(2) - 1), bytes: 0 }),
            rows: (end - start) as u64,
            oldest: None,
            answers: if opens { Probe(0) } else { self.run().stream.as_ref().unwrap().asked },
            retention: None,
            news: news.collect(),
        };
        (0..2).for_each(|_| self.world.apply(Command::Request(Request::Seal { epoch, cut: Box::new(cut.clone()) })));
    }

    fn complete(&mut self, pick: usize) {
        let tasks = self.world.tasks.values().filter(|task| !matches!(task.work, Work::Capture(_)));
        let Some(task) = tasks.clone().nth(pick % tasks.count().max(1)).cloned() else { return };
        self.world.tasks.remove(&task.epoch);
        // The target's marker fences off a worker that has lost its lease.
        if self.run().leases.contains_key(&task.epoch) {
            let outcome = self.work(&task);
            self.world.apply(Command::Request(Request::Complete { run: task.run.id, epoch: task.epoch, outcome }));
        }
    }

    fn work(&mut self, task: &Task) -> Outcome {
        let mut outcome = self.world.work(task);
        match (&task.work, &mut outcome) {
            (Work::Survey { lineages, .. }, _) => {
                // Taking a snapshot moves the log on.
                self.log.push(TABLES);
                let at = LogInstant { position: LogPosition(self.log.len() as u64), time: self.world.now };
                let point =
                    |lineage: &Lineage| CopyPoint { lineage: lineage.clone(), at, ids: Vec::new(), origin: Digest(0) };
                self.points.extend(lineages.iter().map(|(name, lineage)| (name.clone(), point(lineage))));
            }
            (_, Outcome::Prepared { tables, .. }) => {
                for (_, preparation) in tables {
                    let Ok(Preparation { verdict: Verdict::Copy { plan, .. }, .. }) = preparation else { continue };
                    Arc::make_mut(plan).point = self.points.get(&plan.target.name).cloned();
                }
            }
            (Work::Apply(items), Outcome::Applied(results)) => {
                for (ApplyItem { batch, .. }, (_, result)) in items.iter().zip(results) {
                    let position: FollowPosition = batch.position.as_ref().unwrap().get().unwrap();
                    let table = number(&batch.table.name);
                    self.versions[table].push((position.stream.0, position.at.0 as usize));
                    *result = Ok(Application::Published(self.published(table)));
                }
            }
            (Work::Follow(order), _) => {
                let visits = order.tables.iter().map(|(id, name)| (*id, Ok(self.visit(order, number(name)))));
                return Outcome::Followed(visits.collect());
            }
            (Work::Record(order), _) => {
                order.points.iter().for_each(|point| self.check(point));
                self.kept_from = self.kept_from.max(order.keep_from.0);
            }
            _ => {}
        }
        outcome
    }

    fn published(&self, table: usize) -> Published {
        Published { version: Some(self.versions[table].len() as u64 - 1), ..Published::default() }
    }

    fn visit(&mut self, order: &FollowOrder, table: usize) -> Visit {
        let (end, streams) = self.cuts[order.through.0 as usize - 1];
        let finding = match self.versions[table].last().copied() {
            Some((stream, at)) if stream == streams[table] => {
                let first = order.from.0.max(self.kept_from) as usize;
                let start = first.checked_sub(2).map_or(0, |cut| self.cuts[cut].0);
                assert!(!self.log[at.min(start)..start].contains(&table), "{order:?} lacks a cut");
                self.versions[table].extend(self.log[at.min(end)..end].contains(&table).then_some((stream, end)));
                let position = LogPosition(at.max(end) as u64);
                Finding::Current { position, taken: self.published(table), renamed_columns: None }
            }
            _ => Finding::NeedsCopy,
        };
        Visit { location: String::new(), events: Vec::new(), finding }
    }

    /// Each version that it names has exactly the changes before its position.
    fn check(&self, point: &ConsistentPoint) {
        let (end, streams) = self.cuts[point.cut.0 as usize - 1];
        for (table, TableVersion { version, .. }) in &point.tables {
            let table: usize = table["s.".len()..].parse().unwrap();
            let (stream, at) = self.versions[table][version.unwrap() as usize];
            assert!(stream >= streams[table] && at <= end && !self.log[at..end].contains(&table), "{point:?}");
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_point_is_consistent_and_the_tables_catch_up(steps in log_steps(), follow: bool, batch_rows in 1..5_u64) {
        let mut world = LogWorld::default();
        let mut spec = world.world.spec();
        (spec.defaults.mode, spec.log.follow, spec.log.batch_rows) = (Some(Mode::Cdc), follow, batch_rows);
        world.world.spec = Some(spec);
        world.world.submit();
        world.world.step(Step::Join(1));
        steps.into_iter().for_each(|step| world.step(step));
        prop_assert_eq!(&json::decode::<State>(&json::encode(&world.world.state)).unwrap(), &world.world.state);

        let end = world.log.len();
        world.world.spec.iter_mut().for_each(|spec| spec.log.follow = false);
        [Step::Interrupt, Step::Join(0)].into_iter().for_each(|step| world.world.step(step));
        for _ in 0..300 {
            world.world.now += TimeDelta::minutes(1);
            [LogStep::Other(Step::Decide), LogStep::Cut].into_iter().for_each(|step| world.step(step));
            (0..4).for_each(|_| world.complete(0));
        }
        prop_assert_eq!(world.run().status(), Status::Ok);
        for (table, versions) in world.versions.iter().enumerate() {
            let (stream, at) = versions[versions.len() - 1];
            prop_assert!(stream == world.streams[table] && !world.log[at.min(end)..end].contains(&table));
        }
    }
}
