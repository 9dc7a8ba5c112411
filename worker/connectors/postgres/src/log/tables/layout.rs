//! Works out which columns a Relation message means. It has their names and order, but not their numbers.

use lakeferry_common::ids::LogPosition;

use super::identity::is_same;
use super::shape::{Attribute, Shape};
use crate::log::message::SentColumn;
use crate::log::position::Xid;
use crate::wire::Oid;

/// Beyond this many tries, copying the table again is the cheaper way.
const MOST_STEPS: usize = 200_000;

pub struct Layout {
    /// The table's number for each value of a tuple, or 0 where that column has been dropped.
    pub numbers: Vec<i16>,
    /// An old image that is not whole has exactly the table's key.
    pub names_key: bool,
    /// Every old image is whole, though under the name of a partition's root it may not say so.
    pub has_whole_images: bool,
    /// That of the definition that it was worked out for.
    pub since: LogPosition,
}

/// A column that the relation may have had at the time.
struct Candidate<'a> {
    number: i16,
    was: Option<&'a Attribute>,
    is: Option<&'a Attribute>,
}

impl Candidate<'_> {
    fn known(&self) -> impl Iterator<Item = &Attribute> {
        self.was.into_iter().chain(self.is)
    }

    /// One that was altered could have had any name in between.
    fn may_be(&self, sent: &SentColumn, by_name: bool) -> bool {
        let is_untouched = self.was.zip(self.is).is_some_and(|(was, is)| was.written_by == is.written_by);
        let is_nameless = self.known().next().is_none();
        !(is_untouched || by_name) || is_nameless || self.known().any(|known| known.name.as_bytes() == sent.name)
    }
}

impl Layout {
    /// The relation had these columns in transaction `xid`, at some time from `old` to `new`.
    /// `None` unless they can be only one thing.
    pub fn new(
        relation: Oid,
        sent: &[SentColumn],
        old: &Shape,
        new: &Shape,
        xid: Xid,
        since: LogPosition,
    ) -> Option<Self> {
        let candidates = candidates(relation, old, new)?;
        let mut readings = Search::run(&candidates, sent, false)?;
        if readings.len() > 1 {
            // Names could mislead, so the order of transactions must bear them out.
            readings = Search::run(&candidates, sent, true)?;
            let is_borne_out = |numbers: &Vec<i16>| {
                let had_been_added =
                    |number| number <= old.highest_number() || numbers.iter().any(|other| *other > number);
                candidates.iter().all(|Candidate { number, .. }| match new.dropped.get(number) {
                    Some(dropped_by) if numbers.contains(number) => !dropped_by.is_before(xid),
                    Some(dropped_by) if had_been_added(*number) => !xid.is_before(*dropped_by),
                    _ => true,
                })
            };
            readings.iter().all(is_borne_out).then_some(())?;
        }
        let [numbers] = <[_; 1]>::try_from(readings).ok()?;

        let has_known_type = |(number, sent): (&i16, &SentColumn)| {
            let has_it = |shape: &Shape| shape.column(*number).map(|column| column.type_oid == sent.type_oid);
            has_it(new) != Some(false) || has_it(old) == Some(true)
        };
        numbers.iter().zip(sent).all(has_known_type).then_some(())?;
        let identity: Vec<_> =
            numbers.iter().zip(sent).filter(|(_, sent)| sent.is_identity).map(|(number, _)| *number).collect();
        // Under the name of the root, the flags are the root's, while the values are as the partition logged them.
        let names_key = !new.key.is_empty() && (new.is_via_root || is_same(&identity, &new.key));
        let numbers = numbers.into_iter().map(|number| if new.column(number).is_some() { number } else { 0 }).collect();
        Some(Self { numbers, names_key, has_whole_images: new.is_via_root && old.is_full && new.is_full, since })
    }
}

/// In the relation's order, in which added columns come last.
fn candidates<'a>(relation: Oid, old: &'a Shape, new: &'a Shape) -> Option<Vec<Candidate<'a>>> {
    let part =
        old.members.get(&relation).or_else(|| new.members.get(&relation).filter(|part| part.is_born_published))?;
    let order = if part.order.is_empty() {
        old.columns.iter().map(|column| column.number).collect()
    } else {
        part.order.clone()
    };
    let numbers = order.into_iter().chain(old.highest_number() + 1..=new.highest_number());
    let candidates = numbers.map(|number| Candidate { number, was: old.column(number), is: new.column(number) });
    Some(candidates.filter(|candidate| candidate.known().all(|known| known.computed_by().is_none())).collect())
}

/// Finds up to two readings that differ in more than dropped columns.
struct Search<'a> {
    by_name: bool,
    steps: usize,
    chosen: Vec<&'a Candidate<'a>>,
    readings: Vec<Vec<&'a Candidate<'a>>>,
}

