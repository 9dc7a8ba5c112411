//! Turns changes to rows into files to add and to remove. Writes those files, which no reader sees yet.

mod feed;
mod fill;

use std::collections::BTreeMap;

use lakeferry_common::Result;
use lakeferry_common::target::{Allowance, StageSlot, Strategy, Write};
use lakeferry_storage::Folder;

use crate::definition::Definition;
use crate::live_file::LiveFile;
use crate::matching::{Changes, Sides};
use crate::parallel;
use crate::rows::{FileSet, RowSet, RowWriter, Shape, share, vectors};
use crate::staged_name::StagedNames;

/// Files that are rewritten are joined up to this size. Larger ones stay apart, which keeps their bounds narrow.
const JOINED_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct Edit {
    pub removed: Vec<LiveFile>,
    pub added: Vec<LiveFile>,
    /// Empty where the change feed is off, or follows from the added and removed files.
    pub feed: Vec<LiveFile>,
    pub counts: Counts,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

pub struct Editor<'a> {
    pub sides: Sides<'a>,
    pub write: &'a Write,
    pub definition: &'a Definition,
    /// New files are named like the batch's staged ones, so that the same clean-up covers them.
    pub names: StagedNames,
    pub slot: StageSlot,
    pub allowance: Allowance<'a>,
}

impl Editor<'_> {
    #[tracing::instrument(level = "debug", name = "delta.edit", skip_all)]
    pub fn apply(&self, changes: &Changes) -> Result<Edit> {
        let Sides { table, staged, .. } = self.sides;
        tracing::debug!("matched rows in {} of {} files", changes.involved.len(), table.files.len());
        fail::fail_point!("delta-before-edit");
        let counts = Counts {
            inserted: staged.rows() - changes.dropped.len() - changes.updating.len(),
            updated: changes.updated.len(),
            deleted: if changes.clears_table { table.rows() } else { changes.deleted.len() },
        };
        let mut edit = Edit { counts, ..Edit::default() };
        let keeps_rows_of_removed = match changes.clears_table {
            true => {
                edit.removed = table.files.to_vec();
                false
            }
            false => self.take_out(&changes.deleted.union(&changes.updated), &mut edit)?,
        };

        let filled = fill::complete_updates(self, changes)?;
        let left_out = if filled.is_empty() { &changes.dropped } else { &changes.dropped.union(&changes.updating) };
        let (whole, cut): (Vec<_>, Vec<_>) = (0..staged.files.len()).partition(|it| left_out.in_file(*it).is_none());
        edit.added.extend(whole.iter().map(|file| staged.files[*file].clone()));
        edit.added.extend(self.rewrite(staged, &cut, left_out)?);
        tracing::debug!("{} files of rows are ready", edit.added.len() + filled.len());
        fail::fail_point!("delta-after-rewrite");

        let is_implied = !keeps_rows_of_removed && counts.updated == 0 && !self.definition.reshapes_rows;
        if self.definition.has_feed && !is_implied {
            edit.feed = feed::write(self, changes, &filled)?;
            tracing::debug!("wrote {} change files", edit.feed.len());
            fail::fail_point!("delta-after-feed");
        }
        edit.added.extend(filled);
        Ok(edit)
    }

    /// Whether every file of the table is written afresh.
    fn rewrites_table(&self, counts: Counts) -> bool {
        self.sides.table.shape.widens() || (self.strategy() == Strategy::Switch && counts != Counts::default())
    }

    fn strategy(&self) -> Strategy {
        if let Write::Merge(merge) = self.write { merge.strategy } else { Strategy::default() }
    }

    /// Takes the rows that are `gone` out of the table. Returns whether a removed file has rows that stay.
    fn take_out(&self, gone: &RowSet, edit: &mut Edit) -> Result<bool> {
        let table = self.sides.table;
        let rewrites_table = self.rewrites_table(edit.counts);
        let touched: Vec<_> =
            (0..table.files.len()).filter(|it| rewrites_table || gone.in_file(*it).is_some()).collect();
        edit.removed.extend(touched.iter().map(|file| table.files[*file].clone()));

        let with_rest = with_rows_left(table, &touched, gone);
        if self.definition.uses_vectors && !rewrites_table {
            let marked = with_rest.iter().filter_map(|file| Some((&table.files[*file], gone.in_file(*file)?)));
            edit.added.extend(vectors::write(table.folder, marked, || self.names.fresh_vector(self.slot))?);
            tracing::debug!("marked rows in {} files", with_rest.len());
            fail::fail_point!("delta-after-vectors");
        } else {
            edit.added.extend(self.rewrite(table, &with_rest, gone)?);
        }
        Ok(!with_rest.is_empty())
    }

    /// New files with the rows of the `chosen` ones that are not `gone`.
    pub fn rewrite(&self, files: FileSet<'_>, chosen: &[usize], gone: &RowSet) -> Result<Vec<LiveFile>> {
        let mut by_partition = BTreeMap::<_, Vec<(u64, Vec<usize>)>>::new();
        for number in with_rows_left(files, chosen, gone) {
            let file = &files.files[number];
            let groups = by_partition.entry(&file.partition_values).or_default();
            match groups.last_mut().filter(|(bytes, _)| bytes + file.size <= JOINED_BYTES) {
                Some((bytes, group)) => {
                    *bytes += file.size;
                    group.push(number);
                }
                None => groups.push((file.size, vec![number])),
            }
        }
        let groups: Vec<_> = by_partition.into_values().flatten().map(|(_, group)| group).collect();
        let threads = parallel::threads_for(self.allowance.memory / 2);
        let half = share(self.allowance, 2 * threads);
        let written = parallel::map(&groups, threads, |group| {
            let mut writer = self.writer(files.folder, &self.definition.shape, half.memory);
            if self.definition.shape.has_partitions_of(files.shape) {
                writer = writer.in_partition(files.files[group[0]].partition_values.clone());
            }
            group.iter().try_for_each(|file| files.read_rest(*file, gone, half, &mut |rows| writer.write(&rows)))?;
            writer.finish()
        })?;
        Ok(written.concat())
    }

    fn writer(&self, folder: &Folder, shape: &Shape, memory: usize) -> RowWriter {
        let (names, slot) = (self.names.clone(), self.slot);
        RowWriter::new(folder.clone(), shape.clone(), memory, move || names.fresh(slot))
    }
}

fn with_rows_left(files: FileSet<'_>, chosen: &[usize], gone: &RowSet) -> Vec<usize> {
    let has_rows_left = |file: &usize| gone.in_file(*file).map_or(0, |gone| gone.len()) < files.files[*file].rows;
    chosen.iter().copied().filter(has_rows_left).collect()
}
