//! Moving the mark on, making consistent points, and letting go of cuts.

use lakeferry_common::ids::{Digest, Probe};
use lakeferry_common::protocol::{ConsistentPoint, Event, EventKind, Start, TableVersion};

use super::{FIRST_PROBE, Following, Stream};
use crate::machine::retry::Retry;
use crate::machine::{Assignment, Phase, Run, Table};

/// Waves wait for the target once this many points do.
const MOST_UNRECORDED: usize = 64;

impl Run {
    /// Goes through every wave that no table holds up.
    pub(in crate::machine) fn advance(&mut self) {
        let Some(stream) = self.stream.as_mut().filter(|stream| stream.head.is_some()) else { return };
        while !stream.is_done && !self.tables.iter().any(|table| table.holds_up(&stream.mark)) {
            if std::mem::take(&mut stream.is_stale) {
                let met = stream.make_point(&self.tables);
                stream.is_done = !self.spec.log.follow && met >= FIRST_PROBE;
            }
            let has_room = !stream.is_done && stream.unrecorded.len() < MOST_UNRECORDED;
            let Some(wave) = stream.queue.pop_front_if(|_| has_room) else { break };
            for id in &wave.changed {
                if let Some(following) = &mut self.tables[id.0 as usize].following {
                    following.expect(&stream.mark, &wave.mark, wave.oldest);
                }
            }
            if stream.answers < FIRST_PROBE && wave.answers >= FIRST_PROBE {
                self.tables.iter_mut().filter_map(|it| it.following.as_mut()).for_each(|it| it.is_put_off = false);
            }
            (stream.mark, stream.answers, stream.is_stale) = (wave.mark, wave.answers, true);
        }
        // A table that has gone may come back, and DDL may mend what it broke. Any other waits for someone to act.
        let may_heal = |it: &Following| self.spec.log.follow && it.lineage.is_none() && it.position.is_some();
        let is_over =
            |table: &Table| table.following.as_ref().is_none_or(|it| table.error().is_some() && !may_heal(it));
        stream.is_done |= !self.tables.is_empty() && self.tables.iter().all(is_over);
        let (is_done, most) = (stream.is_done, self.spec.log.max_backlog);
        for table in self.tables.iter_mut().filter(|table| stream.gives_up(table, most)) {
            let message = "more than --max-backlog was waiting for it, so it will be recopied when it goes on";
            table.note(Event::new(EventKind::BacklogDropped, message));
        }
        if is_done {
            self.revoke(|lease| matches!(lease.assignment, Assignment::Capture { .. }));
            self.end_following();
        }
    }

    /// Once the last point is recorded.
    fn end_following(&mut self) {
        if self.to_record().is_none() {
            for table in self.tables.iter_mut().filter(|table| table.phase == Phase::Following) {
                table.phase = Phase::Published(table.following.as_ref().map(|it| it.taken).unwrap_or_default());
            }
        }
    }

    /// How many points are to be written, and from which cut on to keep changes, if there is anything to do.
    pub fn to_record(&self) -> Option<(usize, Start)> {
        // A run that follows no table may not have stored its cut, and must leave the earlier ones be.
        let is_followed = |table: &Table| table.following.as_ref().is_some_and(|it| it.lineage.is_some());
        let stream =
            self.stream.as_ref().filter(|it| !it.unrecorded.is_empty() || self.tables.iter().any(is_followed))?;
        let needy = self.tables.iter().filter(|table| !stream.gives_up(table, self.spec.log.max_backlog));
        let needed = needy.filter_map(needed_from).chain([stream.mark.next()]).min_by_key(|start| start.cut)?;
        let keep_from = if needed.cut > stream.oldest.cut { needed } else { stream.oldest };
        (!stream.unrecorded.is_empty() || keep_from != stream.oldest).then_some((stream.unrecorded.len(), keep_from))
    }

    pub(in crate::machine) fn recorded(&mut self, points: usize, keep_from: Start) {
        let Some(stream) = &mut self.stream else { return };
        for (point, met) in stream.unrecorded.drain(..points) {
            (stream.recorded, stream.met) = (Some(point.position), stream.met.max(met));
        }
        (stream.oldest, stream.record_retry) = (keep_from, Retry::default());
    }
}

impl Stream {
    /// Gives the probe that the point meets: none, unless it has every table that can be had.
    fn make_point(&mut self, tables: &[Table]) -> Probe {
        let mark = &self.mark;
        let followed = || tables.iter().filter(|it| it.following.is_some() && !matches!(it.phase, Phase::Published(_)));
        let version = |table: &Table| {
            let version = table.following.as_ref().and_then(|following| following.taken.version);
            (table.name.to_string(), TableVersion { target: table.location.clone(), version })
        };
        let behind = || followed().filter(|table| !table.is_at(mark));
        let met = if behind().all(Table::has_ended) { self.answers } else { Probe::default() };
        let point = ConsistentPoint {
            cut: mark.cut,
            position: mark.shown.clone(),
            time: mark.time,
            tables: followed().filter(|table| table.is_at(mark)).map(version).collect(),
            not_at_cut: behind().map(|table| table.name.to_string()).collect(),
        };
        let says = (Digest::of(&(&point.tables, &point.not_at_cut)), met);
        let is_news = self.last_point.replace(says) != Some(says);
        if is_news && (!point.tables.is_empty() || met > self.met) {
            self.unrecorded.push((point, met));
        }
        met
    }

    /// Whether more is waiting for a table that has stopped than is kept.
    fn gives_up(&self, table: &Table, max_backlog: u64) -> bool {
        let waiting = |start: Start| self.mark.bytes.saturating_sub(start.bytes);
        table.has_stopped() && needed_from(table).is_some_and(|start| waiting(start) > max_backlog)
    }
}

fn needed_from(table: &Table) -> Option<Start> {
    table.following.as_ref().filter(|following| following.is_pending()).map(|following| following.next)
}
