//! Compiles the shuffles that broadcast one lane, and those that are a step of a reduction.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64, I64X2};
use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData, Value};

use super::lane_loop::LaneLoop;
use super::operands::{Operand, words_offset};
use super::segments::Segment;
use super::translate::{Lanes, Translator};
use crate::ptx::code::{Operation, U32};
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::simt::code::Block;
use crate::ptx::simt::observations::{Form, Forms};
use crate::ptx::simt::registers::Slot;
use crate::ptx::simt::step::{Kind, Step};
use crate::ptx::warp::LANES;

/// The vectors that hold the words of a warp.
const VECTORS: usize = LANES / 2;

impl Translator<'_, '_> {
    /// The source lane or the distance of a shuffle, which all lanes have, as a 64-bit number.
    fn shuffle_operand(&mut self, step: &Step) -> Value {
        let operand = self.stored(step.from[0], Form::UNIFORM);
        let operand = self.value_at(operand, U32, None);
        self.b.ins().uextend(I64, operand)
    }

    /// If `block` ends in a broadcast, a value that is not zero unless its source is a running lane.
    pub(super) fn lacks_source(&mut self, block: &Block, forms: &Forms) -> Option<Value> {
        let step = block.synchronisation.as_ref()?;
        if !matches!(step.kind, Kind::Shuffle(None, _))
            || self.plan.form(forms, step.from[0]) != Form::UNIFORM
        {
            return None;
        }
        let (source, lanes) = (self.shuffle_operand(step), self.running_bits());
        let one = self.b.ins().iconst(I32, 1);
        let source = self.b.ins().ishl(one, source);
        Some(self.b.ins().band_not(source, lanes))
    }

    /// Emits the shuffle that is a segment's only step. Returns whether it may go to `fallback`.
    pub(super) fn shuffle(&mut self, segment: &Segment, fallback: ir::Block) -> bool {
        let step = &self.plan.code.blocks[segment.rank as usize].steps_in(&segment.steps)[0];
        let Kind::Shuffle(operation, pairs) = &step.kind else {
            unreachable!("the segment is planned as a shuffle")
        };
        let forms = Forms::from_iter(segment.inputs.iter().copied());
        let is_needed =
            |pair: &&[Slot; 2]| segment.outputs.iter().any(|&(slot, _)| slot == pair[0]);
        let pairs = Vec::from_iter(
            pairs
                .iter()
                .filter(is_needed)
                .map(|&[to, from]| (to, from, forms[&from])),
        );
        let (operand, lanes) = (self.shuffle_operand(step), self.running_bits());
        let Some(operation) = operation else {
            let source = self.b.ins().band_imm_u(operand, LANES as i64 - 1);
            let changes =
                |&(to, from, form): &(Slot, Slot, Form)| to != from || form != Form::UNIFORM;
            for (to, from, form) in pairs.into_iter().filter(changes) {
                let from @ Operand { ty, .. } = self.stored(from, form);
                let value = self.value_at(from, ty, Some(source));
                self.store_base(to, value);
            }
            return false;
        };

        // Only a whole warp and a distance of 1, 2, 4, 8 or 16 are compiled.
        let idle = self.b.ins().bnot(lanes);
        self.b.branch_if(idle, fallback);
        let formulas = pairs.iter().filter(|&&(.., form)| form != Form::Varying);
        let outputs = formulas
            .map(|&(_, from, form)| (from, self.stored(from, form)))
            .collect();
        self.lane_loop(
            &LaneLoop {
                outputs,
                ..LaneLoop::default()
            },
            Lanes::Constant(u32::MAX),
        );
        let after = self.b.create_block();
        for distance in [1, 2, 4, 8, 16] {
            let next = self.b.create_block();
            let is_other = self
                .b
                .ins()
                .icmp_imm_u(IntCC::NotEqual, operand, distance as i64);
            self.b.branch_if(is_other, next);
            for &(to, from, _) in &pairs {
                match operation {
                    Operation::Xor => self.butterfly(to, from, distance),
                    _ => self.shift_down(to, from, distance),
                }
            }
            self.b.ins().jump(after, &[]);
            self.b.seal_block(next);
            self.b.switch_to_block(next);
        }
        self.b.ins().jump(fallback, &[]);
        self.b.seal_block(after);
        self.b.switch_to_block(after);
        true
    }

    /// The words of `lane` and of the lane above.
    fn two_words(&mut self, slot: Slot, lane: usize) -> Value {
        let offset = (words_offset(slot) + 8 * lane) as i32;
        self.b.ins().load(
            I64X2,
            MemFlagsData::new().with_notrap(),
            self.registers,
            offset,
        )
    }

    fn set_two_words(&mut self, slot: Slot, lane: usize, words: Value) {
        self.b
            .set(self.registers, words_offset(slot) + 8 * lane, words);
    }

    /// Swaps the words of the lanes whose numbers differ in the bit `distance`.
    fn butterfly(&mut self, to: Slot, from: Slot, distance: usize) {
        for lane in (0..VECTORS)
            .map(|index| 2 * index)
            .filter(|lane| lane & distance == 0)
        {
            let low = self.two_words(from, lane);
            if distance == 1 {
                let swapped = self.rearranged(low, [2, 3, 0, 1]);
                self.set_two_words(to, lane, swapped);
            } else {
                let high = self.two_words(from, lane + distance);
                self.set_two_words(to, lane, high);
                self.set_two_words(to, lane + distance, low);
            }
        }
    }

    /// Gives each lane the word of the lane `distance` above it, or its own if there is none.
    fn shift_down(&mut self, to: Slot, from: Slot, distance: usize) {
        for lane in (0..VECTORS).map(|index| 2 * index) {
            let words = match LANES.saturating_sub(lane + distance) {
                0 if to == from => continue,
                0 => self.two_words(from, lane),
                1 => {
                    let own = self.two_words(from, lane);
                    self.rearranged(own, [2, 3, 2, 3])
                }
                _ => self.two_words(from, lane + distance),
            };
            self.set_two_words(to, lane, words);
        }
    }
}
