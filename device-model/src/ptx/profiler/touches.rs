//! The sample's touches of arrays, and their order by line and time.
//!
//! A sample has up to millions of touches. So they stay where they were added, and only a word for each
//! is sorted, by a radix sort on its line.

use std::ops::Range;

use super::machine_code::RequestKind;
use crate::ptx::sites::Site;

/// One access of a warp to one line of an array.
#[derive(Clone, Copy)]
pub(super) struct Touch {
    /// The nominal cycles since the team started.
    pub(super) time: u32,
    /// The team's index in the sample.
    pub(super) team: u32,
    pub(super) site: Site,
    /// For a load, the index of its wait in [`TeamStudy::waits`](super::study::TeamStudy::waits).
    pub(super) wait: u32,
    /// How many touches of the team this one stands for.
    pub(super) weight: f32,
    /// A bit for each sector of the line that is touched.
    pub(super) sectors: u8,
    pub(super) kind: RequestKind,
}

/// The bits of a key that hold the index of its touch. The others tell apart all lines of a device.
const INDEX_BITS: u32 = 28;

#[derive(Default)]
pub(super) struct Touches {
    touches: Vec<Touch>,
    /// For each touch, the low bits of its line above its index.
    keys: Vec<u64>,
}

impl Touches {
    /// Has room for so many touches if the system allows, which spares copying them as they grow.
    pub(super) fn expecting(touches: usize) -> Self {
        let mut empty = Self::default();
        _ = (empty.touches.try_reserve(touches)).and(empty.keys.try_reserve(touches));
        empty
    }

    pub(super) fn len(&self) -> usize {
        self.touches.len()
    }

    /// Adds a touch. The limits on a sample's effort keep their number far below what a key can hold.
    #[inline(always)]
    pub(super) fn push(&mut self, line: u64, touch: Touch) {
        debug_assert!(self.len() < 1 << INDEX_BITS);
        self.keys.push(line << INDEX_BITS | self.len() as u64);
        self.touches.push(touch);
    }

    /// The touches with these numbers, in the order in which they were added.
    pub(super) fn among(&mut self, numbers: Range<usize>) -> &mut [Touch] {
        &mut self.touches[numbers]
    }

    /// Passes each line to `visit` in ascending order, with its touches in the order of their times. Lines
    /// are numbered from an arbitrary start.
    pub(super) fn for_each_line(mut self, mut visit: impl FnMut(u64, &[Touch])) {
        let line_of = |key: &u64| key >> INDEX_BITS;
        radsort::sort_by_key(&mut self.keys, line_of);
        let mut of_line = Vec::new();
        for keys in self.keys.chunk_by(|a, b| line_of(a) == line_of(b)) {
            let touch_of = |key: &u64| self.touches[(key % (1 << INDEX_BITS)) as usize];
            of_line.clear();
            of_line.extend(keys.iter().map(touch_of));
            of_line.sort_by_key(|touch| touch.time);
            visit(line_of(&keys[0]), &of_line);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::mix;

    #[test]
    fn touches_come_by_line_then_by_time_then_as_they_were_added() {
        /// The first line of a device.
        const FIRST: u64 = 0xffff_ec00_0000_0000 / 128;
        let drawn = |number: u32, choices: u64| mix(choices, number.into()) % choices;
        let line = |number| FIRST + (drawn(number, 9) << drawn(number, 31));
        let mut expected = Vec::from_iter((0..2000).map(|it| (line(it), drawn(it, 5) as u32, it)));
        let mut touches = Touches::default();
        for &(line, time, wait) in &expected {
            let touch = Touch {
                time,
                team: 0,
                site: Site::UNKNOWN,
                wait,
                weight: 1.0,
                sectors: 1,
                kind: RequestKind::Load,
            };
            touches.push(line, touch);
        }
        let (mut found, mut first) = (Vec::new(), None);
        touches.for_each_line(|line, touches| {
            let line = line - *first.get_or_insert(line) + FIRST;
            found.extend(touches.iter().map(|touch| (line, touch.time, touch.wait)));
        });
        expected.sort();
        assert_eq!(found, expected);
    }
}
