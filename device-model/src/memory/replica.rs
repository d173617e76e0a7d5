//! A *replica*: the memory as one thread of a [wave](super::wave) sees it.
//!
//! A replica has the addresses of the device's memory, and a line table of its own. The
//! [host's data](super::host_data) is the device's own. All that lies below it is the replica's: stacks, shared variables, the heap,
//! and copies of the libraries' variables. So is local memory, which lies at negative offsets.
//!
//! A batch must leave those copies and the heap as it found them, since the next batch may run on
//! another replica. What a replica cannot do, such as use a large block of the heap, fails as a bad
//! access does. The wave is then abandoned, and its batches run on the device's memory.

use std::ops::Range;
use std::sync::Arc;

use micsim_sim_core::{Access, DeviceFault};

use super::host_data::{Participation, UndoLog};
use super::layout::table_len;
use super::lines::CHUNK;
use super::region::Region;
use super::stint::Stint;
use super::wave::Wave;
use super::{Block, FIRST_SHARED, Memory, Pool, is_resident, part_of};

/// The most blocks below the host's data. Each launch copies their list to each replica.
const MAX_OWN_BLOCKS: usize = 1 << 12;

pub(super) struct Replica {
    /// Present during a wave.
    pub(super) part: Option<Participation>,
    pub(super) undo_log: UndoLog,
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

impl Replica {
    /// Where an offset of the host's data lies in the host's memory. Eight bytes are mapped there.
    #[inline]
    pub(super) fn shared_pointer(&self, offset: usize) -> Option<*mut u8> {
        let bytes = self.part.as_ref()?.wave.bytes;
        let is_shared = (FIRST_SHARED..bytes.len() - 7).contains(&offset);
        is_shared.then(|| bytes.as_ptr().cast::<u8>().wrapping_add(offset))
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
            part: None,
            undo_log: UndoLog::default(),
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
            replica.part = Some(Participation::new(wave, thread));
        }
    }

    /// The stints that the replica has finished in its wave.
    pub(super) fn take_stints(&mut self) -> Vec<Stint> {
        let part = part_of(&mut self.replica);
        part.map(|part| std::mem::take(&mut part.finished))
            .unwrap_or_default()
    }

    /// Ends the replica's part in a wave, which is `undone` in the device's bytes if those are given.
    pub(super) fn leave_wave(&mut self, undone: Option<&mut [u8]>) {
        if let Some(replica) = &mut self.replica {
            replica.part = None;
            replica.undo_log.finish(undone);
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

    /// Where the offset 0 of the host's data lies in the host's memory. In a replica that is not
    /// [`own_start`](Self::own_start).
    #[inline]
    #[cfg(feature = "jit")]
    pub(crate) fn shared_start(&mut self) -> *mut u8 {
        match part_of(&mut self.replica) {
            Some(part) => part.wave.bytes.as_ptr().cast(),
            None => self.own_start(),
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
        let Some(Participation { wave, .. }) = &replica.part else {
            return;
        };
        if !replica.fetched.contains(&block) {
            let copy = &mut self.region[self.origin..][block.clone()];
            wave.read(block.start, copy);
            replica.fetched.push(block.clone());
        }
        let piece = self.open_piece(&block, offset, access);
        if let Some(replica) = self.replica.as_mut().filter(|_| access == Access::Write) {
            replica
                .written
                .push((piece.start, self.region[self.origin..][piece].into()));
        }
    }
}
