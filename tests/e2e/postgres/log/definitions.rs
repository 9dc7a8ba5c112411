//! DDL: what is followed, and what needs a recopy.

use super::{databases, following, version};

const PLAIN: &str = "CREATE TABLE @ (id int PRIMARY KEY, n int, v varchar(9), d numeric(5,2), at timestamp)";
/// With no TOAST table, a rewrite leaves fewer traces.
const NARROW: &str = "CREATE TABLE @ (id int PRIMARY KEY, n int)";
const FULL: &str = "CREATE TABLE @ (id int PRIMARY KEY, n int NOT NULL); ALTER TABLE @ REPLICA IDENTITY FULL";
const KEYLESS: &str = "CREATE TABLE @ (id int, n int); ALTER TABLE @ REPLICA IDENTITY FULL";
const LONG: &str = "CREATE TABLE @ (id int PRIMARY KEY, n int, body text)";
const TYPED: &str = "CREATE TYPE @_e AS ENUM ('a', 'b'); CREATE TYPE @_c AS (x int);
    CREATE TABLE @ (id int PRIMARY KEY, n int, e @_e[] DEFAULT '{a}', c @_c DEFAULT ROW(1))";
const PARTED: &str = "CREATE TABLE @ (id int PRIMARY KEY DEFAULT 0, n int DEFAULT 0) PARTITION BY RANGE (id);
    CREATE TABLE @_1 PARTITION OF @ FOR VALUES FROM (0) TO (3);
    CREATE TABLE @_2 PARTITION OF @ FOR VALUES FROM (3) TO (100) PARTITION BY RANGE (id);
    CREATE TABLE @_3 (gone int, n int, id int NOT NULL); ALTER TABLE @_3 DROP gone;
    ALTER TABLE @_2 ATTACH PARTITION @_3 DEFAULT";
const PARTED_KEYLESS: &str = "CREATE TABLE @ (id int, n int) PARTITION BY RANGE (id);
    CREATE TABLE @_1 PARTITION OF @ FOR VALUES FROM (0) TO (100); ALTER TABLE @_1 REPLICA IDENTITY FULL";
const WRITE: &str = "UPDATE @ SET id = id + 1 WHERE id = (SELECT max(id) FROM @ WHERE id < 100)";

/// Each case is a table, and statements that commit one by one, where `~` is a write and `|` a read of the log.
fn check(cases: &[(&str, &str)], is_recopied: bool, least_version: u32) {
    let name = |index: usize| format!("t{index:02}");
    for database in databases("").filter(|database| version(database) >= least_version) {
        let mut client = database.connect();
        for (index, (table, _)) in cases.iter().enumerate() {
            let setup = format!("{table}; INSERT INTO @ (id, n) SELECT g, g * 10 FROM generate_series(1, 4) g");
            client.batch_execute(&setup.replace('@', &name(index))).unwrap();
        }
        let mut follower = following(&database);
        let mut copied = Vec::new();
        for round in 0..3 {
            for (index, (_, script)) in cases.iter().enumerate() {
                let script = script.split('|').nth(round).unwrap_or("~").replace('~', WRITE).replace('@', &name(index));
                for statement in script.split(';') {
                    client.batch_execute(statement).unwrap_or_else(|error| panic!("{statement}: {error:?}"));
                }
            }
            if round == 1 {
                follower.reader = None;
            }
            copied.extend(follower.catch_up().into_iter().zip(follower.whys.clone()));
        }
        assert!(follower.model.errors.is_empty(), "{:?}", follower.model.errors);
        for (index, (_, script)) in cases.iter().enumerate() {
            let whys: Vec<_> = copied.iter().filter(|(table, _)| *table == name(index)).collect();
            assert_eq!(whys.len(), usize::from(is_recopied), "on {}: {script}: {whys:?}", version(&database));
        }
    }
}

