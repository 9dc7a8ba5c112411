//! Runs the real binary, in a folder of its own and with nothing of the developer's environment.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::process::{Process, Signal, python};
use super::report::Outcome;
use super::{janitor, minio};

/// The working folder of one test's commands. `home` in it is their HOME, and `state` their state.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(janitor::scratch());
        std::fs::create_dir(sandbox.path("home")).unwrap();
        sandbox
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn lakeferry(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Lakeferry {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lakeferry"));
        command.args(arguments).current_dir(self.0.path()).env_clear().envs(minio::aws_credentials());
        command.env("HOME", self.path("home")).env("LAKEFERRY_STATE_DIR", self.path("state"));
        Lakeferry(command)
    }

    /// `lakeferry sync SOURCE TARGET --json`. An `s3://` target is in the shared MinIO.
    pub fn sync(&self, source: &str, target: &str) -> Lakeferry {
        let sync = self.lakeferry(["sync", source, target, "--json"]);
        if target.starts_with("s3://") { sync.envs(minio::aws_environment()) } else { sync }
    }
}

#[must_use]
pub struct Lakeferry(Command);

impl Lakeferry {
    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.0.args(arguments);
        self
    }

    pub fn env(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.envs([(name, value)])
    }

    pub fn envs(mut self, variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        self.0.envs(variables);
        self
    }

    /// Makes writes past `bytes` fail in any one file, as on a full disk and without root.
    #[expect(unsafe_code, reason = "the standard library sets no resource limits")]
    pub fn limit_file_size(mut self, bytes: u64) -> Self {
        let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
        // SAFETY: it is a bare system call, which may be made between fork and exec.
        unsafe {
            self.0.pre_exec(move || {
                libc::setrlimit(libc::RLIMIT_FSIZE, &limit);
                Ok(())
            });
        }
        self
    }

    #[track_caller]
    pub fn run(self) -> Outcome {
        self.spawn().wait()
    }

    /// Also gives the most bytes that the process had resident.
    #[track_caller]
    pub fn run_measured(self) -> (Outcome, u64) {
        let folder = self.0.get_current_dir().expect("the sandbox set it");
        let mut measured = python("peak_memory.py");
        measured.arg("peak").arg(self.0.get_program()).args(self.0.get_args()).current_dir(folder);
        measured.envs(self.0.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let outcome = Self(measured).run();
        (outcome, std::fs::read_to_string(folder.join("peak")).unwrap().parse().unwrap())
    }

    pub fn spawn(mut self) -> Background {
        let folder = self.0.get_current_dir().expect("the sandbox set it").into();
        Background { process: Process::start(&mut self.0, Signal::Kill), folder }
    }
}

/// A command that is still running. Dropping it kills it.
pub struct Background {
    pub process: Process,
    folder: PathBuf,
}

impl Background {
    pub fn signal(&mut self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Gives the first line on stderr with `words` in it. Fails if the command ends without one.
    #[track_caller]
    pub fn wait_for_line(&mut self, words: &str) -> String {
        let find = |process: &Process| {
            let stderr = process.stderr();
            let mut whole_lines = stderr.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            whole_lines.find(|line| line.contains(words)).map(String::from)
        };
        self.process.wait_until(&format!("it prints {words:?}"), |process| find(process).is_some());
        find(&self.process).expect("the line is still there")
    }

    /// `kill -9`
    #[track_caller]
    pub fn kill(mut self) -> Outcome {
        self.signal(Signal::Kill);
        self.wait()
    }

    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        let code = self.process.wait().code();
        Outcome { code, stdout: self.process.stdout(), stderr: self.process.stderr(), folder: self.folder }
    }
}
