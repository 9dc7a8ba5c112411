//! Maps PostgreSQL's types to their closest exact column types.

use std::collections::{BTreeMap, BTreeSet};

use lakeferry_common::Result;
use lakeferry_common::ids::Digest;
use lakeferry_common::schema::ColumnType;
use serde::{Deserialize, Serialize};

use super::oid_array;
use crate::hold::Session;
use crate::table::WireType;
use crate::wire::{Fault, Oid, Patience, Statement};

/// These numbers are the same on every server.
pub mod builtin {
    use crate::wire::Oid;

    pub const BOOL: Oid = Oid(16);
    pub const BYTEA: Oid = Oid(17);
    pub const INT8: Oid = Oid(20);
    pub const INT2: Oid = Oid(21);
    pub const INT4: Oid = Oid(23);
    pub const TEXT: Oid = Oid(25);
    pub const OID: Oid = Oid(26);
    pub const FLOAT4: Oid = Oid(700);
    pub const FLOAT8: Oid = Oid(701);
    pub const MONEY: Oid = Oid(790);
    pub const BPCHAR: Oid = Oid(1042);
    pub const VARCHAR: Oid = Oid(1043);
    pub const DATE: Oid = Oid(1082);
    pub const TIMESTAMP: Oid = Oid(1114);
    pub const TIMESTAMPTZ: Oid = Oid(1184);
    pub const NUMERIC: Oid = Oid(1700);
    pub const UUID: Oid = Oid(2950);
}

/// All that a type's values, and their text form, rest on.
#[derive(Default, Serialize, Deserialize)]
pub struct Definition {
    oid: Oid,
    /// Set for a domain.
    base: Option<Oid>,
    base_modifier: i32,
    /// Set for an array.
    element: Option<Oid>,
    /// Separates values of this type in an array.
    delimiter: u8,
    /// A composite's fields, or a range's subtype.
    parts: Vec<Oid>,
    /// A composite's field numbers, or an enum's labels.
    members: Option<String>,
    /// What holds a composite's fields in the catalog.
    #[serde(skip_serializing)]
    relation: Option<Oid>,
    /// Set for an enum: each label's id, with the transaction that last wrote it.
    #[serde(skip_serializing)]
    labels: Option<Vec<String>>,
}

impl Definition {
    /// Stored values print as they did for as long as all of these remain.
    pub fn marks(&self) -> Vec<String> {
        let fields = self.relation.map(|_| Digest::of(self).0.to_string());
        self.labels.iter().flatten().cloned().chain(fields).collect()
    }

    /// Whose rows in the catalog those marks come from.
    pub fn marked_by(&self) -> Option<Oid> {
        self.labels.as_ref().map(|_| self.oid).or(self.relation)
    }
}

#[derive(Default)]
pub struct Types {
    definitions: BTreeMap<Oid, Definition>,
    money_scale: u8,
}

