//! What the lanes of a warp have run in one run of the SIMT engine.

use micsim_sim_core::Work;

use crate::ptx::code::PackedCounts;
use crate::ptx::warp::{LANES, lanes_in};

#[derive(Default)]
pub(super) struct Counts {
    /// The instructions that the warp has issued since its quantum began, in earlier runs too.
    pub(super) issues: u64,
    /// The instructions of each lane.
    pub(super) instructions: [u64; LANES],
    /// The instructions of all lanes, and their flops.
    pub(super) work: Work,
    /// How many lanes have passed a shuffle, a vote or a barrier.
    pub(super) synchronised: u64,
}

impl Counts {
    /// Counts a block that `lanes` have run together.
    pub(super) fn add(&mut self, lanes: u32, cost: PackedCounts, redundant_flops: PackedCounts) {
        self.issues += cost.instructions();
        lanes_in(lanes).for_each(|lane| self.instructions[lane] += cost.instructions());
        self.add_to_work(cost, lanes.count_ones().into());
        self.add_to_work(redundant_flops, (lanes & 1).into());
    }

    pub(super) fn add_to_work(&mut self, counts: PackedCounts, times: u64) {
        self.work.instructions += times * counts.instructions();
        self.work.flops_f32 += times * counts.flops_f32();
        self.work.flops_f64 += times * counts.flops_f64();
    }

    /// The lanes that have run an instruction.
    pub(super) fn lanes(&self) -> u32 {
        let ran = |lane: usize| u32::from(self.instructions[lane] > 0) << lane;
        (0..LANES).map(ran).sum()
    }
}
