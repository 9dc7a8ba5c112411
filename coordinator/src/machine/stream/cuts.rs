//! What a sealed cut does to its run.

use std::collections::{BTreeMap, BTreeSet};

use lakeferry_common::ids::TableId;
use lakeferry_common::log::Retention;
use lakeferry_common::protocol::{Cut, Event, EventKind, News, Start};
use lakeferry_common::schema::TableName;

use super::{Following, Wave};
use crate::machine::retry::Retry;
use crate::machine::{Assignment, Phase, Run, Table};

impl Run {
    /// A job that is given another target or slot leaves the slot that it had made.
    pub(in crate::machine) fn retain(&mut self, retention: Option<Retention>) {
        let earlier = std::mem::replace(&mut self.retention, retention);
        if let Some(now) = &self.retention {
            self.left_slots.extend(earlier.filter(|earlier| earlier.owns_slot).and_then(|earlier| earlier.slot));
            self.left_slots.retain(|slot| Some(slot) != now.slot.as_ref());
        }
    }

    pub(in crate::machine) fn seal(&mut self, cut: Cut) {
        let Cut { mark, opens, rows, oldest, answers, retention, mut news } = cut;
        let Some(stream) = &mut self.stream else { return };
        if stream.is_open && stream.head.as_ref().is_some_and(|head| head.cut >= mark.cut) {
            return;
        }
        let before = stream.head.replace(mark.clone()).unwrap_or_default();
        self.retention = retention;
        match opens {
            Some(_) => self.list_afresh(&mut news),
            // A capture that only ever opens has made no progress.
            None => self.retry = Retry::default(),
        }
        let mut ids: BTreeMap<_, _> = self.tables().map(|(id, table)| (table.name.clone(), id)).collect();
        let mut changed = BTreeSet::new();
        for (name, news) in news {
            let id = ids.remove(&name).unwrap_or_else(|| {
                self.tables.push(Table::new(name));
                TableId(self.tables.len() as u32 - 1)
            });
            changed.extend(self.hear(id, news, before.next()).then_some(id));
        }

        let wave = Wave { mark, rows, oldest, answers, changed };
        match opens {
            Some(oldest) => self.open(wave, oldest),
            None => self.enqueue(wave),
        }
    }

    /// A capture's first cut names every table.
    fn list_afresh(&mut self, news: &mut Vec<(TableName, News)>) {
        if !std::mem::replace(&mut self.listed, true) {
            self.list(news.iter().map(|(name, _)| name));
        }
        let named: BTreeSet<_> = news.iter().map(|(name, _)| name.clone()).collect();
        let gone = self.tables.iter().filter(|table| table.following.is_some() && !named.contains(&table.name));
        news.extend(gone.map(|table| (table.name.clone(), News::Gone)));
    }

    /// Returns whether the table's owner must look at the cut, which comes at `start`.
    fn hear(&mut self, id: TableId, news: News, start: Start) -> bool {
        let (is_paused, table) = (self.is_paused(), &mut self.tables[id.0 as usize]);
        let is_new = table.following.is_none();
        table.is_paused |= is_paused;
        let (phase, event) = match news {
            News::Changed => return true,
            News::Unfollowed => return false,
            News::Defined { lineage, bytes } => {
                let (has_ended, following) = (table.has_ended(), table.following.get_or_insert_default());
                if following.lineage.replace(lineage).is_none() {
                    *following = Following {
                        next: start,
                        position: None,
                        is_lagging: !is_new,
                        is_put_off: false,
                        ..following.clone()
                    };
                }
                if is_new || has_ended {
                    (table.phase, table.retry, table.replans) = (Phase::Following, Retry::default(), 0);
                }
                table.bytes_estimate = bytes;
                return true;
            }
            News::Held(why) => (Phase::Following, Some(Event::new(EventKind::Locked, format!("{why}; trying again")))),
            News::Refused(error) => (Phase::Failed(error), None),
            News::Gone => {
                let taken = table.following.as_ref().map(|following| following.taken).unwrap_or_default();
                let message = "the source no longer has it, so it stays in the target as it is";
                (Phase::Published(taken), Some(Event::new(EventKind::Removed, message)))
            }
        };
        table.following.get_or_insert_default().lineage = None;
        table.wait();
        table.phase = phase;
        event.into_iter().for_each(|event| table.note(event));
        self.revoke(|lease| lease.reads(id));
        false
    }

    /// What was known of the tables' places may be of another server, so each owner looks again.
    fn open(&mut self, wave: Wave, oldest: Start) {
        self.resync = None;
        self.revoke(|lease| matches!(lease.assignment, Assignment::Follow { .. } | Assignment::Record { .. }));
        let Some(stream) = &mut self.stream else { return };
        for following in self.tables.iter_mut().filter_map(|table| table.following.as_mut()) {
            following.revisit(oldest, &wave.mark);
        }
        stream.queue.clear();
        (stream.is_open, stream.oldest, stream.is_stale) = (true, oldest, true);
        (stream.mark, stream.answers) = (wave.mark, wave.answers);
    }

    /// Cuts that have had to wait are taken together, as far as they are within a batch's limits.
    fn enqueue(&mut self, wave: Wave) {
        let (Some(stream), limits) = (&mut self.stream, &self.spec.log) else { return };
        let start = stream.queue.iter().rev().nth(1).map_or(&stream.mark, |earlier| &earlier.mark);
        let bytes = wave.mark.bytes.saturating_sub(start.bytes);
        let has_room = |last: &&mut Wave| {
            last.rows == 0
                || wave.rows == 0
                || (last.rows + wave.rows <= limits.batch_rows && bytes <= limits.batch_bytes)
        };
        match stream.queue.back_mut().filter(has_room) {
            Some(last) => {
                (last.mark, last.answers, last.oldest) = (wave.mark, wave.answers, last.oldest.or(wave.oldest));
                last.rows += wave.rows;
                last.changed.extend(wave.changed);
            }
            None => stream.queue.push_back(wave),
        }
    }
}
