//! Chooses the files to compact. A bin is files of one partition that become one, in its order.

use std::collections::{BTreeMap, HashSet};

use lakeferry_common::ids::{BatchNumber, Digest};
use serde_json::Value;

use super::compaction;
use crate::live_file::LiveFile;
use crate::staged_name;

const MIB: u64 = 1 << 20;
const BIN_BYTES: u64 = 128 * MIB;
/// Where each tier of small files ends. A file of half a bin or more is large enough.
const TIER_BYTES: [u64; 3] = [MIB, 8 * MIB, BIN_BYTES / 2];
/// A tier is compacted once this many commits have files in it. Each tier is as many times larger
/// than the last, so past the first, a row is rewritten about once for each.
const COMMITS_PER_TIER: usize = 8;
/// A file is worn once one in this many of its rows is deleted, which makes a scan a third slower.
const WORN_AT_ONE_IN: u64 = 4;
/// Fewer deleted bytes than this cost a reader less than another commit does.
const LEAST_RECLAIMED_BYTES: u64 = MIB;
/// Below this, opening a file costs about as much as rewriting it.
const TINY_BYTES: u64 = 32 << 10;
/// Between two batches of changes, no further bin is begun after this much.
const URGENT_BYTES: u64 = 8 * MIB;

pub type Bin = Vec<LiveFile>;

/// Everything that compacting would improve. `first_column` is its name in statistics.
pub fn worthwhile(files: Vec<LiveFile>, first_column: &str) -> Vec<Bin> {
    let chosen = files.into_iter().filter(|file| tier(file).is_some() || is_worn(file));
    grouped(chosen, |_| ()).flat_map(|files| pack(files, first_column)).collect()
}

/// Only what has built up enough to pay for its rewriting.
pub fn due(files: Vec<LiveFile>, first_column: &str) -> Vec<Bin> {
    let reclaimable: u64 = files.iter().filter(|file| is_worn(file)).map(|file| file.size - live_bytes(file)).sum();
    let due_in_tier = |mut files: Vec<LiveFile>| {
        let commits: HashSet<_> = files.iter().map(Writer::of).collect();
        if tier(&files[0]).is_none() || commits.len() < COMMITS_PER_TIER {
            files.retain(|file| reclaimable >= LEAST_RECLAIMED_BYTES && is_worn(file));
        }
        pack(files, first_column)
    };
    grouped(files.into_iter(), tier).flat_map(due_in_tier).collect()
}

/// Of what is due, the part that is worth a delay to a table that gets a commit every second.
pub fn urgent(files: Vec<LiveFile>, first_column: &str) -> Vec<Bin> {
    let bytes_in = |bin: &Bin| bin.iter().map(live_bytes).sum::<u64>();
    let mut bins = due(files, first_column);
    // A file is not rewritten just to take in a few far smaller ones. They are joined until they rival it.
    for bin in &mut bins {
        while let Some(largest) = (0..bin.len()).max_by_key(|file| live_bytes(&bin[*file]))
            && let (bytes, false) = (live_bytes(&bin[largest]), is_worn(&bin[largest]))
            && bin.len() > COMMITS_PER_TIER / 2
            && bytes > TINY_BYTES.max(bytes_in(bin) - bytes)
        {
            bin.remove(largest);
        }
    }
    bins.sort_by_cached_key(bytes_in);
    let mut taken = 0;
    bins.retain(|bin| {
        let has_room = taken < URGENT_BYTES;
        taken += bytes_in(bin);
        has_room
    });
    bins
}

#[derive(PartialEq, Eq, Hash)]
enum Writer<'a> {
    Batch(Digest, BatchNumber),
    Compaction(&'a str),
    /// They count as one, so that a first merge does not rewrite a table that others keep as they like.
    OtherTools,
}

impl<'a> Writer<'a> {
    fn of(file: &'a LiveFile) -> Self {
        match staged_name::job_and_batch(&file.path) {
            Some((job, batch)) => Self::Batch(job, batch),
            None if compaction::is_output(&file.path) => Self::Compaction(&file.path),
            None => Self::OtherTools,
        }
    }
}

fn live_bytes(file: &LiveFile) -> u64 {
    let stored = file.rows + file.deleted_rows();
    (u128::from(file.size) * u128::from(file.rows)).checked_div(stored.into()).unwrap_or(0) as u64
}

fn tier(file: &LiveFile) -> Option<usize> {
    TIER_BYTES.iter().position(|end| live_bytes(file) < *end)
}

fn is_worn(file: &LiveFile) -> bool {
    file.deleted_rows() * (WORN_AT_ONE_IN - 1) >= file.rows.max(1)
}

/// By partition, then by `key`.
fn grouped<Key: Ord>(
    files: impl Iterator<Item = LiveFile>,
    key: impl Fn(&LiveFile) -> Key,
) -> impl Iterator<Item = Vec<LiveFile>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        // A NULL may be written, left out, or empty.
        let mut partition = file.partition_values.clone();
        partition.retain(|_, value| value.as_ref().is_some_and(|value| !value.is_empty()));
        groups.entry((partition, key(&file))).or_default().push(file);
    }
    groups.into_values()
}

