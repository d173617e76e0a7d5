//! Compiles the code that finds how many trips of a [counted loop](super::loops) may run unchecked.
//!
//! Those trips pass all guards, end within the lane's quantum, and make no integer wrap around. Any smaller
//! number is right too, since the checked copy makes the rest.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use micsim_ptx::Type;

use super::backend::BuilderExt;
use super::dry_run::DryTrip;
use super::loop_analysis::{CountedLoop, Integer};
use super::operations::{compute, negate};
use super::ranges::MAX_LOOP_STORES;
use super::translate::Translator;
use crate::ptx::code::{EQUAL, GREATER, LESS, Operation, PackedCounts, U64};

/// The fewest trips that repay checking as ranges.
pub(super) const MIN_TRIPS: u64 = 6;

/// A loop with exits is checked for this many times the trips that it usually makes.
const TRIPS_TO_SPARE: u64 = 4;

/// An integer of the loop, with its value in the first trip and its step.
#[derive(Clone, Copy)]
struct Progression {
    integer: Integer,
    first: Value,
    step: Value,
}

impl Translator<'_, '_> {
    /// The number of trips, given the first two. Goes to the checked copy if they are fewer than `least`.
    pub(super) fn trips_on_path(
        &mut self,
        counted: &CountedLoop,
        first_trips: &[DryTrip; 2],
        least: u64,
    ) -> Value {
        let checked = self.entrance(counted.head);
        let progressions = Vec::from_iter(counted.integers.iter().enumerate().map(
            |(index, &integer)| {
                let values = first_trips.each_ref().map(|trip| trip.integers[index]);
                let (first, step) = (values[0], self.step(values, integer.step));
                Progression {
                    integer,
                    first,
                    step,
                }
            },
        ));
        let mut trips = self.b.word(self.most_trips(counted) as i64);
        for (&continues_on, &sides) in counted.guards.iter().zip(progressions.as_chunks().0) {
            trips = self.passing_guard(continues_on, sides, trips, checked);
        }
        self.require_trips(trips, least, checked);

        let in_quantum = self.trips_in_quantum(counted);
        trips = self.b.ins().umin(trips, in_quantum);
        for progression in progressions {
            trips = self.before_wrapping(progression, trips);
        }
        self.require_trips(trips, least, checked);
        trips
    }

    fn require_trips(&mut self, trips: Value, least: u64, otherwise: Block) {
        let are_few = (self.b.ins()).icmp_imm_u(IntCC::UnsignedLessThan, trips, least as i64);
        self.b.branch_if(are_few, otherwise);
    }

    /// The bound on the trips that is known when the loop is compiled.
    fn most_trips(&self, counted: &CountedLoop) -> u64 {
        let accesses = counted.streams.accesses.iter();
        let stores = accesses.filter(|it| it.descriptor.at(0).kind.writes());
        let observable =
            (self.environment.observed).map(|_| (MAX_LOOP_STORES / stores.count().max(1)) as u64);
        let likely = counted.trips_until_exit.map(|trips| TRIPS_TO_SPARE * trips);
        (observable.into_iter().chain(likely)).fold(self.code.mode.quantum(), u64::min)
    }

    /// How many trips leave some of the lane's quantum, even if each runs all blocks of the path.
    fn trips_in_quantum(&mut self, counted: &CountedLoop) -> Value {
        let costs = (counted.path.iter()).map(|it| self.code.blocks[it.id as usize].cost);
        let of_trip: u64 = costs.map(PackedCounts::instructions).sum();
        let counts = self.b.use_var(self.counts);
        let counts = self.b.ins().ireduce(I32, counts);
        let used = (self.b.ins()).band_imm_u(counts, PackedCounts::INSTRUCTIONS as i64);
        let most = (self.b.ins()).iconst(I32, self.code.mode.quantum() as i64 - 1);
        let used = self.b.ins().umin(used, most);
        let left = self.b.ins().isub(most, used);
        let trips = self.b.ins().udiv_imm_u(left, of_trip as i64);
        self.b.ins().uextend(I64, trips)
    }

