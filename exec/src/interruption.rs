//! Notices that a signal has cut the program short, so that the checker does not blame the program
//! for the work that it leaves undone.
//!
//! There are three signs. The signal reaches micsim too, as Ctrl-C does, and the server sees that.
//! The program exits from a signal's handler. Or its exit status names a signal that is no crash.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;
use std::{fs, thread};

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
use micsim_host_runtime::Runtime;
use micsim_sim_core::movement::Movement;
use rustix::process::Pid;

use crate::procfs;
use crate::shared_connection::SharedConnection;

/// The signals by which a program's own fault ends it.
const CRASHES: [i32; 7] = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP];

/// How often, and at which interval, the server looks whether a thread has fallen asleep.
const LOOKS_FOR_SLEEP: u32 = 10_000;
const LOOK_INTERVAL: Duration = Duration::from_micros(100);

/// Tells the observers that the run has been interrupted.
pub(crate) fn report(runtime: &mut Runtime) {
    runtime.report_movement(Movement::Interrupted);
}

/// Whether a signal from outside ended the program. A shell passes that on as 128 plus the signal's
/// number, and `timeout` as 124.
pub(crate) fn is_shown_by(status: ExitStatus) -> bool {
    let signal = match status.code() {
        Some(124) => return true,
        Some(code @ 129..=159) => Some(code - 128),
        _ => status.signal(),
    };
    signal.is_some_and(|signal| !CRASHES.contains(&signal))
}

/// Whether the main thread of the `caller`'s process is in a signal's handler. Linux blocks a signal while its
/// handler runs, so that signal is then both caught and blocked.
///
/// Valgrind blocks all signals while a thread runs, and gives it the program's own mask only while it
/// sleeps. So a mask that shows a handler counts only once the thread has had time to fall asleep.
pub(crate) fn is_in_signal_handler(caller: &SharedConnection) -> bool {
    caller.lock().send_to_sleep();
    for _ in 0..LOOKS_FOR_SLEEP {
        let is_asleep = !procfs::is_awake(caller.pid, caller.pid.as_raw_pid() as u32);
        let blocks = blocks_a_caught_signal(caller.pid);
        if is_asleep || !blocks {
            return blocks;
        }
        thread::sleep(LOOK_INTERVAL);
    }
    true
}

fn blocks_a_caught_signal(pid: Pid) -> bool {
    let status = fs::read(format!("/proc/{}/status", pid.as_raw_pid())).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let mask = |name: &str| {
        let digits = status.lines().find_map(|line| line.strip_prefix(name))?;
        u64::from_str_radix(digits.trim(), 16).ok()
    };
    let masks = mask("SigBlk:").zip(mask("SigCgt:"));
    masks.is_some_and(|(blocked, caught)| blocked & caught != 0)
}
