//! `micsim exec` on programs that Clang has built, and `micsim flags`.
//!
//! `MICSIM_TEST_CLANG=21` chooses `clang-21`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use tempfile::NamedTempFile;

use crate::programs::{
    Exec, Ran, built_once, exec, line_of, micsim, prints_on_both_engines, succeed,
};

const DEVICE: &str = "tests/programs/clang/device.c";
const FINDINGS: &str = "tests/programs/clang/findings.cpp";
const LIBRARY: &str = "tests/programs/library.c";
const JACOBI: &str = "examples/programs/jacobi.c";
const TWO_CARDS: [&str; 2] = ["--set", "device.count=2"];

fn clang_for(source: &str) -> String {
    let version = env::var("MICSIM_TEST_CLANG").unwrap_or("19".into());
    let language = if source.ends_with(".cpp") { "++" } else { "" };
    format!("clang{language}-{version}")
}

fn flags_of(arguments: &[&str]) -> Vec<String> {
    let flags = succeed(micsim().arg("flags").args(arguments)).stdout;
    let flags = String::from_utf8(flags).unwrap();
    flags.split_whitespace().map(str::to_owned).collect()
}

/// The program that Clang builds from `source` with those of `micsim flags` that are `wanted`, and
/// then `further` flags.
fn built_with(source: &str, wanted: impl Fn(&str) -> bool, further: &[&str]) -> PathBuf {
    let compiler = clang_for(source);
    let mut flags = flags_of(&[&compiler]);
    flags.retain(|flag| wanted(flag));
    let name = format!("{source}{}{}{compiler}", flags.len(), further.concat());
    let mut build = Command::new(compiler);
    build.args(["-O2", "-g"]).args(flags).arg(source).arg("-lm");
    build.args(further);
    built_once(source, &name, build)
}

fn built(source: &str) -> PathBuf {
    built_with(source, |_| true, &[])
}

#[test]
fn spmd_and_generic_kernels_run_on_both_engines() {
    let program = built(DEVICE);
    prints_on_both_engines(&program, &["reduction"], "499500 76\n");
    prints_on_both_engines(&program, &["generic"], "serial 22 499500 1\n");
}

#[test]
fn structures_pass_by_value_and_maths_functions_agree_with_the_hosts() {
    let program = built(DEVICE);
    exec(&[], &program, &["by_value"]).printed("10 b -3 4 3\n");
    exec(&[], &program, &["maths"]).printed("1111");
}

#[test]
fn a_kernel_is_named_without_its_files_numbers() {
    let ran = exec(&[], built(JACOBI), &["32", "2", "1"]).printed("result=");
    ran.said("main$l13 (examples/programs/jacobi.c:13)");
}

#[test]
fn small_blocks_are_pooled_whether_or_not_the_run_is_checked() {
    let program = built(DEVICE);
    let time_with = |options: &[&str], threshold: Option<&str>| {
        let mut exec = Exec::new(options, &program, &["small_blocks"]);
        if let Some(bytes) = threshold {
            exec = exec.env("LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD", bytes);
        }
        let ran = exec.run().printed("50\n");
        (ran.figure("/entries/alloc"), ran.figure("/time_s"))
    };
    let (pooled, unpooled) = (time_with(&[], None), time_with(&[], Some("0")));
    assert_eq!((pooled.0, unpooled.0), (1.0, 50.0));
    assert_eq!(time_with(&["--check"], None), pooled);
    assert_eq!(time_with(&["--check"], Some("0")), unpooled);
}

#[test]
fn nowait_regions_overlap_unless_they_depend_on_each_other() {
    let run = || exec(&TWO_CARDS, built(DEVICE), &["overlap"]).printed("6 ");
    let ran = run();
    assert!(ran.printed_numbers()[1] > 1.5, "{}", ran.stdout);
    assert_eq!(run().json, ran.json);
}

#[test]
fn data_is_copied_between_devices() {
    exec(
        &[&["--check"], &TWO_CARDS[..]].concat(),
        built(DEVICE),
        &["peer_copy"],
    )
    .printed("5\n");
}

#[test]
fn kernels_use_managed_and_unified_memory() {
    let program = built(DEVICE);
    let ran = exec(&[], &program, &["allocators"]).printed("1000\n");
    assert!(ran.figure("/paging/faults") > 0.0);
    exec(&["--unified"], &program, &["unmapped"]).printed("999\n");
    assert_eq!(exec(&[], &program, &["unmapped"]).status, Some(1));
}

#[test]
fn a_library_that_is_opened_later_brings_its_device_code() {
    let library = built_with(LIBRARY, |_| true, &["-shared", "-fPIC"]);
    let loader = built_with("tests/programs/clang/loader.c", |_| false, &[]);
    exec(&["--check"], loader, &[library.to_str().unwrap()]).printed("13\n");
}

/// The kind, the variable and the line of each error that `--check` finds in a mode of [`FINDINGS`].
fn errors(mode: &str) -> Vec<String> {
    let ran = exec(&["--check"], built(FINDINGS), &[mode]);
    let findings = ran.report["findings"].as_array().unwrap().iter();
    let errors = findings.filter(|finding| finding["severity"] == "error");
    let describe =
        |error: &Value| format!("{} {} {}", error["kind"], error["variable"], error["line"]);
    errors
        .map(|error| describe(error).replace('"', ""))
        .collect()
}

