//! Holds a database at one instant, on several connections, keeping its writers waiting as little as may be.

use std::path::{Path, PathBuf};
use std::time::Duration;

use lakeferry_common::{Cancel, Context, Error, ErrorKind, Result};
use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, OpenFlags};

use crate::fault::Classify;
use crate::stamp::{Stamp, TICK};

/// Rides out an ordinary commit. A longer lock is reported, and the caller comes back.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);
/// Copying this much takes a second or two, which applications wait out.
const MOST_COPIED_BYTES: u64 = 1 << 30;

pub(crate) struct Hold {
    pub path: PathBuf,
    /// Each is in a read transaction, and all see the same rows.
    pub connections: Vec<Connection>,
    pub stamp: Option<Stamp>,
}

impl Hold {
    pub fn take(path: &Path, connections: u32, cancel: &Cancel) -> Result<Self> {
        // SQLite keeps the WAL beside the real file, not beside a link to it.
        let path = path.canonicalize().map_err(|error| Error::failed(format!("{error}: check the path")))?;
        if !path.is_file() {
            return Err(Error::failed("it is not a file: give the path of the database itself"));
        }
        let mut hold = Self::in_place(path.clone(), connections)?;
        if hold.stamp.is_none() {
            // A database that was written a moment ago may now be at rest.
            drop(hold);
            std::thread::sleep(TICK);
            hold = Self::in_place(path, connections)?;
        }
        // Outside WAL mode, no writer can commit while anyone reads.
        if !is_wal(&hold.connections[0])? {
            match private_copy(&hold.connections[0], connections, cancel) {
                Ok(on_copy) => hold.connections = on_copy,
                Err(error) if error.kind == ErrorKind::Cancelled => return Err(error),
                Err(error) => tracing::warn!(
                    "writers of {} must wait until it has been read, since {error}. PRAGMA journal_mode = WAL lets \
                     them go on",
                    hold.path.display()
                ),
            }
        }
        Ok(hold)
    }

    /// One connection watches for commits while the others begin, and begins last. If commits keep
    /// coming between, it does all the reading alone.
    fn in_place(path: PathBuf, connections: u32) -> Result<Self> {
        const TRIES: usize = 8;
        let witness = connect(&path)?;
        let mut others = (1..connections).map(|_| connect(&path)).collect::<Result<Vec<_>>>()?;
        for _ in 0..TRIES {
            let before = data_version(&witness)?;
            let stamp = Stamp::take(&path, &witness);
            others.iter().try_for_each(|connection| begin(connection).map(drop))?;
            let undisturbed = begin(&witness)? == before;
            if undisturbed {
                others.push(witness);
                return Ok(Self { path, connections: others, stamp });
            }
            others.iter().chain([&witness]).try_for_each(|connection| connection.execute_batch("COMMIT")).classify()?;
        }
        begin(&witness)?;
        Ok(Self { path, connections: vec![witness], stamp: None })
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags).classify()?;
    connection.busy_timeout(LOCK_PATIENCE).classify()?;
    Ok(connection)
}

/// Differs between two calls on one connection if anyone committed in between.
fn data_version(connection: &Connection) -> Result<i64> {
    connection.pragma_query_value(None, "data_version", |row| row.get(0)).classify()
}

/// A transaction takes its snapshot at its first read, which here gives the data version.
fn begin(connection: &Connection) -> Result<i64> {
    connection.execute_batch("BEGIN").classify()?;
    data_version(connection)
}

fn is_wal(connection: &Connection) -> Result<bool> {
    connection.pragma_query_value(None, "journal_mode", |row| Ok(row.get::<_, String>(0)? == "wal")).classify()
}

pub(crate) fn database_bytes(connection: &Connection) -> Result<u64> {
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, u32>(0)).classify();
    Ok(u64::from(pragma("page_count")?) * u64::from(pragma("page_size")?))
}

/// Connections to a copy whose file has no name left, so that its space is freed however we end.
fn private_copy(source: &Connection, connections: u32, cancel: &Cancel) -> Result<Vec<Connection>> {
    const PAGES_PER_STEP: i32 = 1024;
    if database_bytes(source)? > MOST_COPIED_BYTES {
        return Err(Error::failed("it is too large for a temporary copy"));
    }
    let doing = "a temporary copy could not be made";
    let path = tempfile::Builder::new().prefix("lakeferry-").tempfile().or_failed(doing)?.into_temp_path();
    let mut copy = Connection::open(&path).or_failed(doing)?;
    copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF").or_failed(doing)?;
    let backup = Backup::new(source, &mut copy).or_failed(doing)?;
    loop {
        cancel.check()?;
        match backup.step(PAGES_PER_STEP).or_failed(doing)? {
            StepResult::More => {}
            StepResult::Done => break,
            _ => return Err(Error::failed(doing)),
        }
    }
    let on_copy = |_| connect(&path).and_then(|connection| begin(&connection).map(|_| connection));
    (0..connections.max(1)).map(on_copy).collect()
}
