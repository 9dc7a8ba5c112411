//! Random changes, alterations and fetches, against a table that is a list of rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, Int16Array, ListArray, RecordBatch, StringArray, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, concat};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use lakeferry_common::schema::{Column, ColumnType};
use lakeferry_common::target::{Commit, Named, Origin, Write};
use lakeferry_common::testing::seeded;
use lakeferry_common::widen::widen;
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::fixture::{Lake, columns};

const NAMES: [&str; 7] = ["a", "b", "c", "d", "e", "f", "g"];
const TYPES: [&str; 6] = ["smallint", "int", "bigint", "double", "text", "double[]"];

/// An array of one for each column.
type Row = Vec<ArrayRef>;

struct Model {
    lake: Lake,
    random: TestRng,
    columns: Vec<Column>,
    /// Empty where the table has no key.
    key: Vec<usize>,
    rows: Vec<Row>,
}

fn shown(values: &[ArrayRef]) -> Vec<String> {
    let options = FormatOptions::default().with_null("NULL");
    values.iter().map(|it| ArrayFormatter::try_new(it, &options).unwrap().value(0).to_string()).collect()
}

fn sorted(rows: &[Row]) -> Vec<Vec<String>> {
    let mut rows: Vec<_> = rows.iter().map(|row| shown(row)).collect();
    rows.sort();
    rows
}

fn pick(row: &Row, columns: &[usize]) -> Row {
    columns.iter().map(|column| row[*column].clone()).collect()
}

fn to_arrays(rows: &[Row]) -> Vec<ArrayRef> {
    let column = |at: usize| concat(&Vec::from_iter(rows.iter().map(|row| row[at].as_ref()))).unwrap();
    (0..rows.first().map_or(0, Vec::len)).map(column).collect()
}

fn to_rows(arrays: &[ArrayRef]) -> Vec<Row> {
    (0..arrays[0].len()).map(|row| arrays.iter().map(|values| values.slice(row, 1)).collect()).collect()
}

fn rows_of(batches: &[RecordBatch]) -> Vec<Row> {
    batches.iter().flat_map(|batch| to_rows(batch.columns())).collect()
}

/// Takes out one row that has `values` in the columns `by`.
fn take(rows: &mut Vec<Row>, by: &[usize], values: &[ArrayRef]) -> bool {
    let values = shown(values);
    rows.iter().position(|row| shown(&pick(row, by)) == values).map(|at| rows.swap_remove(at)).is_some()
}

impl Model {
    fn below(&mut self, end: usize) -> usize {
        self.random.next_u32() as usize % end
    }

    fn value(&mut self, ty: &ColumnType) -> ArrayRef {
        let number = self.below(6);
        match ty {
            _ if self.below(7) == 0 => new_null_array(&ty.to_arrow(), 1),
            ColumnType::Double => Arc::new(Float64Array::from(vec![[0.0, -0.0, f64::NAN, 1.0, 2.5, -1.0][number]])),
            ColumnType::Text => Arc::new(StringArray::from(vec![["1", "2", "é", "z/", "0", "-0"][number].repeat(40)])),
            ColumnType::List(element) => {
                let (field, values) = (element.element_field(), self.value(element).slice(0, number.min(1)));
                Arc::new(ListArray::new(field, OffsetBuffer::from_lengths([values.len()]), values, None))
            }
            _ => cast(&Int16Array::from(vec![number as i16]), &ty.to_arrow()).unwrap(),
        }
    }

    /// New ones, and some that the table has.
    fn some_rows(&mut self) -> Vec<Row> {
        let row = |model: &mut Self| match model.below(2 * model.rows.len() + 1) {
            old if old < model.rows.len() => model.rows[old].clone(),
            _ => model.columns.clone().iter().map(|column| model.value(&column.ty)).collect(),
        };
        (0..self.below(12)).map(|_| row(self)).collect()
    }

    fn change(&mut self) {
        let is_keyed = !self.key.is_empty();
        let by = if is_keyed { self.key.clone() } else { Vec::from_iter(0..self.columns.len()) };
        let mut staged = self.some_rows();
        let mut deletes: Vec<_> = self.some_rows().iter().step_by(2).map(|row| pick(row, &by)).collect();
        if is_keyed {
            let mut keys = std::collections::HashSet::new();
            deletes.retain(|key| keys.insert(shown(key)));
            staged.retain(|row| keys.insert(shown(&pick(row, &by))));
        }
        let before = self.rows.clone();
        let deleted = deletes.iter().filter(|values| take(&mut self.rows, &by, values)).count() as u64;
        let updated = staged.iter().filter(|row| is_keyed && take(&mut self.rows, &by, &pick(row, &by))).count() as u64;
        self.rows.extend(staged.clone());

        let mut batch = self.lake.plan(Write::Change, &self.columns).unwrap();
        staged.chunks(5).for_each(|rows| self.lake.stage(&mut batch, to_arrays(rows)).unwrap());
        let commit = |must_update, must_delete| {
            self.lake.change(&batch, &by, to_arrays(&deletes), |change| {
                (change.is_keyed, change.must_update, change.must_delete) = (is_keyed, must_update, must_delete);
            })
        };
        assert_eq!(commit(Some(updated + 1), false), Commit::Unexpected);
        let finds_all = deleted == deletes.len() as u64;
        assert!(finds_all || commit(None, true) == Commit::Unexpected);
        let outcome = commit(Some(updated), finds_all);
        let Commit::Done { version, .. } = outcome else { panic!("{outcome:?}") };
        let (inserted, rows) = (staged.len() as u64 - updated, self.rows.len() as u64);
        assert_eq!(outcome, Commit::Done { version, inserted, updated, deleted, rows });
        if self.lake.settings.change_data_feed == Some(true) {
            assert_eq!(sorted(&self.replay_feed(before, version.unwrap())), sorted(&self.rows));
        }
    }

