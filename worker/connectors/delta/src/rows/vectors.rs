//! Deletion vectors: the positions of a data file's rows that no longer count.

use delta_kernel::KernelResult;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use lakeferry_common::Result;
use lakeferry_storage::Folder;
use roaring::RoaringTreemap;

use crate::actions::DeletionVector;
use crate::live_file::LiveFile;
use crate::table;

pub fn read(folder: &Folder, file: &LiveFile) -> Result<RoaringTreemap> {
    let Some(vector) = &file.deletion_vector else { return Ok(RoaringTreemap::new()) };
    descriptor(vector)
        .and_then(|descriptor| descriptor.read(table::engine(folder).storage_handler(), folder.url()))
        .map_err(|error| table::fault(folder, error))
}

fn descriptor(vector: &DeletionVector) -> KernelResult<DeletionVectorDescriptor> {
    let DeletionVector { storage_type, path_or_inline_dv, offset, size_in_bytes, cardinality } = vector;
    DeletionVectorDescriptor::try_new(
        storage_type.parse()?,
        path_or_inline_dv,
        *offset,
        *size_in_bytes,
        *cardinality as i64,
    )
}
