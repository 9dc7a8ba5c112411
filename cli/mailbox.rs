//! How other commands reach a job that runs in a process of its own, which opens no port: by files in
//! its state directory.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lakeferry_common::ids::{JobName, RunId};
use lakeferry_common::net::CoordinatorClient;
use lakeferry_common::protocol::Request;
use lakeferry_common::{Context, Result, json};

use crate::runner;
use crate::state_dir::{JobDir, write_whole};

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
const REQUEST: &str = "request";
const ANSWER: &str = "answer";

/// Passes requests on to the job's coordinator.
pub async fn serve(dir: &JobDir, client: &CoordinatorClient, job: &JobName) -> Infallible {
    // Whoever wrote to an earlier process has given up, or will write again.
    let _ = std::fs::remove_dir_all(dir.mailbox());
    loop {
        tokio::time::sleep(LOOK_INTERVAL).await;
        let files = dir.mailbox().read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for path in files.filter(|path| path.extension().is_some_and(|it| it == REQUEST)).collect::<Vec<_>>() {
            let Some(request) = read::<Request>(&path) else { continue };
            let answer = client.propose(&request).await;
            // Whoever asked looks next, and must see what came of it.
            if let Ok(report) = runner::look(client, job, false).await {
                dir.show_progress(&report);
            }
            let _ = write_whole(&path.with_extension(ANSWER), &json::encode(&answer));
            let _ = std::fs::remove_file(path);
        }
    }
}

/// One request. Dropping it takes it back.
pub struct Letter<'a> {
    path: PathBuf,
    request: &'a Request,
}

impl<'a> Letter<'a> {
    pub fn new(dir: &JobDir, request: &'a Request) -> Self {
        Self { path: dir.mailbox().join(format!("{}.{REQUEST}", RunId::random())), request }
    }

    /// Posts it unless it is there, and gives the answer once there is one.
    pub fn deliver(&self) -> Result<Option<Result<()>>> {
        let is_posted = self.path.exists();
        let answer = read(&self.path.with_extension(ANSWER));
        if !is_posted && answer.is_none() {
            let folder = self.path.parent().map_or(Ok(()), std::fs::create_dir_all);
            let posted = folder.and_then(|()| write_whole(&self.path, &json::encode(self.request)));
            posted.or_failed(format_args!("writing {}", self.path.display()))?;
        }
        Ok(answer)
    }
}

impl Drop for Letter<'_> {
    fn drop(&mut self) {
        for kind in [REQUEST, ANSWER] {
            let _ = std::fs::remove_file(self.path.with_extension(kind));
        }
    }
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> Option<T> {
    json::decode(&std::fs::read(path).ok()?).ok()
}
