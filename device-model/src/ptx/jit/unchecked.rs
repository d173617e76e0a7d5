//! Compiles the unchecked copy of a [counted loop](super::loops).
//!
//! The copy counts its trips, and reaches each strided access from that number and the start of its
//! [stream](super::streams). So it leaves out the guards, and all that only they and those addresses need.
//!
//! A trip that takes an exit has stored nothing yet. The copy ends as if that trip had not begun, and the
//! checked copy makes it again.

use std::collections::{BTreeMap, BTreeSet};

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_frontend::Variable;
use fixedbitset::FixedBitSet;
use micsim_ptx::Type;

use super::backend::BuilderExt;
use super::loop_analysis::CountedLoop;
use super::op_role::OpRole;
use super::operations::{machine_type, negate};
use super::translate::Translator;
use crate::ptx::code::{BlockId, FunctionCode, Input, Op, Register, Terminator};

/// What the unchecked copy computes.
pub(super) struct Body {
    /// The registers whose values the copy needs, or must leave behind.
    needed: BTreeSet<Register>,
    /// Those of them that pass from one trip to the next.
    pub(super) carried: Vec<Register>,
}

impl Body {
    /// `live` has the registers that are live at the loop's head.
    fn new(counted: &CountedLoop, code: &FunctionCode, live: &FixedBitSet) -> Self {
        let written = counted.ops(code).filter_map(|(op, _)| op.written());
        let mut carried = BTreeSet::from_iter(written.filter(|&it| live[it as usize]));
        let unpredicted = carried
            .iter()
            .filter(|it| !counted.predicted.contains_key(it));
        let unguarded = counted.path.iter().filter(|block| block.expected.is_none());
        let predicates = unguarded.filter_map(|block| match code.blocks[block.id as usize].end {
            Terminator::Branch(predicate, _) => Some(predicate),
            _ => None,
        });
        let mut body = Self {
            needed: unpredicted.copied().chain(predicates).collect(),
            carried: Vec::new(),
        };
        loop {
            let known = body.needed.len();
            for (op, role) in counted.ops(code) {
                let inputs = &op.inputs()[usize::from(role == OpRole::StridedAccess)..];
                for &input in inputs {
                    if let (Input::Register(register), true) = (input, body.keeps(op)) {
                        body.needed.insert(register);
                    }
                }
            }
            if body.needed.len() == known {
                carried.retain(|register| body.needed.contains(register));
                body.carried.extend(carried);
                return body;
            }
        }
    }

    /// Whether the copy has this operation.
    pub(super) fn keeps(&self, op: &Op) -> bool {
        !matches!(op, Op::Compute { to, .. } if !self.needed.contains(to))
    }
}

