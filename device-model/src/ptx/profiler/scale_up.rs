//! Makes the profile of a whole launch from the teams that were sampled.
//!
//! Every team of the launch is represented by the sampled teams whose length is nearest to its own,
//! in proportion to its exact count of issues.

use micsim_sim_core::Work;
use micsim_sim_core::profile::{Accesses, KernelProfile, LINE, Teams};

use super::arrays::{self, RecentArrays, TeamPlace, Touched};
use super::atomics::{self, SampledAtomics};
use super::compiled::CompiledProgram;
use super::reuse::{self, TeamRole};
use super::sampler::{SampledTeam, Sampler, stratum_of};
use super::spaces::Spaces;
use super::study::TeamStudy;
use super::totals::Totals;
use super::touches::Touches;

/// The registers that a lane needs besides those of the user's values, and the most that it gets.
const FURTHER_REGISTERS: u32 = 8;
const MAX_REGISTERS: u32 = 255;

/// The teams, and their issues, that one sampled team stands for.
#[derive(Clone, Copy, Default)]
struct Represented {
    teams: f64,
    issues: f64,
}

fn represented(sampler: &Sampler) -> Vec<Represented> {
    let sample = &sampler.sample;
    let mut shares = vec![Represented::default(); sample.len()];
    for (&stratum, all) in &sampler.strata {
        // The cluster's teams are cut later than the first team, and so are the better witnesses.
        let distance = |team: &SampledTeam| {
            (
                stratum_of(team.issues).abs_diff(stratum),
                team.is_cut() && !team.in_cluster,
            )
        };
        let nearest = sample.iter().map(distance).min();
        let count = sample
            .iter()
            .filter(|team| Some(distance(team)) == nearest)
            .count() as f64;
        for (share, team) in shares.iter_mut().zip(sample) {
            if Some(distance(team)) == nearest {
                share.teams += all.teams as f64 / count;
                share.issues += all.issues as f64 / count;
            }
        }
    }
    shares
}

/// The profile of a launch that did `work`, and where each of its arrays lies. The sample is not empty.
pub(super) fn profile(
    sampler: &Sampler,
    work: &Work,
    program: &mut CompiledProgram,
    spaces: &Spaces,
    recent: &RecentArrays,
) -> (KernelProfile, Vec<Option<Touched>>) {
    let sample = &sampler.sample;
    let mut totals = Totals::default();
    let (mut roles, mut places, mut studies) = (Vec::new(), Vec::new(), Vec::new());
    let mut touches = Touches::expecting(sampler.words_of_first_lanes());
    for ((index, team), share) in (0..).zip(sample).zip(represented(sampler)) {
        let (weight, in_cluster) = (share.issues / team.issues.max(1) as f64, team.in_cluster);
        roles.push(TeamRole { weight, in_cluster });
        places.push(TeamPlace {
            number: team.number,
            teams: share.teams,
            in_cluster,
        });
        let study = TeamStudy::of(
            team,
            index,
            weight,
            program,
            spaces,
            &mut totals,
            &mut touches,
        );
        studies.push(study);
    }

    let (found, array_of) = arrays::find(&studies, &places, spaces);
    let histograms = reuse::measure(touches, &studies, &roles, &array_of, found.len());
    let shared_waits: f64 = histograms.iter().map(|array| array.shared_waits).sum();
    let (mut arrays, mut touched) = (Vec::new(), Vec::new());
    for (index, (array, histograms)) in found.iter().zip(histograms).enumerate() {
        let mut used = histograms.finish(sample.len() as f64, array.cluster_teams);
        (used.extent, used.team_extent, used.drift) =
            (array.extent, array.team_extent, array.drift);
        let (mut moves, mut streamed_moves) = (0.0, 0.0);
        let mut accesses = Accesses::default();
        for (site, counts) in totals.sites.iter() {
            if array_of.get(site) == Some(&Some(index)) {
                used.stored_bytes += counts.stored_bytes;
                accesses.add_scaled(counts.accesses, 1.0);
                moves += counts.moves;
                streamed_moves += counts.streamed_moves;
            }
        }
        used.partly_stored_share =
            accesses.partly_stored_sectors / accesses.stored_sectors.max(1.0);
        used.streamed_share = streamed_moves / f64::max(moves, 1.0);
        let bytes = array.extent.min(used.lines.alone.first * LINE as f64);
        let placed = array.range.map(|range| Touched {
            range,
            serial: spaces.serial(range),
            bytes,
        });
        // The host has just written the scalars, through L2.
        used.since_last_launch = placed.map_or(Some(0.0), |placed| recent.bytes_since(&placed));
        touched.push(placed);
        arrays.push(used);
    }

    let atomics = atomics::scale_up(&sampled_atomics(sample, &studies, &roles), &mut totals);
    let mut profile = KernelProfile {
        teams: teams(sampler, work, &studies, &roles, &totals, program),
        operations: totals.operations(),
        active_lanes: totals.active_lanes(),
        runtime_share: totals.runtime_share(),
        chain: totals.dependences(),
        barriers: totals.barriers,
        heap_calls: sampler.heap_calls as f64,
        accesses: totals.accesses,
        atomics,
        arrays,
        lines: totals.lines(program.program, &array_of),
        at_least: Default::default(),
    };
    profile.teams.shared_waits = (shared_waits / profile.waits().max(1.0)).min(1.0);
    (profile, touched)
}

/// Each team's atomic operations. Those in the one tail that was followed stand for all cut teams.
fn sampled_atomics(
    sample: &[SampledTeam],
    studies: &[TeamStudy],
    roles: &[TeamRole],
) -> Vec<SampledAtomics> {
    let tail = sample.iter().zip(studies).find(|(team, _)| team.has_tail());
    let mut all = Vec::new();
    for ((team, study), role) in sample.iter().zip(studies).zip(roles) {
        let mut turns = study.atomics.clone();
        if let Some((_, with_tail)) = tail.filter(|_| team.is_cut()) {
            turns.merge(&with_tail.final_atomics);
        }
        all.push(SampledAtomics {
            turns,
            weight: role.weight,
            in_cluster: role.in_cluster,
        });
    }
    all
}

fn teams(
    sampler: &Sampler,
    work: &Work,
    studies: &[TeamStudy],
    roles: &[TeamRole],
    totals: &Totals,
    program: &CompiledProgram,
) -> Teams {
    let scaled = |cycles: fn(&TeamStudy) -> f64| -> f64 {
        let teams = studies.iter().zip(roles);
        teams.map(|(study, role)| cycles(study) * role.weight).sum()
    };
    let (spans, warp_cycles) = (
        scaled(|study| study.span),
        scaled(|study| study.warp_cycles),
    );
    let issues = work.issues.max(1) as f64;
    let busy = (issues * issues / sampler.squared_issues.max(1.0)).max(1.0);
    let variables = program.program.image.variables();
    Teams {
        launched: sampler
            .strata
            .values()
            .map(|stratum| stratum.teams as f64)
            .sum(),
        busy,
        longest_share: work.busiest_team_issues as f64 / issues,
        warps: sampler.sample[0].warps.len() as u32,
        registers: (totals.live_words + FURTHER_REGISTERS)
            .next_multiple_of(8)
            .min(MAX_REGISTERS),
        shared_bytes: totals
            .shared_variables
            .iter()
            .map(|&index| variables[index].size)
            .sum(),
        serial_share: spans / warp_cycles.max(1.0),
        shared_waits: 0.0,
        span: spans / busy,
    }
}
