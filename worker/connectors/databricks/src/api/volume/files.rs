//! The Files API's calls on one file or directory.

use std::time::Duration;

use chrono::DateTime;
use futures::{StreamExt, stream};
use lakeferry_common::{Cancel, Context, Error};
use object_store::path::Path;
use object_store::{GetOptions, GetResult, GetResultPayload, ObjectMeta, PutResult, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, LAST_MODIFIED, RANGE};
use reqwest::{Body, Method};

use super::{VOLUME_DEPTH, Volumes, wrap};
use crate::api::client::Call;
use crate::api::http::Answer;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// An upload gets more time for its size, as if the line were this slow.
const SLOWEST_BYTES_A_SECOND: u64 = 100_000;

/// `kind` is `files` or `directories`.
pub fn endpoint(kind: &str, path: &Path) -> String {
    format!("/api/2.0/fs/{kind}/{}", utf8_percent_encode(path.as_ref(), ESCAPED))
}

impl Volumes {
    /// A folder's calls cannot be cancelled, so they are bounded by their time-outs.
    pub(super) async fn send(&self, call: Call<'_>) -> Result<Answer> {
        self.client.send(call, &Cancel::default()).await.map_err(wrap)
    }

    pub(super) async fn upload(
        &self,
        path: &Path,
        overwrite: bool,
        bytes: u64,
        body: &(dyn Fn() -> Body + Sync),
    ) -> Result<PutResult> {
        let target = format!("{}?overwrite={overwrite}", endpoint("files", path));
        let complete = |request: reqwest::RequestBuilder| {
            let request = request.header(CONTENT_TYPE, "application/octet-stream").header(CONTENT_LENGTH, bytes);
            request.timeout(TRANSFER_TIMEOUT + Duration::from_secs(bytes / SLOWEST_BYTES_A_SECOND)).body(body())
        };
        let call = || Call { complete: &complete, ..Call::new(Method::PUT, &target) };
        let mut answer = self.send(call()).await?;
        // Nothing promises that an upload creates its directory, and a clean-up can remove one at any time.
        if answer.status == 404 && self.create_parent(path).await? {
            answer = self.send(call()).await?;
        }
        match answer.status {
            200..300 => Ok(PutResult { e_tag: None, version: None, extensions: Default::default() }),
            409 if !overwrite => {
                let source = Box::new(self.client.refusal(&answer));
                Err(object_store::Error::AlreadyExists { path: path.to_string(), source })
            }
            // Two writes to one path met.
            409 => Err(wrap(Error::passing(self.client.refusal(&answer)))),
            404 => Err(wrap(self.client.refusal(&answer).context("the volume does not exist, or is not granted"))),
            _ => Err(wrap(self.client.refusal(&answer))),
        }
    }

    /// Holds what it reads in memory, so that a broken transfer can be tried again.
    pub(super) async fn download(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let range = options.range.as_ref().filter(|_| !options.head);
        let complete = |request: reqwest::RequestBuilder| {
            range
                .iter()
                .fold(request.timeout(TRANSFER_TIMEOUT), |request, range| request.header(RANGE, range.to_string()))
        };
        let (method, target) = (if options.head { Method::HEAD } else { Method::GET }, endpoint("files", path));
        let answer = self.found(path, self.send(Call { complete: &complete, ..Call::new(method, &target) }).await?)?;

        let is_part = answer.status == 206;
        let size = match (is_part, options.head) {
            (true, _) => answer.header(CONTENT_RANGE).and_then(|range| range.rsplit('/').next()?.parse().ok()),
            (false, true) => answer.header(CONTENT_LENGTH).and_then(|length| length.parse().ok()),
            (false, false) => Some(answer.body.len() as u64),
        };
        let size = size.ok_or_else(|| wrap(Error::failed("Databricks did not tell the size of a file")))?;
        let modified = answer.header(LAST_MODIFIED).and_then(|time| DateTime::parse_from_rfc2822(time).ok());
        let last_modified = modified.unwrap_or_default().to_utc();
        let meta = ObjectMeta { location: path.clone(), last_modified, size, e_tag: None, version: None };
        options.check_preconditions(&meta)?;

        let range =
            range.map_or(Ok(0..size), |range| range.as_range(size)).or_failed("reading a part").map_err(wrap)?;
        // A server may ignore the range.
        let body = if is_part || options.head {
            answer.body
        } else {
            answer.body.slice(range.start as usize..range.end as usize)
        };
        if !options.head && body.len() as u64 != range.end - range.start {
            return Err(wrap(Error::passing("Databricks sent another part of a file than was asked for")));
        }
        let payload = GetResultPayload::Stream(stream::iter([Ok(body)]).boxed());
        Ok(GetResult { payload, meta, range, attributes: Default::default(), extensions: Default::default() })
    }

    pub(super) async fn delete_file(self, path: Result<Path>) -> Result<Path> {
        let path = path?;
        self.found(&path, self.send(Call::new(Method::DELETE, &endpoint("files", &path))).await?)?;
        Ok(path)
    }

    pub(super) async fn delete_directory(&self, path: &Path) -> Result<Answer> {
        self.send(Call::new(Method::DELETE, &endpoint("directories", path))).await
    }

    async fn create_parent(&self, path: &Path) -> Result<bool> {
        let Some(parent) = path.parent().filter(|parent| parent.parts().count() > VOLUME_DEPTH) else {
            return Ok(false);
        };
        let target = endpoint("directories", &parent);
        let call = Call { complete: &|request| request.header(CONTENT_LENGTH, 0), ..Call::new(Method::PUT, &target) };
        Ok(self.send(call).await?.is_success())
    }

    fn found(&self, path: &Path, answer: Answer) -> Result<Answer> {
        if answer.status == 404 {
            let source = Box::new(self.client.refusal(&answer));
            return Err(object_store::Error::NotFound { path: path.to_string(), source });
        }
        self.client.accept(answer).map_err(wrap)
    }
}
