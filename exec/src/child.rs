//! Starts the user's program with the shim preloaded, and notices when the program ends.
//!
//! The shim is a shared library whose bytes are compiled into micsim. They are written to an
//! anonymous file, which `LD_PRELOAD` names through `/proc`, so nothing is installed or left
//! behind. The processes that the program starts inherit the variable, and get the devices too.

use std::ffi::{OsString, c_ulong};
use std::fs::File;
use std::io::{self, PipeReader, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Command, ExitStatus};
use std::thread;

use micsim_shim::{LIBRARY, ShimSettings};
use micsim_sim_core::Duration;
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

use crate::private_file::private_file;
use crate::signals::SignalForwarding;
use crate::{environment, launcher, procfs};

/// How the program ended.
pub(crate) struct ProgramExit {
    pub(crate) status: ExitStatus,
    pub(crate) interrupted_at_the_terminal: bool,
    /// The processor time that the program and its children have really spent in user mode.
    pub(crate) user_time: Duration,
}

/// The running program. Its descriptor becomes readable when the program has ended, so the server
/// can wait for that together with its sockets.
pub(crate) struct Child {
    pub(crate) pid: Pid,
    process: process::Child,
    ended: PipeReader,
    signals: SignalForwarding,
    /// Every process that the program starts loads the shim from this file.
    _shim: File,
}

impl Child {
    /// Starts `command`. It gets each variable in `fixed`, and each in `defaults` that the user has
    /// not set. Of two defaults for one variable, the later counts.
    pub(crate) fn start(
        command: &mut Command,
        settings: &ShimSettings,
        defaults: &[(&'static str, &str)],
        fixed: &[(&'static str, &str)],
        forwards_signals: bool,
    ) -> io::Result<Self> {
        let mut shim = private_file("micsim-shim")?;
        shim.write_all(LIBRARY)?;
        let mut variables = shim_variables(command, settings, &shim);
        for &(name, value) in defaults.iter().chain(&launcher::DEFAULT_ENVIRONMENT) {
            if environment::program_variable(command, name).is_none() {
                variables.push((name, value.into()));
            }
        }
        variables.extend(fixed.iter().map(|&(name, value)| (name, value.into())));
        prepare_process(command);

        let signals = SignalForwarding::start(forwards_signals);
        let process = environment::spawn_with(command, &variables)?;
        let pid = Pid::from_child(&process);
        signals.forward_to(pid);
        Ok(Self {
            pid,
            process,
            ended: pipe_closed_at_exit(pid)?,
            signals,
            _shim: shim,
        })
    }

    /// Whether a signal has reached micsim, and thus the program, since the last call.
    pub(crate) fn take_signalled(&self) -> bool {
        self.signals.take_caught()
    }

    /// Waits for the program to end.
    pub(crate) fn wait(mut self) -> io::Result<ProgramExit> {
        // Forwarding must stop before the program is reaped, which frees its process id for reuse.
        io::copy(&mut self.ended, &mut io::sink())?;
        let interrupted_at_the_terminal = self.signals.interrupted_at_the_terminal();
        drop(self.signals);
        Ok(ProgramExit {
            user_time: Duration::from_secs(procfs::user_time(self.pid).as_secs_f64()),
            status: self.process.wait()?,
            interrupted_at_the_terminal,
        })
    }
}

impl AsFd for Child {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ended.as_fd()
    }
}

/// A pipe whose other end a thread closes when the child `pid` has ended. The child is not reaped.
fn pipe_closed_at_exit(pid: Pid) -> io::Result<PipeReader> {
    let (reader, writer) = io::pipe()?;
    let wait_for_exit = move || {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        // `Child::wait` meets any error again, and reports it.
        let _ = retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), options));
        drop(writer);
    };
    thread::Builder::new()
        .name("child-exit".into())
        .spawn(wait_for_exit)?;
    Ok(reader)
}

/// The environment variables that load the shim and lead it to the server.
fn shim_variables(
    command: &Command,
    settings: &ShimSettings,
    shim: &File,
) -> Vec<(&'static str, OsString)> {
    // The environment's size moves the program's stack, so slashes pad the path to a fixed length.
    let path = format!("/proc/{:/<7}/fd/{:/>4}", settings.server, shim.as_raw_fd());
    let preload = environment::prepend(command, "LD_PRELOAD", &path);
    // Without this option, AddressSanitizer refuses to start after a preloaded library.
    let asan_options = environment::prepend(command, "ASAN_OPTIONS", "verify_asan_link_order=0");
    vec![
        (ShimSettings::VARIABLE, settings.to_string().into()),
        ("LD_PRELOAD", preload),
        ("ASAN_OPTIONS", asan_options),
    ]
}

/// Makes the program die with the simulator, and turns off address randomisation for it. A host
/// pointer that reaches the device could change what a kernel does, so it must be the same in every
/// run.
#[allow(unsafe_code)]
fn prepare_process(command: &mut Command) {
    /// The argument with which `personality` only returns the present value.
    const QUERY: c_ulong = 0xffff_ffff;
    let prepare = || {
        // Some containers forbid this, and the program runs as well without it.
        // SAFETY: `personality` takes a plain number, and affects only this process's next `exec`.
        unsafe {
            libc::personality((libc::personality(QUERY) | libc::ADDR_NO_RANDOMIZE) as c_ulong)
        };
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        Ok(())
    };
    // SAFETY: between `fork` and `exec` the closure makes three system calls, and neither locks nor
    // allocates.
    unsafe { command.pre_exec(prepare) };
}