impl<'a> Search<'a> {
    fn run(candidates: &'a [Candidate<'a>], sent: &[SentColumn], by_name: bool) -> Option<Vec<Vec<i16>>> {
        let mut search = Self { by_name, steps: 0, chosen: Vec::new(), readings: Vec::new() };
        search.extend(candidates, sent);
        let numbers = |reading: &Vec<&Candidate<'_>>| reading.iter().map(|column| column.number).collect();
        (search.steps <= MOST_STEPS).then(|| search.readings.iter().map(numbers).collect())
    }

    fn extend(&mut self, candidates: &'a [Candidate<'a>], sent: &[SentColumn]) {
        self.steps += 1;
        if self.steps > MOST_STEPS || self.readings.len() > 1 || candidates.len() < sent.len() {
            return;
        }
        let (Some((candidate, later)), Some((next, rest))) = (candidates.split_first(), sent.split_first()) else {
            let live = |column: &&Candidate<'_>| column.is.map(|is| is.number);
            let is_known =
                self.readings.iter().any(|reading| reading.iter().map(live).eq(self.chosen.iter().map(live)));
            // The rest had been dropped, or not yet added.
            if !is_known && candidates.iter().all(|column| column.was.is_none() || column.is.is_none()) {
                self.readings.push(self.chosen.clone());
            }
            return;
        };
        if candidate.may_be(next, self.by_name) {
            self.chosen.push(candidate);
            self.extend(later, rest);
            self.chosen.pop();
        }
        if candidate.is.is_none() {
            self.extend(later, sent);
        }
    }
}

#[cfg(test)]
mod tests {
    use lakeferry_common::testing::seeded;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::log::tables::shape::Part;

    const RELATION: Oid = Oid(1);

    /// Adds, drops or renames a column, by `kind`. Names are few, so that they are often used again.
    fn alter(shape: &Shape, (kind, place, name): (u8, usize, u8), xid: Xid) -> Shape {
        let (mut shape, name) = (shape.clone(), name.to_string());
        let is_free = shape.columns.iter().all(|column| column.name != name);
        match kind {
            0 if is_free => {
                let number = shape.highest_number() + 1;
                shape.columns.push(Attribute { number, name, written_by: xid, ..Attribute::default() });
            }
            1 if place < shape.columns.len() => drop(shape.dropped.insert(shape.columns.remove(place).number, xid)),
            2 if place < shape.columns.len() && is_free => {
                (shape.columns[place].name, shape.columns[place].written_by) = (name, xid);
            }
            _ => {}
        }
        shape
    }

    /// Step `n` is transaction `2n`, and the change after it `2n + 1`.
    fn history(steps: &[(u8, usize, u8)]) -> Vec<Shape> {
        let mut shapes = vec![Shape { members: [(RELATION, Part::default())].into(), ..Shape::default() }];
        for (step, xid) in [(0, 0, 0), (0, 0, 1), (0, 0, 2)].iter().chain(steps).zip((2..).step_by(2)) {
            shapes.push(alter(&shapes[shapes.len() - 1], *step, Xid(xid)));
        }
        shapes
    }

    fn read(shapes: &[Shape], at: usize) -> Option<Vec<i16>> {
        let sent =
            |column: &Attribute| SentColumn { name: column.name.clone().into(), type_oid: Oid(0), is_identity: false };
        let sent: Vec<_> = shapes[at].columns.iter().map(sent).collect();
        let xid = Xid(2 * at as u32 + 1);
        Layout::new(RELATION, &sent, &shapes[3], &shapes[shapes.len() - 1], xid, LogPosition(0))
            .map(|layout| layout.numbers)
    }

    #[test]
    fn a_name_that_is_dropped_and_added_again_is_not_guessed_at() {
        assert_eq!(read(&history(&[(1, 2, 0), (0, 0, 2)]), 3), None);
        assert_eq!(read(&history(&[(1, 2, 0), (0, 0, 3)]), 3).unwrap(), [1, 2, 0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 20_000, ..seeded() })]

        #[test]
        fn a_layout_is_right_or_not_given(steps in vec((0..3_u8, 0..4_usize, 0..5_u8), 0..9)) {
            let shapes = history(&steps);
            let newest = &shapes[shapes.len() - 1];
            for at in 3..shapes.len() {
                let number = |column: &Attribute| newest.column(column.number).map_or(0, |is| is.number);
                let right: Vec<_> = shapes[at].columns.iter().map(number).collect();
                match read(&shapes, at) {
                    Some(numbers) => prop_assert_eq!(numbers, right, "after step {}", at - 3),
                    None => prop_assert!(!newest.dropped.is_empty()),
                }
            }
        }
    }
}
