//! The speed of the protocol as a ratio to SimGrid in the same run, and how time and memory grow with the work.
//!
//! It needs `g++`, `taskset` and Debian's `libsimgrid-dev`. If `MICSIM_BASELINE` names another build of micsim, the
//! rates are also given as ratios to that build's.

#![expect(
    clippy::disallowed_types,
    clippy::disallowed_methods,
    reason = "a benchmark reads the wall clock"
)]

mod support;

use std::process::Command;
use std::time::Instant;

use micsim::{DeviceId, Image, Machine, Map, Options, System, Transport};
use support::{MICSIM, run};

const ROUND_TRIPS: u32 = 200_000;
const REPEATS: usize = 5;

fn median(mut measure: impl FnMut() -> f64) -> f64 {
    let mut values = [(); REPEATS].map(|()| measure());
    values.sort_by(f64::total_cmp);
    values[REPEATS / 2]
}

fn seconds(mut work: impl FnMut()) -> f64 {
    median(|| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64()
    })
}

/// SimGrid's round trips a second, as it times them itself: without its start-up.
fn simgrid_rate() -> f64 {
    let peer = concat!(env!("CARGO_TARGET_TMPDIR"), "/simgrid_pingpong");
    let source = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/benches/peers/simgrid_pingpong.cpp"
    );
    let built = Command::new("g++")
        .args(["-O2", "-std=c++17", source, "-o", peer, "-lsimgrid"])
        .status();
    assert!(
        built.is_ok_and(|status| status.success()),
        "install g++ and libsimgrid-dev"
    );
    median(|| {
        let output = run(Command::new(peer).arg(ROUND_TRIPS.to_string())).stdout;
        output.split_whitespace().last().unwrap().parse().unwrap()
    })
}

/// `micsim run launches`, as a whole process, on these cores.
fn launches(micsim: &str, transport: &str, cores: Option<&str>) -> Command {
    let mut command = Command::new(if cores.is_some() { "taskset" } else { micsim });
    command.args(
        cores
            .into_iter()
            .flat_map(|cores| ["--cpu-list", cores, micsim]),
    );
    command.args([
        "run",
        "launches",
        "--transport",
        transport,
        "--set",
        &format!("count={ROUND_TRIPS}"),
    ]);
    command
}

fn against_simgrid() {
    let simgrid = simgrid_rate();
    let row = |name: &str, rate: f64| {
        println!("{name:<34} {rate:>9.0} a second {:>6.1}x", rate / simgrid)
    };
    row("SimGrid", simgrid);
    let alone = [
        ("inline", "inline", None),
        ("threads", "threads", None),
        ("threads, on one core", "threads", Some("0")),
    ];
    for (name, transport, cores) in alone {
        row(
            name,
            f64::from(ROUND_TRIPS)
                / median(|| run(&mut launches(MICSIM, transport, cores)).seconds),
        );
    }
    let cores = std::thread::available_parallelism().unwrap().get();
    let all_at_once = seconds(|| {
        std::thread::scope(|scope| {
            (0..cores)
                .for_each(|_| drop(scope.spawn(|| run(&mut launches(MICSIM, "threads", None)))))
        });
    });
    row(
        "threads, each of a run per core",
        f64::from(ROUND_TRIPS) / all_at_once,
    );
}

/// The two builds take turns, so that a change in the machine's speed reaches both.
fn against_baseline(baseline: &str) {
    println!("\nRate over the baseline's");
    for transport in ["inline", "threads"] {
        let seconds_of = |micsim| run(&mut launches(micsim, transport, None)).seconds;
        let ratio = median(|| seconds_of(baseline) / seconds_of(MICSIM));
        println!("{transport:<34} {ratio:>9.2}");
    }
}

/// Maps `buffers` buffers to each of `devices` cards, launches `launches` times on each buffer, and unmaps them.
fn workload([devices, buffers, launches]: [usize; 3]) -> micsim::Result<()> {
    let mut machine = Machine::preset(Machine::DEFAULT)?;
    machine.device.count = devices as u32;
    let mut system = System::with_options(
        machine,
        Options::default().with_transport(Transport::Inline),
    )?;
    system.register(Image::new("bench").kernel("empty", |_| Ok(())))?;
    let buffers = (0..buffers)
        .map(|_| system.buffer(&[0u64; 8]))
        .collect::<micsim::Result<Vec<_>>>()?;
    for card in (0..devices).map(DeviceId::Card) {
        buffers
            .iter()
            .try_for_each(|buffer| system.on(card).enter(&[Map::to(*buffer)]))?;
        for buffer in buffers.iter().cycle().take(launches * buffers.len()) {
            system.on(card).target("empty", &[Map::tofrom(*buffer)])?;
        }
        buffers
            .iter()
            .try_for_each(|buffer| system.on(card).exit(&[Map::from(*buffer)]))?;
    }
    Ok(())
}

fn growth() {
    println!("\nTen times the work takes");
    let cases = [
        ("devices", [10, 100, 10], 0),
        ("buffers and mappings", [1, 5000, 1], 1),
        ("launches", [1, 10, 1000], 2),
    ];
    for (name, small, grown) in cases {
        let mut large = small;
        large[grown] *= 10;
        let [short, long] = [small, large].map(|sizes| seconds(|| workload(sizes).unwrap()));
        println!("{:>5.1}x the time for {name}", long / short);
    }
}

fn main() {
    against_simgrid();
    if let Ok(baseline) = std::env::var("MICSIM_BASELINE") {
        against_baseline(&baseline);
    }
    growth();
}
