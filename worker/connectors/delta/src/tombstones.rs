//! The `remove` actions of a commit.
//!
//! Checkpoints repeat each of them for a week, so that a vacuum leaves its file that long. With a commit a
//! second there would be millions. But a vacuum also leaves a file that the log does not mention until it is a
//! week old, which for a file that was removed soon after it was written comes to nearly the same.

use std::collections::HashSet;

use crate::actions::{Action, SHORT_LIVED_TAG};
use crate::live_file::LiveFile;
use crate::table::Table;

/// A file is short-lived if it lasted less than this part of the retention: an hour of a week.
const LIVES_PER_RETENTION: u128 = 7 * 24;

pub fn removals(table: &Table, removed: &[LiveFile], added: &[LiveFile], now: i64, data_change: bool) -> Vec<Action> {
    let short = (table.file_retention().as_millis() / LIVES_PER_RETENTION) as i64;
    let is_recent = |time: Option<i64>| time.is_some_and(|time| now.saturating_sub(time) < short);
    let staying: HashSet<_> = added.iter().map(|file| &file.path).collect();
    let is_short_lived = |file: &LiveFile| match staying.contains(&file.path) {
        // All that goes is its old deletion vector.
        true => file.deletion_vector.is_none() || is_recent(file.listed_at),
        false => is_recent(file.modified),
    };
    let takes_changes = table.takes_changes();
    let removal = |file| {
        let mut removal = LiveFile::removal(file, now, data_change);
        removal.tags.extend((takes_changes && is_short_lived(file)).then_some((SHORT_LIVED_TAG, "true")));
        Action::Remove(removal)
    };
    removed.iter().map(removal).collect()
}
