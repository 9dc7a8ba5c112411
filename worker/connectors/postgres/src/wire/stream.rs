//! A socket to the server, with or without TLS.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::ToSocketAddrs;

use bytes::BytesMut;
use lakeferry_common::{Context, Error, Result};
use postgres_protocol::message::frontend;
use rustls::ClientConnection;
use rustls::pki_types::CertificateDer;
use socket2::{SockAddr, Socket, TcpKeepalive, Type};

use super::fault::malformed;
use super::patience::{Patience, TICK};
use super::tls;
use crate::location::{Server, SslMode, TlsSettings};

/// rustls reads 4 KiB at a time, which would be a system call each without a buffer under it.
const TLS_BUFFER_BYTES: usize = 256 << 10;

/// One address of a server. A name can stand for several servers, and a snapshot exists on only one.
#[derive(Clone)]
pub struct Endpoint {
    pub server: Server,
    address: SockAddr,
}

impl Endpoint {
    pub fn resolve(server: &Server, patience: Patience<'_>) -> Result<Vec<Self>> {
        let addresses = match server.unix_socket() {
            Some(path) => vec![SockAddr::unix(path).or_usage("the socket's path is not valid")?],
            None => {
                let name = (server.address.as_ref().unwrap_or(&server.host).clone(), server.port);
                let found = patience.wait_for(move || name.to_socket_addrs())?;
                found.or_passing("the host's name does not resolve")?.map(SockAddr::from).collect()
            }
        };
        Ok(addresses.into_iter().map(|address| Self { server: server.clone(), address }).collect())
    }
}

pub enum Stream {
    Plain(Socket),
    Tls(Box<ClientConnection>, BufReader<Socket>),
}

impl Stream {
    /// Given TLS settings, asks for TLS; their mode says whether the server may decline.
    pub fn open(
        endpoint: &Endpoint,
        keepalive: Option<TcpKeepalive>,
        tls: Option<&TlsSettings>,
        patience: Patience<'_>,
    ) -> Result<Self> {
        let address = endpoint.address.clone();
        let socket = patience.wait_for(move || connect(&address, keepalive))?;
        let socket = socket.or_passing("check that the server is running and can be reached from here")?;
        let Some(tls) = tls else { return Ok(Self::Plain(socket)) };
        if !tls.direct && !agrees_to_tls(&socket, patience)? {
            return match tls.mode {
                SslMode::Disable | SslMode::Allow | SslMode::Prefer => Ok(Self::Plain(socket)),
                _ => Err(Error::failed("the server does not offer TLS, which sslmode requires: set ssl = on there")),
            };
        }
        let mut session = tls::session(tls, &endpoint.server.host)?;
        while session.is_handshaking() {
            patience.retry(|| match session.complete_io(&mut &socket) {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => Ok(Err(tls::refusal(&error))),
                result => result.map(Ok),
            })??;
        }
        Ok(Self::Tls(Box::new(session), BufReader::with_capacity(TLS_BUFFER_BYTES, socket)))
    }

    pub fn server_certificate(&self) -> Option<&CertificateDer<'static>> {
        match self {
            Self::Plain(_) => None,
            Self::Tls(session, _) => session.peer_certificates()?.first(),
        }
    }

    /// Waits for at least one byte, and takes what else has arrived.
    pub fn read(&mut self, buffer: &mut [u8], patience: Patience<'_>) -> Result<usize> {
        loop {
            patience.check()?;
            if let count @ 1.. = self.read_briefly(buffer)? {
                return Ok(count);
            }
        }
    }

    /// Gives 0 if nothing arrives for a moment.
    pub fn read_briefly(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let outcome = match self {
            Self::Plain(socket) => socket.read(buffer),
            Self::Tls(session, socket) => read_tls(session, socket, buffer),
        };
        match outcome {
            Ok(0) => Err(closed()),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => Ok(0),
            // In TLS 1.3 the refusal of a client's certificate comes after the handshake.
            Err(error) if tls::is_alert(&error) => Err(tls::refusal(&error)),
            outcome => outcome.or_passing("the connection was lost"),
        }
    }

    pub fn socket(&self) -> &Socket {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(_, socket) => socket.get_ref(),
        }
    }

    pub fn write(&mut self, mut bytes: &[u8], patience: Patience<'_>) -> Result<()> {
        while !bytes.is_empty() {
            let count = match self {
                Self::Plain(socket) => patience.retry(|| socket.write(bytes))?,
                Self::Tls(session, socket) => {
                    let count = patience.retry(|| session.writer().write(bytes))?;
                    while session.wants_write() {
                        patience.retry(|| session.write_tls(socket.get_mut()))?;
                    }
                    count
                }
            };
            bytes = &bytes[count..];
        }
        Ok(())
    }
}

fn closed() -> Error {
    Error::passing("the server closed the connection")
}

fn connect(address: &SockAddr, keepalive: Option<TcpKeepalive>) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    socket.connect(address)?;
    socket.set_read_timeout(Some(TICK))?;
    socket.set_write_timeout(Some(TICK))?;
    if !address.is_unix() {
        socket.set_tcp_nodelay(true)?;
        keepalive.map_or(Ok(()), |keepalive| socket.set_tcp_keepalive(&keepalive))?;
    }
    Ok(socket)
}

fn agrees_to_tls(mut socket: &Socket, patience: Patience<'_>) -> Result<bool> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    patience.retry(|| socket.write_all(&request))?;
    // Exactly one byte: anything after it must go through TLS.
    let mut answer = [0];
    match (patience.retry(|| socket.read(&mut answer))?, &answer) {
        (0, _) | (_, b"E") => Err(closed()),
        (_, b"S") => Ok(true),
        (_, b"N") => Ok(false),
        _ => Err(malformed()),
    }
}

fn read_tls(session: &mut ClientConnection, socket: &mut BufReader<Socket>, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match session.reader().read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(_) if filled > 0 && socket.buffer().is_empty() => break,
            Err(_) if socket.fill_buf()?.is_empty() => break,
            Err(_) => {
                session.read_tls(socket)?;
                session.process_new_packets().map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
            }
        }
    }
    Ok(filled)
}
