//! What the Raft thread writes and the API reads.

use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use lakeferry_common::ids::{LogIndex, NodeId};
use lakeferry_common::protocol::CoordinatorStatus;
use tokio::sync::watch;

use crate::machine::State;
use crate::presence::Presence;

pub struct Shared {
    view: Mutex<View>,
    /// Signalled after each change to the state or the role.
    pub changed: watch::Sender<()>,
}

pub struct View {
    pub state: State,
    pub applied: LogIndex,
    pub role: Role,
    pub presence: Presence,
}

#[derive(Clone, Debug, Default)]
pub struct Role {
    pub leader: Option<NodeId>,
    /// It is the leader, and has applied everything from earlier terms.
    pub serving: bool,
    pub term: u64,
    pub snapshot_index: LogIndex,
    pub coordinators: Vec<CoordinatorStatus>,
}

impl Shared {
    pub fn new(state: State, applied: LogIndex) -> Self {
        let view = View { state, applied, role: Role::default(), presence: Presence::new(Instant::now()) };
        Self { view: Mutex::new(view), changed: watch::Sender::new(()) }
    }

    pub fn view(&self) -> MutexGuard<'_, View> {
        lakeferry_common::lock(&self.view)
    }
}
