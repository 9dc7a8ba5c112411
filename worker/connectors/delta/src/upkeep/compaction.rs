//! Rewrites bins, and commits those whose files no one has changed meanwhile.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use chrono::{DateTime, Utc};
use delta_kernel::Version;
use lakeferry_common::target::Allowance;
use lakeferry_common::{Error, ErrorKind, Result};
use lakeferry_storage::{Entry, Folder};
use serde::Serialize;

use super::bins::Bin;
use super::{UNCOMMITTED_GRACE, ago, compaction_obstacle, load};
use crate::actions::{self, Action, CommitInfo};
use crate::commit::{ENGINE, MAX_ATTEMPTS, outraced};
use crate::live_file::LiveFile;
use crate::names::LOG_FOLDER;
use crate::rows::{FileSet, RowSet, RowWriter, Shape, share};
use crate::staged_name::last_step;
use crate::table::Table;
use crate::tombstones;

const OUTPUT_PREFIX: &str = "compacted-";
/// Committing after about this much keeps what a conflict or a crash can waste small.
const BYTES_PER_COMMIT: u64 = 512 << 20;
/// Well before a vacuum could take its files for abandoned.
const COMMIT_WITHIN: Duration = Duration::from_secs(UNCOMMITTED_GRACE.as_secs() / 2);

pub fn output_name() -> String {
    format!("{OUTPUT_PREFIX}{}.parquet", uuid::Uuid::new_v4().simple())
}

pub fn is_output(path: &str) -> bool {
    last_step(path).starts_with(OUTPUT_PREFIX)
}

#[derive(Default, Serialize)]
pub struct Compacted {
    pub files_removed: usize,
    pub files_added: usize,
    pub bytes_removed: u64,
    pub bytes_added: u64,
    /// Rows that deletion vectors had taken out, and that no live file holds any more.
    pub deleted_rows_dropped: u64,
}

impl Compacted {
    fn count(&mut self, rewrites: &[Rewrite]) {
        for Rewrite { sources, outputs } in rewrites {
            self.files_removed += sources.len();
            self.files_added += outputs.len();
            self.bytes_removed += sources.iter().map(|file| file.size).sum::<u64>();
            self.bytes_added += outputs.iter().map(|file| file.size).sum::<u64>();
            self.deleted_rows_dropped += sources.iter().map(LiveFile::deleted_rows).sum::<u64>();
        }
    }
}

struct Rewrite {
    sources: Bin,
    outputs: Vec<LiveFile>,
}

/// Adds what it commits to `done`. Returns whether that is every bin.
pub fn compact(table: &Table, bins: Vec<Bin>, allowance: Allowance<'_>, done: &mut Compacted) -> Result<bool> {
    let files_wanted = done.files_removed + bins.iter().map(Vec::len).sum::<usize>();
    let mut bins = bins.into_iter().peekable();
    while bins.peek().is_some() {
        let mut pending = Pending { planned_on: table, shape: table.shape()?, begun: Utc::now(), rewrites: Vec::new() };
        let mut bytes = 0;
        while let Some(bin) = bins.next_if(|_| bytes < BYTES_PER_COMMIT) {
            bytes += bin.iter().map(|file| file.size).sum::<u64>();
            pending.rewrite(bin, allowance)?;
        }
        done.count(&pending.commit(allowance)?);
    }
    Ok(done.files_removed == files_wanted)
}

/// New files that no commit lists. Dropping it deletes them.
struct Pending<'a> {
    planned_on: &'a Table,
    shape: Shape,
    begun: DateTime<Utc>,
    rewrites: Vec<Rewrite>,
}

