//! Checks at once, in Rust, the accesses of many trips of a [counted loop](super::loop_analysis).
//!
//! Each access's addresses over those trips are one strided range. Compiled code checks the common ranges
//! [itself](super::bands). It comes here for those with long or unknown strides, for lines that the line
//! table does not know yet, and when a probe is to be told of the ranges.

use std::ops::RangeInclusive;

use super::streams::StreamAccess;
use crate::memory::Memory;
use crate::memory::strided::Strided;
use crate::ptx::access::{AccessBuffer, MemoryAccess};

/// The most stores that the trips which are checked together may make, if a probe observes them.
pub(super) const MAX_LOOP_STORES: usize = 1 << 14;

/// What is kept of a loop once it is compiled.
pub(super) struct LoopPlan {
    pub(super) accesses: Vec<StreamAccess>,
}

impl LoopPlan {
    /// Checks and counts the accesses of so many `trips`, given the first address and the stride of each
    /// stream. If a probe observes accesses, they are added to `observed`.
    ///
    /// On false the checked copy runs all trips. Some lines may have been counted by then, but the
    /// checked copy will access the same lines, or fault.
    pub(super) fn check_ranges(
        &self,
        streams: &[[u64; 2]],
        trips: u64,
        memory: &mut Memory,
        observed: Option<&mut Vec<MemoryAccess>>,
    ) -> bool {
        let ranges = self.accesses.iter().map(|access| {
            let [first, stride] = streams[access.stream];
            MemoryAccess {
                stride: stride as i64,
                count: trips as u16,
                ..(access.descriptor).at(first.wrapping_add_signed(access.distance.into()))
            }
        });
        if observed.is_some() && depend_on_order(ranges.clone()) {
            return false;
        }
        let are_valid = memory.access_strided(ranges.clone().map(|range| Strided {
            first: range.addr,
            stride: range.stride,
            count: trips,
            size: range.size.into(),
            access: range.kind.direction(),
        }));
        if let Some(observed) = observed.filter(|_| are_valid) {
            observed.extend(ranges);
        }
        are_valid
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
