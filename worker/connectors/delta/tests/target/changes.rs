//! What the model leaves out: positions, other writers, and the cases that must be refused.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use lakeferry_common::json::Opaque;
use lakeferry_common::schema::Column;
use lakeferry_common::target::Write::{self, Replace};
use lakeferry_common::target::{Batch, Change, Commit, Named, Origin};
use lakeferry_common::testing::seeded;
use proptest::prelude::*;
use serde_json::json;

use crate::fixture::{Lake, bigints, columns, done};

pub fn copied(ids: &[i64]) -> Lake {
    let lake = Lake::new();
    lake.commit(&Batch { position: Some(Opaque::new(&0)), ..lake.staged(Replace, ids) });
    lake
}

pub fn change(lake: &Lake, rows: &[i64], deletes: &[i64]) -> Commit {
    lake.change(&lake.staged(Write::Change, rows), &[0], vec![bigints(deletes)], |_| ())
}

fn kept(spec: &str, old: &str) -> (Column, Origin) {
    (columns(&[spec]).remove(0), Origin::Column(old.to_owned()))
}

fn added(name: &str, value: Option<i64>) -> (Column, Origin) {
    let value: ArrayRef = Arc::new(Int64Array::from(vec![value]));
    (columns(&[&format!("{name} bigint")]).remove(0), Origin::Value(value))
}

fn restore(lake: &Lake, version: u64) {
    lake.foreign_commit(version, &[json!({"commitInfo": {"operation": "RESTORE"}})]);
}

#[test]
fn a_key_that_the_table_has_twice_loses_both_rows() {
    let lake = copied(&[1, 1, 2, 2, 3]);
    assert_eq!(
        change(&lake, &[1], &[2]),
        Commit::Done { version: Some(1), inserted: 0, updated: 1, deleted: 3, rows: 2 }
    );
    assert_eq!(lake.ids(), [1, 3]);
}

