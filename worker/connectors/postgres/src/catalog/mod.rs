//! Reads the catalog as the snapshot sees it.

mod columns;
mod describe;
mod list;
mod relations;
mod types;

pub use self::describe::{Leaf, describe, leaves, missing};
pub use self::list::list;
pub use self::relations::{Family, Member, families};
pub use self::types::{Types, builtin};
use crate::wire::Oid;

/// `pg_inherits`, without partitions that are half-way through `DETACH CONCURRENTLY`: queries skip those.
pub fn inherits(version: u32) -> &'static str {
    if version >= 14 { "(SELECT xmin, * FROM pg_inherits WHERE NOT inhdetachpending)" } else { "pg_inherits" }
}

pub fn oid_array(oids: impl Iterator<Item = Oid>) -> String {
    format!("{{{}}}", oids.map(|oid| oid.0.to_string()).collect::<Vec<_>>().join(","))
}
