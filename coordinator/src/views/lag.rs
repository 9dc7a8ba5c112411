//! How far a job's tables are behind its source's log.

use chrono::{DateTime, Utc};
use lakeferry_common::protocol::LogReport;

use crate::machine::{Run, Stream};
use crate::presence::Presence;

/// `None` unless the job has ever had the source keep its log, or is about to.
pub fn log_report(run: &Run, presence: &Presence, now: DateTime<Utc>) -> Option<LogReport> {
    let none = Stream::default();
    let stream = run.stream.as_ref().or(run.retention.as_ref().map(|_| &none))?;
    let capture = run.capture();
    let reading = capture.and_then(|(epoch, worker)| presence.reading(worker, epoch));
    let head = stream.head.as_ref().unwrap_or(&stream.mark);
    let pending = || run.tables.iter().filter_map(|it| it.following.as_ref()).filter(|it| it.is_pending());

    let reached = pending().map(|following| following.behind.0).fold(stream.mark.position, Ord::min);
    let end = reading.map_or(head.position, |reading| reading.end.max(head.position));
    // With no one reading, all that is known is that there was nothing older than the last cut.
    let unread = reading.map_or(stream.head.as_ref().filter(|_| !stream.is_done).map(|head| head.time), |it| it.oldest);
    let queued = stream.queue.iter().filter(|_| !stream.is_done).map(|wave| wave.oldest);
    let oldest = pending().map(|following| following.behind.1).chain(queued).chain([unread]).flatten().min();
    let waited = oldest.map(|oldest| run.end.map_or(now, |end| end.at) - oldest).unwrap_or_default();
    Some(LogReport {
        follows: run.spec.log.follow,
        position: stream.recorded.clone(),
        lag_bytes: end.0.saturating_sub(reached.0) * u64::from(stream.head.is_some()),
        lag_seconds: waited.num_milliseconds().max(0) as f64 / 1e3,
        backlog_bytes: head.bytes.saturating_sub(stream.oldest.bytes),
        reader: capture.map(|(_, worker)| worker.to_string()),
        catch_up_asked: stream.asked,
        catch_up_met: stream.met,
        retention: run.retention.clone(),
    })
}
