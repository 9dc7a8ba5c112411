//! A replication slot: what it keeps, and who has it.

use std::time::Duration;

use lakeferry_common::ids::{LogPosition, RunId};
use lakeferry_common::log::Retention;
use lakeferry_common::{Error, Result};
use lakeferry_sql::Dialect;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::control::Control;
use super::names::Names;
use super::position::Wait;
use super::sender::run_tag;
use super::server::Server;
use crate::hold::BackendId;
use crate::wire::{Patience, Statement};

/// How long the session of a process that was just killed may take to go.
const TIME_TO_GO: Duration = Duration::from_secs(2);
const TIME_TO_BE_ENDED: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
pub struct Slot {
    pub active: bool,
    /// The server will never again send what committed before this.
    pub confirmed: Option<LogPosition>,
    pub is_lost: bool,
    plugin: Option<String>,
    database: Option<String>,
    is_two_phase: bool,
    retained_bytes: Option<i64>,
    /// How much more log may be written before the slot is lost, and out of how much.
    safe_bytes: Option<i64>,
    most_bytes: Option<i64>,
    idle_timeout: Option<String>,
}

impl Slot {
    /// Columns that older versions lack are read from the row's JSON.
    pub fn query(name: &str) -> Statement {
        let query = "SELECT active, confirmed_flush_lsn - '0/0' AS confirmed, plugin, database,
               (restart_lsn IS NULL OR more->>'wal_status' = 'lost' OR more->>'invalidation_reason' <> '') IS TRUE
                 AS is_lost,
               (more->>'two_phase')::bool IS TRUE AS is_two_phase, more->'safe_wal_size' AS safe_bytes,
               CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_lsn() - restart_lsn END AS retained_bytes,
               pg_size_bytes(current_setting('max_slot_wal_keep_size', true)) AS most_bytes,
               nullif(current_setting('idle_replication_slot_timeout', true), '0') AS idle_timeout
             FROM pg_replication_slots slot, to_jsonb(slot) more WHERE slot_name = $1::text";
        Statement::json(query).bind(name).routine()
    }

    pub fn find(control: &mut Control, name: &str, patience: Patience<'_>) -> Result<Option<Self>> {
        Ok(control.rows(Self::query(name), patience)?.pop())
    }

    /// Why the user's slot will not do.
    pub fn problem(slot: Option<&Self>, name: &str, server: &Server) -> Option<String> {
        let literal = Dialect::Postgres.literal(name);
        let create = format!("SELECT pg_create_logical_replication_slot({literal}, 'pgoutput');");
        let Some(slot) = slot else {
            return Some(format!("there is no slot \"{name}\": in this database, run {create}"));
        };
        let fault = if slot.plugin.as_deref() != Some("pgoutput") {
            "does not use the pgoutput plugin"
        } else if slot.database.as_ref() != Some(&server.database) {
            "belongs to another database"
        } else if slot.is_two_phase {
            "sends transactions that are only prepared"
        } else if slot.is_lost {
            "has been invalidated"
        } else {
            return None;
        };
        Some(format!(
            "the slot \"{name}\" {fault}: name another, or in this database, run SELECT \
             pg_drop_replication_slot({literal}); {create}"
        ))
    }

    pub fn retention(slot: Option<&Self>, names: &Names) -> Retention {
        Retention {
            slot: Some(names.slot.clone()),
            publication: Some(names.publication.clone()),
            owns_slot: names.owns_slot,
            retained_bytes: slot.and_then(|slot| slot.retained_bytes?.try_into().ok()).unwrap_or(0),
            warning: slot.and_then(|slot| slot.warning(&names.slot)),
        }
    }

    fn warning(&self, name: &str) -> Option<String> {
        let loss = format!("the server gives up the slot \"{name}\", and every table is copied again");
        match (self.safe_bytes.zip(self.most_bytes), &self.idle_timeout) {
            (Some((safe, most)), _) if safe < most / 4 => {
                Some(format!("after {} MiB more of log {loss}: raise max_slot_wal_keep_size", safe.max(0) >> 20))
            }
            (_, Some(timeout)) => Some(format!(
                "after {timeout} without a run {loss}: run more often, or raise idle_replication_slot_timeout"
            )),
            _ => None,
        }
    }
}

/// A session that has the job's slot or its lock.
#[derive(Deserialize)]
pub struct Holder {
    pub pid: BackendId,
    application: String,
    /// It stopped before it began to stream, after which the server times it out by itself.
    is_stalled: bool,
}

pub fn holders(control: &mut Control, names: &Names, patience: Patience<'_>) -> Result<Vec<Holder>> {
    let query = Statement::json(
        "SELECT pid, coalesce(application_name, '') AS application,
           (application_name LIKE '% (lakeferry %)' AND state = 'idle' AND state_change < now() - interval '10s'
            AND pid NOT IN (SELECT active_pid FROM pg_replication_slots WHERE active)) IS TRUE AS is_stalled
         FROM (SELECT active_pid FROM pg_replication_slots WHERE slot_name = $1::text AND active
               UNION SELECT pid FROM pg_locks
               WHERE locktype = 'advisory' AND objsubid = 1 AND classid::int8 << 32 | objid::int8 = $2 AND granted
                 AND database = $3) holder (pid)
         LEFT JOIN pg_stat_get_activity(NULL) USING (pid)",
    );
    let query = query.bind(&names.slot).bind(names.lock).bind(control.server.database_oid.0);
    Ok(control.rows(query.routine(), patience)?)
}

pub fn terminate(control: &mut Control, backend: BackendId, patience: Patience<'_>) -> Result<()> {
    control.row::<IgnoredAny>(Statement::json("SELECT pg_terminate_backend($1)").bind(backend.0), patience)?;
    Ok(())
}

/// Returns once no session but `own` has the slot. Fails if that is a live reader of another run.
pub fn evict(
    control: &mut Control,
    names: &Names,
    run: RunId,
    own: Option<BackendId>,
    patience: Patience<'_>,
) -> Result<()> {
    let mut wait = Wait::new(patience);
    while let Some(holder) = holders(control, names, patience)?.into_iter().find(|holder| Some(holder.pid) != own) {
        let (slot, pid) = (&names.slot, holder.pid.0);
        if holder.is_stalled || holder.application.ends_with(&run_tag(run)) {
            if wait.elapsed() > TIME_TO_BE_ENDED {
                return Err(Error::passing(format!("server process {pid} has not let go of the slot \"{slot}\"")));
            }
            terminate(control, holder.pid, patience)?;
        } else if wait.elapsed() > TIME_TO_GO {
            return Err(Error::failed(format!(
                "another run is reading the slot \"{slot}\" (server process {pid}), and runs may not overlap: stop it, \
                 or wait for it to end"
            )));
        }
        wait.pause(|| format!("server process {pid} to let go of the slot \"{slot}\""))?;
    }
    Ok(())
}

pub fn remove(control: &mut Control, name: &str, patience: Patience<'_>) -> Result<()> {
    let remove = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1::text";
    Ok(control.write([Statement::new(remove).bind(name)], patience)?)
}
