//! Calls into `python/reader.py`, whose processes are kept and reused.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::Mutex;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::process::python;
use super::{janitor, minio};

/// Each ends by itself when the test process does, since its input closes.
static IDLE: Mutex<Vec<(Child, TempDir)>> = Mutex::new(Vec::new());

/// `location` is a local folder or an `s3://` URL in the shared MinIO.
#[track_caller]
pub fn call<T: DeserializeOwned>(function: &str, location: &str, mut arguments: Value) -> T {
    let environment = if location.starts_with("s3://") { minio::aws_environment() } else { BTreeMap::new() };
    arguments["place"] = json!({"location": location, "environment": environment});
    let idle = IDLE.lock().unwrap().pop();
    let (mut reader, folder) = idle.unwrap_or_else(start);
    writeln!(reader.stdin.as_mut().unwrap(), "{}", json!([function, arguments])).unwrap();
    let mut answer = String::new();
    BufReader::new(reader.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
    assert!(!answer.is_empty(), "the reader died in {function} of {location}");
    IDLE.lock().unwrap().push((reader, folder));
    match serde_json::from_str::<Result<T, String>>(&answer).unwrap() {
        Ok(value) => value,
        Err(traceback) => panic!("{function} of {location}: {traceback}"),
    }
}

fn start() -> (Child, TempDir) {
    let folder = janitor::scratch();
    let mut command = python("reader.py");
    command.env("HOME", folder.path()).env("TMPDIR", folder.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
    (command.spawn().unwrap(), folder)
}
