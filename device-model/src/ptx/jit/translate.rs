//! Translates a decoded function into Cranelift's IR.
//!
//! A compiled function takes a lane and its frame. It starts with a *dispatch* on the frame's
//! position, which jumps to the code that resumes after that stop, and it returns one of the
//! [statuses](super::context::STOPPED). This file has the [`Translator`] and its walk over blocks
//! and operations. Its sibling files add the methods for registers, accesses, stops and loops.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::ptr::NonNull;

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{
    self, InstBuilder, JumpTableData, MemFlagsData, StackSlot, StackSlotData, StackSlotKind,
};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::{FunctionBuilder, Variable};
use fixedbitset::FixedBitSet;
use micsim_ptx::Type;
use micsim_sim_core::DeviceRange;

use super::backend::{Backend, BuilderExt, signature};
use super::context::{FAULTED, JitContext, Sizes};
use super::inlining::{Activation, InlinedCode};
use super::loop_analysis::{CountedLoop, gathered_registers};
use super::loop_path::Cycles;
use super::operations;
use super::ranges::LoopPlan;
use super::registers::{RegisterPlacement, is_latch};
use crate::ptx::code::{
    BlockId, FunctionCode, Input, LaneField, Op, PARAMETERS, POSITION, Register, Terminator, U64,
};
use crate::ptx::probe::Subscription;
use crate::ptx::warp::Lane;

/// What compiled code takes as constant.
pub(super) struct CompileEnvironment {
    /// The address of the [`JitContext`].
    pub(super) context: i64,
    /// The address of the table of [`CallTarget`](super::context::CallTarget)s.
    pub(super) call_targets: i64,
    pub(super) sizes: Sizes,
    /// The addresses at which accesses are logged for a probe, if any are.
    pub(super) observed: Option<DeviceRange>,
    pub(super) subscription: Subscription,
    /// The addresses of the image's functions.
    pub(super) functions: DeviceRange,
    /// Whether many of the function's accesses miss the modelled cache.
    pub(super) misses_often: bool,
}

/// Compiles a function. Returns its code, and the loop plans that must live as long as the code.
pub(super) fn compile(
    backend: &mut Backend,
    inlined: &InlinedCode,
    environment: &CompileEnvironment,
) -> Option<(NonNull<u8>, Box<[LoopPlan]>)> {
    let (code, branches) = (&inlined.code, &inlined.branches);
    let placement = RegisterPlacement::new(code)?;
    let mut loops = Vec::new();
    // Host addresses with equal steps between them need not have those after their translation.
    if !environment.subscription.program_order && environment.sizes.host_shifts.is_none() {
        for cycles in Cycles::all(code, &placement, branches) {
            loops.extend(CountedLoop::find(&cycles, environment.observed.is_some()));
        }
    }
    // Compiled code holds the address of each plan, so the plans must not move from here on.
    let plans = Box::<[_]>::from_iter(loops.iter().map(|counted| LoopPlan {
        accesses: counted.streams.accesses.clone(),
    }));
    let convention = backend.convention();
    let address = backend.define(function_signature(convention), |b, parameters| {
        let mut translator =
            Translator::new(b, inlined, &placement, environment, convention, parameters);
        for counted in &loops {
            translator.declare_entry(counted);
        }
        translator.dispatch();
        for &id in &placement.reverse_postorder {
            translator.block(id);
        }
        for (counted, plan) in loops.iter().zip(&*plans) {
            translator.counted_loop(counted, plan);
        }
        translator.finish();
    })?;
    Some((address, plans))
}

/// A compiled function takes pointers to its lane and its frame, and returns a status.
pub(super) fn function_signature(convention: CallConv) -> ir::Signature {
    signature(convention, &[I64, I64], &[I64])
}

/// The offset of a register in a frame, in bytes.
pub(super) fn word_offset(register: Register) -> usize {
    register as usize * size_of::<u64>()
}

/// The offset of a field in a [`Lane`], in bytes.
pub(super) fn field_offset(field: LaneField) -> usize {
    offset_of!(Lane, fields) + word_offset(field as u32)
}

