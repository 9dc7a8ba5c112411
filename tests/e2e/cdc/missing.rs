//! Updates of rows that someone deleted at the target.

use serde_json::{Value, json};

use super::job::{Job, files_under};
use super::{CHANGE_PAIR, LARGE, PAIR, error_of, with_event};

/// The other writer cannot delete from a table with deletion vectors.
fn without_rows_5_and_6(setup: &str) -> Job {
    let job = Job::new(setup).with(&["--deletion-vectors", "false"]).copied();
    job.table("a").other_writer("delete", json!({"predicate": "id IN (5, 6)"}));
    job
}

#[test]
fn a_missing_row_is_put_back_and_reported() {
    let job = without_rows_5_and_6(PAIR);
    let outcome = job.stream("UPDATE a SET v = 'edited' WHERE id IN (4, 5); DELETE FROM a WHERE id = 6");
    assert_eq!(with_event(&outcome, "repaired"), ["a"]);
    assert_eq!(outcome.table("public.a").rows_target, Some(19));
}

#[test]
fn a_missing_row_that_the_log_has_only_part_of_is_recopied() {
    let job =
        without_rows_5_and_6(&format!("{LARGE}{PAIR}; ALTER TABLE a ADD body text; UPDATE a SET body = large(id)"));
    assert_eq!(with_event(&job.change("UPDATE a SET v = 'edited' WHERE id = 5"), "recopied"), ["a"]);
}

#[test]
fn stop_fails_the_table_saves_the_changes_and_keeps_its_position() {
    let job = without_rows_5_and_6(PAIR);
    let version = job.table("a").describe().version;
    job.database.execute(&format!("UPDATE a SET v = 'orphan' WHERE id IN (5, 6); {CHANGE_PAIR}"));
    for _ in 0..2 {
        let outcome = job.try_sync(&["--on-missing-row", "stop"]).fails(1, "public.a");
        assert!(error_of(&outcome, "a").contains("_lakeferry/job/missing") && !outcome.says("orphan"));
    }
    assert_eq!(job.table("a").describe().version, version);
    job.assert_holds("b", "TABLE b");

    let saved = std::fs::read_to_string(&files_under(&job.folder("missing"))[0]).unwrap();
    let changes: Vec<Value> = saved.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(changes.iter().filter(|change| change.to_string().contains("orphan")).count(), 2, "{saved}");
    assert_eq!(with_event(&job.stream(""), "repaired"), ["a"]);
}

#[test]
fn stop_is_not_set_off_by_rows_that_the_same_cut_made() {
    Job::new(PAIR).with(&["--on-missing-row", "stop"]).copied().stream(
        "INSERT INTO a VALUES (30, 'new');
         UPDATE a SET v = 'edited' WHERE id IN (1, 30); UPDATE a SET id = 31 WHERE id = 2;
         UPDATE a SET v = 'moved' WHERE id = 31;
         TRUNCATE b; INSERT INTO b VALUES (40, 'new'); UPDATE b SET v = 'edited'",
    );
}

#[test]
fn under_a_filter_stop_works_where_the_log_tells_that_the_row_was_inside() {
    for (identity, filter, can_tell) in
        [("DEFAULT", "id > 0", true), ("FULL", "v <> 'hidden'", true), ("DEFAULT", "v <> 'hidden'", false)]
    {
        let job = Job::new(&format!("{PAIR}; DROP TABLE b; ALTER TABLE a REPLICA IDENTITY {identity}"));
        let job = job.with(&["--deletion-vectors", "false", "--where", filter]);
        job.sync();
        job.table("a").other_writer("delete", json!({"predicate": "id = 5"}));
        job.database.execute("UPDATE a SET v = 'edited' WHERE id = 5");
        let (code, words) = if can_tell { (1, "_lakeferry/job/missing") } else { (2, "REPLICA IDENTITY FULL") };
        job.try_sync(&["--on-missing-row", "stop"]).fails(code, words);
        let outcome = job.change("");
        assert!(!can_tell || with_event(&outcome, "repaired") == ["a"], "{outcome:#?}");
    }
}
