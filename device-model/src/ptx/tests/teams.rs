//! Tests that the teams of a launch leave the same memory, output and counts on any number of threads,
//! and that teams which share nothing do run on several.

use micsim_sim_core::profile::KernelProfile;
use micsim_sim_core::{DeviceFault, Engine, Model};
use proptest::prelude::*;
use proptest::sample::select;

use super::{KernelCase, LaunchResult, RecordingProbe, seeded};

const TEAMS: u64 = 40;

/// Puts the team's number in `%R0` and the address of its word in `%R1`, after a loop that gives
/// another thread time to start.
const OWN_WORD: &str =
    "mov.u32 %r9,1000; wait: sub.u32 %r9,%r9,1; setp.ne.u32 %p0,%r9,0; @%p0 bra wait;
    mov.u32 %r0,%ctaid.x; cvt.u64.u32 %R0,%r0; mad.wide.u32 %R1,%r0,8,%data;";

/// The words of the data, which spans several chunks of the line table.
const WORDS: u64 = 8 << 10;

fn case(body: &str, lanes: u32) -> KernelCase {
    KernelCase::new(&format!("{OWN_WORD} {body}"))
        .with_geometry(Model::OpenAcc, [TEAMS as u32, 1, lanes])
        .with_data(0..WORDS)
}

/// Runs a case with one, two and eight jobs on all engines, and returns the result that they share.
fn run(case: &KernelCase) -> Result<LaunchResult, DeviceFault> {
    let reference = case.run();
    // Which thread takes which teams differs from run to run.
    for jobs in [2, 2, 8, 8] {
        let result = KernelCase {
            jobs,
            ..case.clone()
        }
        .run();
        assert!(
            result == reference,
            "{jobs} jobs differ on {}",
            case.objects[0]
        );
    }
    reference
}

/// How many batches of the case two threads have run, in waves that were kept.
fn shared_batches(case: &KernelCase) -> usize {
    let case = KernelCase {
        jobs: 2,
        ..case.clone()
    };
    let mut loaded = case.load(Engine::EagerJit).unwrap();
    loaded.launch(&mut RecordingProbe::default()).unwrap();
    loaded.image.workers.shared_batches
}

#[test]
fn teams_that_write_adjacent_words_share_the_threads() {
    let body = "ld.u64 %R2,[%R1]; ld.u64 %R3,[%data+40000]; add.u64 %R2,%R2,%R3; st.u64 [%R1],%R2;";
    for lanes in [1, 32] {
        let case = case(body, lanes);
        let expected = Vec::from_iter((0..TEAMS).map(|team| team + 5000));
        assert_eq!(run(&case).unwrap().data[..TEAMS as usize], expected);
        assert_eq!(shared_batches(&case), TEAMS as usize - 1);
    }
}

#[test]
fn a_floating_point_reduction_keeps_the_order_of_the_teams() {
    let body = "cvt.rn.f64.u64 %F0,%R0; add.f64 %F0,%F0,3.0; rcp.rn.f64 %F0,%F0; atom.add.f64 %F1,[%data],%F0;
        st.f64 [%R1+8192],%F1;";
    for lanes in [1, 32] {
        let case = case(body, lanes);
        let terms = (0..TEAMS).flat_map(|team| vec![1.0 / (team as f64 + 3.0); lanes as usize]);
        assert_eq!(
            f64::from_bits(run(&case).unwrap().data[0]),
            terms.sum::<f64>()
        );
        assert!(shared_batches(&case) > TEAMS as usize / 2);
    }
}

#[test]
fn each_team_sees_what_the_one_before_it_wrote() {
    // Each team's word is in a line of its own, so they span more than the longest ordered range.
    let body = "mad.wide.u32 %R1,%r0,1024,%data; ld.u64 %R2,[%R1]; mad.lo.u64 %R2,%R2,3,1; st.u64 [%R1+1024],%R2;";
    for lanes in [1, 32] {
        let expected = (0..TEAMS).fold(0_u64, |word, _| word.wrapping_mul(3).wrapping_add(1));
        assert_eq!(
            run(&case(body, lanes)).unwrap().data[128 * TEAMS as usize],
            expected
        );
    }
}

