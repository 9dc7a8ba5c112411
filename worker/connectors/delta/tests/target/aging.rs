//! A table that takes a small change again and again, while others work on it too.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lakeferry_common::target::Commit;
use lakeferry_common::target::Write::Replace;
use lakeferry_common::{Cancel, ErrorKind};
use lakeferry_delta::upkeep;
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::{Value, json};

use crate::changes::{change, copied};
use crate::fixture::{Lake, done, names_in};

/// Updates one of ten rows, as a job would.
fn follow(lake: &Lake, step: i64) {
    lake.target.inspect(&lake.name).unwrap();
    assert!(matches!(change(lake, &[step % 10], &[]), Commit::Done { updated: 1, rows: 10, .. }));
    lake.target.maintain(&lake.name, lake.allowance()).unwrap();
}

fn ten_rows() -> Lake {
    copied(&Vec::from_iter(0..10))
}

fn checkpoints(lake: &Lake) -> Vec<String> {
    names_in(&lake.path().join("_delta_log")).into_iter().filter(|name| name.contains(".checkpoint.")).collect()
}

#[test]
fn files_and_checkpoints_do_not_grow_with_the_commits() {
    let lake = Lake::new();
    let old = json!({"remove": {"path": "old.parquet", "deletionTimestamp": 1_i64 << 50, "dataChange": false}});
    lake.write(Replace, &Vec::from_iter(0..10));
    lake.foreign_commit(1, &[old]);
    (0..150).for_each(|step| follow(&lake, step));

    let shown = upkeep::show(&lake.folder()).unwrap();
    assert!(shown.files <= 8 && checkpoints(&lake).len() as u64 == shown.version / 50);
    let log = lake.path().join("_delta_log");
    let last = SerializedFileReader::new(File::open(log.join(checkpoints(&lake).pop().unwrap())).unwrap()).unwrap();
    let actions: Vec<_> = last.get_row_iter(None).unwrap().map(|row| row.unwrap().to_string()).collect();
    assert!(actions.len() < 35 && actions.iter().any(|action| action.contains("old.parquet")), "{}", actions.len());
    let hint: Value = std::fs::read_to_string(log.join("_last_checkpoint")).unwrap().parse().unwrap();
    assert_eq!(hint["size"], actions.len());
    assert_eq!(lake.ids(), Vec::from_iter(0..10));

    // Its own vacuum knows of those files from the commits.
    assert_eq!(upkeep::vacuum(&lake.folder(), None, false, &Cancel::default()).unwrap().files, 0);
}

#[test]
fn only_the_numbers_that_changed_are_written_unless_they_could_expire() {
    for (retention, is_repeated) in [(None, false), (Some("interval 1 days"), true)] {
        let lake = ten_rows();
        let mut metadata = lake.actions(0, "metaData").remove(0);
        metadata["configuration"] = json!({"delta.setTransactionRetentionDuration": retention});
        lake.foreign_commit(1, &[json!({"metaData": metadata})]);
        follow(&lake, 0);
        assert_eq!(lake.actions(2, "txn").iter().any(|txn| txn["appId"] == "lakeferry/job/format"), is_repeated);
    }
}

#[test]
fn a_table_that_is_made_again_is_not_taken_for_the_old_one() {
    for commits in 1..=3 {
        let (lake, other) = (ten_rows(), copied(&[77]));
        follow(&lake, 0);
        (1..commits).for_each(|id| assert_eq!(change(&other, &[id], &[]), done(id as u64, 1, 0, id as u64 + 1)));
        std::fs::remove_dir_all(lake.path()).unwrap();
        std::fs::rename(other.path(), lake.path()).unwrap();
        assert_eq!(lake.target.inspect(&lake.name).unwrap().unwrap().rows, commits as u64);
        std::fs::remove_dir_all(lake.path()).unwrap();
        assert!(lake.target.inspect(&lake.name).unwrap().is_none());
    }
}

#[test]
fn a_reader_that_is_far_behind_still_finds_a_restore() {
    let lake = ten_rows();
    follow(&lake, 0);
    let operation = |version| if version == 30 { "RESTORE" } else { "WRITE" };
    (2..40).for_each(|it| lake.foreign_commit(it, &[json!({"commitInfo": {"operation": operation(it)}})]));
    let existing = lake.target.inspect(&lake.name).unwrap().unwrap();
    assert_eq!((existing.version, existing.position), (Some(39), None));
}

#[test]
fn an_expired_log_is_cleaned_as_changes_go_on() {
    let mut lake = ten_rows();
    let properties = [("delta.logRetentionDuration", "interval 0 seconds"), ("delta.checkpointInterval", "4")];
    lake.settings.properties.extend(properties.map(|(key, value)| (key.to_owned(), value.to_owned())));
    (0..30).for_each(|step| follow(&lake, step));
    assert!(names_in(&lake.path().join("_delta_log")).len() < 15);
    assert_eq!(lake.ids(), Vec::from_iter(0..10));
}

#[test]
fn optimize_and_vacuum_are_safe_beside_a_job() {
    let lake = ten_rows();
    let kept = lake.root.join("_lakeferry/job/cuts/part-1.parquet");
    std::fs::create_dir_all(kept.parent().unwrap()).unwrap();
    std::fs::write(&kept, "").unwrap();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let job = scope.spawn(|| {
            let _context = crate::fixture::enter_runtime();
            (0..60).for_each(|step| follow(&lake, step));
            is_done.store(true, Ordering::Relaxed);
        });
        while !job.is_finished() {
            let optimized = upkeep::optimize(&lake.folder(), lake.allowance());
            assert!(optimized.as_ref().err().is_none_or(|it| it.kind == ErrorKind::Passing), "{:?}", optimized.err());
            upkeep::vacuum(&lake.folder(), Some(Duration::ZERO), false, &Cancel::default()).unwrap();
        }
    });
    assert!(is_done.into_inner() && kept.exists());
    assert_eq!(lake.ids(), Vec::from_iter(0..10));
}
