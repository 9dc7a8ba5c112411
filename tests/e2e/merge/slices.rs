//! `--mode append --where`, and appends that read some rows again.

use super::{ITEMS, Job, counts};

#[test]
fn a_slice_replaces_the_rows_that_match_and_no_others() {
    for (options, vectors) in [(&[][..], 0), (&["--partition-by", "kind"], 0), (&["--deletion-vectors", "true"], 1)] {
        let job = Job::new(&format!("{ITEMS}; UPDATE t SET amount = NULL WHERE id = 61"));
        job.sync("append", options).run().succeeds();
        job.database.execute(
            "INSERT INTO model TABLE t; DELETE FROM t WHERE id % 2 = 0; UPDATE t SET amount = amount + 1000 WHERE id > 50",
        );
        let filter = "amount > 50 AND kind <> 'kind0'";
        let slice = || job.sync("append", &["--where", filter]);
        let expected =
            format!("SELECT * FROM model WHERE ({filter}) IS NOT TRUE UNION ALL SELECT * FROM t WHERE {filter}");
        assert_eq!(counts(slice()), [15, 0, 32], "{options:?}");
        job.assert_holds(&expected);
        assert_eq!(counts(slice()), [15, 0, 15], "{options:?}");
        job.assert_holds(&expected);
        assert_eq!(job.table().describe().adds.iter().filter(|add| add["deletionVector"].is_object()).count(), vectors);
    }
}

#[test]
fn an_empty_slice_still_deletes() {
    let job = Job::with_items(&[]);
    job.database.execute("DELETE FROM t WHERE id <= 10");
    assert_eq!(counts(job.sync("append", &["--where", "id <= 10"])), [0, 0, 10]);
    job.assert_holds("TABLE t");
}

#[test]
fn a_row_that_would_not_match_once_stored_fails_the_slice() {
    let job = Job::new("CREATE TABLE t (id int, price numeric(5,2)); INSERT INTO t VALUES (1, 2), (2, 'NaN')");
    job.sync("append", &["--where", "price IS NOT NULL", "--on-unfit", "null"])
        .run()
        .fails(1, "a rerun would add it again");
    assert!(!job.path().exists());
}

#[test]
fn each_stored_row_takes_out_one_copy_that_is_read_again() {
    let job =
        Job::new("CREATE TABLE t (at int, note text); INSERT INTO t VALUES (1, 'a'), (2, NULL), (2, NULL), (2, 'b')");
    let append = || job.sync("append", &["--cursor", "at"]);
    assert_eq!(counts(append()), [4, 0, 0]);
    job.database.execute("INSERT INTO t VALUES (2, NULL), (2, 'c'), (3, 'b')");
    assert_eq!(counts(append()), [3, 0, 0]);
    assert_eq!(counts(append()), [0, 0, 0]);
    job.assert_holds("TABLE t");
}
