//! The wall time of a whole process under `micsim exec`: against the same binary on one native
//! thread, with two jobs against one, and for each launch.
//!
//! `cargo bench --bench exec -- NAME...` runs only the programs with these names. If
//! `MICSIM_BASELINE` names another build of micsim, the launch rate is also given as a ratio to that
//! build's.
mod support;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use support::{
    Finished, MICSIM, RUNS, build, build_with, geometric_mean, program_name, read_report, run,
    scratch_file,
};

/// A source, named from the repository's root, and its arguments.
type Program = (&'static str, &'static [&'static str]);

/// Without `simd` or `vector`, GCC gives each thread one lane.
const SCALAR: &[Program] = &[
    ("examples/programs/gemm.c", &[]),
    ("examples/programs/jacobi.c", &["1024", "200", "1"]),
    ("benches/programs/spmv.c", &[]),
    ("benches/programs/sort.c", &[]),
    ("benches/programs/libm.c", &[]),
    ("benches/programs/histogram.c", &[]),
    ("benches/programs/hydro.f90", &[]),
    ("benches/programs/nbody.cpp", &[]),
];
const LANES: &[Program] = &[
    ("examples/programs/triad.c", &[]),
    ("examples/programs/pipeline.c", &[]),
    ("benches/programs/dot.c", &[]),
    ("benches/programs/laplace.c", &[]),
    ("benches/programs/blocks.c", &[]),
    ("benches/programs/csr.c", &[]),
    ("benches/programs/wave.f90", &[]),
    ("examples/lagoon", &["512", "250"]),
];
/// Each of Clang's threads is a lane, so these count as lane kernels.
const BUILT_BY_CLANG: &[Program] = &[
    ("examples/programs/gemm.c", &["750"]),
    ("examples/programs/jacobi.c", &["1024", "150", "1"]),
    ("benches/programs/dot.c", &[]),
];
/// Kernels of each kind whose teams share no lines that they write, at sizes where a launch takes at least 25 ms and
/// a run several seconds.
const LARGE: &[Program] = &[
    ("examples/programs/gemm.c", &["1500"]),
    ("examples/programs/jacobi.c", &["4096", "40", "1"]),
    ("benches/programs/spmv.c", &[]),
    ("benches/programs/sort.c", &[]),
    ("benches/programs/libm.c", &[]),
    ("benches/programs/blocks.c", &[]),
    ("benches/programs/csr.c", &[]),
];
const LARGE_BY_CLANG: &[Program] = &[("examples/programs/gemm.c", &["1300"])];
/// Gives that size to the programs that take no arguments.
const LARGE_FLAGS: &[&str] = &["-DSCALE=4"];
const CLANG: &str = "clang-19";

/// The options that leave the host's own code to run natively.
const DEVICE_ONLY: &[&str] = &["--host-time", "none", "--watch-host", "off"];
const LAUNCHES: u32 = 20_000;
/// The mebibytes that triad maps by default.
const TRIAD_MAPS: u64 = 3 * 64;

/// Whether the command line asks for the benchmark `name`. With no names it asks for all.
fn is_wanted(name: &str) -> bool {
    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    wanted.is_empty() || wanted.iter().any(|wanted| wanted == name)
}

/// Runs the program's regions on the host, on one thread.
fn run_natively(program: &Path, arguments: &[&str]) -> Finished {
    run(Command::new(program).args(arguments).envs([
        ("OMP_TARGET_OFFLOAD", "disabled"),
        ("OMP_NUM_THREADS", "1"),
        ("ACC_DEVICE_TYPE", "host"),
    ]))
}

/// Runs the program under `micsim exec`, checks that it launched a kernel on the device, and also
/// returns the report.
fn simulate(
    micsim: &str,
    options: &[&str],
    program: &Path,
    arguments: &[&str],
) -> (Finished, Vec<u8>) {
    let report = scratch_file("exec.json");
    let mut command = Command::new(micsim);
    command.arg("exec").args(options).arg("--json").arg(&report);
    let finished = run(command.arg("--").arg(program).args(arguments));
    let launches = read_report(&report)["entries"]["run"].as_u64();
    assert!(launches > Some(0), "{command:?} launched nothing");
    (finished, fs::read(report).expect("micsim wrote a report"))
}

/// How one program's times compare.
struct Ratios {
    name: String,
    /// The time with one job, over the native time.
    slowdown: f64,
    /// The time with one job, over that with two.
    gain: f64,
}

/// Times a program natively, with one job and with two, and prints its row of the table.
fn measure(name: String, program: &Path, arguments: &[&str]) -> Ratios {
    let with_jobs = |jobs| {
        let options = [DEVICE_ONLY, &["--jobs", jobs]].concat();
        simulate(MICSIM, &options, program, arguments)
    };
    let [mut native_s, mut one_s, mut two_s] = [f64::INFINITY; 3];
    for round in 0..RUNS {
        let native = run_natively(program, arguments);
        // A virtual machine is quicker to supply huge pages that were freed just before, so the second simulation
        // of a round has an advantage. The two take turns at that.
        let [(one, one_report), (two, two_report)] = if round % 2 == 0 {
            ["1", "2"].map(with_jobs)
        } else {
            let [two, one] = ["2", "1"].map(with_jobs);
            [one, two]
        };
        assert_eq!(one.stdout, native.stdout, "{name}, with one job");
        assert_eq!(two.stdout, native.stdout, "{name}, with two jobs");
        assert!(one_report == two_report, "{name}: the reports differ");
        native_s = native_s.min(native.seconds);
        one_s = one_s.min(one.seconds);
        two_s = two_s.min(two.seconds);
    }
    let (slowdown, gain) = (one_s / native_s, one_s / two_s);
    println!("{name:18} {native_s:9.2} {one_s:11.2} {slowdown:6.1} {two_s:11.2} {gain:5.2}");
    Ratios {
        name,
        slowdown,
        gain,
    }
}

/// Measures those of `programs` that are wanted. Each is named after its source, with `suffix`.
fn measure_all(programs: &[Program], suffix: &str, build: impl Fn(&str) -> PathBuf) -> Vec<Ratios> {
    let measure_if_wanted = |(source, arguments): &Program| {
        let name = format!("{}{suffix}", program_name(source));
        is_wanted(&name).then(|| measure(name, &build(source), arguments))
    };
    programs.iter().filter_map(measure_if_wanted).collect()
}

fn print_mean<'a>(what: &str, rows: impl IntoIterator<Item = &'a Ratios>, of: fn(&Ratios) -> f64) {
    let ratios: Vec<f64> = rows.into_iter().map(of).collect();
    if !ratios.is_empty() {
        println!("{what}, geometric mean: {:.2}", geometric_mean(&ratios));
    }
}

fn kernel_speeds() {
    println!("program            native, s --jobs 1, s  ratio --jobs 2, s  gain");
    let scalar = measure_all(SCALAR, "", |source| build(source, &[]));
    let mut lanes = measure_all(LANES, "", |source| build(source, &[]));
    let mut large = measure_all(LARGE, "-large", |source| build(source, LARGE_FLAGS));
    if Command::new(CLANG).arg("--version").output().is_ok() {
        let build = |source: &str| build_with(CLANG, source, &[]);
        lanes.extend(measure_all(BUILT_BY_CLANG, "-clang", build));
        large.extend(measure_all(LARGE_BY_CLANG, "-clang-large", build));
    } else {
        println!("{CLANG} is not installed, so its programs are left out");
    }
    println!();
    let all = || scalar.iter().chain(&lanes);
    print_mean("scalar kernels", &scalar, |row| row.slowdown);
    print_mean("lane kernels", &lanes, |row| row.slowdown);
    if let Some(worst) = all().max_by(|a, b| a.slowdown.total_cmp(&b.slowdown)) {
        println!("the worst, {}: {:.1}", worst.name, worst.slowdown);
    }
    print_mean("gain from two jobs", all(), |row| row.gain);
    print_mean("gain from two jobs on large kernels", &large, |row| {
        row.gain
    });
}

fn launch_rate() {
    let program = build("examples/programs/launches.c", &[]);
    let seconds = |micsim: &str, options: &[&str], launches: u32| {
        let count = launches.to_string();
        let times = (0..RUNS).map(|_| simulate(micsim, options, &program, &[&count]).0.seconds);
        times.fold(f64::INFINITY, f64::min)
    };
    let rate = f64::from(LAUNCHES) / seconds(MICSIM, DEVICE_ONLY, LAUNCHES);
    println!("launches a second: {rate:.0}");
    if let Ok(baseline) = std::env::var("MICSIM_BASELINE") {
        // An older build may lack the options, and by default also leaves the host's code alone.
        let baseline_rate = f64::from(LAUNCHES) / seconds(&baseline, &[], LAUNCHES);
        let ratio = rate / baseline_rate;
        println!("launches a second, over the baseline's {baseline_rate:.0}: {ratio:.1}");
    }
    let milliseconds = 1e3 * seconds(MICSIM, DEVICE_ONLY, 1);
    println!("one tiny region: {milliseconds:.0} ms");
}

fn memory_overhead() {
    let program = build("examples/programs/triad.c", &[]);
    // The shell's parent is the simulator, whose peak it prints once triad has ended.
    let script = r#""$0" 8388608 3 >/dev/null && awk '/VmHWM/ { print $2 }' /proc/$PPID/status"#;
    let (finished, _) = simulate(
        MICSIM,
        DEVICE_ONLY,
        Path::new("sh"),
        &["-c", script, &program.to_string_lossy()],
    );
    let peak_kib: u64 = finished.stdout.trim().parse().expect("awk prints the peak");
    let overhead_mib = (peak_kib / 1024).saturating_sub(TRIAD_MAPS);
    println!("memory beyond the {TRIAD_MAPS} MiB that triad maps: {overhead_mib} MiB");
}

fn main() {
    kernel_speeds();
    if is_wanted("launches") {
        launch_rate();
    }
    if is_wanted("memory") {
        memory_overhead();
    }
}
