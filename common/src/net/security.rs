//! The cluster token and TLS, for those who listen and those who dial.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity, Server, ServerTlsConfig};
use tonic::{Request, Status};

use crate::{Context, Error, Result};

const HEADER: &str = "authorization";
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// Enough in flight to fill a fast link between regions.
const STREAM_WINDOW: u32 = 8 << 20;
const CONNECTION_WINDOW: u32 = 1 << 30;

/// A channel whose calls carry the token.
pub type Link = InterceptedService<Channel, Token>;

/// Has no `Debug` or `Display`, so it cannot be logged.
#[derive(Clone)]
pub struct Token(AsciiMetadataValue);

impl Token {
    pub fn from_env() -> Result<Self> {
        let token = std::env::var("LAKEFERRY_TOKEN").unwrap_or_default();
        if token.trim().is_empty() {
            return Err(Error::usage("set LAKEFERRY_TOKEN to the cluster's token, the same for all its processes"));
        }
        Self::new(token.trim())
    }

    /// For a process that only calls itself.
    pub fn random() -> Self {
        Self::new(&uuid::Uuid::new_v4().to_string()).expect("a UUID is ASCII")
    }

    fn new(token: &str) -> Result<Self> {
        let mut value = AsciiMetadataValue::try_from(format!("Bearer {token}"))
            .map_err(|_| Error::usage("LAKEFERRY_TOKEN holds a control character"))?;
        value.set_sensitive(true);
        Ok(Self(value))
    }

    pub fn check(&self) -> TokenCheck {
        TokenCheck(Sha256::digest(self.0.as_bytes()).into())
    }
}

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert(HEADER, self.0.clone());
        Ok(request)
    }
}

/// Refuses a call before its body is parsed. It compares digests, so timing does not give away even the length.
#[derive(Clone)]
pub struct TokenCheck([u8; 32]);

impl Interceptor for TokenCheck {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let offered = request.metadata().get(HEADER).map(|value| value.as_bytes()).unwrap_or_default();
        match bool::from(Sha256::digest(offered)[..].ct_eq(&self.0)) {
            true => Ok(request),
            false => Err(Status::unauthenticated("the token is missing or wrong")),
        }
    }
}

#[derive(Clone, Debug, clap::Args)]
pub struct ListenOptions {
    /// The address to listen on. Off loopback it needs TLS or --insecure-plaintext
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: String,
    /// Serve TLS with this PEM certificate chain, and use TLS to reach the rest of the cluster
    #[arg(long, value_name = "FILE", env = "LAKEFERRY_TLS_CERT", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, value_name = "FILE", env = "LAKEFERRY_TLS_KEY", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Use TLS to reach the rest of the cluster, trusting this PEM file [default: the system's roots]
    #[arg(long, value_name = "FILE", env = "LAKEFERRY_TLS_CA")]
    pub tls_ca: Option<PathBuf>,
    /// Listen off loopback without TLS, so that the token and rows cross the network in the clear
    #[arg(long)]
    pub insecure_plaintext: bool,
}

pub struct Listener {
    pub server: Server,
    pub incoming: TcpIncoming,
    pub address: SocketAddr,
    pub has_tls: bool,
}

impl ListenOptions {
    pub async fn bind(&self) -> Result<Listener> {
        let doing = format!("listening on {}", self.listen);
        let addresses: Vec<_> = tokio::net::lookup_host(&self.listen).await.or_usage(&doing)?.collect();
        let mut server = Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(1 << 20);
        let tls = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        if let Some((cert, key)) = tls {
            let config = ServerTlsConfig::new().identity(Identity::from_pem(read(cert)?, read(key)?));
            server = server.tls_config(config).or_usage("reading --tls-cert and --tls-key")?;
        } else if !self.insecure_plaintext && addresses.iter().any(|address| !address.ip().is_loopback()) {
            return Err(Error::usage(format!(
                "{} is not a loopback address: give --tls-cert and --tls-key, or --insecure-plaintext",
                self.listen
            )));
        }
        let listener = TcpListener::bind(&*addresses).await.or_failed(&doing)?;
        let address = listener.local_addr().or_failed(&doing)?;
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        Ok(Listener { server, incoming, address, has_tls: tls.is_some() })
    }

    pub fn dialer(&self, token: Token) -> Result<Dialer> {
        let dialer = Dialer::new(token, self.tls_ca.as_deref())?;
        Ok(Dialer { prefers_tls: dialer.prefers_tls || self.tls_cert.is_some(), ..dialer })
    }
}

#[derive(Clone)]
pub struct Dialer {
    token: Token,
    ca: Option<Certificate>,
    /// For addresses that do not start with `http://` or `https://`.
    prefers_tls: bool,
}

impl Dialer {
    pub fn new(token: Token, ca: Option<&Path>) -> Result<Self> {
        let ca = ca.map(read).transpose()?.map(Certificate::from_pem);
        Ok(Self { token, prefers_tls: ca.is_some(), ca })
    }

    /// Puts the token on a channel that needs no dialling.
    pub fn authorize(&self, channel: Channel) -> Link {
        InterceptedService::new(channel, self.token.clone())
    }

    /// Connects on first use, and again after a fault.
    pub fn link(&self, address: &str) -> Result<Link> {
        let url = match (address.contains("://"), self.prefers_tls) {
            (true, _) => address.to_owned(),
            (false, true) => format!("https://{address}"),
            (false, false) => format!("http://{address}"),
        };
        let doing = format!("the address '{}'", crate::location::redact(address));
        let mut endpoint = Endpoint::from_shared(url)
            .or_usage(&doing)?
            .connect_timeout(Duration::from_secs(2))
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT);
        if endpoint.uri().scheme_str() == Some("https") {
            let config = match &self.ca {
                Some(ca) => ClientTlsConfig::new().ca_certificate(ca.clone()),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            endpoint = endpoint.tls_config(config).or_usage(&doing)?;
        }
        Ok(self.authorize(endpoint.connect_lazy()))
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).or_usage(format_args!("reading {}", path.display()))
}
