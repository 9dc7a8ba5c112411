//! Encodes one Parquet file into an [`Upload`], a row group at a time.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::FieldRef;
use lakeferry_common::{Context, Error, Result};
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::SerializedFileWriter;

use crate::sink::Sink;
use crate::upload::Upload;
use crate::{encoding, repeats};

const MAX_ROW_GROUP_ROWS: usize = 1 << 20;
const MAX_ROW_GROUP_BYTES: usize = 128 << 20;
const ENCODING: &str = "encoding Parquet";

pub struct ParquetFile {
    file: SerializedFileWriter<Sink>,
    factory: ArrowRowGroupWriterFactory,
    /// The open row group's columns, or none.
    columns: Vec<ArrowColumnWriter>,
    /// For each column: whether every batch so far had only a few distinct values.
    repetitive: Vec<bool>,
    row_group_rows: usize,
    row_group_memory: usize,
}

impl ParquetFile {
    /// Takes the schema and the encodings from `sample`. A row group ends when it fills `row_group_memory`.
    pub fn new(upload: Upload, sample: &RecordBatch, row_group_memory: usize) -> Result<Self> {
        let schema = ArrowSchemaConverter::new().convert(sample.schema_ref()).or_failed(ENCODING)?;
        let properties = Arc::new(encoding::properties(&schema, sample));
        let has_dictionary = |field: &FieldRef| properties.dictionary_enabled(&field.name().as_str().into());
        let repetitive = sample.schema_ref().fields().iter().map(has_dictionary).collect();
        let file =
            SerializedFileWriter::new(Sink::new(upload), schema.root_schema_ptr(), properties).or_failed(ENCODING)?;
        Ok(Self {
            factory: ArrowRowGroupWriterFactory::try_new(&file, sample.schema()).or_failed(ENCODING)?,
            file,
            columns: Vec::new(),
            repetitive,
            row_group_rows: 0,
            row_group_memory: row_group_memory.min(MAX_ROW_GROUP_BYTES),
        })
    }

    /// The bytes of the row groups that have ended.
    pub fn bytes_written(&self) -> usize {
        self.file.bytes_written()
    }

    /// How many have ended.
    pub fn row_groups(&self) -> usize {
        self.file.flushed_row_groups().len()
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.encode(batch).map_err(|error| self.explain(error))
    }

    /// Returns the footer once the file is durable.
    pub fn finish(&mut self) -> Result<ParquetMetaData> {
        self.end_row_group().map_err(|error| self.explain(error))?;
        self.file.inner_mut().hold_footer();
        let footer = self.file.finish().map_err(|error| self.explain(error))?;
        self.file.inner_mut().finish(footer.file_metadata().schema_descr().num_columns())?;
        Ok(footer)
    }

    fn encode(&mut self, batch: &RecordBatch) -> Result<(), ParquetError> {
        if self.columns.is_empty() {
            self.columns = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        }
        let mut writers = self.columns.iter_mut();
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        for ((field, values), repetitive) in columns.zip(&mut self.repetitive) {
            let dictionary = values.as_string_opt().filter(|_| *repetitive).and_then(repeats::as_dictionary);
            *repetitive = dictionary.is_some();
            for (leaf, writer) in compute_leaves(field, dictionary.as_ref().unwrap_or(values))?.iter().zip(&mut writers)
            {
                writer.write(leaf)?;
            }
        }
        self.row_group_rows += batch.num_rows();

        let held: usize = self.columns.iter().map(ArrowColumnWriter::memory_size).sum();
        if held >= self.row_group_memory || self.row_group_rows >= MAX_ROW_GROUP_ROWS {
            self.end_row_group()?;
        }
        Ok(())
    }

    fn end_row_group(&mut self) -> Result<(), ParquetError> {
        if self.columns.is_empty() {
            return Ok(());
        }
        self.row_group_rows = 0;
        let mut row_group = self.file.next_row_group()?;
        for column in self.columns.drain(..) {
            let mut chunk = column.close()?;
            drop_bounds_if_nan(&mut chunk)?;
            chunk.append_to_row_group(&mut row_group)?;
        }
        row_group.close().map(drop)
    }

    fn explain(&self, error: ParquetError) -> Error {
        self.file.inner().failure().unwrap_or_else(|| Error::failed(error).context(ENCODING))
    }
}

/// Parquet's bounds leave NaN out, but SQL engines rank it above every number and would skip its rows.
fn drop_bounds_if_nan(chunk: &mut ArrowColumnChunk) -> Result<(), ParquetError> {
    let column = &mut chunk.close_mut().metadata;
    let Some(statistics) = column.statistics().filter(|statistics| statistics.nan_count_opt() > Some(0)) else {
        return Ok(());
    };
    let nulls = statistics.null_count_opt();
    let unbounded = match statistics {
        Statistics::Float(_) => Statistics::float(None, None, None, nulls, false),
        _ => Statistics::double(None, None, None, nulls, false),
    };
    *column = column.clone().into_builder().set_statistics(unbounded).build()?;
    Ok(())
}
