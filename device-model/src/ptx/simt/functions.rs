//! The functions of an image that run on the SIMT engine, with their compiled code.

use std::sync::Arc;

use micsim_sim_core::Engine;

use super::calls::{Activation, Groups};
use super::code::SimtCode;
use super::compiled::{CompiledFunction, Compiler};
use super::lower::lower;
use super::observations::Observations;
use super::registers::{Affine, Register};
use super::warp_memory::WarpMemory;
use crate::ptx::program::Program;
use crate::ptx::sites::Site;

/// One variant of a function that can run on this engine.
pub(super) struct Function {
    pub(super) code: Arc<SimtCode>,
    pub(super) observations: Observations,
    pub(super) compiled: CompiledFunction,
    /// Calls that have ended, whose registers still hold the function's constants.
    #[expect(clippy::vec_box, reason = "a call moves between this pool and a stack")]
    spare: Vec<Box<Activation>>,
}

/// The functions of an image that have been called on this engine.
pub(super) struct Functions {
    /// By variant: `None` until the variant is asked for, and then `Some(None)` if it cannot run here.
    variants: Vec<Option<Option<Box<Function>>>>,
    /// Absent if all code is interpreted.
    compiler: Option<Compiler>,
}

impl Functions {
    pub(super) fn new(engine: Engine) -> Self {
        Self {
            variants: Vec::new(),
            compiler: Compiler::new(engine),
        }
    }

    /// A call of `variant` without lanes, unless the function is for the other engines.
    pub(super) fn activate(
        &mut self,
        program: &Program,
        variant: usize,
    ) -> Option<Box<Activation>> {
        if variant >= self.variants.len() {
            self.variants.resize_with(variant + 1, || None);
        }
        let lowered = self.variants[variant].get_or_insert_with(|| Function::new(program, variant));
        let function = lowered.as_mut()?;
        Some(function.spare.pop().unwrap_or_else(|| function.new_call()))
    }

    /// The function of a call, compiled for `memory` if it has run long enough to repay that.
    #[inline]
    pub(super) fn of(&mut self, call: &Activation, memory: &WarpMemory) -> &mut Function {
        let function = self.variants[call.code.variant]
            .as_mut()
            .and_then(Option::as_mut);
        let function = function.expect("a function that has a call has been lowered");
        if let Some(compiler) = self.compiler.as_mut().filter(|_| memory.paths.is_none()) {
            compiler.update(
                &mut function.compiled,
                &function.code,
                &mut function.observations,
                memory,
            );
        }
        function
    }

    pub(super) fn recycle(&mut self, calls: impl IntoIterator<Item = Box<Activation>>) {
        for mut call in calls {
            call.ready.0.clear();
            call.stopped.0.clear();
            call.undescribed = None;
            if let Some(Some(function)) = &mut self.variants[call.code.variant] {
                function.spare.push(call);
            }
        }
    }
}

impl Function {
    fn new(program: &Program, variant: usize) -> Option<Box<Self>> {
        // The scheduler tells the probe of calls into and out of a routine that synchronises.
        if program.sync_routine(variant).is_some() {
            return None;
        }
        let code = lower(program.code(variant), program)?;
        Some(Box::new(Self {
            observations: Observations::new(&code),
            code: Arc::new(code),
            compiled: CompiledFunction::default(),
            spare: Vec::new(),
        }))
    }

    fn new_call(&self) -> Box<Activation> {
        let mut registers = vec![Register::default(); self.code.types.len()];
        let constants = &mut registers[self.code.first_constant() as usize..];
        for (register, &word) in constants.iter_mut().zip(&self.code.constants) {
            register.formula = Affine::uniform(word);
        }
        Box::new(Activation {
            code: self.code.clone(),
            registers: registers.into(),
            depth: 0,
            lanes: 0,
            ready: Groups::default(),
            stopped: Groups::default(),
            last_stop: 0,
            caller: Site::UNKNOWN,
            undescribed: None,
            compiled_forms: Arc::default(),
        })
    }
}
