//! The summary of one version, `VERSION.crc`. Beside a checkpoint, it spares readers a pass over that
//! for the protocol and the schema, which is a sixth of DuckDB's time on a small table.

use delta_kernel::actions::{Metadata, Protocol};
use lakeferry_common::{Result, json};
use serde::Serialize;

use crate::names::LOG_FOLDER;
use crate::table::Table;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Checksum<'a> {
    table_size_bytes: u64,
    num_files: usize,
    num_metadata: u8,
    num_protocol: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    in_commit_timestamp_opt: Option<i64>,
    metadata: &'a Metadata,
    protocol: &'a Protocol,
}

/// Leaves one that another writer made.
pub fn write(table: &Table) -> Result<()> {
    let files = table.live_files()?;
    let checksum = Checksum {
        table_size_bytes: files.iter().map(|file| file.size).sum(),
        num_files: files.len(),
        num_metadata: 1,
        num_protocol: 1,
        in_commit_timestamp_opt: table.in_commit_timestamp()?,
        metadata: table.metadata(),
        protocol: table.protocol(),
    };
    let name = format!("{:020}.crc", table.version());
    table.folder().child(LOG_FOLDER).create(&name, json::encode(&checksum).into()).map(drop)
}
