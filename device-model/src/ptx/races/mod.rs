//! The race detector: the probe that finds threads of one launch that touch the same bytes, where
//! one writes and nothing orders them.
//!
//! Two accesses race unless a barrier lies between them, both are atomic, both are made under one
//! lock, or the later thread has seen an atomic or locked write that followed the earlier access.
//! Merely taking a lock after another thread, or updating the same counter, orders nothing: the
//! threads could have come the other way round. So the verdict does not depend on the order in
//! which the scheduler happens to run them.
//!
//! | Module | Its part | Whose state |
//! |---|---|---|
//! | [`roles`] | What each instruction's accesses mean, from the kernel's text | The image's |
//! | [`spaces`] | Which addresses are global, a team's or the runtime's | The image's |
//! | [`order`] | Which earlier accesses come before a thread's next one | The running team's |
//! | [`locks`] | The sets of locks under which accesses are made | All teams share it |
//! | [`records`] | Who made an access, where and when | All teams share it |
//! | [`shadow`] | The last accesses to each element of memory | One for the team, one that all share |
//! | [`judge`] | Compares an access with the last ones, and updates those | |
//! | [`conflicts`] | Collects the races, and puts them in the program's terms | All teams share it |

mod conflicts;
mod judge;
mod locks;
mod order;
mod records;
mod roles;
mod shadow;
mod spaces;
mod time;

use micsim_sim_core::{DeviceRange, Geometry, KernelRace};

use super::access::{AccessKind, MemoryAccess};
use super::code::LaneMode;
use super::probe::{
    AccessBatch, AccessScope, Arrival, Lock, Probe, RuntimeSync, Subscription, SyncPoint,
};
use super::program::Program;
use crate::memory::Memory;
use conflicts::Conflicts;
use judge::Judge;
use locks::{LockId, Locks};
use order::{Lanes, TeamOrder};
use records::{Record, Records};
use roles::{Roles, SiteKind, SiteRole};
use shadow::Shadow;
use spaces::{Space, Spaces};

/// Follows the launches of one image, one at a time.
pub(crate) struct RaceDetector {
    roles: Roles,
    spaces: Spaces,
    team: TeamState,
    shared: SharedState,
}

/// What is known of the running team. It ends with the team.
#[derive(Default)]
struct TeamState {
    order: TeamOrder,
    /// The shadow of the team's stacks and shared variables.
    shadow: Shadow,
}

/// What the teams of a launch share.
#[derive(Default)]
struct SharedState {
    /// The shadow of global memory.
    shadow: Shadow,
    records: Records,
    locks: Locks,
    conflicts: Conflicts,
}

impl RaceDetector {
    pub(super) fn new(program: &Program, memory: &Memory) -> Self {
        Self {
            roles: Roles::default(),
            spaces: Spaces::of(program, memory),
            team: TeamState::default(),
            shared: SharedState::default(),
        }
    }

    /// The races of the launch that has just ended. The detector is then ready for the next.
    pub(super) fn finish(&mut self, program: &Program, geometry: Geometry) -> Vec<KernelRace> {
        let conflicts = std::mem::take(&mut self.shared.conflicts);
        self.forget_accesses();
        self.team.order.start(0);
        self.shared.locks = Locks::default();
        conflicts.into_races(program, geometry)
    }

    fn forget_accesses(&mut self) {
        self.team.shadow.clear();
        self.shared.shadow.clear();
        self.shared.records.clear();
    }

    /// Drops the records that no shadow refers to, once there are enough to repay that.
    fn compact_records(&mut self) {
        let SharedState {
            shadow, records, ..
        } = &mut self.shared;
        let mut shadows = [shadow, &mut self.team.shadow];
        if records.is_worth_compacting(shadows[0].entry_count()) {
            records.compact(|visit| shadows.iter_mut().for_each(|shadow| shadow.visit(visit)));
            if records.is_full() {
                self.forget_accesses();
            }
        }
    }

    #[inline]
    fn take(&mut self, batch: &AccessBatch, access: &MemoryAccess) {
        let role = self.roles.of(batch.program, access.site);
        let space = self.spaces.at(access.addr);
        let is_atomic = role.kind != SiteKind::Plain;
        // The runtime's own locks still order the user's accesses.
        if role.kind == SiteKind::Runtime || (space.is_runtime() && !is_atomic) {
            return;
        }
        let lanes = match batch.mode {
            LaneMode::Independent => Lanes::Threads,
            LaneMode::Lockstep if !role.is_repeated_by_lanes => Lanes::Simd,
            _ if access.lane == 0 => Lanes::One,
            _ => return,
        };
        if access.is_across_lanes
            && (lanes == Lanes::One || is_atomic || self.team.order.holds_locks(batch.warp))
        {
            return self.take_each_lane(batch, access);
        }
        let order = &mut self.team.order;
        order.begin_access(batch.warp, access, lanes);
        let is_atomic = is_atomic || order.is_in_atomic_section(batch.warp, access.lane);
        if !(is_atomic && access.kind.writes()) {
            return self.check(batch.warp, access, role, space, is_atomic);
        }
        // Whoever sees an atomic write is ordered after exactly what came before that write.
        for single in access.parts() {
            self.check(batch.warp, &single, role, space, true);
            self.team.order.tick();
        }
    }

