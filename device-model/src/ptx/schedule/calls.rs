//! Calls and returns, and with them the forking and joining of an OpenMP thread's lanes.
//!
//! A lane's frames lie end to end, so a callee's frame starts just after its caller's registers.
//! The caller writes the arguments there before it stops. Each frame's [`LINK`] word says where the
//! caller's frame is, and what happens after the return.
//!
//! In [`LaneMode::Uniform`] only lane 0 runs. When it calls a function with a `simd` region, the
//! call *forks*: the function starts on all 32 lanes, which *join* at its return. Forking at the
//! region itself would not do, since a compiler need not mark the region in a leaf function.

use micsim_sim_core::{DeviceAddr, DeviceFault};

use super::{KernelResult, Scheduler};
use crate::ptx::code::{
    Call, Callee, LINK, LOCALS, LaneField, LaneMode, PARAMETERS, PLAIN_LINKS, POSITION, Position,
};
use crate::ptx::sites::Site;
use crate::ptx::warp::{LANES, Lane, lanes_in};

/// What follows the return of a frame.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AfterReturn {
    /// The caller goes on.
    Resume,
    /// The lane waits until all lanes have returned, and then lane 0 goes on alone.
    Join,
    /// Lane 0 made the call for this set of lanes. All of them get the result and go on.
    Broadcast(u32),
    /// The frame was the kernel's, so the thread ends.
    EndThread,
}

/// Packs a [`LINK`] word. Bits 0 to 29 hold the distance to the caller's frame, bits 30 and 31
/// the kind of return, and the upper half the lanes of a broadcast.
fn encode_link(distance: usize, after: AfterReturn) -> u64 {
    let (kind, lanes) = match after {
        AfterReturn::Resume => (0, 0),
        AfterReturn::Join => (1, 0),
        AfterReturn::Broadcast(lanes) => (2, lanes),
        AfterReturn::EndThread => (3, 0),
    };
    distance as u64 | (kind * PLAIN_LINKS) | u64::from(lanes) << 32
}

/// The distance to the caller's frame, and what follows the return.
fn decode_link(link: u64) -> (usize, AfterReturn) {
    let after = match link / PLAIN_LINKS % 4 {
        0 => AfterReturn::Resume,
        1 => AfterReturn::Join,
        2 => AfterReturn::Broadcast(broadcast_lanes(link)),
        _ => AfterReturn::EndThread,
    };
    ((link % PLAIN_LINKS) as usize, after)
}

fn broadcast_lanes(link: u64) -> u32 {
    (link >> 32) as u32
}

/// A frame whose arguments are in place, but which has not been entered.
#[derive(Clone, Copy)]
struct NewFrame {
    /// Where the frame starts among the team's frames.
    index: usize,
    variant: usize,
    /// The number of arguments that were passed.
    arguments: usize,
    /// The address of the function's local variables.
    locals: u64,
}

impl Scheduler<'_, '_> {
    /// Gives each active lane of a new warp its first frame.
    pub(super) fn start_lanes(&mut self, warp: usize, variant: usize) -> KernelResult {
        if self.warps[warp].active != 1 {
            self.touch_lanes(warp);
        }
        for lane in lanes_in(self.warps[warp].active) {
            let (index, words) = (self.warps[warp].lanes[lane].frame, &**self.first_frame);
            self.frames[index + LOCALS as usize..][..words.len()].copy_from_slice(words);
            let new = NewFrame {
                index,
                variant,
                arguments: words.len() - 1,
                locals: words[0],
            };
            self.enter(warp, lane, new, AfterReturn::EndThread)?;
        }
        Ok(())
    }

    /// Makes `new` the top frame of a lane. Parameters without an argument are zero.
    fn enter(
        &mut self,
        warp: usize,
        lane: usize,
        new: NewFrame,
        after: AfterReturn,
    ) -> KernelResult {
        let code = self.launch.program.code(new.variant);
        let lane = &mut self.warps[warp].lanes[lane];
        if new.index + code.frame_extent > lane.frames_end {
            return Err(DeviceFault::StackOverflow.into());
        }
        let start = Position {
            variant: new.variant,
            block: 0,
        };
        let frame = &mut self.frames[new.index..];
        frame[POSITION as usize] = start.word();
        frame[LINK as usize] = encode_link(new.index - lane.frame, after);
        frame[LOCALS as usize] = new.locals;
        for missing in new.arguments..code.parameters as usize {
            frame[PARAMETERS as usize + missing] = 0;
        }
        lane.frame = new.index;
        Ok(())
    }

    /// Makes a call for the running lane, whose code is in `mode`.
    pub(super) fn call(&mut self, warp: usize, call: Call, mode: LaneMode) -> KernelResult {
        self.start_call(warp, call, mode, AfterReturn::Resume)
    }

