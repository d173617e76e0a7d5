//! A *replica*: the memory as one thread of a [wave](super::wave) sees it.
//!
//! A replica has the addresses of the device's memory, and a line table of its own. The host's data
//! is the device's own. All that lies below it is the replica's: stacks, shared variables, the heap,
//! and copies of the libraries' variables. So is local memory, which lies at negative offsets.
//!
//! A batch must leave those copies and the heap as it found them, since the next batch may run on
//! another replica. What a replica cannot do, such as use a large block of the heap, fails as a bad
//! access does. The wave is then abandoned, and its batches run on the device's memory.
#![expect(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use micsim_sim_core::{Access, DeviceFault};

use super::layout::table_len;
use super::lines::{CHUNK, LINE};
use super::region::Region;
use super::strided::Strided;
use super::touched::Touched;
use super::wave::Wave;
use super::{Block, FIRST_SHARED, Memory, Pool, is_resident};

/// The most blocks below the host's data. Each launch copies their list to each replica.
const MAX_OWN_BLOCKS: usize = 1 << 12;

/// A replica gives its tables back to the system after it has opened so many chunks.
const CHUNKS_BETWEEN_RELEASES: usize = (1 << 30) / CHUNK;

pub(super) struct Replica {
    /// Present during a wave.
    wave: Option<Arc<Wave>>,
    /// The thread's number in the wave.
    thread: usize,
    /// The number of the running batch in its wave.
    batch: usize,
    /// The part of the wave's ordered range that the batch may not access yet: all of it, or none.
    ordered: Range<usize>,
    touched: Touched,
    /// The chunks of the host's data that have been accessed since the last wave began.
    chunks: Vec<usize>,
    chunks_since_release: usize,
    /// The offsets that this thread has copied for undoing the wave, and their bytes, end to end.
    copied: Vec<Range<usize>>,
    copies: Vec<u8>,
    /// The blocks that have been fetched from the device's memory.
    fetched: Vec<Range<usize>>,
    /// The pieces of those that have been written, each with what it held.
    written: Vec<(usize, Box<[u8]>)>,
    /// The number of the device's blocks below the host's data, and the serial of its latest.
    own_blocks: usize,
    last_serial: u64,
    /// The bytes that the device's memory had mapped when the replica was made.
    mapped: usize,
}

/// What compiled code needs to know of a replica during a wave. Its fields are reached by their offsets.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct ReplicaView {
    /// Where the offset 0 of the device's memory lies in the host's.
    pub(crate) shared: *mut u8,
    /// The start of the [`Touched`] bits for reads and for writes.
    pub(crate) touched: [*mut u8; 2],
    /// The first offset and the length of a range in which an access must go through Rust. It starts
    /// so far below the ordered range that it has the first of any adjacent elements that reach that.
    pub(crate) near_ordered: [usize; 2],
}

impl Default for ReplicaView {
    fn default() -> Self {
        Self {
            shared: std::ptr::null_mut(),
            touched: [std::ptr::null_mut(); 2],
            near_ordered: [0; 2],
        }
    }
}

impl Replica {
    /// Notes an access to a range of offsets, once the batch may make it.
    #[inline]
    pub(super) fn touch(&mut self, offsets: Range<usize>, access: Access) {
        if offsets.start >= FIRST_SHARED {
            if offsets.start < self.ordered.end && self.ordered.start < offsets.end {
                self.await_turn();
            }
            self.touched.insert(offsets, access);
        }
    }

    /// [`touch`](Self::touch) for ascending `addresses`, of which the first is at the offset `first`.
    pub(super) fn touch_strided(
        &mut self,
        first: usize,
        addresses: Strided,
        size: usize,
        access: Access,
    ) {
        let last = first + (addresses.count as usize - 1) * addresses.stride as usize;
        let only_reads = |wave: &Wave| wave.only_reads(first / CHUNK..last / CHUNK + 1);
        if access == Access::Read && self.wave.as_deref().is_some_and(only_reads) {
            return;
        }
        for index in 0..addresses.count as usize {
            let offset = first + index * addresses.stride as usize;
            self.touch(offset..offset + size, access);
        }
    }

    #[cold]
    fn await_turn(&mut self) {
        if let Some(wave) = &self.wave {
            wave.await_batches_before(self.batch);
        }
        self.ordered = 0..0;
    }

    /// Where an offset of the host's data lies in the host's memory. Eight bytes are mapped there.
    #[inline]
    pub(super) fn shared_pointer(&self, offset: usize) -> Option<*mut u8> {
        let bytes = self.wave.as_ref()?.bytes;
        let is_shared = (FIRST_SHARED..bytes.len() - 7).contains(&offset);
        is_shared.then(|| bytes.as_ptr().cast::<u8>().wrapping_add(offset))
    }