    #[inline(never)]
    fn take_each_lane(&mut self, batch: &AccessBatch, access: &MemoryAccess) {
        access.parts().for_each(|single| self.take(batch, &single));
    }

    #[inline]
    fn check(
        &mut self,
        warp: usize,
        access: &MemoryAccess,
        role: SiteRole,
        space: Space,
        is_atomic: bool,
    ) {
        // The write that follows says all that there is to say of an update.
        if access.kind == AccessKind::AtomicRead && !role.observes {
            return;
        }
        let (team, shared) = (&mut self.team, &mut self.shared);
        let record = Record {
            time: team.order.now(),
            site: access.site,
            locks: team.order.locks(warp, access.lane),
            warp: warp as u8,
            writes: access.kind.writes(),
            is_atomic,
            never_races: role.kind == SiteKind::Unreported || space.is_runtime(),
        };
        let entry = shared.records.entry(record, access.lane);
        let mut judge = Judge {
            access: *access,
            record,
            entry,
            observes: role.observes,
            in_team_memory: space.is_team(),
            base: self.spaces.base(),
            order: &mut team.order,
            records: &shared.records,
            locks: &shared.locks,
            conflicts: &mut shared.conflicts,
        };
        let shadow = if space.is_team() {
            &mut team.shadow
        } else {
            &mut shared.shadow
        };
        if access.is_across_lanes {
            shadow.update_each(judge.base, access, |index, history, offset| {
                judge.access.lane = access.lane + index as u8;
                judge.entry = entry.with_lane(judge.access.lane);
                judge.next_history(history, offset)
            });
        } else {
            shadow.update(judge.base, access, |history, offset| {
                judge.next_history(history, offset)
            });
        }
    }

    /// A lock in a team's memory is another lock in each team, though its address is the same.
    fn lock_id(&self, lock: Lock) -> LockId {
        let is_team_lock = matches!(lock, Lock::At(addr) if self.spaces.at(addr).is_team());
        let team = is_team_lock.then_some(self.team.order.now().team);
        LockId { lock, team }
    }
}

impl Probe for RaceDetector {
    fn subscription(&self) -> Subscription {
        Subscription {
            scope: AccessScope::All,
            silent_stores: true,
            program_order: false,
            synchronisation: true,
        }
    }

    fn accesses(&mut self, batch: &AccessBatch) {
        self.compact_records();
        for access in batch.accesses {
            self.take(batch, access);
        }
    }

    fn arrived(&mut self, arrival: Arrival) {
        let order = &mut self.team.order;
        match arrival.sync {
            SyncPoint::Warp => order.synchronise_lanes(arrival.warp),
            SyncPoint::Barrier { number, waits } => order.arrive(arrival.warp, number, waits),
        }
    }

    fn barrier_released(&mut self, _: u32, barrier: usize) {
        self.team.order.release(barrier);
    }

    fn runtime_synchronised(&mut self, warp: usize, lane: usize, sync: RuntimeSync) {
        let lane = lane as u8;
        match sync {
            RuntimeSync::EnteredBarrier(addr) => self.team.order.enter_barrier(warp, addr),
            RuntimeSync::LeftBarrier => self.team.order.leave_barrier(warp),
            RuntimeSync::TookOver => self.team.order.follow_team(warp),
            RuntimeSync::Locked(lock) => {
                let lock = self.lock_id(lock);
                self.team
                    .order
                    .lock(warp, lane, lock, &mut self.shared.locks);
            }
            RuntimeSync::Unlocked(lock) => {
                let lock = self.lock_id(lock);
                self.team
                    .order
                    .unlock(warp, lane, lock, &mut self.shared.locks);
            }
        }
    }

    fn allocated(&mut self, block: DeviceRange) {
        let start = block.start.word() - self.spaces.base();
        self.shared.shadow.forget(start..start + block.len);
    }

    fn team_finished(&mut self, team: u32) {
        self.team.shadow.clear();
        self.team.order.start(team + 1);
        self.shared.records.start_team();
    }
}
