//! Runs a user's OpenMP or OpenACC program, unchanged, against the simulated devices.
//!
//! The program runs as a child process, and its own offload runtime does the mapping. A preloaded
//! library, the *shim* (the `micsim-shim` crate), acts as that runtime's device plugin and sends
//! each call to this process, over a socket or through shared memory:
//!
//! ```text
//! program -> offload runtime -> shim -> connection -> server -> front end -> Device
//! ```
//!
//! The modules at the top of this crate serve any offload runtime. `child` starts the program,
//! `server` takes its requests, `scheduler` orders them by simulated time, `connection` reaches its
//! memory and `symbols` reads its debug information. What a request means is up to a *front end*,
//! which implements the trait in `front_end` and has a folder of its own. `gomp` is the front end
//! for GCC's libgomp, and `llvm` that for Clang's libomptarget. Only `front_ends` names them. Both
//! tell `mirror` of the program's directives, from which it infers the events that name variables.
//! `mpi` serves MPI's calls beside any front end.

mod cache;
mod child;
mod clock;
mod connection;
mod environment;
mod flags;
mod front_end;
mod front_ends;
mod gomp;
mod host_time;
mod host_watch;
mod instrumentation;
mod interruption;
mod launcher;
mod llvm;
mod lock;
mod mappings;
mod mirror;
mod mpi;
mod namespaces;
mod offload_report;
mod pinned;
mod poll;
mod private_file;
mod process;
mod procfs;
mod program_output;
mod queues;
mod real_time;
mod request_error;
mod scheduler;
mod search_path;
mod served_thread;
mod server;
mod session;
mod shared_connection;
mod signals;
mod sleep;
mod sockets;
mod spinning;
mod submission;
mod symbols;
mod threads;
mod unified;
pub mod valgrind;
mod watch_records;
mod watchdog;
mod window;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::{Command, ExitStatus};

use micsim_host_runtime::Runtime;
pub use micsim_shim::Clock;
use micsim_shim::ShimSettings;
use micsim_sim_core::{HostTime, Schedule};

use self::child::Child;
use self::connection::Listener;
pub use self::flags::FlagsError;
use self::front_end::{FrontEnd, Verdict};
use self::front_ends::FrontEnds;
pub use self::front_ends::compiler_flags;
use self::host_time::HostAccount;
pub use self::host_time::HostTimeError;
use self::host_watch::{NamedItems, Need};
pub use self::host_watch::{WatchError, WatchHost};
use self::instrumentation::Instrumentation;
use self::offload_report::OffloadReport;
pub use self::process::RankTimes;
use self::server::Server;
use self::session::Session;
use self::sockets::Sockets;
pub use self::symbols::SourceFile;
use self::valgrind::Tool;

/// How to serve a program, beyond what the runtime's own options say.
#[derive(Default)]
pub struct Settings {
    /// Which of the program's clocks give simulated time.
    pub clock: Clock,
    /// Whether host and devices share all memory, even if the program does not require that.
    pub unified: bool,
    /// Whether the program's own accesses are seen.
    pub watch_host: WatchHost,
    /// The level of `OFFLOAD_REPORT`, from 1 to 3, and the stream that its lines go to.
    pub offload_report: Option<(u8, Box<dyn Write + Send>)>,
    /// How the program's own computing is charged.
    pub host_time: HostTime,
    /// Whether the program gets no device. Its computing is then counted, unless it is measured.
    pub host_only: bool,
    /// Whether signals act on the calling process as usual, and are not passed on to the program.
    pub keeps_signals: bool,
}

