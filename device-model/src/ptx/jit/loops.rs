//! Compiles a [counted loop](super::loop_analysis) so that most of its trips have no checks.
//!
//! The loop's [usual path](super::loop_path) is compiled a second time, and the loop is entered
//! through a third piece of code:
//!
//! ```text
//!   entry:      n = precheck_trips()      checks and counts n trips' accesses as ranges
//!   unchecked:  runs n trips              no guards, and no checks of strided accesses
//!   checked:    runs the remaining trips  the ordinary blocks
//! ```
//!
//! A loop of several blocks may come back to its path, so its checked copy goes to the entry again:
//! after one trip, and after twice as many each time that no trips could be checked at once.
//!
//! This changes no count, since the order of accesses within a turn does not matter to the cache.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{self, InstBuilder};
use cranelift_frontend::Variable;
use micsim_ptx::Type;

use super::backend::BuilderExt;
use super::context::JitContext;
use super::loop_analysis::{Condition, CountedLoop, OpRole};
use super::operations::machine_type;
use super::ranges::{LoopPlan, MIN_TRIPS};
use super::translate::{LoopEntry, Retry, Translator};
use crate::ptx::code::{BlockId, Input, Op, Register, Terminator};

/// The host pointer of a strided access is `start + offset`.
struct StridedPointer {
    start: ir::Value,
    offset: Variable,
    /// What each trip adds to `offset`, unless that belongs to an earlier access.
    step: Option<ir::Value>,
}

/// Where the context has the value of a sequence in the first or the second trip.
fn sequence_offset(sequence: usize, trip: usize) -> usize {
    offset_of!(JitContext, sequences) + (2 * sequence + trip) * size_of::<u64>()
}

impl Translator<'_, '_> {
    /// Makes the blocks through which other code enters the loop, before any is emitted.
    pub(super) fn declare_entry(&mut self, counted: &CountedLoop) {
        // The path of a loop of one block has that block and its back edge.
        let retry = (counted.path.len() > 2).then(|| Retry {
            block: self.b.create_block(),
            wait: self.b.declare_var(I64),
            left: self.b.declare_var(I64),
        });
        let first = self.b.create_block();
        (self.loop_entries).insert(counted.head, LoopEntry { first, retry });
    }

    /// Starts another trip of the checked copy of the loop at `head`, whose registers are held.
    pub(super) fn repeat_loop(&mut self, head: BlockId) {
        let again = self.blocks[head as usize];
        let Some(retry) = self.loop_entries.get(&head).and_then(|entry| entry.retry) else {
            self.b.ins().jump(again, &[]);
            return;
        };
        let left = self.b.use_var(retry.left);
        let left = self.b.ins().iadd_imm_s(left, -1);
        self.b.def_var(retry.left, left);
        self.b.ins().brif(left, again, &[], retry.block, &[]);
    }

    /// Sets the trips that the checked copy makes before it goes back to the entry.
    fn set_wait(&mut self, retry: Retry, trips: ir::Value) {
        self.b.def_var(retry.wait, trips);
        self.b.def_var(retry.left, trips);
    }

    /// Compiles the loop's entry and its unchecked copy.
    pub(super) fn counted_loop(&mut self, counted: &CountedLoop, plan: &LoopPlan) {
        let (head, entry) = (counted.head, self.loop_entries[&counted.head]);
        let checked = self.entrance(head);
        self.begin(entry.first, Some(head));
        if let Some(retry) = entry.retry {
            let one = self.b.word(1);
            self.b.def_var(retry.wait, one);
            self.b.ins().jump(retry.block, &[]);
            self.begin(retry.block, Some(head));
            let wait = self.b.use_var(retry.wait);
            let doubled = self.b.ins().iadd(wait, wait);
            self.set_wait(retry, doubled);
        }
        let strides = counted.likely_strides(self.code);
        let prechecked = self.precheck_trips(counted, plan, &strides);
        let none = self.b.ins().icmp_imm_u(IntCC::Equal, prechecked, 0);
        self.b.branch_if(none, checked);
        for block in counted.path.iter().filter(|block| !block.is_conditional) {
            let cost = self.cost(block.id);
            let cost = self.b.ins().imul(cost, prechecked);
            self.count(cost);
        }
        let pointers = self.strided_pointers(plan, &strides);
        self.unchecked_copy(counted, prechecked, &pointers);
        if let Some(retry) = entry.retry {
            let one = self.b.word(1);
            self.set_wait(retry, one);
        }
        self.b.ins().jump(checked, &[]);
    }

