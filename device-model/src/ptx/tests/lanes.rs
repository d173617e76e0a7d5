//! Tests of lanes and warps that run together: lockstep, shuffles, votes, barriers and locks.

use micsim_sim_core::Model;

use super::{HOST_DATA, KernelCase, call, function};

/// Puts the lane's number in `%r0`, and the address of its word of the data in `%R0`.
const OWN_WORD: &str = "mov.u32 %r0,%laneid; mad.wide.u32 %R0,%r0,8,%data;";

/// An OpenMP thread that calls a function with a `simd` region, on the words 0 to 32.
fn simd(body: &str) -> KernelCase {
    let case = KernelCase::new(&call("region")).with_text(&function(".func region", body));
    case.with_text(".shared .u32 __nvptx_uni[32];")
        .with_geometry(Model::OpenMp, [1, 1, 32])
        .with_data(0..33)
}

#[test]
fn lanes_in_step_all_load_before_any_stores() {
    let shifted = simd(&format!("{OWN_WORD} ld.u64 %R1,[%R0]; st.u64 [%R0+8],%R1;"))
        .run()
        .unwrap();
    assert_eq!(
        shifted.data,
        (0..33_u64)
            .map(|index| index.saturating_sub(1))
            .collect::<Vec<_>>()
    );
    // The lanes use up their quanta at different times, and still add once.
    let body = format!(
        "{OWN_WORD} mul.lo.u32 %r0,%r0,50; idle: add.u32 %r1,%r1,1; setp.lt.u32 %p0,%r1,%r0; @%p0 bra idle;
        ld.u64 %R1,[%data]; add.u64 %R1,%R1,1; st.u64 [%data],%R1;"
    );
    assert_eq!(simd(&body).run().unwrap().data[0], 1);
}

#[test]
fn serial_code_beside_a_simd_region_counts_its_flops_once() {
    let body = format!(
        "add.f32 %f0,%f0,%f0; bra on; on: {OWN_WORD} add.f64 %F0,%F0,%F0; bar.warp.sync -1; add.f32 %f0,%f0,%f0;"
    );
    let work = simd(&body).run().unwrap().work;
    assert_eq!(
        (
            work.flops_f32,
            work.flops_f64,
            work.issues,
            work.instructions
        ),
        (2, 32, 4 + 9, 4 + 32 * 9)
    );
}

#[test]
fn a_call_is_made_once_outside_a_simd_region_and_by_each_lane_inside() {
    let counter =
        ".func (.param .u64 %old) count (.param .u64 %at) { atom.add.u64 %old,[%at+256],1; }";
    let body = format!("{OWN_WORD} call (%R1),count,(%data); st.u64 [%R0],%R1;");
    let outside = simd(&body).with_text(counter).run().unwrap().data;
    assert_eq!((outside[0], outside[31], outside[32]), (32, 32, 33));
    let inside = simd(&format!("st.shared.u32 [__nvptx_uni],-1; {body}"))
        .with_text(counter)
        .run()
        .unwrap()
        .data;
    assert_eq!((inside[0], inside[31], inside[32]), (32, 63, 64));
}

#[test]
fn a_simd_function_can_call_another() {
    let double = format!("{OWN_WORD} ld.u64 %R1,[%R0]; add.u64 %R1,%R1,%R1; st.u64 [%R0],%R1;");
    let body = format!(
        "{OWN_WORD} {} ld.u64 %R1,[%R0]; add.u64 %R1,%R1,1; st.u64 [%R0],%R1;",
        call("double")
    );
    let data = simd(&body)
        .with_text(&function(".func double", &double))
        .run()
        .unwrap()
        .data;
    assert_eq!(
        data[..32],
        (0..32).map(|lane| 2 * lane + 1).collect::<Vec<_>>()
    );
}

