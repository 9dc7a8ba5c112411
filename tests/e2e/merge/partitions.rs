//! Partition values of each type, and which partitionings are taken.

use serde_json::json;

use super::{Job, counts};
use crate::harness::{ENGINES, stray_files};

#[test]
fn every_value_comes_back_and_is_found_again() {
    let long = "é".repeat(300);
    for (ty, values) in [
        ("text", &["a/b", "a%2Fb", "50%", "12:30", "a=b c+d", "..", "#?*\\", " ", "😀", "null", &long][..]),
        ("numeric(20,3)", &["0", "1.5", "-0.001", "-12.25", "99999999999999999.999"]),
        ("timestamp", &["2024-01-31 12:00:00", "1969-12-31 23:59:59.999999", "9999-12-31 0:0:0.000001"]),
        ("timestamptz", &["2024-01-31 12:00:00+05:30", "1969-12-31 23:59:59.999999Z"]),
        ("date", &["0001-01-01", "2024-02-29", "9999-12-31"]),
        ("bigint", &["-9223372036854775808", "0", "7"]),
        ("boolean", &["true", "false"]),
    ] {
        let rows: String = values.iter().zip(1..).map(|(value, id)| format!(", ({id}, '{value}')")).collect();
        let job = Job::new(&format!("CREATE TABLE t (id int, part {ty}, n int); INSERT INTO t VALUES (0, NULL){rows}"));
        let merge = || job.merge(&["--key", "id,part", "--partition-by", "part"]);
        merge().run().succeeds();
        job.assert_holds("TABLE t");
        job.database.execute("UPDATE t SET n = 1");
        assert_eq!(counts(merge()), [0, values.len() as u64 + 1, 0], "{ty}");
        job.assert_holds("TABLE t");
        for engine in ENGINES {
            assert_eq!(job.table().read_by(engine).sql("SELECT id FROM t WHERE part IS NULL"), json!([[0]]), "{ty}");
        }
    }
}

#[test]
fn values_and_types_that_would_not_come_back_are_refused() {
    let job = Job::new(
        "CREATE TABLE t (id int PRIMARY KEY, name text, ratio float8, tags text[]); INSERT INTO t VALUES (1, 'a'), (2, '')",
    );
    for (columns, cause) in [("name", "an empty value"), ("ratio", "'ratio' is double"), ("tags", "'tags' is text[]")] {
        job.merge(&["--partition-by", columns]).run().fails(1, cause);
    }
    job.merge(&["--partition-by", "id", "--columns", "id"]).run().fails(1, "every column is a partition column");
    assert_eq!(stray_files(&job.lake), [""; 0]);
}

#[test]
fn a_table_keeps_its_partitioning_until_an_overwrite_changes_it() {
    let job = Job::with_items(&["--partition-by", "kind"]);
    let partitions = || {
        let adds = job.table().describe().adds;
        (adds.len(), adds[0]["partitionValues"].as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(","))
    };
    job.sync("overwrite", &[]).run().succeeds();
    assert_eq!(partitions(), (3, "kind".into()));
    assert!(job.path().join("kind=kind0").is_dir());
    job.merge(&["--partition-by", "amount"]).run().fails(1, "partitioned by kind");
    job.sync("overwrite", &["--exclude-columns", "kind"]).run().fails(1, "'kind' is not among the columns");

    job.sync("overwrite", &["--partition-by", "kind,amount"]).run().succeeds();
    assert_eq!(partitions(), (100, "amount,kind".into()));
    job.assert_holds("TABLE t");
}

#[test]
fn a_partition_column_can_widen() {
    let job = Job::with_items(&["--partition-by", "amount"]);
    job.database
        .execute("ALTER TABLE t ALTER amount TYPE numeric(12,2); ALTER TABLE model ALTER amount TYPE numeric(12,2)");
    job.change_items("VALUES (5, 'changed', 0.25)");
    assert_eq!(counts(job.merge(&[])), [0, 1, 0]);
    job.assert_holds("TABLE model");
}