    /// The pointers of the accesses that have just been checked. Those with the same constant stride share
    /// their offset, so the loop needs few registers and computes no address itself.
    fn strided_pointers(
        &mut self,
        plan: &LoopPlan,
        strides: &[Option<i64>],
    ) -> Vec<StridedPointer> {
        let (context, none) = (self.b.word(self.environment.context), self.b.word(0));
        let mut pointers = Vec::<StridedPointer>::new();
        for (access, &stride) in strides.iter().enumerate() {
            let start = self.b.get(
                I64,
                context,
                offset_of!(JitContext, pointers) + access * size_of::<u64>(),
            );
            let alike = strides[..access]
                .iter()
                .position(|&other| stride.is_some() && other == stride);
            let offset =
                alike.map_or_else(|| self.b.declare_var(I64), |alike| pointers[alike].offset);
            self.b.def_var(offset, none);
            let step = match stride {
                _ if alike.is_some() => None,
                Some(stride) => Some(self.b.word(stride)),
                None => {
                    let [first, second] = [0, 1].map(|trip| {
                        self.b.get(
                            I64,
                            context,
                            sequence_offset(plan.integers.len() + access, trip),
                        )
                    });
                    Some(self.b.ins().isub(second, first))
                }
            };
            pointers.push(StridedPointer {
                start,
                offset,
                step,
            });
        }
        pointers
    }

    /// Emits the code that runs so many `trips` along the path. Emitting goes on after the last.
    fn unchecked_copy(
        &mut self,
        counted: &CountedLoop,
        trips: ir::Value,
        pointers: &[StridedPointer],
    ) {
        let (code, head) = (self.code, counted.head);
        let blocks = counted.path.iter().map(|it| &code.blocks[it.id as usize]);
        let ops = blocks.clone().flat_map(|block| &block.ops);
        let written = BTreeSet::from_iter(ops.clone().filter_map(Op::written));
        let predicates = blocks.filter_map(|block| match block.end {
            Terminator::Branch(predicate, _) => Some(predicate),
            _ => None,
        });
        let used = BTreeSet::from_iter(ops.flat_map(Op::read).chain(predicates));

        // The copy has variables of its own for all its registers, and does not touch the frame.
        self.values.clear();
        let mut variables = BTreeMap::new();
        for &register in used.union(&written) {
            let variable = self
                .b
                .declare_var(machine_type(code.registers[register as usize]));
            if self.placement.live[head as usize][register as usize] {
                let value = self.register(register);
                self.b.def_var(variable, value);
            }
            variables.insert(register, variable);
        }
        let left = self.b.declare_var(I64);
        self.b.def_var(left, trips);
        self.load_check_values_of_loop();
        let copies =
            BTreeMap::from_iter(counted.path.iter().map(|it| (it.id, self.b.create_block())));
        self.b.ins().jump(copies[&head], &[]);

        let (mut roles, mut accesses) = (counted.roles.iter(), pointers.iter());
        for on_path in &counted.path {
            let block = &code.blocks[on_path.id as usize];
            self.begin(copies[&on_path.id], Some(on_path.id));
            self.is_in_loop = true;
            self.read_variables(&variables, on_path.id);
            if on_path.is_conditional {
                let cost = self.cost(on_path.id);
                self.count(cost);
            }
            for (op, &role) in block.ops.iter().zip(&mut roles) {
                let is_strided = role == OpRole::StridedAccess;
                let pointer = is_strided
                    .then(|| accesses.next())
                    .flatten()
                    .map(|pointer| {
                        let offset = self.b.use_var(pointer.offset);
                        self.b.ins().iadd(pointer.start, offset)
                    });
                self.op(op, pointer);
            }
            for register in block.ops.iter().filter_map(Op::written) {
                self.b.def_var(variables[&register], self.values[&register]);
            }
            let next = match (block.end, on_path.expected) {
                (Terminator::Branch(_, ways), Some(holds)) => ways[usize::from(!holds)],
                (Terminator::Branch(predicate, ways), None) => {
                    let holds = self.read(Input::Register(predicate), Type::Predicate);
                    self.b.branch_if(holds, copies[&ways[0]]);
                    ways[1]
                }
                (end, _) => end.successors()[0],
            };
            if next != head {
                self.b.ins().jump(copies[&next], &[]);
            }
        }
        for pointer in pointers {
            if let Some(step) = pointer.step {
                let offset = self.b.use_var(pointer.offset);
                let offset = self.b.ins().iadd(offset, step);
                self.b.def_var(pointer.offset, offset);
            }
        }
        let trips = self.b.use_var(left);
        let trips = self.b.ins().iadd_imm_s(trips, -1);
        self.b.def_var(left, trips);
        self.b.branch_if(trips, copies[&head]);

        // Put the registers that have changed where the checked copy expects them.
        self.current = Some(head);
        self.values.clear();
        variables.retain(|register, _| written.contains(register));
        self.read_variables(&variables, head);
        let mut saved = self.placement.live[head as usize].clone();
        saved.difference_with(&self.placement.dirty_at_start[head as usize]);
        let saved = saved
            .ones()
            .filter(|&it| written.contains(&(it as Register)));
        self.write_back(&saved.collect());
        self.hold_for(head);
    }

    /// Takes from `variables` the values of the registers that are needed at the start of a block.
    fn read_variables(&mut self, variables: &BTreeMap<Register, Variable>, id: BlockId) {
        for (&register, &variable) in variables {
            if self.placement.live[id as usize][register as usize] {
                self.values.insert(register, self.b.use_var(variable));
            }
        }
    }

