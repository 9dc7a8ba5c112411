//! Writes a batch's rows into the table's own folder, where a commit later refers to them.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use lakeferry_common::ids::{Digest, JobName};
use lakeferry_common::json::Opaque;
use lakeferry_common::schema::Column;
use lakeferry_common::target::{Stage, StageSlot, StagedFile, TargetTable};
use lakeferry_common::{Error, Result};
use lakeferry_storage::Folder;
use serde::{Deserialize, Serialize};

use crate::actions::PartitionValues;
use crate::layout::Layout;
use crate::live_file::LiveFile;
use crate::rows::RowWriter;
use crate::staged_name::StagedNames;

/// What [`StagedFile::detail`] holds.
#[derive(Serialize, Deserialize)]
pub struct FileDetail {
    /// See [`Layout::file_digest`].
    pub layout: Digest,
    pub statistics: String,
    #[serde(default, skip_serializing_if = "PartitionValues::is_empty")]
    pub partition_values: PartitionValues,
}

pub struct DeltaStage {
    writer: RowWriter,
    columns: Vec<Column>,
    layout: Layout,
}

impl DeltaStage {
    pub fn new(folder: Folder, job: &JobName, table: &TargetTable, slot: StageSlot, memory: usize) -> Result<Self> {
        let layout: Layout = table.layout.get()?;
        let names = StagedNames::of(job);
        Ok(Self {
            writer: RowWriter::new(folder, layout.shape(&table.columns)?, memory, move || names.fresh(slot)),
            columns: table.columns.clone(),
            layout,
        })
    }

    fn check_not_null(&self, batch: &RecordBatch) -> Result<()> {
        for ((column, stored), values) in self.columns.iter().zip(&self.layout.columns).zip(batch.columns()) {
            let rule = if stored.not_null && values.null_count() > 0 {
                "is NOT NULL"
            } else if stored.elements_not_null && has_null_element(values) {
                "allows no NULL in its lists"
            } else {
                continue;
            };
            return Err(Error::failed(format!(
                "the Delta table's column '{}' {rule}, and the source has a NULL there: leave such rows out with \
                 --where, or change the table",
                column.name
            )));
        }
        Ok(())
    }
}

fn has_null_element(values: &ArrayRef) -> bool {
    values.as_list_opt::<i32>().is_some_and(|lists| lists.iter().flatten().any(|list| list.null_count() > 0))
}

impl Stage for DeltaStage {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.check_not_null(&batch)?;
        self.writer.write(batch.columns())
    }

    fn finish(self: Box<Self>) -> Result<Vec<StagedFile>> {
        let Self { writer, columns, layout, .. } = *self;
        let layout = layout.file_digest(&columns);
        let staged = |file: LiveFile| {
            let detail = FileDetail {
                layout,
                statistics: file.statistics.as_deref().unwrap_or_default().to_owned(),
                partition_values: file.partition_values,
            };
            StagedFile { name: file.path, rows: file.rows, bytes: file.size, detail: Opaque::new(&detail) }
        };
        Ok(writer.finish()?.into_iter().map(staged).collect())
    }
}
