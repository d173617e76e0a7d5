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

#[derive(Clone, Default)]
pub(super) struct Histogram {
    first: f64,
    again: Vec<f64>,
}

impl Histogram {
    #[inline(always)]
    pub(super) fn add(&mut self, age: Age, count: f64) {
        if age == NEVER {
            self.first += count;
            return;
        }
        let bucket = bucket(age);
        match self.again.get_mut(bucket) {
            Some(total) => *total += count,
            None => self.open_bucket(bucket, count),
        }
    }

    #[cold]
    fn open_bucket(&mut self, bucket: usize, count: f64) {
        self.again.resize(bucket, 0.0);
        self.again.push(count);
    }

    /// The touches that are first ones, or in `bucket` or a later one.
    fn at_least(&self, bucket: usize) -> f64 {
        self.first + self.again.iter().skip(bucket).sum::<f64>()
    }

    /// The touches of `self` that stay misses among neighbours, at each size of cache.
    ///
    /// `alone` and `together` are the touches of a cluster of `teams` teams, if each had its own
    /// cache and if all shared one. The first team misses as if it were alone, and the others share
    /// the rest of the misses.
    pub(super) fn among_neighbours(&self, alone: &Self, together: &Self, teams: f64) -> Self {
        let missing = |bucket: usize| {
            let (alone, together) = (alone.at_least(bucket), together.at_least(bucket));
            let mut share = 1.0;
            if alone > 0.0 && teams > 1.0 {
                share = ((together * teams - alone) / ((teams - 1.0) * alone)).clamp(0.0, 1.0);
            }
            share * self.at_least(bucket)
        };
        let buckets = self.again.len().max(together.again.len());
        let mut result = Self {
            first: missing(buckets),
            again: vec![0.0; buckets],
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
        let least = NEGLIGIBLE * self.at_least(0);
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
