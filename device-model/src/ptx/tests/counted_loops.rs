//! Tests of the ways in which the JIT runs a counted loop without checks. In each the interpreter says
//! what is right, in memory, counts and faults.

use micsim_sim_core::Model;

use super::KernelCase;
use crate::hash::mix;

/// Makes the line table know the first lines of the data, so that compiled code can check them itself.
const OPEN: &str = "st.u8 [%data+7],0;";

/// A loop of so many trips, in which `%R1` goes through the data from the byte `start` on.
fn walk(start: u64, stride: i64, trips: u64, body: &str) -> String {
    format!(
        "add.u64 %R1,%data,{start}; mov.u32 %r1,0;
        L: {body} add.u64 %R1,%R1,{stride}; add.u32 %r1,%r1,1; setp.lt.u32 %p1,%r1,{trips}; @%p1 bra L;
        END: st.u32 [%data],%r1;"
    )
}

/// Runs `body` twice, so that it finds its lines first outside the cache and then inside.
fn twice(body: &str) -> String {
    format!("AGAIN: {body} add.u32 %r9,%r9,1; setp.lt.u32 %p0,%r9,2; @%p0 bra AGAIN;")
}

/// Words that are different numbers of a moderate size, as one `f64` and as two `f32`s.
fn numbers(words: u64) -> impl Iterator<Item = u64> {
    (0..words).map(|index| mix(0, index) & 0x807f_ffff_807f_ffff | 0x3f80_0000_3f80_0000)
}

#[test]
fn vectors_compute_what_single_trips_do() {
    let floats = ["add", "sub", "mul", "div.rn", "min", "max"];
    let integers = ["add", "sub", "mul.lo", "min", "max"];
    for (ty, x, size, opcodes) in [
        ("f64", "%F", 8, &floats[..]),
        ("f32", "%f", 4, &floats),
        ("s32", "%r1", 4, &integers),
        ("u64", "%R1", 8, &integers),
    ] {
        let further = match &ty[..1] {
            "f" => format!(
                "abs.{ty} {x}3,{x}0; sqrt.rn.{ty} {x}3,{x}3; fma.rn.{ty} {x}2,{x}2,{x}3,1.5;"
            ),
            _ => format!("xor.b{} {x}2,{x}2,77;", 8 * size),
        };
        for opcode in opcodes {
            let body = format!(
                "ld.{ty} {x}0,[%R1]; ld.{ty} {x}1,[%R1+512]; {opcode}.{ty} {x}2,{x}0,{x}1; {further}
                st.{ty} [%R1+1024],{x}2;"
            );
            // Only these two operations define which NaN they give.
            let mut data = Vec::from_iter(numbers(200));
            if matches!(*opcode, "min" | "max") {
                (data[70], data[73]) = (u64::MAX, u64::MAX);
            }
            let case = KernelCase::new(&walk(8, size, 42, &body)).with_data(data);
            case.run().unwrap();
        }
    }
}

#[test]
fn a_trip_sees_what_earlier_trips_have_stored() {
    for (ty, x, size) in [("f64", "%F0", 8), ("f32", "%f0", 4)] {
        let update = |from: String| {
            let body = format!("ld.{ty} {x},[{from}]; add.{ty} {x},{x},1.0; st.{ty} [%R1],{x};");
            let case = KernelCase::new(&walk(64, size, 40, &body)).with_data(numbers(64));
            case.run().unwrap();
        };
        for elements in -5..=5 {
            update(format!("%R1+{}", elements * size));
        }
        for element in [-1, 0, 1, 20, 34, 40] {
            update(format!("%data+{}", 64 + element * size));
        }
    }
}

#[test]
fn neighbouring_accesses_count_and_fault_as_they_do_alone() {
    // The data has 16 whole lines and 24 bytes.
    const WORDS: u64 = 131;
    for [a, b, c] in [
        [0, 8, -8],
        [64, -64, 64],
        [56, 0, 16],
        [0, -64, 0],
        [12, 12, 12],
    ] {
        let body = format!(
            "st.u32 [%R1],%r1; ld.u64 %R2,[%R1+{a}]; ld.u64 %R3,[%R1+{b}]; ld.u64 %R4,[%R1+{c}];"
        );
        for (start, stride, trips) in [
            (128, 0, 20),
            (64, 8, 50),
            (64, 64, 13),
            (64, 56, 17),
            (960, -8, 113),
            (960, -24, 50),
        ] {
            let kernel = format!("{OPEN} {}", twice(&walk(start, stride, trips, &body)));
            _ = KernelCase::new(&kernel).with_data(0..WORDS).run();
        }
    }
}

#[test]
fn a_range_that_runs_into_unknown_lines_counts_each_line_once() {
    let kernel = format!("{OPEN} {}", walk(8, 24, 3000, "ld.u64 %R2,[%R1];"));
    let result = KernelCase::new(&kernel).with_data(0..9000).run().unwrap();
    assert_eq!(result.work.bytes_read, 8 * 9000);
}

