//! A write-back cache for words of which each lane has its own copy, while all copies are equal.
//!
//! Entering and leaving a `simd` region stores the same stack pointer and flag for each lane, in its
//! local memory and its copies of the [per-lane arrays](crate::ptx::abi::PerLaneArray). For a short
//! loop those 32 stores would cost more than the loop. Such memory is no traffic and no other warp
//! uses it, so the stores are held back until the warp waits at a barrier or another engine runs it.

use std::ops::Range;

use micsim_ptx::Type;
use micsim_sim_core::Access;

use super::registers::Affine;
use crate::memory::{LocalExtent, Memory, WARPS};
use crate::ptx::access::is_local;
use crate::ptx::arithmetic::extend;
use crate::ptx::code::LOCAL_WINDOW;
use crate::ptx::program::Program;
use crate::ptx::warp::{LANES, Lane, lanes_in};

/// The entries for local memory, which are chosen by the address of a word of 8 bytes.
pub(super) const LOCAL_ENTRIES: usize = 8;

/// Where one of the ABI's per-lane arrays lies.
pub(super) struct PlacedArray {
    /// The address of lane 0's copy.
    start: u64,
    element_size: usize,
}

impl PlacedArray {
    pub(super) fn all_of(program: &Program) -> Vec<Self> {
        let placed = program.abi.per_lane_arrays().iter().filter_map(|array| {
            Some(Self {
                start: program.variable(array.name)?.start.word(),
                element_size: array.element_size,
            })
        });
        placed.collect()
    }

    fn spacing(&self) -> u64 {
        (WARPS * self.element_size) as u64
    }

    /// The addresses of all lanes' copies.
    pub(super) fn extent(&self) -> Range<u64> {
        self.start..self.start + LANES as u64 * self.spacing()
    }

    /// Whether each lane has its copy of one element at `addresses`.
    #[inline]
    pub(super) fn has_element(&self, addresses: Affine, size: usize) -> bool {
        let offset = addresses.base.wrapping_sub(self.start);
        (addresses.stride, size) == (self.spacing(), self.element_size) && offset < self.spacing()
    }

    /// The element of a warp, as a word that `lanes` are to get from lane 0.
    pub(super) fn first_lanes_word(
        &self,
        warp: usize,
        lanes: u32,
        memory: &mut Memory,
    ) -> PrivateWord {
        let addresses = Affine {
            base: self.start + (warp * self.element_size) as u64,
            stride: self.spacing(),
        };
        PrivateWord {
            value: memory.read(memory.offset_of(addresses.base)),
            is_newer: true,
            ..PrivateWord::at(addresses, self.element_size, lanes)
        }
    }
}

/// Which lanes have copies of a word, and how those lie. Compiled code compares this as one number.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Copies {
    /// No lanes, for an empty entry.
    pub(super) lanes: u32,
    pub(super) size: u16,
    /// The distance from one lane's address to the next lane's.
    pub(super) stride: u16,
}

/// A word that some lanes have at valid addresses. Compiled code reaches the fields by their offsets.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct PrivateWord {
    /// The address of lane 0's copy.
    pub(super) start: u64,
    pub(super) copies: Copies,
    pub(super) value: u64,
    /// Whether memory lacks `value`.
    pub(super) is_newer: bool,
}

impl PrivateWord {
    /// The word at `addresses`, which are local or those of a per-lane array. It has no value yet.
    #[inline]
    pub(super) fn at(addresses: Affine, size: usize, lanes: u32) -> Self {
        Self {
            start: addresses.base,
            copies: Copies {
                lanes,
                size: size as u16,
                stride: addresses.stride as u16,
            },
            ..Self::default()
        }
    }

    /// The address after the last copy.
    fn end(&self) -> u64 {
        let Copies { size, stride, .. } = self.copies;
        self.start + (LANES as u64 - 1) * u64::from(stride) + u64::from(size)
    }

