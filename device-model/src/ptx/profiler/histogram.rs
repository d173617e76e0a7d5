//! Histograms of reuse times while they are being filled, with four buckets to an octave.

use micsim_sim_core::profile::Reuse;

/// The nominal cycles since the same data was last touched, or [`NEVER`].
pub(super) type Age = u32;

/// The age of data that was not touched before.
pub(super) const NEVER: Age = Age::MAX;

/// Ages up to this one share the first bucket, and count as no time at all.
const YOUNGEST: f32 = 1.0;

/// A bucket is an `f32` without this many bits of its fraction.
const DROPPED_BITS: u32 = 21;

fn bucket(age: Age) -> usize {
    (((age as f32).max(YOUNGEST).to_bits() - YOUNGEST.to_bits()) >> DROPPED_BITS) as usize
}

/// The age in the middle of a bucket.
fn middle(bucket: usize) -> f32 {
    if bucket == 0 {
        return 0.0;
    }
    let fraction = ((bucket as u32) << DROPPED_BITS) + (1 << (DROPPED_BITS - 1));
    f32::from_bits(YOUNGEST.to_bits() + fraction)
}

/// The buckets up to the one of the highest age.
const BUCKETS: usize = 4 * Age::BITS as usize + 1;

#[derive(Clone)]
pub(super) struct Histogram {
    first: f64,
    again: [f64; BUCKETS],
}

impl Default for Histogram {
    fn default() -> Self {
        Self {
            first: 0.0,
            again: [0.0; BUCKETS],
        }
    }
}

impl Histogram {
    #[inline(always)]
    pub(super) fn add(&mut self, age: Age, count: f64) {
        match age {
            NEVER => self.first += count,
            _ => self.again[bucket(age)] += count,
        }
    }

    /// The buckets up to the last that is not empty.
    fn filled(&self) -> &[f64] {
        let last = self.again.iter().rposition(|&count| count != 0.0);
        &self.again[..last.map_or(0, |last| last + 1)]
    }

    /// The touches of `self` that stay misses among neighbours, at each size of cache.
    ///
    /// `alone` and `together` are the touches of a cluster of `teams` teams, if each had its own
    /// cache and if all shared one. The first team misses as if it were alone, and the others share
    /// the rest of the misses.
    pub(super) fn among_neighbours(&self, alone: &Self, together: &Self, teams: f64) -> Self {
        let histograms = [self, alone, together].map(|it| (it.first, it.filled()));
        let missing = |bucket: usize| {
            // The touches that are first ones, or in `bucket` or a later one.
            let [own, alone, together] =
                histograms.map(|(first, again)| first + again.iter().skip(bucket).sum::<f64>());
            let mut share = 1.0;
            if alone > 0.0 && teams > 1.0 {
                share = ((together * teams - alone) / ((teams - 1.0) * alone)).clamp(0.0, 1.0);
            }
            share * own
        };
        let buckets = self.filled().len().max(together.filled().len());
        let mut result = Self {
            first: missing(buckets),
            ..Self::default()
        };
        let mut older = result.first;
        for bucket in (0..buckets).rev() {
            result.again[bucket] = (missing(bucket) - older).max(0.0);
            older += result.again[bucket];
        }
        result
    }

    pub(super) fn reuse(&self) -> Reuse {
        /// A bucket with less than this share of the touches is only the error of a subtraction.
        const NEGLIGIBLE: f64 = 1e-9;
        let least = NEGLIGIBLE * (self.first + self.filled().iter().sum::<f64>());
        let filled = self
            .again
            .iter()
            .enumerate()
            .filter(|&(_, &count)| count > least);
        Reuse {
            first: self.first,
            again: filled
                .map(|(bucket, &count)| (middle(bucket), count as f32))
                .collect(),
        }
    }
}
