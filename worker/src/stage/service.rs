//! The Arrow Flight service. It takes rows by `DoPut` and manifests by `DoAction`, and answers in JSON.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, HandshakeResponse,
    PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lakeferry_common::target::StagedFile;
use lakeferry_common::{Cancel, Context, Error, Result, json};
use tokio::runtime::Handle;
use tonic::{Request, Response, Status, Streaming};

use super::{END_OF_ROWS, keeper};
use crate::Worker;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub struct StageService(pub Arc<Worker>);

/// Blocks. It pulls a batch only when the last is written, which holds the sender back.
fn receive(worker: &Arc<Worker>, mut messages: Streaming<FlightData>) -> Result<Vec<StagedFile>> {
    let (runtime, doing) = (Handle::current(), "receiving rows");
    let first = runtime.block_on(messages.message()).or_passing(doing)?.unwrap_or_default();
    let request = json::decode(&first.flight_descriptor.unwrap_or_default().cmd)?;
    let mut stage = super::open(worker, request, &Cancel::default())?;
    let complete = Arc::new(AtomicBool::new(false));
    let saw_end = complete.clone();
    let rows = messages.map_err(FlightError::from).try_take_while(move |message| {
        saw_end.store(message.app_metadata == END_OF_ROWS, Ordering::Relaxed);
        std::future::ready(Ok(message.app_metadata != END_OF_ROWS))
    });
    let mut decoded = FlightDataDecoder::new(rows);
    while let Some(message) = runtime.block_on(decoded.try_next()).or_passing(doing)? {
        let DecodedPayload::RecordBatch(batch) = message.payload else { continue };
        worker.counters.rows_received.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
        stage.write(batch)?;
    }
    if complete.load(Ordering::Relaxed) { stage.finish() } else { Err(Error::passing("the rows stopped short")) }
}

fn not_served<T>() -> Reply<T> {
    Err(Status::unimplemented("this service takes only DoPut and DoAction"))
}

#[tonic::async_trait]
impl FlightService for StageService {
    type DoPutStream = Replies<PutResult>;
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        let worker = self.0.clone();
        let receipt = tokio::task::spawn_blocking(move || receive(&worker, request.into_inner())).await;
        let receipt = receipt.or_failed("a fault in Lakeferry").flatten();
        Ok(Response::new(stream::iter([Ok(PutResult { app_metadata: json::encode(&receipt).into() })]).boxed()))
    }

    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        not_served()
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        not_served()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        not_served()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        not_served()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        not_served()
    }

    async fn do_get(&self, _: Request<Ticket>) -> Reply<Self::DoGetStream> {
        not_served()
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        not_served()
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let (worker, body) = (self.0.clone(), request.into_inner().body);
        let reply = tokio::task::spawn_blocking(move || keeper::serve(&worker, json::decode(&body)?)).await;
        let reply = json::encode(&reply.or_failed("a fault in Lakeferry").flatten());
        Ok(Response::new(stream::iter([Ok(arrow_flight::Result::new(reply))]).boxed()))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        not_served()
    }
}
