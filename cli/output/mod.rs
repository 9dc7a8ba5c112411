//! What the commands print. Results go to stdout; progress and errors to stderr.

mod bars;
mod log;
mod narrator;
mod plan;
mod reports;
pub mod table;
mod text;

use lakeferry_common::Error;
use serde::Serialize;

pub use self::narrator::Narrator;
pub use self::reports::{cluster, job, jobs, resyncing, submitted};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    Silent,
}

impl Format {
    pub fn new(json: bool) -> Self {
        if json { Self::Json } else { Self::Text }
    }

    fn print(self, value: &impl Serialize, as_text: impl FnOnce() -> String) {
        match self {
            Self::Text => text::print(&as_text()),
            // On one line, so that a schedule's reports are JSON Lines.
            Self::Json => text::print(&(serde_json::to_string(value).expect("reports have a JSON form") + "\n")),
            Self::Silent => {}
        }
    }
}

pub fn next_run(time: chrono::DateTime<chrono::Utc>) {
    if time > chrono::Utc::now() {
        text::note(&reports::next_run(time));
    }
}

/// For a command that failed before it had a run to report on.
pub fn error(error: &Error, json: bool) {
    text::note(&format!("error: {error}"));
    let report =
        serde_json::json!({ "job": null, "status": "failed", "seconds": 0, "tables": [], "error": error.message });
    Format::new(json).print(&report, String::new);
}
