//! What the benchmarks of whole processes share: building a program, and timing a command.

#![expect(
    clippy::disallowed_types,
    clippy::disallowed_methods,
    reason = "these benchmarks measure the simulator itself"
)]
#![allow(dead_code, reason = "each benchmark uses a part of this module")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use serde_json::Value;

pub(crate) const MICSIM: &str = env!("CARGO_BIN_EXE_micsim");

/// Each figure is the least of this many runs, since other work on the machine only ever adds time.
pub(crate) const RUNS: usize = 3;

/// A file in cargo's folder for temporary files.
pub(crate) fn scratch_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("bench-{name}"))
}

/// The file name of `source` without its folder and its extension.
pub(crate) fn program_name(source: &str) -> &str {
    let stem = Path::new(source).file_stem().expect("a source has a name");
    stem.to_str().expect("the name is text")
}

/// The sources of a program: the file `source`, or the C files in the folder of that name.
fn source_files(source: &str) -> Vec<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(source);
    let Ok(folder) = fs::read_dir(&path) else {
        return vec![path];
    };
    let mut files: Vec<PathBuf> = folder
        .map(|entry| entry.expect("the folder can be read").path())
        .filter(|file| file.extension().is_some_and(|extension| extension == "c"))
        .collect();
    files.sort();
    files
}

/// Builds `source`, a file or a folder named from the repository's root, for offloading with GCC.
pub(crate) fn build(source: &str, flags: &[&str]) -> PathBuf {
    let compiler = match source.rsplit_once('.') {
        Some((_, "f90")) => "gfortran",
        Some((_, "cpp")) => "g++",
        _ => "gcc",
    };
    build_with(compiler, source, flags)
}

/// Like [`build`], with this compiler.
pub(crate) fn build_with(compiler: &str, source: &str, flags: &[&str]) -> PathBuf {
    let program = scratch_file(&format!("{}-{compiler}", program_name(source)));
    let files = source_files(source);
    let text = fs::read_to_string(&files[0]).expect("the source exists");
    let is_openacc = text.contains("#pragma acc") || text.contains("!$acc");
    let offload_flags = run(Command::new(MICSIM)
        .args(["flags", compiler])
        .args(is_openacc.then_some("--openacc")));
    run(Command::new(compiler)
        .arg("-O2")
        .args(offload_flags.stdout.split_whitespace())
        .args(flags)
        .args(files)
        .args(["-lm", "-o"])
        .arg(&program));
    program
}

/// One finished run of a command.
pub(crate) struct Finished {
    /// Wall time. Processor time would count the spinning of a thread that waits.
    pub(crate) seconds: f64,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// Runs a command that must succeed.
pub(crate) fn run(command: &mut Command) -> Finished {
    let start = Instant::now();
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let seconds = start.elapsed().as_secs_f64();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{command:?}: {stderr}");
    Finished {
        seconds,
        stdout,
        stderr,
    }
}

/// What a whole `micsim` process costs.
#[derive(Clone, Copy)]
pub(crate) struct ProcessCost {
    pub(crate) seconds: f64,
    pub(crate) peak_bytes: f64,
}

/// The least wall time and the least peak memory of `micsim` with these arguments. It needs GNU `time`.
pub(crate) fn cost_of_micsim(arguments: &[&str]) -> ProcessCost {
    let mut least = ProcessCost {
        seconds: f64::INFINITY,
        peak_bytes: f64::INFINITY,
    };
    for _ in 0..RUNS {
        let finished = run(Command::new("time")
            .args(["--format", "%M", MICSIM])
            .args(arguments));
        let last_line = finished.stderr.lines().last().unwrap_or_default();
        let peak_kib: f64 = last_line.parse().expect("time prints the peak memory");
        least.seconds = least.seconds.min(finished.seconds);
        least.peak_bytes = least.peak_bytes.min(1024.0 * peak_kib);
    }
    least
}

pub(crate) fn read_report(path: &Path) -> Value {
    let json = fs::read(path).expect("micsim wrote a report");
    serde_json::from_slice(&json).expect("a report is JSON")
}

pub(crate) fn geometric_mean(ratios: &[f64]) -> f64 {
    ratios
        .iter()
        .product::<f64>()
        .powf(1.0 / ratios.len() as f64)
}
