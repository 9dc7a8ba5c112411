//! The commands as a user meets them: reports, job files, refusals and exit statuses.

use serde_json::json;

use crate::harness::*;

fn library() -> SqliteFile {
    SqliteFile::new(
        "CREATE TABLE books (id INTEGER PRIMARY KEY, title TEXT, price NUMERIC(6,2), secret TEXT);
         INSERT INTO books VALUES (1, 'Emma', 9.5, 'a'), (2, 'Ulysses', 20, 'b'), (3, 'Beloved', 12.25, 'c');
         CREATE TABLE loans (book INTEGER, reader TEXT, secret TEXT);
         INSERT INTO loans VALUES (1, 'r1', 'x'), (1, 'r2', 'y');
         CREATE TABLE loans_old (book INTEGER);
         CREATE VIEW cheap AS SELECT title FROM books WHERE price < 10;",
    )
}

fn sources(outcome: &Outcome) -> Vec<String> {
    outcome.report().tables.into_iter().map(|table| table.source).collect()
}

#[test]
fn the_demo_syncs_changes_and_syncs_again() {
    let sandbox = Sandbox::new();
    for _ in 0..2 {
        assert!(sandbox.lakeferry(["demo"]).run().succeeds().stdout.contains("Job demo: ok. 3 tables, 51,400 rows"));
    }
    let source = format!("sqlite:{}", sandbox.path("lakeferry-demo/sample-shop.sqlite").display());
    for table in ["customers", "products", "orders"] {
        let delta = Delta::at(sandbox.path(&format!("lakeferry-demo/lake/main/{table}")));
        delta.assert_equals(&Expected::new(&source, &format!("SELECT * FROM {table}")));
    }
}

