//! The coordinator: a Raft-replicated record of jobs, leases and checkpoints. It sees no rows and
//! no secrets, and links no connector.

mod api;
mod checkpoints;
mod machine;
mod presence;
mod raft;
mod scheduler;
mod shared;
#[cfg(test)]
mod simulation;
mod views;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use chrono::Utc;
use hyper_util::rt::TokioIo;
use lakeferry_common::ids::NodeId;
use lakeferry_common::net::{CoordinatorClient, Dialer, Listener, MAX_MESSAGE_BYTES, Token};
use lakeferry_common::protocol::JobReport;
use lakeferry_common::{Context, Error, Result};
use lakeferry_proto::coordinator_server::CoordinatorServer;
use lakeferry_proto::raft_server::RaftServer;
use tokio::sync::oneshot;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Endpoint, Server};

use crate::api::Api;
use crate::presence::Presence;
use crate::raft::{Input, Node, Peers, RaftService, Replica};
use crate::shared::Shared;

#[derive(Clone, Debug)]
pub struct Config {
    pub id: NodeId,
    /// Every coordinator's address, this one's too.
    pub members: BTreeMap<NodeId, String>,
    pub state_dir: PathBuf,
    /// How long a silent worker keeps its leases. `None` if the only worker is in this process.
    pub lease_timeout: Option<Duration>,
    /// The most entries in the log before a snapshot replaces them.
    pub compact_after: u64,
}

/// A running node. Dropping it stops it.
pub struct Coordinator {
    inputs: mpsc::Sender<Input>,
    ended: oneshot::Receiver<Result<()>>,
    routes: Routes,
}

impl Coordinator {
    pub fn start(config: Config, token: &Token, dialer: &Dialer) -> Result<Self> {
        let claim = (config.id, config.members.keys().copied().collect());
        let (replica, log, state) = Replica::recover(&config.state_dir, Some(claim))?;
        let shared = Arc::new(Shared::new(state, replica.applied));
        let (inputs, received) = mpsc::channel();
        let peers = Peers::connect(&config, dialer, inputs.clone())?;
        let node = Node::new(config.clone(), replica, log, shared.clone(), peers)?;
        let (end, ended) = oneshot::channel();
        let thread = std::thread::Builder::new().name("raft".to_owned());
        thread.spawn(move || end.send(node.run(&received))).or_failed("starting Raft")?;

        let api = CoordinatorServer::new(Api { config, shared, inputs: inputs.clone() });
        let api = InterceptedService::new(api.max_decoding_message_size(MAX_MESSAGE_BYTES), token.check());
        // A snapshot may be larger than any one request that led to it.
        let raft = RaftServer::new(RaftService(inputs.clone())).max_decoding_message_size(i32::MAX as usize);
        let routes = Routes::new(api).add_service(InterceptedService::new(raft, token.check()));
        Ok(Self { inputs, ended, routes })
    }

    /// A lone node that opens no port: its client's calls go through memory, but are the same calls.
    pub fn embedded(state_dir: PathBuf) -> Result<(Self, CoordinatorClient)> {
        let (id, token) = (NodeId(1), Token::random());
        let dialer = Dialer::new(token.clone(), None)?;
        let config =
            Config { id, members: [(id, String::new())].into(), state_dir, lease_timeout: None, compact_after: 256 };
        let coordinator = Self::start(config, &token, &dialer)?;
        let (connect, connections) = tokio::sync::mpsc::unbounded_channel::<std::io::Result<_>>();
        let router = Server::builder().add_routes(coordinator.routes.clone());
        tokio::spawn(router.serve_with_incoming(UnboundedReceiverStream::new(connections)));
        let connector = tower::service_fn(move |_| {
            let (near, far) = tokio::io::duplex(1 << 20);
            std::future::ready(connect.send(Ok(far)).map(|()| TokioIo::new(near)).map_err(std::io::Error::other))
        });
        let channel = Endpoint::from_static("http://embedded").connect_with_connector_lazy(connector);
        Ok((coordinator, CoordinatorClient::in_process(dialer.authorize(channel))))
    }

    /// Serves until something fails.
    pub async fn serve(&mut self, mut listener: Listener) -> Error {
        let serving = listener.server.add_routes(self.routes.clone()).serve_with_incoming(listener.incoming);
        tokio::select! {
            error = self.failure() => error,
            ended = serving => ended.or_failed("serving").err().unwrap_or_else(Error::cancelled),
        }
    }

    /// Resolves only if the node cannot go on, as when its disk is full.
    pub async fn failure(&mut self) -> Error {
        (&mut self.ended)
            .await
            .ok()
            .and_then(Result::err)
            .unwrap_or_else(|| Error::failed("the coordinator has stopped"))
    }

    /// Returns once its state directory is free.
    pub async fn stop(mut self) {
        let _ = self.inputs.send(Input::Stop);
        if !self.ended.is_terminated() {
            self.failure().await;
        }
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        let _ = self.inputs.send(Input::Stop);
    }
}

/// The jobs in a state directory that no coordinator is using. Fails with `Busy` if one is.
pub fn read_jobs(state_dir: &Path) -> Result<Vec<JobReport>> {
    if !Replica::exists(state_dir) {
        return Ok(Vec::new());
    }
    let (_, _, mut state) = Replica::recover(state_dir, None)?;
    state.interrupt_all();
    let (presence, now) = (Presence::new(Instant::now()), Utc::now());
    Ok(state.jobs.keys().filter_map(|job| views::job_report(&state, &presence, job, now)).collect())
}