/// Why a program was not run.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The program could not be started.
    #[error(transparent)]
    Start(#[from] io::Error),
    /// The program's computing was to be counted, and cannot be.
    #[error(transparent)]
    HostTime(#[from] HostTimeError),
    /// The host had to be watched, and cannot be.
    #[error(transparent)]
    Watch(#[from] WatchError),
}

/// How a program's run went.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// How the program ended.
    pub status: ExitStatus,
    /// Whether the user pressed Ctrl-C at the terminal while the program ran.
    pub interrupted_at_the_terminal: bool,
    /// The failure on a device that ended the program, or one of its processes.
    pub error: Option<String>,
    /// What kept the program from using the device, and how to mend that.
    pub warnings: Vec<String>,
    /// Why regions ran on the host, if that was because micsim could not serve them. It is also one
    /// of the warnings.
    pub fallback: Option<String>,
    /// Whether the operating system had a say in the order of the program's threads or processes,
    /// so that another run may differ.
    pub host_ordered: bool,
    /// Where the time of each MPI rank went, by rank.
    pub ranks: BTreeMap<u32, RankTimes>,
    /// Whether kernels ran with unified memory.
    pub used_unified_memory: bool,
    /// Why the host's own accesses were not seen, if a check, a recording or paging could have used
    /// them.
    pub unwatched: Option<WatchError>,
    /// How the program's own computing was charged.
    pub host_time: HostTime,
    /// What a reader of the report must know about the host's time.
    pub notes: Vec<String>,
    /// Flags that would make the times more useful. These may differ from run to run.
    pub hints: Vec<String>,
    /// The source files that a watched run's lines are in, by the names that those give them.
    pub source_files: BTreeMap<String, SourceFile>,
}

/// Runs `command` to its end, with `runtime`'s cards as its devices.
///
/// The runtime must have [`Schedule::InOrder`], because the program's memory can be reached only
/// while one of its threads is in a call. An error means that the program could not be started; a
/// program that fails gives an [`Outcome`] that says so.
///
/// While the program runs, HUP, INT, QUIT, TERM, USR1, USR2 and ALRM are passed on to it instead of
/// ending this process. A signal that this process handles or ignores is left alone, and the others
/// have their default action again afterwards.
///
/// Several threads may each run a program at once. Their runtimes should not share an `Interrupt`,
/// as clones of one `Options` do, because a program that is killed raises it to stop its kernel.
/// Device memory that a program does not free stays allocated in `runtime`.
pub fn run(
    runtime: &mut Runtime,
    command: &mut Command,
    settings: Settings,
) -> Result<Outcome, RunError> {
    if runtime.options().schedule != Schedule::InOrder {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "running a program needs a runtime with Schedule::InOrder",
        )
        .into());
    }
    let host = HostAccount::new(
        settings.host_time,
        settings.host_only,
        &runtime.machine().host,
    );
    let (instrumentation, why_unwatched) = instrument(runtime, command, &settings, host.mode)?;
    let observes_calls = runtime.options().watch || settings.offload_report.is_some();
    let mut front_end = FrontEnds::new(command);
    let listener = Listener::new()?;
    let shim_settings = ShimSettings {
        server: std::process::id(),
        socket: listener.name()?,
        clock: settings.clock,
        observe: observes_calls,
        asks_at_start: instrumentation.is_needed(),
        host_cores: runtime.machine().host.cores,
    };
    let sockets = Sockets::new(listener)?;
    let mut defaults = front_end.default_environment();
    let for_the_host = host.default_environment();
    defaults.extend(
        for_the_host
            .iter()
            .map(|(name, value)| (*name, value.as_str())),
    );
    let child = Child::start(
        command,
        &shim_settings,
        &defaults,
        host.fixed_environment(),
        !settings.keeps_signals,
    )?;

    if let Some((level, output)) = settings.offload_report {
        runtime
            .observers_mut()
            .add(OffloadReport::new(level, output));
    }
    if runtime.options().watch {
        runtime.observers_mut().add(NamedItems::default());
    }
    let mut session = Session::new(runtime, observes_calls, host, instrumentation);
    session.is_unified = settings.unified;
    Server::new(sockets, &child, &mut session, &mut front_end).run();
    session.runtime.observers_mut().remove::<OffloadReport>();
    session.runtime.observers_mut().remove::<NamedItems>();
    let exit = child.wait()?;
    if interruption::is_shown_by(exit.status) {
        interruption::report(session.runtime);
    }
    session.runtime.finish_queued_work();

    let host = &session.host;
    if let (HostTime::Counted, Some((program, obstacle))) =
        (host.mode, session.instrumentation.skipped().next())
    {
        let (program, obstacle) = (program.to_owned(), obstacle.clone());
        return Err(HostTimeError::Program { program, obstacle }.into());
    }
    let unwatched = match session
        .instrumentation
        .skipped()
        .next()
        .map(WatchError::of_program)
    {
        Some(error) if settings.watch_host == WatchHost::On => return Err(error.into()),
        skipped => why_unwatched.or(skipped).unwrap_or(WatchError::TooLate),
    };
    let error = session.failures.into_error(exit.status);
    let Verdict {
        mut warnings,
        mut fallback,
    } = front_end.verdict(command, error.is_some());
    if host.is_host_only {
        // No device was wanted, so nothing has kept the program from one.
        (warnings, fallback) = (Vec::new(), None);
    }
    warnings.extend(host.remarks.warnings(host.mode));
    if let Some(warning) = session.silent_namespaces.warning() {
        // A front end that has had no request can only guess at the cause.
        if !session.has_served_a_request {
            warnings.clear();
            fallback = Some(warning.clone());
        }
        warnings.push(warning);
    }
    warnings.extend(session.mpi.warnings());
    if session.killed_leftover_process {
        warnings.push(
            "a process that the program started was still using the device at its end, and was \
             stopped."
                .into(),
        );
    }
    Ok(Outcome {
        status: exit.status,
        interrupted_at_the_terminal: exit.interrupted_at_the_terminal,
        error,
        warnings,
        fallback,
        host_ordered: session.host_ordered,
        ranks: session.rank_times,
        used_unified_memory: session.used_unified_memory,
        unwatched: session.has_unwatched_process.then_some(unwatched),
        host_time: host.mode,
        notes: host.notes(),
        hints: host.remarks.hints(
            host.mode,
            settings.clock,
            session.runtime.run_time(),
            // Under Valgrind, processor time says little about the program.
            Some(exit.user_time).filter(|_| !session.instrumentation.has_used_the_tool()),
        ),
        source_files: session.source_files,
    })
}

/// Chooses how the processes of `command` are to run. The error in the pair says why none is watched.
fn instrument(
    runtime: &Runtime,
    command: &Command,
    settings: &Settings,
    host_time: HostTime,
) -> Result<(Instrumentation, Option<WatchError>), RunError> {
    let need = if settings.host_only {
        Need::Nothing
    } else if runtime.options().watch {
        Need::Bytes
    } else if settings.unified || gomp::requires_unified(command) {
        Need::Pages
    } else {
        Need::Nothing
    };
    let is_required = settings.watch_host == WatchHost::On;
    let (tool, why_unwatched) = match settings.watch_host.choose(need, host_time) {
        Ok(tool) => (Some(tool), None),
        Err(error) if is_required => return Err(error.into()),
        Err(error) if host_time == HostTime::Counted => {
            let tool = Tool::find_or_build().map_err(HostTimeError::Tool)?;
            (Some((tool, Vec::new())), Some(error))
        }
        Err(error) => (None, Some(error)),
    };
    let is_required = is_required || host_time == HostTime::Counted;
    Ok((
        Instrumentation::new(host_time, tool, is_required),
        why_unwatched,
    ))
}
