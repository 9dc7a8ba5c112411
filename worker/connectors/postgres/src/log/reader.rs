//! Reads the stream, and sorts its changes by table.

use std::sync::Arc;
use std::time::Duration;

use chrono::DateTime;
use foldhash::HashMap;
use lakeferry_common::ids::LogPosition;
use lakeferry_common::log::{Bookmark, LogOptions, LogReader, LogSink, Progress, Retention};
use lakeferry_common::{Cancel, Error, Result};

use super::changes::Encoding;
use super::control::Control;
use super::message::{Change, Message, SentColumn, Transaction};
use super::names::Names;
use super::origin::Origin;
use super::position::{self, Visible, Wait, Xid};
use super::slot;
use super::tables::{Context, Layout, Tables};
use crate::hold::BackendId;
use crate::wire::{Event, Fault, Feed, Oid, Patience, malformed};

/// After this, a session that has been told goodbye is ended by force.
const TIME_TO_LEAVE: Duration = Duration::from_secs(1);

/// The reader's two sessions. Dropping it lets go of the slot.
pub struct Link {
    pub feed: Feed,
    pub control: Control,
    pub names: Names,
    pub backend: BackendId,
    pub encoding: Encoding,
}

pub struct Reader {
    link: Link,
    origin: Origin,
    sorter: Sorter,
    /// A read that fails loses changes, so none can follow it.
    failure: Option<Error>,
}

struct Sorter {
    tables: Tables,
    relations: HashMap<Oid, Relation>,
    transaction: Option<Transaction>,
    last_xid: Option<Xid>,
    progress: Progress,
    batch_bytes: usize,
    memory: usize,
    /// No less than what the tables hold back.
    held_bytes: usize,
}

/// As the stream last described it.
struct Relation {
    columns: Vec<SentColumn>,
    /// Worked out at the first change that is wanted, and again after a recopy.
    layout: Option<Arc<Layout>>,
}

impl Reader {
    pub fn new(link: Link, origin: Origin, tables: Tables, position: LogPosition, options: &LogOptions) -> Self {
        let sorter = Sorter {
            tables,
            relations: HashMap::default(),
            transaction: None,
            last_xid: None,
            progress: Progress { position, end: position, ..Progress::default() },
            batch_bytes: options.batch_bytes,
            memory: options.memory,
            held_bytes: 0,
        };
        Self { link, origin, sorter, failure: None }
    }

    fn read_until_enough(&mut self, sink: &mut dyn LogSink, cancel: &Cancel) -> Result<Bookmark> {
        let (Link { feed, control, encoding, .. }, sorter) = (&mut self.link, &mut self.sorter);
        let context = &mut Context { control, encoding, sink, patience: Patience::until(cancel) };
        let start = sorter.progress.position;
        sorter.progress = Progress { position: start, end: sorter.progress.end, ..Progress::default() };
        let is_first = sorter.tables.is_unchosen();
        if is_first {
            sorter.refresh(context)?;
        }
        while sorter.transaction.is_some() || !context.sink.has_enough(&sorter.progress) {
            match feed.next(context.patience).map_err(explain)? {
                Event::Data(bytes) => sorter.sort(Message::parse(bytes)?, bytes.len(), context)?,
                Event::Reached(position) if sorter.transaction.is_none() => sorter.advance(position),
                Event::Silence if sorter.transaction.is_none() && sorter.tables.is_time_to_retry() => {
                    sorter.refresh(context)?
                }
                Event::Reached(_) | Event::Silence => {}
            }
        }
        let position = sorter.progress.position;
        if !is_first || position != start {
            sorter.refresh(context)?;
        }
        sorter.hand_over_all(context)?;
        sorter.tables.forget_before(position, context)?;
        if let Some(xid) = sorter.last_xid.take() {
            self.origin.transaction = self.origin.transaction.max(sorter.tables.visible.number(xid));
        }
        Ok(self.origin.bookmark(position))
    }
}

/// Opening the log again deals with a publication that is gone and a slot that was invalidated.
fn explain(fault: Fault) -> Error {
    let error = if fault.is("42704") || fault.is("55000") { Error::passing(fault.error) } else { fault.error };
    error.context("reading the log")
}

