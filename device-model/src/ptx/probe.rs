//! Probes: observers of what a running kernel does.
//!
//! A [`Probe`] hears of a launch's memory accesses, atomic operations and barriers, and cannot
//! change them. The checker's [footprint tracker](super::footprint) is a probe, and so are its
//! [race detector](super::races) and the [profiler](super::profiler)'s sampler. Both engines append
//! accesses to a buffer, which the scheduler hands to the probe whenever an engine returns to it,
//! and the scheduler itself reports synchronisation. So a probe is called for each batch of
//! accesses and not for each access, and compiled code never calls a probe.
//!
//! A probe can also *follow* some warps, to hear of their whole [paths](super::path). Such a warp
//! runs on the interpreter meanwhile, so that compiled code needs no instrumentation for it.

use std::any::Any;

use micsim_sim_core::{DeviceAddr, DeviceRange};

pub(crate) use super::abi::Lock;
use super::access::MemoryAccess;
use super::code::LaneMode;
use super::path::PathPiece;
use super::program::Program;
use super::sites::Site;
use crate::memory::Memory;

/// An observer of one launch. A pair of probes is a probe, so several can be attached together.
///
/// A probe says in its [`Subscription`] what it needs, and the JIT compiles in only that. Without a
/// probe, compiled code has no instrumentation at all. A probe must ignore what it did not ask
/// for, since another probe beside it may have.
///
/// Calls come in the order of execution. An access that faults is not reported, nor is one to a
/// lane's local memory, which no other lane can reach.
pub(crate) trait Probe {
    /// What the probe needs. It is asked once, before the launch. If the answer differs from that
    /// for the image's last launch, the image's functions are compiled anew.
    fn subscription(&self) -> Subscription;

    /// A batch of loads, stores and atomic operations of one warp.
    ///
    /// The engines may form batches differently. Unless the subscription asks for
    /// [`program_order`](Subscription::program_order), only one order is kept within a batch: that
    /// of each byte's writes with the other accesses to that byte.
    fn accesses(&mut self, _batch: &AccessBatch) {}

    /// Lanes of one warp have reached a [`SyncPoint`]. Called only if
    /// [`Subscription::synchronisation`] is set.
    fn arrived(&mut self, _arrival: Arrival) {}

    /// A barrier is full and releases its warps. Only if [`Subscription::synchronisation`] is set.
    fn barrier_released(&mut self, _team: u32, _barrier: usize) {}

    /// A lane has passed a point at which the device's runtime library synchronises threads. Only
    /// if [`Subscription::synchronisation`] is set.
    fn runtime_synchronised(&mut self, _warp: usize, _lane: usize, _sync: RuntimeSync) {}

    /// A team has finished. Teams run one after another, and a fault cuts the last one short
    /// without this call.
    fn team_finished(&mut self, _team: u32) {}

    /// What a team has counted. This comes just before [`team_finished`](Self::team_finished).
    fn team_counted(&mut self, _team: u32, _counts: &TeamCounts) {}

    /// A lane has called the device's `malloc` or `free`.
    fn heap_called(&mut self) {}

    /// The device's `malloc` has returned `block`, whose addresses may have been in use before.
    fn allocated(&mut self, _block: DeviceRange) {}

    /// Whether the probe may want to follow any of the `warps` of a team that is about to start.
    fn follows_team(&mut self, _team: u32, _warps: usize) -> bool {
        false
    }

    /// What [`follows_team`](Self::follows_team) would say of a later team, if no team before that is
    /// followed and the one just before has so many issues. Without those, the answer is whether the
    /// team is sure to be followed. Teams that are not, or that have a [deputy](Self::deputy), may run on other
    /// threads. Of those a probe without a subscription hears only the counts, the calls of the heap and the ends.
    fn would_follow_team(&self, _team: u32, _issues_before: Option<u64>) -> bool {
        false
    }

    /// A probe that follows, on another thread, just those teams of a batch that this one is sure to follow. The
    /// batch starts with the team `first`, and `is_next` says whether all earlier teams have been counted.
    fn deputy(&self, _first: u32, _is_next: bool) -> Option<Box<dyn Deputy>> {
        None
    }

