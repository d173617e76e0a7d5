//! Compiles the stops that end blocks.
//!
//! At any stop, compiled code can save the lane's state to its frame and return to the scheduler.
//! For the common stops it does the scheduler's work itself: it goes round a loop while the quantum
//! lasts, calls and returns from compiled functions on the host's stack, and [switches to the next
//! lane](super::lanes). The call and the return of an [inlined](super::inlining) function only test the
//! quantum.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, InstBuilder, Value};

use super::backend::BuilderExt;
use super::context::{CallTarget, JitContext, STOPPED};
use super::inlining::Activation;
use super::translate::{Translator, field_offset, function_signature, word_offset};
use crate::ptx::code::{
    BlockId, Call, Callee, LINK, LOCALS, LaneField, LaneMode, PARAMETERS, POSITION, PackedCounts,
    Register, Stop,
};
use crate::ptx::loader::FUNCTION_SPACING;
use crate::ptx::warp::{Lane, MAX_DIRECT_EXTENT, Warp};

impl Translator<'_, '_> {
    /// Whether this function may handle calls, returns and lane switches without the scheduler. An
    /// observed library function may not: the scheduler gives its accesses the line of the user's
    /// call, and so must get them before the frames change.
    fn may_handle_stops(&self) -> bool {
        !(self.inlined.activation_of(0).is_library && self.environment.observed.is_some())
    }

    /// Not zero if the lane has used up its quantum, which is a power of two.
    fn quantum_is_used_up(&mut self) -> Value {
        let counts = self.b.use_var(self.counts);
        let at_least_quantum = PackedCounts::INSTRUCTIONS & !(self.code.mode.quantum() - 1);
        self.b.ins().band_imm_u(counts, at_least_quantum as i64)
    }

    /// The [`POSITION`] word of a frame that stands at the end of `block`.
    pub(super) fn position(&self, block: BlockId) -> i64 {
        self.inlined.position(block).word() as i64
    }

    /// Writes all that a lane needs to be resumed at the end of the block `id`.
    fn save(&mut self, id: BlockId) {
        self.write_back(&self.placement.dirty_at_end[id as usize]);
        self.save_position(id);
        let counts = self.b.use_var(self.counts);
        self.store_to(self.lane, offset_of!(Lane, counts), counts);
    }

    /// Makes the lane stand at the end of the block `id`. For a block of an inlined function, that
    /// pushes the frames which the calls that lead to it would have pushed.
    pub(super) fn save_position(&mut self, mut id: BlockId) {
        let (inlined, frame) = (self.inlined, self.b.use_var(self.frame));
        let top = inlined.activation_of(id).words.start;
        if top != 0 {
            let index = self.load_from(self.lane, I64, offset_of!(Lane, frame));
            let index = self.b.ins().iadd_imm_u(index, i64::from(top));
            self.store_to(self.lane, offset_of!(Lane, frame), index);
        }
        loop {
            let activation = inlined.activation_of(id);
            let offset = |register| word_offset(activation.words.start + register);
            self.store_constant(frame, offset(POSITION), self.position(id) as u64);
            let Some(call) = activation.call else {
                return;
            };
            let link = self.b.word(inlined.activation_of(call).words.len() as i64);
            self.b.set(frame, offset(LINK), link);
            let locals = self.b.get(I64, frame, word_offset(LOCALS));
            let locals = (self.b.ins()).iadd_imm_u(locals, activation.locals.start as i64);
            self.b.set(frame, offset(LOCALS), locals);
            id = call;
        }
    }

    /// Compiles the call or the return of an inlined function, at which the block `id` goes on to `next`.
    /// The lane stops there only if its quantum is used up, or if the frames would have no room.
    pub(super) fn pass(&mut self, id: BlockId, next: BlockId) {
        let (stop, resume) = (self.b.cold_block(), self.resumes.get(&id).copied());
        let spent = self.quantum_is_used_up();
        self.b.branch_if(spent, stop);
        if resume.is_some() {
            self.require_frames(0, stop);
        }
        let values = self.values.clone();
        self.follow(id, next);
        self.b.seal_block(stop);
        self.b.switch_to_block(stop);
        self.values = values;
        self.save(id);
        self.return_status(STOPPED);

        // The scheduler has made the call then, and the callee returns to this function's dispatch.
        if let Some(resume) = resume {
            self.b.set_cold_block(resume);
            self.begin_resume(resume);
            let callee = self.inlined.activation_of(next);
            if let Some(fetch) = &callee.fetch_result {
                self.op(fetch, None);
            }
            self.go_to(callee.returns_to);
        }
    }

