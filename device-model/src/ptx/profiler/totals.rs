//! The counts of a launch that simply add up, for the whole launch and for each place in its code.

use std::collections::{BTreeMap, BTreeSet};

use micsim_sim_core::profile::{Accesses, Atomics, Chain, LineCounts, Operations, SECTOR};

use super::machine_code::{CompiledBlock, Delay, Request, RequestKind, Unit};
use crate::ptx::program::Program;
use crate::ptx::sites::Site;

/// How many lines a profile keeps for each of the ways in which a line can be costly.
const LINES_OF_EACH_KIND: usize = 4;

/// A value for each site, which is the default until it is changed.
pub(super) struct SiteTable<T>(Vec<T>);

impl<T> Default for SiteTable<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Default> SiteTable<T> {
    #[inline]
    pub(super) fn at(&mut self, site: Site) -> &mut T {
        if self.0.len() <= site.index() {
            self.0.resize_with(site.index() + 1, T::default);
        }
        &mut self.0[site.index()]
    }

    pub(super) fn get(&self, site: Site) -> Option<&T> {
        self.0.get(site.index())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Site, &T)> {
        let values = self.0.iter().enumerate();
        values.map(|(index, value)| (Site::at_index(index), value))
    }

    pub(super) fn values_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

/// What one instruction or line does.
#[derive(Clone, Copy, Default)]
pub(super) struct SiteCounts {
    instructions: f64,
    lane_instructions: f64,
    slow_operations: f64,
    pub(super) accesses: Accesses,
    pub(super) stored_bytes: f64,
    pub(super) atomics: Atomics,
    /// The requests that move to another burst, and those of them that a prefetcher expects.
    pub(super) moves: f64,
    pub(super) streamed_moves: f64,
    /// The lane stride that most requests have, if any has a majority, and by how many it leads.
    stride: (Option<i64>, f64),
}

impl SiteCounts {
    /// Counts `weight` requests to an array.
    #[inline(always)]
    pub(super) fn add_request(
        &mut self,
        counts: Accesses,
        stride: Option<i64>,
        request: Request,
        weight: f64,
    ) {
        self.accesses.add_scaled(counts, weight);
        if request.kind != RequestKind::Load {
            self.stored_bytes += counts.bytes_asked * weight;
        }
        // Boyer and Moore's majority vote.
        let (leader, lead) = &mut self.stride;
        *lead += if *leader == stride { weight } else { -weight };
        if *lead < 0.0 {
            self.stride = (stride, -*lead);
        }
    }
}

/// The bytes in the requested sectors that no lane asked for.
fn wasted_bytes(accesses: &Accesses) -> f64 {
    accesses.sectors * SECTOR as f64 - accesses.bytes_asked
}

#[derive(Default)]
pub(super) struct Totals {
    /// Indexed by [`Unit`].
    instructions: [f64; Unit::COUNT],
    lane_instructions: f64,
    runtime_instructions: f64,
    /// Indexed by [`Delay`].
    pub(super) chain: [f64; Delay::COUNT],
    pub(super) barriers: f64,
    pub(super) accesses: Accesses,
    pub(super) sites: SiteTable<SiteCounts>,
    /// The most registers that any function outside the runtime needs for its values.
    pub(super) live_words: u32,
    /// The indices of the shared variables that were touched.
    pub(super) shared_variables: BTreeSet<usize>,
}

impl Totals {
    /// Counts `weight` runs of a block, in which `lanes` lanes work. Returns the instructions of one.
    #[inline]
    pub(super) fn add_block(
        &mut self,
        block: &CompiledBlock,
        site: Site,
        lanes: usize,
        is_runtime: bool,
        weight: f64,
    ) -> f64 {
        let mut instructions = 0.0;
        for (total, count) in self.instructions.iter_mut().zip(block.instructions) {
            *total += f64::from(count) * weight;
            instructions += f64::from(count);
        }
        let all = instructions * weight;
        self.lane_instructions += all * lanes as f64;
        if is_runtime {
            self.runtime_instructions += all;
        } else {
            let counts = self.sites.at(site);
            counts.instructions += all;
            counts.lane_instructions += all * lanes as f64;
            counts.slow_operations += f64::from(block.slow_operations) * weight;
        }
        instructions
    }

