//! The profiler counts what a GPU would do, and counts the same on every engine.

use micsim_sim_core::profile::KernelProfile;
use micsim_sim_core::{Bytes, Engine, Machine, Model, Work};

use super::KernelCase;

/// Puts the lane's number in the launch into `%r0`, and its number in the team into `%r1`.
const NUMBERS: &str =
    "mov.u32 %r1,%tid.x; mov.u32 %r2,%ctaid.x; mov.u32 %r3,%ntid.x; mad.lo.u32 %r0,%r2,%r3,%r1;";

/// The profile of each of `launches` launches of `body`, on `words` words of zeros.
fn profiles(
    teams: u32,
    lanes: u32,
    words: usize,
    launches: usize,
    body: &str,
) -> Vec<KernelProfile> {
    let case = KernelCase {
        data: vec![0; words],
        ..KernelCase::new(&format!("{NUMBERS}{body}"))
            .with_text(".shared .align 16 .b8 tile[1024];")
            .with_geometry(Model::OpenAcc, [teams, 1, lanes])
    };
    let geometry = case.geometry;
    let [reference, others @ ..] =
        [Engine::Interpreter, Engine::Jit, Engine::EagerJit].map(|engine| {
            let mut loaded = case.load(engine).unwrap();
            let launch = |_| {
                let mut sampler = loaded.image.sampler(0, geometry);
                let (work, _) = loaded.launch(&mut sampler).unwrap();
                let profile = loaded
                    .image
                    .profile(0, geometry, &sampler, &work, &loaded.memory);
                KernelProfile::clone(&profile.unwrap())
            };
            Vec::from_iter((0..launches).map(launch))
        });
    others
        .iter()
        .for_each(|other| assert_eq!(*other, reference));
    reference
}

fn profile(teams: u32, lanes: u32, words: usize, body: &str) -> KernelProfile {
    profiles(teams, lanes, words, 1, body).remove(0)
}

/// A loop of `trips` trips, which may be a register.
fn repeat(trips: &str, body: &str) -> String {
    format!(
        "mov.u32 %r9,0; $loop: {body} add.u32 %r9,%r9,1; setp.lt.u32 %p1,%r9,{trips}; @%p1 bra $loop;"
    )
}

/// Swaps the first word, which is in `%R1`, for what `update` leaves in `%R2`.
fn swap(update: &str) -> String {
    format!("ld.u64 %R1,[%data]; {update} atom.cas.b64 %R0,[%data],%R1,%R2;")
}

/// The seconds of a launch on a V100, without what every launch takes.
fn seconds_on_v100(profile: &KernelProfile) -> f64 {
    let device = Machine::preset("v100-pcie3").unwrap().device;
    let estimate = device.estimate(&Work::default(), Some(profile));
    estimate.time.secs() - estimate.terms.fixed
}

#[track_caller]
fn assert_near(counted: f64, expected: f64) {
    assert!(
        (counted - expected).abs() <= 0.03 * expected,
        "{counted} is not near {expected}"
    );
}

#[test]
fn an_access_takes_the_sectors_and_passes_of_its_stride() {
    for (stride, sectors, passes) in [
        (0, 1.0, 1.0),
        (4, 4.0, 1.0),
        (8, 8.0, 2.0),
        (132, 32.0, 8.75),
        (128, 32.0, 32.0),
    ] {
        let body = format!("mad.wide.u32 %R0,%r1,{stride},%data; ld.u32 %r4,[%R0];");
        let counted = profile(1, 32, 1024, &body);
        assert_eq!(
            (counted.accesses.sectors, counted.accesses.passes),
            (sectors, passes)
        );
        let line = counted
            .lines
            .iter()
            .find(|line| line.accesses.requests > 0.0)
            .unwrap();
        assert_eq!(line.lane_stride, Some(stride));
    }
}

#[test]
fn each_access_of_a_single_lane_has_its_own_address() {
    let body = "mad.wide.u32 %R0,%r9,8,%data; ld.u64 %R1,[%R0]; ld.u64 %R2,[%data+4096]; st.u64 [%R0+8192],%R1;";
    let arrays = profile(1, 1, 2048, &repeat("100", body)).arrays;
    let extents = Vec::from_iter(arrays.iter().map(|array| array.extent));
    assert_eq!(extents, [8.0, 800.0, 800.0]);
}

#[test]
fn adjacent_loads_from_shared_memory_become_one() {
    // Each lane loads four adjacent words, from `stride` bytes times its number on.
    for (stride, passes) in [(0, 2.0), (16, 4.0), (32, 8.0), (4, 4.0)] {
        let loads = [0, 4, 8, 12].map(|offset| format!("ld.shared.u32 %r4,[%R0+{offset}];"));
        let body = format!(
            "mov.u64 %R0,tile; mad.wide.u32 %R0,%r1,{stride},%R0; {}",
            loads.concat()
        );
        assert_eq!(profile(1, 32, 1, &body).accesses.shared_passes, passes);
    }
}

