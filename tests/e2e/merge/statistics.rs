//! Statistics spare a merge the reading of files, and never hide a row from it or from a reader.

use serde_json::{Value, json};

use super::{Job, counts};
use crate::harness::ENGINES;

/// Edits the statistics of the table's first commit.
fn restate(job: &Job, edit: impl Fn(&mut Value)) {
    let path = job.path().join("_delta_log/00000000000000000000.json");
    let restated = |line: &str| {
        let mut action: Value = serde_json::from_str(line).unwrap();
        if let Some(text) = action.pointer_mut("/add/stats") {
            let mut statistics = serde_json::from_str(text.as_str().unwrap()).unwrap();
            edit(&mut statistics);
            *text = if statistics.is_null() { Value::Null } else { statistics.to_string().into() };
        }
        format!("{action}\n")
    };
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap().lines().map(restated).collect::<String>()).unwrap();
}

#[test]
fn a_key_beyond_a_cut_or_rounded_maximum_is_still_found() {
    let prefix = "p".repeat(32);
    let (emoji, long) = (format!("{prefix}😀"), "\u{10FFFF}".repeat(40));
    for (ty, low, high, stated_maximum) in [
        ("text", "a", emoji.as_str(), Some(json!(prefix))),
        ("text", "a", &emoji, Some(json!(format!("{prefix}\u{FFFD}")))),
        ("text", "a", &emoji, Some(json!(format!("{prefix}\u{7F}")))),
        ("text", "a", &"é".repeat(100), None),
        ("text", "a", &long, None),
        ("timestamptz", "2024-01-01Z", "2024-01-01 12:00:00.000999Z", Some(json!("2024-01-01T12:00:00.000Z"))),
        ("timestamp", "1960-01-01", "1969-12-31 23:59:59.999999", Some(json!("1969-12-31T23:59:59.999"))),
        ("numeric(30,2)", "1", "9007199254740993.01", Some(json!(9_007_199_254_740_992.0))),
        ("float8", "1", "NaN", Some(json!(1.0))),
        ("bigint", "1", "9", Some(Value::Null)),
    ] {
        let job = Job::new(&format!(
            "CREATE TABLE t (k {ty} PRIMARY KEY, n int); INSERT INTO t VALUES ('{low}', 1), ('{high}', 2)"
        ));
        job.merge(&[]).run().succeeds();
        restate(&job, |statistics| match &stated_maximum {
            Some(Value::Null) => *statistics = Value::Null,
            Some(maximum) => {
                statistics["maxValues"]["k"] = maximum.clone();
                statistics["minValues"]["k"] = statistics["minValues"].get("k").cloned().unwrap_or(json!(1));
            }
            None => {}
        });
        job.database.execute("CREATE TABLE model AS TABLE t; DELETE FROM t WHERE n = 1; UPDATE t SET n = 3");
        assert_eq!(counts(job.merge(&[])), [0, 1, 0], "{ty} {high}");
        job.assert_holds("SELECT * FROM model WHERE n = 1 UNION ALL TABLE t");
    }
}

#[test]
fn a_file_that_statistics_or_its_partition_rule_out_is_not_read() {
    let job =
        Job::with_items(&["--partition-by", "kind", "--table-properties", "delta.autoOptimize.autoCompact=false"]);
    for ids in ["201, 300", "401, 500"] {
        job.change_items(&format!("SELECT n, 'kind0', n FROM generate_series({ids}) n"));
        job.merge(&[]).run().succeeds();
    }
    let is_irrelevant =
        |add: &Value| add["partitionValues"]["kind"] != "kind0" || add["stats"]["minValues"]["id"] == 201;
    let hidden: Vec<_> = job.table().describe().adds.into_iter().filter(is_irrelevant).collect();
    let hidden: Vec<_> = hidden.iter().map(|add| job.path().join(add["path"].as_str().unwrap())).collect();
    assert_eq!(hidden.len(), 3);

    hidden.iter().for_each(|file| std::fs::rename(file, file.with_extension("away")).unwrap());
    job.change_items("VALUES (3, 'kind0', -1), (450, 'kind0', -1)");
    assert_eq!(counts(job.merge(&["--key", "id,kind"])), [0, 2, 0]);
    hidden.iter().for_each(|file| std::fs::rename(file.with_extension("away"), file).unwrap());
    job.assert_holds("TABLE model");
}

#[test]
fn other_engines_answer_rightly_from_the_statistics_of_a_file_with_deleted_rows() {
    let job = Job::with_items(&[]);
    job.change_items("VALUES (100, NULL, 50), (1, 'kind1', 50)");
    job.merge(&[]).run().succeeds();
    for engine in ENGINES {
        let sql = |query| job.table().read_by(engine).sql(query);
        assert_eq!(sql("SELECT min(amount), max(amount), count(*) FROM t"), json!([[2, 99, 100]]), "{engine:?}");
        assert_eq!(sql("SELECT id FROM t WHERE amount >= 99"), json!([[99]]), "{engine:?}");
        assert_eq!(sql("SELECT id FROM t WHERE kind IS NULL"), json!([[100]]), "{engine:?}");
    }
}
