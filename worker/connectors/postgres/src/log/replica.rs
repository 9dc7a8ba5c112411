//! A standby that serves the snapshots of its primary.

use std::time::{Duration, Instant};

use lakeferry_common::ids::LogPosition;
use lakeferry_common::source::SourceConfig;
use lakeferry_common::{Cancel, Error, Result};
use serde::Deserialize;

use super::control::Control;
use super::position::{self, Wait};
use crate::hold::Hold;
use crate::wire::{Connection, Patience, Reply, Statement, malformed};

/// Replay that stands still for so long is paused or delayed, and not in the middle of a commit.
const STANDSTILL: Duration = Duration::from_secs(2);

pub struct Replica {
    config: SourceConfig,
    control: Control,
}

#[derive(Deserialize)]
struct Replay {
    /// `None` once the server has been promoted.
    replayed: Option<LogPosition>,
    received: Option<LogPosition>,
}

/// Gives a row while replay waits between two records, to a role with `pg_read_all_stats`.
const AT_REST: &str = "SELECT FROM pg_stat_get_activity(NULL) WHERE backend_type = 'startup' AND wait_event IN (
                         'RecoveryApplyDelay', 'RecoveryPause', 'RecoveryRetrieveRetryInterval', 'RecoveryWalAll',
                         'RecoveryWalStream')";

impl Replay {
    fn query() -> Statement {
        let query = "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() - '0/0' END AS replayed,
                       pg_last_wal_receive_lsn() - '0/0' AS received";
        Statement::json(query).routine()
    }

    fn position(&self) -> Result<LogPosition> {
        self.replayed.ok_or_else(|| unfit("is not a standby"))
    }
}

impl Replica {
    /// The source's, with its replica in place of the primary.
    pub fn config(source: &SourceConfig) -> Option<SourceConfig> {
        Some(SourceConfig { location: source.replica.clone()?, replica: None, ..source.clone() })
    }

    /// The source's replica, if it has one, once that has all that the primary has now.
    pub fn caught_up(source: &SourceConfig, cancel: &Cancel) -> Result<Option<Self>> {
        if source.replica.is_none() {
            return Ok(None);
        }
        let mut primary = Control::connect(&source.location, cancel)?;
        let mut replica = Self::connect(source, &mut primary, cancel)?;
        replica.iter_mut().try_for_each(|replica| replica.catch_up(&mut primary, Patience::until(cancel)))?;
        Ok(replica)
    }

    pub(super) fn connect(source: &SourceConfig, primary: &mut Control, cancel: &Cancel) -> Result<Option<Self>> {
        let Some(config) = Self::config(source) else { return Ok(None) };
        let patience = Patience::until(cancel);
        let mut control = Control::connect(&config.location, cancel)?;
        if primary.server.is_standby {
            return Err(Error::failed("with --snapshot-source, the source itself must be the primary"));
        }
        if !control.server.is_standby {
            return Err(unfit("is not a standby"));
        }
        if system(&mut control, patience)?.zip(system(primary, patience)?).is_some_and(|(one, other)| one != other) {
            return Err(unfit("is a standby of another server"));
        }
        if control.server.database_oid != primary.server.database_oid {
            return Err(unfit("names another database"));
        }
        Ok(Some(Self { config, control }))
    }

    pub(super) fn catch_up(&mut self, primary: &mut Control, patience: Patience<'_>) -> Result<()> {
        let end = position::end(primary, patience)?;
        let mut wait = Wait::new(patience);
        loop {
            let replayed = self.control.row::<Replay>(Replay::query(), patience)?.position()?;
            if replayed >= end {
                return Ok(());
            }
            wait.pause(|| format!("the replica to replay {} more bytes of log", end.0 - replayed.0))?;
        }
    }

    pub fn hold(self, cancel: &Cancel) -> Result<Hold> {
        Hold::take_at(&self.config, &self.control.endpoint, None, cancel)
    }

    pub(super) fn hold_exactly(mut self, cancel: &Cancel) -> Result<(Hold, LogPosition)> {
        #[derive(Deserialize)]
        struct Exported {
            id: String,
        }
        let patience = Patience::until(cancel);
        let mut connection = self.control.take_connection(patience)?;
        let mut wait = Wait::new(patience);
        let position = loop {
            match begin_between_commits(&mut connection, patience)? {
                Some(position) => break position,
                None => wait.pause(|| {
                    "a pause in the replica's replay: if it is delayed on purpose, the role needs pg_read_all_stats"
                        .into()
                })?,
            }
        };
        let exported: Exported =
            connection.fetch(&[Statement::json("SELECT pg_export_snapshot() AS id")], 0, patience)?;
        Ok((Hold::take_at(&self.config, &self.control.endpoint, Some(&exported.id), cancel)?, position))
    }
}

/// Begins a transaction, and gives the position of its snapshot or else ends it.
///
/// A commit is visible a moment before the replayed position passes it. So it is not enough that the
/// position is the same before and after: in between, replay must be seen at rest, or with no further record.
fn begin_between_commits(connection: &mut Connection, patience: Patience<'_>) -> Result<Option<LogPosition>> {
    let routine = |sql| Statement::new(sql).routine();
    let begin = routine("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
    let look = [routine(AT_REST), Replay::query()];
    let mut statements = [&[begin.clone(), Replay::query(), routine("COMMIT"), begin][..], &look].concat();
    let (start, mut readings) = (Instant::now(), Vec::<Replay>::new());
    loop {
        let mut was_at_rest = false;
        connection.run(&statements, patience, |index, reply| {
            if statements[index].sql != AT_REST {
                return reply.json::<Replay>().map(|row| readings.extend(row));
            }
            was_at_rest |= matches!(reply, Reply::Row(_));
            Ok(())
        })?;
        let [before, .., after] = &readings[..] else { return Err(malformed()) };
        let position = before.position()?;
        if after.replayed != Some(position) {
            break;
        }
        if was_at_rest || after.received == Some(position) || start.elapsed() > STANDSTILL {
            return Ok(Some(position));
        }
        std::thread::sleep(Duration::from_millis(1).max(start.elapsed() / 4));
        statements = look.to_vec();
    }
    connection.run(&[routine("ROLLBACK")], patience, |_, _| Ok(()))?;
    Ok(None)
}

/// `None` if the role may not know.
fn system(control: &mut Control, patience: Patience<'_>) -> Result<Option<serde_json::Value>> {
    match control.row(Statement::json("SELECT system_identifier::text FROM pg_control_system()"), patience) {
        Err(fault) if fault.is_permission_denied() => Ok(None),
        system => Ok(Some(system?)),
    }
}

fn unfit(how: &str) -> Error {
    Error::failed(format!("the snapshot source {how}: give a physical replica of the source, with the same database"))
}
