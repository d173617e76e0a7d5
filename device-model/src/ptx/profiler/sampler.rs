//! The probe that picks a sample of a launch's teams, and keeps the paths of their lanes.
//!
//! Followed warps run on the interpreter, so the sample is kept to about a hundredth of the launch:
//!
//! - the first team, whose length tells how many more can be afforded;
//! - a *cluster* of adjacent teams a third of the way in, which shows what neighbours share;
//! - a few teams that follow one whose length is unlike any in the sample.
//!
//! A team that is too long is *cut*: only the start of each warp is followed. The cluster's last
//! team is followed again near its end, where the atomic operations of a reduction are. The lengths
//! of all teams are counted exactly, so that the sample can be scaled up.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;

use crate::ptx::code::LaneMode;
use crate::ptx::path::PathPiece;
use crate::ptx::probe::{Deputy, Probe, Subscription, TeamCounts};

/// The effort of following one lane through one instruction is 1. That of studying the warp's
/// instruction afterwards, however many lanes it has, is this.
pub(super) const EFFORT_PER_ISSUE: u64 = 4;

/// A sample may take an effort of 1 for this many instructions of the launch, within the limits.
pub(super) const INSTRUCTIONS_PER_EFFORT: u64 = 128;
const LEAST_EFFORT: u64 = 2 << 20;
const MOST_EFFORT: u64 = 8 << 20;

/// No warp is cut before this effort, which takes it well past the start of the device's runtime.
const LEAST_EFFORT_OF_WARP: u64 = 100 << 10;

/// The most teams that are added to the sample because of their length.
const MAX_UNUSUAL_TEAMS: usize = 4;

/// What lanes ran together, between two changes from one lane for the warp to all lanes or back.
#[derive(Default)]
pub(super) struct Segment {
    pub(super) is_uniform: bool,
    /// The path of each lane, up to the last that has one.
    pub(super) paths: Vec<Vec<u64>>,
}

#[derive(Default)]
pub(super) struct SampledWarp {
    /// The stretch that was followed first.
    pub(super) head: Vec<Segment>,
    /// The warp's end, if the warp was cut and then followed again.
    pub(super) tail: Vec<Segment>,
    /// The warp's issues at the start of `head`, once that has begun.
    head_start: Option<u64>,
    /// The warp's issues at the end of `head`, if the warp was cut.
    cut_at: Option<u64>,
    issues: u64,
    effort: u64,
}

impl SampledWarp {
    pub(super) fn is_cut(&self) -> bool {
        self.cut_at.is_some()
    }

    /// The issues outside `head`, for each issue inside.
    pub(super) fn unseen_per_seen(&self) -> f64 {
        let start = self.head_start.unwrap_or(0);
        let seen = self.cut_at.unwrap_or(self.issues).saturating_sub(start);
        self.issues.saturating_sub(seen) as f64 / seen.max(1) as f64
    }
}

pub(super) struct SampledTeam {
    pub(super) number: u32,
    pub(super) in_cluster: bool,
    pub(super) warps: Vec<SampledWarp>,
    pub(super) issues: u64,
    /// The effort after which the team's warps are cut.
    allowance: u64,
    effort: u64,
    /// The issues after which each warp is followed again. Empty if none is.
    tail_starts: Vec<u64>,
}

impl SampledTeam {
    pub(super) fn is_cut(&self) -> bool {
        self.warps.iter().any(SampledWarp::is_cut)
    }

    /// Whether the ends of the team's warps were followed after a cut.
    pub(super) fn has_tail(&self) -> bool {
        !self.tail_starts.is_empty() && self.is_cut()
    }
}

/// The teams of about one length.
#[derive(Clone, Copy, Default)]
pub(super) struct Stratum {
    pub(super) teams: u64,
    pub(super) issues: u64,
}

/// The number of the stratum of a team of this many issues. A stratum spans a factor of two.
pub(super) fn stratum_of(issues: u64) -> u32 {
    issues.max(1).ilog2()
}

/// What tells a launch from others of the same kernel, after only its first team.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Signature {
    pub(super) issues: u64,
    pub(super) bytes: u64,
}

impl Signature {
    /// The larger of the relative differences in issues and in bytes.
    pub(super) fn difference(self, other: Self) -> f64 {
        /// Alignment alone can change a small launch's traffic by a few lines.
        const FEW_LINES: u64 = 4 << 10;
        let relative =
            |a: u64, b: u64, least: u64| a.abs_diff(b) as f64 / a.max(b).max(least) as f64;
        relative(self.issues, other.issues, 1).max(relative(self.bytes, other.bytes, FEW_LINES))
    }
}

