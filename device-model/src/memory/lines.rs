//! The line table, which both checks a PTX kernel's accesses and counts its memory traffic.
//!
//! Looking up every load and store in the map of blocks would be too slow. So each 64-byte line of
//! the region has two one-byte *marks*, one for reads and one for writes:
//!
//! | Mark | Meaning |
//! |---|---|
//! | `UNKNOWN` (0) | The map of blocks must be consulted |
//! | 1 to 63 | The line ends a block, and only so many of its bytes are allocated |
//! | [`COLD`] (64) | The line is wholly allocated, and has not been accessed |
//! | `USED` (65) | The line is wholly allocated, and was last accessed before the epochs started again |
//! | 66 to 254 | The line is wholly allocated, and was last accessed in this *epoch* |
//! | `RESIDENT` (255) | The line is wholly allocated, and never counts as traffic |
//!
//! The epoch models the cache: the lines that were accessed in the current epoch are cached, and
//! advancing the epoch evicts them all at once. So the single comparison `mark >= epoch` shows that
//! an access is both valid and a cache hit. The interpreter and compiled code both make that
//! comparison inline.
//!
//! For example, the first read of a new block finds `UNKNOWN`. It looks the block up, marks the
//! nearby lines `COLD`, counts 64 bytes of traffic, and sets its own line's read mark to the epoch.
//! Further reads of that line then pass at once, until the epoch advances.
//!
//! Validity in the table is only a cache of the map of blocks: a mark may be reset to `UNKNOWN` at
//! any time, except in a replica during a [stint](super::stint), whose accesses only the marks record.

use std::ops::Range;

use micsim_sim_core::Access;
use rangemap::RangeSet;

use super::working_set::WorkingSet;
use super::{FIRST_SHARED, Memory, part_of};

/// The bytes in a line.
pub(crate) const LINE: usize = 64;

/// The bytes of an entry: the mark for reads, then the mark for writes.
pub(crate) const ENTRY: usize = 2;

/// The mark of a line of which the table knows nothing.
pub(super) const UNKNOWN: u8 = 0;

/// The mark of a wholly allocated line that has not been accessed. Epochs are above it.
pub(crate) const COLD: u8 = LINE as u8;

/// The mark of such a line whose epoch has been forgotten.
pub(super) const USED: u8 = COLD + 1;
const FIRST_EPOCH: u8 = USED + 1;

/// The mark of a wholly allocated line that is always cached. Epochs are below it.
const RESIDENT: u8 = u8::MAX;

/// One look-up in the map of blocks validates a block's lines in an aligned chunk of this many
/// bytes.
pub(super) const CHUNK: usize = 16 << 10;

/// Where the accesses go on from the chunk before, a look-up validates this many bytes, if they are initialized.
const RUN: usize = 8 * CHUNK;

/// Once more than this many bytes have been validated, the next epoch clears the table. That bounds
/// the marks that are read when the epochs start again.
const MAX_VALIDATED: usize = 512 << 20;

/// Starting the epochs again reads the marks of all validated lines. Where those are so many times the lines that
/// the epochs have used, the table is cleared instead, so that later starts read only what is in use.
const MAX_VALIDATED_FOR_USED: u64 = 4;

/// The part of the table's state that compiled code reads and updates.
#[repr(C)]
pub(crate) struct CacheTraffic {
    /// The bytes read and the bytes written that missed the cache in this launch.
    pub(crate) bytes: [u64; 2],
    /// The current epoch, which is above [`COLD`] and below [`RESIDENT`].
    pub(crate) epoch: u8,
}

impl CacheTraffic {
    #[inline]
    pub(crate) fn total(&self) -> u64 {
        self.bytes[0] + self.bytes[1]
    }
}

/// The bookkeeping for the line table. The marks themselves are in a mapping of their own.
pub(super) struct Lines {
    pub(super) traffic: CacheTraffic,
    /// The total traffic when this epoch began.
    traffic_at_epoch_start: u64,
    /// About how much traffic there has been since the epochs last started again.
    traffic_of_epochs: u64,
    /// The region offsets whose marks may be other than `UNKNOWN`, apart from resident blocks.
    pub(super) validated: RangeSet<usize>,
    /// The bytes that have been validated since the table was last cleared.
    validated_bytes: usize,
    /// The positions of the marks of partly allocated lines that this epoch has counted. The next
    /// epoch resets them, so that it counts those lines again.
    partial_marks: Vec<usize>,
    /// The lines of the launch, apart from those whose marks are `first_epoch` or a later one.
    pub(super) working_set: WorkingSet,
    pub(super) first_epoch: u8,
}

