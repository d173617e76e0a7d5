//! Goes through the warps of one sampled team, and counts what they issue.
//!
//! Counts that simply add up go into the launch's [`Totals`], already scaled. The touches of arrays
//! go into a [`TeamStudy`], on one axis of time for all the team's warps, since their reuse can only
//! be told once all teams are known.

mod in_core;
mod warp_walk;

use std::collections::BTreeSet;

use super::atomics::AtomicTurns;
use super::compiled::CompiledProgram;
use super::sampler::SampledTeam;
use super::spaces::{Extent, Spaces};
use super::totals::{SiteTable, Totals};
use super::touches::Touches;
use warp_walk::WarpWalk;

/// What is left to find out about one team.
#[derive(Default)]
pub(super) struct TeamStudy {
    /// How many waits of the team each wait stands for.
    pub(super) waits: Vec<f32>,
    /// What each site touches. For a cut warp, this includes where the warp was heading.
    pub(super) extents: SiteTable<Option<Extent>>,
    pub(super) atomics: AtomicTurns,
    /// The atomic operations at the ends of cut warps, by instructions that only run there.
    pub(super) final_atomics: AtomicTurns,
    /// The nominal cycles of the team, and those of its warps added up.
    pub(super) span: f64,
    pub(super) warp_cycles: f64,
}

/// The nominal cycles and the number of touches at which a warp reached each barrier, and its end.
type Phases = Vec<(u64, usize)>;

impl TeamStudy {
    /// Studies `team`, which is number `index` in the sample and stands for `weight` teams. Its touches
    /// are added to `touches`.
    pub(super) fn of(
        team: &SampledTeam,
        index: u32,
        weight: f64,
        program: &mut CompiledProgram,
        spaces: &Spaces,
        totals: &mut Totals,
        touches: &mut Touches,
    ) -> Self {
        let first_touch = touches.len();
        let mut study = Self::default();
        let mut cached_sectors = BTreeSet::new();
        let mut phases = Vec::new();
        let mut longest_unseen: f64 = 0.0;
        for (number, warp) in team.warps.iter().enumerate() {
            (study.atomics.warp, study.final_atomics.warp) = (number, number);
            let mut walk = WarpWalk::new(
                index,
                weight,
                spaces,
                totals,
                &mut study,
                touches,
                &mut cached_sectors,
            );
            let unseen_cycles = walk.run(warp, program);
            longest_unseen = longest_unseen.max(unseen_cycles);
            phases.push(walk.phases);
        }
        study.span = align_at_barriers(&phases, touches, first_touch) as f64 + longest_unseen;
        study
    }
}

/// Delays each warp's touches by the time that it waits at barriers. Returns when the team ends.
fn align_at_barriers(warps: &[Phases], all_touches: &mut Touches, first_touch: usize) -> u64 {
    let start_of =
        |warp: &Phases, phase: usize| phase.checked_sub(1).map_or(0, |last| warp[last].0);
    let mut starts = vec![0];
    for phase in 0..warps.iter().map(Vec::len).max().unwrap_or(0) {
        let running = warps.iter().filter(|warp| phase < warp.len());
        let longest = running
            .map(|warp| warp[phase].0 - start_of(warp, phase))
            .max();
        starts.push(starts[phase] + longest.unwrap_or(0));
    }
    let mut done = first_touch;
    for warp in warps {
        for (phase, &(_, touches)) in warp.iter().enumerate() {
            let delay = (starts[phase] - start_of(warp, phase)) as u32;
            for touch in all_touches.among(done..touches) {
                touch.time = touch.time.saturating_add(delay);
            }
            done = touches;
        }
    }
    starts[starts.len() - 1]
}
