//! Moves a warp's registers between its lanes' frames and the SIMT engine.
//!
//! Only the top frame of each lane is gathered, and only its live registers. The frames below stay
//! where they are, so a return from that frame is the scheduler's to handle.

use std::ops::Range;

use micsim_ptx::Type;

use super::calls::{Activation, Group};
use super::own_streams::has_own_streams;
use super::registers::{Affine, Register, Slot, ends_of};
use super::shuffles::{operand_for, source_lane};
use super::{MIN_LANES, Simt, SimtWarp};
use crate::ptx::code::{
    Call, LINK, LOCALS, LaneField, LaneMode, PARAMETERS, POSITION, Position, Stop, U64, WarpOp,
};
use crate::ptx::program::Program;
use crate::ptx::sites::Site;
use crate::ptx::warp::{Warp, lanes_in};

/// A warp as the other engines have it.
pub(in crate::ptx) struct LaneFrames<'a> {
    pub(in crate::ptx) warp: &'a mut Warp,
    /// The frames of all lanes of the team.
    pub(in crate::ptx) frames: &'a mut [u64],
    /// The words of each lane's frames.
    pub(in crate::ptx) share: usize,
}

impl LaneFrames<'_> {
    /// The index of a lane's first frame.
    fn start(&self, lane: usize) -> usize {
        self.warp.lanes[lane].frames_end - self.share
    }

    fn depth(&self, lane: usize) -> usize {
        self.warp.lanes[lane].frame - self.start(lane)
    }

    fn register(&self, lane: usize, slot: Slot) -> u64 {
        self.frames[self.warp.lanes[lane].frame + slot as usize]
    }

    fn position(&self, lane: usize) -> Position {
        Position::from_word(self.register(lane, POSITION))
    }

    /// Whether the first two lanes [have streams of their own](super::own_streams).
    pub(in crate::ptx) fn has_own_streams(&self, program: &Program) -> bool {
        let mut lanes = lanes_in(self.warp.active);
        let (Some(first), Some(second)) = (lanes.next(), lanes.next()) else {
            return false;
        };
        let position = self.position(first);
        let value = |lane: usize, slot| self.register([first, second][lane], slot);
        position.word() == self.position(second).word()
            && has_own_streams(program.code(position.variant), position.block, value)
    }

    /// The depth and the variant of the lanes' top frames, if enough lanes can run and all agree.
    pub(in crate::ptx) fn common_frame(&self) -> Option<(usize, usize)> {
        if self.warp.runnable().count_ones() < MIN_LANES || self.warp.at_barrier != 0 {
            return None;
        }
        let frame_of = |lane| (self.depth(lane), self.position(lane).variant);
        let mut frames = lanes_in(self.warp.active).map(frame_of);
        frames
            .next()
            .filter(|&first| frames.all(|frame| frame == first))
    }
}

/// Gives each of the first set of lanes its `word`, as a formula if one fits. The second set keeps its own.
fn fill(register: &mut Register, ty: Type, sets: [u32; 2], word: impl Fn(usize) -> u64) {
    lanes_in(sets[0]).for_each(|lane| register.set_value(ty, lane, word(lane)));
    register.fit(ty, sets);
}

/// What the scheduler knows of the frame in which a warp is gathered.
pub(in crate::ptx) struct FirstCall {
    /// See [`LaneFrames::common_frame`].
    pub(in crate::ptx) frame: (usize, usize),
    /// The user's line that led to the frame.
    pub(in crate::ptx) caller: Site,
    /// Whether a lane that returns from the frame is no longer active.
    pub(in crate::ptx) ends_on_return: bool,
    /// The instructions that the lanes have run in their present quantum.
    pub(in crate::ptx) issues: u64,
}

impl FirstCall {
    /// For the first frame of a kernel or of a fork.
    pub(in crate::ptx) fn at_start(frame: (usize, usize), caller: Site) -> Self {
        Self {
            frame,
            caller,
            ends_on_return: true,
            issues: 0,
        }
    }
}

