//! `coordinator` and `worker`.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use lakeferry_common::ids::NodeId;
use lakeferry_common::net::{CoordinatorClient, Listener, Token};
use lakeferry_common::{Cancel, Context, Error, ErrorKind, Result};
use lakeferry_coordinator::Coordinator;
use lakeferry_worker::{Secrets, Worker};
use tokio::net::UdpSocket;

use crate::args::{CoordinatorArgs, WorkerArgs};

pub async fn coordinator(args: &CoordinatorArgs, stop: &Cancel) -> Result<()> {
    let token = Token::from_env()?;
    if args.lease_timeout.0 < Duration::from_secs(1) {
        return Err(Error::usage("--lease-timeout must be at least 1s"));
    }
    let id = NodeId(args.id.get());
    let mut members: BTreeMap<_, _> =
        args.peers.iter().map(|(id, address)| (NodeId(id.get()), address.clone())).collect();
    if members.len() < args.peers.len() || ![0, 1, 3, 5].contains(&members.len()) {
        return Err(Error::usage("--peers must list 1, 3 or 5 coordinators, each with an ID of its own"));
    }
    if !members.is_empty() && !members.contains_key(&id) {
        return Err(Error::usage(format!("--peers must list this coordinator, which has --id {id}")));
    }
    let listener = args.listen.bind().await?;
    members.entry(id).or_insert_with(|| listener.address.to_string());
    let config = lakeferry_coordinator::Config {
        id,
        members,
        state_dir: args.state_dir.clone(),
        lease_timeout: Some(args.lease_timeout.0),
        compact_after: args.compact_after.get(),
    };
    let mut coordinator = Coordinator::start(config, &token, &args.listen.dialer(token.clone())?)?;
    tracing::info!("coordinator {id} is listening on {}", listener.address);
    let failure = stop.guard(coordinator.serve(listener)).await.ok();
    coordinator.stop().await;
    failure.map_or(Ok(()), Err)
}

pub async fn worker(args: &WorkerArgs, stop: &Cancel) -> Result<()> {
    let token = Token::from_env()?;
    let dialer = args.listen.dialer(token.clone())?;
    let listener = args.listen.bind().await?;
    let config = lakeferry_worker::Config {
        state_dir: args.state_dir.clone(),
        address: Some(advertised(args, &listener).await?),
        region: args.region.clone(),
        parallel: args.parallel,
        memory: args.memory.map(|size| size.0),
        secrets: Secrets::Allowed(args.allow_secret.clone()),
        dialer: Some(dialer.clone()),
    };
    let worker = Worker::open(config, CoordinatorClient::new(&args.cluster, dialer)?)?;
    tracing::info!("the worker is listening on {}", listener.address);
    let working = async {
        while let Ok(Err(error)) = stop.guard(worker.hand_in_leftovers()).await {
            if error.kind != ErrorKind::Passing {
                return Err(error);
            }
            tracing::warn!("{error}");
        }
        worker.clone().work(stop.clone()).await
    };
    tokio::select! {
        result = working => result,
        result = worker.clone().serve(listener, &token) => result,
    }
}

async fn advertised(args: &WorkerArgs, listener: &Listener) -> Result<String> {
    let scheme = if listener.has_tls { "https" } else { "http" };
    let (host, port) = (args.listen.listen.rsplit_once(':').unwrap_or_default().0, listener.address.port());
    Ok(match &args.advertise {
        Some(address) => format!("{scheme}://{address}"),
        None if listener.address.ip().is_unspecified() => {
            let ip = route_to(&args.cluster[0], listener.address)
                .await
                .or_usage("finding this worker's address: give --advertise")?;
            format!("{scheme}://{}", SocketAddr::new(ip, port))
        }
        // The name, not its address, is what a certificate is likely to have.
        None => format!("{scheme}://{host}:{port}"),
    })
}

/// The address that this machine would use to reach `coordinator`. No packet is sent.
async fn route_to(coordinator: &str, listening: SocketAddr) -> std::io::Result<std::net::IpAddr> {
    let socket = UdpSocket::bind((listening.ip(), 0)).await?;
    socket.connect(coordinator.rsplit("://").next().unwrap_or(coordinator)).await?;
    Ok(socket.local_addr()?.ip().to_canonical())
}
