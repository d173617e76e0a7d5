//! The order among the accesses of the running team: which earlier ones a thread is sure to follow.
//!
//! The team has one clock, which ticks whenever threads synchronise, and each access is stamped
//! with it. Each warp has a vector clock, its [`Knowledge`], which barriers pass from warp to warp.
//! The lanes of a warp share it, since they reach a barrier together.
//!
//! Teams have no barrier between them, but a thread can [observe](TeamOrder::observe) an atomic
//! write of another team. It is then taken to follow all that the simulator ran before that write.
//! That is more than the program can rely on, so it may hide a race, and never invents one.

use super::locks::{LockId, LockSet, Locks};
use super::records::Record;
use super::time::Time;
use crate::memory::WARPS;
use crate::ptx::access::MemoryAccess;
use crate::ptx::probe::Lock;
use crate::ptx::warp::{BARRIERS, LANES, lanes_in};

/// What the lanes of a warp are to the program.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Lanes {
    /// All lanes are one thread.
    #[default]
    One,
    /// The iterations of a `simd` loop, which run in lockstep.
    Simd,
    /// Each lane is a thread.
    Threads,
}

/// The accesses that are known to be over.
#[derive(Clone, Copy, Default)]
struct Knowledge {
    /// For each warp of the team, those up to this tick.
    ticks: [u32; WARPS],
    /// All up to this time, of any team.
    horizon: Time,
}

impl Knowledge {
    fn add(&mut self, other: &Self) {
        for (own, &other) in self.ticks.iter_mut().zip(&other.ticks) {
            *own = other.max(*own);
        }
        self.horizon = self.horizon.max(other.horizon);
    }
}

/// A `simd` loop runs in sweeps: each lane in turn stores, and then loads until its next store.
#[derive(Clone, Copy, Default)]
struct Sweeps {
    /// The last ticks before this sweep, and before the one that preceded it.
    before: [u32; 2],
    /// The lane that stored last, if any has since the lanes were synchronised.
    last_lane: Option<u8>,
}

/// A barrier of the runtime library that a warp is inside.
struct BarrierVisit {
    addr: u64,
    /// Whether the warp has been ordered after the others that came to the barrier.
    is_released: bool,
}

struct HeldLock {
    lane: u8,
    lock: LockId,
    since: u32,
}

#[derive(Default)]
struct WarpOrder {
    known: Knowledge,
    /// The tick at which the warp last arrived at a barrier.
    last_barrier: u32,
    lanes: Lanes,
    sweeps: Sweeps,
    /// The innermost is last: a task that a waiting thread runs may have barriers of its own.
    barriers: Vec<BarrierVisit>,
    held: Vec<HeldLock>,
    /// For each lane, its locks in `held`, without [`Lock::Atomic`].
    lock_sets: [LockSet; LANES],
    /// The lanes that hold [`Lock::Atomic`].
    in_atomic_section: u32,
}

/// A barrier instruction at which warps are gathering.
#[derive(Clone, Copy, Default)]
struct Gathering {
    known: Knowledge,
    /// The warps that wait, as a bit for each.
    waiting: u32,
}

/// The synchronisation of the running team.
pub(super) struct TeamOrder {
    now: Time,
    /// The warps that have done anything so far, and those below them.
    warps: Vec<WarpOrder>,
    barriers: [Gathering; BARRIERS],
}

impl Default for TeamOrder {
    fn default() -> Self {
        Self {
            now: Time { team: 0, tick: 1 },
            warps: Vec::new(),
            barriers: Default::default(),
        }
    }
}

impl TeamOrder {
    /// Forgets the last team, and begins the next.
    pub(super) fn start(&mut self, team: u32) {
        self.now = Time { team, tick: 1 };
        self.warps.clear();
        self.barriers = Default::default();
    }

    #[inline]
    pub(super) fn now(&self) -> Time {
        self.now
    }

    /// A clock that has run out stands still, and every barrier then orders all that follows it.
    #[inline]
    pub(super) fn tick(&mut self) {
        self.now.tick = self.now.tick.saturating_add(1);
    }