#[test]
fn a_write_that_only_a_late_team_makes_is_seen_by_the_later_teams_alone() {
    // The first team writes no host data, so no line is buffered at first.
    let body = "ld.u64 %R2,[%data+40000]; setp.eq.u32 %p0,%r0,20; @%p0 st.u64 [%data+40000],7;
        setp.ne.u32 %p0,%r0,0; @%p0 st.u64 [%R1],%R2;";
    let expected = Vec::from_iter((1..TEAMS).map(|team| if team <= 20 { 5000 } else { 7 }));
    for lanes in [1, 32] {
        assert_eq!(
            run(&case(body, lanes)).unwrap().data[1..TEAMS as usize],
            expected
        );
    }
}

#[test]
fn teams_that_write_bytes_of_one_word_lose_none() {
    let data = run(&case("add.u64 %R2,%data,%R0; st.u8 [%R2],%r0;", 1))
        .unwrap()
        .data;
    let bytes: &[u8] = bytemuck::cast_slice(&data);
    assert_eq!(bytes[..TEAMS as usize], Vec::from_iter(0..TEAMS as u8));
}

#[test]
fn a_team_may_wait_for_an_earlier_one() {
    let body = "spin: ld.u64 %R2,[%data]; setp.ne.u64 %p0,%R2,%R0; @%p0 bra spin; add.u64 %R2,%R2,1; st.u64 [%data],%R2;";
    assert_eq!(run(&case(body, 1)).unwrap().data[0], TEAMS);
}

#[test]
fn teams_print_in_their_order() {
    let body = ".local .align 8 .b8 %arguments[8]; cvta.local.u64 %R2,%arguments; st.u32 [%R2],%r0;
        setp.lt.u32 %p0,%r0,30; @%p0 ret; cvta.const.u64 %R3,format; call (%r1),vprintf,(%R3,%R2);";
    let text = ".const .u8 format[4] = {37,100,32,0};
        .extern .func (.param .u32 %count) vprintf (.param .u64 %format, .param .u64 %arguments);";
    let printed = run(&case(body, 1).with_text(text)).unwrap().printed;
    assert_eq!(printed, "30 31 32 33 34 35 36 37 38 39 ");
}

#[test]
fn the_heap_gives_the_same_addresses_whether_or_not_teams_free_their_blocks() {
    let text = ".extern .func (.param .u64 %block) malloc (.param .u64 %size);
        .extern .func free (.param .u64 %block);";
    let allocate = "mov.u64 %R3,100; call (%R2),malloc,(%R3); st.u64 [%R2],%R0; st.u64 [%R1],%R2;";
    let kept = run(&case(allocate, 1).with_text(text)).unwrap().data;
    assert!(kept[..TEAMS as usize].is_sorted_by(|a, b| a < b));

    let freeing = case(&format!("{allocate} call free,(%R2);"), 1).with_text(text);
    assert_eq!(
        run(&freeing).unwrap().data[..TEAMS as usize],
        [kept[0]; TEAMS as usize]
    );
    assert_eq!(shared_batches(&freeing), TEAMS as usize - 1);
}

#[test]
fn a_variable_of_the_image_passes_from_team_to_team() {
    let body = "atom.global.add.u64 %R2,[tickets],2; st.u64 [%R1],%R2;";
    let data = run(&case(body, 1).with_text(".global .u64 tickets = 0;"))
        .unwrap()
        .data;
    assert_eq!(
        data[..TEAMS as usize],
        Vec::from_iter((0..TEAMS).map(|team| 2 * team))
    );
}

#[test]
fn memory_that_a_team_has_not_set_holds_the_same_on_any_thread() {
    let body = ".local .u64 %own; ld.local.u64 %R2,[%own]; ld.shared.u64 %R3,[common]; add.u64 %R2,%R2,%R3;
        st.u64 [%R1],%R2; st.local.u64 [%own],%R1; st.shared.u64 [common],%R0;";
    let case = case(body, 1).with_text(".shared .u64 common;");
    assert_eq!(
        run(&case).unwrap().data[1..TEAMS as usize],
        [0; TEAMS as usize - 1]
    );
}

#[test]
fn what_lanes_have_stored_in_a_local_array_is_zeroed_for_the_next_batch() {
    let body = ".local .u64 %own[32]; mov.u32 %r1,%laneid; cvta.local.u64 %R2,%own; mad.wide.u32 %R2,%r1,8,%R2;
        ld.u64 %R3,[%R2]; st.u64 [%R1],%R3; st.u64 [%R2],%R2;";
    assert_eq!(
        run(&case(body, 32)).unwrap().data[1..TEAMS as usize],
        [0; TEAMS as usize - 1]
    );
}

