//! Walks through what one warp issued, for the [study](super) of its team.
//!
//! The start of a warp is not typical of its rest. So in a warp that was cut, only the second half
//! of what was seen, the *steady* part, is scaled up to stand for what was not.

use std::collections::BTreeSet;

use micsim_sim_core::profile::{BURST, SECTOR};

use super::in_core::InCoreAccesses;
use super::{Phases, TeamStudy};
use crate::ptx::profiler::compiled::CompiledProgram;
use crate::ptx::profiler::dataflow::{Dataflow, Ready};
use crate::ptx::profiler::lockstep::{Issue, WarpStream};
use crate::ptx::profiler::machine_code::{
    CompiledBlock, Delay, Effect, Ending, RESULT, Request, RequestKind, Step, UNROLLING,
};
use crate::ptx::profiler::request::{Footprint, PREFETCH_REACH, lane_stride};
use crate::ptx::profiler::sampler::{EFFORT_PER_ISSUE, SampledWarp};
use crate::ptx::profiler::spaces::{Extent, Space, Spaces};
use crate::ptx::profiler::totals::{SiteTable, Totals};
use crate::ptx::profiler::touches::{Touch, Touches};
use crate::ptx::sites::Site;

/// The nominal cycles for each further line of a request. A request for many lines queues behind
/// those of the core's other warps, so the lines of all warps compete for the caches meanwhile.
const CYCLES_OF_LINE: f64 = 8.0;

/// What one instruction has touched in one warp.
#[derive(Clone, Copy, Default)]
struct SiteHistory {
    last: Option<Extent>,
    before_steady: Option<Extent>,
    all: Option<Extent>,
    /// Whether the instruction ran in the steady part.
    is_steady: bool,
}

/// The walk through one warp's stream.
pub(super) struct WarpWalk<'a> {
    team: u32,
    team_weight: f64,
    /// How many of the warp's instructions the present one stands for.
    weight: f64,
    spaces: &'a Spaces<'a>,
    totals: &'a mut Totals,
    study: &'a mut TeamStudy,
    touches: &'a mut Touches,
    /// The sectors outside arrays that the team has in L1: those loaded since their last store.
    cached_sectors: &'a mut BTreeSet<u64>,
    flow: Dataflow,
    in_core: InCoreAccesses,
    /// The index in the team's waits of this warp's first.
    first_wait: u32,
    sites: SiteTable<SiteHistory>,
    /// The user's line that ran last, which library code counts for.
    caller: Site,
    /// The nominal cycles that issuing has taken.
    issuing: f64,
    /// The share of the present block's lanes whose compare-and-swap, if it has one, changes memory.
    changed_share: f64,
    /// The trips of unrolled loops since the last one that ended in a real branch.
    trips: u32,
    pub(super) phases: Phases,
}

impl<'a> WarpWalk<'a> {
    /// The walk of a warp of the sample's team number `team`, which stands for `team_weight` teams.
    pub(super) fn new(
        team: u32,
        team_weight: f64,
        spaces: &'a Spaces<'a>,
        totals: &'a mut Totals,
        study: &'a mut TeamStudy,
        touches: &'a mut Touches,
        cached_sectors: &'a mut BTreeSet<u64>,
    ) -> Self {
        Self {
            team,
            team_weight,
            weight: 1.0,
            spaces,
            first_wait: study.waits.len() as u32,
            totals,
            study,
            touches,
            cached_sectors,
            flow: Dataflow::default(),
            in_core: InCoreAccesses::default(),
            sites: SiteTable::default(),
            caller: Site::UNKNOWN,
            issuing: 0.0,
            changed_share: 1.0,
            trips: 0,
            phases: Vec::new(),
        }
    }

