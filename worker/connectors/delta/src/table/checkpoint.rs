//! Writes a table's checkpoint.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use delta_kernel::engine::arrow_data::{ArrowEngineData, EngineDataArrowExt};
use delta_kernel::{EngineData, FileMeta, FilteredEngineData, KernelResult};
use lakeferry_common::{Result, json};
use serde_json::json;

use super::{Table, engine, recent};
use crate::actions::SHORT_LIVED_TAG;
use crate::features;
use crate::names::{CHECKPOINT_HINT, LOG_FOLDER};

impl Table {
    /// It is the kernel's, less the tombstones that are tagged as those of short-lived files.
    pub fn checkpoint(&self) -> Result<()> {
        if self.known.checkpoint_version() == Some(self.version()) {
            return Ok(());
        }
        let protocol = features::protocol_for_checkpoint(self.protocol())?;
        let (engine, actions) = (engine(&self.folder), Arc::new(AtomicUsize::new(0)));
        let write = || {
            let writer = Arc::new(self.snapshot(protocol)?).create_checkpoint_writer(engine.as_ref())?;
            let actions = actions.clone();
            let kept = writer.checkpoint_data(engine.as_ref())?.map(move |batch| {
                let batch = without_short_lived(batch?)?;
                actions.fetch_add(batch.num_rows(), Ordering::Relaxed);
                Ok(Box::new(ArrowEngineData::new(batch)) as Box<dyn EngineData>)
            });
            let location = writer.checkpoint_path()?;
            let size = engine.parquet_handler().write_parquet_file(location.clone(), Box::new(kept))?;
            Ok(FileMeta::new(location, 0, size))
        };
        let file = self.explain(write())?;
        let hint = json!({
            "version": self.version(),
            "size": actions.load(Ordering::Relaxed),
            "sizeInBytes": file.size,
            "numOfAddFiles": self.known.state.files.len(),
        });
        self.folder.child(LOG_FOLDER).write(CHECKPOINT_HINT, json::encode(&hint).into())?;
        self.explain(recent::checkpointed(&self.folder, &self.known, file))
    }
}

fn without_short_lived(actions: FilteredEngineData) -> KernelResult<RecordBatch> {
    let actions = actions.apply_selection_vector()?.try_into_record_batch()?;
    let removes = actions.column_by_name("remove").and_then(|removes| removes.as_struct_opt());
    let Some(tags) = removes.and_then(|removes| removes.column_by_name("tags")?.as_map_opt()) else {
        return Ok(actions);
    };
    let has_tag = |row| tags.value(row).column(0).as_string::<i32>().iter().any(|key| key == Some(SHORT_LIVED_TAG));
    let is_tagged = |row| removes.is_some_and(|it| it.is_valid(row)) && tags.is_valid(row) && has_tag(row);
    let kept: BooleanArray = (0..actions.num_rows()).map(|row| !is_tagged(row)).collect();
    Ok(filter_record_batch(&actions, &kept)?)
}
