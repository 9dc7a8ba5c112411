//! Reads from a disk on the caller's thread. The client would hand each read to another thread and back,
//! which costs more than a small read does.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;

use crate::Stamp;

/// `None` if there is no such file.
pub fn describe(path: &Path) -> io::Result<Option<Metadata>> {
    Ok(unless_gone(path.metadata())?.filter(Metadata::is_file))
}

pub fn read(path: &Path) -> io::Result<Option<(Bytes, Stamp)>> {
    let Some(mut file) = unless_gone(File::open(path))? else { return Ok(None) };
    let metadata = file.metadata()?;
    metadata.is_file().then(|| Ok((read_range(&mut file, 0..metadata.len())?, stamp(&metadata)))).transpose()
}

pub fn read_ranges(path: &Path, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
    let mut file = File::open(path)?;
    ranges.iter().map(|range| read_range(&mut file, range.clone())).collect()
}

/// Gives less if the file ends first.
fn read_range(file: &mut File, range: Range<u64>) -> io::Result<Bytes> {
    let (length, mut contents) = (range.end.saturating_sub(range.start), Vec::new());
    contents.try_reserve_exact(length as usize)?;
    file.seek(SeekFrom::Start(range.start))?;
    file.take(length).read_to_end(&mut contents)?;
    Ok(contents.into())
}

pub fn stamp(metadata: &Metadata) -> Stamp {
    Stamp { bytes: metadata.len(), modified: metadata.modified().ok(), tag: None }
}

pub fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
