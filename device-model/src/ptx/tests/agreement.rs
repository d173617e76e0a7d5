//! Property tests that the engines agree on generated programs: in memory, counts, faults, and what
//! a probe hears.

use micsim_sim_core::{Engine, Model, Work};
use proptest::prelude::*;
use proptest::sample::select;

use super::clang::{clang_case, pointing_to_data};
use super::generators::{
    LONG_LOOP, WORDS, bits_of_linear_value, counted_loop, linear_value, local_accesses, numbered,
    private_statements, reduction, serial_and_vector_statements, shifted_copy, simple_statement,
    statements, statements_with_barriers, whole_function,
};
use super::{EVERYTHING, HOST_DATA, KernelCase, call, seeded};
use crate::hash::mix;
use crate::ptx::probe::Subscription;

/// How a generated program runs on the lanes of a warp.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Lanes {
    /// OpenACC, where each lane is a thread.
    Independent,
    /// OpenMP without a `simd` region.
    Uniform,
    /// OpenMP inside a `simd` region.
    Lockstep,
}

/// No probe, the checker's, and those that change how code is compiled.
fn subscription() -> impl Strategy<Value = Subscription> {
    let with_ranges = Subscription {
        program_order: false,
        ..EVERYTHING
    };
    let none = Subscription::default();
    select(vec![
        none,
        none,
        HOST_DATA,
        HOST_DATA,
        with_ranges,
        EVERYTHING,
    ])
}

/// A kernel that calls a generated `main`, which may call a generated `helper`.
fn program_case(lanes: Lanes) -> impl Strategy<Value = KernelCase> {
    let only_in_helper = [
        "atom.exch.b32 %r2,[%data],0;".to_owned(),
        "@%p2 ret;".into(),
    ];
    let only_in_main = [
        call("helper"),
        "mov.u64 %R7,helper; call %R7,(%data);".into(),
        "shfl.sync.bfly.b32 %r0,%r1,1,31,-1;".into(),
        "{ .reg .u32 %a, %b; mov.b64 {%a,%b},%F0; shfl.down.b32 %a,%a,2,31; shfl.down.b32 %b,%b,2,31;
        mov.b64 %R1,{%a,%b}; shfl.down.b32 %r0,%r0,2,31; }"
            .into(),
        "bar.warp.sync -1;".into(),
        "bar.sync 0;".into(),
    ];
    let shapes = select(&[[1, 1, 1], [2, 1, 3], [1, 2, 32]][..]);
    let parts = (
        statements(2, simple_statement(&only_in_main)),
        statements(1, simple_statement(&only_in_helper)),
        shapes,
        subscription(),
        any::<bool>(),
        any::<u64>(),
    );
    parts.prop_map(move |(mut main, helper, shape, subscription, in_library, seed)| {
        let mut model = Model::OpenAcc;
        if lanes != Lanes::Independent {
            model = Model::OpenMp;
            let enter_simd = "mov.u32 %r7,%tid.y; mad.wide.u32 %R7,%r7,4,__nvptx_uni; st.shared.u32 [%R7],-1;";
            main = format!("{enter_simd} {main}");
        }
        let mut main = whole_function(".func main", &main);
        let mut helper = whole_function(".visible .func helper", &helper);
        if lanes == Lanes::Uniform {
            main = main.replace("%laneid", "%tid.y");
            helper = helper.replace("%laneid", "%tid.y");
        }
        let case = KernelCase::new(&call("main")).with_text(".file 1 \"user.c\"\n.shared .u32 __nvptx_uni[32];");
        let case = if in_library { case.with_library(&helper) } else { case.with_text(&helper) };
        let data = (0..WORDS + 96).map(|index| mix(seed, index));
        KernelCase {
            subscription,
            cache: 4096,
            ..case.with_text(&main).with_geometry(model, shape).with_data(data)
        }
    })
}

