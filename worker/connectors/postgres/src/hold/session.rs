//! A connection inside a snapshot's transaction.

use lakeferry_common::ids::Digest;
use lakeferry_common::source::SnapshotToken;
use lakeferry_common::{Error, ErrorKind, Result};
use lakeferry_sql::Dialect;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::watch::READER_TAG;
use crate::wire::{Connection, Endpoint, Fault, Patience, Reply, Statement};

const OLDEST_VERSION: u32 = 12;

/// Set for the transaction only, so a pooled session keeps none of them. Those that the server's
/// version lacks are passed over.
const PINNED: &[(&str, &str)] = &[
    // The text form of values.
    ("bytea_output", "hex"),
    ("DateStyle", "ISO, YMD"),
    ("extra_float_digits", "3"),
    ("IntervalStyle", "postgres"),
    ("quote_all_identifiers", "off"),
    ("standard_conforming_strings", "on"),
    // The same as UTC, but built in, so it needs no time zone files on the server.
    ("TimeZone", "GMT"),
    // Rows hidden by a policy are an error, and `= NULL` in a filter means what it does elsewhere.
    ("row_security", "off"),
    ("transform_null_equals", "off"),
    // One process for each scan, which reads only its own pages, in order.
    ("enable_tidscan", "on"),
    ("jit", "off"),
    ("max_parallel_workers_per_gather", "0"),
    ("synchronize_seqscans", "off"),
    // We never queue for long, and the server ends the sessions of a worker that has stalled.
    ("idle_in_transaction_session_timeout", "60s"),
    ("lock_timeout", "200ms"),
    ("tcp_user_timeout", "120s"),
    ("transaction_timeout", "0"),
];

/// A server process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(transparent)]
pub struct BackendId(pub i32);

#[derive(Clone, Copy)]
pub enum Role {
    /// Keeps the snapshot alive, and exports it.
    Holder,
    /// Reads tables, and may be ended for keeping the application waiting.
    Reader,
}

/// What a session learns as it begins.
#[derive(Clone, Deserialize)]
pub struct Facts {
    pub backend: BackendId,
    /// The major version.
    pub version: u32,
    pub role: String,
    /// The digits after the point in `money`, which depend on the database's `lc_monetary`.
    pub money_scale: u8,
    /// Transactions before `xmin` had ended at the snapshot; those from `xmax` on had not begun.
    pub xmin: u64,
    pub xmax: u64,
    /// Someone else was writing, or had a transaction open in this database.
    pub is_unsettled: bool,
    snapshot: String,
    server_start: String,
    exported: Option<String>,
}

impl Facts {
    /// The server reuses export ids after a restart, so a token also says which snapshot it means.
    pub fn token(&self) -> Option<SnapshotToken> {
        self.exported.as_ref().map(|id| SnapshotToken(format!("{id}/{}", self.fingerprint())))
    }

    fn fingerprint(&self) -> String {
        Digest::of(&[&self.server_start, &self.snapshot]).0.to_string()
    }
}

pub struct Session {
    connection: Connection,
    pub facts: Facts,
    /// The last call was rolled back, so no lock is held.
    is_clean: bool,
}

impl Session {
    /// Holds the snapshot that the server has exported under this id, or else a new one.
    pub fn holding(mut connection: Connection, exported: Option<&str>, patience: Patience<'_>) -> Result<Self, Fault> {
        let facts = begin(&mut connection, Role::Holder, exported, patience)?;
        Ok(Self { connection, facts, is_clean: true })
    }

    /// Leaves the snapshot.
    pub fn end(mut self, patience: Patience<'_>) -> Result<Connection, Fault> {
        self.connection.run(&[Statement::new("ROLLBACK").routine()], patience, |_, _| Ok(()))?;
        Ok(self.connection)
    }

    /// Enters the snapshot by the first token that is still alive.
    pub fn importing(
        mut connection: Connection,
        role: Role,
        tokens: &[SnapshotToken],
        patience: Patience<'_>,
    ) -> Result<Self, Fault> {
        for (id, fingerprint) in tokens.iter().filter_map(|token| token.0.split_once('/')) {
            match begin(&mut connection, role, Some(id), patience) {
                Ok(facts) if facts.fingerprint() == fingerprint => {
                    return Ok(Self { connection, facts, is_clean: true });
                }
                Err(fault) if !fault.is_unknown_snapshot() => return Err(fault),
                _ => connection.run(&[Statement::new("ROLLBACK")], patience, |_, _| Ok(()))?,
            }
        }
        Err(Error::new(ErrorKind::SnapshotLost, "no session there holds the snapshot any more").into())
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.connection.endpoint()
    }