impl Types {
    /// Loads these types and all that they are made of.
    pub fn load(session: &mut Session, types: BTreeSet<Oid>, patience: Patience<'_>) -> Result<Self, Fault> {
        let multirange = if session.facts.version >= 14 { ", rngmultitypid" } else { "" };
        let parts = format!(
            "ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
                   ORDER BY attnum) || ARRAY(SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid{multirange}))"
        );
        // `name`, `point` and a few more have an element type without being arrays.
        let query = Statement::json(&format!(
            "WITH RECURSIVE used (oid) AS (
               SELECT unnest($1::oid[])
               UNION SELECT unnest(ARRAY[typbasetype, typelem] || {parts}) FROM used JOIN pg_type t USING (oid))
             SELECT oid::int8, nullif(typbasetype, 0)::int8 AS base, typtypmod AS base_modifier,
               CASE WHEN typtype = 'b' AND typoutput = 'array_out'::regproc THEN typelem::int8 END AS element,
               typdelim::int & 255 AS delimiter, ({parts})::int8[] AS parts,
               CASE typtype
                 WHEN 'e' THEN ARRAY(SELECT (e.oid, enumlabel) FROM pg_enum e WHERE enumtypid = t.oid ORDER BY e.oid)::text
                 WHEN 'c' THEN ARRAY(SELECT attnum FROM pg_attribute WHERE attrelid = typrelid AND NOT attisdropped
                                     ORDER BY attnum)::text
               END AS members, nullif(typrelid, 0)::int8 AS relation,
               CASE typtype WHEN 'e' THEN ARRAY(SELECT concat(e.oid, ':', e.xmin) FROM pg_enum e
                                                WHERE enumtypid = t.oid ORDER BY e.oid) END AS labels
             FROM used JOIN pg_type t USING (oid)"
        ));
        let definitions: Vec<Definition> = session.query(query.bind(oid_array(types.into_iter())), patience)?;
        Ok(Self::new(definitions, session.facts.money_scale))
    }

    fn new(definitions: Vec<Definition>, money_scale: u8) -> Self {
        Self { definitions: definitions.into_iter().map(|ty| (ty.oid, ty)).collect(), money_scale }
    }

    pub fn resolve(&self, oid: Oid, modifier: i32) -> (ColumnType, WireType) {
        let (oid, modifier) = self.base(oid, modifier);
        let element = self.definitions.get(&oid).and_then(|ty| self.definitions.get(&ty.element?));
        // An array's modifier is that of its elements.
        let (scalar, scalar_modifier) = element.map_or((oid, modifier), |element| self.base(element.oid, modifier));
        let closest = self.closest_scalar(scalar, scalar_modifier);
        let wire = WireType {
            oid,
            modifier,
            delimiter: element.map(|element| element.delimiter),
            money_scale: (scalar == builtin::MONEY).then_some(self.money_scale),
        };
        (if element.is_some() { ColumnType::List(Box::new(closest)) } else { closest }, wire)
    }

    /// Looks through any number of domains.
    fn base(&self, mut oid: Oid, mut modifier: i32) -> (Oid, i32) {
        while let Some(Definition { base: Some(base), base_modifier, .. }) = self.definitions.get(&oid) {
            (oid, modifier) = (*base, *base_modifier);
        }
        (oid, modifier)
    }

    fn closest_scalar(&self, oid: Oid, modifier: i32) -> ColumnType {
        use builtin::*;
        match oid {
            BOOL => ColumnType::Boolean,
            INT2 => ColumnType::SmallInt,
            INT4 => ColumnType::Int,
            INT8 | OID => ColumnType::BigInt,
            FLOAT4 => ColumnType::Float,
            FLOAT8 => ColumnType::Double,
            NUMERIC => numeric(modifier).unwrap_or(ColumnType::Text),
            MONEY => ColumnType::Decimal { precision: 19, scale: self.money_scale },
            DATE => ColumnType::Date,
            TIMESTAMP => ColumnType::Timestamp,
            TIMESTAMPTZ => ColumnType::TimestampTz,
            BYTEA => ColumnType::Binary,
            _ => ColumnType::Text,
        }
    }

    /// The definitions of these types and of all that they are made of, in a stable order.
    pub fn definitions(&self, types: impl Iterator<Item = Oid>) -> Vec<&Definition> {
        let mut pending: Vec<_> = types.collect();
        let mut found = BTreeMap::new();
        while let Some(oid) = pending.pop() {
            if let Some(ty) = self.definitions.get(&oid)
                && found.insert(oid, ty).is_none()
            {
                pending.extend(ty.base.iter().chain(&ty.element).chain(&ty.parts));
            }
        }
        found.into_values().collect()
    }
}

/// The modifier is 4 more than the precision in its high half and the scale in its low 11 bits, signed.
fn numeric(modifier: i32) -> Option<ColumnType> {
    let bits = modifier.checked_sub(4).filter(|bits| *bits >= 0)?;
    ColumnType::decimal(bits >> 16, ((bits & 0x7ff) ^ 1024) - 1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn modifier(precision: i32, scale: i32) -> i32 {
        (precision << 16 | (scale & 0x7ff)) + 4
    }

    #[test]
    fn a_numeric_is_a_decimal_only_if_every_value_fits() {
        let closest = |modifier| numeric(modifier).map(|ty| ty.to_string());
        assert_eq!(closest(modifier(38, 10)).unwrap(), "decimal(38,10)");
        assert_eq!(closest(modifier(5, -2)).unwrap(), "decimal(7,0)");
        assert_eq!(closest(modifier(3, 5)).unwrap(), "decimal(5,5)");
        assert_eq!([-1, modifier(39, 0), modifier(30, -9), modifier(1, 1000)].map(closest), [const { None }; 4]);
    }

    #[test]
    fn domains_resolve_inside_and_outside_an_array_but_lists_do_not_nest() {
        let domain = |oid, base, base_modifier| Definition {
            oid: Oid(oid),
            base: Some(base),
            base_modifier,
            ..Definition::default()
        };
        let array = |oid, element| Definition { oid: Oid(oid), element: Some(Oid(element)), ..Definition::default() };
        let price = domain(1, builtin::NUMERIC, modifier(12, 3));
        let types = Types::new(vec![price, domain(2, Oid(1), -1), array(3, 2), domain(4, Oid(3), -1), array(5, 4)], 2);
        let closest = [2, 4, 5].map(|oid| types.resolve(Oid(oid), -1).0.to_string());
        assert_eq!(closest, ["decimal(12,3)", "decimal(12,3)[]", "text[]"]);
        assert_eq!(types.definitions([Oid(4)].into_iter()).len(), 4);
    }
}
