//! The functions that the simulator supplies to kernels, in place of a GPU's driver.
//!
//! The [kernel ABI](crate::ptx::abi) says which names stand for which [`Builtin`]. A builtin runs
//! at once and has no frame, and leaves its result in the calling lane's [`LaneField::Result`].

use micsim_ptx::Type;
use micsim_sim_core::{DeviceAddr, DeviceFault, DeviceRange};

use super::{KernelResult, Scheduler};
use crate::hash::mix;
use crate::memory::Pool;
use crate::ptx::access::{AccessKind, BadAccess, MemoryAccess, locate};
use crate::ptx::arithmetic::extend;
use crate::ptx::code::{Builtin, LaneField};
use crate::ptx::printf;
use crate::ptx::sites::Site;
use crate::ptx::warp::WarpState;

const NANOSECOND: f64 = 1e-9;

impl Scheduler<'_, '_> {
    /// Runs `builtin` for the warp's running lane. Arguments that were not passed are zero.
    pub(super) fn builtin(
        &mut self,
        warp: usize,
        builtin: Builtin,
        arguments: [u64; 6],
    ) -> KernelResult {
        if let Some(history) = &mut self.history {
            // A builtin depends on or changes state that is not hashed, so no state may repeat.
            history.memory_changes = mix(history.memory_changes, self.work.instructions);
        }
        let uses_heap = matches!(builtin, Builtin::Malloc | Builtin::Free);
        if uses_heap {
            self.report_heap_call();
        }
        let [first, second, ..] = arguments;
        let result = match builtin {
            Builtin::Printf => self.printf(warp, first, second)?,
            Builtin::Malloc => {
                let block = self.launch.memory.alloc_in(Pool::Scratch, first)?;
                if let Some(start) = block {
                    self.report_allocation(DeviceRange::new(start, first));
                }
                block.unwrap_or(DeviceAddr::NULL).word()
            }
            Builtin::Free if self.layout.thread_is_warp() => {
                self.free(first)?;
                0
            }
            Builtin::Free => {
                self.pending_frees.push((warp, first));
                0
            }
            Builtin::Exit => return Err(DeviceFault::Exited(first as i32).into()),
            Builtin::ReverseOffload => {
                self.reverse_offload(arguments)?;
                0
            }
            Builtin::Clock => {
                self.read_clock(warp, self.launch.settings.tick);
                return Ok(());
            }
            Builtin::Timer => {
                self.read_clock(warp, NANOSECOND);
                return Ok(());
            }
        };
        self.warps[warp].lane().set(LaneField::Result, result);
        match (&mut self.recorder, builtin) {
            (Some(recorder), Builtin::Malloc) => {
                recorder.allocated(result, first, self.launch.memory)
            }
            (Some(recorder), Builtin::Free) => recorder.freed(first, self.launch.memory),
            _ => {}
        }
        // A card's heap is slow, and LLVM's runtime counts on the other lanes to reach their next
        // barrier meanwhile. They may even read a block that is being freed.
        if uses_heap && !self.layout.thread_is_warp() {
            self.preempt(warp);
        }
        Ok(())
    }

    /// Frees the blocks that lanes have passed to `free` during the round that has just ended.
    pub(super) fn finish_frees(&mut self) -> KernelResult {
        for (warp, addr) in std::mem::take(&mut self.pending_frees) {
            self.free(addr)
                .map_err(|cause| self.with_site(warp, cause.into()))?;
        }
        Ok(())
    }

    fn free(&mut self, addr: u64) -> Result<(), DeviceFault> {
        let memory = &mut *self.launch.memory;
        if addr == 0 {
            return Ok(());
        }
        if addr < memory.span().start.word() {
            return Err(DeviceFault::ForeignFree);
        }
        memory.free_in(Pool::Scratch, DeviceAddr::new(addr))?;
        Ok(())
    }

    /// Prints, and returns the number of bytes printed. Reads of the format and the arguments are
    /// checked, counted and observed like the lane's own.
    fn printf(&mut self, warp: usize, format: u64, arguments: u64) -> Result<u64, DeviceFault> {
        let memory = &mut *self.launch.memory;
        let lane = &*self.warps[warp].lane();
        let mut load = |addr, size| {
            let addr = memory.translate(addr);
            let access = MemoryAccess::single(addr, size, AccessKind::Read, Site::UNKNOWN);
            let Some(offset) = locate(memory, lane, &access) else {
                return Err(BadAccess(access).fault(memory));
            };
            self.accesses.record(MemoryAccess {
                lane: lane.get(LaneField::Lane) as u8,
                ..access
            });
            Ok(extend(Type::Bits(8 * size), memory.read(offset)))
        };
        let text = printf::format(&mut load, format, arguments)?;
        self.launch.services.print(&text);
        Ok(text.len() as u64)
    }

    /// Reads the clock, which shows all that the launch has done so far. Reading ends the turn, so
    /// that a thread that polls the clock holds up no other. `tick` is the seconds in one step.
    fn read_clock(&mut self, warp: usize, tick: f64) {
        for index in 0..self.warps.len() {
            if self.warps[index].state != WarpState::Done {
                self.count_issues(index, self.warps[index].active);
            }
        }
        let work = self.work_so_far();
        let ticks = self.launch.services.clock(&work).secs() / tick;
        self.warps[warp].lane().set(LaneField::Result, ticks as u64);
        self.preempt(warp);
    }

    /// Has the host run a region, if the arguments ask for that.
    fn reverse_offload(&mut self, arguments: [u64; 6]) -> Result<(), DeviceFault> {
        let launch = &mut self.launch;
        if let Some(call) = launch.program.abi.host_call(arguments) {
            if launch.memory.host_shifts().is_some() {
                let what = "a reverse offload under unified memory";
                return Err(DeviceFault::Unsupported(what.into()));
            }
            let items = call.items.map(u64::to_le_bytes);
            launch
                .services
                .call_host(call.function, items.as_flattened(), launch.memory)?;
        }
        Ok(())
    }
}
