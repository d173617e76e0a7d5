//! The probe that tells what a launch did with the values that it loaded.
//!
//! A value that was never written matters only if it is used, and only the checker knows which
//! bytes those are. So for each load this reports its [fate](fates): a branch, an address, or
//! stores. If each value goes to one store of the same thread, the probe also pairs their
//! addresses, and the checker can follow the undefined bytes to where they went.

mod fates;

use std::collections::BTreeMap;

use micsim_ptx::FunctionId;
use micsim_sim_core::{AddressPairs, DeviceAddr, DeviceRange, LoadUse, ValueFlow};

use crate::ptx::access::MemoryAccess;
use crate::ptx::probe::{AccessBatch, AccessScope, Probe, Subscription};
use crate::ptx::program::Program;
use crate::ptx::sites::Site;
use crate::ptx::warp::LANES;
use fates::{Fate, FateAnalysis};

/// The most pairs of addresses that a flow lists, if they are not all the same distance apart.
const MAX_PAIRS: usize = 1 << 12;

/// The lowest address of some accesses, and the end of the highest.
#[derive(Clone, Copy)]
struct Hull([u64; 2]);

impl Hull {
    const EMPTY: Self = Self([u64::MAX, 0]);

    #[inline]
    fn add(&mut self, access: &MemoryAccess) {
        let last = access.address_of(usize::from(access.count) - 1);
        self.0[0] = self.0[0].min(access.addr.min(last));
        self.0[1] = self.0[1].max(access.addr.max(last) + u64::from(access.size));
    }

    fn range(self) -> Option<DeviceRange> {
        let [start, end] = self.0;
        (start < end).then(|| DeviceRange::new(DeviceAddr::new(start), end - start))
    }
}

/// The loads of a thread whose values it has yet to store.
#[derive(Clone, Copy, Default)]
struct Unstored {
    addr: u64,
    stride: i64,
    count: u16,
}

/// The values that go from one load instruction to one store instruction, in the present launch.
struct FlowState {
    /// By thread.
    unstored: Vec<Unstored>,
    /// By warp: the last load that many lanes made together, while none of them has stored or loaded
    /// apart from the others. Its values are counted in `pending`, but are not in `unstored`.
    together: Vec<Option<MemoryAccess>>,
    /// How many values are in `unstored`.
    pending: u64,
    /// False once a load has had no store, or a store no load.
    is_paired: bool,
    /// The sizes of the load and of the store.
    sizes: [u8; 2],
    /// The distance from the first load to its store, and whether all have had that distance.
    distance: Option<(u64, bool)>,
    /// One more than [`MAX_PAIRS`] if there were too many.
    pairs: Vec<[u64; 2]>,
    stored: Hull,
}

impl FlowState {
    const UNUSED: Self = Self {
        unstored: Vec::new(),
        together: Vec::new(),
        pending: 0,
        is_paired: true,
        sizes: [0; 2],
        distance: None,
        pairs: Vec::new(),
        stored: Hull::EMPTY,
    };

    /// Takes in a load or a store of `warp`.
    #[inline]
    fn take(&mut self, warp: usize, access: &MemoryAccess) {
        let earlier = self.together.get_mut(warp).and_then(Option::take);
        let first_thread = warp * LANES + usize::from(access.lane);
        let has_same_lanes = |load: &MemoryAccess| {
            access.is_across_lanes && (load.lane, load.count) == (access.lane, access.count)
        };
        match earlier {
            // The lanes pair up as the trips of one lane would.
            Some(load) if has_same_lanes(&load) && access.kind.writes() => {
                self.pending -= u64::from(load.count);
                self.load(first_thread, &load);
                return self.store(first_thread, access);
            }
            Some(load) if !has_same_lanes(&load) => {
                self.pending -= u64::from(load.count);
                load.parts()
                    .for_each(|single| self.take_of_one_lane(warp, &single));
            }
            _ => {}
        }
        if !access.is_across_lanes {
            self.take_of_one_lane(warp, access);
        } else if access.kind.writes() {
            access
                .parts()
                .for_each(|single| self.take_of_one_lane(warp, &single));
        } else {
            self.together
                .resize(self.together.len().max(warp + 1), None);
            self.together[warp] = Some(*access);
            self.pending += u64::from(access.count);
        }
    }

    #[inline]
    fn take_of_one_lane(&mut self, warp: usize, access: &MemoryAccess) {
        let thread = warp * LANES + usize::from(access.lane);
        match access.kind.writes() {
            true => self.store(thread, access),
            false => self.load(thread, access),
        }
    }

    #[inline]
    fn load(&mut self, thread: usize, access: &MemoryAccess) {
        if thread >= self.unstored.len() {
            self.unstored.resize(thread + 1, Unstored::default());
        }
        let MemoryAccess {
            addr,
            stride,
            count,
            size,
            ..
        } = *access;
        self.unstored[thread] = Unstored {
            addr,
            stride,
            count,
        };
        self.pending += u64::from(count);
        self.sizes[0] = size;
    }

