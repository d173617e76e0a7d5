//! Finds for each touch of the sample how long ago the same data was touched.
//!
//! All touches are sorted by line and time, as if the sampled teams had started together. Each line
//! is then replayed twice: once for each team alone, and once for the whole cluster.

use micsim_sim_core::profile::{ArrayUse, NOMINAL_WAIT, SharedReuse};

use super::histogram::{Age, Histogram, NEVER};
use super::machine_code::RequestKind;
use super::scatter::{LastLine, Runs, scatter};
use super::study::TeamStudy;
use super::totals::SiteTable;
use super::touches::{Touch, Touches};

/// What the reuse of a sampled team is scaled by.
#[derive(Clone, Copy)]
pub(super) struct TeamRole {
    /// The number of teams that it stands for.
    pub(super) weight: f64,
    pub(super) in_cluster: bool,
}

/// When a piece of data was last touched.
#[derive(Clone, Copy, Default)]
struct LastTouch {
    time: Option<u32>,
    /// The age at the last touch that did not closely follow another.
    age_when_fetched: Age,
    /// The wait of that touch.
    fetched_in: u32,
}

impl LastTouch {
    /// Touches the data, and returns its age.
    fn touch(&mut self, touch: &Touch) -> Age {
        let now = touch.time;
        let age = self.time.replace(now).map_or(NEVER, |then| now - then);
        // A load that comes while the data is still on its way waits as long as the first did.
        if u64::from(age) > NOMINAL_WAIT / 2 {
            (self.age_when_fetched, self.fetched_in) = (age, touch.wait);
        }
        age
    }
}

/// The last touches of one line, by one team or by the cluster.
#[derive(Clone, Copy, Default)]
struct LineState {
    line: LastTouch,
    sectors: [LastTouch; 4],
    bursts: [LastTouch; 2],
    stored_bursts: [LastTouch; 2],
}

/// What is counted of a touch. The names are those of [`ArrayUse`].
#[derive(Clone, Copy)]
enum Measure {
    Lines,
    LoadedSectors,
    LoadedBursts,
    StoredBursts,
}

const MEASURES: usize = Measure::StoredBursts as usize + 1;

impl LineState {
    /// Applies `touch`, and passes each age that it has to `count`. Returns what a load waits for.
    #[inline(always)]
    fn apply(&mut self, touch: &Touch, mut count: impl FnMut(Measure, Age)) -> Wait {
        let (mut oldest, mut is_shared) = ([0; 2], false);
        count(Measure::Lines, self.line.touch(touch));
        for (index, sector) in self.sectors.iter_mut().enumerate() {
            if touch.sectors >> index & 1 == 1 {
                let age = sector.touch(touch);
                is_shared |= sector.age_when_fetched == NEVER && sector.fetched_in != touch.wait;
                oldest[0] = oldest[0].max(sector.age_when_fetched);
                if touch.kind == RequestKind::Load {
                    count(Measure::LoadedSectors, age);
                }
            }
        }
        for (index, burst) in self.bursts.iter_mut().enumerate() {
            if touch.sectors >> (2 * index) & 0b11 != 0 {
                let age = burst.touch(touch);
                oldest[1] = oldest[1].max(burst.age_when_fetched);
                if touch.kind != RequestKind::Store {
                    count(Measure::LoadedBursts, age);
                }
                if touch.kind != RequestKind::Load {
                    count(
                        Measure::StoredBursts,
                        self.stored_bursts[index].touch(touch),
                    );
                }
            }
        }
        Wait {
            ages: oldest,
            array: None,
            is_shared,
        }
    }
}

/// The histograms of one array. Those in an array of histograms are indexed by [`Measure`].
#[derive(Clone, Default)]
pub(super) struct ArrayReuse {
    /// All teams, each alone, scaled up to the launch.
    launch: [Histogram; MEASURES],
    /// The cluster's teams, each alone.
    alone: [Histogram; MEASURES],
    /// The cluster's teams together.
    together: [Histogram; MEASURES],
    /// The waits by sector, and by burst.
    waits: [Histogram; 2],
    /// The lines of teams outside the cluster, and those of them that the cluster touches too.
    distant_lines: f64,
    common_lines: f64,
    /// The runs of adjacent lines of all teams, each alone, and of the cluster's teams together.
    runs_alone: Runs,
    runs_together: Runs,
    /// The waits for data that another warp of the team is fetching, scaled up to the launch.
    pub(super) shared_waits: f64,
}

