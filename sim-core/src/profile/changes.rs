//! Profiles of launches that did not run: a longer one, or one without a cause of slowness.
//!
//! Pricing such a profile tells what a remedy would gain. Each change is as simple as its comment
//! says, so the gain is an estimate.

use std::mem;

use super::{
    Accesses, ArrayUse, Atomics, BURST, Chain, KernelProfile, LINE, Operations, SECTOR, Scatter,
    WARP_LANES,
};

impl Operations {
    fn counts(&mut self) -> [&mut f64; 7] {
        [
            &mut self.integer,
            &mut self.f32,
            &mut self.f64,
            &mut self.divisions,
            &mut self.square_roots,
            &mut self.special,
            &mut self.memory,
        ]
    }
}

impl Chain {
    fn counts(&mut self) -> [&mut f64; 6] {
        [
            &mut self.integer,
            &mut self.branches,
            &mut self.f32,
            &mut self.f64,
            &mut self.in_core,
            &mut self.from_l2,
        ]
    }
}

impl Accesses {
    #[inline]
    fn counts(&mut self) -> [&mut f64; 9] {
        [
            &mut self.requests,
            &mut self.shared_passes,
            &mut self.partly_stored_sectors,
            &mut self.passes,
            &mut self.bursts,
            &mut self.gathered_bursts,
            &mut self.sectors,
            &mut self.bytes_asked,
            &mut self.stored_sectors,
        ]
    }

    /// Adds `factor` times each of the counts in `other`.
    #[inline]
    pub fn add_scaled(&mut self, mut other: Self, factor: f64) {
        for (count, more) in self.counts().into_iter().zip(other.counts()) {
            *count += *more * factor;
        }
    }

    /// The same bytes, asked for by adjacent lanes.
    fn coalesced(&self, requests: f64) -> Self {
        let units = |size: u64| (self.bytes_asked / size as f64).max(requests);
        Self {
            requests,
            shared_passes: self.shared_passes,
            partly_stored_sectors: 0.0,
            passes: units(LINE),
            bursts: units(BURST),
            gathered_bursts: 0.0,
            sectors: units(SECTOR),
            bytes_asked: self.bytes_asked,
            stored_sectors: self.stored_sectors * self.sector_use(),
        }
    }
}

impl Atomics {
    fn counts(&mut self) -> [&mut f64; 3] {
        [
            &mut self.turns,
            &mut self.busiest_line,
            &mut self.contended_swaps,
        ]
    }
}

fn scale<const N: usize>(counts: [&mut f64; N], factor: f64) {
    counts.into_iter().for_each(|count| *count *= factor);
}

impl ArrayUse {
    /// Keeps the oldest `share` of the touches, but at least enough to cover the extent once.
    fn thin_touches(&mut self, share: f64) {
        for (reuse, unit) in [
            (&mut self.lines, LINE),
            (&mut self.loaded_sectors, SECTOR),
            (&mut self.loaded_bursts, BURST),
            (&mut self.stored_bursts, BURST),
        ] {
            let covering = self.extent / unit as f64 / reuse.alone.total().max(1.0);
            reuse.alone.keep_oldest(share.max(covering));
            reuse.among_neighbours.keep_oldest(share.max(covering));
        }
    }

    /// Multiplies the touches of lines, sectors and bursts by `factor`.
    fn scale_touches(&mut self, factor: f64) {
        for reuse in [
            &mut self.lines,
            &mut self.loaded_sectors,
            &mut self.loaded_bursts,
            &mut self.stored_bursts,
        ] {
            reuse.alone.scale(factor);
            reuse.among_neighbours.scale(factor);
        }
    }
}

impl KernelProfile {
    /// The launch in which the same teams do `factor` times the work, on arrays that much longer.
    pub fn scaled(&self, factor: f64) -> Self {
        let mut scaled = self.clone();
        scaled.teams.span *= factor;
        scaled.barriers *= factor;
        scale(scaled.operations.counts(), factor);
        scale(scaled.chain.counts(), factor);
        scale(scaled.accesses.counts(), factor);
        scale(scaled.atomics.counts(), factor);
        for array in &mut scaled.arrays {
            array.scale_touches(factor);
            array.waits_for_sectors.scale(factor);
            array.waits_for_bursts.scale(factor);
            array.stored_bytes *= factor;
            array.extent *= factor;
            array.team_extent *= factor;
            array.drift *= factor;
            array.since_last_launch = array.since_last_launch.map(|bytes| bytes * factor);
        }
        for line in &mut scaled.lines {
            line.instructions *= factor;
            line.slow_operations *= factor;
            scale(line.accesses.counts(), factor);
            scale(line.atomics.counts(), factor);
        }
        scaled
    }

