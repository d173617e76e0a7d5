//! Compiles the ends of blocks: where lanes part, wait, join, synchronise and pause.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};

use super::context::{Context, Status};
use super::segments::Segment;
use super::translate::{Lanes, Translator};
use crate::ptx::code::{LaneField, Stop, U64};
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::simt::code::{End, Rank};
use crate::ptx::simt::observations::{Form, Forms};
use crate::ptx::simt::registers::Slot;
use crate::ptx::warp::BarrierArrival;

impl Translator<'_, '_> {
    /// Translates the end of a block, at which the registers have `forms`.
    pub(super) fn end(&mut self, rank: Rank, mut forms: Forms) {
        let block = &self.plan.code.blocks[rank as usize];
        let (stop, next) = match (block.end, self.plan.after_stop(block, &forms)) {
            (End::Jump(next), _) => return self.go(rank, next, &forms),
            (End::Branch(predicate, ways), _) => return self.branch(rank, predicate, ways, &forms),
            (End::Stop(stop, _), Some(next)) => (stop, next),
            (End::Stop(..), None) => return self.leave(rank, Status::AtEnd),
        };
        if stop == Stop::Loop && !block.is_inside_reduction {
            let is_used_up = self.has_used_up_issues();
            self.rarely(is_used_up, |this| {
                let mut waiting = this.b.ins().iconst(I32, 0);
                for place in &this.plan.waiting[rank as usize] {
                    let lanes = this.waiting_at(*place);
                    waiting = this.b.ins().bor(waiting, lanes);
                }
                this.rarely(waiting, |this| this.leave(rank, Status::AtEnd));
                this.pause([rank, next], &forms, Status::Paused);
            });
        } else if let Stop::WarpSync(_) | Stop::Barrier { .. } = stop {
            let obstacles = [Some(self.lacks_lanes()), self.lacks_source(block, &forms)];
            for must_wait in obstacles.into_iter().flatten() {
                self.rarely(must_wait, |this| this.leave(rank, Status::AtEnd));
            }
            self.count_synchronisations(1);
            if let Stop::Barrier { waits } = stop {
                self.arrive(waits);
                return self.pause([rank, next], &forms, Status::Arrived);
            }
            if block.synchronisation.is_some() {
                let steps = block.steps.len()..block.steps.len() + 1;
                let live = &self.plan.code.blocks[next as usize].live_at_start;
                self.segment(Segment::new(self.plan, rank, steps, &mut forms, live));
            }
            let running = self.running();
            self.expand_for(next, &forms, running);
            return self.jump_to(next);
        }
        self.go(rank, next, &forms);
    }

    fn branch(&mut self, rank: Rank, predicate: u32, [taken, otherwise]: [Rank; 2], forms: &Forms) {
        let lanes = self.running_bits();
        let holds = self.base(predicate);
        let holds = self.b.ins().band(holds, lanes);
        let fails = self.b.ins().bxor(holds, lanes);
        let way = self.b.create_block();
        let none_holds = self.b.ins().icmp_imm_u(IntCC::Equal, holds, 0);
        self.on_way(none_holds, way, |this| this.go(rank, otherwise, forms));
        let some_fail = self.b.ins().icmp(IntCC::NotEqual, holds, lanes);
        let is_one_lane = self.constant_lanes.is_some_and(u32::is_power_of_two);
        let may_part = self.plan.form(forms, predicate) == Form::Varying && !is_one_lane;
        if may_part && self.plan.parts(rank, predicate, forms) && taken != otherwise {
            let mut ways = [(taken, holds), (otherwise, fails)];
            ways.sort_by_key(|&(rank, _)| rank);
            let way = self.b.create_block();
            self.on_way(some_fail, way, |this| this.part(rank, ways, forms));
        } else if may_part {
            self.rarely(some_fail, |this| this.leave(rank, Status::AtEnd));
        }
        self.go(rank, taken, forms);
    }

    /// Sends the running lanes two `ways`, each to a block. Those of the first run, and the others wait.
    fn part(&mut self, rank: Rank, ways: [(Rank, Value); 2], forms: &Forms) {
        let [(first, running), (second, waiting)] = ways;
        self.flush_counts();
        self.wait_at(second, waiting);
        let go_on = |this: &mut Self, running: Lanes, waiting: Lanes| {
            this.expand_for(second, forms, waiting);
            this.set_running(running);
            this.go(rank, first, forms);
        };
        if let Some((all, usual)) = self.constant_lanes.zip(self.plan.usual_lanes(first))
            && usual & !all == 0
            && usual != all
        {
            let are_usual = self
                .b
                .ins()
                .icmp_imm_u(IntCC::Equal, running, i64::from(usual));
            let way = self.b.create_block();
            self.on_way(are_usual, way, |this| {
                go_on(this, Lanes::Constant(usual), Lanes::Constant(all ^ usual))
            });
        }
        go_on(self, Lanes::Computed(running), Lanes::Computed(waiting));
    }

