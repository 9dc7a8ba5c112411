//! Turns what a source hands over into a batch to store: typed, filtered, and with key changes spelled out.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Field, Schema};
use lakeferry_common::batches::keys::KeyIndex;
use lakeferry_common::ids::{ColumnId, StreamId};
use lakeferry_common::job::JobSpec;
use lakeferry_common::log::{Changes, Head, Operation};
use lakeferry_common::rows::{OnUnfit, RowRules, UnfitColumn};
use lakeferry_common::schema::{Column, ColumnType};
use lakeferry_common::source::Scan;
use lakeferry_common::target::ColumnIndex;
use lakeferry_common::{Context, Error, Result};

use super::decode::{Decoded, decode};
use super::filter::{RowFilter, Verdicts};
use crate::changes::backlog::{Member, Piece};
use crate::changes::rows::{Fallback, HEAD_COLUMNS, encode_omitted, head_columns, pick, twin_name};

pub struct Encoder {
    pub stream: StreamId,
    columns: Vec<Column>,
    ids: Vec<ColumnId>,
    key: Vec<String>,
    is_multiset: bool,
    /// The key's columns, or all those of a multiset.
    identity: Vec<ColumnIndex>,
    /// The columns that are stored as text too, in case the table has them as that.
    twinned: Vec<ColumnIndex>,
    filter: Option<RowFilter>,
    rules: RowRules,
}

pub struct Encoded {
    pub stream: StreamId,
    pub batch: RecordBatch,
    /// But for its place.
    pub piece: Piece,
}

impl Encoder {
    pub fn new(member: &Member, scan: &Scan, job: &JobSpec) -> Result<Self> {
        let ids: Vec<_> = member.columns.iter().map(|column| column.id).collect();
        let on_unfit = job.options_for(&scan.table.name).on_unfit.unwrap_or_default();
        let widens_exactly = |column: &Column| member.widens_exactly(&column.name, &column.ty);
        Ok(Self {
            stream: member.stream,
            columns: scan.columns.clone(),
            key: member.key_names(),
            is_multiset: member.is_multiset(),
            identity: (0..ids.len()).filter(|it| member.is_multiset() || member.key.contains(&ids[*it])).collect(),
            twinned: (0..ids.len()).filter(|it| !widens_exactly(&scan.columns[*it])).collect(),
            ids,
            filter: scan.filter.as_ref().map(|filter| RowFilter::new(filter, scan, member)).transpose()?,
            rules: RowRules { on_unfit, show_values: job.show_values, batch_bytes: usize::MAX },
        })
    }

