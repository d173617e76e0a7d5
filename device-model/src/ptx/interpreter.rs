//! The reference engine: runs one lane from one stop to the next, an operation at a time.
//!
//! The interpreter keeps every register in the lane's frame and handles no stop itself, so it is
//! short enough to check by reading. It runs each function until the JIT finds that function hot,
//! and the tests compare the JIT with it.

use micsim_ptx::Type;
use micsim_sim_core::Access;

use super::access::{
    AccessBuffer, AccessKind, BadAccess, MemoryAccess, locate, locate_overhanging,
};
use super::arithmetic::{evaluate, extend};
use super::code::{
    Address, BasicBlock, BlockId, FunctionCode, LaneField, Op, PARAMETERS, POSITION, Position,
    Stop, Terminator,
};
use super::path::PathStep;
use super::replay::Recorder;
use super::warp::Lane;
use crate::hash::mix;
use crate::memory::Memory;

/// One run of one lane.
pub(super) struct Interpreter<'a> {
    pub(super) code: &'a FunctionCode,
    /// The lane's top frame, and the words after it that hold a callee's arguments.
    pub(super) frame: &'a mut [u64],
    /// Where that frame starts among the lane's own frames.
    pub(super) frame_offset: usize,
    pub(super) lane: &'a mut Lane,
    pub(super) memory: &'a mut Memory,
    /// Where accesses are kept for the probe.
    pub(super) accesses: &'a mut AccessBuffer,
    /// Where the lane's [path](super::path) is kept, if a probe follows it.
    pub(super) path: Option<&'a mut Vec<u64>>,
    pub(super) recorder: Option<&'a mut Recorder>,
    /// A hash of how memory has changed, while the scheduler checks for a livelock.
    pub(super) memory_changes: Option<&'a mut u64>,
    /// How often each block has been left for its first successor and for its second, if the JIT asks.
    pub(super) branches: Option<&'a mut [[u32; 2]]>,
    /// The count of instructions at which a [`Stop::Loop`] stops the lane.
    pub(super) quantum: u64,
}

impl<'a> Interpreter<'a> {
    /// Resumes the lane where its frame stands, and leaves the frame standing at the next stop.
    #[inline(never)]
    pub(super) fn run(mut self) -> Result<(), BadAccess> {
        // Apart from `self`, the frame's address can stay in a register.
        let (code, frame) = (self.code, std::mem::take(&mut self.frame));
        let mut position = Position::from_word(frame[POSITION as usize]);
        let Terminator::Pause(stop, mut id) = code.blocks[position.block as usize].end else {
            unreachable!("a lane resumes only where it paused")
        };
        self.count_way(position.block, 0);
        if stop == Stop::Start {
            // What earlier frames left in these words depends on the engine, so it must not show.
            frame[(PARAMETERS + code.parameters) as usize..code.registers.len()].fill(0);
        }
        loop {
            let block = &code.blocks[id as usize];
            let repeats_lane_0 = block.redundant && self.lane.get(LaneField::Lane) != 0;
            self.lane.counts.0 += if repeats_lane_0 {
                block.cost.instructions()
            } else {
                block.cost.0
            };
            if let Some(path) = &mut self.path {
                let step = PathStep::new(self.frame_offset, position);
                path.push(step.with_block(id).0);
            }
            match self.recorder.take() {
                None => {
                    for op in &block.ops {
                        self.execute(op, frame)?;
                    }
                }
                Some(recorder) => self.execute_recorded(block, frame, recorder)?,
            }
            match self.next_block(id, block.end, frame) {
                Some(next) => id = next,
                None => break,
            }
        }
        position.block = id;
        frame[POSITION as usize] = position.word();
        Ok(())
    }

    /// The block that follows the `end` of the block `id`, or `None` if the lane stops there.
    #[inline]
    fn next_block(&mut self, id: BlockId, end: Terminator, frame: &[u64]) -> Option<BlockId> {
        match end {
            Terminator::Jump(next) => Some(next),
            Terminator::Branch(predicate, ways) => {
                let way = usize::from(frame[predicate as usize] & 1 == 0);
                self.count_way(id, way);
                Some(ways[way])
            }
            Terminator::Pause(Stop::Loop, next) => {
                (self.lane.counts.instructions() < self.quantum).then_some(next)
            }
            Terminator::Pause(..) | Terminator::Finish(_) => None,
        }
    }

