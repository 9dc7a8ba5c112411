//! Values and names, which must come out of the log as they do out of a copy.

use serde_json::json;

use super::job::{Job, assert_only_streamed};
use super::server::Server;
use super::{CHANGE_PAIR, NONE, PAIR, error_of, with_event};
use crate::harness::*;

const VALUES: &[(&str, &str)] = &[
    ("bool", "t"),
    ("int2", "-32768"),
    ("int8", "-9223372036854775808"),
    ("oid", "4294967295"),
    ("float4", "1.1754944e-38"),
    ("float8", "0.30000000000000004"),
    ("numeric(38,38)", "-0.99999999999999999999999999999999999999"),
    ("numeric(4,-3)", "9999000"),
    ("numeric", "1.500"),
    ("date", "0001-02-03"),
    ("timestamp", "9999-12-31 23:59:59.999999"),
    ("timestamptz", "1850-01-02 23:59:59.000001+05:30"),
    ("timetz", "24:00:00+05:45:10"),
    ("interval", "-1 year 2 days -00:00:03.5"),
    ("bytea", "\\x00ff5c27"),
    ("char(4)", "a"),
    ("\"char\"", "c"),
    ("text", ""),
    ("text", "NULL"),
    ("text", "\\N"),
    ("text", "a\tb\r\nc,\"{d}\" \u{10FFFF}😀"),
    ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("json", r#"{"a": 1,  "a": 1e400}"#),
    ("jsonb", r#"{"n": 123456789012345678901234567890.10}"#),
    ("xml", "<a>é</a>"),
    ("point", "(0.30000000000000004,2)"),
    ("tstzrange", "[2024-01-02 00:00+02,infinity)"),
];

const HOSTILE_SETTINGS: [&str; 9] = [
    "DateStyle = 'SQL, DMY'",
    "IntervalStyle = sql_standard",
    "TimeZone = 'Asia/Kathmandu'",
    "extra_float_digits = -10",
    "bytea_output = escape",
    "client_encoding = LATIN1",
    "standard_conforming_strings = off",
    "search_path = nowhere",
    "default_transaction_isolation = serializable",
];

/// The keyless table finds its rows by every value, so a difference in any leaves a row behind.
#[test]
fn each_type_is_the_same_by_copy_and_by_log_whatever_the_roles_settings() {
    let columns = VALUES.iter().enumerate().map(|(at, (ty, _))| format!("c{at} {ty}, a{at} {ty}[]"));
    let values = VALUES.iter().map(|(ty, value)| format!("'{value}', ARRAY['{value}'::{ty}, NULL]"));
    let (columns, values) = (columns.collect::<Vec<_>>().join(","), values.collect::<Vec<_>>().join(","));
    let mut job = Job::new(&format!(
        "CREATE TABLE keyed (id int PRIMARY KEY, {columns}); INSERT INTO keyed VALUES (1, {values});
         CREATE TABLE keyless (LIKE keyed); ALTER TABLE keyless REPLICA IDENTITY FULL; INSERT INTO keyless TABLE keyed"
    ));
    let role = job.database.name.clone();
    job.database.execute(&format!("CREATE ROLE {role} SUPERUSER LOGIN PASSWORD 'word'"));
    job.database.execute(&HOSTILE_SETTINGS.map(|setting| format!("ALTER ROLE {role} SET {setting};")).concat());
    job.source = job.database.url_as(&role, "word");
    let job = job.copied();
    let outcome = job.stream(&format!(
        "INSERT INTO keyed VALUES (2, {values}); INSERT INTO keyed VALUES (3); UPDATE keyless SET id = 2;
         ALTER TABLE keyed ADD at timestamptz DEFAULT '2024-01-02 03:04Z', ADD span interval DEFAULT '-1 day 2 hours',
           ADD bytes bytea DEFAULT '\\x5c00', ADD ratio float8 DEFAULT 0.30000000000000004, ADD word text DEFAULT 'é\\'"
    ));
    assert_eq!(with_event(&outcome, "widened"), NONE);
    assert_eq!(with_event(&outcome, "repaired"), NONE);
}

#[test]
fn money_is_a_number_by_copy_and_by_log() {
    let job = Job::new("CREATE TABLE t (price money PRIMARY KEY, list money[]); INSERT INTO t VALUES (1234.56), (2)");
    job.sync();
    job.database.execute("UPDATE t SET price = price * -1, list = '{-1000.5,NULL}' WHERE price > 2::money");
    job.sync();
    job.assert_holds("t", "SELECT price::numeric, list::numeric[] FROM t");
}

#[test]
fn an_unfit_value_in_the_log_follows_on_unfit() {
    let setup = "CREATE TABLE t (id int PRIMARY KEY, amount numeric(10,2), day date);
                 INSERT INTO t VALUES (1, 1.5, '2024-01-01'), (2, 2, '2024-01-02')";
    let unfit = "UPDATE t SET amount = 'NaN' WHERE id = 2; INSERT INTO t VALUES (3, 3, 'infinity')";

    let job = Job::new(setup).copied();
    assert_eq!(with_event(&job.stream(unfit), "widened"), ["t"]);
    job.stream("INSERT INTO t VALUES (4, 4.1, '2024-01-04')");

    let mut job = Job::new(setup).with(&["--on-unfit", "stop"]).copied();
    job.database.execute(unfit);
    for _ in 0..2 {
        let error = error_of(&job.try_sync(&[]).fails(1, "public.t"), "t");
        assert!(error.contains("amount") || error.contains("day"), "{error}");
        assert_eq!(job.table("t").sql("SELECT id, amount FROM t ORDER BY id"), json!([[1, "1.50"], [2, "2.00"]]));
    }
    job.options.clear();
    job.change("");

    let job = Job::new(setup).with(&["--on-unfit", "null"]).copied();
    job.database.execute(unfit);
    assert_eq!(with_event(&job.sync(), "replaced"), ["t"]);
    job.assert_holds("t", "SELECT id, nullif(amount, 'NaN') AS amount, nullif(day, 'infinity') AS day FROM t");
}

#[test]
fn a_key_that_is_widened_still_finds_its_rows() {
    let job = Job::new(
        "CREATE TABLE t (at timestamptz PRIMARY KEY, v int); CREATE TABLE keyless (amount numeric(10,2), list int[]);
         ALTER TABLE keyless REPLICA IDENTITY FULL; INSERT INTO keyless VALUES (1, '{1}'), (2, '{2,NULL}'), (3, '{}');
         INSERT INTO t VALUES ('2024-01-01 00:00:00.5Z', 1), ('2024-01-02Z', 2), ('2024-01-03Z', 3)",
    );
    let job = job.copied();
    job.change(
        "UPDATE t SET v = 10 WHERE v = 1; DELETE FROM keyless WHERE amount = 1;
         INSERT INTO t VALUES ('infinity', 4); INSERT INTO keyless VALUES ('NaN', '{{1},{2}}');
         DELETE FROM t WHERE v = 2; DELETE FROM keyless WHERE amount = 2",
    );
    job.stream("UPDATE t SET v = -v; UPDATE keyless SET list = NULL");
}

#[test]
fn another_encoding_is_transcoded() {
    let setup = r#"CREATE TABLE "café" ("clé" text PRIMARY KEY, v text[]); INSERT INTO "café" VALUES ('é', '{ß}'), ('ü', NULL)"#;
    Job::on(Server::borrowed(), "TEMPLATE template0 ENCODING 'LATIN1'", setup).copied().stream(
        r#"UPDATE "café" SET "clé" = 'ÿ' WHERE "clé" = 'é'; DELETE FROM "café" WHERE v IS NULL;
           ALTER TABLE "café" ADD "größe" text DEFAULT 'groß';
           INSERT INTO "café" VALUES ('Ã©', '{£,¿}')"#,
    );
}

#[test]
fn invalid_bytes_stop_their_table_alone() {
    let job = Job::on(Server::borrowed(), "TEMPLATE template0 ENCODING 'SQL_ASCII'", PAIR).copied();
    job.database.execute_each("INSERT INTO a VALUES (30, E'caf\\xe9');\nUPDATE b SET v = 'é' WHERE id = 1");
    error_of(&job.try_sync(&[]).fails(1, "UTF"), "a");
    job.assert_holds("a", "SELECT * FROM a WHERE id < 30");
    job.assert_holds("b", "TABLE b");
    job.database.execute("UPDATE a SET v = 'café' WHERE id = 30");
    job.steer(&["resync", "--tables", "a"]).succeeds();
    job.change(CHANGE_PAIR);
}

#[test]
fn names_that_collide_with_each_other_or_with_the_jobs_own_stay_apart() {
    let job = Job::new(
        r#"CREATE TABLE t (id int PRIMARY KEY, "ID" int, _op text, _position text, _deleted text, _change_type text);
           CREATE TABLE "it's ""a\b"" 100%" ("it's" int PRIMARY KEY); CREATE SCHEMA "a.b"; CREATE SCHEMA a;
           CREATE TABLE "a.b".c (id int PRIMARY KEY); CREATE TABLE a."b.c" (id int PRIMARY KEY);
           INSERT INTO t VALUES (1, 2, 'a', 'b', 'c', 'd'), (2, 1, 'e', 'f', 'g', 'h')"#,
    );
    let job = job.copied();
    let outcome = job.stream(
        r#"UPDATE t SET "ID" = 3, _op = 'x' WHERE id = 1; DELETE FROM t WHERE id = 2; ALTER TABLE t ADD "Id" int DEFAULT 7;
           INSERT INTO "it's ""a\b"" 100%" VALUES (1); INSERT INTO "a.b".c VALUES (1); INSERT INTO a."b.c" VALUES (2)"#,
    );
    let dotted = outcome.report().tables.into_iter().filter(|table| !table.source.starts_with("public."));
    let mut ids: Vec<_> = dotted.map(|table| Delta::at(table.target).sql("SELECT id FROM t").to_string()).collect();
    ids.sort();
    assert_eq!(ids, ["[[1]]", "[[2]]"]);
}

#[test]
fn the_log_is_read_over_tls_with_scram_and_the_password_stays_secret() {
    let access = ["hostnossl all follower all reject"];
    let server = Server::private(PostgresOptions { tls: true, access: &access, ..Default::default() });
    let mut job = Job::on(server, "", &format!("{PAIR}; CREATE ROLE follower SUPERUSER LOGIN PASSWORD 'tls-s3cret'"));
    job.source = format!(
        "{}?hostaddr=127.0.0.1&sslmode=verify-full&channel_binding=require&sslrootcert={}",
        job.database.url_as("follower", "tls-s3cret").replace("127.0.0.1", "localhost"),
        job.server.authority().display()
    );
    let job = job.with(&["-v"]).copied();
    let outcome = job.stream("INSERT INTO a SELECT g, repeat(md5(g::text), CASE g WHEN 50 THEN 50000 ELSE 4 END) FROM generate_series(21, 5000) g");
    assert!(!outcome.says("tls-s3cret"));
    assert_eq!(files_holding(&job.sandbox.path(""), "tls-s3cret"), [] as [std::path::PathBuf; 0]);
}

#[test]
fn money_that_the_target_holds_as_text_is_not_recopied_with_each_change() {
    let job = Job::new("CREATE TABLE t (id int PRIMARY KEY, price numeric); INSERT INTO t VALUES (1, 1.5)");
    let job = job.with(&["--deletes", "history"]);
    job.sync();
    job.database.execute("ALTER TABLE t ALTER price TYPE money");
    job.sync();
    for id in [2, 3] {
        job.database.execute(&format!("INSERT INTO t VALUES ({id}, {id})"));
        assert_only_streamed(&job.sync(), &[]);
    }
    let current = job.table("t").sql("SELECT id, price FROM t WHERE _valid_to IS NULL ORDER BY id");
    job.steer(&["resync"]).succeeds();
    job.sync();
    assert_eq!(job.table("t").sql("SELECT id, price FROM t WHERE _valid_to IS NULL ORDER BY id"), current);
    assert_eq!(job.table("t").sql("SELECT count(*) FROM t WHERE id > 1"), json!([[2]]));
}

#[test]
fn an_array_of_money_that_was_copied_as_text_is_not_recopied_with_each_change() {
    let job = Job::new("CREATE TABLE t (id int PRIMARY KEY, list money[]); INSERT INTO t VALUES (1, '{{1},{2}}')");
    job.sync();
    job.database.execute("INSERT INTO t VALUES (2, '{3}')");
    job.sync();
    job.database.execute("INSERT INTO t VALUES (3, '{4.5,NULL}')");
    assert_only_streamed(&job.sync(), &[]);
    assert_like_a_fresh_copy(&job, &[], "t", "id, list", "true");
}

/// The rows that meet `condition` have the very text that `--mode overwrite` gives them.
#[track_caller]
fn assert_like_a_fresh_copy(job: &Job, options: &[&str], table: &str, columns: &str, condition: &str) {
    job.sandbox.sync(&job.source, "fresh").args(["--tables", table]).args(options).run().succeeds();
    let fresh = Delta::at(job.sandbox.path("fresh/public").join(table));
    let rows = |condition| format!("SELECT {columns} FROM t WHERE {condition} ORDER BY 1");
    assert_eq!(job.table(table).sql(&rows(condition)), fresh.sql(&rows("true")), "{table}");
}

#[test]
fn a_column_of_a_chosen_type_that_is_widened_ends_as_a_copy_has_it() {
    let options = ["--type", "n=decimal(10,2)"];
    let job = Job::new(
        "CREATE TABLE keyed (id int PRIMARY KEY, n numeric); INSERT INTO keyed VALUES (1, 1), (2, 2.5), (3, 3), (4, 4);
         CREATE TABLE keyless AS TABLE keyed; ALTER TABLE keyless REPLICA IDENTITY FULL",
    );
    let job = job.with(&options);
    job.sync();
    let change = |sql: &str| job.database.execute(&["keyed", "keyless"].map(|table| sql.replace('@', table)).concat());
    change("INSERT INTO @ VALUES (5, 2.501); DELETE FROM @ WHERE id = 1;");
    assert_eq!(with_event(&job.sync(), "repaired"), NONE);
    change("INSERT INTO @ VALUES (6, 6); DELETE FROM @ WHERE id = 3; UPDATE @ SET id = 20 WHERE id = 2;");
    assert_only_streamed(&job.sync(), &[]);
    for table in ["keyed", "keyless"] {
        assert_like_a_fresh_copy(&job, &options, table, "id, n", "true");
    }
}

#[test]
fn a_column_that_is_widened_to_text_has_the_sources_own_text() {
    let job = Job::new(
        "CREATE TABLE rescaled (id int, v numeric(5,2)); INSERT INTO rescaled VALUES (1, 1.5), (2, 2.5), (3, 3.5);
         CREATE TABLE boxes (id int, v box[]);
         INSERT INTO boxes SELECT g, '{(1,1),(0,0);(2,2),(0,0)}' FROM generate_series(1, 3) g;
         ALTER TABLE rescaled REPLICA IDENTITY FULL; ALTER TABLE boxes REPLICA IDENTITY FULL",
    );
    let job = job.with(&["--deletes", "history"]);
    job.sync();
    job.database.execute("ALTER TABLE rescaled ALTER v TYPE numeric(6,1)");
    job.sync();
    job.database.execute(
        "INSERT INTO rescaled VALUES (4, 'NaN'); INSERT INTO boxes VALUES (4, '{{(1,1),(0,0)};{(2,2),(0,0)}}');
         DELETE FROM rescaled WHERE id = 1; DELETE FROM boxes WHERE id = 1",
    );
    job.sync();
    job.database.execute("DELETE FROM rescaled WHERE id = 2; DELETE FROM boxes WHERE id = 2");
    assert_only_streamed(&job.sync(), &[]);
    for table in ["rescaled", "boxes"] {
        assert_like_a_fresh_copy(&job, &[], table, "id, v", "_valid_to IS NULL");
    }
}

#[test]
fn a_value_that_failed_its_table_is_mended_by_a_later_update() {
    let job = Job::new(PAIR).with(&["--partition-by", "v"]).copied();
    job.database.execute("INSERT INTO a VALUES (30, '')");
    error_of(&job.try_sync(&[]).fails(1, "public.a"), "a");
    job.change("UPDATE a SET v = 'mended' WHERE id = 30");
}
