//! A batch's staged files, as files of the table.

use std::collections::HashSet;

use lakeferry_common::Result;
use lakeferry_common::ids::Epoch;
use lakeferry_common::target::{Batch, StageSlot};
use lakeferry_storage::Folder;

use crate::layout::Layout;
use crate::live_file::LiveFile;
use crate::rows::Shape;
use crate::stage::FileDetail;
use crate::staged_name::StagedNames;

/// `None` unless they are all there and fit the table. A file that was staged for another batch is
/// fenced off unless it is `live`: a sweep may delete it at any time.
pub fn files(
    folder: &Folder,
    names: &StagedNames,
    batch: &Batch,
    (layout, shape): (&Layout, &Shape),
    live: &[LiveFile],
) -> Result<Option<Vec<LiveFile>>> {
    let digest = layout.file_digest(&batch.table.columns);
    let live: HashSet<&str> = live.iter().map(|file| file.path.as_str()).collect();
    let sizes = folder.sizes(batch.files.iter().map(|file| file.name.as_str()))?;
    let mut files = Vec::new();
    for (file, size) in batch.files.iter().zip(sizes) {
        let FileDetail { layout, statistics, mut partition_values } = file.detail.get()?;
        let for_this_batch = names.origin(&file.name).is_some_and(|origin| origin.batch == batch.marker.batch);
        if !(for_this_batch || live.contains(file.name.as_str())) || layout != digest || size != Some(file.bytes) {
            return Ok(None);
        }
        // A partition column that the batch lacks is NULL.
        for place in &shape.partition_by {
            partition_values.entry(shape.columns[*place].field.name().clone()).or_default();
        }
        files.push(LiveFile::new(file.name.clone(), file.bytes, file.rows, partition_values, statistics));
    }
    Ok(Some(files))
}

/// For the files that the commit itself writes: the run that staged the batch, whose clean-up then covers them.
pub fn slot(names: &StagedNames, batch: &Batch) -> StageSlot {
    let origin = batch.files.last().and_then(|file| names.origin(&file.name));
    let run = origin.map_or(batch.marker.run, |origin| origin.run);
    StageSlot { run, batch: batch.marker.batch, epoch: Epoch::default() }
}
