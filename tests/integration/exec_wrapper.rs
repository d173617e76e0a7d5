//! `exec` stands between the user and the program without being noticed.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use crate::exec::OPENMP;
use crate::programs::{ENGINES, Exec, exec, program, program_with, succeed};

const FAULTS: &str = "tests/programs/faults.c";
const CONNECTION: &str = "tests/programs/connection.c";

fn spawn(exec: &mut Exec) -> Child {
    exec.command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn first_line(child: &mut Child) -> String {
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap())
        .read_line(&mut line)
        .unwrap();
    line
}

fn kill(signal: &str, pid: impl ToString) {
    succeed(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, signal, &pid.to_string()]));
}

#[test]
fn arguments_environment_streams_and_status_pass_through() {
    let script = r#"read -r line; echo "$line|$0|$1|$GREETING"; echo complaint >&2; exit 42"#;
    let mut exec =
        Exec::new(&[], "sh", &["-c", script, "--json", "two words"]).env("GREETING", "hello");
    let mut child = spawn(&mut exec);
    child.stdin.take().unwrap().write_all(b"input\n").unwrap();
    let ran = exec.ended_with(child.wait_with_output().unwrap());
    assert_eq!(
        (ran.status, ran.stdout.as_str()),
        (Some(42), "input|--json|two words|hello\n")
    );
    assert!(ran.stderr.starts_with("complaint\n"));
    assert_eq!(ran.report["program_status"], 42);
}

#[test]
fn make_runs_several_programs_on_a_device_that_holds_one_at_a_time() {
    let folder = tempfile::tempdir().unwrap();
    let recipe = format!("\t@{} leak\n", program(OPENMP).display());
    fs::write(
        folder.path().join("Makefile"),
        format!("check:\n{}", recipe.repeat(3)),
    )
    .unwrap();
    let arguments = ["-s", "-C", folder.path().to_str().unwrap(), "check"];
    let ran = exec(
        &["--clock", "all", "--set", "device.memory=256MiB"],
        "make",
        &arguments,
    )
    .printed(&"on_device=1\n".repeat(3));
    assert!(
        !ran.stderr.contains("warning") && !ran.json.contains("in the host's order"),
        "{}",
        ran.stderr
    );
}

#[test]
fn a_forked_child_offloads_too() {
    exec(&[], program(OPENMP), &["forks"]).printed(&"on_device=1\n".repeat(3));
}

#[test]
fn address_sanitizer_has_no_objection() {
    let sanitized = program_with("examples/programs/launches.c", &["-fsanitize=address"]);
    exec(&[], sanitized, &["1"]).printed("result=2\n");
}

#[test]
fn a_crash_still_gives_the_report() {
    let ran = exec(&[], program(FAULTS), &["crash"]);
    assert_eq!((ran.status, ran.figure("/entries/run")), (Some(139), 1.0));
    assert_eq!(ran.report["program_status"], "SIGSEGV");
}

#[test]
fn a_signal_reaches_the_program_and_ends_an_endless_kernel_leaving_nothing() {
    for engine in ENGINES {
        let folder = tempfile::tempdir().unwrap();
        let mut exec = Exec::new(&["--engine", engine], program(FAULTS), &["forever"])
            .env("TMPDIR", folder.path());
        let mut child = spawn(&mut exec);
        let pid = first_line(&mut child);
        kill("TERM", child.id());
        let ran = exec.ended_with(child.wait_with_output().unwrap());
        assert_eq!(
            (ran.status, &ran.report["program_status"]),
            (Some(143), &"SIGTERM".into())
        );
        assert!(!fs::exists(format!("/proc/{}", pid.trim())).unwrap());
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
}

#[test]
fn the_device_serves_the_next_process_after_one_is_killed_in_a_kernel() {
    let (faults, openmp) = (program(FAULTS), program(OPENMP));
    let arguments = [
        "-c",
        r#""$0" forever; "$1" tiny"#,
        faults.to_str().unwrap(),
        openmp.to_str().unwrap(),
    ];
    let mut exec = Exec::new(&[], "sh", &arguments);
    let mut child = spawn(&mut exec);
    kill("KILL", first_line(&mut child).trim());
    exec.ended_with(child.wait_with_output().unwrap())
        .printed("on_device=1\n");
}

#[test]
fn the_program_does_not_outlive_a_killed_simulator() {
    let mut exec = Exec::new(&[], "sh", &["-c", "echo started; exec sleep 600"]);
    let mut child = spawn(&mut exec);
    first_line(&mut child);
    child.kill().unwrap();
    // The streams end only when the program has closed them too.
    assert_eq!(child.wait_with_output().unwrap().status.code(), None);
}

#[test]
fn the_shared_memory_is_private() {
    let ran = exec(&[], program(OPENMP), &["windows"]).printed("on_device=1\n");
    assert_eq!(ran.stdout.lines().nth(1), Some("mode=700"));
}

#[test]
fn overwriting_the_mailboxes_changes_nothing() {
    let run = || Exec::new(&[], program(CONNECTION), &["scribble"]);
    let plain = run().run().printed("result=300\n");
    let scribbled = run().env("SCRIBBLE", "1").run().printed("result=300\n");
    assert_eq!(scribbled.json, plain.json);
}

#[test]
fn the_program_cannot_cut_the_shared_memory_short() {
    exec(&[], program(CONNECTION), &["cut_short"]).printed("found=1 result=301\n");
}

/// The simulator finds the message only if it happens to be listening, and then closes the connection.
#[test]
fn a_forged_message_costs_the_program_its_connection_at_most() {
    let ran = exec(&[], program(CONNECTION), &["forge"]);
    let is_lost = ran.stderr.contains("has lost the simulator");
    let expected = if is_lost {
        (Some(1), 300.0)
    } else {
        (Some(0), 301.0)
    };
    assert_eq!((ran.status, ran.figure("/entries/run")), expected);
}

#[test]
fn a_program_that_closes_its_descriptors_ends_at_its_next_call() {
    let ran = exec(&[], program(CONNECTION), &["close_all"]).said("has lost the simulator");
    assert_eq!((ran.status, ran.figure("/entries/run")), (Some(1), 300.0));
}

/// Whether the main thread of a process falls asleep. The wait is only limited so that a failure ends.
fn falls_asleep(pid: &str) -> bool {
    (0..6000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        stat.rsplit_once(") ").unwrap().1.starts_with('S')
    })
}

#[test]
fn each_side_sleeps_while_it_waits_long_for_the_other() {
    let mut exec = Exec::new(&[], program(CONNECTION), &["idle"]);
    let mut child = spawn(&mut exec);
    let pid = first_line(&mut child);
    let simulator_sleeps = falls_asleep(&child.id().to_string());
    writeln!(child.stdin.as_mut().unwrap()).unwrap();
    assert_eq!(first_line(&mut child), "running\n");
    let program_sleeps = falls_asleep(pid.trim());
    kill("TERM", child.id());
    child.wait().unwrap();
    assert_eq!((simulator_sleeps, program_sleeps), (true, true));
}
