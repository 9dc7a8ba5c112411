//! The state as workers and users see it.

mod lag;
mod orders;
mod reports;

pub use self::lag::log_report;
pub use self::orders::{holding, steering, task};
pub use self::reports::{job_report, job_summaries, workers};
