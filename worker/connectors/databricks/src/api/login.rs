//! The bearer token: a personal one, or one from OAuth, replaced before it expires.

use std::time::{Duration, SystemTime};

use lakeferry_common::source::Resolve;
use lakeferry_common::{Error, ErrorKind, Result};
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::backoff::{Backoff, Setback};
use super::http::{Pool, exchange};
use super::refusal;
use crate::location::{Credentials, Host, Machine, Settings};

/// How soon a personal token that was replaced in its file or profile is noticed.
const REREAD_AFTER: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Login {
    location: Resolve,
    /// Held while a token is fetched, so that many requests wait for one.
    token: Mutex<Option<Token>>,
}

struct Token {
    text: String,
    /// By the wall clock, which goes on while a machine sleeps.
    good_until: SystemTime,
}

#[derive(Deserialize)]
struct Grant {
    access_token: String,
    expires_in: Option<u32>,
}

impl Login {
    pub fn new(location: Resolve) -> Self {
        Self { location, token: Mutex::new(None) }
    }

    /// `refused` is a token that did not work, which is looked up or asked for again.
    pub async fn token(&self, host: &Host, pool: &Pool, refused: Option<&str>) -> Result<String> {
        let mut held = self.token.lock().await;
        let is_good = |token: &&Token| SystemTime::now() < token.good_until && refused != Some(token.text.as_str());
        if let Some(token) = held.as_ref().filter(is_good) {
            return Ok(token.text.clone());
        }
        let settings = Settings::gather(&(self.location)()?, &Machine)?;
        if settings.host != *host {
            return Err(Error::failed(format!("the location has changed from {host} to {}: run again", settings.host)));
        }
        let (text, life) = match settings.credentials {
            Credentials::Token(text) => (text, REREAD_AFTER),
            Credentials::Client { id, secret } => {
                let grant =
                    ask(host, pool, &id, &secret).await.map_err(|error| error.context("logging in by OAuth"))?;
                (grant.access_token, Duration::from_secs(grant.expires_in.unwrap_or(3600).into()) * 9 / 10)
            }
        };
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::usage("the Databricks token holds a space or another character that no token has"));
        }
        Ok(held.insert(Token { text, good_until: SystemTime::now() + life }).text.clone())
    }
}

async fn ask(host: &Host, pool: &Pool, id: &str, secret: &str) -> Result<Grant> {
    let mut backoff = Backoff::new(PATIENCE);
    loop {
        let request = pool.client()?.post(host.url("/oidc/v1/token")).basic_auth(id, Some(secret)).timeout(PATIENCE);
        let request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let request = request.body("grant_type=client_credentials&scope=all-apis");
        let (error, setback) = match exchange(request, &format!("Databricks at {host}")).await {
            Ok(answer) if answer.is_success() => return answer.json(),
            Ok(answer) => {
                let answer = refusal::hide(secret, answer);
                (refusal::explain(&answer, host), answer.setback())
            }
            Err(silence) => (silence.error, Some(Setback::Failure)),
        };
        match setback.filter(|_| error.kind == ErrorKind::Passing).and_then(|setback| backoff.after(setback)) {
            Some(pause) => tokio::time::sleep(pause).await,
            None => return Err(error),
        }
    }
}
