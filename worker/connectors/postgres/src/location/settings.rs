//! The options, checked and typed. Nothing here is `Debug`, so a password cannot be logged by mistake.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::time::Duration;

use lakeferry_common::{Error, Result};
use socket2::TcpKeepalive;

use super::options::Options;
use super::{passfile, url};

const CONNECT_TIMEOUT_SECONDS: i64 = 10;
/// Where builds of PostgreSQL put their socket: Debian's and Red Hat's, then everyone else's.
const SOCKET_DIRECTORIES: [&str; 2] = ["/var/run/postgresql", "/tmp"];

pub struct Settings {
    pub servers: Vec<Server>,
    pub user: String,
    pub database: String,
    password: Option<String>,
    passfile: Option<PathBuf>,
    pub application_name: String,
    /// Command-line options for the server's session.
    pub options: Option<String>,
    pub connect_timeout: Option<Duration>,
    pub keepalive: Option<TcpKeepalive>,
    pub wanted_session: WantedSession,
    pub channel_binding: ChannelBinding,
    pub tls: TlsSettings,
    /// The session takes replication commands, and no prepared statements.
    pub is_replication: bool,
}

#[derive(Clone)]
pub struct Server {
    /// A name, an IP address, or the directory of a Unix socket.
    pub host: String,
    /// Connect here rather than look `host` up.
    pub address: Option<String>,
    pub port: u16,
}

/// `target_session_attrs`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WantedSession {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

/// From the weakest to the strictest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone)]
pub struct TlsSettings {
    pub mode: SslMode,
    pub roots: Option<Roots>,
    /// The client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Start the handshake without asking first.
    pub direct: bool,
    pub send_name: bool,
    pub only_tls13: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Roots {
    System,
    File(PathBuf),
}

impl Settings {
    pub(super) fn new(options: &Options) -> Result<Self> {
        use WantedSession::*;
        let sessions = [
            ("any", Any),
            ("read-write", ReadWrite),
            ("read-only", ReadOnly),
            ("primary", Primary),
            ("standby", Standby),
            ("prefer-standby", PreferStandby),
        ];
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        options.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
        let timeout = options.number("connect_timeout")?.unwrap_or(CONNECT_TIMEOUT_SECONDS);
        let application_name = options.get("application_name").or(options.get("fallback_application_name"));
        Ok(Self {
            servers: options.servers()?.into_iter().map(Server::new).collect::<Result<_>>()?,
            user: options.user()?,
            database: options.database()?,
            password: options.get("password").map(String::from),
            passfile: options.file("passfile", ".pgpass"),
            is_replication: false,
            application_name: application_name.unwrap_or("lakeferry").into(),
            options: options.get("options").map(String::from),
            connect_timeout: (timeout > 0).then(|| Duration::from_secs(timeout.min(i32::MAX.into()) as u64)),
            keepalive: keepalive(options)?,
            wanted_session: options.choice("target_session_attrs", &sessions)?.unwrap_or(Any),
            channel_binding: options.choice("channel_binding", &bindings)?.unwrap_or(ChannelBinding::Prefer),
            tls: TlsSettings::new(options)?,
        })
    }

    pub fn password(&self, server: &Server) -> Option<String> {
        let host = if SOCKET_DIRECTORIES.contains(&&*server.host) { "localhost" } else { &server.host };
        let wanted = [host, &server.port.to_string(), &self.database, &self.user];
        self.password.clone().or_else(|| passfile::look_up(self.passfile.as_ref()?, wanted))
    }
}

/// The defaults notice a dead server in about a minute, where the system's take two hours.
fn keepalive(options: &Options) -> Result<Option<TcpKeepalive>> {
    let number = |key, default| Ok::<u32, Error>(options.number(key)?.filter(|given| *given > 0).unwrap_or(default));
    let keepalive = TcpKeepalive::new()
        .with_time(Duration::from_secs(number("keepalives_idle", 30)?.into()))
        .with_interval(Duration::from_secs(number("keepalives_interval", 10)?.into()))
        .with_retries(number("keepalives_count", 3)?);
    Ok((options.number("keepalives")? != Some(0)).then_some(keepalive))
}

impl Server {
    fn new([host, address, port]: [&str; 3]) -> Result<Self> {
        let port = port.parse().map_err(|_| url::malformed("or PGPORT has a port that is not a number up to 65535"))?;
        let host = match (host, address) {
            ("", "") => {
                let [packaged, usual] = SOCKET_DIRECTORIES;
                if socket_path(packaged, port).exists() { packaged } else { usual }
            }
            ("", address) => address,
            (host, _) => host,
        };
        Ok(Self { host: host.into(), address: (!address.is_empty()).then(|| address.into()), port })
    }

    pub fn unix_socket(&self) -> Option<PathBuf> {
        (self.address.is_none() && self.host.starts_with('/')).then(|| socket_path(&self.host, self.port))
    }
}

fn socket_path(directory: &str, port: u16) -> PathBuf {
    Path::new(directory).join(format!(".s.PGSQL.{port}"))
}

impl Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.unix_socket() {
            Some(path) => path.display().fmt(f),
            None if self.host.contains(':') => write!(f, "[{}]:{}", self.host, self.port),
            None => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

impl TlsSettings {
    fn new(options: &Options) -> Result<Self> {
        use SslMode::*;
        let modes = [
            ("disable", Disable),
            ("allow", Allow),
            ("prefer", Prefer),
            ("require", Require),
            ("verify-ca", VerifyCa),
            ("verify-full", VerifyFull),
        ];
        let roots = match options.get("sslrootcert") {
            Some("system") => Some(Roots::System),
            _ => options.file("sslrootcert", ".postgresql/root.crt").map(Roots::File),
        };
        let trusts_system = roots == Some(Roots::System);
        let mode = options.choice("sslmode", &modes)?.unwrap_or(if trusts_system { VerifyFull } else { Prefer });
        let direct = options.choice("sslnegotiation", &[("postgres", false), ("direct", true)])?.unwrap_or(false);
        if trusts_system && mode != VerifyFull {
            return Err(Error::usage(
                "sslrootcert=system needs sslmode=verify-full: anyone can get such a certificate",
            ));
        }
        if mode >= VerifyCa && roots.is_none() {
            return Err(Error::usage(
                "this sslmode checks the server's certificate, but there is no ~/.postgresql/root.crt: give \
                 sslrootcert=FILE, or sslrootcert=system for a public authority",
            ));
        }
        if direct && mode < Require {
            return Err(Error::usage("sslnegotiation=direct needs sslmode=require, verify-ca or verify-full"));
        }
        let certificate = options.file("sslcert", ".postgresql/postgresql.crt");
        let identity = match (certificate, options.file("sslkey", ".postgresql/postgresql.key")) {
            (Some(_), None) => return Err(Error::usage("the client certificate has no key: give sslkey=FILE")),
            (certificate, key) => certificate.zip(key),
        };
        let versions = [("TLSv1", false), ("TLSv1.1", false), ("TLSv1.2", false), ("TLSv1.3", true)];
        let only_tls13 = options.choice("ssl_min_protocol_version", &versions)?.unwrap_or(false);
        Ok(Self { mode, roots, identity, direct, send_name: options.number("sslsni")? != Some(0), only_tls13 })
    }
}
