//! What the user must be told about the host's time: what it leaves out, and which flag would help.
//!
//! *Notes* and *warnings* go into the report. *Hints* are only printed, because one of them depends
//! on real time and the report must be the same in every run.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use micsim_shim::Clock;
use micsim_sim_core::{Duration, HostTime};
use object::{Object, ObjectSymbol, ReadCache};
use rustix::process::Pid;

/// Real host work gets a hint if it is this share of the simulated time, and longer than any
/// program takes to start.
const HINTED_SHARE: f64 = 0.1;
const LEAST_HINTED_WORK: Duration = Duration::from_micros(25_000);
/// An upper bound on the user time that the shim spends on one request, apart from spinning.
const REQUEST_COST: Duration = Duration::from_micros(10);

/// The functions with which programs time themselves, apart from `omp_get_wtime`: how each one's
/// symbol starts, and its name in the source.
const OTHER_CLOCKS: [(&str, &str); 7] = [
    ("clock_gettime@", "clock_gettime"),
    ("gettimeofday@", "gettimeofday"),
    ("timespec_get@", "timespec_get"),
    ("clock@", "clock"),
    ("_ZNSt6chrono3_V2", "std::chrono"),
    ("_gfortran_system_clock", "system_clock"),
    ("_gfortran_cpu_time", "cpu_time"),
];

/// The evidence from all of the program's processes.
#[derive(Default)]
pub(crate) struct Remarks {
    /// The functions that have used `long double` under Valgrind.
    pub(super) long_double_in: BTreeSet<String>,
    /// Whether real time has decided the order of threads that take turns.
    pub(super) is_ordered_by_real_time: bool,
    /// Whether any process has reported its computing.
    pub(super) any_metered: bool,
    /// Whether a process has used a device, and has not reported its computing.
    any_unmetered_offloader: bool,
    pub(crate) requests: u64,
    /// The user time in which the shim has only waited for the server.
    pub(crate) time_spun: std::time::Duration,
    inspected: BTreeSet<PathBuf>,
    other_clocks: BTreeSet<&'static str>,
    has_openacc: bool,
}

impl Remarks {
    /// Looks at the functions that one of the user's programs imports.
    pub(crate) fn inspect(&mut self, executable: &Path) {
        if !self.inspected.insert(executable.to_owned()) {
            return;
        }
        let Ok(file) = File::open(executable).map(ReadCache::new) else {
            return;
        };
        let Ok(file) = object::File::parse(&file) else {
            return;
        };
        for import in file.dynamic_symbols().filter(ObjectSymbol::is_undefined) {
            // The `@` lets an entry of the table match a whole name.
            let symbol = format!("{}@", import.name().unwrap_or_default());
            self.has_openacc |= symbol.starts_with("GOACC_parallel");
            let mut clocks = OTHER_CLOCKS.iter();
            let clock = clocks.find(|(start, _)| symbol.starts_with(start));
            self.other_clocks.extend(clock.map(|(_, name)| *name));
        }
    }

    /// Records that a process which reports no computing uses a device.
    pub(crate) fn add_unmetered_offloader(&mut self, pid: Pid) {
        self.any_unmetered_offloader = true;
        if let Ok(executable) = fs::read_link(format!("/proc/{}/exe", pid.as_raw_pid())) {
            self.inspect(&executable);
        }
    }

    /// What a reader of the report must know about the host's time.
    pub(super) fn notes(&self, mode: HostTime, is_host_only: bool) -> Vec<String> {
        let mut notes = Vec::new();
        match mode {
            HostTime::Counted => {}
            HostTime::Measured => notes.push(
                "the host's time is this computer's processor time, scaled by the two clocks, so \
                 it will not repeat. A recording of the run does.",
            ),
            _ => notes.push("the host's own computing is not simulated, and takes no time here."),
        }
        if is_host_only && self.has_openacc {
            notes.push(
                "GCC runs OpenACC regions on one host thread, so this baseline is serial, and a \
                 speed-up over it flatters the card. For all cores, write the loops with OpenMP.",
            );
        }
        if self.is_ordered_by_real_time {
            notes.push(
                "a host thread slept, or waited for input or a timeout, while others ran. Real time \
                 decided when it went on, so another run may differ.",
            );
        }
        notes.into_iter().map(String::from).collect()
    }

    /// What makes the host's time, or the program's results, wrong.
    pub(crate) fn warnings(&self, mode: HostTime) -> Vec<String> {
        let mut warnings = Vec::new();
        if mode != HostTime::None && (!self.any_metered || self.any_unmetered_offloader) {
            warnings.push(format!(
                "the host's computing was not {mode} in a process that needed it. The program must be \
                 linked dynamically. One in a system folder that links neither OpenMP nor MPI must \
                 be the command itself, and not be started by a script."
            ));
        }
        for function in &self.long_double_in {
            warnings.push(format!(
                "`{function}` computed with x87 `long double`, which has only the precision of \
                 `double` under Valgrind, so the program's results may differ. \
                 `--host-time measured` leaves them as they are."
            ));
        }
        warnings
    }

    /// The flags that would help, for a run that took `simulated` time while its processes really
    /// spent `user_time`, if that is known, and in which `clock` gave simulated time.
    pub(crate) fn hints(
        &self,
        mode: HostTime,
        clock: Clock,
        simulated: Duration,
        user_time: Option<Duration>,
    ) -> Vec<String> {
        let mut hints = Vec::new();
        let user_time = user_time.unwrap_or_default();
        let in_shim =
            REQUEST_COST * self.requests + Duration::from_secs(self.time_spun.as_secs_f64());
        let work = user_time - user_time.min(in_shim);
        let is_real_share = work >= LEAST_HINTED_WORK && work >= simulated.scaled(HINTED_SHARE);
        if mode == HostTime::None && is_real_share {
            hints.push(format!(
                "the host really computed for about {work}, which the {simulated} above leave out. \
                 `--host-time counted` includes the host's time."
            ));
        }
        if clock == Clock::Omp && !self.other_clocks.is_empty() {
            let names = Vec::from_iter(self.other_clocks.iter().copied());
            hints.push(format!(
                "the program reads real time with {}. `--clock all` gives it simulated time there.",
                names.join(" and ")
            ));
        }
        hints
    }
}
