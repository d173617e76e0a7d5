//! Tests that launches leave the same memory and counts whether their teams run or are replayed.

use micsim_sim_core::{Engine, Model, Work};
use proptest::prelude::*;
use proptest::sample::select;

use super::generators::computation;
use super::{KernelCase, RecordingProbe, seeded};
use crate::hash::mix;

const LAUNCHES: u64 = 20;
const WORDS: u64 = 64;

const DECLARATIONS: &str = ".shared .align 8 .b8 common[32]; .global .align 8 .b8 kept[32];
    .extern .func (.param .u64 %block) malloc (.param .u64 %size); .extern .func free (.param .u64 %block);
    .func (.param .u64 %out) twice (.param .u32 %in) {
        .reg .u32 %a; .reg .u64 %b; ld.param.u32 %a,[%in]; mul.wide.u32 %b,%a,2; st.param.u64 [%out],%b; ret; }";

/// Three teams of two threads. Each thread has the address of its word in `%R14`, and a block in `%R13`.
fn case(body: &str) -> KernelCase {
    let body = format!(
        "mov.u32 %r14,%ctaid.x; mov.u32 %r13,%tid.y; mad.lo.u32 %r14,%r14,2,%r13; mad.wide.u32 %R14,%r14,8,%data;
        mov.u64 %R13,32; call (%R13),malloc,(%R13); ld.u64 %R0,[%R14+64]; ld.u32 %r0,[%data+128];
        {body}
        call free,(%R13); xor.b64 %R0,%R0,%R1; mad.wide.u32 %R0,%r0,3,%R0; mad.wide.u32 %R0,%r1,5,%R0; st.u64 [%R14],%R0;"
    );
    KernelCase::new(&body)
        .with_text(DECLARATIONS)
        .with_geometry(Model::OpenMp, [3, 2, 32])
        .with_data(0..WORDS)
}

/// The work or the fault of each launch, and the data after it.
type Outcomes = Vec<(Result<Work, String>, Vec<u8>)>;

/// Launches a case again and again. Before each launch the host changes the words from 8 on, and the word
/// 16 only late. Also returns how many teams were replayed.
fn launch_often(case: &KernelCase, engine: Engine) -> (Outcomes, u64) {
    let mut loaded = case.load(engine).unwrap();
    let mut outcomes = Vec::new();
    for launch in 0..LAUNCHES {
        let data = loaded.memory.bytes(loaded.data, 8 * WORDS).unwrap();
        let words: &mut [u64] = bytemuck::cast_slice_mut(data);
        (8..16).for_each(|index| words[index] = mix(launch, index as u64));
        words[16] = launch / 15;
        let work = loaded.launch(&mut RecordingProbe::default());
        let data = loaded
            .memory
            .bytes(loaded.data, 8 * WORDS)
            .unwrap()
            .to_vec();
        outcomes.push((
            work.map(|(work, _)| work)
                .map_err(|fault| fault.to_string()),
            data,
        ));
    }
    (outcomes, loaded.image.replays.replayed_teams())
}

/// Returns how many teams were replayed.
fn agree(case: &KernelCase) -> u64 {
    let (reference, replayed) = launch_often(case, Engine::Interpreter);
    assert_eq!(replayed, 0);
    let (outcomes, replayed) = launch_often(case, Engine::EagerJit);
    assert!(
        outcomes == reference,
        "replays differ on {}",
        case.objects[0]
    );
    replayed
}

#[test]
fn data_passes_through_calls_the_heap_and_shared_memory_in_a_script() {
    let body =
        "cvt.u32.u64 %r1,%R0; call (%R1),twice,(%r1); st.u64 [%R13+8],%R1; ld.u64 %R0,[%R13+8];
        st.shared.u64 [common],%R0; bar.sync 0; ld.shared.u64 %R1,[common]; add.u64 %R1,%R1,%R1;";
    // The first team always runs, and the first launch records the others.
    assert_eq!(agree(&case(body)), 2 * (LAUNCHES - 1));
}

#[test]
fn a_team_that_takes_another_way_runs_as_if_it_had_no_script() {
    let body = "atom.add.u64 %R1,[%data+256],1; setp.ne.u32 %p0,%r0,0; @%p0 add.u64 %R1,%R1,%R0;";
    let replayed = agree(&case(body));
    assert!(
        (2 * 14..2 * (LAUNCHES - 1)).contains(&replayed),
        "{replayed}"
    );
}

#[test]
fn a_fault_in_a_replayed_team_is_reported() {
    let body = "mul.lo.u32 %r1,%r0,%r14; mad.wide.u32 %R1,%r1,160,%data; ld.u64 %R1,[%R1];";
    let (outcomes, replayed) = launch_often(&case(body), Engine::EagerJit);
    assert!(replayed > 0 && outcomes[14].0.is_ok() && outcomes[15].0.is_err());
    agree(&case(body));
}

#[test]
fn a_cache_that_a_team_outgrows_counts_the_same_bytes() {
    let body = "bar.sync 0; ld.u64 %R1,[%data+128]; bar.sync 0; ld.u64 %R1,[%R14+64];";
    assert_eq!(
        agree(&KernelCase {
            cache: 64,
            ..case(body)
        }),
        0
    );
}

/// A load or a store of some size, in any kind of memory.
fn access() -> impl Strategy<Value = String> {
    let types = select(
        &[
            ("s8", "r", 1),
            ("u16", "r", 2),
            ("s32", "R", 4),
            ("u32", "r", 4),
            ("u64", "R", 8),
            ("u64", "R", 8),
        ][..],
    );
    let places = select(&["common", "kept", "%R13", "%R14", "%data"][..]);
    (types, places, 0..2, 0..2, any::<bool>()).prop_map(
        |((ty, letter, size), place, index, register, stores)| {
            let at = format!("[%R7+{}]", size * index);
            let access = match stores {
                true => format!("st.{ty} {at},%{letter}{register};"),
                false => format!("ld.{ty} %{letter}{register},{at};"),
            };
            format!("mov.u64 %R7,{place}; {access}")
        },
    )
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn any_short_team_is_replayed_as_it_would_run(
        statements in prop::collection::vec(
            prop_oneof![
                6 => access(),
                3 => computation(),
                1 => Just("bar.sync 0;".to_owned()),
                1 => Just("call (%R1),twice,(%r1);".to_owned()),
                1 => computation().prop_map(|text| format!("setp.eq.u32 %p0,%r0,0; @%p0 {text}")),
            ],
            1..12,
        ),
    ) {
        agree(&case(&statements.concat()));
    }
}
