//! Picks a server from those that a location lists.

use lakeferry_common::{Cancel, Error, ErrorKind, Result};
use serde::Deserialize;

use super::connection::Connection;
use super::fault::Fault;
use super::patience::Patience;
use super::statement::Statement;
use super::stream::Endpoint;
use crate::location::{Server, Settings, WantedSession};

/// Tries each address in turn until `prepare` accepts a connection to it.
/// As in libpq, a server that refuses the login ends the search.
pub fn connect_to_any<T>(
    settings: &Settings,
    cancel: &Cancel,
    mut prepare: impl FnMut(Connection, Patience<'_>) -> Result<T, Fault>,
) -> Result<T> {
    let passes = match settings.wanted_session {
        WantedSession::PreferStandby => vec![WantedSession::Standby, WantedSession::Any],
        wanted => vec![wanted],
    };
    let mut failures = Vec::new();
    for wanted in passes {
        failures.clear();
        for server in &settings.servers {
            let patience = Patience::until(cancel).at_most(settings.connect_timeout);
            let endpoints = Endpoint::resolve(server, patience).unwrap_or_else(|error| {
                failures.push(connecting(error, server));
                Vec::new()
            });
            for endpoint in endpoints {
                let attempt = connect_to(settings, &endpoint, cancel, |mut connection, patience| {
                    check_session(&mut connection, wanted, patience)?;
                    prepare(connection, patience)
                });
                match attempt.map_err(Error::from) {
                    Err(error) if matches!(error.kind, ErrorKind::Passing | ErrorKind::SnapshotLost) => {
                        failures.push(error)
                    }
                    outcome => return outcome,
                }
            }
            cancel.check()?;
        }
    }
    failures.dedup();
    let is_lost = failures.iter().any(|error| error.kind == ErrorKind::SnapshotLost);
    let messages: Vec<_> = failures.into_iter().map(|error| error.message).collect();
    Err(Error::new(if is_lost { ErrorKind::SnapshotLost } else { ErrorKind::Passing }, messages.join("; ")))
}

/// Connects and runs `prepare`, both within `connect_timeout`.
pub fn connect_to<T>(
    settings: &Settings,
    endpoint: &Endpoint,
    cancel: &Cancel,
    prepare: impl FnOnce(Connection, Patience<'_>) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let patience = Patience::until(cancel).at_most(settings.connect_timeout);
    let prepared = Connection::open(settings, endpoint, patience).and_then(|connection| prepare(connection, patience));
    prepared.map_err(|fault| fault.map(|error| connecting(error, &endpoint.server)))
}

fn connecting(error: Error, server: &Server) -> Error {
    error.context(format_args!("cannot connect to PostgreSQL at {server}"))
}

fn check_session(connection: &mut Connection, wanted: WantedSession, patience: Patience<'_>) -> Result<(), Fault> {
    #[derive(Deserialize)]
    struct Session {
        standby: bool,
        read_only: bool,
    }
    let mut session = || {
        let query =
            "SELECT pg_is_in_recovery() AS standby, current_setting('transaction_read_only')::bool AS read_only";
        connection.fetch::<Session>(&[Statement::json(query)], 0, patience)
    };
    let suits = match wanted {
        WantedSession::Any | WantedSession::PreferStandby => true,
        WantedSession::ReadWrite => !session()?.read_only,
        WantedSession::ReadOnly => session()?.read_only,
        WantedSession::Primary => !session()?.standby,
        WantedSession::Standby => session()?.standby,
    };
    // A failover may yet change that.
    if suits { Ok(()) } else { Err(Error::passing("it is not what target_session_attrs asks for").into()) }
}
