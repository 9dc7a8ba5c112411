//! The files that a job keeps under `ROOT/_lakeferry` while it runs.

use lakeferry_common::ids::{Digest, JobName, RunId};
use lakeferry_common::{Error, Result, json};
use lakeferry_storage::Folder;
use serde::{Deserialize, Serialize};

use crate::names::OWN_FOLDER;

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Note {
    format: u32,
    /// For a person who comes across the file.
    job: JobName,
    run: RunId,
    options: Digest,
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

    /// The first probe has a fixed name, so the next run removes one that a killed process left.
    /// The job's other workers share that name, so a "no" is confirmed under one of its own.
    pub fn check_store(&self) -> Result<()> {
        let honours = |name: &str| self.folder.honours_create(&format!("{}{name}", self.prefix));
        if honours("probe")? || honours(&format!("probe-{}", uuid::Uuid::new_v4()))? {
            return Ok(());
        }
        Err(Error::failed(format!(
            "the store at {} ignores conditional writes (If-None-Match), so one commit could overwrite another: use \
             a store that honours them",
            self.folder
        )))
    }

    pub fn begin(&self, run: RunId, options: Digest) -> Result<RunId> {
        let name = format!("{}json", self.prefix);
        if let Some(bytes) = self.folder.read(&name)? {
            if !json::decode::<Versioned>(&bytes).is_ok_and(|note| note.format == FORMAT) {
                return Err(Error::failed(format!(
                    "{}/{name} is damaged, or was written by a newer Lakeferry: upgrade, or delete it to start the \
                     interrupted run afresh",
                    self.folder
                )));
            }
            let noted: Note = json::decode(&bytes)?;
            if noted.options == options {
                return Ok(noted.run);
            }
        }
        self.folder.write(&name, json::encode(&Note { format: FORMAT, job: self.job.clone(), run, options }).into())?;
        Ok(run)
    }

    /// Also removes any probe or half-written note that a killed process left.
    pub fn end(&self) -> Result<()> {
        self.folder.delete(self.folder.list()?.into_iter().filter(|entry| entry.name.starts_with(&self.prefix)))?;
        self.folder.remove_if_empty();
        Ok(())
    }
}
