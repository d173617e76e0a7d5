//! Checks at once the accesses of many trips of a [counted loop](super::loop_analysis).
//!
//! This runs, in Rust, each time compiled code enters such a loop. From the values of the first two
//! trips it works out how many trips are sure to follow within the lane's quantum. It then checks
//! and counts each access's addresses over those trips as one strided range.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use micsim_ptx::Type;

use super::descriptor::AccessDescriptor;
use crate::memory::Memory;
use crate::memory::strided::Strided;
use crate::ptx::access::{AccessBuffer, MemoryAccess};
use crate::ptx::arithmetic::outcome_is_among;
use crate::ptx::code::{LaneMode, PackedCounts};

/// The most stores that the trips which are checked together may make, if a probe observes them.
pub(super) const MAX_LOOP_STORES: usize = 1 << 14;

/// The fewest trips that repay checking as ranges.
pub(super) const MIN_TRIPS: u64 = 24;

/// What is known of a loop when it is compiled.
///
/// The plan lists *sequences*, values that change by equal steps from trip to trip: first the
/// integers, then the addresses of the accesses.
pub(super) struct LoopPlan {
    pub(super) mode: LaneMode,
    /// The most instructions in one trip.
    pub(super) instructions: u64,
    /// For each guard, the outcomes of comparing its two integers on which a trip keeps to the path.
    pub(super) guards: Vec<u8>,
    /// The types of each guard's two integers, and then of the integers that are widened. None
    /// of them may wrap around in the trips that are checked together.
    pub(super) integers: Vec<Type>,
    pub(super) accesses: Vec<AccessDescriptor>,
}

/// The first value of a sequence and its step, from its first two values as words.
fn progression(ty: Type, words: [u64; 2]) -> (i128, i128) {
    let [first, second] = words.map(|word| {
        if let Type::Signed(_) = ty {
            i128::from(word as i64)
        } else {
            word.into()
        }
    });
    (first, second - first)
}

impl LoopPlan {
    /// Checks and counts the accesses of trips that are sure to be made in this turn, and returns
    /// the number of those trips. If a probe observes accesses, they are added to `observed`.
    ///
    /// On `None` the checked copy runs all trips. Some lines may have been counted by then, but the
    /// checked copy will access the same lines, or fault.
    pub(super) fn precheck_trips(
        &self,
        sequences: &[[u64; 2]],
        counts: PackedCounts,
        memory: &mut Memory,
        observed: Option<&mut Vec<MemoryAccess>>,
    ) -> Option<u64> {
        let (integers, addresses) = sequences.split_at(self.integers.len());
        let in_quantum = self
            .mode
            .quantum()
            .saturating_sub(counts.instructions())
            .div_ceil(self.instructions);
        let guards = self.guards.iter().zip(self.integers.chunks(2));
        let until_failures =
            (guards.zip(integers.as_chunks().0)).map(|((&continues_on, types), &compared)| {
                trips_until_failure(continues_on, types[0], compared)
            });
        let mut trips = until_failures.fold(in_quantum, u64::min);
        for (&ty, &words) in self.integers.iter().zip(integers) {
            trips = before_wrapping(ty, words, trips);
        }
        if observed.is_some() {
            let stores = self
                .accesses
                .iter()
                .filter(|access| access.at(0).kind.writes());
            trips = trips.min((MAX_LOOP_STORES / stores.count().max(1)) as u64);
        }
        if trips < MIN_TRIPS {
            return None;
        }
        // The checked copy makes the last trip, so the unchecked copy needs no exit test.
        trips -= 1;
        let starts = self.accesses.iter().zip(addresses);
        let ranges = starts.map(|(descriptor, &[first, second])| MemoryAccess {
            stride: second.wrapping_sub(first) as i64,
            count: trips as u16,
            ..descriptor.at(first)
        });
        if observed.is_some() && depend_on_order(ranges.clone()) {
            return None;
        }
        let accesses = ranges.clone().map(|range| Strided {
            first: range.addr,
            stride: range.stride,
            count: trips,
            size: range.size.into(),
            access: range.kind.direction(),
        });
        if !memory.access_strided(accesses) {
            return None;
        }
        if let Some(observed) = observed {
            observed.extend(ranges);
        }
        Some(trips)
    }
}

