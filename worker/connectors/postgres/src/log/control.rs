//! An ordinary session beside the replication stream. Between calls it has no transaction and no settings.

use lakeferry_common::source::Resolve;
use lakeferry_common::{Cancel, ErrorKind, Result};
use serde::de::DeserializeOwned;

use super::server::Server;
use crate::hold::{Scope, Session, check_version, pin_settings};
use crate::location::{Settings, settings};
use crate::wire::{Connection, Endpoint, Fault, Patience, Reply, Statement, connect_to_any, malformed};

const SETTINGS: &[(&str, &str)] = &[
    ("search_path", ""),
    ("statement_timeout", "0"),
    ("synchronous_commit", "local"),
    // A server that lacks it would say so in its log at every call.
    ("tcp_user_timeout", "0"),
];

pub struct Control {
    /// As it was on connecting.
    pub server: Server,
    pub endpoint: Endpoint,
    location: Resolve,
    connection: Option<Connection>,
}

impl Control {
    pub fn connect(location: &Resolve, cancel: &Cancel) -> Result<Self> {
        connect_to_any(&settings(&location()?)?, cancel, |mut connection, patience| {
            let server: Server = connection.fetch(&in_transaction("READ ONLY", vec![Server::query()]), 2, patience)?;
            check_version(server.version)?;
            let endpoint = connection.endpoint().clone();
            Ok(Self { server, endpoint, location: location.clone(), connection: Some(connection) })
        })
    }

    pub fn settings(&self) -> Result<Settings> {
        settings(&(self.location)()?)
    }

    /// Runs the statements in one round trip. Each sees what had committed when it began.
    pub fn read(
        &mut self,
        statements: Vec<Statement>,
        patience: Patience<'_>,
        on_reply: impl FnMut(usize, Reply<'_>) -> Result<()>,
    ) -> Result<(), Fault> {
        self.run("READ ONLY", statements, patience, on_reply)
    }

    pub fn write(&mut self, statements: impl Into<Vec<Statement>>, patience: Patience<'_>) -> Result<(), Fault> {
        self.run("READ WRITE", statements.into(), patience, |_, _| Ok(()))
    }

    /// The rows of a statement made by [`Statement::json`].
    pub fn rows<T: DeserializeOwned>(&mut self, query: Statement, patience: Patience<'_>) -> Result<Vec<T>, Fault> {
        let mut rows = Vec::new();
        self.read(vec![query], patience, |_, reply| reply.json::<T>().map(|row| rows.extend(row)))?;
        Ok(rows)
    }

    pub fn row<T: DeserializeOwned>(&mut self, query: Statement, patience: Patience<'_>) -> Result<T, Fault> {
        Ok(self.rows(query, patience)?.pop().ok_or_else(malformed)?)
    }

    /// Lets `call` see the catalog at one instant.
    pub fn in_snapshot<T>(
        &mut self,
        patience: Patience<'_>,
        call: impl FnOnce(&mut Session) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut session = Session::holding(self.take_connection(patience)?, None, patience)?;
        let outcome = call(&mut session);
        self.connection = session.end(Patience::brief()).ok();
        outcome
    }

    pub fn take_connection(&mut self, patience: Patience<'_>) -> Result<Connection, Fault> {
        if let Some(connection) = self.connection.take() {
            return Ok(connection);
        }
        let settings = self.settings()?;
        Connection::open(&settings, &self.endpoint, patience.at_most(settings.connect_timeout))
    }

    fn run(
        &mut self,
        access: &str,
        statements: Vec<Statement>,
        patience: Patience<'_>,
        mut on_reply: impl FnMut(usize, Reply<'_>) -> Result<()>,
    ) -> Result<(), Fault> {
        let statements = in_transaction(access, statements);
        loop {
            let mut may_have_timed_out = self.connection.is_some();
            let mut connection = self.take_connection(patience)?;
            let outcome = connection.run(&statements, patience, |index, reply| {
                may_have_timed_out = false;
                index.checked_sub(2).map_or(Ok(()), |index| on_reply(index, reply))
            });
            let roll_back = [Statement::new("ROLLBACK").routine()];
            if outcome.is_ok() || connection.run(&roll_back, Patience::brief(), |_, _| Ok(())).is_ok() {
                self.connection = Some(connection);
                return outcome;
            }
            // The server, or something on the way, may end a session that has been idle.
            match outcome {
                Err(fault) if may_have_timed_out && fault.error.kind == ErrorKind::Passing => patience.check()?,
                outcome => return outcome,
            }
        }
    }
}

/// Puts two statements before them.
fn in_transaction(access: &str, statements: Vec<Statement>) -> Vec<Statement> {
    let begin = [format!("BEGIN ISOLATION LEVEL READ COMMITTED {access}"), pin_settings(Scope::Transaction, SETTINGS)];
    let routine = |sql| Statement::new(sql).routine();
    begin.map(routine).into_iter().chain(statements).chain([routine("COMMIT".into())]).collect()
}

/// Tries `call` on all the items at once, and if a lock or a refusal stops that, on each by itself.
/// Gives those that failed.
pub fn together_or_singly<T>(
    items: &[T],
    mut call: impl FnMut(&[T]) -> Result<(), Fault>,
) -> Result<Vec<(&T, Fault)>, Fault> {
    let mut failed = Vec::new();
    let mut pending = Vec::from_iter((!items.is_empty()).then_some(items));
    while let Some(some) = pending.pop() {
        match (call(some), some) {
            (Ok(()), _) => {}
            (Err(fault), _) if !matches!(fault.error.kind, ErrorKind::Busy | ErrorKind::Failed) => return Err(fault),
            (Err(fault), [one]) => failed.push((one, fault)),
            (Err(_), _) => pending.extend(some.chunks(1)),
        }
    }
    Ok(failed)
}