/// The earlier launches whose profiles could serve for this one.
pub(super) struct Precedents {
    pub(super) first_teams: Vec<Signature>,
    /// How far this launch's first team may differ from one of those.
    pub(super) tolerance: f64,
    /// Whether the first team is followed all the same, for its [landmarks](super::landmarks).
    pub(super) need_landmarks: bool,
}

/// The probe of one launch.
pub(crate) struct Sampler {
    teams: u32,
    /// Present for as long as the launch may prove to be like an earlier one, and is not sampled.
    precedents: Option<Precedents>,
    cluster: Range<u32>,
    allowance_of_team: u64,
    unusual_teams: usize,
    /// The issues of each warp of the last team that finished.
    last_warps: Vec<u64>,
    running: Option<SampledTeam>,
    pub(super) sample: Vec<SampledTeam>,
    pub(super) first_team: Signature,
    pub(super) strata: BTreeMap<u32, Stratum>,
    /// The sum of the squares of the teams' issues.
    pub(super) squared_issues: f64,
    pub(super) heap_calls: u64,
}

impl Sampler {
    pub(super) fn new(teams: u32, precedents: Option<Precedents>) -> Self {
        Self {
            teams,
            precedents,
            cluster: 0..0,
            allowance_of_team: LEAST_EFFORT / u64::from(teams.clamp(1, 3)),
            unusual_teams: 0,
            last_warps: Vec::new(),
            running: None,
            sample: Vec::new(),
            first_team: Signature::default(),
            strata: BTreeMap::new(),
            squared_issues: 0.0,
            heap_calls: 0,
        }
    }

    /// Whether the launch has proved to be like an earlier one, and so has no sample to be studied.
    pub(super) fn has_precedent(&self) -> bool {
        self.precedents.is_some() || self.sample.is_empty()
    }

    /// The launch's first team, if it was followed.
    pub(super) fn sampled_first_team(&self) -> Option<&SampledTeam> {
        self.sample.first().filter(|team| team.number == 0)
    }

    /// The effort that the sample took.
    pub(super) fn effort(&self) -> u64 {
        self.sample.iter().map(|team| team.effort).sum()
    }

    /// The length of the paths of each warp's first lane. A warp of one lane has fewer accesses than that.
    pub(super) fn words_of_first_lanes(&self) -> usize {
        let warps = self.sample.iter().flat_map(|team| &team.warps);
        let segments = warps.flat_map(|warp| &warp.head);
        segments
            .filter_map(|it| it.paths.first())
            .map(Vec::len)
            .sum()
    }

    /// Chooses the cluster, on the assumption that all teams are as long as the first.
    fn plan_cluster(&mut self, first: &TeamCounts) {
        /// A cluster has about this many warps, or more if they can be afforded.
        const LEAST_WARPS: u64 = 16;
        const LARGEST_SHARE_OF_TEAMS: u64 = 64;
        let teams = u64::from(self.teams);
        let effort = (first.instructions.saturating_mul(teams) / INSTRUCTIONS_PER_EFFORT)
            .clamp(LEAST_EFFORT, MOST_EFFORT);
        let whole_team = first.instructions + EFFORT_PER_ISSUE * first.issues();
        let least = (LEAST_WARPS / first.warp_issues.len() as u64).clamp(2, 8);
        let affordable = (effort / whole_team.max(1)).min(teams / LARGEST_SHARE_OF_TEAMS);
        let size = affordable.max(least);
        let start = (teams / 3).max(1);
        self.cluster = start as u32..(start + size).min(teams) as u32;
        self.allowance_of_team = effort / least;
    }

    /// Whether a team of so many issues is of a length that the sample lacks.
    fn is_unusual(&self, issues: u64) -> bool {
        let stratum = stratum_of(issues);
        let mut sample = self.sample.iter();
        !sample.any(|team| stratum_of(team.issues).abs_diff(stratum) <= 1)
    }
}

impl Deputy for Sampler {}

impl Probe for Sampler {
    fn subscription(&self) -> Subscription {
        Subscription::default()
    }

    fn would_follow_team(&self, number: u32, issues_before: Option<u64>) -> bool {
        let may_add = self.precedents.is_none() && self.unusual_teams < MAX_UNUSUAL_TEAMS;
        let awaits_cluster = self.sample.is_empty() && number < self.cluster.start;
        number == 0
            || self.cluster.contains(&number)
            || may_add
                && !awaits_cluster
                && issues_before.is_some_and(|issues| self.is_unusual(issues))
    }

