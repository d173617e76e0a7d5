//! The checker has no silent limit, raises no false alarm, and promises only what a mend saves.

use serde_json::Value;

use crate::programs::{Ran, exec, program, program_with};

fn check(source: &str, options: &[&str], arguments: &[&str]) -> Ran {
    let options = [&["--check"], options].concat();
    exec(
        &options,
        program(&format!("tests/programs/check/{source}")),
        arguments,
    )
}

fn findings(ran: &Ran) -> &[Value] {
    ran.report["findings"].as_array().unwrap()
}

fn finding<'a>(ran: &'a Ran, kind: &str) -> &'a Value {
    let found = findings(ran).iter().find(|finding| finding["kind"] == kind);
    found.unwrap_or_else(|| panic!("no {kind}: {}", ran.stderr))
}

#[test]
fn a_race_is_found_however_much_is_pending() {
    let ran = check("long.c", &[], &["late_race"]);
    assert_eq!(finding(&ran, "async-race")["bytes"], 64);
    assert_eq!(ran.status, Some(3));
}

#[test]
fn every_unused_upload_is_counted() {
    let ran = check("long.c", &[], &["unused_uploads"]);
    assert_eq!(finding(&ran, "needless-transfer")["count"], 1100);
}

#[test]
fn the_hosts_writes_are_seen_in_a_mapping_of_any_size() {
    let ran = check("long.c", &[], &["large_host_write"]);
    assert_eq!(finding(&ran, "uninit-copy-back")["severity"], "error");
}

#[test]
fn many_deferred_tasks_are_told_apart() {
    let ran = exec(&["--check"], program("benches/programs/tasks.c"), &["100"]).printed("result=2");
    assert!(findings(&ran).is_empty(), "{}", ran.stderr);
    assert!(!ran.stderr.contains("could not follow"), "{}", ran.stderr);
}

#[track_caller]
fn has_no_error_at_any_level(name: &str, result: &str) {
    for level in ["-O0", "-O1", "-O2"] {
        let built = program_with(&format!("tests/programs/cases/{name}"), &[level]);
        exec(&["--check"], built, &[]).printed(result);
    }
}

#[test]
fn an_atomic_write_reads_nothing() {
    has_no_error_at_any_level("54-atomic-write-ok.c", "result=7");
}

#[test]
fn bounds_that_gcc_gets_wrong_are_not_trusted() {
    has_no_error_at_any_level("55-wrong-debug-bounds-ok.c", "result=1200");
}

#[test]
fn a_deviceptr_region_may_end_while_kernels_are_queued() {
    has_no_error_at_any_level("57-acc-deviceptr-async-ok.c", "result=384");
}

#[test]
fn a_taskloop_in_a_region_ends() {
    has_no_error_at_any_level("58-taskloop-in-target-ok.c", "result=128");
}

#[test]
fn an_interrupted_run_gets_no_finding() {
    let [hangup, kill, user, terminate] = ["1", "9", "10", "15"];
    for arguments in [
        ["default", "parent", terminate],
        ["default", "self", kill],
        ["default", "self", hangup],
        ["exit", "parent", hangup],
        ["exit", "self", terminate],
        ["clean", "parent", user],
    ] {
        let ran = check("interrupted.c", &[], &arguments).said("checked only up to that moment");
        assert!(findings(&ran).is_empty(), "{arguments:?}: {}", ran.stderr);
    }
}

#[test]
fn a_crash_is_no_interruption() {
    let abort = "6";
    let ran = check("interrupted.c", &[], &["default", "self", abort]);
    assert_eq!(finding(&ran, "lost-device-write")["variable"], "kept");
}

/// Valgrind blocks all signals in a thread that runs, as one does that spins for its reply.
#[test]
fn a_watched_program_that_exits_after_quick_calls_is_not_interrupted() {
    let options = ["--check", "--watch-host", "on"];
    let queued = program("benches/programs/queued.c");
    let ran = exec(&options, queued, &["50", "4", "1"]).printed("result=1");
    assert!(!ran.stderr.contains("a signal reached"), "{}", ran.stderr);
}

/// Asserts that each case's warning promises what its twin saves, within `tolerance` of the run.
fn promises_are_kept(cases: &[&str], tolerance: f64) {
    for protocol in ["link.protocol=direct", "link.protocol=intelmic"] {
        for case in cases {
            let options = ["--machine", "v100-pcie3", "--set", protocol];
            let [wasteful, mended] =
                ["0", "1"].map(|twin| check("savings.c", &options, &[case, twin]));
            let time = wasteful.figure("/time_s");
            let saved = time - mended.figure("/time_s");
            let is_mended =
                |found: &&Value| found["kind"] == "needless-transfer" && found["variable"] != "c";
            let warning = findings(&wasteful).iter().find(is_mended).unwrap();
            let promised = warning["saving_s"].as_f64().unwrap();
            assert!(
                (promised - saved).abs() <= tolerance * time,
                "{case}, {protocol}: promised {promised}, saved {saved} of {time}"
            );
            let savings = findings(&wasteful)
                .iter()
                .filter_map(|found| found["saving_s"].as_f64());
            assert!(savings.sum::<f64>() <= time, "{}", wasteful.stderr);
        }
    }
}

#[test]
fn leaving_out_copies_saves_what_is_promised() {
    promises_are_kept(&["awaited", "queued"], 1e-6);
}

#[test]
fn copies_that_overlap_other_work_save_what_is_promised() {
    promises_are_kept(&["awaited_beside_queue", "two_queues"], 1e-6);
}

#[test]
fn a_data_region_saves_what_is_promised() {
    promises_are_kept(&["round_trips", "queued_round_trips"], 0.03);
}
