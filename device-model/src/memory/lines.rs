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
//! | 65 to 254 | The line is wholly allocated, and was last accessed in this *epoch* |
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
//! any time.

use std::ops::Range;

use micsim_sim_core::Access;
use rangemap::RangeSet;

use super::Memory;

/// The bytes in a line.
pub(crate) const LINE: usize = 64;

/// The bytes of an entry: the mark for reads, then the mark for writes.
pub(crate) const ENTRY: usize = 2;

/// The mark of a line of which the table knows nothing.
const UNKNOWN: u8 = 0;

/// The mark of a wholly allocated line that has not been accessed. Epochs are above it.
pub(crate) const COLD: u8 = LINE as u8;

/// The mark of a wholly allocated line that is always cached. Epochs are below it.
const RESIDENT: u8 = u8::MAX;

/// One look-up in the map of blocks validates a block's lines in an aligned chunk of this many
/// bytes.
const CHUNK: usize = 16 << 10;

/// Once more than this many bytes have been validated, the next epoch clears the table. That bounds
/// the real memory that the table takes.
const MAX_VALIDATED: usize = 512 << 20;

/// The part of the table's state that compiled code reads and updates.
#[repr(C)]
pub(crate) struct CacheTraffic {
    /// The bytes read and the bytes written that missed the cache in this launch.
    pub(crate) bytes: [u64; 2],
    /// The current epoch, which is above [`COLD`] and below [`RESIDENT`].
    pub(crate) epoch: u8,
}

/// The bookkeeping for the line table. The marks themselves are in a mapping of their own.
pub(super) struct Lines {
    pub(super) traffic: CacheTraffic,
    /// The total traffic when this epoch began.
    traffic_at_epoch_start: u64,
    /// The region offsets whose marks may be other than `UNKNOWN`, apart from resident blocks.
    validated: RangeSet<usize>,
    /// The bytes that have been validated since the table was last cleared.
    validated_bytes: usize,
    /// The positions of the marks of partly allocated lines that this launch has counted. The next
    /// launch resets them, so that it counts those lines again.
    partial_marks: Vec<usize>,
}

impl Default for Lines {
    fn default() -> Self {
        let traffic = CacheTraffic {
            bytes: [0; 2],
            epoch: COLD + 1,
        };
        Self {
            traffic,
            traffic_at_epoch_start: 0,
            validated: RangeSet::new(),
            validated_bytes: 0,
            partial_marks: Vec::new(),
        }
    }
}

/// The addresses `first`, `first + stride` and so on, as a loop visits them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Strided {
    pub(crate) first: u64,
    pub(crate) stride: i64,
    /// The number of addresses, which is at least 1.
    pub(crate) count: u64,
}

/// The part of the table that holds the marks for the region offsets `range`.
fn entries(range: Range<usize>) -> Range<usize> {
    range.start / LINE * ENTRY..range.end.div_ceil(LINE) * ENTRY
}

/// The position in the table of the mark for an access at the region offset `offset`.
#[inline]
fn mark_position(offset: usize, access: Access) -> usize {
    offset / LINE * ENTRY + access as usize
}

