//! A device's memory: allocation, and the check that each access lies inside an allocation.
//!
//! The memory is one anonymous mapping, the [`Region`], which grows as it is needed and takes real
//! memory only where it is touched. A device address is a fixed base plus an offset into the region,
//! and [`layout`] says what lies where.
//!
//! A *block* is one allocation. It belongs to a [`Pool`], and a `Zone` places it. Copies and Rust
//! kernels check whole ranges against the map of blocks, with the methods here. PTX kernels access
//! a few bytes at a time, and use the faster [line table](lines). Several threads run teams at once in a
//! [wave], each on a [replica] of the memory.

mod contents;
mod host_data;
mod layout;
pub(crate) mod lines;
mod region;
mod replica;
pub(crate) mod shared;
pub(crate) mod stint;
pub(crate) mod strided;
mod team_memory;
#[cfg(test)]
mod tests;
mod used_lines;
pub(crate) mod wave;
mod words;
mod working_set;
mod zone;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use micsim_sim_core::{Bytes, DeviceAddr, DeviceFault, DeviceRange, Rng};
use rangemap::RangeSet;

use crate::hash::mix;
use contents::{FreedPages, Uninitialized};
use host_data::Participation;
use layout::SCRATCH_ZONE;
pub(crate) use layout::{LOCAL, STACK_SPACING, WARPS};
use lines::Lines;
pub(crate) use region::Region;
use replica::Replica;
use shared::Shadows;
use strided::Span;
pub(crate) use team_memory::LocalExtent;
use team_memory::TeamMemory;
pub(crate) use zone::ALIGNMENT;
use zone::Zone;

/// The first offset of the host's data. All lower offsets, taken as signed, are a [replica]'s own.
pub(crate) const FIRST_SHARED: usize = SCRATCH_ZONE.end;

const LARGEST_CAPACITY: u64 = 1 << 40;

/// Scratch blocks up to this size are assumed to stay in the cache, so accesses to them do not
/// count as memory traffic.
const LARGEST_RESIDENT: usize = 64 << 10;

/// The most bytes that the scratch blocks, and the variables, may take with their guards.
const MAX_SCRATCH: usize = 4 << 30;
const MAX_VARIABLES: usize = 16 << 30;

/// What a block is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pool {
    /// For the PTX engines: shared memory, the variables of device libraries, and the device's
    /// `malloc`.
    Scratch,
    /// For the variables of images that the host knows.
    Variables,
    /// For the host's allocations. Only these count against the device's capacity.
    Heap,
}

/// A live block, whose start is its key in the map of blocks.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Block {
    end: usize,
    /// `None` for a stack, which cannot be freed.
    pool: Option<Pool>,
    /// Tells the block from earlier ones at the same address.
    serial: u64,
    /// Whether the block is a stack or a shared variable. See [`team_memory`].
    is_team_memory: bool,
}

/// The memory of one device.
pub(crate) struct Memory {
    /// The bytes of the memory, as far as they are mapped.
    region: Region,
    /// Where the offset 0 lies in `region`. That is 0 but in a [replica].
    origin: usize,
    /// Present if this is not the device's memory itself.
    replica: Option<Box<Replica>>,
    team_memory: TeamMemory,
    /// The marks of the [line table](lines).
    table: Region,
    /// The address of the region's first byte.
    base: u64,
    /// Each live block, by the offset of its start.
    blocks: BTreeMap<usize, Block>,
    scratch_zone: Zone,
    main_zone: Zone,
    /// The scratch blocks that lie in the main zone.
    spilled_scratch: RangeSet<usize>,
    /// The bytes that each pool may still take, indexed by [`Pool`].
    room: [usize; 3],
    /// The offsets of the lanes' local memory, in the main zone.
    locals: Range<usize>,
    uninitialized: Uninitialized,
    freed_pages: FreedPages,
    lines: Lines,
    /// Room for the [check of a loop](Self::access_strided), which is empty between checks.
    spans: Vec<Span>,
    shadows: Shadows,
    /// The most bytes that the host may have allocated at once.
    capacity: usize,
    /// The bytes that the host has allocated.
    used: usize,
    /// The highest value that `used` has had.
    peak: usize,
    /// How many blocks have been allocated.
    allocations: u64,
    scratch_layout: u64,
}

