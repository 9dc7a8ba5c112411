//! Turns what a source hands over into a batch to store: typed, filtered, and with key changes spelled out.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Field, Schema};
use lakeferry_common::batches::keys::KeyIndex;
use lakeferry_common::ids::{ColumnId, StreamId};
use lakeferry_common::job::JobSpec;
use lakeferry_common::log::{Changes, Head, Operation};
use lakeferry_common::rows::{OnUnfit, RowRules, Rows, UnfitColumn};
use lakeferry_common::schema::{Column, ColumnType};
use lakeferry_common::source::{Scan, SourceColumn};
use lakeferry_common::target::ColumnIndex;
use lakeferry_common::{Context, Error, Result};
use lakeferry_sql::Predicate;

use crate::changes::backlog::{Member, Piece};
use crate::changes::rows::{HEAD_COLUMNS, encode_omitted, head_columns, keep, pick};

pub struct Encoder {
    pub stream: StreamId,
    columns: Vec<Column>,
    ids: Vec<ColumnId>,
    key: Vec<String>,
    /// The key's columns, or all if there is none.
    identity: Vec<ColumnIndex>,
    filter: Option<RowFilter>,
    rules: RowRules,
}

struct RowFilter {
    predicate: Predicate,
    /// Those that it uses, which need not be copied.
    columns: Vec<SourceColumn>,
}

pub struct Encoded {
    pub stream: StreamId,
    pub batch: RecordBatch,
    /// But for its place.
    pub piece: Piece,
}

struct Decoded {
    columns: Vec<ArrayRef>,
    omitted: Vec<(usize, ColumnIndex)>,
    unfit: Vec<UnfitColumn>,
}

impl Encoder {
    pub fn new(member: &Member, scan: &Scan, job: &JobSpec) -> Result<Self> {
        let ids: Vec<_> = member.columns.iter().map(|column| column.id).collect();
        let filter = scan.filter.as_ref().map(|filter| {
            let (predicate, all) = (Predicate::parse(filter)?, &scan.table.columns);
            let columns = predicate.columns(all)?.into_iter().map(|place| all[place].clone()).collect();
            Ok::<_, Error>(RowFilter { predicate, columns })
        });
        let on_unfit = job.options_for(&scan.table.name).on_unfit.unwrap_or_default();
        Ok(Self {
            stream: member.stream,
            columns: scan.columns.clone(),
            key: member.key_names(),
            identity: (0..ids.len()).filter(|it| member.key.is_empty() || member.key.contains(&ids[*it])).collect(),
            ids,
            filter: filter.transpose()?,
            rules: RowRules { on_unfit, show_values: job.show_values, batch_bytes: usize::MAX },
        })
    }

