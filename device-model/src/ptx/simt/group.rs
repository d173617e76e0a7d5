//! Runs a group of lanes from block to block, for as long as they stay together and alone.
//!
//! At each block the group goes over to [compiled code](super::compiled) if there is any for its
//! registers. That may run on through many blocks, and part and join lanes on its way.

use super::arithmetic::Execution;
use super::calls::{Activation, Group, Limits, Progress};
use super::code::{End, must_part};
use super::counting::{Counts, LaneInstructions};
use super::functions::Function;
use super::warp_memory::WarpMemory;
use crate::ptx::access::BadAccess;
use crate::ptx::code::{LaneField, Stop, U32, WarpOp};
use crate::ptx::path::PathStep;
use crate::ptx::warp::{BarrierArrival, lanes_in};

/// Where the lanes of a group stand after their run.
pub(super) enum GroupEnd {
    /// At the start of a block.
    Reached(Group),
    /// At the starts of two blocks.
    Parted([Group; 2]),
    /// At the stop that ends a block.
    Stopped(Group),
    /// See [`Progress::ToPause`].
    Paused,
    /// See [`Progress::ToBarrier`].
    Arrived,
}

/// A call, with all that its lanes need to run.
pub(super) struct GroupRun<'a, 'm> {
    pub(super) call: &'a mut Activation,
    pub(super) function: &'a mut Function,
    pub(super) memory: &'a mut WarpMemory<'m>,
    pub(super) counts: &'a mut Counts,
    pub(super) instructions: &'a mut LaneInstructions,
    pub(super) arrival: &'a mut BarrierArrival,
}

impl GroupRun<'_, '_> {
    /// Runs a group, with which compiled code may have made `progress` already.
    pub(super) fn run(
        &mut self,
        mut group: Group,
        mut limits: Limits,
        mut progress: Option<Progress>,
    ) -> Result<GroupEnd, Box<BadAccess>> {
        self.counts.lanes |= group.lanes;
        loop {
            let block = &self.call.code.blocks[group.rank as usize];
            let progress = match progress.take() {
                Some(progress) => progress,
                None if group.rank >= limits.rank || must_part(block, group.lanes) => {
                    return Ok(GroupEnd::Reached(group));
                }
                None if limits.is_leaving || self.memory.paths.is_some() => Progress::None,
                None => self.function.compiled.run(
                    self.call,
                    &mut self.function.observations,
                    self.memory,
                    (self.counts, self.instructions, self.arrival),
                    (&mut group, limits),
                )?,
            };
            match progress {
                Progress::None | Progress::Declined => {
                    self.interpret(group, progress == Progress::Declined)?
                }
                Progress::ToStart => return Ok(GroupEnd::Reached(group)),
                Progress::ToPause => return Ok(GroupEnd::Paused),
                Progress::ToBarrier => return Ok(GroupEnd::Arrived),
                Progress::ToEnd => limits.rank = self.call.ready.first_rank(),
            }
            let (lanes, block) = (group.lanes, &self.call.code.blocks[group.rank as usize]);
            let end = block.end;
            let may_repeat = self.counts.issues < limits.issues || block.is_inside_reduction;
            group.rank = match end {
                End::Jump(next) => next,
                End::Branch(predicate, [taken, otherwise]) => {
                    let holds = self.call.registers[predicate as usize].predicate() & lanes;
                    if holds != 0 && holds != lanes {
                        self.function.observations.note_parting(group.rank);
                        let ways = [(taken, holds), (otherwise, lanes ^ holds)];
                        return Ok(GroupEnd::Parted(
                            ways.map(|(rank, lanes)| Group { rank, lanes }),
                        ));
                    }
                    if holds == 0 { otherwise } else { taken }
                }
                End::Stop(Stop::Loop, next) if may_repeat => next,
                End::Stop(Stop::Store, next) if !limits.is_leaving => next,
                End::Stop(Stop::WarpSync(_), next)
                    if lanes == limits.synchronising && self.synchronise(group)? =>
                {
                    next
                }
                End::Stop(..) => return Ok(GroupEnd::Stopped(group)),
            };
        }
    }

    /// Runs the steps of a group's block.
    fn interpret(
        &mut self,
        Group { rank, lanes }: Group,
        was_declined: bool,
    ) -> Result<(), BadAccess> {
        self.call.describe_registers();
        if let Some(paths) = &mut self.memory.paths
            && !self.call.code.blocks[rank as usize].is_inlined
        {
            let path_step = PathStep::new(self.call.depth, self.call.position(rank));
            lanes_in(lanes).for_each(|lane| paths[lane].push(path_step.0));
        }
        let (code, observations) = (&*self.call.code, &mut self.function.observations);
        let block = &code.blocks[rank as usize];
        observations.visit(code, rank, &self.call.registers, lanes, was_declined);
        if self.memory.paths.is_none() {
            observations.unfollowed += block.steps.len() as u64 + 1;
        }
        self.counts.add(lanes, block);
        self.instructions.add(lanes, block.cost.instructions());
        let mut execution = Execution {
            registers: &mut self.call.registers,
            types: &code.types,
            lanes,
            others: self.call.lanes & !lanes,
        };
        for step in &block.steps {
            observations.note_step(step.number, execution.run(step, self.memory)?);
        }
        Ok(())
    }

    /// Performs the shuffle or vote at which all lanes that are alive stand. Returns false, and does
    /// nothing, for a call, or if the lanes name different members.
    pub(super) fn synchronise(&mut self, Group { rank, lanes }: Group) -> Result<bool, BadAccess> {
        let code = &*self.call.code;
        let block = &code.blocks[rank as usize];
        let members = &self.call.registers[code.field(LaneField::Count) as usize];
        let is_call = matches!(
            block.end,
            End::Stop(Stop::WarpSync(WarpOp::UniformCall(_)), _)
        );
        if is_call || code.has_member_masks && members.common_value(U32, lanes).is_none() {
            return Ok(false);
        }
        if let Some(step) = &block.synchronisation {
            let mut execution = Execution {
                registers: &mut self.call.registers,
                types: &code.types,
                lanes,
                others: self.call.lanes & !lanes,
            };
            execution.run(step, self.memory)?;
        }
        self.counts.synchronised += u64::from(lanes.count_ones());
        Ok(true)
    }
}
