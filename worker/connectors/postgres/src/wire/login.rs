//! The start of a connection: the startup message and authentication.

use bytes::BytesMut;
use lakeferry_common::{Context, Error, Result};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{self, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::frontend;

use super::certificate;
use super::fault::{Fault, malformed};
use super::inbox::{Body, Inbox};
use super::patience::Patience;
use super::stream::Stream;
use crate::location::{ChannelBinding, Server, Settings};

/// What the server wants to see in a request to cancel this connection's statement.
#[derive(Clone, Copy, Default)]
pub struct CancelKey {
    pub process: i32,
    pub secret: i32,
}

pub fn log_in(
    stream: &mut Stream,
    inbox: &mut Inbox,
    settings: &Settings,
    server: &Server,
    patience: Patience<'_>,
) -> Result<CancelKey, Fault> {
    // Poolers refuse most other parameters, so the rest are set inside the transaction.
    let parameters = [
        ("user", &*settings.user),
        ("database", &settings.database),
        ("application_name", &settings.application_name),
        ("client_encoding", "UTF8"),
    ];
    let options = settings.options.as_deref().map(|options| ("options", options));
    let replication = settings.is_replication.then_some(("replication", "database"));
    let mut reply = BytesMut::new();
    frontend::startup_message(parameters.into_iter().chain(options).chain(replication), &mut reply)
        .or_usage("starting a session")?;

    let binding = stream.server_certificate().filter(|_| settings.channel_binding != ChannelBinding::Disable);
    let binding = binding.and_then(certificate::channel_binding);
    let mut exchange = Exchange { settings, server, binding, stage: Stage::Start, is_bound: false };
    let mut key = CancelKey::default();
    loop {
        stream.write(&reply.split(), patience)?;
        let message = inbox.next(|buffer| stream.read(buffer, patience))?;
        let mut body = Body(message.body);
        match message.tag {
            b'R' => exchange.answer(body, &mut reply)?,
            b'K' => {
                key =
                    CancelKey { process: i32::from_be_bytes(body.fixed()?), secret: i32::from_be_bytes(body.fixed()?) }
            }
            b'E' => return Err(Fault::from_server(message.body)),
            b'S' | b'N' => {}
            b'Z' if matches!(exchange.stage, Stage::Accepted) => return Ok(key),
            _ => return Err(malformed().into()),
        }
    }
}

struct Exchange<'a> {
    settings: &'a Settings,
    server: &'a Server,
    binding: Option<Vec<u8>>,
    stage: Stage,
    is_bound: bool,
}

enum Stage {
    Start,
    /// The server has yet to prove that it knows the password too.
    Scram(ScramSha256),
    Answered,
    Accepted,
}

/// The codes of the Authentication messages.
const OK: i32 = 0;
const CLEARTEXT: i32 = 3;
const MD5: i32 = 5;
const SASL: i32 = 10;
const SASL_CONTINUE: i32 = 11;
const SASL_FINAL: i32 = 12;

impl Exchange<'_> {
    fn answer(&mut self, mut request: Body<'_>, reply: &mut BytesMut) -> Result<()> {
        let code = i32::from_be_bytes(request.fixed()?);
        if code != SASL {
            self.check_binding()?;
        }
        let written = match (code, &mut self.stage) {
            (OK, Stage::Start | Stage::Answered) => {
                self.stage = Stage::Accepted;
                Ok(())
            }
            (CLEARTEXT, Stage::Start) => frontend::password_message(self.password()?.as_bytes(), reply),
            (MD5, Stage::Start) => {
                let hash = md5_hash(self.settings.user.as_bytes(), self.password()?.as_bytes(), request.fixed()?);
                frontend::password_message(hash.as_bytes(), reply)
            }
            (SASL, Stage::Start) => return self.start_scram(request.0, reply),
            (SASL_CONTINUE, Stage::Scram(scram)) => {
                scram.update(request.0).and_then(|()| frontend::sasl_response(scram.message(), reply))
            }
            (SASL_FINAL, Stage::Scram(scram)) => scram.finish(request.0).map(|()| self.stage = Stage::Answered),
            (_, Stage::Start) => return Err(unsupported_method()),
            _ => return Err(malformed()),
        };
        written.or_failed("authenticating")
    }

    fn start_scram(&mut self, offered: &[u8], reply: &mut BytesMut) -> Result<()> {
        let offers = |mechanism: &str| offered.split(|byte| *byte == 0).any(|name| name == mechanism.as_bytes());
        let (mechanism, binding) = match self.binding.take() {
            Some(hash) if offers(SCRAM_SHA_256_PLUS) => {
                (SCRAM_SHA_256_PLUS, sasl::ChannelBinding::tls_server_end_point(hash))
            }
            _ if !offers(SCRAM_SHA_256) => return Err(unsupported_method()),
            // Saying that we could have bound lets the server notice an offer that was removed on the way.
            Some(_) => (SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
            None => (SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
        };
        self.is_bound = mechanism == SCRAM_SHA_256_PLUS;
        self.check_binding()?;
        let scram = ScramSha256::new(self.password()?.as_bytes(), binding);
        frontend::sasl_initial_response(mechanism, scram.message(), reply).or_failed("authenticating")?;
        self.stage = Stage::Scram(scram);
        Ok(())
    }

    fn check_binding(&self) -> Result<()> {
        if self.settings.channel_binding == ChannelBinding::Require && !self.is_bound {
            return Err(Error::failed("channel_binding=require needs TLS and scram-sha-256, and this login lacks one"));
        }
        Ok(())
    }

    fn password(&self) -> Result<String> {
        self.settings.password(self.server).ok_or_else(|| {
            Error::failed(format!(
                "the server wants a password for user \"{}\": give it in the URL, PGPASSWORD or ~/.pgpass",
                self.settings.user
            ))
        })
    }
}

fn unsupported_method() -> Error {
    Error::failed(
        "the server wants GSSAPI, SSPI or OAuth, which Lakeferry does not support: let this user in by \
         scram-sha-256 or cert in pg_hba.conf",
    )
}
