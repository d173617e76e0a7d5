//! How the teams of a large launch are divided into [batches](super::batches).

use std::ops::Range;

/// The instructions of a batch, and those of a launch that is worth dividing, by the first team's.
const BATCH: u64 = if cfg!(test) { 1 << 6 } else { 1 << 16 };
const LEAST_DIVIDED: u64 = if cfg!(test) { 1 << 9 } else { 1 << 21 };

/// How the teams after the first are divided.
#[derive(Clone, Copy)]
pub(super) struct Division {
    teams: u32,
    teams_in_batch: u32,
}

impl Division {
    /// `None` if the launch is too small.
    pub(super) fn new(teams: u32, first_team: u64) -> Option<Self> {
        let rest = first_team.saturating_mul(teams.saturating_sub(1).into());
        let teams_in_batch = BATCH.div_ceil(first_team.max(1));
        (rest >= LEAST_DIVIDED).then_some(Self {
            teams,
            teams_in_batch: teams_in_batch as u32,
        })
    }

    pub(super) fn batches(self) -> usize {
        (self.teams - 1).div_ceil(self.teams_in_batch) as usize
    }

    pub(super) fn teams_of(self, batch: usize) -> Range<u32> {
        let first = 1 + batch as u32 * self.teams_in_batch;
        first..self.teams.min(first.saturating_add(self.teams_in_batch))
    }
}