impl Sorter {
    #[inline]
    fn sort(&mut self, message: Message<'_>, bytes: usize, context: &mut Context<'_>) -> Result<()> {
        match (message, self.transaction) {
            (Message::Change(relation, change), Some(transaction)) => {
                return self.keep(relation, change, bytes, transaction, context);
            }
            (Message::Begin(transaction), None) => self.transaction = Some(transaction),
            (Message::Commit { end }, Some(transaction)) => {
                (self.transaction, self.last_xid) = (None, Some(transaction.xid));
                self.advance(end);
            }
            (Message::Relation(oid, mut columns), Some(transaction)) => {
                context.encoding.convert_names(&mut columns, context.control, context.patience)?;
                self.relations.insert(oid, Relation { columns, layout: None });
                self.catch_up_with(transaction, context)?;
            }
            (Message::Truncate(relations), Some(transaction)) => {
                self.catch_up_with(transaction, context)?;
                for _ in 0..self.tables.truncate(&relations, transaction, context)? {
                    self.count(bytes, transaction);
                }
            }
            (Message::Remark, _) => {}
            _ => return Err(malformed()),
        }
        Ok(())
    }

    #[inline]
    fn keep(
        &mut self,
        oid: Oid,
        change: Change<'_>,
        bytes: usize,
        transaction: Transaction,
        context: &mut Context<'_>,
    ) -> Result<()> {
        let Some(table) = self.tables.wanting(oid, transaction) else { return Ok(()) };
        let relation = self.relations.get_mut(&oid).ok_or_else(malformed)?;
        if relation.layout.as_ref().is_none_or(|layout| layout.since != table.since()) {
            relation.layout = table.layout(oid, &relation.columns, transaction).map(Arc::new);
        }
        let Some(layout) = &relation.layout else {
            return table.recopy("its columns changed in a way that the log does not tell apart", context);
        };
        if !table.can_apply(change, layout) {
            return table.recopy("its replica identity changed", context);
        }
        let before = table.piece.bytes();
        table.piece.push(change, layout, transaction);
        self.held_bytes += table.piece.bytes() - before;
        if table.piece.bytes() >= self.batch_bytes {
            self.held_bytes = self.held_bytes.saturating_sub(table.piece.bytes());
            table.hand_over(context)?;
        }
        self.count(bytes, transaction);
        if self.held_bytes >= self.memory { self.hand_over_all(context) } else { Ok(()) }
    }

    fn count(&mut self, bytes: usize, transaction: Transaction) {
        self.progress.rows += 1;
        self.progress.bytes += bytes as u64;
        if self.progress.oldest.is_none() {
            self.progress.oldest = DateTime::from_timestamp_micros(transaction.time);
        }
    }

    fn advance(&mut self, position: LogPosition) {
        self.progress.position = self.progress.position.max(position);
        self.progress.end = self.progress.end.max(position);
    }

    fn hand_over_all(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.held_bytes = 0;
        self.tables.following().try_for_each(|table| table.hand_over(context))
    }

    /// Makes sure that the definitions are no older than the transaction. In a backlog they already are not.
    fn catch_up_with(&mut self, transaction: Transaction, context: &mut Context<'_>) -> Result<()> {
        if !self.tables.visible.includes(transaction.xid) {
            Visible::wait_for(context.control, &[transaction.xid], context.patience)?;
            self.refresh(context)?;
        }
        Ok(())
    }

    fn refresh(&mut self, context: &mut Context<'_>) -> Result<()> {
        self.progress.end = self.progress.end.max(self.tables.refresh(context)?);
        Ok(())
    }
}

impl LogReader for Reader {
    fn read(&mut self, sink: &mut dyn LogSink, cancel: &Cancel) -> Result<Bookmark> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.read_until_enough(sink, cancel).inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn end(&mut self, cancel: &Cancel) -> Result<LogPosition> {
        let end = position::end(&mut self.link.control, Patience::until(cancel))?;
        self.sorter.progress.end = self.sorter.progress.end.max(end);
        self.link.feed.ask()?;
        Ok(end)
    }

    fn release(&mut self, position: LogPosition) -> Result<()> {
        self.link.feed.confirm(position.min(self.sorter.progress.position))
    }

    fn retention(&self) -> Retention {
        self.sorter.tables.retention.clone()
    }
}

impl Link {
    /// Nothing more is read, since a server in the middle of a transaction listens only once it cannot send.
    fn leave(&mut self) -> Result<()> {
        self.feed.say_goodbye()?;
        let patience = Patience::brief();
        let mut wait = Wait::new(patience);
        while slot::holders(&mut self.control, &self.names, patience)?.iter().any(|holder| holder.pid == self.backend) {
            if wait.elapsed() > TIME_TO_LEAVE {
                slot::terminate(&mut self.control, self.backend, patience)?;
            }
            wait.pause(|| "the server to let go of the slot".into())?;
        }
        Ok(())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Err(error) = self.leave() {
            tracing::debug!(%error, "could not see the slot let go");
        }
    }
}
