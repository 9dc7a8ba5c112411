//! Which Delta features can be written correctly, and the lowest protocol that a schema needs.

use std::collections::BTreeSet;

use delta_kernel::actions::Protocol;
use lakeferry_common::target::Write;
use lakeferry_common::{Context, Error, Result};

use crate::table::Table;

pub const COLUMN_MAPPING: &str = "columnMapping";
pub const TIMESTAMP_NTZ: &str = "timestampNtz";
pub const APPEND_ONLY: &str = "appendOnly";
pub const CHANGE_FEED: &str = "changeDataFeed";
pub const DELETION_VECTORS: &str = "deletionVectors";
pub const CLUSTERING: &str = "clustering";
pub const STORED_PARTITION_COLUMNS: &str = "materializePartitionColumns";
pub const IN_COMMIT_TIMESTAMP: &str = "inCommitTimestamp";
pub const ROW_TRACKING: &str = "rowTracking";

/// From this version on, a protocol lists its features by name.
const LISTING_READER: i32 = 3;
const LISTING_WRITER: i32 = 7;

/// What the numbered writer versions stand for.
const NUMBERED: [(i32, &str); 7] = [
    (2, APPEND_ONLY),
    (2, "invariants"),
    (3, "checkConstraints"),
    (4, CHANGE_FEED),
    (4, "generatedColumns"),
    (5, COLUMN_MAPPING),
    (6, "identityColumns"),
];

/// Honoured, or asking nothing of a writer like this one.
const LISTED: [&str; 14] = [
    "allowColumnDefaults",
    CLUSTERING,
    DELETION_VECTORS,
    "domainMetadata",
    IN_COMMIT_TIMESTAMP,
    STORED_PARTITION_COLUMNS,
    ROW_TRACKING,
    TIMESTAMP_NTZ,
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
    "variantType-preview",
];

/// Keys of a column's metadata whose rules take a SQL engine to keep.
const COLUMN_RULES: [(&str, &str); 3] = [
    ("delta.invariants", "column invariants"),
    ("delta.generationExpression", "generated columns"),
    ("delta.identity.start", "identity columns"),
];

pub fn check_writable(table: &Table, write: &Write) -> Result<()> {
    let refuse = |feature: &str| {
        Err(Error::failed(format!(
            "the Delta table {} has {feature}, which Lakeferry cannot write: choose another table with --target-table",
            table.folder()
        )))
    };
    let metadata = table.metadata();
    if let Some(unknown) = unknown_feature(table) {
        return refuse(&unknown);
    }
    if let Some(constraint) = table.properties().check_constraints.first() {
        return refuse(&format!("a CHECK constraint ({})", constraint.name()));
    }
    // Searching the text finds the rules of nested fields too. A name's own quotes are escaped there.
    if let Some((_, rule)) =
        COLUMN_RULES.iter().find(|(key, _)| metadata.schema_string().contains(&format!("\"{key}\":")))
    {
        return refuse(rule);
    }
    if !matches!(write, Write::Append { .. }) && table.properties().append_only == Some(true) {
        return Err(Error::failed(format!(
            "the Delta table {} is append-only (delta.appendOnly): use --mode append without --where, or unset that property",
            table.folder()
        )));
    }
    Ok(())
}

/// What the table asks of writers that is not known here, in words.
pub fn unknown_feature(table: &Table) -> Option<String> {
    let protocol = table.protocol();
    if protocol.min_writer_version() > LISTING_WRITER {
        return Some(format!("writer version {}", protocol.min_writer_version()));
    }
    let is_known = |feature: &str| LISTED.contains(&feature) || NUMBERED.iter().any(|(_, known)| *known == feature);
    writer_features(protocol).iter().find(|feature| !is_known(feature)).map(|feature| format!("the feature {feature}"))
}

pub fn writer_features(protocol: &Protocol) -> BTreeSet<String> {
    match protocol.writer_features() {
        Some(listed) => listed.iter().map(ToString::to_string).collect(),
        None => {
            let implied = NUMBERED.iter().filter(|(version, _)| *version <= protocol.min_writer_version());
            implied.map(|(_, feature)| (*feature).to_owned()).collect()
        }
    }
}

fn reader_features(protocol: &Protocol) -> BTreeSet<String> {
    match protocol.reader_features() {
        Some(listed) => listed.iter().map(ToString::to_string).collect(),
        None => BTreeSet::from_iter((protocol.min_reader_version() == 2).then(|| COLUMN_MAPPING.to_owned())),
    }
}

/// The lowest protocol that has all of `current` and `needed`.
pub fn protocol_with(current: Option<&Protocol>, needed: &[&str]) -> Result<Protocol> {
    let mut readers = current.map(reader_features).unwrap_or_default();
    let mut writers = current.map(writer_features).unwrap_or_default();
    let (mut reader, mut writer) =
        current.map_or((1, 2), |current| (current.min_reader_version(), current.min_writer_version()));
    let mut is_raised = false;
    for feature in needed.iter().copied() {
        let (least_reader, least_writer) = match NUMBERED.iter().find(|(_, numbered)| *numbered == feature) {
            Some((writer, COLUMN_MAPPING)) => (2, *writer),
            Some((writer, _)) => (1, *writer),
            None => (LISTING_READER, LISTING_WRITER),
        };
        is_raised |= writers.insert(feature.to_owned()) | (least_reader > 1 && readers.insert(feature.to_owned()));
        (reader, writer) = (reader.max(least_reader), writer.max(least_writer));
    }
    if let Some(current) = current.filter(|_| !is_raised) {
        return Ok(current.clone());
    }
    writers.extend(readers.iter().cloned());
    let (readers, writers) =
        ((reader == LISTING_READER).then_some(readers), (writer == LISTING_WRITER).then_some(writers));
    Protocol::try_new(reader, writer, readers, writers).or_failed("choosing a Delta protocol")
}

/// The kernel refuses to checkpoint under a protocol that merely allows rules that it cannot keep.
/// This one is for its check alone: a checkpoint takes its protocol from the log.
pub fn protocol_for_checkpoint(protocol: &Protocol) -> Result<Protocol> {
    let mut writers = writer_features(protocol);
    writers.retain(|feature| !matches!(feature.as_str(), "checkConstraints" | "generatedColumns" | "identityColumns"));
    let readers = reader_features(protocol);
    writers.retain(|feature| feature != COLUMN_MAPPING || readers.contains(feature));
    Protocol::try_new(LISTING_READER, LISTING_WRITER, Some(readers), Some(writers)).or_failed("writing a checkpoint")
}
