//! A data file of a table, or one that is about to be.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use lakeferry_common::Result;
use lakeferry_storage::{Folder, ParquetReader};
use serde::Deserialize;

use crate::actions::{Add, DeletionVector, PartitionValues, Remove, RowIds};
use crate::rows::statistics;

/// A file as the log lists it.
pub struct ListedFile {
    pub add: Add,
    listed_at: Option<i64>,
    stored_rows: OnceLock<u64>,
}

impl ListedFile {
    pub fn new(add: Add, listed_at: Option<i64>) -> Self {
        Self { add, listed_at, stored_rows: OnceLock::new() }
    }

    /// Reads the file's footer, once, if the log does not say how many rows it has.
    pub fn rows(&self, folder: &Folder) -> Result<u64> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Count {
            num_records: u64,
        }
        let Add { path, size, stats, deletion_vector, .. } = &self.add;
        let stated = || Some(serde_json::from_str::<Count>(stats.as_ref()?).ok()?.num_records);
        let stored = match self.stored_rows.get().copied().or_else(stated) {
            Some(stored) => stored,
            None => ParquetReader::open(folder, path, *size)?.footer().file_metadata().num_rows() as u64,
        };
        Ok(self
            .stored_rows
            .get_or_init(|| stored)
            .saturating_sub(deletion_vector.as_ref().map_or(0, |it| it.cardinality)))
    }

    /// As [`LiveFile::identity`].
    pub fn identity(&self) -> (&str, Option<&DeletionVector>) {
        (&self.add.path, self.add.deletion_vector.as_ref())
    }

    pub fn live(&self, folder: &Folder) -> Result<LiveFile> {
        let add = self.add.clone();
        Ok(LiveFile {
            rows: self.rows(folder)?,
            path: add.path,
            size: add.size,
            partition_values: add.partition_values,
            statistics: add.stats,
            deletion_vector: add.deletion_vector,
            row_ids: add.row_ids,
            modified: Some(add.modification_time),
            listed_at: self.listed_at,
            clustering_provider: add.clustering_provider,
            tags: add.tags,
        })
    }
}

#[derive(Clone)]
pub struct LiveFile {
    /// As the log has it: a URL, usually relative.
    pub path: String,
    pub size: u64,
    /// Not counting those that its deletion vector takes out.
    pub rows: u64,
    pub partition_values: PartitionValues,
    /// As JSON. Other writers may leave them out.
    pub statistics: Option<Arc<str>>,
    pub deletion_vector: Option<DeletionVector>,
    pub row_ids: RowIds,
    /// In milliseconds. `None` until it is committed.
    pub modified: Option<i64>,
    /// When a commit listed it with this deletion vector, if that is known.
    pub listed_at: Option<i64>,
    clustering_provider: Option<String>,
    tags: Option<serde_json::Value>,
}

impl LiveFile {
    /// A file that no commit lists yet.
    pub fn new(path: String, size: u64, rows: u64, partition_values: PartitionValues, statistics: String) -> Self {
        Self {
            path,
            size,
            rows,
            partition_values,
            statistics: Some(statistics.into()),
            deletion_vector: None,
            row_ids: RowIds::default(),
            modified: None,
            listed_at: None,
            clustering_provider: None,
            tags: None,
        }
    }

    /// The rows that its deletion vector takes out.
    pub fn deleted_rows(&self) -> u64 {
        self.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality)
    }

    /// What the log knows it by: with another deletion vector, it is another file.
    pub fn identity(&self) -> (&str, Option<&DeletionVector>) {
        (&self.path, self.deletion_vector.as_ref())
    }

    /// The same file with `vector` in place of the one that it has.
    pub fn with_vector(&self, vector: DeletionVector) -> Self {
        let stored = self.rows + self.deleted_rows();
        Self {
            rows: stored - vector.cardinality,
            statistics: Some(statistics::loosened(self.statistics.as_deref(), stored).into()),
            deletion_vector: Some(vector),
            ..self.clone()
        }
    }

    pub fn addition(&self, now: i64, data_change: bool) -> Add {
        Add {
            path: self.path.clone(),
            partition_values: self.partition_values.clone(),
            size: self.size,
            modification_time: self.modified.unwrap_or(now),
            data_change,
            stats: self.statistics.clone(),
            deletion_vector: self.deletion_vector.clone(),
            row_ids: self.row_ids,
            clustering_provider: self.clustering_provider.clone(),
            tags: self.tags.clone(),
        }
    }

    pub fn removal(&self, now: i64, data_change: bool) -> Remove {
        Remove {
            path: self.path.clone(),
            deletion_timestamp: now,
            data_change,
            extended_file_metadata: true,
            partition_values: self.partition_values.clone(),
            size: self.size,
            deletion_vector: self.deletion_vector.clone(),
            row_ids: self.row_ids,
            tags: BTreeMap::new(),
        }
    }
}
