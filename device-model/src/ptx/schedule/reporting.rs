//! Passes what a team does on to the launch's [probe](crate::ptx::probe).
//!
//! Every report goes through the scheduler, so a probe hears the same from both engines.

use micsim_sim_core::DeviceRange;

use super::Scheduler;
use crate::memory::WARPS;
use crate::ptx::code::LaneMode;
use crate::ptx::path::PathPiece;
use crate::ptx::probe::{AccessBatch, Arrival, SyncPoint, TeamCounts};
use crate::ptx::sites::Site;
use crate::ptx::warp::lanes_in;

impl Scheduler<'_, '_> {
    /// Hands over the accesses that an engine has buffered since it was started in `variant`.
    pub(super) fn report_accesses(&mut self, warp: usize, variant: usize) {
        // Library code has no sites, so its accesses get that of the user's call.
        if self
            .accesses
            .pending
            .iter()
            .any(|access| access.site == Site::UNKNOWN)
        {
            let caller = self.user_site(warp, self.warps[warp].representative_lane());
            for access in &mut self.accesses.pending {
                if access.site == Site::UNKNOWN {
                    access.site = caller;
                }
            }
        }
        if let Some(probe) = self.launch.services.probe() {
            probe.accesses(&AccessBatch {
                team: self.team,
                warp,
                mode: self.launch.program.code(variant).mode,
                accesses: &self.accesses.pending,
                program: self.launch.program,
                memory: self.launch.memory,
            });
        }
        self.accesses.pending.clear();
    }

    #[inline]
    pub(super) fn report_arrival(&mut self, warp: usize, lanes: u32, sync: SyncPoint) {
        if !self.launch.subscription.synchronisation {
            return;
        }
        let site = self.user_site(warp, lanes.trailing_zeros() as usize);
        if let Some(probe) = self.launch.services.probe() {
            probe.arrived(Arrival {
                team: self.team,
                warp,
                lanes,
                sync,
                site,
            });
        }
    }

    pub(super) fn report_barrier_released(&mut self, barrier: usize) {
        if self.launch.subscription.synchronisation
            && let Some(probe) = self.launch.services.probe()
        {
            probe.barrier_released(self.team, barrier);
        }
    }

    pub(super) fn ask_to_follow_team(&mut self) {
        let probe = self.launch.services.probe();
        self.follows_team =
            probe.is_some_and(|probe| probe.follows_team(self.team, self.warps.len()));
        self.path = None;
    }

    #[inline]
    pub(super) fn ask_to_follow_turn(&mut self, index: usize) {
        if !self.follows_team {
            return;
        }
        let warp = &self.warps[index];
        let lanes = lanes_in(warp.active).map(|lane| &warp.lanes[lane]);
        let uncounted = lanes.map(|lane| lane.instructions + lane.counts.instructions());
        let issues = warp.issues + uncounted.max().unwrap_or(0);
        let probe = self.launch.services.probe();
        let follows = probe.is_some_and(|probe| probe.follows_turn(index, issues));
        self.path = follows.then(|| self.path.take().unwrap_or_default());
    }

    /// Hands over the path on which the running lane has just run `instructions`, if it is followed.
    #[inline]
    pub(super) fn report_path(&mut self, warp: usize, mode: LaneMode, instructions: u64) {
        if let Some(words) = &mut self.path
            && let Some(probe) = self.launch.services.probe()
        {
            probe.path(PathPiece {
                warp,
                lane: self.warps[warp].running(),
                is_uniform: mode == LaneMode::Uniform,
                instructions,
                words,
            });
            words.clear();
        }
    }

    /// Hands over the paths of the lanes that have just run on the SIMT engine, in a followed turn.
    pub(super) fn report_simt_paths(&mut self, warp: usize) {
        let Some(probe) = self.launch.services.probe() else {
            return;
        };
        for (lane, words) in self.simt.paths.iter_mut().enumerate() {
            if !words.is_empty() {
                probe.path(PathPiece {
                    warp,
                    lane,
                    is_uniform: false,
                    instructions: self.simt.instructions[lane],
                    words,
                });
                words.clear();
            }
        }
    }

    pub(super) fn report_heap_call(&mut self) {
        if let Some(probe) = self.launch.services.probe() {
            probe.heap_called();
        }
    }

    pub(super) fn report_allocation(&mut self, block: DeviceRange) {
        if let Some(probe) = self.launch.services.probe() {
            probe.allocated(block);
        }
    }

    pub(super) fn report_team_counts(&mut self) {
        let mut warp_issues = [0; WARPS];
        for (issues, warp) in warp_issues.iter_mut().zip(self.warps.iter()) {
            *issues = warp.issues;
        }
        let counts = TeamCounts {
            warp_issues: &warp_issues[..self.warps.len()],
            instructions: self.work.instructions,
            bytes: self.launch.memory.traffic().total(),
        };
        if let Some(probe) = self.launch.services.probe() {
            probe.team_counted(self.team, &counts);
        }
    }

    pub(super) fn report_team_finished(&mut self) {
        if let Some(probe) = self.launch.services.probe() {
            probe.team_finished(self.team);
        }
    }
}
