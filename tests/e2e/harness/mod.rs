//! Real servers, the real `lakeferry` binary and independent readers, for the end-to-end tests.
//!
//! `tests/run` installs the tools and names them in the environment.

mod azurite;
mod cluster;
mod collector;
mod delta;
mod janitor;
mod lakeferry;
mod minio;
mod pgbench;
mod postgres;
mod process;
mod reader;
mod report;
mod self_test;
mod sqlite;
mod store_proxy;
mod wait;
mod workspace;

pub use self::azurite::*;
pub use self::cluster::*;
pub use self::collector::*;
pub use self::delta::*;
pub use self::lakeferry::*;
pub use self::minio::*;
pub use self::pgbench::*;
pub use self::postgres::*;
pub use self::process::*;
pub use self::report::*;
pub use self::sqlite::*;
pub use self::store_proxy::*;
pub use self::wait::*;
pub use self::workspace::*;
