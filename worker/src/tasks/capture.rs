//! Reads the source's log, and seals one cut after another until its lease ends.

use lakeferry_common::ids::Probe;
use lakeferry_common::log::{LogOptions, LogReader, Resume};
use lakeferry_common::protocol::{CaptureOrder, Cut, Outcome, Request};
use lakeferry_common::{Error, ErrorKind, Result};

use super::TaskContext;
use crate::changes::backlog::Manifest;
use crate::changes::capture::Cutter;
use crate::changes::{log_of, log_options};
use crate::stage::Keeper;

pub fn run(task: &TaskContext, order: &CaptureOrder) -> Result<Outcome> {
    let (source, options) = (task.source()?, log_options(&task.job, task.run.id, &task.worker.budget));
    let (log, keeper) = (log_of(&*source)?, Keeper { task, address: order.keeper.as_deref() });
    let mut cutter = Cutter::new(task, order, keeper.head()?);
    let starts_afresh = order.resync.as_ref().is_some_and(Vec::is_empty);
    let bookmark = cutter.bookmark().filter(|_| !starts_afresh).cloned();
    let resume = bookmark.map(|bookmark| Resume { bookmark, tables: cutter.tables.followed() });
    let mut reader = log.open(&options, resume, &task.cancel)?;

    let retain = |retention| task.propose(&Request::Retain { epoch: task.epoch, retention });
    let ended = retain(Some(reader.retention())).and_then(|()| cut(task, &keeper, &mut cutter, &mut *reader));
    let mut retention = Some(reader.retention());
    drop(reader);
    // A job that could not even start must not leave the source keeping its log.
    let has_failed = ended.as_ref().err().is_none_or(|it| matches!(it.kind, ErrorKind::Usage | ErrorKind::Failed));
    if cutter.bookmark().is_none() && has_failed {
        match log.release(&options, &task.cancel) {
            Ok(_) => retention = retain(None).map(|()| None)?,
            Err(error) => tracing::debug!("cannot let go of the log: {error}"),
        }
    }
    let cut = Cut { answers: Probe::default(), ..cutter.sealed(ended?, retention) };
    task.propose(&Request::Seal { epoch: task.epoch, cut: Box::new(cut) })?;
    Err(Error::cancelled())
}

/// The source is told to free a cut only once its manifest is stored.
///
/// Returns only if no table can be followed. That cut is not stored, so a slip in the job's options
/// costs it nothing.
fn cut(
    task: &TaskContext,
    keeper: &Keeper<'_>,
    cutter: &mut Cutter<'_>,
    reader: &mut dyn LogReader,
) -> Result<Manifest> {
    loop {
        cutter.pace.take_up_probe(reader)?;
        let bookmark = reader.read(cutter, &task.cancel)?;
        if !cutter.has_news(&bookmark) {
            continue;
        }
        let (manifest, roster) = cutter.end_cut(bookmark)?;
        if cutter.is_in_vain() {
            return Ok(manifest);
        }
        fail::fail_point!("cut-staged");
        task.cancel.check()?;
        keeper.seal(&manifest, roster)?;
        fail::fail_point!("cut-recorded");
        let released = reader.release(manifest.mark.position);
        fail::fail_point!("cut-released");
        let cut = cutter.sealed(manifest, Some(reader.retention()));
        tracing::debug!("cut {} at {} has {} changes", cut.mark.cut, cut.mark.shown, cut.rows);
        task.propose(&Request::Seal { epoch: task.epoch, cut: Box::new(cut) })?;
        released?;
    }
}

/// For `drop`. A capture whose lease has just ended may take a moment to let go.
pub fn release(task: &TaskContext) -> Result<Outcome> {
    let (source, options) = (task.source()?, log_options(&task.job, task.run.id, &task.worker.budget));
    // The job may have made its own before it was given these.
    let options = LogOptions { slot: None, publication: None, ..options };
    let released = source.log().map_or(Ok(false), |log| log.release(&options, &task.cancel));
    released.map(|found| Outcome::Released { found }).map_err(|error| error.context("letting go of the source's log"))
}
