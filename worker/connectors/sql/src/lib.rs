//! What the SQL connectors share: quoting, and the `--where` predicate.

mod dialect;
mod predicate;

pub use dialect::Dialect;
pub use predicate::Predicate;
