//! Tells the probe of the calls with which the device's runtime library synchronises threads.
//!
//! The [kernel ABI](crate::ptx::abi::SyncRoutine) names those functions. While a probe observes
//! accesses, compiled library code leaves its calls and returns to the scheduler, so both engines
//! pass through here. Only a call from compiled user code goes unseen, which is why locks are
//! reported when their functions return.

use micsim_ptx::FunctionId;

use super::Scheduler;
use crate::ptx::abi::SyncRoutine;
use crate::ptx::code::{LaneField, PARAMETERS};
use crate::ptx::probe::{Lock, RuntimeSync};

impl Scheduler<'_, '_> {
    /// The running lane is about to call `callee`, whose frame starts at the index `frame`.
    #[inline]
    pub(super) fn report_call(&mut self, warp: usize, callee: FunctionId, frame: usize) {
        if !self.launch.subscription.synchronisation {
            return;
        }
        if self.launch.program.sync_routines[callee] == Some(SyncRoutine::Barrier) {
            let barrier = self.frames[frame + PARAMETERS as usize];
            self.report_runtime_sync(warp, RuntimeSync::EnteredBarrier(barrier));
        } else if self.running_routine(warp) == Some(SyncRoutine::Handover) {
            self.report_runtime_sync(warp, RuntimeSync::TookOver);
        }
    }

    /// The running lane is about to return from its top frame.
    #[inline]
    pub(super) fn report_return(&mut self, warp: usize) {
        if !self.launch.subscription.synchronisation {
            return;
        }
        let Some(routine) = self.running_routine(warp) else {
            return;
        };
        let lane = self.warps[warp].lane();
        let argument = Lock::At(self.frames[lane.frame + PARAMETERS as usize]);
        let sync = match routine {
            SyncRoutine::Barrier => RuntimeSync::LeftBarrier,
            SyncRoutine::Lock(lock) => RuntimeSync::Locked(lock.unwrap_or(argument)),
            SyncRoutine::TryLock if lane.get(LaneField::Result) as u32 == 0 => return,
            SyncRoutine::TryLock => RuntimeSync::Locked(argument),
            SyncRoutine::Unlock(lock) => RuntimeSync::Unlocked(lock.unwrap_or(argument)),
            SyncRoutine::Handover => RuntimeSync::TookOver,
        };
        self.report_runtime_sync(warp, sync);
    }

    fn running_routine(&self, warp: usize) -> Option<SyncRoutine> {
        let variant = self.position(warp, self.warps[warp].running()).variant;
        self.launch.program.sync_routine(variant)
    }

    fn report_runtime_sync(&mut self, warp: usize, sync: RuntimeSync) {
        if let Some(probe) = self.launch.services.probe() {
            probe.runtime_synchronised(warp, self.warps[warp].running(), sync);
        }
    }
}
