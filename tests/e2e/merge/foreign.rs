//! Merges into tables that deltalake made.

use serde_json::json;

use super::{Job, counts};
use crate::harness::{ENGINES, Engine, stray_files};

const SOURCE: &str =
    "CREATE TABLE t (id bigint PRIMARY KEY, label text); INSERT INTO t VALUES (1, 'new'), (102, 'a/b')";

#[test]
fn a_merge_keeps_the_columns_protocol_and_partitions_that_it_finds() {
    for (options, vectors) in [
        (json!({}), 0),
        (json!({"partition_by": ["Label"]}), 0),
        (json!({"partition_by": ["theirs"]}), 0),
        (json!({"configuration": {"delta.dataSkippingNumIndexedCols": "0"}}), 0),
        (json!({"configuration": {"delta.columnMapping.mode": "name"}}), 0),
        (json!({"configuration": {"delta.columnMapping.mode": "id"}, "partition_by": ["Label"]}), 0),
        (json!({"configuration": {"delta.enableDeletionVectors": "true"}}), 1),
    ] {
        let job = Job::new(SOURCE);
        job.table().other_writer("create", options.clone());
        let before = job.table().describe();
        assert_eq!(counts(job.merge(&[])), [1, 1, 0], "{options}");

        for engine in ENGINES {
            let rows = job.table().read_by(engine).sql(r#"SELECT "ID", "Label", theirs FROM t ORDER BY 1"#);
            assert_eq!(
                rows,
                json!([[1, "new", null], [101, "x", 1], [102, "a/b", 2], [103, "z", 3]]),
                "{engine:?} {options}"
            );
        }
        let after = job.table().describe();
        assert_eq!(after.adds.iter().filter(|add| add["deletionVector"].is_object()).count(), vectors);
        assert_eq!(
            (after.features, after.writer_version, after.properties),
            (before.features, before.writer_version, before.properties)
        );
        assert_eq!(stray_files(&job.lake), [""; 0]);
    }
}

#[test]
fn structs_maps_and_sparks_timestamps_come_through_a_rewrite_unchanged() {
    let job = Job::new(SOURCE);
    job.table().other_writer("create_nested", json!({}));
    let theirs =
        || job.table().read_by(Engine::DuckDb).sql("SELECT id, place, tags, seen FROM t WHERE id > 1 ORDER BY id");
    let before = theirs();
    assert_eq!(before[0][3], "9999-12-31 00:00:00.000001+00:00");
    assert_eq!(counts(job.merge(&[])), [1, 1, 0]);
    assert_eq!(theirs(), before);
    assert_eq!(job.table().sql("SELECT label FROM t ORDER BY id"), json!([["new"], ["x"], ["a/b"]]));
}

#[test]
fn its_protocol_is_raised_only_on_request() {
    for (change, refusal, request, feature) in [
        ("", None, ["--deletion-vectors", "true"], "deletionVectors"),
        (
            "ALTER TABLE t ADD at timestamp",
            Some("timestampNtz"),
            ["--table-properties", "delta.feature.timestampNtz=supported"],
            "timestampNtz",
        ),
        (
            r#"ALTER TABLE t ADD "unit price" int"#,
            Some("column mapping"),
            ["--table-properties", "delta.columnMapping.mode=name"],
            "delta.columnMapping.mode",
        ),
    ] {
        let job = Job::new(&format!("{SOURCE}; {change}"));
        job.table().other_writer("create", json!({}));
        refusal.map(|cause| job.merge(&[]).run().fails(1, cause));
        assert_eq!(counts(job.merge(&request)), [1, 1, 0]);
        let table = job.table().describe();
        assert!(table.features.iter().chain(table.properties.keys()).any(|name| name == feature), "{table:?}");
        for engine in ENGINES {
            assert_eq!(job.table().read_by(engine).sql(r#"SELECT count("ID"), count(theirs) FROM t"#), json!([[4, 3]]));
        }
    }
}

#[test]
fn an_append_only_table_refuses_a_merge_and_a_slice() {
    let job = Job::new(SOURCE);
    job.table().other_writer("create", json!({"configuration": {"delta.appendOnly": "true"}}));
    job.merge(&[]).run().fails(1, "append-only");
    job.sync("append", &["--where", "id > 0"]).run().fails(1, "append-only");
}