impl Simt {
    /// Takes over the active lanes of a warp. Returns false if their function cannot run here.
    pub(in crate::ptx) fn gather(
        &mut self,
        warp: &mut SimtWarp,
        from: &LaneFrames,
        first: FirstCall,
        program: &Program,
    ) -> bool {
        let (depth, variant) = first.frame;
        debug_assert!(program.code(variant).mode != LaneMode::Uniform);
        let Some(mut call) = self.functions.activate(program, variant) else {
            return false;
        };
        call.depth = depth;
        call.lanes = from.warp.active;
        call.caller = first.caller;
        let mut rest = call.lanes;
        while let Some(lane) = lanes_in(rest).next() {
            let block = from.position(lane).block;
            let alike = lanes_in(rest).filter(|&other| from.position(other).block == block);
            let group = Group {
                rank: call.code.ranks[block as usize],
                lanes: alike.map(|lane| 1 << lane).sum(),
            };
            call.gather_group(group, from, program.code(variant).parameters);
            rest &= !group.lanes;
        }
        warp.ends_on_return = first.ends_on_return;
        warp.lacks_frames = false;
        warp.begin_stay(call, from.warp, first.issues, program);
        true
    }

    /// Has the active lanes of a warp begin a function here, if there are enough of them. `words`
    /// are what the frame of each would hold, from [`LOCALS`] on.
    pub(in crate::ptx) fn start(
        &mut self,
        warp: &mut SimtWarp,
        lanes: &Warp,
        first: FirstCall,
        words: &[u64],
        program: &Program,
    ) -> bool {
        let (depth, variant) = first.frame;
        let is_wide = lanes.active.count_ones() >= MIN_LANES;
        let Some(mut call) = is_wide
            .then(|| self.functions.activate(program, variant))
            .flatten()
        else {
            return false;
        };
        (call.depth, call.lanes, call.caller, call.last_stop) =
            (depth, lanes.active, first.caller, 0);
        let given = words
            .len()
            .min(1 + program.code(variant).parameters as usize);
        call.zero_registers(LOCALS + given as Slot, lanes.active);
        for (register, &word) in call.registers[LOCALS as usize..]
            .iter_mut()
            .zip(&words[..given])
        {
            register.set_uniform(U64, [lanes.active, 0], word);
        }
        call.resume(Group {
            rank: 0,
            lanes: lanes.active,
        });
        (warp.ends_on_return, warp.lacks_frames) = (first.ends_on_return, true);
        warp.begin_stay(call, lanes, first.issues, program);
        true
    }

    /// Writes back the frames of a warp that has [left](super::SimtExit::Left).
    pub(in crate::ptx) fn scatter(&mut self, warp: &mut SimtWarp, to: &mut LaneFrames) {
        let mut caller_depth = None;
        for (level, call) in warp.calls.iter().enumerate() {
            if let Some(callee) = warp.calls.get(level + 1) {
                let calling = Group {
                    rank: call.last_stop,
                    lanes: callee.lanes,
                };
                call.scatter_position(calling, caller_depth, to);
                call.scatter_slots(0..call.code.registers, calling, to);
            }
            for &group in &call.stopped.0 {
                call.scatter_position(group, caller_depth, to);
                call.scatter_slots(0..Slot::MAX, group, to);
            }
            caller_depth = Some(call.depth);
        }
        self.functions.recycle(warp.calls.drain(..));
    }
}

impl SimtWarp {
    /// Makes `call` the first of a warp, whose lanes have run so many instructions of their quantum.
    fn begin_stay(
        &mut self,
        mut call: Box<Activation>,
        warp: &Warp,
        issues: u64,
        program: &Program,
    ) {
        self.is_lockstep = program.code(call.code.variant).mode == LaneMode::Lockstep;
        let lanes = call.lanes;
        let [first, _] = ends_of(lanes);
        for &field in &LaneField::SPECIAL_REGISTERS {
            // A warp comes here only if its lanes lie in one row of the team.
            let stride = matches!(field, LaneField::Lane | LaneField::ThreadX).into();
            let formula = Affine::through(first, warp.lanes[first].get(field), stride);
            self.special_registers[field as usize].set_affine([lanes, 0], formula);
        }
        call.set_special_registers(&self.special_registers);
        (self.alive, self.result) = (lanes, None);
        self.pace.begin_stay(issues);
        self.calls.push(call);
    }

