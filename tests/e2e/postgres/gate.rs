//! A proxy in front of a test's server that holds a copy still at a chosen statement.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use crate::harness::{Database, eventually};

#[derive(Clone, Copy, PartialEq)]
pub enum Hold {
    /// The server does not get the statement, so no lock is held.
    Statement,
    /// The server runs it but cannot get rid of its rows, so it keeps its locks.
    Rows,
}

pub struct Gate {
    pub url: String,
    state: Arc<State>,
}

struct State {
    hold: Hold,
    words: &'static str,
    /// How many statements with the words still pass freely.
    passes: AtomicUsize,
    is_reached: AtomicBool,
    is_open: AtomicBool,
    connections: AtomicUsize,
}

impl Gate {
    /// Lets `passes` statements with `words` in them through, and holds later ones until it is opened.
    pub fn new(database: &Database, hold: Hold, words: &'static str, passes: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, own_port) = (database.port, listener.local_addr().unwrap().port());
        let (is_reached, is_open, connections) = Default::default();
        let state = Arc::new(State { hold, words, passes: passes.into(), is_reached, is_open, connections });
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                shared.connections.fetch_add(1, SeqCst);
                if let Ok(server) = TcpStream::connect(("127.0.0.1", port)) {
                    relay(client, server, shared.clone());
                }
            }
        });
        Self { url: database.url.replace(&format!(":{port}/"), &format!(":{own_port}/")), state }
    }

    #[track_caller]
    pub fn wait_until_reached(&self) {
        eventually("the copy reaches the gate", || self.state.is_reached.load(SeqCst));
    }

    pub fn open(&self) {
        self.state.is_open.store(true, SeqCst);
    }

    /// How many were ever made.
    pub fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
    }
}

impl State {
    fn stops(&self, request: &[u8]) -> bool {
        String::from_utf8_lossy(request).contains(self.words)
            && self.passes.fetch_update(SeqCst, SeqCst, |passes| passes.checked_sub(1)).is_err()
    }

    fn wait(&self) {
        self.is_reached.store(true, SeqCst);
        eventually("the gate opens", || self.is_open.load(SeqCst));
    }
}

fn relay(client: TcpStream, server: TcpStream, state: Arc<State>) {
    let (to_client, to_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
    let holds_rows = Arc::new(AtomicBool::new(false));
    let (reply_state, rows_are_held) = (state.clone(), holds_rows.clone());
    pump(client, to_server, move |request| match (state.stops(request), state.hold) {
        (true, Hold::Statement) => state.wait(),
        (true, Hold::Rows) => holds_rows.store(true, SeqCst),
        (false, _) => {}
    });
    pump(server, to_client, move |_| {
        if rows_are_held.load(SeqCst) {
            reply_state.wait();
        }
    });
}

fn pump(mut from: TcpStream, mut to: TcpStream, before_write: impl Fn(&[u8]) + Send + 'static) {
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            before_write(&buffer[..count]);
            if to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
