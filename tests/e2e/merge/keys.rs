//! What each strategy touches, and keys that are there twice.

use serde_json::json;

use super::{Job, counts};
use crate::harness::stray_files;

const UNKEYED: &str = "CREATE TABLE t (id int, kind text, version int, secret text)";

#[test]
fn a_merge_marks_rows_and_each_other_way_rewrites_what_it_says() {
    for (options, files_kept, vectors, operation) in [
        (&[][..], 2, 1, "MERGE"),
        (&["--strategy", "delete-insert"], 2, 1, "DELETE AND INSERT"),
        (&["--deletion-vectors", "false"], 1, 0, "MERGE"),
        (&["--strategy", "switch"], 0, 0, "MERGE"),
    ] {
        let job = Job::with_items(options);
        job.change_items("SELECT n, 'later', n FROM generate_series(201, 210) n");
        job.merge(options).run().succeeds();
        let before = job.table().describe().adds;
        job.change_items("VALUES (5, 'changed', 0), (7, NULL, NULL), (500, 'new', 1)");
        assert_eq!(counts(job.merge(options)), [1, 2, 0]);

        let after = job.table().describe();
        let kept = after.adds.iter().filter(|add| before.iter().any(|old| old["path"] == add["path"]));
        let marked: Vec<_> = after.adds.iter().filter(|add| add["deletionVector"].is_object()).collect();
        assert_eq!((kept.count(), marked.len()), (files_kept, vectors), "{options:?}");
        assert!(marked.iter().all(|add| add["stats"]["tightBounds"] == false && add["stats"]["numRecords"] == 100));
        assert_eq!(after.features.contains(&"deletionVectors".to_owned()), vectors > 0, "{options:?}");
        assert_eq!(after.operation, operation);
        job.assert_holds("TABLE model");
    }
}

#[test]
fn vectors_add_up_until_a_file_has_no_row_left_and_is_dropped() {
    let job = Job::with_items(&["--table-properties", "delta.autoOptimize.autoCompact=false"]);
    let first = job.table().describe().adds.remove(0);
    for (ids, cardinality) in [("1, 10", json!(10)), ("5, 20", json!(20)), ("21, 100", json!(null))] {
        job.change_items(&format!("SELECT n, '{ids}', 0 FROM generate_series({ids}) n"));
        job.merge(&[]).run().succeeds();
        let add = job.table().describe().adds.into_iter().find(|add| add["path"] == first["path"]);
        assert_eq!(add.map_or(json!(null), |add| add["deletionVector"]["cardinality"].clone()), cardinality);
        job.assert_holds("TABLE model");
    }
}

#[test]
fn an_empty_batch_commits_nothing() {
    let job = Job::with_items(&[]);
    job.database.execute("TRUNCATE t");
    for strategy in ["merge", "switch"] {
        assert_eq!(counts(job.merge(&["--strategy", strategy])), [0, 0, 0]);
    }
    assert_eq!(job.table().describe().version, 0);
}

#[test]
fn a_key_that_the_source_has_twice_is_shown_and_nothing_is_written() {
    let job = Job::new(UNKEYED);
    job.merge(&[]).run().fails(2, "--key");
    job.database.execute("INSERT INTO t VALUES (1, 'a', 1, 'hush'), (7, NULL, 1, 'hush'), (7, NULL, 2, 'hush')");
    let outcome = job.merge(&["--key", "id,kind"]).run().fails(1, "more than one row with the key id = 7, kind = NULL");
    assert!(!outcome.says("hush"));
    assert_eq!(stray_files(&job.lake), [""; 0]);
    assert!(!job.path().exists());
}

#[test]
fn a_cursor_says_which_of_a_keys_rows_is_newest() {
    let job = Job::new(UNKEYED);
    let merge = || job.merge(&["--key", "id", "--cursor", "version"]);
    job.database.execute(
        "INSERT INTO t VALUES (1, 'old', 1), (1, 'old', 1), (1, 'new', 3), (1, 'unset', NULL), (2, 'only', 2)",
    );
    assert_eq!(counts(merge()), [2, 0, 0]);
    job.database.execute("INSERT INTO t VALUES (2, 'newer', 5), (2, 'between', 4), (3, 'third', 4)");
    assert_eq!(counts(merge()), [1, 1, 0]);
    let newest = "SELECT DISTINCT ON (id) * FROM t ORDER BY id, version DESC NULLS LAST";
    job.assert_holds(newest);

    let files = job.table().describe().adds;
    assert_eq!(counts(merge()), [0, 0, 0]);
    assert_eq!(job.table().describe().adds, files, "rows that are only read again add no file");
    job.assert_holds(newest);

    job.database.execute("INSERT INTO t VALUES (3, 'x', 9), (3, 'y', 9)");
    merge().run().fails(1, "the key id = 3 and its highest value of 'version'");
}

#[test]
fn a_row_that_is_older_than_the_targets_replaces_nothing() {
    let job = Job::new(&format!("{UNKEYED}; INSERT INTO t VALUES (1, 'first', 5), (2, 'first', 5), (3, 'first', 5)"));
    job.sync("overwrite", &[]).run().succeeds();
    job.database.execute("TRUNCATE t; INSERT INTO t VALUES (1, 'second', 4), (2, 'second', 5), (3, 'second', 6)");
    assert_eq!(counts(job.merge(&["--key", "id", "--cursor", "version"])), [0, 2, 0]);
    assert_eq!(job.table().sql("SELECT kind FROM t ORDER BY id"), json!([["first"], ["second"], ["second"]]));
}

#[test]
fn a_key_that_the_target_has_twice_fails_only_a_merge_that_matches_it() {
    let job = Job::new(&format!("{UNKEYED}; INSERT INTO t VALUES (1, 'a'), (2, 'it''s'), (2, 'it''s')"));
    job.sync("overwrite", &[]).run().succeeds();
    job.database.execute("DELETE FROM t WHERE id = 2");
    assert_eq!(counts(job.merge(&["--key", "kind"])), [0, 1, 0]);
    job.database.execute("INSERT INTO t VALUES (2, 'it''s')");
    job.merge(&["--key", "kind"]).run().fails(1, "the target table has more than one row with the key kind = 'it");
    assert_eq!((job.table().describe().version, stray_files(&job.lake)), (1, vec![]));
}
