//! The files of a folder at any depth, with their sizes and ages.

use std::collections::BinaryHeap;
use std::io;
use std::path::Path;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use lakeferry_common::Result;
use object_store::{ObjectMeta, ObjectStoreExt};

use crate::folder::{REQUESTS_AT_ONCE, list_directory, unless_missing, visit_directory};
use crate::local::unless_gone;
use crate::{Entry, Folder, block_on};

#[derive(Clone, Debug)]
pub struct StoredFile {
    /// Its name is a path from the folder, with slashes.
    pub entry: Entry,
    pub bytes: u64,
    pub modified: DateTime<Utc>,
}

impl Folder {
    /// In no order. Symbolic links are left out, since what they lead to belongs elsewhere.
    pub fn walk(&self) -> Result<Vec<StoredFile>> {
        let Some(directory) = self.directory() else { return self.objects(usize::MAX) };
        let mut files = Vec::new();
        walk_directory(&directory, "", &mut files).map_err(|error| self.fault("listing", &error))?;
        Ok(files)
    }

    /// The files at any depth outside the folder `skipped`, which is not listed if it is the only one.
    pub fn list_all_but(&self, skipped: &str) -> Result<Vec<Entry>> {
        let (mut files, mut folders) = self.children()?;
        folders.retain(|folder| folder != skipped);
        if !folders.is_empty() {
            let is_wanted = |entry: &Entry| entry.name.split_once('/').is_none_or(|(top, _)| top != skipped);
            files = self.walk()?.into_iter().map(|file| file.entry).filter(is_wanted).collect();
        }
        Ok(files)
    }

    /// The whole files whose names sort first, in that order, found without asking about the others.
    pub fn first_files(&self, most: usize) -> Result<Vec<StoredFile>> {
        let Some(directory) = self.directory() else { return self.objects(most) };
        let mut first = BinaryHeap::new();
        let consider = |entry: Entry| {
            first.extend((entry.partial.is_none() && !entry.name.starts_with('.')).then_some(entry.name));
            if first.len() > most {
                first.pop();
            }
        };
        let described = visit_directory(&directory, consider, drop).and_then(|()| {
            let names = first.into_sorted_vec().into_iter();
            names.filter_map(|name| describe(&directory, "", Entry::named(name)).transpose()).collect()
        });
        described.map_err(|error| self.fault("listing", &error))
    }

    /// The contents of each file in turn, fetched a few at a time. `None` where one is missing.
    pub fn read_each(&self, names: Vec<String>) -> impl Iterator<Item = Result<Option<Bytes>>> {
        let read = async |name: String| {
            if self.is_local() {
                return self.read(&name);
            }
            let path = self.path(&name)?;
            let contents = async { self.client().get(&path).await?.bytes().await }.await;
            unless_missing(contents).map_err(|error| self.fault("reading from", &error))
        };
        let mut contents = Box::pin(stream::iter(names).map(read).buffered(REQUESTS_AT_ONCE));
        std::iter::from_fn(move || block_on(contents.next()))
    }

    fn objects(&self, most: usize) -> Result<Vec<StoredFile>> {
        let prefix = self.path("")?;
        let listed: Vec<ObjectMeta> = block_on(self.client().list(Some(&prefix)).take(most).try_collect())
            .map_err(|error| self.fault("listing", &error))?;
        let stored = |object: ObjectMeta| {
            let name = object.location.as_ref().strip_prefix(prefix.as_ref())?.trim_start_matches('/');
            Some(StoredFile { entry: Entry::named(name), bytes: object.size, modified: object.last_modified })
        };
        Ok(listed.into_iter().filter_map(stored).collect())
    }
}

fn walk_directory(directory: &Path, prefix: &str, files: &mut Vec<StoredFile>) -> io::Result<()> {
    let (entries, folders) = list_directory(directory)?;
    for entry in entries {
        files.extend(describe(directory, prefix, entry)?);
    }
    folders.iter().try_for_each(|name| walk_directory(&directory.join(name), &format!("{prefix}{name}/"), files))
}

fn describe(directory: &Path, prefix: &str, entry: Entry) -> io::Result<Option<StoredFile>> {
    let path = entry.partial.as_ref().map_or_else(|| directory.join(&entry.name), |partial| partial.path.clone());
    let Some(metadata) = unless_gone(path.symlink_metadata())?.filter(|metadata| metadata.is_file()) else {
        return Ok(None);
    };
    let entry = Entry { name: format!("{prefix}{}", entry.name), ..entry };
    Ok(Some(StoredFile { entry, bytes: metadata.len(), modified: metadata.modified()?.into() }))
}
