//! The thread that drives Raft, and on the leader the scheduler.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use chrono::Utc;
use lakeferry_common::ids::{LogIndex, NodeId};
use lakeferry_common::protocol::CoordinatorStatus;
use lakeferry_common::telemetry::METRICS;
use lakeferry_common::{Context, Error, Result, json};
use raft::eraftpb::{Entry, Message, MessageType};
use raft::{RawNode, SnapshotStatus, StateRole};
use tokio::sync::oneshot;

use super::log::Log;
use super::replica::{Commands, Replica};
use super::transport::Peers;
use crate::machine::Command;
use crate::presence::{Presence, RESPONSIVE};
use crate::shared::{Role, Shared};
use crate::{Config, scheduler};

const TICK: Duration = Duration::from_millis(100);
const HEARTBEAT_TICKS: usize = 2;
const ELECTION_TICKS: usize = 10;

pub enum Input {
    Propose(Proposal),
    Step(Box<Message>),
    /// How sending to a peer went. Only failures and snapshots are reported.
    Sent {
        to: NodeId,
        snapshot: bool,
        delivered: bool,
    },
    /// A worker that had been silent is back, so there may be work to give it.
    Wake,
    Stop,
}

pub struct Proposal {
    pub command: Command,
    /// Dropped if this node stops leading first. The command may still take effect.
    pub answer: oneshot::Sender<Result<()>>,
}

pub struct Node {
    raw: RawNode<Log>,
    replica: Replica,
    config: Config,
    shared: Arc<Shared>,
    peers: Peers,
    /// When each peer last sent a message.
    heard: BTreeMap<NodeId, Instant>,
    /// Who waits for the entries that this node has proposed in its current term.
    waiting: BTreeMap<LogIndex, Vec<oneshot::Sender<Result<()>>>>,
    /// The scheduler rests until its last decisions are applied, so it never makes them twice.
    decided_through: LogIndex,
    role: Role,
}

impl Node {
    pub fn new(config: Config, replica: Replica, log: Log, shared: Arc<Shared>, peers: Peers) -> Result<Self> {
        let raft_config = raft::Config {
            id: config.id.0,
            applied: replica.applied.0,
            heartbeat_tick: HEARTBEAT_TICKS,
            election_tick: ELECTION_TICKS,
            check_quorum: true,
            pre_vote: true,
            max_size_per_msg: 1 << 20,
            ..raft::Config::default()
        };
        let logger = slog::Logger::root(tracing_slog::TracingSlogDrain, slog::o!());
        let mut raw = RawNode::new(&raft_config, log, &logger).or_failed("starting Raft")?;
        if config.members.len() == 1 {
            raw.campaign().or_failed("starting Raft")?;
        }
        let (heard, waiting, decided_through, role) = Default::default();
        Ok(Self { raw, replica, config, shared, peers, heard, waiting, decided_through, role })
    }

    /// Returns when told to stop, or when its disk fails.
    pub fn run(mut self, inputs: &Receiver<Input>) -> Result<()> {
        let mut last_tick = Instant::now();
        let mut proposals = Vec::new();
        loop {
            self.advance()?;
            while self.propose(std::mem::take(&mut proposals)) {
                self.advance()?;
            }
            self.replica.upkeep(&self.shared.view().state, self.raw.mut_store(), self.config.compact_after)?;
            let first = inputs.recv_timeout(TICK.saturating_sub(last_tick.elapsed())).ok();
            for input in first.into_iter().chain(inputs.try_iter()) {
                match input {
                    Input::Propose(proposal) => proposals.push(proposal),
                    Input::Step(message) => self.step(*message)?,
                    Input::Sent { to, snapshot, delivered } => self.sent(to, snapshot, delivered),
                    Input::Wake => {}
                    Input::Stop => return Ok(()),
                }
            }
            if last_tick.elapsed() > RESPONSIVE {
                // This process was paused, so the workers' silence says nothing about them.
                self.shared.view().presence = Presence::new(Instant::now());
            }
            if last_tick.elapsed() >= TICK {
                last_tick = Instant::now();
                self.raw.tick();
            }
        }
    }

    fn step(&mut self, message: Message) -> Result<()> {
        let (from, raft) = (NodeId(message.from), &self.raw.raft);
        if message.to != raft.id || !self.config.members.contains_key(&from) {
            tracing::warn!("ignoring a message from coordinator {from} to {}: check --id and --peers", message.to);
            return Ok(());
        }
        let current = message.msg_type == MessageType::MsgHeartbeat && message.term >= raft.term;
        if current && message.commit > raft.raft_log.last_index() {
            return Err(Error::failed(
                "this coordinator has lost log entries that it had acknowledged, so it cannot safely take part: \
                 restore its state directory, or start all coordinators on empty ones",
            ));
        }
        // An empty log may be a lost one, and its vote could elect a node that lacks committed entries.
        let asks_vote = matches!(message.msg_type, MessageType::MsgRequestVote | MessageType::MsgRequestPreVote);
        if asks_vote && message.index > 0 && raft.raft_log.last_index() == 0 {
            return Ok(());
        }
        self.heard.insert(from, Instant::now());
        if let Err(error) = self.raw.step(message) {
            tracing::debug!("ignoring a message from coordinator {from}: {error}");
        }
        Ok(())
    }

