//! Child processes that never outlive their test.

use std::fs::File;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

use super::janitor;
use super::wait::eventually_some;

#[derive(Clone, Copy, Debug)]
#[repr(i32)]
pub enum Signal {
    Kill = libc::SIGKILL,
    Stop = libc::SIGSTOP,
    Continue = libc::SIGCONT,
    Interrupt = libc::SIGINT,
    Terminate = libc::SIGTERM,
    Quit = libc::SIGQUIT,
}

/// A running program whose output is kept. Dropping it ends it.
pub struct Process {
    child: Child,
    ending: Signal,
    status: Option<ExitStatus>,
    program: String,
    output: TempDir,
}

impl Process {
    /// `ending` is the signal that ends it along with any children of its own.
    pub fn start(command: &mut Command, ending: Signal) -> Self {
        let output = janitor::scratch();
        let file = |name| File::create(output.path().join(name)).unwrap();
        command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr"));
        let program = command.get_program().display().to_string();
        let child = command.spawn().unwrap_or_else(|error| panic!("starting {program}: {error}"));
        janitor::watch(child.id(), ending);
        Self { child, ending, status: None, program, output }
    }

    /// Runs a program that must succeed.
    #[track_caller]
    pub fn run(command: &mut Command) {
        let mut process = Self::start(command, Signal::Kill);
        assert!(process.wait().success(), "{} failed", process.program);
    }

    /// Does nothing once the process has ended.
    #[expect(unsafe_code, reason = "the standard library sends only SIGKILL")]
    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            // SAFETY: kill touches no memory, and the id stays our child's until we wait for it.
            unsafe { libc::kill(self.child.id() as i32, signal as i32) };
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.poll().is_none()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually_some(&format!("{} ends", self.program), || self.poll())
    }

    /// Polls until `ready` is true. Fails at once if the process ends first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut ready: impl FnMut(&Self) -> bool) {
        let happened = eventually_some(what, || {
            let ended = !self.is_running();
            let ready = ready(self);
            (ready || ended).then_some(ready)
        });
        assert!(happened, "{} ended with {:?} before {what}", self.program, self.status);
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.output.path().join(name)).unwrap()).into_owned()
    }

    fn poll(&mut self) -> Option<ExitStatus> {
        if self.status.is_none() {
            self.status = self.child.try_wait().unwrap().inspect(|_| janitor::forget(self.child.id()));
        }
        self.status
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(self.ending);
        self.signal(Signal::Continue);
        self.wait();
        if std::thread::panicking() {
            eprintln!("--- stderr of {} ({})\n{}", self.program, self.child.id(), self.stderr());
        }
    }
}

/// The path that `tests/run` put in this variable.
pub fn tool(variable: &str) -> PathBuf {
    let missing = || panic!("{variable} is not set: use tests/run, or first do eval \"$(tests/run env)\"");
    std::env::var_os(variable).unwrap_or_else(missing).into()
}

/// Runs a script of `harness/python`, where no variable of the developer's can steer it.
pub fn python(script: &str) -> Command {
    let mut command = Command::new(tool("LAKEFERRY_TEST_PYTHON"));
    command.arg("-B").arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/harness/python").join(script));
    command.env_clear().env("PYTHONUTF8", "1").env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

/// A port on 127.0.0.1 that nothing listens on, and that no other test of this process is given.
pub fn free_port() -> u16 {
    // Below the ports that the system hands to clients, so it is still free when a server restarts.
    const FIRST: u32 = 12_000;
    const COUNT: u32 = 20_000;
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let start = std::process::id().wrapping_mul(7919) % COUNT;
    std::iter::repeat_with(|| (FIRST + (start + TRIED.fetch_add(1, Ordering::Relaxed)) % COUNT) as u16)
        .take(COUNT as usize)
        .find(|port| {
            // A trial listener could be inherited by a child that another thread is starting, and keep the port.
            TcpStream::connect(("127.0.0.1", *port)).is_err()
        })
        .expect("a free port")
}