#[test]
fn patterns_choose_tables_by_their_whole_names() {
    let (source, sandbox) = (library(), Sandbox::new());
    let sync = |options: &[&str]| sandbox.sync(&source.url, "lake").args(options).run();
    assert_eq!(sources(&sync(&[]).succeeds()), ["main.books", "main.loans", "main.loans_old"]);
    assert_eq!(
        sources(&sync(&["--tables", "loans", "--tables", r"main\.ch.*"]).succeeds()),
        ["main.cheap", "main.loans"]
    );
    assert_eq!(sources(&sync(&["--exclude", "loans.*"]).succeeds()), ["main.books"]);
    sync(&["--tables", "book"]).fails(2, "no table matches 'book'. Near names: books");
    sync(&["--tables", "*"]).fails(2, "not a regular expression");
    sync(&["--target-table", "all"]).fails(2, "would both be copied to main.all");
    sync(&["--exclude-columns", "secrt"]).fails(2, "Near names: secret");
    sync(&["--where", "id in (select 1)"]).fails(2, "subquer");
    sync(&["--tables", "books", "--rename-columns", "title=id"]).fails(2, "two columns the name \"id\"");
    source.execute(r#"CREATE TABLE "x(1" (a INTEGER)"#);
    assert_eq!(sources(&sync(&["--tables", "x(1"]).succeeds()), ["main.x(1"]);
    sync(&["--detach"]).fails(2, "need --cluster");
}

#[test]
fn a_job_file_sets_defaults_and_rules_and_the_command_line_wins() {
    let (source, sandbox) = (library(), Sandbox::new());
    let file = "name: library\nsource: ${SOURCE}\ntarget: lake\njson: true\ntarget_schema: raw\nexclude_columns: [secret]\n\
                tables:\n  - loans\n  - match: books\n    target_table: Titles\n    where: \"[price] > 10\"\n    \
                rename_columns: {title: name}\n    type: {price: text}\n";
    // As Windows editors save it.
    std::fs::write(sandbox.path("job.yaml"), format!("\u{feff}{}", file.replace('\n', "\r\n"))).unwrap();
    let sync = || sandbox.lakeferry(["sync", "-f", "job.yaml"]).env("SOURCE", &source.url);

    let outcome = sync().run().succeeds();
    assert_eq!(outcome.report().job, "library");
    let titles = Delta::at(sandbox.path("lake/raw/Titles"));
    assert_eq!(
        titles.sql("SELECT id, name, price FROM t ORDER BY id"),
        json!([[2, "Ulysses", "20"], [3, "Beloved", "12.25"]])
    );
    Delta::at(sandbox.path("lake/raw/loans")).assert_equals(&source.query("SELECT book, reader FROM loans"));

    let outcome = sync().args(["--tables", "books", "--target-schema", "other"]).run().succeeds();
    assert_eq!(sources(&outcome), ["main.books"]);
    assert_eq!(Delta::at(sandbox.path("lake/other/Titles")).count(), 2);
}

#[test]
fn a_bad_job_file_names_the_cause_and_the_line() {
    let sandbox = Sandbox::new();
    for (file, words) in [
        ("source: sqlite:a\ntarget: b\ntabels: [a]", "line 3: unknown key 'tabels'; the nearest valid key is 'tables'"),
        ("source: sqlite:a\nlimit: many", "line 2"),
        ("source: sqlite:a\nmode: upsert", "overwrite"),
        ("source: sqlite:a\nsource: sqlite:b", "duplicate"),
        ("tables:\n\t- a", "line 2"),
        ("tables:\n  - where: a = 1", "match"),
        ("columns: []", "the list is empty"),
        ("source: sqlite:a", "SOURCE and a TARGET"),
        ("source: ${UNSET}\ntarget: b", "UNSET is not set"),
    ] {
        std::fs::write(sandbox.path("job.yaml"), file).unwrap();
        sandbox.lakeferry(["sync", "-f", "job.yaml"]).run().fails(2, words);
    }
    let missing = sandbox.lakeferry(["sync", "-f", "none.yaml", "--json"]).run().fails(2, "none.yaml");
    assert_eq!(missing.json()["status"], "failed");
}

#[test]
fn the_default_mode_replaces_only_what_the_job_made_and_never_by_a_sample() {
    let (source, sandbox) = (library(), Sandbox::new());
    let sync = |options: &[&str]| sandbox.sync(&source.url, "lake").args(["--tables", "books"]).args(options).run();
    sync(&["--limit", "1"]).succeeds();
    sync(&["--limit", "2"]).succeeds();
    let books = sync(&[]).succeeds().delta("main.books");
    sync(&["--limit", "1"]).fails(1, "it is a full copy");
    sync(&["--name", "other"]).fails(1, "this job did not create it");
    sync(&["--name", "other", "--mode", "append"]).succeeds();
    sync(&["--name", "other"]).fails(1, "give --mode overwrite");
    assert_eq!(books.count(), 6);
    sync(&["--name", "other", "--mode", "overwrite", "--limit", "1"]).succeeds();
    assert_eq!(books.count(), 1);
}

#[test]
fn plan_describes_and_changes_nothing() {
    let (database, sandbox) = (shop(), Sandbox::new());
    let plan = || sandbox.lakeferry(["plan", &database.url, "lake", "--tables", "big", "--chunk-size", "1MB"]);
    let table = &plan().args(["--json"]).run().succeeds().json()["tables"][0];
    assert_eq!((&table["action"], &table["key"], &table["chunks"]), (&json!("create"), &json!(["id"]), &json!(5)));
    let price =
        json!({"source": "price", "source_type": "numeric(10,2)", "target": "price", "target_type": "decimal(10,2)"});
    assert_eq!(table["columns"][1], price);
    assert!(table["bytes_estimate"].as_u64().unwrap() > 4_000_000);
    assert!(plan().run().succeeds().stdout.contains("CREATE TABLE"));
    assert!(!sandbox.path("lake").exists() && !sandbox.path("state").exists());
}

#[test]
fn jobs_are_listed_and_shown_with_their_history() {
    let (source, sandbox) = (library(), Sandbox::new());
    let name = sandbox.sync(&source.url, "lake").run().succeeds().report().job;
    assert_eq!(sandbox.sync(&source.url, "./home/../lake/").run().succeeds().report().job, name);
    sandbox.sync("sqlite:missing.db", "lake").args(["--name", "broken"]).run().fails(1, "missing.db");

    let jobs = &sandbox.lakeferry(["job", "list", "--json", "--state-dir", "state"]).run().succeeds().json()["jobs"];
    assert_eq!(
        [&jobs[0]["job"], &jobs[0]["status"], &jobs[1]["rows"]],
        [&json!("broken"), &json!("failed"), &json!(5)]
    );
    let shown = sandbox.lakeferry(["job", "show", &name, "--json"]).run().succeeds();
    assert_eq!((shown.table("main.books").deleted, &shown.json()["history"][0]["status"]), (3, &json!("ok")));
    sandbox.lakeferry(["job", "show", "brokn"]).run().fails(1, "Near names: broken");
}

#[test]
fn a_miscount_publishes_nothing_and_other_tables_go_on() {
    let (database, sandbox) = (shop(), Sandbox::new());
    let sync = || sandbox.sync(&database.url, "lake").args(["--chunk-size", "200KB", "--parallel", "1"]);
    let big = sync().run().succeeds().delta("public.big");
    let before = big.describe();

    let outcome = sync().env("FAILPOINTS", "batch-read=3*off->1*return").run().fails(1, "the row counts differ");
    let statuses: Vec<_> = outcome.report().tables.into_iter().map(|table| table.status).collect();
    assert_eq!(statuses, ["failed", "ok", "ok", "ok"]);
    assert_eq!((big.describe(), stray_files(sandbox.path("lake"))), (before, vec![]));

    database.execute("CREATE VIEW fickle AS SELECT id FROM big WHERE id <= (SELECT random() * 28000)");
    sync().args(["--tables", "fickle"]).run().fails(1, "the row counts differ");
    assert!(!sandbox.path("lake/public/fickle").exists());
}

#[test]
fn a_full_state_disk_is_named_and_loses_nothing() {
    let (source, sandbox) = (library(), Sandbox::new());
    for bytes in [1_000, 4_000] {
        let outcome =
            sandbox.lakeferry(["sync", &source.url, "lake"]).limit_file_size(bytes).run().fails(1, "too large");
        assert!(!outcome.says("panicked"), "{}", outcome.stderr);
    }
    sandbox.sync(&source.url, "lake").run().succeeds().delta("main.books").assert_equals(&source.table("books"));
}

#[test]
fn a_terminal_gets_progress_bars_and_a_pipe_gets_lines() {
    let (database, sandbox) = (shop(), Sandbox::new());
    let arguments = ["sync", &database.url, "lake", "--chunk-size", "200KB"];
    let piped = sandbox.lakeferry(arguments).run().succeeds();
    assert!(piped.stderr.contains("public.big: copied 28,000 rows\n") && !piped.stderr.contains('\x1b'));

    let mut terminal = python("terminal.py");
    terminal.arg(env!("CARGO_BIN_EXE_lakeferry")).args(arguments).current_dir(sandbox.path(""));
    let screen = terminal.env("TERM", "xterm").env("FAILPOINTS", "batch-read=sleep(100)").output().unwrap().stdout;
    let screen = String::from_utf8_lossy(&screen);
    assert!(
        ["public.big", "of 4 tables", "/s", " left", "░", ": ok. 4 tables"].iter().all(|part| screen.contains(part)),
        "{screen}"
    );
}

#[test]
fn spans_and_metrics_reach_an_otlp_collector() {
    let (source, sandbox, collector) = (library(), Sandbox::new(), Collector::new());
    sandbox.sync(&source.url, "lake").env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint).run().succeeds();
    for part in
        ["/v1/traces", "survey", "extract", "stage", "commit", "main.books", "/v1/metrics", "lakeferry.rows.published"]
    {
        assert!(collector.has(part), "no {part}");
    }
}

#[test]
fn a_very_wide_table_is_copied_within_the_memory() {
    const MEMORY: u64 = 16 << 20;
    let (database, sandbox) = (Database::new(), Sandbox::new());
    let columns: Vec<_> = (0..1000).map(|column| format!("(g + {column})::text AS c{column}")).collect();
    database.execute(&format!("CREATE VIEW wide AS SELECT {} FROM generate_series(1, 12000) g", columns.join(", ")));
    let sync = || sandbox.sync(&database.url, "lake").args(["--tables", "wide", "--memory", &MEMORY.to_string()]);
    let (_, at_rest) = sync().args(["--limit", "1"]).run_measured();
    let (outcome, peak) = sync().run_measured();
    assert_eq!(outcome.succeeds().delta("public.wide").sql("SELECT count(DISTINCT c999) FROM t"), json!([[12_000]]));
    // The allocator keeps some of what has been freed.
    assert!(peak < at_rest + 2 * MEMORY, "{peak} bytes, against {at_rest} at rest");
}
