//! The state that compiled SIMT code and Rust share, and the Rust functions that the code calls.
//!
//! Compiled code keeps a register's formula and words where the interpreter does, but knows their
//! forms from its plan, and does not write them down. So the registers are *described* before the
//! interpreter sees them, and must *conform* to the plan before compiled code does.
#![expect(unsafe_code)]

use std::mem::MaybeUninit;

use micsim_ptx::Type;
use micsim_sim_core::Access;

use super::plan::REMEMBERING_ACCESSES;
use super::segments::Segment;
use crate::memory::lines::{ENTRY, LINE};
use crate::memory::{LOCAL, LocalExtent};
use crate::ptx::access::{AccessKind, BadAccess, MemoryAccess, locate};
use crate::ptx::code::{LOCAL_WINDOW, PackedCounts};
use crate::ptx::simt::arithmetic::Execution;
use crate::ptx::simt::code::{Rank, SimtCode};
use crate::ptx::simt::counting::LaneInstructions;
use crate::ptx::simt::observations::{Form, Observations, describe};
use crate::ptx::simt::private::PrivateWords;
use crate::ptx::simt::registers::{Affine, Register, Slot};
use crate::ptx::simt::step::Step;
use crate::ptx::simt::warp_memory::WarpMemory;
use crate::ptx::sites::Site;
use crate::ptx::warp::{BarrierArrival, LANES, Lane};

/// Where the running lanes stand when compiled code returns, or when a call of the interpreter does.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(super) enum Status {
    /// After a segment, with registers that conform.
    Conforming,
    /// At the start of a block.
    AtStart,
    /// After the steps of a block.
    AtEnd,
    /// The same, and their registers have been described.
    AtEndDescribed,
    /// Past a back edge at which their issues ran out, with the forms that the next block starts with.
    Paused,
    /// The same past a barrier, at which they have made their [arrival](Context::arrival).
    Arrived,
    Faulted,
}

/// The most blocks of a function at which lanes wait in compiled code.
pub(super) const MAX_WAITING_PLACES: usize = 64;

/// For reads and for writes, which of 16 bytes of the line table are the marks of some lines.
pub(super) type MarksOfLines = [[u8; 16]; 2];

/// A warp's last element starts less than this many bytes after the line of its first.
const REACH: usize = LINE + LANES * size_of::<u64>();

/// The marks of the lines up to each such distance.
pub(super) static MARKS_OF_LINES: [MarksOfLines; REACH] = {
    let mut masks = [[[0; 16]; 2]; REACH];
    let mut reach = 0;
    while reach < REACH {
        let unused_bits = 8 * (16 - (reach / LINE + 1) * ENTRY);
        let reads = (u128::MAX / 0xffff * 0xff) >> unused_bits;
        masks[reach] = [reads.to_le_bytes(), (reads << 8).to_le_bytes()];
        reach += 1;
    }
    masks
};

/// A method of the [`Context`] that compiled code calls. Its arguments are in the context.
pub(super) type Callback = for<'c, 'a, 'm> extern "C" fn(&'c mut Context<'a, 'm>);

/// What compiled code tells a [`Callback`] of an access, in one word.
#[derive(Clone, Copy)]
pub(super) struct AccessShape {
    /// The distance from one lane's address to the next lane's.
    pub(super) stride: u64,
    pub(super) size: u64,
    pub(super) access: Access,
}

impl AccessShape {
    pub(super) fn word(self) -> u64 {
        self.stride << 8 | self.size << 1 | self.access as u64
    }

    fn from_word(word: u64) -> Self {
        Self {
            stride: word >> 8,
            size: word >> 1 & 0x7f,
            access: [Access::Read, Access::Write][word as usize & 1],
        }
    }
}

/// The part of a [`Context`] that belongs to the running warp.
///
/// The counts lie apart. Side by side, Rust would read them as one vector, and that must wait until the code's
/// separate stores have reached the cache.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct WarpContext {
    /// The counts of all lanes.
    pub(super) counts: PackedCounts,
    pub(super) instructions: *mut LaneInstructions,
    /// See [`Counts`](crate::ptx::simt::counting::Counts), for this and `synchronised`.
    pub(super) issues: u64,
    /// The warp's first [`Lane`].
    pub(super) lane_states: *const Lane,
    pub(super) synchronised: u64,
    /// The first of the call's registers.
    pub(super) registers: *mut Register,
    /// All lanes of the call.
    pub(super) call_lanes: u32,
    /// The block of the running lanes, and those lanes: first where they start, and then where they end.
    pub(super) rank: Rank,
    pub(super) lanes: u32,
    /// The lanes of the call that take no part in this run.
    pub(super) bystanders: u32,
    /// See [`Limits`](crate::ptx::simt::calls::Limits), for this and the next two fields.
    pub(super) max_rank: Rank,
    pub(super) synchronising: u32,
    pub(super) max_issues: u64,
}

