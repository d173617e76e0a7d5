//! Compiles a dry run of the first trips of a [counted loop](super::loops), and what follows from it.
//!
//! A dry run computes only the values that change by equal steps. Those of two trips give the addresses of
//! all trips, and the registers after the last.

use std::collections::BTreeMap;

use cranelift_codegen::ir::{self, InstBuilder};
use micsim_ptx::Type;

use super::backend::BuilderExt;
use super::loop_analysis::{Condition, CountedLoop};
use super::op_role::OpRole;
use super::operations::reinterpret;
use super::streams::Streams;
use super::translate::Translator;
use crate::ptx::code::{Input, Op, Register, U64};

/// What a dry run of one trip has computed.
pub(super) struct DryTrip {
    /// The values of the loop's [`integers`](CountedLoop::integers).
    pub(super) integers: Vec<ir::Value>,
    /// The address of each strided access.
    addresses: Vec<ir::Value>,
    /// The values that the trip leaves in the [predicted](CountedLoop::predicted) registers that are live.
    predicted: BTreeMap<Register, ir::Value>,
}

impl DryTrip {
    fn sequences(&self) -> impl Iterator<Item = ir::Value> {
        self.integers.iter().chain(&self.addresses).copied()
    }
}

impl Translator<'_, '_> {
    /// Emits a dry run of one trip, which computes the induction variables but touches no memory.
    pub(super) fn dry_trip(&mut self, counted: &CountedLoop) -> DryTrip {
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
        let live = &self.placement.live[counted.head as usize];
        let predicted = counted.predicted.keys().filter(|&&it| live[it as usize]);
        DryTrip {
            integers: [compared, widened].concat(),
            addresses,
            predicted: predicted.map(|it| (*it, self.values[it])).collect(),
        }
    }

    /// Goes to the checked copy unless the steps and distances are those that the [trials](super::trials)
    /// have shown, and the first trip fits the later ones.
    pub(super) fn require_fit(&mut self, counted: &CountedLoop, [first, second]: &[DryTrip; 2]) {
        let (streams, mut misfits) = (&counted.streams, Vec::new());
        let mut expect = |from, to, difference: Option<i64>| {
            if let Some(difference) = difference {
                let found = self.b.ins().isub(to, from);
                misfits.push(self.b.ins().iadd_imm_s(found, difference.wrapping_neg()));
            }
        };
        for (index, integer) in counted.integers.iter().enumerate() {
            expect(first.integers[index], second.integers[index], integer.step);
        }
        for (index, access) in streams.accesses.iter().enumerate() {
            let (addr, leader) = (first.addresses[index], streams.leaders[access.stream]);
            expect(
                addr,
                second.addresses[index],
                streams.strides[access.stream],
            );
            expect(first.addresses[leader], addr, Some(access.distance.into()));
        }
        if counted.carries_values {
            let third = self.dry_trip(counted);
            for ((first, second), third) in first
                .sequences()
                .zip(second.sequences())
                .zip(third.sequences())
            {
                let steps = [(first, second), (second, third)]
                    .map(|(from, to)| self.b.ins().isub(to, from));
                misfits.push(self.b.ins().isub(steps[1], steps[0]));
            }
        }
        if let Some(misfit) = misfits.into_iter().reduce(|a, b| self.b.ins().bor(a, b)) {
            self.b.branch_if(misfit, self.entrance(counted.head));
        }
    }

    /// The step between two values, which is `constant` if that is known.
    pub(super) fn step(
        &mut self,
        [first, second]: [ir::Value; 2],
        constant: Option<i64>,
    ) -> ir::Value {
        match constant {
            Some(step) => self.b.word(step),
            None => self.b.ins().isub(second, first),
        }
    }

    /// The first address and the stride of each stream.
    pub(super) fn streams_of(
        &mut self,
        counted: &CountedLoop,
        first_trips: &[DryTrip; 2],
    ) -> Vec<[ir::Value; 2]> {
        let stream = |(&leader, &stride): (&usize, &Option<i64>)| {
            let addresses = first_trips.each_ref().map(|trip| trip.addresses[leader]);
            [addresses[0], self.step(addresses, stride)]
        };
        let Streams {
            leaders, strides, ..
        } = &counted.streams;
        leaders.iter().zip(strides).map(stream).collect()
    }

    /// Gives the predicted registers the values that they have after so many `trips`, of which there is
    /// at least one.
    pub(super) fn predict_registers(
        &mut self,
        counted: &CountedLoop,
        first_trips: &[DryTrip; 2],
        trips: ir::Value,
    ) {
        let further = self.b.ins().iadd_imm_s(trips, -1);
        for (&register, &first) in &first_trips[0].predicted {
            self.values.insert(register, first);
            if counted.predicted[&register] {
                let ty = self.code.registers[register as usize];
                let [first, second] = (first_trips.each_ref())
                    .map(|trip| reinterpret(self.b, trip.predicted[&register], ty, U64));
                let step = self.b.ins().isub(second, first);
                let distance = self.b.ins().imul(step, further);
                let last = self.b.ins().iadd(first, distance);
                self.write(register, U64, last);
            }
        }
    }
}
