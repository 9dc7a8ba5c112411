//! A publication: which changes the server sends.

use std::collections::HashMap;

use lakeferry_common::Result;
use lakeferry_common::ids::RunId;
use serde::Deserialize;

use super::control::Control;
use super::names::Names;
use super::server::Server;
use crate::hold::Session;
use crate::table::quoted;
use crate::wire::{Fault, Oid, Patience, Statement};

const ALL_OPERATIONS: &str = "publish = 'insert, update, delete, truncate'";

#[derive(Clone, Default, Deserialize)]
pub struct Publication {
    pub name: String,
    pub oid: Oid,
    /// Differs once it has been altered or made again, but not when tables come and go.
    pub version: String,
    pub is_own: bool,
    pub has_all_tables: bool,
    /// A partition's changes come under the name of the highest published table above it.
    pub is_via_root: bool,
    pub sends_stored_generated: bool,
    has_all_operations: bool,
}

/// A table or a schema in a publication.
#[derive(Deserialize)]
pub struct Entry {
    /// Is another after leaving the publication and coming back.
    pub id: Oid,
    object: Oid,
    is_schema: bool,
    /// Quoted.
    pub name: String,
    /// By a row filter or a list of columns.
    pub is_narrowed: bool,
}

#[derive(Default)]
pub struct Entries {
    pub tables: HashMap<Oid, Entry>,
    pub schemas: HashMap<Oid, Entry>,
}

impl Publication {
    pub fn query(names: &Names) -> Statement {
        let query = "SELECT pubname AS name, p.oid::int8, concat(p.oid, ':', p.xmin) AS version, $2::bool AS is_own,
               puballtables AS has_all_tables, (more->>'pubviaroot')::bool IS TRUE AS is_via_root,
               (more->>'pubgencols' = 's') IS TRUE AS sends_stored_generated,
               pubinsert AND pubupdate AND pubdelete AND pubtruncate AS has_all_operations
             FROM pg_publication p, to_jsonb(p) more WHERE pubname = $1::text";
        Statement::json(query).bind(&names.publication).bind(names.owns_publication).routine()
    }

    pub fn find(control: &mut Control, names: &Names, patience: Patience<'_>) -> Result<Option<Self>> {
        Ok(control.rows(Self::query(names), patience)?.pop())
    }

    /// Stands in for one that is not there yet. The user's is taken to have every table.
    pub fn planned(names: &Names, server: &Server) -> Self {
        Self {
            name: names.publication.clone(),
            is_own: names.owns_publication,
            has_all_tables: !names.owns_publication,
            sends_stored_generated: server.version >= 18,
            ..Self::default()
        }
    }

    /// Why the user's publication will not do.
    pub fn problem(publication: Option<&Self>, names: &Names) -> Option<String> {
        let name = quoted(&names.publication);
        match publication {
            None => Some(format!("there is no publication {name}: run CREATE PUBLICATION {name} FOR TABLE ...;")),
            Some(publication) if publication.has_all_operations => None,
            Some(_) => Some(format!(
                "the publication {name} leaves out some kinds of change: as its owner, run ALTER PUBLICATION {name} \
                 SET ({ALL_OPERATIONS});"
            )),
        }
    }

    /// Partitions are published under their own names, since only then does the log tell that one was truncated.
    pub fn create(control: &mut Control, name: &str, patience: Patience<'_>) -> Result<()> {
        // Without this, version 18 refuses to update a table that has a generated column in its replica identity.
        let generated = if control.server.version >= 18 { ", publish_generated_columns = stored" } else { "" };
        let create = format!("CREATE PUBLICATION {} WITH ({ALL_OPERATIONS}{generated})", quoted(name));
        Ok(control.write([Statement::new(create)], patience)?)
    }

    /// An older server, on sending a transaction that wrote to a table before that was published, takes the
    /// table for unpublished until any publication gains or loses one. This does so, and leaves no trace.
    pub fn refresh_senders(control: &mut Control, patience: Patience<'_>) -> Result<()> {
        let Server { version, minor_version, may_create, .. } = control.server;
        let is_mended = matches!(
            (version, minor_version),
            (13, 22..) | (14, 19..) | (15, 14..) | (16, 10..) | (17, 6..) | (18.., _)
        );
        if is_mended || !may_create {
            return Ok(());
        }
        let name = format!("lakeferry_{}", RunId::random());
        let statements = [
            format!("CREATE SCHEMA {name} CREATE TABLE empty ()"),
            format!("CREATE PUBLICATION {name} FOR TABLE {name}.empty"),
            format!("DROP PUBLICATION {name}"),
            format!("DROP SCHEMA {name} CASCADE"),
        ];
        Ok(control.write(statements.map(Statement::new), patience)?)
    }

    pub fn remove(control: &mut Control, name: &str, patience: Patience<'_>) -> Result<()> {
        Ok(control.write([Statement::new(format!("DROP PUBLICATION IF EXISTS {}", quoted(name)))], patience)?)
    }

    /// `verb` is ADD or DROP, and the names are quoted. Children by inheritance are tables of their own.
    pub fn alter<'a>(&self, verb: &str, tables: impl Iterator<Item = &'a str>) -> String {
        let tables: Vec<_> = tables.map(|table| format!("ONLY {table}")).collect();
        format!("ALTER PUBLICATION {} {verb} TABLE {}", quoted(&self.name), tables.join(", "))
    }

    pub fn entries(&self, session: &mut Session, patience: Patience<'_>) -> Result<Entries, Fault> {
        let mut query = "SELECT r.oid::int8 AS id, prrelid::int8 AS object, false AS is_schema,
               prrelid::regclass::text AS name, coalesce(more->>'prqual', more->>'prattrs') IS NOT NULL AS is_narrowed
             FROM pg_publication_rel r, to_jsonb(r) more WHERE prpubid = $1"
            .to_owned();
        if session.facts.version >= 15 {
            query += " UNION ALL SELECT oid::int8, pnnspid::int8, true, pnnspid::regnamespace::text, false
                       FROM pg_publication_namespace WHERE pnpubid = $1";
        }
        let mut entries = Entries::default();
        for entry in session.query::<Entry>(Statement::json(&query).bind(self.oid.0), patience)? {
            let kind = if entry.is_schema { &mut entries.schemas } else { &mut entries.tables };
            kind.insert(entry.object, entry);
        }
        Ok(entries)
    }
}
