//! One stand-in for a Databricks workspace for all tests, with a catalog and credentials for each.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::process::{Process, Signal, free_port, tool};
use super::{janitor, minio};

struct StandIn {
    address: String,
    _process: Process,
    _folder: TempDir,
}

static STAND_IN: LazyLock<StandIn> = LazyLock::new(|| {
    let folder = janitor::scratch();
    let port = free_port();
    let mut command = Command::new(tool("LAKEFERRY_TEST_WORKSPACE_PYTHON"));
    command.args(["-B", "-m", "workspace", &port.to_string()]).arg(folder.path()).current_dir(folder.path());
    command.env_clear().env("HOME", folder.path()).env("TMPDIR", folder.path());
    command.env("PYTHONPATH", Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/harness/python"));
    command.env("PYTHONUTF8", "1").env("AWS_EC2_METADATA_DISABLED", "true").envs(minio::aws_environment());
    let mut process = Process::start(&mut command, Signal::Kill);
    process.wait_until("the stand-in listens", |process| process.stdout().contains("listening"));
    StandIn { address: format!("127.0.0.1:{port}"), _process: process, _folder: folder }
});

/// Something that goes wrong: once, at the next chance, unless it is told otherwise.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Refuses a request, such as with 429 or 503, and does nothing.
    Status { code: u16, retry_after: u32 },
    /// The OAuth token of a request is refused from then on.
    ExpiredToken,
    /// A statement is `PENDING` for so many seconds, and can be cancelled meanwhile.
    SlowStart(u32),
    /// A statement fails with `DELTA_CONCURRENT_APPEND`, and does nothing.
    WriteConflict,
    /// A request is carried out, and its connection is closed without a reply.
    LostReply,
    /// A statement is `RUNNING` until [`Workspace::release`], and is then executed even if it was cancelled.
    HeldBack,
    /// A link to a statement's result answers 403.
    ExpiredLink,
    /// A download of a statement's result waits until [`Workspace::release`].
    HeldDownload,
    /// A request for a chunk finds its statement `CLOSED`: it answers 404, and so do all later ones.
    ResultGone,
    /// A result has half of its rows, and says that it is truncated.
    Truncated,
    /// A result comes in chunks of so many rows.
    SmallChunks(u32),
}

#[derive(Clone, Debug)]
pub struct Injection(Value);

impl Fault {
    pub fn containing(self, text: &str) -> Injection {
        Injection::from(self).containing(text)
    }

    pub fn times(self, count: u32) -> Injection {
        Injection::from(self).times(count)
    }
}

impl Injection {
    /// Only where the statement has this text. For the faults of requests, `METHOD /path` may have it instead.
    pub fn containing(mut self, text: &str) -> Self {
        self.0["containing"] = text.into();
        self
    }

    pub fn times(mut self, count: u32) -> Self {
        self.0["times"] = count.into();
        self
    }

    /// Lets so many chances pass first.
    pub fn after(mut self, count: u32) -> Self {
        self.0["after"] = count.into();
        self
    }
}

impl From<Fault> for Injection {
    fn from(fault: Fault) -> Self {
        Self(match fault {
            Fault::Status { code, retry_after } => json!({"kind": "status", "status": code, "seconds": retry_after}),
            Fault::ExpiredToken => json!({"kind": "expired_token"}),
            Fault::SlowStart(seconds) => json!({"kind": "slow_start", "seconds": seconds}),
            Fault::WriteConflict => json!({"kind": "write_conflict"}),
            Fault::LostReply => json!({"kind": "lost_reply"}),
            Fault::HeldBack => json!({"kind": "held_back"}),
            Fault::ExpiredLink => json!({"kind": "expired_link"}),
            Fault::HeldDownload => json!({"kind": "held_download"}),
            Fault::ResultGone => json!({"kind": "result_gone"}),
            Fault::Truncated => json!({"kind": "truncated"}),
            Fault::SmallChunks(rows) => json!({"kind": "small_chunks", "rows": rows}),
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Workspace {
    pub catalog: String,
    pub token: String,
    pub client_id: String,
    pub client_secret: String,
    /// `127.0.0.1:PORT`
    #[serde(skip)]
    pub host: String,
    pub warehouse: String,
}

impl Workspace {
    pub fn start() -> Self {
        Self { host: STAND_IN.address.clone(), ..control("tenants", &json!({})) }
    }

    pub fn url(&self) -> String {
        let Self { host, catalog, warehouse, token, .. } = self;
        format!("databricks://{host}/{catalog}?warehouse={warehouse}&ssl=0&token={token}")
    }

    /// Runs a statement that must succeed. It meets no fault, and is not among [`Self::statements`].
    #[track_caller]
    pub fn sql(&self, statement: &str) -> Vec<Vec<Option<String>>> {
        self.ask("sql", json!({"statement": statement}))
    }

    /// The table's Delta directory.
    #[track_caller]
    pub fn table_path(&self, schema: &str, table: &str) -> PathBuf {
        table_path(&self.catalog, schema, table)
    }

    /// Every file's `/Volumes/...` path, in order.
    pub fn volume_files(&self) -> Vec<String> {
        self.ask("volume_files", json!({}))
    }

    /// All that were accepted with these credentials, in order.
    pub fn statements(&self) -> Vec<String> {
        self.ask("statements", json!({}))
    }

    /// The statements that a client asked to cancel.
    pub fn cancelled(&self) -> Vec<String> {
        self.ask("cancelled", json!({}))
    }

    /// The most statements that were unfinished at one time.
    pub fn most_concurrent(&self) -> usize {
        self.ask("most_concurrent", json!({}))
    }

    /// How many OAuth tokens were handed out.
    pub fn tokens_issued(&self) -> usize {
        self.ask("tokens_issued", json!({}))
    }

    pub fn inject(&self, fault: impl Into<Injection>) {
        self.ask("inject", fault.into().0)
    }

    /// How many of the injected faults have yet to happen.
    pub fn faults_left(&self) -> usize {
        self.ask("faults_left", json!({}))
    }

    /// The statements that are held back, or whose downloads are.
    pub fn held(&self) -> Vec<String> {
        self.ask("held", json!({}))
    }

    /// Lets go of all that is held, and returns when the held statements have ended.
    pub fn release(&self) {
        self.ask("release", json!({}))
    }

    #[track_caller]
    fn ask<T: DeserializeOwned>(&self, action: &str, arguments: Value) -> T {
        control(&format!("{}/{action}", self.catalog), &arguments)
    }
}

#[track_caller]
pub(super) fn table_path(catalog: &str, schema: &str, table: &str) -> PathBuf {
    control(&format!("{catalog}/table_path"), &json!({"schema": schema, "table": table}))
}

#[track_caller]
fn control<T: DeserializeOwned>(path: &str, arguments: &Value) -> T {
    let body = arguments.to_string();
    let request = format!("POST /control/{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let mut stream = TcpStream::connect(&STAND_IN.address).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, answer) = response.split_once("\r\n\r\n").expect("a reply from the stand-in");
    assert!(head.starts_with("HTTP/1.1 200"), "{path} of {body}: {answer}");
    serde_json::from_str(answer).unwrap()
}
