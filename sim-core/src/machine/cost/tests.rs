//! Tests of the kernel cost model, and of the defaults for a launch's dimensions.

use std::sync::Arc;

use crate::input::Source;
use crate::machine::{Estimator, Machine};
use crate::profile::KernelProfile;
use crate::units::Duration;
use crate::work::{Geometry, Model, Work};

#[test]
fn a_launch_leaves_zeros_to_the_machine_and_openmp_gets_no_more_threads_than_a_core_has() {
    let shape = |model, teams, threads, lanes| Geometry {
        model,
        teams,
        threads,
        lanes,
    };
    let (knc, gpu) = (
        Machine::preset("knc-7120p").unwrap().device,
        Machine::preset("v100-pcie3").unwrap().device,
    );
    assert_eq!(
        knc.resolve(Geometry::default()),
        shape(Model::OpenMp, 60, 4, 32)
    );
    assert_eq!(
        knc.resolve(shape(Model::OpenMp, 7, 9, 0)),
        shape(Model::OpenMp, 7, 4, 32)
    );
    assert_eq!(
        gpu.resolve(shape(Model::OpenMp, 0, 50, 0)),
        shape(Model::OpenMp, 240, 32, 32)
    );
    assert_eq!(
        knc.resolve(shape(Model::OpenAcc, 7, 9, 64)),
        shape(Model::OpenAcc, 7, 9, 64)
    );
}

/// Ten cores with round figures, so that each expected time can be worked out in the head.
fn round_machine() -> Machine {
    let text = r#"
        base = "knc-7120p"
        host = { peak_f64 = "1 Gflop/s", peak_f32 = "4 Gflop/s", memory_bandwidth = "2 GB/s" }
        [device]
        cores = 10
        clock = "1 GHz"
        peak_f64 = "100 Gflop/s"
        peak_f32 = "200 Gflop/s"
        memory_bandwidth = "40 GB/s"
        core_bandwidth = "8 GB/s"
        lane_bandwidth = "100 MB/s"
        launch = "3 us""#;
    Machine::parse(&Source::new("round.toml", text)).unwrap()
}

#[track_caller]
fn assert_millis(time: Duration, expected: f64) {
    assert!(
        (time.secs() * 1e3 / expected - 1.0).abs() < 1e-9,
        "{time}, and not {expected} ms"
    );
}

const BILLION: u64 = 1_000_000_000;

#[test]
fn an_estimator_keeps_a_price_only_for_the_same_work_and_profile() {
    let device = round_machine().device;
    let mut estimator = Estimator::new(device.clone());
    let [small, large] = [BILLION, 2 * BILLION].map(|flops_f64| Work {
        flops_f64,
        ..Work::default()
    });
    let profile = Arc::new(KernelProfile::default());
    for (work, profile) in [
        (small, None),
        (small, None),
        (large, None),
        (large, Some(&profile)),
        (large, None),
    ] {
        let fresh = device.estimate(&work, profile.map(Arc::as_ref));
        assert_eq!(estimator.estimate(&work, profile).time, fresh.time);
    }
}

#[test]
fn arithmetic_needs_all_cores_and_two_threads_on_each() {
    let device = round_machine().device;
    let time = |teams, threads| {
        device
            .roofline(&Work {
                flops_f64: BILLION,
                teams,
                threads,
                ..Work::default()
            })
            .time()
    };
    assert_millis(time(0, 0), 10.0);
    assert_millis(time(10, 2), 10.0);
    assert_millis(time(10, 1), 20.0);
    assert_millis(time(20, 1), 10.0);
    assert_millis(time(5, 4), 20.0);
    // One core has two teams of the eleven.
    assert_millis(time(11, 4), 100.0 * 2.0 / 11.0);
}

#[test]
fn instructions_take_a_slot_and_their_lanes_further_cycles() {
    let mut device = round_machine().device;
    let scalar = Work {
        instructions: BILLION,
        issues: BILLION,
        ..Work::default()
    };
    let vector = Work {
        instructions: 32 * BILLION,
        ..scalar
    };
    assert_millis(device.roofline(&scalar).issuing, 100.0);
    assert_millis(device.roofline(&vector).issuing, 400.0);
    assert_millis(
        device
            .roofline(&Work {
                threads: 1,
                ..scalar
            })
            .issuing,
        200.0,
    );
    assert_millis(
        device
            .roofline(&Work {
                busiest_team_issues: BILLION / 2,
                ..scalar
            })
            .issuing,
        500.0,
    );
    (device.issue_width, device.lanes) = (4, 256);
    assert_millis(device.roofline(&scalar).issuing, 25.0);
    assert_millis(device.roofline(&vector).issuing, 25.0);
    device.lanes = 64;
    assert_millis(device.roofline(&vector).issuing, 50.0);
}

#[test]
fn memory_needs_enough_cores_and_lanes() {
    let device = round_machine().device;
    let work = Work {
        bytes_read: 3 * BILLION,
        bytes_written: BILLION,
        ..Work::default()
    };
    assert_millis(device.roofline(&work).memory, 100.0);
    assert_millis(device.roofline(&Work { teams: 2, ..work }).memory, 250.0);
    assert_millis(device.roofline(&Work { threads: 1, ..work }).memory, 125.0);
    let counted = |instructions, issues| {
        device
            .roofline(&Work {
                instructions,
                issues,
                threads: 1,
                ..work
            })
            .memory
    };
    assert_millis(counted(32, 32), 4000.0);
    assert_millis(counted(32, 1), 125.0);
    // Half of the instructions ran alone, and half in one issue.
    assert_millis(counted(64, 33), 4000.0 / 16.5);
}

#[test]
fn a_kernel_takes_its_launch_and_its_scarcest_resource() {
    let Machine { host, device, .. } = round_machine();
    let mixed = Work {
        flops_f64: BILLION,
        flops_f32: 2 * BILLION,
        bytes_read: BILLION / 2,
        ..Work::default()
    };
    assert_eq!(
        device.kernel_time(&Work::default()),
        Duration::from_micros(3)
    );
    assert_millis(device.kernel_time(&mixed), 20.003);
    assert_millis(
        device.kernel_time(&Work {
            efficiency: 0.25,
            ..mixed
        }),
        80.003,
    );
    assert_millis(
        device.kernel_time(&Work {
            bytes_read: 2 * BILLION,
            ..mixed
        }),
        50.003,
    );
    assert_millis(
        device.kernel_time(&Work {
            instructions: BILLION,
            issues: BILLION,
            bytes_read: 0,
            ..mixed
        }),
        100.003,
    );
    assert_millis(host.kernel_time(&mixed), 1500.0);
    assert_millis(
        host.kernel_time(&Work {
            bytes_read: 4 * BILLION,
            efficiency: 0.5,
            ..mixed
        }),
        4000.0,
    );
}
