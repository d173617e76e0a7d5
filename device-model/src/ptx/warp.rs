//! The state of lanes and warps, which the scheduler and both engines share.
//!
//! A *lane* is one scalar thread of the GPU, and a *warp* is 32 lanes that take their turns
//! together. A set of lanes is a `u32` with a bit for each. Compiled code reads and writes these
//! structures by the offsets of their fields, which is why they are `repr(C)`.

use super::code::{LaneField, PackedCounts};

/// The lanes of a warp.
pub(super) const LANES: usize = 32;

/// The barriers of a team.
pub(super) const BARRIERS: usize = 16;

/// The largest frame extent of a function that compiled code calls directly. A caller checks for
/// this much room, so that it need not know its callee.
pub(super) const MAX_DIRECT_EXTENT: usize = 1 << 12;

/// One scalar thread. Its registers are not here, but in its frames.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Lane {
    /// Where the lane's top frame starts among the team's frames, in words.
    pub(super) frame: usize,
    /// What the lane has run in its present quantum.
    pub(super) counts: PackedCounts,
    pub(super) fields: [u64; LaneField::COUNT],
    /// The index after the last word that the lane's frames may use.
    pub(super) frames_end: usize,
    /// The offset of the lane's local memory in the memory's region.
    pub(super) local: usize,
    /// The instructions of the lane's earlier quanta that are not yet in its warp's issues.
    pub(super) instructions: u64,
}

impl Lane {
    #[inline]
    pub(super) fn get(&self, field: LaneField) -> u64 {
        self.fields[field as usize]
    }

    #[inline]
    pub(super) fn set(&mut self, field: LaneField, word: u64) {
        self.fields[field as usize] = word;
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum WarpState {
    #[default]
    Ready,
    /// Waiting at the barrier of this number.
    Blocked(usize),
    /// Released from a barrier, but the warp skips its next turn so that the others go first.
    Lagging,
    Done,
}

/// The arrival of a warp's lanes at a barrier of their team. Compiled code reaches the fields by their offsets.
#[derive(Clone, Copy, Default)]
pub(super) struct BarrierArrival {
    pub(super) lanes: u32,
    /// False for `bar.arrive`, after which the warp goes on at once.
    pub(super) waits: bool,
    pub(super) number: u64,
    /// The number of lanes that the barrier waits for, or 0 for all.
    pub(super) expected: u64,
    /// The lanes whose predicate is true, for `bar.red`.
    pub(super) votes: u32,
}

/// Lanes that take their turn together. Each `u32` is a set of lanes.
///
/// A *sweep* runs each lane that can run until it stops, in ascending order. Lanes that stopped
/// before a store run again only in the next sweep, so all have loaded before any stores.
#[derive(Clone, Default)]
#[repr(C)]
pub(super) struct Warp {
    pub(super) lanes: [Lane; LANES],
    /// The lanes that this sweep has still to run. The lowest is running.
    pub(super) sweep: u32,
    /// The lanes that wait for the other lanes of the warp.
    pub(super) at_warp_sync: u32,
    /// The lanes that have reached a barrier of the team.
    pub(super) at_barrier: u32,
    /// The lanes that take part. Where lane 0 stands for the whole warp, only lane 0 does.
    pub(super) active: u32,
    /// The lanes that used up their quantum in this sweep. In lockstep, they finish the sweep in
    /// the warp's next turn.
    pub(super) preempted: u32,
    /// Whether the warp's turn ends with this sweep.
    pub(super) yields: bool,
    pub(super) state: WarpState,
    /// The instructions that the warp has issued in this team.
    pub(super) issues: u64,
}

impl Warp {
    /// Prepares the warp for a new team, with its first `lanes` lanes active.
    pub(super) fn restart(&mut self, lanes: usize) {
        self.active = first_lanes(lanes);
        self.sweep = 0;
        self.at_warp_sync = 0;
        self.at_barrier = 0;
        self.preempted = 0;
        self.yields = false;
        self.state = WarpState::Ready;
        self.issues = 0;
    }

    /// The lane whose line stands for the warp's: the running lane, or else the first active one.
    pub(super) fn representative_lane(&self) -> usize {
        let lanes = if self.sweep == 0 {
            self.active
        } else {
            self.sweep
        };
        lanes_in(lanes).next().unwrap_or(0)
    }
    /// The number of the running lane.
    #[inline]
    pub(super) fn running(&self) -> usize {
        self.sweep.trailing_zeros() as usize % LANES
    }

    /// The running lane.
    #[inline]
    pub(super) fn lane(&mut self) -> &mut Lane {
        &mut self.lanes[self.running()]
    }

    /// Takes the running lane out of the sweep, and returns that lane as a set.
    #[inline]
    pub(super) fn finish_lane(&mut self) -> u32 {
        let lane = self.sweep & self.sweep.wrapping_neg();
        self.sweep ^= lane;
        lane
    }

    /// The active lanes that wait for nothing.
    pub(super) fn runnable(&self) -> u32 {
        self.active & !self.at_warp_sync & !self.at_barrier
    }

    /// Gives each lane of `set` the same result.
    pub(super) fn broadcast(&mut self, set: u32, result: u64) {
        lanes_in(set).for_each(|lane| self.lanes[lane].set(LaneField::Result, result));
    }

    /// The lanes of `set` whose contribution is 1.
    pub(super) fn votes(&self, set: u32) -> u32 {
        lanes_in(set)
            .map(|lane| (self.lanes[lane].get(LaneField::Contribution) as u32 & 1) << lane)
            .sum()
    }
}

/// The set of the first `count` lanes, for a count from 1 to 32.
pub(super) fn first_lanes(count: usize) -> u32 {
    u32::MAX >> (LANES - count)
}

/// The lanes in a set, in ascending order.
pub(super) fn lanes_in(mut set: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (set != 0).then_some(set.trailing_zeros() as usize % LANES);
        set &= set.wrapping_sub(1);
        lane
    })
}