impl Default for Lines {
    fn default() -> Self {
        let traffic = CacheTraffic {
            bytes: [0; 2],
            epoch: FIRST_EPOCH,
        };
        Self {
            traffic,
            traffic_at_epoch_start: 0,
            traffic_of_epochs: 0,
            validated: RangeSet::new(),
            validated_bytes: 0,
            partial_marks: Vec::new(),
            working_set: WorkingSet::default(),
            first_epoch: FIRST_EPOCH,
        }
    }
}

/// The part of the table that holds the marks for the region offsets `range`.
pub(super) fn entries(range: Range<usize>) -> Range<usize> {
    range.start / LINE * ENTRY..range.end.div_ceil(LINE) * ENTRY
}

/// The position in the table of the mark for an access at the region offset `offset`.
#[inline]
pub(super) fn mark_position(offset: usize, access: Access) -> usize {
    offset / LINE * ENTRY + access as usize
}

impl Memory {
    /// Starts a launch, with no traffic counted and an empty cache.
    pub(crate) fn reset_traffic(&mut self) {
        self.lines.traffic.bytes = [0; 2];
        self.next_epoch();
    }

    /// Counts the bytes read and written that another memory has counted, between two epochs.
    pub(crate) fn add_traffic(&mut self, bytes: [u64; 2]) {
        for (total, bytes) in self.lines.traffic.bytes.iter_mut().zip(bytes) {
            *total += bytes;
            self.lines.traffic_at_epoch_start += bytes;
        }
    }

    /// How many bytes from the region's start the table has marks for: a power of two. Only mapped
    /// bytes have marks other than `UNKNOWN`.
    #[inline]
    pub(crate) fn covered(&self) -> usize {
        self.table.len() / ENTRY * LINE
    }

    /// The start of the table, for compiled code.
    pub(crate) fn table_start(&mut self) -> *mut u8 {
        self.table.as_mut_ptr()
    }

    /// The memory traffic of this launch so far.
    pub(crate) fn traffic(&mut self) -> &mut CacheTraffic {
        &mut self.lines.traffic
    }

    /// The bytes that have entered the modelled cache in this epoch.
    #[inline]
    pub(crate) fn cached_bytes(&self) -> u64 {
        self.lines.traffic.total() - self.lines.traffic_at_epoch_start
    }

    /// Empties the modelled cache if more than `cache` bytes have entered it in this epoch.
    #[inline]
    pub(crate) fn evict_if_full(&mut self, cache: u64) {
        if self.cached_bytes() > cache {
            self.next_epoch();
        }
    }

    /// Empties the modelled cache. If the table has grown too large, this also clears it.
    pub(super) fn next_epoch(&mut self) {
        let lines = &mut self.lines;
        for mark in lines.partial_marks.drain(..) {
            let start = mark / ENTRY * LINE;
            let end = start + usize::from(self.table[mark]);
            if start < end {
                lines.working_set.insert(start..end, mark % ENTRY);
            }
            self.table[mark] = UNKNOWN;
        }
        lines.traffic_of_epochs +=
            (lines.traffic.total()).saturating_sub(lines.traffic_at_epoch_start);
        lines.traffic_at_epoch_start = lines.traffic.total();
        lines.traffic.epoch += 1;
        if let Some(part) = part_of(&mut self.replica) {
            part.empty_cache();
        }
        let is_last = lines.traffic.epoch == RESIDENT;
        let is_mostly_idle =
            lines.validated_bytes as u64 > MAX_VALIDATED_FOR_USED * lines.traffic_of_epochs;
        let is_too_large = lines.validated_bytes > MAX_VALIDATED || is_last && is_mostly_idle;
        // A replica's marks show what its stint has accessed.
        if is_too_large && self.replica.is_none() {
            self.clear_table();
        } else if is_last {
            self.restart_epochs();
            for range in self.lines.validated.iter() {
                // Most marks are low already, and reading them is cheaper than writing.
                for marks in self.table[entries(range.clone())].chunks_mut(CHUNK / LINE * ENTRY) {
                    if marks.iter().fold(0, |latest, &mark| mark.max(latest)) > USED {
                        marks.iter_mut().for_each(|mark| *mark = USED.min(*mark));
                    }
                }
            }
        }
    }

    /// Starts the numbers of epochs again. The marks of all earlier ones must be lowered next.
    fn restart_epochs(&mut self) {
        self.add_to_working_set(0..usize::MAX);
        self.lines.traffic_of_epochs = 0;
        (self.lines.traffic.epoch, self.lines.first_epoch) = (FIRST_EPOCH, FIRST_EPOCH);
    }