    /// The offset of each copy in the memory.
    #[inline]
    fn offsets<'a>(
        &self,
        memory: &Memory,
        lanes: &'a [Lane; LANES],
    ) -> impl Iterator<Item = usize> + use<'a> {
        let (base, stride) = (self.start, self.copies.stride);
        let (in_local, in_region) = (
            base.wrapping_sub(LOCAL_WINDOW) as usize,
            memory.offset_of(base),
        );
        lanes_in(self.copies.lanes).map(move |lane| match stride {
            0 => lanes[lane].local + in_local,
            _ => in_region + lane * stride as usize,
        })
    }

    /// What memory has in all copies, if they are equal.
    fn common_value(&self, memory: &mut Memory, lanes: &[Lane; LANES]) -> Option<u64> {
        let ty = Type::Bits(8 * self.copies.size as u8);
        let mut values =
            (self.offsets(memory, lanes)).map(|offset| extend(ty, memory.read(offset)));
        values
            .next()
            .filter(|&first| values.all(|value| value == first))
    }

    pub(super) fn write_back(&self, memory: &mut Memory, lanes: &[Lane; LANES]) {
        if is_local(self.start) {
            let offset = self.start - LOCAL_WINDOW;
            memory.note_local_stores(LocalExtent {
                lowest: offset,
                highest: offset,
            });
            if self.copies.size == 8 {
                let (bytes, offsets) = (self.value.to_le_bytes(), self.offsets(memory, lanes));
                return offsets
                    .for_each(|offset| memory.own_bytes(offset, 8).copy_from_slice(&bytes));
            }
        }
        for offset in self.offsets(memory, lanes) {
            memory.write(offset, self.copies.size as usize, self.value);
        }
    }
}

#[derive(Default)]
#[repr(C)]
pub(super) struct PrivateWords {
    /// Those for local memory, and then two for per-lane arrays. No two overlap.
    pub(super) entries: [PrivateWord; LOCAL_ENTRIES + 2],
    /// The entries that are not empty, as a bit for each.
    pub(super) used: u32,
}

/// The entry for the per-lane array whose elements have `size` bytes.
pub(super) fn entry_of_array(size: usize) -> usize {
    LOCAL_ENTRIES + usize::from(size == 8)
}

fn entry_of(word: &PrivateWord) -> usize {
    match word.copies.stride {
        0 => word.start as usize / 8 % LOCAL_ENTRIES,
        _ => entry_of_array(word.copies.size as usize),
    }
}

impl PrivateWords {
    /// The entry for the addresses, size and lanes of `word`, for a load or for a store that follows at
    /// once. `None` if the copies that a load would read differ.
    #[inline]
    pub(super) fn entry_for(
        &mut self,
        mut word: PrivateWord,
        access: Access,
        memory: &mut Memory,
        lanes: &[Lane; LANES],
    ) -> Option<&mut PrivateWord> {
        let (entry, key) = (entry_of(&word), |it: &PrivateWord| (it.start, it.copies));
        if key(&self.entries[entry]) != key(&word) {
            self.release_between([word.start, word.end() - 1], memory, lanes);
            if access == Access::Read {
                word.value = word.common_value(memory, lanes)?;
            }
            self.hold(word, memory, lanes);
        }
        Some(&mut self.entries[entry])
    }

    /// Holds a word near whose addresses nothing is held.
    pub(super) fn hold(&mut self, word: PrivateWord, memory: &mut Memory, lanes: &[Lane; LANES]) {
        let entry = entry_of(&word);
        self.release(entry, memory, lanes);
        self.entries[entry] = word;
        self.used |= 1 << entry;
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
            if first < word.end() && word.start <= last {
                self.release(entry, memory, lanes);
            }
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.used == 0
    }

    #[inline]
    pub(super) fn release_all(&mut self, memory: &mut Memory, lanes: &[Lane; LANES]) {
        lanes_in(self.used).for_each(|entry| self.release(entry, memory, lanes));
    }

    /// Drops all copies of the per-lane arrays but lane 0's, which is about to run alone. The other lanes
    /// get their copies from it when they run again.
    pub(super) fn keep_only_first_lane(&mut self) {
        for word in &mut self.entries[LOCAL_ENTRIES..] {
            word.copies.lanes &= 1;
        }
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
        if word.is_newer {
            word.write_back(memory, lanes);
        }
    }
}
