//! What the coordinator, the workers and the connectors share.

pub mod batches;
mod cancel;
pub mod column_names;
pub mod cursor;
mod error;
pub mod ids;
pub mod job;
pub mod json;
pub mod location;
mod lock;
pub mod log;
pub mod names;
pub mod net;
pub mod protocol;
pub mod rows;
pub mod schema;
pub mod shelf;
pub mod source;
pub mod store;
pub mod target;
pub mod telemetry;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod widen;

pub use cancel::Cancel;
pub use error::{Context, Error, ErrorKind, Result, with_causes};
pub use lock::lock;
