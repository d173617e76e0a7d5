//! Compiles a [counted loop](super::loop_analysis) so that most of its trips have no checks.
//!
//! The loop's block is compiled twice, and entered through a third piece of code:
//!
//! ```text
//!   entry:      n = precheck_trips()      checks and counts n trips' accesses as ranges
//!   unchecked:  runs n trips              no checks, no counting, no exit test
//!   checked:    runs the remaining trips  the ordinary block
//! ```
//!
//! This changes no count, since the order of accesses within a turn does not matter to the cache.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{self, InstBuilder};

use super::backend::BuilderExt;
use super::context::JitContext;
use super::loop_analysis::{CountedLoop, OpRole};
use super::ranges::LoopPlan;
use super::translate::Translator;
use crate::ptx::code::{Op, Register};

impl Translator<'_, '_> {
    /// Compiles the loop's entry and its unchecked copy.
    pub(super) fn counted_loop(&mut self, counted: &CountedLoop, plan: &LoopPlan) {
        let head = counted.head;
        let trips = self.b.declare_var(I64);
        let checked = self.blocks[head as usize];
        let unchecked = self.b.create_block();
        self.begin(self.loop_entries[&head], Some(head));
        let prechecked = self.precheck_trips(counted, plan);
        self.b.def_var(trips, prechecked);
        let cost = self.cost(head);
        let cost = self.b.ins().imul(cost, prechecked);
        self.count(cost);
        let context = self.b.word(self.environment.context);
        let shifted = if self.environment.sizes.is_replica {
            plan.accesses.len()
        } else {
            1
        };
        let shift_of = |access| {
            self.b.get(
                I64,
                context,
                offset_of!(JitContext, shifts) + access * size_of::<u64>(),
            )
        };
        let mut shifts = Vec::from_iter((0..shifted).map(shift_of))
            .into_iter()
            .cycle();
        self.b.ins().brif(prechecked, unchecked, &[], checked, &[]);

        self.begin(unchecked, Some(head));
        let ops = &self.code.blocks[head as usize].ops;
        for (op, &role) in ops.iter().zip(&counted.roles) {
            self.op(
                op,
                (role == OpRole::StridedAccess)
                    .then(|| shifts.next())
                    .flatten(),
            );
        }
        let left = self.b.use_var(trips);
        let left = self.b.ins().iadd_imm_s(left, -1);
        self.b.def_var(trips, left);
        self.hold_for(head);
        self.b.ins().brif(left, unchecked, &[], checked, &[]);
    }

    /// Emits the call of [`LoopPlan::precheck_trips`], and returns the trips that may run
    /// unchecked. A loop that is plainly short goes to the checked copy without the call.
    fn precheck_trips(&mut self, counted: &CountedLoop, plan: &LoopPlan) -> ir::Value {
        // Load the loop's inputs first, before the dry runs below overwrite any of them.
        for register in self.placement.used[counted.head as usize].ones() {
            self.register(register as Register);
        }
        // The values in the first two trips give the start and the step of each sequence.
        let trips = [self.sequences(counted), self.sequences(counted)];
        let [first, second] = [0, 1].map(|trip| self.b.ins().isub(trips[trip][0], trips[trip][1]));
        let step = self.b.ins().isub(second, first);
        let [distance, step] = [first, step].map(|value| self.b.ins().iabs(value));
        let least = self.b.ins().imul_imm_u(step, plan.min_trips() as i64);
        let is_short = self.b.ins().icmp(IntCC::UnsignedLessThan, distance, least);
        self.b
            .branch_if(is_short, self.blocks[counted.head as usize]);

        let context = self.b.word(self.environment.context);
        let words = trips[0]
            .iter()
            .zip(&trips[1])
            .flat_map(|(&first, &second)| [first, second]);
        for (index, word) in words.enumerate() {
            self.b.set(
                context,
                offset_of!(JitContext, sequences) + index * size_of::<u64>(),
                word,
            );
        }
        let counts = self.b.use_var(self.counts);
        self.query_stub(
            self.environment.stubs.precheck_trips,
            counts,
            std::ptr::from_ref(plan) as i64,
        )
    }

    /// Emits a dry run of one trip, which computes the induction variables but touches no memory.
    /// Returns the values that the plan lists: the compared pair, the widened integers, the
    /// addresses.
    fn sequences(&mut self, counted: &CountedLoop) -> Vec<ir::Value> {
        let [mut compared, mut widened, mut addresses] = [const { Vec::new() }; 3];
        let ops = &self.code.blocks[counted.head as usize].ops;
        for (op, &role) in ops.iter().zip(&counted.roles) {
            match (*op, role) {
                (
                    Op::Compute {
                        ty,
                        from: [a, b, _],
                        ..
                    },
                    OpRole::ExitTest,
                ) => {
                    compared.extend([self.read_word(a, ty), self.read_word(b, ty)]);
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
        [compared, widened, addresses].concat()
    }
}
