//! Cranelift, and the executable memory that holds compiled code.
//!
//! [`Backend::define`] turns a closure that emits Cranelift's IR into the address of machine code,
//! which stays valid until the backend is dropped. [`BuilderExt`] has shorthands for emitting.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::function::FunctionStencil;
use cranelift_codegen::ir::{
    AbiParam, Block, Function, Inst, InstBuilder, InstructionData, MemFlagsData, Signature, Type,
    Value, types::I64,
};
use cranelift_codegen::isa::CallConv;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};

/// The bytes of a vector, which are the most that Cranelift has.
pub(super) const VECTOR: usize = 16;

pub(in crate::ptx) struct Backend {
    module: ManuallyDrop<JITModule>,
    function: cranelift_codegen::Context,
    builder: FunctionBuilderContext,
}

impl Backend {
    /// `None` on a processor that Cranelift does not support.
    pub(in crate::ptx) fn new() -> Option<Self> {
        let mut flags = settings::builder();
        flags.set("opt_level", "speed").ok()?;
        flags.set("unwind_info", "false").ok()?;
        flags
            .set("enable_verifier", if cfg!(test) { "true" } else { "false" })
            .ok()?;
        let isa = cranelift_native::builder()
            .ok()?
            .finish(settings::Flags::new(flags))
            .ok()?;
        let module = JITModule::new(JITBuilder::with_isa(isa, default_libcall_names()));
        let function = module.make_context();
        Some(Self {
            module: ManuallyDrop::new(module),
            function,
            builder: FunctionBuilderContext::new(),
        })
    }

    /// The calling convention of `extern "C"`.
    pub(in crate::ptx) fn convention(&self) -> CallConv {
        self.module.isa().default_call_conv()
    }

    /// Compiles the function that `emit` builds. `emit` starts in the entry block, and is given the
    /// function's parameters. `None` if the system forbids executable memory.
    pub(in crate::ptx) fn define(
        &mut self,
        signature: Signature,
        emit: impl FnOnce(&mut FunctionBuilder, &[Value]),
    ) -> Option<NonNull<u8>> {
        let id = self.module.declare_anonymous_function(&signature).ok()?;
        self.module.clear_context(&mut self.function);
        self.function.func.signature = signature;
        let mut builder = FunctionBuilder::new(&mut self.function.func, &mut self.builder);
        let entry = builder.create_block();
        builder.append_block_params_for_function_params(entry);
        builder.switch_to_block(entry);
        let parameters = builder.block_params(entry).to_vec();
        emit(&mut builder, &parameters);
        builder.seal_all_blocks();
        builder.finalize(self.module.target_config());
        keep_edges_cold(&mut self.function.func);
        remove_unused_loads(&mut self.function.func);
        let defined = self.module.define_function(id, &mut self.function);
        debug_assert!(defined.is_ok(), "{defined:?}");
        defined.ok()?;
        self.module.finalize_definitions().ok()?;
        NonNull::new(self.module.get_finalized_function(id).cast_mut())
    }
}

/// Gives each branch from a cold block to a hot one a cold block of its own. Cranelift would put the
/// register moves of such an edge before the hot block, and the hot path would have to jump over them.
fn keep_edges_cold(function: &mut Function) {
    let layout = &function.layout;
    let cold_blocks = layout.blocks().filter(|&block| layout.is_cold(block));
    for branch in Vec::from_iter(cold_blocks.filter_map(|block| layout.last_inst(block))) {
        let InstructionData::Brif { mut blocks, .. } = function.dfg.insts[branch] else {
            continue;
        };
        for way in &mut blocks {
            let target = way.block(&function.dfg.value_lists);
            if !function.layout.is_cold(target) {
                let arguments = Vec::from_iter(way.args(&function.dfg.value_lists));
                let edge = function.dfg.make_block();
                function.layout.append_block(edge);
                function.layout.set_cold(edge);
                (FuncCursor::new(function).at_bottom(edge).ins()).jump(target, &arguments);
                *way = function.dfg.block_call(edge, &[]);
            }
        }
        if let InstructionData::Brif { blocks: ways, .. } = &mut function.dfg.insts[branch] {
            *ways = blocks;
        }
    }
}