#[repr(C)]
pub(super) struct Context<'a, 'm> {
    pub(super) warp: WarpContext,
    /// The lanes that wait at each of the function's waiting places. Compiled code sets them when it returns,
    /// unless it has paused.
    pub(super) waiting: &'a mut [u32; MAX_WAITING_PLACES],

    /// What turns an address into an offset. As a constant, Cranelift would fold it into every sum with an offset.
    pub(super) minus_base: u64,
    /// The memory's [`own_start`](crate::memory::Memory::own_start).
    pub(super) region: *mut u8,
    /// The line table, and its epoch as a number and as a vector.
    pub(super) table: *mut u8,
    pub(super) epoch: u32,
    pub(super) epochs: [u8; 16],
    pub(super) marks_of_lines: &'static [MarksOfLines; REACH],
    /// The bytes read and written that missed the cache, and are not yet in the memory's traffic.
    pub(super) missed: [u64; 2],
    pub(super) private: *mut PrivateWords,
    /// The stores to local memory that the memory has not been told of.
    pub(super) local_stores: LocalExtent,
    /// See [`Memory::shared_start`](crate::memory::Memory::shared_start).
    pub(super) shared: *mut u8,
    /// For some accesses that all lanes share, the address that last passed its check in this run, and the host's
    /// pointer for it. The pointer is null until there is one.
    pub(super) checked_addresses: MaybeUninit<[u64; REMEMBERING_ACCESSES]>,
    pub(super) checked_pointers: [u64; REMEMBERING_ACCESSES],
    /// The block that follows a stop at which the lanes have paused or arrived.
    pub(super) next_rank: Rank,
    pub(super) arrival: &'a mut BarrierArrival,
    /// The callback that a rare path calls, and its arguments. Its result replaces the first. Passing them in
    /// registers would constrain the hot code around the call.
    pub(super) callback: MaybeUninit<Callback>,
    pub(super) arguments: [u64; 3],

    /// The fields from here on are Rust's alone.
    pub(super) code: &'a SimtCode,
    pub(super) segments: &'a [Segment],
    pub(super) observations: &'a mut Observations,
    pub(super) memory: &'a mut WarpMemory<'m>,
    pub(super) fault: Option<Box<BadAccess>>,
}

/// Gives `lanes` these forms in their registers, if their values allow that. Lanes other than
/// `others` may lose their values.
#[inline]
pub(super) fn conform(
    registers: &mut [Register],
    types: &[Type],
    forms: &[(Slot, Form)],
    sets: [u32; 2],
) -> bool {
    forms.iter().all(|&(slot, form)| {
        let (register, ty) = (&mut registers[slot as usize], types[slot as usize]);
        let Form::Affine(stride) = form else {
            register.expand(sets[0]);
            return true;
        };
        if ty != Type::Predicate
            && register
                .affine(sets[0])
                .is_some_and(|known| known.stride == stride)
        {
            return true;
        }
        let formula = register.formula_with(stride, ty, sets[0]);
        if let Some(formula) = formula.filter(|_| ty != Type::Predicate) {
            register.set_affine(sets, formula);
        }
        formula.is_some()
    })
}

impl Context<'_, '_> {
    /// Interprets the segment number `index` for `lanes`. If its results do not conform, this also
    /// interprets the rest of the block.
    fn interpret(&mut self, index: usize, lanes: u32) -> Status {
        // SAFETY: the call has a register for each type. They are lent for the whole run, and the compiled code
        // that shares them waits for this call.
        let registers =
            unsafe { std::slice::from_raw_parts_mut(self.warp.registers, self.code.types.len()) };
        let (segment, code) = (&self.segments[index], self.code);
        let block = &code.blocks[segment.rank as usize];
        self.observations.interpreted += segment.steps.len() as u64;
        for &slot in &segment.written {
            describe(&mut registers[slot as usize], Form::Varying, lanes);
        }
        for &(slot, form) in segment.inputs.iter() {
            describe(&mut registers[slot as usize], form, lanes);
        }
        if !self.run_steps(registers, block.steps_in(&segment.steps), lanes) {
            return Status::Faulted;
        }
        if conform(
            registers,
            &code.types,
            &segment.outputs,
            [lanes, self.warp.call_lanes & !lanes],
        ) {
            return Status::Conforming;
        }
        let rest = &block.steps[segment.steps.end..];
        let is_current = |slot: Slot| segment.outputs.iter().any(|&(output, _)| output == slot);
        for step in rest {
            step.visit_slots(&mut |slot, writes| {
                if writes && !is_current(slot) {
                    describe(&mut registers[slot as usize], Form::Varying, lanes);
                }
            });
        }
        for &(slot, form) in segment.untouched.iter() {
            describe(&mut registers[slot as usize], form, lanes);
        }
        self.observations.interpreted += rest.len() as u64;
        match self.run_steps(registers, rest, lanes) {
            true => Status::AtEndDescribed,
            false => Status::Faulted,
        }
    }

