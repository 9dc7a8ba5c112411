//! Runs a query on a table, and proves that it saw the table as of the snapshot.
//!
//! A snapshot fixes which rows are visible, but a query finds its table in the newest catalog. After
//! a rewrite or TRUNCATE the table silently reads as empty. So while the query's locks are still held,
//! the catalog in the snapshot (`pg_class`) is compared with the newest (`pg_relation_filenode`).

use lakeferry_common::{Cancel, Error, ErrorKind, Result};

use crate::catalog::inherits;
use crate::hold::Hold;
use crate::table::{Relation, RelationKind, grant_select, qualified};
use crate::wire::{Fault, Patience, Reply, Statement};

pub fn run(
    hold: &Hold,
    relation: &Relation,
    query: Statement,
    cancel: &Cancel,
    mut on_reply: impl FnMut(Reply<'_>) -> Result<()>,
) -> Result<()> {
    let guard = guard(relation, hold.facts.version);
    let (statements, query_index) = match relation.kind {
        // Functions that a view calls may rely on the role's own search path.
        RelationKind::View => {
            let set_path = |path| Statement::new(format!("SET LOCAL search_path TO {path}"));
            (vec![set_path("DEFAULT"), query, set_path("''"), guard], 1)
        }
        _ => (vec![query, guard], 0),
    };
    let mut is_changed = false;
    hold.with_reader(cancel, |session| {
        let outcome = session.call(statements, Patience::until(cancel), |index, reply| {
            if index == query_index {
                return on_reply(reply);
            }
            is_changed |= matches!(reply, Reply::Row(_));
            Ok(())
        });
        outcome.map_err(|fault| explain(fault, relation, &hold.facts.role))
    })?;
    if is_changed { Err(changed("it was rewritten, truncated or replaced, or its partitions changed")) } else { Ok(()) }
}

/// Gives a row if the relation is not what the snapshot saw.
fn guard(relation: &Relation, version: u32) -> Statement {
    let mut sql = "SELECT WHERE to_regclass($1)::oid IS DISTINCT FROM $2::oid
                     OR pg_relation_filenode($2::oid) IS DISTINCT FROM nullif($3::oid, 0)"
        .to_owned();
    if matches!(relation.kind, RelationKind::View | RelationKind::Partitioned) {
        // Checks all that the query locked, and their children in the snapshot, since a dropped one is not locked.
        // What is newer than the snapshot would read as empty, unless it is only an index.
        sql += &format!(
            " OR EXISTS (
               WITH locked AS (SELECT relation AS oid FROM pg_locks WHERE pid = pg_backend_pid() AND relation >= 16384)
               SELECT FROM (SELECT oid FROM locked
                            UNION SELECT inhrelid FROM {inherits} i JOIN locked ON inhparent = oid) involved
               LEFT JOIN pg_class c USING (oid)
               WHERE CASE
                 WHEN c.oid IS NULL THEN pg_index_has_property(involved.oid, 'clusterable') IS NULL
                 WHEN relkind IN ('i', 'I', 'S') THEN false
                 ELSE pg_relation_filenode(c.oid) IS DISTINCT FROM nullif(relfilenode, 0)
                   OR (SELECT inhparent FROM {inherits} i WHERE inhrelid = c.oid AND relispartition)
                     IS DISTINCT FROM (SELECT relid::oid FROM pg_partition_ancestors(c.oid) OFFSET 1 LIMIT 1)
               END)",
            inherits = inherits(version)
        );
    }
    Statement::new(sql).bind(qualified(&relation.name)).bind(relation.oid.0).bind(relation.filenode.0).routine()
}

fn explain(fault: Fault, relation: &Relation, role: &str) -> Fault {
    let name = &relation.name;
    if fault.is_undefined_name() {
        fault.map(|error| changed(&error.message))
    } else if fault.is_permission_denied() && relation.kind != RelationKind::View {
        fault.map(|error| error.context(format_args!("this role may need {}", grant_select(name, role))))
    } else if fault.error.kind == ErrorKind::Busy {
        fault
            .map(|error| Error::new(error.kind, format!("another session has {name} locked, or is waiting to lock it")))
    } else {
        fault
    }
}

pub fn changed(how: &str) -> Error {
    Error::new(ErrorKind::Changed, format!("the table has changed since the snapshot: {how}"))
}
