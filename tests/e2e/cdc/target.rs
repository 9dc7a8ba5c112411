//! What happens to the lake and the state directory behind the job's back.

use serde_json::json;

use super::job::{Job, assert_only_streamed, files_under};
use super::{CHANGE_PAIR, LARGE, PAIR, error_of, with_event};
use crate::harness::*;

#[test]
fn a_lost_state_directory_costs_nothing_on_disk_or_in_s3() {
    for job in [Job::new(PAIR), Job::new(PAIR).in_s3()] {
        let job = job.copied();
        for change in [
            "",
            CHANGE_PAIR,
            "ALTER TABLE a RENAME v TO w; ALTER TABLE b ADD n int DEFAULT 1; DELETE FROM a WHERE id = 9",
        ] {
            std::fs::remove_dir_all(job.sandbox.path("state")).unwrap();
            job.stream(change);
        }
        job.assert_holds("a", "TABLE a");
        assert_eq!(job.slots("count(*)"), "1");
    }
}

#[test]
fn lost_cuts_never_leave_a_gap() {
    let job = Job::new(PAIR).copied();
    for loses_state in [false, true] {
        // The source has let go of changes that only the cuts hold.
        let following = job.follow(&[]);
        job.steer(&["pause", "--tables", "a"]).succeeds();
        job.database.execute_each(&format!("{CHANGE_PAIR};\nCHECKPOINT"));
        job.wait_until_released();
        following.kill();
        std::fs::remove_dir_all(job.sandbox.path("lake/_lakeferry")).unwrap();
        if loses_state {
            std::fs::remove_dir_all(job.sandbox.path("state")).unwrap();
        }
        assert!(with_event(&job.change(CHANGE_PAIR), "recopied").contains(&"a".into()));
        job.stream(CHANGE_PAIR);
    }
}

#[test]
fn a_table_that_someone_restored_overwrote_or_removed_is_copied_again() {
    let job = Job::new(PAIR).with(&["--deletion-vectors", "false"]).copied();
    job.stream(CHANGE_PAIR);
    job.table("a").other_writer("restore", json!({"version": 0}));
    // No change of its own makes the job look at the table.
    assert_eq!(with_event(&job.change(""), "recopied"), ["a"]);

    job.table("b").other_writer("overwrite", json!({"rows": [{"id": 99, "v": "theirs"}]}));
    assert_eq!(with_event(&job.change(CHANGE_PAIR), "recopied"), ["b"]);

    std::fs::remove_dir_all(job.sandbox.path("lake/public/a")).unwrap();
    assert_only_streamed(&job.change(CHANGE_PAIR), &["a"]);

    let _following = job.follow(&[]);
    job.table("b").other_writer("restore", json!({"version": 0}));
    job.database.execute(CHANGE_PAIR);
    job.assert_equal(&job.catch_up());
}

#[test]
fn upkeep_of_the_table_keeps_its_position() {
    let job = Job::new(PAIR).with(&["--deletion-vectors", "false"]).copied();
    job.stream("INSERT INTO a VALUES (30, 'second file'); INSERT INTO b VALUES (30, 'second file')");
    job.table("a").other_writer("compact", json!({}));
    job.table("a").other_writer("clean_log", json!({}));
    job.lakeferry(&["table", "optimize", "lake/public/b"]).run().succeeds();
    std::fs::remove_dir_all(job.sandbox.path("state")).unwrap();
    job.stream(CHANGE_PAIR);
}

#[test]
fn a_table_with_rows_of_others_needs_take_over() {
    let job = Job::new(PAIR);
    job.table("a").other_writer("create", json!({}));
    job.sandbox.sync(&job.source, &job.lake).args(["--tables", "b", "--name", "other"]).run().succeeds();
    let refused = job.try_sync(&[]).fails(1, "--take-over");
    assert!(["a", "b"].iter().all(|table| error_of(&refused, table).contains("--take-over")));
    assert_eq!(job.table("a").sql(r#"SELECT "ID" FROM t ORDER BY 1"#), json!([[101], [102], [103]]));

    job.assert_equal(&job.try_sync(&["--take-over"]).succeeds());
    job.stream(CHANGE_PAIR);
    job.database.execute(CHANGE_PAIR);
    assert_only_streamed(&job.try_sync(&["--take-over"]).succeeds(), &[]);
}

#[test]
fn a_write_that_fails_stops_the_run_and_loses_nothing() {
    let job = Job::new(&[LARGE, PAIR].concat()).copied();
    job.database.execute("INSERT INTO a SELECT g, large(g) FROM generate_series(21, 1500) g");
    let failed = job.command("sync", &["--retries", "0"]).limit_file_size(3 << 20).run();
    failed.fails(1, "");
    job.assert_holds("a", "SELECT * FROM a WHERE id <= 20");
    job.stream(CHANGE_PAIR);
}

#[test]
fn applied_cuts_are_removed_and_no_file_is_left_over() {
    let job = Job::new(PAIR).with(&["--batch-rows", "1"]).copied();
    let outcome = job.stream(&format!("{CHANGE_PAIR};\n").repeat(8));
    assert_eq!(outcome.json()["cdc"]["backlog_bytes"], 0);
    let cuts = files_under(&job.folder("cuts"));
    assert!(cuts.len() <= 2, "{cuts:#?}");
    assert_eq!(stray_files(job.sandbox.path("lake/public")), [""; 0]);
}

#[test]
fn the_change_data_feed_shows_the_net_changes() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')";
    let job = Job::new(setup).with(&["--change-data-feed", "true"]).copied();
    job.stream(
        "BEGIN; UPDATE t SET v = 'x' WHERE id = 1; UPDATE t SET v = 'y' WHERE id = 1; UPDATE t SET id = 20 WHERE id = 2;
         INSERT INTO t VALUES (4, 'brief'); DELETE FROM t WHERE id IN (3, 4); COMMIT",
    );
    let changes = json!([
        [1, "delete", 2, "b"],
        [1, "delete", 3, "c"],
        [1, "insert", 20, "b"],
        [1, "update_postimage", 1, "y"],
        [1, "update_preimage", 1, "a"]
    ]);
    assert_eq!(job.table("t").changes_since(1), changes);
    job.stream("TRUNCATE t; INSERT INTO t VALUES (1, 'after'), (5, 'after')");
    job.steer(&["resync"]).succeeds();
    job.change("DELETE FROM t WHERE id = 5");
    job.table("t").assert_feed_explains_every_version();
}

#[test]
fn new_table_properties_take_effect_though_no_row_changes() {
    let job = Job::new(PAIR).copied();
    let options = ["--table-properties", "owner=finance", "--change-data-feed", "true"];
    assert_only_streamed(&job.try_sync(&options).succeeds(), &[]);
    let described = job.table("a").describe();
    let property = |name| described.properties.get(name).map(String::as_str);
    assert_eq!([property("owner"), property("delta.enableChangeDataFeed")], [Some("finance"), Some("true")]);
    job.try_sync(&options).succeeds();
    assert_eq!(job.table("a").describe().version, described.version);
}
