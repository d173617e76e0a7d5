//! A write-back cache for words of which each lane has its own copy, while all copies are equal.
//!
//! Entering and leaving a `simd` region stores the same stack pointer and flag for each lane, in its
//! local memory and its copies of the [per-lane arrays](crate::ptx::abi::PerLaneArray). For a short
//! loop those 32 stores would cost more than the loop. Such memory is no traffic and no other warp
//! uses it, so the stores are held back until the warp waits at a barrier or another engine runs it.

use super::registers::Affine;
use crate::memory::Memory;
use crate::ptx::access::{AccessKind, MemoryAccess, is_local, locate};
use crate::ptx::sites::Site;
use crate::ptx::warp::{LANES, Lane, lanes_in};

/// The entries for local memory, which are chosen by the address of a word of 8 bytes.
pub(super) const LOCAL_ENTRIES: usize = 8;

/// A word that each of `lanes` has at its address. Those addresses have been checked. Compiled code
/// reaches the fields by their offsets.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct PrivateWord {
    pub(super) addresses: Affine,
    /// No lanes, for an empty entry.
    pub(super) lanes: u32,
    pub(super) size: u32,
    pub(super) value: u64,
    /// Whether memory lacks `value`.
    pub(super) is_newer: bool,
}

impl PrivateWord {
    /// The address after the last copy.
    fn end(&self) -> u64 {
        self.addresses.at(LANES - 1) + u64::from(self.size)
    }
}

#[derive(Default)]
#[repr(C)]
pub(super) struct PrivateWords {
    /// Those for local memory, and then two for per-lane arrays. No two overlap.
    pub(super) entries: [PrivateWord; LOCAL_ENTRIES + 2],
    /// The first address and the length of a span outside which no access of a warp to adjacent
    /// elements can start and reach a held word of a per-lane array.
    pub(super) near_arrays: [u64; 2],
    /// The entries that are not empty, as a bit for each.
    used: u32,
}

/// The entry for the per-lane array whose elements have `size` bytes.
pub(super) fn entry_of_array(size: usize) -> usize {
    LOCAL_ENTRIES + usize::from(size == 8)
}

fn entry_of(addresses: Affine, size: usize) -> usize {
    match addresses.stride {
        0 => addresses.base as usize / 8 % LOCAL_ENTRIES,
        _ => entry_of_array(size),
    }
}

impl PrivateWords {
    /// The word that is held for these addresses of exactly these `lanes`.
    #[inline]
    pub(super) fn find(
        &mut self,
        addresses: Affine,
        size: usize,
        lanes: u32,
    ) -> Option<&mut PrivateWord> {
        let word = &mut self.entries[entry_of(addresses, size)];
        (word.addresses == addresses && word.size as usize == size && word.lanes == lanes)
            .then_some(word)
    }

    /// Holds a word that memory has too, and near whose addresses nothing is held.
    pub(super) fn hold(&mut self, word: PrivateWord, memory: &mut Memory, lanes: &[Lane; LANES]) {
        let entry = entry_of(word.addresses, word.size as usize);
        self.release(entry, memory, lanes);
        self.entries[entry] = word;
        self.used |= 1 << entry;
        if !is_local(word.addresses.base) {
            let [start, len] = self.near_arrays;
            let own_start = word.addresses.base - 8 * LANES as u64;
            let end = if len == 0 {
                word.end()
            } else {
                word.end().max(start + len)
            };
            let start = if len == 0 {
                own_start
            } else {
                own_start.min(start)
            };
            self.near_arrays = [start, end - start];
        }
    }

    /// Writes back and forgets the words that have a copy from `first` to `last`.
    #[inline]
    pub(super) fn release_between(
        &mut self,
        [first, last]: [u64; 2],
        memory: &mut Memory,
        lanes: &[Lane; LANES],
    ) {
        for entry in lanes_in(self.used) {
            let word = &self.entries[entry];
            if first < word.end() && word.addresses.base <= last {
                self.release(entry, memory, lanes);
            }
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.used == 0
    }

    pub(super) fn release_all(&mut self, memory: &mut Memory, lanes: &[Lane; LANES]) {
        lanes_in(self.used).for_each(|entry| self.release(entry, memory, lanes));
        self.near_arrays = [0; 2];
    }

    /// Drops what a warp that has faulted has left.
    pub(super) fn forget(&mut self) {
        if !self.is_empty() {
            *self = Self::default();
        }
    }

    fn release(&mut self, entry: usize, memory: &mut Memory, lanes: &[Lane; LANES]) {
        let word = std::mem::take(&mut self.entries[entry]);
        self.used &= !(1 << entry);
        for lane in lanes_in(if word.is_newer { word.lanes } else { 0 }) {
            let addr = word.addresses.at(lane);
            let access =
                MemoryAccess::single(addr, word.size as u8, AccessKind::Write, Site::UNKNOWN);
            if let Some(offset) = locate(memory, &lanes[lane], &access) {
                memory.write(offset, word.size as usize, word.value);
            }
        }
    }
}
