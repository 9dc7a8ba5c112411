//! Opening the sled database in which a coordinator or a worker keeps its checkpoints.

use std::path::Path;

use crate::{Context, Error, ErrorKind, Result};

const FORMAT_KEY: &str = "format";

/// Fails with `Busy` if another process has it open. It is only a cache, so one that is damaged is
/// started afresh, and `dir` must hold nothing else. One from a later release is left alone.
pub fn open(dir: &Path, format: u8) -> Result<sled::Db> {
    let config = sled::Config::new().path(dir).cache_capacity(4 << 20).flush_every_ms(None);
    let doing = format!("opening the state in {}", dir.display());
    let db = match config.open() {
        Err(sled::Error::Io(error)) if error.to_string().contains("could not acquire lock") => {
            return Err(Error::new(ErrorKind::Busy, format!("another process is using {}", dir.display())));
        }
        Err(error @ (sled::Error::Corruption { .. } | sled::Error::Unsupported(_))) => {
            tracing::warn!("{doing}: {error}; starting it afresh");
            std::fs::remove_dir_all(dir).or_failed(&doing)?;
            config.open()
        }
        opened => opened,
    }
    .or_failed(&doing)?;
    match db.get(FORMAT_KEY).or_failed(&doing)? {
        Some(found) if found == [format] => {}
        Some(_) => return Err(Error::failed(format!("{doing}: a later release of Lakeferry wrote it"))),
        None => drop(db.insert(FORMAT_KEY, &[format]).or_failed(&doing)?),
    }
    Ok(db)
}
