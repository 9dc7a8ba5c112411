//! Finding the server and logging in.

use std::fs::Permissions;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{READER_PASSWORD, add_reader, database};
use crate::harness::{Database, Lakeferry, POSTGRES_PASSWORD, PostgresOptions, PostgresServer, Sandbox, free_port};

/// Shows the session that reads it.
pub const SESSION_VIEW: &str = "
    CREATE VIEW session AS SELECT current_setting('application_name') AS name, inet_client_addr() IS NULL AS is_local,
      (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid());
    GRANT SELECT ON session TO PUBLIC";

pub fn sync_session(sandbox: &Sandbox, url: &str) -> Lakeferry {
    sandbox.sync(url, "lake").args(["--tables", "session", "--mode", "overwrite", "--retries", "0", "-v"])
}

#[track_caller]
pub fn session(sync: Lakeferry, column: &str) -> Value {
    let outcome = sync.run().succeeds();
    assert!(!outcome.says(POSTGRES_PASSWORD) && !outcome.says(READER_PASSWORD));
    outcome.delta("public.session").sql(&format!("SELECT {column} FROM t"))[0][0].clone()
}

#[test]
fn a_refused_login_names_the_cause_but_not_the_password() {
    let database = Database::new();
    for (url, cause) in [
        (database.url_as("postgres", "wrong-s3cret"), "password authentication failed"),
        (database.url_as("postgres", ""), "wants a password for user"),
        (format!("{}_missing", database.url), "_missing\" does not exist"),
    ] {
        let outcome = Sandbox::new().sync(&url, "lake").args(["-v"]).run().fails(1, cause);
        assert!(!outcome.says("s3cret"));
    }
}

#[test]
fn an_unknown_option_is_a_usage_error() {
    let url = format!("{}?sslmod=require", Database::new().url);
    assert!(!Sandbox::new().sync(&url, "lake").run().fails(2, "'sslmod' is not").says(POSTGRES_PASSWORD));
}

#[test]
fn an_unreachable_or_silent_host_is_named() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for (port, cause) in [(free_port(), "refused"), (silent.local_addr().unwrap().port(), "did not answer in time")] {
        let url = format!("postgres://me@127.0.0.1:{port}/shop?connect_timeout=1");
        assert!(sync_session(&Sandbox::new(), &url).run().fails(1, cause).says(&format!("127.0.0.1:{port}")));
    }
}

#[test]
fn hosts_are_tried_until_one_suits() {
    let (sandbox, database) = (Sandbox::new(), database(SESSION_VIEW));
    let url = database.url.replace('@', &format!("@127.0.0.1:{},", free_port()));
    let sync = |wanted: &str| sync_session(&sandbox, &format!("{url}?target_session_attrs={wanted}"));
    assert_eq!(session(sync("read-write"), "name"), "lakeferry");
    assert_eq!(session(sync("prefer-standby"), "name"), "lakeferry");
    sync("standby").run().fails(1, "target_session_attrs");
}

#[test]
fn variables_stand_in_for_the_url() {
    let (sandbox, database) = (Sandbox::new(), database(SESSION_VIEW));
    let sync = sync_session(&sandbox, "postgres://").env("PGHOST", PostgresServer::shared().folder()).envs([
        ("PGPORT", &*database.port.to_string()),
        ("PGDATABASE", &database.name),
        ("PGUSER", "postgres"),
        ("PGPASSWORD", POSTGRES_PASSWORD),
        ("PGAPPNAME", "nightly"),
    ]);
    assert_eq!(session(sync, "name = 'nightly' AND is_local"), json!(true));
}

#[test]
fn a_service_and_a_private_pgpass_stand_in_for_the_url() {
    let (sandbox, database) = (Sandbox::new(), database(SESSION_VIEW));
    let Database { name, port, .. } = &database;
    add_reader(&database);
    let service = format!("[other]\nport=1\n[shop]\nhost=127.0.0.1\nport={port}\nuser={name}\n");
    std::fs::write(sandbox.path("home/.pg_service.conf"), service).unwrap();
    let passfile = sandbox.path("home/.pgpass");
    std::fs::write(&passfile, format!("*:*:*:other:wrong\n127.0.0.1:{port}:*:{name}:{READER_PASSWORD}\n")).unwrap();
    let sync = |mode| {
        std::fs::set_permissions(&passfile, Permissions::from_mode(mode)).unwrap();
        sync_session(&sandbox, "postgres://?service=shop")
    };
    sync(0o644).run().fails(1, "chmod 600");
    assert_eq!(session(sync(0o600), "name"), "lakeferry");
}

#[test]
fn md5_and_plain_passwords_work_with_any_characters() {
    let access = ["host all by_md5 127.0.0.1/32 md5", "host all by_password 127.0.0.1/32 password"];
    let server = PostgresServer::new(PostgresOptions { access: &access, ..Default::default() });
    let (sandbox, database) = (Sandbox::new(), server.database());
    database.execute(SESSION_VIEW);
    for user in ["by_md5", "by_password"] {
        database.execute(&format!("SET password_encryption = md5; CREATE ROLE {user} LOGIN PASSWORD 'p@ss/wörd %'"));
        let url = database.url_as(user, "p%40ss%2Fw%C3%B6rd%20%25");
        assert_eq!(session(sync_session(&sandbox, &url), "name"), "lakeferry");
    }
}