impl Translator<'_, '_> {
    /// Emits the code that runs so many `trips` along the path, and returns how many it has made, which
    /// is at least one. `streams` has the start and the stride of each. Emitting goes on after the last
    /// trip, with the registers that have changed and are not predicted in `values`.
    pub(super) fn unchecked_copy(
        &mut self,
        counted: &CountedLoop,
        trips: Value,
        streams: &[[Value; 2]],
    ) -> Value {
        let (code, head) = (self.code, counted.head);
        let body = Body::new(counted, code, &self.placement.live[head as usize]);

        // The copy has variables of its own for all its registers, and does not touch the frame.
        self.values.clear();
        let mut variables = BTreeMap::new();
        for &register in &body.needed {
            let ty = machine_type(code.registers[register as usize]);
            let variable = self.b.declare_var(ty);
            if self.placement.live[head as usize][register as usize] {
                let value = self.register(register);
                self.b.def_var(variable, value);
            }
            variables.insert(register, variable);
        }
        let trip = self.b.declare_var(I64);
        let first = self.vector_loop(counted, &body, trips, streams);
        self.b.def_var(trip, first);
        // The host's addressing modes scale the trip's number by these strides. Each other has an offset.
        let mut offsets = BTreeMap::new();
        let stream_strides = streams.iter().zip(&counted.streams.strides);
        let offset_of_stream = Vec::from_iter(stream_strides.map(|(&[_, stride], &constant)| {
            let key = constant.ok_or(stride);
            (!matches!(constant, Some(0 | 1 | 2 | 4 | 8))).then(|| {
                let (offset, _) = *offsets
                    .entry(key)
                    .or_insert_with(|| (self.b.declare_var(I64), stride));
                let start = self.b.ins().imul(first, stride);
                self.b.def_var(offset, start);
                offset
            })
        }));
        self.load_check_values_of_loop();
        let copies =
            BTreeMap::from_iter(counted.path.iter().map(|it| (it.id, self.b.create_block())));
        self.b.ins().jump(copies[&head], &[]);

        let [exit, after] = [(); 2].map(|()| self.b.create_block());
        let mut at_start_of_trip = Vec::new();
        let (mut roles, mut accesses) = (counted.roles.iter(), counted.streams.accesses.iter());
        for on_path in &counted.path {
            let block = &code.blocks[on_path.id as usize];
            self.begin(copies[&on_path.id], Some(on_path.id));
            self.is_in_loop = true;
            self.read_variables(&variables, on_path.id);
            if on_path.id == head {
                let changing = body.carried.iter().map(|register| variables[register]);
                let changing = changing.chain([self.counts]);
                at_start_of_trip.extend(changing.map(|it| (it, self.b.use_var(it))));
            }
            if on_path.is_conditional {
                let cost = self.cost(on_path.id);
                self.count(cost);
            }
            for (op, &role) in block.ops.iter().zip(&mut roles) {
                let access = (role == OpRole::StridedAccess).then(|| accesses.next());
                let place = access.flatten().map(|access| {
                    let [start, stride] = streams[access.stream];
                    let offset = match offset_of_stream[access.stream] {
                        Some(offset) => self.b.use_var(offset),
                        None => {
                            let trip = self.b.use_var(trip);
                            self.b.ins().imul(trip, stride)
                        }
                    };
                    (self.b.ins().iadd(start, offset), access.distance)
                });
                if body.keeps(op) {
                    self.op(op, place);
                }
            }
            for register in block.ops.iter().filter_map(Op::written) {
                if let Some(&variable) = variables.get(&register) {
                    self.b.def_var(variable, self.values[&register]);
                }
            }
            let next = match (block.end, on_path.expected) {
                (Terminator::Branch(_, ways), Some(holds)) => ways[usize::from(!holds)],
                (Terminator::Branch(predicate, ways), None) => {
                    let holds = self.read(Input::Register(predicate), Type::Predicate);
                    let (condition, target, next) = match on_path.stays_if {
                        None => (holds, copies[&ways[0]], ways[1]),
                        Some(true) => (negate(self.b, holds), exit, ways[0]),
                        Some(false) => (holds, exit, ways[1]),
                    };
                    self.b.branch_if(condition, target);
                    next
                }
                (end, _) => end.successors()[0],
            };
            if next != head {
                self.b.ins().jump(copies[&next], &[]);
            }
        }
        let one = self.b.word(1);
        for (variable, step) in offsets.into_values().chain([(trip, one)]) {
            let value = self.b.use_var(variable);
            let value = self.b.ins().iadd(value, step);
            self.b.def_var(variable, value);
        }
        let made = self.b.use_var(trip);
        let goes_on = self.b.ins().icmp(IntCC::NotEqual, made, trips);
        self.b.ins().brif(goes_on, copies[&head], &[], after, &[]);

        let has_exits = counted.path.iter().any(|block| block.stays_if.is_some());
        if has_exits {
            self.b.switch_to_block(exit);
            for (variable, value) in at_start_of_trip {
                self.b.def_var(variable, value);
            }
            let before = self.b.use_var(trip);
            let checked = self.entrance(head);
            self.b.ins().brif(before, after, &[], checked, &[]);
        }
        self.begin(after, Some(head));
        variables.retain(|register, _| body.carried.contains(register));
        self.read_variables(&variables, head);
        if has_exits {
            self.b.use_var(trip)
        } else {
            trips
        }
    }

    /// Takes from `variables` the values of the registers that are needed at the start of a block.
    fn read_variables(&mut self, variables: &BTreeMap<Register, Variable>, id: BlockId) {
        for (&register, &variable) in variables {
            if self.placement.live[id as usize][register as usize] {
                self.values.insert(register, self.b.use_var(variable));
            }
        }
    }
}
