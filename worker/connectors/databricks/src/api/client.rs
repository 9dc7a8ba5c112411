//! Requests to a workspace: logged in, and sent again where that is safe.

use std::time::Duration;

use lakeferry_common::source::Resolve;
use lakeferry_common::{Cancel, Error, ErrorKind};
use reqwest::{Method, RequestBuilder};

use super::backoff::{Backoff, Setback};
use super::http::{Answer, Pool, exchange};
use super::login::Login;
use super::{Fault, refusal};
use crate::location::{Host, Settings};

const TIMEOUT: Duration = Duration::from_secs(90);

pub struct Client {
    pub host: Host,
    /// For links to results. It never sees a token.
    pub downloads: Pool,
    pool: Pool,
    login: Login,
    workspace_id: Option<String>,
}

pub struct Call<'a> {
    pub method: Method,
    /// Encoded, with its query.
    pub path: &'a str,
    /// Adds the body and headers, once for each attempt.
    pub complete: &'a (dyn Fn(RequestBuilder) -> RequestBuilder + Sync),
    /// If not, it is sent again only when it was certainly not acted on, and is never left in flight.
    pub is_repeatable: bool,
    /// How long to wait in all for a workspace that is busy.
    pub patience: Duration,
}

impl<'a> Call<'a> {
    pub fn new(method: Method, path: &'a str) -> Self {
        Self { method, path, complete: &|request| request, is_repeatable: true, patience: Duration::from_secs(60) }
    }
}

impl Client {
    pub fn new(settings: Settings, location: Resolve) -> Self {
        Self {
            downloads: Pool::new(&settings.host, settings.download_proxy),
            pool: Pool::new(&settings.host, settings.proxy),
            host: settings.host,
            login: Login::new(location),
            workspace_id: settings.workspace_id,
        }
    }

    /// Gives any answer that trying again would not change, whatever its status.
    pub async fn send(&self, call: Call<'_>, cancel: &Cancel) -> Result<Answer, Fault> {
        let peer = format!("Databricks at {}", self.host);
        let mut backoff = Backoff::new(call.patience);
        let mut has_logged_in_again = false;
        loop {
            let token = cancel.guard(self.login.token(&self.host, &self.pool, None)).await??;
            let sent = exchange(self.request(&call, &token)?, &peer);
            let outcome = if call.is_repeatable { cancel.guard(sent).await? } else { sent.await };
            let (error, setback, may_have_run) = match outcome.map(|answer| refusal::hide(&token, answer)) {
                // An expired token is answered with either status.
                Ok(answer) if matches!(answer.status, 401 | 403) && !has_logged_in_again => {
                    if cancel.guard(self.login.token(&self.host, &self.pool, Some(&token))).await?? == token {
                        return Ok(answer);
                    }
                    has_logged_in_again = true;
                    continue;
                }
                Ok(answer) => match answer.setback() {
                    Some(setback) => (self.refusal(&answer), setback, setback == Setback::Failure),
                    None => return Ok(answer),
                },
                Err(silence) => (silence.error, Setback::Failure, silence.may_have_arrived),
            };
            let may_retry = error.kind == ErrorKind::Passing && (call.is_repeatable || !may_have_run);
            let Some(pause) = backoff.after(setback).filter(|_| may_retry) else {
                return Err(Fault { may_have_run, ..error.into() });
            };
            tracing::debug!(%error, ?pause, "trying a request again");
            cancel.guard(tokio::time::sleep(pause)).await?;
            has_logged_in_again = false;
        }
    }

    /// Turns any answer but a success into an error.
    pub fn accept(&self, answer: Answer) -> Result<Answer, Error> {
        if answer.is_success() { Ok(answer) } else { Err(self.refusal(&answer)) }
    }

    pub fn refusal(&self, answer: &Answer) -> Error {
        refusal::explain(answer, &self.host)
    }

    fn request(&self, call: &Call<'_>, token: &str) -> Result<RequestBuilder, Error> {
        let request = self.pool.client()?.request(call.method.clone(), self.host.url(call.path));
        let request =
            self.workspace_id.iter().fold(request, |request, id| request.header("X-Databricks-Workspace-Id", id));
        Ok((call.complete)(request.bearer_auth(token).timeout(TIMEOUT)))
    }
}
