//! Hands a warp to the [SIMT engine](crate::ptx::simt), serves it there, and takes it back.
//!
//! A warp has a chance to go there only at points that the scheduler passes whichever engine has
//! run its lanes: the start of a turn, a fork, and the end of a shuffle or a barrier.

use super::frames::Frames;
use super::{KernelFault, KernelResult, Scheduler};
use crate::hash::mix;
use crate::ptx::code::LOCALS;
use crate::ptx::probe::SyncPoint;
use crate::ptx::simt::{FirstCall, LaneFrames, SimtExit, SimtState};
use crate::ptx::sites::Site;
use crate::ptx::warp::{Lane, Warp, WarpState, lanes_in};

/// What the scheduler does after a warp has run on an engine.
#[derive(PartialEq, Eq)]
pub(super) enum AfterRun {
    GoOn,
    EndTurn,
}

fn lane_frames<'a>(warp: &'a mut Warp, frames: &'a mut Frames) -> LaneFrames<'a> {
    LaneFrames {
        warp,
        share: frames.share,
        frames,
    }
}

impl Scheduler<'_, '_> {
    /// Has the lanes of a new warp begin the kernel on the SIMT engine, if they suit it.
    pub(super) fn start_together(&mut self, index: usize, variant: usize) -> bool {
        let (warp, program) = (&self.warps[index], self.launch.program);
        let fits = program.code(variant).frame_extent <= self.frames.share;
        let first = FirstCall::at_start((0, variant), Site::UNKNOWN);
        (fits && self.layout.has_warps_in_rows())
            && (self.simt).start(
                &mut self.simt_warps[index],
                warp,
                first,
                self.first_frame,
                program,
            )
    }

    /// Has the lanes of a warp that has just forked begin their function on the SIMT engine, if it is their
    /// turn for that. Only lane 0 has a frame with the `arguments`, and no other lane may have any frames.
    pub(super) fn fork_together(&mut self, index: usize, caller: Site, arguments: usize) -> bool {
        if self.history.is_some() || !self.simt_warps[index].takes_chance() {
            return false;
        }
        self.renew_other_lanes(index);
        let (warp, variant) = (&self.warps[index], self.position(index, 0).variant);
        let Lane {
            frame, frames_end, ..
        } = warp.lanes[0];
        let first = FirstCall::at_start((frame + self.frames.share - frames_end, variant), caller);
        let words = &self.frames[frame + LOCALS as usize..][..1 + arguments];
        (self.simt).start(
            &mut self.simt_warps[index],
            warp,
            first,
            words,
            self.launch.program,
        )
    }

    /// Hands a warp over if enough of its lanes stand in one function. A check for a livelock
    /// hashes the lanes' frames, so no warp goes during one.
    pub(super) fn gather_if_converged(&mut self, index: usize) {
        let may_go = self.history.is_none() && self.layout.has_warps_in_rows();
        if !may_go || !self.simt_warps[index].takes_chance() {
            return;
        }
        let frames = lane_frames(&mut self.warps[index], self.frames);
        let is_suited = |_: &_| !frames.has_own_streams(self.launch.program);
        let Some(frame) = frames.common_frame().filter(is_suited) else {
            return;
        };
        let warp = &self.warps[index];
        let (lanes, first_lane) = (warp.active, warp.active.trailing_zeros() as usize);
        let issues = lanes_in(lanes).map(|lane| warp.lanes[lane].counts.instructions());
        let first = FirstCall {
            frame,
            caller: self.user_site(index, first_lane),
            ends_on_return: self.ends_on_return(index, first_lane),
            issues: issues.max().unwrap_or(0),
        };
        let has_counts = first.issues > 0;
        let from = lane_frames(&mut self.warps[index], self.frames);
        if (self.simt).gather(
            &mut self.simt_warps[index],
            &from,
            first,
            self.launch.program,
        ) {
            self.warps[index].at_warp_sync = 0;
            if has_counts {
                lanes_in(lanes).for_each(|lane| self.flush_counts(index, lane));
            }
        }
    }

    /// Runs a warp on the SIMT engine, and does what the engine returned for.
    pub(super) fn run_together(&mut self, index: usize) -> KernelResult<AfterRun> {
        let warp = &mut self.warps[index];
        (warp.sweep, warp.preempted, warp.yields) = (0, 0, false);
        if let Some(history) = &mut self.history {
            // The lanes' way to their next stops is not hashed, so no earlier state may repeat.
            history.memory_changes = mix(history.memory_changes, self.work.instructions);
        }
        let state = SimtState {
            program: self.launch.program,
            index,
            warp,
            memory: self.launch.memory,
            accesses: self.accesses,
            work: &mut self.work,
            is_followed: self.path.is_some(),
            wants_counts: self.follows_team,
            reports_syncs: self.launch.subscription.synchronisation,
            must_leave: self.history.is_some(),
        };
        let exit = self.simt.run(&mut self.simt_warps[index], state);
        if !self.accesses.pending.is_empty() {
            let (_, variant) = self.simt_warps[index].innermost_frame();
            self.report_accesses(index, variant);
        }
        if self.path.is_some() {
            self.report_simt_paths(index);
        }
        match exit.map_err(|bad| KernelFault::of_access(&bad, self.launch.memory))? {
            SimtExit::BatchFull => {}
            SimtExit::TurnOver => return Ok(AfterRun::EndTurn),
            SimtExit::Synchronised(lanes) => self.report_arrival(index, lanes, SyncPoint::Warp),
            SimtExit::Barrier => self.arrive(index, self.simt.arrival),
            SimtExit::UniformCall => self.park(index)?,
            SimtExit::Ended => self.return_together(index),
            SimtExit::Left { ends_turn } => {
                self.take_back(index)?;
                if ends_turn {
                    return Ok(AfterRun::EndTurn);
                }
            }
        }
        Ok(AfterRun::GoOn)
    }

    /// Has lane 0 make the uniform call at which a warp stands, while the warp stays on the SIMT engine.
    fn park(&mut self, index: usize) -> KernelResult {
        let lanes = self.warps[index].active;
        self.report_arrival(index, lanes, SyncPoint::Warp);
        let (depth, variant) = self.simt_warps[index].innermost_frame();
        self.make_room(depth, variant)?;
        let mut to = lane_frames(&mut self.warps[index], self.frames);
        let call = self.simt_warps[index].park(&mut to);
        self.call_uniformly(index, call, lanes)
    }

    /// Scatters a warp that has left the SIMT engine, and handles the stop of each lane.
    fn take_back(&mut self, index: usize) -> KernelResult {
        match self.simt_warps[index].missing_frame() {
            Some(depth) if self.layout.thread_is_warp() => self.link_forked_lanes(index, depth),
            Some(_) => self.start_lanes(index, self.layout.mode.variant(self.kernel.function))?,
            None => {}
        }
        self.simt_warps[index].hand_over_counts(&mut self.warps[index]);
        let (depth, variant) = self.simt_warps[index].innermost_frame();
        self.make_room(depth, variant)?;
        let mut to = lane_frames(&mut self.warps[index], self.frames);
        (self.simt).scatter(&mut self.simt_warps[index], &mut to);
        // The lanes that go on form the next sweep, so they catch up with those that are to store.
        let mut going_on = 0;
        for lane in lanes_in(self.warps[index].active) {
            if self.warps[index].state == WarpState::Ready {
                self.warps[index].sweep = 1 << lane;
                self.handle_stop(index)?;
                going_on |= self.warps[index].sweep;
            }
        }
        self.warps[index].sweep = going_on;
        Ok(())
    }
}
