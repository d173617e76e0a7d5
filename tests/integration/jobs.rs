//! `micsim exec --jobs`: the number of threads changes neither a program's output nor its report.

use crate::programs::{exec, program};

const TEAMS: &str = "tests/programs/teams.c";

#[test]
fn output_and_report_are_the_same_bytes_with_any_number_of_jobs() {
    let program = program(TEAMS);
    let [one, two, eight] = ["1", "2", "8"].map(|jobs| {
        let options = ["--host-time", "none", "--jobs", jobs];
        let ran = exec(&options, &program, &[]).printed("team 19 has element 19999\nteam 39 has");
        let further_threads = jobs.parse::<u32>().unwrap() - 1;
        ran.said(&format!("threads for teams: {further_threads}\n"))
    });
    for other in [two, eight] {
        assert_eq!(other.stdout, one.stdout);
        assert_eq!(other.json, one.json);
    }
}
