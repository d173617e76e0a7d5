//! Gathers the lanes' counts into the launch's [`Work`], which the cost model prices.
//!
//! An engine adds to the running lane's [`PackedCounts`](crate::ptx::code::PackedCounts). The
//! scheduler empties those into the totals, and derives *issues* from them: a warp issues an
//! instruction once for all its lanes, so lanes that ran together cost as many issues as the
//! busiest of them had instructions.

use micsim_sim_core::Work;

use super::Scheduler;
use crate::ptx::warp::lanes_in;

impl Scheduler<'_, '_> {
    /// Moves a lane's counts into the totals, which also gives the lane a new quantum.
    pub(super) fn flush_counts(&mut self, warp: usize, lane: usize) {
        let lane = &mut self.warps[warp].lanes[lane];
        let counts = std::mem::take(&mut lane.counts);
        lane.instructions += counts.instructions();
        self.work.instructions += counts.instructions();
        self.work.flops_f32 += counts.flops_f32();
        self.work.flops_f64 += counts.flops_f64();
    }

    /// Counts the issues of a set of lanes that have run together, and flushes their counts.
    pub(super) fn count_issues(&mut self, warp: usize, lanes: u32) {
        // The SIMT engine keeps its lanes' counts until they are needed. A lane that runs alone has none there.
        if lanes != 1 {
            if self.is_untouched(warp) && !self.follows_team {
                self.warps[warp].issues += self.simt_warps[warp].take_busiest_count();
                return;
            }
            self.simt_warps[warp].hand_over_counts(&mut self.warps[warp]);
        }
        let mut busiest = 0;
        for lane in lanes_in(lanes) {
            if self.warps[warp].lanes[lane].counts.0 != 0 {
                self.flush_counts(warp, lane);
            }
            let instructions = std::mem::take(&mut self.warps[warp].lanes[lane].instructions);
            busiest = busiest.max(instructions);
        }
        self.warps[warp].issues += busiest;
    }

    /// Counts the instructions, flops and calls of the heap of teams that have not run on this scheduler.
    pub(super) fn count_elsewhere(&mut self, work: &Work, heap_calls: u64) {
        self.work.instructions += work.instructions;
        self.work.flops_f32 += work.flops_f32;
        self.work.flops_f64 += work.flops_f64;
        (0..heap_calls).for_each(|_| self.report_heap_call());
    }

    /// Gives the warps the `issues` that those of such a team had.
    pub(super) fn set_issues(&mut self, issues: &[u64]) {
        for (warp, &issues) in self.warps.iter_mut().zip(issues) {
            warp.issues = issues;
        }
    }

    /// Moves the issues of the running team into the totals.
    pub(super) fn count_team(&mut self) {
        self.last_team_issues = self.warps.iter().map(|warp| warp.issues).sum();
        self.work = self.work_with_running_team();
        self.busiest_warp_issues += self.issues_of_busiest_warp();
        for warp in self.warps.iter_mut() {
            warp.issues = 0;
        }
    }

    fn work_with_running_team(&self) -> Work {
        let team_issues: u64 = self.warps.iter().map(|warp| warp.issues).sum();
        let mut work = self.work;
        work.issues += team_issues;
        work.busiest_team_issues = work.busiest_team_issues.max(team_issues);
        work
    }

    fn issues_of_busiest_warp(&self) -> u64 {
        self.warps.iter().map(|warp| warp.issues).max().unwrap_or(0)
    }

    /// All that the launch has done so far.
    pub(super) fn work_so_far(&mut self) -> Work {
        let mut work = self.work_with_running_team();
        [work.bytes_read, work.bytes_written] = self.launch.memory.traffic().bytes;
        let busiest_warp_issues = self.busiest_warp_issues + self.issues_of_busiest_warp();
        work.teams = effective_parallelism(work.issues, work.busiest_team_issues);
        work.threads = effective_parallelism(work.issues, busiest_warp_issues);
        work
    }
}

/// How many teams or threads share the work: all issues over those of the busiest, rounded, and at
/// least 1. One busy thread beside three idle ones counts as one.
fn effective_parallelism(issues: u64, busiest: u64) -> u32 {
    ((issues + busiest / 2) / busiest.max(1)).max(1) as u32
}
