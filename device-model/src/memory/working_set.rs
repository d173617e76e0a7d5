//! The distinct lines that a launch has read and written, for as long as they fit the modelled cache.
//!
//! Each batch of a large launch starts with an empty cache, so a line that many batches read is counted
//! many times. If all lines of the launch fit the cache, each is counted once instead. That count does
//! not depend on the order of the batches.

use std::ops::Range;

use rangemap::RangeSet;

#[derive(Default)]
pub(super) struct WorkingSet {
    /// The offsets that have been read, and those that have been written.
    offsets: [RangeSet<usize>; 2],
    bytes: [u64; 2],
    /// The size of the cache, or `None` once the set has outgrown it.
    limit: Option<u64>,
}

impl WorkingSet {
    pub(super) fn new(limit: Option<u64>) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    pub(super) fn limit(&self) -> Option<u64> {
        self.limit
    }

    /// The bytes read and the bytes written, if they fit the cache.
    pub(super) fn bytes(&self) -> Option<[u64; 2]> {
        self.limit.map(|_| self.bytes)
    }

    /// `direction` is the number of an [`Access`](micsim_sim_core::Access).
    pub(super) fn insert(&mut self, offsets: Range<usize>, direction: usize) {
        let Some(limit) = self.limit else {
            return;
        };
        let new = self.offsets[direction].gaps(&offsets).map(|gap| gap.len());
        self.bytes[direction] += new.sum::<usize>() as u64;
        self.offsets[direction].insert(offsets);
        if self.bytes[0] + self.bytes[1] > limit {
            *self = Self::default();
        }
    }
}
