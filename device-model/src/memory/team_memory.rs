//! The memory that belongs to the running team: its stacks, shared variables and local memory.
//!
//! All teams have theirs at the same addresses, so a team would find there what an earlier one
//! left. Between the batches of a large launch this memory is zeroed, so that no result depends on
//! which teams have run on the same thread before. Only what has ever been written is zeroed, and
//! the first write to a piece is noticed by its mark in the [line table](super::lines).

use std::ops::Range;

use micsim_sim_core::{Access, DeviceRange};
use rangemap::RangeSet;

use super::lines::LINE;
use super::{FIRST_SHARED, LOCAL, Memory, is_resident};

/// The bytes of a block that count as written after a write to any of them.
const PIECE: usize = 8 * LINE;

#[derive(Default)]
pub(super) struct TeamMemory {
    /// The offsets in stacks and shared variables that have been written.
    pub(super) written: RangeSet<usize>,
    /// The offsets in a lane's local memory that any lane has written since it was last zeroed.
    local: LocalExtent,
}

/// The lowest and the highest offset of some stores to local memory. Compiled code has one too.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct LocalExtent {
    pub(crate) lowest: u64,
    pub(crate) highest: u64,
}

impl Default for LocalExtent {
    fn default() -> Self {
        Self {
            lowest: LOCAL as u64,
            highest: 0,
        }
    }
}

impl Memory {
    /// Makes the block at the start of `range` a shared variable, unless it is too large to stay in
    /// the cache. If it `is_written_unchecked`, it counts as written from now on.
    pub(crate) fn give_to_teams(&mut self, range: DeviceRange, is_written_unchecked: bool) {
        let offset = self.offset(range.start);
        let Some((&start, block)) = self.blocks.range_mut(..=offset).next_back() else {
            return;
        };
        let offsets = start..block.end;
        if offsets.contains(&offset)
            && offsets.end < FIRST_SHARED
            && block.pool.is_some_and(|pool| is_resident(pool, &offsets))
        {
            block.is_team_memory = true;
            self.invalidate_resident(offsets.clone());
            if is_written_unchecked {
                self.team_memory.written.insert(offsets);
            }
        }
    }

    /// Makes the piece of a resident `block` around `offset` valid for one kind of access, and returns
    /// its offsets.
    pub(super) fn open_piece(
        &mut self,
        block: &Range<usize>,
        offset: usize,
        access: Access,
    ) -> Range<usize> {
        let start = offset / PIECE * PIECE;
        let piece = start.max(block.start)..block.end.min(start + PIECE);
        self.make_resident_for(piece.clone(), access);
        piece
    }

    /// Notes stores to local memory.
    #[inline]
    pub(crate) fn note_local_stores(&mut self, stores: LocalExtent) {
        let extent = &mut self.team_memory.local;
        extent.lowest = extent.lowest.min(stores.lowest);
        extent.highest = extent.highest.max(stores.highest);
    }

    /// Zeroes what has been written to the local memory of so many `lanes`.
    fn zero_locals(&mut self, lanes: usize) {
        let LocalExtent { lowest, highest } = std::mem::take(&mut self.team_memory.local);
        let start = lowest as usize / LINE * LINE;
        let len = (highest as usize + 8)
            .next_multiple_of(LINE)
            .saturating_sub(start);
        for lane in (0..lanes.min(self.lanes_with_locals())).filter(|_| len > 0) {
            let (lines, _) = self
                .own_bytes(self.local(lane) + start, len)
                .as_chunks_mut::<LINE>();
            for line in lines {
                let words: [u64; LINE / 8] = bytemuck::cast(*line);
                // Reading a page that no lane has touched takes no memory, but writing it would.
                if words.into_iter().fold(0, |bits, word| bits | word) != 0 {
                    *line = [0; LINE];
                }
            }
        }
    }

    /// Zeroes all that teams have written to their own memory, and empties the modelled cache.
    /// `lanes` is at least the most that any team has had since this was last done.
    pub(crate) fn end_batch(&mut self, lanes: usize) {
        self.zero_locals(lanes);
        for written in self.team_memory.written.iter() {
            self.region[self.origin..][written.clone()].fill(0);
        }
        self.next_epoch();
    }
}
