//! Single published figures, none of which a preset was fitted to unless its test says so.
//! docs/accuracy.md has the whole series, and the sources in full.

use std::fs;

use serde_json::Value;
use tempfile::tempdir;

use crate::machines::json;
use crate::programs::{exec, program};

#[track_caller]
fn assert_near(simulated: f64, measured: f64, limit: f64, what: &str) {
    assert!(
        (simulated / measured - 1.0).abs() <= limit,
        "{what}: {simulated} and not {measured}"
    );
}

fn without_allocation(report: &Value) -> f64 {
    report["time_s"].as_f64().unwrap() - report["busy_s"]["alloc"].as_f64().unwrap()
}

/// Runs a scenario that has these buffers, kernels and steps.
fn run(tables: &str, options: &str) -> Value {
    let folder = tempdir().unwrap();
    let file = folder.path().join("replay.toml");
    fs::write(&file, format!("format = 1\nname = 'replay'\n{tables}")).unwrap();
    json(&format!("run {} --timing-only {options}", file.display()))
}

#[test]
fn awaited_copies() {
    let (h2d, d2h) = (0, 1);
    let figures = [
        ("knc-7120p", "pinned", 8, h2d, 4.808e-6, "Wende et al."),
        (
            "knc-7120p",
            "pinned",
            524_288,
            h2d,
            82.32e-6,
            "Wende et al.",
        ),
        (
            "knc-7120p",
            "pinned",
            1_500_000_000,
            h2d,
            4.377 / 20.0,
            "mathemage/xphi-lhcb",
        ),
        ("p100-pcie3", "pinned", 512, h2d, 10.91e-6, "Pearson"),
        ("p100-pcie3", "pinned", 33_554_432, d2h, 2714e-6, "Pearson"),
        (
            "p100-pcie3",
            "pageable",
            2_097_152,
            h2d,
            270.5e-6,
            "Pearson",
        ),
        (
            "v100-pcie3",
            "pinned",
            33_554_432,
            h2d,
            2.738e-3,
            "CoCoPeLia",
        ),
        (
            "v100-pcie3",
            "pinned",
            536_870_912,
            d2h,
            40.84e-3,
            "CoCoPeLia",
        ),
        (
            "v100-nvlink2",
            "pinned",
            8_388_608,
            d2h,
            165.8e-6,
            "Pearson",
        ),
        (
            "v100-nvlink2",
            "prefetched",
            536_870_912,
            h2d,
            9817e-6,
            "Pearson",
        ),
        (
            "v100-nvlink2",
            "faulted",
            536_870_912,
            h2d,
            28.18e-3,
            "Pearson",
        ),
        // These presets have only single points, and were fitted to them.
        (
            "a100-pcie4",
            "pinned",
            1_000_000_000,
            h2d,
            1.0 / 24.74,
            "Siefert et al.",
        ),
        (
            "h100-pcie5",
            "pinned",
            1_000_000_000,
            d2h,
            1.0 / 55.06,
            "stas00/ml-engineering",
        ),
        (
            "gh200",
            "pinned",
            1_000_000_000,
            d2h,
            1.0 / 295.15,
            "microsoft/superbenchmark",
        ),
    ];
    for (machine, memory, bytes, direction, seconds, source) in figures {
        let probe = json(&format!(
            "probe --machine {machine} --set link.protocol=direct --memory {memory} --sizes {bytes}"
        ));
        let simulated = probe["copies"][direction]["time_s"].as_f64().unwrap();
        assert_near(
            simulated,
            seconds,
            0.05,
            &format!("{bytes} {memory} bytes on {machine}, by {source}"),
        );
    }
}

/// p-anastas/CoCopeLia_gemm@b33870f, with both operands on the host.
#[test]
fn daxpy_on_a_v100() {
    let time = |options| {
        let daxpy = "run daxpy --timing-only --machine v100-pcie3 --set n=134217728";
        without_allocation(&json(&format!("{daxpy} {options}")))
    };
    assert_near(
        time("--strategy pipelined --set strategy.chunk_items=8388608"),
        0.2065,
        0.03,
        "16 chunks",
    );
    assert_near(
        time("--strategy pipelined --set strategy.chunks=1"),
        0.2590,
        0.03,
        "one chunk",
    );
    assert_near(
        time("--strategy unified --set strategy.prefetch=true"),
        0.2761,
        0.25,
        "unified memory",
    );
}

