//! The real clocks by which the server limits its patience with the program.
//!
//! No simulated time comes from them. They only decide when to stop waiting for a thread or a rank
//! that might otherwise hang the run, and when to stop spinning.

use std::time::Duration;

use rustix::process::Pid;

/// The time since some fixed moment.
pub(crate) fn now() -> Duration {
    read(libc::CLOCK_MONOTONIC)
}

/// The processor time that all threads of a process have used, or zero once it has ended.
#[allow(unsafe_code)]
pub(crate) fn processor_time(pid: Pid) -> Duration {
    let mut clock = 0;
    // SAFETY: the function writes only to `clock`.
    match unsafe { libc::clock_getcpuclockid(pid.as_raw_pid(), &raw mut clock) } {
        0 => read(clock),
        _ => Duration::ZERO,
    }
}

#[allow(unsafe_code)]
fn read(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the function writes only to `time`, which it leaves at zero if it fails.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
