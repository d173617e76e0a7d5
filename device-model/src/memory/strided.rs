//! Checks and counts all the accesses of a loop at once, in the [line table](super::lines).

use std::ops::Range;

use micsim_sim_core::Access;
use wide::{u8x16, u16x8};

use super::Memory;
use super::lines::{COLD, ENTRY, LINE, mark_position};

/// Accesses of `size` bytes at `first`, `first + stride` and so on, as a loop makes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Strided {
    pub(crate) first: u64,
    pub(crate) stride: i64,
    /// The number of addresses, which is at least 1 and less than 65,536.
    pub(crate) count: u64,
    pub(crate) size: usize,
    pub(crate) access: Access,
}

impl Strided {
    #[inline]
    fn address(self, index: u64) -> u64 {
        (self.first).wrapping_add((self.stride as u64).wrapping_mul(index))
    }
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

/// Offsets in the region, every line of which a loop accesses in one direction.
pub(super) struct Span {
    bytes: Range<usize>,
    access: Access,
}

impl Span {
    /// Takes in `other` if the two share a line.
    #[inline]
    fn absorbs(&mut self, other: &Self) -> bool {
        let (own, new) = (&self.bytes, &other.bytes);
        let meets = self.access == other.access
            && new.start / LINE * LINE < own.end
            && own.start / LINE * LINE < new.end;
        if meets {
            self.bytes = own.start.min(new.start)..own.end.max(new.end);
        }
        meets
    }
}

impl Memory {
    /// Has the effect of [`access_in_place`](Self::access_in_place) on each address of each of a loop's
    /// `accesses`, and returns whether all are valid. This lets compiled code check a whole loop at once.
    #[inline]
    pub(crate) fn access_strided<I: Iterator<Item = Strided>>(&mut self, mut accesses: I) -> bool {
        // A stencil, or a loop that was unrolled, goes through the same lines several times.
        let mut spans = std::mem::take(&mut self.spans);
        let are_valid = accesses.all(|strided| {
            if strided.stride.unsigned_abs() > LINE as u64 {
                return self.access_sparse(strided);
            }
            let Some(span) = self.span_of(strided) else {
                return false;
            };
            if !spans.iter_mut().any(|known| known.absorbs(&span)) {
                spans.push(span);
            }
            true
        }) && spans.iter().all(|span| self.access_span(span));
        spans.clear();
        self.spans = spans;
        are_valid
    }

    /// The span of addresses at most a line apart, if they are aligned and the table covers them.
    #[inline]
    fn span_of(&self, strided: Strided) -> Option<Span> {
        let Strided { size, access, .. } = strided;
        let one = self.aligned_offset(strided.first, size)?;
        let other = self.aligned_offset(strided.address(strided.count - 1), size)?;
        (strided.stride & (size as i64 - 1) == 0).then_some(Span {
            bytes: one.min(other)..one.max(other) + size,
            access,
        })
    }

    /// All lines of a span must be allocated, and since a guard follows each block, they are then in one
    /// block. Only the highest may be so in part.
    fn access_span(&mut self, &Span { ref bytes, access }: &Span) -> bool {
        let mut lines = bytes.start / LINE..bytes.end.div_ceil(LINE);
        while let Some(line) = self.raise_marks(&mut lines, access) {
            let end = bytes.end.min((line + 1) * LINE);
            if !self.is_valid(end - 1, 1, access) {
                return false;
            }
        }
        true
    }

    /// Checks and counts addresses that are more than a line apart.
    fn access_sparse(&mut self, strided: Strided) -> bool {
        let Strided { size, access, .. } = strided;
        let mut addresses = (0..strided.count).map(|index| strided.address(index));
        self.all_are_cached(strided)
            || addresses.all(|addr| self.access_in_place(addr, size, access).is_some())
    }

    /// Whether all addresses are cache hits, for a stride of several whole lines, as the accesses
    /// of one lane have. For any other stride the answer is false, and the caller checks one by
    /// one.
    fn all_are_cached(&self, addresses: Strided) -> bool {
        let Strided { size, access, .. } = addresses;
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
