//! Fetches one chunk of a result from the cloud's storage, by a link that is asked for at each attempt.

use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use bytes::Bytes;
use lakeferry_common::{Cancel, Context, Error, ErrorKind, Result};
use lakeferry_storage::block_on;
use reqwest::{Method, RequestBuilder};
use url::Url;

use super::backoff::{Backoff, Setback};
use super::client::{Call, Client};
use super::http::exchange;
use super::statement::STATEMENTS;
use super::wire::{Chunk, Link};
use super::{Fault, Linked};

const PATIENCE: Duration = Duration::from_secs(60);
/// A chunk has about 20 MB.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(10 * 60);

pub fn read(client: &Client, result: &Linked, index: usize, cancel: &Cancel) -> Result<Vec<RecordBatch>, Fault> {
    let expected = result.chunk_rows.get(index);
    let expected = *expected.ok_or_else(|| Error::failed(format!("the result has no chunk {index}")))?;
    if expected == 0 {
        return Ok(Vec::new());
    }
    let bytes = block_on(download(client, &result.id, index, cancel))?;
    let batches = decode(bytes).or_passing(format_args!("decoding chunk {index} of a result"))?;
    let rows: u64 = batches.iter().map(|batch| batch.num_rows() as u64).sum();
    if rows != expected {
        return Err(Error::passing(format!("chunk {index} of a result has {rows} rows, not {expected}")).into());
    }
    Ok(batches)
}

/// A chunk's rows, or its links.
pub async fn describe(client: &Client, id: &str, index: usize, cancel: &Cancel) -> Result<Chunk, Fault> {
    let path = format!("{STATEMENTS}/{id}/result/chunks/{index}");
    let answer = client.send(Call::new(Method::GET, &path), cancel).await?;
    if matches!(answer.status, 400 | 404 | 410) {
        let error = Error::passing(client.refusal(&answer)).context("the query's result has expired");
        return Err(Fault { class: Some(Fault::RESULT_GONE.to_owned()), ..error.into() });
    }
    Ok(client.accept(answer)?.json()?)
}

async fn download(client: &Client, id: &str, index: usize, cancel: &Cancel) -> Result<Bytes, Fault> {
    let mut backoff = Backoff::new(PATIENCE);
    loop {
        let links = describe(client, id, index, cancel).await?.external_links;
        let link = links.into_iter().find(|link| link.chunk_index == index);
        let link =
            link.ok_or_else(|| Error::failed(format!("Databricks gave no link to chunk {index} of a result")))?;
        let (request, peer) = request(client, link)?;
        let (error, setback) = match cancel.guard(exchange(request, &peer)).await? {
            Ok(answer) if answer.is_success() => return Ok(answer.body),
            // Each cloud has its own status for a link that has expired. The body can quote the signature.
            Ok(answer) => {
                let message = format!("{peer} refused a download (HTTP {}): check its firewall", answer.status);
                (Error::passing(message), answer.setback().unwrap_or(Setback::Failure))
            }
            Err(silence) => (silence.error, Setback::Failure),
        };
        let Some(pause) = backoff.after(setback).filter(|_| error.kind == ErrorKind::Passing) else {
            return Err(error.into());
        };
        tracing::debug!(%error, ?pause, "trying a download again, with a fresh link");
        cancel.guard(tokio::time::sleep(pause)).await?;
    }
}

/// The request, and what to call its server.
fn request(client: &Client, link: Link) -> Result<(RequestBuilder, String)> {
    let url = Url::parse(&link.external_link).ok().filter(|url| client.host.may_link_to(url));
    let url = url.ok_or_else(|| Error::failed("Databricks gave a link to a result that is not an https:// URL"))?;
    let peer = format!("the storage of results at {}", url.host_str().unwrap_or_default());
    let headers =
        link.http_headers.into_iter().flatten().filter(|(name, _)| !name.eq_ignore_ascii_case("authorization"));
    let request = client.downloads.client()?.get(url).timeout(DOWNLOAD_TIMEOUT);
    Ok((headers.fold(request, |request, (name, value)| request.header(name, value)), peer))
}

/// The batches share the download's memory.
fn decode(bytes: Bytes) -> Result<Vec<RecordBatch>, ArrowError> {
    let (mut decoder, mut rest, mut batches) = (StreamDecoder::new(), Buffer::from(bytes), Vec::new());
    while !rest.is_empty() {
        batches.extend(decoder.decode(&mut rest)?);
    }
    decoder.finish()?;
    Ok(batches)
}
