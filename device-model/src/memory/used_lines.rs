//! Reads off the [line table](super::lines) which lines the running launch has used.

use std::ops::Range;

use micsim_sim_core::Access;
use rangemap::RangeSet;

use super::Memory;
use super::lines::{CHUNK, ENTRY, LINE, Lines, entries};
use super::working_set::WorkingSet;

/// The chunks among `offsets` that have a mark of the epoch `first` or a later one, each with its entries.
fn used_chunks(
    table: &[u8],
    offsets: Range<usize>,
    first: u8,
) -> impl Iterator<Item = (Range<usize>, &[[u8; ENTRY]])> {
    offsets.clone().step_by(CHUNK).filter_map(move |start| {
        let chunk = start..offsets.end.min(start + CHUNK);
        let marks = &table[entries(chunk.clone())];
        let latest = marks.iter().fold(0, |latest, &mark| mark.max(latest));
        (latest >= first).then_some((chunk, marks.as_chunks().0))
    })
}

impl Memory {
    /// Begins a working set, at the start of an epoch. Without a `limit` none is kept.
    pub(crate) fn begin_working_set(&mut self, limit: Option<u64>) {
        self.lines.working_set = WorkingSet::new(limit);
        self.lines.first_epoch = self.lines.traffic.epoch;
    }

    /// Ends the working set at the end of an epoch, and makes it the launch's traffic if it fits the cache.
    pub(crate) fn count_lines_once(&mut self) {
        self.add_to_working_set(0..usize::MAX);
        if let Some(bytes) = std::mem::take(&mut self.lines.working_set).bytes() {
            self.lines.traffic.bytes = bytes;
        }
    }

    /// Adds the launch's lines among `offsets` to the working set, before their marks are lost.
    pub(super) fn add_to_working_set(&mut self, offsets: Range<usize>) {
        let Lines {
            validated,
            working_set,
            first_epoch,
            ..
        } = &mut self.lines;
        for range in validated.overlapping(&offsets) {
            if working_set.limit().is_none() {
                return;
            }
            let range = range.start.max(offsets.start)..range.end.min(offsets.end);
            let mut chunks = used_chunks(&self.table, range, *first_epoch);
            while working_set.limit().is_some()
                && let Some((chunk, marks)) = chunks.next()
            {
                for direction in 0..ENTRY {
                    let is_used = |entry: &[u8; ENTRY]| entry[direction] >= *first_epoch;
                    let mut end = chunk.start;
                    for run in marks.chunk_by(|a, b| is_used(a) == is_used(b)) {
                        end += run.len() * LINE;
                        if is_used(&run[0]) {
                            working_set.insert(end - run.len() * LINE..end, direction);
                        }
                    }
                }
            }
        }
    }

    /// The blocks in which `lines` lie.
    pub(crate) fn blocks_of(&self, lines: &RangeSet<usize>) -> RangeSet<usize> {
        let block_of = |range: &Range<usize>| self.block_around(range.start..range.start + 1);
        lines.iter().filter_map(block_of).collect()
    }

    /// Where the launch's later teams are likely to write the host's data: in the blocks that it has written so far,
    /// but not amid chunks that it has only read. libgomp puts many arrays into one block. Accesses are missed if the
    /// table has been cleared since the launch began.
    pub(crate) fn likely_writes(&self) -> RangeSet<usize> {
        let (mut written, mut only_read) = (RangeSet::new(), Vec::<Range<usize>>::new());
        for range in self.lines.validated.iter() {
            for (chunk, marks) in used_chunks(&self.table, range.clone(), self.lines.first_epoch) {
                let is_written = |latest: bool, entry: &[u8; ENTRY]| {
                    latest | (entry[Access::Write as usize] >= self.lines.first_epoch)
                };
                match only_read.last_mut() {
                    _ if marks.iter().fold(false, is_written) => written.insert(chunk),
                    Some(run) if run.end == chunk.start => run.end = chunk.end,
                    _ => only_read.push(chunk),
                }
            }
        }
        let mut likely = self.blocks_of(&written);
        for run in only_read.into_iter().filter(|run| run.len() > 2 * CHUNK) {
            likely.remove(run.start + CHUNK..run.end - CHUNK);
        }
        likely
    }
}
