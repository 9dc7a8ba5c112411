//! Streams batches into Parquet files of a sensible size.

use arrow::array::RecordBatch;
use lakeferry_common::Result;
use parquet::file::metadata::ParquetMetaData;

use crate::parquet_file::ParquetFile;
use crate::upload::Upload;
use crate::{Entry, Folder};

/// A file ends with the row group that takes it past this size.
const FILE_BYTES: usize = 256 << 20;
/// What the footer holds in memory for each column of each row group, until the file ends.
const FOOTER_BYTES_PER_CHUNK: usize = 1000;
/// However little memory there is, a file of an ordinary table is not cut short for its footer.
const LEAST_FOOTER_BYTES: usize = 4 << 20;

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
    ended: Vec<WrittenFile>,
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
        let footer_bytes = file.row_groups() * batch.num_columns() * FOOTER_BYTES_PER_CHUNK;
        if file.bytes_written() >= self.file_bytes || footer_bytes >= self.memory.max(LEAST_FOOTER_BYTES) {
            self.end_file()?;
        }
        Ok(())
    }

    /// The files that have ended since the last call, so that their footers need not be kept.
    pub fn take_ended(&mut self) -> Vec<WrittenFile> {
        std::mem::take(&mut self.ended)
    }

    /// Gives the files not yet taken, once all are durable. No rows give no files.
    pub fn finish(mut self) -> Result<Vec<WrittenFile>> {
        self.end_file()?;
        self.names.clear();
        Ok(self.take_ended())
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
        if let Some((file, name)) = self.open.as_mut().zip(self.names.last()) {
            let footer = file.finish()?;
            self.ended.push(WrittenFile { name: name.clone(), bytes: file.bytes_written() as u64, footer });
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Decimal128Array, Float64Array, Int32Array, Int64Array, StringArray};
    use arrow::compute::concat_batches;
    use lakeferry_common::testing::seeded;
    use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
    use parquet::basic::ColumnOrder;
    use proptest::prelude::*;
    use tempfile::TempDir;
    use tokio::runtime::Runtime;

    use super::*;

    fn writer(directory: &TempDir, memory: usize, file_bytes: usize) -> ParquetWriter {
        let folder = Folder::open(directory.path().to_str().unwrap()).unwrap();
        let mut numbers = 0..;
        let mut writer = ParquetWriter::new(folder, memory, move || format!("{}.parquet", numbers.next().unwrap()));
        writer.file_bytes = file_bytes;
        writer
    }

    fn batch(values: &[Option<i64>]) -> RecordBatch {
        let each = || values.iter().copied();
        let columns: [(&str, ArrayRef); 5] = [
            ("big", Arc::new(Int64Array::from_iter(each()))),
            ("int", Arc::new(Int32Array::from_iter(each().map(|value| Some(value? as i32))))),
            ("a.b", Arc::new(StringArray::from_iter(each().map(|value| Some(value?.to_string()))))),
            ("float", Arc::new(Float64Array::from_iter(each().map(|value| Some(f64::from_bits(value? as u64)))))),
            ("decimal", Arc::new(Decimal128Array::from_iter(each().map(|value| Some(i128::from(value?)))))),
        ];
        RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true))).unwrap()
    }

    /// About 200 KB that do not compress.
    fn noise(seed: i64) -> RecordBatch {
        let scatter = |row: i64| Some((row * row).wrapping_mul(0x9E37_79B9_7F4A_7C15_u64 as i64));
        batch(&Vec::from_iter((seed * 4000..(seed + 1) * 4000).map(scatter)))
    }

    fn assert_holds(directory: &TempDir, files: &[WrittenFile], batches: &[RecordBatch]) {
        let mut read = Vec::new();
        for file in files {
            let stored = std::fs::File::open(directory.path().join(&file.name)).unwrap();
            assert_eq!(stored.metadata().unwrap().len(), file.bytes);
            let reader = ParquetRecordBatchReaderBuilder::try_new(stored).unwrap();
            let orders = reader.metadata().file_metadata().column_orders().unwrap();
            assert!(orders.iter().all(|order| matches!(order, ColumnOrder::TYPE_DEFINED_ORDER(_))));
            read.extend(reader.build().unwrap().map(Result::unwrap));
        }
        let schema = batch(&[]).schema();
        assert_eq!(concat_batches(&schema, &read).unwrap(), concat_batches(&schema, batches).unwrap());
        assert_eq!(directory.path().read_dir().unwrap().count(), files.len());
    }

    #[test]
    fn row_groups_follow_the_memory_and_files_roll() {
        let (runtime, directory) = (Runtime::new().unwrap(), TempDir::new().unwrap());
        let _context = runtime.enter();
        let batches = Vec::from_iter((0..40).map(noise));
        let mut writer = writer(&directory, 2 << 20, 3 << 20);
        batches.iter().for_each(|batch| writer.write(batch).unwrap());
        let files = writer.finish().unwrap();

        assert_holds(&directory, &files, &batches);
        assert!(files.len() > 1 && files.iter().all(|file| file.bytes < 4 << 20));
        let mut row_groups = files.iter().flat_map(|file| file.footer.row_groups());
        assert!(row_groups.all(|row_group| row_group.compressed_size() < 3 << 19));
        let folder = Folder::open(directory.path().to_str().unwrap()).unwrap();
        let readers = files.iter().map(|file| crate::ParquetReader::open(&folder, &file.name, file.bytes).unwrap());
        assert_eq!(readers.map(|reader| reader.footer().file_metadata().num_rows()).sum::<i64>(), 160_000);
    }

    #[test]
    fn a_dropped_writer_leaves_neither_ended_files_nor_the_open_one() {
        let (runtime, directory) = (Runtime::new().unwrap(), TempDir::new().unwrap());
        let _context = runtime.enter();
        let mut writer = writer(&directory, 0, 2 << 20);
        (0..19).for_each(|seed| writer.write(&noise(seed)).unwrap());
        assert!(directory.path().join("0.parquet").exists() && directory.path().join("1.parquet#1").exists());
        drop(writer);
        assert_holds(&directory, &[], &[]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..seeded() })]

        #[test]
        fn every_value_reads_back_whatever_encoding_the_first_batch_chose(
            values in prop::collection::vec(
                prop_oneof![
                    prop::collection::vec(any::<Option<i64>>(), 0..300),
                    prop::collection::vec(prop::option::of(-9..9_i64), 0..300),
                    prop::collection::vec(prop::sample::select(vec![Some(i64::MIN), Some(0), Some(i64::MAX)]), 0..300),
                ],
                0..5,
            ),
            memory in prop_oneof![Just(0), Just(1 << 24)],
        ) {
            let (runtime, directory) = (Runtime::new().unwrap(), TempDir::new().unwrap());
            let _context = runtime.enter();
            let batches = Vec::from_iter(values.iter().map(|values| batch(values)));
            let mut writer = writer(&directory, memory, 20_000);
            batches.iter().for_each(|batch| writer.write(batch).unwrap());
            assert_holds(&directory, &writer.finish().unwrap(), &batches);
        }
    }
}
