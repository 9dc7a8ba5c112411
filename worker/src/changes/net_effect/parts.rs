//! Splits changes by the hash of their key, to fold more than fits in memory, or on several threads.

use std::collections::HashMap;
use std::sync::Mutex;

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take_arrays;
use lakeferry_common::batches::{Buckets, Spill, keys};
use lakeferry_common::log::Operation;
use lakeferry_common::target::Allowance;
use lakeferry_common::{Context, Result, lock};
use tokio::runtime::Handle;

use super::difference::cancel_equal_rows;
use super::fold::Fold;
use super::{Rules, Sink, Tally};
use crate::changes::rows::{Heads, keep, pick};

/// What folding takes for each row beside its values.
const FOLDED_ROW_BYTES: usize = 128;

type Batches = Vec<Vec<ArrayRef>>;

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub rules: &'a Rules,
    /// In the order in which they were made.
    pub changes: &'a Spill,
    /// Whole rows of the table: at least those of [`rows_to_read`].
    pub stored: &'a Spill,
}

/// The identities of the stored rows that folding these changes needs.
pub fn rows_to_read(rules: &Rules, changes: &Spill, memory: usize) -> Result<Spill> {
    let (mut wanted, identity) = (Spill::new(memory), rules.identity());
    for columns in changes.batches() {
        let columns = columns?;
        let heads = Heads::of(&columns)?;
        if rules.has_read_all {
            wanted.push(keep(pick(&columns, &identity), |row| heads.operation(row) != Operation::Truncate)?)?;
        } else if heads.any_omits() {
            let needs_values =
                |row| heads.hands_on(row) || (heads.omits(row) && heads.operation(row) == Operation::Update);
            wanted.push(keep(pick(&columns, &identity), needs_values)?)?;
        }
    }
    Ok(wanted)
}

impl Input<'_> {
    /// Uses a thread for each sink.
    pub fn fold(self, sinks: &mut [impl Sink + Send], allowance: Allowance<'_>) -> Result<Tally> {
        let rows = (self.changes.rows() + self.stored.rows()) as usize;
        let bytes = self.changes.bytes() + self.stored.bytes() + rows * FOLDED_ROW_BYTES;
        if let ([sink], true) = (&mut *sinks, bytes <= allowance.memory) {
            let [stored, changes] = [self.stored, self.changes].map(|rows| rows.batches().collect::<Result<_>>());
            return fold_part(self.rules, stored?, changes?, sink);
        }
        let count = bytes.div_ceil((allowance.memory / 2).max(1)).max(1) * sinks.len();
        let parts = Mutex::new(self.split(count, allowance)?);
        let runtime = Handle::try_current().ok();
        let work = |sink: &mut dyn Sink| {
            let (_context, mut tally) = (runtime.as_ref().map(Handle::enter), Tally::default());
            loop {
                allowance.cancel.check()?;
                let Some((stored, changes)) = lock(&parts).next()? else { return Ok(tally) };
                tally = tally.and(fold_part(self.rules, stored, changes, sink)?);
            }
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = sinks.iter_mut().map(|sink| scope.spawn(|| work(sink))).collect();
            let results =
                threads.into_iter().map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            results.collect::<Result<Vec<_>>>().map(|tallies| tallies.into_iter().fold(Tally::default(), Tally::and))
        })
    }

    fn split(self, count: usize, allowance: Allowance<'_>) -> Result<Parts> {
        let (identity, links) = (self.rules.identity(), self.links()?);
        let numbers = |columns: &[ArrayRef]| {
            // A hash table goes by the lowest bits and the highest, so these leave it its spread.
            let part_of = |hash: u64| ((u64::from((links.root(hash) >> 24) as u32) * count as u64) >> 32) as u32;
            Vec::from_iter(keys::hash(&pick(columns, &identity)).into_iter().map(part_of))
        };
        let [mut stored, mut changes] = [(); 2].map(|()| Buckets::new(allowance.memory / 2));
        for columns in self.stored.batches() {
            let columns = allowance.cancel.check().and(columns)?;
            stored.push(columns.clone(), numbers(&columns))?;
        }
        for columns in self.changes.batches() {
            let columns = allowance.cancel.check().and(columns)?;
            let (columns, numbers) = broadcast_truncates(columns.clone(), numbers(&columns), count)?;
            changes.push(columns, numbers)?;
        }
        Ok(Parts { order: Buckets::order(count).into_iter(), stored, changes })
    }

    /// A row that changes its key and leaves values out must be folded with its old key.
    fn links(self) -> Result<Links> {
        let (identity, mut links) = (self.rules.identity(), Links::default());
        for columns in self.changes.batches() {
            let columns = columns?;
            let heads = Heads::of(&columns)?;
            if heads.any_omits() {
                let hashes = keys::hash(&pick(&columns, &identity));
                heads
                    .rows()
                    .filter(|row| heads.hands_on(*row))
                    .for_each(|row| links.join(hashes[row], hashes[row + 1]));
            }
        }
        Ok(links)
    }
}

fn fold_part(rules: &Rules, stored: Batches, changes: Batches, sink: &mut dyn Sink) -> Result<Tally> {
    let (stored, changes) = if rules.is_copy { cancel_equal_rows(rules, stored, changes)? } else { (stored, changes) };
    let mut fold = Fold::new(rules, changes.iter().map(|columns| columns[0].len()).sum());
    stored.into_iter().try_for_each(|columns| fold.add_stored(columns))?;
    changes.into_iter().try_for_each(|columns| fold.add_changes(columns))?;
    fold.finish(sink)
}

/// Repeats each truncate for every part.
fn broadcast_truncates(columns: Vec<ArrayRef>, numbers: Vec<u32>, count: usize) -> Result<(Vec<ArrayRef>, Vec<u32>)> {
    let heads = Heads::of(&columns)?;
    let truncates = |row: &usize| heads.operation(*row) == Operation::Truncate;
    if !heads.rows().any(|row| truncates(&row)) {
        return Ok((columns, numbers));
    }
    let parts_of = |row: usize| if truncates(&row) { 0..count as u32 } else { numbers[row]..numbers[row] + 1 };
    let (rows, numbers): (Vec<_>, _) =
        heads.rows().flat_map(|row| parts_of(row).map(move |it| (row as u32, it))).unzip();
    Ok((take_arrays(&columns, &UInt32Array::from(rows), None).or_failed("splitting changes")?, numbers))
}

struct Parts {
    order: std::vec::IntoIter<usize>,
    stored: Buckets,
    changes: Buckets,
}

impl Parts {
    /// The stored rows and the changes of one part.
    fn next(&mut self) -> Result<Option<(Batches, Batches)>> {
        let Some(part) = self.order.next() else { return Ok(None) };
        Ok(Some((self.stored.take(part)?.collect::<Result<_>>()?, self.changes.take(part)?.collect::<Result<_>>()?)))
    }
}

/// Sets of hashes that go to one part: each but the lowest names a lower one.
#[derive(Default)]
struct Links(HashMap<u64, u64>);

impl Links {
    fn root(&self, hash: u64) -> u64 {
        std::iter::successors(Some(hash), |hash| self.0.get(hash).copied()).last().unwrap_or(hash)
    }

    /// Hashes come in no order, so the chains stay short.
    fn join(&mut self, one: u64, other: u64) {
        let (one, other) = (self.root(one), self.root(other));
        if one != other {
            self.0.insert(one.max(other), one.min(other));
        }
    }
}
