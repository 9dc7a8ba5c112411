//! Files that are read together, and sets of their rows.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use lakeferry_common::Result;
use lakeferry_common::target::Allowance;
use lakeferry_storage::Folder;
use roaring::{RoaringBitmap, RoaringTreemap};

use super::bounds::{Bounds, FileBounds};
use super::{FileReader, Shape};
use crate::live_file::LiveFile;
use crate::parallel;

/// Their footers and deletion vectors are held together.
const FILES_PER_THREAD: usize = 4;
/// Opening a file in a remote store is mostly waiting, so more are opened at once than there are cores.
const MAX_REMOTE_OPENS: usize = 16;
const BYTES_PER_OPEN: usize = 512 << 10;
/// Fewer rows than this are read sooner than a thread is started.
const ROWS_PER_THREAD: u64 = 50_000;
/// Roaring keeps this many in a plain array. Past that, its debug checks scan a bitmap for each one.
const MAX_RUN: usize = 4096;
const POSITION_BITS: u32 = 40;

/// A row of a [`FileSet`]: its file's number, and its position there.
#[derive(Clone, Copy)]
pub struct Address(pub u64);

impl Address {
    pub fn new(file: usize, position: u64) -> Self {
        Self((file as u64) << POSITION_BITS | position)
    }

    pub fn file(self) -> usize {
        (self.0 >> POSITION_BITS) as usize
    }

    fn position(self) -> u64 {
        self.0 & ((1 << POSITION_BITS) - 1)
    }
}

/// Rows of a [`FileSet`].
#[derive(Clone, Default)]
pub struct RowSet(BTreeMap<usize, RoaringTreemap>);

impl RowSet {
    pub fn insert(&mut self, row: Address) {
        self.0.entry(row.file()).or_default().insert(row.position());
    }

    /// Quick where the rows come in long rising runs.
    pub fn extend(&mut self, rows: &[Address]) {
        let runs = rows.chunk_by(|one, next| one.0 < next.0 && one.0 >> u32::BITS == next.0 >> u32::BITS);
        for run in runs.flat_map(|run| run.chunks(MAX_RUN)) {
            let low = RoaringBitmap::from_sorted_iter(run.iter().map(|row| row.0 as u32)).expect("a run rises");
            self.add(run[0].file(), &RoaringTreemap::from_bitmaps([((run[0].position() >> u32::BITS) as u32, low)]));
        }
    }

    pub fn add(&mut self, file: usize, positions: &RoaringTreemap) {
        if !positions.is_empty() {
            *self.0.entry(file).or_default() |= positions;
        }
    }

    pub fn union(&self, other: &Self) -> Self {
        let mut both = self.clone();
        other.by_file().for_each(|(file, positions)| both.add(file, positions));
        both
    }

    pub fn contains(&self, row: Address) -> bool {
        self.in_file(row.file()).is_some_and(|positions| positions.contains(row.position()))
    }

    /// `None` if the file has none of them.
    pub fn in_file(&self, file: usize) -> Option<&RoaringTreemap> {
        self.0.get(&file)
    }

    pub fn by_file(&self) -> impl Iterator<Item = (usize, &RoaringTreemap)> {
        self.0.iter().map(|(file, positions)| (*file, positions))
    }

    pub fn len(&self) -> u64 {
        self.0.values().map(RoaringTreemap::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Files are numbered by their place here.
#[derive(Clone, Copy)]
pub struct FileSet<'a> {
    pub folder: &'a Folder,
    pub shape: &'a Shape,
    pub files: &'a [LiveFile],
}

/// Takes rows, a batch at a time.
pub type Sink<'a> = &'a mut dyn FnMut(Vec<ArrayRef>) -> Result<()>;

impl<'a> FileSet<'a> {
    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    /// Hands on `columns` of the rows in `wanted`.
    pub fn read(&self, wanted: &RowSet, columns: &[usize], allowance: Allowance<'_>, sink: Sink<'_>) -> Result<()> {
        wanted
            .by_file()
            .try_for_each(|(file, wanted)| self.read_file(file, |_| wanted.clone(), columns, allowance, sink))
    }

    /// Hands on whole rows: those of one file that count and are not in `unwanted`.
    pub fn read_rest(&self, file: usize, unwanted: &RowSet, allowance: Allowance<'_>, sink: Sink<'_>) -> Result<()> {
        let rest = |reader: &FileReader| unwanted.in_file(file).into_iter().fold(reader.live(), |live, it| live - it);
        self.read_file(file, rest, &self.shape.all_columns(), allowance, sink)
    }

    fn read_file(
        &self,
        file: usize,
        choose: impl FnOnce(&FileReader) -> RoaringTreemap,
        columns: &[usize],
        allowance: Allowance<'_>,
        sink: Sink<'_>,
    ) -> Result<()> {
        let reader = FileReader::open(self.folder, self.shape, &self.files[file], allowance.memory)?;
        let positions = choose(&reader);
        reader.rows(columns, &positions).try_for_each(|rows| allowance.cancel.check().and(rows).and_then(&mut *sink))
    }

    /// Calls `visit` with the file's number, its reader and the row group, on several threads, for
    /// each row group whose bounds `may_match`.
    pub fn search(
        &self,
        allowance: Allowance<'_>,
        may_match: impl Fn(&dyn Fn(usize) -> Bounds) -> bool + Sync,
        visit: impl Fn(usize, &FileReader<'a>, usize) -> Result<()> + Sync,
    ) -> Result<()> {
        let by_log = |file: &usize| {
            let bounds = FileBounds::new(self.shape, &self.files[*file]);
            may_match(&|column| bounds.of(column))
        };
        let files: Vec<_> = (0..self.files.len()).filter(by_log).collect();
        let mut threads = parallel::threads_for(allowance.memory);
        let openers = if self.folder.is_local() {
            let rows: u64 = files.iter().map(|file| self.files[*file].rows).sum();
            threads = threads.min(1 + (rows / ROWS_PER_THREAD) as usize);
            threads
        } else {
            MAX_REMOTE_OPENS.min(allowance.memory / BYTES_PER_OPEN).max(threads)
        };
        for files in files.chunks(openers.max(threads * FILES_PER_THREAD)) {
            allowance.cancel.check()?;
            let open = |file: &usize| {
                FileReader::open(self.folder, self.shape, &self.files[*file], allowance.memory / threads)
            };
            let readers = parallel::map(files, openers, open)?;
            let mut row_groups = Vec::new();
            for (file, reader) in files.iter().zip(&readers) {
                let by_footer = |group: &usize| may_match(&|column| reader.bounds(*group, column));
                row_groups.extend((0..reader.row_groups().len()).filter(by_footer).map(|group| (*file, reader, group)));
            }
            parallel::map(&row_groups, threads, |(file, reader, row_group)| {
                allowance.cancel.check()?;
                visit(*file, reader, *row_group)
            })?;
        }
        Ok(())
    }
}

/// The same allowance with a part of its memory.
pub fn share(allowance: Allowance<'_>, parts: usize) -> Allowance<'_> {
    Allowance { memory: allowance.memory / parts, ..allowance }
}