    /// Notes that the block `id` is left for its successor number `way`.
    #[inline]
    fn count_way(&mut self, id: BlockId, way: usize) {
        if let Some(branches) = &mut self.branches {
            let count = &mut branches[id as usize][way];
            *count = count.saturating_add(1);
        }
    }

    /// Runs the operations of a block, and tells `recorder` of each.
    #[cold]
    fn execute_recorded(
        &mut self,
        block: &BasicBlock,
        frame: &mut [u64],
        recorder: &'a mut Recorder,
    ) -> Result<(), BadAccess> {
        for op in &block.ops {
            let words = op.inputs().map(|input| input.word_in(frame));
            self.execute(op, frame)?;
            let result = match *op {
                Op::WriteField { ty, .. } | Op::SetArgument { ty, .. } => extend(ty, words[0]),
                _ => op.written().map_or(0, |to| frame[to as usize]),
            };
            recorder.operation(op, words, result, self.memory);
        }
        recorder.end(block.end);
        self.recorder = Some(recorder);
        Ok(())
    }

    #[inline(always)]
    fn execute(&mut self, op: &Op, frame: &mut [u64]) -> Result<(), BadAccess> {
        match *op {
            Op::Compute {
                operation,
                ty,
                to,
                from: [a, b, c],
            } => {
                frame[to as usize] = evaluate(
                    operation,
                    ty,
                    [a.word_in(frame), b.word_in(frame), c.word_in(frame)],
                );
            }
            Op::Load { ty, to, at } => {
                let offset = self.locate(at.base.word_in(frame), at, ty, None)?;
                frame[to as usize] = extend(ty, self.memory.read(offset));
            }
            Op::Store { ty, from, at } => {
                let value = from.word_in(frame);
                let offset = self.locate(at.base.word_in(frame), at, ty, Some(value))?;
                self.store(offset, ty, value);
            }
            Op::ReadField { field, to } => frame[to as usize] = self.lane.get(field),
            Op::WriteField { field, ty, from } => {
                self.lane.set(field, extend(ty, from.word_in(frame)))
            }
            Op::SetArgument { index, ty, from } => {
                frame[self.code.registers.len() + (PARAMETERS + index) as usize] =
                    extend(ty, from.word_in(frame));
            }
        }
        Ok(())
    }

    /// Checks, counts and records an access, and returns its offset in the memory's region.
    /// `base` is the value of the address's base. `stored` is that of a store, and absent for a load.
    #[inline(always)]
    fn locate(
        &mut self,
        base: u64,
        at: Address,
        ty: Type,
        stored: Option<u64>,
    ) -> Result<usize, BadAccess> {
        let direction = stored.map_or(Access::Read, |_| Access::Write);
        let addr = base.wrapping_add_signed(at.offset);
        let addr = self.memory.translate(addr);
        let kind = AccessKind::new(direction, at.is_atomic);
        let mut access = MemoryAccess::single(addr, ty.size() as u8, kind, at.site);
        let offset = locate(self.memory, self.lane, &access)
            .or_else(|| {
                at.may_overhang
                    .then(|| locate_overhanging(self.memory, &access))?
            })
            .ok_or(BadAccess(access))?;
        access.lane = self.lane.get(LaneField::Lane) as u8;
        if let Some(value) = stored.filter(|_| self.accesses.marks_silent_stores) {
            access.is_silent = extend(Type::Bits(ty.bits()), value ^ self.memory.read(offset)) == 0;
        }
        self.accesses.record(access);
        if let Some(path) = &mut self.path {
            path.push(addr);
        }
        Ok(offset)
    }

    /// Stores `value`. The hash of changes is of the aligned word around it, so that it sees the same
    /// words whatever the size of a store.
    #[inline]
    fn store(&mut self, offset: usize, ty: Type, value: u64) {
        let aligned = offset / 8 * 8;
        let old = self
            .memory_changes
            .is_some()
            .then(|| self.memory.read(aligned));
        self.memory.write(offset, ty.size() as usize, value);
        if let (Some(changes), Some(old)) = (&mut self.memory_changes, old) {
            let place = mix(0, aligned as u64);
            **changes ^= mix(place, old) ^ mix(place, self.memory.read(aligned));
        }
    }
}
