//! The note that a job keeps under `ROOT/_lakeferry` while it runs.

use lakeferry_common::ids::{Digest, JobName, RunId};
use lakeferry_common::{Error, Result, json};
use serde::{Deserialize, Serialize};

use crate::Folder;

/// Under a root: what jobs keep there, beside any tables.
pub const OWN_FOLDER: &str = "_lakeferry";

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Note {
    format: u32,
    /// For a person who comes across the file.
    job: JobName,
    run: RunId,
    source: Digest,
}

#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

pub struct RunNote<'a> {
    folder: Folder,
    job: &'a JobName,
    /// Starts the name of each of this job's files, and of no other job's.
    prefix: String,
}

impl<'a> RunNote<'a> {
    pub fn new(root: &Folder, job: &'a JobName) -> Self {
        Self { folder: root.child(OWN_FOLDER), job, prefix: format!("run-{:016x}.", Digest::of(job).0) }
    }

    pub fn begin(&self, run: RunId, source: Digest, ended: Option<RunId>) -> Result<RunId> {
        let name = format!("{}json", self.prefix);
        let unfinished = self.read(&name)?.filter(|note| note.source == source && Some(note.run) != ended);
        let is_noted = unfinished.is_some();
        let note = unfinished.unwrap_or_else(|| Note { format: FORMAT, job: self.job.clone(), run, source });
        let contents = || json::encode(&note).into();
        if !is_noted {
            self.folder.write(&name, contents())?;
        }
        // The note exists now, so it also shows whether the store keeps one commit from replacing another.
        if !self.folder.is_local() && self.folder.create(&name, contents())? {
            self.end()?;
            return Err(Error::failed(format!(
                "the store at {} ignores conditional writes (If-None-Match), so one commit could overwrite another: \
                 use a store that honours them",
                self.folder
            )));
        }
        Ok(note.run)
    }

    fn read(&self, name: &str) -> Result<Option<Note>> {
        let Some(bytes) = self.folder.read(name)? else { return Ok(None) };
        if !json::decode::<Versioned>(&bytes).is_ok_and(|note| note.format == FORMAT) {
            return Err(Error::failed(format!(
                "{}/{name} is damaged, or was written by a newer Lakeferry: upgrade, or delete it to start the \
                 interrupted run afresh",
                self.folder
            )));
        }
        json::decode(&bytes).map(Some)
    }

    /// All that have a note or a folder. This job's note counts even if it is damaged.
    pub fn jobs(&self) -> Result<Vec<JobName>> {
        let job = |name: &str| match name.starts_with(&self.prefix) {
            true => Some(self.job.clone()),
            false => Some(self.read(name).ok()??.job),
        };
        let mut jobs: Vec<_> = self.folder.list()?.iter().filter_map(|entry| job(&entry.name)).collect();
        jobs.extend(self.folder.walk()?.iter().filter_map(|file| file.entry.name.split_once('/')?.0.parse().ok()));
        Ok(jobs)
    }

    /// Also removes any half-written note that a killed process left.
    pub fn end(&self) -> Result<()> {
        self.folder.delete(self.folder.list()?.into_iter().filter(|entry| entry.name.starts_with(&self.prefix)))?;
        self.folder.remove_if_empty();
        Ok(())
    }
}

/// The digests of the jobs that have a note under `root`.
pub fn running_jobs(root: &Folder) -> Result<Vec<Digest>> {
    let job = |name: &str| u64::from_str_radix(name.strip_prefix("run-")?.split('.').next()?, 16).ok().map(Digest);
    Ok(root.child(OWN_FOLDER).list()?.iter().filter_map(|entry| job(&entry.name)).collect())
}
