//! Sends one file's bytes to storage in the background, holding the writer back when storage is behind.

use lakeferry_common::Result;
use object_store::{MultipartUpload, ObjectStoreExt};
use tokio::task::JoinSet;

use crate::{Folder, block_on};

/// The least that S3 and GCS take for any part but the last.
const REMOTE_PART_BYTES: usize = 5 << 20;
/// Small enough to be still in the processor's cache when it is written.
const LOCAL_PART_BYTES: usize = 1 << 20;
const MAX_PARTS_IN_FLIGHT: usize = 8;

/// A file smaller than one part takes a single request. Dropping it unfinished abandons its parts.
pub struct Upload {
    folder: Folder,
    name: String,
    part: Vec<u8>,
    part_bytes: usize,
    max_in_flight: usize,
    in_flight: JoinSet<object_store::Result<()>>,
    multipart: Option<Box<dyn MultipartUpload>>,
}

impl Upload {
    /// Holds at most `memory` bytes, or one part if that is more.
    pub fn new(folder: Folder, name: String, memory: usize) -> Self {
        let part_bytes = if folder.is_local() { LOCAL_PART_BYTES } else { REMOTE_PART_BYTES };
        Self {
            folder,
            name,
            part: Vec::new(),
            part_bytes,
            max_in_flight: (memory / part_bytes).saturating_sub(1).min(MAX_PARTS_IN_FLIGHT),
            in_flight: JoinSet::new(),
            multipart: None,
        }
    }

    pub fn max_buffered_bytes(&self) -> usize {
        (self.max_in_flight + 1) * self.part_bytes
    }

    /// Blocks while storage is behind.
    pub fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.part.len() == self.part_bytes {
                self.send_part()?;
                // Only a file that has proved large gets a whole part's room at once.
                self.part.reserve_exact(self.part_bytes);
            }
            let (taken, rest) = bytes.split_at(bytes.len().min(self.part_bytes - self.part.len()));
            self.part.extend_from_slice(taken);
            bytes = rest;
        }
        Ok(())
    }

    /// Returns once the file is durable.
    pub fn finish(&mut self) -> Result<()> {
        if self.multipart.is_none() {
            return self.folder.write(&self.name, std::mem::take(&mut self.part).into());
        }
        self.send_part()?;
        self.wait_for_parts(0)?;
        if let Some(multipart) = &mut self.multipart {
            block_on(multipart.complete()).map_err(|error| self.folder.fault("writing to", &error))?;
        }
        self.multipart = None;
        Ok(())
    }

    fn send_part(&mut self) -> Result<()> {
        let multipart = match &mut self.multipart {
            Some(multipart) => multipart,
            None => {
                let begun = block_on(self.folder.client().put_multipart(&self.folder.path(&self.name)?));
                self.multipart.insert(begun.map_err(|error| self.folder.fault("writing to", &error))?)
            }
        };
        self.in_flight.spawn(multipart.put_part(std::mem::take(&mut self.part).into()));
        self.wait_for_parts(self.max_in_flight)
    }

    fn wait_for_parts(&mut self, allowed: usize) -> Result<()> {
        while self.in_flight.len() > allowed
            && let Some(joined) = block_on(self.in_flight.join_next())
        {
            let sent = joined.unwrap_or_else(|error| Err(error.into()));
            sent.map_err(|error| self.folder.fault("writing to", &error))?;
        }
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let Some(mut multipart) = self.multipart.take() else { return };
        let aborted = block_on(async {
            self.in_flight.shutdown().await;
            multipart.abort().await
        });
        if let Err(error) = aborted {
            tracing::debug!("{}", self.folder.fault("abandoning an upload to", &error));
        }
    }
}
