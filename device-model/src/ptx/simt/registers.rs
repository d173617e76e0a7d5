//! A register of one call of a function, for all lanes of a warp.
//!
//! Most values are the same in all lanes, or grow by equal steps from lane to lane, as the counter
//! of a vector loop and its addresses do. Such a value is kept as an [`Affine`] formula, on which an
//! operation costs no more than on one lane. Any other value is kept as a word for each lane.
//!
//! Where lanes have diverged, a register can have its formula for some lanes and words for others.
//! The bits of a word beyond its register's width mean nothing. A predicate is a set of lanes.

use std::array;

use micsim_ptx::Type;

use crate::ptx::arithmetic::extend;
use crate::ptx::warp::{LANES, lanes_in};

/// An index into the registers of a call.
pub(super) type Slot = u32;

/// A word for each lane.
pub(super) type Words = [u64; LANES];

/// The value `base + lane * stride`, which wraps around.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Affine {
    pub(super) base: u64,
    pub(super) stride: u64,
}

impl Affine {
    #[inline]
    pub(super) fn uniform(base: u64) -> Self {
        Self { base, stride: 0 }
    }

    /// The formula that gives `word` for `lane`.
    #[inline]
    pub(super) fn through(lane: usize, word: u64, stride: u64) -> Self {
        let base = word.wrapping_sub(stride.wrapping_mul(lane as u64));
        Self { base, stride }
    }

    #[inline]
    pub(super) fn at(self, lane: usize) -> u64 {
        self.base
            .wrapping_add(self.stride.wrapping_mul(lane as u64))
    }

    /// The value of each lane. Additions become vector instructions, which multiplications of 64 bits would not.
    #[inline]
    fn words(self) -> impl Iterator<Item = u64> {
        let mut next = self.base;
        (0..LANES).map(move |_| {
            let word = next;
            next = word.wrapping_add(self.stride);
            word
        })
    }

    /// Writes the values of `lanes` into `words`.
    #[inline]
    fn write(self, lanes: u32, words: &mut Words) {
        if lanes.count_ones() <= LANES as u32 / 2 {
            return lanes_in(lanes).for_each(|lane| words[lane] = self.at(lane));
        }
        let mut kept = [0; LANES / 2];
        let others = || lanes_in(!lanes).enumerate();
        others().for_each(|(index, lane)| kept[index] = words[lane]);
        (words.iter_mut().zip(self.words())).for_each(|(word, value)| *word = value);
        others().for_each(|(index, lane)| words[lane] = kept[index]);
    }

    /// The bits in which any of `words` differs from its lane's value.
    #[inline]
    fn differing_bits(self, words: &Words) -> u64 {
        let pairs = words.iter().zip(self.words());
        pairs.fold(0, |bits, (word, wanted)| bits | word ^ wanted)
    }

    #[inline]
    pub(super) fn plus(self, constant: u64) -> Self {
        let base = self.base.wrapping_add(constant);
        Self { base, ..self }
    }
}

/// `stride` as a signed number of the width of `ty`.
#[inline]
pub(super) fn narrowed(ty: Type, stride: u64) -> u64 {
    extend(Type::Signed(ty.bits()), stride)
}

pub(super) fn is_integer(ty: Type) -> bool {
    matches!(ty, Type::Bits(_) | Type::Signed(_) | Type::Unsigned(_))
}

/// The lowest and the highest of some lanes.
#[inline]
pub(super) fn ends_of(lanes: u32) -> [usize; 2] {
    [
        lanes.trailing_zeros() as usize % LANES,
        (lanes | 1).ilog2() as usize,
    ]
}

/// Compiled code reaches the formula's base and the words by their offsets.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Register {
    pub(super) words: Words,
    /// For a predicate, the base is the set of lanes in which it holds.
    pub(super) formula: Affine,
    /// The lanes for which `formula` holds. For all others `words` do.
    pub(super) affine: u32,
}

impl Default for Register {
    fn default() -> Self {
        Self {
            words: [0; LANES],
            formula: Affine::default(),
            affine: u32::MAX,
        }
    }
}

impl Register {
    /// The register's formula, if that holds for all `lanes`.
    #[inline]
    pub(super) fn affine(&self, lanes: u32) -> Option<Affine> {
        (lanes & !self.affine == 0).then_some(self.formula)
    }

    /// The formula of `lanes` in a register of type `ty`, if one is known. A predicate's is 0 or 1.
    #[inline]
    pub(super) fn known_formula(&self, ty: Type, lanes: u32) -> Option<Affine> {
        if ty == Type::Predicate {
            let holds = self.predicate() & lanes;
            return (holds == 0 || holds == lanes).then_some(Affine::uniform((holds != 0).into()));
        }
        let Affine { base, stride } = self.affine(lanes)?;
        let stride = narrowed(ty, stride);
        (stride == 0 || is_integer(ty)).then_some(Affine { base, stride })
    }

    /// The formula with this stride that gives the values of `lanes`, if one does.
    #[inline]
    pub(super) fn formula_with(&self, stride: u64, ty: Type, lanes: u32) -> Option<Affine> {
        match self.known_formula(ty, lanes) {
            Some(formula) if formula.stride == stride => return Some(formula),
            _ if ty == Type::Predicate => return None,
            _ => {}
        }
        let [first, last] = ends_of(lanes);
        let formula = Affine::through(first, self.word(first), stride);
        let fits = |lane| narrowed(ty, self.word(lane) ^ formula.at(lane)) == 0;
        let all_fit = || match lanes {
            u32::MAX if self.affine == 0 => narrowed(ty, formula.differing_bits(&self.words)) == 0,
            u32::MAX => narrowed(ty, formula.differing_bits(&self.all_words())) == 0,
            _ => lanes_in(lanes).all(fits),
        };
        (fits(last) && all_fit()).then_some(formula)
    }

