//! `micsim exec`: runs an OpenMP or OpenACC program against the simulated device.

use std::ffi::OsString;
use std::io;
use std::num::NonZeroUsize;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};

use clap::{Args, ValueEnum};
use micsim::check::print_findings;
use micsim::exec::{Clock, ProgramRun, ProgramRunner, WatchHost};
use micsim::{Engine, Options, ProgramStatus, Transport};
use signal_hook::consts::{SIGABRT, SIGINT};
use signal_hook::low_level;

use super::ci::CiOptions;
use super::findings::{self, AllowOptions};
use super::host_time::HostTimeOptions;
use super::options::SharedOptions;
use super::output::Destination;
use super::progress_line::{OtherWriter, ProgressLine};
use super::record::RecordOptions;
use super::{CommandResult, Failure, output};

/// Runs an OpenMP or OpenACC program, built by GCC or Clang, on the simulated device
#[derive(Args)]
#[command(after_help = "\
Examples:
  gcc -O2 -g $(micsim flags gcc) jacobi.c -o jacobi
  micsim exec -- ./jacobi 256 20 1
  micsim exec --host-time counted -- ./jacobi && micsim exec --host-only -- ./jacobi
  micsim exec --check -- ./jacobi
  micsim exec --check --patch mends.diff -- ./jacobi && patch -p1 < mends.diff
  micsim exec --explain --machine v100-pcie3 -- ./jacobi
  micsim exec --unified --machine gh200 -- ./jacobi
  micsim exec --machine a100-pcie4 --json report.json -- make check
  micsim exec --record heat.toml -- ./jacobi 256 20 0 && micsim compare heat.toml
  OFFLOAD_REPORT=2 micsim exec -- ./jacobi

The exit status is the program's own, or 3 if --check finds an error. The summary goes to standard error.
If an output is `-`, so does what the program prints.")]
#[command(mut_arg("kinds", |allow| allow.requires("check")))]
pub(super) struct Exec {
    /// Finds mapping bugs and wasted transfers. Build the program with -g to see their lines
    #[arg(long)]
    check: bool,

    #[command(flatten)]
    allowed: AllowOptions,

    #[command(flatten)]
    ci: CiOptions,

    /// Writes the findings' mends as a diff of the sources, for `patch -p1`. No source is changed
    #[arg(long, value_name = "FILE", value_parser = Destination::parse, requires = "check")]
    patch: Option<Destination>,

    /// Says why the main kernels take their time, and what would make them faster
    #[arg(long)]
    explain: bool,

    /// Host and device share memory: map clauses copy nothing, and pages move on demand
    #[arg(long, conflicts_with = "record")]
    unified: bool,

    /// Whether the host's own accesses are seen, under Valgrind, for --check, --record and --unified
    #[arg(long, value_enum, default_value = "auto", value_name = "WHEN")]
    watch_host: WatchHostName,

    /// How the device executes its code. The results are the same
    #[arg(long, value_enum, default_value = "jit")]
    engine: EngineName,

    /// The threads that run the teams of a large kernel. The results are the same [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,

    /// Which of the program's clocks give simulated time
    #[arg(long, value_enum, default_value = "omp")]
    clock: ClockName,

    #[command(flatten)]
    host_time: HostTimeOptions,

    #[command(flatten)]
    record: RecordOptions,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,

    #[command(flatten)]
    shared: SharedOptions,
}

#[derive(Clone, Copy, ValueEnum)]
enum EngineName {
    /// Compiles each function that runs for long
    Jit,
    /// The reference, and much slower
    Interpreter,
}

#[derive(Clone, Copy, ValueEnum)]
enum WatchHostName {
    /// Where Valgrind is installed and the program suits it
    Auto,
    /// Always, or else the run fails
    On,
    /// Never
    Off,
}

#[derive(Clone, Copy, ValueEnum)]
enum ClockName {
    /// omp_get_wtime
    Omp,
    /// omp_get_wtime and the C library's clocks
    All,
    /// None
    Wall,
}

