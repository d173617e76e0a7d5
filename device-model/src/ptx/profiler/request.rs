//! What one access of a warp asks of the memory system, given the address of each of its lanes.
//!
//! All here is inlined, so that the copy for a single lane has no loops left.

use std::borrow::Cow;

use micsim_sim_core::profile::{Accesses, BURST, LINE, SECTOR};

use crate::ptx::warp::LANES;

/// The banks of L1 and of shared memory, each a word wide.
const BANKS: usize = 32;
const WORD: u64 = 4;

/// A prefetcher follows accesses that move on by at most this many bytes.
pub(super) const PREFETCH_REACH: u64 = 128;

/// The addresses of one access, in ascending order.
pub(super) struct Footprint<'a> {
    sorted: Cow<'a, [u64]>,
    /// The bytes of each lane, which never cross a sector.
    size: u64,
}

impl<'a> Footprint<'a> {
    /// `addresses` has those of 1 to 32 lanes.
    #[inline(always)]
    pub(super) fn new(addresses: &'a [u64], size: u64) -> Self {
        let sorted = if addresses.is_sorted() {
            Cow::Borrowed(addresses)
        } else {
            let mut sorted = addresses.to_vec();
            sorted.sort_unstable();
            Cow::Owned(sorted)
        };
        Self { sorted, size }
    }

    #[inline(always)]
    pub(super) fn addresses(&self) -> &[u64] {
        &self.sorted
    }

    #[inline(always)]
    pub(super) fn start(&self) -> u64 {
        self.sorted[0]
    }

    #[inline(always)]
    pub(super) fn end(&self) -> u64 {
        self.sorted[self.sorted.len() - 1].saturating_add(self.size)
    }

    /// The addresses, grouped by the aligned `unit` of bytes in which they lie.
    #[inline(always)]
    pub(super) fn by_unit(&self, unit: u64) -> impl Iterator<Item = &[u64]> {
        self.addresses().chunk_by(move |a, b| a ^ b < unit)
    }

    /// How many aligned units of so many bytes the addresses lie in.
    #[inline(always)]
    fn units(&self, unit: u64) -> u64 {
        let steps = self.sorted.iter().zip(&self.sorted[1..]);
        1 + steps.filter(|&(a, b)| a ^ b >= unit).count() as u64
    }

    /// Whether the lanes leave gaps, so that a vector unit must gather or scatter.
    #[inline(always)]
    pub(super) fn has_gaps(&self) -> bool {
        self.units(BURST) > (self.sorted.len() as u64 * self.size).div_ceil(BURST) + 1
    }

    /// Each line that is touched, with a bit for each of its sectors that is.
    #[inline(always)]
    pub(super) fn lines(&self) -> impl Iterator<Item = (u64, u8)> {
        self.by_unit(LINE).map(|addresses| {
            let bits = addresses
                .iter()
                .map(|address| 1 << (address % LINE / SECTOR));
            (addresses[0] / LINE, bits.fold(0, |all, bit| all | bit))
        })
    }

    /// The different words in the busiest bank.
    #[inline(always)]
    pub(super) fn conflicts(&self) -> f64 {
        if self.sorted.len() == 1 {
            return 1.0;
        }
        let mut words = [0_u32; BANKS];
        for same in self.by_unit(self.size.next_power_of_two().max(WORD)) {
            words[(same[0] / WORD) as usize % BANKS] += 1;
        }
        f64::from(words.into_iter().fold(0, u32::max))
    }

    /// The passes that return a word to each lane, even if all lanes want the same.
    #[inline(always)]
    pub(super) fn deliveries(&self) -> f64 {
        (self.sorted.len() as u64 * self.size).div_ceil(BANKS as u64 * WORD) as f64
    }

    /// The passes through the banks.
    #[inline(always)]
    pub(super) fn bank_passes(&self) -> f64 {
        self.conflicts().max(self.deliveries())
    }

    /// The sectors that the lanes touch, but do not cover.
    #[inline(always)]
    fn partial_sectors(&self) -> f64 {
        let covered =
            |addresses: &[u64]| addresses.chunk_by(|a, b| a == b).count() as u64 * self.size;
        self.by_unit(SECTOR)
            .filter(|addresses| covered(addresses) < SECTOR)
            .count() as f64
    }

    /// The counts of this access, if it is to global memory.
    #[inline(always)]
    pub(super) fn in_global_memory(&self, is_store: bool) -> Accesses {
        /// The lines whose tags L1 looks up in one pass.
        const TAGS: f64 = 4.0;
        let (sectors, bursts, lines) = (self.units(SECTOR), self.units(BURST), self.units(LINE));
        let (sectors, bursts, lines) = (sectors as f64, bursts as f64, lines as f64);
        let bytes = self.sorted.len() as u64 * self.size;
        // What a dense warp leaves of its first and last sector is its neighbours', and no waste.
        let is_dense = self.sorted.len() == LANES && self.end() - self.start() == bytes;
        let moved = sectors * SECTOR as f64;
        Accesses {
            passes: self.bank_passes().max((lines + TAGS - 1.0) / TAGS),
            bursts,
            gathered_bursts: if self.has_gaps() { bursts } else { 0.0 },
            sectors,
            bytes_asked: if is_dense {
                moved
            } else {
                moved.min(bytes as f64)
            },
            stored_sectors: if is_store { sectors } else { 0.0 },
            partly_stored_sectors: if is_store && !is_dense {
                self.partial_sectors()
            } else {
                0.0
            },
            requests: 1.0,
            shared_passes: 0.0,
        }
    }
}

/// The distance from each of `addresses` to the next, if most lanes agree on one.
#[inline(always)]
pub(super) fn lane_stride(addresses: &[u64]) -> Option<i64> {
    let mut strides = addresses
        .windows(2)
        .map(|pair| pair[1].wrapping_sub(pair[0]) as i64);
    let middle = strides.clone().nth(addresses.len().saturating_sub(1) / 2)?;
    let agreeing = strides.by_ref().filter(|&stride| stride == middle).count();
    (2 * agreeing >= addresses.len()).then_some(middle)
}
