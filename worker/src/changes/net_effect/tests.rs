//! The net effect against a replay of one change at a time.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use lakeferry_common::batches::Spill;
use lakeferry_common::ids::{ColumnId, LogPosition};
use lakeferry_common::job::Deletes;
use lakeferry_common::log::{Head, Operation};
use lakeferry_common::target::Allowance;
use lakeferry_common::testing::seeded;
use lakeferry_common::{Cancel, Result};
use proptest::collection::vec;
use proptest::prelude::*;

use super::{Input, Rules, Sink, Tally, rows_to_read};
use crate::changes::rows::{Fallback, encode_omitted, head_columns};
use crate::planning::past::past_values;

/// A key and two other columns. In the table, the two columns of its past follow.
type Row = Vec<Option<i64>>;
const WIDTH: usize = 3;

#[derive(Clone, Debug)]
enum Step {
    Insert(Row),
    /// `None` leaves a column as it is, and out of the log.
    Update(usize, Vec<Option<Option<i64>>>),
    Delete(usize),
    Truncate,
    Commit,
    Cut,
}

fn value() -> impl Strategy<Value = Option<i64>> {
    prop::option::weighted(0.9, 0..5_i64)
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        10 => vec(value(), WIDTH).prop_map(Step::Insert),
        14 => (any::<usize>(), vec(prop::option::of(value()), WIDTH)).prop_map(|(row, new)| Step::Update(row, new)),
        5 => any::<usize>().prop_map(Step::Delete),
        1 => Just(Step::Truncate),
        8 => Just(Step::Commit),
        2 => Just(Step::Cut),
    ];
    vec(step, 0..80)
}

struct Change {
    head: Head,
    row: Row,
    omitted: Vec<u32>,
}

/// Replays each step, logs it, and keeps every version that a commit showed.
#[derive(Default)]
struct Source {
    is_keyed: bool,
    /// With the transaction that made each.
    rows: Vec<(Row, i64)>,
    past: Vec<(Row, i64, i64)>,
    now: i64,
    log: Vec<Change>,
}

impl Source {
    fn step(&mut self, step: &Step) {
        let has_key = |key: Option<i64>| self.is_keyed && self.rows.iter().any(|(row, _)| row[0] == key);
        match step {
            Step::Insert(row) if !has_key(row[0]) => self.add(Operation::Insert, row.clone(), Vec::new()),
            Step::Update(pick, new) if !self.rows.is_empty() => {
                let old = self.rows[pick % self.rows.len()].0.clone();
                let row: Row = old.iter().zip(new).map(|(old, new)| new.unwrap_or(*old)).collect();
                let moves = !self.is_keyed || row[0] != old[0];
                if !(moves && has_key(row[0])) && (self.is_keyed || row != old) {
                    self.take(&old, moves.then_some(Operation::Before));
                    let omitted = (1..WIDTH as u32).filter(|it| self.is_keyed && new[*it as usize].is_none());
                    self.add(if moves { Operation::Insert } else { Operation::Update }, row, omitted.collect());
                }
            }
            Step::Delete(pick) if !self.rows.is_empty() => {
                self.take(&self.rows[pick % self.rows.len()].0.clone(), Some(Operation::Delete));
            }
            Step::Truncate => {
                self.rows.clone().iter().for_each(|(row, _)| self.take(row, None));
                self.write(Operation::Truncate, vec![None; WIDTH], Vec::new());
            }
            Step::Commit | Step::Cut => self.now += 1,
            _ => {}
        }
    }

    fn add(&mut self, operation: Operation, row: Row, omitted: Vec<u32>) {
        self.rows.push((row.clone(), self.now));
        let logged = (0..).zip(row).map(|(place, value)| value.filter(|_| !omitted.contains(&place)));
        self.write(operation, logged.collect(), omitted);
    }

    fn take(&mut self, row: &Row, operation: Option<Operation>) {
        let (_, since) = self.rows.remove(self.rows.iter().rposition(|(other, _)| other == row).unwrap());
        self.past.extend((since < self.now).then(|| (row.clone(), since, self.now)));
        let logged = if self.is_keyed { vec![row[0], None, None] } else { row.clone() };
        operation.into_iter().for_each(|operation| self.write(operation, logged.clone(), Vec::new()));
    }

    fn write(&mut self, operation: Operation, row: Row, omitted: Vec<u32>) {
        let head = Head { operation, position: LogPosition(self.now as u64), time: self.now };
        self.log.push(Change { head, row, omitted });
    }

