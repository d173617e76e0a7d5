//! Compiles a [reduction](crate::ptx::simt::reductions) for a whole warp, in the host's vector registers.

use std::collections::BTreeMap;

use cranelift_codegen::ir::types::I64X2;
use cranelift_codegen::ir::{self, InstBuilder};
use micsim_ptx::Type;

use super::operands::words_offset;
use super::translate::Translator;
use super::vector_loop::{Pair, vector_type};
use crate::ptx::code::{Operation, U64};
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::jit::operations::constant;
use crate::ptx::simt::code::{Reduction, SimtCode, Term, TermId, Value};
use crate::ptx::simt::observations::{Form, Forms};
use crate::ptx::simt::registers::Slot;
use crate::ptx::warp::LANES;

impl Reduction {
    /// The distances, as bits, across which a butterfly has made the lanes' values of a term equal.
    fn symmetries(&self, term: TermId) -> usize {
        let Term::Combined(_, _, [a, b]) = self.terms[term] else {
            return 0;
        };
        match [self.terms[a], self.terms[b]] {
            [_, Term::Shuffled(Operation::Xor, distance, own)] if own == a => {
                self.symmetries(a) | distance
            }
            [Term::Shuffled(Operation::Xor, distance, own), _] if own == b => {
                self.symmetries(b) | distance
            }
            _ => 0,
        }
    }

    /// Gives the outputs their forms.
    pub(super) fn apply(&self, code: &SimtCode, forms: &mut Forms) {
        forms.extend(
            self.outputs
                .iter()
                .map(|&(slot, value)| (slot, self.form_of(code, slot, value))),
        );
    }

    fn form_of(&self, code: &SimtCode, slot: Slot, value: Value) -> Form {
        match value {
            _ if code.blocks[self.next as usize].first_lane_only[slot as usize] => Form::UNIFORM,
            Value::Term(term) if self.symmetries(term) != LANES - 1 => Form::Varying,
            _ => Form::UNIFORM,
        }
    }
}

/// The code of one reduction, while it is being emitted.
struct Emission<'a> {
    reduction: &'a Reduction,
    /// The forms of the registers at the start.
    forms: &'a Forms,
    /// The vector for a term and an even lane.
    vectors: BTreeMap<(TermId, usize), ir::Value>,
}

impl Translator<'_, '_> {
    /// Computes the outputs of a reduction, from registers that have `forms`.
    pub(super) fn reduce(&mut self, reduction: &Reduction, forms: &Forms) {
        let mut emission = Emission {
            reduction,
            forms,
            vectors: BTreeMap::new(),
        };
        // An output may replace an input, so all are computed before any is stored.
        let mut vectors = Vec::new();
        for &(slot, value) in &reduction.outputs {
            if let Value::Term(term) = value {
                let lanes = if reduction.form_of(self.plan.code, slot, value) == Form::Varying {
                    LANES
                } else {
                    1
                };
                for lane in (0..lanes).step_by(2) {
                    vectors.push((slot, value, lane, self.two_lanes(&mut emission, term, lane)));
                }
            }
        }
        for (slot, value, lane, vector) in vectors {
            if reduction.form_of(self.plan.code, slot, value) == Form::Varying {
                self.b
                    .set(self.registers, words_offset(slot) + 8 * lane, vector);
            } else {
                let vector = self.cast(vector, vector_type(self.plan.code.types[slot as usize]));
                let base = self.b.ins().extractlane(vector, 0);
                self.store_base(slot, base);
            }
        }
        for &(slot, value) in &reduction.outputs {
            match (value, self.plan.code.types[slot as usize]) {
                (Value::Constant(word), Type::Predicate) => {
                    let holds = constant(self.b, Type::Bits(32), (word & 1).wrapping_neg());
                    self.store_base(slot, holds);
                }
                (Value::Constant(word), _) => {
                    let word = constant(self.b, U64, word);
                    self.store_base(slot, word);
                }
                (Value::Term(_), _) => {}
            }
        }
    }

    /// The words that an even `lane` and the one above have for a term.
    fn two_lanes(&mut self, emission: &mut Emission, term: TermId, lane: usize) -> ir::Value {
        let lane = lane & !emission.reduction.symmetries(term);
        if let Some(&vector) = emission.vectors.get(&(term, lane)) {
            return vector;
        }
        let vector = match emission.reduction.terms[term] {
            Term::Input(slot) => {
                let operand = self.stored(slot, self.plan.form(emission.forms, slot));
                let pair = Pair {
                    first: self.b.word(0),
                    skipped: lane,
                };
                self.vector_of(operand, operand.ty, pair, &[])
            }
            Term::Combined(operation, ty, operands) => {
                let [a, b] = operands.map(|operand| {
                    let vector = self.two_lanes(emission, operand, lane);
                    self.cast(vector, vector_type(ty))
                });
                self.compute_vectors(operation, ty, [a, b, b])
            }
            Term::Shuffled(Operation::Xor, 1, from) => {
                let own = self.two_lanes(emission, from, lane);
                self.rearranged(own, [2, 3, 0, 1])
            }
            Term::Shuffled(Operation::Xor, distance, from) => {
                self.two_lanes(emission, from, lane ^ distance)
            }
            Term::Shuffled(_, 1, from) => {
                let own = self.two_lanes(emission, from, lane);
                match lane + 2 < LANES {
                    true => {
                        let above = self.two_lanes(emission, from, lane + 2);
                        self.picked([own, above], [2, 3, 4, 5])
                    }
                    false => self.rearranged(own, [2, 3, 2, 3]),
                }
            }
            // A lane that has none so far above it keeps its own value.
            Term::Shuffled(_, distance, from) => {
                let source = Some(lane + distance).filter(|&source| source < LANES);
                self.two_lanes(emission, from, source.unwrap_or(lane))
            }
        };
        let vector = self.cast(vector, I64X2);
        emission.vectors.insert((term, lane), vector);
        vector
    }
}
