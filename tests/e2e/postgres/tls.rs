//! Each `sslmode`, with libpq's meaning.

use std::path::Path;
use std::process::Command;

use super::connecting::{SESSION_VIEW, session, sync_session};
use super::{assert_copied, database, sync_in_chunks};
use crate::harness::{Database, PostgresOptions, PostgresServer, Process, Sandbox, tool};

fn tls_server(settings: &[&str], access: &[&str]) -> (PostgresServer, Database) {
    let server = PostgresServer::new(PostgresOptions { tls: true, settings, access, old: false });
    let database = server.database();
    database.execute(SESSION_VIEW);
    (server, database)
}

#[track_caller]
fn is_encrypted(url: &str) -> bool {
    session(sync_session(&Sandbox::new(), url), "ssl").as_bool().unwrap()
}

#[track_caller]
fn assert_refused(url: &str, cause: &str) {
    sync_session(&Sandbox::new(), url).run().fails(1, cause);
}

/// The URL with the name that the server's certificate holds.
fn by_name(url: &str) -> String {
    url.replace("127.0.0.1", "localhost") + "&hostaddr=127.0.0.1"
}

fn openssl(folder: &Path, arguments: &str) {
    let mut command = Command::new(tool("LAKEFERRY_TEST_POSTGRES").join("openssl"));
    Process::run(command.current_dir(folder).args(arguments.split_whitespace()));
}

const NEW_KEY: &str = "-nodes -newkey rsa:2048";

#[test]
fn each_mode_against_a_server_with_tls() {
    let (server, database) = tls_server(&[], &[]);
    let url = |options: &str| format!("{}?sslmode={options}", database.url);
    let trusting = |mode: &str| url(&format!("{mode}&sslrootcert={}", server.authority().display()));
    assert_eq!(
        ["disable", "allow", "prefer", "require"].map(|mode| is_encrypted(&url(mode))),
        [false, false, true, true]
    );
    assert!(is_encrypted(&url("require&channel_binding=require&sslnegotiation=direct")));
    assert!(is_encrypted(&trusting("verify-ca")));
    assert!(is_encrypted(&by_name(&trusting("verify-full"))));
    assert_refused(&trusting("verify-full"), "connect by a name that the server's certificate holds");
    assert_refused(&url("disable&channel_binding=require"), "channel_binding=require needs TLS");

    let sandbox = Sandbox::new();
    openssl(&sandbox.path(""), &format!("req -x509 {NEW_KEY} -subj /CN=authority -keyout other.key -out other.crt"));
    let other = sandbox.path("other.crt");
    for mode in ["require", "verify-ca", "verify-full"] {
        assert_refused(&by_name(&url(&format!("{mode}&sslrootcert={}", other.display()))), "TLS failed");
    }
    let system = || sync_session(&sandbox, &by_name(&url("verify-full&sslrootcert=system")));
    system().env("SSL_CERT_FILE", &other).run().fails(1, "TLS failed");
    assert_eq!(session(system().env("SSL_CERT_FILE", server.authority()), "ssl"), true);
}

#[test]
fn a_server_without_tls_serves_only_the_modes_that_allow_it() {
    let database = database(SESSION_VIEW);
    assert!(!is_encrypted(&format!("{}?sslmode=prefer", database.url)));
    assert_refused(&format!("{}?sslmode=require", database.url), "does not offer TLS");
}

#[test]
fn allow_and_prefer_follow_the_servers_rules() {
    let access = ["hostnossl all only_tls all reject", "hostssl all never_tls all reject"];
    let (_server, database) = tls_server(&[], &access);
    database.execute("CREATE ROLE only_tls LOGIN PASSWORD 'p'; CREATE ROLE never_tls LOGIN PASSWORD 'p'");
    assert!(is_encrypted(&(database.url_as("only_tls", "p") + "?sslmode=allow")));
    assert!(!is_encrypted(&(database.url_as("never_tls", "p") + "?sslmode=prefer")));
    assert_refused(&(database.url_as("only_tls", "p") + "?sslmode=disable"), "pg_hba.conf");
}

#[test]
fn a_client_certificate_logs_in() {
    let (server, database) = tls_server(&[], &["hostssl all by_cert all cert"]);
    let folder = server.folder();
    database.execute("CREATE ROLE by_cert LOGIN");
    database.execute("ALTER SYSTEM SET ssl_ca_file = '../authority.crt'");
    server.stop();
    server.start();
    let request = format!("req -x509 {NEW_KEY} -subj /CN=by_cert -addext basicConstraints=CA:FALSE");
    openssl(folder, &format!("{request} -keyout good.key -out good.crt -CA authority.crt -CAkey authority.key"));
    openssl(folder, &format!("{request} -keyout bad.key -out bad.crt"));
    let url = database.url_as("by_cert", "") + "?sslmode=require";
    let with = |name| format!("{url}&sslcert={0}/{name}.crt&sslkey={0}/{name}.key", folder.display());
    assert!(is_encrypted(&with("good")));
    assert_refused(&url, "valid client certificate");
    assert_refused(&with("bad"), "check sslcert and sslkey");
}

/// PostgreSQL's manual makes certificates like these, which name the host only in their common name.
#[test]
fn self_signed_and_version_1_certificates_are_verified() {
    let (server, database) = tls_server(&["ssl_max_protocol_version=TLSv1.2"], &[]);
    let request = "req -x509 -key data/server.key -subj /CN=localhost -out data/server.crt";
    let url =
        |root: &str| format!("{}?sslmode=verify-full&sslrootcert={}/{root}", database.url, server.folder().display());
    openssl(server.folder(), &format!("req -x509 {NEW_KEY} -subj /CN=authority -keyout other.key -out other.crt"));
    std::fs::write(server.folder().join("empty.cnf"), "").unwrap();
    for (signing, root) in
        [("", "data/server.crt"), ("-x509v1 -config empty.cnf -CA authority.crt -CAkey authority.key", "authority.crt")]
    {
        openssl(server.folder(), &format!("{request} {signing}"));
        server.stop();
        server.start();
        assert!(is_encrypted(&by_name(&url(root))));
        assert_refused(&url(root), "connect by a name");
        assert_refused(&by_name(&url("other.crt")), "TLS failed");
    }
}

#[test]
fn many_rows_and_an_oversized_one_cross_tls() {
    let (_server, database) = tls_server(&[], &[]);
    database.execute(
        "CREATE TABLE t AS SELECT g AS id, repeat(md5(g::text), CASE g WHEN 7 THEN 200000 ELSE 4 END) AS v
         FROM generate_series(1, 20000) g",
    );
    let sandbox = Sandbox::new();
    let outcome = sync_in_chunks(&sandbox, &format!("{}?sslmode=require", database.url)).run().succeeds();
    assert_copied(&outcome, &database, &["t"]);
}