/// The fields of the [`JitContext`] that every check of an access reads.
#[derive(Clone, Copy)]
pub(super) struct CheckValues<T> {
    pub(super) region: T,
    pub(super) shared: T,
    pub(super) table: T,
    pub(super) minus_base: T,
    pub(super) epoch: T,
}

impl CheckValues<(ir::Type, usize)> {
    const FIELDS: Self = Self {
        region: (I64, offset_of!(JitContext, region)),
        shared: (I64, offset_of!(JitContext, shared)),
        table: (I64, offset_of!(JitContext, table)),
        minus_base: (I64, offset_of!(JitContext, minus_base)),
        epoch: (I32, offset_of!(JitContext, epoch)),
    };
}

impl<T> CheckValues<T> {
    fn map<U>(self, each: impl FnMut(T) -> U) -> CheckValues<U> {
        let [region, shared, table, minus_base, epoch] = self.into_array().map(each);
        CheckValues {
            region,
            shared,
            table,
            minus_base,
            epoch,
        }
    }

    fn into_array(self) -> [T; 5] {
        [
            self.region,
            self.shared,
            self.table,
            self.minus_base,
            self.epoch,
        ]
    }
}

/// The code through which a [counted loop](super::loops) is entered.
#[derive(Clone, Copy)]
pub(super) struct LoopEntry {
    /// For entering from outside the loop.
    pub(super) first: ir::Block,
    /// For a loop of several blocks, where its checked copy goes back to.
    pub(super) retry: Option<Retry>,
}

#[derive(Clone, Copy)]
pub(super) struct Retry {
    pub(super) block: ir::Block,
    /// The trips that the checked copy is to make before it goes back, and those of them that are left.
    pub(super) wait: Variable,
    pub(super) left: Variable,
}

/// The state of translating one function.
pub(super) struct Translator<'a, 'f> {
    pub(super) b: &'a mut FunctionBuilder<'f>,
    pub(super) inlined: &'a InlinedCode,
    /// The code of `inlined`.
    pub(super) code: &'a FunctionCode,
    pub(super) placement: &'a RegisterPlacement,
    pub(super) environment: &'a CompileEnvironment,
    pub(super) convention: CallConv,
    /// The Cranelift block for each decoded block.
    pub(super) blocks: Vec<ir::Block>,
    /// For each block that ends in a stop, the code that resumes a lane that stands there.
    pub(super) resumes: BTreeMap<BlockId, ir::Block>,
    /// For the head of each inner loop, the only code from which the loop is entered. The values that
    /// the loop does not change are then no parameters of its head.
    preheaders: BTreeMap<BlockId, ir::Block>,
    /// By the head of each counted loop.
    pub(super) loop_entries: BTreeMap<BlockId, LoopEntry>,
    /// The code that switches to the next lane, for each [wait set](super::lanes).
    pub(super) lane_switches: BTreeMap<Option<usize>, ir::Block>,
    /// The code that resumes the lane wherever its frame stands.
    pub(super) dispatch: ir::Block,
    /// The code that returns [`FAULTED`], by the first block of each activation that can fault.
    faults: BTreeMap<BlockId, ir::Block>,
    /// Where the host's stack has the address of the context.
    pub(super) context_slot: StackSlot,
    /// The pointer to the running [`Lane`]. This and `frame` change when the code switches lanes.
    pub(super) lane: Variable,
    pub(super) frame: Variable,
    /// The values of the context that every check reads, as loaded at the function's start.
    check_values: CheckValues<ir::Value>,
    /// The same, as loaded again before each inner loop. Cranelift keeps a value in a register
    /// throughout a loop only if the value does not live far beyond that loop.
    check_values_of_loop: CheckValues<Variable>,
    /// Whether the code that is being emitted uses those.
    pub(super) is_in_loop: bool,
    /// The registers whose values derive from a load in their inner loop.
    pub(super) gathered: FixedBitSet,
    /// The running lane's packed counts, which are stored to the lane only at stops.
    pub(super) counts: Variable,
    /// The variable of each register that some block holds.
    pub(super) variables: Vec<Option<Variable>>,
    /// The block whose held registers are in their variables. `None` just after a stop.
    pub(super) current: Option<BlockId>,
    /// The value of each register that has been read or written since that block began.
    pub(super) values: BTreeMap<Register, ir::Value>,
}

