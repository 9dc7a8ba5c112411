//! Table properties, and the protocol that each setting brings.

use serde_json::json;

use super::{ITEMS, Job, counts};
use crate::harness::ENGINES;

#[test]
fn a_table_gets_only_the_features_that_its_mode_and_settings_need() {
    for (mode, options, protocol, features) in [
        ("append", &["--where", "id > 0"][..], (1, 2), &[][..]),
        ("merge", &["--deletion-vectors", "false"], (1, 2), &[]),
        ("merge", &[], (3, 7), &["deletionVectors"]),
        ("overwrite", &["--change-data-feed", "true"], (1, 4), &[]),
        (
            "merge",
            &["--table-properties", "delta.enableChangeDataFeed=true"],
            (3, 7),
            &["changeDataFeed", "deletionVectors"],
        ),
        ("overwrite", &["--table-properties", "delta.columnMapping.mode=name"], (2, 5), &[]),
    ] {
        let job = Job::new(ITEMS);
        job.sync(mode, options).run().succeeds();
        let table = job.table().describe();
        assert_eq!((table.reader_version, table.writer_version), protocol, "{mode} {options:?}");
        assert_eq!(table.features, features, "{mode} {options:?}");
        job.assert_holds("TABLE t");
    }
}

#[test]
fn properties_are_set_with_the_rows_and_stay() {
    let job = Job::with_items(&["--table-properties", "owner=sales"]);
    job.merge(&["--table-properties", "delta.checkpointInterval=7", "--deletion-vectors", "false"]).run().succeeds();
    job.merge(&[]).run().succeeds();
    let table = job.table().describe();
    let properties = json!({"owner": "sales", "delta.checkpointInterval": "7", "delta.enableDeletionVectors": "false"});
    assert_eq!((table.version, json!(table.properties)), (2, properties));

    for property in ["delta.enableRowTracking=true", "delta.constraints.small=id<9", "delta.checkpointInterval=often"] {
        let outcome = job.merge(&["--table-properties", property]).run();
        assert!(outcome.code != Some(0) && outcome.says(property.split('=').next().unwrap()), "{outcome:?}");
    }
}

#[test]
fn a_new_column_with_an_awkward_name_turns_mapping_on_without_a_rewrite() {
    let job = Job::with_items(&["--partition-by", "kind"]);
    let first = job.table().describe().adds.remove(0);
    job.database.execute(r#"ALTER TABLE t ADD "unit price" int; ALTER TABLE model ADD "unit price" int"#);
    job.change_items("VALUES (5, 'changed', 0, 3)");
    assert_eq!(counts(job.merge(&[])), [0, 1, 0]);
    assert!(job.table().describe().adds.iter().any(|add| add["path"] == first["path"]));
    job.assert_holds("TABLE model");
    for engine in ENGINES {
        assert_eq!(job.table().read_by(engine).sql(r#"SELECT id FROM t WHERE "unit price" = 3"#), json!([[5]]));
    }
}
