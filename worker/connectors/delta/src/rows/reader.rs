//! Reads the rows of one data file. A row's position counts from the start of the file, deleted rows included.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, new_null_array};
use lakeferry_common::batches::bytes_of;
use lakeferry_common::batches::repeat;
use lakeferry_common::widen::widen;
use lakeferry_common::{Context, Error, Result};
use lakeferry_storage::{Folder, ParquetReader};
use parquet::arrow::arrow_reader::RowSelection;
use roaring::RoaringTreemap;

use super::conform::{conform, find};
use super::{Bounds, Shape, partition, vectors};
use crate::live_file::LiveFile;

pub struct FileReader<'a> {
    shape: &'a Shape,
    parquet: ParquetReader,
    /// For each of the shape's columns.
    origins: Vec<Origin>,
    /// The positions of each row group.
    spans: Vec<Range<u64>>,
    deleted: Arc<RoaringTreemap>,
    memory: usize,
}

enum Origin {
    /// The place among the file's columns.
    Stored(usize),
    /// One value, as an array, such as that of a partition.
    Constant(ArrayRef),
    /// The column was added after the file was written.
    Absent,
}

impl<'a> FileReader<'a> {
    /// Each read holds about `memory` bytes.
    pub fn open(folder: &Folder, shape: &'a Shape, file: &LiveFile, memory: usize) -> Result<Self> {
        let parquet = ParquetReader::open(folder, &file.path, file.size)?;
        let origin = |place: usize| {
            let column = &shape.columns[place];
            if let Some(value) = &column.constant {
                return Ok(Origin::Constant(value.clone()));
            } else if shape.partition_by.contains(&place) {
                return partition::value(column, &file.partition_values).map(Origin::Constant);
            }
            Ok(find(parquet.schema().fields(), &column.field, shape.by_id).map_or(Origin::Absent, Origin::Stored))
        };
        let origins = (0..shape.columns.len()).map(origin).collect::<Result<_>>()?;

        let (mut spans, mut stored) = (Vec::new(), 0);
        for group in parquet.footer().row_groups() {
            spans.push(stored..stored + group.num_rows() as u64);
            stored += group.num_rows() as u64;
        }
        let deleted = vectors::read(folder, file)?;
        if deleted.max().is_some_and(|last| last >= stored) || stored - deleted.len() != file.rows {
            return Err(Error::failed(format!(
                "a file of the Delta table {folder} does not hold the {} rows that its log counts",
                file.rows
            )));
        }
        Ok(Self { shape, parquet, origins, spans, deleted, memory })
    }

    /// The positions in each row group.
    pub fn row_groups(&self) -> &[Range<u64>] {
        &self.spans
    }

    /// The positions in the file's deletion vector.
    pub fn deleted(&self) -> &RoaringTreemap {
        &self.deleted
    }

    /// The positions of the rows that count.
    pub fn live(&self) -> RoaringTreemap {
        let mut live = RoaringTreemap::new();
        live.insert_range(0..self.spans.last().map_or(0, |last| last.end));
        live - self.deleted()
    }

    /// Those of one row group.
    pub fn live_in(&self, row_group: usize) -> RoaringTreemap {
        let mut live = RoaringTreemap::new();
        live.insert_range(self.spans[row_group].clone());
        live - self.deleted()
    }

    pub fn bounds(&self, row_group: usize, place: usize) -> Bounds {
        let column = &self.shape.columns[place];
        match &self.origins[place] {
            Origin::Stored(stored) => Bounds::in_row_group(column, &self.parquet, row_group, *stored),
            Origin::Constant(value) => Bounds::exactly(column, value.clone()),
            Origin::Absent => Bounds { has_only_null: true, ..Bounds::default() },
        }
    }

    /// The shape's `columns` of the rows at `positions`, in order.
    pub fn rows(&self, columns: &[usize], positions: &RoaringTreemap) -> impl Iterator<Item = Result<Vec<ArrayRef>>> {
        self.spans.iter().enumerate().flat_map(move |(row_group, span)| {
            let before = |position: u64| position.checked_sub(1).map_or(0, |last| positions.rank(last));
            let selection = match before(span.end) - before(span.start) {
                0 => return None.into_iter().flatten(),
                count if count == span.end - span.start => None,
                _ => Some(selection(span, positions)),
            };
            Some(self.read(row_group, columns, selection)).into_iter().flatten()
        })
    }

    /// The shape's `columns` of every row of one row group, deleted or not.
    pub fn stored_rows(&self, row_group: usize, columns: &[usize]) -> impl Iterator<Item = Result<Vec<ArrayRef>>> {
        self.read(row_group, columns, None)
    }

    fn read(
        &self,
        row_group: usize,
        columns: &[usize],
        selection: Option<RowSelection>,
    ) -> impl Iterator<Item = Result<Vec<ArrayRef>>> {
        let mut stored: Vec<_> = columns.iter().filter_map(|column| self.stored_at(*column)).collect();
        stored.sort_unstable();
        stored.dedup();
        let (batches, failure) = match self.parquet.read(row_group, &stored, selection, self.memory) {
            Ok(batches) => (Some(batches), None),
            Err(error) => (None, Some(Err(error))),
        };
        // A batch is sized by what the file holds, and a long constant would multiply that.
        let constants = columns.iter().filter_map(|column| self.shape.columns[*column].constant.clone());
        let most_rows = self.memory.checked_div(2 * bytes_of(&Vec::from_iter(constants))).unwrap_or(usize::MAX).max(1);
        let pieces = move |batch: Result<RecordBatch>| match batch {
            Ok(batch) => {
                let piece = |start| Ok(batch.slice(start, most_rows.min(batch.num_rows() - start)));
                Vec::from_iter((0..batch.num_rows()).step_by(most_rows).map(piece))
            }
            Err(error) => vec![Err(error)],
        };
        batches.into_iter().flatten().chain(failure).flat_map(pieces).map(move |batch| {
            let batch = batch?;
            columns.iter().map(|column| self.values(*column, &batch, &stored)).collect()
        })
    }

    fn stored_at(&self, column: usize) -> Option<usize> {
        if let Origin::Stored(place) = self.origins[column] { Some(place) } else { None }
    }

    /// `batch` has the file's columns at the places `stored`.
    fn values(&self, place: usize, batch: &RecordBatch, stored: &[usize]) -> Result<ArrayRef> {
        let column = &self.shape.columns[place];
        let data_type = column.field.data_type();
        let values = match &self.origins[place] {
            Origin::Stored(at) => {
                conform(batch.column(stored.partition_point(|it| it < at)), data_type, self.shape.by_id)
            }
            Origin::Constant(value) => repeat(value, batch.num_rows()),
            Origin::Absent => Ok(new_null_array(data_type, batch.num_rows())),
        };
        let values = values.or_failed(format_args!("reading the Delta table's column '{}'", column.name))?;
        if let Some(wider) = &column.widened_to { widen(&values, wider) } else { Ok(values) }
    }
}

fn selection(span: &Range<u64>, positions: &RoaringTreemap) -> RowSelection {
    let rows = (span.end - span.start) as usize;
    let mut chosen = BooleanBufferBuilder::new(rows);
    chosen.append_n(rows, false);
    let mut positions = positions.iter();
    positions.advance_to(span.start);
    for position in positions.take_while(|position| *position < span.end) {
        chosen.set_bit((position - span.start) as usize, true);
    }
    RowSelection::from_filters(&[BooleanArray::new(chosen.finish(), None)])
}