    /// `None` if no change is left.
    pub fn encode(&self, changes: &mut dyn Changes) -> Result<Option<Encoded>> {
        let heads = changes.heads().to_vec();
        if heads.is_empty() {
            return Ok(None);
        }
        let Verdicts { is_in, found, unmoved } = match &self.filter {
            Some(filter) => filter.judge(changes, &heads, self.rules)?,
            None => Verdicts { is_in: vec![true; heads.len()], found: None, unmoved: Vec::new() },
        };
        let is_idle = |row: usize, column| match heads[row].operation {
            Operation::Update if !follows_before(&heads, row) && self.identity.contains(&column) => false,
            Operation::Before | Operation::Delete => !is_in[row] || !self.identity.contains(&column),
            _ => !is_in[row],
        };
        let Decoded { mut columns, omitted, unfit } =
            decode(changes, self.columns.clone(), &self.key, self.rules, &is_idle)?;
        self.check_keys_fit(&unfit)?;
        let operations = self.spell_out(&heads, &is_in, &unmoved, &columns)?;

        let kept: Vec<_> = (0..heads.len()).filter(|row| operations[*row].is_some()).collect();
        let head = |row: &usize| Some(Head { operation: operations[*row]?, ..heads[*row] });
        let heads: Vec<_> = kept.iter().filter_map(head).collect();
        if heads.is_empty() {
            return Ok(None);
        }
        columns.extend(self.twins(changes)?);
        let columns = self.take_rows(columns, &kept, &heads)?;
        let columns: Vec<_> =
            columns.into_iter().chain(head_columns(&heads, self.mask(&omitted, &kept, found.as_deref()))).collect();
        let twins = self.twinned.iter().map(|place| twin_name(self.ids[*place]));
        let names = self.ids.iter().map(ColumnId::to_string).chain(twins).chain(HEAD_COLUMNS.map(str::to_owned));
        let fields = names.zip(&columns).map(|(name, values)| Field::new(name, values.data_type().clone(), true));
        let batch = RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), columns);
        let is_fill = |head: &&Head| head.operation == Operation::Fill;
        let piece = Piece {
            file: String::new(),
            span: 0..0,
            rows: heads.len() as u64,
            last: heads.iter().rfind(|head| !is_fill(head)).map(|head| head.position),
            has_fill: heads.iter().any(|head| is_fill(&head)),
            guesses: self.filter.as_ref().is_some_and(|filter| !filter.knows_past),
            unfit: unfit.into_iter().map(|unfit| (self.ids[unfit.column], unfit)).collect(),
        };
        Ok(Some(Encoded { stream: self.stream, batch: batch.or_failed("building a batch")?, piece }))
    }

    fn twins(&self, changes: &mut dyn Changes) -> Result<Vec<ArrayRef>> {
        if self.twinned.is_empty() {
            return Ok(Vec::new());
        }
        let texts = self.twinned.iter().map(|place| Column::new(&self.columns[*place].name, ColumnType::Text));
        Ok(decode(changes, texts.collect(), &[], self.rules, &|_, _| false)?.columns)
    }

    /// Two keys that were replaced by the same value would be taken for one row.
    fn check_keys_fit(&self, unfit: &[UnfitColumn]) -> Result<()> {
        let is_replaced = self.rules.on_unfit != OnUnfit::Widen && !self.is_multiset;
        match unfit.iter().find(|unfit| is_replaced && self.identity.contains(&unfit.column)) {
            Some(unfit) => {
                Err(Error::failed(format!("{}, and rows are matched by it: use --on-unfit widen", unfit.first)))
            }
            None => Ok(()),
        }
    }

    /// What each row is stored as, if at all. A row that leaves the filter is deleted, and one that enters it inserted.
    fn spell_out(
        &self,
        heads: &[Head],
        is_in: &[bool],
        unmoved: &[usize],
        columns: &[ArrayRef],
    ) -> Result<Vec<Option<Operation>>> {
        use Operation::{Before, Delete, Insert, Update};
        let has_before = heads.iter().any(|head| head.operation == Before);
        let keys =
            has_before.then(|| KeyIndex::exact(heads.len()).insert(&pick(columns, &self.identity))).transpose()?;
        let knows_past = self.filter.as_ref().is_none_or(|filter| filter.knows_past);
        let mut operations =
            Vec::from_iter(heads.iter().zip(is_in).map(|(head, is_in)| is_in.then_some(head.operation)));
        for row in (0..heads.len()).filter(|row| heads[*row].operation == Update) {
            let Some(keys) = keys.as_ref().filter(|_| follows_before(heads, row)) else {
                let may_leave = !knows_past && unmoved.binary_search(&row).is_err();
                operations[row] = operations[row].or(may_leave.then_some(Delete));
                continue;
            };
            (operations[row - 1], operations[row]) = match (is_in[row - 1], is_in[row]) {
                (false, false) => (None, None),
                (false, true) => (None, Some(Insert)),
                (true, false) => (Some(Delete), None),
                (true, true) if keys[row - 1] != keys[row] => (Some(Before), Some(Insert)),
                (true, true) => (None, (!self.is_multiset).then_some(Update)),
            };
        }
        Ok(operations)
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
        let places = (0..self.ids.len()).chain(self.twinned.iter().copied());
        let taken = places.zip(&columns).map(|(place, values)| take(values, rows(place), None));
        taken.collect::<Result<_, _>>().or_failed("picking changes")
    }

    fn mask(&self, omitted: &[(usize, ColumnIndex)], kept: &[usize], found: Option<&[usize]>) -> Option<BinaryArray> {
        let of_row = |row: &usize| {
            let mut own =
                omitted[omitted.partition_point(|it| it.0 < *row)..].iter().take_while(|it| it.0 == *row).peekable();
            let fallback = match found.map(|found| found.binary_search(row)) {
                None => Fallback::Unknown,
                Some(Ok(_)) => Fallback::Own,
                Some(Err(_)) => Fallback::Gone,
            };
            own.peek().is_some().then(|| encode_omitted(fallback, own.map(|(_, column)| self.ids[*column])))
        };
        (!omitted.is_empty()).then(|| kept.iter().map(of_row).collect())
    }
}

fn follows_before(heads: &[Head], row: usize) -> bool {
    row > 0 && heads[row - 1].operation == Operation::Before
}
