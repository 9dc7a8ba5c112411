//! What the catalog says of a relation, beyond what a copy needs.

use std::collections::HashMap;

use serde::Deserialize;

use crate::catalog::oid_array;
use crate::hold::Session;
use crate::log::position::Xid;
use crate::wire::{Fault, Oid, Patience, Statement};

#[derive(Deserialize)]
pub struct Inspected {
    oid: Oid,
    pub is_logged: bool,
    pub is_owned: bool,
    pub identity: Identity,
    pub toast: Oid,
    /// It has been a partition from its first moment, so no row got into it unseen.
    pub is_made_in_place: bool,
    /// Itself and then the tables that it is a partition of, each with its schema.
    pub lineage: Vec<(Oid, Oid)>,
    /// The columns that it is partitioned by. An expression is 0.
    pub partitioned_by: Vec<i16>,
    /// With the dropped ones.
    pub columns: Vec<InspectedColumn>,
    /// Those that no two rows share even for a moment, the best first.
    pub keys: Vec<Key>,
    pub has_deferrable_primary_key: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum Identity {
    #[serde(rename = "d")]
    PrimaryKey,
    #[serde(rename = "i")]
    Index,
    #[serde(rename = "f")]
    Full,
    #[serde(rename = "n")]
    Nothing,
}

#[derive(Deserialize)]
pub struct InspectedColumn {
    pub number: i16,
    pub name: String,
    pub is_dropped: bool,
    pub written_by: Xid,
    pub type_oid: Oid,
    pub modifier: i32,
    pub cast: String,
    pub collation: Option<String>,
    pub default: Option<Oid>,
    /// What it holds in rows from before it was added, until the table is rewritten.
    pub missing: Option<String>,
    pub is_stored_generated: bool,
    pub is_virtual: bool,
    /// A fingerprint of its generation expression, and the columns in that.
    pub generation: Option<(String, Vec<i16>)>,
}

#[derive(Deserialize)]
pub struct Key {
    /// Stays for as long as rows have been unique in it, also through a REINDEX of a constraint.
    pub id: Oid,
    pub numbers: Vec<i16>,
    /// How the index tests each for equality. An extension's operators are not on our search path.
    pub operators: Vec<String>,
    pub is_primary: bool,
    pub is_chosen: bool,
}

impl Inspected {
    pub fn live_columns(&self) -> impl Iterator<Item = &InspectedColumn> {
        self.columns.iter().filter(|column| !column.is_dropped)
    }

    pub fn column(&self, name: &str) -> Option<&InspectedColumn> {
        self.live_columns().find(|column| column.name == name)
    }

    /// The index by which the log names its rows.
    pub fn identity_key(&self) -> Option<&Key> {
        self.keys.iter().find(|key| match self.identity {
            Identity::PrimaryKey => key.is_primary,
            Identity::Index => key.is_chosen,
            Identity::Full | Identity::Nothing => false,
        })
    }

