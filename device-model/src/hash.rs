//! The hash by which a state is recognised: one that a team has had before, or the layout of the heap.
//!
//! It is the same on every host, so a deadlock is found at the same point in every run.

/// Combines `hash` with one more word.
pub(crate) fn mix(hash: u64, word: u64) -> u64 {
    let seeded = (hash ^ word).wrapping_add(1);
    let product = seeded.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let product = (product ^ product >> 32).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    product ^ product >> 29
}