    /// Resets all marks but those of resident blocks, and starts the epochs again.
    pub(super) fn clear_table(&mut self) {
        self.restart_epochs();
        self.lines.validated_bytes = 0;
        for range in std::mem::take(&mut self.lines.validated) {
            self.table[entries(range)].fill(UNKNOWN);
        }
    }

    /// Applies `change` to the marks of whole lines for one kind of access.
    #[inline]
    fn change_marks(&mut self, offsets: Range<usize>, access: Access, change: impl Fn(u8) -> u8) {
        let (entries, _) = self.table[entries(offsets)].as_chunks_mut::<ENTRY>();
        let shift = 8 * access as u16;
        for entry in entries {
            let both = u16::from_le_bytes(*entry);
            let own = u16::from(change((both >> shift) as u8));
            *entry = (both & !(0xff << shift) | own << shift).to_le_bytes();
        }
    }

    fn set_marks(&mut self, offsets: Range<usize>, access: Access, mark: u8) {
        self.change_marks(offsets, access, |_| mark);
    }

    pub(super) fn raise_marks_to(&mut self, offsets: Range<usize>, access: Access, floor: u8) {
        self.change_marks(offsets, access, |mark| mark.max(floor));
    }

    /// [`make_resident`](Self::make_resident) for one kind of access.
    pub(super) fn make_resident_for(&mut self, block: Range<usize>, access: Access) {
        let tail = block.end / LINE * LINE;
        self.set_marks(block.start..tail, access, RESIDENT);
        self.set_marks(tail..block.end, access, (block.end - tail) as u8);
    }

    /// Marks a block as valid and always cached, until
    /// [`invalidate_resident`](Self::invalidate_resident).
    pub(super) fn make_resident(&mut self, block: Range<usize>) {
        let entries = &mut self.table[entries(block.clone())];
        let (whole, tail) = entries.split_at_mut(block.len() / LINE * ENTRY);
        whole.fill(RESIDENT);
        tail.fill((block.len() % LINE) as u8);
    }

    /// Resets the marks of a resident block that is being freed.
    pub(super) fn invalidate_resident(&mut self, block: Range<usize>) {
        self.table[entries(block)].fill(UNKNOWN);
    }

    /// Resets the marks of any other block that is being freed. Only validated marks are written,
    /// so freeing a huge block does not commit pages for the rest of its table.
    pub(super) fn invalidate(&mut self, block: Range<usize>) {
        let block = block.start..block.end.next_multiple_of(LINE);
        if !block.is_empty() {
            self.add_to_working_set(block.clone());
            for validated in self.lines.validated.overlapping(&block) {
                self.table[entries(validated.clone())].fill(UNKNOWN);
            }
            self.lines.validated.remove(block);
        }
    }

    /// Checks and counts a kernel's access of `size` bytes, which is a power of two up to 8.
    /// Returns the offset of the bytes in the region, or `None` if `addr` is misaligned or not
    /// allocated.
    #[inline]
    pub(crate) fn access(&mut self, addr: u64, size: usize, access: Access) -> Option<usize> {
        let offset = self.aligned_offset(addr, size)?;
        match self.is_valid(offset, size, access) {
            true => Some(offset),
            false => self.access_buffered(offset, size, access),
        }
    }

    /// [`access`](Self::access) for an access that must be made at its own offset. That fails in a
    /// replica's [buffered](super::stint) lines.
    #[inline]
    pub(crate) fn access_in_place(
        &mut self,
        addr: u64,
        size: usize,
        access: Access,
    ) -> Option<usize> {
        let offset = self.aligned_offset(addr, size)?;
        self.is_valid(offset, size, access).then_some(offset)
    }

    /// Checks and counts an access at an offset that is aligned, and that the table covers.
    #[inline]
    pub(super) fn is_valid(&mut self, offset: usize, size: usize, access: Access) -> bool {
        let mark = self.table[mark_position(offset, access)];
        mark >= self.lines.traffic.epoch || self.miss(offset, size, access)
    }

    /// Has the effect of [`access_in_place`](Self::access_in_place) on some of the 32 elements of `size` bytes at
    /// `addr`: those whose bits are set in `elements`. Returns the offset of element 0 if all are valid.
    #[inline]
    pub(crate) fn access_adjacent(
        &mut self,
        addr: u64,
        mut elements: u32,
        size: usize,
        access: Access,
    ) -> Option<usize> {
        let mut first_offset = None;
        while elements != 0 {
            // A line is allocated up to some byte, so its highest element stands for those below.
            let lowest = elements.trailing_zeros();
            let in_line = addr.wrapping_add(u64::from(lowest) * size as u64) as usize % LINE;
            let beyond = u32::MAX.unbounded_shl(lowest + ((LINE - in_line).div_ceil(size)) as u32);
            let distance = (elements & !beyond).ilog2() as usize * size;
            let offset = self.access_in_place(addr.wrapping_add(distance as u64), size, access)?;
            elements &= beyond;
            first_offset = Some(offset - distance);
        }
        first_offset
    }

