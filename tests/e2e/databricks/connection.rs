//! Logging in to the stand-in for a workspace, and getting past what goes wrong on the way.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::harness::*;

struct Case {
    workspace: Workspace,
    sandbox: Sandbox,
}

impl Case {
    fn new() -> Self {
        let workspace = Workspace::start();
        workspace.sql("CREATE TABLE t AS SELECT id FROM range(3)");
        Self { workspace, sandbox: Sandbox::new() }
    }

    fn sync(&self, source: &str) -> Lakeferry {
        self.sandbox.sync(source, "lake").args(["-v"])
    }

    fn url(&self, options: &str) -> String {
        let Workspace { host, catalog, warehouse, .. } = &self.workspace;
        format!("databricks://{host}/{catalog}?warehouse={warehouse}&ssl=0&{options}")
    }

    /// The copy works, and neither its output nor its files have a secret or a link.
    #[track_caller]
    fn copies(&self, sync: Lakeferry) -> Outcome {
        let outcome = sync.run().succeeds();
        assert_eq!(outcome.table("default.t").inserted, 3);
        for secret in [&self.workspace.token, &self.workspace.client_secret, "/links/"] {
            assert!(!outcome.stdout.contains(secret) && !outcome.stderr.contains(secret), "{secret} was printed");
            assert!(!["state", "lake"].iter().any(|folder| holds(&self.sandbox.path(folder), secret)));
        }
        assert_eq!(self.workspace.faults_left(), 0);
        outcome
    }
}

fn holds(path: &Path, text: &str) -> bool {
    match std::fs::read_dir(path) {
        Ok(mut children) => children.any(|child| holds(&child.unwrap().path(), text)),
        Err(_) => String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).contains(text),
    }
}

/// A proxy in front of `host` alone. Gives its address, and the head of each connection's first request.
fn proxy_to(host: String) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (seen, heads)) = (listener.local_addr().unwrap().to_string(), mpsc::channel());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (mut requests, mut head) = (BufReader::new(client.try_clone().unwrap()), String::new());
            while requests.read_line(&mut head).is_ok_and(|bytes| bytes > 2) {}
            let mut server = TcpStream::connect(&host).unwrap();
            let passed_on = head.replacen(&format!("http://{host}"), "", 1);
            server.write_all(passed_on.replacen("\r\n", "\r\nConnection: close\r\n", 1).as_bytes()).unwrap();
            let _ = seen.send(head);
            let mut replies = BufReader::new(server.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut requests, &mut server));
            std::thread::spawn(move || {
                let mut status = String::new();
                replies.read_line(&mut status)?;
                write!(client, "{status}Connection: close\r\n")?;
                std::io::copy(&mut replies, &mut client)
            });
        }
    });
    (address, heads)
}

#[test]
fn a_token_logs_in_and_statements_are_logged() {
    let case = Case::new();
    assert!(case.copies(case.sync(&case.workspace.url())).says("DESCRIBE HISTORY"));
}

#[test]
fn a_pasted_jdbc_url_works() {
    let case = Case::new();
    let Workspace { host, catalog, warehouse, token, .. } = &case.workspace;
    case.copies(case.sync(&format!(
        "jdbc:databricks://{host}/default;transportMode=http;ssl=0;AuthMech=3;UID=token;PWD={token};\
         httpPath=/sql/1.0/warehouses/{warehouse};ConnCatalog={catalog};"
    )));
}

#[test]
fn a_profile_gives_all_but_the_tables() {
    let case = Case::new();
    let Workspace { host, warehouse, token, .. } = &case.workspace;
    let profile = format!("[work]\nhost = http://{host}\ntoken = {token}\nwarehouse_id = {warehouse}\n");
    std::fs::write(case.sandbox.path("home/.databrickscfg"), profile).unwrap();
    case.copies(case.sync("databricks://?profile=work"));
}

#[test]
fn variables_serve_only_their_own_host() {
    let case = Case::new();
    let sync = |host: &str| {
        case.sync(&case.url("")).env("DATABRICKS_HOST", host).env("DATABRICKS_TOKEN", &case.workspace.token)
    };
    assert!(sync("other.invalid").run().says("the environment is for https://other.invalid"));
    assert!(case.workspace.statements().is_empty());
    case.copies(sync(&format!("http://{}", case.workspace.host)));
}

