//! Random tables, batches, keys, strategies and partitions, against a naive merge in PostgreSQL.

use lakeferry_common::testing::seeded;
use proptest::prelude::*;
use proptest::sample::select;

use super::{Job, counts};

const VALUES: usize = 5;
type KeyType = (&'static str, [&'static str; VALUES]);

/// Values that are close, or that only look different. NULL joins each list.
const KEY_TYPES: [KeyType; 13] = [
    ("boolean", ["true", "false", "true", "false", "true"]),
    ("smallint", ["-32768", "-1", "0", "1", "32767"]),
    ("bigint", ["-9223372036854775808", "0", "9007199254740992", "9007199254740993", "9223372036854775807"]),
    ("real", ["NaN", "0", "-0", "Infinity", "1.5"]),
    ("float8", ["NaN", "0", "-0", "-Infinity", "5e-324"]),
    ("numeric(38,10)", ["0", "-0.0000000001", "1e27", "1000000000000000000000000000.0000000001", "-1e27"]),
    ("date", ["0001-01-01", "1969-12-31", "1970-01-01", "2024-02-29", "9999-12-31"]),
    ("timestamp", ["1969-12-31 23:59:59.999999", "1970-01-01", "2024-01-01 0:0:0.0001", "2024-01-01", "9999-12-31"]),
    ("timestamptz", ["2024-01-01 0:0Z", "2024-01-01 1:0+1", "2024-01-01 0:0:0.000001Z", "0001-01-02Z", "1970-01-01Z"]),
    ("text", ["", "a", "a ", "A", "😀"]),
    ("bytea", ["", r"\x00", r"\x0000", r"\xff", r"\x80"]),
    ("text[]", ["{}", "{NULL}", "{a,b}", "{ab}", r#"{"",ab}"#]),
    ("float8[]", ["{NaN}", "{0}", "{-0}", "{0,NULL}", "{}"]),
];

#[derive(Clone, Debug)]
struct Round {
    /// Each key column's value, the partition, and another value.
    rows: Vec<[usize; 4]>,
    strategy: &'static str,
    has_note: bool,
}

fn round() -> impl Strategy<Value = Round> {
    let rows = prop::collection::vec([0..=VALUES, 0..=VALUES, 0..=2, 0..=3], 0..25);
    (rows, select(vec!["merge", "merge", "switch", "delete-insert"]), prop::bool::weighted(0.75))
        .prop_map(|(rows, strategy, has_note)| Round { rows, strategy, has_note })
}

fn check(keys: &[KeyType], options: &[&str], rounds: &[Round]) {
    let names = &["k0", "k1"][..keys.len()];
    let columns: Vec<_> = names.iter().zip(keys).map(|(name, (ty, _))| format!("{name} {ty}")).collect();
    let (key, columns) = (names.join(","), columns.join(","));
    let job = Job::new(&format!("CREATE TABLE t ({columns}, part int, n int, note text); CREATE TABLE model (LIKE t)"));
    let same_key = names.iter().map(|name| format!("m.{name} IS NOT DISTINCT FROM t.{name}"));
    let same_key = same_key.collect::<Vec<_>>().join(" AND ");

    for (number, Round { rows, strategy, has_note }) in rounds.iter().enumerate() {
        let has_note = *has_note || number == 0;
        let insert = rows.iter().enumerate().map(|(place, row)| {
            let literal =
                |((_, values), at): (&KeyType, &usize)| values.get(*at).map_or("NULL".into(), |it| format!("'{it}'"));
            let key: Vec<_> = keys.iter().zip(row).map(literal).collect();
            format!("INSERT INTO t VALUES ({}, nullif({}, 0), {}, '{number}/{place}');", key.join(","), row[2], row[3])
        });
        job.database.execute(&format!(
            "TRUNCATE t; {} DELETE FROM t USING t m WHERE {same_key} AND m.ctid < t.ctid",
            insert.collect::<String>()
        ));
        let count = |from: &str| job.database.value(&format!("SELECT count(*) FROM {from}")).parse::<u64>().unwrap();
        let (staged, matched) = (count("t"), count(&format!("t JOIN model m ON {same_key}")));
        let note = if has_note { "t.note" } else { "m.note" };
        job.database.execute(&format!(
            "UPDATE t SET note = (SELECT {note} FROM (SELECT) one LEFT JOIN model m ON {same_key});
             DELETE FROM model m USING t WHERE {same_key}; INSERT INTO model TABLE t"
        ));

        let merge = job.merge(&["--key", &key, "--strategy", strategy]).args(options);
        let merge = merge.args(if has_note { &[][..] } else { &["--exclude-columns", "note"] });
        assert_eq!(counts(merge), [staged - matched, matched, 0], "round {number}");
        job.table().assert_equals(&job.database.query("TABLE model"));
    }
    job.assert_holds("TABLE model");
    if options.contains(&"--change-data-feed") {
        job.table().assert_feed_explains_every_version();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, max_shrink_iters: 20, ..seeded() })]

    #[test]
    fn every_merge_equals_a_naive_one(
        keys in prop::collection::vec(select(&KEY_TYPES[..]), 1..=2),
        options in prop::sample::subsequence(
            vec![["--partition-by", "part"], ["--deletion-vectors", "false"], ["--change-data-feed", "true"]],
            0..=3,
        ),
        rounds in prop::collection::vec(round(), 3..5),
    ) {
        check(&keys, options.as_flattened(), &rounds);
    }
}

#[test]
fn each_key_type_tells_its_values_apart_and_finds_them_again() {
    let rows = |values: &[usize]| values.iter().map(|value| [*value, 0, 0, 0]).collect();
    let round = |values| Round { rows: rows(values), strategy: "merge", has_note: true };
    for key in KEY_TYPES {
        check(&[key], &[], &[round(&[0, 1, 3, VALUES]), round(&[VALUES, 4, 3, 2, 0])]);
    }
}
