//! Sorts rows into numbered buckets, in a temporary file once they outgrow their memory.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, SeekFrom};

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::interleave;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use lakeferry_common::{Context, Result};

const DOING: &str = "setting rows aside in a temporary file (TMPDIR says where)";
const MAX_PIECE_ROWS: usize = 8192;
/// What sorting takes for each row: its bucket and its place.
const SORTING_BYTES: usize = size_of::<u32>() + size_of::<(usize, usize)>();

/// Rows keep their order within a bucket.
pub struct Buckets {
    memory: usize,
    /// Rows that are not sorted yet, and the bucket of each.
    unsorted: Vec<(Vec<ArrayRef>, Vec<u32>)>,
    unsorted_bytes: usize,
    pieces: Vec<Vec<Piece>>,
    /// Has no name, so it goes away with the process.
    file: Option<File>,
}

enum Piece {
    Held(Vec<ArrayRef>),
    /// Where it starts in the file.
    Spilled(u64),
}

impl Buckets {
    pub fn new(memory: usize) -> Self {
        Self { memory, unsorted: Vec::new(), unsorted_bytes: 0, pieces: Vec::new(), file: None }
    }

    /// `buckets` has one number for each row.
    pub fn push(&mut self, columns: Vec<ArrayRef>, buckets: Vec<u32>) -> Result<()> {
        self.unsorted_bytes += bytes_of(&columns) + buckets.len() * SORTING_BYTES;
        self.unsorted.push((columns, buckets));
        // Sorting makes a copy.
        if self.unsorted_bytes > self.memory / 2 { self.sort(true).or_failed(DOING) } else { Ok(()) }
    }

    /// Takes all the rows out of one bucket.
    pub fn take(&mut self, bucket: usize) -> Result<impl Iterator<Item = Result<Vec<ArrayRef>>>> {
        self.sort(self.file.is_some()).or_failed(DOING)?;
        let pieces = self.pieces.get_mut(bucket).map(std::mem::take).unwrap_or_default();
        let file = self.file.as_ref();
        Ok(pieces.into_iter().map(move |piece| match piece {
            Piece::Held(columns) => Ok(columns),
            Piece::Spilled(start) => read(file.expect("made by the first spill"), start).or_failed(DOING),
        }))
    }

    fn sort(&mut self, spill: bool) -> Result<(), ArrowError> {
        let unsorted = std::mem::take(&mut self.unsorted);
        self.unsorted_bytes = 0;
        if unsorted.iter().all(|(_, buckets)| buckets.iter().all(|bucket| *bucket == 0)) {
            return unsorted.into_iter().try_for_each(|(rows, _)| self.keep(0, rows, spill));
        }
        let mut places: Vec<Vec<(usize, usize)>> = Vec::new();
        for (batch, (_, buckets)) in unsorted.iter().enumerate() {
            for (row, bucket) in buckets.iter().map(|bucket| *bucket as usize).enumerate() {
                places.resize_with(places.len().max(bucket + 1), Vec::new);
                places[bucket].push((batch, row));
            }
        }

        let column = |place: usize| unsorted.iter().map(|(columns, _)| columns[place].as_ref()).collect();
        let columns: Vec<Vec<&dyn Array>> = (0..unsorted[0].0.len()).map(column).collect();
        // As large as the batches were, which their maker bounded by bytes.
        let piece_rows = (places.iter().map(Vec::len).sum::<usize>() / unsorted.len()).clamp(1, MAX_PIECE_ROWS);
        for (bucket, places) in places.iter().enumerate() {
            for places in places.chunks(piece_rows) {
                let rows = columns.iter().map(|column| interleave(column, places)).collect::<Result<_, _>>()?;
                self.keep(bucket, rows, spill)?;
            }
        }
        Ok(())
    }

    fn keep(&mut self, bucket: usize, rows: Vec<ArrayRef>, spill: bool) -> Result<(), ArrowError> {
        let piece = if spill { Piece::Spilled(self.spill(rows)?) } else { Piece::Held(rows) };
        self.pieces.resize_with(self.pieces.len().max(bucket + 1), Vec::new);
        self.pieces[bucket].push(piece);
        Ok(())
    }

    fn spill(&mut self, columns: Vec<ArrayRef>) -> Result<u64, ArrowError> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        let start = file.seek(SeekFrom::End(0))?;
        let batch = RecordBatch::try_from_iter(columns.into_iter().map(|values| ("", values)))?;
        let mut writer = StreamWriter::try_new(BufWriter::new(file), batch.schema_ref())?;
        writer.write(&batch)?;
        writer.finish()?;
        Ok(start)
    }
}

fn read(mut file: &File, start: u64) -> Result<Vec<ArrayRef>, ArrowError> {
    file.seek(SeekFrom::Start(start))?;
    let batch = StreamReader::try_new(BufReader::new(file), None)?.next();
    Ok(batch.unwrap_or_else(|| Err(ArrowError::IpcError("the file is cut short".to_owned())))?.into_parts().1)
}

/// Arrays that were read from one message share its buffer, so each counts only for its own part.
pub fn bytes_of(columns: &[ArrayRef]) -> usize {
    let bytes = |values: &ArrayRef| values.to_data().get_slice_memory_size().unwrap_or(values.get_array_memory_size());
    columns.iter().map(bytes).sum()
}