    fn replay_feed(&self, mut rows: Vec<Row>, version: u64) -> Vec<Row> {
        let (all, mut new) = (Vec::from_iter(0..self.columns.len()), Vec::new());
        for row in rows_of(&self.lake.feed(version)) {
            match shown(&row)[all.len()].as_str() {
                "insert" | "update_postimage" => new.push(pick(&row, &all)),
                _ => assert!(take(&mut rows, &all, &pick(&row, &all))),
            }
        }
        [rows, new].concat()
    }

    fn alter(&mut self) {
        let partition_by = self.lake.settings.partition_by.clone();
        let mut new: Vec<_> = self.columns.iter().map(|it| (it.clone(), Origin::Column(it.name.clone()))).collect();
        // The first two columns stay in their places, since the key and the partitions are among them.
        for _ in 0..=self.below(2) {
            let (one, other) = (self.below(new.len()), self.below(new.len()));
            let ty: ColumnType = TYPES[self.below(TYPES.len())].parse().unwrap();
            let free: Vec<_> = NAMES.iter().filter(|name| new.iter().all(|(it, _)| it.name != **name)).collect();
            let name = free[self.below(free.len().min(2))].to_string();
            match self.below(6) {
                0 | 1 if new.len() < NAMES.len() - 1 => {
                    let value = if self.below(2) == 0 { new_null_array(&ty.to_arrow(), 1) } else { self.value(&ty) };
                    new.push((Column::new(name, ty), Origin::Value(value)));
                }
                2 => new[one].0.name = name,
                3 => (new[one].0.name, new[other].0.name) = (new[other].0.name.clone(), new[one].0.name.clone()),
                4 if ty.holds(&new[one].0.ty) && !(partition_by.contains(&one) && ty == ColumnType::Double) => {
                    new[one].0.ty = ty;
                }
                _ if one > 1 => drop(new.remove(one)),
                _ => {}
            }
        }
        match self.lake.alter(new.clone()) {
            Err(error) if self.lake.settings.change_data_feed == Some(true) => {
                return assert!(error.message.contains("a change data feed"), "{error}");
            }
            outcome => assert!(matches!(outcome, Ok(Commit::Done { inserted: 0, deleted: 0, .. })), "{outcome:?}"),
        }
        let value = |row: &Row, (column, origin): &(Column, Origin)| match origin {
            Origin::Column(old) => widen(&row[self.columns.iter().position(|it| it.name == *old).unwrap()], &column.ty),
            Origin::Value(value) => widen(value, &column.ty),
        };
        self.rows = self.rows.iter().map(|row| new.iter().map(|it| value(row, it).unwrap()).collect()).collect();
        self.columns = new.into_iter().map(|(column, _)| column).collect();
    }

    fn fetch(&mut self) {
        let by = [self.below(self.columns.len())];
        let wanted: Vec<_> = self.some_rows().iter().map(|row| pick(row, &by)).collect();
        let values = self.lake.spill(to_arrays(&wanted));
        let table = self.lake.plan(Write::Change, &self.columns).unwrap().table;
        let fetch = |wanted| {
            let mut rows = Vec::new();
            let mut keep = |arrays: Vec<ArrayRef>| {
                rows.extend(to_rows(&arrays));
                Ok(())
            };
            self.lake.target.fetch(&table, wanted, self.lake.allowance(), &mut keep).unwrap();
            rows
        };
        assert_eq!(sorted(&fetch(None)), sorted(&self.rows));
        let wanted = sorted(&wanted);
        let those = |mut rows: Vec<Row>| {
            rows.retain(|row| wanted.contains(&shown(&pick(row, &by))));
            sorted(&rows)
        };
        assert_eq!(those(fetch(Some(Named { columns: &by, values: &values }))), those(self.rows.clone()));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, max_shrink_iters: 0, ..seeded() })]

    #[test]
    fn the_table_follows_the_model(
        seed in any::<[u8; 32]>(),
        key in prop::sample::select(vec![vec![], vec![], vec![0], vec![1, 0]]),
        (is_partitioned, is_mapped, has_feed, rewrites) in any::<(bool, bool, bool, bool)>(),
        memory in prop::sample::select(vec![2048, 32 << 20]),
    ) {
        let mut lake = Lake::new();
        lake.memory = memory;
        lake.settings.partition_by = Vec::from_iter(is_partitioned.then_some(0));
        lake.settings.properties.extend(is_mapped.then(|| ("delta.columnMapping.mode".into(), "name".into())));
        lake.settings.change_data_feed = Some(has_feed);
        lake.settings.deletion_vectors = rewrites.then_some(false);
        let random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
        let columns = columns(&["a smallint", "b double", "c text", "d double[]"]);
        let mut model = Model { lake, random, columns, key, rows: Vec::new() };
        for step in 0..20 {
            match model.below(8) {
                0 | 1 if step > 0 => model.alter(),
                2 if step > 0 => model.fetch(),
                _ => model.change(),
            }
            model.lake.target.maintain(&model.lake.name, model.lake.allowance()).unwrap();
            let existing = model.lake.target.inspect(&model.lake.name).unwrap().unwrap();
            let columns = model.columns.iter().map(|column| (column.name.clone(), Some(column.ty.clone())));
            prop_assert_eq!(existing.columns, Vec::from_iter(columns));
            prop_assert_eq!(existing.rows, model.rows.len() as u64);
            prop_assert_eq!(sorted(&rows_of(&model.lake.scan())), sorted(&model.rows));
        }
    }
}
