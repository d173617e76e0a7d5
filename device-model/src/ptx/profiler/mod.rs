//! The profiler: counts what a launch's time depends on, for the cost model to price.
//!
//! The [`Sampler`] is a probe that follows a few teams of the launch. Afterwards their paths pass
//! through these steps, which end in a [`KernelProfile`]:
//!
//! | Module | Its part |
//! |---|---|
//! | [`lockstep`] | Merges a warp's lanes into the stream that a GPU would issue |
//! | [`machine_code`], [`control_flow`], [`compiled`] | Allow for what the driver makes of PTX |
//! | [`study`], [`totals`] | Walk the stream, and add up its counts |
//! | [`dataflow`], [`request`], [`spaces`] | Find its waits, and what each access touches |
//! | [`arrays`], [`reuse`], [`histogram`] | Find the arrays, and how soon their data is used again |
//! | [`scatter`] | Finds how short the runs of adjacent lines are |
//! | [`atomics`] | Finds the busiest address |
//! | [`scale_up`] | Scales the sample up to the launch |
//!
//! Programs launch the same kernel thousands of times. So a launch that counts as many issues and
//! bytes as two earlier ones gets their profile, and only some such launches are sampled again.

mod arrays;
mod atomics;
mod compiled;
mod control_flow;
mod dataflow;
mod histogram;
mod lockstep;
mod machine_code;
mod request;
mod reuse;
mod sampler;
mod scale_up;
mod scatter;
mod spaces;
mod study;
mod totals;

use std::collections::BTreeMap;
use std::sync::Arc;

use micsim_sim_core::profile::KernelProfile;
use micsim_sim_core::{Geometry, Work};

use super::program::Program;
use crate::memory::Memory;
use arrays::{RecentArrays, Touched};
use compiled::{CompiledFunctions, CompiledProgram};
pub(crate) use sampler::Sampler;
use sampler::{INSTRUCTIONS_PER_EFFORT, Precedents, Signature};
use spaces::Spaces;

/// Launches are alike if their issues and bytes differ by at most this share.
const ALIKE: f64 = 0.02;
/// The same for a kernel whose samples have taken more effort than it has earned.
const ROUGHLY_ALIKE: f64 = 0.25;

/// The effort that a kernel may spend on samples before its launches have earned any.
const FIRST_CREDIT: i64 = 4 << 20;
/// The effort of a study apart from its instructions.
const EFFORT_OF_STUDY: i64 = 20 << 10;

/// How many times less often a kernel is sampled after each sample in a row that has shown nothing
/// new, and at the most.
const RARER: i64 = 4;
const RAREST: i64 = 64;

/// How many profiles are kept for each kernel.
const PROFILES_KEPT: usize = 16;

/// A launch that was sampled.
struct Studied {
    geometry: Geometry,
    first_team: Signature,
    launch: Signature,
    profile: Arc<KernelProfile>,
    touched: Vec<Touched>,
    /// Whether a launch like it came before, so that this one found the caches as the next will.
    is_repeat: bool,
}

/// What is known of one kernel's launches.
struct KernelHistory {
    /// The latest comes last.
    studied: Vec<Studied>,
    /// The effort that the kernel's launches have earned and its samples have not taken.
    credit: i64,
    /// The credit at which a launch is sampled even if it is like earlier ones.
    next_check: i64,
    /// Whether the last launch was unlike all that were sampled.
    is_stale: bool,
}

impl KernelHistory {
    fn tolerance(&self) -> f64 {
        if self.credit < 0 {
            ROUGHLY_ALIKE
        } else {
            ALIKE
        }
    }
}

/// The profiler of one image.
#[derive(Default)]
pub(super) struct Profiler {
    functions: CompiledFunctions,
    kernels: BTreeMap<usize, KernelHistory>,
    recent: RecentArrays,
}

impl Profiler {
    /// The probe for the next launch of the kernel number `kernel`.
    pub(super) fn sampler(&self, kernel: usize, geometry: Geometry) -> Sampler {
        let history = self.kernels.get(&kernel);
        let may_skip =
            |history: &&KernelHistory| !history.is_stale && history.credit < history.next_check;
        let precedents = history.filter(may_skip).and_then(|history| {
            let repeats = history
                .studied
                .iter()
                .filter(|studied| studied.is_repeat || history.credit < 0);
            let same_shape = repeats.filter(|studied| studied.geometry == geometry);
            let first_teams = Vec::from_iter(same_shape.map(|studied| studied.first_team));
            (!first_teams.is_empty()).then_some(Precedents {
                first_teams,
                tolerance: history.tolerance(),
            })
        });
        Sampler::new(geometry.teams, precedents)
    }

    /// The profile of the launch that `sampler` has observed, unless the launch ran nothing.
    pub(super) fn profile(
        &mut self,
        kernel: usize,
        geometry: Geometry,
        sampler: &Sampler,
        work: &Work,
        program: &Program,
        memory: &Memory,
    ) -> Option<Arc<KernelProfile>> {
        let history = self.kernels.entry(kernel).or_insert(KernelHistory {
            studied: Vec::new(),
            credit: FIRST_CREDIT,
            next_check: 0,
            is_stale: false,
        });
        let earned = (work.instructions / INSTRUCTIONS_PER_EFFORT) as i64;
        history.credit = history.credit.saturating_add(earned);
        let launch = Signature {
            issues: work.issues,
            bytes: work.bytes(),
        };
        let difference = |studied: &Studied| {
            let of_first_team = studied.first_team.difference(sampler.first_team);
            of_first_team.max(studied.launch.difference(launch))
        };
        let candidates = history.studied.iter().enumerate().rev();
        let same_shape = candidates.filter(|(_, studied)| studied.geometry == geometry);
        let differences = same_shape.map(|(index, studied)| (index, difference(studied)));
        let nearest = differences.min_by(|a, b| a.1.total_cmp(&b.1));
        let alike = nearest.filter(|&(_, difference)| difference <= history.tolerance());

        if sampler.sample.is_empty() {
            history.is_stale = alike.is_none();
            let studied = &history.studied[nearest?.0];
            self.recent.add_launch(&studied.touched);
            return Some(if studied.launch.issues == launch.issues {
                studied.profile.clone()
            } else {
                let factor = launch.issues as f64 / studied.launch.issues.max(1) as f64;
                Arc::new(studied.profile.scaled(factor))
            });
        }

        let mut compiled = CompiledProgram {
            program,
            functions: &mut self.functions,
        };
        let spaces = Spaces::new(program, memory);
        let (profile, touched) =
            scale_up::profile(sampler, work, &mut compiled, &spaces, &self.recent);
        let profile = Arc::new(profile);
        self.recent.add_launch(&touched);
        history.is_stale = false;
        let effort = sampler.effort() as i64 + EFFORT_OF_STUDY;
        history.credit -= effort.max(history.next_check.min(history.credit));
        history.next_check = if alike.is_some() {
            (RARER * effort.max(history.next_check)).min(RAREST * effort)
        } else {
            effort
        };
        if let Some((index, _)) = alike {
            history.studied.remove(index);
        } else if history.studied.len() == PROFILES_KEPT {
            history.studied.remove(0);
        }
        history.studied.push(Studied {
            geometry,
            first_team: sampler.first_team,
            launch,
            profile: profile.clone(),
            touched,
            is_repeat: alike.is_some(),
        });
        Some(profile)
    }
}
