//! Tables that other tools made are written rightly, or refused by naming the feature.

use std::sync::Arc;

use arrow::array::{Int64Array, ListArray};
use arrow::datatypes::Int64Type;
use lakeferry_common::json::Opaque;
use lakeferry_common::schema::ColumnType;
use lakeferry_common::target::Write::{self, Replace};
use lakeferry_common::target::{Batch, Commit};
use serde_json::{Value, json};

use crate::fixture::{APPEND, Lake, bigints, columns, done};

fn field(name: &str, nullable: bool, metadata: Value) -> Value {
    json!({"name": name, "type": "long", "nullable": nullable, "metadata": metadata})
}

fn id() -> Value {
    field("id", true, json!({}))
}

fn numbered(reader: u8, writer: u8) -> Value {
    json!({"minReaderVersion": reader, "minWriterVersion": writer})
}

fn listed(readers: &[&str], writers: &[&str]) -> Value {
    json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": readers, "writerFeatures": writers})
}

fn table(protocol: Value, fields: &[Value], properties: Value) -> Lake {
    let lake = Lake::new();
    let metadata = json!({
        "id": "theirs", "description": "kept", "format": {"provider": "parquet", "options": {}},
        "schemaString": json!({"type": "struct", "fields": fields}).to_string(),
        "partitionColumns": [], "configuration": properties,
    });
    let info = json!({"commitInfo": {"inCommitTimestamp": 1_i64 << 50}});
    lake.foreign_commit(0, &[info, json!({"protocol": protocol}), json!({"metaData": metadata})]);
    lake
}

/// An `add` action without statistics, for a new file whose name needs escaping.
fn foreign_file(lake: &Lake, ids: &[i64], data_change: bool) -> Value {
    let file = lake.as_job("writer").staged(APPEND, ids).files.remove(0);
    std::fs::rename(lake.path().join(&file.name), lake.path().join(format!("a {}", file.name))).unwrap();
    let path = format!("a%20{}", file.name);
    json!({"path": path, "partitionValues": {}, "size": file.bytes, "modificationTime": 1, "dataChange": data_change})
}

#[track_caller]
fn assert_refused(lake: &Lake, write: Write, specs: &[&str], cause: &str) {
    let error = lake.plan(write, &columns(specs)).and_then(|batch| lake.try_commit(&batch)).unwrap_err();
    assert!(error.message.contains(cause), "{error}");
    assert!(!lake.commit_path(1).exists());
}

#[test]
fn features_that_cannot_be_honoured_are_named() {
    let with_rule = |key: &str| table(numbered(1, 6), &[field("id", true, json!({key: "1"}))], json!({}));
    for (lake, cause) in [
        (
            table(numbered(1, 3), &[id()], json!({"delta.constraints.positive": "id > 0"})),
            "CHECK constraint (positive)",
        ),
        (with_rule("delta.invariants"), "invariants"),
        (with_rule("delta.generationExpression"), "generated columns"),
        (with_rule("delta.identity.start"), "identity columns"),
        (table(listed(&[], &["somethingNew"]), &[id()], json!({})), "somethingNew"),
        (table(listed(&["newToReaders"], &["newToReaders"]), &[id()], json!({})), "newToReaders"),
    ] {
        assert_refused(&lake, APPEND, &["id bigint"], cause);
        assert_refused(&lake, Replace, &["id bigint"], cause);
    }
}

#[test]
fn an_append_only_table_takes_appends_only() {
    let lake = table(numbered(1, 2), &[id()], json!({"delta.appendOnly": "true"}));
    assert_refused(&lake, Replace, &["id bigint"], "append-only");
    assert_eq!(lake.write(APPEND, &[1]), done(1, 1, 0, 1));
}