impl Exec {
    pub(super) fn run(self) -> CommandResult {
        let files = self.shared.files().output("--record", &self.record.record);
        let files = self.ci.add_files(files);
        let files = files.output("--patch", &self.patch);
        files.program(&self.command).prepare()?;

        let mut options = self.shared.options(Transport::Inline);
        let progress = ProgressLine::watch(&mut options);
        let mut runner = self.runner(options)?;
        if let Some(mode) = self.host_time.beside_devices()
            && let Some(costs) =
                self.record
                    .host_kernels(self.command(), self.shared.machine()?, mode)?
        {
            runner = runner.with_host_kernels(costs);
        }
        let line = ProgressLine::start(progress, OtherWriter::Program);
        let run = runner.run(&mut self.command())?;
        drop(line);

        print_summary(&run);
        if self.explain {
            output::eprint(format!("\n{}", run.report.explanation()));
        }
        // "0 errors" would mislead after a check that could not see the regions.
        if self.check && (!run.is_unchecked || run.report.found_errors()) {
            print_findings(&run.report, |name| run.read_source(name));
        }
        for name in run.changed_sources() {
            output::warn(format_args!(
                "{name} is newer than the program, so its lines may have moved: build again"
            ));
        }
        if let (Some(file), Some(patch)) = (&self.patch, &run.patch) {
            file.write(patch.to_diff())?;
            output::eprint(patch.summary(&run.report, &file.to_string()));
        }
        if let Some(json) = &self.shared.json {
            json.write(run.report.to_json())?;
        }
        if let Some(trace) = &run.trace {
            let visuals = &self.shared.visuals;
            visuals.write_trace(&[("", trace)])?;
            visuals.write_page(|| run.to_html().unwrap_or_default())?;
        }
        self.record.write(&run)?;
        self.ci.write(&run)?;

        if run.interrupted && run.status.signal() == Some(SIGINT) {
            // After Ctrl-C a shell stops its script only if the command itself died of the signal.
            low_level::emulate_default_handler(SIGINT).ok();
        }
        if run.is_unchecked {
            return Ok(ExitCode::FAILURE);
        }
        // When a device fails, libgomp exits with 1, but libomptarget aborts.
        let was_aborted = run.report.error.is_some() && run.status.signal() == Some(SIGABRT);
        let own_status = if was_aborted {
            ExitCode::FAILURE
        } else {
            shell_status(run.status)
        };
        Ok(findings::exit_status(&run.report).unwrap_or(own_status))
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        command
    }

    fn runner(&self, mut options: Options) -> Result<ProgramRunner, Failure> {
        options.jobs = self.jobs;
        options.engine = match self.engine {
            EngineName::Jit => Engine::Jit,
            EngineName::Interpreter => Engine::Interpreter,
        };
        let clock = match self.clock {
            ClockName::Omp => Clock::Omp,
            ClockName::All => Clock::All,
            ClockName::Wall => Clock::Wall,
        };
        let mut runner = ProgramRunner::new(self.shared.machine()?)
            .with_options(options)
            .with_clock(clock)
            .with_offload_report(offload_report_level()?, io::stderr());
        runner = runner.with_watch_host(match self.watch_host {
            WatchHostName::Auto => WatchHost::Auto,
            WatchHostName::On => WatchHost::On,
            WatchHostName::Off => WatchHost::Off,
        });
        if self.unified {
            runner = runner.with_unified_memory();
        }
        if self.check {
            runner = runner.with_check().with_allowed(&self.allowed.kinds);
            runner = runner.with_suppressions(self.ci.suppressions()?);
        }
        if self.patch.is_some() || self.ci.wants_fixes() {
            runner = runner.with_patch();
        }
        if let Some(reads) = self.record.reads() {
            runner = runner.with_recording(reads);
        }
        if self.shared.visuals.html.is_some() {
            runner = runner.with_attribution();
        }
        if let Some(trace) = self.shared.visuals.new_trace() {
            runner = runner.with_trace(trace);
        }
        self.host_time.apply(runner)
    }
}

/// The level that the variable `OFFLOAD_REPORT` asks for, which is 0 if the variable is not set.
fn offload_report_level() -> Result<u8, Failure> {
    let value = std::env::var_os("OFFLOAD_REPORT").unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" | "0" => Ok(0),
        "1" => Ok(1),
        "2" => Ok(2),
        "3" => Ok(3),
        other => Err(Failure::input(format!(
            "OFFLOAD_REPORT is `{other}`, and must be 0, 1, 2 or 3"
        ))),
    }
}

/// Prints to standard error, since standard output belongs to the program.
fn print_summary(run: &ProgramRun) {
    let used_a_device = run.report.startup_s > 0.0;
    if used_a_device || run.report.includes_host_time() || !run.report.ranks.is_empty() {
        // The warnings are printed below with a label, and so are left out of the notes here.
        let mut report = run.report.clone();
        report.notes.retain(|note| !run.warnings.contains(note));
        report.notes.extend_from_slice(&run.hints);
        output::eprint(format!("\n{report}"));
    }
    for warning in &run.warnings {
        output::warn(warning);
    }
    if let Some(error) = &run.report.error {
        output::error(error);
    }
    if let Some(ProgramStatus::Signalled(name)) = &run.report.program_status {
        output::eprint(format_args!("The program was ended by {name}.\n"));
    }
}

/// The status that a shell would show for the program: its own, or 128 plus the signal that ended
/// it.
fn shell_status(status: ExitStatus) -> ExitCode {
    let code = match (status.code(), status.signal()) {
        (Some(code), _) => code,
        (None, Some(signal)) => 128 + signal,
        (None, None) => 1,
    };
    ExitCode::from(code as u8)
}
