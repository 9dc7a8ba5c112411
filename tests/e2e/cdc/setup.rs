//! What a job needs at the source, what it leaves there, and `drop`.

use std::path::Path;

use serde_json::json;

use super::job::{Job, files_under};
use super::server::Server;
use super::{CHANGE_PAIR, PAIR, error_of, statement_in, with_event};
use crate::harness::*;

/// How many slots and publications there are.
fn traces(job: &Job) -> [String; 2] {
    [job.slots("count(*)"), job.database.value("SELECT count(*) FROM pg_publication")]
}

#[test]
fn plan_lists_every_missing_setting_and_grant_with_its_statement() {
    let server = Server::private(PostgresOptions { settings: &["wal_level=replica"], ..Default::default() });
    let setup = format!("{PAIR}; ALTER TABLE b DROP CONSTRAINT b_pkey; CREATE ROLE app LOGIN PASSWORD 'word'");
    let mut job = Job::on(server, "", &setup);
    job.source = job.database.url_as("app", "word");
    let plan = job.lakeferry(&["plan", &job.source, "lake", "--mode", "cdc"]).run();
    let wanted = [
        "ALTER SYSTEM SET wal_level",
        "REPLICATION",
        "GRANT CREATE ON DATABASE",
        "GRANT SELECT",
        "REPLICA IDENTITY FULL",
    ];
    let unsaid: Vec<_> = wanted.into_iter().filter(|words| !plan.says(words)).collect();
    assert!(plan.code == Some(1) && unsaid.is_empty(), "{unsaid:?} in {plan:#?}");
    job.try_sync(&[]).fails(1, "wal_level");
    assert_eq!(traces(&job), ["0", "0"]);

    // This role is the mark of Amazon RDS.
    job.database.execute("CREATE ROLE rds_replication");
    job.command("plan", &[]).run().fails(1, "rds.logical_replication").fails(1, "GRANT rds_replication");
}

#[test]
fn a_role_with_only_the_grants_that_plan_names_can_follow() {
    let mut job = Job::new(PAIR);
    let role = job.database.name.clone();
    job.database.execute(&format!("CREATE ROLE {role} LOGIN PASSWORD 'word'"));
    job.source = job.database.url_as(&role, "word");
    let plan = job.lakeferry(&["plan", &job.source, "lake", "--mode", "cdc"]).run().fails(1, "GRANT");
    for part in plan.stderr.split(';') {
        let starts = ["ALTER ROLE", "ALTER TABLE", "GRANT "].into_iter().filter_map(|start| part.find(start));
        if let Some(start) = starts.min() {
            job.database.execute(&part[start..]);
        }
    }
    job.command("plan", &[]).run().succeeds();
    assert_eq!((traces(&job), Path::new(&job.lake).exists()), (["0".into(), "0".into()], false));
    job.copied().stream(CHANGE_PAIR);
}

#[test]
fn a_server_without_a_free_slot_says_which_setting_to_raise() {
    let server = Server::private(PostgresOptions { settings: &["max_replication_slots=1"], ..Default::default() });
    let job = Job::on(server, "", &format!("{PAIR};\nSELECT pg_create_physical_replication_slot('theirs')"));
    job.command("plan", &[]).run().fails(1, "max_replication_slots");
    job.try_sync(&["--retries", "0"]).fails(1, "max_replication_slots");
    assert_eq!(traces(&job), ["1", "0"]);
}

#[test]
fn a_run_says_what_it_leaves_and_the_command_that_it_gives_frees_it() {
    let job = Job::new(PAIR);
    let outcome = job.lakeferry(&["sync", &job.source, "lake", "--mode", "cdc"]).run().succeeds();
    assert!(outcome.says(&job.slots("min(slot_name)")) && !outcome.says(POSTGRES_PASSWORD), "{outcome:#?}");
    let output = outcome.stdout + &outcome.stderr;
    let command = statement_in(&output, "lakeferry drop").split('`').next().unwrap();
    let arguments: Vec<_> = command.split_whitespace().skip(1).map(|word| word.trim_matches('\'')).collect();
    job.lakeferry(&arguments).env("PGPASSWORD", POSTGRES_PASSWORD).run().succeeds();
    assert_eq!(traces(&job), ["0", "0"]);
}

#[test]
fn each_form_of_drop_frees_the_source_and_keeps_the_tables() {
    let job = Job::new(PAIR);
    let (source, lake) = (job.source.as_str(), job.lake.as_str());
    let sync = ["sync", source, lake, "--mode", "cdc", "--json"];
    for (name, drop, loses_state) in [
        (&[][..], &["drop", source, lake][..], false),
        (&[], &["drop", source, lake, "--mode", "cdc"], false),
        (&[], &["drop", source, lake], true),
        (&["--name", "job", "--take-over"], &["drop", "--name", "job"], false),
    ] {
        eprintln!("{drop:?}");
        job.database.execute(CHANGE_PAIR);
        let outcome = job.lakeferry(&sync).args(name).run().succeeds();
        let cdc = &outcome.json()["cdc"];
        assert_eq!(cdc["slot"], *job.slots("min(slot_name)"));
        assert_eq!(cdc["publication"], *job.database.value("SELECT pubname FROM pg_publication"));
        assert!(cdc["retained_bytes"].is_u64(), "{cdc}");
        if loses_state {
            std::fs::remove_dir_all(job.sandbox.path("state")).unwrap();
        }
        job.lakeferry(drop).env("PGPASSWORD", POSTGRES_PASSWORD).run().succeeds();
        assert_eq!(traces(&job), ["0", "0"]);
        assert_eq!(files_under(&job.sandbox.path("lake/_lakeferry")), [] as [&Path; 0]);
        job.assert_equal(&outcome);
    }
}