#[test]
fn an_append_matches_columns_by_name_and_changes_no_definition() {
    let mapped = |name, id| {
        let mapping = json!({"delta.columnMapping.id": id, "delta.columnMapping.physicalName": format!("p{id}")});
        field(name, true, mapping)
    };
    for mode in ["name", "id"] {
        let properties = json!({"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "9"});
        let lake = table(numbered(2, 5), &[mapped("ID", 4), mapped("n", 2), mapped("unfilled", 3)], properties);
        assert_refused(&lake, APPEND, &["id date"], "column 'ID' is long");

        let mut batch = lake.plan(APPEND, &columns(&["n bigint", "id bigint"])).unwrap();
        assert_eq!(batch.table.columns, columns(&["n bigint", "ID bigint"]));
        lake.stage(&mut batch, vec![bigints(&[5]), bigints(&[1])]).unwrap();
        lake.commit(&batch);
        assert_eq!(lake.ids(), [1]);
        assert!(lake.actions(1, "metaData").is_empty() && lake.actions(1, "protocol").is_empty());
        assert!(lake.actions(1, "add")[0]["stats"].as_str().unwrap().contains(r#""minValues":{"p2":5,"p4":1}"#));
    }
}

#[test]
fn not_null_is_enforced() {
    let list = json!({"type": "array", "elementType": "long", "containsNull": false});
    let fields =
        [field("id", false, json!({})), json!({"name": "list", "type": list, "nullable": true, "metadata": {}})];
    let lake = table(numbered(1, 2), &fields, json!({}));
    assert_refused(&lake, APPEND, &["list bigint[]"], "'id' is NOT NULL");

    let stage = |id: Option<i64>, element: Option<i64>| {
        let mut batch = lake.plan(APPEND, &columns(&["id bigint", "list bigint[]"])).unwrap();
        let (_, offsets, values, _) = ListArray::from_iter_primitive::<Int64Type, _, _>([Some([element])]).into_parts();
        let list = ListArray::new(ColumnType::BigInt.element_field(), offsets, values, None);
        lake.stage(&mut batch, vec![Arc::new(Int64Array::from(vec![id])), Arc::new(list)]).map(|()| batch)
    };
    assert!(stage(None, Some(1)).unwrap_err().message.contains("'id' is NOT NULL"));
    assert!(stage(Some(1), None).unwrap_err().message.contains("'list' allows no NULL"));
    assert!(lake.data_files().is_empty());
    assert_eq!(lake.commit(&stage(Some(1), Some(1)).unwrap()), done(1, 1, 0, 1));
    assert_eq!(lake.ids(), [1]);
}

#[test]
fn a_replace_keeps_the_id_properties_and_comments() {
    let lake = table(numbered(1, 2), &[field("id", false, json!({"comment": "the key"}))], json!({"owner": "them"}));
    lake.commit(&lake.plan(Replace, &columns(&["id bigint", "n int"])).unwrap());
    let metadata = &lake.actions(1, "metaData")[0];
    assert_eq!((&metadata["id"], &metadata["description"]), (&json!("theirs"), &json!("kept")));
    assert_eq!(metadata["configuration"], json!({"owner": "them"}));
    assert!(metadata["schemaString"].as_str().unwrap().contains("the key"));
    assert!(lake.actions(1, "protocol").is_empty());
}

#[test]
fn a_change_feed_allows_only_new_and_wider_columns() {
    let lake = table(numbered(1, 4), &[id()], json!({"delta.enableChangeDataFeed": "true"}));
    assert_refused(&lake, Replace, &["id date"], "change data feed");
    assert_refused(&lake, Replace, &["id bigint", "_change_type text"], "change data feed");
    assert_eq!(lake.commit(&lake.plan(Replace, &columns(&["id bigint", "n int"])).unwrap()), done(1, 0, 0, 0));
}

#[test]
fn rows_are_counted_without_statistics_and_less_their_deletion_vectors() {
    let lake = table(listed(&["deletionVectors"], &["deletionVectors"]), &[id()], json!({}));
    let mut add = foreign_file(&lake, &[1, 2, 3], true);
    let vector = json!({
        "storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 1, "sizeInBytes": 34, "cardinality": 1
    });
    add["deletionVector"] = vector.clone();
    lake.foreign_commit(1, &[json!({"add": add})]);

    assert_eq!(lake.write(APPEND, &[4]), done(2, 1, 0, 3));
    assert_eq!(lake.write(Replace, &[5]), done(3, 1, 3, 1));
    assert!(lake.actions(3, "remove").iter().any(|remove| remove["deletionVector"] == vector));
    assert_eq!(lake.ids(), [5]);
}

#[test]
fn only_a_restore_or_a_whole_overwrite_voids_the_position() {
    for (operation, parameters, is_void) in [
        ("WRITE", json!({"mode": "Append"}), false),
        ("WRITE", json!({"mode": "Overwrite", "predicate": "id < 0"}), false),
        ("DELETE", json!({}), false),
        ("OPTIMIZE", json!({}), false),
        ("WRITE", json!({"mode": "Overwrite"}), true),
        ("CREATE OR REPLACE TABLE AS SELECT", json!({}), true),
        ("RESTORE", json!({"version": 0}), true),
    ] {
        let lake = Lake::new();
        let at = |id| Batch { position: Some(Opaque::new(&id)), ..lake.staged(APPEND, &[id]) };
        lake.commit(&at(1));
        let under_way = at(2);
        lake.foreign_commit(1, &[json!({"commitInfo": {"operation": operation, "operationParameters": parameters}})]);
        lake.foreign_commit(2, &[json!({"add": foreign_file(&lake, &[7], true)})]);
        assert_eq!(lake.existing().unwrap().position, (!is_void).then(|| Opaque::new(&1)), "{operation}");
        assert_eq!(lake.commit(&under_way) == Commit::Conflict, is_void, "{operation}");

        lake.commit(&at(3));
        assert_eq!(lake.existing().unwrap().position, Some(Opaque::new(&3)));
    }
}

#[test]
fn row_ids_and_commit_timestamps_only_rise() {
    let protocol = listed(&[], &["rowTracking", "domainMetadata", "inCommitTimestamp"]);
    let lake = table(protocol, &[id()], json!({"delta.enableInCommitTimestamps": "true"}));
    lake.write(APPEND, &[1, 2, 3]);
    lake.write(Replace, &[4, 5]);
    let (add, remove) = (&lake.actions(2, "add")[0], &lake.actions(2, "remove")[0]);
    assert_eq!([&add["baseRowId"], &add["defaultRowCommitVersion"], &remove["baseRowId"]], [3, 2, 0]);
    assert_eq!(lake.actions(2, "domainMetadata")[0]["configuration"], r#"{"rowIdHighWaterMark":4}"#);
    assert_eq!(lake.actions(2, "commitInfo")[0]["inCommitTimestamp"], (1_i64 << 50) + 2);
}

#[test]
fn checkpoints_follow_the_tables_interval_under_any_numbered_protocol() {
    for writer in 2..=6 {
        let lake = table(numbered(1, writer), &[id()], json!({"delta.checkpointInterval": "2"}));
        lake.write(APPEND, &[1]);
        lake.write(APPEND, &[2]);
        (0..=2).for_each(|version| std::fs::remove_file(lake.commit_path(version)).unwrap());
        assert_eq!(lake.ids(), [1, 2]);

        // Raising the protocol lists its features, which shows the version that the checkpoint kept.
        lake.commit(&lake.plan(Replace, &columns(&["at timestamp"])).unwrap());
        let features = &lake.actions(3, "protocol")[0]["writerFeatures"];
        assert_eq!(features.as_array().unwrap().contains(&json!("checkConstraints")), writer >= 3);
    }
}