    /// Starts emitting the code that resumes a lane, which has all its state in memory.
    fn begin_resume(&mut self, resume: Block) {
        self.begin(resume, None);
        let counts = self.load_from(self.lane, I64, offset_of!(Lane, counts));
        self.b.def_var(self.counts, counts);
    }

    /// Compiles a stop after which the frame never runs again. A return with quantum left has the
    /// frame's address as its status, which lets the caller go on without the scheduler.
    pub(super) fn finish_with(&mut self, id: BlockId, stop: Stop) {
        self.save(id);
        if stop == Stop::Return && self.may_handle_stops() {
            let spent = self.quantum_is_used_up();
            let stopped = self.b.word(STOPPED);
            let frame = self.b.use_var(self.frame);
            let status = self.b.ins().select(spent, stopped, frame);
            self.b.ins().return_(&[status]);
        } else {
            self.return_status(STOPPED);
        }
    }

    /// Compiles the stop that ends the block `id`, and then the code that resumes at `next`.
    pub(super) fn pause(&mut self, id: BlockId, stop: Stop, next: BlockId) {
        match stop {
            Stop::Start => {}
            Stop::Loop => self.close_loop(id, next),
            _ => {
                self.save(id);
                self.compile_stop(id, stop);
            }
        }
        let Some(&resume) = self.resumes.get(&id) else {
            return;
        };
        if stop == Stop::Loop {
            self.b.set_cold_block(resume);
        }
        self.begin_resume(resume);
        if stop == Stop::Start {
            self.zero_unwritten_registers(next);
        }
        self.go_to(next);
    }

    /// Zeroes the registers that may be read before they are written, as the interpreter has them.
    fn zero_unwritten_registers(&mut self, first_block: BlockId) {
        let after_parameters = (PARAMETERS + self.code.parameters) as usize;
        for register in self.placement.live[first_block as usize].ones() {
            if register >= after_parameters {
                let zero = self.b.word(0);
                self.store_to(self.frame, word_offset(register as Register), zero);
            }
        }
    }

    /// Compiles a back edge, which stops only if the quantum is used up.
    fn close_loop(&mut self, id: BlockId, head: BlockId) {
        let spent = self.quantum_is_used_up();
        let stop = self.b.cold_block();
        self.hold_for(head);
        self.b.branch_if(spent, stop);
        self.repeat_loop(head);
        self.b.seal_block(stop);
        self.b.switch_to_block(stop);
        self.save(id);
        self.return_status(STOPPED);
    }

    /// Compiles what follows once the lane's state has been saved at `stop`.
    fn compile_stop(&mut self, id: BlockId, stop: Stop) {
        let wait_set = match stop {
            _ if !self.may_handle_stops() => return self.return_status(STOPPED),
            Stop::Call(call) => return self.call(call, self.resumes[&id]),
            Stop::Store => None,
            Stop::WarpSync(_) => Some(offset_of!(Warp, at_warp_sync)),
            Stop::Barrier { .. } => Some(offset_of!(Warp, at_barrier)),
            _ => return self.return_status(STOPPED),
        };
        let step = *self
            .lane_switches
            .entry(wait_set)
            .or_insert_with(|| self.b.create_block());
        if stop == Stop::Store {
            self.step_to_neighbour(None, Some(id), step);
        } else {
            self.b.ins().jump(step, &[]);
        }
    }

