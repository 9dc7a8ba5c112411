//! What the server and the role allow, and the statements that make up for what they lack.

use serde::Deserialize;

use super::names::Names;
use super::publication::Publication;
use super::slot::Slot;
use crate::table::quoted;
use crate::wire::{Oid, Statement};

#[derive(Deserialize)]
pub struct Server {
    /// The major version.
    pub version: u32,
    pub minor_version: u32,
    pub database: String,
    pub database_oid: Oid,
    pub encoding: String,
    pub role: String,
    pub is_standby: bool,
    /// Of the log.
    pub page_bytes: u64,
    pub segment_bytes: u64,
    pub may_emit: bool,
    /// A publication.
    pub may_create: bool,
    /// Amazon RDS or Aurora, where nobody is a superuser.
    is_rds: bool,
    wal_level: String,
    may_replicate: bool,

    most_slots: u32,
    slots: u32,
    most_senders: u32,
    senders: u32,
}

impl Server {
    pub fn query() -> Statement {
        Statement::json(
            "SELECT number / 10000 AS version, number % 10000 AS minor_version, datname AS database,
               d.oid::int8 AS database_oid, current_setting('server_encoding') AS encoding, current_user AS role,
               pg_is_in_recovery() AS is_standby, current_setting('wal_block_size')::int8 AS page_bytes,
               pg_size_bytes(current_setting('wal_segment_size')) AS segment_bytes,
               (SELECT bool_and(has_function_privilege(oid, 'EXECUTE')) FROM pg_proc
                WHERE proname = 'pg_logical_emit_message') IS TRUE AS may_emit,
               rds IS NOT NULL AS is_rds, current_setting('wal_level') AS wal_level,
               (SELECT rolsuper OR rolreplication FROM pg_roles WHERE rolname = current_user)
                 OR pg_has_role(rds, 'MEMBER') IS TRUE AS may_replicate,
               has_database_privilege(d.oid, 'CREATE') AS may_create,
               current_setting('max_replication_slots')::int AS most_slots,
               (SELECT count(*) FROM pg_get_replication_slots()) AS slots,
               current_setting('max_wal_senders')::int AS most_senders,
               (SELECT count(*) FROM pg_stat_get_wal_senders()) AS senders
             FROM pg_database d, to_regrole('rds_replication') rds,
               CAST(current_setting('server_version_num') AS int) number
             WHERE datname = current_database()",
        )
    }

    /// With `will_copy`, there must also be room for the temporary slot of a snapshot.
    pub fn problems(
        &self,
        names: &Names,
        slot: Option<&Slot>,
        publication: Option<&Publication>,
        will_copy: bool,
    ) -> Vec<String> {
        if self.is_standby {
            return vec![
                "the source is a standby, and changes are read from the primary: give the primary as the source, and \
                 this server as --snapshot-source"
                    .into(),
            ];
        }
        let role = quoted(&self.role);
        let mut problems = Vec::new();
        if self.wal_level != "logical" {
            let fix =
                if self.is_rds { self.set("rds.logical_replication", 1) } else { self.set("wal_level", "logical") };
            problems.push(format!("wal_level is {}, and must be logical: {fix}", self.wal_level));
        }
        if !self.may_replicate {
            problems.push(match self.is_rds {
                true => format!("the role may not replicate: as the master user, run GRANT rds_replication TO {role};"),
                false => format!("the role may not replicate: as a superuser, run ALTER ROLE {role} REPLICATION;"),
            });
        }
        let new_slots = u32::from(slot.is_none()) + u32::from(will_copy);
        if self.slots + new_slots > self.most_slots {
            problems.push(self.too_few_slots(new_slots));
        }
        let new_senders = u32::from(slot.is_none_or(|slot| !slot.active)) + u32::from(will_copy);
        if self.senders + new_senders > self.most_senders {
            problems.push(self.too_few_senders(new_senders));
        }
        if names.owns_publication && publication.is_none() && !self.may_create {
            problems.push(format!(
                "the role may not make a publication: name one with --publication, or as the database's owner, run \
                 GRANT CREATE ON DATABASE {} TO {role};",
                quoted(&self.database)
            ));
        }
        problems.extend((!names.owns_slot).then(|| Slot::problem(slot, &names.slot, self)).flatten());
        problems.extend((!names.owns_publication).then(|| Publication::problem(publication, names)).flatten());
        problems
    }

    pub fn too_few_slots(&self, needed: u32) -> String {
        self.too_few("max_replication_slots", self.most_slots, self.slots, needed)
    }

    pub fn too_few_senders(&self, needed: u32) -> String {
        self.too_few("max_wal_senders", self.most_senders, self.senders, needed)
    }

    fn too_few(&self, setting: &str, most: u32, used: u32, needed: u32) -> String {
        let fix = self.set(setting, (most + needed).max(10));
        format!("{setting} is {most} with {used} in use, and the job needs {needed} more: {fix}")
    }

    fn set(&self, setting: &str, value: impl std::fmt::Display) -> String {
        match self.is_rds {
            true => format!("reboot the instance after setting, in its parameter group, {setting} = {value}"),
            false => format!("restart the server after running, as a superuser, ALTER SYSTEM SET {setting} = {value};"),
        }
    }
}