impl<'a, 'f> Translator<'a, 'f> {
    fn new(
        b: &'a mut FunctionBuilder<'f>,
        inlined: &'a InlinedCode,
        placement: &'a RegisterPlacement,
        environment: &'a CompileEnvironment,
        convention: CallConv,
        parameters: &[ir::Value],
    ) -> Self {
        let code = &inlined.code;
        let context = b.word(environment.context);
        let context_slot =
            b.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 8, 3));
        let on_stack = b.ins().stack_addr(I64, context_slot, 0);
        b.set(on_stack, 0, context);
        // These do not change while the function runs, so Cranelift may drop a load or move it to its use.
        let constant = MemFlagsData::trusted().with_readonly().with_can_move();
        let check_values = CheckValues::FIELDS
            .map(|(ty, offset)| b.ins().load(ty, constant, context, offset as i32));
        let check_values_of_loop = check_values.map(|value| {
            let variable = b.declare_var(b.func.dfg.value_type(value));
            b.def_var(variable, value);
            variable
        });
        let dispatch = b.create_block();
        let [lane, frame] = [0, 1].map(|index| {
            let variable = b.declare_var(I64);
            b.def_var(variable, parameters[index]);
            variable
        });
        b.ins().jump(dispatch, &[]);
        let preheaders = (placement.inner_heads())
            .map(|id| (id, b.create_block()))
            .collect();
        let pauses = (placement.reverse_postorder.iter()).filter(|&&id| inlined.is_resumed(id));
        Self {
            blocks: code.blocks.iter().map(|_| b.create_block()).collect(),
            resumes: pauses.map(|&id| (id, b.create_block())).collect(),
            loop_entries: BTreeMap::new(),
            lane_switches: BTreeMap::new(),
            faults: BTreeMap::new(),
            context_slot,
            counts: b.declare_var(I64),
            variables: vec![None; code.registers.len()],
            current: None,
            values: BTreeMap::new(),
            b,
            inlined,
            code,
            placement,
            environment,
            convention,
            dispatch,
            lane,
            frame,
            check_values,
            check_values_of_loop,
            is_in_loop: false,
            gathered: gathered_registers(code, placement),
            preheaders,
        }
    }

    pub(super) fn check_values(&mut self) -> CheckValues<ir::Value> {
        match self.is_in_loop {
            true => self.check_values_of_loop.map(|it| self.b.use_var(it)),
            false => self.check_values,
        }
    }

    pub(super) fn load_check_values_of_loop(&mut self) {
        let context = self.context_from_stack();
        let values =
            (CheckValues::FIELDS.into_array()).map(|(ty, offset)| self.b.get(ty, context, offset));
        for (variable, value) in self
            .check_values_of_loop
            .into_array()
            .into_iter()
            .zip(values)
        {
            self.b.def_var(variable, value);
        }
    }

    /// The address of the context, in a form that takes no register in the loop around its use.
    pub(super) fn context_from_stack(&mut self) -> ir::Value {
        let on_stack = self.b.ins().stack_addr(I64, self.context_slot, 0);
        self.b.get(I64, on_stack, 0)
    }

    /// Stores a constant word. A cold block stores its halves, which take no register in the loop around.
    pub(super) fn store_constant(&mut self, base: ir::Value, offset: usize, word: u64) {
        if self.b.is_in_cold_block() {
            for (half, distance) in [(word as u32, 0), ((word >> 32) as u32, 4)] {
                let half = self.b.ins().iconst(I32, i64::from(half));
                self.b.set(base, offset + distance, half);
            }
        } else {
            let word = self.b.word(word as i64);
            self.b.set(base, offset, word);
        }
    }

    /// The activation to which the present block belongs.
    pub(super) fn activation(&self) -> &'a Activation {
        self.inlined.activation_of(self.current.unwrap_or(0))
    }

    /// The code that returns a fault of the present block.
    pub(super) fn fault(&mut self) -> ir::Block {
        let first = self.activation().first_block;
        *(self.faults.entry(first)).or_insert_with(|| self.b.cold_block())
    }

    /// The code through which a block is entered from outside its inner loop, if it heads one.
    pub(super) fn entrance(&self, id: BlockId) -> ir::Block {
        *(self.preheaders.get(&id)).unwrap_or(&self.blocks[id as usize])
    }

    /// Emits the jump to where the frame stands. That is most often its start, which is tested
    /// first.
    fn dispatch(&mut self) {
        self.b.switch_to_block(self.dispatch);
        // A lane that resumes in the middle of a loop goes to the loop's entry after that trip.
        for retry in Vec::from_iter(self.loop_entries.values().filter_map(|entry| entry.retry)) {
            let one = self.b.word(1);
            self.set_wait(retry, one);
        }
        let block = self.load_from(self.frame, I32, word_offset(POSITION));
        let mut own_stops = self.resumes.range(..self.inlined.own_blocks());
        let Some((&last @ 1.., _)) = own_stops.next_back() else {
            self.b.ins().jump(self.resumes[&0], &[]);
            return;
        };
        let table = self.b.create_block();
        self.b.ins().brif(block, table, &[], self.resumes[&0], &[]);
        self.b.switch_to_block(table);
        let fault = self.fault();
        let mut call = |id| {
            self.b
                .func
                .dfg
                .block_call(*self.resumes.get(&id).unwrap_or(&fault), &[])
        };
        let targets: Vec<_> = (0..=last).map(&mut call).collect();
        let table = JumpTableData::new(call(last), &targets);
        let table = self.b.create_jump_table(table);
        self.b.ins().br_table(block, table);
    }

    /// Emits the code that all blocks share: the lane switches, and the return of a fault.
    fn finish(&mut self) {
        for (wait_set, block) in std::mem::take(&mut self.lane_switches) {
            self.b.switch_to_block(block);
            self.step_sweep(wait_set);
        }
        for (first, block) in std::mem::take(&mut self.faults) {
            self.b.switch_to_block(block);
            // The scheduler finds the line of a library's fault in the frames of its callers.
            if first != 0 {
                self.save_position(first);
            }
            self.return_status(FAULTED);
        }
    }

    /// Loads from the lane or the frame, whichever `pointer` points to.
    pub(super) fn load_from(
        &mut self,
        pointer: Variable,
        ty: ir::Type,
        offset: usize,
    ) -> ir::Value {
        let pointer = self.b.use_var(pointer);
        self.b.get(ty, pointer, offset)
    }

    pub(super) fn store_to(&mut self, pointer: Variable, offset: usize, value: ir::Value) {
        let pointer = self.b.use_var(pointer);
        self.b.set(pointer, offset, value);
    }

    pub(super) fn return_status(&mut self, status: i64) {
        let status = self.b.word(status);
        self.b.ins().return_(&[status]);
    }

    /// Starts emitting into `block`, where the registers that `holding` holds are in variables.
    pub(super) fn begin(&mut self, block: ir::Block, holding: Option<BlockId>) {
        self.b.switch_to_block(block);
        self.current = holding;
        self.is_in_loop =
            holding.is_some_and(|id| self.placement.inner_loop[id as usize].is_some());
        self.values.clear();
    }

    /// Translates a block. Block 0 has no operations and is never jumped to, so only its stop
    /// matters.
    fn block(&mut self, id: BlockId) {
        if let Some(&preheader) = self.preheaders.get(&id) {
            self.b.switch_to_block(preheader);
            self.load_check_values_of_loop();
            self.b.ins().jump(self.blocks[id as usize], &[]);
        }
        if id != 0 {
            self.begin(self.blocks[id as usize], Some(id));
            let cost = self.cost(id);
            self.count(cost);
            for op in &self.code.blocks[id as usize].ops {
                self.op(op, None);
            }
        }
        self.end(id);
    }

    /// What one run of a block adds to the lane's counts. Only lane 0 counts redundant flops.
    pub(super) fn cost(&mut self, id: BlockId) -> ir::Value {
        let block = &self.code.blocks[id as usize];
        let whole = self.b.word(block.cost.0 as i64);
        if !block.redundant || block.cost.0 == block.cost.instructions() {
            return whole;
        }
        let without_flops = self.b.word(block.cost.instructions() as i64);
        let lane = self.load_from(self.lane, I64, field_offset(LaneField::Lane));
        self.b.ins().select(lane, without_flops, whole)
    }

    pub(super) fn count(&mut self, cost: ir::Value) {
        let counts = self.b.use_var(self.counts);
        let counts = self.b.ins().iadd(counts, cost);
        self.b.def_var(self.counts, counts);
    }

    /// Translates the terminator of a block.
    fn end(&mut self, id: BlockId) {
        match self.code.blocks[id as usize].end {
            Terminator::Jump(next) if self.inlined.stands_for_stop(id) => self.pass(id, next),
            Terminator::Jump(next) => self.follow(id, next),
            Terminator::Branch(predicate, mut targets) => {
                let mut condition = self.read(Input::Register(predicate), Type::Predicate);
                // Cranelift lays out the second target first, so that should be the commoner one, or
                // else stay in the loop.
                let [first, second] = [0, 1].map(|way| {
                    let stays = is_latch(&self.code.blocks[targets[way] as usize]);
                    (self.inlined.branches[id as usize][way], stays)
                });
                if first > second {
                    condition = operations::negate(self.b, condition);
                    targets.reverse();
                }
                let ways = [self.b.create_block(), self.b.create_block()];
                self.b.ins().brif(condition, ways[0], &[], ways[1], &[]);
                let values = self.values.clone();
                for (way, next) in ways.into_iter().zip(targets) {
                    self.b.seal_block(way);
                    self.b.switch_to_block(way);
                    self.values.clone_from(&values);
                    self.follow(id, next);
                }
            }
            Terminator::Pause(stop, next) => self.pause(id, stop, next),
            Terminator::Finish(stop) => self.finish_with(id, stop),
        }
    }

    /// Emits the edge between two blocks.
    pub(super) fn follow(&mut self, from: BlockId, to: BlockId) {
        self.write_back(&self.placement.saved_on_edge(from, to));
        self.go_to(to);
    }

    /// Jumps to a block, or to its entry if it is a counted loop.
    pub(super) fn go_to(&mut self, id: BlockId) {
        self.hold_for(id);
        let counted = self.loop_entries.get(&id).map(|entry| entry.first);
        let target = counted.unwrap_or(self.entrance(id));
        self.b.ins().jump(target, &[]);
    }

    /// Translates an operation. An access that has been checked already comes with its host pointer, and
    /// a displacement from that.
    pub(super) fn op(&mut self, op: &Op, prechecked: Option<(ir::Value, i32)>) {
        let access = |this: &mut Self, at, ty, stored| match prechecked {
            None => this.checked_access(at, ty, stored),
            Some(place) => this.prechecked_access(place, ty, stored),
        };
        match *op {
            Op::Compute {
                operation,
                ty,
                to,
                from,
            } => {
                let types = operation.operand_types(ty);
                let operands = [0, 1, 2].map(|index| self.read(from[index], types[index]));
                let result = operations::compute(self.b, self.convention, operation, ty, operands);
                self.write(to, operation.result_type(ty), result);
            }
            Op::Load { ty, to, at } => {
                let value = access(self, at, ty, None).expect("a load has a value");
                self.write(to, ty, value);
            }
            Op::Store { ty, from, at } => {
                let value = self.read(from, ty);
                access(self, at, ty, Some(value));
            }
            Op::ReadField { field, to } => {
                let word = self.load_from(self.lane, I64, field_offset(field));
                self.write(to, U64, word);
            }
            Op::WriteField { field, ty, from } => {
                let word = self.read_word(from, ty);
                self.store_to(self.lane, field_offset(field), word);
            }
            Op::SetArgument { index, ty, from } => {
                let word = self.read_word(from, ty);
                self.store_to(
                    self.frame,
                    word_offset(self.activation().words.end + PARAMETERS + index),
                    word,
                );
            }
        }
    }
}