    #[inline]
    fn warp(&mut self, warp: usize) -> &mut WarpOrder {
        if warp >= self.warps.len() {
            self.warps.resize_with(warp + 1, WarpOrder::default);
        }
        &mut self.warps[warp]
    }

    /// Notes where a `simd` loop or one of its sweeps begins. This precedes all questions about
    /// `access`.
    #[inline]
    pub(super) fn begin_access(&mut self, warp: usize, access: &MemoryAccess, lanes: Lanes) {
        if std::mem::replace(&mut self.warp(warp).lanes, lanes) != lanes {
            self.synchronise_lanes(warp);
        }
        if lanes == Lanes::Simd && access.kind.writes() {
            let sweeps = &mut self.warps[warp].sweeps;
            let last_lane = sweeps
                .last_lane
                .replace(access.part(usize::from(access.count) - 1).lane);
            if last_lane.is_none_or(|last| access.lane <= last) {
                sweeps.before = [self.now.tick, sweeps.before[0]];
                self.tick();
            }
        }
    }

    /// Whether the access `earlier`, made by `lane`, is sure to come before `access` of `warp`.
    #[inline]
    pub(super) fn precedes(
        &self,
        earlier: &Record,
        lane: u8,
        warp: usize,
        access: &MemoryAccess,
    ) -> bool {
        let state = &self.warps[warp];
        let Time { team, tick } = earlier.time;
        if earlier.time <= state.known.horizon {
            return true;
        } else if team != self.now.team {
            return false;
        } else if tick <= state.known.ticks[usize::from(earlier.warp)] {
            return true;
        } else if usize::from(earlier.warp) != warp {
            return false;
        }
        match state.lanes {
            Lanes::One => true,
            Lanes::Threads => lane == access.lane,
            // Lockstep keeps the order of a `simd` loop's iterations, unless two lanes store at
            // once, or a lane stores to what a later iteration has accessed already.
            Lanes::Simd => {
                let [this_sweep, last_sweep] = state.sweeps.before.map(|before| tick > before);
                let stores_at_once = earlier.writes && this_sweep && lane != access.lane;
                let comes_too_late = last_sweep && lane > access.lane;
                !(access.kind.writes() && (stores_at_once || comes_too_late))
            }
        }
    }

    /// Whether `warp` has not synchronised since it made the access `earlier`.
    #[inline]
    pub(super) fn is_recent(&self, earlier: &Record, warp: usize) -> bool {
        usize::from(earlier.warp) == warp
            && earlier.time.team == self.now.team
            && earlier.time.tick > self.warps[warp].known.ticks[warp]
    }

    /// Orders all that the lanes of `warp` have done before all that they will do.
    pub(super) fn synchronise_lanes(&mut self, warp: usize) {
        let tick = self.now.tick;
        let state = self.warp(warp);
        state.known.ticks[warp] = tick;
        state.sweeps = Sweeps::default();
        self.tick();
    }

    /// What `warp` passes on at a barrier: all that it knows, and all that it has done.
    fn publish(&mut self, warp: usize) -> Knowledge {
        self.warp(warp).last_barrier = self.now.tick;
        self.synchronise_lanes(warp);
        self.warps[warp].known
    }

    /// `warp` has reached the barrier instruction of this `number`. Those inside a barrier of the
    /// runtime library do not count, since a late thread may meet there with others that have gone
    /// on to the next one.
    pub(super) fn arrive(&mut self, warp: usize, number: usize, waits: bool) {
        if self.warp(warp).barriers.is_empty() {
            let known = self.publish(warp);
            self.barriers[number].known.add(&known);
            self.barriers[number].waiting |= u32::from(waits) << warp;
        }
    }

    pub(super) fn release(&mut self, number: usize) {
        let gathering = std::mem::take(&mut self.barriers[number]);
        self.hand_out(&gathering);
    }

    fn hand_out(&mut self, gathering: &Gathering) {
        const { assert!(WARPS == LANES) };
        for warp in lanes_in(gathering.waiting) {
            self.warps[warp].known.add(&gathering.known);
        }
    }

