//! A workspace's address.

use std::fmt::{self, Display};

use lakeferry_common::{Error, Result};
use url::Url;

use super::credentials::no_passwords;

const DATABRICKS_DOMAINS: &[&str] =
    &[".databricks.com", ".azuredatabricks.net", ".databricks.us", ".databricks.azure.us", ".databricks.azure.cn"];

/// Displays as `name[:port]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host(Url);

impl Host {
    pub fn new(authority: &str, encrypted: bool) -> Result<Self> {
        if authority.contains('@') {
            return Err(no_passwords());
        }
        let url = Url::parse(&format!("{}://{authority}", if encrypted { "https" } else { "http" })).ok();
        let url = url.filter(|url| url.path() == "/" && url.fragment().is_none()).ok_or_else(|| {
            Error::usage("the Databricks host is not valid: it looks like dbc-a1b2c3d4-e5f6.cloud.databricks.com")
        })?;
        let host = Self(url);
        if !encrypted && !host.is_loopback() {
            return Err(Error::usage(format!(
                "without TLS the credentials for {host} would travel in the clear: ssl=0 and http:// are for loopback only"
            )));
        }
        Ok(host)
    }

    /// As variables and profiles have it: often all that was in the browser's address bar.
    pub fn from_address(address: &str) -> Result<Self> {
        let (scheme, rest) = address.split_once("://").unwrap_or(("https", address));
        Self::new(rest.split(['/', '?', '#']).next().unwrap_or(rest), !scheme.eq_ignore_ascii_case("http"))
    }

    /// `path` starts with a slash, and is already encoded.
    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", &self.0[..url::Position::BeforePath])
    }

    pub fn is_encrypted(&self) -> bool {
        self.0.scheme() == "https"
    }

    pub fn is_loopback(&self) -> bool {
        is_loopback(&self.0)
    }

    pub fn is_databricks(&self) -> bool {
        self.0.domain().is_some_and(|name| DATABRICKS_DOMAINS.iter().any(|domain| name.ends_with(domain)))
    }

    /// Whether rows may be fetched from `link`: in the clear only where the workspace itself is.
    pub fn may_link_to(&self, link: &Url) -> bool {
        link.scheme() == "https" || (!self.is_encrypted() && is_loopback(link))
    }
}

impl Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.authority())
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(url::Host::Domain(name)) => name == "localhost",
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