    /// Returns false after a fault.
    #[inline]
    fn run_steps(&mut self, registers: &mut [Register], steps: &[Step], lanes: u32) -> bool {
        let mut execution = Execution {
            registers,
            types: &self.code.types,
            lanes,
            others: self.warp.call_lanes & !lanes,
        };
        for step in steps {
            match execution.run(step, self.memory) {
                Ok(seen) => self.observations.note_step(step.number, seen),
                Err(fault) => {
                    self.fault = Some(Box::new(fault));
                    return false;
                }
            }
        }
        true
    }

    /// The arguments of a callback for an access: lane 0's address, the lanes, and the [`AccessShape`].
    fn access_in_arguments(&self) -> (Affine, u32, AccessShape) {
        let [base, lanes, shape] = self.arguments;
        let shape = AccessShape::from_word(shape);
        let stride = shape.stride;
        (Affine { base, stride }, lanes as u32, shape)
    }
}

/// Runs [`Context::interpret`] for the segment and the lanes in the arguments. The result is the status.
pub(super) extern "C" fn interpret(context: &mut Context) {
    let [index, lanes, _] = context.arguments;
    context.arguments[0] = context.interpret(index as usize, lanes as u32) as u64;
}

/// Runs [`WarpMemory::check_together`]. The result is where lane 0's element lies in the host's memory, or null.
pub(super) extern "C" fn check_together(context: &mut Context) {
    let (addresses, lanes, AccessShape { size, access, .. }) = context.access_in_arguments();
    let offset = (context.memory).check_together(addresses, size as usize, lanes, access);
    // Lane 0's element may lie below the block, and so in another part of a replica.
    let skipped = addresses.stride as usize * lanes.trailing_zeros() as usize;
    let first = offset.map(|offset| context.memory.memory.pointer(offset + skipped));
    context.arguments[0] = first.map_or(0, |first| first.wrapping_sub(skipped) as u64);
}

/// Runs [`WarpMemory::private_word`]. The result points to the word, or is null.
pub(super) extern "C" fn hold_word(context: &mut Context) {
    let (addresses, lanes, AccessShape { size, access, .. }) = context.access_in_arguments();
    let word = (context.memory).private_word(addresses, size as usize, lanes, access);
    context.arguments[0] = word.map_or(0, |word| std::ptr::from_mut(word) as u64);
}

/// Writes back and forgets the private words of local memory.
pub(super) extern "C" fn release_local_words(context: &mut Context) {
    let WarpMemory {
        memory,
        lanes,
        private,
        ..
    } = context.memory;
    let local_memory = [LOCAL_WINDOW, LOCAL_WINDOW + LOCAL as u64 - 1];
    private.release_between(local_memory, memory, lanes);
}

/// Checks and counts the access of one lane, whose number stands in for the lanes among the arguments. The
/// result is the host's pointer, or null.
pub(super) extern "C" fn check_lane(context: &mut Context) {
    let (Affine { base: addr, .. }, lane, shape) = context.access_in_arguments();
    let WarpMemory {
        memory,
        lanes,
        private,
        ..
    } = context.memory;
    private.release_between([addr, addr.saturating_add(shape.size - 1)], memory, lanes);
    let kind = AccessKind::new(shape.access, false);
    let access = MemoryAccess::single(addr, shape.size as u8, kind, Site::UNKNOWN);
    let offset = locate(memory, &lanes[lane as usize], &access);
    context.arguments[0] = offset.map_or(0, |offset| memory.pointer(offset) as u64);
}

/// Notes that the block of the rank in the arguments stores to elements which other lanes have just loaded.
pub(super) extern "C" fn note_overlap(context: &mut Context) {
    let observations = &mut *context.observations;
    let block = &mut observations.blocks[context.arguments[0] as usize];
    observations.has_news |= !std::mem::replace(&mut block.overlaps, true);
}
