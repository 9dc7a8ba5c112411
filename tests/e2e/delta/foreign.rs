//! Tables that another tool makes, changes and tidies.

use serde_json::{Value, json};

use super::{ENGINES, assert_both_engines_read, items};
use crate::harness::{Delta, Sandbox, stray_files};

#[track_caller]
fn other_writer(sandbox: &Sandbox, action: &str, options: Value) {
    Delta::at(sandbox.path("lake/main/items")).other_writer(action, options);
}

#[test]
fn an_append_fills_a_foreign_table_by_column_name() {
    for properties in [
        json!({"delta.appendOnly": "true"}),
        json!({"delta.columnMapping.mode": "name"}),
        json!({"delta.enableDeletionVectors": "true"}),
    ] {
        let (source, sandbox) = (items(), Sandbox::new());
        other_writer(&sandbox, "create", json!({"configuration": properties}));
        let outcome = sandbox.sync(&source.url, "lake").args(["--mode", "append"]).run().succeeds();
        assert_eq!(outcome.table("main.items").rows_target, Some(6));
        for engine in ENGINES {
            let table = outcome.delta("main.items").read_by(engine);
            let rows = table.sql(r#"SELECT * FROM t WHERE "ID" IN (1, 2, 101) ORDER BY "ID""#);
            assert_eq!(rows, json!([["a", null, 1], [null, null, 2], ["x", 1, 101]]), "{engine:?} {properties}");
        }
    }
}

#[test]
fn a_typed_out_overwrite_replaces_a_foreign_table_and_keeps_its_properties() {
    let (source, sandbox) = (items(), Sandbox::new());
    other_writer(&sandbox, "create", json!({"configuration": {"delta.checkpointInterval": "50"}}));
    let outcome = sandbox.sync(&source.url, "lake").args(["--mode", "overwrite"]).run().succeeds();
    let table = outcome.delta("main.items");
    assert_both_engines_read(&table, &source.table("items"));
    assert_eq!(table.describe().properties["delta.checkpointInterval"], "50");
}

#[test]
fn a_rule_that_cannot_be_kept_is_named_and_nothing_is_written() {
    let source = items();
    source.execute("INSERT INTO items VALUES (NULL, 'no id')");
    for (options, constraint, mode, cause) in [
        (json!({}), Some(json!({"small": "theirs < 9"})), "append", "CHECK constraint (small)"),
        (json!({"id_nullable": false}), None, "append", "'ID' is NOT NULL"),
        (json!({"configuration": {"delta.appendOnly": "true"}}), None, "overwrite", "append-only"),
    ] {
        let sandbox = Sandbox::new();
        other_writer(&sandbox, "create", options);
        if let Some(constraint) = constraint {
            other_writer(&sandbox, "add_constraint", constraint);
        }
        let outcome = sandbox.sync(&source.url, "lake").args(["--mode", mode]).run().fails(1, cause);
        assert_eq!(outcome.delta("main.items").count(), 3);
        assert_eq!(stray_files(sandbox.path("lake/main")), [""; 0]);
    }
}

#[test]
fn a_change_feed_shows_an_overwrite_as_deletes_and_inserts() {
    let (source, sandbox) = (items(), Sandbox::new());
    sandbox.sync(&source.url, "lake").run().succeeds();
    other_writer(&sandbox, "set_properties", json!({"delta.enableChangeDataFeed": "true"}));
    source.execute("DELETE FROM items WHERE id > 1");
    sandbox.sync(&source.url, "lake").run().succeeds();

    let changes = json!([[2, "delete", 1, "a"], [2, "delete", 2, null], [2, "delete", 3, "c"], [2, "insert", 1, "a"]]);
    assert_eq!(Delta::at(sandbox.path("lake/main/items")).changes_since(1), changes);
}

#[test]
fn the_marker_survives_another_tools_compaction_and_log_clean_up() {
    let (source, sandbox) = (items(), Sandbox::new());
    let sync = || sandbox.sync(&source.url, "lake").args(["--name", "shop"]);
    sync().run().succeeds();
    sync().args(["--mode", "append"]).run().succeeds();
    other_writer(&sandbox, "compact", json!({}));
    other_writer(&sandbox, "clean_log", json!({}));
    std::fs::remove_dir_all(sandbox.path("state")).unwrap();

    // Without its marker the job would not know the table as its own, and would refuse.
    let outcome = sync().run().succeeds();
    assert_eq!(outcome.table("main.items").deleted, 6);
    assert_eq!(outcome.delta("main.items").describe().transactions["lakeferry/shop"], 3);
    assert_both_engines_read(&outcome.delta("main.items"), &source.table("items"));
}
