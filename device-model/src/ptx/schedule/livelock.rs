//! Finds a team that keeps running but will never finish, as when it spins on a lock for ever.
//!
//! Execution is deterministic, so a team that comes back to a state that it had before will repeat
//! itself. Hashing the state is slow, so it is done only in occasional *checks*. During a check the
//! interpreter runs rounds of very short turns, and after each round the scheduler hashes the
//! registers and the changes to memory. Each check comes four times as late as the one before, and
//! lasts twice as many rounds. Checks fall at the same points whichever engine runs between them.

use std::collections::BTreeSet;

use super::Scheduler;
use crate::hash::mix;
use crate::ptx::warp::{WarpState, lanes_in};

/// Why a team that repeats a state is deadlocked.
pub(super) const SPINNING: &str = "every thread that is left spins on memory that no other will \
    change (teams run one after another, so one cannot wait for a later one)";

/// The rounds that a team's first check lasts.
const FIRST_CHECK_ROUNDS: usize = 32;

/// Decides when a team's next check is due.
pub(super) struct LivelockTimer {
    rounds: u64,
    finished_checks: u32,
    /// The instructions of the teams before this one.
    earlier_instructions: u64,
}

impl LivelockTimer {
    pub(super) fn new(earlier_instructions: u64) -> Self {
        Self {
            rounds: 0,
            finished_checks: 0,
            earlier_instructions,
        }
    }

    pub(super) fn add_rounds(&mut self, rounds: u64) {
        self.rounds += rounds;
    }

    /// How many more rounds end without a check, if the launch has run at most so many `instructions` by then. Much
    /// work must lie between two checks, whether turns are long or short. So both the rounds and the instructions
    /// must pass a threshold.
    pub(super) fn rounds_before_check(&self, instructions: u64) -> u64 {
        let backoff = (2 * self.finished_checks).min(40);
        match instructions - self.earlier_instructions >= 1 << (22 + backoff) {
            true => (1_u64 << (10 + backoff)).saturating_sub(self.rounds + 1),
            false => u64::MAX,
        }
    }
}

/// The states that a team has had during one check.
#[derive(Default)]
pub(super) struct StateHistory {
    /// A hash of how memory differs from what it was when the check began. Each store XORs in a
    /// hash of the old word and of the new, so restoring a word restores this value.
    pub(super) memory_changes: u64,
    /// The hash of the whole state after each round.
    seen: BTreeSet<u64>,
}

impl Scheduler<'_, '_> {
    /// Whether the team has repeated a state. Called after each round, it starts and ends checks.
    pub(super) fn is_livelocked(&mut self, timer: &mut LivelockTimer) -> bool {
        let is_due = timer.rounds_before_check(self.work.instructions) == 0;
        timer.add_rounds(1);
        let Some(mut history) = self.history.take() else {
            if is_due {
                self.history = Some(StateHistory::default());
            }
            return false;
        };
        if !history.seen.insert(self.hash_state(history.memory_changes)) {
            return true;
        }
        if history.seen.len() < FIRST_CHECK_ROUNDS << timer.finished_checks {
            self.history = Some(history);
        } else {
            timer.finished_checks += 1;
        }
        false
    }

    /// A hash of all that decides how the team goes on.
    fn hash_state(&self, memory_changes: u64) -> u64 {
        let mut hash = memory_changes;
        for barrier in &self.barriers {
            hash = mix(mix(hash, barrier.arrived), barrier.votes);
        }
        for (index, warp) in self.warps.iter().enumerate() {
            let state = match warp.state {
                WarpState::Blocked(_) | WarpState::Done => 0,
                WarpState::Ready => 1,
                WarpState::Lagging => 2,
            };
            for word in [
                state,
                warp.sweep,
                warp.at_warp_sync,
                warp.at_barrier,
                warp.active,
            ] {
                hash = mix(hash, word.into());
            }
            // A warp on the SIMT engine leaves it when it next runs, and cannot change before.
            if warp.state != WarpState::Done && !self.simt_warps[index].is_running() {
                for lane in lanes_in(warp.active) {
                    hash = self.hash_lane(hash, index, lane);
                }
            }
        }
        hash
    }

    /// Adds all frames and fields of a lane to `hash`.
    fn hash_lane(&self, hash: u64, warp: usize, lane: usize) -> u64 {
        let code = self.launch.program.code(self.position(warp, lane).variant);
        let lane = &self.warps[warp].lanes[lane];
        let frames =
            &self.frames[lane.frames_end - self.frames.share..lane.frame + code.frame_extent];
        frames.iter().chain(&lane.fields).copied().fold(hash, mix)
    }
}
