//! What SQLite's errors mean for a run.

use lakeferry_common::{Error, ErrorKind, Result};
use rusqlite::{ErrorCode, ffi};

pub(crate) trait Classify<T> {
    fn classify(self) -> Result<T>;
}

impl<T> Classify<T> for rusqlite::Result<T> {
    fn classify(self) -> Result<T> {
        self.map_err(classify)
    }
}

fn classify(error: rusqlite::Error) -> Error {
    let failed = |advice: &str| Error::failed(format!("{error}: {advice}"));
    match error.sqlite_error_code() {
        Some(ErrorCode::OperationInterrupted) => Error::cancelled(),
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::FileLockingProtocolFailed) => Error::new(
            ErrorKind::Busy,
            "the database is locked by another program: let it finish, or use PRAGMA journal_mode = WAL",
        ),
        Some(ErrorCode::NotADatabase) => failed("it is some other kind of file, or it is encrypted"),
        Some(ErrorCode::DatabaseCorrupt) => failed("check it with PRAGMA integrity_check"),
        _ if error.sqlite_extended_error_code() == Some(ffi::SQLITE_READONLY_ROLLBACK) => Error::failed(
            "a program died while writing it: open it once with that program or with sqlite3, which rolls the write back",
        ),
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) => {
            failed("check the rights to the file, and in WAL mode the right to create files beside it")
        }
        _ => Error::failed(error),
    }
}