/// `run` compares the engines. The two counters meet before lane 0, among the lanes, after them or not at all.
#[test]
fn two_counters_compare_alike_wherever_they_meet() {
    for (ty, name) in [("s32", "%r"), ("u32", "%r"), ("s64", "%R"), ("u64", "%R")] {
        let highest = u64::MAX >> if name == "%r" { 32 } else { 0 };
        let starts = [
            0,
            1,
            30,
            31,
            32,
            125,
            highest / 2 - 200,
            highest / 2 + 200,
            highest - 200,
            highest,
        ];
        // The function is compiled only after its first turn, so the pairs come three times.
        let pairs = starts.map(|a| starts.map(|b| [a, b]).concat()).concat();
        for order in ["lt", "le", "gt", "ge"] {
            for [first, second] in [[1, 0], [-4, 0], [1, 2], [3, 3]] {
                let body = format!(
                    "mov.u64 %R0,%data; mov.u32 %r0,%laneid; cvt.{ty}.u32 {name}3,%r0;
                    next: ld.{ty} {name}1,[%R0]; ld.{ty} {name}2,[%R0+8];
                    mad.lo.{ty} {name}1,{name}3,{first},{name}1; mad.lo.{ty} {name}2,{name}3,{second},{name}2;
                    setp.{order}.{ty} %p0,{name}1,{name}2; vote.sync.ballot.b32 %r1,%p0,-1; st.u32 [%R0],%r1;
                    add.u64 %R0,%R0,16; sub.u64 %R1,%R0,%data; setp.lt.u64 %p0,%R1,4800; @%p0 bra next;"
                );
                let data = simd(&body).with_data(pairs.repeat(3)).run().unwrap().data;
                if (order, first, second) == ("lt", 1, 0) {
                    assert_eq!(data[4], (1 << 30) - 1, "the lanes below 30, as {ty}");
                }
            }
        }
    }
}

#[test]
fn shuffles_and_votes_cross_lanes() {
    for (instruction, expected) in [
        ("shfl.sync.idx.b32 %r1,%r0,37,31,-1;", [5, 5]),
        ("shfl.sync.bfly.b32 %r1,%r0,3,31,-1;", [2, 29]),
        ("shfl.sync.down.b32 %r1,%r0,2,31,-1;", [3, 30]),
        ("shfl.up.b32 %r1,%r0,2,0;", [1, 28]),
        (
            "setp.lt.u32 %p0,%r0,3; vote.sync.ballot.b32 %r1,!%p0,-1;",
            [0xffff_fff8; 2],
        ),
    ] {
        let body = format!("{OWN_WORD} {instruction} st.u32 [%R0],%r1;");
        for case in [
            simd(&body),
            KernelCase::new(&body)
                .with_geometry(Model::OpenAcc, [1, 1, 32])
                .with_data(0..32),
        ] {
            let data = case.run().unwrap().data;
            assert_eq!([data[1], data[30]], expected, "{instruction}");
        }
    }
}

#[test]
fn a_run_of_shuffles_gives_what_each_would() {
    let whole = |to: &str, from: &str| {
        format!(
            "{{ .reg .u32 %a, %b; mov.b64 {{%a,%b}},{from}; shfl.down.b32 %a,%a,1,31; shfl.down.b32 %b,%b,1,31;
            mov.b64 {to},{{%a,%b}}; }}"
        )
    };
    let body = format!(
        "{OWN_WORD} mul.wide.u32 %R1,%r0,0x80000000; {} shfl.down.b32 %r0,%r0,1,31; {}
        cvt.u64.u32 %R3,%r0; add.u64 %R2,%R2,%R3; add.u64 %R2,%R2,%R1; st.u64 [%R0],%R2;",
        whole("%R2", "%R1"),
        whole("%R2", "%R2")
    );
    let report = KernelCase::new(&body)
        .with_geometry(Model::OpenAcc, [1, 1, 32])
        .with_data(0..32)
        .run()
        .unwrap();
    let expected = |lane: u64| ((lane + (lane + 2).min(31)) << 31) + (lane + 1).min(31);
    assert_eq!(report.data, (0..32).map(expected).collect::<Vec<_>>());
    assert_eq!(report.work.issues, 18);
}

#[test]
fn each_lane_has_its_own_local_memory_at_the_same_address() {
    let body = format!(
        ".local .u32 %own; {OWN_WORD} st.u32 [%own],%r0; cvta.local.u64 %R1,%own; mov.b64 {{%r1,%r2}},%R1;
        shfl.sync.idx.b32 %r1,%r1,0,31,-1; mov.b64 %R2,{{%r1,%r2}}; ld.u32 %r1,[%R2]; st.u32 [%R0],%r1;"
    );
    let data = KernelCase::new(&body)
        .with_geometry(Model::OpenAcc, [1, 1, 32])
        .with_data([0; 32])
        .run()
        .unwrap()
        .data;
    assert_eq!(data, (0..32).collect::<Vec<_>>());
}

