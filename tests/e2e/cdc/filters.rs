//! Rows outside a filter, and the values that a filter must read from the source.

use serde_json::json;

use super::job::{Job, assert_only_streamed};
use super::{LARGE, NONE, PAIR, SECRET, assert_secret_is_nowhere, with_event};
use crate::harness::eventually;

#[test]
fn keyless_rows_cross_a_filter_though_no_copied_value_changes() {
    let job = Job::new(
        "CREATE TABLE t (v int, state text); ALTER TABLE t REPLICA IDENTITY FULL;
         INSERT INTO t VALUES (1, 'in'), (2, 'out')",
    );
    let job = job.with(&["--where", "state = 'in'", "--exclude-columns", "state"]);
    job.sync();
    job.database.execute("UPDATE t SET state = CASE state WHEN 'in' THEN 'out' ELSE 'in' END");
    assert_only_streamed(&job.sync(), &[]);
    assert_eq!(job.table("t").sql("SELECT v FROM t"), json!([[2]]));
}

#[test]
fn a_large_value_from_after_a_row_left_the_filter_is_never_stored() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, state text, n int, body text);
                 INSERT INTO t VALUES (1, 'in', 0, large(1))";
    for deletes in ["hard", "soft", "history"] {
        let job = Job::new(&[LARGE, setup].concat());
        let job = job.with(&["--where", "state = 'in'", "--deletes", deletes, "--batch-rows", "1"]);
        job.sync();
        job.database
            .execute_each(&format!("UPDATE t SET n = 1;\nUPDATE t SET state = 'out', body = '{SECRET}' || large(2)"));
        let outcome = job.sync();
        assert_secret_is_nowhere(&job, &outcome);
        assert_only_streamed(&outcome, &[]);
        let first = job.database.value("SELECT large(1)");
        let expected = match deletes {
            "hard" => json!([]),
            "soft" => json!([[1, true]]),
            _ => json!([[0, true], [1, true]]),
        };
        assert_eq!(job.table("t").sql(&format!("SELECT n, body = '{first}' FROM t ORDER BY n")), expected, "{deletes}");
    }
}

#[test]
fn an_unfit_value_outside_the_filter_neither_stops_nor_widens() {
    let job = Job::new("CREATE TABLE t (id int PRIMARY KEY, state text, n numeric(5,2))");
    let job = job.with(&["--where", "state = 'in'"]);
    job.sync();
    for (id, on_unfit) in [(10, "stop"), (20, "widen")] {
        job.database.execute(&format!(
            "INSERT INTO t VALUES ({id}, 'out', 'NaN'), ({id} + 1, 'in', 1), ({id} + 2, 'in', 2);
             UPDATE t SET state = 'out', n = 'NaN' WHERE id = {id} + 2"
        ));
        assert_eq!(with_event(&job.try_sync(&["--on-unfit", on_unfit]).succeeds(), "widened"), NONE);
        assert_eq!(job.table("t").describe().types(), ["integer", "string", "decimal(5,2)"]);
    }
    job.assert_holds("t", "SELECT * FROM t WHERE state = 'in'");
}

#[test]
fn a_row_that_enters_the_filter_and_is_gone_before_the_run_costs_no_history() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, state text, n int, body text); INSERT INTO t VALUES (2, 'in', 0)";
    let job = Job::new(&[LARGE, setup].concat()).with(&["--where", "state = 'in'", "--deletes", "history"]);
    job.sync();
    job.database.execute_each(
        "INSERT INTO t VALUES (1, 'out', 0, large(1)); UPDATE t SET n = 1 WHERE id = 2;
         UPDATE t SET state = 'in' WHERE id = 1;
         DELETE FROM t WHERE id = 1; UPDATE t SET n = 2 WHERE id = 2",
    );
    assert_only_streamed(&job.sync(), &[]);
    assert_eq!(job.table("t").sql("SELECT n FROM t WHERE id = 2 ORDER BY _valid_from"), json!([[0], [1], [2]]));
    assert_eq!(job.table("t").sql("SELECT id FROM t WHERE _valid_to IS NULL"), json!([[2]]));
}

#[test]
fn a_locked_table_whose_large_values_must_be_read_holds_up_no_other() {
    let setup = format!("{LARGE}{PAIR}; ALTER TABLE a ADD body text; UPDATE a SET body = large(id)");
    let job = Job::new(&setup).with(&["--where", "v <> 'hidden'"]).copied();
    job.database.execute("UPDATE a SET v = 'edited' WHERE id = 1; INSERT INTO b VALUES (30, 'new')");
    let mut migration = job.database.connect();
    migration.batch_execute("BEGIN; LOCK a").unwrap();
    let run = job.command("sync", &[]).spawn();
    eventually("the other table goes on", || job.table("b").count() == 21);
    migration.batch_execute("COMMIT").unwrap();
    let outcome = run.wait().succeeds();
    job.assert_equal(&outcome);
    assert_only_streamed(&outcome, &["a"]);
}

#[test]
fn a_filter_on_a_large_value_leaves_no_gap_in_the_history_of_a_row_that_has_since_moved() {
    let setup = "CREATE TABLE by_key (id int PRIMARY KEY, n int, body text);
                 INSERT INTO by_key VALUES (1, 1, 'a' || large(1));
                 CREATE TABLE whole (LIKE by_key INCLUDING ALL); ALTER TABLE whole REPLICA IDENTITY FULL;
                 INSERT INTO whole TABLE by_key";
    let job = Job::new(&[LARGE, setup].concat()).with(&["--where", "body LIKE 'a%'", "--deletes", "history"]);
    job.sync();
    for change in ["n = 2", "n = 3", "id = 11"] {
        job.database.execute(&format!("UPDATE by_key SET {change}; UPDATE whole SET {change}"));
    }
    assert_only_streamed(&job.sync(), &[]);
    let versions =
        "SELECT id, n, length(body), _valid_to IS NOT DISTINCT FROM lead(_valid_from) OVER (ORDER BY _valid_from)
         FROM t ORDER BY _valid_from";
    let at = |id, n| json!([id, n, 4801, true]);
    assert_eq!(job.table("whole").sql(versions), json!([at(1, 1), at(1, 2), at(1, 3), at(11, 3)]));
    // The filter cannot judge the updates of a key that is gone, so they are passed over.
    assert_eq!(job.table("by_key").sql(versions), json!([at(1, 1), at(11, 3)]));
}
