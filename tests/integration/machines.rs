//! `micsim machines`, `probe` and `calibrate`, and what reports say of assumed figures.

use std::fs;
use std::path::Path;
use std::process::Output;

use micsim::{
    Command, Device, DeviceId, Direction, Duration, Machine, MemoryKind, Options, Probe, Queue,
    System,
};
use serde_json::Value;
use tempfile::tempdir;

use crate::programs::{exec, micsim, program, succeed};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn run_in(folder: &Path, arguments: &str) -> Output {
    micsim()
        .current_dir(folder)
        .args(arguments.split(' '))
        .output()
        .unwrap()
}

fn printed(arguments: &str) -> String {
    String::from_utf8(succeed(micsim().current_dir(ROOT).args(arguments.split(' '))).stdout)
        .unwrap()
}

pub(crate) fn json(arguments: &str) -> Value {
    serde_json::from_str(&printed(&format!("{arguments} --json -"))).unwrap()
}

#[track_caller]
fn assert_refused(output: Output, cause: &str) {
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.code() == Some(2) && message.contains(cause),
        "{}: {message}",
        output.status
    );
}

fn timing_only(machine: &Machine) -> System {
    let mut options = Options::default();
    options.timing_only = true;
    System::with_options(machine.clone(), options).unwrap()
}

#[test]
fn the_published_schema_is_current_and_lets_a_file_give_only_what_differs() {
    let schema = printed("machines --schema");
    let published =
        fs::read_to_string(Path::new(ROOT).join("schemas/machine.schema.json")).unwrap();
    assert!(
        schema == published,
        "run `micsim machines --schema > schemas/machine.schema.json`"
    );
    assert!(!schema.contains("\"required\""));
    let schema: Value = serde_json::from_str(&schema).unwrap();
    assert_eq!(schema["properties"]["base"]["enum"][7], "gh200");
    assert_eq!(
        schema["definitions"]["DirectionSpec"]["additionalProperties"],
        false
    );
}

#[test]
fn a_machine_file_of_format_1_opens_and_gives_its_times() {
    let probe = json("probe --machine tests/fixtures/format-1/machine.toml --sizes 70MB");
    assert_eq!(
        (
            &probe["machine"]["name"],
            &probe["machine"]["device"]["count"]
        ),
        (&"saved".into(), &2.into())
    );
    // 16.35 us fixed, 3.8 us on the ramp and 70 MB at 70 GB/s.
    assert_eq!(
        probe["copies"][0],
        serde_json::json!({ "bytes": 70_000_000, "direction": "h2d", "time_s": 1020.15e-6 })
    );
}

#[test]
fn the_manual_explains_every_figure() {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/machines.md")).unwrap();
    for key in Machine::preset("gh200").unwrap().keys() {
        assert!(
            page.contains(&format!("`{}`", key.rsplit('.').next().unwrap())),
            "{key}"
        );
    }
}

#[test]
fn copy_time_is_what_the_simulation_gives() {
    use MemoryKind::{Faulted, Mapped, Pageable, Pinned, Prefetched};
    let sizes = [1, 32_640, 32_768, 32_769, 3 << 20, 1 << 30].map(micsim::Bytes);
    for machine in Machine::preset_names().map(|name| Machine::preset(name).unwrap()) {
        for memory in [Pinned, Pageable, Faulted, Prefetched, Mapped] {
            for copy in Probe::run(&mut timing_only(&machine), &sizes, memory)
                .unwrap()
                .copies
            {
                let expected = machine.copy_time(copy.direction, copy.bytes, memory).secs();
                assert_eq!(copy.time_s, expected, "{} {memory} {copy:?}", machine.name);
            }
        }
    }
}

#[test]
fn opposed_copy_time_is_what_the_simulation_gives() {
    for name in ["knc-7120p", "a100-pcie4"] {
        let mut machine = Machine::preset(name).unwrap();
        machine.set("link.protocol", "direct").unwrap();
        let mut system = timing_only(&machine);
        let buffer = system.zeroed::<u8>(1 << 30, MemoryKind::Pinned).unwrap();
        let (long, short) = (system.span(buffer), system.span(buffer.section(0..1 << 20)));
        let mut card = system.device(DeviceId::Card(0)).unwrap();
        let block = card.alloc(1 << 30).unwrap();
        card.submit(
            Command::Download {
                to: long,
                from: block,
            },
            Some(Queue(0)),
        )
        .unwrap();
        let start = system.now();
        system
            .device(DeviceId::Card(0))
            .unwrap()
            .submit(
                Command::Upload {
                    to: block,
                    from: short,
                },
                None,
            )
            .unwrap();
        let (time, expected) = (
            system.now() - start,
            machine.opposed_copy_time(Direction::H2d, 1 << 20, MemoryKind::Pinned),
        );
        assert!(
            time.max(expected) - time.min(expected) < Duration::from_picos(10),
            "{time} and {expected}"
        );
    }
}