#[test]
fn the_first_openacc_lane_waits_for_the_others_before_it_goes_on_alone() {
    let body = format!(
        "{{ .reg .u32 %x; mov.u32 %x,%tid.x; setp.ne.u32 %p0,%x,0; }} {OWN_WORD} st.u32 [%R0],%r0;
        @%p0 bra skip; ld.u64 %R1,[%data+248]; st.u64 [%data],%R1; skip:"
    );
    assert_eq!(
        KernelCase::new(&body)
            .with_geometry(Model::OpenAcc, [1, 1, 32])
            .with_data([0; 32])
            .run()
            .unwrap()
            .data[0],
        31
    );
}

#[test]
fn barriers_order_warps_and_reduce_their_votes() {
    let body =
        "mov.u32 %r0,%tid.y; setp.eq.u32 %p0,%r0,3; @%p0 st.u64 [%data],7; @%p0 bar.arrive 2,128; @%p0 exit;
        bar.sync 2,128; ld.u64 %R0,[%data]; st.u64 [%data+8],%R0;
        setp.eq.u32 %p0,%r0,1; bar.red.popc.u32 %r1,0,%p0; st.u32 [%data+16],%r1;
        bar.red.or.pred %p1,1,96,%p0; @%p1 st.u8 [%data+24],1;
        bar.red.and.pred %p1,1,96,%p0; @%p1 st.u8 [%data+32],1;";
    for model in [Model::OpenMp, Model::OpenAcc] {
        assert_eq!(
            KernelCase::new(body)
                .with_geometry(model, [1, 4, 32])
                .with_data([0; 5])
                .run()
                .unwrap()
                .data,
            [7, 7, 32, 1, 0]
        );
    }
}

#[test]
fn a_thread_that_spins_lets_the_others_run() {
    let body = "mov.u32 %r0,%tid.x; mov.u32 %r1,%tid.y; add.u32 %r0,%r0,%r1; setp.ne.u32 %p0,%r0,0;
        @%p0 st.u32 [%data],1; spin: ld.u32 %r0,[%data]; setp.eq.u32 %p0,%r0,0; @%p0 bra spin;
        lock: atom.cas.b32 %r0,[%data+8],0,1; setp.ne.u32 %p0,%r0,0; @%p0 bra lock;
        ld.u32 %r0,[%data+16]; hold: add.u32 %r2,%r2,1; setp.lt.u32 %p0,%r2,9000; @%p0 bra hold;
        add.u32 %r0,%r0,1; st.u32 [%data+16],%r0; st.u32 [%data+8],0;";
    assert_eq!(
        KernelCase::new(body)
            .with_geometry(Model::OpenMp, [2, 3, 32])
            .run()
            .unwrap()
            .data[2],
        6
    );
    assert_eq!(
        KernelCase::new(body)
            .with_geometry(Model::OpenAcc, [1, 1, 5])
            .run()
            .unwrap()
            .data[2],
        5
    );
}

#[test]
fn workers_read_a_broadcast_before_the_first_overwrites_it() {
    let body = "mov.u32 %r0,%tid.y; setp.eq.u32 %p0,%r0,0; mad.wide.u32 %R0,%r0,8,%data;
        @%p0 st.shared.u64 [broadcast],7; barrier.sync 0; ld.shared.u64 %R1,[broadcast]; st.u64 [%R0],%R1;
        bar.warp.sync -1; @%p0 st.shared.u64 [broadcast],9;";
    let case = KernelCase::new(body)
        .with_text(".shared .u64 broadcast;")
        .with_geometry(Model::OpenAcc, [1, 4, 32]);
    assert_eq!(case.run().unwrap().data[..4], [7; 4]);
}

#[test]
fn lanes_that_loop_over_rows_of_their_own_run_one_at_a_time() {
    // Each trip takes a ticket, and stores it in the lane's element. Returns lane 0's last two.
    let last_tickets = |lane_stride: usize, trip_stride: usize| {
        let body = format!(
            "mov.u32 %r0,%laneid; mad.wide.u32 %R0,%r0,{},%data; mov.u32 %r1,1000;
            next: atom.add.u64 %R1,[%data],1; st.u64 [%R0+8],%R1; ld.u64 %R1,[%R0+8]; add.u64 %R0,%R0,{};
            sub.u32 %r1,%r1,1; setp.ne.u32 %p0,%r1,0; @%p0 bra next;",
            8 * lane_stride,
            8 * trip_stride
        );
        let case = KernelCase::new(&body).with_geometry(Model::OpenAcc, [1, 1, 32]);
        let data = case.with_data([0; 32_001]).run().unwrap().data;
        [998, 999].map(|trip| data[1 + trip * trip_stride])
    };
    let [before, last] = last_tickets(1000, 1);
    assert_eq!(last - before, 1);
    let [before, last] = last_tickets(1, 32);
    assert_eq!(last - before, 32);
}

