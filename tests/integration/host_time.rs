//! The host's own computing under `exec`: `--host-time` and `--host-only`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use micsim::Machine;
use micsim::exec::{HostTime, ProgramRunner};
use serde_json::Value;
use tempfile::tempdir;

use crate::programs::{Exec, Ran, compiler, exec, micsim, program, succeed};

const COUNTED: [&str; 4] = ["--machine", "v100-pcie3", "--host-time", "counted"];
const MEASURED: [&str; 4] = ["--machine", "v100-pcie3", "--host-time", "measured"];
const HOST_ONLY: [&str; 3] = ["--machine", "v100-pcie3", "--host-only"];
const FOUR_CORES: [&str; 2] = ["--set", "host.cores=4"];

fn shapes() -> PathBuf {
    program("tests/programs/host_time.c")
}

/// Runs the program of shapes on a host of four cores, and asserts that it succeeds.
#[track_caller]
fn run(options: &[&str], arguments: &[&str]) -> Ran {
    let ran = exec(&[options, &FOUR_CORES].concat(), shapes(), arguments);
    assert_eq!(ran.status, Some(0), "{}", ran.stderr);
    ran
}

#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!(
        (value / expected - 1.0).abs() <= tolerance,
        "{value} and not {expected}"
    );
}

/// Builds a C program that has neither OpenMP nor device code.
fn plain_program(folder: &Path, source: &str, flags: &[&str]) -> PathBuf {
    let (text, program) = (folder.join("plain.c"), folder.join("plain"));
    fs::write(&text, source).unwrap();
    succeed(
        compiler("gcc")
            .arg("-O2")
            .args(flags)
            .arg(text)
            .arg("-o")
            .arg(&program),
    );
    program
}

