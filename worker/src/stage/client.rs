//! Calls to the Flight service of another worker.

use std::collections::HashMap;
use std::sync::Mutex;

use arrow::array::RecordBatch;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::utils::batches_to_flight_data;
use arrow_flight::{Action, FlightData, FlightDescriptor};
use futures::{Stream, StreamExt, stream};
use lakeferry_common::net::{Dialer, Link, MAX_MESSAGE_BYTES, describe};
use lakeferry_common::target::{Stage, StagedFile};
use lakeferry_common::{Cancel, Context, Error, Result, json, lock};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::{END_OF_ROWS, StageRequest};

/// The other workers' Flight services.
pub struct Stagers {
    dialer: Option<Dialer>,
    links: Mutex<HashMap<String, Link>>,
}

impl Stagers {
    pub fn new(dialer: Option<Dialer>) -> Self {
        Self { dialer, links: Mutex::default() }
    }

    pub fn open(&self, address: &str, request: &StageRequest, cancel: &Cancel) -> Result<Box<dyn Stage>> {
        let (batches, queued) = mpsc::channel(1);
        let (complete, completed) = oneshot::channel();
        let command = FlightData::new().with_descriptor(FlightDescriptor::new_cmd(json::encode(request)));
        let rows = stream::iter([command]).chain(ReceiverStream::new(queued).flat_map(stream::iter));
        let end = stream::once(completed).filter_map(|completed| {
            std::future::ready(completed.ok().map(|()| FlightData::new().with_app_metadata(END_OF_ROWS)))
        });
        let (link, address, cancel) = (self.link(address)?, address.to_owned(), cancel.clone());
        let call = tokio::spawn(async move {
            cancel.guard(put(link, rows.chain(end))).await?.map_err(|status| unanswered(&address, &status))?
        });
        Ok(Box::new(RemoteStage { batches, complete, call }))
    }

    /// Blocks.
    pub fn act<T: DeserializeOwned>(&self, address: &str, request: &impl Serialize, cancel: &Cancel) -> Result<T> {
        let mut client = FlightServiceClient::new(self.link(address)?).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let call =
            async { client.do_action(Action::new("keep", json::encode(request))).await?.into_inner().message().await };
        let reply = Handle::current().block_on(cancel.guard(call))?.map_err(|status| unanswered(address, &status))?;
        json::decode::<Result<T>>(&reply.unwrap_or_default().body)?
    }

    fn link(&self, address: &str) -> Result<Link> {
        let mut links = lock(&self.links);
        if let Some(link) = links.get(address) {
            return Ok(link.clone());
        }
        let dialer = self.dialer.as_ref().ok_or_else(|| Error::failed("an embedded worker cannot reach others"))?;
        Ok(links.entry(address.to_owned()).or_insert(dialer.link(address)?).clone())
    }
}

fn unanswered(address: &str, status: &Status) -> Error {
    Error::passing(format!("staging on the worker at {address}: {}", describe(status)))
}

type Receipt = Result<Vec<StagedFile>>;

async fn put(link: Link, messages: impl Stream<Item = FlightData> + Send + 'static) -> Result<Receipt, Status> {
    let mut client = FlightServiceClient::new(link).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let reply = client.do_put(messages).await?.into_inner().message().await?;
    let reply = reply.ok_or_else(|| Status::unavailable("it sent no receipt"))?;
    Ok(json::decode::<Receipt>(&reply.app_metadata).flatten())
}

struct RemoteStage {
    /// Each batch goes with its schema.
    batches: mpsc::Sender<Vec<FlightData>>,
    complete: oneshot::Sender<()>,
    call: JoinHandle<Receipt>,
}

impl Stage for RemoteStage {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let messages = batches_to_flight_data(&batch.schema(), [&batch]).or_failed("encoding rows")?;
        Handle::current().block_on(async {
            tokio::select! {
                Ok(()) = self.batches.send(messages) => Ok(()),
                ended = &mut self.call => ended.or_failed("staging")?.and(Err(Error::passing("the stager stopped early"))),
            }
        })
    }

    fn finish(self: Box<Self>) -> Receipt {
        let Self { batches, complete, call } = *self;
        drop(batches);
        // If the call has ended already, it says why.
        let _ = complete.send(());
        Handle::current().block_on(call).or_failed("staging")?
    }
}
