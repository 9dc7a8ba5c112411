//! Merges, slices, partitions and the change feed, through the real command and independent readers.

mod crashes;
mod feed;
mod foreign;
mod keys;
mod large;
mod model;
mod partitions;
mod races;
mod settings;
mod slices;
mod statistics;

use std::path::PathBuf;

use crate::harness::*;

/// `t` is what the next run reads, and `model` what the target should then hold.
const ITEMS: &str = "
    CREATE TABLE t (id bigint PRIMARY KEY, kind text, amount int);
    INSERT INTO t SELECT n, 'kind' || n % 3, n FROM generate_series(1, 100) n;
    CREATE TABLE model (LIKE t INCLUDING ALL)";

/// A job that copies the table `t` of a database of its own.
struct Job {
    sandbox: Sandbox,
    database: Database,
    lake: String,
}

impl Job {
    fn new(setup: &str) -> Self {
        let (sandbox, database) = (Sandbox::new(), Database::new());
        database.execute(setup);
        Self { lake: sandbox.path("lake").display().to_string(), sandbox, database }
    }

    /// With [`ITEMS`] merged into a new table.
    fn with_items(options: &[&str]) -> Self {
        let job = Self::new(ITEMS);
        job.merge(options).run().succeeds();
        job.database.execute("INSERT INTO model TABLE t");
        job
    }

    fn sync(&self, mode: &str, options: &[&str]) -> Lakeferry {
        self.sandbox
            .sync(&self.database.url, &self.lake)
            .args(["--name", "job", "--tables", "t", "--mode", mode])
            .args(options)
    }

    fn merge(&self, options: &[&str]) -> Lakeferry {
        self.sync("merge", options)
    }

    fn table(&self) -> Delta {
        Delta::at(self.path())
    }

    fn path(&self) -> PathBuf {
        format!("{}/public/t", self.lake).into()
    }

    /// Makes `rows` the next batch of [`ITEMS`], and merges them into the model.
    fn change_items(&self, rows: &str) {
        self.database.execute(&format!(
            "TRUNCATE t; INSERT INTO t {rows}; DELETE FROM model WHERE id IN (SELECT id FROM t); INSERT INTO model TABLE t"
        ));
    }

    /// Both readers find the rows of `query`, and no file is left over.
    #[track_caller]
    fn assert_holds(&self, query: &str) {
        for engine in ENGINES {
            self.table().read_by(engine).assert_equals(&self.database.query(query));
        }
        assert_eq!(stray_files(&self.lake), [""; 0]);
    }
}

/// The rows that a run which must succeed inserted, updated and deleted.
#[track_caller]
fn counts(sync: Lakeferry) -> [u64; 3] {
    let table = sync.run().succeeds().table("public.t");
    [table.inserted, table.updated, table.deleted]
}
