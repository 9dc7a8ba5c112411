//! Classifies and words an answer that is not a success.

use lakeferry_common::{Error, ErrorKind};

use super::http::Answer;
use super::wire::Complaint;
use super::wording;
use crate::location::Host;

pub fn explain(answer: &Answer, host: &Host) -> Error {
    // Any other body is a page of some gateway's, which can echo the request's headers.
    let complaint = answer.json::<Complaint>().unwrap_or_default();
    let is_about_token = complaint.message.to_ascii_lowercase().contains("token");
    let cause = match answer.status {
        300..=399 => "redirects to a login page: check the host, and whether it can only be reached by a private link",
        401 => "refused the credentials: check them, and whether they have expired",
        403 if is_about_token => "refused the credentials: check them, and whether they have expired",
        403 => "denied permission: check the grants, and the workspace's IP access list",
        404 => "has no such thing",
        407 => "is behind a proxy that refused the login: check the proxy's user and password",
        429 | 503 => "is busy",
        408 | 500.. => "is failing",
        _ => "refused the request",
    };
    let kind = if answer.setback().is_some() { ErrorKind::Passing } else { ErrorKind::Failed };
    let words = format!("HTTP {} {} {}", answer.status, complaint.code(), wording::without_echo(&complaint.message));
    Error::new(kind, format!("Databricks at {host} {cause} ({})", wording::tidy(&words)))
}

/// Servers have been known to quote the credentials that they refuse.
pub fn hide(secret: &str, mut answer: Answer) -> Answer {
    // Anything shorter would match inside ordinary words.
    if !answer.is_success() && secret.len() >= 6 {
        answer.body = String::from_utf8_lossy(&answer.body).replace(secret, "***").into();
    }
    answer
}
