//! Each folder of `tests/cases/postgres`: set up, sync, change, sync. The lake equals the source both times.

use std::path::{Path, PathBuf};

use super::{database, sync_in_chunks};
use crate::harness::{Database, Engine, Sandbox};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/postgres")
}

fn run(case: &str) {
    let script = |name: &str| std::fs::read_to_string(folder().join(case).join(name)).unwrap();
    let (sandbox, database) = (Sandbox::new(), database(&script("setup.sql")));
    sync_and_compare(&sandbox, &database);
    database.execute(&script("changes.sql"));
    sync_and_compare(&sandbox, &database);
}

fn sync_and_compare(sandbox: &Sandbox, database: &Database) {
    let outcome = sync_in_chunks(sandbox, &database.url).run().succeeds();
    let tables = database.value(
        "SELECT string_agg(relname, '/') FROM pg_class
         WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition",
    );
    let tables: Vec<_> = tables.split('/').collect();
    assert_eq!(outcome.report().tables.len(), tables.len());
    for table in tables {
        let expected = match table {
            // The comparison splits arrays at commas, and `box[]` alone has another delimiter.
            "arr_edge" => database.query("SELECT id, n, s, b, boxes::text[] FROM arr_edge"),
            _ => database.table("public", table),
        };
        for engine in [Engine::Deltalake, Engine::DuckDb] {
            outcome.delta(&format!("public.{table}")).read_by(engine).assert_equals(&expected);
        }
    }
}

macro_rules! cases {
    ($($case:ident)*) => {
        $(#[test]
        fn $case() {
            run(stringify!($case));
        })*

        #[test]
        fn every_folder_is_run() {
            let mut found: Vec<_> = folder().read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
            found.sort();
            assert_eq!(found, [$(stringify!($case)),*]);
        }
    };
}

cases! {
    add_column_default array_shapes big_transaction column_rename_drop generated_columns identity_full key_churn
    keyless_duplicates numeric_extremes odd_identifiers partition_ddl sparse_heap time_extremes toast_same_batch
    toast_unchanged truncate_midstream user_types wide_row
}
