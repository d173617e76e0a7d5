//! Enters a function's machine code for a group of lanes, and takes over what the code has left.

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use super::context::{Context, MARKS_OF_LINES, Status, WarpContext, conform};
use super::{CompiledFunction, Entry, MachineCode, WaitingLanes};
use crate::memory::LocalExtent;
use crate::ptx::access::BadAccess;
use crate::ptx::code::PackedCounts;
use crate::ptx::simt::calls::{Activation, Group, Limits, Progress};
use crate::ptx::simt::code::{Rank, SimtCode};
use crate::ptx::simt::counting::{Counts, LaneInstructions};
use crate::ptx::simt::observations::{Form, FormList, Observations, describe, describe_also};
use crate::ptx::simt::warp_memory::WarpMemory;
use crate::ptx::warp::{BarrierArrival, LANES, Lane};

/// The most steps of a block that is interpreted if other lanes wait at the next.
const SHORT_BLOCK: usize = 8;

impl Activation {
    /// Readies the registers of `group` for compiled code that starts its blocks with `forms`, if that can
    /// be done.
    #[inline]
    fn conform(&mut self, forms: &Arc<[FormList]>, group: Group) -> bool {
        if self.undescribed == Some(group) && Arc::ptr_eq(&self.compiled_forms, forms) {
            self.undescribed = None;
            return true;
        }
        self.describe_registers();
        let (forms, lanes) = (&forms[group.rank as usize], group.lanes);
        let sets = [lanes, self.lanes & !lanes];
        let first_lane_only = &self.code.blocks[group.rank as usize].first_lane_only;
        for &(slot, form) in forms
            .iter()
            .filter(|(slot, _)| first_lane_only[*slot as usize])
        {
            if let Form::Affine(stride) = form {
                let ty = self.code.types[slot as usize];
                self.registers[slot as usize].continue_lowest(ty, sets, stride);
            }
        }
        if !conform(&mut self.registers, &self.code.types, forms, sets) {
            return false;
        }
        // Compiled code may change any formula, so lanes that stay behind must have words.
        for &Group { rank, lanes } in &self.ready.0 {
            let block = &self.code.blocks[rank as usize];
            let is_needed = |&slot: &usize| lanes & 1 == 1 || !block.first_lane_only[slot];
            for slot in block.live_at_start.ones().filter(is_needed) {
                self.registers[slot].expand(lanes);
            }
        }
        for &Group { rank, lanes } in &self.stopped.0 {
            for slot in self.code.blocks[rank as usize].live_at_end.ones() {
                self.registers[slot].expand(lanes);
            }
        }
        true
    }
}

impl CompiledFunction {
    /// Runs compiled code from the start of the block of `group`, which becomes the lanes that ran
    /// last. Lanes that were left waiting on the way become ready.
    #[inline]
    pub(in crate::ptx::simt) fn run(
        &mut self,
        call: &mut Activation,
        observations: &mut Observations,
        memory: &mut WarpMemory,
        (counts, instructions, arrival): (&mut Counts, &mut LaneInstructions, &mut BarrierArrival),
        (group, limits): (&mut Group, Limits),
    ) -> Result<Progress, Box<BadAccess>> {
        let may_enter = |compiled: &&MachineCode| match compiled.blocks[group.rank as usize].entry {
            Entry::Closed => false,
            Entry::WholeWarp => group.lanes & limits.synchronising == u32::MAX,
            Entry::Only(usual) => group.lanes == usual,
            Entry::Open => true,
        };
        let Some(compiled) = self.latest.as_ref().filter(may_enter) else {
            return Ok(Progress::None);
        };
        if (compiled.blocks.get(limits.rank as usize)).is_some_and(|limit| !limit.is_limit) {
            let seen = &mut observations.blocks[limits.rank as usize];
            observations.has_news |= !std::mem::replace(&mut seen.is_limit, true);
            return Ok(Progress::None);
        }
        // The waiting lanes would have to give up their formulas, which takes longer than interpreting the block.
        let block = &call.code.blocks[group.rank as usize];
        if limits.rank == group.rank + 1 && block.steps.len() <= SHORT_BLOCK {
            return Ok(Progress::None);
        }
        if !call.conform(&compiled.forms, *group) {
            return Ok(Progress::Declined);
        }
        let warp = WarpContext::new(call, instructions, memory.lanes, counts, (*group, limits));
        let results = (&mut self.waiting, arrival);
        let mut context = compiled.context(warp, &call.code, observations, memory, results);
        let status = compiled.enter(&mut context);
        context.warp.add_counts_to(counts);
        let (warp, next_rank) = (context.warp, context.next_rank);
        context.finish()?;
        *group = warp.group();
        Ok(compiled.take_over(call, (*group, next_rank), status, &self.waiting))
    }
}

