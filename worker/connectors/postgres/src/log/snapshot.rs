//! A snapshot with its exact place in the log.

use chrono::Utc;
use lakeferry_common::ids::RunId;
use lakeferry_common::log::LogInstant;
use lakeferry_common::source::SourceConfig;
use lakeferry_common::{Cancel, Error, Result};
use serde::Deserialize;

use super::control::Control;
use super::position;
use super::publication::Publication;
use super::replica::Replica;
use super::sender::Sender;
use crate::hold::Hold;
use crate::wire::{Patience, Statement};

const NO_FREE_SLOT: &str = "53400";

pub fn take(config: &SourceConfig, run: RunId, cancel: &Cancel) -> Result<(Hold, LogInstant)> {
    let patience = Patience::until(cancel);
    let mut control = Control::connect(&config.location, cancel)?;
    let replica = Replica::connect(config, &mut control, cancel)?;
    position::outlast_writers(&mut control, patience)?;
    Publication::refresh_senders(&mut control, patience)?;
    let (hold, position) = match replica {
        Some(mut replica) => {
            replica.catch_up(&mut control, patience)?;
            replica.hold_exactly(cancel)?
        }
        None => {
            let mut sender = Sender::connect(&control, run, cancel)?;
            let name = format!("lakeferry_snapshot_{}", sender.backend.0);
            let (position, exported) = sender.create_temporary_slot(&name, patience).map_err(|fault| {
                if fault.is(NO_FREE_SLOT) { Error::passing(control.server.too_few_slots(1)) } else { fault.error }
            })?;
            let hold = Hold::take_at(config, &control.endpoint, Some(&exported), cancel)?;
            sender.drop_slot(&name, patience)?;
            (hold, position)
        }
    };

    #[derive(Deserialize)]
    struct Clock {
        now: chrono::DateTime<Utc>,
    }
    let clock: Clock = control.row(Statement::json("SELECT now()"), patience)?;
    Ok((hold, LogInstant { position, time: clock.now }))
}
