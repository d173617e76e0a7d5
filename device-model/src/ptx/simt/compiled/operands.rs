//! Where compiled code finds the value of a register, and how it reads that for one lane.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{self, InstBuilder, Value};
use micsim_ptx::Type;

use super::translate::{Lanes, RecentBases, Translator};
use crate::ptx::code::U64;
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::jit::operations::{constant, machine_type, reinterpret};
use crate::ptx::simt::code::Rank;
use crate::ptx::simt::observations::Form;
use crate::ptx::simt::registers::{Register, Slot};

/// Where the lanes' values of a register are, at some point of a segment.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Constant(u64),
    /// The base of a formula, and its stride. A predicate's base is 0 or 1.
    Formula(Value, u64),
    /// The lanes in which a predicate holds.
    Lanes(Value),
    /// The words that this register has when the segment starts.
    Words(Slot),
    /// The result of the loop's step with this index.
    Result(usize),
}

/// A register's value, with the register's type.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub(super) source: Source,
    pub(super) ty: Type,
}

impl Operand {
    pub(super) fn stride(self) -> u64 {
        match self.source {
            Source::Formula(_, stride) => stride,
            _ => 0,
        }
    }
}

pub(super) fn words_offset(slot: Slot) -> usize {
    slot as usize * size_of::<Register>() + offset_of!(Register, words)
}

fn base_offset(slot: Slot) -> usize {
    slot as usize * size_of::<Register>() + offset_of!(Register, formula.base)
}

impl Translator<'_, '_> {
    fn type_of_base(&self, slot: Slot) -> ir::Type {
        match self.plan.code.types[slot as usize] {
            Type::Predicate => I32,
            ty => machine_type(ty),
        }
    }

    /// The base of a register's formula, or the lanes in which a predicate holds.
    pub(super) fn base(&mut self, slot: Slot) -> Value {
        match self.recent.here.contains(&slot) {
            true => self.b.use_var(self.recent.variables[&slot]),
            false => (self.b).get(self.type_of_base(slot), self.registers, base_offset(slot)),
        }
    }

    /// Makes `base`, which memory has too, the [recent](super::translate::RecentBases) one of a register.
    fn keep_recent(&mut self, slot: Slot, base: Value) {
        let ty = self.type_of_base(slot);
        if self.b.func.dfg.value_type(base) != ty {
            self.recent.here.remove(&slot);
            return;
        }
        let variable =
            (self.recent.variables.entry(slot)).or_insert_with(|| self.b.declare_var(ty));
        self.b.def_var(*variable, base);
        self.recent.here.insert(slot);
    }

    /// Loads the recent bases, after the interpreter has written them.
    pub(super) fn reload_recent(&mut self) {
        for slot in std::mem::take(&mut self.recent.here) {
            let base = self.base(slot);
            self.keep_recent(slot, base);
        }
    }

    /// Notes which recent bases the block `next` has on the way from here. An entry has none.
    pub(super) fn pass_recent_to(&mut self, next: Rank) {
        if !self.plan.entries.contains(&next) {
            let RecentBases {
                here, at_blocks, ..
            } = &mut self.recent;
            let on_all_ways = at_blocks.entry(next).or_insert_with(|| here.clone());
            on_all_ways.retain(|slot| here.contains(slot));
        }
    }

    /// Sets a predicate for `lanes` to whether they are in `holds`.
    pub(super) fn store_predicate(&mut self, slot: Slot, holds: Value, lanes: Lanes) {
        let has_others = !matches!(lanes, Lanes::Constant(u32::MAX));
        let new = match has_others && self.plan.outlives_blocks[slot as usize] {
            true => {
                let (old, lanes) = (self.base(slot), self.bits_of(lanes));
                self.b.ins().bitselect(lanes, holds, old)
            }
            false => holds,
        };
        self.store_base(slot, new);
    }

    pub(super) fn store_base(&mut self, slot: Slot, base: Value) {
        self.b.set(self.registers, base_offset(slot), base);
        self.keep_recent(slot, base);
    }

    /// A register as it lies in memory, in `form`.
    pub(super) fn stored(&mut self, slot: Slot, form: Form) -> Operand {
        let ty = self.plan.code.types[slot as usize];
        let source = match (self.plan.code.constant(slot), form, ty) {
            (Some(word), ..) => Source::Constant(word),
            (_, Form::Varying, Type::Predicate) => Source::Lanes(self.base(slot)),
            (_, Form::Varying, _) => Source::Words(slot),
            (_, Form::Affine(_), Type::Predicate) => {
                let (holds, lanes) = (self.base(slot), self.running_bits());
                let holds = self.b.ins().band(holds, lanes);
                Source::Formula(self.b.ins().icmp_imm_u(IntCC::NotEqual, holds, 0), 0)
            }
            (_, Form::Affine(stride), _) => Source::Formula(self.base(slot), stride),
        };
        Operand { source, ty }
    }

    /// The value that a `lane` has in an operand that is no [`Source::Result`], as a `ty`. Without a
    /// lane, that is the base of a formula.
    pub(super) fn value_at(&mut self, operand: Operand, ty: Type, lane: Option<Value>) -> Value {
        let value = match (operand.source, lane) {
            (Source::Constant(word), _) => return constant(self.b, ty, word),
            (Source::Formula(base, 0), _) | (Source::Formula(base, _), None) => base,
            (Source::Formula(base, stride), Some(lane)) => {
                let distance = self.b.ins().imul_imm_s(lane, stride as i64);
                let distance = reinterpret(self.b, distance, U64, operand.ty);
                self.b.ins().iadd(base, distance)
            }
            (Source::Lanes(holds), Some(lane)) => {
                let lowered = self.b.ins().ushr(holds, lane);
                reinterpret(self.b, lowered, Type::Bits(32), Type::Predicate)
            }
            (Source::Words(slot), Some(lane)) => {
                let word = self.element(self.registers, lane, 8);
                self.b
                    .get(machine_type(operand.ty), word, words_offset(slot))
            }
            _ => unreachable!("only a formula has a value outside the loop over the lanes"),
        };
        reinterpret(self.b, value, operand.ty, ty)
    }

    /// The address of a lane's element of `size` bytes in the array at `first`.
    pub(super) fn element(&mut self, first: Value, lane: Value, size: u64) -> Value {
        let distance = self.b.ins().ishl_imm_u(lane, i64::from(size.ilog2()));
        self.b.ins().iadd(first, distance)
    }
}
