//! A job that is spread over workers, and the faults that it must outlast.

use std::collections::BTreeMap;

use serde_json::Value;

use super::job::{Job, Point, assert_only_streamed, interrupt};
use super::{CHANGE_PAIR, NONE, PAIR, with_event};
use crate::harness::*;

/// Each transfer adds the same amount to all four.
const BALANCES: [(&str, &str); 4] = [
    ("public.pgbench_accounts", "abalance"),
    ("public.pgbench_branches", "bbalance"),
    ("public.pgbench_tellers", "tbalance"),
    ("public.pgbench_history", "delta"),
];

#[test]
fn changes_cross_regions_over_flight_and_each_end_needs_only_its_secrets() {
    let cluster = Cluster::new(1, &[]);
    let east =
        cluster.join(cluster.bare_worker("east").args(["--region", "east"]).env("PG_PASSWORD", POSTGRES_PASSWORD));
    let west = cluster.join(cluster.bare_worker("west").args(["--region", "west"]).envs(aws_environment()));
    let regions = ["--source-region", "east", "--target-region", "west"];
    let job = Job::new(PAIR).in_s3().in_cluster(cluster).with(&regions).copied();
    let status = |worker: &Worker| job.cluster.as_ref().unwrap().worker_status(&worker.address).unwrap();
    eventually("the copy is counted", || status(&west)["rows_received"] == 40);

    let following = job.follow(&[]);
    job.database.execute_each(&format!("{CHANGE_PAIR};\nINSERT INTO a VALUES (99, repeat(md5('wide'), 200000))"));
    let outcome = job.catch_up();
    job.assert_equal(&outcome);
    assert_eq!(outcome.json()["cdc"]["reader"], status(&east)["id"]);
    assert_eq!(outcome.json()["tables"][0]["owner"], status(&west)["id"]);
    eventually("the changes are counted", || status(&west)["rows_received"].as_u64().unwrap() >= 47);
    assert_only_streamed(&interrupt(following).succeeds(), &[]);

    job.lakeferry(&["drop", "--name", "job"]).run().succeeds();
    assert_eq!(job.slots("count(*)"), "0");
}

struct Bank {
    workers: BTreeMap<String, Worker>,
    started: usize,
    job: Job,
}

impl Bank {
    fn cluster(&mut self) -> &mut Cluster {
        self.job.cluster.as_mut().unwrap()
    }

    fn add_worker(&mut self) {
        self.started += 1;
        let cluster = self.job.cluster.as_ref().unwrap();
        let worker = cluster.join(cluster.worker(&format!("worker-{}", self.started)));
        let id = cluster.worker_status(&worker.address).unwrap()["id"].as_str().unwrap().into();
        self.workers.insert(id, worker);
    }

    /// Takes the worker that the report names out of the list.
    fn take(&mut self, named: impl Fn(&Value) -> &Value) -> Worker {
        eventually_some("the report names a worker", || self.workers.remove(named(&self.job.show().json()).as_str()?))
    }

    fn whole_points(&self) -> Vec<Point> {
        let mut points = self.job.points();
        points.retain(|point| point.tables.len() == BALANCES.len() && point.not_at_cut.is_empty());
        points
    }

    /// Returns once the job has caught up, and has then recorded another point.
    #[track_caller]
    fn recover(&self) {
        self.job.catch_up();
        let before = self.whole_points().len();
        eventually("another point has every table", || self.whole_points().len() > before);
    }
}

fn reader(report: &Value) -> &Value {
    &report["cdc"]["reader"]
}

/// One that does not read the log, if there is one.
fn owner(report: &Value) -> &Value {
    let owners = report["tables"].as_array().unwrap().iter().map(|table| &table["owner"]);
    owners.min_by_key(|owner| *owner == reader(report)).unwrap()
}

#[test]
fn balances_agree_at_every_point_while_the_reader_an_owner_and_the_leader_fail() {
    let job = Job::new("").in_cluster(Cluster::new(3, &["--lease-timeout", "3s"])).with(&["--max-connections", "16"]);
    Pgbench::initialize(&job.database);
    job.database.execute("ALTER TABLE pgbench_history REPLICA IDENTITY FULL");
    let mut bank = Bank { workers: BTreeMap::new(), started: 0, job };
    (0..3).for_each(|_| bank.add_worker());
    let transfers = Pgbench::start(&bank.job.database, None);
    let following = bank.job.follow(&["--flush-interval", "500ms"]);
    bank.recover();

    for role in [reader, owner] {
        bank.take(role).process.kill();
        bank.add_worker();
        bank.recover();
    }
    let leader = bank.cluster().leader();
    bank.cluster().kill_coordinator(leader);
    bank.recover();

    // It wakes believing that it still reads the log and owns its tables.
    let mut sleeper = bank.take(reader);
    sleeper.process.signal(Signal::Stop);
    eventually("its lease ends", || bank.cluster().worker_status(&sleeper.address).is_none());
    bank.recover();
    sleeper.process.signal(Signal::Continue);
    eventually("it joins again", || bank.cluster().worker_status(&sleeper.address).is_some());
    bank.recover();

    transfers.stop(&bank.job.database);
    bank.job.catch_up();
    let outcome = interrupt(following).succeeds();
    bank.job.assert_equal(&outcome);
    assert_eq!(with_event(&outcome, "recopied"), NONE);
    assert_eq!(with_event(&outcome, "repaired"), NONE);

    let mut totals = Vec::new();
    for point in bank.whole_points() {
        let sums = BALANCES.map(|(table, column)| {
            let at = &point.tables[table];
            Delta::at(&at.target).sql_at(at.version, &format!("SELECT coalesce(sum({column}), 0) FROM t"))
        });
        assert!(sums.iter().all(|sum| *sum == sums[0]), "{sums:?} at {point:#?}");
        totals.push(sums[0].clone());
    }
    totals.dedup();
    assert!(totals.len() >= 6, "{totals:?}");
}
