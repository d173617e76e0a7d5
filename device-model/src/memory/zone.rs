//! A best-fit allocator for one pool of a device's memory.
//!
//! A [`Zone`] hands out offsets and never touches the memory behind them. Its free ranges, the
//! holes, are indexed twice: by length, to find the smallest hole that fits, and by start, to merge
//! a freed block with its neighbours. The caller remembers the size of each block.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

/// The alignment of every block. At least this many bytes after each block are a guard that belongs
/// to no block, so a kernel that runs off the end of one block faults before it reaches the next.
pub(crate) const ALIGNMENT: usize = 256;

/// A range of offsets from which blocks are allocated.
#[derive(Clone)]
pub(super) struct Zone {
    pub(super) span: Range<usize>,
    /// The length of each hole, by its start. No two holes adjoin.
    holes: BTreeMap<usize, usize>,
    /// The same holes, as pairs of length and start.
    by_length: BTreeSet<(usize, usize)>,
    quarantine: Quarantine,
}

/// Recently freed blocks that may not be reused yet, so that a dangling pointer still faults.
#[derive(Clone, Default)]
struct Quarantine {
    /// The blocks with their guards, oldest first.
    ranges: VecDeque<Range<usize>>,
    /// The total length of `ranges`.
    bytes: usize,
    /// The most bytes to hold back. With the default of 0, blocks are reused at once.
    limit: usize,
}

/// The offsets that `block` occupies together with its padding and its guard.
pub(super) fn with_guard(block: &Range<usize>) -> Range<usize> {
    block.start..block.end.next_multiple_of(ALIGNMENT) + ALIGNMENT
}

impl Zone {
    pub(super) fn new(span: Range<usize>) -> Self {
        Self {
            holes: [(span.start, span.len())].into(),
            by_length: [(span.len(), span.start)].into(),
            span,
            quarantine: Quarantine::default(),
        }
    }

    /// Delays the reuse of the most recently freed blocks, up to `limit` bytes in all.
    pub(super) fn set_quarantine(&mut self, limit: usize) {
        self.quarantine.limit = limit;
    }

    /// Allocates `size` bytes and a guard from the smallest hole that fits, and returns the block's
    /// start.
    pub(super) fn allocate(&mut self, size: usize) -> Option<usize> {
        let needed = size
            .checked_next_multiple_of(ALIGNMENT)?
            .checked_add(ALIGNMENT)?;
        let &(length, start) = self.by_length.range((needed, 0)..).next()?;
        self.remove_hole(start, length);
        if length > needed {
            self.add_hole(start + needed, length - needed);
        }
        Some(start)
    }

    /// Frees a block that [`allocate`](Self::allocate) returned.
    pub(super) fn free(&mut self, block: &Range<usize>) {
        let range = with_guard(block);
        if range.len() > self.quarantine.limit {
            return self.merge_hole(range);
        }
        self.quarantine.bytes += range.len();
        self.quarantine.ranges.push_back(range);
        while self.quarantine.bytes > self.quarantine.limit
            && let Some(oldest) = self.quarantine.ranges.pop_front()
        {
            self.quarantine.bytes -= oldest.len();
            self.merge_hole(oldest);
        }
    }

    /// Adds a hole, joined with the holes that adjoin it.
    fn merge_hole(&mut self, mut hole: Range<usize>) {
        if let Some(&length) = self.holes.get(&hole.end) {
            self.remove_hole(hole.end, length);
            hole.end += length;
        }
        if let Some((&start, &length)) = self.holes.range(..hole.start).next_back()
            && start + length == hole.start
        {
            self.remove_hole(start, length);
            hole.start = start;
        }
        self.add_hole(hole.start, hole.len());
    }

    fn add_hole(&mut self, start: usize, length: usize) {
        self.holes.insert(start, length);
        self.by_length.insert((length, start));
    }

    fn remove_hole(&mut self, start: usize, length: usize) {
        self.holes.remove(&start);
        self.by_length.remove(&(length, start));
    }
}
