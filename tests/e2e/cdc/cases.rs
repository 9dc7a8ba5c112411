//! Each folder of `tests/cases/postgres`: copy, change, and follow the changes.

use std::path::{Path, PathBuf};

use super::job::{Job, assert_only_streamed, interrupt};
use super::server::Server;
use crate::harness::*;

/// The log does not tell what happened to these.
const RECOPIED: [&str; 2] = ["col_readd", "part_log"];

pub fn cases() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/postgres");
    let mut cases: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    cases.sort();
    cases
}

pub fn script(cases: &[PathBuf], name: &str) -> String {
    cases.iter().map(|case| std::fs::read_to_string(case.join(name)).unwrap()).collect()
}

#[track_caller]
fn check(job: &Job, cases: &[PathBuf]) -> Outcome {
    let outcome = job.change(&script(cases, "changes.sql"));
    assert_only_streamed(&outcome, &RECOPIED);
    outcome
}

/// Alone, so that no other table's changes make the job look at the catalog.
#[test]
fn each_case_alone_with_default_options() {
    for case in cases().chunks(1) {
        eprintln!("{}", case[0].display());
        check(&Job::new(&script(case, "setup.sql")).copied(), case);
    }
}

#[test]
fn all_cases_with_a_cut_for_each_transaction() {
    let job = Job::new(&script(&cases(), "setup.sql")).with(&["--batch-rows", "1"]);
    job.database.execute(&format!("ALTER DATABASE {} SET logical_decoding_work_mem = '64kB'", job.database.name));
    let job = job.copied();
    job.assert_equal_in(Engine::DuckDb, &check(&job, &cases()));
    assert!(job.stream("").report().tables.iter().all(|table| table.counts() == [0; 3]));
}

#[test]
fn all_cases_followed_statement_by_statement() {
    let job = Job::new(&script(&cases(), "setup.sql")).copied();
    let following = job.follow(&[]);
    let (mut session, mut is_in_transaction) = (job.database.connect(), false);
    for statement in statements(&script(&cases(), "changes.sql")) {
        session.batch_execute(statement).unwrap();
        match statement.lines().last().unwrap() {
            "BEGIN" => is_in_transaction = true,
            "COMMIT" | "ROLLBACK" => is_in_transaction = false,
            _ => {}
        }
        if !is_in_transaction {
            job.steer(&["wait", "--caught-up"]).succeeds();
        }
    }
    let outcome = interrupt(following).succeeds();
    job.assert_equal(&outcome);
    // For a moment, two partitions are tables of their own.
    assert_only_streamed(&outcome, &[RECOPIED, ["part_log_3", "part_log_5"]].concat());
}

#[test]
fn all_cases_that_postgresql_13_can_run() {
    let mut cases = cases();
    cases.retain(|case| !case.ends_with("numeric_extremes") && !case.ends_with("user_types"));
    let options = PostgresOptions { old: true, settings: &["logical_decoding_work_mem=64kB"], ..Default::default() };
    check(&Job::on(Server::private(options), "", &script(&cases, "setup.sql")).copied(), &cases);
}
