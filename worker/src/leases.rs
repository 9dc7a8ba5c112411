//! The lease loop: keeps this worker's tasks and snapshots in line with the coordinator's orders.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use lakeferry_common::ids::{Epoch, LogIndex};
use lakeferry_common::protocol::{Holding, Orders, Outcome, Poll, Request, Task, Work};
use lakeferry_common::{Cancel, ErrorKind, Result, lock};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::Worker;
use crate::tasks::{self, Live, TaskContext};

/// How long a stopping worker waits for its tasks to abandon their files.
const WIND_DOWN: Duration = Duration::from_secs(3);

struct Leases {
    worker: Arc<Worker>,
    /// A lease stays here until the coordinator ends it, so a finished task is not sent again.
    held: BTreeMap<Epoch, Held>,
    rounds: Vec<Epoch>,
    steered: Vec<(Epoch, u64)>,
    running: JoinSet<()>,
    index: LogIndex,
    expiry: Option<Instant>,
}

#[derive(Clone, Default)]
struct Held {
    cancel: Cancel,
    live: Arc<Live>,
}

pub async fn run(worker: Arc<Worker>, stop: Cancel) -> Result<()> {
    let (held, rounds, steered, running, index, expiry) = Default::default();
    let mut leases = Leases { worker, held, rounds, steered, running, index, expiry };
    let result = stop.guard(leases.follow_orders()).await.unwrap_or(Ok(()));
    leases.keep_only(&Holding::default());
    let _ = tokio::time::timeout(WIND_DOWN, leases.running.join_all()).await;
    result
}

impl Leases {
    async fn follow_orders(&mut self) -> Result<()> {
        loop {
            let (poll, asked) = (self.poll(), Instant::now());
            let reply = match self.expiry {
                Some(expiry) => tokio::time::timeout_at(expiry, self.worker.coordinator.poll(&poll)).await.ok(),
                None => Some(self.worker.coordinator.poll(&poll).await),
            };
            match reply {
                Some(Ok(orders)) if orders.index >= self.index => self.obey(orders, asked),
                Some(Ok(_)) => tokio::time::sleep(Duration::from_millis(100)).await,
                Some(Err(error)) if error.kind == ErrorKind::Passing => tracing::warn!("{error}"),
                Some(Err(error)) => return Err(error),
                None => {
                    tracing::warn!("out of touch with the coordinator for longer than a lease: letting go of all work");
                    self.keep_only(&Holding::default());
                    (self.index, self.expiry) = Default::default();
                }
            }
            while self.running.try_join_next().is_some() {}
        }
    }

    fn poll(&self) -> Poll {
        Poll {
            worker: self.worker.info.clone(),
            holding: Holding {
                leases: self.held.keys().copied().collect(),
                rounds: self.rounds.clone(),
                steered: self.steered.clone(),
            },
            progress: self.held.iter().map(|(epoch, held)| (*epoch, held.live.rows.load(Ordering::Relaxed))).collect(),
            readings: self
                .held
                .iter()
                .filter_map(|(epoch, held)| Some((*epoch, (*lock(&held.live.reading))?)))
                .collect(),
            activity: self.worker.counters.read(),
        }
    }

    /// Times count from when the orders were asked for: they may have waited out a pause since.
    fn obey(&mut self, orders: Orders, asked: Instant) {
        self.index = orders.index;
        self.expiry = orders.lease_timeout.map(|timeout| asked + timeout);
        self.keep_only(&orders.holding);
        let granted = SystemTime::now() - asked.elapsed();
        self.held.extend(orders.tasks.iter().map(|task| (task.epoch, Held::default())));
        for (epoch, steering) in orders.steering {
            self.held.entry(epoch).and_modify(|held| *lock(&held.live.steering) = steering);
        }
        for Task { epoch, job, run, work } in orders.tasks {
            let Held { cancel, live } = self.held[&epoch].clone();
            let task = TaskContext { worker: self.worker.clone(), epoch, job, run, cancel, live, granted };
            self.running.spawn(run_and_report(Arc::new(task), work));
        }
    }

    fn keep_only(&mut self, holding: &Holding) {
        for (_, held) in self.held.extract_if(.., |epoch, _| !holding.leases.contains(epoch)) {
            held.cancel.cancel();
        }
        self.rounds.clone_from(&holding.rounds);
        self.steered.clone_from(&holding.steered);
        self.worker.sessions.retain_snapshots(|round| holding.rounds.contains(&round));
    }
}

async fn run_and_report(task: Arc<TaskContext>, work: Work) {
    let outcome = tasks::run(&task, work).await;
    if task.cancel.check().is_err() {
        return;
    }
    let has_receipts = matches!(outcome, Outcome::Extracted(_));
    let complete = |outcome| Request::Complete { run: task.run.id, epoch: task.epoch, outcome };
    let mut request = complete(outcome);
    if has_receipts {
        tokio::task::block_in_place(|| task.worker.outbox.keep(task.epoch, &request));
        fail::fail_point!("receipt-before-report");
    }
    while let Ok(Err(error)) = task.cancel.guard(task.worker.coordinator.propose(&request)).await {
        tracing::warn!("cannot hand in the result of lease {}: {error}", task.epoch);
        if error.kind != ErrorKind::Passing {
            request = complete(Outcome::Failed(error));
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
    if has_receipts {
        task.worker.outbox.remove(task.epoch);
    }
}
