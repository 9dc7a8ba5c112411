//! Each kind of store, and the ways in which stores fail.

use super::{assert_both_engines_read, items};
use crate::harness::{
    AZURITE_CONTAINER, AZURITE_KEY, Azurite, Behaviour, Bucket, Delta, Lakeferry, MINIO_SECRET_KEY, Sandbox,
    SqliteFile, StoreProxy, free_port, stray_files,
};

const NO_FILES: [&str; 0] = [];

/// Adds `main.Big Blobs`, whose 12 MB do not compress and so take an upload of several parts.
fn add_blobs(source: &SqliteFile) {
    source.execute(
        r#"CREATE TABLE "Big Blobs" (bytes BLOB);
           WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 120)
           INSERT INTO "Big Blobs" SELECT randomblob(100000) FROM n"#,
    );
}

/// Creates tables and replaces them, then checks the lake at the location that `readable` gives.
fn assert_store_works(sync: impl Fn(&SqliteFile) -> Lakeferry, readable: impl FnOnce() -> String) {
    let source = items();
    add_blobs(&source);
    sync(&source).run().succeeds();
    source.execute("DELETE FROM items WHERE id = 1");
    let replaced = sync(&source).args(["--tables", "items"]).run().succeeds().table("main.items");
    assert_eq!((replaced.deleted, replaced.rows_target), (3, Some(2)));

    let lake = readable();
    for table in ["items", "Big Blobs"] {
        assert_both_engines_read(&Delta::at(format!("{lake}/main/{table}")), &source.table(table));
    }
    assert_eq!(stray_files(lake), NO_FILES);
}

#[test]
fn a_file_url_behind_a_link() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("real")).unwrap();
    std::os::unix::fs::symlink(sandbox.path("real"), sandbox.path("my link")).unwrap();
    let lake = format!("file://{}", sandbox.path("my%20link").display());
    assert_store_works(|source| sandbox.sync(&source.url, &lake), || sandbox.path("real").display().to_string());
}

#[test]
fn s3() {
    let (sandbox, lake) = (Sandbox::new(), format!("{}/lake", Bucket::new().url));
    assert_store_works(|source| sandbox.sync(&source.url, &lake), || lake.clone());
}

#[test]
fn azure() {
    let (sandbox, azurite) = (Sandbox::new(), Azurite::new());
    let sync = |source: &SqliteFile, lake: &str| sandbox.sync(&source.url, lake).envs(azurite.environment());
    assert_store_works(
        |source| sync(source, &format!("az://{AZURITE_CONTAINER}/lake")),
        || {
            azurite.download(&sandbox.path("copy"));
            sandbox.path("copy/lake").display().to_string()
        },
    );
    let hadoop_style = format!("abfss://{AZURITE_CONTAINER}@lakeferry.dfs.core.windows.net/other");
    let outcome = sync(&items(), &hadoop_style).run().succeeds();
    assert_eq!(outcome.table("main.items").target, format!("{hadoop_style}/main/items"));
    assert!(!sync(&items(), "az://missing/lake").run().fails(1, "does not exist").says(AZURITE_KEY));
}

#[test]
fn a_stand_in_for_gcs() {
    let (sandbox, bucket, proxy) = (Sandbox::new(), Bucket::new(), StoreProxy::new(Behaviour::Gcs));
    let lake = format!(
        "{}/lake?base_url={}&allow_http=true&disable_bulk_delete=true",
        bucket.url.replace("s3:", "gs:"),
        proxy.endpoint
    );
    let sync = |source: &SqliteFile| sandbox.sync(&source.url, &lake).env("GOOGLE_BEARER_TOKEN", "any-token");
    assert_store_works(sync, || format!("{}/lake", bucket.url));
}

#[test]
fn a_store_that_ignores_conditional_writes_is_refused() {
    let (source, sandbox, bucket) = (items(), Sandbox::new(), Bucket::new());
    let proxy = StoreProxy::new(Behaviour::IgnoreConditions);
    let sync = sandbox.sync(&source.url, &bucket.url).env("AWS_ENDPOINT_URL", &proxy.endpoint);
    sync.run().fails(1, "ignores conditional writes");
    assert_eq!(bucket.objects(), NO_FILES);
}

#[test]
fn an_append_whose_commit_reply_the_store_loses_is_made_once() {
    let (source, sandbox, bucket) = (items(), Sandbox::new(), Bucket::new());
    let proxy = StoreProxy::new(Behaviour::LoseFirstCommitReply);
    let sync = sandbox.sync(&source.url, &bucket.url).env("AWS_ENDPOINT_URL", &proxy.endpoint);
    let outcome = sync.args(["--mode", "append"]).run().succeeds();
    assert!(proxy.process.stdout().contains("lost a reply"));
    assert_eq!(outcome.table("main.items").inserted, 3);
    outcome.delta("main.items").assert_equals(&source.table("items"));
}

#[test]
fn an_append_that_fails_just_after_its_commit_is_made_once() {
    let (source, sandbox) = (items(), Sandbox::new());
    let sync = sandbox.sync(&source.url, "lake").env("FAILPOINTS", "delta-after-commit=1*return");
    let outcome = sync.args(["--mode", "append"]).run().succeeds();
    assert!(outcome.says("the reply to the commit was lost"), "{outcome:#?}");
    assert_eq!(outcome.table("main.items").inserted, 3);
    outcome.delta("main.items").assert_equals(&source.table("items"));
}

#[test]
fn a_store_that_refuses_says_why_and_shows_no_secret() {
    let (source, sandbox, bucket) = (items(), Sandbox::new(), Bucket::new());
    let nobody = format!("http://127.0.0.1:{}", free_port());
    for (lake, variable, value, code, cause) in [
        ("s3://no-such-bucket", "AWS_REGION", "us-east-1", 1, "does not exist"),
        (&bucket.url, "AWS_SECRET_ACCESS_KEY", "wrong-s3cret", 1, "refused the credentials"),
        (&bucket.url, "AWS_ALLOW_HTTP", "false", 2, "AWS_ALLOW_HTTP=true"),
        (&bucket.url, "AWS_ENDPOINT_URL", &nobody, 1, &format!("cannot reach {nobody}")),
    ] {
        let sync = sandbox.sync(&source.url, lake).env(variable, value).args(["--retries", "0", "-v"]);
        let outcome = sync.run().fails(code, cause);
        assert!(!outcome.says(MINIO_SECRET_KEY) && !outcome.says("wrong-s3cret"), "{outcome:#?}");
    }
}

#[test]
fn a_full_disk_is_named_and_leaves_the_table_as_it_was() {
    let (source, sandbox) = (items(), Sandbox::new());
    source.execute(r#"CREATE TABLE "Big Blobs" (bytes BLOB); INSERT INTO "Big Blobs" VALUES (x'00')"#);
    sandbox.sync(&source.url, "lake").run().succeeds();
    source.execute(r#"DROP TABLE "Big Blobs""#);
    add_blobs(&source);

    let outcome = sandbox.sync(&source.url, "lake").limit_file_size(5 << 20).run().fails(1, "the disk is full");
    assert_eq!(outcome.table("main.items").status, "ok");
    assert_eq!(outcome.delta("main.Big Blobs").count(), 1);
    assert_eq!(stray_files(sandbox.path("lake/main")), NO_FILES);
}
