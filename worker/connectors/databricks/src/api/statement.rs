//! Submits a statement and sees it to its end. One that is abandoned would go on, and could commit later.

use std::time::{Duration, Instant};

use bytes::Bytes;
use lakeferry_common::{Cancel, Error};
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde_json::json;

use super::Fault;
use super::client::{Call, Client};
use super::slots::EXITING;
use super::wire::{Finished, Progress, State};

pub const STATEMENTS: &str = "/api/2.0/sql/statements";
const MAX_STATEMENT_BYTES: usize = 16 << 20;
/// The least that Databricks takes, but for none. Until it is over there is no id to cancel by.
const FIRST_WAIT: &str = "5s";
const FIRST_POLL: Duration = Duration::from_millis(50);
const SLOWEST_POLL: Duration = Duration::from_secs(1);
const BUSY_PATIENCE: Duration = Duration::from_secs(5 * 60);
const MENTION_PENDING_AFTER: Duration = Duration::from_secs(10);
/// A classic warehouse starts in about four minutes.
const PENDING_PATIENCE: Duration = Duration::from_secs(30 * 60);
const CANCEL_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub enum Delivery {
    Inline,
    Links,
}

pub struct Statement<'a> {
    pub client: &'a Client,
    pub warehouse: &'a str,
    pub cancel: &'a Cancel,
}

impl Statement<'_> {
    pub async fn execute(&self, sql: &str, delivery: Delivery) -> Result<Finished, Fault> {
        let submitted = self.submit(sql, delivery).await?;
        let id = submitted.statement_id.clone();
        let ended = match EXITING
            .guard(self.wait(submitted, self.cancel))
            .await
            .unwrap_or_else(|error| Err(error.into()))
        {
            Ok(ended) => ended,
            Err(fault) => {
                let state = self.stop(&id).await;
                return Err(Fault { may_have_run: !matches!(state, Some(State::Canceled | State::Failed)), ..fault });
            }
        };
        let unsure = |message: &str| Err(Fault::from(Error::passing(message)).after_running());
        match ended.status.state {
            State::Succeeded => Ok(Finished {
                id,
                manifest: ended.manifest.unwrap_or_default(),
                first: ended.result.unwrap_or_default(),
            }),
            State::Failed => Err(Fault::of_statement(ended.status)),
            State::Closed => unsure("the statement succeeded, but Databricks no longer has its result"),
            _ => unsure("the statement was cancelled in Databricks"),
        }
    }

    async fn submit(&self, sql: &str, delivery: Delivery) -> Result<Progress, Fault> {
        if sql.len() > MAX_STATEMENT_BYTES {
            return Err(Error::failed("the statement is longer than the 16 MiB that Databricks takes").into());
        }
        let (disposition, format) = match delivery {
            Delivery::Inline => ("INLINE", "JSON_ARRAY"),
            Delivery::Links => ("EXTERNAL_LINKS", "ARROW_STREAM"),
        };
        let body = json!({
            "statement": sql,
            "warehouse_id": self.warehouse,
            "disposition": disposition,
            "format": format,
            "wait_timeout": FIRST_WAIT,
            "on_wait_timeout": "CONTINUE",
        });
        let body = Bytes::from(body.to_string());
        let call = Call {
            complete: &|request| request.header(CONTENT_TYPE, "application/json").body(body.clone()),
            is_repeatable: false,
            patience: BUSY_PATIENCE,
            ..Call::new(Method::POST, STATEMENTS)
        };
        let answer = self.client.send(call, self.cancel).await?;
        if answer.status == 404 {
            let advice = format!("check the host, and that it has the SQL warehouse {}", self.warehouse);
            return Err(self.client.refusal(&answer).context(advice).into());
        }
        self.client.accept(answer)?.json().map_err(|error| Fault::from(error).after_running())
    }

    async fn wait(&self, mut progress: Progress, cancel: &Cancel) -> Result<Progress, Fault> {
        let path = format!("{STATEMENTS}/{}", progress.statement_id);
        let (start, mut pause, mut has_mentioned) = (Instant::now(), FIRST_POLL, false);
        loop {
            match progress.status.state {
                State::Pending if start.elapsed() > PENDING_PATIENCE => {
                    let message = format!("the SQL warehouse {} has not started in 30 minutes", self.warehouse);
                    return Err(Error::passing(message).into());
                }
                State::Pending if start.elapsed() > MENTION_PENDING_AFTER && !has_mentioned => {
                    tracing::warn!("waiting for the SQL warehouse {} to start, or to have room", self.warehouse);
                    has_mentioned = true;
                }
                State::Pending | State::Running => {}
                _ => return Ok(progress),
            }
            cancel.guard(tokio::time::sleep(pause)).await?;
            pause = (pause * 3 / 2).min(SLOWEST_POLL);
            progress = self.poll(&path, cancel).await?;
        }
    }

    async fn poll(&self, path: &str, cancel: &Cancel) -> Result<Progress, Fault> {
        let answer = self.client.send(Call { patience: BUSY_PATIENCE, ..Call::new(Method::GET, path) }, cancel).await?;
        if answer.status == 404 {
            return Err(Error::passing("Databricks has lost track of the statement").into());
        }
        Ok(self.client.accept(answer)?.json()?)
    }

    /// How it ended, if that could be learnt. A request to cancel can lose the race with the commit.
    async fn stop(&self, id: &str) -> Option<State> {
        let (path, regardless) = (format!("{STATEMENTS}/{id}"), Cancel::default());
        let stopping = async {
            let cancel_path = format!("{path}/cancel");
            let call = Call {
                complete: &|request| request.header(CONTENT_TYPE, "application/json").body("{}"),
                ..Call::new(Method::POST, &cancel_path)
            };
            self.client.send(call, &regardless).await?;
            self.wait(self.poll(&path, &regardless).await?, &regardless).await
        };
        let ended = tokio::time::timeout(CANCEL_PATIENCE, stopping).await.ok().and_then(Result::ok);
        if ended.is_none() {
            tracing::warn!("could not see the Databricks statement {id} end: it may still be running");
        }
        ended.map(|progress| progress.status.state)
    }
}
