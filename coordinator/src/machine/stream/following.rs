//! One table's place in the log.

use chrono::{DateTime, Utc};
use lakeferry_common::Result;
use lakeferry_common::ids::{CutNumber, LogPosition, TableId};
use lakeferry_common::protocol::{Finding, Lineage, Mark, Published, Start, Visit};
use serde::{Deserialize, Serialize};

use super::FIRST_PROBE;
use crate::machine::retry::Retry;
use crate::machine::{Phase, Run, Table};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Following {
    /// `None` while its changes are not captured.
    pub lineage: Option<Lineage>,
    /// The target's. `None` until its owner has looked.
    pub position: Option<LogPosition>,
    /// It has taken all cuts before this, as far as they concern it.
    pub next: Start,
    /// The last mark that had news for it.
    pub(super) changed: CutNumber,
    /// While it is pending: the position that it has reached, and when the change after that was committed.
    pub behind: (LogPosition, Option<DateTime<Utc>>),
    /// It may have much to take, so no one waits for it.
    pub is_lagging: bool,
    /// It failed on what an earlier run had left, and waits for the changes since, which may mend that.
    pub(super) is_put_off: bool,
    pub taken: Published,
}

impl Following {
    pub fn is_pending(&self) -> bool {
        self.lineage.is_some() && self.changed >= self.next.cut
    }

    /// Its copy was taken after the mark.
    fn is_ahead_of(&self, mark: &Mark) -> bool {
        self.position.is_some_and(|position| position > mark.position)
    }

    /// The cuts after `from`, up to `mark`, have news for it.
    pub(super) fn expect(&mut self, from: &Mark, mark: &Mark, oldest: Option<DateTime<Utc>>) {
        if !self.is_pending() {
            self.behind = (from.position, oldest);
            if self.next.cut <= from.cut {
                self.next = from.next();
            }
        }
        self.behind.1 = self.behind.1.or(oldest);
        self.changed = mark.cut;
    }

    /// Has its owner look at it from `start` on, whatever is known of it.
    pub(super) fn revisit(&mut self, start: Start, mark: &Mark) {
        (self.position, self.next, self.changed, self.is_put_off) = (None, start, mark.cut, false);
        self.behind = (mark.position, self.behind.1.filter(|_| start.cut < mark.cut));
    }
}

impl Table {
    /// Its place in the log, unless it is being copied or has ended.
    fn placed(&self) -> Option<&Following> {
        self.following.as_ref().filter(|following| self.phase == Phase::Following && following.lineage.is_some())
    }

    fn must_take(&self, mark: &Mark) -> Option<&Following> {
        self.placed().filter(|it| it.is_pending() && !it.is_ahead_of(mark) && !it.is_put_off && !self.is_paused)
    }

    pub fn awaits_following(&self, mark: &Mark) -> bool {
        self.must_take(mark).is_some() && !self.at_target
    }

    pub(super) fn holds_up(&self, mark: &Mark) -> bool {
        self.must_take(mark).is_some_and(|following| !following.is_lagging)
    }

    pub(super) fn is_at(&self, mark: &Mark) -> bool {
        self.placed().is_some_and(|it| it.position.is_some() && !it.is_pending() && !it.is_ahead_of(mark))
    }

    /// It is not taking its changes, and not for want of time.
    pub(super) fn has_stopped(&self) -> bool {
        self.is_paused || self.error().is_some() || self.retry.cause.is_some()
    }

    /// A copy's rows are in, so it goes on from the log.
    pub(in crate::machine) fn follow_copy(&mut self, published: Published, mark: &Mark) {
        let point = self.plan.as_ref().and_then(|plan| plan.point.clone());
        let (Some(following), Some(point)) = (&mut self.following, point) else { return };
        (following.taken, following.is_lagging) = (following.taken.and(published), true);
        if following.lineage.as_ref().is_some_and(|lineage| lineage.stream == point.lineage.stream) {
            following.position = Some(point.at.position);
            following.behind.0 = following.behind.0.max(point.at.position);
        } else {
            let is_earlier = following.next.cut < mark.cut;
            following
                .revisit(if is_earlier { following.next } else { Start { cut: mark.cut, bytes: mark.bytes } }, mark);
        }
        self.shrink();
        (self.phase, self.replans) = (Phase::Following, 0);
    }
}

impl Run {
    pub(in crate::machine) fn followed(
        &mut self,
        id: TableId,
        through: &Mark,
        visit: Result<Visit>,
        now: DateTime<Utc>,
    ) {
        let Some(table) = self.tables.get_mut(id.0 as usize).filter(|table| table.placed().is_some()) else { return };
        let Some(following) = &mut table.following else { return };
        following.is_lagging = true;
        let Visit { location, events, finding } = match visit {
            Ok(visit) => visit,
            Err(error) => return self.stumble(id, error, now),
        };
        (table.location, table.retry) = (Some(location), Retry::default());
        match finding {
            Finding::Refused(_) if self.stream.as_ref().is_some_and(|stream| stream.answers < FIRST_PROBE) => {
                (following.is_put_off, following.is_lagging) = (true, false);
                return;
            }
            Finding::Current { position, taken, renamed_columns } => {
                if position <= through.position {
                    (following.next, following.behind) = (through.next(), (through.position, Some(through.time)));
                }
                (following.position, following.is_lagging) = (Some(position), false);
                following.taken = following.taken.and(taken);
                table.count = table.count.filter(|_| taken.inserted + taken.updated + taken.deleted == 0);
                if let Some(renamed_columns) = renamed_columns {
                    table.renamed_columns = renamed_columns;
                }
                // An interrupted attempt's copy turns out to have been committed.
                if table.plan.is_some() {
                    table.shrink();
                }
            }
            Finding::NeedsCopy => {
                (following.position, table.totals) = (None, None);
                table.wait();
            }
            Finding::Refused(error) => table.fail(error),
        }
        events.into_iter().for_each(|event| table.note(event));
    }

    /// A snapshot is about to be taken for these tables, which holds all the cuts that there are.
    pub(in crate::machine) fn skip_sealed_cuts(&mut self, ids: &[TableId]) {
        let Some(next) = self.stream.as_ref().and_then(|stream| stream.head.as_ref()).map(Mark::next) else { return };
        for id in ids {
            if let Some(following) = self.table_mut(*id).and_then(|table| table.following.as_mut()) {
                following.next = next;
            }
        }
    }
}