/// Keeps neighbours together, so that the new files' bounds stay as narrow as the old ones' were.
fn pack(mut files: Vec<LiveFile>, first_column: &str) -> Vec<Bin> {
    // The files of one commit have one time, and are most often ranges of the first column.
    files.sort_by_cached_key(|file| {
        let statistics: Value = file.statistics.as_deref().and_then(|text| text.parse().ok()).unwrap_or_default();
        let lowest = &statistics["minValues"][first_column];
        (file.modified, lowest.as_i64(), lowest.as_str().map(String::from), file.path.clone())
    });
    let (mut bins, mut room) = (Vec::<Bin>::new(), 0);
    for file in files {
        let bytes = live_bytes(&file);
        match bins.last_mut() {
            Some(bin) if bytes <= room => bin.push(file),
            _ => {
                bins.push(vec![file]);
                room = BIN_BYTES;
            }
        }
        room = room.saturating_sub(bytes);
    }
    bins.retain(|bin| bin.len() > 1 || bin[0].deleted_rows() > 0);
    bins
}

#[cfg(test)]
mod tests {
    use lakeferry_common::ids::{Epoch, RunId};
    use lakeferry_common::target::StageSlot;

    use super::*;
    use crate::actions::DeletionVector;
    use crate::staged_name::StagedNames;

    /// With a row for each byte.
    fn file(path: String, bytes: u64) -> LiveFile {
        LiveFile::new(path, bytes, bytes, BTreeMap::new(), "{}".into())
    }

    fn staged(batch: u64, bytes: u64) -> LiveFile {
        let slot = StageSlot { run: RunId(1), batch: BatchNumber(batch), epoch: Epoch(1) };
        file(StagedNames::of(&"job".parse().unwrap()).fresh(slot), bytes)
    }

    fn less(file: LiveFile, cardinality: u64) -> LiveFile {
        let (storage_type, path_or_inline_dv) = ("i".into(), String::new());
        file.with_vector(DeletionVector {
            storage_type,
            path_or_inline_dv,
            offset: None,
            size_in_bytes: 0,
            cardinality,
        })
    }

    #[test]
    fn endless_batches_leave_few_files_and_rewrite_each_row_a_few_times() {
        for batch_bytes in [200 << 10, MIB, 3 * MIB, 20 * MIB] {
            let (mut files, mut rewritten) = (Vec::new(), 0);
            for batch in 0..1000 {
                files.push(staged(batch, batch_bytes));
                for bin in due(files.clone(), "id") {
                    files.retain(|file| bin.iter().all(|binned| binned.path != file.path));
                    let bytes = bin.iter().map(live_bytes).sum();
                    files.push(file(compaction::output_name(), bytes));
                    rewritten += bytes;
                }
                let small = files.iter().filter(|file| tier(file).is_some()).count();
                assert!(small <= TIER_BYTES.len() * COMMITS_PER_TIER, "{small} small files");
            }
            assert!(rewritten <= 3 * 1000 * batch_bytes, "{rewritten} bytes for batches of {batch_bytes}");
        }
    }

    #[test]
    fn tiny_changes_leave_few_files_and_spare_the_larger_ones() {
        let (mut files, mut rewritten) = (vec![staged(0, 900 << 10)], 0);
        for batch in 1..=5000 {
            files.push(staged(batch, 1000));
            for bin in urgent(files.clone(), "id") {
                files.retain(|file| bin.iter().all(|binned| binned.path != file.path));
                let bytes = bin.iter().map(live_bytes).sum();
                files.push(file(compaction::output_name(), bytes));
                rewritten += bytes;
            }
            assert!(files.len() <= 2 * COMMITS_PER_TIER, "{} files", files.len());
        }
        assert!(rewritten < 20 * 5000 * 1000, "{rewritten} bytes");
    }

    #[test]
    fn nothing_is_due_for_one_batch_for_other_tools_files_or_for_a_few_deleted_rows() {
        let own = (0..50).map(|_| staged(1, 1000));
        let foreign = (0..50).map(|number| file(format!("{number}.parquet"), 1000));
        let touched = [less(staged(2, 200 * MIB), 49 * MIB), less(staged(3, 1000), 999)];
        let files: Vec<_> = own.chain(foreign).chain(touched).collect();
        assert!(due(files.clone(), "id").is_empty());
        assert_eq!(worthwhile(files, "id").iter().map(Vec::len).collect::<Vec<_>>(), [101]);
    }

    #[test]
    fn a_worn_file_is_rewritten_alone() {
        let bins = due(vec![less(staged(1, 200 * MIB), 50 * MIB), staged(1, 200 * MIB), staged(2, 1000)], "id");
        assert_eq!(bins.iter().flatten().map(LiveFile::deleted_rows).collect::<Vec<_>>(), [50 * MIB]);
    }
}
