//! The PTX that only Clang emits, and the conventions of its kernels.

use micsim_sim_core::{Engine, Model};

use super::KernelCase;
use super::instructions::check;

/// Stores `%r1` in the word of the running lane. The first word of the data is the argument block.
const STORE_BY_LANE: &str = "mov.u32 %r15,%tid.x; mad.wide.u32 %R15,%r15,8,%data; \
    st.u32 [%R15+8],%r1;";

/// A kernel of Clang's for one team of `lanes` threads. Its parameter is the first word of the data,
/// which points to the data.
pub(super) fn clang_case(body: &str, lanes: u32, words: usize) -> KernelCase {
    KernelCase::new(body)
        .with_text(".entry __omp_offloading_main_l1() { ret; }\n")
        .with_geometry(Model::OpenMp, [1, 1, lanes])
        .with_data(vec![0; 1 + words])
}

/// Puts the address of the data into its first word.
pub(super) fn pointing_to_data(mut case: KernelCase) -> KernelCase {
    case.data[0] = case.load(Engine::Interpreter).unwrap().data.word();
    case
}

/// The words that the kernel has left after its argument.
fn results(case: KernelCase) -> Vec<u64> {
    pointing_to_data(case).run().unwrap().data[1..].to_vec()
}

/// What each of 32 lanes has in `%r1` after `body`. `%r0` is the lane's number.
fn by_lane(body: &str) -> Vec<u64> {
    let body = format!("mov.u32 %r0,%laneid; {body} {STORE_BY_LANE}");
    results(clang_case(&body, 32, 32))
}

fn for_each_lane(value: impl Fn(u64) -> u64) -> Vec<u64> {
    (0..32).map(value).collect()
}

#[test]
fn bit_fields_and_narrow_conversions() {
    check(&[
        ("bfe.u32 rrrr 0xabcd1234 12 8", 0xd1),
        ("bfe.u32 rrrr 0xabcd1234 28 8", 0xa),
        ("bfe.u32 rrrr 0xabcd1234 4 0", 0),
        ("bfe.s32 rrrr 0xabcd1234 12 8", 0xffff_ffd1),
        ("bfe.s32 rrrr 0xabcd1234 4 8", 0x23),
        ("bfe.u64 RRrr -1 8 64", u64::MAX >> 8),
        ("bfi.b32 rrrrr 0xfab 0x12345678 8 8", 0x1234_ab78),
        ("bfi.b64 RRRrr 3 0 63 2", 1 << 63),
        ("shf.l.clamp.b32 rrrr 5 7 40", 5),
        ("cvt.rzi.s16.f32 hf 1.0e9", 0x7fff),
        ("cvt.rzi.s16.f64 hF -3.5", 0xfffd),
        ("cvt.rzi.u16.f32 hf -3.5", 0),
        ("rsqrt.approx.f64 FF 4.0", 0.5_f64.to_bits()),
    ]);
}

#[test]
fn bytes_are_permuted_and_words_are_split_and_joined() {
    let body = "mov.u32 %r1,0x03820100; mov.u32 %r2,0x07060504;
        prmt.b32 %r3,%r1,%r2,0x7a24; st.u32 [%data+8],%r3;
        mov.b32 {%h1,%h2},%r2; mov.b64 %R1,{%h2,%h1,%h1,%h2}; st.u64 [%data+16],%R1;";
    assert_eq!(
        results(clang_case(body, 1, 2)),
        [0x07ff_8204, 0x0706_0504_0504_0706]
    );
}

#[test]
fn a_carry_joins_words_into_wider_integers() {
    let body = "mov.u64 %R0,-1;
        add.cc.s64 %R1,%R0,1; addc.cc.s64 %R2,%R0,0; addc.s64 %R3,5,0;
        sub.cc.s64 %R4,%R1,1; subc.cc.s64 %R5,%R2,0; subc.cc.s64 %R6,%R3,0;
        st.v2.u64 [%data+16],{%R1,%R2}; st.v2.u64 [%data+32],{%R3,%R4}; st.v2.u64 [%data+48],{%R5,%R6};";
    assert_eq!(
        results(clang_case(body, 1, 7))[1..],
        [0, 0, 6, u64::MAX, u64::MAX, 5]
    );
}

#[test]
fn an_atomic_increment_starts_again_at_its_limit() {
    let body = "atom.inc.u32 %r1,[%data+264],4;";
    let case = clang_case(&format!("{body} {STORE_BY_LANE}"), 32, 33);
    assert_eq!(results(case)[..32], for_each_lane(|lane| lane % 5));
}

#[test]
fn structures_are_passed_and_returned_by_value() {
    let swap = ".func (.param .align 8 .b8 out[24]) swap(.param .align 8 .b8 in[24], .param .b64 k) {
        .reg .u64 %a<4>; .reg .u32 %high;
        ld.param.v2.u64 {%a0,%a1},[in]; mov.b64 %a3,in; ld.param.u64 %a2,[%a3+16];
        ld.param.u32 %high,[k+4];
        st.param.v2.u64 [out+0],{%a2,%a1}; st.param.u32 [out+16],%high; st.param.u32 [out+20],0; ret; }";
    let body = "{ .param .align 8 .b8 p[24]; .param .b64 k; .param .align 8 .b8 r[24];
        st.param.v2.u64 [p+0],{1,2}; st.param.u64 [p+16],3; st.param.b64 [k],0x900000000;
        call.uni (r),swap,(p,k); ld.param.v2.u64 {%R1,%R2},[r+0]; ld.param.u64 %R3,[r+16]; }
        st.u64 [%data+8],%R1; st.u64 [%data+16],%R2; st.u64 [%data+24],%R3;";
    assert_eq!(results(clang_case(body, 1, 3).with_text(swap)), [3, 2, 9]);
}