    /// Takes the running lanes from one block to the next, and goes on with whichever come first. Lanes that
    /// wait at that block join them.
    fn go(&mut self, from: Rank, to: Rank, forms: &Forms) {
        let running = self.running();
        self.expand_for(to, forms, running);
        for &place in self.plan.waiting[from as usize].range(..=to) {
            let (waiting, way) = (self.waiting_at(place), self.b.create_block());
            self.on_way(waiting, way, |this| {
                this.flush_counts();
                let lanes = this.bits_of(running);
                let next = match place == to {
                    true => this.b.ins().bor(lanes, waiting),
                    false => {
                        this.wait_at(to, lanes);
                        waiting
                    }
                };
                this.take_turn(place, next);
            });
        }
        self.jump_to(to);
    }

    /// Has the running lanes start a block, whose forms they have.
    pub(super) fn jump_to(&mut self, rank: Rank) {
        if (self.rank + 1..=rank).any(|passed| self.plan.is_limit(passed)) {
            let limit = (self.b).get(I32, self.context, offset_of!(Context, warp.max_rank));
            let yields =
                (self.b.ins()).icmp_imm_u(IntCC::UnsignedLessThanOrEqual, limit, i64::from(rank));
            self.rarely(yields, |this| this.leave(rank, Status::AtStart));
        }
        self.pass_recent_to(rank);
        let usual = self.plan.usual_lanes(rank);
        let target = match usual.is_some() && usual == self.constant_lanes {
            true => self.usual_versions[&rank],
            false => self.arrivals[&rank],
        };
        self.b.ins().jump(target, &[]);
    }

    /// A value that is not zero unless the running lanes are all that take part in a shuffle or a barrier.
    pub(super) fn lacks_lanes(&mut self) -> Value {
        let lanes = self.running_bits();
        let all = (self.b).get(I32, self.context, offset_of!(Context, warp.synchronising));
        self.b.ins().icmp(IntCC::NotEqual, all, lanes)
    }

    /// Returns `status` from the stop of a block, with the registers ready for the `next`. No lanes may wait.
    fn pause(&mut self, [rank, next]: [Rank; 2], forms: &Forms, status: Status) {
        let running = self.running();
        self.expand_for(next, forms, running);
        let [rank, next, status] =
            [rank, next, status as u32].map(|number| self.b.ins().iconst(I32, i64::from(number)));
        self.save_running_lanes(rank);
        (self.b).set(self.context, offset_of!(Context, next_rank), next);
        self.b.ins().return_(&[status]);
    }

    /// Makes the arrival of the running lanes at a barrier, whose operands they all share.
    fn arrive(&mut self, waits: bool) {
        let [number, expected, vote] = LaneField::BARRIER_OPERANDS.map(|field| {
            let operand = self.stored(self.plan.code.field(field), Form::UNIFORM);
            self.value_at(operand, U64, None)
        });
        let (lanes, vote) = (self.running_bits(), self.b.ins().band_imm_u(vote, 1));
        let all_if_true = self.b.ins().bmask(I32, vote);
        let votes = self.b.ins().band(lanes, all_if_true);
        let waits = self.b.ins().iconst(I8, i64::from(waits));
        let arrival = self.b.get(I64, self.context, offset_of!(Context, arrival));
        for (offset, value) in [
            (offset_of!(BarrierArrival, lanes), lanes),
            (offset_of!(BarrierArrival, waits), waits),
            (offset_of!(BarrierArrival, number), number),
            (offset_of!(BarrierArrival, expected), expected),
            (offset_of!(BarrierArrival, votes), votes),
        ] {
            self.b.set(arrival, offset, value);
        }
    }

    /// The lanes, other than the running ones, that may need their values in any of `slots`.
    pub(super) fn lanes_that_need(&mut self, slots: &[Slot]) -> Value {
        let mut lanes = self
            .b
            .get(I32, self.context, offset_of!(Context, warp.bystanders));
        for place in &self.plan.waiting[self.rank as usize] {
            let is_needed =
                |&slot| (self.plan).is_needed_by_waiting_lanes(slot, [self.rank, *place]);
            if slots.iter().any(is_needed) {
                let waiting = self.waiting_at(*place);
                lanes = self.b.ins().bor(lanes, waiting);
            }
        }
        lanes
    }

    /// Makes `lanes` the running ones, leaves none waiting at the block `rank`, and starts that block.
    fn take_turn(&mut self, rank: Rank, lanes: Value) {
        let none = self.b.ins().iconst(I32, 0);
        self.b.ins().stack_store(I64, none, self.waiting[&rank], 0);
        self.forget_countdowns(|_| true);
        self.set_running(Lanes::Computed(lanes));
        self.jump_to(rank);
    }

    fn wait_at(&mut self, rank: Rank, lanes: Value) {
        let waiting = self.waiting_at(rank);
        let waiting = self.b.ins().bor(waiting, lanes);
        self.b
            .ins()
            .stack_store(I64, waiting, self.waiting[&rank], 0);
    }

    /// The lanes that wait at the block `rank`.
    pub(super) fn waiting_at(&mut self, rank: Rank) -> Value {
        self.b.ins().stack_load(I64, I32, self.waiting[&rank], 0)
    }
}
