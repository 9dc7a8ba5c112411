//! Unity Catalog volumes as an object store, whose paths start with `Volumes/`.

mod files;
mod listing;
mod spool;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt};
use lakeferry_storage::{Mount, block_on};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMode,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use super::client::Client;
use spool::Spool;

const NAME: &str = "Databricks volumes";
const REQUESTS_AT_ONCE: usize = 8;
/// `Volumes`, the catalog, the schema and the volume.
const VOLUME_DEPTH: usize = 4;

#[derive(Clone)]
pub struct Volumes {
    client: Arc<Client>,
}

impl Volumes {
    pub fn new(client: Arc<Client>) -> Self {
        Self { client }
    }
}

#[async_trait]
impl ObjectStore for Volumes {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let overwrite = match options.mode {
            PutMode::Overwrite => true,
            PutMode::Create => false,
            PutMode::Update(_) => return Err(lacking("a conditional update")),
        };
        let bytes = bytes::Bytes::from(payload);
        self.upload(path, overwrite, bytes.len() as u64, &|| bytes.clone().into()).await
    }

    async fn put_multipart_opts(&self, path: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(Spool::new(self.clone(), path.clone())?))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.download(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let volumes = self.clone();
        paths.map(move |path| volumes.clone().delete_file(path)).buffered(REQUESTS_AT_ONCE).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let files = self.clone().walk(prefix.cloned().unwrap_or_default());
        files.map_ok(|files| stream::iter(files).map(Ok)).try_flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.clone().children(prefix.cloned().unwrap_or_default()).await
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(lacking("copying"))
    }
}

impl Mount for Volumes {
    fn remove_if_empty(&self, directory: &Path) {
        if directory.parts().count() > VOLUME_DEPTH {
            // Refused when it has files or does not exist, and both are fine.
            let _ = block_on(self.delete_directory(directory));
        }
    }
}

impl fmt::Display for Volumes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{NAME} at {}", self.client.host)
    }
}

impl fmt::Debug for Volumes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A folder unwraps it again, with its kind.
fn wrap(error: impl Into<lakeferry_common::Error>) -> object_store::Error {
    object_store::Error::Generic { store: NAME, source: Box::new(error.into()) }
}

fn lacking(operation: &str) -> object_store::Error {
    object_store::Error::NotImplemented { operation: operation.to_owned(), implementer: NAME.to_owned() }
}
