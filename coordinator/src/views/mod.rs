//! The state as workers and users see it.

mod orders;
mod reports;

pub use self::orders::{holding, task};
pub use self::reports::{job_report, job_summaries, workers};
