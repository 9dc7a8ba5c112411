//! A stage on another worker.

use std::collections::HashMap;
use std::sync::Mutex;

use arrow::array::RecordBatch;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{FlightData, FlightDescriptor};
use futures::{Stream, StreamExt, stream};
use lakeferry_common::net::{Dialer, Link, MAX_MESSAGE_BYTES, describe};
use lakeferry_common::schema::arrow_schema;
use lakeferry_common::target::{Stage, StagedFile};
use lakeferry_common::{Cancel, Context, Error, Result, json, lock};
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
        let rows = FlightDataEncoderBuilder::new()
            .with_schema(arrow_schema(&request.table.columns))
            .with_flight_descriptor(Some(FlightDescriptor::new_cmd(json::encode(request))))
            .build(ReceiverStream::new(queued).map(Ok))
            // The stager's row count gives away a batch that could not be encoded.
            .filter_map(|message| std::future::ready(message.ok()));
        let end = stream::once(completed).filter_map(|completed| {
            std::future::ready(completed.ok().map(|()| FlightData::new().with_app_metadata(END_OF_ROWS)))
        });
        let (link, address, cancel) = (self.link(address)?, address.to_owned(), cancel.clone());
        let call = tokio::spawn(async move {
            let reply = cancel.guard(put(link, rows.chain(end))).await?;
            reply.map_err(|status| {
                Error::passing(format!("staging on the worker at {address}: {}", describe(&status)))
            })?
        });
        Ok(Box::new(RemoteStage { batches, complete, call }))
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

type Receipt = Result<Vec<StagedFile>>;

async fn put(link: Link, messages: impl Stream<Item = FlightData> + Send + 'static) -> Result<Receipt, Status> {
    let mut client = FlightServiceClient::new(link).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let reply = client.do_put(messages).await?.into_inner().message().await?;
    let reply = reply.ok_or_else(|| Status::unavailable("it sent no receipt"))?;
    Ok(json::decode::<Receipt>(&reply.app_metadata).flatten())
}

struct RemoteStage {
    batches: mpsc::Sender<RecordBatch>,
    complete: oneshot::Sender<()>,
    call: JoinHandle<Receipt>,
}

impl Stage for RemoteStage {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        Handle::current().block_on(async {
            tokio::select! {
                Ok(()) = self.batches.send(batch) => Ok(()),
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
