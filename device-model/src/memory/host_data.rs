//! How a [replica](super::replica) reaches the host's data during a [stint](super::stint).
//!
//! Each stint starts with a clear line table, so its first read and its first write of each chunk come
//! here. A chunk is copied before its first write, for undoing the wave.
//!
//! Where the stint's first batch starts a run of elements, an earlier stint's may end in the same line. So that line
//! is buffered, as a *guess*. Its marks stay unknown, so each access to it comes here too, and is given the offset of
//! the copy.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use micsim_sim_core::Access;
use rangemap::RangeSet;

use super::lines::{CHUNK, COLD, LINE, UNKNOWN, USED, entries, mark_position};
use super::stint::{BufferedLine, Stint, accessed_lines};
use super::wave::Wave;
use super::{FIRST_SHARED, Memory, part_of};

/// The copies of buffered lines lie at these offsets, in the guard below the first stack.
const COPIES: Range<usize> = LINE..(1 + 1024) * LINE;

/// A stint that buffers so many lines guesses no further ones.
const MAX_GUESSES: usize = 128;

/// A guess is taken back if its line has not been written after so many reads, or so many later guesses.
const READS_OF_WRONG_GUESS: u32 = 64;
const MAX_UNWRITTEN: usize = 32;

/// An access to a buffered line takes a hundred times as long as another. A stint gives up after so many.
const MAX_BUFFERED_ACCESSES: u32 = 1 << 16;

/// A buffered line while its stint runs.
struct OpenLine {
    line: BufferedLine,
    /// The offset of the copy, and how many of the line's bytes are allocated.
    copy: usize,
    allocated: usize,
    /// For reads and for writes, whether the line is in the modelled cache.
    is_cached: [bool; 2],
    /// How often the line has been accessed. While it is doubtful, those were all reads.
    accesses: u32,
    /// Whether the line is buffered only because it may be an edge, and has not been written.
    is_doubtful: bool,
}

/// One thread's part in a wave.
pub(super) struct Participation {
    pub(super) wave: Arc<Wave>,
    /// The running stint, and those that the thread has finished.
    stint: Stint,
    pub(super) finished: Vec<Stint>,
    open_lines: Vec<OpenLine>,
    /// The offsets of the copies that no line has any more.
    spare_copies: Vec<usize>,
    buffered_accesses: u32,
    /// Whether all earlier stints have finished.
    has_turn: bool,
    is_in_first_batch: bool,
    /// The last blocks that were accessed, each with what was uninitialized in its chunks at first.
    blocks: Vec<(Range<usize>, RangeSet<usize>)>,
}

/// The bytes of a chunk, at the same place in a page as the chunk's own. AMD's processors copy several times as
/// slowly to a place that is a few bytes further on.
#[repr(align(4096))]
struct ChunkCopy([u8; CHUNK]);

/// The chunks that a thread has copied for undoing a wave, and their copies. Those of earlier waves follow.
#[derive(Default)]
pub(super) struct UndoLog {
    chunks: Vec<usize>,
    copies: Vec<ChunkCopy>,
}

impl UndoLog {
    /// Copies a chunk, unless a thread has. With no room for the copy, the chunk must not be written.
    fn save(&mut self, wave: &Wave, chunk: usize) -> Option<()> {
        if wave.copied[chunk].is_completed() {
            return Some(());
        }
        let lacking = usize::from(self.chunks.len() == self.copies.len());
        let room = (wave.room_for_copies).fetch_sub(CHUNK as isize, Ordering::Relaxed);
        if room < CHUNK as isize || self.copies.try_reserve(lacking).is_err() {
            wave.abandon();
            return None;
        }
        wave.copied[chunk].call_once(|| {
            (self.copies).extend((0..lacking).map(|_| ChunkCopy([0; CHUNK])));
            wave.read(chunk * CHUNK, &mut self.copies[self.chunks.len()].0);
            self.chunks.push(chunk);
        });
        Some(())
    }

    /// Forgets the copies, after putting them back if the device's bytes are given.
    pub(super) fn finish(&mut self, undone: Option<&mut [u8]>) {
        if let Some(memory) = undone {
            for (chunk, copy) in self.chunks.iter().zip(&self.copies) {
                memory[chunk * CHUNK..][..CHUNK].copy_from_slice(&copy.0);
            }
        }
        self.chunks.clear();
    }
}

impl Participation {
    pub(super) fn new(wave: Arc<Wave>, thread: usize) -> Self {
        Self {
            wave,
            stint: Stint {
                thread,
                ..Stint::default()
            },
            finished: Vec::new(),
            open_lines: Vec::new(),
            spare_copies: Vec::new(),
            buffered_accesses: 0,
            has_turn: false,
            is_in_first_batch: false,
            blocks: Vec::new(),
        }
    }

