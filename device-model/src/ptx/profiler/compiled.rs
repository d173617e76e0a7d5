//! The [machine code](super::machine_code) of a program's functions, made when first needed.

use super::machine_code::{CompiledBlock, CompiledFunction};
use crate::ptx::code::{LaneMode, Terminator};
use crate::ptx::path::PathStep;
use crate::ptx::program::Program;

/// The machine code of each variant that a sampled lane has run. It is kept between launches.
#[derive(Default)]
pub(super) struct CompiledFunctions(Vec<Option<Box<CompiledFunction>>>);

/// A program together with its machine code.
pub(super) struct CompiledProgram<'a> {
    pub(super) program: &'a Program,
    pub(super) functions: &'a mut CompiledFunctions,
}

impl CompiledProgram<'_> {
    #[inline(always)]
    pub(super) fn function(&mut self, step: PathStep) -> &CompiledFunction {
        let variant = step.position().variant;
        if !matches!(self.functions.0.get(variant), Some(Some(_))) {
            self.compile(variant);
        }
        (self.functions.0[variant].as_ref()).expect("the function has been compiled")
    }

    #[cold]
    fn compile(&mut self, variant: usize) {
        let (program, functions) = (self.program, &mut self.functions.0);
        functions.resize_with(functions.len().max(variant + 1), || None);
        let name = &program.image.functions()[variant / LaneMode::COUNT].name;
        let is_runtime = program.abi.is_runtime(name);
        functions[variant] = Some(Box::new(CompiledFunction::new(
            program.code(variant),
            is_runtime,
        )));
    }

    #[inline(always)]
    pub(super) fn block(&mut self, step: PathStep) -> &CompiledBlock {
        &self.function(step).blocks[step.position().block as usize]
    }

    /// Whether the block returns from its function or ends its thread.
    pub(super) fn finishes(&self, step: PathStep) -> bool {
        matches!(
            self.program.block(step.position()).end,
            Terminator::Finish(_)
        )
    }
}
