//! Reads off the [line table](super::lines) which lines the running launch has used.

use std::ops::Range;

use micsim_sim_core::Access;
use rangemap::RangeSet;

use super::Memory;
use super::lines::{CHUNK, ENTRY, LINE, Lines, entries};
use super::working_set::WorkingSet;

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
            let range = range.start.max(offsets.start)..range.end.min(offsets.end);
            for start in range.clone().step_by(CHUNK) {
                if working_set.limit().is_none() {
                    return;
                }
                let marks = &self.table[entries(start..range.end.min(start + CHUNK))];
                if marks.iter().fold(0, |latest, &mark| mark.max(latest)) < *first_epoch {
                    continue;
                }
                for direction in 0..ENTRY {
                    let is_used = |entry: &[u8; ENTRY]| entry[direction] >= *first_epoch;
                    let mut end = start;
                    for run in (marks.as_chunks().0).chunk_by(|a, b| is_used(a) == is_used(b)) {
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

    /// The blocks of the host's data that the launch has written. Some are missed if the table has been
    /// cleared since it began.
    pub(crate) fn written_blocks(&self) -> RangeSet<usize> {
        let first = self.lines.first_epoch;
        let is_written = |range: &&Range<usize>| {
            let (entries, _) = self.table[entries((*range).clone())].as_chunks::<ENTRY>();
            let latest = entries.iter().map(|&entry| u16::from_le_bytes(entry)).max();
            latest.is_some_and(|entry| entry.to_le_bytes()[Access::Write as usize] >= first)
        };
        self.blocks_of(
            &self
                .lines
                .validated
                .iter()
                .filter(is_written)
                .cloned()
                .collect(),
        )
    }
}
