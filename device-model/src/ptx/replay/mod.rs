//! Replays the short teams of a kernel that is launched again and again.
//!
//! In a tiny launch nearly all that a team runs is the device library's start and end of its threads, which
//! is the same each time. So once a kernel has been launched often, a [`Recorder`] follows each team
//! but the first through the interpreter, and keeps only the operations that depend on the host's data. Later launches
//! run that [`Script`]. It tests all that it has assumed, and if any test fails the team runs as usual. So
//! results and counts are the same with and without it.

mod recorder;
mod script;

use std::collections::BTreeMap;

use micsim_ptx::FunctionId;
use micsim_sim_core::{Engine, Geometry};

pub(super) use recorder::Recorder;
pub(super) use script::{Script, ScriptCounts};

/// Recording a team takes about as long as running it this often.
const COST_OF_RECORDING: u64 = if cfg!(test) { 2 } else { 64 };

/// A team whose script has failed is recorded again once the kernel has had so many times the launches.
const PATIENCE: u64 = 4;

/// Launches of more teams have no scripts, which bounds their memory.
const MAX_TEAMS: u32 = 4096;

/// The scripts of an image's kernels.
pub(super) struct Replays {
    /// The launch of a kernel in which its teams are first recorded, if they ever are.
    first_recording: Option<u64>,
    kernels: BTreeMap<FunctionId, KernelScripts>,
}

/// The scripts for the latest geometry of one kernel.
pub(super) struct KernelScripts {
    geometry: Geometry,
    launches: u64,
    teams: Vec<TeamScript>,
    /// How many teams have been replayed.
    pub(super) replayed: u64,
}

#[derive(Default)]
struct TeamScript {
    script: Option<Script>,
    /// The launch from which on a team that has no script is to be recorded.
    next_recording: u64,
}

impl Replays {
    pub(super) fn new(engine: Engine) -> Self {
        Self {
            first_recording: match engine {
                Engine::Interpreter => None,
                Engine::EagerJit => Some(1),
                _ => Some(COST_OF_RECORDING),
            },
            kernels: BTreeMap::new(),
        }
    }

    /// Counts a launch, and returns its kernel's scripts if it may have any.
    pub(super) fn for_launch(
        &mut self,
        kernel: FunctionId,
        geometry: Geometry,
    ) -> Option<&mut KernelScripts> {
        let first_recording = self
            .first_recording
            .filter(|_| geometry.teams <= MAX_TEAMS)?;
        let fresh = || KernelScripts {
            geometry,
            launches: 0,
            teams: Vec::new(),
            replayed: 0,
        };
        let scripts = self.kernels.entry(kernel).or_insert_with(fresh);
        if scripts.geometry != geometry {
            *scripts = fresh();
        }
        scripts.launches += 1;
        (scripts.launches >= first_recording).then(|| {
            scripts
                .teams
                .resize_with(geometry.teams as usize, TeamScript::default);
            scripts
        })
    }

    #[cfg(test)]
    pub(super) fn replayed_teams(&self) -> u64 {
        self.kernels.values().map(|scripts| scripts.replayed).sum()
    }
}

impl KernelScripts {
    pub(super) fn script(&mut self, team: u32) -> Option<&mut Script> {
        self.teams[team as usize].script.as_mut()
    }

    pub(super) fn wants_recording(&self, team: u32) -> bool {
        let of_team = &self.teams[team as usize];
        of_team.script.is_none() && self.launches >= of_team.next_recording
    }

    /// Gives a team a new script, or none for a while.
    pub(super) fn replace(&mut self, team: u32, script: Option<Script>) {
        self.teams[team as usize] = TeamScript {
            script,
            next_recording: PATIENCE * self.launches,
        };
    }
}
