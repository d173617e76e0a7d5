//! Where the parts of a device's memory lie, and how much of them is mapped in the simulator.
//!
//! A device address is a fixed base plus an offset. The offsets hold, in this order:
//!
//! | Part | Contents |
//! |---|---|
//! | Stacks | The stack of each warp, with a guard below it |
//! | Scratch zone | The blocks of [`Pool::Scratch`](super::Pool::Scratch), while they fit |
//! | Main zone | All other blocks, and the lanes' local memory |
//!
//! The main zone has room for more than the device's capacity, but is filled from its start. The
//! region is mapped only up to the highest offset that has been needed, and the line table in
//! proportion. So the simulator's address space grows with the data, and a block whose bytes are
//! never used, as in a timing-only run, takes none. No address depends on how much is mapped.

use std::ops::Range;

use micsim_sim_core::{DeviceFault, DeviceRange};

use super::lines::{ENTRY, LINE};
use super::{Memory, zone};

/// The most warps in a team.
pub(crate) const WARPS: usize = 32;

/// The stack of a warp, as large as GCC's own plugin makes it.
const STACK: usize = 128 << 10;

/// The distance between stacks. The gap is a guard, in which any access faults. Nothing lies below
/// the first warp's stack, so a frame that is too large even for the guard faults there.
pub(crate) const STACK_SPACING: usize = (2 << 20) + 4352;

/// The local memory of a lane, as large as a GPU allows.
pub(crate) const LOCAL: usize = 512 << 10;

/// The distance between the local memories of two lanes. It is not a power of two, so that they do
/// not collide in the caches of the computer that runs the simulation.
const LOCAL_SPACING: usize = LOCAL + 320;

/// The offsets of the scratch zone. The main zone starts at its end.
pub(super) const SCRATCH_ZONE: Range<usize> = WARPS * STACK_SPACING + zone::ALIGNMENT..80 << 20;

/// The mapping grows in steps of this size.
const STEP: usize = 16 << 20;

/// So much of the main zone, and of what follows local memory, keeps small pages. A small program
/// then stays small.
const SMALL_PAGES: usize = 2 << 20;

/// The length of the line table for a region of `len` bytes. The table covers a power of two.
pub(super) fn table_len(len: usize) -> usize {
    len.next_power_of_two() / LINE * ENTRY
}

impl Memory {
    /// Maps the region up to the end of `block`, and the guard after it.
    #[inline]
    pub(super) fn map(&mut self, block: &Range<usize>) -> Result<(), DeviceFault> {
        if self.is_mapped(block) {
            return Ok(());
        }
        let len = zone::with_guard(block).end.next_multiple_of(STEP);
        self.table.grow(table_len(len))?;
        let grown = self.region.grow(len);
        self.choose_page_sizes();
        grown
    }

    #[inline]
    pub(super) fn is_mapped(&self, block: &Range<usize>) -> bool {
        zone::with_guard(block).end <= self.region.len()
    }

    /// Asks for large pages where the host's data lies.
    fn choose_page_sizes(&self) {
        let region = &self.region;
        region.expect_dense_use(SCRATCH_ZONE.end + SMALL_PAGES..region.len());
        region.expect_sparse_use(self.locals.start..self.locals.end + SMALL_PAGES);
    }

    /// The offsets of the last live block, or an empty range.
    fn last_block(&self) -> Range<usize> {
        let last = self.blocks.last_key_value();
        last.map_or(0..0, |(&start, block)| start..block.end)
    }

    /// Maps all live blocks. A PTX kernel may access any of them, and the region cannot move while
    /// an engine runs.
    pub(crate) fn map_live_blocks(&mut self) -> Result<(), DeviceFault> {
        self.map(&self.last_block())
    }

    /// The addresses of the device, live or not.
    pub(crate) fn span(&self) -> DeviceRange {
        DeviceRange::new(self.address(0), self.main_zone.span.end as u64)
    }

    /// The addresses at which the blocks that the host knows can lie: the main zone.
    pub(crate) fn host_span(&self) -> DeviceRange {
        let zone = &self.main_zone.span;
        DeviceRange::new(self.address(zone.start), zone.len() as u64)
    }

    /// How many bytes at the start of [`host_span`](Self::host_span) hold all its live blocks.
    pub(crate) fn host_extent(&self) -> u64 {
        self.last_block().end.saturating_sub(SCRATCH_ZONE.end) as u64
    }

    /// The addresses of all stacks, with their guards.
    pub(crate) fn stack_span(&self) -> DeviceRange {
        DeviceRange::new(self.address(0), (WARPS * STACK_SPACING) as u64)
    }

    /// Makes the stacks of the first `warps` warps live blocks. The stack of warp `n` ends
    /// `(n + 1) * STACK_SPACING` bytes into [`stack_span`](Self::stack_span).
    pub(crate) fn allocate_stacks(&mut self, warps: usize) {
        for end in (1..=warps.min(WARPS)).map(|warp| warp * STACK_SPACING) {
            let stack = super::Block {
                end,
                pool: None,
                serial: 0,
                is_team_memory: true,
            };
            self.blocks.insert(end - STACK, stack);
        }
    }

    pub(super) fn locals_len(lanes: usize) -> usize {
        lanes * LOCAL_SPACING
    }

    pub(super) fn lanes_with_locals(&self) -> usize {
        self.locals.end.wrapping_sub(self.locals.start) / LOCAL_SPACING
    }

    /// Gives at least so many lanes their local memory. What it held may be lost.
    pub(crate) fn allocate_locals(&mut self, lanes: usize) -> Result<(), DeviceFault> {
        let size = Self::locals_len(lanes);
        if size <= self.locals.len() {
            return Ok(());
        }
        let old = std::mem::take(&mut self.locals);
        if !old.is_empty() {
            self.main_zone.free(&old);
            self.region.release(old);
        }
        let no_room = || DeviceFault::Unsupported("local memory with no addresses left".into());
        let locals = self.place_in_main_zone(size).ok_or_else(no_room)?;
        let mapped = self.map(&locals);
        mapped.inspect_err(|_| self.main_zone.free(&locals))?;
        // Blocks that were freed may have left data here, which no replica would have.
        self.region.zero(locals.clone());
        self.locals = locals;
        self.choose_page_sizes();
        Ok(())
    }

    /// The region offset of the [`LOCAL`] bytes of a lane. Local memory is in no block, so no global
    /// address reaches it.
    pub(crate) fn local(&self, lane: usize) -> usize {
        assert!(lane < self.lanes_with_locals(), "the lane has local memory");
        self.locals.start + lane * LOCAL_SPACING
    }
}