    pub(super) fn operations(&self) -> Operations {
        let of = |unit: Unit| self.instructions[unit as usize];
        Operations {
            integer: of(Unit::Integer),
            f32: of(Unit::F32),
            f64: of(Unit::F64),
            divisions: of(Unit::Division),
            square_roots: of(Unit::SquareRoot),
            special: of(Unit::Special),
            memory: of(Unit::Memory),
        }
    }

    pub(super) fn dependences(&self) -> Chain {
        let of = |delay: Delay| self.chain[delay as usize];
        Chain {
            integer: of(Delay::Integer),
            branches: of(Delay::Branch),
            f32: of(Delay::F32),
            f64: of(Delay::F64),
            in_core: of(Delay::InCore),
            from_l2: of(Delay::FromL2),
        }
    }

    pub(super) fn active_lanes(&self) -> f64 {
        (self.lane_instructions / self.operations().total().max(1.0)).max(1.0)
    }

    pub(super) fn runtime_share(&self) -> f64 {
        self.runtime_instructions / self.operations().total().max(1.0)
    }

    /// The costliest lines. `array_of` has the index of the array that each site touches.
    pub(super) fn lines(
        &self,
        program: &Program,
        array_of: &SiteTable<Option<usize>>,
    ) -> Vec<LineCounts> {
        let mut by_place: BTreeMap<_, Vec<(Site, &SiteCounts)>> = BTreeMap::new();
        for (site, counts) in self.sites.iter() {
            if counts.instructions + counts.accesses.requests + counts.atomics.turns > 0.0 {
                let line = program.place(site).ok_or(site);
                by_place.entry(line).or_default().push((site, counts));
            }
        }
        let mut lines = Vec::new();
        for (place, sites) in by_place {
            let mut line = add_up(sites.iter().map(|(_, counts)| *counts));
            line.place = place.ok();
            let accessing = sites
                .iter()
                .filter(|(_, counts)| counts.accesses.requests > 0.0);
            let waste = |counts: &SiteCounts| wasted_bytes(&counts.accesses);
            if let Some((site, counts)) = accessing.max_by(|a, b| waste(a.1).total_cmp(&waste(b.1)))
            {
                line.lane_stride = counts.stride.0;
                line.array = array_of.get(*site).copied().flatten();
            }
            lines.push(line);
        }
        keep_costliest(lines)
    }
}

/// The counts of the line that has these sites.
fn add_up<'a>(sites: impl Iterator<Item = &'a SiteCounts>) -> LineCounts {
    let mut line = LineCounts::default();
    let mut lane_instructions = 0.0;
    for counts in sites {
        line.instructions += counts.instructions;
        lane_instructions += counts.lane_instructions;
        line.slow_operations += counts.slow_operations;
        line.accesses.add_scaled(counts.accesses, 1.0);
        let (all, own) = (&mut line.atomics, &counts.atomics);
        all.turns += own.turns;
        all.busiest_line = all.busiest_line.max(own.busiest_line);
        all.contended_swaps = all.contended_swaps.max(own.contended_swaps);
    }
    if line.instructions > 0.0 {
        line.active_lanes = lane_instructions / line.instructions;
    }
    line
}

fn keep_costliest(lines: Vec<LineCounts>) -> Vec<LineCounts> {
    let costs: [fn(&LineCounts) -> f64; 6] = [
        |line| line.instructions,
        |line| line.slow_operations,
        |line| line.accesses.sectors,
        |line| wasted_bytes(&line.accesses),
        |line| line.atomics.busiest_line,
        |line| line.atomics.contended_swaps,
    ];
    let mut kept = BTreeSet::new();
    for cost in costs {
        let mut costly =
            Vec::from_iter((0..lines.len()).filter(|&index| cost(&lines[index]) > 0.0));
        costly.sort_by(|&a, &b| cost(&lines[b]).total_cmp(&cost(&lines[a])));
        kept.extend(costly.into_iter().take(LINES_OF_EACH_KIND));
    }
    let lines = lines.into_iter().enumerate();
    lines
        .filter_map(|(index, line)| kept.contains(&index).then_some(line))
        .collect()
}