    #[inline]
    pub(super) fn aligned_offset(&self, addr: u64, size: usize) -> Option<usize> {
        let offset = addr.wrapping_sub(self.base) as usize;
        (offset < self.covered() && offset & (size - 1) == 0).then_some(offset)
    }

    /// The slow path of [`access`](Self::access), for a mark below the epoch. Returns whether the
    /// access is valid.
    fn miss(&mut self, offset: usize, size: usize, access: Access) -> bool {
        let mark = mark_position(offset, access);
        if self.table[mark] == UNKNOWN {
            self.validate(offset, access);
        }
        if self.table[mark] < COLD {
            return offset % LINE + size <= self.table[mark].into();
        }
        if self.table[mark] != RESIDENT {
            self.table[mark] = self.lines.traffic.epoch;
            self.lines.traffic.bytes[access as usize] += LINE as u64;
        }
        true
    }

    /// Looks `offset` up in the map of blocks, and sets the marks around it if it is allocated.
    ///
    /// The partly allocated last line of a block cannot hold an epoch in its mark. Its traffic is
    /// counted here instead, once in each epoch. Uninitialized bytes get their pattern here too,
    /// since later accesses go straight to the region.
    #[cold]
    fn validate(&mut self, offset: usize, access: Access) {
        if let Some(host_addr) = self.untranslate(self.base + offset as u64) {
            return self.validate_host_page(host_addr, access);
        }
        let Some(block) = self.open(offset, access) else {
            return;
        };
        let tail = block.end / LINE * LINE;
        let range = if offset < tail {
            let chunk = offset / CHUNK * CHUNK;
            let [range, run] =
                [CHUNK, RUN].map(|len| chunk.max(block.start)..tail.min(chunk + len));
            let goes_on = self.table[mark_position(chunk.saturating_sub(LINE), access)] != UNKNOWN;
            let range = if goes_on && self.opens_run(&run, access) {
                run
            } else {
                range
            };
            // A replica must notice the first write, even after a read.
            match self.is_replica() {
                true => self.open_in_place(range.clone(), access),
                false => (self.table[entries(range.clone())].iter_mut())
                    .for_each(|mark| *mark = COLD.max(*mark)),
            }
            range
        } else {
            let mark = mark_position(tail, access);
            self.table[mark] = (block.end - tail) as u8;
            self.lines.partial_marks.push(mark);
            self.lines.traffic.bytes[access as usize] += (block.end - tail) as u64;
            // Each epoch comes here again, and only the first has more to do.
            if self.lines.validated.contains(&tail) {
                return;
            }
            tail..tail + LINE
        };
        self.uninitialized.fill(&mut self.region, range.clone());
        self.lines.validated_bytes += range.len();
        self.lines.validated.insert(range);
    }

    /// Readies `offsets` of a block, whose first chunk is open, to get their marks at once. Returns whether it could.
    fn opens_run(&mut self, offsets: &Range<usize>, access: Access) -> bool {
        match self.is_replica() {
            true => self.open_run_of_host_data(offsets, access).is_some(),
            false => !self.uninitialized.overlaps(offsets),
        }
    }

    /// The block at `offset`, if accesses to it count as traffic. A resident block that has no marks
    /// yet gets them here.
    fn open(&mut self, offset: usize, access: Access) -> Option<Range<usize>> {
        if self.is_replica() && offset >= FIRST_SHARED {
            return self.open_host_data(offset, access);
        }
        let (&start, block) = self.blocks.range(..=offset).next_back()?;
        let offsets = Some(start..block.end).filter(|offsets| offsets.contains(&offset))?;
        if block.is_team_memory {
            let piece = self.open_piece(&offsets, offset, access);
            if access == Access::Write {
                self.team_memory.written.insert(piece);
            }
            None
        } else if self.is_replica() {
            self.open_copy(offsets, offset, access);
            None
        } else {
            self.is_mapped(&offsets).then_some(offsets)
        }
    }

    /// Sets the marks of a page of [shared](super::shared) memory, if the host has that page. The
    /// marks for the other kind of access stay unknown, so that its first access is noticed too.
    fn validate_host_page(&mut self, host_addr: u64, access: Access) {
        let Some(page) = self.open_host_page(host_addr, access) else {
            return;
        };
        self.set_marks(page.clone(), access, COLD);
        self.lines.validated_bytes += page.len();
        self.lines.validated.insert(page);
    }
}
