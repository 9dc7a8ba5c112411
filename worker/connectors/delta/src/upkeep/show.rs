//! What a table is now.

use std::collections::{BTreeMap, BTreeSet};

use delta_kernel::Version;
use lakeferry_common::Result;
use lakeferry_common::ids::{BatchNumber, JobName};
use lakeferry_storage::Folder;
use serde::Serialize;

use super::{load, markers};
use crate::features;
use crate::live_file::LiveFile;

#[derive(Serialize)]
pub struct Description {
    pub table: String,
    pub version: Version,
    pub reader_version: i32,
    pub writer_version: i32,
    /// With those that a numbered writer version stands for.
    pub features: BTreeSet<String>,
    pub columns: Vec<ColumnDescription>,
    pub partition_by: Vec<String>,
    pub properties: BTreeMap<String, String>,
    pub rows: u64,
    pub files: usize,
    pub bytes: u64,
    /// Still in the files, but taken out by deletion vectors.
    pub deleted_rows: u64,
    pub jobs: Vec<JobMarker>,
}

#[derive(Serialize)]
pub struct ColumnDescription {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: String,
    pub nullable: bool,
}

/// A job's last commit to the table.
#[derive(Serialize)]
pub struct JobMarker {
    pub job: JobName,
    pub batch: BatchNumber,
    pub version: Version,
    pub rows: u64,
    pub owned: bool,
}

pub fn show(folder: &Folder) -> Result<Description> {
    let table = load(folder)?;
    let (metadata, protocol, files) = (table.metadata(), table.protocol(), table.live_files()?);
    let columns = table.fields().map(|field| ColumnDescription {
        name: field.name.clone(),
        ty: field.data_type.to_string(),
        nullable: field.nullable,
    });
    let jobs = markers(&table)?.into_iter().map(|(job, record)| JobMarker {
        job,
        batch: record.marker.batch,
        version: record.version,
        rows: record.marker.rows,
        owned: record.marker.owned,
    });
    Ok(Description {
        table: folder.to_string(),
        version: table.version(),
        reader_version: protocol.min_reader_version(),
        writer_version: protocol.min_writer_version(),
        features: features::writer_features(protocol),
        columns: columns.collect(),
        partition_by: metadata.partition_columns().to_vec(),
        properties: metadata.configuration().clone().into_iter().collect(),
        rows: files.iter().map(|file| file.rows).sum(),
        files: files.len(),
        bytes: files.iter().map(|file| file.size).sum(),
        deleted_rows: files.iter().map(LiveFile::deleted_rows).sum(),
        jobs: jobs.collect(),
    })
}
