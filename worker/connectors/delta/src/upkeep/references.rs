//! The files that a table's recent versions are read from.

use std::collections::HashSet;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::schema::{DataType, SchemaRef, StructField, StructType, ToSchema};
use lakeferry_common::{Context, Result};
use lakeferry_storage::Folder;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::log::Log;
use crate::actions::DeletionVector;
use crate::rows::vectors;
use crate::staged_name::last_step;
use crate::table::{self, Table};

pub struct References {
    /// By a version that was current at or after the cutoff.
    pub needed: Paths,
    /// By some version, as far as the log still says.
    pub once_live: Paths,
}

#[derive(Deserialize)]
struct Line {
    remove: Option<FileAction>,
    cdc: Option<FileAction>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FileAction {
    path: String,
    deletion_vector: Option<DeletionVector>,
    deletion_timestamp: Option<i64>,
    data_change: Option<bool>,
}

impl References {
    /// An earlier version's file is either live or was removed by a later commit, so removals are all
    /// that need be read. Commits outlive their tombstones or tombstones their commits, so both are.
    pub fn since(table: &Table, cutoff: DateTime<Utc>) -> Result<Self> {
        let (mut needed, mut once_live) = (Paths::under(table.folder()), Paths::under(table.folder()));
        for file in table.live_files()? {
            needed.insert(&file.path, file.deletion_vector.as_ref())?;
        }
        for line in table.log_lines::<Line>(&tombstone_schema())? {
            let Some(removed) = line?.remove else { continue };
            let is_recent = removed.deletion_timestamp.is_some_and(|time| time > cutoff.timestamp_millis());
            let paths = if is_recent { &mut needed } else { &mut once_live };
            paths.insert(&removed.path, removed.deletion_vector.as_ref())?;
        }

        let log = Log::list(table.folder())?;
        let commits = log.commits();
        let expired = commits.iter().take_while(|commit| commit.time <= cutoff && commit.version <= table.version());
        let current_at_cutoff = expired.count().checked_sub(1);
        let has_feed = table.properties().enable_change_data_feed == Some(true);
        for (index, lines) in log.read::<Line>(&commits[current_at_cutoff.unwrap_or(0)..]).enumerate() {
            let lines = lines?;
            let is_recent = index > 0 || current_at_cutoff.is_none();
            // Without change files, the feed of a commit is read from the files that it removed.
            let feeds_removals = has_feed && lines.iter().all(|line| line.cdc.is_none());
            for Line { remove, cdc } in lines {
                let is_read =
                    |removed: &FileAction| is_recent || (feeds_removals && removed.data_change != Some(false));
                for file in remove.filter(is_read).into_iter().chain(cdc) {
                    needed.insert(&file.path, file.deletion_vector.as_ref())?;
                }
            }
        }
        Ok(Self { needed, once_live })
    }
}

fn tombstone_schema() -> SchemaRef {
    let remove = StructType::new_unchecked([
        StructField::nullable("path", DataType::STRING),
        StructField::nullable("deletionTimestamp", DataType::LONG),
        StructField::nullable("deletionVector", DeletionVectorDescriptor::to_schema()),
    ]);
    Arc::new(StructType::new_unchecked([StructField::nullable("remove", remove)]))
}

/// Paths as the log spells them, to be looked up as a listing does.
pub struct Paths {
    folder: Folder,
    inside: HashSet<String>,
    /// The last step of each other path, which may be one inside under another scheme or through a link.
    elsewhere: HashSet<String>,
}

impl Paths {
    fn under(folder: &Folder) -> Self {
        Self { folder: folder.clone(), inside: HashSet::new(), elsewhere: HashSet::new() }
    }

    fn insert(&mut self, path: &str, vector: Option<&DeletionVector>) -> Result<()> {
        let root = self.folder.url();
        let data_file = root.join(path).or_failed(format_args!("reading a path in the log of {}", self.folder))?;
        let vector_file = vector.map_or(Ok(None), |vector| vectors::descriptor(vector)?.absolute_path(root));
        let vector_file = vector_file.map_err(|error| table::fault(&self.folder, error))?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        for url in [&data_file].into_iter().chain(&vector_file) {
            let whole = decoded(url.as_str());
            match whole.strip_prefix(&decoded(root.as_str())).filter(|inside| !inside.contains("//")) {
                Some(inside) => self.inside.insert(inside.to_owned()),
                None => self.elsewhere.insert(last_step(&whole).to_owned()),
            };
        }
        // Some writers have not escaped their paths.
        self.inside.insert(path.to_owned());
        Ok(())
    }

    pub fn contains(&self, path: &str) -> bool {
        self.inside.contains(path) || self.elsewhere.contains(last_step(path))
    }
}