    /// The block of the host's data at `offset`. Its chunk there has no uninitialized bytes afterwards.
    fn block_at(&mut self, offset: usize) -> Option<Range<usize>> {
        const REMEMBERED: usize = 32;
        let known = (self.blocks.iter()).position(|(block, _)| block.contains(&offset));
        if known.is_none() {
            let found = self.wave.with_memory(|memory| {
                let block = memory.block_around(offset..offset + 1)?;
                let is_usable =
                    memory.is_mapped(&block) && !memory.spilled_scratch.contains(&offset);
                let chunks = block.start / CHUNK * CHUNK..block.end.next_multiple_of(CHUNK);
                is_usable.then(|| (block, memory.uninitialized.overlapping(&chunks)))
            })?;
            self.blocks.truncate(REMEMBERED);
            self.blocks.insert(0, found);
        }
        let (block, uninitialized) = &self.blocks[known.unwrap_or(0)];
        let chunk = offset / CHUNK * CHUNK..(offset / CHUNK + 1) * CHUNK;
        if uninitialized.overlaps(&chunk) {
            self.wave.fill_uninitialized(chunk);
        }
        Some(block.clone())
    }

    fn open_line(&mut self, offset: usize) -> Option<&mut OpenLine> {
        (self.open_lines.iter_mut()).find(|open| open.line.start == offset / LINE * LINE)
    }

    /// Buffers the line at `start` in `block`, with its copy in the replica's `own` bytes.
    fn buffer(&mut self, start: usize, block: &Range<usize>, is_doubtful: bool, own: &mut [u8]) {
        let copy = (self.spare_copies.pop()).unwrap_or(COPIES.start + self.open_lines.len() * LINE);
        if !COPIES.contains(&copy) {
            return self.wave.abandon();
        }
        let mut found = [0; LINE];
        self.wave.read(start, &mut found);
        own[copy..copy + LINE].copy_from_slice(&found);
        self.open_lines.push(OpenLine {
            line: BufferedLine {
                start,
                found,
                left: found,
                read: 0,
                written: 0,
            },
            copy,
            allocated: LINE.min(block.end - start),
            is_cached: [false; 2],
            accesses: 0,
            is_doubtful,
        });
    }

    /// Has an open line that has not been written be accessed in place from now on.
    fn take_back_guess(&mut self, index: usize, table: &mut [u8], epoch: u8) {
        let open = self.open_lines.remove(index);
        self.spare_copies.push(open.copy);
        table[mark_position(open.line.start, Access::Read)] =
            match open.is_cached[Access::Read as usize] {
                true => epoch,
                false if open.accesses > 0 => USED,
                false => COLD,
            };
    }

    pub(super) fn empty_cache(&mut self) {
        for open in &mut self.open_lines {
            open.is_cached = [false; 2];
        }
    }
}

impl Memory {
    /// Begins the stint of this number in the replica's wave.
    pub(crate) fn begin_stint(&mut self, number: usize) {
        self.clear_table();
        if let Some(part) = part_of(&mut self.replica) {
            part.stint.number = number;
            part.spare_copies.clear();
            (
                part.buffered_accesses,
                part.has_turn,
                part.is_in_first_batch,
            ) = (0, false, true);
        }
    }

    /// Notes that a batch of the running stint has ended.
    pub(crate) fn continue_stint(&mut self) {
        if let Some(part) = part_of(&mut self.replica) {
            part.is_in_first_batch = false;
        }
    }

    /// Ends the running stint, after the end of its last batch.
    pub(crate) fn finish_stint(&mut self) {
        let Some(part) = part_of(&mut self.replica) else {
            return;
        };
        part.wave.finish_stint(part.stint.number);
        let next = Stint {
            thread: part.stint.thread,
            ..Stint::default()
        };
        let mut stint = std::mem::replace(&mut part.stint, next);
        for OpenLine { mut line, copy, .. } in part.open_lines.drain(..) {
            (line.left).copy_from_slice(&self.region[self.origin + copy..][..LINE]);
            stint.buffered.push(line);
        }
        for range in self.lines.validated.iter() {
            for chunk in range.start / CHUNK..range.end.div_ceil(CHUNK) {
                if stint.in_place.last().is_none_or(|&(last, _)| last != chunk) {
                    let marks = &self.table[entries(chunk * CHUNK..(chunk + 1) * CHUNK)];
                    stint.in_place.push((chunk, accessed_lines(marks)));
                }
            }
        }
        stint
            .tails
            .sort_by_key(|(bytes, access)| (bytes.start, *access as usize));
        stint.tails.dedup();
        part.finished.push(stint);
    }