impl WarpContext {
    /// For a `group` of `call` whose registers conform, after its run has made `counts`.
    #[inline]
    pub(super) fn new(
        call: &mut Activation,
        instructions: &mut LaneInstructions,
        lane_states: &[Lane; LANES],
        counts: &Counts,
        (group, limits): (Group, Limits),
    ) -> Self {
        Self {
            instructions,
            lane_states: lane_states.as_ptr(),
            registers: call.registers.as_mut_ptr(),
            counts: PackedCounts::default(),
            issues: counts.issues,
            synchronised: 0,
            rank: group.rank,
            lanes: group.lanes,
            bystanders: call.lanes & !group.lanes,
            max_rank: limits.rank,
            synchronising: limits.synchronising,
            max_issues: limits.issues,
            call_lanes: call.lanes,
        }
    }

    #[inline]
    pub(super) fn group(&self) -> Group {
        Group {
            rank: self.rank,
            lanes: self.lanes,
        }
    }

    /// Brings up to date the `counts` with which this was made.
    #[inline]
    pub(super) fn add_counts_to(&self, counts: &mut Counts) {
        counts.add_times(self.counts, 1);
        counts.issues = self.issues;
        counts.synchronised += self.synchronised;
    }
}

impl Context<'_, '_> {
    /// Tells the memory what compiled code has noted for it, and returns the fault if there was one.
    #[inline]
    pub(super) fn finish(self) -> Result<(), Box<BadAccess>> {
        let memory = &mut *self.memory.memory;
        memory.note_local_stores(self.local_stores);
        for (total, bytes) in memory.traffic().bytes.iter_mut().zip(self.missed) {
            *total += bytes;
        }
        self.fault.map_or(Ok(()), Err)
    }
}

impl MachineCode {
    /// A context for this code. It serves until the modelled cache is next emptied.
    #[inline]
    pub(super) fn context<'a, 'm>(
        &'a self,
        warp: WarpContext,
        code: &'a SimtCode,
        observations: &'a mut Observations,
        warp_memory: &'a mut WarpMemory<'m>,
        (waiting, arrival): (&'a mut WaitingLanes, &'a mut BarrierArrival),
    ) -> Context<'a, 'm> {
        let memory = &mut *warp_memory.memory;
        Context {
            warp,
            waiting: &mut waiting.0,
            minus_base: memory.span().start.word().wrapping_neg(),
            region: memory.own_start(),
            shared: memory.shared_start(),
            table: memory.table_start(),
            epoch: memory.traffic().epoch.into(),
            epochs: [memory.traffic().epoch; 16],
            marks_of_lines: &MARKS_OF_LINES,
            missed: [0; 2],
            private: &raw mut *warp_memory.private,
            local_stores: LocalExtent::default(),
            checked_addresses: MaybeUninit::uninit(),
            checked_pointers: Default::default(),
            next_rank: 0,
            arrival,
            callback: MaybeUninit::uninit(),
            arguments: [0; 3],
            code,
            segments: &self.segments,
            observations,
            memory: warp_memory,
            fault: None,
        }
    }

    /// Runs the warp of a `context` that [this code has made](Self::context).
    #[expect(unsafe_code)]
    #[inline]
    pub(super) fn enter(&self, context: &mut Context) -> Status {
        type Function = unsafe extern "C" fn(*mut Context) -> Status;
        // SAFETY: the code was compiled with this signature, for this function's registers, and lives
        // as long as the compiler. The warp's registers and counts are not used while the context is. The code
        // reaches memory only at offsets that the line table passes.
        unsafe { std::mem::transmute::<NonNull<u8>, Function>(self.address)(context) }
    }

    /// Takes over a `group` that the code has left with `status`. One that has paused becomes ready at the block
    /// `next_rank`. Of any other the forms are written down, and the `waiting` lanes become ready.
    #[inline]
    pub(super) fn take_over(
        &self,
        call: &mut Activation,
        (group, next_rank): (Group, Rank),
        status: Status,
        waiting: &WaitingLanes,
    ) -> Progress {
        let rank = group.rank as usize;
        let (forms, progress) = match status {
            Status::Paused => return self.pause(call, group, next_rank, Progress::ToPause),
            Status::Arrived => return self.pause(call, group, next_rank, Progress::ToBarrier),
            Status::AtStart => (&self.forms[rank][..], Progress::ToStart),
            Status::AtEnd => (&self.blocks[rank].at_end[..], Progress::ToEnd),
            _ => (&[][..], Progress::ToEnd),
        };
        for &(slot, form) in forms {
            describe(&mut call.registers[slot as usize], form, group.lanes);
        }
        for (&rank, &lanes) in self.waiting_places.iter().zip(&waiting.0) {
            if lanes != 0 {
                for &(slot, form) in self.forms[rank as usize].iter() {
                    describe_also(&mut call.registers[slot as usize], form, lanes);
                }
                call.ready.add(Group { rank, lanes });
            }
        }
        progress
    }

    #[inline]
    fn pause(
        &self,
        call: &mut Activation,
        group: Group,
        rank: Rank,
        progress: Progress,
    ) -> Progress {
        let next = Group { rank, ..group };
        (call.last_stop, call.undescribed) = (group.rank, Some(next));
        call.ready.add(next);
        if !Arc::ptr_eq(&call.compiled_forms, &self.forms) {
            call.compiled_forms = self.forms.clone();
        }
        progress
    }
}
