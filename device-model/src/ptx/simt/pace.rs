//! Decides whether a warp is worth keeping on the SIMT engine, and when to try it there again.
//!
//! The decisions rest only on counts of the warp's own instructions, on whether the profiler samples its team, and on
//! what the launch's first team has found. So they are the same on any host and engine. Costs are in the instructions
//! that one lane runs on the [JIT](crate::ptx::jit) in the same time.

use super::counting::Counts;
use crate::ptx::code::LaneMode;

/// The instructions that a warp issues in the first turn of a stay, and in each later one.
const FIRST_QUANTUM: u64 = LaneMode::SHORT_QUANTUM;
const LATER_QUANTUM: u64 = LaneMode::Independent.quantum();

/// Where lanes are expected to have streams of their own, so many turns come before that of [`FIRST_QUANTUM`]. Each
/// is half as long as the next.
const EARLY_TURNS: u32 = 5;

/// What looks for [streams of the lanes' own](super::own_streams) have shown. A later variant overrules an earlier.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::ptx) enum Streams {
    #[default]
    Unknown,
    Absent,
    Present,
}

/// What an instruction costs on the SIMT engine, however few lanes run it.
const COST_OF_ISSUE: u64 = 3;
/// What it costs the JIT to stop one lane at a shuffle.
const COST_OF_SYNC: u64 = 40;
/// What it costs to gather and scatter a warp.
const COST_OF_STAY: u64 = 8 << 10;

/// The most chances to gather a warp that are passed over in a row.
const MAX_SKIPS: u32 = 1 << 10;

/// A warp leaves if a lane has not run for so many turns, since the others may be waiting for it.
const PATIENCE: u32 = 4;

/// A *stay* lasts from a warp's gathering until it leaves.
#[derive(Default)]
pub(super) struct Pace {
    /// The instructions that the warp has issued since its quantum began.
    pub(super) issues: u64,
    /// What those would have cost on the JIT.
    savings: u64,
    savings_of_stay: u64,
    /// The lanes that have run in the last `turns`.
    ran: u32,
    turns: u32,
    turns_of_stay: u32,
    /// Whether the warp's team is sampled. The sample is cut only between turns, so those stay short.
    is_sampled: bool,
    /// What the launch's first team has found, and what this warp has.
    expected: Streams,
    pub(super) found: Streams,
    /// How many stays in a row have not repaid their cost.
    failures: u32,
    /// How many chances to gather the warp are still to be passed over.
    skips: u32,
}

impl Pace {
    pub(super) fn new(is_sampled: bool, expected: Streams) -> Self {
        Self {
            is_sampled,
            expected: if is_sampled {
                Streams::Unknown
            } else {
                expected
            },
            ..Self::default()
        }
    }

    /// The instructions that the warp issues in this turn.
    #[inline]
    pub(super) fn quantum(&self) -> u64 {
        match self.early_turns().checked_sub(self.turns_of_stay) {
            Some(halvings) => FIRST_QUANTUM >> halvings,
            None if self.is_sampled => FIRST_QUANTUM,
            None => LATER_QUANTUM,
        }
    }

    #[inline]
    fn early_turns(&self) -> u32 {
        EARLY_TURNS * u32::from(self.expected == Streams::Present)
    }

    /// Whether the turn that has just ended was no later than that of [`FIRST_QUANTUM`].
    fn is_at_start_of_stay(&self) -> bool {
        self.turns_of_stay <= 1 + self.early_turns()
    }

    /// Takes a chance to gather the warp, unless its last stays were too short.
    #[inline]
    pub(super) fn takes_chance(&mut self) -> bool {
        let is_due = self.skips == 0;
        self.skips = self.skips.saturating_sub(1);
        is_due
    }

    /// Begins a stay, before which the lanes have run so many instructions of their quantum.
    pub(super) fn begin_stay(&mut self, issues: u64) {
        self.issues += issues;
        self.savings += COST_OF_ISSUE * issues;
        (self.turns, self.turns_of_stay, self.ran) = (0, 0, 0);
    }

    /// Takes in what the warp has run.
    pub(super) fn add(&mut self, counts: &Counts) {
        let savings = counts.instructions + COST_OF_SYNC * counts.synchronised;
        self.issues = counts.issues;
        self.savings += savings;
        self.savings_of_stay += savings;
        self.ran |= counts.lanes;
    }

    /// Ends a turn, and returns whether the warp stays: enough of its lanes must have run together,
    /// and each of `runnable` must have run lately.
    pub(super) fn stays_after_turn(&mut self, runnable: u32) -> bool {
        let is_wasteful =
            self.issues >= self.quantum() && self.savings < COST_OF_ISSUE * self.issues;
        if is_wasteful {
            self.savings_of_stay = 0;
        }
        self.renews_quantum();
        self.turns += 1;
        if self.turns < PATIENCE {
            return !is_wasteful;
        }
        let starves = runnable & !self.ran != 0;
        (self.turns, self.ran) = (0, 0);
        !is_wasteful && !starves
    }

    /// Whether to look for [streams of the lanes' own](super::own_streams) after this turn. That is
    /// done rarely, except at the start of a stay in a launch that may have some.
    pub(super) fn looks_for_streams(&mut self) -> bool {
        self.turns_of_stay = self.turns_of_stay.wrapping_add(1);
        self.is_at_start_of_stay() && self.expected != Streams::Absent
            || self.turns_of_stay.is_multiple_of(16)
    }

    /// Notes what a look has `found`. A stay that has such streams from its start has saved nothing.
    pub(super) fn note_look(&mut self, found: Streams) {
        self.found = self.found.max(found);
        if found == Streams::Present && self.is_at_start_of_stay() {
            self.savings_of_stay = 0;
        }
    }

    /// Whether the warp has used up its quantum. If so, the next begins.
    pub(super) fn renews_quantum(&mut self) -> bool {
        let is_used_up = self.issues >= self.quantum();
        if is_used_up {
            (self.issues, self.savings) = (0, 0);
        }
        is_used_up
    }

    /// Ends a stay. Each one that did not repay its cost doubles the wait for the next. If the lanes
    /// `need_turn`, the warp does not come back at its next chance.
    pub(super) fn end_stay(&mut self, need_turn: bool) {
        if std::mem::take(&mut self.savings_of_stay) >= COST_OF_STAY {
            self.failures = 0;
        } else {
            self.skips = 2_u32.saturating_pow(self.failures).min(MAX_SKIPS) - 1;
            self.failures += 1;
        }
        self.skips += u32::from(need_turn);
    }
}