    fn expected(&self, deletes: Deletes) -> Vec<Row> {
        let with = |row: &Row, first, end| match deletes {
            Deletes::Hard => row.clone(),
            Deletes::Soft => [&row[..], &[Some(i64::from(Option::is_some(&end))), end]].concat(),
            Deletes::History => [&row[..], &[Some(first), end]].concat(),
        };
        let is_last = |place: usize, row: &Row| {
            let later = self.past[place + 1..].iter().map(|it| &it.0).chain(self.rows.iter().map(|it| &it.0));
            !self.is_keyed || later.into_iter().all(|other| other[0] != row[0])
        };
        let past = self.past.iter().enumerate().filter(|(place, (row, ..))| match deletes {
            Deletes::Hard => false,
            Deletes::Soft => is_last(*place, row),
            Deletes::History => true,
        });
        let past = past.map(|(_, (row, first, end))| with(row, *first, Some(*end)));
        self.rows.iter().map(|(row, first)| with(row, *first, None)).chain(past).collect()
    }
}

#[derive(Default)]
struct Effect {
    added: Vec<Row>,
    removed: Vec<Row>,
    missing: Vec<Row>,
}

impl Sink for Effect {
    fn add(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        self.added.extend(rows_of(&columns));
        Ok(())
    }

    fn remove(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        self.removed.extend(rows_of(&columns));
        Ok(())
    }

    fn miss(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        self.missing.extend(rows_of(&columns));
        Ok(())
    }
}

fn rows_of(columns: &[ArrayRef]) -> Vec<Row> {
    let columns: Vec<_> = columns.iter().map(|values| cast(values, &DataType::Int64).unwrap()).collect();
    let value = |values: &ArrayRef, row| values.is_valid(row).then(|| values.as_primitive::<Int64Type>().value(row));
    (0..columns[0].len()).map(|row| columns.iter().map(|values| value(values, row)).collect()).collect()
}

fn arrays<'a>(rows: impl Iterator<Item = &'a Row> + Clone) -> Vec<ArrayRef> {
    (0..WIDTH).map(|place| Arc::new(Int64Array::from_iter(rows.clone().map(|row| row[place]))) as ArrayRef).collect()
}

/// How the work is split.
#[derive(Clone, Copy, Debug)]
struct Split {
    memory: usize,
    threads: usize,
    batch: usize,
}

fn splits() -> impl Strategy<Value = Split> {
    (prop::sample::select(vec![6000, 1 << 24]), 1..3_usize, 1..20_usize).prop_map(|(memory, threads, batch)| Split {
        memory,
        threads,
        batch,
    })
}

/// Does what an owner and a target do. Also gives the updates whose rows were missing.
fn apply(table: &mut Vec<Row>, rules: &Rules, mut log: &[Change], split: Split) -> (Tally, Vec<Row>) {
    let truncate = log.iter().rposition(|change| change.head.operation == Operation::Truncate);
    if let Some(last) = truncate.filter(|_| !rules.keeps_past()) {
        (*table, log) = (Vec::new(), &log[last + 1..]);
    }
    let mut changes = Spill::new(split.memory);
    let goes_on = |change: &Change, _: &Change| change.head.operation == Operation::Before;
    for batch in Vec::from_iter(log.chunk_by(goes_on)).chunks(split.batch) {
        let batch = || batch.iter().copied().flatten();
        let mask = |it: &Change| {
            (!it.omitted.is_empty())
                .then(|| encode_omitted(Fallback::Unknown, it.omitted.iter().copied().map(ColumnId)))
        };
        let heads =
            head_columns(&Vec::from_iter(batch().map(|it| it.head)), Some(BinaryArray::from_iter(batch().map(mask))));
        changes.push([arrays(batch().map(|change| &change.row)), heads.into()].concat()).unwrap();
    }
    let pick = |row: &Row, places: &[usize]| Row::from_iter(places.iter().map(|place| row[*place]));
    let wanted: Vec<_> =
        rows_to_read(rules, &changes, 0).unwrap().batches().flat_map(|it| rows_of(&it.unwrap())).collect();
    let read = table.iter().filter(|row| truncate.is_some() || wanted.contains(&pick(row, &rules.identity())));
    let spans = read.clone().filter(|_| rules.keeps_past()).map(|row| (row[WIDTH].unwrap(), row[WIDTH + 1]));
    let mut stored = Spill::new(split.memory);
    stored.push([arrays(read), past_values(rules.deletes, spans)].concat()).unwrap();

    let mut effects: Vec<_> = (0..split.threads).map(|_| Effect::default()).collect();
    let allowance = Allowance { memory: split.memory, cancel: &Cancel::default() };
    let tally = Input { rules, changes: &changes, stored: &stored }.fold(&mut effects, allowance).unwrap();
    for removed in effects.iter().flat_map(|effect| &effect.removed) {
        table.remove(table.iter().position(|row| pick(row, &rules.removed_by()) == *removed).expect("a stored row"));
    }
    let (added, before): (Vec<_>, _) = (effects.iter().flat_map(|effect| effect.added.clone()).collect(), table.len());
    if rules.replaces_by_key() {
        table.retain(|row| added.iter().all(|new| new[0] != row[0]));
        assert_eq!((before - table.len()) as u64, tally.updated);
    }
    table.extend(added);
    (tally, effects.into_iter().flat_map(|effect| effect.missing).collect())
}

