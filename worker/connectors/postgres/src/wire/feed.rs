//! A replication stream, and the replies that keep it alive.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chrono::Utc;
use lakeferry_common::ids::LogPosition;
use lakeferry_common::{Context, Error, Result, lock};

use super::connection::Connection;
use super::fault::{Fault, malformed};
use super::inbox::{Body, Inbox};
use super::pace::Pace;
use super::patience::Patience;
use crate::decode::EPOCH_MICROS;

const SILENCE: Duration = Duration::from_millis(100);
const REPLY_INTERVAL: Duration = Duration::from_secs(1);

/// The server sends each message by itself, and most of its time goes on the packets. Once our window
/// is full, its kernel gathers them into large ones, which about halves that time.
const TCP_PACE: Pace = Pace::new(Duration::from_millis(25), 32 << 10);
/// A Unix socket is full after a few hundred messages, however small.
const UNIX_PACE: Pace = Pace::new(Duration::from_micros(200), 16 << 10);

pub enum Event<'a> {
    /// A message of the output plugin.
    Data(&'a [u8]),
    /// The server has sent every transaction that committed before this.
    Reached(LogPosition),
    /// For a moment, nothing of interest came.
    Silence,
}

pub struct Feed {
    inbox: Inbox,
    pace: Pace,
    line: Arc<Mutex<Line>>,
    /// Dropping it ends the thread that replies while nobody reads.
    _replier: Sender<()>,
}

struct Line {
    connection: Connection,
    reached: LogPosition,
    replied_at: Instant,
}

impl Feed {
    /// `command` is a `START_REPLICATION`.
    pub fn start(connection: Connection, command: &str, patience: Patience<'_>) -> Result<Self, Fault> {
        let (mut connection, inbox) = connection.into_copy(command, patience)?;
        let pace = if connection.endpoint().server.unix_socket().is_some() { UNIX_PACE } else { TCP_PACE };
        let socket = connection.stream().socket();
        socket.set_read_timeout(Some(SILENCE)).or_passing("setting a timeout")?;
        // Our replies keep TCP's keepalives from ever finding a dead server. A Unix socket refuses this.
        #[cfg(target_os = "linux")]
        let _ = socket.set_tcp_user_timeout(Some(Duration::from_secs(60)));

        let line = Arc::new(Mutex::new(Line { connection, reached: LogPosition(0), replied_at: Instant::now() }));
        let (replier, stop) = mpsc::channel();
        let shared = Arc::downgrade(&line);
        let keep_replying = move || {
            while stop.recv_timeout(REPLY_INTERVAL) == Err(RecvTimeoutError::Timeout)
                && let Some(line) = shared.upgrade()
            {
                // Whoever has the line replies for itself, and meets any error again.
                let _ = line.try_lock().map(|mut line| line.reply_if_due());
            }
        };
        std::thread::Builder::new()
            .name("postgres-replies".into())
            .spawn(keep_replying)
            .or_passing("starting a thread")?;
        Ok(Self { inbox, pace, line, _replier: replier })
    }

    #[inline]
    pub fn next(&mut self, patience: Patience<'_>) -> Result<Event<'_>, Fault> {
        while !self.inbox.has_next()? {
            if self.fill(patience)? == 0 {
                return Ok(Event::Silence);
            }
        }
        let message = self.inbox.next(|_| Err(malformed()))?;
        let mut body = Body(message.body);
        match message.tag {
            b'd' => match body.fixed()? {
                [b'w'] => {
                    let _positions_and_time: [u8; 24] = body.fixed()?;
                    Ok(Event::Data(body.0))
                }
                [b'k'] => {
                    let reached = LogPosition(u64::from_be_bytes(body.fixed()?));
                    let [_time @ .., wants_reply]: [u8; 9] = body.fixed()?;
                    let mut line = lock(&self.line);
                    line.reached = reached;
                    if wants_reply != 0 {
                        line.reply(None, false)?;
                    }
                    Ok(Event::Reached(reached))
                }
                _ => Err(malformed().into()),
            },
            b'N' | b'S' => Ok(Event::Silence),
            b'E' => Err(Fault::from_server(message.body)),
            b'c' | b'C' => Err(Error::passing("the server is shutting down").into()),
            _ => Err(malformed().into()),
        }
    }

    #[inline(never)]
    fn fill(&mut self, patience: Patience<'_>) -> Result<usize> {
        patience.check()?;
        let mut line = lock(&self.line);
        let count = self.inbox.fill(|buffer| self.pace.read(|| line.connection.stream().read_briefly(buffer)))?;

        // If this fails, what is left to read says why.
        let _ = line.reply_if_due();
        Ok(count)
    }

    /// Has the server say at once how far it has come.
    pub fn ask(&self) -> Result<()> {
        lock(&self.line).reply(None, true)
    }

    /// The second reply takes back our claim to have flushed anything, which the slot has noted by then.
    /// While that stands, the server waits for it to catch up before it shuts down, and with
    /// `synchronous_standby_names = '*'` makes the application's commits wait for it too.
    pub fn confirm(&self, position: LogPosition) -> Result<()> {
        let mut line = lock(&self.line);
        line.reply(Some(position), false)?;
        line.reply(None, false)
    }

    /// The server ends the session once it has read all that was sent before.
    pub fn say_goodbye(&self) -> Result<()> {
        lock(&self.line).connection.stream().write(b"X\0\0\0\x04", Patience::brief())
    }
}

impl Line {
    fn reply_if_due(&mut self) -> Result<()> {
        if self.replied_at.elapsed() < REPLY_INTERVAL { Ok(()) } else { self.reply(None, false) }
    }

    fn reply(&mut self, flushed: Option<LogPosition>, wants_answer: bool) -> Result<()> {
        let flushed = flushed.unwrap_or_default().0.to_be_bytes();
        let now = (Utc::now().timestamp_micros() - EPOCH_MICROS).to_be_bytes();
        let written = self.reached.0.to_be_bytes();
        let status = [&b"d\0\0\0\x26r"[..], &written, &flushed, &flushed, &now, &[wants_answer.into()]];
        self.replied_at = Instant::now();
        self.connection.stream().write(&status.concat(), Patience::brief())
    }
}