#[test]
fn the_fault_is_that_of_the_first_team_to_have_one() {
    let body =
        "setp.eq.u32 %p0,%r0,26; @%p0 trap; setp.eq.u32 %p0,%r0,25; @%p0 st.u64 [%data+65536],0;";
    let fault = run(&case(body, 1)).unwrap_err().to_string();
    assert!(fault.contains("8 bytes"), "{fault}");
}

#[test]
fn lines_that_all_teams_read_count_once_if_the_launch_fits_the_cache() {
    // More teams than the cache has epochs, and a last line that is only partly allocated.
    let body = "ld.u64 %R2,[%data+40000]; ld.u64 %R2,[%data+65536]; st.u64 [%R1],%R2;";
    let case = case(body, 1)
        .with_geometry(Model::OpenAcc, [400, 1, 1])
        .with_data(0..=WORDS);
    let bytes = |cache| {
        let work = run(&KernelCase {
            cache,
            ..case.clone()
        })
        .unwrap()
        .work;
        [work.bytes_read, work.bytes_written]
    };
    assert_eq!(bytes(64 + 8 + 3200), [64 + 8, 3200]);
    assert_eq!(bytes(3200), [400 * (64 + 8), 400 * 64]);
}

/// Each team adds its number to its own 1,000 words, which neither start nor end with a line.
const OWN_ROW: &str = "mad.wide.u32 %R1,%r0,8000,%data; mov.u32 %r1,%laneid; mov.u32 %r2,%ntid.x;
    next: mad.wide.u32 %R2,%r1,8,%R1; ld.u64 %R3,[%R2+8]; add.u64 %R3,%R3,%R0; st.u64 [%R2+8],%R3;
    add.u32 %r1,%r1,%r2; setp.lt.u32 %p0,%r1,1000; @%p0 bra next;";

#[test]
fn teams_whose_rows_meet_inside_lines_share_the_threads() {
    for lanes in [1, 32] {
        let case = case(OWN_ROW, lanes).with_data(0..=1000 * TEAMS);
        let expected = Vec::from_iter((0..1000 * TEAMS).map(|word| word + 1 + word / 1000));
        assert_eq!(run(&case).unwrap().data[1..], expected);
        assert_eq!(shared_batches(&case), TEAMS as usize - 1);
    }
}

/// In GCC's OpenMP the thread with a team's first elements is the last to start.
#[test]
fn teams_that_reach_the_start_of_their_rows_late_share_the_threads() {
    let body = format!(
        "mad.wide.u32 %R1,%r0,8000,%data; ld.u64 %R3,[%R1+800]; st.u64 [%R1+800],%R3; {OWN_ROW}"
    );
    let case = case(&body, 1).with_data(0..=1000 * TEAMS);
    let expected = Vec::from_iter((0..1000 * TEAMS).map(|word| word + 1 + word / 1000));
    assert_eq!(run(&case).unwrap().data[1..], expected);
    assert_eq!(shared_batches(&case), TEAMS as usize - 1);
}

#[test]
fn a_team_sees_the_end_of_the_row_before_its_own() {
    let body = format!("mad.wide.u32 %R1,%r0,8000,%data; ld.u64 %R0,[%R1]; {OWN_ROW}");
    for lanes in [1, 32] {
        let data = run(&case(&body, lanes).with_data(0..=1000 * TEAMS))
            .unwrap()
            .data;
        assert_eq!(
            data.last(),
            Some(&(0..=TEAMS).map(|team| 1000 * team).sum())
        );
    }
}

#[test]
fn a_team_does_not_see_the_start_of_the_row_after_its_own() {
    let body = format!("{OWN_ROW} ld.u64 %R3,[%R1+8008]; st.u64 [%R1+4000],%R3;");
    for lanes in [1, 32] {
        let data = run(&case(&body, lanes).with_data(0..=1000 * TEAMS + 1))
            .unwrap()
            .data;
        let seen = Vec::from_iter((0..TEAMS as usize).map(|team| data[1000 * team + 500]));
        assert_eq!(
            seen,
            Vec::from_iter((1..=TEAMS).map(|team| 1000 * team + 1))
        );
    }
}

