//! Deletion vectors: the positions of a data file's rows that no longer count.

use std::sync::{Arc, LazyLock, Mutex};

use delta_kernel::KernelResult;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::actions::deletion_vector_writer::StreamingDeletionVectorWriter;
use lakeferry_common::{Context, Result, lock};
use lakeferry_storage::Folder;
use roaring::RoaringTreemap;
use uuid::Uuid;

use crate::actions::DeletionVector;
use crate::cache::Cache;
use crate::live_file::LiveFile;
use crate::staged_name::last_step;
use crate::table;

const PREFIX: &str = "deletion_vector_";
const SUFFIX: &str = ".bin";
/// The storage type of a vector whose file is in the table's folder, named by a UUID.
const BY_UUID: &str = "u";
const ENCODED_UUID_CHARS: usize = 20;
/// Some readers fetch the whole file for each vector in it, so a file ends once it is this large.
const FILE_BYTES: usize = 256 << 10;
const WRITING: &str = "encoding a deletion vector";

/// A table's folder, and one of its vectors.
type Key = (String, DeletionVector);

/// A vector never changes, and the next commit most often needs the very ones that the last one wrote.
static RECENT: LazyLock<Mutex<Cache<Key, Arc<RoaringTreemap>>>> = LazyLock::new(|| Mutex::new(Cache::new(16 << 20)));

pub fn read(folder: &Folder, file: &LiveFile) -> Result<Arc<RoaringTreemap>> {
    let Some(vector) = &file.deletion_vector else { return Ok(Arc::default()) };
    if let Some(positions) = lock(&RECENT).get(&key(folder, vector)) {
        return Ok(positions);
    }
    let read = descriptor(vector)
        .and_then(|descriptor| descriptor.read(table::engine(folder).storage_handler(), folder.url()));
    let positions = Arc::new(read.map_err(|error| table::fault(folder, error))?);
    remember(folder, vector, positions.clone());
    Ok(positions)
}

fn key(folder: &Folder, vector: &DeletionVector) -> Key {
    (folder.url().to_string(), vector.clone())
}

fn remember(folder: &Folder, vector: &DeletionVector, positions: Arc<RoaringTreemap>) {
    // A container holds the positions among 65,536 rows.
    let containers = positions.len().min((positions.max().unwrap_or(0) >> 16) + 1) as usize;
    let bytes = positions.serialized_size() + (containers + 8) * 64;
    lock(&RECENT).insert(key(folder, vector), positions, bytes);
}

pub fn descriptor(vector: &DeletionVector) -> KernelResult<DeletionVectorDescriptor> {
    let DeletionVector { storage_type, path_or_inline_dv, offset, size_in_bytes, cardinality } = vector;
    DeletionVectorDescriptor::try_new(
        storage_type.parse()?,
        path_or_inline_dv,
        *offset,
        *size_in_bytes,
        *cardinality as i64,
    )
}

/// Each file with a new vector, durably stored, that takes out the given rows as well as those of its old one.
pub fn write<'a>(
    folder: &Folder,
    files: impl Iterator<Item = (&'a LiveFile, &'a RoaringTreemap)>,
    fresh_id: impl Fn() -> Uuid,
) -> Result<Vec<LiveFile>> {
    let (mut files, mut marked) = (files.peekable(), Vec::new());
    while files.peek().is_some() {
        let (mut contents, mut held) = (Vec::new(), Vec::new());
        let mut writer = StreamingDeletionVectorWriter::new(&mut contents);
        for (file, gone) in files.by_ref() {
            let mut positions = &*read(folder, file)? | gone;
            positions.optimize();
            let positions = Arc::new(positions);
            let written = writer.write_deletion_vector(Positions(positions.clone())).or_failed(WRITING)?;
            let end = (written.offset + written.size_in_bytes) as usize;
            held.push((file, written, positions));
            if end >= FILE_BYTES {
                break;
            }
        }
        writer.finalize().or_failed(WRITING)?;

        // These names have too few random bits to rule out a repeat.
        let mut id = fresh_id();
        while !folder.create(&file_name(id), contents.clone().into())? {
            id = fresh_id();
        }
        for (file, written, positions) in held {
            let vector = DeletionVector {
                storage_type: BY_UUID.to_owned(),
                path_or_inline_dv: z85::encode(id.as_bytes()),
                offset: Some(written.offset),
                size_in_bytes: written.size_in_bytes,
                cardinality: written.cardinality as u64,
            };
            file.deletion_vector.iter().for_each(|old| lock(&RECENT).remove(&key(folder, old)));
            remember(folder, &vector, positions);
            marked.push(file.with_vector(vector));
        }
    }
    Ok(marked)
}

fn file_name(id: Uuid) -> String {
    format!("{PREFIX}{id}{SUFFIX}")
}

/// The UUID in the name of a file of vectors.
pub fn id_in(name: &str) -> Option<Uuid> {
    name.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?.parse().ok()
}

/// The last step of the path of the vector's file, unless the log holds the vector itself.
pub fn file_of(vector: &DeletionVector) -> Option<String> {
    let path = &vector.path_or_inline_dv;
    match vector.storage_type.as_str() {
        BY_UUID => {
            let id = z85::decode(path.get(path.len().checked_sub(ENCODED_UUID_CHARS)?..)?).ok()?;
            Uuid::from_slice(&id).ok().map(file_name)
        }
        "i" => None,
        _ => Some(last_step(path).to_owned()),
    }
}

struct Positions(Arc<RoaringTreemap>);

impl delta_kernel::actions::deletion_vector_writer::DeletionVector for Positions {
    type IndexIterator = roaring::treemap::IntoIter;

    fn into_iter(self) -> Self::IndexIterator {
        Arc::unwrap_or_clone(self.0).into_iter()
    }

    fn cardinality(&self) -> u64 {
        self.0.len()
    }

    /// The kernel's own would build the bitmap again, a position at a time.
    fn serialize(self) -> KernelResult<bytes::Bytes> {
        let mut bytes = Vec::new();
        self.0.serialize_into(&mut bytes)?;
        Ok(bytes.into())
    }
}
