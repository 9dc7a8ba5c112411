//! Stores that cannot be installed, played by a proxy in front of the shared MinIO.

use super::minio;
use super::process::{Process, Signal, free_port, python};

#[derive(Clone, Copy, Debug)]
pub enum Behaviour {
    /// Takes Google Cloud Storage's header for "only if absent".
    Gcs,
    /// Accepts a conditional write and overwrites anyway.
    IgnoreConditions,
    /// Stores the first commit, and answers it with a 503.
    LoseFirstCommitReply,
}

pub struct StoreProxy {
    pub endpoint: String,
    pub process: Process,
}

impl StoreProxy {
    pub fn new(behaviour: Behaviour) -> Self {
        let port = free_port();
        let mut command = python("store_proxy.py");
        command.args([port.to_string(), format!("{behaviour:?}")]).envs(minio::aws_environment());
        let mut process = Process::start(&mut command, Signal::Kill);
        process.wait_until("the proxy listens", |process| process.stdout().contains("listening"));
        Self { endpoint: format!("http://127.0.0.1:{port}"), process }
    }
}
