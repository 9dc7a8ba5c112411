//! Where embedded jobs keep their state: a folder for each, so that different jobs can run at once.

use std::path::{Path, PathBuf};

use lakeferry_common::ids::JobName;
use lakeferry_common::protocol::JobReport;
use lakeferry_common::{ErrorKind, Result, json};

pub struct StateDir(PathBuf);

pub struct JobDir(pub PathBuf);

impl StateDir {
    pub fn new(chosen: Option<&PathBuf>) -> Self {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let shared = variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
        let default = shared.map_or_else(|| PathBuf::from(".lakeferry"), |shared| shared.join("lakeferry"));
        Self(chosen.cloned().or_else(|| variable("LAKEFERRY_STATE_DIR")).unwrap_or(default))
    }

    pub fn job(&self, name: &JobName) -> JobDir {
        JobDir(self.0.join("jobs").join(name.as_str()))
    }

    /// It may also be the directory of a coordinator that is not running.
    pub fn jobs(&self) -> Result<Vec<JobReport>> {
        let mut jobs = lakeferry_coordinator::read_jobs(&self.0)?;
        for entry in self.0.join("jobs").read_dir().into_iter().flatten().flatten() {
            jobs.extend(JobDir(entry.path()).jobs()?);
        }
        jobs.sort_by(|a, b| a.job.cmp(&b.job));
        Ok(jobs)
    }
}

impl JobDir {
    pub fn coordinator(&self) -> PathBuf {
        self.0.join("coordinator")
    }

    pub fn worker(&self) -> PathBuf {
        self.0.join("worker")
    }

    /// A running job has its state locked and opens no port, so it shows others its progress here.
    fn progress(&self) -> PathBuf {
        self.0.join("progress.json")
    }

    pub fn show_progress(&self, report: &JobReport) {
        let (path, draft) = (self.progress(), self.progress().with_extension("draft"));
        if let Err(error) = std::fs::write(&draft, json::encode(report)).and_then(|()| std::fs::rename(&draft, path)) {
            tracing::debug!("cannot write the progress file: {error}");
        }
    }

    pub fn clear_progress(&self) {
        let _ = std::fs::remove_file(self.progress());
    }

    fn jobs(&self) -> Result<Vec<JobReport>> {
        match lakeferry_coordinator::read_jobs(&self.coordinator()) {
            Err(error) if error.kind == ErrorKind::Busy => Ok(read_report(&self.progress()).into_iter().collect()),
            jobs => jobs,
        }
    }
}

fn read_report(path: &Path) -> Option<JobReport> {
    json::decode(&std::fs::read(path).ok()?).ok()
}