#[test]
fn a_function_may_declare_a_shared_variable_and_a_packed_structure_hold_a_pointer() {
    let bytes = (0..8).map(|byte| format!("{:#x}(generic(z)+4)", 0xff_u64 << (8 * byte)));
    let variables = format!(
        ".global .u32 z[2] = {{0, 77}}; .global .align 8 .u8 packed[8] = {{{}}};
        .section .debug_loc {{ }}",
        bytes.collect::<Vec<_>>().join(", ")
    );
    let body = ".shared .align 4 .u32 counter;
        atom.shared.add.u32 %r1,[counter],1; bar.sync 0; ld.shared.u32 %r1,[counter];
        ld.u64 %R1,[packed]; ld.u32 %r2,[%R1]; add.u32 %r1,%r1,%r2;
        cvta.shared.u64 %R2,counter; isspacep.shared %p1,%R2; isspacep.shared %p2,%R1;
        @%p1 add.u32 %r1,%r1,1000; @%p2 add.u32 %r1,%r1,5000;";
    let case = clang_case(&format!("{body} {STORE_BY_LANE}"), 40, 40).with_text(&variables);
    assert_eq!(results(case), [1117; 40]);
}

#[test]
fn lane_masks_are_relative_to_the_lane() {
    assert_eq!(
        by_lane("mov.u32 %r1,%lanemask_lt;"),
        for_each_lane(|lane| (1 << lane) - 1)
    );
    assert_eq!(
        by_lane("mov.u32 %r1,%lanemask_gt;"),
        for_each_lane(|lane| (1 << 32) - (2 << lane))
    );
}

#[test]
fn lanes_that_have_parted_synchronise_by_their_own_masks() {
    // The low lanes wait for the whole warp, while the high ones shuffle among themselves.
    let body = "setp.lt.u32 %p1,%r0,8; mov.u32 %r2,%r0; @%p1 bra join;
        activemask.b32 %r3; shfl.sync.idx.b32 %r2,%r3,9,31,%r3;
        join: shfl.sync.idx.b32 %r1,%r2,31,31,-1;";
    assert_eq!(by_lane(body), [0xffff_ff00; 32]);
}

#[test]
fn a_shuffle_stays_within_its_segment() {
    assert_eq!(
        by_lane("mov.u32 %r2,0x181f; shfl.sync.down.b32 %r1,%r0,3,%r2,-1;"),
        for_each_lane(|lane| if lane % 8 < 5 { lane + 3 } else { lane })
    );
    assert_eq!(
        by_lane("shfl.sync.up.b32 %r1,%r0,3,0x1800,-1;"),
        for_each_lane(|lane| if lane % 8 >= 3 { lane - 3 } else { lane })
    );
}

/// Calls a function of libdevice on `%F1` and the further arguments, and leaves its result in `%F2`.
fn maths_call(name: &str, more: &str) -> String {
    format!("mov.f64 %F1,2.5; call.uni (%F2),__nv_{name},(%F1{more});")
}

#[test]
fn maths_functions_give_their_values_and_second_results() {
    let body = [
        maths_call("exp", "") + "st.f64 [%data+8],%F2;",
        maths_call("pow", ",%F1") + "st.f64 [%data+16],%F2;",
        "add.u64 %R1,%data,32;".to_owned() + &maths_call("frexp", ",%R1"),
        "st.f64 [%data+24],%F2;".into(),
        "mov.f32 %f1,-2.5; call (%R2),__nv_llroundf,(%f1); st.u64 [%data+40],%R2;".into(),
        "call (%f2),__nv_erff,(%f1); st.f32 [%data+48],%f2;".into(),
    ];
    let expected = [
        libm::exp(2.5).to_bits(),
        libm::pow(2.5, 2.5).to_bits(),
        0.625_f64.to_bits(),
        2,
        -3_i64 as u64,
        (libm::erf(-2.5) as f32).to_bits().into(),
    ];
    assert_eq!(results(clang_case(&body.concat(), 1, 6)), expected);
}

#[test]
fn a_maths_function_counts_as_the_instructions_of_a_cards_own() {
    let work_of = |name| clang_case(&maths_call(name, ""), 1, 0).run().unwrap().work;
    let (root, exp) = (work_of("sqrt"), work_of("exp"));
    assert_eq!(root.flops_f64, 1);
    assert!(exp.flops_f64 > 20 && exp.instructions > root.instructions + 15);
}

#[test]
fn a_function_that_is_not_supplied_is_named_with_its_mend() {
    for (call, mend) in [
        (maths_call("cyl_bessel_i0", ""), "`math.h`: use those"),
        ("call (%R1),strlen,(%data);".into(), "`declare target`"),
    ] {
        let fault = clang_case(&call, 1, 0).run().unwrap_err().to_string();
        assert!(
            fault.contains("which no PTX object defines") && fault.contains(mend),
            "{fault}"
        );
    }
}