    /// Writes as much of lane 0's frames as it needs for a [uniform
    /// call](super::SimtExit::UniformCall), and returns the call. The warp stays here until that ends.
    pub(in crate::ptx) fn park(&mut self, to: &mut LaneFrames) -> Call {
        let mut caller_depth = None;
        let first_lane = |call: &Activation| Group {
            rank: call.last_stop,
            lanes: 1,
        };
        for call in &self.calls {
            call.scatter_position(first_lane(call), caller_depth, to);
            caller_depth = Some(call.depth);
        }
        let call = self.top();
        call.scatter_slots(call.code.registers..Slot::MAX, first_lane(call), to);
        let (Stop::WarpSync(WarpOp::UniformCall(callee)), _) = call.stop_at(call.last_stop) else {
            unreachable!("a warp is parked only at a uniform call")
        };
        self.is_parked = true;
        callee
    }
}

impl Activation {
    /// Takes over lanes that stand at the stop of one block.
    fn gather_group(&mut self, group: Group, from: &LaneFrames, parameters: u32) {
        let code = self.code.clone();
        let block = &code.blocks[group.rank as usize];
        let (stop, next) = self.stop_at(group.rank);
        // The other engines zero the registers of a new frame only when they resume it.
        let mut written = code.registers;
        if stop == Stop::Start {
            written = PARAMETERS + parameters;
            self.zero_registers(written, group.lanes);
        }
        let waiting = group.lanes & from.warp.at_warp_sync;
        let going_on = group.lanes ^ waiting;
        let live_after = &code.blocks[next as usize].live_at_start;
        for (lanes, live) in [(waiting, &block.live_at_end), (going_on, live_after)] {
            let sets = [lanes, self.lanes & !lanes];
            for slot in live.ones().filter(|_| lanes != 0) {
                let (register, ty) = (&mut self.registers[slot], code.types[slot]);
                match code.operand_field(slot as Slot) {
                    Some(LaneField::Target) => fill(register, ty, sets, |lane| {
                        let source = from.warp.lanes[lane].get(LaneField::Target);
                        operand_for(block.source_operation(), source, lane)
                    }),
                    Some(field) => {
                        fill(register, ty, sets, |lane| from.warp.lanes[lane].get(field))
                    }
                    None if (written..code.registers).contains(&(slot as Slot)) => {}
                    None if slot as Slot >= code.first_field => {}
                    None => fill(register, ty, sets, |lane| from.register(lane, slot as Slot)),
                }
            }
        }
        if waiting != 0 {
            self.stopped.add(Group {
                lanes: waiting,
                ..group
            });
        }
        if going_on != 0 {
            self.resume(Group {
                lanes: going_on,
                ..group
            });
        }
        self.last_stop = group.rank;
    }

    /// Makes this call the top frame of a group's lanes. `caller_depth` is that of the frame below,
    /// unless the lanes' own link to that frame still holds.
    fn scatter_position(&self, group: Group, caller_depth: Option<usize>, to: &mut LaneFrames) {
        let position = self.position(group.rank).word();
        for lane in lanes_in(group.lanes) {
            let frame = to.start(lane) + self.depth;
            to.warp.lanes[lane].frame = frame;
            to.frames[frame + POSITION as usize] = position;
            to.frames[frame + LOCALS as usize] = self.registers[LOCALS as usize].word(lane);
            if let Some(caller_depth) = caller_depth {
                to.frames[frame + LINK as usize] = (self.depth - caller_depth) as u64;
            }
        }
    }

    /// Writes those of `slots` that a group needs at its stop to its lanes' frames and fields.
    fn scatter_slots(&self, slots: Range<Slot>, Group { rank, lanes }: Group, to: &mut LaneFrames) {
        let (code, block) = (&self.code, &self.code.blocks[rank as usize]);
        let frames = to.warp.lanes.each_ref().map(|lane| lane.frame);
        for slot in (block.live_at_end.ones()).filter(|&slot| slots.contains(&(slot as Slot))) {
            let field = code.operand_field(slot as Slot);
            if field.is_none() && slot as Slot >= code.first_field {
                continue;
            }
            let words = self.registers[slot].values(code.types[slot]);
            let Some(field) = field else {
                lanes_in(lanes).for_each(|lane| to.frames[frames[lane] + slot] = words[lane]);
                continue;
            };
            for lane in lanes_in(lanes) {
                let word = match (field, block.source_operation()) {
                    (LaneField::Target, operation @ Some(_)) => {
                        source_lane(operation, words[lane], lane) as u64
                    }
                    _ => words[lane],
                };
                to.warp.lanes[lane].set(field, word);
            }
        }
    }
}
