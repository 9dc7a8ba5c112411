//! A replication session, before it streams.

use lakeferry_common::ids::{LogPosition, RunId};
use lakeferry_common::{Cancel, Error, Result};
use lakeferry_sql::Dialect;

use super::control::Control;
use super::names::Names;
use super::position;
use crate::hold::{BackendId, Scope, pin_settings};
use crate::table::quoted;
use crate::wire::{Connection, Fault, Feed, POOLER_ADVICE, Patience, connect_to, malformed};

const SETTINGS: &[(&str, &str)] = &[
    ("search_path", ""),
    // Making a slot waits for old transactions, and a slow target leaves the socket full.
    ("lock_timeout", "0"),
    ("statement_timeout", "0"),
    ("tcp_user_timeout", "0"),
    // We reply each second whatever else we do, so this frees the slot of a process that is paused or cut off.
    ("wal_sender_timeout", "10s"),
];
const MOST_BYTES_OF_APPLICATION: usize = 32;

pub struct Sender {
    connection: Connection,
    pub backend: BackendId,
    pub system: String,
    pub timeline: u32,
    pub flushed: LogPosition,
}

/// Ends the `application_name` of a run's replication sessions.
pub fn run_tag(run: RunId) -> String {
    format!(" (lakeferry {run})")
}

impl Sender {
    pub fn connect(control: &Control, run: RunId, cancel: &Cancel) -> Result<Self> {
        let mut settings = control.settings()?;
        let application = settings.application_name.chars().filter(char::is_ascii).take(MOST_BYTES_OF_APPLICATION);
        settings.application_name = application.collect::<String>() + &run_tag(run);
        settings.is_replication = true;
        connect_to(&settings, &control.endpoint, cancel, Self::identify).map_err(|fault| {
            match fault.is_too_many_connections() {
                true => Error::passing(control.server.too_few_senders(1)),
                false => fault.error,
            }
        })
    }

    fn identify(mut connection: Connection, patience: Patience<'_>) -> Result<Self, Fault> {
        let identity = connection.command("IDENTIFY_SYSTEM", patience).map_err(|fault| match fault.is("42601") {
            true => Error::failed(format!("the session does not take replication commands: {POOLER_ADVICE}")).into(),
            false => fault,
        });
        let [system, timeline, flushed] = first_values(identity?)?;
        // Older servers take only one statement at a time here.
        connection.command(&pin_settings(Scope::Session, SETTINGS), patience)?;
        let [backend] = first_values(connection.command("SELECT pg_backend_pid()", patience)?)?;
        Ok(Self {
            connection,
            backend: BackendId(backend.parse().map_err(|_| malformed())?),
            system,
            timeline: timeline.parse().map_err(|_| malformed())?,
            flushed: position::parse(&flushed)?,
        })
    }

    /// The lock lasts as long as the session.
    pub fn try_lock(&mut self, key: u64, patience: Patience<'_>) -> Result<bool> {
        let [is_locked] =
            first_values(self.connection.command(&format!("SELECT pg_try_advisory_lock({key})"), patience)?)?;
        Ok(is_locked == "t")
    }

    /// The text of the history file of the server's timeline.
    pub fn history(&mut self, patience: Patience<'_>) -> Result<String> {
        let command = format!("TIMELINE_HISTORY {}", self.timeline);
        let [_file, history] = first_values(self.connection.command(&command, patience)?)?;
        Ok(history)
    }

    /// Gives the position from which the slot has every transaction.
    pub fn create_slot(&mut self, name: &str, patience: Patience<'_>) -> Result<LogPosition, Fault> {
        Ok(self.create(name, "LOGICAL pgoutput NOEXPORT_SNAPSHOT", patience)?.0)
    }

    /// Also gives the id of a snapshot at that position, which lasts until the next command.
    pub fn create_temporary_slot(
        &mut self,
        name: &str,
        patience: Patience<'_>,
    ) -> Result<(LogPosition, String), Fault> {
        self.create(name, "TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT", patience)
    }

    fn create(&mut self, name: &str, kind: &str, patience: Patience<'_>) -> Result<(LogPosition, String), Fault> {
        let command = format!("CREATE_REPLICATION_SLOT {} {kind}", quoted(name));
        let [_name, start, snapshot] = first_values(self.connection.command(&command, patience)?)?;
        Ok((position::parse(&start)?, snapshot))
    }

    pub fn drop_slot(&mut self, name: &str, patience: Patience<'_>) -> Result<()> {
        self.connection.command(&format!("DROP_REPLICATION_SLOT {}", quoted(name)), patience)?;
        Ok(())
    }

    /// Values then come in `encoding`.
    pub fn stream(mut self, names: &Names, from: LogPosition, encoding: &str, patience: Patience<'_>) -> Result<Feed> {
        if encoding != "UTF8" {
            self.connection
                .command(&format!("SET client_encoding = {}", Dialect::Postgres.literal(encoding)), patience)?;
        }
        // Replication commands have no E strings, and take a backslash as it is.
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names '{}')",
            quoted(&names.slot),
            position::show(from),
            quoted(&names.publication).replace('\'', "''")
        );
        Ok(Feed::start(self.connection, &command, patience)?)
    }
}

fn first_values<const N: usize>(rows: Vec<Vec<String>>) -> Result<[String; N]> {
    rows.first().and_then(|row| row.first_chunk()).cloned().ok_or_else(malformed)
}
