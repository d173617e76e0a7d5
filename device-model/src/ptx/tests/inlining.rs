//! Tests of calls that the JIT inlines. In each the interpreter says what is right.

use micsim_sim_core::{DeviceFault, Model};

use super::{KernelCase, function};

/// A function that takes a word in `%data`, and returns `%R0`.
fn returning(name: &str, body: &str) -> String {
    let head = format!(".visible .func (.param .u64 %result) {name}");
    function(&head, &format!("{body} st.param.u64 [%result],%R0;"))
}

/// A call of such a function.
fn call(name: &str, argument: &str, result: &str) -> String {
    format!(
        "{{ .param .u64 %back; .param .u64 %out; st.param.u64 [%out],{argument};
        call (%back),{name},(%out); ld.param.u64 {result},[%back]; }}"
    )
}

/// A loop of so many trips, which `%R1` counts.
fn repeated(trips: u64, body: &str) -> String {
    format!("L: {body} add.u64 %R1,%R1,1; setp.lt.u64 %p1,%R1,{trips}; @%p1 bra L;")
}

#[test]
fn a_lane_can_stop_at_any_call_or_return_of_an_inlined_function() {
    // Each function has a local variable, and a register that it reads before it writes it.
    let with_state = |body: &str| {
        format!(
            ".local .u64 %own; st.u64 [%own],%data; add.u64 %R5,%R5,%data; {body}
            ld.u64 %R6,[%own]; mad.lo.u64 %R0,%R0,3,%R6; add.u64 %R0,%R0,%R5;"
        )
    };
    let rare = returning("rare", &with_state("mov.u64 %R0,11;"));
    let leaf = returning(
        "leaf",
        &with_state(&format!(
            "and.b64 %R2,%data,3; {} rem.u64 %R3,%data,1001; setp.ne.u64 %p2,%R3,1000; @%p2 bra OFTEN; {} OFTEN:",
            "L: add.u64 %R0,%R0,%data; add.u64 %R1,%R1,1; setp.lt.u64 %p1,%R1,%R2; @%p1 bra L;",
            call("rare", "%R0", "%R0"),
        )),
    );
    let calls = [call("leaf", "%data", "%R2"), call("leaf", "%R2", "%R0")].concat();
    let middle = returning("middle", &with_state(&calls));
    // The threads share a word, so its value shows where their turns have ended.
    let body = format!(
        "{} ld.u64 %R3,[%data]; mad.lo.u64 %R3,%R3,5,%R2; st.u64 [%data],%R3; add.u64 %R4,%R4,%R3;",
        call("middle", "%R1", "%R2")
    );
    let kernel = format!(
        ".local .u64 %own; st.u64 [%own],9; {} ld.u64 %R2,[%own]; st.v2.u64 [%data+16],{{%R2,%R4}};",
        repeated(6000, &body)
    );
    let case = KernelCase::new(&kernel).with_text(&[rare, leaf, middle].concat());
    for (model, lanes) in [(Model::OpenMp, 32), (Model::OpenAcc, 2)] {
        let case = case.clone().with_geometry(model, [1, 2, lanes]);
        case.run().unwrap();
    }
}

#[test]
fn a_counted_loop_goes_through_inlined_calls() {
    let element = returning("element", "ld.u64 %R0,[%data+8]; add.u64 %R0,%R0,7;");
    let body = format!(
        "mad.lo.u64 %R2,%R1,8,%data; {} st.u64 [%R2],%R3;",
        call("element", "%R2", "%R3")
    );
    for (trips, is_valid) in [(2999, true), (3000, false)] {
        let case = KernelCase::new(&repeated(trips, &body)).with_text(&element);
        assert_eq!(case.with_data(0..3000).run().is_ok(), is_valid);
    }
}

#[test]
fn a_fault_in_an_inlined_library_function_has_the_line_of_its_call() {
    let library = [
        returning("load", "ld.u64 %R0,[%data];"),
        returning("wrapper", &call("load", "%data", "%R0")),
    ];
    let body = format!(
        "\n.loc 1 20 0\n{} mad.lo.u64 %R2,%R1,8,%data;\n.loc 1 42 0\n{}\n.loc 1 50 0\n",
        call("wrapper", "%data", "%R3"),
        call("wrapper", "%R2", "%R3"),
    );
    let kernel = format!(".file 1 \"user.c\"\n{}", repeated(1000, &body));
    let case = KernelCase::new(&kernel).with_library(&library.concat());
    let message = case.with_data(0..500).run().unwrap_err().to_string();
    assert!(message.contains("user.c:42"), "{message}");
}

#[test]
fn an_inlined_function_overflows_the_frames_where_a_called_one_does() {
    // Code that never runs, but gives a frame so many more words.
    let widening = |words| {
        let uses = String::from_iter((0..words).map(|it| format!("mov.u64 %many{it},0;")));
        format!(".reg .u64 %many<{words}>; bra WIDENED; {uses} WIDENED:")
    };
    // The frames of `deeper` nearly fill a lane's share, and only that of `wide` goes beyond it.
    let wide = returning("wide", &format!("{} add.u64 %R0,%data,1;", widening(2000)));
    let calls = call("wide", "%R0", "%R0");
    // This is a counted loop whose last trip makes no call.
    let counted = format!(
        "L: setp.ge.u64 %p1,%R1,20; @%p1 bra DONE; ld.u64 %R3,[word]; {calls} add.u64 %R1,%R1,1; bra L; DONE:"
    );
    for calls in [repeated(20, &calls), counted] {
        let deeper = returning(
            "deeper",
            &format!(
                "{} {calls} setp.eq.u64 %p2,%data,0; @%p2 bra END; sub.u64 %R2,%data,1; {} END:",
                widening(1000),
                call("deeper", "%R2", "%R2"),
            ),
        );
        let overflows = |depth: &u64| {
            let kernel = format!("mov.u64 %R1,{depth}; {}", call("deeper", "%R1", "%R2"));
            let case =
                KernelCase::new(&kernel).with_text(&format!(".global .u64 word; {wide} {deeper}"));
            (case.run()).is_err_and(|fault| *fault.cause() == DeviceFault::StackOverflow)
        };
        let first = Vec::from_iter(500..532).partition_point(|depth| !overflows(depth));
        assert!((1..32).contains(&first), "{first}");
    }
}