    /// What the table above it calls these columns. Leaves out those that it lacks.
    pub fn numbers_in(&self, root: &Self, numbers: impl IntoIterator<Item = i16>) -> Vec<i16> {
        let own = |number: i16| self.columns.get(usize::try_from(number).ok()?.checked_sub(1)?);
        numbers.into_iter().filter_map(|number| Some(root.column(&own(number)?.name)?.number)).collect()
    }
}

/// Takes no lock on any of them.
///
/// ATTACH PARTITION writes the row of every column again as it writes the row in `pg_inherits`. So a
/// column whose row is from an earlier step of that transaction proves that it was CREATE TABLE.
pub fn inspect(
    session: &mut Session,
    relations: impl Iterator<Item = Oid>,
    patience: Patience<'_>,
) -> Result<HashMap<Oid, Inspected>, Fault> {
    let query = Statement::json(
        "SELECT c.oid::int8, relpersistence = 'p' AS is_logged, pg_has_role(relowner, 'USAGE') AS is_owned,
           relreplident AS identity, reltoastrelid::int8 AS toast,
           relispartition AND EXISTS (
             SELECT FROM pg_attribute a JOIN pg_inherits i ON inhrelid = attrelid AND i.xmin = a.xmin
             WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND a.xmax = 0 AND i.xmax = 0
               AND a.cmin::text::int8 < i.cmin::text::int8) AS is_made_in_place,
           ARRAY[ARRAY[c.oid, relnamespace]::int8[]] || ARRAY(
             SELECT ARRAY[relid::oid, (SELECT relnamespace FROM pg_class WHERE oid = relid)]::int8[]
             FROM pg_partition_ancestors(c.oid) WHERE c.relispartition AND relid <> c.oid
               AND EXISTS (SELECT FROM pg_class WHERE oid = relid)) AS lineage,
           ARRAY(SELECT unnest(partattrs::int2[]) FROM pg_partitioned_table WHERE partrelid = c.oid) AS partitioned_by,
           ARRAY(SELECT to_json(a) FROM (
             SELECT attnum AS number, attname AS name, attisdropped AS is_dropped, a.xmin::text::int8 AS written_by,
               atttypid::int8 AS type_oid, atttypmod AS modifier, format_type(atttypid, atttypmod) AS cast,
               d.oid::int8 AS default,
               (SELECT format('%s.%I', collnamespace::regnamespace, collname) FROM pg_collation
                WHERE oid = attcollation AND oid <> 100) AS collation,
               CASE WHEN atthasmissing AND NOT attisdropped THEN array_to_string(attmissingval, '') END AS missing,
               attgenerated = 's' AS is_stored_generated, attgenerated = 'v' AS is_virtual,
               CASE WHEN attgenerated <> '' THEN json_build_array(
                 encode(sha256(textsend(regexp_replace(adbin, ':location -?\\d+', '', 'g'))), 'hex'),
                 ARRAY(SELECT DISTINCT found[1]::int2 FROM regexp_matches(adbin, ':varattno (\\d+)', 'g') found
                       ORDER BY 1))
               END AS generation
             FROM pg_attribute a LEFT JOIN pg_attrdef d ON adrelid = attrelid AND adnum = attnum
             WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum) a) AS columns,
           ARRAY(SELECT json_build_object('numbers', numbers, 'is_primary', indisprimary, 'is_chosen', indisreplident,
               'id', coalesce((SELECT oid FROM pg_constraint WHERE conrelid = indrelid AND conindid = indexrelid
                               AND contype IN ('p', 'u')), indexrelid)::int8,
               'operators', ARRAY(
                 SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
                 FROM unnest(indclass::oid[]) WITH ORDINALITY class (oid, place) JOIN pg_opclass USING (oid)
                 JOIN pg_amop ON amopfamily = opcfamily AND amopstrategy = 3
                   AND amoplefttype = opcintype AND amoprighttype = opcintype
                 JOIN pg_operator o ON o.oid = amopopr ORDER BY place))
             FROM pg_index, LATERAL (SELECT (indkey::int2[])[0:indnkeyatts - 1] AS numbers) key
             WHERE indrelid = c.oid AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL
               AND numbers <@ ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = c.oid AND attnotnull)
             ORDER BY indisprimary DESC, indisreplident DESC, indnkeyatts, indexrelid) AS keys,
           EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND NOT indimmediate)
             AS has_deferrable_primary_key
         FROM pg_class c WHERE c.oid = ANY ($1)",
    );
    let rows: Vec<Inspected> = session.query(query.bind(oid_array(relations)), patience)?;
    Ok(rows.into_iter().map(|row| (row.oid, row)).collect())
}

#[derive(Deserialize)]
pub struct Expression {
    pub name: String,
    pub relation: Oid,
    pub sql: String,
}

/// Those of the generated columns. This takes a lock on each relation.
pub fn expressions(
    session: &mut Session,
    relations: impl Iterator<Item = Oid>,
    patience: Patience<'_>,
) -> Result<Vec<Expression>, Fault> {
    let query = Statement::json(
        "SELECT attname AS name, adrelid::int8 AS relation, coalesce(pg_get_expr(adbin, adrelid), 'NULL') AS sql
         FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
         WHERE adrelid = ANY ($1) AND attgenerated <> ''",
    );
    session.query(query.bind(oid_array(relations)), patience)
}

/// Whether none of them has a page, even for a row that is not committed. A lock leaves that in doubt.
pub fn are_empty(
    session: &mut Session,
    relations: impl Iterator<Item = Oid>,
    patience: Patience<'_>,
) -> Result<bool, Fault> {
    let query = Statement::json("SELECT FROM unnest($1::oid[]) oid WHERE pg_relation_size(oid) IS DISTINCT FROM 0");
    match session.query::<serde::de::IgnoredAny>(query.bind(oid_array(relations)), patience) {
        Err(fault) if fault.error.kind == lakeferry_common::ErrorKind::Busy => Ok(false),
        filled => Ok(filled?.is_empty()),
    }
}
