//! Stock GCC programs give the right results and reports under `exec`.

use std::process::Command;

use crate::programs::{
    Exec, exec, line_of, prints_on_both_engines, program, program_with, succeed,
};

pub(crate) const OPENMP: &str = "tests/programs/openmp.c";
const OPENACC: &str = "tests/programs/openacc.c";

#[test]
fn axpy_sees_the_devices_own_memory_and_host_fallback_does_not() {
    let axpy = program("examples/programs/axpy.c");
    exec(&[], &axpy, &[]).printed("result=1000000000000\n");
    let on_the_host = succeed(Command::new(axpy).env("OMP_TARGET_OFFLOAD", "disabled"));
    assert_eq!(on_the_host.stdout, b"result=2499998500000\n");
}

#[test]
fn a_replayed_region_gives_what_the_interpreter_does() {
    prints_on_both_engines(&program("tests/programs/repeated.c"), &[], "same\n");
}

#[test]
fn a_simd_function_returns_the_result_of_a_first_lane_that_has_ended_early() {
    prints_on_both_engines(&program("tests/programs/early_lane.c"), &[], "wrong=0\n");
}

#[test]
fn jacobi_repeats_and_its_data_region_saves_uploads() {
    let jacobi = program("examples/programs/jacobi.c");
    let run = |transport, resident| {
        exec(
            &["--transport", transport],
            &jacobi,
            &["256", "20", resident],
        )
        .printed("result=7.775980e+04")
    };
    let resident = run("threads", "1");
    assert_eq!(resident.json, run("inline", "1").json);
    assert!(resident.figure("/h2d/bytes") < run("threads", "0").figure("/h2d/bytes") / 30.0);
}

#[test]
fn fortran_and_cpp_run() {
    exec(&[], program("examples/programs/dot.f90"), &[]).printed("result=2000000");
    prints_on_both_engines(
        &program("tests/programs/templates.cpp"),
        &[],
        "scaled=300 squares=14\n",
    );
}

#[test]
fn gemm_counts_its_flops() {
    let flops = exec(&[], program("examples/programs/gemm.c"), &["200"])
        .printed("result=")
        .figure("/kernels/0/flops");
    assert!((flops / 16e6 - 1.0).abs() < 0.01, "{flops}");
}

#[test]
fn queues_overlap_in_simulated_time() {
    let run = |queues| {
        exec(
            &["--set", "link.protocol=direct"],
            program(OPENACC),
            &[queues],
        )
        .printed("last=8\n")
    };
    let (one, three) = (run("one_queue"), run("three_queues"));
    assert!(three.figure("/time_s") <= 0.9 * one.figure("/time_s"));
}

#[test]
fn lanes_reductions_and_atomics() {
    prints_on_both_engines(&program(OPENMP), &["lanes"], "sum=499500 evens=500\n");
}

#[test]
fn calls_and_printf_keep_their_place_in_the_output() {
    let expected = "before\nfibonacci=55 sine=0.479426 counter=6\nafter: counter=5\n";
    prints_on_both_engines(&program(OPENMP), &["calls"], expected);
}

#[test]
fn openmps_routines_copy_and_refuse() {
    let ran = prints_on_both_engines(
        &program(OPENMP),
        &["routines"],
        "10 11 14 99 refused=1 too_large=1\n",
    );
    assert_eq!(
        (ran.figure("/d2d/bytes"), &ran.report["status"]),
        (64.0, &"ok".into())
    );
    ran.said("invalid size").said("out of memory");
}

#[test]
fn a_large_copy_arrives_whole_and_counts_once() {
    let ran = exec(&[], program(OPENMP), &["bulk"]).printed("wrong=0 last=-1\n");
    assert_eq!(
        (ran.figure("/d2h/copies"), ran.figure("/d2h/bytes")),
        (1.0, 8.0 * 700_001.0)
    );
}

#[test]
fn a_kernel_is_reported_with_its_function_and_line() {
    let kernel = &exec(&[], program(OPENMP), &["tiny"])
        .printed("on_device=1\n")
        .report["kernels"][0];
    assert_eq!(kernel["name"], "tiny$_omp_fn$0");
    assert_eq!(
        (&kernel["file"], &kernel["line"]),
        (&OPENMP.into(), &line_of(OPENMP, "/* tiny */").into())
    );
}

#[test]
fn host_threads_overlap_on_two_devices_and_nowait_regions_do_not() {
    let run = |mode| exec(&["--set", "device.count=2"], program(OPENMP), &[mode]);
    let nowait = run("devices").printed("devices=2 numbers=0,1 x=4,4\n");
    assert_eq!(nowait.json, run("devices").json);
    for (ran, share) in [
        (nowait, 0.95..1.1),
        (run("drivers").printed("x=2,2\n"), 0.45..0.7),
    ] {
        let [in_turn, overlapped] = ran.printed_numbers()[..] else {
            panic!("{}", ran.stdout)
        };
        assert!(share.contains(&(overlapped / in_turn)), "{}", ran.stdout);
    }
}

#[test]
fn nowait_regions_obey_their_dependences() {
    prints_on_both_engines(&program(OPENMP), &["chain"], "value=42\n");
}

#[test]
fn parallel_regions_after_a_nowait_region_end() {
    Exec::new(&[], program(OPENMP), &["teams"])
        .env("MALLOC_PERTURB_", "165")
        .run()
        .printed("count=91\n");
}

