//! The Arrow Flight service. It takes `DoPut`, and answers with the receipt as JSON.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_flight::decode::FlightRecordBatchStream;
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

use super::END_OF_ROWS;
use crate::Worker;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

pub struct StageService(pub Arc<Worker>);

/// Blocks. It pulls a batch only when the last is written, which holds the sender back.
fn receive(worker: &Arc<Worker>, mut messages: Streaming<FlightData>) -> Result<Vec<StagedFile>> {
    let (runtime, doing) = (Handle::current(), "receiving rows");
    let first = runtime.block_on(messages.message()).or_passing(doing)?.unwrap_or_default();
    let request = json::decode(&first.flight_descriptor.clone().unwrap_or_default().cmd)?;
    let mut stage = super::open(worker, request, &Cancel::default())?;
    let complete = Arc::new(AtomicBool::new(false));
    let saw_end = complete.clone();
    let rows = stream::iter([Ok(first)]).chain(messages).map_err(FlightError::from).try_take_while(move |message| {
        saw_end.store(message.app_metadata == END_OF_ROWS, Ordering::Relaxed);
        std::future::ready(Ok(message.app_metadata != END_OF_ROWS))
    });
    let mut batches = FlightRecordBatchStream::new_from_flight_data(rows);
    while let Some(batch) = runtime.block_on(batches.try_next()).or_passing(doing)? {
        worker.counters.rows_received.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
        stage.write(batch)?;
    }
    if complete.load(Ordering::Relaxed) { stage.finish() } else { Err(Error::passing("the rows stopped short")) }
}

fn only_do_put<T>() -> Reply<T> {
    Err(Status::unimplemented("this service takes only DoPut"))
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
        only_do_put()
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        only_do_put()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        only_do_put()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        only_do_put()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        only_do_put()
    }

    async fn do_get(&self, _: Request<Ticket>) -> Reply<Self::DoGetStream> {
        only_do_put()
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        only_do_put()
    }

    async fn do_action(&self, _: Request<Action>) -> Reply<Self::DoActionStream> {
        only_do_put()
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        only_do_put()
    }
}
