//! A small blocking client for PostgreSQL's protocol.
//!
//! General clients allocate for each row and fix one format for all columns. This one hands out rows
//! in place in its read buffer, and lets each column come in the format that is cheapest.

mod certificate;
mod connection;
mod fault;
mod feed;
mod hosts;
mod inbox;
mod login;
mod pace;
mod patience;
mod statement;
mod stream;
mod tls;

pub use self::connection::Connection;
pub use self::fault::{Fault, POOLER_ADVICE, malformed};
pub use self::feed::{Event, Feed};
pub use self::hosts::{connect_to, connect_to_any};
pub use self::inbox::Body;
pub use self::patience::{Patience, TICK};
pub use self::statement::{Field, Format, Oid, Reply, Statement};
pub use self::stream::Endpoint;