#[test]
fn an_empty_change_records_its_position_and_a_repeated_one_its_answer() {
    let lake = copied(&[1]);
    let batch = lake.staged(Write::Change, &[]);
    for _ in 0..2 {
        assert_eq!(lake.change(&batch, &[0], Vec::new(), |_| ()), done(1, 0, 0, 1));
    }
    let existing = lake.target.inspect(&lake.name).unwrap().unwrap();
    assert_eq!((existing.marker, existing.position.unwrap().as_str()), (Some(batch.marker), r#"{"lsn":2}"#));
}

#[test]
fn an_unexpected_table_gets_no_file() {
    let lake = copied(&[1, 2]);
    let batch = lake.staged(Write::Change, &[1]);
    let files = lake.data_files();
    assert_eq!(lake.change(&batch, &[0], vec![bigints(&[9])], |it| it.must_delete = true), Commit::Unexpected);
    assert_eq!(lake.data_files(), files);
}

#[test]
fn a_restore_conflicts_unless_the_caller_has_seen_it() {
    let lake = copied(&[1]);
    let batch = lake.staged(Write::Change, &[2]);
    restore(&lake, 1);
    assert_eq!(lake.change(&batch, &[0], Vec::new(), |_| ()), Commit::Conflict);
    assert_eq!(change(&lake, &[2], &[]), done(2, 1, 0, 2));

    assert!(lake.target.inspect(&lake.name).unwrap().unwrap().position.is_some());
    restore(&lake, 3);
    assert_eq!(change(&lake, &[3], &[]), Commit::Conflict);
    assert!(lake.target.inspect(&lake.name).unwrap().unwrap().position.is_none());
    assert_eq!(change(&lake, &[3], &[]), done(4, 1, 0, 3));

    lake.target.inspect(&lake.name).unwrap();
    restore(&lake, 5);
    assert_eq!(lake.alter(vec![kept("key bigint", "id")]).unwrap(), Commit::Conflict);
}

#[test]
fn files_are_rewritten_only_where_they_would_be_misread() {
    let lake = copied(&[1, 2]);
    let rewrites = |columns| {
        let Commit::Done { version: Some(version), rows: 2, .. } = lake.alter(columns).unwrap() else { panic!() };
        !lake.actions(version, "remove").is_empty()
    };
    assert!(!rewrites(vec![kept("id bigint", "id"), added("n", None)]));
    assert!(rewrites(vec![kept("key bigint", "id"), kept("n bigint", "n")]));
    assert!(rewrites(vec![kept("key bigint", "key")]));
    assert!(!lake.actions(3, "metaData")[0].to_string().contains("columnMapping"));

    assert!(!rewrites(vec![kept("the key bigint", "key"), added("n", None)]));
    assert!(rewrites(vec![kept("the key bigint", "the key"), added("n", Some(7))]));
    assert!(!rewrites(vec![kept("id bigint", "the key"), added("n", None)]));
    assert!(lake.scan().iter().all(|batch| batch.column(1).null_count() == batch.num_rows()));
    assert_eq!(lake.ids(), [1, 2]);
}

#[test]
fn a_partition_column_cannot_be_dropped_nor_a_type_narrowed() {
    let mut lake = Lake::new();
    lake.settings.partition_by = vec![1];
    let mut batch = lake.plan(Write::Change, &columns(&["id bigint", "day bigint"])).unwrap();
    lake.stage(&mut batch, vec![bigints(&[1]), bigints(&[2])]).unwrap();
    assert_eq!(lake.change(&batch, &[0], Vec::new(), |_| ()), done(0, 1, 0, 1));

    let dropped = lake.alter(vec![kept("id bigint", "id"), added("day", None)]).unwrap_err();
    assert!(dropped.message.contains("partitioned by 'day'"), "{dropped}");
    let narrowed = lake.alter(vec![kept("id int", "id"), kept("day bigint", "day")]).unwrap_err();
    assert!(narrowed.message.contains("column 'id'"), "{narrowed}");
}

#[test]
fn a_key_that_the_batch_has_twice_is_refused() {
    let lake = copied(&[1]);
    let values = lake.spill(vec![bigints(&[1])]);
    let deletes = Named { columns: &[0], values: &values };
    let change = Change { deletes, is_keyed: true, must_update: None, must_delete: false };
    let error = lake.target.change(&lake.staged(Write::Change, &[1]), change, lake.allowance()).unwrap_err();
    assert!(error.message.contains("a key twice"), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, ..seeded() })]

    #[test]
    fn whole_numbers_match_however_they_are_spread(
        batches in prop::collection::vec(prop::collection::btree_map(0..900_i64, any::<bool>(), 0..600), 3),
        (first, step) in prop::sample::select(vec![(-300, 1), (i64::MIN, 3), (i64::MAX, -1), (i64::MIN, 1 << 53)]),
        memory in prop::sample::select(vec![4096, 64 << 10, 32 << 20]),
    ) {
        let mut all = BTreeSet::from([i64::MIN, i64::MAX]);
        let mut lake = copied(&Vec::from_iter(all.clone()));
        lake.memory = memory;
        for batch in batches {
            let ids = |wanted| batch.iter().filter(move |(_, stays)| **stays == wanted).map(|(id, _)| first + id * step);
            let deleted = ids(false).filter(|id| all.remove(id)).count() as u64;
            let updated = ids(true).filter(|id| !all.insert(*id)).count() as u64;
            let outcome = change(&lake, &Vec::from_iter(ids(true).rev()), &Vec::from_iter(ids(false)));
            let Commit::Done { version, inserted, .. } = outcome else { panic!("{outcome:?}") };
            prop_assert_eq!(outcome, Commit::Done { version, inserted, updated, deleted, rows: all.len() as u64 });
            prop_assert_eq!(lake.ids(), Vec::from_iter(all.clone()));
        }
    }
}
