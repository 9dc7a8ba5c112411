//! A large file on its way to a volume. The Files API takes it in one request, so its parts wait in
//! a temporary file, from which that request can be sent again.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::{FutureExt, StreamExt, future, stream};
use lakeferry_common::{Context, Error, lock};
use object_store::path::Path;
use object_store::{MultipartUpload, PutPayload, PutResult, Result, UploadPart};
use reqwest::Body;

use super::{Volumes, wrap};

const MAX_FILE_BYTES: u64 = 5 << 30;
const PIECE_BYTES: u64 = 256 << 10;
const SPOOLING: &str = "keeping an upload in the temporary directory (TMPDIR)";

#[derive(Debug)]
pub struct Spool {
    volumes: Volumes,
    path: Path,
    /// Has no name, so a killed process leaves nothing.
    file: Arc<Mutex<File>>,
    bytes: u64,
}

impl Spool {
    pub fn new(volumes: Volumes, path: Path) -> Result<Self> {
        let file = tempfile::tempfile().or_failed(SPOOLING).map_err(wrap)?;
        Ok(Self { volumes, path, file: Arc::new(Mutex::new(file)), bytes: 0 })
    }

    fn append(&mut self, part: &PutPayload) -> lakeferry_common::Result<()> {
        self.bytes += part.content_length() as u64;
        if self.bytes > MAX_FILE_BYTES {
            return Err(Error::failed("the file is larger than the 5 GiB that a volume takes in one upload"));
        }
        part.iter().try_for_each(|bytes| lock(&self.file).write_all(bytes)).or_failed(SPOOLING)
    }

    /// Each piece is read at its own offset, since an attempt that was given up may still be reading.
    fn body(&self) -> Body {
        let (file, total) = (self.file.clone(), self.bytes);
        let pieces = stream::iter((0..total).step_by(PIECE_BYTES as usize)).then(move |start| {
            let file = file.clone();
            tokio::task::spawn_blocking(move || {
                let (mut file, mut piece) = (lock(&file), vec![0; PIECE_BYTES.min(total - start) as usize]);
                file.seek(SeekFrom::Start(start))?;
                file.read_exact(&mut piece).map(|()| piece)
            })
        });
        Body::wrap_stream(pieces.map(|piece| piece.unwrap_or_else(|error| Err(io::Error::other(error)))))
    }
}

#[async_trait]
impl MultipartUpload for Spool {
    /// Writes on the caller's thread, which keeps the parts in order and none in memory.
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        future::ready(self.append(&part).map_err(wrap)).boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.volumes.upload(&self.path, true, self.bytes, &|| self.body()).await
    }

    async fn abort(&mut self) -> Result<()> {
        Ok(())
    }
}
