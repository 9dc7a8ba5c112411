//! The JSON of the Statement Execution API. It leaves out whatever is empty or zero.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::ResultColumn;

#[derive(Deserialize)]
pub struct Progress {
    pub statement_id: String,
    pub status: Status,
    pub manifest: Option<Manifest>,
    pub result: Option<Chunk>,
}

/// A statement that succeeded.
pub struct Finished {
    pub id: String,
    pub manifest: Manifest,
    pub first: Chunk,
}

#[derive(Deserialize)]
pub struct Status {
    pub state: State,
    #[serde(default)]
    pub error: Complaint,
    pub sql_state: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum State {
    Pending,
    Running,
    Succeeded,
    Failed,
    Canceled,
    /// It succeeded, but its result is gone.
    Closed,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Complaint {
    /// A name, or a number.
    pub error_code: Value,
    #[serde(alias = "error_description")]
    pub message: String,
}

impl Complaint {
    pub fn code(&self) -> &str {
        self.error_code.as_str().unwrap_or_default()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub schema: Schema,
    pub chunks: Vec<Chunk>,
    pub total_chunk_count: Option<usize>,
    pub total_row_count: Option<u64>,
    pub truncated: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Schema {
    pub columns: Vec<ResultColumn>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Chunk {
    pub chunk_index: usize,
    pub row_count: u64,
    pub next_chunk_index: Option<usize>,
    pub data_array: Option<Vec<Vec<Option<String>>>>,
    pub external_links: Vec<Link>,
}

/// Its URL and headers are secrets.
#[derive(Deserialize)]
pub struct Link {
    #[serde(default)]
    pub chunk_index: usize,
    pub external_link: String,
    pub http_headers: Option<BTreeMap<String, String>>,
}
