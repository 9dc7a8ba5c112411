//! Gathers the rows that a fold has come to.

use arrow::array::{Array, ArrayRef};
use arrow::compute::interleave;
use lakeferry_common::batches::bytes_of;
use lakeferry_common::batches::keys::KeyIndex;
use lakeferry_common::job::Deletes;
use lakeferry_common::target::ColumnIndex;
use lakeferry_common::{Context, Result};

use super::fold::{Fold, Image, Row, Version};
use crate::planning::past::past_values;

const BATCH_BYTES: usize = 2 << 20;

/// Takes the net effect, a batch at a time.
pub trait Sink {
    /// Whole rows of the table.
    fn add(&mut self, columns: Vec<ArrayRef>) -> Result<()>;

    /// Rows in the columns of [`super::Rules::removed_by`].
    fn remove(&mut self, columns: Vec<ArrayRef>) -> Result<()>;

    /// Updates of rows that the table lacks, in the source's columns.
    fn miss(&mut self, columns: Vec<ArrayRef>) -> Result<()>;
}

/// Of the source's rows, whatever the table keeps of their past.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
    /// Rows that are left out, because some of their values were to come from a row that the table lacks.
    pub broken: u64,
}

impl Tally {
    pub fn and(self, other: Self) -> Self {
        Self {
            inserted: self.inserted + other.inserted,
            updated: self.updated + other.updated,
            deleted: self.deleted + other.deleted,
            broken: self.broken + other.broken,
        }
    }
}

/// A row to add, with when it began and ended.
type Addition = (Image, (i64, Option<i64>));

impl Fold<'_> {
    pub fn finish(self, sink: &mut dyn Sink) -> Result<Tally> {
        let (rules, mut tally) = (self.rules, Tally::default());
        let (mut added, mut removed) = (Vec::with_capacity(self.slots.len()), Vec::new());
        for slot in self.slots.iter().filter(|slot| slot.made_by.is_some()) {
            let (was, is) = (slot.stored != Image::Absent, slot.image != Image::Absent);
            tally.inserted += u64::from(!was && is);
            tally.updated += u64::from(was && is);
            tally.deleted += u64::from(was && !is);
            added.extend(is.then_some((slot.image, (slot.since, None))));
            removed.extend((was && !(is && rules.replaces_by_key())).then_some(Image::Whole(slot.name)));
        }
        self.add_past(&mut added, &mut removed)?;
        tally.broken = added.extract_if(.., |(image, _)| *image == Image::Broken).count() as u64;

        let (all, rows): (Vec<_>, _) = ((0..rules.width).collect(), self.rows_at_once());
        for added in added.chunks(rows) {
            let mut columns = self.gather(added.iter().map(|(image, _)| *image), &all)?;
            columns.extend(past_values(rules.deletes, added.iter().map(|(_, span)| *span)));
            sink.add(columns)?;
        }
        let removed_by = rules.removed_by();
        removed.chunks(rows).try_for_each(|removed| sink.remove(self.gather(removed.iter().copied(), &removed_by)?))?;
        for missing in self.missing.chunks(rows) {
            sink.miss(self.gather(missing.iter().copied().map(Image::Whole), &all[..rules.ids.len()])?)?;
        }
        Ok(tally)
    }

    /// History has every version. Soft deletes keep a key's last, unless the key is still there.
    fn add_past(&self, added: &mut Vec<Addition>, removed: &mut Vec<Image>) -> Result<()> {
        let ended = |version: &Version| (version.image, (version.span.0, Some(version.span.1)));
        if self.rules.deletes != Deletes::Soft {
            added.extend(self.versions.iter().map(ended));
            return Ok(());
        }
        let keys = self.number_keys()?;
        let (mut is_taken, mut is_written) = (vec![false; keys.len()], vec![false; keys.len()]);
        for (slot, key) in self.slots.iter().zip(&keys).filter(|(slot, _)| slot.image != Image::Absent) {
            is_taken[*key] = true;
            is_written[*key] |= slot.made_by.is_some();
        }
        for version in self.versions.iter().rev() {
            let key = keys[version.slot as usize];
            if !std::mem::replace(&mut is_taken[key], true) {
                added.push(ended(version));
                is_written[key] = true;
            }
        }
        let buried = self.buried.iter().zip(&keys[self.slots.len()..]);
        removed.extend(buried.filter(|(_, key)| is_written[**key]).map(|(row, _)| Image::Whole(*row)));
        Ok(())
    }

    /// For each slot, and then each buried row. Without a key, each is on its own.
    fn number_keys(&self) -> Result<Vec<usize>> {
        let names = self.slots.iter().map(|slot| slot.name).chain(self.buried.iter().copied());
        match self.slots.len() + self.buried.len() {
            count if count == 0 || self.rules.key.is_empty() => Ok((0..count).collect()),
            count => KeyIndex::exact(count).insert(&self.gather(names.map(Image::Whole), &self.rules.key)?),
        }
    }

    fn rows_at_once(&self) -> usize {
        let bytes: usize = self.batches.iter().map(|columns| bytes_of(columns)).sum();
        let rows: usize = self.batches.iter().map(|columns| columns[0].len()).sum();
        (BATCH_BYTES * rows / bytes.max(1)).max(1)
    }

    fn gather(&self, images: impl Iterator<Item = Image> + Clone, columns: &[ColumnIndex]) -> Result<Vec<ArrayRef>> {
        let rows_for = |column: ColumnIndex| {
            let row = |image| match image {
                Image::Whole(row) => Some(row),
                Image::Pieced(start) => Some(self.cells[start as usize + column]),
                Image::Absent | Image::Unread | Image::Broken => None,
            };
            Vec::from_iter(images.clone().filter_map(row).map(|Row { batch, row }| (batch as usize, row as usize)))
        };
        let shared = self.cells.is_empty().then(|| rows_for(0));
        let gather = |column: &ColumnIndex| {
            // Only stored rows, which come first, have the columns of the past.
            let first = self.batches[0][*column].data_type();
            let sources = self.batches.iter().map(|batch| batch[*column].as_ref());
            let sources: Vec<_> = sources.take_while(|values| values.data_type() == first).collect();
            match &shared {
                Some(rows) => interleave(&sources, rows),
                None => interleave(&sources, &rows_for(*column)),
            }
        };
        columns.iter().map(gather).collect::<Result<_, _>>().or_failed("gathering the net effect")
    }
}