    /// Copies a range of the host's data, so that the wave can be undone.
    fn copy(&mut self, wave: &Wave, offsets: Range<usize>) {
        let len = offsets.len() as isize;
        if wave.room_for_copies.fetch_sub(len, Ordering::Relaxed) < len {
            wave.abandon();
        }
        let start = wave.bytes.as_ptr().cast::<u8>().wrapping_add(offsets.start);
        // SAFETY: the range is in a live block, which is mapped, and no thread writes there before
        // this copy has been made.
        (self.copies)
            .extend_from_slice(unsafe { std::slice::from_raw_parts(start, offsets.len()) });
        self.copied.push(offsets);
    }
}

impl Memory {
    /// A replica for teams of so many `lanes`. It must be [refreshed](Self::refresh) before it is used.
    pub(crate) fn replica(&self, lanes: usize) -> Result<Self, DeviceFault> {
        let origin = Self::locals_len(lanes).next_multiple_of(CHUNK);
        let region = Region::new(origin + FIRST_SHARED)?;
        let table = Region::new(table_len(self.region.len()))?;
        let mut replica = Self::with_regions(region, table, self.base, self.main_zone.span.end, 0);
        replica.origin = origin;
        replica.locals = origin.wrapping_neg()..0;
        replica.replica = Some(Box::new(Replica {
            wave: None,
            thread: 0,
            batch: 0,
            ordered: 0..0,
            touched: Touched::new(self.region.len())?,
            chunks: Vec::new(),
            chunks_since_release: 0,
            copied: Vec::new(),
            copies: Vec::new(),
            fetched: Vec::new(),
            written: Vec::new(),
            own_blocks: 0,
            last_serial: 0,
            mapped: self.region.len(),
        }));
        Ok(replica)
    }

    /// Whether replicas can run teams in this memory.
    pub(crate) fn can_be_replicated(&self) -> bool {
        let mut own_blocks = self.blocks.range(..FIRST_SHARED);
        self.host_shifts().is_none() && own_blocks.nth(MAX_OWN_BLOCKS).is_none()
    }

    /// Whether this replica is large enough for `memory`, and for teams of so many `lanes`.
    pub(crate) fn suits(&self, memory: &Self, lanes: usize) -> bool {
        let is_as_large = |replica: &Replica| replica.mapped == memory.region.len();
        self.replica.as_deref().is_some_and(is_as_large) && Self::locals_len(lanes) <= self.origin
    }

    #[inline]
    pub(crate) fn is_replica(&self) -> bool {
        self.replica.is_some()
    }

    /// Makes a replica forget its copies and its heap, and take over the blocks that `memory` has now.
    pub(crate) fn refresh(&mut self, memory: &Self) {
        let Some(replica) = &mut self.replica else {
            return;
        };
        replica.written.clear();
        let mut stale = std::mem::take(&mut replica.fetched);
        let own_blocks = memory.blocks.range(..FIRST_SHARED);
        let blocks = own_blocks.map(|(&start, &block)| (start, block)).collect();
        let old_blocks = std::mem::replace(&mut self.blocks, blocks);
        // What an abandoned batch has left on the heap, and the shared variables of images that have
        // been unloaded or loaded.
        for (these, others) in [(&old_blocks, &self.blocks), (&self.blocks, &old_blocks)] {
            let is_stale = |(start, block): &(&usize, &Block)| {
                let is_left =
                    block.serial > replica.last_serial && std::ptr::eq(these, &old_blocks);
                is_left
                    || block.is_team_memory
                        && block.pool.is_some()
                        && others.get(start) != Some(block)
            };
            stale.extend(
                these
                    .iter()
                    .filter(is_stale)
                    .map(|(&start, block)| start..block.end),
            );
        }
        (replica.own_blocks, replica.last_serial) = (self.blocks.len(), memory.allocations);
        for block in stale.into_iter().filter(|block| !block.is_empty()) {
            self.invalidate_resident(block.clone());
            self.team_memory.written.remove(block.clone());
            self.own_bytes(block.start, block.len()).fill(0);
        }
        let written = memory.team_memory.written.iter().cloned();
        self.team_memory.written.extend(written);
        self.end_batch(usize::MAX);
        self.scratch_zone.clone_from(&memory.scratch_zone);
        (self.room, self.allocations) = (memory.room, memory.allocations);
    }

    pub(super) fn join_wave(&mut self, wave: Arc<Wave>, thread: usize) {
        if let Some(replica) = &mut self.replica {
            (replica.wave, replica.thread) = (Some(wave), thread);
        }
    }

    /// Forgets the accesses of the last wave. Each thread does that for itself, before its first batch.
    pub(crate) fn forget_last_wave(&mut self) {
        self.clear_table();
        let Some(replica) = &mut self.replica else {
            return;
        };
        replica.chunks_since_release += replica.chunks.len();
        for chunk in replica.chunks.drain(..) {
            for access in [Access::Read, Access::Write] {
                replica
                    .touched
                    .remove(chunk * CHUNK..(chunk + 1) * CHUNK, access);
            }
        }
        if replica.chunks_since_release > CHUNKS_BETWEEN_RELEASES {
            replica.chunks_since_release = 0;
            replica.touched.release();
            self.release_table_from(FIRST_SHARED);
        }
    }