    /// The launch in which `teams` teams share the same work evenly.
    pub fn with_teams(&self, teams: f64) -> Self {
        let mut changed = self.clone();
        let shrink = self.teams.busy / teams;
        changed.teams.launched = teams;
        changed.teams.busy = teams;
        changed.teams.longest_share = 1.0 / teams;
        changed.teams.span *= shrink;
        for array in &mut changed.arrays {
            array.drift *= shrink;
        }
        changed.heap_calls *= teams / self.teams.launched.max(1.0);
        changed
    }

    /// The launch in which all lanes work, on adjacent elements, so that fewer instructions and
    /// waits move the same data.
    pub fn with_all_lanes(&self) -> Self {
        let mut changed = self.clone();
        let user_share = 1.0 - self.runtime_share;
        let factor = self.runtime_share + user_share * self.lane_use();
        changed.active_lanes = WARP_LANES;
        changed.runtime_share /= factor;
        scale(changed.operations.counts(), factor);
        scale(changed.chain.counts(), factor);
        changed.accesses = self.accesses.coalesced(self.accesses.requests * factor);
        for array in &mut changed.arrays {
            // Waits that become one last as long as the longest of them.
            array.waits_for_sectors.keep_oldest(self.lane_use());
            array.waits_for_bursts.keep_oldest(self.lane_use());
            array.partly_stored_share = 0.0;
        }
        changed
    }

    /// The launch in which the lanes of [`lines`](Self::lines)`[index]` are on adjacent elements.
    /// Each array that is touched more often than its bytes need is then touched that much less.
    pub fn with_coalesced(&self, index: usize) -> Self {
        let mut changed = self.clone();
        let line = &mut changed.lines[index];
        let before = line.accesses;
        line.accesses = before.coalesced(before.requests);
        line.lane_stride = None;
        changed.accesses.add_scaled(before, -1.0);
        changed.accesses.add_scaled(line.accesses, 1.0);
        let spared = before.bursts - line.accesses.bursts;
        let touches = |array: &ArrayUse| {
            array.loaded_bursts.alone.total() + array.stored_bursts.alone.total()
        };
        // The line may touch several arrays. Those that are gathered share what is spared.
        let is_gathered = |array: &ArrayUse| array.streamed_share < 0.5;
        let gathered = self.arrays.iter().filter(|array| is_gathered(array));
        let all: f64 = gathered.map(touches).sum();
        let factor = (1.0 - spared / all.max(1.0)).max(before.sector_use() / 2.0);
        for array in changed.arrays.iter_mut().filter(|array| is_gathered(array)) {
            array.thin_touches(factor);
            array.scatter = Scatter::default();
            // The warps wait as often, but no longer for the rest of what they fetched before.
            for waits in [&mut array.waits_for_sectors, &mut array.waits_for_bursts] {
                waits.keep_oldest(factor);
                waits.scale(1.0 / factor);
            }
            if before.partly_stored_sectors > 0.0 {
                array.partly_stored_share = 0.0;
            }
        }
        changed
    }

    /// The launch in which warps wait for loads only `factor` times as often.
    pub fn with_fewer_waits(&self, factor: f64) -> Self {
        let mut changed = self.clone();
        for array in &mut changed.arrays {
            array.waits_for_sectors.scale(factor);
            array.waits_for_bursts.scale(factor);
        }
        changed
    }

    /// The launch in which each double-precision division and square root is a multiplication.
    pub fn with_multiplications(&self) -> Self {
        /// The steps that a division or a square root adds to [`Chain::f64`].
        const STEPS: f64 = 12.0;
        let mut changed = self.clone();
        let operations = &mut changed.operations;
        let slow = mem::take(&mut operations.divisions) + mem::take(&mut operations.square_roots);
        if slow > 0.0 {
            changed.chain.f64 *= (operations.f64 + slow) / (operations.f64 + STEPS * slow);
            operations.f64 += slow;
        }
        changed
    }

    /// The launch in which no atomic operation waits for another.
    pub fn without_contention(&self) -> Self {
        let mut changed = self.clone();
        changed.atomics = Atomics::default();
        for line in &mut changed.lines {
            line.atomics = Atomics::default();
        }
        changed
    }
}
