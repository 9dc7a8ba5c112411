//! Streams batches into Parquet files of a sensible size.

use arrow::array::RecordBatch;
use lakeferry_common::Result;
use parquet::file::metadata::ParquetMetaData;

use crate::parquet_file::ParquetFile;
use crate::upload::Upload;
use crate::{Entry, Folder};

/// A file ends with the row group that takes it past this size.
const FILE_BYTES: usize = 256 << 20;

/// Encodes on the caller's thread, while the batch is still in its cache, and uploads in the background.
/// Dropping it before [`Self::finish`] succeeds deletes all that it wrote.
pub struct ParquetWriter {
    folder: Folder,
    next_name: Box<dyn FnMut() -> String + Send>,
    memory: usize,
    file_bytes: usize,
    open: Option<ParquetFile>,
    /// Every file begun, including the open one.
    names: Vec<String>,
    /// The size and footer of each file that has ended.
    ended: Vec<(u64, ParquetMetaData)>,
}

pub struct WrittenFile {
    pub name: String,
    pub bytes: u64,
    /// Has each row group's statistics. A column chunk that holds NaN has no bounds.
    pub footer: ParquetMetaData,
}

impl ParquetWriter {
    /// `next_name` never repeats itself. It holds about `memory` bytes, and on a remote store at
    /// least one part of 5 MiB.
    pub fn new(folder: Folder, memory: usize, next_name: impl FnMut() -> String + Send + 'static) -> Self {
        Self {
            folder,
            next_name: Box::new(next_name),
            memory,
            file_bytes: FILE_BYTES,
            open: None,
            names: Vec::new(),
            ended: Vec::new(),
        }
    }

    /// Every batch has the same schema. Blocks while storage is behind.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let file = match self.open.take() {
            Some(file) => file,
            None => self.begin_file(batch)?,
        };
        let file = self.open.insert(file);
        file.write(batch)?;
        if file.bytes_written() >= self.file_bytes {
            self.end_file()?;
        }
        Ok(())
    }

    /// Returns once the files are durable. No rows give no files.
    pub fn finish(mut self) -> Result<Vec<WrittenFile>> {
        self.end_file()?;
        let files = self.names.drain(..).zip(self.ended.drain(..));
        Ok(files.map(|(name, (bytes, footer))| WrittenFile { name, bytes, footer }).collect())
    }

    fn begin_file(&mut self, sample: &RecordBatch) -> Result<ParquetFile> {
        let name = (self.next_name)();
        let upload = Upload::new(self.folder.clone(), name.clone(), self.memory / 3);
        let row_group_memory = self.memory.saturating_sub(upload.max_buffered_bytes()).max(self.memory / 2);
        let file = ParquetFile::new(upload, sample, row_group_memory)?;
        self.names.push(name);
        Ok(file)
    }

    fn end_file(&mut self) -> Result<()> {
        if let Some(file) = &mut self.open {
            let footer = file.finish()?;
            self.ended.push((file.bytes_written() as u64, footer));
            self.open = None;
        }
        Ok(())
    }
}

impl Drop for ParquetWriter {
    fn drop(&mut self) {
        self.open = None;
        // The last name too: a write that failed may still have taken effect.
        if !self.names.is_empty()
            && let Err(error) = self.folder.delete(self.names.drain(..).map(Entry::named))
        {
            tracing::debug!("abandoned files are left for the next clean-up: {error}");
        }
    }
}
