//! Reads and writes PTX registers while a block is being translated.
//!
//! A register's value is looked for in three places, in this order: among the values that this
//! block has read or written, in the variables that the [placement](super::registers) says the
//! block holds, and in the frame. A write only notes the value, which reaches a variable or the
//! frame when the block ends.

use cranelift_codegen::ir::{self, InstBuilder};
use cranelift_frontend::Variable;
use fixedbitset::FixedBitSet;
use micsim_ptx::Type;

use super::operations::{self, machine_type};
use super::translate::{Translator, word_offset};
use crate::ptx::code::{BlockId, Input, Register, U64};

impl Translator<'_, '_> {
    /// Where a register lies, in bytes from the start of the compiled function's frame.
    fn slot(&self, register: Register) -> usize {
        word_offset(self.inlined.slots[register as usize])
    }

    /// Stores `registers` to the frame.
    pub(super) fn write_back(&mut self, registers: &FixedBitSet) {
        for register in registers.ones().map(|register| register as Register) {
            let value = self.register(register);
            self.store_to(self.frame, self.slot(register), value);
        }
    }

    /// Puts the registers that the block `id` holds into their variables.
    pub(super) fn hold_for(&mut self, id: BlockId) {
        for register in self.placement.held[id as usize]
            .ones()
            .map(|register| register as Register)
        {
            if self.values.contains_key(&register) || !self.is_held(register) {
                let (variable, value) = (self.variable(register), self.register(register));
                self.b.def_var(variable, value);
            }
        }
    }

    fn is_held(&self, register: Register) -> bool {
        self.current
            .is_some_and(|id| self.placement.held[id as usize][register as usize])
    }

    fn variable(&mut self, register: Register) -> Variable {
        let ty = machine_type(self.code.registers[register as usize]);
        *self.variables[register as usize].get_or_insert_with(|| self.b.declare_var(ty))
    }

    /// The value of a register, in the type with which it is declared.
    pub(super) fn register(&mut self, register: Register) -> ir::Value {
        let ty = self.code.registers[register as usize];
        let value = match self.values.get(&register) {
            Some(&value) => value,
            None if self.is_held(register) => {
                let variable = self.variable(register);
                self.b.use_var(variable)
            }
            None => {
                let value = self.load_from(self.frame, machine_type(ty), self.slot(register));
                if ty == Type::Predicate {
                    self.b.ins().band_imm_u(value, 1)
                } else {
                    value
                }
            }
        };
        self.values.insert(register, value);
        value
    }

    /// An operand as a value of type `ty`.
    pub(super) fn read(&mut self, value: Input, ty: Type) -> ir::Value {
        match value {
            Input::Constant(bits) => operations::constant(self.b, ty, bits),
            Input::Register(register) => {
                let value = self.register(register);
                operations::reinterpret(self.b, value, self.code.registers[register as usize], ty)
            }
        }
    }

    /// An operand of type `ty`, extended to 64 bits.
    pub(super) fn read_word(&mut self, value: Input, ty: Type) -> ir::Value {
        let value = self.read(value, ty);
        operations::reinterpret(self.b, value, ty, U64)
    }

    pub(super) fn write(&mut self, register: Register, ty: Type, value: ir::Value) {
        let value =
            operations::reinterpret(self.b, value, ty, self.code.registers[register as usize]);
        self.values.insert(register, value);
    }
}
