//! One logged-in connection, which runs statements a pipeline at a time.

use std::time::Duration;

use bytes::BytesMut;
use lakeferry_common::{Context, Error, ErrorKind, Result};
use postgres_protocol::message::frontend;
use serde::de::DeserializeOwned;

use super::fault::{Fault, malformed};
use super::inbox::{Body, Inbox};
use super::login::{CancelKey, log_in};
use super::pace::Pace;
use super::patience::Patience;
use super::statement::{Reply, Statement, fields};
use super::stream::{Endpoint, Stream};
use crate::location::{Settings, SslMode, TlsSettings};

/// The server sends rows 8 KiB at a time.
const PACE: Pace = Pace::new(Duration::from_millis(1), 128 << 10);

pub struct Connection {
    stream: Stream,
    inbox: Inbox,
    endpoint: Endpoint,
    /// Set if the stream is encrypted, so that a cancel request is too.
    tls: Option<TlsSettings>,
    key: CancelKey,
    /// The server has answered all that was sent.
    is_ready: bool,
}

impl Connection {
    pub fn open(settings: &Settings, endpoint: &Endpoint, patience: Patience<'_>) -> Result<Self, Fault> {
        let mode = if endpoint.server.unix_socket().is_some() { SslMode::Disable } else { settings.tls.mode };
        let tls = Some(&settings.tls);
        let open = |tls| Stream::open(endpoint, settings.keepalive.clone(), tls, patience);
        let start = |stream| Self::start(stream, settings, endpoint, patience);
        // The first refusal stands if the other way is refused too.
        let second_try = |first: Fault, tls| match open(tls).map_err(Fault::from).and_then(start) {
            Err(second) if second.is_refused_by_rule() => Err(first),
            second => second,
        };
        match mode {
            SslMode::Disable => start(open(None)?),
            SslMode::Allow => match start(open(None)?) {
                Err(fault) if fault.is_refused_by_rule() => second_try(fault, tls),
                result => result,
            },
            SslMode::Prefer => match open(tls) {
                Ok(stream @ Stream::Tls(..)) => match start(stream) {
                    Err(fault) if fault.is_refused_by_rule() => second_try(fault, None),
                    result => result,
                },
                Err(error) if error.kind == ErrorKind::Failed => second_try(error.into(), None),
                result => start(result?),
            },
            SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => start(open(tls)?),
        }
    }