/// Removes the loads that cannot trap and that nothing needs, with what is computed from them. Cranelift keeps every load.
fn remove_unused_loads(function: &mut Function) {
    let FunctionStencil { dfg, layout, .. } = &mut function.stencil;
    let all = Vec::from_iter(layout.blocks().flat_map(|block| layout.block_insts(block)));
    let has_effect = |inst: &Inst| {
        let opcode = dfg.insts[*inst].opcode();
        let may_trap = dfg.insts[*inst].memflags_trap_code(dfg).is_some();
        dfg.inst_results(*inst).is_empty()
            || may_trap
            || opcode.can_trap()
            || opcode.can_store()
            || opcode.is_call()
            || opcode.other_side_effects()
    };
    let mut pending = Vec::from_iter(all.iter().copied().filter(has_effect));
    let mut needed = EntitySet::new();
    while let Some(inst) = pending.pop() {
        if needed.insert(inst) {
            let sources = dfg.inst_values(inst).map(|value| dfg.value_def(value));
            pending.extend(sources.filter_map(|source| source.inst()));
        }
    }
    for inst in all.into_iter().filter(|&inst| !needed.contains(inst)) {
        layout.remove_inst(inst);
    }
}

impl Drop for Backend {
    #[expect(unsafe_code)]
    fn drop(&mut self) {
        // SAFETY: the module is not used again. Its code runs only while the JIT that owns this
        // backend is borrowed.
        unsafe { ManuallyDrop::take(&mut self.module).free_memory() }
    }
}

pub(in crate::ptx) fn signature(
    convention: CallConv,
    parameters: &[Type],
    results: &[Type],
) -> Signature {
    let list = |types: &[Type]| types.iter().copied().map(AbiParam::new).collect();
    Signature {
        params: list(parameters),
        returns: list(results),
        call_conv: convention,
    }
}

/// Shorthands for what all emitters need.
pub(in crate::ptx) trait BuilderExt {
    /// A 64-bit constant.
    fn word(&mut self, word: i64) -> Value;
    /// Loads from `base + offset`, which must be valid and aligned.
    fn get(&mut self, ty: Type, base: Value, offset: usize) -> Value;
    /// Stores to `base + offset`, which must be valid and aligned.
    fn set(&mut self, base: Value, offset: usize, value: Value);
    /// A new block that rarely runs, and is laid out away from the hot code.
    fn cold_block(&mut self) -> Block;
    fn is_in_cold_block(&self) -> bool;
    /// A new block that is cold if the present one is.
    fn next_block(&mut self) -> Block;
    /// Goes to `target` if `condition` is not zero. Emitting goes on in a new block for the other
    /// case.
    fn branch_if(&mut self, condition: Value, target: Block);
    /// Calls the function at `address`, and returns its result if it has one.
    fn call_at(
        &mut self,
        address: Value,
        signature: Signature,
        arguments: &[Value],
    ) -> Option<Value>;
    /// Calls a function that takes no arguments and preserves all registers.
    fn call_stub(&mut self, address: i64);
}

impl BuilderExt for FunctionBuilder<'_> {
    fn word(&mut self, word: i64) -> Value {
        self.ins().iconst(I64, word)
    }

    fn get(&mut self, ty: Type, base: Value, offset: usize) -> Value {
        self.ins()
            .load(ty, MemFlagsData::trusted(), base, offset as i32)
    }

    fn set(&mut self, base: Value, offset: usize, value: Value) {
        self.ins()
            .store(MemFlagsData::trusted(), value, base, offset as i32);
    }

    fn cold_block(&mut self) -> Block {
        let block = self.create_block();
        self.set_cold_block(block);
        block
    }

    fn is_in_cold_block(&self) -> bool {
        (self.current_block()).is_some_and(|block| self.func.layout.is_cold(block))
    }

    fn next_block(&mut self) -> Block {
        match self.is_in_cold_block() {
            true => self.cold_block(),
            false => self.create_block(),
        }
    }

    fn branch_if(&mut self, condition: Value, target: Block) {
        let next = self.next_block();
        self.ins().brif(condition, target, &[], next, &[]);
        self.seal_block(next);
        self.switch_to_block(next);
    }

    fn call_at(
        &mut self,
        address: Value,
        signature: Signature,
        arguments: &[Value],
    ) -> Option<Value> {
        let signature = self.import_signature(signature);
        let call = self.ins().call_indirect(signature, address, arguments);
        self.inst_results(call).first().copied()
    }

    fn call_stub(&mut self, address: i64) {
        let address = self.word(address);
        self.call_at(address, Signature::new(CallConv::PreserveAll), &[]);
    }
}
