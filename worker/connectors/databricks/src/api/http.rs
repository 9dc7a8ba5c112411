//! One HTTP exchange, and the pools of connections that it uses.

use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use lakeferry_common::{Context, Error, Result, with_causes};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{NoProxy, RequestBuilder, redirect};
use serde::de::DeserializeOwned;

use super::backoff::Setback;
use super::wording;
use crate::location::{Host, Proxy};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Shorter than servers keep an idle connection: a statement sent as one closes counts as lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

/// Built at first use, since that reads the system's certificates.
pub struct Pool {
    proxy: Option<Proxy>,
    is_encrypted: bool,
    client: OnceLock<Result<reqwest::Client>>,
}

impl Pool {
    pub fn new(host: &Host, proxy: Option<Proxy>) -> Self {
        Self { proxy, is_encrypted: host.is_encrypted(), client: OnceLock::new() }
    }

    pub fn client(&self) -> Result<&reqwest::Client> {
        self.client
            .get_or_init(|| self.build().or_failed("setting up HTTP for Databricks"))
            .as_ref()
            .map_err(Error::clone)
    }

    fn build(&self) -> reqwest::Result<reqwest::Client> {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("lakeferry/", env!("CARGO_PKG_VERSION")))
            // A redirect leads to a login page, and could take credentials elsewhere.
            .redirect(redirect::Policy::none())
            // Files move faster on connections of their own than as streams of one.
            .http1_only()
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT);
        match &self.proxy {
            Some(Proxy { url, login, except }) => {
                let proxy = reqwest::Proxy::all(url.as_str())?.no_proxy(NoProxy::from_string(except));
                builder.proxy(login.iter().fold(proxy, |proxy, (user, password)| proxy.basic_auth(user, password)))
            }
            None if self.is_encrypted => builder,
            // What is not encrypted must not leave this machine through `HTTP_PROXY`.
            None => builder.no_proxy(),
        }
        .build()
    }
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Answer {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn header(&self, name: impl reqwest::header::AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Why the same request might fare better later.
    pub fn setback(&self) -> Option<Setback> {
        match self.status {
            429 | 503 => Some(Setback::Busy(self.retry_after())),
            408 | 500 | 502 | 504.. => Some(Setback::Failure),
            _ => None,
        }
    }

    /// The parser's own words could quote a row or a link.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(|error| {
            let at = error.column();
            Error::passing(format!("the reply is not the JSON that Databricks sends (at byte {at}): check the host"))
        })
    }

    fn retry_after(&self) -> Option<Duration> {
        let text = self.header(RETRY_AFTER)?.trim();
        let until = || (chrono::DateTime::parse_from_rfc2822(text).ok()?.to_utc() - chrono::Utc::now()).to_std().ok();
        text.parse().ok().map(Duration::from_secs).or_else(until)
    }
}

/// A request that got no whole answer.
pub struct Silence {
    pub error: Error,
    pub may_have_arrived: bool,
}

/// `peer` is what a message calls the server, whose URL may be a secret.
pub async fn exchange(request: RequestBuilder, peer: &str) -> Result<Answer, Silence> {
    let answer = async {
        let mut response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), std::mem::take(response.headers_mut()));
        Ok(Answer { status, headers, body: response.bytes().await? })
    };
    answer.await.map_err(|error: reqwest::Error| {
        let may_have_arrived = !error.is_connect() && !error.is_builder();
        let is_malformed = error.is_builder();
        let cause = wording::tidy(&with_causes(&error.without_url()));
        let error = if may_have_arrived {
            Error::passing(format!("the reply from {peer} was lost: {cause}"))
        } else if is_malformed || cause.contains("certificate") || cause.contains("proxy authorization") {
            Error::failed(format!("cannot reach {peer}: {cause}"))
        } else {
            Error::passing(format!("cannot reach {peer}: {cause}"))
        };
        Silence { error, may_have_arrived }
    })
}