#[test]
fn lanes_that_part_meet_again() {
    // Lane n makes n + 1 trips, and then all load adjacent words in one request.
    let trips = repeat("%r4", "add.f64 %F0,%F0,%F0;");
    let body =
        format!("add.u32 %r4,%r1,1; {trips} mad.wide.u32 %R0,%r1,4,%data; ld.u32 %r5,[%R0];");
    let counted = profile(1, 32, 16, &body);
    assert_eq!(
        (counted.operations.f64, counted.operations.memory),
        (32.0, 1.0)
    );
    assert!(
        (0.5..0.65).contains(&counted.lane_use()),
        "{}",
        counted.lane_use()
    );
}

#[test]
fn loads_share_a_wait_unless_one_needs_another() {
    let waits = |trip: &str| {
        let counted = profile(
            1,
            1,
            16,
            &format!("mov.u64 %R0,%data; {}", repeat("400", trip)),
        );
        counted
            .arrays
            .iter()
            .map(|array| array.waits_for_sectors.total())
            .sum::<f64>()
    };
    assert_eq!(waits("ld.u64 %R1,[%R0]; add.u64 %R2,%R2,%R1;"), 100.0);
    assert_eq!(waits("ld.u64 %R1,[%R0]; add.u64 %R0,%R0,%R1;"), 400.0);
    assert_eq!(waits("ld.u64 %R1,[%R0]; st.u64 [%R0+8],%R1;"), 400.0);
}

#[test]
fn a_sample_of_teams_is_scaled_up_to_the_launch() {
    let counted = profile(
        1000,
        64,
        64_000,
        "mad.wide.u32 %R0,%r0,8,%data; ld.f64 %F0,[%R0]; sqrt.rn.f64 %F0,%F0;",
    );
    assert_near(counted.operations.square_roots, 2000.0);
    assert_near(counted.arrays[0].extent, 512_000.0);
    assert_near(
        counted.arrays[0].loaded_bursts.among_neighbours.first,
        8000.0,
    );
}

#[test]
fn idle_teams_count_for_little() {
    let work = repeat("500", "add.f64 %F0,%F0,%F0;");
    let counted = profile(
        400,
        32,
        1,
        &format!("setp.lt.u32 %p0,%r2,300; @%p0 ret; {work}"),
    );
    assert_near(counted.operations.f64, 100.0 * 500.0);
    assert_near(counted.teams.busy, 101.0);
}

#[test]
fn data_that_all_teams_read_is_fetched_once() {
    let counted = profile(
        100,
        32,
        32,
        "mad.wide.u32 %R0,%r1,16,%data; setp.lt.u32 %p0,%r1,16; @%p0 ld.f64 %F0,[%R0];",
    );
    let loads = &counted.arrays[0].loaded_bursts;
    assert_near(loads.alone.first, 400.0);
    assert_eq!(
        (loads.among_neighbours.first, counted.arrays[0].common_share),
        (0.0, 1.0)
    );
}

#[test]
fn a_cut_warp_is_scaled_up_and_its_last_atomic_is_found() {
    let work = repeat("20000", "add.f64 %F0,%F0,%F0;");
    let body = format!(
        "{work} setp.ne.u32 %p0,%r1,0; @%p0 ret; {}",
        swap("add.u64 %R2,%R1,1;")
    );
    let counted = profile(12, 32, 1, &body);
    assert_near(counted.operations.f64, 12.0 * 20_000.0);
    // The loop is unrolled four times, and its branch hides the last of the four additions.
    assert_near(counted.chain.f64, 12.0 * 15_000.0);
    assert_near(counted.chain.branches, 12.0 * 5_000.0);
    assert_near(counted.atomics.contended_swaps, 12.0);
}

#[test]
fn only_atomics_on_one_address_contend() {
    let atomics =
        |address: &str| profile(200, 32, 6400, &format!("{address} red.add.u32 [%R0],1;")).atomics;
    assert_near(atomics("mov.u64 %R0,%data;").busiest_line, 6400.0);
    assert_near(atomics("mad.wide.u32 %R0,%r1,4,%data;").busiest_line, 800.0);
    assert_eq!(atomics("mad.wide.u32 %R0,%r0,4,%data;").busiest_line, 0.0);
}

#[test]
fn only_swaps_that_change_a_sum_make_others_try_again() {
    let swaps = |update| profile(100, 1, 1, &swap(update)).atomics.contended_swaps;
    assert_near(swaps("add.u64 %R2,%R1,1;"), 100.0);
    assert_eq!(swaps("add.u64 %R2,%R1,0;"), 0.0);
    assert_eq!(swaps("cvt.u64.u32 %R2,%r2; max.u64 %R2,%R2,%R1;"), 0.0);
}