#[test]
fn counted_time_follows_the_work_and_shows_everywhere() {
    let folder = tempdir().unwrap();
    let [trace, page] = ["t.json", "p.html"].map(|name| folder.path().join(name));
    let [trace_name, page_name] = [&trace, &page].map(|path| path.to_str().unwrap());
    let more = ["--clock", "all", "--trace", trace_name, "--html", page_name];
    let short = run(&COUNTED, &["serial", "1000000"]);
    let long = run(&[&COUNTED[..], &more].concat(), &["serial", "3000000"]).said("host function");

    let (seconds, [long_seconds, by_libc]) = (
        short.printed_numbers()[0],
        long.printed_numbers().try_into().unwrap(),
    );
    // A step is a multiplication and then an addition: a few cycles.
    assert!((1e-3..6e-3).contains(&seconds), "{seconds}");
    assert_near(long_seconds, 3.0 * seconds, 0.01);
    assert_near(by_libc, long_seconds, 0.01);
    for total in ["/time_s", "/busy_s/host"] {
        assert_near(
            long.figure(total) - short.figure(total),
            2.0 * seconds,
            0.02,
        );
    }
    assert_eq!(long.report["host_time"], "counted");
    assert_eq!(long.report["host_functions"][0]["name"], "relax");
    assert_near(long.figure("/host_functions/0/time_s"), long_seconds, 0.02);
    assert!(
        fs::read_to_string(trace)
            .unwrap()
            .contains(r#""name":"relax","cat":"host""#)
    );
    assert!(fs::read_to_string(page).unwrap().contains("relax"));
}

#[test]
fn each_shape_of_parallel_code_gets_the_speed_up_that_it_allows() {
    let speed_ups = run(&COUNTED, &["shapes"]).printed_numbers();
    let expected = [
        ("static", 4.0),
        ("dynamic", 4.0),
        ("guided", 4.0),
        ("tasks", 4.0),
        ("nested", 4.0),
        ("pthreads", 4.0),
        ("two sections", 2.0),
        ("critical", 1.0),
        ("ordered", 1.0),
        ("one thread between barriers", 1.0),
        ("spinning", 1.0),
    ];
    assert_eq!(speed_ups.len(), expected.len());
    for (speed_up, (shape, expected)) in speed_ups.into_iter().zip(expected) {
        assert!(
            (0.85..1.1).contains(&(speed_up / expected)),
            "{shape}: {speed_up}"
        );
    }
}

#[test]
fn threads_that_race_and_offload_repeat_on_one_core_and_on_all() {
    let on_all = [(); 2].map(|()| run(&COUNTED, &["races"]));
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let mut one = rustix::thread::CpuSet::new();
    one.set((0..).find(|core| allowed.is_set(*core)).unwrap());
    // The programs that this thread starts inherit its core.
    rustix::thread::sched_setaffinity(None, &one).unwrap();
    let on_one = run(&COUNTED, &["races"]);
    assert_eq!(on_one.figure("/entries/run"), 4.0);
    assert!(!on_one.json.contains("may differ"), "{}", on_one.stderr);
    for other in on_all {
        assert_eq!((&other.stdout, &other.json), (&on_one.stdout, &on_one.json));
    }
}

/// Real time decides how many connections a process needs, so one must not change what `malloc` does next.
#[test]
fn a_new_connection_takes_nothing_from_the_programs_heap() {
    let ran = exec(&[], program("tests/programs/own_malloc.c"), &[]);
    assert_eq!(ran.stdout, "1 0\n", "{}", ran.stderr);
}

#[test]
fn threads_that_wait_in_the_kernel_end_and_the_report_owns_up_to_real_time() {
    let ran = run(&COUNTED, &["waits"]).said("another run may differ");
    const TIMED_OUT: f64 = 110.0;
    assert_eq!(ran.printed_numbers(), [TIMED_OUT]);
}

#[test]
fn computing_overlaps_a_kernel_on_a_queue_or_of_another_thread() {
    let queued = program("tests/programs/host_overlap.c");
    for ran in [
        exec(&COUNTED, &queued, &["1000000", "200000"]),
        exec(&COUNTED, &queued, &["500000", "500000"]),
        run(&COUNTED, &["overlap"]),
    ] {
        let [host, device, both] = ran.printed_numbers().try_into().unwrap();
        assert!(host.min(device) > 0.15 * host.max(device), "{}", ran.stdout);
        assert_near(both, host.max(device), 0.05);
    }
}

#[test]
fn the_program_sees_the_modelled_cores_unless_the_user_chooses() {
    assert_eq!(exec(&COUNTED, shapes(), &["cores"]).stdout, "44 44\n");
    let chosen = Exec::new(&MEASURED, shapes(), &["cores"]).env("OMP_NUM_THREADS", "3");
    assert_eq!(chosen.run().stdout, "3 44\n");
}

#[test]
fn host_only_runs_regions_on_the_modelled_cores() {
    let on_four = run(&HOST_ONLY, &["region"]).said("on the host of v100-pcie3, with no device");
    let on_one = Exec::new(&HOST_ONLY, shapes(), &["region"]).env("OMP_NUM_THREADS", "1");
    let [seconds, devices] = on_four.printed_numbers().try_into().unwrap();
    assert_eq!(devices, 0.0);
    assert_near(on_one.run().printed_numbers()[0], 4.0 * seconds, 0.25);
    assert_eq!(on_four.figure("/entries/run"), 0.0);
    assert_eq!(on_four.report["host_time"], "counted");
    assert_eq!(on_four.figure("/busy_s/host"), on_four.figure("/time_s"));
    assert!(!on_four.stderr.contains("warning"), "{}", on_four.stderr);

    let openacc = program("tests/programs/host_overlap.c");
    exec(&HOST_ONLY, openacc, &["1", "1"]).said("this baseline is serial");
}

#[test]
fn a_plain_program_is_counted_and_the_shell_that_starts_it_is_not() {
    let folder = tempdir().unwrap();
    let source = "int main(void) { for (volatile int i = 0; i < 1000000; i++); }";
    let plain = plain_program(folder.path(), source, &[]);
    let time_of = |command: &mut Command| {
        let runner = ProgramRunner::new(Machine::preset("gh200").unwrap()).with_host_only();
        let run = runner.run(command).unwrap();
        assert_eq!(run.report.host_time, Some(HostTime::Counted));
        assert_eq!(run.warnings, [""; 0]);
        run.report.time_s
    };
    let once = time_of(&mut Command::new(&plain));
    assert!(once > 1e-4, "{once}");
    let script = r#"seq 100000 >/dev/null; "$0"; "$0""#;
    let twice = time_of(Command::new("sh").args(["-c", script]).arg(&plain));
    assert_near(twice, 2.0 * once, 0.01);
    exec(&COUNTED, "sh", &["-c", ":"]).said("was not counted");
}

#[test]
fn measured_time_is_charged_and_says_that_it_will_not_repeat() {
    let ran = run(&MEASURED, &["serial", "30000000"]).said("will not repeat");
    assert_eq!(ran.report["host_time"], "measured");
    // No processor makes a step in under two cycles.
    let seconds = ran.printed_numbers()[0];
    assert!(
        seconds > 0.01 && ran.figure("/busy_s/host") >= 0.99 * seconds,
        "{}",
        ran.stderr
    );
}

#[test]
fn without_host_time_only_the_summary_tells_of_real_work() {
    let idle = run(&[], &["serial", "1"]).said("`--clock all`");
    let busy = run(&[], &["serial", "150000000"]).said("`--host-time counted`");
    assert!(!idle.stderr.contains("--host-time"), "{}", idle.stderr);
    assert_eq!(idle.json, busy.json);
    assert_eq!(idle.report["host_time"], "none");
    assert_eq!(idle.report["host_functions"], Value::Null);
    assert!(
        !run(&["--clock", "all"], &["serial", "1"])
            .stderr
            .contains("--clock")
    );
}

/// Asserts that `exec` with these `options` ends with status 2 and this `message`.
#[track_caller]
fn assert_refused(command: &mut Command, options: &[&str], program: &Path, message: &str) {
    let output = command
        .arg("exec")
        .args(options)
        .arg(program)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{said}");
    assert!(
        said.contains(message) && said.contains("measured"),
        "{said}"
    );
    assert!(output.stdout.is_empty());
}

#[test]
fn programs_that_valgrind_would_change_are_refused_before_they_start() {
    let folder = tempdir().unwrap();
    for (statement, flag, message) in [
        (
            r#"if (count > 9) asm("vaddpd %zmm0, %zmm0, %zmm0")"#,
            "-g",
            "AVX-512",
        ),
        (
            "volatile long double x = count; x /= 3",
            "-g",
            "`long double`",
        ),
        ("", "-fsanitize=address", "-fsanitize=address"),
    ] {
        let source = format!(r#"int puts(); int main(int count) {{ puts("ran"); {statement}; }}"#);
        let plain = plain_program(folder.path(), &source, &["-std=gnu11", flag]);
        assert_refused(&mut micsim(), &COUNTED, &plain, message);
        assert_eq!(exec(&MEASURED, &plain, &[]).stdout, "ran\n");
    }
}

#[test]
fn missing_tools_and_contradictory_flags_are_refused() {
    let (folder, program) = (tempdir().unwrap(), shapes());
    let without_commands = || {
        let mut command = micsim();
        command
            .env("PATH", folder.path())
            .env("XDG_CACHE_HOME", folder.path());
        command
    };
    assert_refused(
        &mut without_commands(),
        &HOST_ONLY,
        &program,
        "`valgrind` is not on the PATH",
    );
    let found = succeed(Command::new("sh").args(["-c", "command -v valgrind"])).stdout;
    let valgrind = String::from_utf8(found).unwrap();
    std::os::unix::fs::symlink(valgrind.trim(), folder.path().join("valgrind")).unwrap();
    assert_refused(
        &mut without_commands(),
        &COUNTED,
        &program,
        "needs a C compiler",
    );
    let options = ["--host-only", "--host-time", "none"];
    assert_refused(&mut micsim(), &options, &program, "must be `counted` or");
}