    /// Counts the whole warp. Returns the nominal cycles of the part that was not seen.
    pub(super) fn run(&mut self, warp: &SampledWarp, program: &mut CompiledProgram) -> f64 {
        let stream = WarpStream::merge(&warp.head, warp.is_cut(), program);
        let (steady_start, steady_share) = steady_part(&stream.issues);
        let further = warp.unseen_per_seen() / steady_share;
        let (start, steady) = stream.issues.split_at(steady_start);
        let mut addresses = &stream.addresses[..];

        self.walk(start, &mut addresses, program);
        let (steps_at_start, cycles_at_start) = (self.flow.longest_chain(), self.cycles());
        for history in self.sites.values_mut() {
            (history.before_steady, history.is_steady) = (history.all, false);
        }
        self.weight += further;
        self.walk(steady, &mut addresses, program);

        self.phases.push((self.cycles(), self.touches.len()));
        let steps = self.flow.longest_chain().into_iter().zip(steps_at_start);
        for (total, (all, at_start)) in self.totals.chain.iter_mut().zip(steps) {
            let steady = f64::from(all.saturating_sub(at_start));
            *total += self.team_weight * (f64::from(all) + further * steady);
        }
        let unseen_cycles = further * (self.cycles() - cycles_at_start) as f64;
        self.study.warp_cycles += self.cycles() as f64 + unseen_cycles;
        self.extend_extents(further);
        self.find_final_atomics(warp, program);
        unseen_cycles
    }

    /// The nominal cycles since the warp started.
    fn cycles(&self) -> u64 {
        self.flow.cycles() + self.issuing as u64
    }

    fn walk(&mut self, issues: &[Issue], addresses: &mut &[u64], program: &mut CompiledProgram) {
        for (index, issue) in issues.iter().enumerate() {
            self.changed_share = changed_share(&issues[index..], program);
            let function = program.function(issue.step);
            let block = &function.blocks[issue.step.position().block as usize];
            let lanes = issue.lanes.count_ones() as usize;
            let own;
            (own, *addresses) = addresses.split_at(lanes * block.addresses);
            if block.site != Site::UNKNOWN {
                self.caller = block.site;
            }
            if !function.is_runtime {
                self.totals.live_words = self.totals.live_words.max(function.live_words);
            }
            let working = if block.redundant { 1 } else { lanes };
            let weight = self.weight * self.team_weight;
            let instructions =
                self.totals
                    .add_block(block, self.caller, working, function.is_runtime, weight);
            self.issuing += instructions;

            self.in_core.start_block();
            self.flow.enter(issue.step.frame(), function.frame_extent);
            for step in &block.steps {
                let ready = match step.effect {
                    Effect::Compute(_, 0) => self.flow.operands(&step.from),
                    Effect::Compute(delay, steps) => {
                        let start = self.flow.start(&step.from);
                        self.flow.after(start, delay, steps)
                    }
                    Effect::Access(request) => match own[request.address * lanes..][..working] {
                        [address] => self.access_of_one_lane(step, request, address),
                        ref addresses => self.access_of_lanes(step, request, addresses),
                    },
                };
                self.flow.write(step.to, ready);
            }
            self.end_block(block);
        }
    }

    fn end_block(&mut self, block: &CompiledBlock) {
        match block.ending {
            Ending::Seamless => {}
            Ending::Fence => self.flow.fence(),
            Ending::Branch(predicate) => self.flow.branch(predicate),
            Ending::UnrolledBranch(predicate) => {
                self.trips += 1;
                if self.trips == UNROLLING || self.flow.awaits_load(predicate) {
                    self.trips = 0;
                    self.flow.branch(Some(predicate));
                }
            }
            Ending::Shuffle => {
                let start = self.flow.start(&[Some(RESULT)]);
                let ready = self.flow.after(start, Delay::InCore, 1);
                self.flow.write(Some(RESULT), ready);
            }
            Ending::Barrier => {
                self.flow.fence();
                self.totals.barriers += self.weight * self.team_weight;
                self.phases.push((self.cycles(), self.touches.len()));
            }
        }
    }

    fn site_of(&self, request: Request) -> Site {
        if request.site == Site::UNKNOWN {
            self.caller
        } else {
            request.site
        }
    }

    /// The share of the lanes of `request` that change memory by a compare-and-swap.
    fn swap_share(&self, request: Request) -> f64 {
        if request.kind == RequestKind::CompareAndSwap {
            self.changed_share
        } else {
            0.0
        }
    }

