//! Places in the log, and the transactions around them.

use std::time::{Duration, Instant};

use lakeferry_common::Result;
use lakeferry_common::ids::LogPosition;
use serde::{Deserialize, Serialize};

use super::control::Control;
use crate::wire::{Patience, Statement, malformed};

pub fn show(position: LogPosition) -> String {
    format!("{:X}/{:X}", position.0 >> 32, position.0 as u32)
}

pub fn parse(text: &str) -> Result<LogPosition> {
    let half = |digits| u32::from_str_radix(digits, 16).map(u64::from).map_err(|_| malformed());
    let (high, low) = text.split_once('/').ok_or_else(malformed)?;
    Ok(LogPosition(half(high)? << 32 | half(low)?))
}

/// A position after every transaction that has committed. The log is on disk up to there, so the
/// server can send it at once, and a crash cannot take it back.
pub fn end(control: &mut Control, patience: Patience<'_>) -> Result<LogPosition> {
    #[derive(Deserialize)]
    struct Ends {
        inserted: u64,
        flushed: u64,
    }
    let query = "SELECT pg_current_wal_insert_lsn() - '0/0' AS inserted, pg_current_wal_flush_lsn() - '0/0' AS flushed";
    let ends: Ends = control.row(Statement::json(query).routine(), patience)?;
    let end = before_header(ends.inserted, control.server.page_bytes, control.server.segment_bytes);
    if ends.flushed < end {
        // Only a commit that has written something is flushed at once. Any other is within `wal_writer_delay`.
        let flush = match control.server.may_emit {
            true => "SELECT pg_logical_emit_message(true, 'lakeferry', '')",
            false => "SELECT txid_current()",
        };
        control.write([Statement::new(flush).routine()], patience)?;
    }
    Ok(LogPosition(end))
}

/// When a record ends with its page, the next begins after a header, where reading does not get without it.
fn before_header(position: u64, page_bytes: u64, segment_bytes: u64) -> u64 {
    match (position.checked_rem(segment_bytes), position.checked_rem(page_bytes)) {
        (Some(header @ (36 | 40)), _) | (_, Some(header @ (20 | 24))) => position - header,
        _ => position,
    }
}

/// The low half of a transaction's number, as the log and the catalog have it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Xid(pub u32);

impl Xid {
    pub fn is_before(self, other: Self) -> bool {
        (self.0.wrapping_sub(other.0) as i32) < 0
    }
}

/// Which transactions a query saw. One is in the log a moment before queries see it, or for as long as
/// it waits for a synchronous standby.
#[derive(Default, Deserialize)]
pub struct Visible {
    pub next: u64,
    running: Vec<u64>,
}

impl Visible {
    pub const QUERY: &str = "SELECT txid_snapshot_xmax(now) AS next, ARRAY(SELECT txid_snapshot_xip(now)) AS running
                             FROM txid_current_snapshot() now";

    pub fn now(control: &mut Control, patience: Patience<'_>) -> Result<Self> {
        Ok(control.row(Statement::json(Self::QUERY).routine(), patience)?)
    }

    /// Waits until queries see all of these committed transactions.
    pub fn wait_for(control: &mut Control, xids: &[Xid], patience: Patience<'_>) -> Result<()> {
        let mut wait = Wait::new(patience);
        loop {
            let visible = Self::now(control, patience)?;
            if xids.iter().all(|xid| visible.includes(*xid)) {
                return Ok(());
            }
            wait.pause(|| "a commit that is waiting for a synchronous standby".into())?;
        }
    }

    pub fn includes(&self, xid: Xid) -> bool {
        let number = self.number(xid);
        number < self.next && !self.running.contains(&number)
    }

    /// The whole number of a transaction from about this time.
    pub fn number(&self, xid: Xid) -> u64 {
        self.next.saturating_add_signed((xid.0.wrapping_sub(self.next as u32) as i32).into())
    }
}

/// Waits for the transactions that have written something by now. What they wrote before a table was
/// published is not in the stream, so no copy may begin before they end.
pub fn outlast_writers(control: &mut Control, patience: Patience<'_>) -> Result<()> {
    #[derive(Deserialize)]
    struct Writer {
        xid: String,
        pid: Option<i32>,
    }
    let query = "SELECT transactionid::text AS xid, pid FROM pg_locks
                 WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted";
    let mut running = || control.rows::<Writer>(Statement::json(query).routine(), patience);
    let mut writers = running()?;
    let mut wait = Wait::new(patience);
    while let Some(Writer { xid, pid }) = writers.first() {
        wait.pause(|| match pid {
            Some(pid) => format!("transaction {xid} of server process {pid} to end"),
            None => format!("prepared transaction {xid} to be committed or rolled back"),
        })?;
        let still = running()?;
        writers.retain(|writer| still.iter().any(|other| other.xid == writer.xid));
    }
    Ok(())
}

/// Paces a poll, and says what it is for once that takes long.
pub struct Wait<'a> {
    patience: Patience<'a>,
    start: Instant,
    tell_after: Duration,
}

impl<'a> Wait<'a> {
    pub fn new(patience: Patience<'a>) -> Self {
        Self { patience, start: Instant::now(), tell_after: Duration::from_secs(3) }
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn pause(&mut self, awaited: impl FnOnce() -> String) -> Result<()> {
        if self.elapsed() > self.tell_after {
            tracing::warn!("waiting for {}", awaited());
            self.tell_after += Duration::from_secs(60);
        }
        std::thread::sleep((self.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(100)));
        self.patience.check()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_reads_back_as_shown() {
        assert_eq!(parse("1A/B3").map(show).unwrap(), "1A/B3");
        assert!(["", "1", "1/", "G/1", "100000000/0"].iter().all(|text| parse(text).is_err()));
    }

    #[test]
    fn the_end_is_never_just_after_a_header() {
        let end = |position| before_header(position, 8192, 1 << 24);
        assert_eq!([8192 + 24, 8192 + 40, (1 << 24) + 40, 8192 + 32].map(end), [8192, 8192 + 40, 1 << 24, 8192 + 32]);
    }

    #[test]
    fn visibility_holds_across_a_wraparound() {
        let visible = Visible { next: (1 << 32) + 5, running: vec![(1 << 32) - 2] };
        let seen = [u32::MAX - 1, u32::MAX, 4, 5].map(|xid| visible.includes(Xid(xid)));
        assert_eq!(seen, [false, true, true, false]);
    }
}
