//! Exactly once, all or nothing, and the lowest protocol.

use lakeferry_common::ErrorKind;
use lakeferry_common::json::Opaque;
use lakeferry_common::target::Write::Replace;
use lakeferry_common::target::{Batch, Commit};
use lakeferry_common::testing::seeded;
use proptest::prelude::*;
use serde_json::json;

use crate::fixture::{APPEND, Lake, bigints, columns, done, enter_runtime, names_in, open};

#[test]
fn a_table_is_created_with_its_rows_and_staged_rows_stay_hidden() {
    let lake = Lake::new();
    let batch = lake.staged(Replace, &[1, 2]);
    assert!(lake.existing().is_none());
    assert_eq!(lake.commit(&batch), done(0, 2, 0, 2));
    assert_eq!(lake.existing().unwrap().marker, Some(batch.marker));

    let batch = lake.staged(APPEND, &[3]);
    assert_eq!(lake.ids(), [1, 2]);
    assert_eq!(lake.commit(&batch), done(1, 1, 0, 3));
    assert_eq!(lake.write(Replace, &[9]), done(2, 1, 3, 1));
    assert_eq!(lake.ids(), [9]);
}

#[test]
fn a_repeated_commit_gives_its_first_answer_even_after_others_wrote() {
    let lake = Lake::new();
    lake.write(Replace, &[1, 2]);
    let batch = lake.staged(Replace, &[3]);
    assert_eq!(lake.commit(&batch), done(1, 1, 2, 1));
    lake.as_job("other").write(APPEND, &[4]);
    assert_eq!(lake.as_job("job").commit(&batch), done(1, 1, 2, 1));
    assert_eq!(lake.ids(), [3, 4]);
}

#[test]
fn a_zombie_conflicts_whether_its_batch_lost_or_is_long_past() {
    let lake = Lake::new();
    let (zombie, winner) = (lake.staged(APPEND, &[1]), lake.staged(APPEND, &[2]));
    lake.commit(&winner);
    assert_eq!(lake.commit(&zombie), Commit::Conflict);
    lake.write(APPEND, &[3]);
    assert_eq!(lake.commit(&winner), Commit::Conflict);
    assert_eq!(lake.ids(), [2, 3]);
}

#[test]
fn a_table_that_appeared_vanished_or_changed_its_schema_is_a_conflict() {
    let lake = Lake::new();
    let other = lake.as_job("other");
    let planned_on_nothing = lake.staged(Replace, &[1]);
    other.write(Replace, &[2]);
    assert_eq!(lake.commit(&planned_on_nothing), Commit::Conflict);

    lake.write(APPEND, &[3]);
    let append = lake.staged(APPEND, &[4]);
    other.commit(&other.plan(Replace, &columns(&["id text"])).unwrap());
    assert_eq!(lake.commit(&append), Commit::Conflict);

    let replace = lake.staged(Replace, &[5]);
    std::fs::remove_dir_all(lake.path().join("_delta_log")).unwrap();
    assert_eq!(lake.commit(&replace), Commit::Conflict);
}

#[test]
fn racing_jobs_all_get_their_rows_in_once() {
    let lake = Lake::new();
    lake.write(Replace, &[]);
    std::thread::scope(|scope| {
        for job in 0..4 {
            let lake = lake.as_job(&format!("job {job}"));
            scope.spawn(move || {
                let _runtime = enter_runtime();
                for id in job * 6..job * 6 + 6 {
                    assert!(matches!(lake.write(APPEND, &[id]), Commit::Done { deleted: 0, .. }));
                }
            });
        }
    });
    assert_eq!(lake.ids(), Vec::from_iter(0..24));
}

#[test]
fn a_file_that_is_gone_resized_fenced_off_or_of_another_type_publishes_nothing() {
    let lake = Lake::new();
    let (gone, resized) = (lake.staged(Replace, &[1]), lake.staged(Replace, &[2]));
    std::fs::remove_file(lake.path().join(&gone.files[0].name)).unwrap();
    std::fs::write(lake.path().join(&resized.files[0].name), "short").unwrap();
    let mut widened = lake.staged(Replace, &[3]);
    widened.table.columns = columns(&["id text"]);
    for batch in [gone, resized, widened] {
        assert_eq!(lake.commit(&batch), Commit::FilesMissing);
    }
    assert!(lake.existing().is_none());

    let left_out = lake.staged(Replace, &[4]);
    lake.write(Replace, &[5]);
    assert_eq!(lake.commit(&Batch { files: left_out.files, ..lake.staged(Replace, &[]) }), Commit::FilesMissing);
}

