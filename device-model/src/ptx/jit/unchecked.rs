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
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use cranelift_frontend::Variable;
use fixedbitset::FixedBitSet;
use micsim_ptx::Type;

use super::backend::BuilderExt;
use super::loop_analysis::CountedLoop;
use super::loop_path::PathBlock;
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

/// The variables that grow by a constant in each trip.
struct TripCounters {
    /// The trip's number.
    trip: Variable,
    /// For each stream, its distance from its start. It has none if the host's addressing modes can scale the
    /// trip's number by its stride.
    offset_of_stream: Vec<Option<Variable>>,
    /// Each of those once, with its stride.
    offsets: Vec<(Variable, Value)>,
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

        self.values.clear();
        let mut variables = self.variables_of_copy(&body, head);
        let first = self.vector_loop(counted, &body, trips, streams);
        let counters = self.start_counters(counted, first, streams);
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
                    let pointer =
                        self.pointer_in_trip(&counters, access.stream, streams[access.stream]);
                    (pointer, access.distance)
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
            let next = self.branch_off_path(on_path, &copies, exit);
            if next != head {
                self.b.ins().jump(copies[&next], &[]);
            }
        }
        let made = self.count_trip(&counters);
        let goes_on = self.b.ins().icmp(IntCC::NotEqual, made, trips);
        self.b.ins().brif(goes_on, copies[&head], &[], after, &[]);

        let has_exits = counted.trips_until_exit.is_some();
        if has_exits {
            self.b.switch_to_block(exit);
            for (variable, value) in at_start_of_trip {
                self.b.def_var(variable, value);
            }
            let before = self.b.use_var(counters.trip);
            let checked = self.entrance(head);
            self.b.ins().brif(before, after, &[], checked, &[]);
        }
        self.begin(after, Some(head));
        variables.retain(|register, _| body.carried.contains(register));
        self.read_variables(&variables, head);
        if has_exits {
            self.b.use_var(counters.trip)
        } else {
            trips
        }
    }

    /// The copy has variables of its own for all its registers, and does not touch the frame.
    fn variables_of_copy(&mut self, body: &Body, head: BlockId) -> BTreeMap<Register, Variable> {
        let declare = |&register: &Register| {
            let ty = machine_type(self.code.registers[register as usize]);
            let variable = self.b.declare_var(ty);
            if self.placement.live[head as usize][register as usize] {
                let value = self.register(register);
                self.b.def_var(variable, value);
            }
            (register, variable)
        };
        body.needed.iter().map(declare).collect()
    }

    /// Declares the counters, as they stand in the trip number `first`.
    fn start_counters(
        &mut self,
        counted: &CountedLoop,
        first: Value,
        streams: &[[Value; 2]],
    ) -> TripCounters {
        let trip = self.b.declare_var(I64);
        self.b.def_var(trip, first);
        let mut offsets = BTreeMap::new();
        let strides = streams.iter().zip(&counted.streams.strides);
        let offset_of_stream = Vec::from_iter(strides.map(|(&[_, stride], &constant)| {
            (!matches!(constant, Some(0 | 1 | 2 | 4 | 8))).then(|| {
                let known = offsets.entry(constant.ok_or(stride));
                let (offset, _) = *known.or_insert_with(|| (self.b.declare_var(I64), stride));
                let start = self.b.ins().imul(first, stride);
                self.b.def_var(offset, start);
                offset
            })
        }));
        TripCounters {
            trip,
            offset_of_stream,
            offsets: offsets.into_values().collect(),
        }
    }

    /// Where a stream stands in the present trip.
    fn pointer_in_trip(
        &mut self,
        counters: &TripCounters,
        stream: usize,
        [start, stride]: [Value; 2],
    ) -> Value {
        let offset = match counters.offset_of_stream[stream] {
            Some(offset) => self.b.use_var(offset),
            None => {
                let trip = self.b.use_var(counters.trip);
                self.b.ins().imul(trip, stride)
            }
        };
        self.b.ins().iadd(start, offset)
    }

    /// Advances the counters, and returns the trips that have been made.
    fn count_trip(&mut self, counters: &TripCounters) -> Value {
        let one = self.b.word(1);
        for &(variable, step) in counters.offsets.iter().chain([&(counters.trip, one)]) {
            let value = self.b.use_var(variable);
            let value = self.b.ins().iadd(value, step);
            self.b.def_var(variable, value);
        }
        self.b.use_var(counters.trip)
    }

    /// Emits a block's branch to another of the `copies` or to the `exit`, unless a guard has settled its way.
    /// Returns the block that follows otherwise.
    fn branch_off_path(
        &mut self,
        on_path: &PathBlock,
        copies: &BTreeMap<BlockId, Block>,
        exit: Block,
    ) -> BlockId {
        match (self.code.blocks[on_path.id as usize].end, on_path.expected) {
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
