//! Calls to whichever coordinator leads.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use lakeferry_proto::Document;
use lakeferry_proto::coordinator_client::CoordinatorClient as Stub;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::{Code, Response, Status};

use super::{Dialer, LEADER_HEADER, Link, MAX_MESSAGE_BYTES, describe, from_document, to_document};
use crate::protocol::{ClusterStatus, JobReport, JobSummary, Orders, Poll, Request, Watch};
use crate::{Error, Result};

/// Long enough for an election, and for the coordinators to be starting up.
const PATIENCE: Duration = Duration::from_secs(15);
/// A leader that takes longer is paused or cut off. Each further try waits twice as long, so that a
/// large message on a slow link gets through in the end.
const FIRST_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(50);

/// Its calls fail with `Passing` when no leader has answered for a while.
#[derive(Clone)]
pub struct CoordinatorClient {
    /// `None` when the coordinator is in this process.
    dialer: Option<Dialer>,
    known: Arc<Mutex<Known>>,
}

struct Known {
    coordinators: Vec<(String, Link)>,
    /// The likeliest leader.
    current: usize,
}

impl CoordinatorClient {
    pub fn new(addresses: &[String], dialer: Dialer) -> Result<Self> {
        let links = addresses.iter().map(|address| Ok((address.trim().to_owned(), dialer.link(address.trim())?)));
        let coordinators = links.collect::<Result<Vec<_>>>()?;
        if coordinators.is_empty() {
            return Err(Error::usage("name the coordinators with --cluster HOST:PORT,... or LAKEFERRY_CLUSTER"));
        }
        Ok(Self { dialer: Some(dialer), known: Arc::new(Mutex::new(Known { coordinators, current: 0 })) })
    }

    pub fn in_process(link: Link) -> Self {
        let known = Known { coordinators: vec![("this process".to_owned(), link)], current: 0 };
        Self { dialer: None, known: Arc::new(Mutex::new(known)) }
    }

    pub async fn poll(&self, poll: &Poll) -> Result<Orders> {
        self.call(poll, |mut stub, document| async move { stub.poll(document).await }).await
    }

    pub async fn propose(&self, request: &Request) -> Result<()> {
        self.call(request, |mut stub, document| async move { stub.propose(document).await }).await
    }

    /// `None` if there is no such job.
    pub async fn watch(&self, watch: &Watch) -> Result<Option<JobReport>> {
        self.call(watch, |mut stub, document| async move { stub.watch(document).await }).await
    }

    pub async fn jobs(&self) -> Result<Vec<JobSummary>> {
        self.call(&(), |mut stub, document| async move { stub.list_jobs(document).await }).await
    }

    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        self.call(&(), |mut stub, document| async move { stub.cluster_status(document).await }).await
    }

    async fn call<T: DeserializeOwned, F: Future<Output = Result<Response<Document>, Status>>>(
        &self,
        request: &impl Serialize,
        send: impl Fn(Stub<Link>, Document) -> F,
    ) -> Result<T> {
        let document = to_document(request);
        let (started, mut timeout) = (Instant::now(), FIRST_TIMEOUT);
        loop {
            let (index, (address, link)) = self.likeliest_leader();
            let reply = send(Stub::new(link).max_decoding_message_size(MAX_MESSAGE_BYTES), document.clone());
            let status = match tokio::time::timeout(timeout, reply).await {
                Ok(Ok(reply)) => return from_document::<Result<T>>(reply.get_ref())?,
                Ok(Err(status)) => status,
                Err(_) => {
                    timeout *= 2;
                    Status::unavailable("no answer")
                }
            };
            let problem = format!("the coordinator at {address}: {}", describe(&status));
            match status.code() {
                Code::Unauthenticated => return Err(Error::failed(format!("{problem}. Check LAKEFERRY_TOKEN"))),
                Code::Unimplemented | Code::InvalidArgument | Code::OutOfRange => return Err(Error::failed(problem)),
                _ if started.elapsed() > PATIENCE => {
                    return Err(Error::passing(format!("no leader answers; the last one tried was {problem}")));
                }
                _ => self.move_on(index, &status),
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        crate::lock(&self.known)
    }

    fn likeliest_leader(&self) -> (usize, (String, Link)) {
        let known = self.known();
        (known.current, known.coordinators[known.current].clone())
    }

    /// Turns to the leader that the refusal names, else to the next coordinator.
    fn move_on(&self, failed: usize, refusal: &Status) {
        let mut known = self.known();
        if known.current != failed {
            return;
        }
        let leader = refusal.metadata().get(LEADER_HEADER).and_then(|leader| leader.to_str().ok());
        let leader = leader.and_then(|leader| {
            known.coordinators.iter().position(|(address, _)| address == leader).or_else(|| {
                known.coordinators.push((leader.to_owned(), self.dialer.as_ref()?.link(leader).ok()?));
                Some(known.coordinators.len() - 1)
            })
        });
        known.current = leader.unwrap_or((failed + 1) % known.coordinators.len());
    }
}
