//! Reads a table's rows back.

use arrow::array::{ArrayRef, RecordBatch};
use lakeferry_common::Result;
use lakeferry_common::ids::RunId;
use lakeferry_common::schema::Column;
use lakeferry_common::target::Named;
use lakeferry_common::widen::widen;

use super::stage::{self, Files, Staging};
use super::writer::Writer;

impl Writer<'_> {
    pub fn fetch(
        &self,
        columns: &[Column],
        wanted: Option<Named<'_>>,
        memory: usize,
        sink: &mut dyn FnMut(Vec<ArrayRef>) -> Result<()>,
    ) -> Result<()> {
        // If this is cut short, its files go with those of the next batch.
        let batch = self.ledger.state.done.as_ref().map(|done| done.marker.batch).unwrap_or_default().next();
        let staging = Staging { folder: self.folder.clone(), batch, run: RunId(0) };
        let files = wanted.map(|wanted| staging.named(wanted, memory)).transpose()?;
        let gate = wanted.map(|_| staging.gate(Vec::new())).transpose()?;
        let none = Files::default();
        let sides = self.sides(columns, gate.as_deref().unwrap_or_default(), &none);
        let result = self.workspace.query(&sides.select(files.as_ref().zip(wanted.map(|it| it.columns))), self.cancel);
        stage::delete(&self.folder, files.iter().flat_map(|files| &files.names).chain(&gate))?;

        let result = result?;
        // Arrow's names for time zones and list elements differ between writers.
        let mut conform = |batch: RecordBatch| {
            sink(batch.columns().iter().zip(columns).map(|(values, it)| widen(values, &it.ty)).collect::<Result<_>>()?)
        };
        (0..result.chunk_rows.len())
            .try_for_each(|chunk| Ok(self.workspace.read_chunk(&result, chunk, self.cancel, &mut conform)?))
    }
}