    fn sent(&mut self, to: NodeId, snapshot: bool, delivered: bool) {
        if !delivered {
            self.raw.report_unreachable(to.0);
        }
        if snapshot {
            self.raw.report_snapshot(to.0, if delivered { SnapshotStatus::Finish } else { SnapshotStatus::Failure });
        }
    }

    /// Puts the proposals and the leader's own decisions into one entry. Returns whether there were any.
    fn propose(&mut self, proposals: Vec<Proposal>) -> bool {
        if !self.role.serving {
            return false;
        }
        let (mut commands, answers): (Vec<_>, Vec<_>) = proposals.into_iter().map(|p| (p.command, p.answer)).unzip();
        let decisions = if self.replica.applied >= self.decided_through { self.decide() } else { Vec::new() };
        let decided = !decisions.is_empty();
        commands.extend(decisions);
        if commands.is_empty()
            || self.raw.propose(Vec::new(), json::encode(&Commands { now: Utc::now(), commands })).is_err()
        {
            return false;
        }
        let index = LogIndex(self.raw.raft.raft_log.last_index());
        self.waiting.insert(index, answers);
        if decided {
            self.decided_through = index;
        }
        true
    }

    fn decide(&self) -> Vec<Command> {
        let view = &mut *self.shared.view();
        let now = Instant::now();
        let mut commands = scheduler::decide(&view.state, &view.presence.responsive(now), Utc::now());
        for worker in view.state.cluster.workers.keys() {
            if self.config.lease_timeout.is_some_and(|timeout| view.presence.silence(*worker, now) > timeout) {
                tracing::warn!("worker {worker} has gone silent, so its leases end");
                METRICS.workers_expired.add(1, &[]);
                view.presence.forget(*worker);
                commands.push(Command::Expire(*worker));
            }
        }
        commands
    }

    /// Does what Raft asks for, in the order that it requires: nothing is promised before it is durable.
    fn advance(&mut self) -> Result<()> {
        let applied = self.replica.applied;
        while self.raw.has_ready() {
            let mut ready = self.raw.ready();
            if ready.ss().is_some() {
                self.waiting.clear();
            }
            self.peers.send(ready.take_messages());
            self.raw.mut_store().save(ready.snapshot(), ready.entries(), ready.hs(), ready.must_sync())?;
            if !ready.snapshot().is_empty() {
                self.replica.install(ready.snapshot(), &mut self.shared.view().state)?;
                tracing::info!("caught up from the leader's snapshot at index {}", self.replica.applied);
            }
            self.apply(ready.take_committed_entries())?;
            self.peers.send(ready.take_persisted_messages());
            let mut light = self.raw.advance(ready);
            if let Some(commit) = light.commit_index() {
                self.raw.mut_store().commit_to(commit);
            }
            self.peers.send(light.take_messages());
            self.apply(light.take_committed_entries())?;
            self.raw.advance_apply();
        }
        if self.publish_role() || self.replica.applied != applied {
            self.shared.changed.send_replace(());
        }
        Ok(())
    }

    fn apply(&mut self, entries: Vec<Entry>) -> Result<()> {
        let view = &mut *self.shared.view();
        for entry in entries {
            let results = self.replica.apply(&entry, &mut view.state)?;
            let answers = self.waiting.remove(&self.replica.applied).filter(|_| entry.term == self.role.term);
            for (answer, result) in answers.into_iter().flatten().zip(results) {
                // The caller may have given up.
                let _ = answer.send(result);
            }
            METRICS.raft_entries.add(1, &[]);
        }
        view.applied = self.replica.applied;
        Ok(())
    }

    /// Returns whether the leader has changed, or has begun to serve.
    fn publish_role(&mut self) -> bool {
        let raft = &self.raw.raft;
        let role = Role {
            leader: Some(NodeId(raft.leader_id)).filter(|_| raft.leader_id != raft::INVALID_ID),
            serving: raft.state == StateRole::Leader
                && ((self.role.serving && self.role.term == raft.term) || raft.apply_to_current_term()),
            term: raft.term,
            snapshot_index: self.raw.store().snapshot_index(),
            coordinators: self.config.members.iter().map(|(id, address)| self.member(*id, address)).collect(),
        };
        let changed = (role.leader, role.serving, role.term) != (self.role.leader, self.role.serving, self.role.term);
        let view = &mut *self.shared.view();
        if changed {
            view.presence = Presence::new(Instant::now());
            self.decided_through = LogIndex::default();
            if let Some(leader) = role.leader.filter(|leader| *leader != self.config.id || role.serving) {
                tracing::info!("coordinator {leader} leads in term {}", role.term);
            }
        }
        view.role = role.clone();
        self.role = role;
        changed
    }

    fn member(&self, id: NodeId, address: &str) -> CoordinatorStatus {
        let role = match self.heard.get(&id) {
            _ if id == self.config.id => "leader",
            Some(heard) if heard.elapsed() < RESPONSIVE => "follower",
            _ => "unreachable",
        };
        let log_index = LogIndex(self.raw.raft.prs().get(id.0).map_or(0, |progress| progress.matched));
        CoordinatorStatus { id, address: address.to_owned(), role: role.to_owned(), log_index }
    }
}
