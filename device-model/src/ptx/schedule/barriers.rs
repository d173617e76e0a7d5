//! The barriers of a team: `bar.sync`, `bar.arrive` and `bar.red`.
//!
//! As on a GPU, a warp arrives as a whole, and counts as 32 lanes however many it has. A barrier
//! releases its warps when the number of lanes that the instruction names has arrived, or, if it
//! names none, all warps that have not finished.

use super::Scheduler;
use crate::ptx::code::{LaneField, Stop};
use crate::ptx::probe::SyncPoint;
use crate::ptx::warp::{BARRIERS, BarrierArrival, LANES, WarpState};

/// Why a team in which no warp can run is deadlocked.
pub(super) const STRANDED: &str =
    "every thread that is left waits at a barrier that no other will reach";

#[derive(Clone, Copy, Default)]
pub(super) struct Barrier {
    /// The number of lanes that have arrived.
    pub(super) arrived: u64,
    /// The number of lanes that the barrier waits for, or 0 for all that have not finished.
    pub(super) expected: u64,
    /// The number of arrived lanes whose predicate was true, for `bar.red`.
    pub(super) votes: u64,
}

impl Scheduler<'_, '_> {
    /// Takes the lanes of a warp that have all stopped at a barrier out of their wait set.
    pub(super) fn take_arrival(&mut self, index: usize) -> BarrierArrival {
        let lanes = std::mem::take(&mut self.warps[index].at_barrier);
        let first = lanes.trailing_zeros() as usize;
        let waits = self.stop(index, first) == Stop::Barrier { waits: true };
        let warp = &self.warps[index];
        BarrierArrival {
            lanes,
            waits,
            number: warp.lanes[first].get(LaneField::Target),
            expected: warp.lanes[first].get(LaneField::Count),
            votes: warp.votes(lanes),
        }
    }

    /// Counts the `arrival` of a warp, and blocks the warp if it waits.
    #[inline]
    pub(super) fn arrive(&mut self, index: usize, arrival: BarrierArrival) {
        let BarrierArrival { lanes, waits, .. } = arrival;
        let number = arrival.number as usize % BARRIERS;
        let one_stands_for_all = self.layout.thread_is_warp() && lanes == 1;
        let votes_per_lane = if one_stands_for_all { LANES as u64 } else { 1 };
        let barrier = &mut self.barriers[number];
        barrier.arrived += LANES as u64;
        barrier.expected = arrival.expected;
        if arrival.votes != 0 {
            barrier.votes += u64::from(arrival.votes.count_ones()) * votes_per_lane;
        }
        if waits {
            self.warps[index].state = WarpState::Blocked(number);
        }
        self.report_arrival(index, lanes, SyncPoint::Barrier { number, waits });
        self.release_if_full(number);
    }

    /// Checks all barriers after a warp has finished, since one that waits for all may be full.
    pub(super) fn release_barriers(&mut self) {
        for number in 0..BARRIERS {
            if self.barriers[number].arrived > 0 {
                self.release_if_full(number);
            }
        }
    }

    #[inline]
    fn release_if_full(&mut self, number: usize) {
        let expected = match self.barriers[number].expected {
            0 => (self.unfinished_warps * LANES) as u64,
            lanes => lanes,
        };
        if self.barriers[number].arrived >= expected {
            self.release(number);
        }
    }

    fn release(&mut self, number: usize) {
        let barrier = std::mem::take(&mut self.barriers[number]);
        let mut lags = self.layout.first_warp_lags;
        for (warp, together) in self.warps.iter_mut().zip(&mut *self.simt_warps) {
            if warp.state == WarpState::Blocked(number) {
                warp.state = if lags {
                    WarpState::Lagging
                } else {
                    WarpState::Ready
                };
                lags = false;
                match together.is_running() {
                    true => together.barrier_released(barrier.votes),
                    false => warp.broadcast(warp.active, barrier.votes),
                }
            }
        }
        self.report_barrier_released(number);
    }
}
