//! A job that loads a database of its own into a catalog of its own.

use crate::harness::*;

pub const ORDERS: &str = "
    CREATE TABLE t (id int PRIMARY KEY, v text, at timestamptz);
    INSERT INTO t SELECT g, 'first', '2020-01-01'::timestamptz + g * interval '1 hour' FROM generate_series(1, 20) g";

pub struct Load {
    pub database: Database,
    pub workspace: Workspace,
    pub sandbox: Sandbox,
}

impl Load {
    pub fn new(setup: &str) -> Self {
        let database = Database::new();
        database.execute_each(setup);
        Self { database, workspace: Workspace::start(), sandbox: Sandbox::new() }
    }

    pub fn command(&self, verb: &str, options: &[&str]) -> Lakeferry {
        let ends = [verb, &self.database.url, &self.workspace.url(), "--name", "job", "--json"];
        self.sandbox.lakeferry(ends).args(["--retry-interval", "10ms"]).args(options).envs(aws_environment())
    }

    #[track_caller]
    pub fn try_sync(&self, options: &[&str]) -> Outcome {
        self.command("sync", options).run()
    }

    /// Runs a script and then the job, and gives the counts of the table `t`.
    #[track_caller]
    pub fn sync(&self, script: &str, options: &[&str]) -> [u64; 3] {
        self.database.execute_each(script);
        let counts = self.try_sync(options).succeeds().table("public.t").counts();
        self.assert_nothing_is_staged();
        counts
    }

    pub fn table(&self) -> Delta {
        Delta::at(self.workspace.table_path("public", "t"))
    }

    #[track_caller]
    pub fn assert_holds(&self, query: &str) {
        self.table().assert_equals(&self.database.query(query));
    }

    #[track_caller]
    pub fn assert_nothing_is_staged(&self) {
        let staged: Vec<_> = self.workspace.volume_files().into_iter().filter(|it| it.contains("/staged/")).collect();
        assert_eq!(staged, [""; 0]);
    }

    pub fn sent(&self, start: &str) -> usize {
        self.workspace.statements().iter().filter(|statement| statement.starts_with(start)).count()
    }

    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        self.workspace.sql(sql)[0][0].clone().unwrap()
    }
}