/// The same source, with all three matrices of 8192 x 8192 on the host.
#[test]
fn dgemm_on_a_v100() {
    let buffers = ["a", "b", "c"].map(|name| {
        format!("buffers.{name} = {{ type = 'f64', len = '8192^2', pinned = true }}\n")
    });
    let rest = "kernels.k = { reads = ['a', 'b', 'c'], writes = ['c'], flops = '2 * 8192^3' }\nsteps = [{ kernel = 'k' }]";
    assert_near(
        without_allocation(&run(&(buffers.concat() + rest), "--machine v100-pcie3")),
        0.3244,
        0.1,
        "DGEMM",
    );
}

/// te42kyfo/gpu-benches@1c36d50: triad falls from 822 GB/s on 12 GiB to 5 GB/s on 24 GiB.
#[test]
fn unified_memory_collapses_beyond_the_cards_size() {
    let rate = |gibibytes: u64| {
        let time = |launches| {
            let buffers = ["a", "b", "c"].map(|name| {
                format!(
                    "buffers.{name} = {{ type = 'f64', len = {} }}\n",
                    (gibibytes << 30) / 24
                )
            });
            let rest = format!(
                "kernels.k = {{ reads = ['b', 'c'], writes = ['a'] }}\nsteps = [{{ repeat = {launches}, steps = [{{ kernel = 'k' }}] }}]"
            );
            without_allocation(&run(
                &(buffers.concat() + &rest),
                "--machine v100-pcie3 --strategy unified --set strategy.prefetch=false",
            ))
        };
        (gibibytes << 30) as f64 / (time(3) - time(2))
    };
    assert_near(rate(12), 822e9, 0.05, "within the card");
    assert_near(rate(24), 5e9, 0.5, "beyond it");
}

/// UNINETTSigma2/documentation@e034799: 111.2 s without a data region, and 2.12 s with one.
#[test]
fn a_data_region_makes_jacobi_fifty_times_as_fast() {
    let tables = "buffers = { old = { type = 'f64', len = '8192^2' }, new = { type = 'f64', len = '8192^2' } }
        kernels = { sweep = { reads = ['old'], writes = ['new'] }, compare = { reads = ['old', 'new'], writes = ['old'] } }
        steps = [{ repeat = 240, steps = [{ kernel = 'sweep' }, { kernel = 'compare' }] }, { host = { reads = ['new'] } }]";
    let time = |strategy| {
        run(
            tables,
            &format!("--machine p100-pcie3 --strategy {strategy}"),
        )["time_s"]
            .as_f64()
            .unwrap()
    };
    assert_near(
        time("per-kernel") / time("resident"),
        111.2 / 2.12,
        0.2,
        "the gain",
    );
}

/// marchdf/STREAM@2402edc and UoB-HPC/performance-portability@c855363. The presets' bandwidths come from these, so
/// this shows that GCC's code is counted as memory-bound, with the right bytes.
#[test]
fn triad_reaches_the_published_bandwidth() {
    for (machine, rate) in [("knc-7120p", 148e9), ("v100-pcie3", 837e9)] {
        let ran = exec(
            &["--machine", machine],
            program("examples/programs/triad.c"),
            &["4194304", "1"],
        )
        .printed("result=");
        assert_near(
            f64::from(24 << 22) / ran.figure("/kernels/0/time_s"),
            rate,
            0.15,
            machine,
        );
    }
}

/// From examples/h100/results/teams.csv. The preset's `heap_call` is fitted to another program on that card.
#[test]
fn an_empty_openmp_launch_takes_longer_with_each_team_as_on_an_h100() {
    let ran = exec(
        &["--machine", "h100-pcie5"],
        program("examples/h100/teams.c"),
        &[],
    );
    let measured = include_str!("../../examples/h100/results/teams.csv");
    let seconds = |csv: &str, shape: &str| {
        let row = csv.lines().find_map(|line| line.strip_prefix(shape));
        row.unwrap().parse::<f64>().unwrap()
    };
    for shape in ["1,1,", "132,8,", "264,1,"] {
        let [simulated, measured] = [&ran.stdout, measured].map(|csv| seconds(csv, shape));
        assert_near(simulated, measured, 0.4, shape);
    }
}
