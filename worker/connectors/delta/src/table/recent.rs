//! The states that this process replayed last. A run looks at each table several times, and then
//! reads only the commits that are new. The log is always listed, so a state is never taken for
//! current unless its very files are still there.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use delta_kernel::log_segment::LogSegment;
use lakeferry_storage::Folder;

use super::replay::State;
use lakeferry_common::lock;

/// Room for a few thousand small tables, which are the ones that it matters for.
const MAX_BYTES: usize = 8 << 20;
/// About what an action, or the name of a log file, takes beside its long texts.
const ENTRY_BYTES: usize = 300;

static RECENT: LazyLock<Mutex<Recent>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Recent {
    by_table: HashMap<String, (LogSegment, Arc<State>)>,
    bytes: usize,
}

/// The state that `segment` gives up to one of its commits, and how many of the commits that is.
pub fn recall(folder: &Folder, segment: &LogSegment) -> Option<(Arc<State>, usize)> {
    let recent = lock(&RECENT);
    let (known, state) = recent.by_table.get(folder.url().as_str())?;
    // Files compare by name, size and time of writing.
    let commits = &known.listed.ascending_commit_files;
    let goes_on = segment.listed.checkpoint_parts == known.listed.checkpoint_parts
        && segment.listed.ascending_commit_files.starts_with(commits);
    goes_on.then(|| (state.clone(), commits.len()))
}

pub fn remember(folder: &Folder, segment: &LogSegment, state: &Arc<State>) {
    let mut recent = lock(&RECENT);
    if let Some((segment, state)) = recent.by_table.remove(folder.url().as_str()) {
        recent.bytes -= bytes_of(&segment, &state);
    }
    let bytes = bytes_of(segment, state);
    if bytes <= MAX_BYTES / 2 {
        if recent.bytes + bytes > MAX_BYTES {
            *recent = Recent::default();
        }
        recent.bytes += bytes;
        recent.by_table.insert(folder.url().to_string(), (segment.clone(), state.clone()));
    }
}

fn bytes_of(segment: &LogSegment, state: &State) -> usize {
    let entries = segment.listed.ascending_commit_files.len() + state.transactions.len() / 3 + state.files.len();
    let statistics: usize = state.files.iter().filter_map(|file| file.stats.as_deref()).map(str::len).sum();
    entries * ENTRY_BYTES + statistics + state.metadata.schema_string().len()
}
