//! A folder as the [`Shelf`] of a job.

use std::ops::Range;

use bytes::Bytes;
use lakeferry_common::Result;
use lakeferry_common::shelf::{self, Shelf};
use object_store::ObjectStoreExt;

use crate::folder::unless_missing;
use crate::upload::Upload;
use crate::{Folder, block_on};

/// How many of the folders above a shelf's are there only for shelves: the job's, and the product's.
const OWN_PARENTS: usize = 2;

impl Shelf for Folder {
    fn locate(&self, name: &str) -> String {
        format!("{self}/{name}")
    }

    fn list(&self) -> Result<Vec<String>> {
        Ok(self.list()?.into_iter().filter(|entry| entry.partial.is_none()).map(|entry| entry.name).collect())
    }

    fn read_each(&self, names: Vec<String>) -> Box<dyn Iterator<Item = Result<Option<Bytes>>> + '_> {
        Box::new(self.read_each(names))
    }

    fn read_range(&self, name: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        let read = block_on(self.client().get_range(&self.path(name)?, range));
        unless_missing(read).map_err(|error| self.fault("reading from", &error))
    }

    fn create(&self, name: &str, contents: Bytes) -> Result<bool> {
        self.create(name, contents)
    }

    fn write(&self, name: &str, contents: Bytes) -> Result<()> {
        self.write(name, contents)
    }

    fn upload(&self, name: &str, memory: usize) -> Box<dyn shelf::Upload> {
        Box::new(Upload::new(self.clone(), name.to_owned(), memory))
    }

    fn delete(&self, unwanted: &dyn Fn(&str) -> bool) -> Result<()> {
        self.delete(self.list()?.into_iter().filter(|entry| unwanted(&entry.name)))
    }

    fn remove(&self) -> Result<()> {
        self.delete(self.list()?)?;
        let folders = std::iter::successors(Some(self.clone()), |folder| Some(folder.parent()));
        folders.take(1 + OWN_PARENTS).for_each(|folder| folder.remove_if_empty());
        Ok(())
    }
}

impl shelf::Upload for Upload {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.write(bytes)
    }

    fn finish(&mut self) -> Result<()> {
        self.finish()
    }
}