/// The smallest of `marks`. A fold without an early exit lets the compiler vectorize the loop.
#[inline]
fn lowest<'a>(marks: impl Iterator<Item = &'a u8>) -> u8 {
    marks.fold(u8::MAX, |lowest, &mark| lowest.min(mark))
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
    /// Starts a launch, with no traffic counted and an empty cache.
    pub(crate) fn reset_traffic(&mut self) {
        for mark in self.lines.partial_marks.drain(..) {
            self.table[mark] = UNKNOWN;
        }
        self.lines.traffic.bytes = [0; 2];
        self.next_epoch();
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

    /// Empties the modelled cache if more than `cache` bytes have entered it in this epoch.
    #[inline]
    pub(crate) fn evict_if_full(&mut self, cache: u64) {
        let [read, written] = self.lines.traffic.bytes;
        if read + written - self.lines.traffic_at_epoch_start > cache {
            self.next_epoch();
        }
    }

    /// Empties the modelled cache. If the epoch numbers have run out, or the table has grown too
    /// large, this also clears the table and starts the numbers again.
    fn next_epoch(&mut self) {
        let lines = &mut self.lines;
        lines.traffic_at_epoch_start = lines.traffic.bytes.iter().sum();
        lines.traffic.epoch += 1;
        if lines.traffic.epoch == RESIDENT || lines.validated_bytes > MAX_VALIDATED {
            lines.traffic.epoch = COLD + 1;
            lines.validated_bytes = 0;
            for range in std::mem::take(&mut lines.validated) {
                self.table[entries(range.clone())].fill(UNKNOWN);
                if self.used > MAX_VALIDATED {
                    self.table.release(entries(range));
                }
            }
        }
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
        let mark = self.table[mark_position(offset, access)];
        (mark >= self.lines.traffic.epoch || self.miss(offset, size, access)).then_some(offset)
    }

    /// Has the effect of [`access`](Self::access) on some of the 32 elements of `size` bytes at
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
            let highest = elements.ilog2() as usize;
            let offset = self.access(addr.wrapping_add((highest * size) as u64), size, access)?;
            let below_in_line = (offset % LINE) >> size.trailing_zeros();
            elements &= (1 << highest.saturating_sub(below_in_line)) - 1;
            first_offset = Some(offset - highest * size);
        }
        first_offset
    }

    #[inline]
    fn aligned_offset(&self, addr: u64, size: usize) -> Option<usize> {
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
        self.table[mark] = self.lines.traffic.epoch;
        self.lines.traffic.bytes[access as usize] += LINE as u64;
        true
    }

    /// Looks `offset` up in the map of blocks, and sets the marks around it if it is allocated.
    ///
    /// The partly allocated last line of a block cannot hold an epoch in its mark. Its traffic is
    /// counted here instead, once in each launch. Uninitialized bytes get their pattern here too,
    /// since later accesses go straight to the region.
    #[cold]
    fn validate(&mut self, offset: usize, access: Access) {
        if let Some(host_addr) = self.untranslate(self.base + offset as u64) {
            return self.validate_host_page(host_addr, access);
        }
        let Some(block) = self.block_around(offset..offset + 1) else {
            return;
        };
        if !self.is_mapped(&block) {
            return;
        }
        let tail = block.end / LINE * LINE;
        let range = if offset < tail {
            let chunk = offset / CHUNK * CHUNK;
            let range = chunk.max(block.start)..tail.min(chunk + CHUNK);
            self.table[entries(range.clone())].fill(COLD);
            range
        } else {
            let mark = mark_position(tail, access);
            self.table[mark] = (block.end - tail) as u8;
            self.lines.partial_marks.push(mark);
            self.lines.traffic.bytes[access as usize] += (block.end - tail) as u64;
            tail..tail + LINE
        };
        self.uninitialized.fill(&mut self.region, range.clone());
        self.lines.validated_bytes += range.len();
        self.lines.validated.insert(range);
    }

    /// Sets the marks of a page of [shared](super::shared) memory, if the host has that page. The
    /// marks for the other kind of access stay unknown, so that its first access is noticed too.
    fn validate_host_page(&mut self, host_addr: u64, access: Access) {
        let Some(page) = self.open_host_page(host_addr, access) else {
            return;
        };
        for entry in self.table[entries(page.clone())].chunks_exact_mut(ENTRY) {
            entry[access as usize] = COLD;
        }
        self.lines.validated_bytes += page.len();
        self.lines.validated.insert(page);
    }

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
            return self.all_are_cached(addresses, size, access)
                || (0..count).all(|index| self.access(address(index), size, access).is_some());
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
        stride_keeps_alignment && self.touch_lines(between, access)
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
        lowest(marks.iter().step_by(step)) >= self.lines.traffic.epoch
    }

    /// Counts an access to each of `lines`, and returns whether all are wholly allocated.
    fn touch_lines(&mut self, lines: Range<usize>, access: Access) -> bool {
        let entries = lines.start * ENTRY..lines.end * ENTRY;
        // Both marks of a whole line are validated together, so the lowest of all marks shows
        // whether any line needs the slow path.
        if lowest(self.table[entries.clone()].iter()) < COLD {
            return lines.into_iter().all(|line| self.touch_line(line, access));
        }
        // Read and write marks alternate. A floor of 0 leaves those of the other kind unchanged.
        let mut floor = [0; ENTRY];
        floor[access as usize] = self.lines.traffic.epoch;
        let floors: [u8; 32] = std::array::from_fn(|index| floor[index % ENTRY]);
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