#[test]
fn later_teams_run_their_own_rows_one_at_a_time_sooner_than_the_first() {
    // Each trip stores a ticket in the lane's row. Lane 0's are 32 apart while the lanes run together.
    let body = "mov.u32 %r0,%laneid; mov.u32 %r2,%ctaid.x; mad.lo.u32 %r0,%r2,32,%r0; mad.wide.u32 %R0,%r0,4000,%data;
        next: atom.add.u64 %R1,[%data],1; st.u64 [%R0+8],%R1; ld.u64 %R1,[%R0+8]; add.u64 %R0,%R0,8;
        add.u32 %r1,%r1,1; setp.ne.u32 %p0,%r1,500; @%p0 bra next;";
    let case = KernelCase::new(body).with_geometry(Model::OpenAcc, [2, 1, 32]);
    let data = case.with_data(vec![0; 32_001]).run().unwrap().data;
    let trips_together = |team: usize| {
        let tickets = data[1 + 16_000 * team..][..500].windows(2);
        tickets.take_while(|pair| pair[1] - pair[0] == 32).count()
    };
    // A trip has 7 instructions, and the first look comes after 2,048 or 64.
    assert!((290..295).contains(&trips_together(0)));
    assert!(trips_together(1) < 12);
}

/// Returns twice the word `asked`, plus the warp's number, after an addition of floats unless the word is 0.
const QUERY: &str = ".global .u64 asked = 0;
    .func (.param .u64 %answer) ask { .reg .u64 %word, %warp; .reg .u32 %y; .reg .f32 %f; .reg .pred %is_zero;
    ld.global.u64 %word,[asked]; mov.u32 %y,%tid.y; cvt.u64.u32 %warp,%y; setp.eq.u64 %is_zero,%word,0;
    @%is_zero bra done; mov.f32 %f,1.0; add.f32 %f,%f,%f; shl.b64 %word,%word,1;
    done: add.u64 %answer,%word,%warp; }";

#[test]
fn an_inlined_query_gives_the_result_and_the_counts_of_its_call() {
    // The second `simd` region has another busiest lane than the first, and a query between them.
    let region = |trips: &str| {
        format!(
            "{{ mov.u32 %r0,%laneid; {trips} mov.u32 %r1,0; again: add.u32 %r1,%r1,1; setp.lt.u32 %p0,%r1,%r0;
            @%p0 bra again; bar.warp.sync -1; }}"
        )
    };
    let body = format!(
        "call (%R1),ask; st.global.u64 [asked],21; call (%R2),ask; {} call (%R3),ask; {}
        mov.u32 %r2,%tid.y; mad.wide.u32 %R0,%r2,24,%data; st.u64 [%R0],%R1; st.u64 [%R0+8],%R2; st.u64 [%R0+16],%R3;",
        region(""),
        region("sub.u32 %r0,31,%r0;").replace("again", "once_more"),
    );
    let case = (simd(&body).with_text(QUERY)).with_geometry(Model::OpenMp, [1, 1, 32]);
    let [inlined, called] = [case.clone(), case.observed(HOST_DATA)].map(|it| it.run().unwrap());
    assert_eq!(inlined.data[..3], [0, 42, 42]);
    assert_eq!(inlined.work.flops_f32, 2);
    assert_eq!((inlined.data, inlined.work), (called.data, called.work));
}

#[test]
fn lanes_that_return_from_a_call_wait_for_those_that_have_skipped_it() {
    // One lane sits out each trip. Of the others the odd ones make a call, and then all take a ticket.
    let body = format!(
        "{OWN_WORD} and.b32 %r2,%r0,1; setp.eq.u32 %p1,%r2,0; next: setp.eq.u32 %p2,%r0,%r1; @%p2 bra out;
        @%p1 bra join; {} add.u32 %r3,%r3,1; join: atom.add.u64 %R1,[%data+256],1; st.u64 [%R0],%R1;
        out: add.u32 %r1,%r1,1; setp.ne.u32 %p0,%r1,50; @%p0 bra next;",
        call("nothing")
    );
    let case = KernelCase::new(&body).with_text(&function(".func nothing", ""));
    let case = case.with_geometry(Model::OpenAcc, [1, 1, 32]);
    let data = case.with_data([0; 33]).run().unwrap().data;
    assert_eq!(data, Vec::from_iter(48 * 32..=49 * 32));
}