    /// Calls a compiled function in the same mode directly, and goes to `resume` when it returns.
    /// The code declines any other call, and leaves it to the scheduler.
    fn call(&mut self, call: Call, resume: Block) {
        if let Callee::Builtin(_) = call.callee {
            return self.return_status(STOPPED);
        }
        let declined = self.b.cold_block();
        let Activation { words, locals, .. } = self.activation();
        let (own, own_locals) = (words.len(), locals.end - locals.start);
        let variant = self.variant(call.callee, declined);
        let offset = self
            .b
            .ins()
            .imul_imm_u(variant, size_of::<CallTarget>() as i64);
        let entry = self
            .b
            .ins()
            .iadd_imm_s(offset, self.environment.call_targets);
        let least = self
            .b
            .get(I64, entry, offset_of!(CallTarget, min_arguments));
        let unsuited =
            self.b
                .ins()
                .icmp_imm_u(IntCC::UnsignedGreaterThan, least, i64::from(call.arguments));
        self.b.branch_if(unsuited, declined);
        self.require_room(own, declined);
        let index = self.load_from(self.lane, I64, offset_of!(Lane, frame));

        // Push the callee's frame, just after this function's registers, and call its code.
        let lane = self.b.use_var(self.lane);
        let frame = self.b.use_var(self.frame);
        let frame = self
            .b
            .ins()
            .iadd_imm_u(frame, word_offset(words.end) as i64);
        let position = self.b.ins().ishl_imm_u(variant, 32);
        let locals = self.load_from(self.frame, I64, word_offset(words.start + LOCALS));
        let locals = self.b.ins().iadd_imm_u(locals, own_locals as i64);
        let link = self.b.word(own as i64);
        for (register, word) in [(POSITION, position), (LINK, link), (LOCALS, locals)] {
            self.b.set(frame, word_offset(register), word);
        }
        let above = self.b.ins().iadd_imm_u(index, own as i64);
        self.store_to(self.lane, offset_of!(Lane, frame), above);
        let code = self.b.get(I64, entry, offset_of!(CallTarget, code));
        let status = self
            .b
            .call_at(code, function_signature(self.convention), &[lane, frame]);
        let status = status.expect("the signature has a result");

        // Pop the frame, and those of inlined functions, if the callee returned. Pass any other status
        // on towards the scheduler.
        let unfinished = self.b.ins().icmp(IntCC::NotEqual, status, frame);
        let stopped = self.b.cold_block();
        self.b.branch_if(unfinished, stopped);
        let above = self.load_from(self.lane, I64, offset_of!(Lane, frame));
        let index = self.b.ins().iadd_imm_s(above, -i64::from(words.end));
        self.store_to(self.lane, offset_of!(Lane, frame), index);
        self.b.ins().jump(resume, &[]);
        self.b.switch_to_block(stopped);
        self.b.ins().return_(&[status]);
        self.b.switch_to_block(declined);
        self.return_status(STOPPED);
    }

    /// The number of the callee's variant. Goes to `declined` for a pointer that leads to no
    /// function.
    fn variant(&mut self, callee: Callee, declined: Block) -> Value {
        if let Callee::Function(function) = callee {
            return self.b.word(self.code.mode.variant(function) as i64);
        }
        let functions = self.environment.functions;
        let pointer = self.load_from(self.lane, I64, field_offset(LaneField::Target));
        let offset = self
            .b
            .ins()
            .iadd_imm_s(pointer, functions.start.word().wrapping_neg() as i64);
        // The rotation makes a misaligned pointer a huge number.
        let function = self
            .b
            .ins()
            .rotr_imm_u(offset, i64::from(FUNCTION_SPACING.ilog2()));
        let count = (functions.len / FUNCTION_SPACING) as i64;
        let unknown = self
            .b
            .ins()
            .icmp_imm_u(IntCC::UnsignedGreaterThanOrEqual, function, count);
        self.b.branch_if(unknown, declined);
        let first = self.b.ins().imul_imm_u(function, LaneMode::COUNT as i64);
        self.b
            .ins()
            .iadd_imm_u(first, self.code.mode.variant(0) as i64)
    }

    /// Goes to `declined` unless the lane's frames have room for any direct or inlined callee, so many
    /// `words` after the start of the top one.
    pub(super) fn require_frames(&mut self, words: usize, declined: Block) {
        let index = self.load_from(self.lane, I64, offset_of!(Lane, frame));
        let extent = (self.b.ins()).iadd_imm_u(index, (words + MAX_DIRECT_EXTENT) as i64);
        let end = self.load_from(self.lane, I64, offset_of!(Lane, frames_end));
        let too_deep = self.b.ins().icmp(IntCC::UnsignedGreaterThan, extent, end);
        self.b.branch_if(too_deep, declined);
    }

    /// Goes to `declined` unless there is room for a call in the quantum, in the lane's frames and
    /// on the host's stack. The caller has so many `registers`.
    fn require_room(&mut self, registers: usize, declined: Block) {
        let spent = self.quantum_is_used_up();
        self.b.branch_if(spent, declined);
        self.require_frames(registers, declined);
        let context = self.b.word(self.environment.context);
        let limit = self
            .b
            .get(I64, context, offset_of!(JitContext, stack_limit));
        let stack = self.b.ins().get_stack_pointer(I64);
        let too_deep = self.b.ins().icmp(IntCC::UnsignedLessThan, stack, limit);
        self.b.branch_if(too_deep, declined);
    }
}
