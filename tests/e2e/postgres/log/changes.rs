//! Rows and values.

use std::path::Path;

use super::{Follower, database_on, databases, following, server, version};
use crate::harness::{PostgresOptions, PostgresServer};

/// Two cases use types that version 13 lacks.
fn cases(name: &str, version: u32) -> String {
    let folders = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/postgres")).unwrap();
    let mut folders: Vec<_> = folders.map(|folder| folder.unwrap().path()).collect();
    folders.retain(|folder| !folder.ends_with("wide_row"));
    folders.retain(|folder| version >= 15 || !folder.ends_with("user_types") && !folder.ends_with("numeric_extremes"));
    folders.sort();
    folders.iter().map(|folder| std::fs::read_to_string(folder.join(name)).unwrap()).collect()
}

#[test]
fn the_shared_cases_need_a_recopy_only_where_the_log_cannot_tell() {
    for database in databases("") {
        let version = version(&database);
        database.execute_each(&cases("setup.sql", version));
        let mut follower = following(&database);
        assert_eq!(follower.failed(), super::NONE);
        (follower.options.batch_bytes, follower.reader) = (4096, None);
        database.execute_each(&cases("changes.sql", version));
        follower.assert_copies(&["col_readd", "part_log"]);
    }
}

#[test]
fn values_are_as_in_a_copy_whatever_the_databases_settings() {
    let setup = "CREATE DOMAIN blob AS bytea;
        CREATE TABLE t (id serial PRIMARY KEY, b bytea, bs blob[], m money, ms money[], f float4, d float8, day date,
          at timestamptz, ats timestamp[], span interval, class regclass, o oid, yes bool, c char(3));";
    for database in databases(setup) {
        for setting in
            ["DateStyle = German", "bytea_output = escape", "extra_float_digits = -5", "IntervalStyle = iso_8601"]
        {
            database.execute(&format!("ALTER DATABASE {} SET {setting}", database.name));
        }
        let mut follower = following(&database);
        database.execute(
            "INSERT INTO t VALUES (1, '\\x00ff', '{\"\\\\x01\",NULL}', -1234.5, '{1,2.25}', 1.1, 1e-310,
               '0044-03-15 BC', '2020-01-01 01:02:03.000004+05:45', '{infinity,2001-02-03}', '1 mon -2 days 3s', 't',
               4294967295, true, 'a'),
             (2, '', '{}', 0, '{}', 'NaN', '-0', 'infinity', '-infinity', NULL, '0', NULL, 0, false, '')",
        );
        follower.assert_copies(&[]);
        assert_eq!(follower.model.tables.values().next().unwrap().followed.with_own_text, ["m", "ms"]);
    }
}

#[test]
fn large_values_are_left_out_unless_looked_up_or_in_the_old_image() {
    let setup = "CREATE EXTENSION ltree;
        CREATE TABLE by_key (id text PRIMARY KEY, n int, body text);
        CREATE TABLE by_path (id ltree PRIMARY KEY, n int, body text);
        CREATE TABLE whole (id text, n int, body text);
        ALTER TABLE by_key ALTER id SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL;
        ALTER TABLE by_path ALTER body SET STORAGE EXTERNAL;
        ALTER TABLE whole REPLICA IDENTITY FULL, ALTER body SET STORAGE EXTERNAL;
        INSERT INTO by_key VALUES (repeat('k', 2500), 0, repeat('a', 9000)), ('\"\\', 0, repeat('b', 9000));
        INSERT INTO by_path VALUES ('a.b', 0, repeat('c', 9000));
        INSERT INTO whole SELECT * FROM by_key;";
    for database in databases(setup) {
        let mut follower = following(&database);
        for (looks_up, left_out) in [(false, 3), (true, 0)] {
            (follower.model.looks_up, follower.model.left_out) = (looks_up, 0);
            database.execute("UPDATE by_key SET n = n + 1; UPDATE by_path SET n = n + 1; UPDATE whole SET n = n + 1");
            follower.assert_copies(&[]);
            assert_eq!((follower.failed(), follower.model.left_out), (vec![], left_out));
        }
    }
}