/// A loop alone, which is cheap to compile and has the whole quantum.
fn loop_case() -> impl Strategy<Value = KernelCase> {
    let models = select(&[Model::OpenMp, Model::OpenAcc][..]);
    (numbered(counted_loop()), models, subscription()).prop_map(|(body, model, subscription)| {
        let body = format!(
            ".file 1 \"user.c\"\n.local .align 8 .b8 %own[48]; cvta.local.u64 %R15,%own; {body}
            st.v2.u64 [%data],{{%R8,%R0}}; st.v2.u32 [%data+16],{{%r8,%r0}};"
        );
        KernelCase {
            subscription,
            cache: 4096,
            ..KernelCase::new(&body)
                .with_geometry(model, [1, 1, 1])
                .with_data(0..WORDS)
        }
    })
}

/// One kernel whose threads share nothing: as the lanes of a warp, and as teams of one lane. It
/// repeats a `body`, and counts its `trips` down in `%r14`.
fn warp_and_teams(
    body: impl Strategy<Value = String>,
    trips: u32,
) -> impl Strategy<Value = [KernelCase; 2]> {
    let parts = (body, 8..=32_u32, any::<u64>());
    parts.prop_map(move |(body, threads, seed)| {
        // The second trip finds its registers as the first has left them, in other forms.
        let body = format!(
            "st.v2.u64 [%R15],{{0,0}}; st.u64 [%R15+16],0; mov.u32 %r14,{trips};
            again: {body} sub.u32 %r14,%r14,1; setp.ne.u32 %p6,%r14,0; @%p6 bra again;"
        );
        let main = whole_function(".func main", &body);
        [("%laneid", [1, 1, threads]), ("%ctaid.x", [threads, 1, 1])].map(|(number, shape)| {
            KernelCase::new(&call("main"))
                .with_text(".file 1 \"user.c\"\n")
                .with_text(&main.replace("%laneid", number))
                .with_geometry(Model::OpenAcc, shape)
                .with_data((0..WORDS + 96).map(|index| mix(seed, index)))
        })
    })
}

/// A loop around a reduction, which a whole warp makes or a part of one.
fn reduction_case() -> impl Strategy<Value = KernelCase> {
    let parts = (
        reduction(),
        linear_value(),
        select(&[32, 32, 32, 20][..]),
        any::<u64>(),
    );
    parts.prop_map(|(reduction, before, lanes, seed)| {
        let body = format!(
            "mov.u32 %r14,70; again: ld.u64 %R0,[%R14]; ld.u32 %r0,[%R14+8]; {before} mad.lo.u32 %r2,%r0,3,%r14;
            cvt.rn.f64.s32 %F0,%r2; cvt.rn.f32.s32 %f0,%r2; bra first; first: {reduction}
            sub.u32 %r14,%r14,1; setp.ne.u32 %p6,%r14,0; @%p6 bra again;"
        );
        KernelCase::new(&call("main"))
            .with_text(".file 1 \"user.c\"\n")
            .with_text(&whole_function(".func main", &body))
            .with_geometry(Model::OpenAcc, [1, 1, lanes])
            .with_data((0..WORDS + 96).map(|index| mix(seed, index)))
    })
}

/// A loop with serial code. Of the registers that its statements use freely, only lane 0's reach the data.
fn serial_code_case() -> impl Strategy<Value = KernelCase> {
    (serial_and_vector_statements(), any::<u64>()).prop_map(|(statements, seed)| {
        let body = format!(
            "mov.u32 %r13,%tid.x; setp.ne.u32 %p4,%r13,0; mov.u32 %r14,{LONG_LOOP};
            again: {statements} sub.u32 %r14,%r14,1; setp.ne.u32 %p6,%r14,0; @%p6 bra again;
            st.u32 [%R14],%r3; @%p4 bra end;"
        );
        let main = whole_function(".func main", &body).replace("ret; }", "end: ret; }");
        KernelCase::new(&call("main"))
            .with_text(".file 1 \"user.c\"\n")
            .with_text(&main)
            .with_geometry(Model::OpenAcc, [1, 1, 32])
            .with_data((0..WORDS + 96).map(|index| mix(seed, index)))
    })
}

