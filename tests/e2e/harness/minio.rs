//! One MinIO server for all tests, with a bucket for each.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::json;
use tempfile::TempDir;

use super::process::{Process, Signal, free_port, tool};
use super::{janitor, reader};

const ACCESS_KEY: &str = "lakeferry";
pub const MINIO_SECRET_KEY: &str = "minio-s3cret-key";

struct Minio {
    address: String,
    _process: Process,
    _folder: TempDir,
}

static MINIO: LazyLock<Minio> = LazyLock::new(|| {
    let folder = janitor::scratch();
    let address = format!("127.0.0.1:{}", free_port());
    let mut command = Command::new(tool("LAKEFERRY_TEST_MINIO").join("minio"));
    command.args(["server", "--quiet", "--address", &address]).arg(folder.path().join("data"));
    command.env_clear().env("HOME", folder.path());
    command.envs([("MINIO_ROOT_USER", ACCESS_KEY), ("MINIO_ROOT_PASSWORD", MINIO_SECRET_KEY)]);
    command.envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")));
    let mut process = Process::start(&mut command, Signal::Kill);
    process.wait_until("MinIO takes writes", |_| is_ready(&address).unwrap_or(false));
    Minio { address, _process: process, _folder: folder }
});

fn is_ready(address: &str) -> io::Result<bool> {
    let mut stream = TcpStream::connect(address)?;
    write!(stream, "GET /minio/health/cluster HTTP/1.0\r\nHost: {address}\r\n\r\n")?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    Ok(response.starts_with("HTTP/1.0 200"))
}

/// With these, no client goes looking for credentials at a cloud's metadata address.
pub(super) fn aws_credentials() -> [(&'static str, &'static str); 2] {
    [("AWS_ACCESS_KEY_ID", ACCESS_KEY), ("AWS_SECRET_ACCESS_KEY", MINIO_SECRET_KEY)]
}

/// The variables that point an S3 client at the shared server.
pub fn aws_environment() -> BTreeMap<&'static str, String> {
    let endpoint = format!("http://{}", MINIO.address);
    let server = [("AWS_ENDPOINT_URL", &*endpoint), ("AWS_REGION", "us-east-1"), ("AWS_ALLOW_HTTP", "true")];
    server.into_iter().chain(aws_credentials()).map(|(name, value)| (name, value.to_owned())).collect()
}

pub struct Bucket {
    /// `s3://NAME`
    pub url: String,
}

impl Bucket {
    pub fn new() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let url = format!("s3://bucket-{}", MADE.fetch_add(1, Ordering::Relaxed));
        reader::call::<()>("create_bucket", &url, json!({}));
        Self { url }
    }

    /// Every object's key, in order.
    pub fn objects(&self) -> Vec<String> {
        reader::call("files", &self.url, json!({}))
    }
}