#[test]
fn a_range_may_end_in_a_blocks_last_line_but_not_beyond_its_bytes() {
    for last in 129..=132 {
        // The last trip is not among the unchecked ones, so it accesses an element that is valid.
        let body = format!(
            "ld.u64 %R2,[%data+1040]; setp.ne.u32 %p2,%r1,{last}; @!%p2 bra END; ld.u64 %R2,[%R1];"
        );
        let kernel = format!(
            "ld.u64 %R2,[%data]; ld.u64 %R2,[%data+1040]; {}",
            walk(0, 8, 500, &body)
        );
        let outcome = KernelCase::new(&kernel).with_data(0..131).run();
        assert_eq!(outcome.is_ok(), last <= 131, "{last} elements");
    }
}

#[test]
fn a_search_counts_only_the_trips_that_it_makes() {
    let find = "ld.u64 %R2,[%R1]; add.u64 %R5,%R5,%R2;
        and.b64 %R3,%R2,1; setp.eq.u64 %p3,%R3,0; @%p3 add.f64 %F0,%F0,1.0;
        setp.eq.u64 %p2,%R2,%R4; @%p2 bra END;";
    let count = "ld.u64 %R3,[%R1+4096]; add.u64 %R3,%R3,1; st.u64 [%R1+4096],%R3;";
    for body in [format!("{find} {count}"), format!("{count} {find}")] {
        for wanted in [1, 2, 9, 100, 257, 499, 500, 5000] {
            for (start, stride) in [(8, 8), (4000, -8)] {
                let search = walk(start, stride, 600, &body);
                let kernel = twice(&format!(
                    "mov.u64 %R4,{wanted}; {search} st.u64 [%data+8200],%R5;"
                ));
                _ = KernelCase::new(&kernel).with_data(0..1027).run();
            }
        }
    }
}

#[test]
fn a_step_that_only_seems_constant_is_followed() {
    // Small inputs give steps of 8 and 1, but the data gives longer ones.
    let kernel = "ld.u64 %R2,[%data+8]; mov.u64 %R1,%data;
        L: shr.u64 %R3,%R2,20; add.u64 %R3,%R3,1; mad.lo.u64 %R4,%R5,%R3,0; mad.lo.u64 %R1,%R4,8,%data;
        st.u64 [%R1+16],%R5; add.u64 %R5,%R5,1; setp.lt.u64 %p1,%R4,150; @%p1 bra L;";
    for word in [0, 2 << 20] {
        let data = [0, word].into_iter().chain(2..200);
        KernelCase::new(kernel).with_data(data).run().unwrap();
    }
}

#[test]
fn steps_that_come_from_the_data_end_a_loop_where_its_guard_does() {
    for (first, step, test) in [
        (0, 3, "lt.s32 %p1,%r1,150"),
        (0, 3, "le.s32 %p1,%r1,150"),
        (0, 3, "ne.s32 %p1,%r1,150"),
        (150, -3, "gt.s32 %p1,%r1,0"),
        (150, -3, "ge.s32 %p1,%r1,0"),
        (150, -3, "lt.u32 %p1,%r1,200"),
        (100, 1, "ge.u16 %p1,%h1,25600"),
    ] {
        let kernel = format!(
            "ld.u32 %r2,[%data]; mov.u32 %r1,{first};
            L: mad.wide.s32 %R1,%r1,8,%data; st.u32 [%R1+8000],%r3; add.u32 %r3,%r3,1; add.u32 %r1,%r1,%r2;
            shl.b32 %r4,%r1,8; cvt.u16.u32 %h1,%r4; setp.{test}; @%p1 bra L;"
        );
        let data = std::iter::once(step as i64 as u64).chain(1..2040);
        KernelCase::new(&kernel).with_data(data).run().unwrap();
    }
}

#[test]
fn a_turn_ends_after_the_same_trip_with_or_without_checks() {
    // Two threads add to the same elements, so each sum shows where their turns have ended.
    let body = "ld.u64 %R2,[%R1]; mov.u32 %r2,%tid.y; mad.wide.u32 %R2,%r2,5,%R2; shl.b64 %R2,%R2,1;
        ld.u64 %R3,[%data+8]; add.u64 %R3,%R3,1; st.u64 [%data+8],%R3; add.u64 %R2,%R2,%R3; st.u64 [%R1],%R2;";
    let case = KernelCase::new(&walk(16, 8, 4000, body)).with_data(0..4002);
    case.with_geometry(Model::OpenMp, [1, 2, 32]).run().unwrap();
}

#[test]
fn the_masked_bits_of_a_number_are_those_of_the_integer() {
    let body = "ld.f64 %F0,[%R1]; mov.b64 %R2,%F0; and.b64 %R2,%R2,-4294967296; mov.b64 %F1,%R2;
        cvt.rn.f32.f64 %f0,%F0; mov.b32 %r2,%f0; and.b32 %r2,%r2,0x7ffff000; mov.b32 %f1,%r2;
        cvt.f64.f32 %F2,%f1; add.f64 %F1,%F1,%F2; st.f64 [%R1],%F1;";
    let case = KernelCase::new(&walk(8, 8, 7, body)).with_data(numbers(8));
    case.run().unwrap();
}