    #[inline]
    fn store(&mut self, thread: usize, access: &MemoryAccess) {
        let Some(loads) = self
            .unstored
            .get_mut(thread)
            .filter(|loads| loads.count >= access.count)
        else {
            self.is_paired = false;
            return;
        };
        let distance = access.addr.wrapping_sub(loads.addr);
        let (first, is_constant) = self.distance.get_or_insert((distance, true));
        *is_constant &= *first == distance && (access.count == 1 || access.stride == loads.stride);
        let listed = usize::from(access.count).min(MAX_PAIRS + 1 - self.pairs.len());
        for index in 0..listed {
            let loaded = loads.addr.wrapping_add_signed(loads.stride * index as i64);
            self.pairs.push([loaded, access.address_of(index)]);
        }
        loads.addr = loads
            .addr
            .wrapping_add_signed(loads.stride * i64::from(access.count));
        loads.count -= access.count;
        self.pending -= u64::from(access.count);
        self.sizes[1] = access.size;
        self.stored.add(access);
    }

    /// Which load went to which store, if that is known of all.
    fn into_pairs(self) -> Option<AddressPairs> {
        let stored = self
            .stored
            .range()
            .filter(|_| self.is_paired && self.pending == 0)?;
        match self.distance? {
            (distance, true) if self.sizes[0] == self.sizes[1] => {
                Some(AddressPairs::Shifted { distance, stored })
            }
            _ => (self.pairs.len() <= MAX_PAIRS).then_some(AddressPairs::Listed(self.pairs)),
        }
    }
}

/// What is known of one instruction that accesses memory.
#[derive(Clone, Default)]
struct InstructionFlows {
    /// Present for a load.
    fate: Option<Fate>,
    /// The flows that start at a load, in the order of its fate's stores, or that end at a store.
    flows: Vec<usize>,
}

#[derive(Clone)]
struct SiteState {
    instruction: InstructionFlows,
    loaded: Hull,
}

/// Follows the launches of one image, one at a time.
#[derive(Default)]
pub(crate) struct FlowTracker {
    functions: BTreeMap<FunctionId, Vec<InstructionFlows>>,
    sites: Vec<Option<SiteState>>,
    flows: Vec<FlowState>,
}

impl Probe for FlowTracker {
    fn subscription(&self) -> Subscription {
        Subscription {
            scope: AccessScope::HostData,
            ..Subscription::default()
        }
    }

    fn accesses(&mut self, batch: &AccessBatch) {
        for access in batch.to_host_data() {
            let index = access.site.index();
            let site = match self.sites.get_mut(index) {
                Some(Some(site)) => site,
                _ => {
                    let site = self.new_site(batch.program, access.site);
                    self.sites[index].insert(site)
                }
            };
            if !access.kind.writes() {
                site.loaded.add(access);
            }
            for &flow in &site.instruction.flows {
                self.flows[flow].take(batch.warp, access);
            }
        }
    }
}

impl FlowTracker {
    #[cold]
    fn new_site(&mut self, program: &Program, site: Site) -> SiteState {
        if site.index() >= self.sites.len() {
            self.sites.resize(site.index() + 1, None);
        }
        let instruction = program
            .sites()
            .instruction(site)
            .and_then(|(function, index)| {
                let analyse = || flows_in(program, function, &mut self.flows);
                self.functions
                    .entry(function)
                    .or_insert_with(analyse)
                    .get(index)
                    .cloned()
            });
        SiteState {
            instruction: instruction.unwrap_or_default(),
            loaded: Hull::EMPTY,
        }
    }

    /// What the launch did with its loads. The tracker is then ready for the next.
    pub(in crate::ptx) fn finish(&mut self, program: &Program) -> Vec<LoadUse> {
        let mut loads = Vec::new();
        for (index, site) in self.sites.iter_mut().enumerate() {
            let Some(site) = site else { continue };
            let hull = std::mem::replace(&mut site.loaded, Hull::EMPTY).range();
            let (Some(hull), Some(fate)) = (hull, &site.instruction.fate) else {
                continue;
            };
            let describe = |(&flow, &is_computed): (&usize, &bool)| {
                let state = std::mem::replace(&mut self.flows[flow], FlowState::UNUSED);
                let sizes = state.sizes;
                Some(ValueFlow {
                    is_computed,
                    sizes,
                    pairs: state.into_pairs()?,
                })
            };
            let stores = fate.stores.as_ref();
            loads.push(LoadUse {
                place: program.place(Site::at_index(index)),
                hull,
                usage: fate.usage,
                flows: stores.and_then(|stores| {
                    site.instruction
                        .flows
                        .iter()
                        .zip(stores.values())
                        .map(describe)
                        .collect()
                }),
            });
        }
        self.flows.fill_with(|| FlowState::UNUSED);
        loads
    }
}

/// Analyses `function`, and adds a state to `flows` for each pair of a load and a store that it feeds.
fn flows_in(
    program: &Program,
    function: FunctionId,
    flows: &mut Vec<FlowState>,
) -> Vec<InstructionFlows> {
    let Ok(body) = program.image.body(function) else {
        return Vec::new();
    };
    let analysis = FateAnalysis::new(&body, program.abi);
    let mut instructions = vec![InstructionFlows::default(); body.instructions.len()];
    for load in 0..instructions.len() {
        let fate = analysis.fate_of(load);
        for &store in fate
            .iter()
            .flat_map(|fate| &fate.stores)
            .flat_map(BTreeMap::keys)
        {
            instructions[load].flows.push(flows.len());
            instructions[store].flows.push(flows.len());
            flows.push(FlowState::UNUSED);
        }
        instructions[load].fate = fate;
    }
    instructions
}