    /// A copy of [`access`](Self::access) that has no loops over lanes.
    #[inline(never)]
    fn access_of_one_lane(&mut self, step: &Step, request: Request, address: u64) -> Ready {
        self.access(step, request, &[address])
    }

    #[inline(never)]
    fn access_of_lanes(&mut self, step: &Step, request: Request, addresses: &[u64]) -> Ready {
        self.access(step, request, addresses)
    }

    /// Counts an access by the lanes whose `addresses` are given. Returns when its result is ready.
    #[inline(always)]
    fn access(&mut self, step: &Step, request: Request, addresses: &[u64]) -> Ready {
        let mut start = self.flow.start(&step.from);
        let footprint = Footprint::new(addresses, request.size);
        let space = self.spaces.of(footprint.start());
        let weight = self.weight * self.team_weight;
        let site = self.site_of(request);
        if let Space::Shared(_) | Space::Local = space {
            let counts = self.in_core.add(&footprint, request, space);
            self.totals.accesses.add_scaled(counts, weight);
            if let Space::Shared(variable) = space {
                self.totals.shared_variables.insert(variable);
            }
            if let RequestKind::Atomic | RequestKind::CompareAndSwap = request.kind {
                self.flow.fence();
            }
            return self.flow.after(start, Delay::InCore, 1);
        }

        let mut counts = footprint.in_global_memory(request.kind == RequestKind::Store);
        if space == Space::Array {
            let stride = lane_stride(addresses);
            self.totals
                .sites
                .at(site)
                .add_request(counts, stride, request, weight);
            self.touch_array(&footprint, request, start);
        } else {
            (counts.sectors, counts.bytes_asked) = (0.0, 0.0);
        }
        self.totals.accesses.add_scaled(counts, weight);

        let sector = footprint.start() / SECTOR;
        match (request.kind, space) {
            (RequestKind::Load, Space::Array) => start.wait += 1,
            (RequestKind::Load, _) if self.cached_sectors.insert(sector) => {
                start = self.flow.after(start, Delay::FromL2, 1);
            }
            (RequestKind::Load, _) => start = self.flow.after(start, Delay::InCore, 1),
            (RequestKind::Store, Space::Array) => self.flow.fence(),
            (RequestKind::Store, _) => _ = self.cached_sectors.remove(&sector),
            (RequestKind::Atomic | RequestKind::CompareAndSwap, _) => {
                self.sites.at(site).is_steady = true;
                let swap_share = self.swap_share(request);
                self.study
                    .atomics
                    .add(&footprint, swap_share, space, site, self.weight);
                self.flow.fence();
                start = self.flow.after(start, Delay::FromL2, 1);
            }
        }
        start
    }

    /// Keeps the touches of an access to an array, which starts at `start`.
    #[inline(always)]
    fn touch_array(&mut self, footprint: &Footprint, request: Request, start: Ready) {
        let site = self.site_of(request);
        let wait = self.first_wait + start.wait;
        if request.kind == RequestKind::Load && self.study.waits.len() <= wait as usize {
            self.study
                .waits
                .resize(wait as usize + 1, self.weight as f32);
        }
        let time = u32::try_from(self.cycles()).unwrap_or(u32::MAX);
        let earlier_touches = self.touches.len();
        for (line, sectors) in footprint.lines() {
            self.touches.push(
                line,
                Touch {
                    time,
                    team: self.team,
                    site,
                    wait,
                    weight: self.weight as f32,
                    sectors,
                    kind: request.kind,
                },
            );
        }

        if footprint.has_gaps() {
            let lines = self.touches.len() - earlier_touches;
            self.issuing += CYCLES_OF_LINE * (lines - 1) as f64;
        }

        let extent = Extent {
            start: footprint.start(),
            end: footprint.end(),
        };
        let history = self.sites.at(site);
        history.all = Some(history.all.map_or(extent, |all| all.hull(extent)));
        let last = history.last.replace(extent);
        if last.is_none_or(|last| last.start / BURST != extent.start / BURST)
            || footprint.has_gaps()
        {
            let is_dense = |extent: Extent| {
                extent.len() <= footprint.addresses().len() as u64 * PREFETCH_REACH
            };
            let is_next = |last: Extent| {
                last.hull(extent).len() <= last.len() + extent.len() + PREFETCH_REACH
            };
            let counts = self.totals.sites.at(site);
            let weight = self.weight * self.team_weight;
            counts.moves += weight;
            if is_dense(extent) && last.is_some_and(is_next) {
                counts.streamed_moves += weight;
            }
        }
    }

