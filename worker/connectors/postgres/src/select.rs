//! The SQL that picks a scan's rows, or a part of them.

use lakeferry_common::Result;
use lakeferry_common::source::{Filter, Scan, SourceColumn};
use lakeferry_sql::{Dialect, Predicate};
use serde::{Deserialize, Serialize};

use crate::table::{Detail, Relation, RelationKind, qualified, quoted};

/// A snapshot's `xmin` and `xmax`, with their epoch.
#[derive(Serialize, Deserialize)]
pub struct Horizon {
    pub xmin: u64,
    pub xmax: u64,
}

impl Horizon {
    /// True of each row that the snapshot did not see. A frozen row keeps its id, so after a
    /// wraparound it can look new, which only costs a second read.
    pub fn may_have_missed(&self) -> String {
        format!("age(xmin) BETWEEN 0 AND (SELECT age('{}'::xid))", self.xmin as u32)
    }
}

/// What one query reads. A chunk is a list of these, and the default is the whole table.
#[derive(Default, Serialize, Deserialize)]
pub struct Part {
    /// A partition to read instead of the table.
    pub leaf: Option<Relation>,
    pub range: Option<Range>,
}

/// From `start` up to but not including `end`, in a key column or in `ctid`. `None` is open.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    pub column: String,
    pub start: Option<String>,
    pub end: Option<String>,
}

impl Part {
    pub fn relation<'a>(&'a self, detail: &'a Detail) -> &'a Relation {
        self.leaf.as_ref().unwrap_or(&detail.relation)
    }

    pub fn select(&self, outputs: &str, scan: &Scan, detail: &Detail) -> Result<String> {
        let mut conditions = Vec::new();
        if let Some(Range { column, start, end }) = &self.range {
            for (operator, bound) in [(">=", start), ("<", end)] {
                let bound = bound.as_ref().map(|bound| Dialect::Postgres.literal(bound));
                conditions.extend(bound.map(|bound| format!("{} {operator} {bound}", quoted(column))));
            }
        }
        let render = |filter| condition(filter, &scan.table.columns);
        if let Some(filter) = &scan.filter {
            conditions.push(format!("({})", render(filter)?));
        }
        if let Some(since) = &scan.since {
            let mut either = vec![render(&since.filter)?];
            if let Some(moment) = since.unsettled.as_ref().filter(|_| detail.is_addressable) {
                either.push(moment.0.get::<Horizon>()?.may_have_missed());
            }
            conditions.push(format!("({})", either.join(" OR ")));
        }
        let mut sql = format!("SELECT {outputs} FROM {}", from(self.relation(detail)));
        if !conditions.is_empty() {
            sql += &format!(" WHERE {}", conditions.join(" AND "));
        }
        if let Some(limit) = scan.limit {
            sql += &format!(" LIMIT {}", limit.min(i64::MAX as u64));
        }
        Ok(sql)
    }
}

pub fn condition(filter: &Filter, columns: &[SourceColumn]) -> Result<String> {
    Predicate::parse(filter)?.render(Dialect::Postgres, columns)
}

/// Children by inheritance are tables of their own, so their rows are left out.
pub fn from(relation: &Relation) -> String {
    let only = if relation.kind == RelationKind::Partitioned { "" } else { "ONLY " };
    format!("{only}{}", qualified(&relation.name))
}
