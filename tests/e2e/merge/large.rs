//! Work that is several times larger than `--memory`.

use serde_json::json;

use super::Job;
use crate::harness::Engine;

const MEMORY: u64 = 16 << 20;
const OPTIONS: [&str; 4] = ["--memory", "16MiB", "--change-data-feed", "true"];

/// Rows with 1 KB of key and 1 KB more that do not compress.
fn rows(first: u32, last: u32) -> String {
    let noise = |salt| format!("(SELECT string_agg(md5(n || '{salt}' || i), '') FROM generate_series(1, 32) i)");
    format!(
        "INSERT INTO t SELECT {}, {}, n % 200, n FROM generate_series({first}, {last}) n",
        noise("key"),
        noise("old")
    )
}

#[test]
fn a_large_batch_with_long_keys_merges_into_many_partitions_within_the_memory() {
    let job = Job::new(&format!("CREATE TABLE t (key text, kept text, part int, n int); {}", rows(1, 20)));
    let merge = |options: &[&str]| job.merge(&OPTIONS).args(["--key", "key", "--partition-by", "part"]).args(options);
    merge(&[]).run().succeeds();
    let (_, at_rest) = merge(&["--exclude-columns", "kept"]).run_measured();

    job.database.execute(&rows(21, 50_000));
    let (outcome, first) = merge(&[]).run_measured();
    assert_eq!(outcome.succeeds().table("public.t").inserted, 49_980);
    job.database.execute(&format!("{}; DELETE FROM t WHERE n <= 1000; UPDATE t SET n = -n", rows(50_001, 52_000)));
    let (outcome, second) = merge(&["--exclude-columns", "kept"]).run_measured();
    let table = outcome.succeeds().table("public.t");
    assert_eq!((table.inserted, table.updated), (2000, 49_000));

    // The allocator keeps some of what has been freed.
    assert!(first.max(second) < at_rest + 2 * MEMORY, "{first} and {second} bytes, against {at_rest} at rest");
    let is_right =
        "kept LIKE md5(abs(n) || 'old1') || '%' AND key LIKE md5(abs(n) || 'key1') || '%' AND part = abs(n) % 200";
    let totals = format!(
        "SELECT count(DISTINCT abs(n)), count(*), count(*) FILTER (n < 0), count(*) FILTER ({is_right}) FROM t"
    );
    assert_eq!(job.table().read_by(Engine::DuckDb).sql(&totals), json!([[52_000, 52_000, 51_000, 50_000]]));
}

#[test]
fn a_row_that_is_larger_than_any_buffer_is_matched_and_rewritten() {
    let job = Job::new(
        "CREATE TABLE t AS SELECT 1 AS id, string_agg(md5(n::text), '') AS body, 0 AS n FROM generate_series(1, 200000) n;
         INSERT INTO t VALUES (2, 'short', 0)",
    );
    let merge = || job.merge(&OPTIONS).args(["--key", "body", "--deletion-vectors", "false"]);
    merge().run().succeeds();
    job.database.execute("UPDATE t SET n = 1");
    assert_eq!(super::counts(merge().args(["--where", "id = 2"])), [0, 1, 0]);
    assert_eq!(super::counts(merge().args(["--where", "id = 1"])), [0, 1, 0]);
    job.assert_holds("TABLE t");
}
