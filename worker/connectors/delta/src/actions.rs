//! The lines of a commit file, as far as they are written or read here.

use std::collections::BTreeMap;
use std::sync::Arc;

use delta_kernel::Version;
use delta_kernel::actions::{Metadata, Protocol};
use lakeferry_common::{Context, Result, json};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::rows::vectors;
use crate::staged_name::last_step;

/// On a `remove` that checkpoints may leave out.
pub const SHORT_LIVED_TAG: &str = "lakeferry.shortLived";

pub fn commit_file_name(version: Version) -> String {
    format!("{version:020}.json")
}

pub fn encode(actions: &[Action]) -> Vec<u8> {
    actions.iter().flat_map(|action| json::encode(action).into_iter().chain([b'\n'])).collect()
}

pub fn decode_lines<Line: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<Line>> {
    serde_json::Deserializer::from_slice(bytes).into_iter().collect::<Result<_, _>>().or_failed("reading the Delta log")
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    CommitInfo(CommitInfo),
    Protocol(Protocol),
    MetaData(Metadata),
    Txn(Txn),
    DomainMetadata(DomainMetadata),
    Remove(Remove),
    Add(Add),
    Cdc(ChangeFile),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CommitInfo {
    pub timestamp: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_commit_timestamp: Option<i64>,
    pub operation: &'static str,
    pub operation_parameters: BTreeMap<&'static str, String>,
    pub operation_metrics: BTreeMap<&'static str, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_version: Option<Version>,
    pub is_blind_append: bool,
    pub engine_info: &'static str,
}

/// Has no `lastUpdated`, by which it could expire.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Txn {
    pub app_id: String,
    pub version: i64,
}

#[derive(Serialize)]
pub struct DomainMetadata {
    pub domain: &'static str,
    pub configuration: String,
    pub removed: bool,
}

/// By the columns' names in files. `None` is NULL.
pub type PartitionValues = BTreeMap<String, Option<String>>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Add {
    pub path: String,
    #[serde(default)]
    pub partition_values: PartitionValues,
    pub size: u64,
    #[serde(default)]
    pub modification_time: i64,
    #[serde(default)]
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DeletionVector>,
    #[serde(flatten)]
    pub row_ids: RowIds,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clustering_provider: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<serde_json::Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Remove {
    pub path: String,
    pub deletion_timestamp: i64,
    pub data_change: bool,
    pub extended_file_metadata: bool,
    pub partition_values: PartitionValues,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DeletionVector>,
    #[serde(flatten)]
    pub row_ids: RowIds,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<&'static str, &'static str>,
}

/// Set on the files of a table with row tracking.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RowIds {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_row_commit_version: Option<Version>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeletionVector {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<i32>,
    pub size_in_bytes: i32,
    pub cardinality: u64,
}

/// A file of the change data feed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangeFile {
    pub path: String,
    pub partition_values: PartitionValues,
    pub size: u64,
    pub data_change: bool,
}

/// Any line of the log, read only for the files that it refers to.
#[derive(Deserialize)]
pub struct FileLine {
    add: Option<FileChange>,
    remove: Option<FileChange>,
    cdc: Option<FileChange>,
}

impl FileLine {
    pub fn file_names(self) -> impl Iterator<Item = String> {
        let changes = [self.add, self.remove, self.cdc].into_iter().flatten();
        changes.flat_map(|change| file_names(&change.path, change.deletion_vector.as_ref()))
    }
}

/// The last steps of the paths of a data file and of its deletion vector's file.
pub fn file_names(path: &str, vector: Option<&DeletionVector>) -> impl Iterator<Item = String> + use<> {
    vector.and_then(vectors::file_of).into_iter().chain([last_step(path).to_owned()])
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileChange {
    pub path: String,
    pub deletion_vector: Option<DeletionVector>,
}

/// Any line of a commit, read only for what its writer says that it did.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InfoLine {
    pub commit_info: Option<Info>,
}

/// Writers may put anything there.
#[derive(Deserialize)]
pub struct Info(serde_json::Value);

impl Info {
    /// An overwrite with a predicate is a delete and an append.
    pub fn replaces_table(&self) -> bool {
        let operation = self.0["operation"].as_str().unwrap_or_default();
        let parameter = |name| self.0["operationParameters"][name].as_str().unwrap_or_default();
        let overwrites = parameter("mode").eq_ignore_ascii_case("overwrite") || operation.contains("REPLACE TABLE");
        matches!(operation, "RESTORE" | "TRUNCATE" | "CLONE")
            || (overwrites && matches!(parameter("predicate"), "" | "[]"))
    }

    /// In milliseconds.
    pub fn timestamp(&self) -> Option<i64> {
        self.0["timestamp"].as_i64()
    }
}
