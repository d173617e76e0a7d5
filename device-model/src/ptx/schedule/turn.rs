//! One turn of one warp: runs its lanes on an engine, and handles each stop that they reach.
//!
//! Compiled code handles the commonest stops itself. It must do exactly what this file does.

use micsim_sim_core::DeviceFault;

use super::together::AfterRun;
use super::{KernelFault, KernelResult, Scheduler};
use crate::ptx::access::BadAccess;
use crate::ptx::code::{BasicBlock, LaneMode, POSITION, Position, Stop, Terminator};
use crate::ptx::engine::{EngineExit, EngineState};
use crate::ptx::interpreter::Interpreter;
use crate::ptx::warp::{WarpState, first_lanes};

/// The stop that ends the block of a lane which is not running.
#[inline]
fn stop_of(block: &BasicBlock) -> &Stop {
    match &block.end {
        Terminator::Pause(stop, _) | Terminator::Finish(stop) => stop,
        Terminator::Jump(_) | Terminator::Branch(..) => {
            unreachable!("a lane that is not running stands at a stop")
        }
    }
}

impl Scheduler<'_, '_> {
    /// Runs a warp until it yields, blocks at a barrier or finishes.
    pub(super) fn turn(&mut self, index: usize) -> KernelResult {
        while self.warps[index].state == WarpState::Ready {
            let after = match self.simt_warps[index].is_running() {
                true => self.run_together(index)?,
                false => self.run_sweeps(index)?,
            };
            if after == AfterRun::EndTurn {
                break;
            }
        }
        Ok(())
    }

    /// Runs a warp's lanes one at a time, until its turn ends or it goes to the SIMT engine.
    fn run_sweeps(&mut self, index: usize) -> KernelResult<AfterRun> {
        let mut may_gather = true;
        while self.warps[index].state == WarpState::Ready && !self.simt_warps[index].is_running() {
            let warp = &mut self.warps[index];
            let is_one_lane = warp.active == 1;
            if !is_one_lane && std::mem::take(&mut may_gather) {
                self.gather_if_converged(index);
            } else if warp.sweep != 0 {
                self.advance(index)?;
                // A lane that ran for its whole warp may have ended a uniform call.
                may_gather = is_one_lane;
            } else if std::mem::take(&mut warp.yields) {
                // Preempted lanes that run in lockstep must catch up before any other lane stores,
                // so the next turn starts with a sweep of those lanes alone.
                let preempted = std::mem::take(&mut warp.preempted);
                warp.sweep = if self.layout.thread_is_warp() {
                    preempted
                } else {
                    0
                };
                return Ok(AfterRun::EndTurn);
            } else if warp.runnable() != 0 {
                warp.sweep = warp.runnable();
            } else if warp.at_warp_sync != 0 {
                self.complete_warp_sync(index)?;
                may_gather = true;
            } else if warp.at_barrier != 0 {
                let arrival = self.take_arrival(index);
                self.arrive(index, arrival);
                may_gather = true;
            } else if self.layout.thread_is_warp() {
                // No lane is active, so all have returned from a function with a `simd` region.
                self.join(index);
            } else {
                self.end_warp(index, u32::MAX);
            }
        }
        Ok(AfterRun::GoOn)
    }

    /// Where the top frame of a lane stands.
    #[inline]
    pub(super) fn position(&self, warp: usize, lane: usize) -> Position {
        let frame = self.warps[warp].lanes[lane].frame;
        Position::from_word(self.frames[frame + POSITION as usize])
    }

    /// The stop at which a lane stands.
    #[inline]
    pub(super) fn stop(&self, warp: usize, lane: usize) -> Stop {
        *stop_of(self.launch.program.block(self.position(warp, lane)))
    }

    /// Runs the warp's running lane to a stop and handles the stop. Compiled code may go on through
    /// further stops and lanes before it returns.
    fn advance(&mut self, warp: usize) -> KernelResult {
        let lane = self.warps[warp].running();
        let variant = self.position(warp, lane).variant;
        let exit = self.run_engine(warp, variant);
        if !self.accesses.pending.is_empty() {
            self.report_accesses(warp, variant);
        }
        match exit {
            Ok(EngineExit::AtStop) => self.handle_stop(warp),
            Ok(EngineExit::StopHandled) => Ok(()),
            Err(bad) => Err(KernelFault::of_access(&bad, self.launch.memory)),
        }
    }