impl ArrayReuse {
    /// The reuse in an [`ArrayUse`]. Of the `sampled_teams`, `cluster_teams` are in the cluster and
    /// touch the array.
    pub(super) fn finish(&self, sampled_teams: f64, cluster_teams: f64) -> ArrayUse {
        let [lines, loaded_sectors, loaded_bursts, stored_bursts] = std::array::from_fn(|index| {
            let (launch, alone) = (&self.launch[index], &self.alone[index]);
            let among_neighbours =
                launch.among_neighbours(alone, &self.together[index], cluster_teams);
            SharedReuse {
                alone: launch.reuse(),
                among_neighbours: among_neighbours.reuse(),
            }
        });
        ArrayUse {
            common_share: self.common_lines / self.distant_lines.max(1.0),
            lines,
            loaded_sectors,
            loaded_bursts,
            stored_bursts,
            waits_for_sectors: self.waits[0].reuse(),
            waits_for_bursts: self.waits[1].reuse(),
            scatter: scatter(self.runs_alone, sampled_teams, self.runs_together),
            ..ArrayUse::default()
        }
    }
}

/// The oldest data that a wait is for, and the array that has it.
#[derive(Clone, Copy, Default)]
struct Wait {
    /// The age of the oldest sector, and that of the oldest burst.
    ages: [Age; 2],
    array: Option<u32>,
    /// Whether another warp of the team is fetching some of the data.
    is_shared: bool,
}

/// The reuse of each of `arrays` arrays, which are numbered from the smallest to the largest.
pub(super) fn measure(
    touches: Touches,
    studies: &[TeamStudy],
    roles: &[TeamRole],
    array_of: &SiteTable<Option<usize>>,
    arrays: usize,
) -> Vec<ArrayReuse> {
    let mut reuse = vec![ArrayReuse::default(); arrays];
    let mut waits = Vec::from_iter(
        studies
            .iter()
            .map(|team| vec![Wait::default(); team.waits.len()]),
    );
    let mut of_teams = vec![LineState::default(); studies.len()];
    let mut last_of_teams = vec![LastLine::default(); studies.len()];
    let mut last_of_cluster = LastLine::default();
    touches.for_each_line(|line, of_line| {
        let mut of_cluster = LineState::default();
        let is_in_cluster = of_line
            .iter()
            .any(|touch| roles[touch.team as usize].in_cluster);
        for touch in of_line {
            let Some(&Some(index)) = array_of.get(touch.site) else {
                continue;
            };
            let (array, team) = (&mut reuse[index], touch.team as usize);
            let (role, weight) = (roles[team], f64::from(touch.weight));
            if !role.in_cluster && of_teams[team].line.time.is_none() {
                array.distant_lines += 1.0;
                array.common_lines += f64::from(u8::from(is_in_cluster));
            }
            array
                .runs_alone
                .add(line, touch.time, &mut last_of_teams[team]);
            let Wait {
                ages, is_shared, ..
            } = of_teams[team].apply(touch, |measure, age| {
                array.launch[measure as usize].add(age, weight * role.weight);
                if role.in_cluster {
                    array.alone[measure as usize].add(age, weight);
                }
            });
            if role.in_cluster {
                array
                    .runs_together
                    .add(line, touch.time, &mut last_of_cluster);
                of_cluster.apply(touch, |measure, age| {
                    array.together[measure as usize].add(age, weight)
                });
            }
            if touch.kind == RequestKind::Load {
                let wait = &mut waits[team][touch.wait as usize];
                // Of two arrays that are new to a team, the larger is less likely to be in a cache.
                if (ages[1], ages[0], Some(index as u32)) > (wait.ages[1], wait.ages[0], wait.array)
                {
                    wait.array = Some(index as u32);
                }
                wait.is_shared |= is_shared;
                wait.ages = [0, 1].map(|unit| wait.ages[unit].max(ages[unit]));
            }
        }
        for touch in of_line {
            let of_team = &mut of_teams[touch.team as usize];
            if of_team.line.time.is_some() {
                *of_team = LineState::default();
            }
        }
    });

    for ((waits, study), role) in waits.iter().zip(studies).zip(roles) {
        for (wait, &weight) in waits.iter().zip(&study.waits) {
            let Some(index) = wait.array.map(|it| it as usize) else {
                continue;
            };
            if wait.is_shared {
                reuse[index].shared_waits += f64::from(weight) * role.weight;
            }
            for (histogram, age) in reuse[index].waits.iter_mut().zip(wait.ages) {
                histogram.add(age, f64::from(weight) * role.weight);
            }
        }
    }
    reuse
}
