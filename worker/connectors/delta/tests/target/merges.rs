//! Merges where the command cannot reach: almost no memory, a cancelled call, and rare deletion vectors.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::Int32Array;
use lakeferry_common::json::Opaque;
use lakeferry_common::target::Write::{self, Replace};
use lakeferry_common::target::{Allowance, Batch, Commit, Merge, Reread, Strategy};
use lakeferry_common::testing::seeded;
use lakeferry_common::{Cancel, ErrorKind};
use proptest::prelude::*;
use serde_json::json;

use crate::fixture::{Lake, RUN, bigints, columns, done};

fn merge() -> Write {
    Write::Merge(Merge { key: vec![0], key_is_unique: false, newest_by: None, reread: None, strategy: Strategy::Merge })
}

fn append_unseen() -> Write {
    Write::Append { reread: Some(Reread { cursor: 0, highest: None, identity: vec![0] }) }
}

#[test]
fn inline_and_absolute_vectors_are_read_and_added_to() {
    for is_inline in [true, false] {
        let lake = Lake::new();
        lake.write(merge(), &[1, 2, 3, 4]);
        lake.write(merge(), &[2]);
        let mut add = lake.actions(1, "add").into_iter().find(|add| add["deletionVector"].is_object()).unwrap();
        let remove = json!({"remove": add});
        let file = lake.path().join(lake.data_files().remove(0));
        let size = add["deletionVector"]["sizeInBytes"].as_u64().unwrap() as usize;
        add["deletionVector"] = if is_inline {
            let mut bytes = std::fs::read(file).unwrap()[5..][..size].to_vec();
            bytes.resize(size.next_multiple_of(4), 0);
            json!({"storageType": "i", "pathOrInlineDv": z85::encode(bytes), "sizeInBytes": size, "cardinality": 1})
        } else {
            let url = format!("file://{}", file.display()).replace(' ', "%20").replace('#', "%23");
            json!({"storageType": "p", "pathOrInlineDv": url, "offset": 1, "sizeInBytes": size, "cardinality": 1})
        };
        lake.foreign_commit(2, &[remove, json!({"add": add})]);

        let updated = Commit::Done { version: Some(3), inserted: 1, updated: 2, deleted: 0, rows: 5 };
        assert_eq!(lake.write(merge(), &[2, 3, 5]), updated);
        assert_eq!(lake.ids(), [1, 2, 3, 4, 5]);
    }
}

#[test]
fn a_cancelled_merge_commits_nothing() {
    let lake = Lake::new();
    lake.write(Replace, &[1]);
    let cancel = Cancel::default();
    cancel.cancel();
    let error = lake.target.commit(&lake.staged(merge(), &[1]), Allowance { memory: 1 << 20, cancel: &cancel });
    assert_eq!(error.unwrap_err().kind, ErrorKind::Cancelled);
    assert!(!lake.commit_path(1).exists());
}

#[test]
fn a_batch_that_changes_no_row_commits_only_to_free_its_files_or_to_move_on() {
    let lake = Lake::new();
    lake.write(Replace, &[1]);
    let files = lake.data_files();
    assert_eq!(lake.write(append_unseen(), &[]), done(0, 0, 0, 1));
    assert_eq!(lake.write(append_unseen(), &[1]), done(1, 0, 0, 1));
    lake.target.sweep(&lake.name).unwrap();
    assert_eq!(lake.data_files(), files);

    let moved_on = || Batch { position: Some(Opaque::new(&7)), ..lake.staged(append_unseen(), &[]) };
    assert_eq!([lake.commit(&moved_on()), lake.commit(&moved_on())], [done(2, 0, 0, 1), done(2, 0, 0, 1)]);
}

#[test]
fn a_discard_deletes_the_vectors_of_its_own_failed_commit_and_no_others() {
    let lake = Lake::new();
    lake.write(merge(), &[1, 2, 3]);
    lake.write(merge(), &[1]);
    lake.as_job("other").write(merge(), &[2]);
    std::fs::remove_file(lake.commit_path(2)).unwrap();
    let files = lake.data_files();
    lake.write(merge(), &[3]);
    std::fs::remove_file(lake.commit_path(2)).unwrap();

    lake.target.discard(&lake.name, Some(RUN)).unwrap();
    assert_eq!(lake.data_files(), files);
    assert_eq!(lake.ids(), [1, 2, 3]);
}

#[test]
fn a_type_that_widens_after_the_plan_rewrites_the_table_in_the_same_commit() {
    let lake = Lake::new();
    let mut first = lake.plan(merge(), &columns(&["id int"])).unwrap();
    lake.stage(&mut first, vec![Arc::new(Int32Array::from(vec![1, 2]))]).unwrap();
    lake.commit(&first);

    let mut second = lake.plan(merge(), &columns(&["id int"])).unwrap();
    second.table.columns = columns(&["id bigint"]);
    lake.stage(&mut second, vec![bigints(&[2, 1 << 40])]).unwrap();
    lake.commit(&second);
    assert_eq!((lake.actions(1, "metaData").len(), lake.actions(1, "remove").len()), (1, 1));
    assert_eq!(lake.ids(), [1, 2, 1 << 40]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, ..seeded() })]

    #[test]
    fn the_rows_do_not_depend_on_the_memory(
        batches in prop::collection::vec((any::<bool>(), prop::collection::btree_set(0..900_i64, 0..600)), 2..5),
        memory in prop::sample::select(vec![512, 16 << 10]),
    ) {
        let mut lake = Lake::new();
        lake.memory = memory;
        let mut all = BTreeSet::new();
        for (is_merge, ids) in batches {
            let known = ids.intersection(&all).count() as u64;
            let outcome = lake.write(if is_merge { merge() } else { append_unseen() }, &Vec::from_iter(ids.clone()));
            let Commit::Done { inserted, updated, .. } = outcome else { panic!("{outcome:?}") };
            prop_assert_eq!((inserted, updated), (ids.len() as u64 - known, if is_merge { known } else { 0 }));
            all.extend(ids);
            prop_assert_eq!(lake.ids(), Vec::from_iter(all.clone()));
        }
    }
}
