//! Random transactions on tables of each identity, compared with the source after each run.

use lakeferry_common::testing::seeded;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::job::Job;
use super::{LARGE, NONE, with_event};

const TABLES: [&str; 4] = ["by_key", "whole", "keyless", "parted"];

const SETUP: &str = "
    CREATE TABLE by_key (id int PRIMARY KEY, n int, a text, b text);
    INSERT INTO by_key SELECT g, 0, large(g), large(-g) FROM generate_series(0, 11, 2) g;
    CREATE TABLE whole (LIKE by_key INCLUDING ALL); ALTER TABLE whole REPLICA IDENTITY FULL;
    CREATE TABLE keyless (LIKE by_key); ALTER TABLE keyless REPLICA IDENTITY FULL;
    CREATE TABLE parted (LIKE by_key INCLUDING ALL) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (6); CREATE TABLE high PARTITION OF parted DEFAULT;
    INSERT INTO whole TABLE by_key; INSERT INTO keyless TABLE by_key; INSERT INTO parted TABLE by_key";

/// In each, `@` is the table, `#1` and `#2` are keys, and `#c` is a column that may be there. None fails.
const WRITES: [&str; 10] = [
    "INSERT INTO @ (id, n, a, b) VALUES (#1, #2, large(#2), large(-#2)) ON CONFLICT DO NOTHING",
    "INSERT INTO @ (id) SELECT generate_series(#1, #2) ON CONFLICT DO NOTHING",
    "UPDATE @ SET n = #2 WHERE id = #1",
    "UPDATE @ SET n = n + 1 WHERE id BETWEEN #1 AND #2",
    "UPDATE @ SET a = large(#1 * #2) WHERE id = #1",
    "UPDATE @ SET b = CASE #2 % 3 WHEN 0 THEN large(#2) WHEN 1 THEN 'small' END WHERE id = #1",
    "UPDATE @ SET id = #2 WHERE id = #1 AND NOT EXISTS (SELECT FROM @ WHERE id = #2)",
    "UPDATE @ SET id = 99 WHERE id = #1; UPDATE @ SET id = #1 WHERE id = #2; UPDATE @ SET id = #2 WHERE id = 99",
    "DELETE FROM @ WHERE id = #1 AND ctid = (SELECT min(ctid) FROM @ WHERE id = #1)",
    "SAVEPOINT s; DELETE FROM @ WHERE id < #1; UPDATE @ SET a = 'undone'; ROLLBACK TO s",
];

const RARE: [&str; 7] = [
    "TRUNCATE @",
    "ALTER TABLE @ ADD IF NOT EXISTS #c int",
    "ALTER TABLE @ ADD IF NOT EXISTS #c int DEFAULT #2",
    "ALTER TABLE @ DROP IF EXISTS #c",
    "DO $$ BEGIN UPDATE @ SET #c = #2 WHERE id < #1; EXCEPTION WHEN undefined_column THEN END $$",
    "DO $$ BEGIN ALTER TABLE @ RENAME #c TO c0; EXCEPTION WHEN undefined_column OR duplicate_column THEN END $$",
    "ALTER TABLE @ ALTER n TYPE bigint USING n + #2",
];

fn transaction() -> impl Strategy<Value = String> {
    let template = prop_oneof![12 => select(&WRITES[..]), 1 => select(&RARE[..])];
    let statement = (template, select(&TABLES[..]), 0..12u8, 0..12u8).prop_map(|(template, table, one, two)| {
        let keyed = template.replace("#1", &one.to_string()).replace("#2", &two.to_string());
        keyed.replace('@', table).replace("#c", &format!("c{}", one % 2))
    });
    (prop::collection::vec(statement, 1..8), prop::bool::weighted(0.9)).prop_map(|(statements, commits)| {
        format!("BEGIN; {}; {};\n", statements.join("; "), if commits { "COMMIT" } else { "ROLLBACK" })
    })
}

fn options() -> impl Strategy<Value = Vec<[&'static str; 2]>> {
    let all = vec![
        ["--batch-rows", "20"],
        ["--apply", "by-hash"],
        ["--deletion-vectors", "false"],
        ["--on-missing-row", "stop"],
        ["--table-properties", "delta.columnMapping.mode=name"],
    ];
    subsequence(all, 0..=3)
}

fn rounds() -> impl Strategy<Value = Vec<Vec<String>>> {
    prop::collection::vec(prop::collection::vec(transaction(), 5..25), 4)
}

fn job(options: &[[&str; 2]]) -> Job {
    Job::new(&[LARGE, SETUP].concat()).with(options.as_flattened())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2, max_shrink_iters: 10, ..seeded() })]

    #[test]
    fn every_run_ends_equal_to_the_source(options in options(), rounds in rounds()) {
        let job = job(&options).copied();
        for round in rounds {
            assert_eq!(with_event(&job.change(&round.concat()), "repaired"), NONE);
        }
    }

    /// The job cuts wherever its clock says, and is killed wherever it happens to be.
    #[test]
    fn so_does_a_job_that_follows_and_is_killed(options in options(), rounds in rounds()) {
        let job = job(&options).copied();
        for round in rounds {
            let following = job.start_following(&["--flush-interval", "10ms"]);
            round.iter().for_each(|transaction| job.database.execute(transaction));
            following.kill();
        }
        assert_eq!(with_event(&job.change(""), "repaired"), NONE);
    }

    #[test]
    fn so_do_the_current_rows_under_a_filter_or_with_the_past_kept(
        options in options(),
        rounds in rounds(),
        (deletes, is_current) in select(&[("hard", "true"), ("soft", "NOT _deleted"), ("history", "_valid_to IS NULL")][..]),
        filter in select(&["id >= 0", "id % 3 > 0", "n % 2 = 0"][..]),
    ) {
        let job = job(&options).with(&["--deletes", deletes, "--where", filter]);
        job.sync();
        for round in rounds {
            job.database.execute_each(&round.concat());
            job.sync();
            for table in TABLES {
                let columns = job.database.value(&format!(
                    "SELECT string_agg(attname, ',') FROM pg_attribute
                     WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped"
                ));
                let current = job.table(table).seen_through(&format!("SELECT {columns} FROM t WHERE {is_current}"));
                current.assert_equals(&job.database.query(&format!("SELECT {columns} FROM {table} WHERE {filter}")));
            }
        }
    }
}
