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
//! | [`arrays`], [`touches`], [`reuse`], [`histogram`] | Find the arrays, and how soon their data is used again |
//! | [`scatter`] | Finds how short the runs of adjacent lines are |
//! | [`atomics`] | Finds the busiest address |
//! | [`scale_up`] | Scales the sample up to the launch |
//!
//! Programs launch the same kernel thousands of times. So a launch that counts as many issues and
//! bytes as an earlier one gets its profile, and only some such launches are sampled again. For the
//! first of them, [`landmarks`] finds which arrays are still in a cache.

mod arrays;
mod atomics;
mod compiled;
mod control_flow;
mod dataflow;
mod histogram;
mod landmarks;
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
mod touches;

use std::collections::BTreeMap;
use std::sync::Arc;

use micsim_sim_core::profile::KernelProfile;
use micsim_sim_core::{Geometry, Work};

use super::program::Program;
use crate::memory::Memory;
use arrays::{RecentArrays, Touched};
use compiled::{CompiledFunctions, CompiledProgram};
use landmarks::Landmark;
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
const RARER: i64 = 16;
const RAREST: i64 = 256;

/// How many profiles are kept for each kernel.
const PROFILES_KEPT: usize = 16;

/// A launch that was sampled.
struct Studied {
    geometry: Geometry,
    first_team: Signature,
    launch: Signature,
    profile: Arc<KernelProfile>,
    touched: Vec<Touched>,
    landmarks: Option<Vec<Landmark>>,
    effort: i64,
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

    /// The launches whose profiles could serve for the next one of `geometry`.
    fn precedents(&self, geometry: Geometry) -> Option<Precedents> {
        let among = |serves: &dyn Fn(&Studied) -> bool, need_landmarks| {
            let same_shape = self.studied.iter().filter(|it| it.geometry == geometry);
            let first_teams = same_shape.filter(|it| serves(it)).map(|it| it.first_team);
            let first_teams = Vec::from_iter(first_teams);
            (!self.is_stale && !first_teams.is_empty()).then_some(Precedents {
                first_teams,
                tolerance: self.tolerance(),
                need_landmarks,
            })
        };
        match among(&|studied| studied.is_repeat || self.credit < 0, false) {
            Some(repeats) => (self.credit < self.next_check).then_some(repeats),
            None => among(&|studied| studied.landmarks.is_some(), true),
        }
    }

    /// Pays for a sample of this `effort`, and decides when the next is due.
    fn pay(&mut self, effort: i64, has_shown_news: bool) {
        self.credit -= effort.max(self.next_check.min(self.credit));
        match has_shown_news {
            true => self.next_check = effort,
            false => self.put_off_check(effort),
        }
    }

    fn put_off_check(&mut self, effort: i64) {
        self.next_check = (RARER * effort.max(self.next_check)).min(RAREST * effort);
    }
}

impl Studied {
    /// Becomes the study of a launch like this one, whose first team `sampler` has followed.
    fn repeat(&mut self, sampler: &Sampler, spaces: &Spaces, recent: &RecentArrays) -> Option<()> {
        let (landmarks, first_team) = (self.landmarks.take()?, sampler.sampled_first_team()?);
        let (profile, touched) =
            landmarks::repeated_profile(&self.profile, &landmarks, first_team, spaces, recent)?;
        (self.profile, self.touched, self.is_repeat) = (Arc::new(profile), touched, true);
        Some(())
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
        let precedents = history.and_then(|history| history.precedents(geometry));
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

        if sampler.has_precedent() {
            history.is_stale = alike.is_none();
            if let Some((index, _)) = alike.filter(|_| !sampler.sample.is_empty()) {
                let (studied, spaces) = (&mut history.studied[index], Spaces::new(program, memory));
                let effort = studied.effort;
                if studied.repeat(sampler, &spaces, &self.recent).is_some() {
                    history.put_off_check(effort);
                }
            }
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
        let (profile, arrays) =
            scale_up::profile(sampler, work, &mut compiled, &spaces, &self.recent);
        // The only team of a launch is its whole sample, so landmarks would spare nothing.
        let first_team = sampler.sampled_first_team().filter(|_| geometry.teams > 1);
        let landmarks = first_team.and_then(|team| Landmark::of_all(&arrays, team, &spaces));
        let touched = Vec::from_iter(arrays.into_iter().flatten());
        let profile = Arc::new(profile);
        self.recent.add_launch(&touched);
        history.is_stale = false;
        let effort = sampler.effort() as i64 + EFFORT_OF_STUDY;
        history.pay(effort, alike.is_none());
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
            landmarks,
            effort,
            is_repeat: alike.is_some(),
        });
        Some(profile)
    }
}
