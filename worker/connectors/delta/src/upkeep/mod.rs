//! Looks at a table, keeps it quick to read, and frees its old files. Every call blocks.

mod bins;
mod checksum;
mod compaction;
mod history;
mod log;
mod optimize;
mod references;
mod show;
mod vacuum;

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use lakeferry_common::ids::JobName;
use lakeferry_common::{Error, Result};
use lakeferry_storage::Folder;

pub use self::compaction::Compacted;
pub use self::history::{History, PastCommit, history};
pub(crate) use self::optimize::maintain;
pub use self::optimize::{Optimized, optimize};
pub use self::show::{ColumnDescription, Description, JobMarker, show};
pub use self::vacuum::{Vacuumed, vacuum};
use crate::features::{self, unknown_feature};
pub use crate::lake::open_root as open_folder;
use crate::marker::{self, Record};
use crate::table::Table;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Whatever the retention, a vacuum leaves Lakeferry this long to commit a file that it has written.
const UNCOMMITTED_GRACE: Duration = DAY;

fn load(folder: &Folder) -> Result<Table> {
    Table::load(folder)?.ok_or_else(|| no_table(folder))
}

fn no_table(folder: &Folder) -> Error {
    Error::failed(format!("there is no Delta table at {folder}: give a table's own folder, such as ROOT/SCHEMA/TABLE"))
}

fn refusal(table: &Table, feature: &str, action: &str) -> Error {
    Error::failed(format!(
        "the Delta table {} has {feature}, so Lakeferry cannot {action} it: use the tool that made it",
        table.folder()
    ))
}

/// What the table has that rewriting its files would lose.
fn compaction_obstacle(table: &Table) -> Option<String> {
    let listed = [features::ROW_TRACKING, features::CLUSTERING].into_iter().find(|feature| table.has_feature(feature));
    let has_variant = table.metadata().schema_string().contains(r#"ype":"variant""#);
    unknown_feature(table)
        .or_else(|| listed.map(|feature| format!("the feature {feature}")))
        .or_else(|| has_variant.then(|| "a variant column".into()))
}

/// The marker of every job that has committed to the table.
fn markers(table: &Table) -> Result<Vec<(JobName, Record)>> {
    let mut jobs = marker::jobs(table)?;
    jobs.sort();
    let read = |job| Ok(marker::read(table, &job)?.map(|record| (job, record)));
    jobs.into_iter().map(read).filter_map(Result::transpose).collect()
}

fn ago(length: Duration) -> DateTime<Utc> {
    let time = TimeDelta::from_std(length).ok().and_then(|length| Utc::now().checked_sub_signed(length));
    time.unwrap_or(DateTime::<Utc>::MIN_UTC)
}
