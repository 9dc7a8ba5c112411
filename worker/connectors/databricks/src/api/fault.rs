//! A failure, with what a caller needs to decide whether a write took effect.

use std::fmt::{self, Display};
use std::sync::LazyLock;

use lakeferry_common::{Error, ErrorKind};
use regex::Regex;

use super::wire::Status;
use super::wording;

const CONFLICT: &str = "2D521";
const CONFLICT_CLASSES: &[&str] = &["DELTA_CONCURRENT_", "DELTA_METADATA_CHANGED", "DELTA_PROTOCOL_CHANGED"];
/// The warehouse failed, not the statement, and not necessarily before the commit.
const PASSING_CODES: &[&str] = &[
    "ABORTED",
    "CANCELLED",
    "DEADLINE_EXCEEDED",
    "INTERNAL_ERROR",
    "IO_ERROR",
    "RESOURCE_EXHAUSTED",
    "SERVICE_UNDER_MAINTENANCE",
    "TEMPORARILY_UNAVAILABLE",
    "WORKSPACE_TEMPORARILY_UNAVAILABLE",
];

static CLASS: LazyLock<Regex> = LazyLock::new(|| wording::regex(r"\[([A-Z][A-Z0-9_]{3,}(?:\.[A-Z0-9_]+)*)\]"));
static SQL_STATE: LazyLock<Regex> = LazyLock::new(|| wording::regex(r"SQLSTATE: ([0-9A-Z]{5})"));

#[derive(Clone, Debug)]
pub struct Fault {
    pub error: Error,
    /// Databricks' name for the error, such as `TABLE_OR_VIEW_NOT_FOUND`.
    pub class: Option<String>,
    pub sql_state: Option<String>,
    /// The statement may have taken effect, or may yet.
    pub may_have_run: bool,
}

impl Fault {
    /// The class of a result that Databricks no longer keeps. Only running the query again helps.
    pub const RESULT_GONE: &str = "RESULT_GONE";

    pub fn is(&self, class_prefix: &str) -> bool {
        self.class.as_ref().is_some_and(|class| class.starts_with(class_prefix))
    }

    /// Another writer committed first, and this statement committed nothing.
    pub fn is_conflict(&self) -> bool {
        self.sql_state.as_deref() == Some(CONFLICT) || CONFLICT_CLASSES.iter().any(|class| self.is(class))
    }

    /// Of a statement that ended as `FAILED`.
    pub(super) fn of_statement(status: Status) -> Self {
        let text = wording::without_echo(&status.error.message);
        let find = |pattern: &Regex| pattern.captures(text).map(|found| found[1].to_owned());
        let sql_state = status.sql_state.filter(|state| !state.is_empty()).or_else(|| find(&SQL_STATE));
        let is_about_data = sql_state.as_ref().is_some_and(|state| state.starts_with("22") || state.starts_with("23"));
        let words = if is_about_data { wording::tidy(&wording::without_values(text)) } else { wording::tidy(text) };
        let code = status.error.code();
        let error = Error::failed(format!("Databricks says: {}", if words.is_empty() { code } else { &words }));

        let mut fault = Self { error, class: find(&CLASS), sql_state, may_have_run: false };
        let is_lost_connection = fault.sql_state.as_ref().is_some_and(|state| state.starts_with("08"));
        fault.may_have_run = !fault.is_conflict() && (is_lost_connection || PASSING_CODES.contains(&code));
        if fault.is_conflict() || fault.may_have_run {
            fault.error.kind = ErrorKind::Passing;
        }
        fault
    }

    pub(super) fn after_running(self) -> Self {
        Self { may_have_run: true, ..self }
    }

    pub(super) fn in_statement(mut self, sql: &str) -> Self {
        if !matches!(self.error.kind, ErrorKind::Cancelled | ErrorKind::Usage) {
            self.error.message = format!("{}; the statement was: {}", self.error, wording::statement(sql));
        }
        self
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, class: None, sql_state: None, may_have_run: false }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}