/// A memory's part in a wave, given the field that has its replica. The memory's other fields stay free to borrow.
#[inline]
fn part_of(replica: &mut Option<Box<Replica>>) -> Option<&mut Participation> {
    replica.as_mut()?.part.as_mut()
}

impl Memory {
    /// An empty memory. `seed` chooses the pattern that uninitialized bytes hold.
    pub(crate) fn new(device_index: usize, capacity: Bytes, seed: u64) -> io::Result<Self> {
        if capacity.0 > LARGEST_CAPACITY {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "a device can have at most 1 TiB of memory",
            ));
        }
        // The heap has room for twice its capacity, so gaps and holes rarely make a request fail.
        let capacity = capacity.0 as usize;
        let len = (2 * capacity + MAX_VARIABLES + 2 * MAX_SCRATCH).next_power_of_two();
        let region = Region::new(SCRATCH_ZONE.end).map_err(io::Error::other)?;
        let table = Region::new(layout::table_len(region.len())).map_err(io::Error::other)?;
        let pattern_key = Rng::new(seed, "fresh memory")
            .word()
            .rotate_left(device_index as u32);
        let base = DeviceAddr::TOP.word() - (device_index as u64 + 1) * DeviceAddr::CARD_SPACING;
        let memory = Self::with_regions(region, table, base, len, pattern_key);
        Ok(Self { capacity, ..memory })
    }

    /// A memory without blocks or capacity, which has `len` addresses from `base` on.
    fn with_regions(
        region: Region,
        table: Region,
        base: u64,
        len: usize,
        pattern_key: u64,
    ) -> Self {
        Self {
            region,
            origin: 0,
            replica: None,
            team_memory: TeamMemory::default(),
            table,
            base,
            blocks: BTreeMap::new(),
            scratch_zone: Zone::new(SCRATCH_ZONE),
            main_zone: Zone::new(SCRATCH_ZONE.end..len),
            spilled_scratch: RangeSet::new(),
            room: [MAX_SCRATCH, MAX_VARIABLES, len],
            locals: 0..0,
            uninitialized: Uninitialized::new(pattern_key),
            freed_pages: FreedPages::default(),
            lines: Lines::default(),
            spans: Vec::new(),
            shadows: Shadows::default(),
            capacity: 0,
            used: 0,
            peak: 0,
            allocations: 0,
            scratch_layout: 0,
        }
    }

    /// Allocates a block for the host, aligned to 256 bytes, or returns `None` if the device is too
    /// full. No page is touched.
    pub(crate) fn alloc(&mut self, size: u64) -> Option<DeviceAddr> {
        let size = usize::try_from(size)
            .ok()
            .filter(|&size| size <= self.capacity - self.used)?;
        let addr = self.alloc_unmapped(size as u64)?;
        self.used += size;
        self.peak = self.peak.max(self.used);
        self.release_freed_pages();
        Some(addr)
    }

    /// Keeps the addresses of the host's freed blocks out of use for a while, so that an access
    /// through a dangling pointer faults.
    pub(crate) fn delay_reuse(&mut self) {
        self.main_zone.set_quarantine(16 << 20);
    }

    /// Frees a block of the host.
    pub(crate) fn free(&mut self, addr: DeviceAddr) -> Result<(), DeviceFault> {
        self.used -= self.free_in(Pool::Heap, addr)?;
        self.release_freed_pages();
        Ok(())
    }

    /// Allocates a block for the host, without mapping it or counting it against the capacity.
    pub(crate) fn alloc_unmapped(&mut self, size: u64) -> Option<DeviceAddr> {
        let block = self.place(Pool::Heap, size)?;
        Some(self.make_live(Pool::Heap, block))
    }

    /// Allocates and maps a block in `pool`, or returns `None` if the device has no room. It is an
    /// error if the computer that runs the simulation has none.
    pub(crate) fn alloc_in(
        &mut self,
        pool: Pool,
        size: u64,
    ) -> Result<Option<DeviceAddr>, DeviceFault> {
        let Some(block) = self.place(pool, size) else {
            return Ok(None);
        };
        let mapped = match self.may_use_heap_block(&block, u64::MAX) {
            true => self.map(&block),
            false => Err(DeviceFault::Interrupted),
        };
        mapped.inspect_err(|_| self.give_up_place(pool, &block))?;
        Ok(Some(self.make_live(pool, block)))
    }

    /// Finds the offsets for a new block.
    fn place(&mut self, pool: Pool, size: u64) -> Option<Range<usize>> {
        let room = self.room[pool as usize];
        let size = usize::try_from(size).ok().filter(|&size| size <= room)?;
        let room_left = room.checked_sub(zone::with_guard(&(0..size)).len())?;
        let in_scratch_zone = (pool == Pool::Scratch).then(|| self.scratch_zone.allocate(size));
        let block = match in_scratch_zone.flatten() {
            Some(start) => start..start + size,
            None => self.place_in_main_zone(size)?,
        };
        if pool == Pool::Scratch && self.main_zone.span.contains(&block.start) {
            self.spilled_scratch.insert(zone::with_guard(&block));
        }
        self.room[pool as usize] = room_left;
        self.toggle_in_layout(pool, &block);
        Some(block)
    }

    fn place_in_main_zone(&mut self, size: usize) -> Option<Range<usize>> {
        let start = self.main_zone.allocate(size)?;
        let block = start..start + size;
        self.freed_pages.remove(zone::with_guard(&block));
        Some(block)
    }

    /// Undoes [`place`](Self::place).
    fn give_up_place(&mut self, pool: Pool, block: &Range<usize>) {
        self.toggle_in_layout(pool, block);
        self.room[pool as usize] += zone::with_guard(block).len();
        if SCRATCH_ZONE.contains(&block.start) {
            return self.scratch_zone.free(block);
        }
        self.main_zone.free(block);
        if pool == Pool::Scratch {
            self.spilled_scratch.remove(zone::with_guard(block));
        }
    }

    /// A hash of where the blocks of [`Pool::Scratch`] lie, which decides what `malloc` returns next.
    #[inline]
    pub(crate) fn scratch_layout(&self) -> u64 {
        self.scratch_layout
    }

    fn toggle_in_layout(&mut self, pool: Pool, block: &Range<usize>) {
        if pool == Pool::Scratch {
            self.scratch_layout ^= mix(mix(0, block.start as u64), block.end as u64);
        }
    }

    fn make_live(&mut self, pool: Pool, block: Range<usize>) -> DeviceAddr {
        let Range { start, end } = block;
        if is_resident(pool, &block) {
            // What an earlier block left here depends on which teams have run on this memory.
            self.own_bytes(start, block.len().next_multiple_of(8))
                .fill(0);
            self.make_resident(block);
        } else {
            self.uninitialized.add(block);
        }
        let pool = Some(pool);
        self.allocations += 1;
        let serial = self.allocations;
        let is_team_memory = false;
        self.blocks.insert(
            start,
            Block {
                end,
                pool,
                serial,
                is_team_memory,
            },
        );
        self.address(start)
    }

    /// Frees a block of `pool`, and returns its size.
    pub(crate) fn free_in(&mut self, pool: Pool, addr: DeviceAddr) -> Result<usize, DeviceFault> {
        let start = self.offset(addr);
        let block = match self.blocks.get(&start) {
            Some(block) if !self.may_use_heap_block(&(start..block.end), block.serial) => {
                return Err(DeviceFault::Interrupted);
            }
            Some(block) if block.pool == Some(pool) => start..block.end,
            _ => return Err(DeviceFault::InvalidFree(addr)),
        };
        if self
            .blocks
            .remove(&start)
            .is_some_and(|block| block.is_team_memory)
        {
            self.team_memory.written.remove(block.clone());
        }
        self.give_up_place(pool, &block);
        if is_resident(pool, &block) {
            self.invalidate_resident(block.clone());
            return Ok(block.len());
        }
        self.invalidate(block.clone());
        self.uninitialized.forget(block.clone());
        match pool {
            Pool::Heap => self.freed_pages.add(zone::with_guard(&block)),
            Pool::Scratch | Pool::Variables => self.region.release(block.clone()),
        }
        Ok(block.len())
    }

    /// Whether any scratch block lies among the host's, in [`host_span`](Self::host_span).
    pub(crate) fn has_spilled_scratch(&self) -> bool {
        !self.spilled_scratch.is_empty()
    }

    /// Whether `addr` is in a scratch block that lies among the host's.
    pub(crate) fn is_spilled_scratch(&self, addr: DeviceAddr) -> bool {
        self.spilled_scratch.contains(&self.offset(addr))
    }

    /// Returns the pages of freed blocks to the system, except for a reserve that makes the next
    /// allocations fast. The reserve hardly raises the peak of resident memory: it is 16 MiB, plus
    /// up to 256 MiB of what was once in use.
    fn release_freed_pages(&mut self) {
        let reserve = (16 << 20) + (self.peak - self.used).min(256 << 20);
        self.freed_pages.trim(&mut self.region, reserve);
    }

    /// Fails unless the range is empty or lies inside one live block. No page is touched.
    pub(crate) fn check(&self, addr: DeviceAddr, len: u64) -> Result<(), DeviceFault> {
        self.locate(DeviceRange::new(addr, len)).map(drop)
    }

    /// Borrows a range for reading or changing. Bytes that were never written hold a seeded
    /// pattern, in which no byte is zero.
    pub(crate) fn bytes(&mut self, addr: DeviceAddr, len: u64) -> Result<&mut [u8], DeviceFault> {
        let range = self.locate_and_fill(DeviceRange::new(addr, len))?;
        Ok(&mut self.region[range])
    }

    /// Borrows a range that the caller will write in full, which saves filling it with the pattern.
    pub(crate) fn overwrite(
        &mut self,
        addr: DeviceAddr,
        len: u64,
    ) -> Result<&mut [u8], DeviceFault> {
        let range = self.locate_and_map(DeviceRange::new(addr, len))?;
        self.uninitialized.forget(range.clone());
        Ok(&mut self.region[range])
    }

    /// [`bytes`](Self::bytes) for several ranges at once, which must not overlap.
    pub(crate) fn bytes_many(
        &mut self,
        ranges: &[DeviceRange],
    ) -> Result<Vec<&mut [u8]>, DeviceFault> {
        let located = ranges
            .iter()
            .map(|&range| self.locate_and_fill(range))
            .collect::<Result<Vec<_>, _>>()?;
        let mut order: Vec<usize> = (0..ranges.len())
            .filter(|&index| ranges[index].len > 0)
            .collect();
        order.sort_by_key(|&index| located[index].start);
        for pair in order.windows(2) {
            let (lower, upper) = (ranges[pair[0]], ranges[pair[1]]);
            if lower.overlaps(upper) {
                return Err(DeviceFault::Aliased(lower, upper));
            }
        }
        // Split the ranges off the end of the region one by one, from the highest to the lowest.
        let mut slices: Vec<&mut [u8]> = ranges.iter().map(|_| Default::default()).collect();
        let mut rest = &mut self.region[..];
        for index in order.into_iter().rev() {
            let Range { start, end } = located[index];
            let (below, slice) = rest[..end].split_at_mut(start);
            slices[index] = slice;
            rest = below;
        }
        Ok(slices)
    }

    /// Copies as `memmove` does.
    pub(crate) fn copy_within(
        &mut self,
        dst: DeviceAddr,
        src: DeviceAddr,
        len: u64,
    ) -> Result<(), DeviceFault> {
        let to = self.locate_and_map(DeviceRange::new(dst, len))?;
        let from = self.locate_and_fill(DeviceRange::new(src, len))?;
        self.region.copy_within(from, to.start);
        self.uninitialized.forget(to);
        Ok(())
    }

    fn address(&self, offset: usize) -> DeviceAddr {
        DeviceAddr::new(self.base + offset as u64)
    }

    /// The offset of `addr` in the region. An address below the region wraps to a huge offset.
    fn offset(&self, addr: DeviceAddr) -> usize {
        self.offset_of(addr.word())
    }

    /// [`offset`](Self::offset) for an address as a kernel has it.
    #[inline]
    pub(crate) fn offset_of(&self, addr: u64) -> usize {
        addr.wrapping_sub(self.base) as usize
    }

    /// The live block that contains `addr`.
    pub(crate) fn block_at(&self, addr: DeviceAddr) -> Option<DeviceRange> {
        let offset = self.offset(addr);
        let block = self.block_around(offset..offset.checked_add(1)?)?;
        Some(DeviceRange::new(
            self.address(block.start),
            block.len() as u64,
        ))
    }

    /// Whether `offset` lies below the host's data, in a block whose accesses are no memory traffic.
    pub(crate) fn is_resident_at(&self, offset: usize) -> bool {
        let Some((&start, block)) = self.blocks.range(..=offset).next_back() else {
            return false;
        };
        let is_cached = block.is_team_memory || is_resident(Pool::Scratch, &(start..block.end));
        offset < block.end.min(FIRST_SHARED) && is_cached
    }

    /// A number for the block at or below `addr` that no other block has had.
    pub(crate) fn serial_at(&self, addr: DeviceAddr) -> u64 {
        let below = self.blocks.range(..=self.offset(addr)).next_back();
        below.map_or(0, |(_, block)| block.serial)
    }

    /// The live block that contains all of `range`.
    fn block_around(&self, range: Range<usize>) -> Option<Range<usize>> {
        let (&start, &Block { end, .. }) = self.blocks.range(..=range.start).next_back()?;
        (range.end <= end).then_some(start..end)
    }

    /// The offsets of `range`, which must be empty or lie inside one live block.
    fn locate(&self, range: DeviceRange) -> Result<Range<usize>, DeviceFault> {
        if range.len == 0 {
            return Ok(0..0);
        }
        let start = self.offset(range.start);
        let offsets = start..start.saturating_add(range.len as usize);
        self.block_around(offsets.clone())
            .map(|_| offsets)
            .ok_or(DeviceFault::OutsideAllocation(range))
    }

    /// [`locate`](Self::locate), and then maps the range.
    fn locate_and_map(&mut self, range: DeviceRange) -> Result<Range<usize>, DeviceFault> {
        let offsets = self.locate(range)?;
        self.map(&offsets)?;
        Ok(offsets)
    }

    /// [`locate_and_map`](Self::locate_and_map), and writes the pattern into the uninitialized bytes.
    fn locate_and_fill(&mut self, range: DeviceRange) -> Result<Range<usize>, DeviceFault> {
        let offsets = self.locate_and_map(range)?;
        self.uninitialized.fill(&mut self.region, offsets.clone());
        Ok(offsets)
    }
}

/// Whether a block is assumed to stay in the cache.
fn is_resident(pool: Pool, block: &Range<usize>) -> bool {
    pool == Pool::Scratch && block.len() <= LARGEST_RESIDENT
}
