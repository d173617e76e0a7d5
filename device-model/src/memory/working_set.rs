//! The distinct lines that a launch has read and written, for as long as they fit the modelled cache.
//!
//! Each batch of a large launch starts with an empty cache, so a line that many batches read is counted
//! many times. If all lines of the launch fit the cache, each is counted once instead. That count does
//! not depend on the order of the batches.

use std::ops::Range;

use micsim_sim_core::Access;
use rangemap::RangeSet;

use super::Memory;
use super::lines::{CHUNK, ENTRY, LINE, Lines, entries};

#[derive(Default)]
pub(crate) struct WorkingSet {
    /// The offsets that have been read, and those that have been written.
    offsets: [RangeSet<usize>; 2],
    bytes: [u64; 2],
    /// The size of the cache, or `None` once the set has outgrown it.
    limit: Option<u64>,
}

impl WorkingSet {
    pub(crate) fn new(limit: Option<u64>) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    pub(crate) fn limit(&self) -> Option<u64> {
        self.limit
    }

    /// The bytes read and the bytes written, if they fit the cache.
    pub(super) fn bytes(&self) -> Option<[u64; 2]> {
        self.limit.map(|_| self.bytes)
    }

    /// `direction` is the number of an [`Access`].
    pub(super) fn insert(&mut self, offsets: Range<usize>, direction: usize) {
        let Some(limit) = self.limit else {
            return;
        };
        let new = self.offsets[direction].gaps(&offsets).map(|gap| gap.len());
        self.bytes[direction] += new.sum::<usize>() as u64;
        self.offsets[direction].insert(offsets);
        if self.bytes[0] + self.bytes[1] > limit {
            *self = Self::default();
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        if other.limit.is_none() {
            *self = Self::default();
        }
        for (direction, offsets) in other.offsets.into_iter().enumerate() {
            (offsets.into_iter()).for_each(|offsets| self.insert(offsets, direction));
        }
    }
}

impl Memory {
    /// Begins a working set, at the start of an epoch. Without a `limit` none is kept.
    pub(crate) fn begin_working_set(&mut self, limit: Option<u64>) {
        self.lines.working_set = WorkingSet::new(limit);
        self.lines.first_epoch = self.lines.traffic.epoch;
    }

    /// The working set so far, without the lines that are still only in the table.
    pub(crate) fn working_set(&self) -> &WorkingSet {
        &self.lines.working_set
    }

    /// Ends the working set, at the end of an epoch.
    pub(crate) fn take_working_set(&mut self) -> WorkingSet {
        self.add_to_working_set(0..usize::MAX);
        std::mem::take(&mut self.lines.working_set)
    }

    /// Takes in the working set of a replica.
    pub(crate) fn merge_working_set(&mut self, other: WorkingSet) {
        self.lines.working_set.merge(other);
    }

    /// Ends the working set, and makes it the launch's traffic if it fits the cache.
    pub(crate) fn count_lines_once(&mut self) {
        if let Some(bytes) = self.take_working_set().bytes() {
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

    /// The blocks of the host's data that the launch has written. Some are missed if the table has been
    /// cleared since it began.
    pub(crate) fn written_blocks(&self) -> RangeSet<usize> {
        let first = self.lines.first_epoch;
        let is_written = |range: &&Range<usize>| {
            let (entries, _) = self.table[entries((*range).clone())].as_chunks::<ENTRY>();
            let latest = entries.iter().map(|&entry| u16::from_le_bytes(entry)).max();
            latest.is_some_and(|entry| entry.to_le_bytes()[Access::Write as usize] >= first)
        };
        let written = self.lines.validated.iter().filter(is_written);
        written
            .filter_map(|range| self.block_around(range.start..range.start + 1))
            .collect()
    }
}