    /// A formula that gives the values of `lanes`, if one is known or the lowest two lanes show one.
    #[inline]
    pub(super) fn fitted_formula(&self, ty: Type, lanes: u32) -> Option<Affine> {
        self.known_formula(ty, lanes).or_else(|| {
            let [first, _] = ends_of(lanes);
            let stride = match is_integer(ty) && lanes >> first & 2 != 0 {
                true => narrowed(ty, self.word(first + 1).wrapping_sub(self.word(first))),
                false => 0,
            };
            self.formula_with(stride, ty, lanes)
        })
    }

    /// The value of `lanes` in a register of type `ty`, if they all have the same.
    #[inline]
    pub(super) fn common_value(&self, ty: Type, lanes: u32) -> Option<u64> {
        Some(extend(ty, self.formula_with(0, ty, lanes)?.base))
    }

    #[inline]
    pub(super) fn word(&self, lane: usize) -> u64 {
        if self.affine >> lane & 1 == 1 {
            self.formula.at(lane)
        } else {
            self.words[lane]
        }
    }

    /// The [word](Self::word) of each lane.
    #[inline]
    fn all_words(&self) -> Words {
        let mut words = self.words;
        self.formula.write(self.affine, &mut words);
        words
    }

    /// The value of one lane, extended as the register's type `ty` says.
    #[inline]
    pub(super) fn value(&self, ty: Type, lane: usize) -> u64 {
        match ty {
            Type::Predicate => (self.predicate() >> lane & 1).into(),
            _ => extend(ty, self.word(lane)),
        }
    }

    /// The [value](Self::value) of each lane.
    #[inline]
    pub(super) fn values(&self, ty: Type) -> Words {
        if ty == Type::Predicate {
            return array::from_fn(|lane| self.value(ty, lane));
        }
        let mut words = self.all_words();
        if ty.bits() < 64 {
            words.iter_mut().for_each(|word| *word = extend(ty, *word));
        }
        words
    }

    /// Gives each of `lanes` its word, in a register of type `ty`.
    #[inline]
    pub(super) fn set_values(&mut self, ty: Type, lanes: u32, words: &Words) {
        if lanes == u32::MAX && ty != Type::Predicate {
            (self.words, self.affine) = (*words, 0);
        } else {
            lanes_in(lanes).for_each(|lane| self.set_value(ty, lane, words[lane]));
        }
    }

    /// Has `lanes` keep their values as words.
    #[inline]
    pub(super) fn expand(&mut self, lanes: u32) {
        if lanes & self.affine != 0 {
            self.formula.write(lanes & self.affine, &mut self.words);
        }
        self.affine &= !lanes;
    }

    /// Gives `lanes` the value `formula`. Of the other lanes, only `others` keep theirs.
    #[inline]
    pub(super) fn set_affine(&mut self, [lanes, others]: [u32; 2], formula: Affine) {
        if formula != self.formula {
            self.expand(others);
            self.formula = formula;
        }
        self.affine |= lanes;
    }

    /// Gives `lanes` the same value in a register of type `ty`. Only `others` keep theirs.
    #[inline]
    pub(super) fn set_uniform(&mut self, ty: Type, [lanes, others]: [u32; 2], word: u64) {
        match ty {
            Type::Predicate => self.set_predicate(lanes, (word as u32 & 1).wrapping_neg()),
            _ => self.set_affine([lanes, others], Affine::uniform(word)),
        }
    }

    /// Sets the value of one lane in a register of type `ty`.
    #[inline]
    pub(super) fn set_value(&mut self, ty: Type, lane: usize, word: u64) {
        if ty == Type::Predicate {
            return self.set_predicate(1 << lane, (word as u32 & 1) << lane);
        }
        self.affine &= !(1 << lane);
        self.words[lane] = word;
    }

    /// Has `lanes` keep their values as a formula, if one fits. Only `others` keep theirs.
    pub(super) fn fit(&mut self, ty: Type, [lanes, others]: [u32; 2]) {
        if let Some(formula) = self
            .fitted_formula(ty, lanes)
            .filter(|_| ty != Type::Predicate)
        {
            self.set_affine([lanes, others], formula);
        }
    }

    /// Gives `lanes` the formula with this stride that passes through the lowest one's value. Only `others` keep theirs.
    #[cfg(feature = "jit")]
    pub(super) fn continue_lowest(&mut self, ty: Type, [lanes, others]: [u32; 2], stride: u64) {
        let [lowest, _] = ends_of(lanes);
        let word = self.value(ty, lowest);
        match ty {
            Type::Predicate => self.set_uniform(ty, [lanes, others], word),
            _ => self.set_affine([lanes, others], Affine::through(lowest, word, stride)),
        }
    }

    /// Copies the value that `lanes` have in another register. Only `others` keep theirs.
    #[inline]
    pub(super) fn copy_from(&mut self, from: &Self, [lanes, others]: [u32; 2]) {
        match from.affine(lanes) {
            Some(formula) => self.set_affine([lanes, others], formula),
            None if others == 0 && from.affine & lanes == 0 => {
                self.words = from.words;
                self.affine &= !lanes;
            }
            None => {
                lanes_in(lanes).for_each(|lane| self.words[lane] = from.word(lane));
                self.affine &= !lanes;
            }
        }
    }

    /// The lanes in which a predicate holds.
    #[inline]
    pub(super) fn predicate(&self) -> u32 {
        self.formula.base as u32
    }

    #[inline]
    fn set_predicate(&mut self, lanes: u32, holds: u32) {
        self.formula.base = (self.predicate() & !lanes | holds & lanes).into();
    }
}
