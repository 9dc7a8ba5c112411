//! When to cut.

use std::time::{Duration, Instant};

use lakeferry_common::ids::{LogPosition, Probe};
use lakeferry_common::log::{LogReader, Progress};
use lakeferry_common::protocol::Reading;
use lakeferry_common::{Result, lock};

use crate::tasks::TaskContext;

/// How often the source is told to free a log that has nothing for the job.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);
/// How often a table that cannot be followed just yet is tried.
const HELD_INTERVAL: Duration = Duration::from_millis(500);

pub struct Pace<'a> {
    task: &'a TaskContext,
    /// The last probe that was taken up, and the end of the log then.
    goal: (Probe, LogPosition),
    answered: Probe,
    /// Where the open cut began, and when.
    start: (LogPosition, Instant),
    first_change: Option<Instant>,
    progress: Progress,
    has_held: bool,
}

impl<'a> Pace<'a> {
    pub fn new(task: &'a TaskContext) -> Self {
        let (goal, answered, first_change, progress) = Default::default();
        let start = (LogPosition::default(), Instant::now());
        Self { task, goal, answered, start, first_change, progress, has_held: false }
    }

    /// Call it before each read.
    pub fn take_up_probe(&mut self, reader: &mut dyn LogReader) -> Result<()> {
        if let Some(probe) = self.new_probe() {
            self.goal = (probe, reader.end(&self.task.cancel)?);
        }
        self.start.1 = Instant::now();
        Ok(())
    }

    /// One at a time, so that frequent probes cannot put the answer off for ever.
    fn new_probe(&self) -> Option<Probe> {
        Some(lock(&self.task.live.steering).probe).filter(|probe| *probe > self.goal.0 && self.answered == self.goal.0)
    }

    pub fn has_answer(&self, position: LogPosition) -> bool {
        self.goal.0 > self.answered && position >= self.goal.1
    }

    pub fn has_enough(&mut self, progress: &Progress) -> bool {
        self.progress = *progress;
        *lock(&self.task.live.reading) = Some(Reading { end: progress.end.max(self.goal.1), oldest: progress.oldest });
        let (limits, (start, started)) = (&self.task.job.log, self.start);
        let is_due = match progress.rows {
            0 => progress.position > start && started.elapsed() >= IDLE_INTERVAL,
            _ => self.first_change.get_or_insert_with(Instant::now).elapsed() >= limits.flush_interval,
        };
        is_due
            || progress.rows >= limits.batch_rows
            || progress.bytes >= limits.batch_bytes
            || self.has_answer(progress.position)
            || self.new_probe().is_some()
            || (self.has_held && started.elapsed() >= HELD_INTERVAL)
    }

    /// Gives the ended cut's progress, and the probe that it answers.
    pub fn restart(&mut self, position: LogPosition, has_held: bool) -> (Progress, Probe) {
        if self.has_answer(position) {
            self.answered = self.goal.0;
        }
        (self.start.0, self.first_change, self.has_held) = (position, None, has_held);
        (std::mem::take(&mut self.progress), self.answered)
    }
}