/// The number of trips up to and including the one whose test fails, if nothing wraps around.
/// `u64::MAX` if the test never fails.
///
/// The difference of the compared values is affine too. With `i < 10`, and `i` = 1, 2, ... at
/// the test, the difference starts at -9 and reaches 0 after 9 steps, so there are 10 trips.
fn trips_until_failure(continues_on: u8, ty: Type, compared: [[u64; 2]; 2]) -> u64 {
    let [left, right] = compared.map(|words| progression(ty, words));
    let difference = left.0 - right.0;
    let step = left.1 - right.1;
    let continues_on = |order| outcome_is_among(continues_on, Some(order)) == 1;
    let (now, eventually) = (difference.cmp(&0), step.cmp(&0));
    if !continues_on(now) {
        return 1;
    } else if step == 0 || now == eventually {
        return u64::MAX;
    }
    let [Ok(distance), Ok(step)] = [difference, step].map(|it| u64::try_from(it.abs())) else {
        return 1;
    };
    let before_crossing = distance / step;
    if distance % step == 0 && !continues_on(Ordering::Equal) {
        before_crossing.saturating_add(1)
    } else if continues_on(eventually) {
        u64::MAX
    } else {
        before_crossing.saturating_add(2)
    }
}

/// Records the `ranges` of a loop that has run. `silent` says of each of its stores, trip by trip,
/// whether it was silent, or is empty. A range of stores is cut wherever that changes.
pub(super) fn split_silent_stores(
    ranges: &[MemoryAccess],
    silent: &[bool],
    into: &mut AccessBuffer,
) {
    let mut store = 0;
    for range in ranges {
        if silent.is_empty() || !range.kind.writes() {
            into.record(*range);
            continue;
        }
        let trips = usize::from(range.count);
        let stores_in_a_trip = silent.len() / trips;
        let is_silent = |trip: usize| silent[trip * stores_in_a_trip + store];
        let mut first = 0;
        while first < trips {
            let end = (first..trips).find(|&trip| is_silent(trip) != is_silent(first));
            let end = end.unwrap_or(trips);
            into.record(MemoryAccess {
                addr: range.address_of(first),
                count: (end - first) as u16,
                is_silent: is_silent(first),
                ..*range
            });
            first = end;
        }
        store += 1;
    }
}

/// As many of `trips` as keep a sequence within the range of its type.
fn before_wrapping(ty: Type, words: [u64; 2], trips: u64) -> u64 {
    let (first, step) = progression(ty, words);
    let lowest = if let Type::Signed(bits) = ty {
        -1 << (bits - 1)
    } else {
        0
    };
    let room = if step < 0 {
        first - lowest
    } else {
        lowest + (1 << ty.bits()) - 1 - first
    };
    if step.abs() * (i128::from(trips) - 1) <= room {
        trips
    } else {
        (room / step.abs()) as u64 + 1
    }
}

/// Whether reporting one range after another would show some byte's writes in the wrong order with
/// its other accesses. In `a[i + 1] = a[i]`, for one, each read but the first follows a write.
fn depend_on_order(ranges: impl Iterator<Item = MemoryAccess> + Clone) -> bool {
    for (index, later) in ranges.clone().enumerate() {
        for earlier in ranges.clone().take(index) {
            if conflict_across_trips(&earlier, &later) {
                return true;
            }
        }
    }
    false
}

/// Whether one range may write a byte that the other accesses in a different trip.
fn conflict_across_trips(a: &MemoryAccess, b: &MemoryAccess) -> bool {
    if !a.kind.writes() && !b.kind.writes() {
        return false;
    }
    // With equal strides, trips share no byte if each keeps within a stride of its own.
    let bytes_of_a_trip = a
        .addr
        .abs_diff(b.addr)
        .saturating_add(a.size.max(b.size).into());
    if a.stride == b.stride && bytes_of_a_trip <= a.stride.unsigned_abs() {
        return false;
    }
    let (a, b) = (hull(a), hull(b));
    a.start() <= b.end() && b.start() <= a.end()
}

/// The addresses from the lowest to the highest byte of a range.
fn hull(range: &MemoryAccess) -> RangeInclusive<i128> {
    let first = i128::from(range.addr);
    let last = first + i128::from(range.stride) * i128::from(range.count - 1);
    first.min(last)..=first.max(last) + i128::from(range.size) - 1
}