fn rules(is_keyed: bool, deletes: Deletes, has_read_all: bool) -> Rules {
    Rules {
        ids: (0..WIDTH as u32).map(ColumnId).collect(),
        width: WIDTH,
        key: if is_keyed { vec![0] } else { Vec::new() },
        is_multiset: !is_keyed,
        deletes,
        has_read_all: has_read_all || deletes != Deletes::Hard,
        is_copy: false,
    }
}

/// Copies of one row differ only in when they began, and any of them may be the one that ends.
fn comparable(rows: &[Row], rules: &Rules) -> Vec<Row> {
    let halves = |row: &Row| match rules.key.is_empty() && rules.deletes == Deletes::History {
        true => vec![row[..=WIDTH].to_vec(), [&row[..WIDTH], &[None, row[WIDTH + 1]]].concat()],
        false => vec![row.clone()],
    };
    let mut rows: Vec<_> = rows.iter().flat_map(halves).collect();
    rows.sort();
    rows
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, ..seeded() })]

    #[test]
    fn the_net_effect_equals_a_replay(
        steps in steps(),
        (is_keyed, has_read_all) in any::<(bool, bool)>(),
        deletes in prop::sample::select(vec![Deletes::Hard, Deletes::Soft, Deletes::History]),
        split in splits(),
    ) {
        let (rules, mut table) = (rules(is_keyed, deletes, has_read_all), Vec::new());
        let mut source = Source { is_keyed, ..Source::default() };
        for step in steps.iter().chain([&Step::Cut]) {
            source.step(step);
            if matches!(step, Step::Cut) {
                let (tally, missing) = apply(&mut table, &rules, &std::mem::take(&mut source.log), split);
                prop_assert_eq!((tally.broken, missing), (0, Vec::new()));
                prop_assert_eq!(comparable(&table, &rules), comparable(&source.expected(deletes), &rules));
            }
        }
    }

    #[test]
    fn a_copy_changes_only_the_rows_that_differ(before in steps(), after in steps(), is_keyed: bool, split in splits()) {
        let (rules, mut table) = (rules(is_keyed, Deletes::History, true), Vec::new());
        let mut source = Source { is_keyed, ..Source::default() };
        before.iter().chain([&Step::Cut]).for_each(|step| source.step(step));
        apply(&mut table, &rules, &std::mem::take(&mut source.log), split);
        let current = |table: &[Row]| Vec::from_iter(table.iter().filter(|it| it[4].is_none()).map(|it| it[..WIDTH].to_vec()));
        let (old, versions) = (current(&table), table.len());
        after.iter().take(8).chain([&Step::Cut]).for_each(|step| source.step(step));

        source.log.clear();
        source.write(Operation::Truncate, vec![None; WIDTH], Vec::new());
        let mut new = source.expected(Deletes::Hard);
        new.iter().for_each(|row| source.write(Operation::Insert, row.clone(), Vec::new()));
        apply(&mut table, &Rules { is_copy: true, ..rules }, &source.log, split);
        let mut now = current(&table);
        now.sort();
        new.sort();
        prop_assert_eq!(&now, &new);
        old.iter().for_each(|row| drop(new.iter().position(|it| it == row).map(|place| new.remove(place))));
        prop_assert_eq!(table.len(), versions + new.len());
    }
}

#[test]
fn an_update_of_a_missing_row_is_told_and_needs_all_its_values() {
    let split = Split { memory: 1 << 20, threads: 1, batch: 9 };
    for (new, broken) in [(Some(Some(2)), 0), (None, 1)] {
        let mut source = Source { is_keyed: true, rows: vec![(vec![Some(1); WIDTH], 0)], ..Source::default() };
        source.step(&Step::Update(0, vec![None, Some(Some(2)), new]));
        let (tally, missing) = apply(&mut Vec::new(), &rules(true, Deletes::Hard, true), &source.log, split);
        assert_eq!((tally.broken, missing), (broken, vec![vec![Some(1), Some(2), new.flatten()]]));
    }
}
