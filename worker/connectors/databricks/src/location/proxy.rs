//! A proxy that a location names. Without one, `HTTPS_PROXY` and `NO_PROXY` apply.

use lakeferry_common::{Error, Result};
use url::Url;

use super::host::is_loopback;

#[derive(Clone)]
pub struct Proxy {
    pub url: Url,
    /// A user and a password.
    pub login: Option<(String, String)>,
    /// Hosts to reach directly, as `NO_PROXY` lists them.
    pub except: String,
}

impl Proxy {
    pub(super) fn new(address: &str, user: Option<String>, password: Option<String>, except: &str) -> Result<Self> {
        if address.contains('@') {
            return Err(Error::usage("a proxy's address takes no login: give it as proxy_user and proxy_password"));
        }
        let scheme = if address.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{address}")).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Error::usage("the proxy's address is not like http://HOST:PORT"))?;
        if user.is_none() && password.is_some() {
            return Err(Error::usage("the proxy has a password but no user"));
        }
        // Java writes `*.a.com|b.com` for `.a.com,b.com`.
        let except = except.replace('|', ",").replace("*.", ".");
        Ok(Self { url, login: user.map(|user| (user, password.unwrap_or_default())), except })
    }

    pub(super) fn is_loopback(&self) -> bool {
        is_loopback(&self.url)
    }
}