#[test]
fn lines_are_scattered_unless_neighbours_touch_those_between() {
    let scatter = |team_bytes: u32| {
        let body = format!(
            "mad.wide.u32 %R0,%r1,4,%data; mad.wide.u32 %R0,%r2,{team_bytes},%R0; ld.u32 %r4,[%R0];"
        );
        let scatter = profile(640, 32, 640 * 64, &body).arrays[0].scatter;
        (scatter.alone, scatter.among_neighbours)
    };
    assert_eq!(scatter(128), (1.0, 0.0));
    assert_eq!(scatter(512), (1.0, 1.0));
}

#[test]
fn warps_that_load_the_same_data_wait_together() {
    // Each of 32 warps makes 64 trips, over the same lines or over its own.
    let sum = |index: &str| {
        let trip = "ld.u32 %r4,[%R0]; add.u32 %r5,%r5,%r4; add.u64 %R0,%R0,4096;";
        let start = format!("and.b32 %r4,%r1,{index}; mad.wide.u32 %R0,%r4,4,%data;");
        profile(1, 1024, 64 * 512, &(start + &repeat("64", trip)))
    };
    assert_near(sum("31").teams.shared_waits, 31.0 / 32.0);
    let mut apart = sum("1023");
    assert_eq!(apart.teams.shared_waits, 0.0);
    let seconds = seconds_on_v100(&apart);
    apart.teams.shared_waits = 1.0;
    assert!(seconds_on_v100(&apart) > seconds);
}

#[test]
fn teams_that_run_long_drift_apart_and_fetch_their_halos_again() {
    // Team n reads rows n to n + 2, of `trips` lines each. L2 holds a few trips of all teams.
    let memory_per_trip = |trips: u32| {
        let row = 128 * trips;
        let start = format!("mad.wide.u32 %R0,%r1,4,%data; mad.wide.u32 %R0,%r2,{row},%R0;");
        let trip = format!(
            "ld.u32 %r4,[%R0]; ld.u32 %r5,[%R0+{row}]; ld.u32 %r6,[%R0+{}]; add.u32 %r4,%r4,%r5;
             add.u32 %r4,%r4,%r6; setp.eq.u32 %p0,%r4,1; @%p0 st.u32 [%R0],%r4; add.u64 %R0,%R0,128;",
            2 * row
        );
        let words = (66 * row / 8) as usize;
        let counted = profile(64, 32, words, &(start + &repeat(&trips.to_string(), &trip)));
        let mut device = Machine::preset("v100-pcie3").unwrap().device;
        device.kernel.l2_size = Bytes(64 << 10);
        let estimate = device.estimate(&Work::default(), Some(&counted));
        estimate.memory_bytes / f64::from(64 * row)
    };
    let (short, long) = (memory_per_trip(8), memory_per_trip(512));
    assert!(short < 1.2 && long > 2.0, "{short} {long}");
}

#[test]
fn a_later_launch_finds_the_data_of_the_last() {
    let launches = profiles(
        10,
        32,
        320,
        4,
        "mad.wide.u32 %R0,%r0,8,%data; ld.f64 %F0,[%R0];",
    );
    let since = Vec::from_iter(
        launches
            .iter()
            .map(|launch| launch.arrays[0].since_last_launch),
    );
    assert_eq!(since, [None, Some(2560.0), Some(2560.0), Some(2560.0)]);
}

/// Checks that `changed` is priced within a third of `real` on a V100, and `slow` far above.
#[track_caller]
fn assert_remedy(slow: &KernelProfile, changed: &KernelProfile, real: &KernelProfile) {
    let [slow, changed, real] = [slow, changed, real].map(seconds_on_v100);
    assert!(
        slow > 2.0 * real && (changed / real - 1.0).abs() < 0.33,
        "{slow} {changed} {real}"
    );
}

#[test]
fn a_changed_profile_is_priced_like_the_mended_kernel() {
    // Each lane copies `trips` words onto themselves, from `lane` bytes times its number on.
    let copy = |teams: u32, lanes: u32, lane: u32, step: u32, trips: u32| {
        let start = format!(
            "mad.wide.u32 %R0,%r1,{lane},%data; mad.wide.u32 %R0,%r2,{},%R0;",
            8 * lanes * trips
        );
        let trip = format!("ld.u64 %R1,[%R0]; st.u64 [%R0],%R1; add.u64 %R0,%R0,{step};");
        profile(
            teams,
            lanes,
            (teams * lanes * trips) as usize,
            &(start + &repeat(&trips.to_string(), &trip)),
        )
    };
    let few_teams = copy(2, 32, 8, 256, 640);
    assert_remedy(
        &few_teams,
        &few_teams.with_teams(20.0),
        &copy(20, 32, 8, 256, 64),
    );
    let one_lane = copy(4, 1, 8, 8, 6400);
    assert_remedy(
        &one_lane,
        &one_lane.with_all_lanes(),
        &copy(4, 32, 8, 256, 200),
    );
    let strided = copy(1, 1024, 256, 8, 32);
    let lines = 0..strided.lines.len();
    let mend = |profile: KernelProfile, line| profile.with_coalesced(line);
    assert_remedy(
        &strided,
        &lines.fold(strided.clone(), mend),
        &copy(1, 1024, 8, 8192, 32),
    );
}
