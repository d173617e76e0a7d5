//! Interprets the steps that load and store.
//!
//! The lanes make an access one after another, in ascending order. An address that is the same in
//! all lanes is checked only once, and adjacent elements are checked by their lines.

use micsim_ptx::Type;
use micsim_sim_core::Access;

use super::arithmetic::Execution;
use super::observations::Seen;
use super::registers::{Affine, Words, ends_of};
use super::step::{Kind, Step};
use super::warp_memory::WarpMemory;
use crate::memory::Memory;
use crate::ptx::access::BadAccess;
use crate::ptx::arithmetic::extend;
use crate::ptx::code::{Address, U64};
use crate::ptx::warp::lanes_in;

impl Execution<'_> {
    /// The formula of the addresses of a step, if they have one.
    #[inline]
    fn address_formula(&self, step: &Step, at: &Address) -> Option<Affine> {
        let bases = self.registers[step.from[0] as usize].fitted_formula(U64, self.lanes)?;
        Some(bases.plus(at.offset as u64))
    }

    /// The address of each running lane. Any private word that one may reach is written back first.
    #[inline]
    fn addresses(&self, step: &Step, at: &Address, memory: &mut WarpMemory) -> Words {
        let bases = &self.registers[step.from[0] as usize];
        let mut addresses = bases.words;
        lanes_in(bases.affine & self.lanes)
            .for_each(|lane| addresses[lane] = bases.formula.at(lane));
        for addr in &mut addresses {
            *addr = addr.wrapping_add_signed(at.offset);
        }
        if !memory.private.is_empty() {
            let (mut first, mut last) = (u64::MAX, 0);
            for lane in lanes_in(self.lanes) {
                (first, last) = (first.min(addresses[lane]), last.max(addresses[lane]));
            }
            let last = last.saturating_add(step.ty.size() - 1);
            (memory.private).release_between([first, last], memory.memory, memory.lanes);
        }
        addresses
    }

    pub(super) fn load(
        &mut self,
        step: &Step,
        at: &Address,
        memory: &mut WarpMemory,
    ) -> Result<Seen, BadAccess> {
        let (lanes, size) = (self.lanes, step.ty.size() as usize);
        let formula = self.address_formula(step, at);
        let is_private = formula.is_some_and(|formula| memory.is_private(formula, size));
        if let Some(addresses) = formula.filter(|_| !memory.is_lane_by_lane) {
            if let Some(held) = memory.private_word(addresses, size, lanes, Access::Read) {
                self.set_uniform(step.to, extend(step.ty, held.value));
                return Ok(Seen::PRIVATE);
            }
            if let Some(offset) = memory.check_together(addresses, size, lanes, Access::Read) {
                if memory.is_observed {
                    memory.report_together(step.ty, at, addresses, lanes, None);
                }
                self.read_together(step, addresses.stride as usize, offset, memory.memory);
                return Ok(Seen::default());
            }
        }
        let addresses = self.addresses(step, at, memory);
        let to = &mut self.registers[step.to as usize];
        memory.load_each(step.ty, at, &addresses, lanes, &mut to.words)?;
        to.affine &= !lanes;
        let seen = Seen::of_separate_accesses(addresses[ends_of(lanes)[0]], is_private);
        if formula.is_none() {
            return Ok(seen);
        }
        let value = to.common_value(step.ty, lanes);
        if let Some(value) = value {
            self.set_uniform(step.to, value);
        }
        Ok(match value {
            Some(_) if is_private => Seen::PRIVATE,
            _ => seen,
        })
    }

    /// Loads from `offset + lane * stride`, which has been checked for the running lanes.
    #[inline]
    fn read_together(&mut self, step: &Step, stride: usize, offset: usize, memory: &mut Memory) {
        if stride == 0 {
            return self.set_uniform(step.to, extend(step.ty, memory.read(offset)));
        }
        let to = &mut self.registers[step.to as usize];
        for lane in lanes_in(self.lanes) {
            to.words[lane] = extend(step.ty, memory.read(offset + lane * stride));
        }
        to.affine &= !self.lanes;
    }

    pub(super) fn store(
        &mut self,
        step: &Step,
        at: &Address,
        memory: &mut WarpMemory,
    ) -> Result<Seen, BadAccess> {
        let (lanes, size) = (self.lanes, step.ty.size() as usize);
        let from = &self.registers[step.from[1] as usize];
        let formula = self.address_formula(step, at);
        let is_private = formula.is_some_and(|formula| memory.is_private(formula, size));
        let value = is_private
            .then(|| from.common_value(step.ty, lanes))
            .flatten();
        if let Some(addresses) = formula.filter(|_| !memory.is_lane_by_lane) {
            if let Some(value) = value
                && let Some(held) = memory.private_word(addresses, size, lanes, Access::Write)
            {
                (held.value, held.is_newer) = (value, true);
                return Ok(Seen::PRIVATE);
            }
            // Whether a store is silent depends on those of other lanes to the same address.
            let stride = addresses.stride as usize;
            if (stride != 0 || !memory.is_observed)
                && let Some(offset) = memory.check_together(addresses, size, lanes, Access::Write)
            {
                if memory.is_observed {
                    let is_silent = |&lane: &usize| {
                        extend(
                            Type::Bits(step.ty.bits()),
                            from.word(lane) ^ memory.memory.read(offset + lane * stride),
                        ) == 0
                    };
                    let asked = if memory.accesses.marks_silent_stores {
                        lanes
                    } else {
                        0
                    };
                    let silent = lanes_in(asked)
                        .filter(is_silent)
                        .map(|lane| 1 << lane)
                        .sum();
                    memory.report_together(step.ty, at, addresses, lanes, Some(silent));
                }
                let storing = if stride == 0 {
                    1 << ends_of(lanes)[1]
                } else {
                    lanes
                };
                for lane in lanes_in(storing) {
                    memory
                        .memory
                        .write(offset + lane * stride, size, from.word(lane));
                }
                return Ok(Seen::default());
            }
        }
        let addresses = self.addresses(step, at, memory);
        for lane in lanes_in(lanes) {
            let word = from.word(lane);
            let offset = memory.locate(step.ty, at, addresses[lane], lane, Some(word))?;
            memory.memory.write(offset, size, word);
        }
        Ok(match value {
            Some(_) => Seen::PRIVATE,
            None => Seen::of_separate_accesses(addresses[ends_of(lanes)[0]], is_private),
        })
    }

    pub(super) fn atomic(
        &mut self,
        steps: &[Step],
        memory: &mut WarpMemory,
    ) -> Result<(), BadAccess> {
        memory.private.release_all(memory.memory, memory.lanes);
        for lane in lanes_in(self.lanes) {
            for step in steps {
                let address = |at: &Address| {
                    self.value(step.from[0], lane)
                        .wrapping_add_signed(at.offset)
                };
                let result = match &step.kind {
                    &Kind::Compute(operation) => self.result_of_lane(step, operation, lane),
                    Kind::Load(at) => {
                        let offset = memory.locate(step.ty, at, address(at), lane, None)?;
                        extend(step.ty, memory.memory.read(offset))
                    }
                    Kind::Store(at) => {
                        let word = self.value(step.from[1], lane);
                        let offset = memory.locate(step.ty, at, address(at), lane, Some(word))?;
                        memory.memory.write(offset, step.ty.size() as usize, word);
                        continue;
                    }
                    kind => unreachable!("an atomic operation has no step {kind:?}"),
                };
                self.set_value(step.to, lane, result);
            }
        }
        Ok(())
    }
}