#[test]
fn findings_have_the_names_and_lines_of_mappers_and_pooled_blocks() {
    let line = |marker| line_of(FINDINGS, marker);
    let stale = format!("stale-device-read vector.cells {}", line("the stale read"));
    assert_eq!(errors("stale_mapper"), [stale]);
    let unset = format!("uninit-device-read second {}", line("the read of nothing"));
    assert_eq!(errors("pooled_block"), [unset]);
    assert_eq!(errors("right_mapper"), [""; 0]);
}

#[test]
fn short_atomics_and_threads_that_share_a_mapping_get_no_error() {
    exec(&["--check"], built(FINDINGS), &["short_atomics"]).printed("30\n");
    exec(&["--check"], built(FINDINGS), &["threads_share_a_mapping"]).printed("3\n");
}

#[test]
fn a_result_in_a_firstprivate_scalar_is_lost() {
    exec(&["--check"], built(FINDINGS), &["private_maximum"])
        .said("warning[lost-device-write]: the kernel's result in `peak` is lost");
}

#[test]
fn target_tasks_race_only_without_depend() {
    assert_eq!(errors("right_tasks"), [""; 0]);
    assert!(errors("racing_tasks")[0].starts_with("async-race data"));
}

#[test]
fn a_recording_replays_within_two_percent() {
    let runs: [(&str, &[&str]); 4] = [
        (JACOBI, &["32", "5", "0"]),
        (JACOBI, &["64", "5", "1"]),
        (DEVICE, &["reduction"]),
        (FINDINGS, &["right_tasks"]),
    ];
    for (source, arguments) in runs {
        let file = NamedTempFile::new().unwrap();
        let path = file.path().to_str().unwrap();
        let time = exec(&["--record", path], built(source), arguments).figure("/time_s");
        let replay = succeed(micsim().args(["run", path, "--json", "-"])).stdout;
        let replay: Value = serde_json::from_slice(&replay).unwrap();
        let ratio = replay["time_s"].as_f64().unwrap() / time;
        assert!((ratio - 1.0).abs() < 0.02, "{arguments:?}: {ratio}");
    }
}

/// Runs a program that cannot use the device, which `--check` must not pass.
fn refused(program: PathBuf, arguments: &[&str]) -> Ran {
    let ran = exec(&["--check"], program, arguments);
    assert_eq!(ran.status, Some(1), "{}", ran.stderr);
    ran.said("micsim flags")
}

#[test]
fn each_wrong_build_is_told_its_mend() {
    let small = ["8", "1", "0"];
    let is_runtime = |flag: &str| flag.contains("device") || flag == "-Xoffload-linker";
    let without_runtime = built_with(JACOBI, |flag| !is_runtime(flag), &[]);
    refused(without_runtime, &small).said("lacks LLVM's device runtime");
    let for_amd = built_with(
        JACOBI,
        |flag| !is_runtime(flag) && !flag.contains("sm_80"),
        &["--offload-arch=gfx90a"],
    );
    refused(for_amd, &small).said("only for AMD GPUs");
    let host_only = built_with(JACOBI, |flag| flag == "-fopenmp", &[]);
    refused(host_only, &small).said("built by Clang without device code");
    let cubin = built_with(
        "tests/programs/clang/cubin.c",
        |flag| flag.contains("rpath"),
        &["-fopenmp", "-lomptarget"],
    );
    refused(cubin, &[]).said("machine code for an NVIDIA card");
    refused(built(DEVICE), &["undefined"]).said("`rand`, which no PTX object defines");
}

#[test]
fn flags_are_those_of_the_compiler_and_the_model() {
    assert!(flags_of(&["gfortran", "--openacc"]).contains(&"-fopenacc".into()));
    let clang = clang_for("");
    for (arguments, message) in [
        (&[&clang, "--openacc"][..], "use GCC"),
        (&["clang-3"], "Install the package clang-3"),
        (&["true"], "neither GCC nor Clang"),
    ] {
        let output = micsim().arg("flags").args(arguments).output().unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
        assert!(String::from_utf8_lossy(&output.stderr).contains(message));
    }
}

#[test]
fn a_report_is_the_same_with_the_ptx_compiled_kept_damaged_or_not_keepable() {
    let (cache, program) = (tempfile::tempdir().unwrap(), built(JACOBI));
    let report = |cache: &Path| {
        let run = Exec::new(&[], &program, &["16", "2", "1"]);
        let ran = run.env("XDG_CACHE_HOME", cache).run();
        ran.printed("result=").json
    };
    let compiled = report(cache.path());
    let mut files = fs::read_dir(cache.path().join("micsim/ptx")).unwrap();
    let file = files.next().unwrap().unwrap().path();
    let (kept, written) = (fs::read(&file).unwrap(), file.metadata().unwrap().ino());

    assert_eq!(report(cache.path()), compiled);
    assert_eq!(file.metadata().unwrap().ino(), written, "compiled again");

    fs::write(&file, &kept[..kept.len() / 2]).unwrap();
    assert_eq!(report(cache.path()), compiled);
    assert_eq!(fs::read(&file).unwrap(), kept);

    // No folder can be made inside a file.
    assert_eq!(report(&file), compiled);
}
