//! Compares one access with the history of an element, and works out the history that follows.
//!
//! A history has room for three accesses, so it keeps those that are likeliest to race with what is
//! to come. An access that precedes the new one is dropped if the new one stands for it. A read by
//! an earlier team is kept for good, since no barrier can order it.

use micsim_sim_core::RaceKind;

use super::conflicts::{Conflict, Conflicts};
use super::locks::Locks;
use super::order::TeamOrder;
use super::records::{Entry, Record, Records};
use super::shadow::{History, Verdict};
use crate::ptx::access::MemoryAccess;

/// One access, with all that is needed to judge it.
pub(super) struct Judge<'a> {
    pub(super) access: MemoryAccess,
    pub(super) record: Record,
    pub(super) entry: Entry,
    /// See [`SiteRole::observes`](super::roles::SiteRole::observes).
    pub(super) observes: bool,
    pub(super) in_team_memory: bool,
    /// The address from which the shadow's offsets count.
    pub(super) base: u64,
    pub(super) order: &'a mut TeamOrder,
    pub(super) records: &'a Records,
    pub(super) locks: &'a Locks,
    pub(super) conflicts: &'a mut Conflicts,
}

impl Judge<'_> {
    /// Reports the races of the access with `history`, which is that of the element at `offset`.
    #[inline(always)]
    pub(super) fn next_history(&mut self, mut history: History, offset: u64) -> Verdict {
        let reported = self.conflicts.count();
        if self.record.writes {
            history = match history == History::default() {
                true => History {
                    write: self.entry,
                    ..history
                },
                false => self.write(history, offset),
            };
        } else if history.write != Entry::NONE {
            history = self.read_after_write(history, offset);
        } else if history.read == Entry::NONE && !self.record.is_protected() {
            history.read = self.entry;
        } else if !self.records.is_of_an_earlier_team(history.read) {
            history = self.with_read(history);
        }
        Verdict {
            next: history,
            is_reusable: self.conflicts.count() == reported,
        }
    }

    fn read_after_write(&mut self, history: History, offset: u64) -> History {
        let Some(write) = self.records.get(history.write) else {
            return history;
        };
        // A value that several threads have stored is read alike whichever of them comes first.
        if !history.write.is_repeated_store() {
            self.compare(history.write, history, offset);
            if self
                .records
                .get(history.other)
                .is_some_and(|other| other.writes)
            {
                self.compare(history.other, history, offset);
            }
        }
        if self.observes {
            self.observe(write);
        }
        if self.is_own_and_recent(history.write) && write.is_as_exposed_as(&self.record) {
            history
        } else {
            self.with_read(history)
        }
    }

    /// The thread acts on a value that `write` may have published.
    fn observe(&mut self, write: &Record) {
        let warp = usize::from(self.record.warp);
        if write.is_atomic {
            self.order.observe(warp, write.time, self.in_team_memory);
        } else if self
            .locks
            .have_a_common_lock(write.locks, self.record.locks)
        {
            let released = self.locks.last_release(self.record.locks);
            self.order.observe(warp, released, false);
        }
    }

    /// `history` with this read among its entries, if the read is worth keeping.
    fn with_read(&self, mut history: History) -> History {
        let is_plain = !self.record.is_protected();
        if is_plain && self.may_replace(history.read) {
            history.read = self.better_of(history.read);
        } else if self.may_replace(history.other) {
            history.other = self.better_of(history.other);
        } else if is_plain && !self.records.is_of_an_earlier_team(history.read) {
            // Keep two readers, and if possible of two warps: any writer differs from one of them.
            let is_own_warp = |entry| {
                let record = self.records.get(entry);
                record.is_some_and(|record| record.warp == self.record.warp && !record.writes)
            };
            if !is_own_warp(history.read) || is_own_warp(history.other) {
                history.other = self.entry;
            }
        }
        history
    }

    /// Whether this read will race with whatever the access `entry` would have raced with.
    fn may_replace(&self, entry: Entry) -> bool {
        self.records.get(entry).is_none_or(|earlier| {
            !earlier.writes && self.follows(earlier, entry) && self.record.is_as_exposed_as(earlier)
        })
    }

    /// This read, unless `entry` is the same but for a lower site. The engines may report such
    /// reads in either order.
    fn better_of(&self, entry: Entry) -> Entry {
        let is_alike = |earlier: &Record| {
            let site = self.record.site;
            earlier.site < site && Record { site, ..*earlier } == self.record
        };
        let keeps =
            entry.lane() == self.access.lane && self.records.get(entry).is_some_and(is_alike);
        if keeps { entry } else { self.entry }
    }

    fn write(&mut self, history: History, offset: u64) -> History {
        let mut next = History {
            write: self.entry,
            ..history
        };
        let last = self.records.get(history.write);
        let unordered = last.filter(|last| !self.follows(last, history.write));
        let is_safe = unordered.is_some_and(|last| self.is_safe_from(last));
        let repeats = (unordered.is_some() && !is_safe) || history.write.is_repeated_store();
        if self.access.is_silent && repeats {
            if unordered.is_some() {
                self.report(RaceKind::SameValue, history.write, history, offset);
            }
            next.write = self.entry.as_repeated_store();
            return next;
        }
        for entry in [history.write, history.read, history.other] {
            self.compare(entry, history, offset);
        }
        let is_earlier_write = self.records.is_of_an_earlier_team(history.other)
            && self
                .records
                .get(history.other)
                .is_some_and(|other| other.writes);
        if is_safe && !is_earlier_write {
            // This thread may go on to access the element with no protection.
            next.other = history.write;
        }
        next
    }

    /// Reports the access `entry` of `history`, if it races with this one.
    fn compare(&mut self, entry: Entry, history: History, offset: u64) {
        let Some(earlier) = self.records.get(entry) else {
            return;
        };
        if self.follows(earlier, entry) || (earlier.is_atomic && self.record.is_atomic) {
            return;
        }
        let is_plain_read = |record: &Record| !record.writes && !record.is_atomic;
        let kind = if self.is_safe_from(earlier) {
            if earlier.time.team == self.record.time.team {
                return;
            }
            RaceKind::LockAcrossTeams
        } else if (is_plain_read(earlier) && self.record.is_atomic)
            || (is_plain_read(&self.record) && earlier.is_atomic)
        {
            RaceKind::ReadOfAtomic
        } else {
            RaceKind::Conflict
        };
        self.report(kind, entry, history, offset);
    }

    fn report(&mut self, kind: RaceKind, entry: Entry, history: History, offset: u64) {
        let Some(&earlier) = self.records.get(entry) else {
            return;
        };
        if earlier.never_races || self.record.never_races {
            return;
        }
        let is_read = |entry| self.records.get(entry).is_some_and(|record| !record.writes);
        self.conflicts.add(Conflict {
            kind,
            accesses: [(earlier, entry.lane()), (self.record, self.access.lane)],
            addr: (self.base + offset) & !(u64::from(self.access.size) - 1),
            size: self.access.size,
            in_team_memory: self.in_team_memory,
            was_read_first: is_read(history.read) || is_read(history.other),
        });
    }

    #[inline]
    fn follows(&self, earlier: &Record, entry: Entry) -> bool {
        let warp = usize::from(self.record.warp);
        self.order
            .precedes(earlier, entry.lane(), warp, &self.access)
    }

    fn is_safe_from(&self, earlier: &Record) -> bool {
        (earlier.is_atomic && self.record.is_atomic)
            || self
                .locks
                .have_a_common_lock(earlier.locks, self.record.locks)
    }

    /// Whether this lane made the access `entry`, and has not synchronised since.
    fn is_own_and_recent(&self, entry: Entry) -> bool {
        let warp = usize::from(self.record.warp);
        let earlier = self.records.get(entry);
        entry.lane() == self.access.lane
            && earlier.is_some_and(|earlier| self.order.is_recent(earlier, warp))
    }
}
