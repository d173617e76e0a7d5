//! Interprets the steps that load and store, with their checks and what a probe hears of them.
//!
//! The lanes make an access one after another, in ascending order. An address that is the same in
//! all lanes is checked only once, and adjacent elements are checked by their lines.

use micsim_ptx::Type;
use micsim_sim_core::Access;

use super::arithmetic::Execution;
use super::observations::Seen;
use super::private::{PrivateWord, PrivateWords};
use super::registers::{Affine, Words, ends_of};
use super::step::{Kind, Step};
use crate::memory::Memory;
use crate::ptx::access::{
    AccessBuffer, AccessKind, BadAccess, MemoryAccess, is_local, locate, locate_overhanging,
};
use crate::ptx::arithmetic::extend;
use crate::ptx::code::{Address, U64};
use crate::ptx::sites::Site;
use crate::ptx::warp::{LANES, Lane, lanes_in};

/// The memory of a warp, and all that hears of its accesses.
pub(super) struct WarpMemory<'a> {
    pub(super) memory: &'a mut Memory,
    /// The lanes, which know where their local memory is.
    pub(super) lanes: &'a [Lane; LANES],
    pub(super) private: &'a mut PrivateWords,
    pub(super) accesses: &'a mut AccessBuffer,
    /// The path of each lane, if a probe follows the warp.
    pub(super) paths: Option<&'a mut [Vec<u64>; LANES]>,
    /// Whether a probe hears of accesses or their addresses must be translated. Each lane then makes
    /// its own.
    pub(super) is_lane_by_lane: bool,
    /// The user's line that led to the running function.
    pub(super) caller: Site,
}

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
            if let Some(held) = memory.private.find(addresses, size, lanes) {
                self.set_uniform(step.to, extend(step.ty, held.value));
                return Ok(Seen::of_private_access(true));
            }
            if let Some(offset) = memory.check_together(addresses, size, lanes, Access::Read) {
                self.read_together(step, addresses.stride as usize, offset, memory.memory);
                return Ok(Seen::default());
            }
        }
        let addresses = self.addresses(step, at, memory);
        let to = &mut self.registers[step.to as usize];
        memory.load_each(step.ty, at, &addresses, lanes, &mut to.words)?;
        to.affine &= !lanes;
        let Some(addresses) = formula else {
            return Ok(Seen::default());
        };
        let value = to.common_value(step.ty, lanes);
        if let Some(value) = value {
            self.set_uniform(step.to, value);
        }
        Ok(if is_private {
            memory.hold(addresses, size, lanes, value)
        } else {
            Seen::default()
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
            if let (Some(value), Some(held)) = (value, memory.private.find(addresses, size, lanes))
            {
                (held.value, held.is_newer) = (value, true);
                return Ok(Seen::of_private_access(true));
            }
            if let Some(offset) = memory.check_together(addresses, size, lanes, Access::Write) {
                let stride = addresses.stride as usize;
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
        Ok(match formula.filter(|_| is_private) {
            Some(addresses) => memory.hold(addresses, size, lanes, value),
            None => Seen::default(),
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

impl WarpMemory<'_> {
    /// Whether each lane has a word of its own at `addresses`, which is no memory traffic.
    #[inline]
    fn is_private(&self, addresses: Affine, size: usize) -> bool {
        match addresses.stride {
            0 => is_local(addresses.base),
            stride if stride == size as u64 => false,
            stride => {
                let span = stride
                    .saturating_mul(LANES as u64 - 1)
                    .saturating_add(size as u64);
                self.memory.is_resident(addresses.base, span)
            }
        }
    }

    /// Notes that `lanes` have just accessed private words, which all hold `value` if there is one.
    fn hold(&mut self, addresses: Affine, size: usize, lanes: u32, value: Option<u64>) -> Seen {
        if let Some(value) = value.filter(|_| !self.is_lane_by_lane) {
            let last = addresses.at(LANES - 1) + size as u64 - 1;
            (self.private).release_between([addresses.base, last], self.memory, self.lanes);
            let word = PrivateWord {
                addresses,
                lanes,
                size: size as u32,
                value,
                is_newer: false,
            };
            self.private.hold(word, self.memory, self.lanes);
        }
        Seen::of_private_access(value.is_some())
    }

    /// Checks and counts the accesses of `lanes`, if they are to one address or to adjacent elements
    /// and all are valid. Returns the offset in the memory at which lane 0's would lie.
    #[inline]
    pub(super) fn check_together(
        &mut self,
        addresses: Affine,
        size: usize,
        lanes: u32,
        access: Access,
    ) -> Option<usize> {
        let stride = addresses.stride as usize;
        if (stride != 0 && stride != size) || is_local(addresses.base) {
            return None;
        }
        let [first, last] = ends_of(lanes).map(|lane| addresses.at(lane));
        let last = last.checked_add(size as u64 - 1)?;
        self.private
            .release_between([first, last], self.memory, self.lanes);
        match stride {
            0 => self.memory.access(first, size, access),
            _ => self
                .memory
                .access_adjacent(addresses.base, lanes, size, access),
        }
    }

    /// Loads the word of each of `lanes` from its address.
    #[inline]
    fn load_each(
        &mut self,
        ty: Type,
        at: &Address,
        addresses: &Words,
        lanes: u32,
        words: &mut Words,
    ) -> Result<(), BadAccess> {
        for lane in lanes_in(lanes) {
            let offset = self.locate(ty, at, addresses[lane], lane, None)?;
            words[lane] = extend(ty, self.memory.read(offset));
        }
        Ok(())
    }

    /// Checks and counts the access of one lane, and returns its offset in the memory. `stored` is
    /// the value of a store, and absent for a load.
    #[inline(always)]
    fn locate(
        &mut self,
        ty: Type,
        at: &Address,
        addr: u64,
        lane: usize,
        stored: Option<u64>,
    ) -> Result<usize, BadAccess> {
        if !self.is_lane_by_lane {
            let kind = stored.map_or(AccessKind::Read, |_| AccessKind::Write);
            let access = MemoryAccess::single(addr, ty.size() as u8, kind, Site::UNKNOWN);
            if let Some(offset) = locate(self.memory, &self.lanes[lane], &access) {
                return Ok(offset);
            }
        }
        self.locate_and_report(ty, at, addr, lane, stored)
    }

    /// [`locate`](Self::locate) with all that is rare: translation, probes, overhangs and faults.
    #[inline(never)]
    fn locate_and_report(
        &mut self,
        ty: Type,
        at: &Address,
        addr: u64,
        lane: usize,
        stored: Option<u64>,
    ) -> Result<usize, BadAccess> {
        let addr = self.memory.translate(addr);
        let direction = stored.map_or(Access::Read, |_| Access::Write);
        let kind = AccessKind::new(direction, at.is_atomic);
        let site = match at.site {
            Site::UNKNOWN => self.caller,
            site => site,
        };
        let mut access = MemoryAccess::single(addr, ty.size() as u8, kind, site);
        let offset = locate(self.memory, &self.lanes[lane], &access)
            .or_else(|| (at.may_overhang).then(|| locate_overhanging(self.memory, &access))?)
            .ok_or(BadAccess(access))?;
        access.lane = lane as u8;
        if let Some(word) = stored.filter(|_| self.accesses.marks_silent_stores) {
            access.is_silent = extend(Type::Bits(ty.bits()), word ^ self.memory.read(offset)) == 0;
        }
        self.accesses.record(access);
        if let Some(paths) = &mut self.paths {
            paths[lane].push(addr);
        }
        Ok(offset)
    }
}