#[test]
fn jobs_of_one_name_with_two_lakes_have_a_slot_each() {
    let job = Job::new(PAIR).copied();
    let other = |verb| {
        job.lakeferry(&[verb, &job.source, "other", "--name", "job", "--mode", "cdc", "--state-dir", "other-state"])
    };
    other("sync").run().succeeds();
    job.database.execute(CHANGE_PAIR);
    other("sync").run().succeeds();
    other("drop").run().succeeds();
    job.stream("");
}

#[test]
fn a_named_slot_and_publication_are_used_and_left_alone() {
    let job = Job::new(&format!(
        "{PAIR}; CREATE PUBLICATION theirs FOR TABLE a;
         SELECT pg_create_logical_replication_slot('theirs', 'pgoutput');\n{CHANGE_PAIR}"
    ));
    job.try_sync(&["--slot", "absent", "--publication", "theirs"]).fails(1, "absent");
    job.try_sync(&["--slot", "theirs", "--publication", "absent"]).fails(1, "absent");
    let job = job.with(&["--slot", "theirs", "--publication", "theirs"]);
    let error = error_of(&job.try_sync(&[]).fails(1, "public.b"), "b");
    assert_eq!(job.database.value("SELECT count(*) FROM pg_publication_tables"), "1");
    job.change(statement_in(&error, "ALTER PUBLICATION"));
    assert_eq!(job.stream(CHANGE_PAIR).json()["cdc"]["slot"], "theirs");

    // A publication that holds some changes back cannot keep a table equal.
    job.database.execute_each(&format!("ALTER PUBLICATION theirs SET (publish = 'insert');\n{CHANGE_PAIR}"));
    job.try_sync(&[]).fails(1, "publish");
    let outcome = job.change("ALTER PUBLICATION theirs SET (publish = 'insert, update, delete, truncate')");
    assert_eq!(with_event(&outcome, "recopied"), ["a", "b"]);

    job.command("drop", &[]).run().succeeds();
    assert_eq!(traces(&job), ["1", "1"]);
}

#[test]
fn options_that_do_not_apply_are_wrong_usage() {
    let job = Job::new(PAIR);
    for options in [&["--limit", "5"][..], &["--cursor", "id"], &["--batch-rows", "0"], &["--where", "v < 'collated'"]]
    {
        job.try_sync(options).fails(2, "");
    }
    for options in [&["--follow"][..], &["--deletes", "soft"]] {
        job.sandbox.sync(&job.source, "lake").args(options).run().fails(2, "cdc");
    }
    assert_eq!(job.database.value("SELECT count(*) FROM pg_replication_slots"), "0");
}

#[test]
fn a_job_that_moves_to_another_lake_names_the_slot_that_it_leaves() {
    let mut job = Job::new(PAIR).copied();
    let (first_lake, first_slot) = (job.lake.clone(), job.slots("min(slot_name)"));
    job.lake = job.sandbox.path("other").display().to_string();
    let outcome = job.sync();
    assert_eq!(outcome.json()["left_slots"], json!([first_slot]));
    assert!(outcome.stderr.contains(&first_slot), "{outcome:#?}");
    let dropped = job.lakeferry(&["drop", "--name", "job"]).env("PGPASSWORD", POSTGRES_PASSWORD).run().succeeds();
    assert!(dropped.says(&first_slot), "{dropped:#?}");

    job.lake = first_lake;
    job.command("drop", &[]).run().succeeds();
    assert_eq!(traces(&job), ["0", "0"]);
}

#[test]
fn a_job_that_moves_to_a_named_slot_names_its_own_and_drop_frees_that() {
    let job = Job::new(PAIR).copied();
    let own = job.slots("min(slot_name)");
    job.database.execute_each(
        "CREATE PUBLICATION theirs FOR TABLE a, b;\nSELECT pg_create_logical_replication_slot('theirs', 'pgoutput')",
    );
    let job = job.with(&["--slot", "theirs", "--publication", "theirs"]);
    let outcome = job.change(CHANGE_PAIR);
    assert_eq!(outcome.json()["left_slots"], json!([own]));
    assert!(outcome.stderr.contains(&own), "{outcome:#?}");
    job.command("drop", &[]).run().succeeds();
    assert_eq!(job.slots("string_agg(slot_name, ',')"), "theirs");
    assert_eq!(traces(&job), ["1", "1"]);
}