    /// Has lane 0 make a call on behalf of all `lanes`, which wait for its result.
    pub(super) fn call_uniformly(&mut self, warp: usize, call: Call, lanes: u32) -> KernelResult {
        if lanes & 1 == 0 || lanes != self.warps[warp].active {
            let what = "lanes that differ outside a `simd` region";
            return Err(DeviceFault::Unsupported(what.into()).into());
        }
        self.count_issues(warp, u32::MAX);
        self.warps[warp].active = 1;
        self.warps[warp].sweep = 1;
        self.start_call(warp, call, LaneMode::Uniform, AfterReturn::Broadcast(lanes))
    }

    fn start_call(
        &mut self,
        warp: usize,
        call: Call,
        mode: LaneMode,
        after: AfterReturn,
    ) -> KernelResult {
        let lane = self.warps[warp].running();
        let state = &self.warps[warp].lanes[lane];
        let caller = self.launch.program.code(self.position(warp, lane).variant);
        let distance = caller.registers.len();
        let index = state.frame + distance;
        let depth = index + self.frames.share - state.frames_end;
        let arguments = call.arguments as usize;
        let locals = self.frames[state.frame + LOCALS as usize].wrapping_add(caller.locals);
        let function = match call.callee {
            Callee::Function(function) => function,
            Callee::Pointer => {
                let pointer = DeviceAddr::new(state.get(LaneField::Target));
                let function = self.launch.program.layout.function_at(pointer);
                function.ok_or_else(|| self.bad_call(pointer))?
            }
            Callee::Builtin(builtin) => {
                let passed = &self.frames[index + PARAMETERS as usize..][..arguments];
                let padded = std::array::from_fn(|index| passed.get(index).copied().unwrap_or(0));
                self.builtin(warp, builtin, padded)?;
                self.finish_call(warp, after);
                return Ok(());
            }
        };
        self.report_call(warp, function, index);
        let variant = self.launch.program.variant(function, mode)?;
        self.make_room(depth, variant)?;
        let new = NewFrame {
            index: self.warps[warp].lanes[lane].frame + distance,
            variant,
            arguments,
            locals,
        };
        if self.launch.program.code(variant).mode != mode {
            return self.fork(warp, new, after);
        }
        self.enter(warp, lane, new, after)?;
        self.preempt_if_quantum_used(warp, mode);
        Ok(())
    }

    /// The fault for a call through a pointer that leads to no function.
    fn bad_call(&self, pointer: DeviceAddr) -> DeviceFault {
        match pointer.offset_from(self.launch.memory.span().start) {
            Some(_) => DeviceFault::UnknownFunction(pointer),
            None => DeviceFault::ForeignCall,
        }
    }

    /// Starts on every lane the call that lane 0 is making. Each lane gets the frame at the same
    /// depth as lane 0's.
    fn fork(&mut self, warp: usize, new: NewFrame, after: AfterReturn) -> KernelResult {
        self.count_issues(warp, 1);
        self.recorder = None;
        let (caller, share) = (self.user_site(warp, 0), self.frames.share);
        self.enter(warp, 0, new, AfterReturn::Join)?;
        if let AfterReturn::Broadcast(lanes) = after {
            // Lane 0's link also keeps the broadcast that is to follow the join.
            self.frames[new.index + LINK as usize] |= u64::from(lanes) << 32;
        }
        self.warps[warp].active = u32::MAX;
        let is_outermost = !self.is_inside_fork(new.index);
        if !(is_outermost && self.fork_together(warp, caller, new.arguments)) {
            self.link_forked_lanes(warp, new.index - warp * LANES * share);
            let code = self.launch.program.code(new.variant);
            let words = new.index..new.index + (PARAMETERS + code.parameters) as usize;
            for index in (1..LANES).map(|lane| new.index + lane * share) {
                let link = self.frames[index + LINK as usize];
                self.frames.copy_within(words.clone(), index);
                self.frames[index + LINK as usize] = link;
            }
        }
        self.activate(warp, u32::MAX);
        Ok(())
    }

    /// Whether a uniform call has led to lane 0's `frame`, so that the other lanes have frames or wait without.
    fn is_inside_fork(&self, mut frame: usize) -> bool {
        loop {
            let link = self.frames[frame + LINK as usize];
            match decode_link(link) {
                (_, AfterReturn::EndThread) => return false,
                _ if broadcast_lanes(link) != 0 => return true,
                (distance, _) => frame -= distance,
            }
        }
    }

    /// Gives each lane from 1 on a frame at `depth` for a fork, which has only its link so far.
    pub(super) fn link_forked_lanes(&mut self, warp: usize, depth: usize) {
        self.touch_lanes(warp);
        for lane in 1..LANES {
            let fresh = self.new_lane(warp, lane);
            let (state, frame) = (&mut self.warps[warp].lanes[lane], fresh.frame + depth);
            // A lane that waits for a uniform call keeps its frames, which all lie below this one.
            // Any other lane has none, and what is left of its last launch means nothing.
            let below = state.frame.clamp(fresh.frame, frame);
            *state = Lane { frame, ..fresh };
            self.frames[frame + LINK as usize] = encode_link(frame - below, AfterReturn::Join);
        }
    }

