//! Pausing, resuming and recopying tables, as a user asks.

use lakeferry_common::ids::TableId;
use lakeferry_common::job::Pattern;
use lakeferry_common::protocol::Steer;
use lakeferry_common::{Error, Result};

use crate::machine::{Assignment, Run};

impl Run {
    pub fn is_paused(&self) -> bool {
        self.end.is_none() && self.stream.as_ref().is_some_and(|stream| stream.is_paused)
    }

    /// An error means that nothing has changed.
    pub(in crate::machine) fn steer(&mut self, steer: Steer) -> Result<()> {
        let job = &self.spec.name;
        if self.stream.is_none() {
            return Err(Error::usage(format!("that needs a job with --mode cdc, and {job} is not one")));
        } else if self.end.is_some() && !matches!(steer, Steer::Resync(_)) {
            return Err(Error::failed(format!("the job {job} is not running: its sync command starts it")));
        }
        match steer {
            Steer::Pause(patterns) => self.set_paused(&patterns, true)?,
            Steer::Resume(patterns) => {
                self.set_paused(&patterns, false)?;
                if self.matching(&patterns)?.iter().any(|id| self.tables[id.0 as usize].error().is_some()) {
                    self.restart_capture();
                }
            }
            Steer::Resync(patterns) => {
                let is_followed = |id: &TableId| self.spec.options_for(&self.tables[id.0 as usize].name).follows_log();
                let meant = self.matching(&patterns)?;
                if !meant.is_empty() && !meant.iter().any(is_followed) {
                    return Err(Error::usage("none of those tables has --mode cdc: each run copies them"));
                }
                self.resync = Some(match self.resync.take() {
                    Some(earlier) if earlier.is_empty() || patterns.is_empty() => Vec::new(),
                    earlier => [earlier.unwrap_or_default(), patterns].concat(),
                });
                self.restart_capture();
            }
            Steer::CatchUp => self.stream.iter_mut().for_each(super::Stream::probe),
        }
        Ok(())
    }

    /// A new capture defines every table anew, and that has each one tried again.
    pub(in crate::machine) fn restart_capture(&mut self) {
        self.revoke(|lease| matches!(lease.assignment, Assignment::Capture { .. }));
    }

    /// A commit that is under way runs to its end, and a copy lets go of its snapshot.
    fn set_paused(&mut self, patterns: &[Pattern], is_paused: bool) -> Result<()> {
        for id in self.matching(patterns)? {
            let table = &mut self.tables[id.0 as usize];
            table.is_paused = is_paused;
            if let Some(following) = &mut table.following {
                following.is_lagging = true;
            }
            if is_paused && table.needs_snapshot() {
                table.wait();
                self.revoke(|lease| lease.reads(id));
            }
        }
        if let Some(stream) = self.stream.as_mut().filter(|_| patterns.is_empty() || !is_paused) {
            stream.is_paused = is_paused;
        }
        Ok(())
    }

    fn matching(&self, patterns: &[Pattern]) -> Result<Vec<TableId>> {
        let is_idle = |pattern: &&Pattern| !self.tables.iter().any(|table| pattern.matches(&table.name));
        if let Some(idle) = patterns.iter().find(is_idle).filter(|_| !self.tables.is_empty()) {
            idle.check()?;
            return Err(Error::usage(format!("none of the job's tables matches '{}'", idle.as_str())));
        }
        let is_meant = |name| patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(name));
        Ok(self.tables().filter(|(_, table)| is_meant(&table.name)).map(|(id, _)| id).collect())
    }
}
