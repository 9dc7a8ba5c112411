//! Raft's messages over gRPC. Any of them may be lost: Raft sends again what it needs.

use std::collections::BTreeMap;
use std::sync::mpsc::Sender;
use std::time::Duration;

use lakeferry_common::Result;
use lakeferry_common::ids::NodeId;
use lakeferry_common::net::{Dialer, Link, describe};
use lakeferry_proto::raft_client::RaftClient;
use lakeferry_proto::raft_server::Raft;
use lakeferry_proto::{Delivered, RaftMessages};
use protobuf::Message as _;
use raft::eraftpb::{Message, MessageType};
use tokio::sync::mpsc;
use tonic::{Request, Response, Status};

use super::node::Input;
use crate::Config;

const QUEUED_MESSAGES: usize = 1024;
const MESSAGES_PER_CALL: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(2);
/// A large message gets more time, as if the link were this slow.
const SLOWEST_BYTES_PER_SECOND: f64 = 1e6;

pub struct Peers {
    queues: BTreeMap<NodeId, mpsc::Sender<Message>>,
    inputs: Sender<Input>,
}

impl Peers {
    pub fn connect(config: &Config, dialer: &Dialer, inputs: Sender<Input>) -> Result<Self> {
        let mut queues = BTreeMap::new();
        for (id, address) in config.members.iter().filter(|(id, _)| **id != config.id) {
            let (queue, queued) = mpsc::channel(QUEUED_MESSAGES);
            tokio::spawn(deliver(*id, dialer.link(address)?, queued, inputs.clone()));
            queues.insert(*id, queue);
        }
        Ok(Self { queues, inputs })
    }

    pub(super) fn send(&self, messages: Vec<Message>) {
        for message in messages {
            let (to, snapshot) = (NodeId(message.to), message.msg_type == MessageType::MsgSnapshot);
            if self.queues.get(&to).is_none_or(|queue| queue.try_send(message).is_err()) {
                let _ = self.inputs.send(Input::Sent { to, snapshot, delivered: false });
            }
        }
    }
}

async fn deliver(to: NodeId, link: Link, mut queued: mpsc::Receiver<Message>, inputs: Sender<Input>) {
    let mut client = RaftClient::new(link);
    let (mut batch, mut was_reachable) = (Vec::new(), true);
    while queued.recv_many(&mut batch, MESSAGES_PER_CALL).await > 0 {
        let snapshot = batch.iter().any(|message| message.msg_type == MessageType::MsgSnapshot);
        let messages: Vec<_> = batch.drain(..).filter_map(|message| message.write_to_bytes().ok()).collect();
        let bytes: usize = messages.iter().map(Vec::len).sum();
        let timeout = TIMEOUT + Duration::from_secs_f64(bytes as f64 / SLOWEST_BYTES_PER_SECOND);
        let reply = tokio::time::timeout(timeout, client.step(RaftMessages { messages })).await;
        let fault = reply.unwrap_or_else(|_| Err(Status::unavailable("no answer"))).err();
        if let Some(status) = fault.as_ref().filter(|_| was_reachable) {
            tracing::warn!("cannot reach coordinator {to}: {}", describe(status));
        }
        was_reachable = fault.is_none();
        if snapshot || !was_reachable {
            let _ = inputs.send(Input::Sent { to, snapshot, delivered: was_reachable });
        }
    }
}

pub struct RaftService(pub Sender<Input>);

#[tonic::async_trait]
impl Raft for RaftService {
    async fn step(&self, request: Request<RaftMessages>) -> Result<Response<Delivered>, Status> {
        for bytes in request.into_inner().messages {
            let message =
                Message::parse_from_bytes(&bytes).map_err(|error| Status::invalid_argument(error.to_string()))?;
            self.0.send(Input::Step(Box::new(message))).map_err(|_| Status::unavailable("it is stopping"))?;
        }
        Ok(Response::new(Delivered {}))
    }
}
