//! Runs the teams of a small launch by their [scripts](crate::ptx::replay), and records those.

use std::ops::Range;

use super::{KernelResult, Scheduler};
use crate::ptx::probe::Subscription;
use crate::ptx::replay::{KernelScripts, Recorder, Replays, ScriptCounts};

impl Scheduler<'_, '_> {
    /// Runs `teams` one after another, each by its script if it has one.
    pub(super) fn run_small_launch(
        &mut self,
        teams: Range<u32>,
        replays: &mut Replays,
    ) -> KernelResult {
        let launch = &self.launch;
        let is_plain = self.layout.thread_is_warp()
            && launch.subscription == Subscription::default()
            && launch.memory.host_shifts().is_none();
        let scripts = is_plain.then(|| replays.for_launch(self.kernel.function, launch.geometry));
        let Some(scripts) = scripts.flatten() else {
            return self.run_teams(teams);
        };
        for team in teams {
            self.begin_team(team);
            if self.follows_team || !self.replay(scripts) {
                self.run_and_record(scripts)?;
            }
            self.finish_team();
        }
        Ok(())
    }

    /// Runs and counts the present team by its script, if that can be done.
    fn replay(&mut self, scripts: &mut KernelScripts) -> bool {
        let (memory, cache) = (&mut *self.launch.memory, self.launch.settings.cache.0);
        let Some(script) = scripts
            .script(self.team)
            .filter(|it| it.fits_cache(memory, cache))
        else {
            return false;
        };
        if !script.run(self.kernel.argument_block, memory) {
            scripts.replace(self.team, None);
            return false;
        }
        self.count_elsewhere(&script.counts.work, script.counts.heap_calls);
        self.set_issues(&script.counts.issues);
        scripts.replayed += 1;
        true
    }

    fn run_and_record(&mut self, scripts: &mut KernelScripts) -> KernelResult {
        self.start_team()?;
        if self.follows_team || !scripts.wants_recording(self.team) {
            return self.run_team();
        }
        let (before, arguments) = (self.work, self.kernel.argument_block);
        let recorder = Recorder::new(
            self.warps.len(),
            self.first_frame,
            arguments,
            self.launch.program,
            self.launch.memory,
        );
        self.recorder = Some(Box::new(recorder));
        self.run_team()?;
        let mut counts = ScriptCounts::default();
        counts.work.instructions = self.work.instructions - before.instructions;
        counts.work.flops_f32 = self.work.flops_f32 - before.flops_f32;
        counts.work.flops_f64 = self.work.flops_f64 - before.flops_f64;
        counts
            .issues
            .extend(self.warps.iter().map(|warp| warp.issues));
        let script = self
            .recorder
            .take()
            .and_then(|recorder| recorder.finish(counts));
        scripts.replace(self.team, script);
        Ok(())
    }
}
