//! Each batch takes effect once, though the warehouse has no fence of its own.

use super::load::{Load, ORDERS};
use crate::harness::*;

const CHANGE: &str = "UPDATE t SET v = v || '+' WHERE id <= 3; INSERT INTO t SELECT max(id) + 1, 'new', now() FROM t";

#[test]
fn a_lost_reply_or_a_conflict_doubles_nothing() {
    let load = Load::new(ORDERS);
    load.workspace.inject(Fault::LostReply.containing("CREATE TABLE"));
    assert_eq!(load.sync("", &["--mode", "append"]), [20, 0, 0]);
    for fault in [Fault::LostReply, Fault::WriteConflict] {
        load.workspace.inject(fault.containing("COPY INTO"));
        assert_eq!(load.sync("", &["--mode", "append"]), [20, 0, 0]);
    }
    load.assert_holds("TABLE t UNION ALL TABLE t UNION ALL TABLE t");

    let options = ["--mode", "append", "--cursor", "id", "--target-table", "u"];
    load.sync("", &options);
    load.workspace.inject(Fault::LostReply.containing("INSERT INTO"));
    assert_eq!(load.sync(CHANGE, &options), [1, 0, 0]);
    assert_eq!((load.value("SELECT count(*) FROM public.u"), load.workspace.faults_left()), ("21".into(), 0));
}

#[test]
fn an_append_that_is_killed_around_its_statement_is_finished_once_even_without_its_state() {
    let load = Load::new(ORDERS);
    for (round, point) in ["after", "before", "after"].into_iter().enumerate() {
        let options = ["--mode", "append"];
        let mut stuck =
            load.command("sync", &options).env("FAILPOINTS", format!("warehouse-{point}-statement=pause")).spawn();
        let rows = (round + usize::from(point == "after")) * 20;
        stuck.process.wait_until("the statement is entered, and has run if it is to", |_| {
            let is_entered =
                load.workspace.volume_files().iter().any(|file| file.ends_with(&format!("{:020}.json", round * 3 + 1)));
            is_entered
                && load.sent("CREATE TABLE") > 0
                && load.workspace.sql("SELECT 1 FROM information_schema.tables WHERE table_name = 't'").len() == 1
                && load.value("SELECT count(*) FROM public.t") == rows.to_string()
        });
        stuck.kill();
        std::fs::remove_dir_all(load.sandbox.path("state")).unwrap();
        assert_eq!(load.sync("", &options), [20, 0, 0]);
        assert_eq!(load.table().count(), (round as u64 + 1) * 20);
    }
}

#[test]
fn a_statement_that_starts_late_undoes_nothing() {
    for (mode, statement) in [("merge", "MERGE INTO"), ("overwrite", "INSERT OVERWRITE")] {
        let (load, options) = (Load::new(ORDERS), ["--mode", mode]);
        load.sync("", &options);
        load.database.execute(CHANGE);
        load.workspace.inject(Fault::HeldBack.containing(statement));
        let mut stuck = load.command("sync", &options).spawn();
        stuck.process.wait_until("its statement is held", |_| !load.workspace.held().is_empty());
        stuck.kill();
        load.sync(CHANGE, &options);
        let version = load.table().describe().version;
        load.workspace.release();
        assert_eq!(load.table().describe().version, version);
        load.assert_holds("TABLE t");
    }
}

#[test]
fn what_others_do_while_a_statement_is_unsettled_is_respected() {
    let options = ["--mode", "merge", "--cursor", "id", "--cursor-overlap", "0"];
    let interrupted = || {
        let load = Load::new(ORDERS);
        load.sync("", &options);
        load.database.execute("INSERT INTO t VALUES (21)");
        load.workspace.inject(Fault::LostReply.containing("MERGE INTO"));
        load.try_sync(&[&options[..], &["--retries", "0"]].concat()).fails(1, "was lost");
        load
    };
    let load = interrupted();
    load.workspace.sql("INSERT OVERWRITE public.t SELECT * FROM public.t WHERE id = 1");
    load.sync("", &options);
    load.assert_holds("TABLE t");

    let load = interrupted();
    load.workspace.sql("DROP TABLE public.t");
    load.workspace.sql("CREATE TABLE public.t AS SELECT 0 AS id, 'mine' AS v, current_timestamp() AS at");
    load.try_sync(&[]).fails(1, "this job did not create it");
    assert_eq!(load.table().count(), 1);
}

#[test]
fn a_restore_voids_the_cursor() {
    let (load, options) = (Load::new(ORDERS), ["--mode", "merge", "--cursor", "id", "--cursor-overlap", "0"]);
    load.sync("", &options);
    let version = load.table().describe().version;
    load.sync("INSERT INTO t SELECT generate_series(21, 30)", &options);
    load.workspace.sql(&format!("RESTORE TABLE public.t TO VERSION AS OF {version}"));
    load.sync("", &options);
    load.assert_holds("TABLE t");
}
