//! A workspace's REST APIs: statements on a SQL warehouse, their results, and files in volumes.

mod backoff;
mod chunk;
mod client;
mod fault;
mod http;
mod login;
mod refusal;
mod reply;
mod slots;
mod statement;
#[cfg(test)]
mod tests;
mod volume;
mod wire;
mod wording;

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use lakeferry_common::source::Resolve;
use lakeferry_common::{Cancel, Error, Result};
use lakeferry_storage::{Folder, block_on};

use crate::location::{Machine, Settings};
use client::Client;
use slots::Slots;
use statement::{Delivery, Statement};
use volume::Volumes;
use wire::Finished;

pub use fault::Fault;
pub use reply::{Linked, Reply, ResultColumn};
pub use slots::wind_down;

/// One SQL warehouse of a workspace, and the workspace's volumes.
pub struct Workspace {
    client: Arc<Client>,
    warehouse: String,
    slots: Slots,
    named_catalog: Option<String>,
    default_catalog: OnceLock<String>,
}

impl Workspace {
    /// Connects to nothing. The location is resolved afresh when credentials are needed, so they can rotate.
    pub fn open(location: Resolve) -> Result<Arc<Self>> {
        let settings = Settings::gather(&location()?, &Machine)?;
        Ok(Arc::new(Self {
            slots: Slots::of(format!("{}/{}", settings.host, settings.warehouse), settings.max_statements),
            warehouse: settings.warehouse.clone(),
            named_catalog: settings.catalog.clone(),
            default_catalog: OnceLock::new(),
            client: Arc::new(Client::new(settings, location)),
        }))
    }

    /// The location's catalog, in lower case.
    pub fn named_catalog(&self) -> Option<&str> {
        self.named_catalog.as_deref()
    }

    /// The location's catalog, or else the warehouse's default.
    pub fn catalog(&self, cancel: &Cancel) -> Result<String> {
        if let Some(catalog) = self.named_catalog.as_ref().or(self.default_catalog.get()) {
            return Ok(catalog.clone());
        }
        let reply = self.run("SELECT current_catalog()", cancel)?;
        let name = reply.rows.into_iter().flatten().flatten().next();
        let name =
            name.ok_or_else(|| Error::failed("the warehouse has no default catalog: name one in the location"))?;
        Ok(self.default_catalog.get_or_init(|| name.to_lowercase()).clone())
    }

    /// Runs a statement whose result is small: Databricks fails one of over 25 MiB.
    pub fn run(&self, sql: &str, cancel: &Cancel) -> Result<Reply, Fault> {
        let finished = self.execute(sql, Delivery::Inline, cancel)?;
        let reply = block_on(Reply::gather(&self.client, finished, cancel));
        reply.map_err(|fault| fault.after_running().in_statement(sql))
    }

    /// Runs a query, and leaves its rows with Databricks for [`Self::read_chunk`]. They last an hour.
    pub fn query(&self, sql: &str, cancel: &Cancel) -> Result<Linked, Fault> {
        let finished = self.execute(sql, Delivery::Links, cancel)?;
        Linked::of(finished).map_err(|error| Fault::from(error).after_running().in_statement(sql))
    }

    /// `sink` gets nothing until the whole chunk has arrived and been counted. A result that has
    /// expired is a fault of the class [`Fault::RESULT_GONE`].
    pub fn read_chunk(
        &self,
        result: &Linked,
        chunk: usize,
        cancel: &Cancel,
        sink: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<(), Fault> {
        for batch in chunk::read(&self.client, result, chunk, cancel)? {
            cancel.check()?;
            sink(batch)?;
        }
        Ok(())
    }

    /// Displays as `/Volumes/CATALOG/SCHEMA/VOLUME`. One that does not exist is empty.
    pub fn volume(self: &Arc<Self>, catalog: &str, schema: &str, volume: &str) -> Result<Folder> {
        let top = Folder::mounted(Arc::new(Volumes::new(self.client.clone()))).child("Volumes");
        [catalog, schema, volume].into_iter().try_fold(top, |folder, name| {
            if name.is_empty() || name.contains(['/', '.']) || name.contains(char::is_control) {
                return Err(Error::usage(format!("{name:?} cannot be part of a volume's name")));
            }
            Ok(folder.child(name))
        })
    }

    fn execute(&self, sql: &str, delivery: Delivery, cancel: &Cancel) -> Result<Finished, Fault> {
        let _slot = self.slots.take(cancel)?;
        tracing::debug!(sql = %wording::without_keys(sql), "Databricks statement");
        let statement = Statement { client: &self.client, warehouse: &self.warehouse, cancel };
        block_on(statement.execute(sql, delivery)).map_err(|fault| fault.in_statement(sql))
    }
}
