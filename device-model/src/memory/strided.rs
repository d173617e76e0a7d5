//! Checks and counts all the accesses of a loop at once, in the [line table](super::lines).

use std::ops::Range;

use micsim_sim_core::Access;
use wide::{u8x16, u16x8};

use super::Memory;
use super::lines::{COLD, ENTRY, LINE, mark_position};

/// The addresses `first`, `first + stride` and so on, as a loop visits them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Strided {
    pub(crate) first: u64,
    pub(crate) stride: i64,
    /// The number of addresses, which is at least 1 and less than 65,536.
    pub(crate) count: u64,
}

/// The smallest of `marks`. A fold without an early exit lets the compiler vectorize the loop.
#[inline]
fn lowest(marks: impl Iterator<Item = u8>) -> u8 {
    marks.fold(u8::MAX, u8::min)
}

/// The bytes of the line table that are handled as one vector.
const VECTOR: usize = 16;

/// For each number of lines that a vector has room for, the bytes of the first so many entries.
static ENTRY_MASKS: [[u8; VECTOR]; VECTOR / ENTRY + 1] = {
    let mut masks = [[0; VECTOR]; VECTOR / ENTRY + 1];
    let mut lines = 1;
    while lines < masks.len() {
        masks[lines] = (u128::MAX >> (8 * (VECTOR - lines * ENTRY))).to_le_bytes();
        lines += 1;
    }
    masks
};

impl Memory {
    /// Has the effect of [`access_in_place`](Self::access_in_place) on each address, and returns whether all are valid.
    /// This lets compiled code check a whole loop at once.
    pub(crate) fn access_strided(
        &mut self,
        addresses: Strided,
        size: usize,
        access: Access,
    ) -> bool {
        let Strided {
            first,
            stride,
            count,
        } = addresses;
        let address = |index: u64| first.wrapping_add((stride as u64).wrapping_mul(index));
        if stride.unsigned_abs() > LINE as u64 {
            let is_valid = |this: &mut Self, index| {
                this.access_in_place(address(index), size, access).is_some()
            };
            return self.all_are_cached(addresses, size, access)
                || (0..count).all(|index| is_valid(self, index));
        }
        // With a stride of at most a line, every line between the two ends is accessed. So all of
        // those lines must be allocated, and since a guard follows each block, they are then in one
        // block. Only the highest may be so in part.
        let ends = [first, address(count - 1)].map(|addr| self.aligned_offset(addr, size));
        let ([Some(one), Some(other)], 0) = (ends, stride & (size as i64 - 1)) else {
            return false;
        };
        let (lowest, highest) = (one.min(other), one.max(other));
        let mut lines = lowest / LINE..highest / LINE + 1;
        while let Some(line) = self.raise_marks(&mut lines, access) {
            let (offset, size) = match lines.is_empty() {
                true => (highest, size),
                false => (line * LINE + LINE - 1, 1),
            };
            if !self.is_valid(offset, size, access) {
                return false;
            }
        }
        true
    }

    /// Whether all addresses are cache hits, for a stride of several whole lines, as the accesses
    /// of one lane have. For any other stride the answer is false, and the caller checks one by
    /// one.
    fn all_are_cached(&self, addresses: Strided, size: usize, access: Access) -> bool {
        let stride = addresses.stride as usize;
        if !stride.is_multiple_of(LINE) {
            return false;
        }
        let Some(offset) = self.aligned_offset(addresses.first, size) else {
            return false;
        };
        let first = mark_position(offset, access);
        let step = stride / LINE * ENTRY;
        let distance = step.checked_mul(addresses.count as usize - 1);
        let last = distance.and_then(|distance| first.checked_add(distance));
        let Some(marks) = last.and_then(|last| self.table.get(first..=last)) else {
            return false;
        };
        lowest(marks.iter().step_by(step).copied()) >= self.lines.traffic.epoch
    }

    /// Takes lines off the start of `lines` and counts an access to each, for as long as the table shows
    /// that they are wholly allocated. Then takes one more and returns it, if any is left.
    #[inline]
    fn raise_marks(&mut self, lines: &mut Range<usize>, access: Access) -> Option<usize> {
        // Read and write marks alternate. A floor of 0 leaves those of the other kind as they are.
        let floors = |floor: u8| -> u8x16 {
            bytemuck::cast(u16x8::splat(
                (u16::from(floor) << (8 * access as u16)).to_le(),
            ))
        };
        let (whole, cached) = (floors(COLD), floors(self.lines.traffic.epoch));
        let mut missed = u16x8::ZERO;
        let table: &mut [u8] = &mut self.table;
        let (groups, _) =
            table[lines.start * ENTRY..lines.end * ENTRY].as_chunks::<{ 4 * VECTOR }>();
        let is_cached = |group: &&[u8; 4 * VECTOR]| {
            let [a, b, c, d]: [u8x16; 4] = bytemuck::cast(**group);
            let lowest = a.min(b).min(c.min(d));
            lowest.max(cached) == lowest
        };
        lines.start += groups.iter().take_while(is_cached).count() * 4 * VECTOR / ENTRY;
        while lines.start < lines.end
            && let Some(stored) = table[lines.start * ENTRY..].first_chunk_mut::<VECTOR>()
        {
            let count = lines.len().min(VECTOR / ENTRY);
            let (marks, mask) = (u8x16::from(*stored), u8x16::from(ENTRY_MASKS[count]));
            if marks.max(whole & mask) != marks {
                break;
            }
            let raised = marks.max(cached & mask);
            let [old, new] = [marks, raised].map(bytemuck::cast::<_, u16x8>);
            missed += !old.simd_eq(new) >> 15;
            *stored = raised.into();
            lines.start += count;
        }
        let missed: u64 = missed.to_array().map(u64::from).into_iter().sum();
        self.lines.traffic.bytes[access as usize] += missed * LINE as u64;
        lines.next()
    }
}
