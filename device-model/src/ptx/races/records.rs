//! The records of who made an access, where and when.
//!
//! All accesses that one warp makes with one instruction between two ticks share a [`Record`]. The
//! shadow holds only four bytes for an access: an [`Entry`], which is the record's number and the
//! lane. Records that no entry refers to are dropped from time to time.

use super::locks::LockSet;
use super::time::Time;
use crate::ptx::sites::Site;

/// The number of records below which none are dropped.
const FEW_RECORDS: usize = if cfg!(test) { 64 } else { 1 << 16 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Record {
    pub(super) time: Time,
    pub(super) site: Site,
    pub(super) locks: LockSet,
    pub(super) warp: u8,
    pub(super) writes: bool,
    pub(super) is_atomic: bool,
    /// Whether the access can order others, but is not itself reported.
    pub(super) never_races: bool,
}

impl Record {
    /// Whether some unordered access would be safe from this one.
    #[inline]
    pub(super) fn is_protected(&self) -> bool {
        self.is_atomic || !self.locks.is_empty()
    }

    /// Whether whatever races with `other` for lack of a lock or an atomic races with this too.
    #[inline]
    pub(super) fn is_as_exposed_as(&self, other: &Self) -> bool {
        !self.is_protected() || (self.is_atomic == other.is_atomic && self.locks == other.locks)
    }
}

/// One access in the shadow. Bits 0 to 4 hold the lane, bit 5 says whether it is a
/// [repeated store](Self::is_repeated_store), and the rest is the record's number, from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Entry(u32);

impl Entry {
    /// No access.
    pub(super) const NONE: Self = Self(0);
    const REPEATED: u32 = 1 << 5;
    const NUMBER_SHIFT: u32 = 6;

    #[inline]
    pub(super) fn lane(self) -> u8 {
        (self.0 % Self::REPEATED) as u8
    }

    #[inline]
    pub(super) fn with_lane(self, lane: u8) -> Self {
        Self(self.0 / Self::REPEATED * Self::REPEATED + u32::from(lane))
    }

    /// Whether this store and an unordered one before it wrote the same value.
    #[inline]
    pub(super) fn is_repeated_store(self) -> bool {
        self.0 & Self::REPEATED != 0
    }

    pub(super) fn as_repeated_store(self) -> Self {
        Self(self.0 | Self::REPEATED)
    }

    #[inline]
    fn number(self) -> usize {
        (self.0 >> Self::NUMBER_SHIFT) as usize
    }

    #[inline]
    fn with_number(self, number: usize) -> Self {
        Self(((number as u32) << Self::NUMBER_SHIFT) | (self.0 % (1 << Self::NUMBER_SHIFT)))
    }
}

/// The records of one launch, in the order in which they were made.
#[derive(Default)]
pub(super) struct Records {
    records: Vec<Record>,
    /// The number of the last record of each site's reads, and of its writes.
    latest: Vec<usize>,
    /// How many of the records are those of finished teams.
    of_earlier_teams: usize,
    /// How many records the last compaction kept.
    kept: usize,
}

impl Records {
    /// Half of what an entry can number, which leaves room for any batch of accesses.
    const MOST: usize = 1 << (31 - Entry::NUMBER_SHIFT);

    #[inline]
    pub(super) fn entry(&mut self, record: Record, lane: u8) -> Entry {
        let slot = 2 * record.site.index() + usize::from(record.writes);
        if slot >= self.latest.len() {
            self.latest.resize(slot + 1, 0);
        }
        let latest = &mut self.latest[slot];
        if self.records.get(latest.wrapping_sub(1)) != Some(&record) {
            self.records.push(record);
            *latest = self.records.len();
        }
        Entry(lane.into()).with_number(*latest)
    }

    #[inline]
    pub(super) fn get(&self, entry: Entry) -> Option<&Record> {
        self.records.get(entry.number().wrapping_sub(1))
    }

    #[inline]
    pub(super) fn is_of_an_earlier_team(&self, entry: Entry) -> bool {
        entry.number().wrapping_sub(1) < self.of_earlier_teams
    }

    pub(super) fn start_team(&mut self) {
        self.of_earlier_teams = self.records.len();
    }

    pub(super) fn clear(&mut self) {
        self.records.clear();
        self.of_earlier_teams = 0;
        self.kept = 0;
    }

    /// Compacting takes time in proportion to the shadows' `entries`.
    #[inline]
    pub(super) fn is_worth_compacting(&self, entries: usize) -> bool {
        let limit = FEW_RECORDS.max(2 * self.kept).max(entries / 16);
        self.records.len() > limit.min(Self::MOST)
    }

    /// Whether so many records are in use that compacting cannot make room for long.
    pub(super) fn is_full(&self) -> bool {
        self.kept > Self::MOST / 2
    }

    /// Keeps only the records that entries refer to, and renumbers those entries. `visit_all` must
    /// pass each entry to its argument.
    pub(super) fn compact(&mut self, mut visit_all: impl FnMut(&mut dyn FnMut(&mut [Entry]))) {
        let mut new_numbers = vec![0_u32; self.records.len() + 1];
        visit_all(&mut |entries| {
            for entry in entries {
                new_numbers[entry.number()] = 1;
            }
        });
        new_numbers[0] = 0;
        let (mut kept, mut of_earlier_teams) = (0, 0);
        for (index, number) in new_numbers[1..].iter_mut().enumerate() {
            if *number != 0 {
                self.records[kept] = self.records[index];
                kept += 1;
                of_earlier_teams += usize::from(index < self.of_earlier_teams);
                *number = kept as u32;
            }
        }
        self.records.truncate(kept);
        (self.kept, self.of_earlier_teams) = (kept, of_earlier_teams);
        visit_all(&mut |entries| {
            for entry in entries {
                *entry = entry.with_number(new_numbers[entry.number()] as usize);
            }
        });
    }
}
