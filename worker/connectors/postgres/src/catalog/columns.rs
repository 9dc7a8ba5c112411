//! Columns and keys.

use std::collections::HashMap;

use lakeferry_common::Result;
use serde::Deserialize;

use super::oid_array;
use crate::hold::Session;
use crate::wire::{Fault, Oid, Patience, Statement};

#[derive(Deserialize)]
pub struct Attribute {
    relation: Oid,
    pub number: i16,
    pub name: String,
    /// Also says what the name alone does not: an enum, a domain's base, a collation that changes equality.
    pub declared: String,
    pub type_oid: Oid,
    pub modifier: i32,
    pub collation: Oid,
    pub is_not_null: bool,
    pub is_granted: bool,
    /// A fingerprint of a generated column's expression. A virtual one's can change with no rewrite.
    pub expression: Option<String>,
}

#[derive(Deserialize)]
pub struct UniqueIndex {
    relation: Oid,
    /// Without INCLUDE columns.
    numbers: Vec<i16>,
}

/// Each relation's columns, in order.
pub fn attributes(
    session: &mut Session,
    relations: impl Iterator<Item = Oid>,
    patience: Patience<'_>,
) -> Result<HashMap<Oid, Vec<Attribute>>, Fault> {
    let query = Statement::json(
        "SELECT attrelid::int8 AS relation, attnum AS number, attname AS name, atttypid::int8 AS type_oid,
           atttypmod AS modifier, attcollation::int8 AS collation,
           concat(format_type(atttypid, atttypmod),
             (SELECT CASE typtype WHEN 'e' THEN ' (enum)' WHEN 'd' THEN (
                WITH RECURSIVE bases (depth, base, modifier) AS (
                  SELECT 1, t.typbasetype, t.typtypmod
                  UNION ALL SELECT depth + 1, d.typbasetype, d.typtypmod FROM bases JOIN pg_type d ON d.oid = base
                  WHERE d.typtype = 'd')
                SELECT ' (domain over ' || format_type(base, modifier) || ')' FROM bases ORDER BY depth DESC LIMIT 1) END
              FROM pg_type t WHERE t.oid = atttypid),
             (SELECT ' COLLATE ' || collname FROM pg_collation c
              WHERE c.oid = attcollation AND NOT collisdeterministic)) AS declared,
           attnotnull AS is_not_null, has_column_privilege(attrelid, attnum, 'SELECT') IS NOT FALSE AS is_granted,
           (SELECT encode(sha256(textsend(adbin)), 'hex') FROM pg_attrdef
            WHERE attgenerated <> '' AND adrelid = attrelid AND adnum = attnum) AS expression
         FROM pg_attribute WHERE attrelid = ANY ($1) AND attnum > 0 AND NOT attisdropped
         ORDER BY attrelid, attnum",
    );
    Ok(grouped(session.query(query.bind(oid_array(relations)), patience)?, |attribute: &Attribute| attribute.relation))
}

/// Each relation's candidates for its key, the best first.
pub fn unique_indexes(
    session: &mut Session,
    relations: impl Iterator<Item = Oid>,
    patience: Patience<'_>,
) -> Result<HashMap<Oid, Vec<UniqueIndex>>, Fault> {
    let query = Statement::json(
        "SELECT indrelid::int8 AS relation, (indkey::int2[])[0:indnkeyatts - 1] AS numbers
         FROM pg_index WHERE indrelid = ANY ($1) AND indisunique AND indisvalid AND indpred IS NULL
         ORDER BY indisprimary DESC, indisreplident DESC, indnkeyatts, indexrelid",
    );
    Ok(grouped(session.query(query.bind(oid_array(relations)), patience)?, |index: &UniqueIndex| index.relation))
}

impl UniqueIndex {
    /// Its columns' names, unless one is an expression or may be NULL.
    pub fn key(&self, attributes: &[Attribute]) -> Option<Vec<String>> {
        let column = |number: &i16| attributes.iter().find(|column| column.number == *number && column.is_not_null);
        self.numbers.iter().map(|number| Some(column(number)?.name.clone())).collect()
    }
}

fn grouped<T>(rows: Vec<T>, relation: impl Fn(&T) -> Oid) -> HashMap<Oid, Vec<T>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for row in rows {
        groups.entry(relation(&row)).or_default().push(row);
    }
    groups
}
