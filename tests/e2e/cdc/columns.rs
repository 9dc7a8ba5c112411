//! Columns that are added, renamed, dropped and retyped.

use super::job::{Job, assert_only_streamed, interrupt};
use super::{CHANGE_PAIR, LARGE, PAIR, error_of, with_event};
use crate::harness::eventually;

/// A table for each name, with the columns `id` and `v`, and ten rows whose `v` is made from `g`.
fn tables(tables: &[(&str, &str, &str)]) -> String {
    let create = |(name, ty, value): &(&str, &str, &str)| {
        format!(
            "CREATE TABLE {name} (id int PRIMARY KEY, v {ty});
             INSERT INTO {name} SELECT g, {value} FROM generate_series(1, 10) g;\n"
        )
    };
    tables.iter().map(create).collect()
}

#[test]
fn a_new_type_that_keeps_the_stored_values_needs_no_recopy() {
    let setup =
        tables(&[("longer", "varchar(3)", "g"), ("wider", "numeric(4,2)", "g"), ("finer", "timestamp(0)", "now()")]);
    let job = Job::new(&setup).copied();
    let outcome = job.stream(
        "UPDATE longer SET v = 'old' WHERE id = 1; UPDATE wider SET v = 99.99 WHERE id = 1;
         ALTER TABLE longer ALTER v TYPE text; ALTER TABLE wider ALTER v TYPE numeric(20,2);
         ALTER TABLE finer ALTER v TYPE timestamp(6);
         UPDATE longer SET v = 'much longer' WHERE id = 2; UPDATE wider SET v = 1e17 WHERE id = 2;
         UPDATE finer SET v = '2024-01-01 00:00:00.123456' WHERE id = 2",
    );
    assert_eq!(job.table("wider").describe().types(), ["integer", "decimal(20,2)"]);
    assert!(with_event(&outcome, "schema_changed").contains(&"wider".into()));
}

#[test]
fn values_that_change_without_a_word_in_the_log_are_recopied() {
    let types = "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE pair AS (x int);\n";
    let setup = tables(&[
        ("doubled", "int", "g"),
        ("labels", "mood", "'sad'"),
        ("label_lists", "mood[]", "'{sad,glad}'"),
        ("pairs", "pair", "ROW(g)::pair"),
        ("rounded", "numeric(6,2)", "g / 3.0"),
        ("there_and_back", "float8", "g / 3.0"),
        ("untouched", "int", "g"),
        ("volatile", "int", "g"),
    ]);
    let job = Job::new(&format!("{types}{setup}")).copied();
    let outcome = job.change(
        "UPDATE doubled SET v = 50 WHERE id = 1;
         ALTER TABLE doubled ALTER v TYPE int USING v * 2;
         ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'; ALTER TYPE pair ADD ATTRIBUTE y int;
         ALTER TABLE rounded ALTER v TYPE numeric(6,1);
         ALTER TABLE there_and_back ALTER v TYPE int;
         ALTER TABLE there_and_back ALTER v TYPE float8;
         ALTER TABLE volatile ADD chance float8 DEFAULT random(), ADD number serial;
         UPDATE untouched SET v = 0 WHERE id = 1",
    );
    let recopied = ["doubled", "label_lists", "labels", "pairs", "rounded", "there_and_back", "volatile"];
    assert_eq!(with_event(&outcome, "recopied"), recopied);
    job.stream(
        "UPDATE doubled SET v = 1 WHERE id = 2; UPDATE labels SET v = 'glad' WHERE id = 2; DELETE FROM volatile",
    );
}

#[test]
fn changes_from_before_and_after_a_new_type_meet_in_one_run() {
    let setup =
        tables(&[("bigger", "int", "g"), ("worded", "int", "g"), ("parsed", "text", "g"), ("keyed", "int", "g")]);
    let job = Job::new(&setup).copied();
    job.change(
        "UPDATE bigger SET v = -1 WHERE id = 1; UPDATE worded SET v = -1 WHERE id = 1;
         UPDATE parsed SET v = 'no number' WHERE id = 1; DELETE FROM keyed WHERE id = 1;
         ALTER TABLE bigger ALTER v TYPE bigint; ALTER TABLE worded ALTER v TYPE text;
         ALTER TABLE parsed ALTER v TYPE int USING length(v); ALTER TABLE keyed ALTER id TYPE bigint;
         UPDATE bigger SET v = 1e15 WHERE id = 2; UPDATE worded SET v = 'word' WHERE id = 2;
         UPDATE parsed SET v = 0 WHERE id = 2; UPDATE keyed SET id = 1e15 WHERE id = 2",
    );
    assert_eq!(job.table("parsed").describe().types(), ["integer", "integer"]);
    job.stream("DELETE FROM keyed WHERE id IN (3, 1e15)");
}