    /// As many of `trips` as pass a guard, if nothing wraps around. Goes to `fails` if the first does not.
    ///
    /// The difference of the compared values is affine too. With `i < 10`, and `i` = 1, 2, ... at the test,
    /// the values are 9 apart and come 1 closer in each trip, so 9 trips pass.
    fn passing_guard(
        &mut self,
        continues_on: u8,
        [left, right]: [Progression; 2],
        trips: Value,
        fails: Block,
    ) -> Value {
        let ty = match left.integer.ty {
            Type::Signed(_) => Type::Signed(64),
            _ => U64,
        };
        let compare = |this: &mut Self, outcomes| {
            let operands = [left.first, right.first, trips];
            compute(
                this.b,
                this.convention,
                Operation::Compare(outcomes),
                ty,
                operands,
            )
        };
        let holds = compare(self, continues_on);
        let fails_now = negate(self.b, holds);
        self.b.branch_if(fails_now, fails);

        // The trips if `lower` gains on `higher` by `step`, so that the outcome goes from `before` to `after`.
        let closing =
            |this: &mut Self, [lower, higher]: [Value; 2], step, [before, after]: [u8; 2]| {
                let passes_equal = continues_on & EQUAL != 0;
                if passes_equal && continues_on & after != 0 {
                    return trips;
                }
                let distance = this.b.ins().isub(higher, lower);
                let distance = this.b.ins().iadd_imm_s(distance, -i64::from(!passes_equal));
                let passing = this.within(distance, step, trips);
                if continues_on & after == 0 {
                    return passing;
                }
                let is_ahead = compare(this, before);
                this.b.ins().select(is_ahead, passing, trips)
            };
        let rising =
            |this: &mut Self, step| closing(this, [left.first, right.first], step, [LESS, GREATER]);
        let falling =
            |this: &mut Self, step| closing(this, [right.first, left.first], step, [GREATER, LESS]);
        let step = self.b.ins().isub(left.step, right.step);
        let constant = (left.integer.step.zip(right.integer.step))
            .map(|(left, right)| left.wrapping_sub(right));
        self.by_direction((step, constant), trips, rising, falling)
    }

    /// As many of `trips` as keep an integer within the range of its type.
    fn before_wrapping(
        &mut self,
        Progression {
            integer,
            first,
            step,
        }: Progression,
        trips: Value,
    ) -> Value {
        let bits = integer.ty.bits();
        let lowest = -i64::from(matches!(integer.ty, Type::Signed(_))) << (bits - 1);
        let highest = lowest.wrapping_add_unsigned(u64::MAX >> (64 - bits));
        let rising = |this: &mut Self, step| {
            let highest = this.b.word(highest);
            let room = this.b.ins().isub(highest, first);
            this.within(room, step, trips)
        };
        let falling = |this: &mut Self, step| {
            let room = this.b.ins().iadd_imm_s(first, lowest.wrapping_neg());
            this.within(room, step, trips)
        };
        self.by_direction((step, integer.step), trips, rising, falling)
    }

    /// As many of `trips` as keep within `room` a value that starts at 0, and grows by `step`.
    fn within(&mut self, room: Value, step: Value, trips: Value) -> Value {
        let steps = self.b.ins().udiv(room, step);
        let is_enough = (self.b.ins()).icmp(IntCC::UnsignedGreaterThanOrEqual, steps, trips);
        let values = self.b.ins().iadd_imm_u(steps, 1);
        self.b.ins().select(is_enough, trips, values)
    }

    /// What `rising` or `falling` makes of the size of a step, by its sign, or `level` for a step of 0. The
    /// step comes with its value, if that is a constant.
    fn by_direction(
        &mut self,
        (step, constant): (Value, Option<i64>),
        level: Value,
        rising: impl Fn(&mut Self, Value) -> Value,
        falling: impl Fn(&mut Self, Value) -> Value,
    ) -> Value {
        if let Some(step) = constant {
            let size = self.b.word(step.unsigned_abs() as i64);
            return match step {
                1.. => rising(self, size),
                0 => level,
                _ => falling(self, size),
            };
        }
        let (size, one) = (self.b.ins().iabs(step), self.b.word(1));
        let size = self.b.ins().umax(size, one);
        let (up, down) = (rising(self, size), falling(self, size));
        let falls = self.b.ins().icmp_imm_s(IntCC::SignedLessThan, step, 0);
        let moving = self.b.ins().select(falls, down, up);
        self.b.ins().select(step, moving, level)
    }
}
