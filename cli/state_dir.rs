//! Where embedded jobs keep their state: a folder for each, so that different jobs can run at once.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use lakeferry_common::ids::JobName;
use lakeferry_common::protocol::JobReport;
use lakeferry_common::{ErrorKind, Result, json};

/// A run that is starting has locked its state, but does not show its progress yet.
const PROGRESS_PATIENCE: Duration = Duration::from_secs(10);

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
        if let Err(error) = write_whole(&self.progress(), &json::encode(report)) {
            tracing::debug!("cannot write the progress file: {error}");
        }
    }

    pub fn clear_progress(&self) {
        let _ = std::fs::remove_file(self.progress());
    }

    pub fn mailbox(&self) -> PathBuf {
        self.0.join("mailbox")
    }

    pub fn is_running(&self) -> bool {
        self.jobs().is_ok_and(|jobs| jobs.iter().any(|report| !report.status.has_ended()))
    }

    pub fn jobs(&self) -> Result<Vec<JobReport>> {
        let started = Instant::now();
        loop {
            match lakeferry_coordinator::read_jobs(&self.coordinator()) {
                Err(error) if error.kind == ErrorKind::Busy => match read_report(&self.progress()) {
                    None if started.elapsed() < PROGRESS_PATIENCE => std::thread::sleep(PROGRESS_PATIENCE / 500),
                    report => return report.map(|report| vec![report]).ok_or(error),
                },
                jobs => return jobs,
            }
        }
    }
}

/// No reader sees a part of it.
pub fn write_whole(path: &Path, contents: &[u8]) -> std::io::Result<()> {
    let draft = path.with_extension("draft");
    std::fs::write(&draft, contents).and_then(|()| std::fs::rename(&draft, path))
}

fn read_report(path: &Path) -> Option<JobReport> {
    json::decode(&std::fs::read(path).ok()?).ok()
}
