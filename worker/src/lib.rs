//! The worker: it takes leases from the coordinator, and is the only part that reaches databases
//! and storage.

mod budget;
mod changes;
mod leases;
mod memory;
mod outbox;
mod planning;
pub mod registry;
mod secrets;
mod sessions;
mod stage;
mod tasks;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_flight::flight_service_server::FlightServiceServer;
use lakeferry_common::ids::Incarnation;
use lakeferry_common::net::{CoordinatorClient, Dialer, Listener, Token};
use lakeferry_common::protocol::{Activity, WorkerInfo};
use lakeferry_common::{Cancel, Context, Result};
pub use lakeferry_delta::upkeep;
pub use lakeferry_sqlite::execute as execute_sqlite;
use tonic::service::interceptor::InterceptedService;

use crate::budget::Budget;
use crate::memory::Memory;
use crate::outbox::Outbox;
pub use crate::secrets::{SecretPattern, Secrets};
use crate::sessions::Sessions;
use crate::stage::{MAX_FLIGHT_MESSAGE_BYTES, StageService, Stagers};

pub struct Config {
    pub state_dir: PathBuf,
    /// Where other workers reach its Flight service.
    pub address: Option<String>,
    pub region: Option<String>,
    pub parallel: Option<NonZeroU32>,
    pub memory: Option<u64>,
    pub secrets: Secrets,
    /// For reaching other workers. An embedded worker has none to reach.
    pub dialer: Option<Dialer>,
}

pub struct Worker {
    info: WorkerInfo,
    coordinator: CoordinatorClient,
    outbox: Outbox,
    budget: Budget,
    sessions: Sessions,
    stagers: Stagers,
    memory: Memory,
    counters: Counters,
}

impl Worker {
    pub fn open(config: Config, coordinator: CoordinatorClient) -> Result<Arc<Self>> {
        let budget = Budget::new(config.memory, config.parallel)?;
        let (outbox, id) = Outbox::open(&config.state_dir)?;
        let Config { address, region, secrets, dialer, .. } = config;
        tracing::debug!("worker {id}: {budget}");
        Ok(Arc::new(Self {
            info: WorkerInfo { id, incarnation: Incarnation::random(), address, region, slots: budget.slots },
            coordinator,
            outbox,
            sessions: Sessions::new(secrets, budget.slots),
            budget,
            stagers: Stagers::new(dialer),
            memory: Memory::default(),
            counters: Counters::default(),
        }))
    }

    /// Hands in what its last process finished but could not report. Call it before [`Worker::work`],
    /// which ends that process's leases.
    pub async fn hand_in_leftovers(&self) -> Result<()> {
        for (epoch, request) in self.outbox.pending() {
            self.coordinator.propose(&request).await?;
            self.outbox.remove(epoch);
        }
        Ok(())
    }

    /// Takes and runs tasks until `stop`.
    pub async fn work(self: Arc<Self>, stop: Cancel) -> Result<()> {
        leases::run(self, stop).await
    }

    /// Stages rows for other workers.
    pub async fn serve(self: Arc<Self>, mut listener: Listener, token: &Token) -> Result<()> {
        let service = FlightServiceServer::new(StageService(self)).max_decoding_message_size(MAX_FLIGHT_MESSAGE_BYTES);
        let router = listener.server.add_service(InterceptedService::new(service, token.check()));
        router.serve_with_incoming(listener.incoming).await.or_failed("serving Arrow Flight")
    }
}

#[derive(Default)]
struct Counters {
    rows_extracted: AtomicU64,
    rows_staged: AtomicU64,
    rows_received: AtomicU64,
    tables_applied: AtomicU64,
}

impl Counters {
    fn read(&self) -> Activity {
        Activity {
            rows_extracted: self.rows_extracted.load(Ordering::Relaxed),
            rows_staged: self.rows_staged.load(Ordering::Relaxed),
            rows_received: self.rows_received.load(Ordering::Relaxed),
            tables_applied: self.tables_applied.load(Ordering::Relaxed),
        }
    }
}