    pub fn is_usable(&self) -> bool {
        self.is_clean && self.connection.is_usable()
    }

    /// Runs the statements and releases their locks, in one round trip.
    pub fn call(
        &mut self,
        mut statements: Vec<Statement>,
        patience: Patience<'_>,
        on_reply: impl FnMut(usize, Reply<'_>) -> Result<()>,
    ) -> Result<(), Fault> {
        let release = Statement::new("ROLLBACK TO lakeferry").routine();
        statements.push(release.clone());
        let outcome = self.connection.run(&statements, patience, on_reply);
        self.is_clean = outcome.is_ok() || self.connection.run(&[release], Patience::brief(), |_, _| Ok(())).is_ok();
        outcome
    }

    /// The rows of a statement made by [`Statement::json`].
    pub fn query<T: DeserializeOwned>(
        &mut self,
        statement: Statement,
        patience: Patience<'_>,
    ) -> Result<Vec<T>, Fault> {
        let mut rows = Vec::new();
        self.call(vec![statement], patience, |_, reply| reply.json::<T>().map(|row| rows.extend(row)))?;
        Ok(rows)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Transaction,
    Session,
}

/// A query that makes the usual settings, and `others` beside or instead of them.
pub fn pin_settings(scope: Scope, others: &[(&str, &str)]) -> String {
    let literal = |text| Dialect::Postgres.literal(text);
    let usual = PINNED.iter().filter(|(name, _)| others.iter().all(|(other, _)| other != name));
    let pinned: Vec<_> =
        usual.chain(others).map(|(name, value)| format!("({}, {})", literal(name), literal(value))).collect();
    // Where the server can tell that a killed client is gone, it stops that client's scan.
    format!(
        "SELECT pg_catalog.set_config(name, value, {})
         FROM (VALUES {}, ('client_connection_check_interval', CASE WHEN version() ~ 'linux' THEN '1s' ELSE '0' END))
           pinned (name, value)
         WHERE pg_catalog.current_setting(name, true) IS NOT NULL",
        scope == Scope::Transaction,
        pinned.join(", ")
    )
}

pub fn check_version(version: u32) -> Result<()> {
    if version < OLDEST_VERSION {
        let message = format!("the server is version {version}, and Lakeferry needs {OLDEST_VERSION} or later");
        return Err(Error::failed(message));
    }
    Ok(())
}

fn begin(
    connection: &mut Connection,
    role: Role,
    import: Option<&str>,
    patience: Patience<'_>,
) -> Result<Facts, Fault> {
    let literal = |text| Dialect::Postgres.literal(text);
    let by_role = match role {
        Role::Holder => "pg_export_snapshot() AS exported".into(),
        Role::Reader => format!("pg_try_advisory_xact_lock_shared({READER_TAG})"),
    };
    let mut statements = vec![
        Statement::new("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"),
        Statement::new("SET LOCAL statement_timeout = 0"),
        Statement::new("SET LOCAL search_path = ''"),
    ];
    statements.extend(import.map(|id| Statement::new(format!("SET TRANSACTION SNAPSHOT {}", literal(id)))));
    statements.push(Statement::new(pin_settings(Scope::Transaction, &[])));
    let facts_index = statements.len();
    statements.push(Statement::json(&format!(
        "SELECT pg_backend_pid() AS backend, current_setting('server_version_num')::int / 10000 AS version,
           current_user AS role, scale(0::money::numeric) AS money_scale, pg_postmaster_start_time() AS server_start,
           snapshot::text, txid_snapshot_xmin(snapshot) AS xmin, txid_snapshot_xmax(snapshot) AS xmax, {by_role},
           age((txid_snapshot_xmin(snapshot) % 4294967296)::text::xid) > 0 OR EXISTS (
             SELECT FROM pg_locks JOIN pg_stat_get_activity(NULL) other USING (pid)
             WHERE locktype = 'virtualxid' AND pid <> pg_backend_pid() AND other.usesysid IS NOT NULL
               AND other.datid = (SELECT oid FROM pg_database WHERE datname = current_database())) AS is_unsettled
         FROM txid_current_snapshot() snapshot"
    )));
    statements.push(Statement::new("SAVEPOINT lakeferry"));
    let facts: Facts = connection.fetch(&statements, facts_index, patience)?;
    check_version(facts.version)?;
    Ok(facts)
}