#[test]
fn a_resumed_replace_keeps_its_live_files_and_commits_only_a_change() {
    for column in ["id bigint", "the id bigint"] {
        let lake = Lake::new();
        let mut first = lake.plan(Replace, &columns(&[column])).unwrap();
        lake.stage(&mut first, vec![bigints(&[1])]).unwrap();
        lake.stage(&mut first, vec![bigints(&[2])]).unwrap();
        lake.commit(&first);

        let mut again = Batch { files: first.files.clone(), ..lake.plan(Replace, &columns(&[column])).unwrap() };
        assert_eq!(again.table.layout, first.table.layout);
        assert_eq!(lake.commit(&again), done(0, 0, 0, 2));
        assert!(!lake.commit_path(1).exists());

        again.files.pop();
        lake.stage(&mut again, vec![bigints(&[3])]).unwrap();
        assert_eq!(lake.commit(&again), done(1, 1, 1, 2));
        assert_eq!((lake.actions(1, "add").len(), lake.actions(1, "remove").len()), (1, 1));
        assert_eq!(lake.ids(), [1, 3]);
    }
}

#[test]
fn an_empty_replace_still_commits_a_change_of_the_markers_flags() {
    let lake = Lake::new();
    lake.write(Replace, &[]);
    assert_eq!(lake.write(Replace, &[]), done(0, 0, 0, 0));
    let mut sample = lake.staged(Replace, &[]);
    sample.marker.sample = true;
    assert_eq!(lake.commit(&sample), done(1, 0, 0, 0));
    assert!(lake.data_files().is_empty());
}

#[test]
fn a_new_table_gets_the_lowest_protocol_that_serves() {
    let listed = |names: &[&str]| {
        json!({
            "minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": names, "writerFeatures": names
        })
    };
    for (specs, protocol) in [
        (&["a.b timestamptz"][..], json!({"minReaderVersion": 1, "minWriterVersion": 2})),
        (&["a b int"], json!({"minReaderVersion": 2, "minWriterVersion": 5})),
        (&["at timestamp[]"], listed(&["timestampNtz"])),
        (&["a b int", "at timestamp"], listed(&["columnMapping", "timestampNtz"])),
    ] {
        let lake = Lake::new();
        lake.commit(&lake.plan(Replace, &columns(specs)).unwrap());
        assert_eq!(lake.actions(0, "protocol"), [protocol]);
    }
}

#[test]
fn a_new_schema_raises_the_protocol_and_never_lowers_it() {
    let lake = Lake::new();
    lake.write(Replace, &[1]);
    lake.commit(&lake.plan(Replace, &columns(&["id bigint", "at timestamp"])).unwrap());
    assert_eq!(lake.actions(1, "protocol")[0]["writerFeatures"], json!(["appendOnly", "invariants", "timestampNtz"]));
    assert_eq!(lake.actions(1, "metaData")[0]["id"], lake.actions(0, "metaData")[0]["id"]);

    lake.commit(&lake.plan(Replace, &columns(&["the id bigint"])).unwrap());
    assert_eq!(lake.actions(2, "protocol")[0]["readerFeatures"], json!(["columnMapping", "timestampNtz"]));
    lake.write(Replace, &[2]);
    assert!(lake.actions(3, "protocol").is_empty());
    assert_eq!(lake.actions(3, "metaData")[0]["configuration"]["delta.columnMapping.maxColumnId"], "2");
    assert_eq!(lake.ids(), [2]);
}