    /// Takes over what a deputy has heard of a team, just before that is [counted](Self::team_counted) here.
    fn hear_from(&mut self, _deputy: &mut dyn Deputy, _team: u32) {}

    /// Whether the probe follows the next turn of a warp that has had `issues` so far. Called only
    /// in a team for which [`follows_team`](Self::follows_team) was true of some probe.
    fn follows_turn(&mut self, _warp: usize, _issues: u64) -> bool {
        false
    }

    /// A lane has run from one stop to the next, in a turn that is followed.
    fn path(&mut self, _piece: PathPiece) {}
}

/// See [`Probe::deputy`].
pub(crate) trait Deputy: Probe + Any + Send {}

/// The counts of a team that has finished.
pub(crate) struct TeamCounts<'a> {
    pub(crate) warp_issues: &'a [u64],
    /// The instructions of the launch so far, summed over the lanes.
    pub(crate) instructions: u64,
    /// The memory traffic of the launch so far.
    pub(crate) bytes: u64,
}

impl TeamCounts<'_> {
    pub(crate) fn issues(&self) -> u64 {
        self.warp_issues.iter().sum()
    }
}

/// What a probe asks to hear. The default is nothing but the ends of teams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Subscription {
    /// Which accesses are reported. Compiled code logs each in a few instructions.
    pub(crate) scope: AccessScope,
    /// Whether each store says if it [is silent](MemoryAccess::is_silent). Compiled code must then
    /// load before it stores.
    pub(crate) silent_stores: bool,
    /// Whether each access is reported alone, in the order of the program. Compiled code can then
    /// not check and report a loop's accesses as strided ranges, which slows dense loops.
    pub(crate) program_order: bool,
    /// Whether barriers, the runtime's locks and the synchronisation of lanes are reported.
    pub(crate) synchronisation: bool,
}

impl Subscription {
    /// All that either subscription asks for.
    fn union(self, other: Self) -> Self {
        Self {
            scope: self.scope.max(other.scope),
            silent_stores: self.silent_stores || other.silent_stores,
            program_order: self.program_order || other.program_order,
            synchronisation: self.synchronisation || other.synchronisation,
        }
    }
}

/// The memory in which accesses are reported. Each scope includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AccessScope {
    #[default]
    Nothing,
    /// The span of what the host knows: its allocations, and the image's declared variables.
    HostData,
    /// Also shared memory, stacks, the libraries' variables and the device's `malloc`.
    All,
}

impl AccessScope {
    /// The addresses in this scope. They always reach to the end of `memory`.
    pub(super) fn addresses(self, memory: &Memory) -> Option<DeviceRange> {
        match self {
            Self::Nothing => None,
            Self::HostData => Some(memory.host_span()),
            Self::All => Some(memory.span()),
        }
    }
}

/// The accesses that one warp has made since an engine was last started on it.
pub(crate) struct AccessBatch<'a> {
    #[cfg_attr(not(test), expect(dead_code, reason = "only tests read it"))]
    pub(crate) team: u32,
    /// The warp's number in its team.
    pub(crate) warp: usize,
    /// How the warp's lanes ran.
    pub(super) mode: LaneMode,
    pub(crate) accesses: &'a [MemoryAccess],
    /// The program, which knows the accesses' sites.
    pub(super) program: &'a Program,
    /// The memory after the last of the accesses.
    pub(crate) memory: &'a Memory,
}

impl AccessBatch<'_> {
    /// The accesses to what the host knows. Large blocks of the device's `malloc` lie in the same
    /// span, and are left out.
    pub(super) fn to_host_data(&self) -> impl Iterator<Item = &MemoryAccess> {
        let span = self.memory.host_span();
        let has_scratch = self.memory.has_spilled_scratch();
        self.accesses.iter().filter(move |access| {
            let addr = DeviceAddr::new(access.addr);
            access.starts_in(span) && !(has_scratch && self.memory.is_spilled_scratch(addr))
        })
    }
}