#[test]
fn several_host_threads_offload_and_the_report_says_so() {
    let ran = exec(&[], program(OPENMP), &["threads"]).printed("total=1240\n");
    assert_eq!(ran.figure("/entries/run"), 16.0);
    assert!(ran.json.contains("in the host's order"));
}

#[test]
fn a_shared_library_brings_its_image_and_takes_it_away() {
    let library = program_with("tests/programs/library.c", &["-shared", "-fPIC"]);
    Exec::new(&[], program(OPENMP), &["library"])
        .env("LIBRARY", library)
        .run()
        .printed("total=13\ntotal=13\non_device=1\n");
}

#[test]
fn no_heap_garbage_reaches_the_device() {
    let [first, second] =
        [(); 2].map(|()| exec(&[], program(OPENMP), &["gaps"]).printed("sum=552960\n"));
    assert_eq!(first.json, second.json);
}

#[test]
fn openacc_gangs_workers_and_vectors() {
    prints_on_both_engines(&program(OPENACC), &["levels"], "sum=44100 largest=55\n");
    exec(&[], program(OPENACC), &["restart"])
        .printed("sum=44100 largest=55\nsum=44100 largest=55\n");
}

#[test]
fn long_vectors_leave_room_for_fewer_workers() {
    exec(&["--machine", "v100-pcie3"], program(OPENACC), &["wide"]).printed("last=518\n");
    let too_many = Exec::new(&[], program(OPENACC), &["wide"])
        .env("GOMP_OPENACC_DIM", ":16:")
        .run();
    assert_eq!(too_many.said("barriers for only 15").status, Some(1));
}

#[test]
fn openacc_queues_wait_for_each_other_and_polling_ends() {
    prints_on_both_engines(
        &program(OPENACC),
        &["queues"],
        "busy_at_first=1 first_done=1 b=511,0\n",
    );
}

#[test]
fn openacc_routines_and_properties() {
    let expected = "stale=0 fresh=8 present=0 used=1 memory=1073741824 name=knc-7120p\n";
    exec(
        &["--set", "device.memory=1GiB"],
        program(OPENACC),
        &["routines"],
    )
    .printed(expected);
}

#[test]
fn a_profiling_tool_hears_of_allocations_and_launches() {
    exec(&[], program(OPENACC), &["profiled"])
        .printed("alloc levels$_omp_fn$0 3x2x32 kept free sum=44100");
}

#[test]
fn each_choice_of_clock() {
    const SLEEP: f64 = 0.05;
    for (clock, omp_is_simulated, c_is_simulated) in [
        ("omp", true, false),
        ("all", true, true),
        ("wall", false, false),
    ] {
        let ran = exec(&["--clock", clock], program(OPENMP), &["clocks"]).printed("on_device=1\n");
        let [omp_region, omp_sleep, c_region, c_sleep] = ran.printed_numbers()[..] else {
            panic!()
        };
        let simulated = ran.figure("/startup_s") + ran.figure("/time_s");
        for (is_simulated, region, sleep) in [
            (omp_is_simulated, omp_region, omp_sleep),
            (c_is_simulated, c_region, c_sleep),
        ] {
            assert_eq!(sleep < SLEEP, is_simulated, "{clock}: {}", ran.stdout);
            assert!(
                !is_simulated || (region - simulated).abs() < 1e-5,
                "{clock}: {region} for {simulated}"
            );
        }
        ran.said("the host's own computing is not simulated");
    }
}

#[test]
fn a_loop_that_polls_the_clock_ends_close_to_its_time() {
    let waited = exec(&[], program(OPENMP), &["polls"]).printed_numbers()[0];
    assert!((0.1..0.101).contains(&waited), "{waited}");
}

#[test]
fn offload_report_adds_detail_with_each_level() {
    let place = format!("[Line] {}", line_of(OPENMP, "/* tiny */"));
    let lines = [
        (1, "[Offload] [MIC 0] [File] tests/programs/openmp.c"),
        (1, &place),
        (1, "[Offload] [HOST] [Tag 0] [CPU Time] 0.000"),
        (1, "[Offload] [MIC 0] [Tag 0] [MIC Time] 0.000"),
        (2, "[Tag 0] [MIC->CPU Data] 4 (bytes)"),
        (3, "[Tag 0] [State] dev2host bytes=4 from=0x"),
        (3, "[Tag 0] [State] run kernel=tiny$_omp_fn$0"),
    ];
    let plain = exec(&[], program(OPENMP), &["tiny"]);
    for level in 0..=3 {
        let ran = Exec::new(&[], program(OPENMP), &["tiny"])
            .env("OFFLOAD_REPORT", level.to_string())
            .run();
        let text = ran.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        for (from_level, line) in lines {
            assert_eq!(
                text.contains(line),
                level >= from_level,
                "{line} at level {level}: {text}"
            );
        }
        assert_eq!(ran.json, plain.json);
    }
}

#[test]
fn fortrans_routines_are_placed_at_the_users_line_and_stop_fails_the_program() {
    const SOURCE: &str = "tests/programs/routines.f90";
    let ran = Exec::new(&[], program(SOURCE), &[])
        .env("OFFLOAD_REPORT", "1")
        .run();
    assert!(ran.stdout.starts_with("sum=44\nSTOP 7"), "{}", ran.stdout);
    assert_eq!(ran.status, Some(1));
    let first_line = ran
        .stderr
        .lines()
        .find(|line| line.contains("[Line]"))
        .unwrap();
    assert!(
        first_line.ends_with(&format!(" {}", line_of(SOURCE, "! copyin"))),
        "{}",
        ran.stderr
    );
}