#[test]
fn an_expired_oauth_token_is_replaced() {
    let case = Case::new();
    let Workspace { client_id, client_secret, .. } = &case.workspace;
    case.workspace.inject(Fault::ExpiredToken.containing("DESCRIBE HISTORY"));
    case.copies(case.sync(&case.url(&format!("client_id={client_id}&client_secret={client_secret}"))));
    assert!(case.workspace.tokens_issued() >= 2);
}

#[test]
fn a_busy_workspace_is_given_the_time_that_it_asks_for() {
    let case = Case::new();
    case.workspace.inject(Fault::Status { code: 429, retry_after: 1 });
    case.workspace.inject(Fault::Status { code: 503, retry_after: 0 }.times(2));
    assert!(case.copies(case.sync(&case.workspace.url())).says("pause=1s"));
}

#[test]
fn a_warehouse_is_waited_for() {
    let (case, start) = (Case::new(), Instant::now());
    case.workspace.inject(Fault::SlowStart(6));
    case.copies(case.sync(&case.workspace.url()));
    assert!(start.elapsed() >= Duration::from_secs(6) && case.workspace.cancelled().is_empty());
}

#[test]
fn statements_stay_under_the_cap() {
    let case = Case::new();
    for name in ["u", "v"] {
        case.workspace.sql(&format!("CREATE TABLE {name} AS SELECT 1 AS id"));
    }
    case.workspace.inject(Fault::SlowStart(1).containing("DESCRIBE HISTORY"));
    case.copies(case.sync(&format!("{}&max_statements=1", case.workspace.url())).args(["--parallel", "4"]));
    assert_eq!(case.workspace.most_concurrent(), 1);
}

#[test]
fn statements_and_downloads_go_through_a_proxy() {
    let case = Case::new();
    let (proxy, heads) = proxy_to(case.workspace.host.clone());
    case.copies(case.sync(&format!("{}&proxy={proxy}&proxy_user=u&proxy_password=p", case.workspace.url())));
    let heads: Vec<_> = heads.try_iter().collect();
    assert!(heads.iter().all(|head| head.contains("Basic dTpw")));
    assert!(heads.iter().any(|head| head.contains("/sql/statements")));
    assert!(heads.iter().any(|head| head.contains("/links/") && !head.contains("Bearer")));
}

#[test]
fn ctrl_c_cancels_a_statement_that_has_no_id_yet() {
    let case = Case::new();
    case.workspace.inject(Fault::SlowStart(60));
    let mut sync = case.sync(&case.workspace.url()).spawn();
    eventually("a statement is sent", || !case.workspace.statements().is_empty());
    sync.signal(Signal::Interrupt);
    sync.wait().fails(1, "interrupted");
    assert_eq!(case.workspace.cancelled().len(), 1);
}

#[test]
fn a_refusal_says_what_to_use_instead() {
    let case = Case::new();
    for (properties, words) in [
        ("AuthMech=3;UID=me@example.com;PWD=hunter2", "personal access token"),
        ("AuthMech=11;Auth_Flow=2", "browser login"),
        ("PWD=hunter2;httpPath=sql/protocolv1/o/1/2-3", "needs a SQL warehouse"),
    ] {
        let url = format!("jdbc:databricks://{};ssl=0;{properties}", case.workspace.host);
        assert!(!case.sync(&url).run().fails(2, words).says("hunter2"));
    }
    assert!(!case.sync(&case.url("token=hunter2")).run().fails(1, "refused the credentials").says("hunter2"));
}

#[test]
fn a_large_file_reaches_a_volume_even_if_its_reply_is_lost() {
    let (workspace, sandbox) = (Workspace::start(), Sandbox::new());
    let source = SqliteFile::new(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, noise BLOB);
         WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 120)
         INSERT INTO t SELECT id, randomblob(100000) FROM n",
    );
    workspace.inject(Fault::LostReply.containing(".parquet"));
    let outcome = sandbox.sync(&source.url, &workspace.url()).args(["-v"]).run().succeeds();
    assert!(outcome.report().tables[0].inserted == 120 && outcome.says("trying a request again"));
    assert!(!workspace.volume_files().iter().any(|file| file.ends_with(".parquet")));
}