#[test]
fn generated_columns_are_right_with_large_inputs_and_without_a_key() {
    let setup = "CREATE FUNCTION inner_half(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 / 2';
        CREATE FUNCTION half(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT inner_half($1)';
        CREATE TABLE t (id int PRIMARY KEY, n int, a text, b text,
          one int GENERATED ALWAYS AS (half(length(a))) STORED, two text GENERATED ALWAYS AS (md5(a || b)) STORED,
          mixed numeric(8,1) GENERATED ALWAYS AS (length(a) / 7.0 + n) STORED,
          fixed bool GENERATED ALWAYS AS (true) STORED);
        ALTER TABLE t ALTER a SET STORAGE EXTERNAL, ALTER b SET STORAGE EXTERNAL;
        INSERT INTO t SELECT g, 0, repeat('a', 5000), repeat('b', 5000) FROM generate_series(1, 4) g;
        CREATE TABLE keyless (n int, twice int GENERATED ALWAYS AS (n * 2) STORED);
        CREATE TABLE keyed (n int, twice int GENERATED ALWAYS AS (n * 2) STORED PRIMARY KEY);
        ALTER TABLE keyless REPLICA IDENTITY FULL;
        ALTER TABLE keyed REPLICA IDENTITY FULL;
        INSERT INTO keyless VALUES (1), (1), (NULL);
        INSERT INTO keyed VALUES (1), (2);";
    for database in databases(setup) {
        let is_new = version(&database) >= 18;
        if is_new {
            database.execute("ALTER TABLE t ADD virtual text GENERATED ALWAYS AS (md5(b || a) || n) VIRTUAL");
        }
        let mut follower = following(&database);
        database.execute_each(
            "UPDATE t SET n = 1 WHERE id = 1;
             UPDATE t SET a = repeat('c', 6000) WHERE id IN (2, 3);
             UPDATE t SET id = 30 WHERE id = 3;
             UPDATE t SET b = NULL WHERE id = 4;
             INSERT INTO t VALUES (5, 5, 'x', '\"y\\');
             UPDATE keyless SET n = 3 WHERE n = 1;
             DELETE FROM keyless WHERE n IS NULL;
             UPDATE keyed SET n = 5 WHERE n = 1;
             DELETE FROM keyed WHERE n = 2;
             ALTER TABLE t RENAME a TO \"A a\";",
        );
        follower.assert_copies(&[]);
        assert_eq!(follower.failed(), super::NONE);
        if is_new {
            database.execute("ALTER TABLE t ALTER one SET EXPRESSION AS (n)");
            follower.assert_copies(&["t"]);
        }
    }
}

#[test]
fn a_large_transaction_comes_in_pieces() {
    let database =
        database_on(server(false), "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)");
    let mut follower = following(&database);
    for (batch_bytes, memory) in [(1000, usize::MAX), (usize::MAX, 1000)] {
        (follower.options.batch_bytes, follower.options.memory) = (batch_bytes, memory);
        (follower.reader, follower.model.pieces) = (None, 0);
        database.execute("TRUNCATE a, b; INSERT INTO a SELECT generate_series(1, 500); INSERT INTO b TABLE a");
        follower.assert_copies(&[]);
        assert!(follower.model.pieces > 20, "{}", follower.model.pieces);
    }
}

#[test]
fn a_value_with_no_utf8_form_stops_only_its_table() {
    for (encoding, bad) in [("WIN1252", "81"), ("SQL_ASCII", "ff")] {
        let database = server(false).database_with(&format!("TEMPLATE template0 ENCODING '{encoding}'"));
        database.execute(
            "CREATE TABLE bad (id int PRIMARY KEY, v text);
             CREATE TABLE \"gööd\" (id int PRIMARY KEY, \"é\" text[])",
        );
        let mut follower = following(&database);
        database.execute(&format!("INSERT INTO bad VALUES (1, convert_from('\\x{bad}', '{encoding}'))"));
        database.execute("INSERT INTO \"gööd\" VALUES (1, '{€,naïve}'), (2, '{plain}')");
        follower.assert_copies(&[]);
        assert_eq!(follower.failed(), ["bad"]);
        assert!(follower.error("bad").message.contains("UTF-8"));
    }
}

#[test]
fn the_log_is_read_over_tls() {
    let server = PostgresServer::new(PostgresOptions { tls: true, ..PostgresOptions::default() });
    let database = database_on(&server, "CREATE TABLE t (id int PRIMARY KEY, v text)");
    let mut follower = Follower::new(&format!("{}?sslmode=require&channel_binding=require", database.url));
    follower.assert_copies(&["t"]);
    database.execute("INSERT INTO t SELECT g, repeat('x', 1000) FROM generate_series(1, 2000) g");
    follower.assert_copies(&[]);
    assert_eq!(database.value("SELECT ssl FROM pg_stat_ssl JOIN pg_stat_replication USING (pid)"), "t");
}
