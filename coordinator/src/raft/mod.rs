//! Replicates the state machine.

mod log;
mod node;
mod replica;
mod transport;

pub use self::node::{Input, Node, Proposal};
pub use self::replica::Replica;
pub use self::transport::{Peers, RaftService};
