//! Writes rows into new data files, each of one partition, with their statistics.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::{filter, not};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};
use lakeferry_common::batches::Buckets;
use lakeferry_common::{Context, Result};
use lakeferry_storage::{Folder, ParquetWriter, WrittenFile};

use super::{Shape, partition, statistics};
use crate::actions::PartitionValues;
use crate::live_file::LiveFile;

const SPLITTING: &str = "sorting rows into partitions";

/// Has one file open at a time: the first partition's rows go straight into it, and the others
/// wait for their turn. So each partition gets as few files as can be, however the rows are mixed.
pub struct RowWriter {
    folder: Folder,
    shape: Shape,
    /// The places of the columns that files hold, and the files' schema.
    stored: Vec<usize>,
    schema: SchemaRef,
    memory: usize,
    next_name: Arc<dyn Fn() -> String + Send + Sync>,
    /// In the order in which they first came.
    partitions: Vec<PartitionValues>,
    numbers: HashMap<Box<[u8]>, u32>,
    /// All rows are in the first partition.
    is_unmixed: bool,
    first: Option<ParquetWriter>,
    waiting: Buckets,
    files: Vec<LiveFile>,
}

impl RowWriter {
    /// Holds about `memory` bytes. `next_name` never repeats itself, and needs no escaping in a URL.
    pub fn new(
        folder: Folder,
        shape: Shape,
        memory: usize,
        next_name: impl Fn() -> String + Send + Sync + 'static,
    ) -> Self {
        let is_stored = |place: &usize| {
            (shape.stores_partition_columns || !shape.partition_by.contains(place))
                && *shape.columns[*place].field.data_type() != DataType::Null
        };
        let stored: Vec<_> = shape.all_columns().into_iter().filter(is_stored).collect();
        let fields: Vec<_> = stored.iter().map(|place| shape.columns[*place].field.clone()).collect();
        let is_unmixed = shape.partition_by.is_empty();
        let memory = if is_unmixed { memory } else { memory / 2 };
        Self {
            folder,
            shape,
            stored,
            schema: Arc::new(Schema::new(fields)),
            memory,
            next_name: Arc::new(next_name),
            partitions: Vec::from_iter(is_unmixed.then(PartitionValues::new)),
            is_unmixed,
            numbers: HashMap::new(),
            first: None,
            waiting: Buckets::new(memory),
            files: Vec::new(),
        }
    }

    /// For rows that all come from one partition. It keeps its text, which matters for a timestamp
    /// without a zone: Spark reads that in its session's.
    pub fn in_partition(self, values: PartitionValues) -> Self {
        Self { partitions: vec![values], is_unmixed: true, ..self }
    }

    /// Takes all of the shape's columns. Blocks while storage is behind.
    pub fn write(&mut self, columns: &[ArrayRef]) -> Result<()> {
        if columns.first().is_none_or(|values| values.is_empty()) {
            return Ok(());
        }
        let mut numbers = self.number_partitions(columns)?;
        let mut stored: Vec<_> = self.stored.iter().map(|place| columns[*place].clone()).collect();
        if numbers.iter().any(|number| *number != 0) {
            let (first, others) = split(&stored, &numbers).or_failed(SPLITTING)?;
            numbers.retain(|number| *number != 0);
            self.waiting.push(others, numbers)?;
            stored = first;
        }
        let mut writer = self.first.take().unwrap_or_else(|| self.begin(0));
        writer.write(&batch(&self.schema, stored)?)?;
        self.keep(writer.take_ended(), 0);
        self.first = Some(writer);
        Ok(())
    }

    /// Returns once the files are durable. No rows give no files.
    pub fn finish(mut self) -> Result<Vec<LiveFile>> {
        let mut waiting = std::mem::replace(&mut self.waiting, Buckets::new(0));
        for number in Buckets::order(self.partitions.len()) {
            let mut writer = self.first.take().unwrap_or_else(|| self.begin(number));
            for columns in waiting.take(number)? {
                writer.write(&batch(&self.schema, columns?)?)?;
                self.keep(writer.take_ended(), number);
            }
            self.keep(writer.finish()?, number);
        }
        Ok(self.files)
    }

    /// The partition of each row, or nothing if there is only one.
    fn number_partitions(&mut self, columns: &[ArrayRef]) -> Result<Vec<u32>> {
        if self.is_unmixed {
            return Ok(Vec::new());
        }
        let values: Vec<_> = self.shape.partition_by.iter().map(|place| columns[*place].clone()).collect();
        let fields = values.iter().map(|values| SortField::new(values.data_type().clone())).collect();
        let keys = RowConverter::new(fields).and_then(|it| it.convert_columns(&values)).or_failed(SPLITTING)?;
        let mut numbers: Vec<u32> = Vec::with_capacity(keys.num_rows());
        for (row, key) in keys.iter().enumerate() {
            let repeated = numbers.last().filter(|_| key == keys.row(row - 1));
            numbers.push(match repeated.or_else(|| self.numbers.get(key.data())) {
                Some(number) => *number,
                None => {
                    self.partitions.push(partition::of_row(&self.shape, columns, row)?);
                    *self.numbers.entry(key.data().into()).or_insert(self.partitions.len() as u32 - 1)
                }
            });
        }
        Ok(numbers)
    }

    fn begin(&self, number: usize) -> ParquetWriter {
        let (folder, next_name) = (partition::folder(&self.shape, &self.partitions[number]), self.next_name.clone());
        ParquetWriter::new(self.folder.clone(), self.memory, move || format!("{folder}{}", next_name()))
    }

    /// Keeps each file's statistics and drops its footer, which for a wide table is large.
    fn keep(&mut self, files: Vec<WrittenFile>, number: usize) {
        for WrittenFile { name, bytes, footer } in files {
            let statistics = statistics::of_file(&footer, &self.shape, &self.stored);
            let rows = footer.file_metadata().num_rows() as u64;
            self.files.push(LiveFile::new(name, bytes, rows, self.partitions[number].clone(), statistics));
        }
    }
}

fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    RecordBatch::try_new(schema.clone(), columns).or_failed("writing rows that differ from the table")
}

/// The rows of the first partition, and all the others.
fn split(columns: &[ArrayRef], numbers: &[u32]) -> Result<(Vec<ArrayRef>, Vec<ArrayRef>), ArrowError> {
    let is_first: BooleanArray = numbers.iter().map(|number| *number == 0).collect();
    let those = |chosen: &BooleanArray| columns.iter().map(|values| filter(values, chosen)).collect::<Result<_, _>>();
    Ok((those(&is_first)?, those(&not(&is_first)?)?))
}