#[test]
fn a_default_reaches_old_rows_even_once_the_catalog_has_forgotten_it() {
    let job = Job::new(PAIR).copied();
    job.change(
        "UPDATE a SET v = 'before' WHERE id = 1;
         ALTER TABLE a ADD tier text DEFAULT 'first'; ALTER TABLE b ADD tier text DEFAULT 'first';
         ALTER TABLE a ALTER tier SET DEFAULT 'second'; ALTER TABLE b ALTER tier DROP DEFAULT;
         VACUUM FULL a, b",
    );
}

#[test]
fn renames_and_drops_keep_omitted_values_with_or_without_column_mapping() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, x text, y text, doomed int, body text);
                 INSERT INTO t SELECT g, 'x' || g, 'y' || g, g, large(g) FROM generate_series(1, 10) g";
    for options in [&[][..], &["--table-properties", "delta.columnMapping.mode=name"]] {
        let job = Job::new(&[LARGE, setup].concat()).with(options).copied();
        let files = || job.table("t").describe().adds.iter().map(|add| add["path"].clone()).collect::<Vec<_>>();
        let before = files();
        let outcome = job.stream("ALTER TABLE t RENAME body TO text; ALTER TABLE t DROP doomed");
        assert_eq!(with_event(&outcome, "schema_changed"), ["t"]);
        assert_eq!(files() == before, !options.is_empty());

        let before = files();
        job.stream("ALTER TABLE t ADD empty int");
        assert_eq!(files(), before);

        job.stream(
            "UPDATE t SET x = 'before' WHERE id = 1;
             ALTER TABLE t RENAME id TO key; ALTER TABLE t ADD flags int[] DEFAULT '{1,NULL}';
             UPDATE t SET key = 20, y = 'after' WHERE key = 2",
        );
        job.change(
            "UPDATE t SET x = 'before the swap' WHERE key = 3;
             ALTER TABLE t RENAME x TO z; ALTER TABLE t RENAME y TO x; ALTER TABLE t RENAME z TO y;
             UPDATE t SET x = 'after the swap' WHERE key = 4",
        );
        job.assert_holds("t", "TABLE t");
    }
}

#[test]
fn generated_columns_stay_right() {
    let setup =
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text, size int GENERATED ALWAYS AS (length(body) + n) STORED,
                                 twice int GENERATED ALWAYS AS (n * 2) VIRTUAL);
                 INSERT INTO t SELECT g, g, large(g) FROM generate_series(1, 5) g";
    let job = Job::new(&[LARGE, setup].concat()).copied();
    job.stream(
        "UPDATE t SET n = 70 WHERE id = 1; UPDATE t SET id = 20 WHERE id = 2; INSERT INTO t VALUES (6, 6, 'new')",
    );
    job.change("ALTER TABLE t ALTER size SET EXPRESSION AS (-n)");
    job.change("ALTER TABLE t ADD next int GENERATED ALWAYS AS (n + 1) VIRTUAL");
}

#[test]
fn on_schema_change_stop_fails_the_table_and_keeps_its_place() {
    let job = Job::new(PAIR).copied();
    job.database.execute_each(&format!("ALTER TABLE a ADD extra int DEFAULT 1;\n{CHANGE_PAIR}"));
    let before = job.table("a").describe().version;
    let outcome = job.try_sync(&["--on-schema-change", "stop"]).fails(1, "--on-schema-change");
    assert!(error_of(&outcome, "a").contains("extra"));
    assert_eq!(job.table("a").describe().version, before);
    job.assert_holds("b", "TABLE b");
    assert_only_streamed(&job.change(CHANGE_PAIR), &["a"]);
}

#[test]
fn a_column_that_is_added_right_after_another_needs_no_recopy() {
    let job = Job::new(PAIR).copied();
    let following = job.follow(&[]);
    job.database.execute("ALTER TABLE a ADD first int DEFAULT 1; INSERT INTO a VALUES (30, 'new')");
    // Waiting for the job would make it cut again.
    eventually("the job applies the cut", || job.show().table("public.a").inserted == 1);
    eventually("its changes are removed", || job.show().json()["cdc"]["backlog_bytes"] == 0);
    interrupt(following).succeeds();
    job.stream("ALTER TABLE a ADD second int DEFAULT 2");
    job.stream("ALTER TABLE a ADD third int DEFAULT 3");
}
