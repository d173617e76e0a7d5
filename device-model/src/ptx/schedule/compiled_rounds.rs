//! Lends the rounds of a team to the SIMT engine, whose compiled code passes simple barriers faster.
//!
//! The engine does what the scheduler would, so this changes only how long the simulation takes.

use super::barriers::Barrier;
use super::livelock::LivelockTimer;
use super::{KernelFault, KernelResult, Scheduler};
use crate::ptx::probe::Subscription;
use crate::ptx::simt::Rounds;
use crate::ptx::warp::{BARRIERS, LANES, WarpState, lanes_in};

/// The most rounds between two looks for an interrupt.
const MOST_ROUNDS: u64 = 256;

/// No warp runs more instructions on all its lanes before compiled code returns to the scheduler.
const MOST_OF_WARP: u64 = 1 << 20;

impl Scheduler<'_, '_> {
    /// Runs as many turns as the SIMT engine can, from the start of a round. Returns the warp with which the scheduler
    /// is to go on in the last of those rounds.
    pub(super) fn run_compiled_rounds(&mut self, timer: &mut LivelockTimer) -> KernelResult<usize> {
        let Some(mut rounds) = self.rounds_to_lend(timer) else {
            return Ok(0);
        };
        let blocked_at = rounds.barrier as usize;
        let result = self.simt.run_rounds(
            (self.simt_warps, self.warps),
            (self.launch.memory, self.accesses),
            &mut rounds,
            &mut self.work,
        );
        result.map_err(|bad| {
            self.with_site(
                rounds.turn,
                KernelFault::of_access(&bad, self.launch.memory),
            )
        })?;

        self.rounds += rounds.ended;
        timer.add_rounds(rounds.ended);
        let number = rounds.barrier as usize % BARRIERS;
        self.barriers[blocked_at] = Barrier::default();
        if rounds.blocked != 0 {
            self.barriers[number] = Barrier {
                arrived: u64::from(rounds.blocked.count_ones()) * LANES as u64,
                expected: rounds.expected,
                votes: 0,
            };
        }
        for warp in lanes_in(rounds.unfinished) {
            self.warps[warp].state = match rounds.blocked >> warp & 1 {
                0 => WarpState::Ready,
                _ => WarpState::Blocked(number),
            };
        }
        Ok(rounds.turn)
    }

    /// `None` unless the team's threads are lanes, nothing observes them, and all that have arrived at any barrier
    /// wait at the same one.
    fn rounds_to_lend(&self, timer: &LivelockTimer) -> Option<Rounds> {
        let is_plain = self.unfinished_warps > 1
            && !(self.layout.thread_is_warp() || self.layout.first_warp_lags || self.follows_team)
            && self.history.is_none()
            && self.launch.subscription == Subscription::default()
            && self.launch.memory.host_shifts().is_none();
        if !is_plain {
            return None;
        }
        let (mut unfinished, mut blocked, mut number) = (0_u32, 0_u32, 0);
        for (index, warp) in self.warps.iter().enumerate() {
            match warp.state {
                WarpState::Done => continue,
                _ if !self.simt_warps[index].is_running() => return None,
                WarpState::Blocked(barrier) => (blocked, number) = (blocked | 1 << index, barrier),
                _ => {}
            }
            unfinished |= 1 << index;
        }
        let (barrier, waiting) = (self.barriers[number], blocked.count_ones() as usize * LANES);
        let arrived: u64 = self.barriers.iter().map(|barrier| barrier.arrived).sum();
        if [arrived, barrier.arrived] != [waiting as u64; 2] || barrier.votes != 0 {
            return None;
        }
        let most_instructions =
            self.work.instructions + self.unfinished_warps as u64 * MOST_OF_WARP;
        Some(Rounds {
            turn: lanes_in(unfinished & !blocked).next()?,
            unfinished,
            lanes: (self.unfinished_warps * LANES) as u64,
            blocked,
            barrier: number as u64,
            expected: barrier.expected,
            ended: 0,
            most: timer
                .rounds_before_check(most_instructions)
                .min(MOST_ROUNDS),
            cache: self.launch.settings.cache.0,
        })
    }
}
