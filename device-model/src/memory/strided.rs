//! Checks and counts all the accesses of a loop at once, in the [line table](super::lines).

use std::ops::Range;

use micsim_sim_core::Access;

use super::Memory;
use super::lines::{COLD, ENTRY, LINE, mark_position};

/// The addresses `first`, `first + stride` and so on, as a loop visits them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Strided {
    pub(crate) first: u64,
    pub(crate) stride: i64,
    /// The number of addresses, which is at least 1.
    pub(crate) count: u64,
}

/// The smallest of `marks`. A fold without an early exit lets the compiler vectorize the loop.
#[inline]
fn lowest(marks: impl Iterator<Item = u8>) -> u8 {
    marks.fold(u8::MAX, u8::min)
}

/// Raises each mark to its floor, and returns how many marks were lower. The loop has no branch, so
/// that the compiler can vectorize it.
#[inline]
fn raise_marks(marks: &mut [u8], floors: [u8; 32]) -> u64 {
    let mut raised = 0_u8;
    for (mark, floor) in marks.iter_mut().zip(floors) {
        raised += u8::from(*mark < floor);
        *mark = floor.max(*mark);
    }
    raised.into()
}

impl Memory {
    /// Has the effect of [`access`](Self::access) on each address, and returns whether all are valid.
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
            if !self.all_are_cached(addresses, size, access) {
                return (0..count).all(|index| self.access(address(index), size, access).is_some());
            }
            if let Some(replica) = &mut self.replica {
                replica.touch_strided(
                    first.wrapping_sub(self.base) as usize,
                    addresses,
                    size,
                    access,
                );
            }
            return true;
        }
        // With a stride of at most a line, every line between the two ends is accessed. So all of
        // those lines must be allocated, and since a guard follows each block, they are then in one
        // block.
        let first_offset = self.access(first, size, access);
        let last_offset = self.access(address(count - 1), size, access);
        let (Some(one), Some(other)) = (first_offset, last_offset) else {
            return false;
        };
        let between = one.min(other) / LINE..one.max(other) / LINE;
        let stride_keeps_alignment = stride & (size as i64 - 1) == 0;
        let is_valid = stride_keeps_alignment && self.touch_lines(between, access);
        if is_valid {
            self.touch(one.min(other)..one.max(other) + size, access);
        }
        is_valid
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

    /// Counts an access to each of `lines`, and returns whether all are wholly allocated.
    fn touch_lines(&mut self, lines: Range<usize>, access: Access) -> bool {
        let entries = lines.start * ENTRY..lines.end * ENTRY;
        // Read and write marks alternate. This gives `own` to those of this kind of access.
        let alternating = |own: u8, other: u8| -> [u8; 32] {
            std::array::from_fn(|index| {
                if index % ENTRY == access as usize {
                    own
                } else {
                    other
                }
            })
        };
        let (chunks, rest) = self.table[entries.clone()].as_chunks::<32>();
        let ignored = alternating(0, u8::MAX);
        let lowest_of = |marks: &[u8]| {
            lowest(
                marks
                    .iter()
                    .zip(ignored)
                    .map(|(mark, ignored)| mark | ignored),
            )
        };
        if chunks.iter().fold(lowest_of(rest), |lowest, chunk| {
            lowest.min(lowest_of(chunk))
        }) < COLD
        {
            return lines.into_iter().all(|line| self.touch_line(line, access));
        }
        // A floor of 0 leaves the marks of the other kind unchanged.
        let floors = alternating(self.lines.traffic.epoch, 0);
        let (chunks, rest) = self.table[entries].as_chunks_mut::<32>();
        let mut missed = raise_marks(rest, floors);
        for chunk in chunks {
            missed += raise_marks(chunk, floors);
        }
        self.lines.traffic.bytes[access as usize] += missed * LINE as u64;
        true
    }

    /// Accesses the last byte of a line, which is valid only if the whole line is allocated.
    fn touch_line(&mut self, line: usize, access: Access) -> bool {
        self.access(self.base + (line * LINE + LINE - 1) as u64, 1, access)
            .is_some()
    }
}