    /// Makes `lanes` the active lanes, and gives each lane 0's elements of the per-lane arrays.
    fn activate(&mut self, index: usize, lanes: u32) {
        let warp = &mut self.warps[index];
        (warp.active, warp.sweep, warp.preempted) = (lanes, lanes, 0);
        (self.simt).copy_first_lane(&self.simt_warps[index], (index, warp), self.launch.memory);
    }

    /// Ends the lanes of a warp that have all returned on the SIMT engine.
    pub(super) fn return_together(&mut self, index: usize) {
        let have_frames = self.simt_warps[index].missing_frame().is_none();
        let result = self.simt.finish(&mut self.simt_warps[index]);
        let warp = &mut self.warps[index];
        let lanes = std::mem::take(&mut warp.active);
        if self.layout.thread_is_warp() {
            if let Some(result) = result {
                warp.lanes[0].set(LaneField::Result, result);
            }
            for lane in lanes_in(if have_frames { lanes & !1 } else { 0 }) {
                let frame = &mut warp.lanes[lane].frame;
                *frame -= decode_link(self.frames[*frame + LINK as usize]).0;
            }
        }
    }

    /// Ends a fork. All lanes have returned, and lane 0 has not yet left its frame.
    pub(super) fn join(&mut self, index: usize) {
        self.count_issues(index, u32::MAX);
        let warp = &mut self.warps[index];
        let link = self.frames[warp.lanes[0].frame + LINK as usize];
        let (distance, _) = decode_link(link);
        warp.lanes[0].frame -= distance;
        warp.active = 1;
        // Counting the issues gave a new quantum, so the turn must end here or it might never end.
        warp.yields = true;
        let waiting = broadcast_lanes(link);
        if waiting != 0 {
            self.finish_call(index, AfterReturn::Broadcast(waiting));
        }
    }

    /// Returns from the running lane's top frame, whose code is in `mode`.
    pub(super) fn return_from_call(&mut self, index: usize, mode: LaneMode) {
        self.report_return(index);
        let warp = &mut self.warps[index];
        let (distance, after) = decode_link(self.frames[warp.lane().frame + LINK as usize]);
        // `join` still needs the link in lane 0's frame.
        let awaits_join = after == AfterReturn::Join && warp.running() == 0;
        if after != AfterReturn::EndThread && !awaits_join {
            warp.lane().frame -= distance;
        }
        if after == AfterReturn::Resume {
            self.preempt_if_quantum_used(index, mode);
        } else {
            self.finish_call(index, after);
        }
    }

    /// Does what is to follow a call that has ended.
    fn finish_call(&mut self, index: usize, after: AfterReturn) {
        let warp = &mut self.warps[index];
        match after {
            AfterReturn::Resume => {}
            AfterReturn::Join => warp.active &= !warp.finish_lane(),
            AfterReturn::Broadcast(lanes) => {
                let result = warp.lanes[0].get(LaneField::Result);
                warp.yields = true;
                let depth = warp.lanes[0].frame + self.frames.share - warp.lanes[0].frames_end;
                self.simt_warps[index].uniform_call_returned(depth, result);
                if !self.simt_warps[index].is_running() {
                    warp.broadcast(lanes, result);
                }
                self.count_issues(index, 1);
                self.activate(index, lanes);
            }
            AfterReturn::EndThread => self.end_thread(index),
        }
    }

    /// Whether a lane that returns from its top frame is no longer active.
    pub(super) fn ends_on_return(&self, warp: usize, lane: usize) -> bool {
        let link = self.frames[self.warps[warp].lanes[lane].frame + LINK as usize];
        matches!(
            decode_link(link).1,
            AfterReturn::Join | AfterReturn::EndThread
        )
    }

    /// Walks up a lane's frames to the innermost that stands at a line of the user's source.
    pub(super) fn user_site(&self, warp: usize, mut lane: usize) -> Site {
        if let Some(site) = self.simt_warps[warp].user_site(self.launch.program) {
            return site;
        }
        let mut frame = self.warps[warp].lanes[lane].frame;
        loop {
            let position = Position::from_word(self.frames[frame + POSITION as usize]);
            let site = self.launch.program.block(position).site;
            if site != Site::UNKNOWN {
                return site;
            }
            frame = match decode_link(self.frames[frame + LINK as usize]) {
                (_, AfterReturn::EndThread) => return Site::UNKNOWN,
                // Only lane 0 has the frames below a fork.
                (_, AfterReturn::Join) if lane != 0 => {
                    lane = 0;
                    self.warps[warp].lanes[0].frame
                }
                (distance, _) => frame - distance,
            };
        }
    }
}