#[test]
fn an_undone_wave_puts_back_rows_that_span_many_chunks() {
    // Each team adds the last word of the row before its own to every line of its 200,000 bytes.
    const ROW: u64 = 25_000;
    let body = "mad.wide.u32 %R1,%r0,200000,%data; ld.u64 %R0,[%R1]; mov.u32 %r1,3125;
        next: add.u64 %R1,%R1,64; ld.u64 %R3,[%R1]; add.u64 %R3,%R3,%R0; st.u64 [%R1],%R3;
        sub.u32 %r1,%r1,1; setp.ne.u32 %p0,%r1,0; @%p0 bra next;";
    let case = (case(body, 1).with_data(0..=8 * ROW)).with_geometry(Model::OpenAcc, [8, 1, 1]);
    let result = run(&case).unwrap();
    assert_eq!(
        result.data.last(),
        Some(&(0..=8).map(|team| ROW * team).sum())
    );
    // The last line has one word.
    assert_eq!(result.work.bytes_written, 8 * 8 * ROW - 56);
}

/// The profile of a launch, and how many of its batches have run in waves that were kept.
fn profile_with_jobs(case: &KernelCase, jobs: usize) -> (KernelProfile, usize) {
    let case = KernelCase {
        jobs,
        ..case.clone()
    };
    let mut loaded = case.load(Engine::EagerJit).unwrap();
    let mut sampler = loaded.image.sampler(0, case.geometry);
    let (work, _) = loaded.launch(&mut sampler).unwrap();
    let profile = (loaded.image).profile(0, case.geometry, &sampler, &work, &loaded.memory);
    (
        KernelProfile::clone(&profile.unwrap()),
        loaded.image.workers.shared_batches,
    )
}

#[test]
fn sampled_teams_share_the_threads_and_give_the_same_profile() {
    // A team's loop takes `%r1` trips, and an atomic operation on its own line follows.
    let looping = |trips: &str, teams| {
        let body = format!(
            "{trips} mad.wide.u32 %R1,%r0,64,%data; next: ld.u64 %R2,[%R1]; sub.u32 %r1,%r1,1; setp.gt.s32 %p0,%r1,0;
            @%p0 bra next; atom.add.u64 %R2,[%R1],1;"
        );
        case(&body, 1).with_geometry(Model::OpenAcc, [teams, 1, 1])
    };
    let even = looping("mov.u32 %r1,10;", TEAMS as u32);
    assert!(profile_with_jobs(&even, 2).1 >= TEAMS as usize - 2);

    // Unusual teams join the sample, and teams that are cut have a tail that depends on the team before.
    let growing = looping(
        "mul.lo.u32 %r1,%r0,%r0; mul.lo.u32 %r1,%r1,8;",
        TEAMS as u32,
    );
    let cut = looping("mad.lo.u32 %r1,%r0,1500,30000;", 16);
    for case in [even, growing, cut] {
        let (reference, _) = profile_with_jobs(&case, 1);
        for jobs in [2, 3, 8] {
            assert_eq!(profile_with_jobs(&case, jobs).0, reference, "{jobs} jobs");
        }
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    /// Each access is to a word that depends on the team, so some are shared and some only meet in a line.
    #[test]
    fn any_accesses_of_teams_keep_their_order(
        accesses in prop::collection::vec((0..3_usize, select(&[0, 4, 8, 24, 72, 1000][..]), 0..40_u64), 1..5),
    ) {
        let statement = |&(kind, stride, word): &(usize, u32, u64)| {
            let access = ["ld.u32 %r1,[%R1];", "st.u32 [%R1],%r2;", "atom.add.u32 %r1,[%R1],%r2;"][kind];
            format!("mad.wide.u32 %R1,%r0,{stride},%data; add.u64 %R1,%R1,{}; {access} mad.lo.u32 %r2,%r2,3,%r1;", 4 * word)
        };
        let body = String::from_iter(accesses.iter().map(statement));
        let last = "mad.wide.u32 %R1,%r0,64,%data; st.u32 [%R1+49152],%r2;";
        run(&case(&format!("add.u32 %r2,%r0,1; {body} {last}"), 1)).unwrap();
    }
}