    pub(super) fn enter_barrier(&mut self, warp: usize, addr: u64) {
        let is_released = false;
        self.warp(warp)
            .barriers
            .push(BarrierVisit { addr, is_released });
    }

    /// When the first thread leaves a barrier of the runtime library, all others are inside it.
    pub(super) fn leave_barrier(&mut self, warp: usize) {
        let visit = self.warp(warp).barriers.last();
        if let Some(&BarrierVisit {
            addr,
            is_released: false,
        }) = visit
        {
            let mut gathering = Gathering::default();
            for other in 0..self.warps.len() {
                let mut is_waiting = false;
                for visit in &mut self.warps[other].barriers {
                    is_waiting |=
                        visit.addr == addr && !std::mem::replace(&mut visit.is_released, true);
                }
                if is_waiting {
                    gathering.known.add(&self.publish(other));
                    gathering.waiting |= 1 << other;
                }
            }
            self.hand_out(&gathering);
        }
        self.warps[warp].barriers.pop();
    }

    /// Orders `warp` after all that its team has done so far.
    pub(super) fn follow_team(&mut self, warp: usize) {
        self.observe(warp, self.now, true);
        self.tick();
    }

    /// `warp` has seen what was published at `time`. If that was in its team's memory, it learns
    /// of other teams only what its own team knows.
    pub(super) fn observe(&mut self, warp: usize, time: Time, in_team_memory: bool) {
        let mut seen = Knowledge::default();
        if in_team_memory {
            seen.ticks.fill(time.tick);
            let horizons = self.warps.iter().map(|state| state.known.horizon);
            seen.horizon = horizons.max().unwrap_or_default();
        } else {
            seen.horizon = time;
        }
        self.warp(warp).known.add(&seen);
    }

    #[inline]
    pub(super) fn locks(&self, warp: usize, lane: u8) -> LockSet {
        self.warps[warp].lock_sets[usize::from(lane) % LANES]
    }

    /// Whether any lane of `warp` holds a lock.
    #[inline]
    pub(super) fn holds_locks(&self, warp: usize) -> bool {
        self.warps
            .get(warp)
            .is_some_and(|state| !state.held.is_empty())
    }

    #[inline]
    pub(super) fn is_in_atomic_section(&self, warp: usize, lane: u8) -> bool {
        self.warps[warp].in_atomic_section >> lane & 1 == 1
    }

    pub(super) fn lock(&mut self, warp: usize, lane: u8, lock: LockId, locks: &mut Locks) {
        self.observe(warp, locks.last_signal(lock), false);
        let since = self.now.tick;
        self.warps[warp].held.push(HeldLock { lane, lock, since });
        self.update_locks(warp, lane, locks);
    }

    /// A lock that was held across a barrier, or that another thread took, is a signal: those who
    /// wait for it are sure to get it only after this.
    pub(super) fn unlock(&mut self, warp: usize, lane: u8, lock: LockId, locks: &mut Locks) {
        let state = self.warp(warp);
        let own = state
            .held
            .iter()
            .rposition(|held| held.lock == lock && held.lane == lane);
        let own = own.map(|index| state.held.remove(index));
        let is_signal = own.is_none_or(|held| held.since <= state.last_barrier);
        locks.release(lock, self.now, is_signal);
        self.update_locks(warp, lane, locks);
    }

    fn update_locks(&mut self, warp: usize, lane: u8, locks: &mut Locks) {
        let state = &mut self.warps[warp];
        let held = state.held.iter().filter(|held| held.lane == lane);
        let (atomic, others): (Vec<LockId>, _) = held
            .map(|held| held.lock)
            .partition(|id| id.lock == Lock::Atomic);
        state.in_atomic_section &= !(1 << lane);
        state.in_atomic_section |= u32::from(!atomic.is_empty()) << lane;
        state.lock_sets[usize::from(lane)] = locks.set_of(others);
        self.tick();
    }
}
