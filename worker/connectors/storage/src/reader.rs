//! Reads a stored Parquet file, holding only a window of each column that is asked for.

use std::io::Cursor;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use lakeferry_common::{Context, Error, Result};
use object_store::path::Path;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};
use parquet::file::reader::{ChunkReader, Length};
use url::Position;

use crate::{Folder, block_on, local};

/// One request for this much gets most footers, and the whole of a small file.
const TAIL_BYTES: u64 = 64 << 10;
/// More than any page's header.
const HEADER_BYTES: u64 = 32 << 10;
const WINDOW_BYTES: Range<usize> = 64 << 10..8 << 20;
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_BATCH_ROWS: usize = 8192;
/// What a value takes in Arrow at most, apart from the bytes of text.
const VALUE_BYTES: i64 = 16;

pub struct ParquetReader {
    object: Object,
    metadata: ArrowReaderMetadata,
}

#[derive(Clone)]
struct Object {
    folder: Folder,
    path: Path,
    bytes: u64,
    tail: Window,
}

#[derive(Clone, Default)]
struct Window {
    start: u64,
    contents: Bytes,
}

impl Window {
    /// All that it holds from the start of `range`, if that covers the range.
    fn from(&self, range: &Range<u64>) -> Option<Bytes> {
        let covers = self.start <= range.start && range.end <= self.start + self.contents.len() as u64;
        covers.then(|| self.contents.slice((range.start - self.start) as usize..))
    }
}

impl Object {
    fn fetch(&self, ranges: &[Range<u64>]) -> Result<Vec<Window>> {
        let held: Option<Vec<_>> = ranges.iter().map(|range| self.tail.from(range)).collect();
        let contents = match (held, self.folder.on_disk(&self.path)) {
            (Some(held), _) => held,
            (None, Some(file)) => local::read_ranges(&file, ranges)
                .map_err(|error| self.folder.fault(&format!("reading {} from", file.display()), &error))?,
            (None, None) => block_on(self.folder.client().get_ranges(&self.path, ranges))
                .map_err(|error| self.folder.fault("reading from", &error))?,
        };
        Ok(ranges.iter().zip(contents).map(|(range, contents)| Window { start: range.start, contents }).collect())
    }

    fn fetch_one(&self, range: Range<u64>) -> Result<Window> {
        Ok(self.fetch(&[range])?.pop().unwrap_or_default())
    }
}

impl ParquetReader {
    /// Reads the footer of the file of `bytes` bytes at `link`: a URL in the folder's bucket,
    /// relative to the folder or absolute.
    pub fn open(folder: &Folder, link: &str, bytes: u64) -> Result<Self> {
        let doing = format!("reading a Parquet footer in {folder}");
        let url = folder.url().join(link).or_failed(&doing)?;
        let bucket = Position::BeforeUsername..Position::BeforePath;
        if url[bucket.clone()] != folder.url()[bucket] {
            return Err(Error::failed("the file is in another bucket").context(doing));
        }
        let path = Path::from_url_path(url.path()).or_failed(&doing)?;
        let mut object = Object { folder: folder.clone(), path, bytes, tail: Window::default() };
        object.tail = object.fetch_one(bytes.saturating_sub(TAIL_BYTES)..bytes)?;

        let decoder = ParquetMetaDataPushDecoder::try_new(bytes).or_failed(&doing)?;
        let mut decoder = decoder.with_page_index_policy(PageIndexPolicy::Skip);
        loop {
            match decoder.try_decode().or_failed(&doing)? {
                DecodeResult::Data(footer) => {
                    return Ok(Self { object, metadata: describe(footer).or_failed(&doing)? });
                }
                DecodeResult::NeedsData(ranges) => {
                    for (range, window) in ranges.iter().zip(object.fetch(&ranges)?) {
                        let length = window.contents.len().min((range.end - range.start) as usize);
                        decoder.push_range(range.clone(), window.contents.slice(..length)).or_failed(&doing)?;
                    }
                }
                DecodeResult::Finished => return Err(Error::failed("the file has none").context(doing)),
            }
        }
    }

    pub fn footer(&self) -> &ParquetMetaData {
        self.metadata.metadata()
    }