#[test]
fn upkeep_and_what_the_log_can_tell_need_no_recopy() {
    let cases = [
        (PLAIN, "~; VACUUM FULL @; ~; CLUSTER @ USING @_pkey; ANALYZE @; ~"),
        (NARROW, "~; VACUUM FULL @; ~; TRUNCATE @; INSERT INTO @ VALUES (1, 1)"),
        (PLAIN, "CREATE UNIQUE INDEX ON @ (n); GRANT SELECT (n) ON @ TO PUBLIC; REINDEX TABLE @; ~"),
        (LONG, "ALTER TABLE @ ALTER n SET NOT NULL, ALTER body SET DEFAULT 'x'; VACUUM FULL @; ~"),
        (NARROW, "~; ALTER TABLE @ ADD a int DEFAULT 7; ~; ALTER TABLE @ ADD b int; ~ | VACUUM FULL @; ~"),
        (LONG, "ALTER TABLE @ ADD a text[] DEFAULT '{\"x,y\"}'; ALTER TABLE @ ALTER a DROP DEFAULT | VACUUM FULL @"),
        (KEYLESS, "~; ALTER TABLE @ ADD a bytea DEFAULT 'x', ADD b bool DEFAULT true; ~ | ~; ALTER TABLE @ DROP n; ~"),
        (PLAIN, "~; ALTER TABLE @ RENAME n TO x; ~; ALTER TABLE @ RENAME v TO n; ~; ALTER TABLE @ RENAME x TO v; ~"),
        (NARROW, "~; ALTER TABLE @ DROP n; ~; ALTER TABLE @ ADD other int DEFAULT 1; ~"),
        (NARROW, "ALTER TABLE @ DROP n; ALTER TABLE @ ADD n int DEFAULT 5"),
        (NARROW, "ALTER TABLE @ ADD brief int; ~; ALTER TABLE @ DROP brief; ~"),
        (PLAIN, "~; ALTER TABLE @ ALTER v TYPE text, ALTER d TYPE numeric(9,2); ~"),
        (FULL, "~; ALTER TABLE @ REPLICA IDENTITY DEFAULT; ~ | ~; ALTER TABLE @ REPLICA IDENTITY FULL; ~"),
        (TYPED, "ALTER TYPE @_e ADD VALUE 'c' BEFORE 'b'; UPDATE @ SET e = '{c}' WHERE id = 1"),
    ];
    check(&cases, false, 12);
}

#[test]
fn so_do_partitions_that_were_empty_when_they_came() {
    let cases = [
        (PARTED, "CREATE TABLE @_4 PARTITION OF @ FOR VALUES FROM (100) TO (200); INSERT INTO @ VALUES (100, 1)"),
        (
            PARTED,
            "CREATE TABLE @_4 (n int, id int NOT NULL); ALTER TABLE @ ATTACH PARTITION @_4 DEFAULT
             | INSERT INTO @ VALUES (100, 1)",
        ),
        (PARTED, "~; TRUNCATE @; INSERT INTO @ VALUES (1, 1), (5, 5); VACUUM FULL @; UPDATE @ SET id = 9 WHERE id = 1"),
        (PARTED, "~; ALTER TABLE @ ADD a int DEFAULT 3; ~; ALTER TABLE @ RENAME n TO m; ~"),
        (
            PARTED_KEYLESS,
            "CREATE TABLE @_2 PARTITION OF @ DEFAULT; ALTER TABLE @_2 REPLICA IDENTITY FULL
             | INSERT INTO @ VALUES (100, 1)",
        ),
    ];
    check(&cases, false, 13);
}

