//! Runs the teams of a launch, and divides those of a large launch into batches.
//!
//! A *batch* is some consecutive teams. It starts with an empty cache, and with its stacks, shared
//! variables and local memory zeroed, so it depends on earlier teams only through global memory.
//! [Several threads](super::workers) can therefore run batches at once. The first team's
//! instructions alone decide the division, so it is the same for any number of threads.

use std::ops::Range;

use micsim_sim_core::Work;

use super::division::Division;
use super::workers::Workers;
use super::{KernelResult, Scheduler};
use crate::ptx::replay::Replays;
use crate::ptx::simt::SimtWarp;
use crate::ptx::warp::LANES;

impl Scheduler<'_, '_> {
    /// Runs all teams, and returns the work that they did.
    pub(super) fn run_launch(
        &mut self,
        workers: &mut Workers,
        replays: &mut Replays,
    ) -> KernelResult<Work> {
        let teams = self.launch.geometry.teams;
        let cache = self.launch.settings.cache.0;
        self.launch.memory.begin_working_set(Some(cache));
        self.run_teams(0..teams.min(1))?;
        self.streams = (self.simt_warps.iter().map(SimtWarp::streams).max()).unwrap_or_default();
        let Some(division) = Division::new(teams, self.work.instructions) else {
            self.launch.memory.begin_working_set(None);
            self.run_small_launch(1..teams, replays)?;
            return Ok(self.work_so_far());
        };
        let mut waves = workers.for_launch(self, division);
        // Earlier launches may have had larger teams.
        self.launch.memory.end_batch(usize::MAX);
        let mut batch = 0;
        while batch < division.batches() {
            batch += match waves.run(self, batch) {
                0 => self.run_batch(division.teams_of(batch)).map(|()| 1)?,
                finished => finished,
            };
        }
        self.launch.memory.count_lines_once();
        Ok(self.work_so_far())
    }

    pub(super) fn run_batch(&mut self, teams: Range<u32>) -> KernelResult {
        self.run_teams(teams)?;
        self.launch.memory.end_batch(self.warps.len() * LANES);
        Ok(())
    }

    pub(super) fn run_teams(&mut self, teams: Range<u32>) -> KernelResult {
        for team in teams {
            self.begin_team(team);
            self.start_team()?;
            self.run_team()?;
            self.finish_team();
        }
        Ok(())
    }

    /// Tells the probe of the team that has just ended, and counts its issues.
    pub(super) fn finish_team(&mut self) {
        self.report_team_counts();
        self.count_team();
        self.report_team_finished();
    }
}
