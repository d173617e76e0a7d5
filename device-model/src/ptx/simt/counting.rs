//! What the lanes of a warp have run on the SIMT engine.

use micsim_sim_core::Work;

use super::code::Block;
use crate::ptx::code::PackedCounts;
use crate::ptx::warp::{LANES, lanes_in};

/// The counts of one run.
#[derive(Default)]
pub(super) struct Counts {
    /// The instructions that the warp has issued since its quantum began, in earlier runs too.
    pub(super) issues: u64,
    /// The instructions of all lanes, and their flops.
    pub(super) instructions: u64,
    pub(super) flops_f32: u64,
    pub(super) flops_f64: u64,
    /// How many lanes have passed a shuffle, a vote or a barrier.
    pub(super) synchronised: u64,
    /// The lanes that have run.
    pub(super) lanes: u32,
}

impl Counts {
    /// Counts a block that `lanes` have run together.
    pub(super) fn add(&mut self, lanes: u32, block: &Block) {
        let counting_lanes = if block.is_inlined {
            1
        } else {
            lanes.count_ones()
        };
        self.issues += block.cost.instructions();
        self.add_times(block.cost, counting_lanes.into());
        self.add_times(block.redundant_flops, (lanes & 1).into());
    }

    #[inline]
    pub(super) fn add_to(&self, work: &mut Work) {
        work.instructions += self.instructions;
        work.flops_f32 += self.flops_f32;
        work.flops_f64 += self.flops_f64;
    }

    #[inline]
    pub(super) fn add_times(&mut self, counts: PackedCounts, times: u64) {
        self.instructions += times * counts.instructions();
        self.flops_f32 += times * counts.flops_f32();
        self.flops_f64 += times * counts.flops_f64();
    }
}

/// The instructions of each lane, less those of the lane below. So adding to a stretch of lanes changes
/// two words. Compiled code does that too.
#[repr(transparent)]
pub(super) struct LaneInstructions([u64; LANES + 1]);

impl Default for LaneInstructions {
    fn default() -> Self {
        Self([0; LANES + 1])
    }
}

impl LaneInstructions {
    pub(super) fn add(&mut self, lanes: u32, instructions: u64) {
        for first in lanes_in(lanes & !(lanes << 1)) {
            self.0[first] = self.0[first].wrapping_add(instructions);
        }
        for last in lanes_in(lanes & !(lanes >> 1)) {
            self.0[last + 1] = self.0[last + 1].wrapping_sub(instructions);
        }
    }

    /// Takes out the instructions, and returns those of the busiest lane.
    #[inline]
    pub(super) fn take_highest(&mut self) -> u64 {
        let [first, between @ .., last] = &mut self.0;
        // Mostly all lanes have run the same.
        if between.iter().fold(0, |bits, difference| bits | difference) == 0 {
            *last = 0;
            return std::mem::take(first);
        }
        self.take().into_iter().fold(0, u64::max)
    }

    /// Takes out the instructions of each lane.
    #[inline]
    pub(super) fn take(&mut self) -> [u64; LANES] {
        let (differences, mut sum) = (std::mem::take(self).0, 0_u64);
        std::array::from_fn(|lane| {
            sum = sum.wrapping_add(differences[lane]);
            sum
        })
    }
}
