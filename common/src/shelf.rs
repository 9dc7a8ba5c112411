//! A folder of a job's own files beside its target: changes that wait, and consistent points.

use std::ops::Range;

use bytes::Bytes;

use crate::Result;

/// Every call blocks. Names are plain ASCII, with no slash.
pub trait Shelf: Send + Sync {
    /// For a person to find the file by.
    fn locate(&self, name: &str) -> String;

    /// In no order.
    fn list(&self) -> Result<Vec<String>>;

    /// The contents of each file in turn, or `None` where one is missing.
    fn read_each(&self, names: Vec<String>) -> Box<dyn Iterator<Item = Result<Option<Bytes>>> + '_>;

    fn read_range(&self, name: &str, range: Range<u64>) -> Result<Option<Bytes>>;

    /// Writes the file in one step, durably, unless it exists. Returns whether it did.
    fn create(&self, name: &str, contents: Bytes) -> Result<bool>;

    /// Replaces the file in one step, durably.
    fn write(&self, name: &str, contents: Bytes) -> Result<()>;

    /// Starts a file that may be larger than `memory`.
    fn upload(&self, name: &str, memory: usize) -> Box<dyn Upload>;

    /// Deletes the files, whole or half-written, that are `unwanted`.
    fn delete(&self, unwanted: &dyn Fn(&str) -> bool) -> Result<()>;

    /// Deletes every file, and the folder.
    fn remove(&self) -> Result<()>;
}

/// Dropping it before `finish` abandons the file.
pub trait Upload: Send {
    fn write(&mut self, bytes: &[u8]) -> Result<()>;

    /// Returns once the file is durable.
    fn finish(&mut self) -> Result<()>;
}