    /// Follows from the Parquet types alone, whatever Arrow schema the writer left in the file.
    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    /// Reads some of the schema's `columns`, which come in the file's order. Holds about `memory`
    /// bytes, apart from a page of each column.
    pub fn read(
        &self,
        row_group: usize,
        columns: &[usize],
        selection: Option<RowSelection>,
        memory: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), columns.iter().copied());
        let group = self.footer().row_group(row_group);
        let chunks = group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
        let chunks: Vec<_> = chunks.map(|(_, chunk)| chunk).collect();
        let row_bytes = chunks.iter().map(|chunk| decoded_bytes(chunk)).sum::<i64>() / group.num_rows().max(1);
        let batch_rows = ((memory / 8).min(MAX_BATCH_BYTES) / row_bytes.max(1) as usize).clamp(1, MAX_BATCH_ROWS);

        let windows = Windows::new(self.object.clone(), &chunks, memory / 2)?;
        let (failure, doing) = (windows.failure.clone(), format!("reading a Parquet file in {}", self.object.folder));
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(windows, self.metadata.clone())
            .with_row_groups(vec![row_group])
            .with_projection(mask)
            .with_batch_size(batch_rows);
        if let Some(selection) = selection {
            builder = builder.with_row_selection(selection);
        }
        let batches = builder.build().or_failed(&doing)?;
        Ok(batches.map(move |batch| batch.or_failed(&doing).map_err(|error| failure.get().cloned().unwrap_or(error))))
    }
}

fn decoded_bytes(chunk: &ColumnChunkMetaData) -> i64 {
    chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size()) + chunk.num_values() * VALUE_BYTES
}

fn describe(footer: ParquetMetaData) -> Result<ArrowReaderMetadata, ParquetError> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let plain = ArrowReaderMetadata::try_new(Arc::new(footer), options.clone())?;
    let mut leaves = plain.parquet_schema().columns().iter().map(|leaf| leaf.physical_type());
    if !leaves.clone().any(|leaf| leaf == PhysicalType::INT96) {
        return Ok(plain);
    }
    let fields: Vec<_> = plain.schema().fields().iter().map(|field| int96_in_micros(field, &mut leaves)).collect();
    ArrowReaderMetadata::try_new(plain.metadata().clone(), options.with_schema(Arc::new(Schema::new(fields))))
}

/// In nanoseconds, the library's default, Spark's timestamps wrap around outside the years 1677 to 2262.
fn int96_in_micros(field: &FieldRef, leaves: &mut impl Iterator<Item = PhysicalType>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|it| int96_in_micros(it, leaves)).collect()),
        DataType::List(element) => DataType::List(int96_in_micros(element, leaves)),
        DataType::Map(entries, sorted) => DataType::Map(int96_in_micros(entries, leaves), *sorted),
        _ if leaves.next() == Some(PhysicalType::INT96) => DataType::Timestamp(TimeUnit::Microsecond, None),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// A window on each column chunk, which moves on as the decoder does.
struct Windows {
    object: Object,
    chunks: Vec<(Range<u64>, Mutex<Window>)>,
    window_bytes: u64,
    /// Why a read failed. The decoder's own error loses the kind.
    failure: Arc<OnceLock<Error>>,
}

impl Windows {
    fn new(object: Object, chunks: &[&ColumnChunkMetaData], memory: usize) -> Result<Self> {
        let window_bytes = (memory / chunks.len().max(1)).clamp(WINDOW_BYTES.start, WINDOW_BYTES.end) as u64;
        let spans = chunks.iter().map(|chunk| chunk.byte_range()).map(|(start, length)| start..start + length);
        let first: Vec<_> = spans.clone().map(|span| span.start..span.end.min(span.start + window_bytes)).collect();
        let chunks = spans.zip(object.fetch(&first)?.into_iter().map(Mutex::new)).collect();
        Ok(Self { object, chunks, window_bytes, failure: Arc::default() })
    }

    /// The bytes from `start` on: at least `length` of them, unless their chunk ends first.
    fn bytes_from(&self, start: u64, length: u64) -> Result<Bytes, ParquetError> {
        let (span, window) = (self.chunks.iter().find(|(span, _)| span.contains(&start)))
            .ok_or_else(|| ParquetError::General("a page lies outside its column".to_owned()))?;
        let mut window = lakeferry_common::lock(window);
        if let Some(held) = window.from(&(start..span.end.min(start + length))) {
            return Ok(held);
        }
        *window = Window::default();
        *window = (self.object.fetch_one(start..span.end.min(start + self.window_bytes.max(length + HEADER_BYTES))))
            .map_err(|error| ParquetError::General(self.failure.get_or_init(|| error).to_string()))?;
        Ok(window.contents.clone())
    }
}

impl Length for Windows {
    fn len(&self) -> u64 {
        self.object.bytes
    }
}

impl ChunkReader for Windows {
    type T = Cursor<Bytes>;

    /// The decoder asks for a stream only to read a page's header.
    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.bytes_from(start, HEADER_BYTES).map(Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if length == 0 {
            return Ok(Bytes::new());
        }
        let bytes = self.bytes_from(start, length as u64)?;
        if bytes.len() < length {
            return Err(ParquetError::EOF("a page runs past the end of its column".to_owned()));
        }
        Ok(bytes.slice(..length))
    }
}