#[test]
fn the_marker_survives_a_checkpoint_and_the_cleaning_of_the_log() {
    for column in ["id bigint", "the id bigint"] {
        let lake = Lake::new();
        let batch_of = |lake: &Lake, id| {
            let mut batch = lake.plan(APPEND, &columns(&[column])).unwrap();
            lake.stage(&mut batch, vec![bigints(&[id])]).unwrap();
            batch
        };
        let first = Batch { position: Some(Opaque::new(&"a position of several numbers, é")), ..batch_of(&lake, 0) };
        lake.commit(&first);
        let other = lake.as_job("other");
        for id in 1..=10 {
            other.commit(&batch_of(&other, id));
        }
        for version in 0..=10 {
            std::fs::remove_file(lake.commit_path(version)).unwrap();
        }

        let existing = lake.existing().unwrap();
        assert_eq!((existing.marker, &existing.position), (Some(first.marker), &first.position));
        assert_eq!(lake.commit(&first), done(0, 1, 0, 1));
        assert_eq!(lake.commit(&batch_of(&lake, 11)), done(11, 1, 0, 12));
        assert_eq!(lake.ids(), Vec::from_iter(0..12));
    }
}

#[test]
fn a_failed_checkpoint_fails_no_commit_and_is_made_up_for() {
    let lake = Lake::new();
    for id in 0..10 {
        lake.write(APPEND, &[id]);
    }
    let log = lake.path().join("_delta_log");
    std::fs::create_dir(log.join("00000000000000000010.checkpoint.parquet")).unwrap();
    assert_eq!(lake.write(APPEND, &[10]), done(10, 1, 0, 11));
    lake.write(APPEND, &[11]);
    assert!(names_in(&log).contains(&"00000000000000000011.checkpoint.parquet".to_owned()));
}

#[test]
fn a_marker_in_a_newer_format_is_refused() {
    let lake = Lake::new();
    lake.write(Replace, &[1]);
    lake.foreign_commit(1, &[json!({"txn": {"appId": "lakeferry/job/format", "version": 2}})]);
    let error = lake.plan(APPEND, &columns(&["id bigint"])).unwrap_err();
    assert!(error.message.contains("newer Lakeferry"), "{error}");
}

#[test]
fn a_root_that_readers_would_misread_is_refused() {
    let error = open("/lakes/a%20b".as_ref(), "job").err().unwrap();
    assert_eq!(error.kind, ErrorKind::Usage);
    assert!(open("/lakes/50% off".as_ref(), "job").is_ok());
}

#[derive(Clone, Debug)]
enum Step {
    Stage { job: usize, replace: bool, rows: i64 },
    Commit(prop::sample::Index),
    Sweep { job: usize },
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (0..2_usize, any::<bool>(), 1..3_i64).prop_map(|(job, replace, rows)| Step::Stage { job, replace, rows }),
        4 => any::<prop::sample::Index>().prop_map(Step::Commit),
        1 => (0..2_usize).prop_map(|job| Step::Sweep { job }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, ..seeded() })]

    #[test]
    fn any_order_of_commits_repeats_and_sweeps_equals_a_model(steps in prop::collection::vec(step(), 10..30)) {
        let lake = Lake::new();
        lake.as_job("creator").write(Replace, &[]);
        let jobs = [lake.as_job("a"), lake.as_job("b")];
        let (mut sealed, mut markers, mut rows) = (Vec::new(), [None, None], Vec::<i64>::new());
        for (step, first_id) in steps.into_iter().zip((0..).step_by(10)) {
            match step {
                Step::Stage { job, replace, rows } => {
                    let ids = Vec::from_iter(first_id..first_id + rows);
                    sealed.push((job, jobs[job].staged(if replace { Replace } else { APPEND }, &ids), ids));
                }
                Step::Commit(index) if !sealed.is_empty() => {
                    let (job, batch, ids) = index.get(&sealed);
                    if markers[*job] == batch.previous {
                        markers[*job] = Some(batch.marker);
                        rows.retain(|_| batch.write == APPEND);
                        rows.extend(ids);
                    }
                    let outcome = jobs[*job].commit(batch);
                    prop_assert_eq!(outcome == Commit::Conflict, markers[*job] != Some(batch.marker));
                    prop_assert_ne!(outcome, Commit::FilesMissing);
                    rows.sort();
                    prop_assert_eq!(&lake.ids(), &rows);
                }
                Step::Commit(_) => {}
                Step::Sweep { job } => jobs[job].target.sweep(&lake.name).unwrap(),
            }
        }
        prop_assert_eq!(lake.ids(), rows);
    }
}