    /// Adds the warp's extents to the team's. Each goes on growing as it did in the steady part,
    /// for `further` times as long.
    fn extend_extents(&mut self, further: f64) {
        for (site, history) in self.sites.iter() {
            let Some(mut extent) = history.all else {
                continue;
            };
            if let Some(before) = history.before_steady {
                let grown = |bytes: u64| (bytes as f64 * further) as u64;
                let block = self.spaces.allocation(extent);
                extent.start = extent
                    .start
                    .saturating_sub(grown(before.start - extent.start));
                extent.end = extent.end.saturating_add(grown(extent.end - before.end));
                extent.start = extent.start.max(block.start);
                extent.end = extent.end.min(block.end);
            }
            let of_team = self.study.extents.at(site);
            *of_team = Some(of_team.map_or(extent, |known| known.hull(extent)));
        }
    }

    /// Counts the atomic operations in the warp's tail that its steady part does not stand for.
    fn find_final_atomics(&mut self, warp: &SampledWarp, program: &mut CompiledProgram) {
        let stream = WarpStream::merge(&warp.tail, false, program);
        let mut addresses = &stream.addresses[..];
        for (index, issue) in stream.issues.iter().enumerate() {
            self.changed_share = changed_share(&stream.issues[index..], program);
            let block = program.block(issue.step);
            let lanes = issue.lanes.count_ones() as usize;
            let own;
            (own, addresses) = addresses.split_at(lanes * block.addresses);
            if block.site != Site::UNKNOWN {
                self.caller = block.site;
            }
            for step in &block.steps {
                if let Effect::Access(request) = step.effect
                    && let RequestKind::Atomic | RequestKind::CompareAndSwap = request.kind
                    && let site = self.site_of(request)
                    && !self.sites.at(site).is_steady
                {
                    let footprint =
                        Footprint::new(&own[request.address * lanes..][..lanes], request.size);
                    let space = self.spaces.of(footprint.start());
                    if let Space::Array | Space::Library | Space::Team = space {
                        let swap_share = self.swap_share(request);
                        self.study
                            .final_atomics
                            .add(&footprint, swap_share, space, site, 1.0);
                    }
                }
            }
        }
    }
}

/// The share of the lanes of the first of `issues` that do not go on as after an idle swap.
fn changed_share(issues: &[Issue], program: &mut CompiledProgram) -> f64 {
    match issues {
        [issue, next, ..] if program.block(next.step).follows_idle_swap => {
            f64::from((issue.lanes & !next.lanes).count_ones())
                / f64::from(issue.lanes.count_ones())
        }
        _ => 1.0,
    }
}

/// The index of the issue with which the steady part starts, and that part's share of the PTX
/// instructions. Vector code counts for more than scalar code, since the runtime's start is scalar.
fn steady_part(issues: &[Issue]) -> (usize, f64) {
    let length = |issue: &Issue| u64::from(issue.length);
    let effort =
        |issue: &Issue| length(issue) * (EFFORT_PER_ISSUE + u64::from(issue.lanes.count_ones()));
    let mut left = issues.iter().map(effort).sum::<u64>() / 2;
    let start = issues.iter().position(|issue| {
        let Some(rest) = left.checked_sub(effort(issue)) else {
            return true;
        };
        left = rest;
        false
    });
    let start = start.unwrap_or(0);
    let [steady, all] = [&issues[start..], issues].map(|part| part.iter().map(length).sum::<u64>());
    (start, steady.max(1) as f64 / all.max(1) as f64)
}