/// What a call of the device's runtime library does to the order of threads. The
/// [kernel ABI](super::abi::SyncRoutine) says which functions do which.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RuntimeSync {
    /// The thread has entered the barrier at this address.
    EnteredBarrier(u64),
    /// The thread has left the barrier that it entered last.
    LeftBarrier,
    Locked(Lock),
    Unlocked(Lock),
    /// The thread may have taken over work or data from any other of its team, as a task does.
    TookOver,
}

/// The arrival of a warp's lanes at a point of synchronisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Arrival {
    pub(crate) team: u32,
    pub(crate) warp: usize,
    /// The lanes that arrived, as a bit for each.
    pub(crate) lanes: u32,
    pub(crate) sync: SyncPoint,
    /// The user's line. For library code, the line of the call that led there.
    pub(crate) site: Site,
}

/// A place where lanes or warps wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SyncPoint {
    /// One of the team's barriers. After `bar.arrive` the warp goes on, and `waits` is false.
    Barrier { number: usize, waits: bool },
    /// A shuffle, a vote, or another point at which the lanes of a warp reconverge.
    Warp,
}

/// Calls a method of each probe of a pair that is present.
macro_rules! tell_both {
    ($pair:ident.$method:ident($($argument:expr),*)) => {
        [
            $pair.0.as_mut().map(|probe| probe.$method($($argument),*)),
            $pair.1.as_mut().map(|probe| probe.$method($($argument),*)),
        ]
    };
}

impl<A: Probe, B: Probe> Probe for (Option<&mut A>, Option<&mut B>) {
    fn subscription(&self) -> Subscription {
        let first = self.0.as_ref().map(|probe| probe.subscription());
        let second = self.1.as_ref().map(|probe| probe.subscription());
        first.unwrap_or_default().union(second.unwrap_or_default())
    }

    fn accesses(&mut self, batch: &AccessBatch) {
        tell_both!(self.accesses(batch));
    }

    fn arrived(&mut self, arrival: Arrival) {
        tell_both!(self.arrived(arrival));
    }

    fn barrier_released(&mut self, team: u32, barrier: usize) {
        tell_both!(self.barrier_released(team, barrier));
    }

    fn runtime_synchronised(&mut self, warp: usize, lane: usize, sync: RuntimeSync) {
        tell_both!(self.runtime_synchronised(warp, lane, sync));
    }

    fn allocated(&mut self, block: DeviceRange) {
        tell_both!(self.allocated(block));
    }

    fn team_finished(&mut self, team: u32) {
        tell_both!(self.team_finished(team));
    }

    fn team_counted(&mut self, team: u32, counts: &TeamCounts) {
        tell_both!(self.team_counted(team, counts));
    }

    fn heap_called(&mut self) {
        tell_both!(self.heap_called());
    }

    fn follows_team(&mut self, team: u32, warps: usize) -> bool {
        tell_both!(self.follows_team(team, warps)).contains(&Some(true))
    }

    fn would_follow_team(&self, team: u32, issues_before: Option<u64>) -> bool {
        self.0
            .as_ref()
            .is_some_and(|probe| probe.would_follow_team(team, issues_before))
            || self
                .1
                .as_ref()
                .is_some_and(|probe| probe.would_follow_team(team, issues_before))
    }

    fn deputy(&self, first: u32, is_next: bool) -> Option<Box<dyn Deputy>> {
        match self {
            (Some(only), None) => only.deputy(first, is_next),
            (None, Some(only)) => only.deputy(first, is_next),
            _ => None,
        }
    }

    fn hear_from(&mut self, deputy: &mut dyn Deputy, team: u32) {
        tell_both!(self.hear_from(deputy, team));
    }

    fn follows_turn(&mut self, warp: usize, issues: u64) -> bool {
        tell_both!(self.follows_turn(warp, issues)).contains(&Some(true))
    }

    fn path(&mut self, piece: PathPiece) {
        tell_both!(self.path(piece));
    }
}
