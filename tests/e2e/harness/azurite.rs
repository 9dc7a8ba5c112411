//! Microsoft's emulator of Azure Blob Storage, with one container.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::janitor;
use super::process::{Process, Signal, free_port, python, tool};

const ACCOUNT: &str = "lakeferry";
pub const AZURITE_KEY: &str = "YXp1cml0ZS10ZXN0LWtleQ==";
pub const AZURITE_CONTAINER: &str = "lakes";

pub struct Azurite {
    endpoint: String,
    _process: Process,
    _folder: TempDir,
}

impl Azurite {
    pub fn new() -> Self {
        let (programs, folder, port) = (tool("LAKEFERRY_TEST_AZURITE"), janitor::scratch(), free_port());
        let mut command = Command::new(programs.join("node"));
        command.arg(programs.join("azurite-blob")).args(["--blobHost", "127.0.0.1", "--blobPort", &port.to_string()]);
        command.args(["--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--silent"]);
        command.current_dir(folder.path()).env_clear().env("AZURITE_ACCOUNTS", format!("{ACCOUNT}:{AZURITE_KEY}"));
        let mut process = Process::start(&mut command, Signal::Kill);
        process.wait_until("Azurite listens", |process| process.stdout().contains("successfully listens"));

        let azurite = Self { endpoint: format!("http://127.0.0.1:{port}"), _process: process, _folder: folder };
        Process::run(azurite.client().arg("create"));
        azurite
    }

    /// The variables that point an Azure client at it.
    pub fn environment(&self) -> [(&'static str, &str); 4] {
        [
            ("AZURITE_BLOB_STORAGE_URL", &self.endpoint),
            ("AZURE_STORAGE_USE_EMULATOR", "true"),
            ("AZURE_STORAGE_ACCOUNT_NAME", ACCOUNT),
            ("AZURE_STORAGE_ACCOUNT_KEY", AZURITE_KEY),
        ]
    }

    /// Copies the container's blobs into `folder`, for the readers.
    pub fn download(&self, folder: &Path) {
        Process::run(self.client().arg("download").arg(folder));
    }

    fn client(&self) -> Command {
        let mut command = python("azure_blobs.py");
        command.envs(self.environment()).arg(AZURITE_CONTAINER);
        command
    }
}
