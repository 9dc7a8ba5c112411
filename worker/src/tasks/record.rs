//! Writes consistent points beside the target, and deletes the cuts that every table has taken.

use lakeferry_common::Result;
use lakeferry_common::protocol::{Outcome, RecordOrder};
use lakeferry_common::shelf::Shelf;

use super::TaskContext;
use crate::changes::backlog::{Backlog, CUTS, POINTS, cut_of, encode, numbered};

const LATEST: &str = "latest.json";
const POINTS_KEPT: usize = 1000;

pub fn run(task: &TaskContext, order: &RecordOrder) -> Result<Outcome> {
    let target = task.target()?;
    if let Some(latest) = order.points.last() {
        fail::fail_point!("point-before-record");
        let shelf = target.shelf(POINTS)?;
        // Of two points at one cut, the later has more tables.
        for point in order.points.chunk_by(|point, next| point.cut == next.cut).filter_map(<[_]>::last) {
            shelf.write(&numbered(point.cut, ".json"), encode(point).into())?;
        }
        shelf.write(LATEST, encode(latest).into())?;
        if task.worker.memory.count_points(&task.job.name, order.points.len(), POINTS_KEPT / 10) {
            delete_old_points(&*shelf)?;
        }
    }
    Backlog(target.shelf(CUTS)?).trim(order.keep_from)?;
    Ok(Outcome::Finished)
}

fn delete_old_points(shelf: &dyn Shelf) -> Result<()> {
    let mut cuts: Vec<_> = shelf.list()?.iter().filter_map(|name| cut_of(name)).collect();
    cuts.sort_unstable();
    match cuts.iter().rev().nth(POINTS_KEPT) {
        Some(last) => shelf.delete(&|name| cut_of(name).is_some_and(|cut| cut <= *last)),
        None => Ok(()),
    }
}
