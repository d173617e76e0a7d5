//! Finds where a launch has the arrays that an earlier launch like it was seen to touch.
//!
//! A kernel's first launch finds the caches cold, and its later ones may not. That is all that sets
//! their profiles apart, and it follows from where their arrays lie. So the second launch need not be
//! studied: its first team accesses each array at the same point of its path as before.

use micsim_sim_core::profile::KernelProfile;

use super::arrays::{RecentArrays, Touched};
use super::sampler::SampledTeam;
use super::spaces::{Extent, Spaces};

/// An index into the words of a team's paths.
#[derive(Clone, Copy)]
struct PathIndex {
    warp: usize,
    segment: usize,
    lane: usize,
    word: usize,
}

impl SampledTeam {
    /// The first word of the team's paths that is an address in `range`.
    fn first_access_to(&self, range: Extent) -> Option<PathIndex> {
        for (warp, sampled) in self.warps.iter().enumerate() {
            for (segment, together) in sampled.head.iter().enumerate() {
                for (lane, path) in together.paths.iter().enumerate() {
                    let is_inside = |word| (range.start..range.end).contains(word);
                    if let Some(word) = path.iter().position(is_inside) {
                        return Some(PathIndex {
                            warp,
                            segment,
                            lane,
                            word,
                        });
                    }
                }
            }
        }
        None
    }

    fn word_at(&self, index: PathIndex) -> Option<u64> {
        let segment = self.warps.get(index.warp)?.head.get(index.segment)?;
        segment.paths.get(index.lane)?.get(index.word).copied()
    }
}

/// An access of a launch's first team to one of the launch's arrays.
pub(super) struct Landmark {
    /// The array's index in the profile.
    array: usize,
    touched: Touched,
    index: PathIndex,
    address: u64,
    /// The allocation around `address`.
    allocation: Extent,
}

impl Landmark {
    /// One for each of a profile's arrays but that of the scalars, if `first_team` accesses them all.
    pub(super) fn of_all(
        arrays: &[Option<Touched>],
        first_team: &SampledTeam,
        spaces: &Spaces,
    ) -> Option<Vec<Self>> {
        let placed = arrays.iter().enumerate();
        let placed = placed.filter_map(|(array, touched)| Some((array, (*touched)?)));
        let landmarks = placed.map(|(array, touched)| {
            let index = first_team.first_access_to(touched.range)?;
            let address = first_team.word_at(index)?;
            Some(Self {
                array,
                touched,
                index,
                address,
                allocation: spaces.allocation_at(address)?,
            })
        });
        landmarks.collect()
    }

    /// The array in another launch, if `first_team` accesses the same offset of an equal allocation.
    fn find_again(&self, first_team: &SampledTeam, spaces: &Spaces) -> Option<Touched> {
        let address = first_team.word_at(self.index)?;
        let moved = |extent: Extent| Extent {
            start: extent
                .start
                .wrapping_sub(self.address)
                .wrapping_add(address),
            end: extent.end.wrapping_sub(self.address).wrapping_add(address),
        };
        let range = moved(self.touched.range);
        (spaces.allocation_at(address)? == moved(self.allocation)).then(|| Touched {
            range,
            serial: spaces.serial(range),
            ..self.touched
        })
    }
}

/// The profile of a launch like the one that had `earlier` and `landmarks`, and the arrays that it touched.
pub(super) fn repeated_profile(
    earlier: &KernelProfile,
    landmarks: &[Landmark],
    first_team: &SampledTeam,
    spaces: &Spaces,
    recent: &RecentArrays,
) -> Option<(KernelProfile, Vec<Touched>)> {
    let (mut profile, mut all_touched) = (earlier.clone(), Vec::new());
    for landmark in landmarks {
        let touched = landmark.find_again(first_team, spaces)?;
        profile.arrays[landmark.array].since_last_launch = recent.bytes_since(&touched);
        all_touched.push(touched);
    }
    Some((profile, all_touched))
}