    fn follows_team(&mut self, number: u32, warps: usize) -> bool {
        if !self.would_follow_team(number, Some(self.last_warps.iter().sum())) {
            return false;
        }
        let in_cluster = self.cluster.contains(&number);
        self.unusual_teams += usize::from(number > 0 && !in_cluster);
        let mut tail_starts = Vec::new();
        if in_cluster && number + 1 == self.cluster.end {
            // A turn may be this long, and following starts only with a turn.
            let margin = LaneMode::Uniform.quantum() * 5 / 4;
            let ends = self.last_warps.iter();
            tail_starts = ends.map(|end| end.saturating_sub(margin)).collect();
        }
        self.running = Some(SampledTeam {
            number,
            in_cluster,
            warps: std::iter::repeat_with(SampledWarp::default)
                .take(warps)
                .collect(),
            issues: 0,
            allowance: self.allowance_of_team,
            effort: 0,
            tail_starts,
        });
        true
    }

    fn deputy(&self, first: u32, is_next: bool) -> Option<Box<dyn Deputy>> {
        // The tails of the cluster's last team start where the team before it has ended. Without a sample, all
        // teams after the cluster would seem unusual.
        let lacks_tails = first + 1 == self.cluster.end && !is_next;
        if lacks_tails || self.sample.is_empty() {
            return None;
        }
        Some(Box::new(Self {
            cluster: self.cluster.clone(),
            allowance_of_team: self.allowance_of_team,
            unusual_teams: MAX_UNUSUAL_TEAMS,
            last_warps: self.last_warps.clone(),
            ..Self::new(self.teams, None)
        }))
    }

    fn hear_from(&mut self, deputy: &mut dyn Deputy, number: u32) {
        if let Some(deputy) = (deputy as &mut dyn Any).downcast_mut::<Self>() {
            self.running = (deputy.sample.extract_if(.., |team| team.number == number)).next();
        }
    }

    fn follows_turn(&mut self, index: usize, issues: u64) -> bool {
        if let Some(precedents) = self.precedents.as_ref().filter(|it| !it.need_landmarks) {
            // A launch of few teams cannot wait for the end of the first to prove unlike the others.
            let longest = precedents.first_teams.iter().map(|team| team.issues).max();
            if issues <= 2 * longest.unwrap_or(0) || self.teams > 1 {
                return false;
            }
            self.precedents = None;
        }
        let Some(team) = &mut self.running else {
            return false;
        };
        let warp = &mut team.warps[index];
        warp.head_start.get_or_insert(issues);
        if warp.cut_at.is_none() {
            if team.effort < team.allowance || warp.effort < LEAST_EFFORT_OF_WARP {
                return true;
            }
            warp.cut_at = Some(issues);
        }
        let margin = LaneMode::Uniform.quantum() * 2;
        let tail_start = team.tail_starts.get(index);
        tail_start.is_some_and(|&start| (start..start + margin).contains(&issues))
    }

    fn path(&mut self, piece: PathPiece) {
        let Some(team) = &mut self.running else {
            return;
        };
        let warp = &mut team.warps[piece.warp];
        let per_instruction = 1 + EFFORT_PER_ISSUE * u64::from(piece.lane == 0);
        warp.effort += piece.instructions * per_instruction;
        team.effort += piece.instructions * per_instruction;
        let segments = match warp.cut_at {
            None => &mut warp.head,
            Some(_) => &mut warp.tail,
        };
        if segments
            .last()
            .is_none_or(|last| last.is_uniform != piece.is_uniform)
        {
            segments.push(Segment {
                is_uniform: piece.is_uniform,
                paths: Vec::new(),
            });
        }
        if let Some(Segment { paths, .. }) = segments.last_mut() {
            if paths.len() <= piece.lane {
                paths.resize(piece.lane + 1, Vec::new());
            }
            paths[piece.lane].extend_from_slice(piece.words);
        }
    }

    fn heap_called(&mut self) {
        self.heap_calls += 1;
    }

    fn team_counted(&mut self, number: u32, counts: &TeamCounts) {
        let issues = counts.issues();
        let stratum = self.strata.entry(stratum_of(issues)).or_default();
        stratum.teams += 1;
        stratum.issues += issues;
        self.squared_issues += issues as f64 * issues as f64;
        self.last_warps.clear();
        self.last_warps.extend(counts.warp_issues);

        if let Some(mut team) = self.running.take().filter(|team| team.effort > 0) {
            team.issues = issues;
            for (warp, &issues) in team.warps.iter_mut().zip(counts.warp_issues) {
                warp.issues = issues;
            }
            self.sample.push(team);
        }
        if number == 0 {
            let first_team = Signature {
                issues,
                bytes: counts.bytes,
            };
            self.first_team = first_team;
            self.precedents.take_if(|precedents| {
                let mut known = precedents.first_teams.iter();
                !known.any(|known| known.difference(first_team) <= precedents.tolerance)
            });
            if self.precedents.is_none() {
                self.plan_cluster(counts);
            }
        }
    }
}
