//! The state that compiled SIMT code and Rust share, and the Rust functions that the code calls.
//!
//! Compiled code keeps a register's formula and words where the interpreter does, but knows their
//! forms from its plan, and does not write them down. So the registers are *described* before the
//! interpreter sees them, and must *conform* to the plan before compiled code does.
#![expect(unsafe_code)]

use micsim_ptx::Type;
use micsim_sim_core::Access;

use super::segments::Segment;
use crate::memory::{LOCAL, LocalExtent};
use crate::ptx::access::{AccessKind, BadAccess, MemoryAccess, locate};
use crate::ptx::code::{LOCAL_WINDOW, PackedCounts};
use crate::ptx::simt::arithmetic::Execution;
use crate::ptx::simt::code::{Rank, SimtCode};
use crate::ptx::simt::counting::LaneInstructions;
use crate::ptx::simt::observations::{Form, Observations, describe};
use crate::ptx::simt::private::{PrivateWord, PrivateWords};
use crate::ptx::simt::registers::{Affine, Register, Slot};
use crate::ptx::simt::step::Step;
use crate::ptx::simt::warp_memory::WarpMemory;
use crate::ptx::sites::Site;
use crate::ptx::warp::Lane;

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
    /// At a barrier or at the end of the turn, with the forms that the next block starts with.
    Paused,
    Faulted,
}

/// The most blocks of a function at which lanes wait in compiled code.
pub(super) const MAX_WAITING_PLACES: usize = 64;

/// By the numbers that compiled code passes.
const DIRECTIONS: [Access; 2] = [Access::Read, Access::Write];

#[repr(C)]
pub(super) struct Context<'a, 'm> {
    pub(super) instructions: *mut LaneInstructions,
    /// The counts of all lanes.
    pub(super) counts: PackedCounts,
    /// See [`Counts`](crate::ptx::simt::counting::Counts), for this and the next two fields.
    pub(super) issues: u64,
    pub(super) synchronised: u64,
    pub(super) ran: u32,
    /// The block of the running lanes, and those lanes: first where they start, and then where they end.
    pub(super) rank: Rank,
    pub(super) lanes: u32,
    /// The lanes of the call that take no part in this run.
    pub(super) bystanders: u32,
    /// See [`Limits`](crate::ptx::simt::calls::Limits), for this and the next two fields.
    pub(super) max_rank: Rank,
    pub(super) synchronising: u32,
    pub(super) max_issues: u64,
    /// The lanes that wait at each of the function's waiting places.
    pub(super) waiting: *mut [u32; MAX_WAITING_PLACES],

    /// The address of the memory's first byte on the device, and its
    /// [`own_start`](crate::memory::Memory::own_start).
    pub(super) base: u64,
    pub(super) region: *mut u8,
    /// The line table, and the offset below which it has the marks for all elements of a warp.
    pub(super) table: *mut u8,
    pub(super) covered: u64,
    pub(super) epoch: u32,
    /// The bytes read and written that missed the cache, and are not yet in the memory's traffic.
    pub(super) missed: [u64; 2],
    pub(super) private: *mut PrivateWords,
    /// The warp's first [`Lane`], and the stores to local memory that the memory has not been told of.
    pub(super) lane_states: *const Lane,
    pub(super) local_stores: LocalExtent,
    /// See [`Memory::shared_start`](crate::memory::Memory::shared_start).
    pub(super) shared: *mut u8,
    /// The arguments of [`check_lane`](Self::check_lane): the address, the lane, and twice the size
    /// plus 1 for a write. The result replaces the first.
    pub(super) lane_access: [u64; 3],

    /// The fields from here on are Rust's alone.
    pub(super) registers: *mut [Register],
    pub(super) code: &'a SimtCode,
    pub(super) segments: &'a [Segment],
    /// All lanes of the call.
    pub(super) call_lanes: u32,
    pub(super) observations: &'a mut Observations,
    pub(super) memory: &'a mut WarpMemory<'m>,
    pub(super) fault: Option<BadAccess>,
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
    pub(super) extern "C" fn interpret(&mut self, index: u32, lanes: u32) -> Status {
        // SAFETY: the registers are lent for the whole run, and the compiled code that shares them
        // waits for this call.
        let registers = unsafe { &mut *self.registers };
        let (segment, code) = (&self.segments[index as usize], self.code);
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
            [lanes, self.call_lanes & !lanes],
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
            others: self.call_lanes & !lanes,
        };
        for step in steps {
            match execution.run(step, self.memory) {
                Ok(seen) => self.observations.note_step(step.number, seen),
                Err(fault) => {
                    self.fault = Some(fault);
                    return false;
                }
            }
        }
        true
    }

    /// Runs [`WarpMemory::check_together`]. Returns where lane 0's element lies in the host's memory,
    /// or null.
    pub(super) extern "C" fn check(
        &mut self,
        base: u64,
        stride: u64,
        size: u32,
        lanes: u32,
        writes: u32,
    ) -> *mut u8 {
        let access = DIRECTIONS[writes as usize];
        let offset =
            (self.memory).check_together(Affine { base, stride }, size as usize, lanes, access);
        // Lane 0's element may lie below the block, and so in another part of a replica.
        let skipped = stride as usize * lanes.trailing_zeros() as usize;
        offset.map_or(std::ptr::null_mut(), |offset| {
            self.memory
                .memory
                .pointer(offset + skipped)
                .wrapping_sub(skipped)
        })
    }

    /// Runs [`WarpMemory::private_word`]. Returns the word, or null.
    pub(super) extern "C" fn hold(
        &mut self,
        base: u64,
        stride: u64,
        size: u32,
        lanes: u32,
        writes: u32,
    ) -> *mut PrivateWord {
        let (addresses, access) = (Affine { base, stride }, DIRECTIONS[writes as usize]);
        let word = (self.memory).private_word(addresses, size as usize, lanes, access);
        word.map_or(std::ptr::null_mut(), std::ptr::from_mut)
    }

    /// Writes back and forgets the private words of local memory.
    pub(super) extern "C" fn release_local_words(&mut self) {
        let WarpMemory {
            memory,
            lanes,
            private,
            ..
        } = self.memory;
        private.release_between(
            [LOCAL_WINDOW, LOCAL_WINDOW + LOCAL as u64 - 1],
            memory,
            lanes,
        );
    }

    /// Checks and counts the access in `lane_access`. The result is the host's pointer, or null.
    pub(super) extern "C" fn check_lane(&mut self) {
        let [addr, lane, kind] = self.lane_access;
        let (size, kind) = (
            kind / 2,
            [AccessKind::Read, AccessKind::Write][kind as usize % 2],
        );
        let WarpMemory {
            memory,
            lanes,
            private,
            ..
        } = self.memory;
        private.release_between([addr, addr.saturating_add(size - 1)], memory, lanes);
        let access = MemoryAccess::single(addr, size as u8, kind, Site::UNKNOWN);
        let offset = locate(memory, &lanes[lane as usize], &access);
        self.lane_access[0] = offset.map_or(0, |offset| memory.pointer(offset) as u64);
    }
}