    fn start(
        mut stream: Stream,
        settings: &Settings,
        endpoint: &Endpoint,
        patience: Patience<'_>,
    ) -> Result<Self, Fault> {
        let mut inbox = Inbox::new();
        let key = log_in(&mut stream, &mut inbox, settings, &endpoint.server, patience)?;
        let tls = matches!(stream, Stream::Tls(..)).then(|| settings.tls.clone());
        Ok(Self { stream, inbox, endpoint: endpoint.clone(), tls, key, is_ready: true })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// False once the connection is lost or out of step.
    pub fn is_usable(&self) -> bool {
        self.is_ready
    }

    /// Runs the statements in one round trip, passing on each reply with its statement's index.
    /// Whatever the outcome, the server is no longer working on them afterwards.
    pub fn run(
        &mut self,
        statements: &[Statement],
        patience: Patience<'_>,
        on_reply: impl FnMut(usize, Reply<'_>) -> Result<()>,
    ) -> Result<(), Fault> {
        patience.check()?;
        if !self.is_ready {
            return Err(Error::passing("the connection was lost").into());
        }
        let mut request = BytesMut::new();
        statements.iter().try_for_each(|statement| statement.encode(&mut request))?;
        frontend::sync(&mut request);
        self.exchange(&request, Some(statements), patience, on_reply)
    }

    /// Runs one simple query, which is all that a replication session takes, and gives its rows.
    pub fn command(&mut self, sql: &str, patience: Patience<'_>) -> Result<Vec<Vec<String>>, Fault> {
        let mut rows = Vec::new();
        self.exchange(&simple_query(sql)?, None, patience, |_, reply| {
            if let Reply::Row(mut row) = reply {
                let mut values = Vec::new();
                while !row.0.is_empty() {
                    values.push(String::from_utf8_lossy(row.value()?.unwrap_or_default()).into_owned());
                }
                rows.push(values);
            }
            Ok(())
        })?;
        Ok(rows)
    }

    /// Runs a command after which both sides send what they like, and gives up the connection's two halves.
    pub(super) fn into_copy(mut self, sql: &str, patience: Patience<'_>) -> Result<(Self, Inbox), Fault> {
        self.is_ready = false;
        self.stream.write(&simple_query(sql)?, patience)?;
        let mut inbox = std::mem::replace(&mut self.inbox, Inbox::new());
        loop {
            let message = inbox.next(|buffer| self.stream.read(buffer, patience))?;
            match message.tag {
                b'W' => return Ok((self, inbox)),
                b'E' => return Err(Fault::from_server(message.body)),
                b'N' | b'S' => {}
                _ => return Err(malformed().into()),
            }
        }
    }

    pub(super) fn stream(&mut self) -> &mut Stream {
        &mut self.stream
    }

    fn exchange(
        &mut self,
        request: &[u8],
        statements: Option<&[Statement]>,
        patience: Patience<'_>,
        on_reply: impl FnMut(usize, Reply<'_>) -> Result<()>,
    ) -> Result<(), Fault> {
        self.is_ready = false;
        self.stream.write(request, patience)?;
        match self.receive(statements, patience, on_reply) {
            Ok(None) => Ok(()),
            Ok(Some(refusal)) => {
                self.skip_replies();
                Err(refusal)
            }
            Err(error) => {
                if let Err(error) = self.request_cancel() {
                    tracing::debug!(%error, "could not cancel a PostgreSQL statement");
                }
                self.skip_replies();
                Err(error.into())
            }
        }
    }

    /// The one row of the statement at index `wanted`, which [`Statement::json`] made.
    pub fn fetch<T: DeserializeOwned>(
        &mut self,
        statements: &[Statement],
        wanted: usize,
        patience: Patience<'_>,
    ) -> Result<T, Fault> {
        let mut row = None;
        self.run(statements, patience, |index, reply| {
            if index == wanted {
                row = reply.json()?;
            }
            Ok(())
        })?;
        Ok(row.ok_or_else(malformed)?)
    }

    /// Ends at the last reply, or at the server's error.
    fn receive(
        &mut self,
        statements: Option<&[Statement]>,
        patience: Patience<'_>,
        mut on_reply: impl FnMut(usize, Reply<'_>) -> Result<()>,
    ) -> Result<Option<Fault>> {
        let mut pace = PACE;
        let mut index = 0;
        loop {
            let message = self.inbox.next(|buffer| pace.read(|| self.stream.read(buffer, patience)))?;
            let mut body = Body(message.body);
            let reply = match message.tag {
                b'D' => {
                    let _count: [u8; 2] = body.fixed()?;
                    Reply::Row(body)
                }
                b'T' => Reply::Columns(fields(body)?),
                b'C' => {
                    index += 1;
                    continue;
                }
                b'E' => {
                    let statement = statements.and_then(|statements| statements.get(index));
                    return Ok(Some(Fault::from_server(message.body).map(|error| in_statement(error, statement))));
                }
                b'Z' if statements.is_none_or(|statements| index == statements.len()) => {
                    self.is_ready = true;
                    return Ok(None);
                }
                // Parsed, bound, no data; a notice, a changed setting, a notification.
                b'1' | b'2' | b'n' | b'N' | b'S' | b'A' => continue,
                _ => return Err(malformed()),
            };
            on_reply(index, reply)?;
        }
    }

    /// Leaves the connection unusable if the end of the replies does not come soon.
    fn skip_replies(&mut self) {
        let patience = Patience::brief();
        while !self.is_ready
            && let Ok(message) = self.inbox.next(|buffer| self.stream.read(buffer, patience))
        {
            self.is_ready = message.tag == b'Z';
        }
    }

    fn request_cancel(&self) -> Result<()> {
        let patience = Patience::brief();
        let mut stream = Stream::open(&self.endpoint, None, self.tls.as_ref(), patience)?;
        let mut request = BytesMut::new();
        frontend::cancel_request(self.key.process, self.key.secret, &mut request);
        stream.write(&request, patience)?;
        // The server closes once it has signalled the session, so the cancel cannot hit a later statement.
        while stream.read(&mut [0], patience).is_ok() {}
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.is_ready {
            let mut goodbye = BytesMut::new();
            frontend::terminate(&mut goodbye);
            // Only spares the server's log a complaint.
            let _ = self.stream.write(&goodbye, Patience::brief());
        }
    }
}

fn simple_query(sql: &str) -> Result<BytesMut> {
    tracing::debug!(sql = %Statement::new(sql).shown(), "PostgreSQL command");
    let mut request = BytesMut::new();
    frontend::query(sql, &mut request).or_failed("encoding a command")?;
    Ok(request)
}

fn in_statement(error: Error, statement: Option<&Statement>) -> Error {
    match statement {
        Some(statement) if error.kind == ErrorKind::Failed => {
            Error::failed(format!("{error}\n  in: {}", statement.shown()))
        }
        _ => error,
    }
}
