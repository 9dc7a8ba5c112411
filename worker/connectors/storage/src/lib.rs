//! Object storage and streaming Parquet, for every connector that stages files.
//! Calls block, so they belong on a blocking thread of a multi-threaded Tokio runtime.

mod encoding;
mod fault;
mod folder;
mod local;
mod location;
mod mount;
mod parquet_file;
mod reader;
mod repeats;
mod run_note;
mod shelf;
mod sink;
mod tree;
mod upload;
mod writer;

pub use folder::{Entry, Folder, Partial, Stamp};
pub use mount::Mount;
pub use reader::ParquetReader;
pub use run_note::{OWN_FOLDER, RunNote, running_jobs};
pub use tree::StoredFile;
pub use writer::{ParquetWriter, WrittenFile};

/// Waits for `future` on this thread. Allowed on a runtime's own threads too, where a drop may land.
pub fn block_on<F: Future>(future: F) -> F::Output {
    tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(future))
}
