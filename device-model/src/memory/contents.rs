//! Lazy handling of the bytes behind blocks, so that a large allocation costs little real time and
//! memory.
//!
//! New blocks must hold a seeded pattern and not zeros, so that a program which forgets a copy gets
//! visibly wrong results. [`Uninitialized`] writes that pattern only into bytes that are read
//! before they are written. [`FreedPages`] decides when the pages of freed blocks go back to the
//! operating system. Both work on offsets into the region.

use std::ops::Range;

use rangemap::RangeSet;

use super::region::Region;

/// The ranges that are allocated, but hold neither data nor the pattern yet.
pub(super) struct Uninitialized {
    ranges: RangeSet<usize>,
    /// Selects the pattern.
    key: u64,
}

impl Uninitialized {
    pub(super) fn new(key: u64) -> Self {
        Self {
            ranges: RangeSet::new(),
            key,
        }
    }

    pub(super) fn add(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.ranges.insert(range);
        }
    }

    pub(super) fn overlaps(&self, range: &Range<usize>) -> bool {
        self.ranges.overlaps(range)
    }

    pub(super) fn overlapping(&self, range: &Range<usize>) -> RangeSet<usize> {
        self.ranges.overlapping(range).cloned().collect()
    }

    /// Notes that `range` needs no pattern, since it is overwritten or freed.
    pub(super) fn forget(&mut self, range: Range<usize>) {
        if !range.is_empty() && self.overlaps(&range) {
            self.ranges.remove(range);
        }
    }

    /// Writes the pattern into the uninitialized parts of `range`.
    pub(super) fn fill(&mut self, region: &mut Region, range: Range<usize>) {
        self.fill_with(range, |this, part| {
            this.write_pattern(part.start, &mut region[part])
        });
    }

    /// Has `write` put the [pattern](Self::write_pattern) into each uninitialized part of `range`.
    pub(super) fn fill_with(
        &mut self,
        range: Range<usize>,
        mut write: impl FnMut(&Self, Range<usize>),
    ) {
        for part in self.ranges.overlapping(&range) {
            write(self, intersection(part, &range));
        }
        self.forget(range);
    }

    /// Writes the pattern into the `bytes` at the offset `start`. Each byte depends only on its offset and
    /// the key, so the order in which ranges are filled makes no difference.
    pub(super) fn write_pattern(&self, start: usize, bytes: &mut [u8]) {
        let (head, aligned) =
            bytes.split_at_mut((start.next_multiple_of(8) - start).min(bytes.len()));
        let (words, tail) = aligned.as_chunks_mut::<8>();
        let first_word = start.div_ceil(8);
        let product_at = |index: usize| (index as u64).wrapping_add(self.key).wrapping_mul(FACTOR);
        // Additions become vector instructions, which multiplications of 64 bits would not.
        let mut product = product_at(first_word);
        for bytes in words {
            *bytes = pattern_word(product);
            product = product.wrapping_add(FACTOR);
        }
        head.copy_from_slice(&pattern_word(product_at(start / 8))[start % 8..][..head.len()]);
        tail.copy_from_slice(&pattern_word(product)[..tail.len()]);
    }
}

/// The pattern is a multiplicative hash of the key plus the number of an 8-byte word in the region.
const FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

/// The pattern for such a `product`, with one bit set in each byte so that no byte is zero.
fn pattern_word(product: u64) -> [u8; 8] {
    ((product ^ (product >> 32)) | 0x1010_1010_1010_1010).to_le_bytes()
}

fn intersection(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// Freed ranges whose pages are kept, so that allocating them again costs no page faults.
#[derive(Default)]
pub(super) struct FreedPages {
    ranges: RangeSet<usize>,
    /// The total length of `ranges`.
    bytes: usize,
}

impl FreedPages {
    pub(super) fn add(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.bytes += range.len();
            self.ranges.insert(range);
        }
    }

    /// Notes that `range` is in use again.
    pub(super) fn remove(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            for freed in self.ranges.overlapping(&range) {
                self.bytes -= intersection(freed, &range).len();
            }
            self.ranges.remove(range);
        }
    }

    /// Releases pages until at most `limit` bytes are kept. The highest ranges go first, since the
    /// allocator prefers low addresses.
    pub(super) fn trim(&mut self, region: &mut Region, limit: usize) {
        while self.bytes > limit
            && let Some(range) = self.ranges.last().cloned()
        {
            region.release(range.clone());
            self.remove(range);
        }
    }
}
