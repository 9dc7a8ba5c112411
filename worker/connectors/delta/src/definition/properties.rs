//! The table properties that a job asks for. One that starts with `delta.` is a promise about how
//! the table is written, so it is taken only if it is kept.

use std::collections::HashMap;

use delta_kernel::table_properties::TableProperties;
use lakeferry_common::target::TableSettings;
pub use lakeferry_common::target::{CHANGE_FEED, DELETION_VECTORS};
use lakeferry_common::{Error, Result};

use crate::features::TIMESTAMP_NTZ;
use crate::table::Table;

pub const MAPPING_MODE: &str = "delta.columnMapping.mode";
pub const MAX_COLUMN_ID: &str = "delta.columnMapping.maxColumnId";
pub const APPEND_ONLY: &str = "delta.appendOnly";
/// As in Spark, this one raises the protocol and is not stored.
const ALLOW_TIMESTAMP_NTZ: (&str, &str) = ("delta.feature.timestampNtz", "supported");

/// Honoured here, or advice to other writers.
const TAKEN: [&str; 14] = [
    APPEND_ONLY,
    CHANGE_FEED,
    DELETION_VECTORS,
    "delta.autoOptimize.autoCompact",
    "delta.autoOptimize.optimizeWrite",
    "delta.checkpointInterval",
    "delta.dataSkippingNumIndexedCols",
    "delta.dataSkippingStatsColumns",
    "delta.deletedFileRetentionDuration",
    "delta.enableExpiredLogCleanup",
    "delta.isolationLevel",
    "delta.logRetentionDuration",
    "delta.targetFileSize",
    "delta.tuneFileSizesForRewrites",
];

pub fn asks_for_mapping(settings: &TableSettings) -> bool {
    settings.properties.get(MAPPING_MODE).is_some_and(|mode| mode == "name")
}

/// The features that are asked for by name.
pub fn features(settings: &TableSettings) -> Option<&'static str> {
    settings.properties.contains_key(ALLOW_TIMESTAMP_NTZ.0).then_some(TIMESTAMP_NTZ)
}

/// The table's properties with what the settings ask for, apart from column mapping, which follows from the layout.
pub fn wanted(table: Option<&Table>, settings: &TableSettings) -> Result<HashMap<String, String>> {
    let mut properties = table.map(|table| table.metadata().configuration().clone()).unwrap_or_default();
    for (key, value) in &settings.properties {
        let is_mapping = key == MAPPING_MODE && value == "name" && properties.get(key).is_none_or(|it| it == "none");
        if properties.get(key) != Some(value) && !is_mapping && (key.as_str(), value.as_str()) != ALLOW_TIMESTAMP_NTZ {
            check(key, value)?;
            properties.insert(key.clone(), value.clone());
        }
    }
    for (key, wanted) in settings.switches()? {
        if wanted != is_on(&properties, key) {
            properties.insert(key.to_owned(), wanted.to_string());
        }
    }
    Ok(properties)
}

pub fn is_on(properties: &HashMap<String, String>, key: &str) -> bool {
    properties.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

fn check(key: &str, value: &str) -> Result<()> {
    if !key.to_lowercase().starts_with("delta.") {
        return Ok(());
    }
    if !TAKEN.contains(&key) {
        return Err(Error::usage(format!(
            "Lakeferry cannot honour the table property {key}={value}: leave it out. It takes {}, {MAPPING_MODE}=name \
             and any key that does not start with 'delta.'",
            TAKEN.join(", ")
        )));
    }
    match TableProperties::from([(key, value)]).unknown_properties.is_empty() {
        true => Ok(()),
        false => Err(Error::usage(format!("'{value}' is not a value of the table property {key}"))),
    }
}
