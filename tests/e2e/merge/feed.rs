//! The change data feed, as deltalake reads it.

use serde_json::json;

use super::{Job, counts};

const FEED: [&str; 2] = ["--change-data-feed", "true"];

#[test]
fn a_merge_shows_updates_and_a_delete_insert_shows_both_halves() {
    for (options, before, after) in [
        (&[][..], "update_preimage", "update_postimage"),
        (&["--strategy", "switch", "--partition-by", "kind"], "update_preimage", "update_postimage"),
        (&["--strategy", "delete-insert", "--deletion-vectors", "false"], "delete", "insert"),
    ] {
        let job = Job::with_items(&[options, &FEED].concat());
        job.change_items("VALUES (5, 'changed', 0), (500, 'new', 1)");
        job.merge(options).run().succeeds();
        let mut changes = [
            json!([1, before, 5, "kind2", 5]),
            json!([1, after, 5, "changed", 0]),
            json!([1, "insert", 500, "new", 1]),
        ];
        changes.sort_by_key(|change| (change[1].to_string(), change[2].as_i64()));
        assert_eq!(job.table().changes_since(1), json!(changes), "{options:?}");
        job.assert_holds("TABLE model");
    }
}

#[test]
fn appends_slices_and_overwrites_are_explained_too() {
    let job = Job::with_items(&FEED);
    job.change_items("VALUES (5, 'changed', 0), (500, 'new', 1)");
    job.merge(&[]).run().succeeds();
    job.sync("append", &[]).run().succeeds();
    assert_eq!(counts(job.sync("append", &["--where", "id >= 90"])), [1, 0, 13]);
    job.sync("overwrite", &[]).run().succeeds();
    job.table().assert_feed_explains_every_version();

    job.database.execute("DELETE FROM t WHERE id = 5");
    job.sync("overwrite", &["--partition-by", "kind"]).run().succeeds();
    let changes = json!([[5, "delete", 5, "changed", 0], [5, "delete", 500, "new", 1], [5, "insert", 500, "new", 1]]);
    assert_eq!(job.table().changes_since(5), changes);
}

#[test]
fn rows_that_are_only_widened_are_no_change() {
    let job = Job::with_items(&FEED);
    job.database
        .execute("ALTER TABLE t ALTER amount TYPE bigint; ALTER TABLE model ALTER amount TYPE bigint; TRUNCATE t");
    job.merge(&[]).run().succeeds();
    assert_eq!((job.table().describe().types()[2], job.table().changes_since(1)), ("long", json!([])));

    job.database.execute("ALTER TABLE t ALTER amount TYPE text; ALTER TABLE model ALTER amount TYPE text");
    job.change_items("VALUES (500, 'new', 'lots')");
    job.merge(&[]).run().succeeds();
    assert_eq!(job.table().changes_since(2), json!([[2, "insert", 500, "new", "lots"]]));
    job.assert_holds("TABLE model");
}

#[test]
fn an_overwrite_with_a_wider_type_shows_the_old_rows_in_it() {
    let job = Job::new("CREATE TABLE t AS SELECT 1 AS id, 2 AS dropped");
    job.sync("overwrite", &FEED).run().succeeds();
    job.database.execute("DROP TABLE t; CREATE TABLE t AS SELECT 'one' AS id");
    job.sync("overwrite", &[]).run().succeeds();
    assert_eq!(job.table().changes_since(1), json!([[1, "delete", "1"], [1, "insert", "one"]]));
}
