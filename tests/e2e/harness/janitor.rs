//! Ends our processes and removes our files when the test process ends, even if it is killed.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::{LazyLock, Mutex};

use tempfile::TempDir;

use super::process::{Signal, python};

struct Janitor {
    folder: PathBuf,
    process: Mutex<Child>,
}

static JANITOR: LazyLock<Janitor> = LazyLock::new(|| {
    let mut command = python("janitor.py");
    let folder = tempfile::Builder::new().prefix("lakeferry-e2e-").tempdir().unwrap().keep().canonicalize().unwrap();
    // PostgreSQL may run as another user.
    std::fs::set_permissions(&folder, Permissions::from_mode(0o711)).unwrap();
    // In a group of its own, it is spared by Ctrl-C.
    command.arg(&folder).process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    Janitor { folder, process: Mutex::new(command.spawn().unwrap()) }
});

/// A new folder, removed on drop or when the test process ends.
pub fn scratch() -> TempDir {
    tempfile::Builder::new().prefix("t").tempdir_in(&JANITOR.folder).unwrap()
}

pub fn watch(pid: u32, ending: Signal) {
    tell(&format!("{pid} {}\n", ending as i32));
}

pub fn forget(pid: u32) {
    tell(&format!("{pid}\n"));
}

fn tell(line: &str) {
    JANITOR.process.lock().unwrap().stdin.as_mut().unwrap().write_all(line.as_bytes()).unwrap();
}