impl Pending<'_> {
    fn folder(&self) -> &Folder {
        self.planned_on.folder()
    }

    fn rewrite(&mut self, sources: Bin, allowance: Allowance<'_>) -> Result<()> {
        let outputs = match self.copy_rows(&sources, allowance) {
            Ok(outputs) => outputs,
            Err(error) if error.kind == ErrorKind::Cancelled => return Err(error),
            // A file that someone has replaced may have been vacuumed too.
            Err(error) => {
                let live = load(self.folder())?.live_files()?;
                return if are_among(&sources, &identities(&live)) { Err(error) } else { Ok(()) };
            }
        };
        let rows = |files: &[LiveFile]| files.iter().map(|file| file.rows).sum::<u64>();
        let (read, written) = (rows(&sources), rows(&outputs));
        self.rewrites.push(Rewrite { sources, outputs });
        if read != written {
            return Err(Error::failed(format!("compacting {} wrote {written} rows of {read}", self.folder())));
        }
        Ok(())
    }

    fn copy_rows(&self, files: &[LiveFile], allowance: Allowance<'_>) -> Result<Vec<LiveFile>> {
        let sources = FileSet { folder: self.folder(), shape: &self.shape, files };
        let mut writer = RowWriter::new(self.folder().clone(), self.shape.clone(), allowance.memory / 2, output_name)
            .in_partition(files[0].partition_values.clone());
        for file in 0..files.len() {
            sources.read_rest(file, &RowSet::default(), share(allowance, 4), &mut |rows| writer.write(&rows))?;
        }
        writer.finish()
    }

    /// Returns the rewrites that it committed.
    fn commit(&mut self, allowance: Allowance<'_>) -> Result<Vec<Rewrite>> {
        let log = self.folder().child(LOG_FOLDER);
        for _ in 0..MAX_ATTEMPTS {
            let table = load(self.folder())?;
            self.abandon_outdated(&table)?;
            if self.rewrites.is_empty() {
                return Ok(Vec::new());
            }
            let contents = actions::encode(&self.actions(&table)?);
            fail::fail_point!("compaction-before-commit", |_| Err(Error::failed("the commit was refused")));
            allowance.cancel.check()?;
            match publish(&log, table.version() + 1, contents) {
                Ok(true) => return Ok(std::mem::take(&mut self.rewrites)),
                Ok(false) => {}
                Err(error) => {
                    // The commit may yet land, so its files are left for a vacuum to judge.
                    if error.kind == ErrorKind::Passing {
                        self.rewrites.clear();
                    }
                    return Err(error);
                }
            }
        }
        Err(outraced(self.folder()))
    }

    /// A rewrite stands only while each of its files is live with the deletion vector that it was read with.
    fn abandon_outdated(&mut self, table: &Table) -> Result<()> {
        let may_commit = table.metadata().id() == self.planned_on.metadata().id()
            && table.shape()? == self.shape
            && compaction_obstacle(table).is_none()
            && self.begun > ago(COMMIT_WITHIN);
        let live = table.live_files()?;
        let live = identities(&live);
        let outdated = self.rewrites.extract_if(.., |rewrite| !(may_commit && are_among(&rewrite.sources, &live)));
        delete_outputs(self.planned_on.folder(), outdated)?;

        let outputs = || self.rewrites.iter().flat_map(|rewrite| &rewrite.outputs);
        let sizes = self.folder().sizes(outputs().map(|file| file.path.as_str()))?;
        if outputs().zip(sizes).any(|(file, size)| size != Some(file.size)) {
            return Err(Error::failed(format!("someone deleted a compaction's new files in {}", self.folder())));
        }
        Ok(())
    }

    fn actions(&self, table: &Table) -> Result<Vec<Action>> {
        let now = Utc::now().timestamp_millis();
        let mut counts = Compacted::default();
        counts.count(&self.rewrites);
        let mut actions = vec![Action::CommitInfo(CommitInfo {
            timestamp: now,
            in_commit_timestamp: table.in_commit_timestamp()?.map(|last| now.max(last + 1)),
            operation: "OPTIMIZE",
            operation_parameters: BTreeMap::new(),
            operation_metrics: BTreeMap::from([
                ("numRemovedFiles", counts.files_removed.to_string()),
                ("numAddedFiles", counts.files_added.to_string()),
                ("numRemovedBytes", counts.bytes_removed.to_string()),
                ("numAddedBytes", counts.bytes_added.to_string()),
                ("numDeletionVectorRowsRemoved", counts.deleted_rows_dropped.to_string()),
            ]),
            read_version: Some(table.version()),
            is_blind_append: false,
            engine_info: ENGINE,
        })];
        for Rewrite { sources, outputs } in &self.rewrites {
            actions.extend(tombstones::removals(table, sources, outputs, now, false));
            actions.extend(outputs.iter().map(|file| Action::Add(file.addition(now, false))));
        }
        Ok(actions)
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        if !self.rewrites.is_empty()
            && let Err(error) = delete_outputs(self.planned_on.folder(), self.rewrites.drain(..))
        {
            tracing::warn!("a compaction's files are left for a vacuum: {error}");
        }
    }
}

/// Returns whether the version is ours. After an error that is `Passing`, it may be.
fn publish(log: &Folder, version: Version, contents: Vec<u8>) -> Result<bool> {
    let name = actions::commit_file_name(version);
    let created = log.create(&name, contents.clone().into());
    if created == Ok(true) {
        return created;
    }
    // A write whose reply was lost looks like a refusal, or like a failure.
    match (log.read(&name).map_err(Error::passing)?, created) {
        (Some(found), _) => Ok(found == contents),
        (None, Ok(_)) => Err(Error::passing(format!("another write of {log}/{name} is under way"))),
        (None, failure) => failure,
    }
}

type Identities<'a> = HashSet<(&'a str, Option<&'a actions::DeletionVector>)>;

fn identities(files: &[LiveFile]) -> Identities<'_> {
    files.iter().map(LiveFile::identity).collect()
}

fn are_among(files: &[LiveFile], live: &Identities<'_>) -> bool {
    files.iter().all(|file| live.contains(&file.identity()))
}

fn delete_outputs(folder: &Folder, rewrites: impl Iterator<Item = Rewrite>) -> Result<()> {
    folder.delete(rewrites.flat_map(|rewrite| rewrite.outputs).map(|file| Entry::named(file.path)))
}
