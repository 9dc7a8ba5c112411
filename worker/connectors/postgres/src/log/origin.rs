//! Whose log a bookmark is in.

use lakeferry_common::ids::LogPosition;
use lakeferry_common::json::Opaque;
use lakeferry_common::log::Bookmark;
use lakeferry_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::control::Control;
use super::position::{self, Visible};
use super::sender::Sender;
use crate::wire::{Oid, Patience};

#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub system: String,
    pub database: Oid,
    pub timeline: u32,
    /// The highest transaction that was read. Unlike the server's counter, a crash cannot take it back.
    pub transaction: u64,
    /// The version of the publication.
    pub publication: String,
}

impl Origin {
    pub fn bookmark(&self, position: LogPosition) -> Bookmark {
        Bookmark { position, shown: position::show(position), detail: Opaque::new(self) }
    }

    /// Fails unless the server's log goes on from the bookmark.
    pub fn check(
        bookmark: &Bookmark,
        control: &mut Control,
        sender: &mut Sender,
        patience: Patience<'_>,
    ) -> Result<Self> {
        let origin: Self = bookmark.detail.get()?;
        let how = if origin.system != sender.system {
            "is another server than the one that the job has been reading"
        } else if origin.database != control.server.database_oid {
            "is another database than the one that the job has been reading"
        } else if origin.timeline > sender.timeline
            || origin.timeline < sender.timeline
                && !passes_through(&sender.history(patience)?, origin.timeline, bookmark.position)
        {
            "has been restored or has failed over, and lacks changes that the job has read"
        } else if sender.flushed < bookmark.position || Visible::now(control, patience)?.next <= origin.transaction {
            "has been rewound, and lacks changes that the job has read"
        } else {
            return Ok(origin);
        };
        Err(Error::failed(format!(
            "the source {how} (up to {}): check its address, or copy every table from it again with \
             `lakeferry job resync`",
            bookmark.shown
        )))
    }
}

/// Each line of a history is an earlier timeline and the position at which it was left.
fn passes_through(history: &str, timeline: u32, position: LogPosition) -> bool {
    history.lines().any(|line| {
        let mut words = line.split_whitespace();
        words.next().is_some_and(|word| word.parse() == Ok(timeline))
            && words.next().is_some_and(|word| position::parse(word).is_ok_and(|left_at| position <= left_at))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_history_has_a_timeline_up_to_where_it_was_left() {
        let history = "1\t0/100\tno recovery target specified\n\n3\t0/300\tbefore 2030-01-01\n";
        let has = |(timeline, position)| passes_through(history, timeline, LogPosition(position));
        assert_eq!([(1, 0x100), (1, 0x101), (2, 0x100), (3, 0x200)].map(has), [true, false, false, true]);
    }
}