    /// Readies the host's data at `offset` for an access in place, in a replica. Returns the part of the block
    /// there whose lines in that chunk are to get marks, which a line that is buffered does not get.
    pub(super) fn open_host_data(&mut self, offset: usize, access: Access) -> Option<Range<usize>> {
        let replica = self.replica.as_mut()?;
        let part = replica.part.as_mut()?;
        let block = part.block_at(offset)?;
        if access == Access::Write {
            replica.undo_log.save(&part.wave, offset / CHUNK)?;
        }
        if part.open_line(offset).is_some() {
            return None;
        }
        let (start, expected) = (offset / LINE * LINE, &part.wave.expected);
        let is_whole = start + LINE <= block.end;
        let is_opened = |line| self.table[entries(line..line + LINE)] != [UNKNOWN; 2];
        let continues_run = start % CHUNK == 0 && is_opened(start - LINE);
        let may_be_edge = is_whole && !is_opened(start) && !continues_run && start > block.start;
        let guesses = part.is_in_first_batch
            && part.open_lines.len() < MAX_GUESSES
            && expected.written.contains(&offset);
        // Another warp may start a run below this one, and that must come here too. A run downwards must not.
        let descends = self.table[mark_position(start + LINE, access)] != UNKNOWN;
        let lowest = if guesses && !descends { start } else { 0 };
        if expected.buffered.contains(&offset) {
            part.buffer(start, &block, false, &mut self.region[self.origin..]);
            return None;
        } else if may_be_edge && guesses {
            let mut doubtful =
                (0..part.open_lines.len()).filter(|&index| part.open_lines[index].is_doubtful);
            if let Some(oldest) = doubtful
                .next()
                .filter(|_| doubtful.count() >= MAX_UNWRITTEN)
            {
                part.take_back_guess(oldest, &mut self.table, self.lines.traffic.epoch);
            }
            part.buffer(start, &block, true, &mut self.region[self.origin..]);
        } else if !is_whole {
            part.stint.tails.push((start..block.end, access));
        }
        Some(block.start.max(lowest)..block.end)
    }

    /// Readies `offsets` of several chunks like the first of them, which has just been [opened](Self::open_host_data).
    /// That fails where a chunk needs its pattern, or has no room for its copy.
    pub(super) fn open_run_of_host_data(
        &mut self,
        offsets: &Range<usize>,
        access: Access,
    ) -> Option<()> {
        let replica = self.replica.as_mut()?;
        let part = replica.part.as_ref()?;
        let (_, uninitialized) =
            (part.blocks.iter()).find(|(block, _)| block.contains(&offsets.start))?;
        let chunks = offsets.start / CHUNK..offsets.end.div_ceil(CHUNK);
        if uninitialized.overlaps(&(chunks.start * CHUNK..chunks.end * CHUNK)) {
            return None;
        }
        let mut written = chunks.filter(|_| access == Access::Write);
        written.try_for_each(|chunk| replica.undo_log.save(&part.wave, chunk))
    }

    /// Makes the whole `lines` of a replica valid for one kind of access, apart from those that it buffers.
    pub(super) fn open_in_place(&mut self, lines: Range<usize>, access: Access) {
        self.raise_marks_to(lines.clone(), access, COLD);
        if let Some(part) = part_of(&mut self.replica) {
            let always = part.wave.expected.buffered.overlapping(&lines).cloned();
            let open = part
                .open_lines
                .iter()
                .map(|open| open.line.start..open.line.start + LINE);
            for buffered in always.chain(open.filter(|line| lines.contains(&line.start))) {
                self.table[entries(buffered)].fill(UNKNOWN);
            }
        }
    }

    /// Checks, counts and notes an access that the line table has not passed, if its line is buffered.
    /// Returns the offset at which it is to be made.
    #[cold]
    pub(super) fn access_buffered(
        &mut self,
        offset: usize,
        size: usize,
        access: Access,
    ) -> Option<usize> {
        let replica = self.replica.as_mut().filter(|_| offset >= FIRST_SHARED)?;
        let part = replica.part.as_mut()?;
        let index =
            (part.open_lines.iter()).position(|open| open.line.start == offset / LINE * LINE)?;
        let (open, in_line) = (&mut part.open_lines[index], offset % LINE);
        part.buffered_accesses += 1;
        if in_line + size > open.allocated || part.buffered_accesses > MAX_BUFFERED_ACCESSES {
            return None;
        }
        if !std::mem::replace(&mut open.is_cached[access as usize], true) {
            self.lines.traffic.bytes[access as usize] += open.allocated as u64;
            let bytes = (open.line.start..open.line.start + open.allocated, access);
            part.stint.buffered_traffic.push(bytes);
        }
        if part.wave.expected.ordered.contains(&offset) {
            if access == Access::Write {
                replica.undo_log.save(&part.wave, offset / CHUNK)?;
            }
            if !std::mem::replace(&mut part.has_turn, true) {
                part.wave.await_stints_before(part.stint.number);
            }
            return Some(offset);
        }
        let bytes = ((1 << size) - 1) << in_line;
        match access {
            Access::Write => open.line.written |= bytes,
            _ => open.line.read |= bytes & !open.line.written,
        }
        open.accesses += 1;
        open.is_doubtful &= access == Access::Read;
        if open.is_doubtful && open.accesses > READS_OF_WRONG_GUESS {
            part.take_back_guess(index, &mut self.table, self.lines.traffic.epoch);
            return Some(offset);
        }
        Some(open.copy + in_line)
    }
}
