//! Rows that are kept in order, in a temporary file once they outgrow their memory.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, SeekFrom};
use std::sync::Mutex;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use super::{Batches, bytes_of};
use crate::{Context, Result, lock};

pub(super) const SPILLING: &str = "setting rows aside in a temporary file (TMPDIR says where)";

/// Can be read any number of times.
pub struct Spill {
    memory: usize,
    pieces: Vec<Piece>,
    file: SpillFile,
    rows: u64,
    bytes: usize,
}

#[derive(Clone)]
pub(super) enum Piece {
    Held(Vec<ArrayRef>),
    /// Where it starts in the file.
    Spilled(u64),
}

impl Spill {
    pub fn new(memory: usize) -> Self {
        Self { memory, pieces: Vec::new(), file: SpillFile::default(), rows: 0, bytes: 0 }
    }

    pub fn push(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        let Some(rows) = columns.first().map(Array::len).filter(|rows| *rows > 0) else { return Ok(()) };
        self.rows += rows as u64;
        self.bytes += bytes_of(&columns);
        let piece = if self.bytes > self.memory { self.file.write(columns) } else { Ok(Piece::Held(columns)) };
        self.pieces.push(piece.or_failed(SPILLING)?);
        Ok(())
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// What they would all take in memory.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn batches(&self) -> Batches<'_> {
        Box::new(self.pieces.iter().map(|piece| self.file.read(piece.clone())))
    }
}

/// Has no name, so it goes away with the process.
#[derive(Default)]
pub(super) struct SpillFile(Option<Mutex<File>>);

impl SpillFile {
    pub fn is_used(&self) -> bool {
        self.0.is_some()
    }

    pub fn write(&mut self, columns: Vec<ArrayRef>) -> Result<Piece, ArrowError> {
        let mut file = lock(match &mut self.0 {
            Some(file) => file,
            none => none.insert(Mutex::new(tempfile::tempfile()?)),
        });
        let start = file.seek(SeekFrom::End(0))?;
        let batch = RecordBatch::try_from_iter(columns.into_iter().map(|values| ("", values)))?;
        let mut writer = StreamWriter::try_new(BufWriter::with_capacity(64 << 10, &mut *file), batch.schema_ref())?;
        writer.write(&batch)?;
        writer.finish()?;
        Ok(Piece::Spilled(start))
    }

    pub fn read(&self, piece: Piece) -> Result<Vec<ArrayRef>> {
        let read = |start| {
            let mut file = lock(self.0.as_ref().expect("made by the first write"));
            file.seek(SeekFrom::Start(start))?;
            let batch = StreamReader::try_new(BufReader::new(&mut *file), None)?.next();
            batch.unwrap_or_else(|| Err(ArrowError::IpcError("the file is cut short".to_owned())))
        };
        match piece {
            Piece::Held(columns) => Ok(columns),
            Piece::Spilled(start) => Ok(read(start).or_failed(SPILLING)?.into_parts().1),
        }
    }
}