#[test]
fn what_changes_rows_without_a_word_in_the_log_is_recopied_once() {
    let cases = [
        (NARROW, "~; ALTER TABLE @ DROP n; ALTER TABLE @ ADD n int; ~"),
        (
            NARROW,
            "ALTER TABLE @ DROP n; ALTER TABLE @ ADD n int DEFAULT 1; UPDATE @ SET n = 2; ALTER TABLE @ RENAME n TO m",
        ),
        (NARROW, "~; ALTER TABLE @ ALTER n TYPE bigint; ~"),
        (NARROW, "ALTER TABLE @ ALTER n TYPE int USING n + 1"),
        (LONG, "ALTER TABLE @ ALTER n TYPE int USING n + 1; VACUUM FULL @"),
        (NARROW, "ALTER TABLE @ ADD a int DEFAULT 7 | ALTER TABLE @ ALTER a TYPE int USING a + id"),
        (PLAIN, "UPDATE @ SET at = now(); ALTER TABLE @ ALTER at TYPE timestamptz"),
        (NARROW, "ALTER TABLE @ ADD a float8 DEFAULT random()"),
        (LONG, "ALTER TABLE @ ADD a int DEFAULT 7; VACUUM FULL @"),
        (NARROW, "ALTER TABLE @ ADD a int GENERATED ALWAYS AS (n + 1) STORED"),
        (TYPED, "ALTER TYPE @_e RENAME VALUE 'a' TO 'z'"),
        (TYPED, "ALTER TYPE @_c ADD ATTRIBUTE y int"),
        (TYPED, "ALTER TYPE @_e ADD VALUE 'c'; UPDATE @ SET e = '{c}'; ALTER TYPE @_e RENAME VALUE 'c' TO 'd'"),
        (NARROW, "~; DROP TABLE @; CREATE TABLE @ (id int PRIMARY KEY, n int); INSERT INTO @ VALUES (9, 9)"),
        (
            NARROW,
            "CREATE TABLE @_new (LIKE @ INCLUDING ALL); ALTER TABLE @ RENAME TO @_old; ALTER TABLE @_new RENAME TO @",
        ),
        (FULL, "~; ALTER TABLE @ DROP CONSTRAINT @_pkey, ADD PRIMARY KEY (n); ~"),
        (FULL, "ALTER TABLE @ REPLICA IDENTITY DEFAULT; ~; ALTER TABLE @ REPLICA IDENTITY FULL"),
        (PARTED, "TRUNCATE @_1"),
        (PARTED, "DROP TABLE @_1"),
        (PARTED, "ALTER TABLE @_2 DETACH PARTITION @_3; DELETE FROM @_3; ALTER TABLE @_2 ATTACH PARTITION @_3 DEFAULT"),
        (
            PARTED,
            "BEGIN; CREATE TABLE @_4 (LIKE @); INSERT INTO @_4 VALUES (100, 1);
             ALTER TABLE @ ATTACH PARTITION @_4 DEFAULT; COMMIT",
        ),
        (PARTED, "ALTER TABLE @ ALTER n TYPE int USING -n"),
        (
            PARTED_KEYLESS,
            "CREATE TABLE @_2 PARTITION OF @ DEFAULT; ALTER TABLE @_2 REPLICA IDENTITY FULL;
             INSERT INTO @ VALUES (100, 1)",
        ),
    ];
    check(&cases, true, 12);
}

#[test]
fn a_partition_that_was_unlogged_for_a_time_is_recopied() {
    let table = PARTED.to_owned() + "; ALTER TABLE @ ADD body text";
    check(&[(&table, "ALTER TABLE @_1 SET UNLOGGED; DELETE FROM @_1; ALTER TABLE @_1 SET LOGGED")], true, 13);
}

#[test]
fn a_run_that_ends_behind_its_definitions_leaves_the_next_what_it_needs() {
    for database in databases("CREATE TABLE t (id int PRIMARY KEY, a text, b text); INSERT INTO t VALUES (1, 'a', 'b')")
    {
        let mut follower = following(&database);
        let changes = ["ADD c int DEFAULT 4", "RENAME a TO z", "DROP b", "ADD d int DEFAULT 5"];
        for (id, change) in (2..).zip(changes) {
            database.execute_each(&format!("INSERT INTO t VALUES ({id}, 'x');\n ALTER TABLE t {change}"));
            follower.open().unwrap();
        }
        database.execute("VACUUM FULL t");
        follower.assert_copies(&[]);
    }
}
