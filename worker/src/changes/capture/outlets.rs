//! Sends each table's changes to its owner, which stores those of one cut in one file.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use lakeferry_common::ids::{CutNumber, StreamId};
use lakeferry_common::protocol::CaptureOrder;
use lakeferry_common::schema::TableName;
use lakeferry_common::target::Stage;
use lakeferry_common::{Error, Result, lock};

use super::encode::Encoded;
use crate::changes::backlog::{Piece, fresh_changes_name, spans_of};
use crate::stage::Destination;
use crate::tasks::TaskContext;

type Address = Option<String>;

pub struct Outlets<'a> {
    task: &'a TaskContext,
    keeper: &'a Address,
    pub cut: CutNumber,
    /// Fixed for the cut, so that a table's pieces stay in order.
    owners: Option<HashMap<TableName, Address>>,
    open: HashMap<Address, Outlet>,
}

struct Outlet {
    stage: Box<dyn Stage>,
    /// They learn their place from the receipt.
    pieces: Vec<(StreamId, Piece)>,
}

impl<'a> Outlets<'a> {
    pub fn new(task: &'a TaskContext, order: &'a CaptureOrder, cut: CutNumber) -> Self {
        Self { task, keeper: &order.keeper, cut, owners: None, open: HashMap::new() }
    }

    pub fn write(&mut self, table: &TableName, Encoded { stream, batch, piece }: Encoded) -> Result<()> {
        let owners = self.owners.get_or_insert_with(|| lock(&self.task.live.steering).owners.iter().cloned().collect());
        let outlet = match self.open.entry(owners.get(table).unwrap_or(self.keeper).clone()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(closed) => {
                let stage = self.task.stage(closed.key(), Destination::Cut(fresh_changes_name(self.cut)))?;
                closed.insert(Outlet { stage, pieces: Vec::new() })
            }
        };
        outlet.pieces.push((stream, piece));
        outlet.stage.write(batch)
    }

    /// Gives the cut's pieces and their size, once they are durable.
    pub fn finish(&mut self) -> Result<(BTreeMap<StreamId, Vec<Piece>>, u64)> {
        let (mut by_table, mut bytes) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for (_, Outlet { stage, pieces }) in self.open.drain() {
            let sent: u64 = pieces.iter().map(|(_, piece)| piece.rows).sum();
            let file = stage.finish()?.pop().filter(|file| file.rows == sent);
            let file = file.ok_or_else(|| Error::passing(format!("not all of {sent} changes were stored")))?;
            for ((stream, piece), span) in pieces.into_iter().zip(spans_of(&file)?) {
                by_table.entry(stream).or_default().push(Piece { file: file.name.clone(), span, ..piece });
            }
            bytes += file.bytes;
        }
        (self.cut, self.owners) = (self.cut.next(), None);
        Ok((by_table, bytes))
    }
}