    /// Emits the call of [`LoopPlan::precheck_trips`], and returns the trips that may run
    /// unchecked. A loop that is plainly short goes to the checked copy without the call.
    fn precheck_trips(
        &mut self,
        counted: &CountedLoop,
        plan: &LoopPlan,
        strides: &[Option<i64>],
    ) -> ir::Value {
        let checked = self.entrance(counted.head);
        // The values in the first two trips give the start and the step of each sequence.
        let trips = [self.sequences(counted), self.sequences(counted)];
        let expectations = counted.path.iter().filter_map(|block| block.expected);
        for (guard, (condition, expected)) in
            counted.conditions.iter().zip(expectations).enumerate()
        {
            let differences = (trips.each_ref())
                .map(|values| self.b.ins().isub(values[2 * guard], values[2 * guard + 1]));
            let fails_soon = match condition {
                Condition::Test(_) => self.crosses_zero(differences, MIN_TRIPS),
                Condition::Invariant(_) => {
                    self.b.ins().bxor_imm_u(differences[0], i64::from(expected))
                }
            };
            self.b.branch_if(fails_soon, checked);
        }
        let steps = Vec::from_iter(
            (trips[0].iter().zip(&trips[1]))
                .map(|(&first, &second)| self.b.ins().isub(second, first)),
        );
        let mut misfits = Vec::new();
        for (&step, stride) in steps[plan.integers.len()..].iter().zip(strides) {
            misfits
                .extend(stride.map(|stride| self.b.ins().iadd_imm_s(step, stride.wrapping_neg())));
        }
        if counted.carries_values {
            for (index, third) in self.sequences(counted).into_iter().enumerate() {
                let next_step = self.b.ins().isub(third, trips[1][index]);
                misfits.push(self.b.ins().isub(next_step, steps[index]));
            }
        }
        if let Some(misfit) = misfits.into_iter().reduce(|a, b| self.b.ins().bor(a, b)) {
            self.b.branch_if(misfit, checked);
        }

        let context = self.b.word(self.environment.context);
        for (trip, words) in trips.iter().enumerate() {
            for (sequence, &word) in words.iter().enumerate() {
                self.b.set(context, sequence_offset(sequence, trip), word);
            }
        }
        let counts = self.b.use_var(self.counts);
        self.query_stub(
            self.environment.stubs.precheck_trips,
            counts,
            std::ptr::from_ref(plan) as i64,
        )
    }

    /// Whether the sequence that starts with these two numbers reaches zero within so many `steps`.
    fn crosses_zero(&mut self, [first, second]: [ir::Value; 2], steps: u64) -> ir::Value {
        let step = self.b.ins().isub(second, first);
        let distance = self.b.ins().imul_imm_u(step, steps as i64);
        let last = self.b.ins().iadd(first, distance);
        let signs = self.b.ins().bxor(first, last);
        let changes_sign = self.b.ins().icmp_imm_s(IntCC::SignedLessThan, signs, 0);
        let starts_there = self.b.ins().icmp_imm_s(IntCC::Equal, first, 0);
        let moves = self.b.ins().icmp_imm_s(IntCC::NotEqual, step, 0);
        let leaves_zero = self.b.ins().band(starts_there, moves);
        self.b.ins().bor(changes_sign, leaves_zero)
    }

    /// Emits a dry run of one trip, which computes the induction variables but touches no memory.
    /// Returns the values that the plan lists: each guard's pair, the widened integers, the addresses.
    fn sequences(&mut self, counted: &CountedLoop) -> Vec<ir::Value> {
        let [mut compared, mut widened, mut addresses] = [const { Vec::new() }; 3];
        let (mut roles, mut conditions) =
            (counted.roles.iter().enumerate(), counted.conditions.iter());
        let mut tested = BTreeMap::new();
        for block in &counted.path {
            for (op, (index, &role)) in self.code.blocks[block.id as usize]
                .ops
                .iter()
                .zip(&mut roles)
            {
                match (*op, role) {
                    (
                        Op::Compute {
                            ty,
                            from: [a, b, _],
                            ..
                        },
                        OpRole::Test,
                    ) => {
                        tested.insert(index, [self.read_word(a, ty), self.read_word(b, ty)]);
                    }
                    (
                        Op::Compute {
                            ty, from: [a, ..], ..
                        },
                        OpRole::WideningInduction,
                    ) => widened.push(self.read_word(a, ty)),
                    (Op::Load { at, .. } | Op::Store { at, .. }, OpRole::StridedAccess) => {
                        addresses.push(self.address(at))
                    }
                    _ => {}
                }
                if matches!(role, OpRole::Induction | OpRole::WideningInduction) {
                    self.op(op, None);
                }
            }
            match block.expected.and_then(|_| conditions.next()) {
                Some(Condition::Test(index)) => compared.extend(tested[index]),
                Some(&Condition::Invariant(predicate)) => {
                    let holds = self.read_word(Input::Register(predicate), Type::Predicate);
                    compared.extend([holds, self.b.word(0)]);
                }
                None => {}
            }
        }
        [compared, widened, addresses].concat()
    }
}
