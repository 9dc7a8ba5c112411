//! The change log: logical replication with `pgoutput`.

mod changes;
mod control;
mod message;
mod names;
mod open;
mod origin;
mod position;
mod publication;
mod reader;
mod replica;
mod sender;
mod server;
mod slot;
mod snapshot;
mod tables;

use lakeferry_common::ids::{ColumnId, Digest};
use lakeferry_common::log::{ColumnIds, LogInstant, LogOptions, LogReader, LogSource, Readiness, Resume};
use lakeferry_common::schema::TableName;
use lakeferry_common::source::{Snapshot, SourceTable};
use lakeferry_common::{Cancel, ErrorKind, Result};

use self::control::Control;
use self::names::Names;
use self::publication::Publication;
pub use self::replica::Replica;
use self::sender::Sender;
use self::slot::Slot;
use crate::PostgresSource;
use crate::snapshot::PostgresSnapshot;
use crate::table::Detail;
use crate::wire::Patience;

impl LogSource for PostgresSource {
    fn check(&self, options: &LogOptions, tables: &[TableName], cancel: &Cancel) -> Result<Readiness> {
        let patience = Patience::until(cancel);
        let mut control = Control::connect(&self.0.location, cancel)?;
        let names = Names::new(options, &control.server);
        let slot = Slot::find(&mut control, &names.slot, patience)?;
        let publication = Publication::find(&mut control, &names, patience)?;
        let mut server = control.server.problems(&names, slot.as_ref(), publication.as_ref(), self.0.replica.is_none());
        if server.is_empty() {
            let replica = Replica::connect(&self.0, &mut control, cancel).err();
            for error in Sender::connect(&control, options.run, cancel).err().into_iter().chain(replica) {
                match error.kind {
                    ErrorKind::Failed => server.push(error.message),
                    _ => return Err(error),
                }
            }
        }
        let publication = publication.unwrap_or_else(|| Publication::planned(&names, &control.server));
        Ok(Readiness { server, tables: tables::problems(&mut control, &publication, tables, cancel)? })
    }

    fn open(&self, options: &LogOptions, from: Option<Resume>, cancel: &Cancel) -> Result<Box<dyn LogReader>> {
        Ok(Box::new(open::open(&self.0, options, from, cancel)?))
    }

    fn snapshot(&self, options: &LogOptions, cancel: &Cancel) -> Result<(Box<dyn Snapshot>, LogInstant)> {
        let (hold, instant) = snapshot::take(&self.0, options.run, cancel)?;
        Ok((Box::new(PostgresSnapshot::new(hold)?), instant))
    }

    fn column_ids(&self, table: &SourceTable) -> Result<ColumnIds> {
        let relation = table.detail.get::<Detail>()?.relation;
        let all = relation.numbers.iter().map(|number| ColumnId(number.unsigned_abs().into())).collect();
        Ok(ColumnIds { table: Digest::of(&relation.oid), all })
    }

    fn release(&self, options: &LogOptions, cancel: &Cancel) -> Result<bool> {
        let patience = Patience::until(cancel);
        let mut control = Control::connect(&self.0.location, cancel)?;
        // The job may have made its own before it was given the user's.
        let names = Names::new(&LogOptions { slot: None, publication: None, ..options.clone() }, &control.server);
        if control.server.is_standby {
            return Ok(false);
        }
        let has_slot = Slot::find(&mut control, &names.slot, patience)?.is_some();
        let is_there = has_slot || Publication::find(&mut control, &names, patience)?.is_some();
        if is_there {
            slot::evict(&mut control, &names, options.run, None, patience)?;
            open::remove_own(&mut control, &names, patience)?;
        }
        Ok(is_there)
    }
}
