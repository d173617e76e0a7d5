//! Compiles the calls of [Rust's functions](super::context).
//!
//! A plain call, even on a path that never runs, has Cranelift keep the values that live across it on the
//! stack. So a rare path calls through a *stub* that preserves all registers.

use std::mem::offset_of;

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_codegen::isa::CallConv;

use super::context::{Callback, Context};
use super::translate::Translator;
use crate::ptx::jit::backend::{Backend, BuilderExt, signature};

/// Compiles the stub, and returns its address.
pub(super) fn define_stub(backend: &mut Backend) -> Option<i64> {
    let convention = backend.convention();
    let preserving = signature(CallConv::PreserveAll, &[I64], &[]);
    let stub = backend.define(preserving, |b, context| {
        let callback = b.get(I64, context[0], offset_of!(Context, callback));
        b.call_at(callback, signature(convention, &[I64], &[]), context);
        b.ins().return_(&[]);
    })?;
    Some(stub.as_ptr() as i64)
}

impl Translator<'_, '_> {
    /// Calls `callback` with integer `arguments`, and returns its result.
    pub(super) fn call_back(&mut self, callback: Callback, arguments: &[Value]) -> Value {
        let offset_of_argument = |index| offset_of!(Context, arguments) + index * size_of::<u64>();
        for (index, &argument) in arguments.iter().enumerate() {
            let word = match self.b.func.dfg.value_type(argument) {
                I64 => argument,
                _ => self.b.ins().uextend(I64, argument),
            };
            self.b.set(self.context, offset_of_argument(index), word);
        }
        let mut target = (self.b.word(callback as usize as i64), self.convention);
        if self.b.is_in_cold_block() {
            (self.b).set(self.context, offset_of!(Context, callback), target.0);
            target = (self.b.word(self.stub), CallConv::PreserveAll);
        }
        (self.b).call_at(target.0, signature(target.1, &[I64], &[]), &[self.context]);
        self.b.get(I64, self.context, offset_of_argument(0))
    }
}
