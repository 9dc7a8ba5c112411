//! What each commit that is still in the log did.

use chrono::{DateTime, Utc};
use delta_kernel::Version;
use lakeferry_common::Result;
use lakeferry_storage::Folder;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::log::{Log, LoggedCommit};
use super::no_table;

#[derive(Serialize)]
pub struct History {
    pub table: String,
    /// The newest first.
    pub commits: Vec<PastCommit>,
}

#[derive(Serialize)]
pub struct PastCommit {
    pub version: Version,
    pub time: DateTime<Utc>,
    pub operation: Option<String>,
    pub parameters: Map<String, Value>,
    pub metrics: Map<String, Value>,
    pub engine: Option<String>,
}

/// A `commitInfo` may be any JSON at all.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line {
    commit_info: Option<Value>,
}

/// Reads only the commits, so it works whatever features the table has.
pub fn history(folder: &Folder, limit: Option<usize>) -> Result<History> {
    let log = Log::list(folder)?;
    if log.is_empty() {
        return Err(no_table(folder));
    }
    let newest: Vec<_> = log.commits().into_iter().rev().take(limit.unwrap_or(usize::MAX)).collect();
    let commits = newest.iter().zip(log.read::<Line>(&newest)).map(|(commit, lines)| {
        Ok(describe(*commit, &lines?.into_iter().find_map(|line| line.commit_info).unwrap_or_default()))
    });
    Ok(History { table: folder.to_string(), commits: commits.collect::<Result<_>>()? })
}

fn describe(commit: LoggedCommit, info: &Value) -> PastCommit {
    let text = |key: &str| info[key].as_str().map(String::from);
    let map = |key: &str| info[key].as_object().cloned().unwrap_or_default();
    let millis = info["inCommitTimestamp"].as_i64().or(info["timestamp"].as_i64());
    let mut metrics = map("operationMetrics");
    // Spark and Lakeferry write their numbers as text, and delta-rs does not.
    for value in metrics.values_mut() {
        if let Some(number) = value.as_str().and_then(|text| text.parse::<i64>().ok()) {
            *value = number.into();
        }
    }
    PastCommit {
        version: commit.version,
        time: millis.and_then(DateTime::from_timestamp_millis).unwrap_or(commit.time),
        operation: text("operation"),
        parameters: map("operationParameters"),
        metrics,
        engine: text("engineInfo").or_else(|| text("clientVersion")),
    }
}
