//! Deletes are narrow, and leave nothing of a run behind.

use lakeferry_common::ids::{Digest, RunId};
use lakeferry_common::target::Batch;
use lakeferry_common::target::Write::Replace;

use crate::fixture::{APPEND, Lake, RUN, bigints, columns, names_in};

fn files_of(batches: &[&Batch]) -> Vec<String> {
    let mut names: Vec<_> = batches.iter().flat_map(|batch| &batch.files).map(|file| file.name.clone()).collect();
    names.sort();
    names
}

/// Turns the batch's file into what a kill in the middle of its write leaves.
fn interrupt(lake: &Lake, batch: &Batch) {
    let name = &batch.files[0].name;
    std::fs::rename(lake.path().join(name), lake.path().join(format!("{name}#1"))).unwrap();
}

#[test]
fn a_sweep_deletes_only_what_the_last_commit_left_out() {
    for same_process in [true, false] {
        let lake = Lake::new();
        let old = lake.staged(Replace, &[1]);
        lake.commit(&old);
        lake.staged(Replace, &[2]);
        interrupt(&lake, &lake.staged(Replace, &[3]));
        let committed = lake.staged(Replace, &[4]);
        lake.commit(&committed);
        let (next, others) = (lake.staged(APPEND, &[5]), lake.as_job("other").staged(APPEND, &[6]));
        std::fs::write(lake.path().join("_delta_log/00000000000000000001.json#1"), "").unwrap();
        std::fs::write(lake.path().join("_delta_log/00000000000000000002.json#1"), "").unwrap();

        let sweeper = if same_process { lake.clone() } else { lake.as_job("job") };
        sweeper.target.sweep(&lake.name).unwrap();
        assert_eq!(lake.data_files(), files_of(&[&old, &committed, &next, &others]));
        assert_eq!(
            names_in(&lake.path().join("_delta_log")),
            ["00000000000000000000.json", "00000000000000000001.json", "00000000000000000002.json#1"]
        );
    }
}

#[test]
fn a_sweep_deletes_nothing_once_the_markers_commit_has_left_the_log() {
    let lake = Lake::new();
    lake.staged(Replace, &[1]);
    lake.write(Replace, &[2]);
    for id in 1..=10 {
        lake.as_job("other").write(Replace, &[id]);
    }
    std::fs::remove_file(lake.commit_path(0)).unwrap();
    let before = lake.data_files();
    lake.target.sweep(&lake.name).unwrap();
    assert_eq!(lake.data_files(), before);
}

#[test]
fn a_discard_deletes_one_runs_files_past_the_marker_or_every_runs() {
    let lake = Lake::new();
    let committed = lake.staged(Replace, &[1]);
    lake.commit(&committed);
    lake.staged(APPEND, &[2]);
    interrupt(&lake, &lake.staged(APPEND, &[3]));
    let mut later_run = lake.plan(APPEND, &columns(&["id bigint"])).unwrap();
    later_run.marker.run = RunId(8);
    lake.stage(&mut later_run, vec![bigints(&[4])]).unwrap();
    let others = lake.as_job("other").staged(APPEND, &[5]);

    lake.target.discard(&lake.name, Some(RUN)).unwrap();
    assert_eq!(lake.data_files(), files_of(&[&committed, &later_run, &others]));
    lake.target.discard(&lake.name, None).unwrap();
    assert_eq!(lake.data_files(), files_of(&[&committed, &others]));
}

#[test]
fn a_discard_leaves_nothing_of_a_table_whose_first_commit_was_cut_short() {
    let lake = Lake::new();
    lake.write(Replace, &[1]);
    std::fs::rename(lake.commit_path(0), lake.commit_path(0).with_extension("json#1")).unwrap();

    lake.as_job("other").target.discard(&lake.name, None).unwrap();
    assert_eq!(names_in(&lake.path().join("_delta_log")).len(), 1);
    lake.target.discard(&lake.name, None).unwrap();
    assert_eq!(names_in(&lake.root), [""; 0]);
}

#[test]
fn committed_files_outlive_a_marker_that_another_tool_dropped() {
    let lake = Lake::new();
    lake.write(Replace, &[1]);
    let commit = std::fs::read_to_string(lake.commit_path(0)).unwrap();
    let without_marker: Vec<_> = commit.lines().filter(|line| !line.starts_with(r#"{"txn""#)).collect();
    std::fs::write(lake.commit_path(0), without_marker.join("\n")).unwrap();

    lake.target.discard(&lake.name, None).unwrap();
    lake.write(APPEND, &[2]);
    lake.target.sweep(&lake.name).unwrap();
    assert_eq!(lake.ids(), [1, 2]);
}

#[test]
fn a_run_is_resumed_only_from_the_same_source_and_until_it_ends() {
    let lake = Lake::new();
    let begin = |job: &str, run, source| {
        lake.as_job(job).target.begin_run(RunId(run), Digest(source), Some(RunId(9))).unwrap().0
    };
    assert_eq!(begin("job", 9, 10), 9);
    assert_eq!(begin("job", 1, 10), 1, "the note of a run that has ended counts for nothing");
    assert_eq!(begin("job", 2, 10), 1);
    assert_eq!(begin("job", 3, 11), 3);
    assert_eq!(begin("other", 4, 11), 4);

    lake.target.end_run().unwrap();
    assert_eq!((begin("job", 5, 11), begin("other", 6, 11)), (5, 4));
    for job in ["job", "other", "other"] {
        lake.as_job(job).target.end_run().unwrap();
    }
    assert_eq!(names_in(&lake.root), [""; 0]);
}