    /// Ends the replica's part in a wave, which is `undone` in the device's bytes if those are given.
    pub(super) fn leave_wave(&mut self, undone: Option<&mut [u8]>) {
        let Some(replica) = &mut self.replica else {
            return;
        };
        replica.wave = None;
        if let Some(bytes) = undone {
            let mut copies = &replica.copies[..];
            for offsets in &replica.copied {
                let (copy, rest) = copies.split_at(offsets.len());
                bytes[offsets.clone()].copy_from_slice(copy);
                copies = rest;
            }
        }
        replica.copied.clear();
        replica.copies.clear();
    }

    pub(super) fn touched(&self) -> Option<&Touched> {
        Some(&self.replica.as_ref()?.touched)
    }

    /// Begins the batch of this number in the replica's wave.
    pub(crate) fn begin_batch(&mut self, batch: usize) {
        if let Some(replica) = &mut self.replica
            && let Some(wave) = &replica.wave
        {
            (replica.batch, replica.ordered) = (batch, wave.expected.ordered.clone());
            // Compiled code does not wait for its turn where it finds all bits set.
            replica.touched.remove_words(replica.ordered.clone());
        }
    }

    /// Whether the replica's heap and its copies of variables are as the device's memory has them.
    pub(crate) fn is_unchanged(&self) -> bool {
        let Some(replica) = &self.replica else {
            return true;
        };
        let is_unchanged =
            |(start, old): &(usize, Box<[u8]>)| self.region[self.origin + start..].starts_with(old);
        self.blocks.len() == replica.own_blocks && replica.written.iter().all(is_unchanged)
    }

    /// Whether a kernel may have `block` of its heap in this memory, which has this serial.
    pub(super) fn may_use_heap_block(&self, block: &Range<usize>, serial: u64) -> bool {
        let is_own = |replica: &Replica| {
            serial > replica.last_serial
                && block.end < FIRST_SHARED
                && is_resident(Pool::Scratch, block)
        };
        self.replica.as_deref().is_none_or(is_own)
    }

    #[inline]
    pub(crate) fn replica_view(&mut self) -> ReplicaView {
        const ADJACENT_ELEMENTS: usize = 4 * LINE;
        let Some(replica) = &mut self.replica else {
            return ReplicaView::default();
        };
        let shared = replica.wave.as_ref().map(|wave| wave.bytes.as_ptr().cast());
        ReplicaView {
            shared: shared.unwrap_or(std::ptr::null_mut()),
            touched: replica.touched.starts(),
            near_ordered: match replica.ordered.len() {
                0 => [0; 2],
                len => [
                    replica.ordered.start - ADJACENT_ELEMENTS,
                    len + ADJACENT_ELEMENTS,
                ],
            },
        }
    }

    /// Readies a variable or a block of the heap for an access at `offset`, in a replica.
    pub(super) fn open_copy(&mut self, block: Range<usize>, offset: usize, access: Access) {
        let Some(replica) = self
            .replica
            .as_mut()
            .filter(|_| is_resident(Pool::Scratch, &block))
        else {
            return;
        };
        let Some(wave) = &replica.wave else {
            return;
        };
        if !replica.fetched.contains(&block) {
            let copy = &mut self.region[self.origin..][block.clone()];
            copy.copy_from_slice(wave.ledger().memory().own_bytes(block.start, block.len()));
            replica.fetched.push(block.clone());
        }
        let piece = self.open_piece(&block, offset, access);
        if let Some(replica) = self.replica.as_mut().filter(|_| access == Access::Write) {
            replica
                .written
                .push((piece.start, self.region[self.origin..][piece].into()));
        }
    }

    /// Readies the host's data at `offset` for an access, in a replica. Returns the block there.
    pub(super) fn open_shared(&mut self, offset: usize, access: Access) -> Option<Range<usize>> {
        let replica = self.replica.as_mut()?;
        let wave = replica.wave.clone()?;
        let mut ledger = wave.ledger();
        let memory = ledger.memory();
        let block = memory.block_around(offset..offset + 1)?;
        if !memory.is_mapped(&block) || memory.spilled_scratch.contains(&offset) {
            return None;
        }
        let chunk = offset / CHUNK;
        let part = block.start.max(chunk * CHUNK)..block.end.min((chunk + 1) * CHUNK);
        memory.uninitialized.fill(&mut memory.region, part.clone());
        let used = ledger.chunks.entry(chunk).or_default();
        if used.threads >> replica.thread & 1 == 0 {
            used.threads |= 1 << replica.thread;
            replica.chunks.push(chunk);
            if wave.only_reads(chunk..chunk + 1) {
                (replica.touched).insert(chunk * CHUNK..(chunk + 1) * CHUNK, Access::Read);
            }
        }
        if access == Access::Write {
            let copied = used.copied(part.start);
            drop(ledger);
            copied.get_or_init(|| replica.copy(&wave, part));
        }
        Some(block)
    }
}
