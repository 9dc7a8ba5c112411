//! The cheap look at the catalog that tells whether anything needs a closer one.

use std::collections::HashMap;

use lakeferry_common::ids::{Digest, LogPosition};
use lakeferry_common::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::catalog::oid_array;
use crate::log::control::Control;
use crate::log::names::Names;
use crate::log::position::Visible;
use crate::log::publication::Publication;
use crate::log::slot::Slot;
use crate::wire::{Oid, Patience, Statement, malformed};

/// A number for each relation or enum, which changes with its rows in the catalog.
#[derive(Default, Deserialize)]
pub struct Fingerprints {
    of: HashMap<Oid, i64>,
}

impl Fingerprints {
    pub fn query(oids: impl Iterator<Item = Oid>, publication: &Publication, version: u32) -> Statement {
        let schema_entry = match version {
            15.. => "(SELECT e.oid FROM pg_publication_namespace e WHERE pnnspid = relnamespace AND pnpubid = $2)",
            _ => "NULL",
        };
        let query = format!(
            "SELECT coalesce(json_object_agg(w.oid, hashtextextended(CASE WHEN c.oid IS NULL
               THEN ARRAY(SELECT (e.oid, e.xmin) FROM pg_enum e WHERE enumtypid = w.oid ORDER BY e.oid)::text
               ELSE concat_ws('/', c.xmin, relfilenode, relnamespace::regnamespace, pg_has_role(relowner, 'USAGE'),
                 {schema_entry},
                 (SELECT e.oid FROM pg_publication_rel e WHERE prrelid = c.oid AND prpubid = $2),
                 ARRAY(SELECT a.xmin FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
                 ARRAY(SELECT d.oid FROM pg_attrdef d WHERE adrelid = c.oid ORDER BY adnum),
                 ARRAY(SELECT (indexrelid, indisvalid, indisreplident, indisprimary) FROM pg_index
                       WHERE indrelid = c.oid AND indisunique ORDER BY indexrelid),
                 CASE relkind WHEN 'p' THEN
                   ARRAY(SELECT (inhrelid, i.xmin) FROM pg_inherits i WHERE inhparent = c.oid ORDER BY inhrelid) END)
               END, 0)), '{{}}') AS of
             FROM unnest($1::oid[]) w (oid) LEFT JOIN pg_class c USING (oid)"
        );
        Statement::json(&query).bind(oid_array(oids)).bind(publication.oid.0).routine()
    }

    fn digest(&self, oids: &[Oid]) -> Digest {
        Digest::of(&oids.iter().map(|oid| self.of.get(oid)).collect::<Vec<_>>())
    }
}

/// All that a table's definition rests on, and how that was.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watched {
    oids: Vec<Oid>,
    digest: Option<Digest>,
}

impl Watched {
    pub fn new(oids: Vec<Oid>, fingerprints: &Fingerprints) -> Self {
        Self { digest: Some(fingerprints.digest(&oids)), oids }
    }

    pub fn is_as_in(&self, survey: &Survey) -> bool {
        self.digest == Some(survey.fingerprints.digest(&self.oids))
    }
}

pub struct Survey {
    /// The rest is at least as new.
    pub visible: Visible,
    pub end: LogPosition,
    /// A fingerprint of the names of all tables.
    pub list: String,
    pub slot: Option<Slot>,
    fingerprints: Fingerprints,
}

#[derive(Deserialize)]
struct Overview {
    end: LogPosition,
    list: String,
}

impl Survey {
    pub fn take<'a>(
        control: &mut Control,
        names: &Names,
        publication: &Publication,
        watched: impl Iterator<Item = &'a Watched>,
        patience: Patience<'_>,
    ) -> Result<Self> {
        let overview = "SELECT pg_current_wal_flush_lsn() - '0/0' AS end,
               concat(sum(hashtextextended(concat_ws('/', c.oid, nspname, relname, relispartition), 0))) AS list
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE c.oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't'";
        let oids = watched.flat_map(|watched| watched.oids.iter().copied());
        let statements = vec![
            Statement::json(Visible::QUERY).routine(),
            Statement::json(overview).routine(),
            Fingerprints::query(oids, publication, control.server.version),
            Slot::query(&names.slot),
            Publication::query(names),
        ];
        let (mut visible, mut overview, mut fingerprints) = (None, None::<Overview>, None);
        let (mut slot, mut current) = (None, None::<Publication>);
        control.read(statements, patience, |index, reply| match index {
            0 => reply.json().map(|row| visible = row),
            1 => reply.json().map(|row| overview = row),
            2 => reply.json().map(|row| fingerprints = row),
            3 => reply.json().map(|row| slot = row),
            _ => reply.json().map(|row| current = row),
        })?;
        if current.is_none_or(|current| current.version != publication.version) {
            // Opening the log again deals with it.
            return Err(Error::passing(format!("the publication \"{}\" was dropped or altered", publication.name)));
        }
        let ((visible, Overview { end, list }), fingerprints) =
            visible.zip(overview).zip(fingerprints).ok_or_else(malformed)?;
        Ok(Self { visible, end, list, slot, fingerprints })
    }
}