/// A loop with barriers, for a team of Clang's. Its second warp may leave early, and its accesses may leave the data.
fn barriers_case() -> impl Strategy<Value = KernelCase> {
    let parts = (
        statements_with_barriers(),
        select(&[64, 96, 116][..]),
        select(&[0, 0, 20][..]),
        select(&[WORDS, WORDS, WORDS, WORDS / 2][..]),
    );
    parts.prop_map(|(statements, lanes, early, words): (_, u32, _, _)| {
        let body = format!(
            ".file 1 \"user.c\"\n.local .align 8 .b8 %own[8]; cvta.local.u64 %R15,%own; mov.u32 %r13,%tid.x;
            shr.u32 %r11,%r13,5; setp.eq.u32 %p3,%r11,1; setp.lt.u32 %p0,%r11,1; selp.u32 %r10,{early},0,%p3;
            mov.u32 %r12,{all}; mov.u32 %r14,0;
            again: add.u32 %r14,%r14,1; {statements} add.u32 %r7,%r14,%r10; setp.lt.u32 %p6,%r7,55; @%p6 bra again;
            mad.wide.u32 %R7,%r13,8,%data; st.u32 [%R7+16],%r3;",
            all = if early == 0 { lanes.next_multiple_of(32) } else { 0 },
        );
        KernelCase {
            cache: 4096,
            ..pointing_to_data(clang_case(&body, lanes, 0).with_data(0..words))
        }
    })
}

/// Runs a case on all engines. A fault is an outcome like any other, unless it says that the
/// generated PTX is not supported.
fn agree(case: &KernelCase) -> Result<(), TestCaseError> {
    match case.run() {
        Err(fault) if fault.to_string().contains("PTX") => {
            Err(TestCaseError::fail(fault.to_string()))
        }
        _ => Ok(()),
    }
}

fn agree_together_and_apart([warp, teams]: &[KernelCase; 2]) -> Result<(), TestCaseError> {
    let together = warp.run().unwrap();
    let apart = teams.run_on(Engine::Interpreter).unwrap();
    prop_assert!(together.data == apart.data, "{}", warp.objects[0]);
    let counts = |work: Work| (work.instructions, work.flops_f32, work.flops_f64);
    prop_assert_eq!(counts(together.work), counts(apart.work));
    Ok(())
}

proptest! {
    #![proptest_config(seeded(50))]

    #[test]
    fn the_engines_agree_on_independent_lanes(case in program_case(Lanes::Independent)) {
        agree(&case)?;
    }

    #[test]
    fn the_engines_agree_on_uniform_threads(case in program_case(Lanes::Uniform)) {
        agree(&case)?;
    }

    #[test]
    fn the_engines_agree_on_serial_code(case in serial_code_case()) {
        agree(&case)?;
    }

    #[test]
    fn the_engines_agree_on_stores_near_loads([warp, _] in warp_and_teams(shifted_copy(), LONG_LOOP)) {
        agree(&warp)?;
    }

    #[test]
    fn the_engines_agree_on_the_turns_between_barriers(case in barriers_case()) {
        agree(&case)?;
    }

    #[test]
    fn the_engines_agree_on_lanes_in_lockstep(case in program_case(Lanes::Lockstep)) {
        agree(&case)?;
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn the_engines_agree_on_reductions(case in reduction_case()) {
        agree(&case)?;
    }

    #[test]
    fn the_engines_agree_on_lanes_together_and_apart(cases in warp_and_teams(private_statements(), 6)) {
        agree_together_and_apart(&cases)?;
    }

    #[test]
    fn the_engines_agree_on_the_bits_of_linear_values(cases in warp_and_teams(bits_of_linear_value(), LONG_LOOP)) {
        agree_together_and_apart(&cases)?;
    }

    #[test]
    fn the_engines_agree_on_arrays_in_local_memory(cases in warp_and_teams(local_accesses(), LONG_LOOP)) {
        agree_together_and_apart(&cases)?;
    }

    #[test]
    fn the_engines_agree_on_counted_loops(case in loop_case()) {
        agree(&case)?;
    }
}
