//! Proof that a database has not changed between two snapshots, even in different processes.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

/// File times advance in ticks, of no more than this where they have parts of a second.
pub(crate) const TICK: Duration = Duration::from_millis(20);

/// Any commit changes it: it writes the database's file or the WAL. The change counter in the
/// header would not do, since WAL mode leaves it alone.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    database: FileStamp,
    /// Unlike the time of the last write, no program can set this back.
    inode_changed: (i64, i64),
    /// With the count of its committed frames, since a commit shows only some time after its last write.
    wal: Option<(i64, FileStamp)>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct FileStamp {
    device: u64,
    inode: u64,
    bytes: u64,
    written: SystemTime,
}

impl Stamp {
    /// `None` if nothing can be proved. The connection must be outside a transaction, and the stamp
    /// is that of a snapshot only if no commit comes between the two.
    pub fn take(path: &Path, connection: &Connection) -> Option<Self> {
        let frames: i64 = connection.query_row("PRAGMA wal_checkpoint(NOOP)", [], |row| row.get(1)).ok()?;
        let wal = match frames {
            // A WAL without frames holds nothing, and even a reader may have created it.
            ..=0 => None,
            _ => {
                let mut wal = path.as_os_str().to_owned();
                wal.push("-wal");
                Some((frames, FileStamp::settled(&std::fs::metadata(wal).ok()?)?))
            }
        };
        let file = path.metadata().ok()?;
        Some(Self { database: FileStamp::settled(&file)?, inode_changed: (file.ctime(), file.ctime_nsec()), wal })
    }
}

impl FileStamp {
    /// `None` if a later write could still get the same time.
    fn settled(file: &Metadata) -> Option<Self> {
        let tick = if file.mtime_nsec() == 0 { Duration::from_secs(2) } else { TICK };
        let written = file.modified().ok()?;
        let stamp = Self { device: file.dev(), inode: file.ino(), bytes: file.len(), written };
        (written.elapsed().ok()? > tick).then_some(stamp)
    }
}
