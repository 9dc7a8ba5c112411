//! What the PostgreSQL connector asks of the server, and what it keeps.

use super::LARGE;
use super::job::{Job, assert_only_streamed, files_under};

#[test]
fn a_filter_on_citext_ignores_case_in_the_copy_and_in_the_log() {
    let job = Job::new(&format!(
        "{LARGE} CREATE EXTENSION citext; CREATE TABLE t (id int PRIMARY KEY, ci citext, big text);
         ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
         INSERT INTO t VALUES (1, 'Abc', large(1)), (2, 'abc', ''), (3, 'out', large(3))"
    ));
    let job = job.with(&["--where", "ci = 'abc'"]);
    job.sync();
    job.database.execute("INSERT INTO t VALUES (4, 'aBc', ''); UPDATE t SET ci = 'ABC' WHERE id = 3");
    assert_only_streamed(&job.sync(), &[]);
    job.assert_holds("t", "TABLE t");
}

#[test]
fn the_default_of_a_column_that_is_not_copied_is_not_stored() {
    for options in [["--columns", "id,v"], ["--exclude-columns", "secret"]] {
        let job =
            Job::new("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY, v text, secret text)");
        let job = job.with(&options);
        job.sync();
        job.database.execute_each(
            "INSERT INTO t VALUES (1); ALTER TABLE t ADD v text DEFAULT 'open', ADD secret text DEFAULT 'HUNTER2';
             INSERT INTO t VALUES (2)",
        );
        assert_only_streamed(&job.sync(), &[]);
        job.assert_holds("t", "SELECT id, v FROM t");
        for file in files_under(job.lake.as_ref()) {
            assert!(!String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains("HUNTER2"), "{file:?}");
        }
    }
}
