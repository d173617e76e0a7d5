//! Runs the warps of a team from barrier to barrier, with one [context](super::context) for all.
//!
//! Clang's threads may pass several barriers for each element of a loop, and a warp then runs only a few
//! instructions in a turn. So while all warps stand in the same machine code, their turns and their commonest
//! barriers are handled here. That must be exactly what the scheduler would do. At anything else, the scheduler takes
//! over in the middle of the turn.

use std::sync::Arc;

use micsim_sim_core::Work;

use super::context::{Context, Status, WarpContext};
use super::{CompiledFunction, MachineCode};
use crate::ptx::access::BadAccess;
use crate::ptx::simt::calls::Limits;
use crate::ptx::simt::code::{Rank, SimtCode};
use crate::ptx::simt::counting::Counts;
use crate::ptx::simt::observations::Observations;
use crate::ptx::simt::warp_memory::WarpMemory;
use crate::ptx::simt::{Rounds, SimtWarp};
use crate::ptx::warp::{BarrierArrival, Warp, lanes_in};

impl CompiledFunction {
    /// Runs `rounds` of the warps, if this function's latest code has paused them all. The warp whose turn it is
    /// afterwards has a run to [finish](SimtWarp::unfinished_run).
    pub(in crate::ptx::simt) fn run_rounds<'m>(
        &mut self,
        (code, observations): (&SimtCode, &mut Observations),
        (warps, states): (&mut [SimtWarp], &'m [Warp]),
        (mut memory, arrival): (WarpMemory<'m>, &mut BarrierArrival),
        rounds: &mut Rounds,
        work: &mut Work,
    ) -> Result<(), Box<BadAccess>> {
        let has_paused_all = |compiled: &&MachineCode| {
            lanes_in(rounds.unfinished).all(|index| compiled.has_paused(&warps[index]))
        };
        let Some(compiled) = self.latest.as_ref().filter(has_paused_all) else {
            return Ok(());
        };
        let mut members = Vec::from_iter((0..).zip(warps.iter_mut()).map(|(index, warp)| {
            let is_unfinished = rounds.unfinished >> index & 1 == 1;
            is_unfinished.then(|| Member::of(warp, &states[index]))?
        }));
        let Some(first) = members[rounds.turn] else {
            return Ok(());
        };
        let results = (&mut self.waiting, arrival);
        let mut context = compiled.context(first.context, code, observations, &mut memory, results);
        let mut last_stop = first.last_stop;
        let status = loop {
            let (index, status) = (rounds.turn, compiled.enter(&mut context));
            if status != Status::Arrived || !rounds.pass(&mut context) {
                break status;
            }
            last_stop = std::mem::replace(&mut context.warp.rank, context.next_rank);
            if rounds.turn != index
                && let Ok([Some(last), Some(next)]) = members.get_disjoint_mut([index, rounds.turn])
            {
                last.end_turn(&context.warp, last_stop);
                (context.warp, last_stop) = (next.context, next.last_stop);
                context.memory.lanes = &states[rounds.turn].lanes;
            }
        };
        members[rounds.turn] = Some(Member {
            context: context.warp,
            last_stop,
        });

        let next_rank = context.next_rank;
        context.finish()?;
        for (index, (member, warp)) in members.iter().zip(warps).enumerate() {
            let Some(member) = member else {
                continue;
            };
            let (mut counts, group) = (Counts::default(), member.context.group());
            counts.lanes = warp.top().undescribed.map_or(0, |paused| paused.lanes);
            member.context.add_counts_to(&mut counts);
            counts.add_to(work);
            warp.pace.add(&counts);
            let call = warp.top();
            call.ready.0.clear();
            (call.last_stop, call.undescribed) = (member.last_stop, None);
            if index == rounds.turn {
                let progress = compiled.take_over(call, (group, next_rank), status, &self.waiting);
                warp.unfinished_run = Some((group, progress));
            } else {
                call.ready.add(group);
                call.undescribed = Some(group);
            }
        }
        Ok(())
    }
}

impl MachineCode {
    /// Whether this code has paused the only lanes of a warp that are ready.
    fn has_paused(&self, warp: &SimtWarp) -> bool {
        warp.calls.last().is_some_and(|call| {
            call.undescribed.is_some()
                && call.ready.0.len() == 1
                && Arc::ptr_eq(&call.compiled_forms, &self.forms)
        })
    }
}

/// A warp between its turns.
#[derive(Clone, Copy)]
struct Member {
    context: WarpContext,
    last_stop: Rank,
}

impl Member {
    /// `None` unless the warp has paused.
    fn of(warp: &mut SimtWarp, state: &Warp) -> Option<Self> {
        let call = warp.calls.last_mut()?;
        let group = call.undescribed?;
        // Compiled code pauses only at a barrier whose result is not needed.
        warp.result = None;
        let limits = Limits {
            rank: Rank::MAX,
            issues: warp.pace.quantum(),
            synchronising: warp.alive,
            is_leaving: false,
        };
        let counts = Counts {
            issues: warp.pace.issues,
            ..Counts::default()
        };
        let instructions = &mut warp.instructions;
        Some(Self {
            context: WarpContext::new(call, instructions, &state.lanes, &counts, (group, limits)),
            last_stop: call.last_stop,
        })
    }

    /// Takes in what has changed in a turn that has ended at the barrier `last_stop`.
    #[inline]
    fn end_turn(&mut self, warp: &WarpContext, last_stop: Rank) {
        let own = &mut self.context;
        (own.counts, own.issues, own.synchronised) = (warp.counts, warp.issues, warp.synchronised);
        (own.rank, self.last_stop) = (warp.rank, last_stop);
    }
}

impl Rounds {
    /// Handles the arrival that the warp of `context` has made, and finds the warp that runs next. Returns false, and
    /// does nothing, if the scheduler is needed for that.
    #[inline]
    fn pass(&mut self, context: &mut Context) -> bool {
        let arrival = &*context.arrival;
        let awaits_all = arrival.expected == 0 || arrival.expected == self.lanes;
        let is_same = self.blocked == 0 || arrival.number == self.barrier;
        let is_plain = arrival.waits && awaits_all && is_same && arrival.votes == 0;
        if !(is_plain && context.memory.private.is_empty()) {
            return false;
        }
        let blocked = self.blocked | 1 << self.turn;
        let ready = self.unfinished & !blocked;
        // The last warp to arrive releases all, and its turn goes on.
        if ready == 0 {
            self.blocked = 0;
            return true;
        }
        let later = ready & u32::MAX << self.turn;
        let cached = context.memory.memory.cached_bytes() + context.missed[0] + context.missed[1];
        if cached > self.cache || later == 0 && self.ended == self.most {
            return false;
        }
        self.ended += u64::from(later == 0);
        self.turn = if later == 0 { ready } else { later }.trailing_zeros() as usize;
        (self.barrier, self.expected) = (arrival.number, arrival.expected);
        self.blocked = blocked;
        true
    }
}