#[test]
fn probe_refuses_sizes_that_it_cannot_copy() {
    let probe = |sizes| run_in(Path::new(ROOT), &format!("probe --sizes {sizes}"));
    assert_refused(probe("1,0"), "0 B is not from 1 B to 16 GiB");
    assert_refused(probe("17GiB"), "`device.memory`");
    assert_refused(probe("1ms"), "`ms` is the unit of a time");
    let usual = json("probe --set device.memory=1MiB");
    assert_eq!(
        usual["copies"].as_array().unwrap().last().unwrap()["bytes"],
        512 << 10
    );
}

#[test]
fn a_report_names_the_assumed_figures_that_matter_and_no_others() {
    let notes = |arguments: &str| json(arguments)["notes"].to_string();
    assert_eq!(notes("probe --machine p100-pcie3"), "[]");
    assert_eq!(notes("probe --machine gh200 --sizes 1GiB"), "[]");
    assert!(
        notes("probe --machine gh200 --sizes 1KiB")
            .contains("assumed figures: link.d2h.wait, link.h2d.wait.")
    );

    let daxpy = "run daxpy --timing-only --machine";
    assert_eq!(notes(&format!("{daxpy} v100-pcie3")), "[]");
    assert!(
        notes(&format!("{daxpy} knc-7120p"))
            .contains("assumed figures: device.copy_bandwidth, link.h2d.staging_bandwidth")
    );
    assert!(
        !notes(&format!(
            "{daxpy} knc-7120p --set device.copy_bandwidth=3GB/s"
        ))
        .contains("copy_bandwidth")
    );
    for (choice, figure) in [
        ("a100-pcie4 --strategy host", "host.memory_bandwidth"),
        ("p100-pcie3 --strategy pipelined", "link.d2h.opposed"),
        ("v100-pcie3 --strategy unified", "link.d2h.fault"),
        ("v100-pcie3 --strategy zero-copy", "link.h2d.zero_copy"),
    ] {
        assert!(
            notes(&format!("{daxpy} {choice}")).contains(&format!("assumed figures: {figure}")),
            "{choice}"
        );
    }
    assert!(notes("run launches --set count=50").contains("assumed figures: device.launch"));
}

#[test]
fn calibrate_loses_no_file_when_it_refuses() {
    let folder = tempdir().unwrap();
    let at = |name| folder.path().join(name);
    fs::write(at("one.csv"), "bytes,direction,seconds\n1024,h2d,1e-5\n").unwrap();
    fs::write(at("binary.csv"), [0xff, 0xfe, 0, 1]).unwrap();
    fs::write(at("old.toml"), "precious").unwrap();
    let calibrate = |arguments| {
        run_in(
            folder.path(),
            &format!("calibrate --base gh200 {arguments}"),
        )
    };
    assert_refused(calibrate("one.csv -o old.toml"), "only one size");
    assert_refused(
        calibrate("binary.csv -o old.toml"),
        "binary.csv: not text saved as UTF-8",
    );
    assert_refused(
        calibrate("one.csv -o old.toml --max-size 10"),
        "raise it with --max-size",
    );
    assert_refused(
        calibrate("old.toml -o ./old.toml"),
        "the output would replace old.toml",
    );
    assert_eq!(fs::read_to_string(at("old.toml")).unwrap(), "precious");
}

#[test]
fn the_measuring_program_gives_calibrate_the_machine_that_it_ran_on() {
    let (folder, measure) = (tempdir().unwrap(), program("examples/programs/measure.c"));
    for (truth, base) in [
        ("a100-pcie4", "v100-pcie3"),
        ("knc-7120p", "knc-3120a --set link.d2h.bandwidth=1GB/s"),
    ] {
        let ran = exec(&["--machine", truth], &measure, &["16777216", "1"])
            .printed("bytes,direction,seconds,memory\n1,h2d,");
        fs::write(folder.path().join("copies.csv"), ran.stdout).unwrap();
        assert!(
            run_in(
                folder.path(),
                &format!("calibrate copies.csv --base {base} -o mine.toml")
            )
            .status
            .success()
        );
        let fitted = Machine::load(folder.path().join("mine.toml").to_str().unwrap()).unwrap();
        let truth = Machine::preset(truth).unwrap();
        for (direction, bytes) in [
            (Direction::H2d, 8),
            (Direction::D2h, 100_000),
            (Direction::H2d, 1 << 30),
        ] {
            let time = |machine: &Machine| {
                machine
                    .copy_time(direction, bytes, MemoryKind::Pageable)
                    .secs()
            };
            // Reading the clock takes time too, which shows on the smallest copies.
            assert!(
                (time(&fitted) / time(&truth) - 1.0).abs() < 0.03,
                "{} {direction} {bytes}",
                truth.name
            );
        }
    }
}
