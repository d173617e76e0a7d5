//! Compares the tracker's masks and bitmaps with a model that follows each byte.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::ptx::access::AccessKind;
use crate::ptx::tests::seeded;

const START: u64 = 1 << 40;

fn accesses() -> impl Strategy<Value = MemoryAccess> {
    (
        0..4_u32,
        0..600_u64,
        -12..12_i64,
        1..40_u16,
        0..3_usize,
        any::<bool>(),
    )
        .prop_map(
            |(size, element, stride, count, site, writes)| MemoryAccess {
                is_across_lanes: false,
                addr: START + 4000 + (element << size),
                stride: stride << size,
                site: Site::at_index(site),
                count,
                size: 1 << size,
                kind: if writes {
                    AccessKind::Write
                } else {
                    AccessKind::Read
                },
                lane: 0,
                is_silent: false,
            },
        )
}

/// The inputs, the written bytes and the results of a launch, found a byte at a time.
fn follow_each_byte(accesses: &[MemoryAccess]) -> [BTreeSet<u64>; 3] {
    let [mut inputs, mut written, mut results] = [const { BTreeSet::new() }; 3];
    for access in accesses {
        for step in 0..i64::from(access.count) {
            let start = access.addr.wrapping_add_signed(access.stride * step);
            for byte in start..start + u64::from(access.size) {
                if access.kind.writes() {
                    written.insert(byte);
                    results.insert(byte);
                } else {
                    if !written.contains(&byte) {
                        inputs.insert(byte);
                    }
                    results.remove(&byte);
                }
            }
        }
    }
    [inputs, written, results]
}

fn bytes_of(tracked: &TrackedLaunch, access: Access) -> BTreeSet<u64> {
    let sets = tracked
        .bytes
        .iter()
        .filter(|(class, _)| class.access == access);
    sets.flat_map(|(_, bytes)| bytes.ranges().flatten())
        .collect()
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn the_tracker_agrees_with_following_each_byte(
        launches in prop::collection::vec(prop::collection::vec(accesses(), 0..8), 2),
    ) {
        let span = DeviceRange::new(DeviceAddr::new(START), 1 << 16);
        let mut tracker = FootprintTracker::new(span).unwrap();
        tracker.cover(span.len).unwrap();
        for accesses in launches {
            tracker.take(&accesses);
            let tracked = tracker.finish();
            let [inputs, written, results] = follow_each_byte(&accesses);
            prop_assert_eq!(bytes_of(&tracked, Access::Read), inputs);
            prop_assert_eq!(bytes_of(&tracked, Access::Write), written);
            prop_assert!(tracked.results.ranges().flatten().eq(results));
        }
    }
}