    /// `None` if no change is left.
    pub fn encode(&self, changes: &mut dyn Changes) -> Result<Option<Encoded>> {
        let heads = changes.heads().to_vec();
        if heads.is_empty() {
            return Ok(None);
        }
        let Decoded { columns, omitted, unfit } = self.decode(changes, self.columns.clone(), self.rules)?;
        self.check_keys_fit(&unfit)?;
        let mut operations: Vec<_> = heads.iter().map(|head| Some(head.operation)).collect();
        self.spell_out_key_changes(&columns, &mut operations)?;
        if let Some(filter) = &self.filter {
            self.apply_filter(filter, changes, &mut operations)?;
        }

        let kept: Vec<_> = (0..heads.len()).filter(|row| operations[*row].is_some()).collect();
        let head = |row: &usize| Some(Head { operation: operations[*row]?, ..heads[*row] });
        let heads: Vec<_> = kept.iter().filter_map(head).collect();
        if heads.is_empty() {
            return Ok(None);
        }
        let columns = self.take_rows(columns, &kept, &heads)?;
        let columns: Vec<_> = columns.into_iter().chain(head_columns(&heads, self.mask(&omitted, &kept))).collect();
        let names = self.ids.iter().map(ColumnId::to_string).chain(HEAD_COLUMNS.map(str::to_owned));
        let fields = names.zip(&columns).map(|(name, values)| Field::new(name, values.data_type().clone(), true));
        let batch = RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), columns);
        let is_fill = |head: &&Head| head.operation == Operation::Fill;
        let piece = Piece {
            file: String::new(),
            span: 0..0,
            rows: heads.len() as u64,
            last: heads.iter().rfind(|head| !is_fill(head)).map(|head| head.position),
            has_fill: heads.iter().any(|head| is_fill(&head)),
            unfit: unfit.into_iter().map(|unfit| (self.ids[unfit.column], unfit)).collect(),
        };
        Ok(Some(Encoded { stream: self.stream, batch: batch.or_failed("building a batch")?, piece }))
    }

    /// A column that must be widened is read again as text.
    fn decode(&self, changes: &mut dyn Changes, mut wanted: Vec<Column>, rules: RowRules) -> Result<Decoded> {
        let mut unfit = Vec::new();
        loop {
            let mut decoded = None;
            let mut emit = |batch: RecordBatch| {
                decoded = Some(batch.into_parts().1);
                Ok(())
            };
            let mut rows = Rows::new(&wanted, &self.key, rules, &mut emit);
            // A row that enters the filter has no stored values to keep.
            let omitted = changes.read(&wanted, self.filter.is_some(), &mut rows)?;
            let found = rows.finish()?.unfit;
            found.iter().for_each(|unfit| wanted[unfit.column].ty = ColumnType::Text);
            let has_widened = !found.is_empty();
            unfit.extend(found);
            match decoded {
                Some(columns) => return Ok(Decoded { columns, omitted, unfit }),
                None if has_widened => {}
                None => return Err(Error::failed("the source gave no rows for its changes")),
            }
        }
    }

    /// Two keys that were replaced by the same value would be taken for one row.
    fn check_keys_fit(&self, unfit: &[UnfitColumn]) -> Result<()> {
        let is_replaced = self.rules.on_unfit != OnUnfit::Widen && !self.key.is_empty();
        match unfit.iter().find(|unfit| is_replaced && self.identity.contains(&unfit.column)) {
            Some(unfit) => {
                Err(Error::failed(format!("{}, and rows are matched by it: use --on-unfit widen", unfit.first)))
            }
            None => Ok(()),
        }
    }

    fn spell_out_key_changes(&self, columns: &[ArrayRef], operations: &mut [Option<Operation>]) -> Result<()> {
        if !operations.contains(&Some(Operation::Before)) {
            return Ok(());
        }
        let keys = KeyIndex::exact(operations.len()).insert(&pick(columns, &self.identity))?;
        for row in 1..operations.len() {
            if operations[row - 1] == Some(Operation::Before) {
                match keys[row - 1] == keys[row] {
                    false => operations[row] = Some(Operation::Insert),
                    true if self.key.is_empty() => operations[row - 1..=row].fill(None),
                    true => operations[row - 1] = None,
                }
            }
        }
        Ok(())
    }

    /// A row that leaves the filter is deleted. With a key, its old image may not say whether it was in.
    fn apply_filter(
        &self,
        filter: &RowFilter,
        changes: &mut dyn Changes,
        operations: &mut [Option<Operation>],
    ) -> Result<()> {
        let is_tested = |row: &usize| match operations[*row] {
            Some(Operation::Insert | Operation::Update) => true,
            Some(Operation::Before | Operation::Delete) => self.key.is_empty(),
            _ => false,
        };
        let wanted = filter.columns.iter().map(|column| Column::new(&column.name, column.ty.clone())).collect();
        let values = self.decode(changes, wanted, RowRules { on_unfit: OnUnfit::Widen, ..self.rules })?.columns;
        let values = if values.is_empty() { values } else { keep(values, |row| is_tested(&row))? };
        let tested: Vec<_> = (0..operations.len()).filter(is_tested).collect();
        let matches = filter.predicate.evaluate(&filter.columns, &|column| values[column].clone(), tested.len())?;
        for (row, _) in tested.into_iter().zip(matches.values()).filter(|(_, is_in)| !is_in) {
            operations[row] = (operations[row] == Some(Operation::Update)).then_some(Operation::Delete);
        }
        Ok(())
    }

    /// Of a row that goes, only the identity is stored: the rest may be what the filter keeps out.
    fn take_rows(&self, columns: Vec<ArrayRef>, kept: &[usize], heads: &[Head]) -> Result<Vec<ArrayRef>> {
        if kept.len() == columns[0].len() && self.filter.is_none() {
            return Ok(columns);
        }
        let goes = |head: &Head| matches!(head.operation, Operation::Before | Operation::Delete);
        let all = UInt32Array::from_iter_values(kept.iter().map(|row| *row as u32));
        let staying: UInt32Array =
            kept.iter().zip(heads).map(|(row, head)| (!goes(head)).then_some(*row as u32)).collect();
        let rows = |place| if self.identity.contains(&place) { &all } else { &staying };
        let taken = columns.iter().enumerate().map(|(place, values)| take(values, rows(place), None));
        taken.collect::<Result<_, _>>().or_failed("picking changes")
    }

    fn mask(&self, omitted: &[(usize, ColumnIndex)], kept: &[usize]) -> Option<BinaryArray> {
        let of_row = |row: &usize| {
            let own = omitted[omitted.partition_point(|it| it.0 < *row)..].iter().take_while(|it| it.0 == *row);
            Some(encode_omitted(own.map(|(_, column)| self.ids[*column]))).filter(|mask| !mask.is_empty())
        };
        (!omitted.is_empty()).then(|| kept.iter().map(of_row).collect())
    }
}
