//! A file of batches, each a whole Arrow IPC stream, so that each has its own columns and can be read alone.

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use lakeferry_common::json::Opaque;
use lakeferry_common::shelf::{Shelf, Upload};
use lakeferry_common::target::{Stage, StagedFile};
use lakeferry_common::{Context, Result};

/// Pieces that lie side by side are fetched together, up to this size.
const FETCHED_BYTES: u64 = 4 << 20;

pub struct PieceWriter {
    name: String,
    upload: Box<dyn Upload>,
    encoded: Vec<u8>,
    ends: Vec<u64>,
    rows: u64,
}

impl PieceWriter {
    pub fn new(shelf: &dyn Shelf, name: String, memory: usize) -> Self {
        Self { upload: shelf.upload(&name, memory), name, encoded: Vec::new(), ends: Vec::new(), rows: 0 }
    }

    fn encode(&mut self, batch: &RecordBatch) -> Result<(), ArrowError> {
        self.encoded.clear();
        let mut writer = StreamWriter::try_new(&mut self.encoded, batch.schema_ref())?;
        writer.write(batch)?;
        writer.finish()
    }
}

impl Stage for PieceWriter {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.encode(&batch).or_failed("encoding rows")?;
        self.ends.push(self.ends.last().unwrap_or(&0) + self.encoded.len() as u64);
        self.rows += batch.num_rows() as u64;
        self.upload.write(&self.encoded)
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<StagedFile>> {
        let Some(bytes) = self.ends.last().copied() else { return Ok(Vec::new()) };
        self.upload.finish()?;
        Ok(vec![StagedFile { name: self.name, rows: self.rows, bytes, detail: Opaque::new(&self.ends) }])
    }
}

/// Where each batch is in a file that a [`PieceWriter`] wrote.
pub fn spans_of(file: &StagedFile) -> Result<Vec<Range<u64>>> {
    let ends: Vec<u64> = file.detail.get()?;
    Ok(std::iter::once(&0).chain(&ends).zip(&ends).map(|(start, end)| *start..*end).collect())
}

/// Each piece in turn, or `None` if its file is gone.
pub fn read_pieces<'a>(
    shelf: &dyn Shelf,
    pieces: impl Iterator<Item = (&'a str, Range<u64>)>,
) -> impl Iterator<Item = Result<Option<RecordBatch>>> {
    let mut pieces = pieces.peekable();
    let runs = std::iter::from_fn(move || {
        let (file, mut run) = pieces.next()?;
        let mut starts = vec![0];
        while let Some((_, next)) = pieces
            .next_if(|(name, next)| *name == file && next.start == run.end && next.end - run.start <= FETCHED_BYTES)
        {
            starts.push((next.start - run.start) as usize);
            run.end = next.end;
        }
        Some((file, shelf.read_range(file, run), starts))
    });
    runs.flat_map(move |(file, bytes, starts)| {
        starts.into_iter().map(move |start| {
            let piece = bytes.clone()?.map(|bytes| decode(bytes.get(start..).unwrap_or_default()));
            piece.transpose().or_failed(format_args!("reading {}", shelf.locate(file)))
        })
    })
}

fn decode(piece: &[u8]) -> Result<RecordBatch, ArrowError> {
    StreamReader::try_new(piece, None)?
        .next()
        .unwrap_or_else(|| Err(ArrowError::IpcError("it is cut short".to_owned())))
}
