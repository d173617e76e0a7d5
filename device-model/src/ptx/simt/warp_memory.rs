//! The memory as one warp accesses it: the checks of its lanes' accesses, and what a probe hears.

use micsim_ptx::Type;
use micsim_sim_core::Access;

use super::private::{PlacedArray, PrivateWord, PrivateWords};
use super::registers::{Affine, Words, ends_of};
use crate::memory::Memory;
use crate::ptx::access::{
    AccessBuffer, AccessKind, BadAccess, MemoryAccess, is_local, locate, locate_overhanging,
};
use crate::ptx::arithmetic::extend;
use crate::ptx::code::Address;
use crate::ptx::sites::Site;
use crate::ptx::warp::{LANES, Lane, lanes_in};

/// The memory of a warp, and all that hears of its accesses.
pub(super) struct WarpMemory<'a> {
    pub(super) memory: &'a mut Memory,
    /// The lanes, which know where their local memory is.
    pub(super) lanes: &'a [Lane; LANES],
    pub(super) private: &'a mut PrivateWords,
    /// The per-lane arrays of which `private` may hold words. Only lanes in lockstep have any.
    pub(super) arrays: &'a [PlacedArray],
    pub(super) accesses: &'a mut AccessBuffer,
    /// The path of each lane, if a probe follows the warp.
    pub(super) paths: Option<&'a mut [Vec<u64>; LANES]>,
    /// Whether a probe hears of accesses, or their addresses must be translated.
    pub(super) is_observed: bool,
    /// Whether that rules out checking the accesses of several lanes at once.
    pub(super) is_lane_by_lane: bool,
    /// The user's line that led to the running function.
    pub(super) caller: Site,
}

impl WarpMemory<'_> {
    /// Whether each lane has a word of its own at `addresses`, which is no memory traffic.
    #[inline]
    pub(super) fn is_private(&self, addresses: Affine, size: usize) -> bool {
        let is_element = |array: &PlacedArray| array.has_element(addresses, size);
        addresses.base & (size as u64 - 1) == 0
            && match addresses.stride {
                0 => is_local(addresses.base),
                _ => self.arrays.iter().any(is_element),
            }
    }

    /// The [entry](PrivateWords::entry_for) for an access, if that is to a private word and nothing
    /// observes it.
    #[inline]
    pub(super) fn private_word(
        &mut self,
        addresses: Affine,
        size: usize,
        lanes: u32,
        access: Access,
    ) -> Option<&mut PrivateWord> {
        let word = PrivateWord::at(addresses, size, lanes);
        let is_held = !self.is_observed && self.is_private(addresses, size);
        is_held.then(|| {
            self.private
                .entry_for(word, access, self.memory, self.lanes)
        })?
    }

    /// Writes back and forgets all private words.
    #[inline]
    pub(super) fn release_private_words(&mut self) {
        self.private.release_all(self.memory, self.lanes);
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

    fn single_access(&self, ty: Type, at: &Address, addr: u64, direction: Access) -> MemoryAccess {
        let site = match at.site {
            Site::UNKNOWN => self.caller,
            site => site,
        };
        MemoryAccess::single(
            addr,
            ty.size() as u8,
            AccessKind::new(direction, at.is_atomic),
            site,
        )
    }

    /// Tells the probe of the accesses of `lanes` that have been checked together. `silent` are the
    /// lanes whose stores are silent, and absent for loads.
    pub(super) fn report_together(
        &mut self,
        ty: Type,
        at: &Address,
        addresses: Affine,
        mut lanes: u32,
        silent: Option<u32>,
    ) {
        if let Some(paths) = &mut self.paths {
            lanes_in(lanes).for_each(|lane| paths[lane].push(addresses.at(lane)));
        }
        let direction = silent.map_or(Access::Read, |_| Access::Write);
        let silent = silent.unwrap_or(0);
        while let Some(first) = lanes_in(lanes).next() {
            let is_silent = silent >> first & 1 == 1;
            let alike = lanes & if is_silent { silent } else { !silent };
            let count = (alike >> first).trailing_ones();
            self.accesses.record(MemoryAccess {
                stride: addresses.stride as i64,
                count: count as u16,
                lane: first as u8,
                is_across_lanes: true,
                is_silent,
                ..self.single_access(ty, at, addresses.at(first), direction)
            });
            lanes &= u32::MAX.unbounded_shl(first as u32 + count);
        }
    }

    /// Loads the word of each of `lanes` from its address.
    #[inline]
    pub(super) fn load_each(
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
    pub(super) fn locate(
        &mut self,
        ty: Type,
        at: &Address,
        addr: u64,
        lane: usize,
        stored: Option<u64>,
    ) -> Result<usize, BadAccess> {
        if !self.is_observed {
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
        let mut access = self.single_access(ty, at, addr, direction);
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
