//! The Parquet files in which a table's rows wait. Their columns are named by place, so any name can be loaded.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use lakeferry_common::ids::{BatchId, BatchNumber, RunId};
use lakeferry_common::json::Opaque;
use lakeferry_common::target::{ColumnIndex, Named, Stage, StagedFile};
use lakeferry_common::{Context, Result};
use lakeferry_storage::{Entry, Folder, ParquetWriter, WrittenFile};

/// What a gate's writer may hold.
const GATE_BYTES: usize = 1 << 20;

/// One table's folder, and the batch that new files are for.
#[derive(Clone)]
pub struct Staging {
    pub folder: Folder,
    pub batch: BatchNumber,
    pub run: RunId,
}

/// Files with the same columns.
#[derive(Clone, Default)]
pub struct Files {
    pub names: Vec<String>,
    pub rows: u64,
    pub with_nulls: BTreeSet<ColumnIndex>,
}

pub struct FileStage {
    writer: ParquetWriter,
    /// Of the batches' columns, if they are not the table's first.
    places: Option<Vec<ColumnIndex>>,
    with_nulls: BTreeSet<ColumnIndex>,
}

impl Staging {
    pub fn open(&self, memory: usize) -> FileStage {
        let (batch, run) = (self.batch, self.run);
        let name = move || format!("{batch}-{run}-{}.parquet", BatchId::random());
        let writer = ParquetWriter::new(self.folder.clone(), memory, name);
        FileStage { writer, places: None, with_nulls: BTreeSet::new() }
    }

    pub fn named(&self, named: Named<'_>, memory: usize) -> Result<Files> {
        let mut stage = FileStage { places: Some(named.columns.to_vec()), ..self.open(memory) };
        named.values.batches().try_for_each(|columns| stage.push(&columns?))?;
        stage.into_files()
    }

    /// A file of one row that a statement reads, so that deleting it stops that statement. It also
    /// carries the `values` that the statement needs, each as an array of one.
    pub fn gate(&self, values: Vec<ArrayRef>) -> Result<String> {
        let mut stage = self.open(GATE_BYTES);
        stage.push(&[values, vec![Arc::new(BooleanArray::from(vec![true]))]].concat())?;
        Ok(stage.into_files()?.names.remove(0))
    }
}

impl FileStage {
    pub fn push(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let place = |index: usize| self.places.as_ref().map_or(index, |places| places[index]);
        let columns: Vec<_> = columns.iter().enumerate().map(|(index, values)| (place(index), values)).collect();
        self.with_nulls.extend(columns.iter().filter(|(_, values)| values.null_count() > 0).map(|(place, _)| place));
        let named = columns.into_iter().map(|(place, values)| (format!("c{place}"), values.clone(), true));
        self.writer.write(&RecordBatch::try_from_iter_with_nullable(named).or_failed("building a batch")?)
    }

    pub fn into_files(self) -> Result<Files> {
        Files::of(&Box::new(self).finish()?)
    }
}

impl Stage for FileStage {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.push(batch.columns())
    }

    fn finish(self: Box<Self>) -> Result<Vec<StagedFile>> {
        let detail = Opaque::new(&self.with_nulls);
        let staged = |WrittenFile { name, bytes, footer }| {
            let rows = footer.file_metadata().num_rows().unsigned_abs();
            StagedFile { name, rows, bytes, detail: detail.clone() }
        };
        Ok(self.writer.finish()?.into_iter().map(staged).collect())
    }
}

impl Files {
    pub fn of(staged: &[StagedFile]) -> Result<Self> {
        let mut files = Self::default();
        for file in staged {
            files.names.push(file.name.clone());
            files.rows += file.rows;
            files.with_nulls.extend(file.detail.get::<Vec<ColumnIndex>>()?);
        }
        Ok(files)
    }
}

pub fn delete<'a>(folder: &Folder, names: impl IntoIterator<Item = &'a String>) -> Result<()> {
    folder.delete(names.into_iter().map(Entry::named))
}

/// The batch and the run that a file was staged for.
pub fn origin(name: &str) -> Option<(BatchNumber, RunId)> {
    let mut parts = name.strip_suffix(".parquet")?.split('-');
    Some((BatchNumber(parts.next()?.parse().ok()?), RunId(u64::from_str_radix(parts.next()?, 16).ok()?)))
}