    /// Runs compiled code if the lane's function has any, and else the interpreter. A check for a
    /// livelock always uses the interpreter, which alone can hash stores, and so do a turn that
    /// a probe follows and a team that is being recorded.
    fn run_engine(&mut self, index: usize, variant: usize) -> Result<EngineExit, BadAccess> {
        let quantum = self.quantum(self.launch.program.code(variant).mode);
        let launch = &mut self.launch;
        let warp = &mut self.warps[index];
        let checks_livelock = self.history.is_some();
        if let Some(jit) = &mut launch.jit
            && !checks_livelock
            && self.path.is_none()
            && self.recorder.is_none()
            && jit.is_ready(launch.program, variant, launch.memory, self.frames.share)
        {
            let state = EngineState {
                warp,
                frames: self.frames,
                memory: launch.memory,
                accesses: self.accesses,
            };
            return jit.run(variant, state);
        }
        let code = launch.program.code(variant);
        let lane = warp.lane();
        let instructions_before = lane.counts.instructions();
        let bytes_before = launch.memory.traffic().total();
        let frame_offset = lane.frame + self.frames.share - lane.frames_end;
        self.recorder
            .take_if(|recorder| !recorder.resume(index, frame_offset, code));
        let interpreter = Interpreter {
            code,
            frame_offset,
            recorder: self.recorder.as_deref_mut(),
            frame: &mut self.frames[lane.frame..lane.frame + code.frame_extent],
            lane,
            memory: launch.memory,
            accesses: self.accesses,
            path: self.path.as_mut(),
            branches: launch.jit.as_mut().and_then(|jit| jit.branches(code)),
            quantum,
            memory_changes: self
                .history
                .as_mut()
                .map(|history| &mut history.memory_changes),
        };
        interpreter.run()?;
        let instructions = warp.lane().counts.instructions() - instructions_before;
        if let Some(jit) = &mut launch.jit {
            jit.record_interpreted(
                variant,
                instructions,
                launch.memory.traffic().total() - bytes_before,
            );
        }
        let mode = code.mode;
        self.report_path(index, mode, instructions);
        Ok(EngineExit::AtStop)
    }

    /// Does what the stop of the running lane asks for.
    pub(super) fn handle_stop(&mut self, index: usize) -> KernelResult {
        let lane = self.warps[index].running();
        let position = self.position(index, lane);
        let code = self.launch.program.code(position.variant);
        let mode = code.mode;
        let warp = &mut self.warps[index];
        match *stop_of(&code.blocks[position.block as usize]) {
            Stop::Start | Stop::Loop => self.preempt_if_quantum_used(index, mode),
            Stop::Store => {
                warp.finish_lane();
            }
            Stop::Spin => {
                warp.finish_lane();
                warp.yields = true;
            }
            Stop::WarpSync(_) => warp.at_warp_sync |= warp.finish_lane(),
            Stop::Barrier { .. } => warp.at_barrier |= warp.finish_lane(),
            Stop::Call(call) => self.call(index, call, mode)?,
            Stop::Return => self.return_from_call(index, mode),
            Stop::Exit => self.end_thread(index),
            Stop::Trap => return Err(DeviceFault::Trap.into()),
            Stop::Unsupported(message) => {
                let message = code.unsupported_messages[message as usize].clone();
                return Err(DeviceFault::Unsupported(message).into());
            }
        }
        Ok(())
    }

    /// The instructions after which a lane in `mode` lets others run, in this turn.
    #[inline]
    fn quantum(&self, mode: LaneMode) -> u64 {
        match (&self.history, &self.path) {
            (Some(_), _) => 1,
            (_, Some(_)) => mode.followed_quantum(),
            _ => mode.quantum(),
        }
    }

    /// Preempts the running lane if it has used up its quantum. The scheduler checks this at each
    /// loop, call and return.
    pub(super) fn preempt_if_quantum_used(&mut self, warp: usize, mode: LaneMode) {
        let instructions = self.warps[warp].lane().counts.instructions();
        if instructions >= self.quantum(mode) || self.history.is_some() {
            self.preempt(warp);
        }
    }

    /// Takes the running lane out of this sweep, and ends the warp's turn after the sweep.
    pub(super) fn preempt(&mut self, index: usize) {
        self.flush_counts(index, self.warps[index].running());
        let warp = &mut self.warps[index];
        warp.preempted |= warp.finish_lane();
        warp.yields = true;
    }

    /// Ends the running thread, which is either the whole warp or its running lane.
    pub(super) fn end_thread(&mut self, index: usize) {
        let warp = &mut self.warps[index];
        if self.layout.thread_is_warp() {
            let lanes = warp.active;
            self.end_warp(index, lanes);
        } else {
            warp.active &= !warp.finish_lane();
        }
    }

    /// Ends a warp, and counts the last issues of those of `lanes` that it has.
    fn end_warp(&mut self, index: usize, lanes: u32) {
        self.count_issues(index, lanes & first_lanes(self.lanes_in_warp(index)));
        self.warps[index].state = WarpState::Done;
        self.unfinished_warps -= 1;
        self.release_barriers();
    }
}
