//! A call of a function by some lanes of a warp, and where each of those lanes stands in it.
//!
//! Calls nest for the whole warp: the lanes that make one run until all of them have returned, and
//! the other lanes wait meanwhile. So a warp has one stack of calls.

use std::sync::Arc;

use super::code::{End, Rank, SimtCode};
use super::observations::{FormList, describe};
use super::registers::{Register, Slot};
use crate::ptx::code::{FunctionCode, LOCALS, LaneField, PARAMETERS, Position, Stop, U64};
use crate::ptx::program::Program;
use crate::ptx::sites::Site;
use crate::ptx::warp::lanes_in;

/// Lanes that stand at the same block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Group {
    pub(super) rank: Rank,
    pub(super) lanes: u32,
}

/// Groups at different blocks. The one of the lowest rank comes last.
#[derive(Default)]
pub(super) struct Groups(pub(super) Vec<Group>);

impl Groups {
    /// Adds `group`, whose lanes join any that stand at its block already.
    #[inline]
    pub(super) fn add(&mut self, group: Group) {
        if self.0.is_empty() {
            return self.0.push(group);
        }
        let above = self.0.iter().rposition(|other| other.rank >= group.rank);
        match above {
            Some(index) if self.0[index].rank == group.rank => self.0[index].lanes |= group.lanes,
            _ => self.0.insert(above.map_or(0, |index| index + 1), group),
        }
    }

    /// The lowest rank, or one that no block has.
    #[inline]
    pub(super) fn first_rank(&self) -> Rank {
        self.0.last().map_or(Rank::MAX, |group| group.rank)
    }
}

/// How far a group may run.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The group does not start a block of this rank or above, since other lanes come first.
    pub(super) rank: Rank,
    /// Once the warp has issued so many instructions, the group stops at the back edge of a loop.
    pub(super) issues: u64,
    /// The group goes through shuffles and votes if it has exactly these lanes.
    pub(super) synchronising: u32,
    /// Whether the lanes are on their way to another engine, and so must not pass any stop.
    pub(super) is_leaving: bool,
}

/// How far compiled code has taken a group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Progress {
    /// Nowhere, since the block has no code.
    None,
    /// Nowhere, since the code was compiled for registers of other forms.
    Declined,
    /// To the start of a block.
    ToStart,
    /// Through the steps of a block.
    ToEnd,
    /// Past a back edge at which the group's issues ran out. It is ready, with [undescribed](Activation::undescribed)
    /// registers.
    ToPause,
    /// The same past a barrier, at which all lanes that are alive have made their arrival.
    ToBarrier,
}

/// One call.
pub(super) struct Activation {
    pub(super) code: Arc<SimtCode>,
    pub(super) registers: Box<[Register]>,
    /// Where the call's frame would start among a lane's frames.
    pub(super) depth: usize,
    /// The lanes that made the call.
    pub(super) lanes: u32,
    /// The lanes that are about to run their block.
    pub(super) ready: Groups,
    /// The lanes that have run their block, and wait at the stop that ends it.
    pub(super) stopped: Groups,
    /// The block at whose stop lanes last arrived. While they call a function, that is the call.
    pub(super) last_stop: Rank,
    /// The user's line that led to this call.
    pub(super) caller: Site,
    /// Where compiled code has paused, the lanes that go on. The forms of their registers are those that
    /// `compiled_forms` has for their block, and are written down only if other code is to run next.
    pub(super) undescribed: Option<Group>,
    /// For each block, the forms with which the compiled code that has last paused starts it.
    pub(super) compiled_forms: Arc<[FormList]>,
}

impl Activation {
    /// The stop that ends a block, and the block that follows it.
    #[inline]
    pub(super) fn stop_at(&self, rank: Rank) -> (Stop, Rank) {
        match self.code.blocks[rank as usize].end {
            End::Stop(stop, next) => (stop, next),
            End::Jump(_) | End::Branch(..) => unreachable!("lanes stop only at a stop"),
        }
    }

    /// Writes down the forms that are [undescribed](Self::undescribed).
    #[inline]
    pub(super) fn describe_registers(&mut self) {
        if let Some(Group { rank, lanes }) = self.undescribed.take() {
            for &(slot, form) in self.compiled_forms[rank as usize].iter() {
                describe(&mut self.registers[slot as usize], form, lanes);
            }
        }
    }

    /// Lets a group that stands at a stop go on.
    #[inline(always)]
    pub(super) fn resume(&mut self, group: Group) {
        let (_, rank) = self.stop_at(group.rank);
        self.ready.add(Group { rank, ..group });
    }

    #[inline]
    pub(super) fn field(&mut self, field: LaneField) -> &mut Register {
        &mut self.registers[self.code.field(field) as usize]
    }

    pub(super) fn position(&self, rank: Rank) -> Position {
        Position {
            variant: self.code.variant,
            block: self.code.blocks[rank as usize].id,
        }
    }

    /// The user's line of the last stop, or else of the call that led here.
    pub(super) fn user_site(&self, program: &Program) -> Site {
        match program.block(self.position(self.last_stop)).site {
            Site::UNKNOWN => self.caller,
            site => site,
        }
    }

    /// Gives the function the special registers that it reads.
    pub(super) fn set_special_registers(&mut self, special_registers: &[Register]) {
        for &field in &self.code.special_registers {
            let register = &mut self.registers[self.code.field(field) as usize];
            register.copy_from(&special_registers[field as usize], [self.lanes, 0]);
        }
    }

    /// Zeroes the registers from `first` on that the function may read before it writes them.
    pub(super) fn zero_registers(&mut self, first: Slot, lanes: u32) {
        let (code, others) = (&self.code, self.lanes & !lanes);
        for slot in code.blocks[0].live_at_end.ones() {
            if (first..code.registers).contains(&(slot as Slot)) {
                self.registers[slot].set_uniform(code.types[slot], [lanes, others], 0);
            }
        }
    }

    /// Starts this call for `lanes` of `caller`, which has put so many `arguments` in place.
    /// `functions` are the caller's and this one.
    pub(super) fn enter(
        &mut self,
        caller: &Self,
        functions: [&FunctionCode; 2],
        arguments: u32,
        lanes: u32,
    ) {
        let [calling, called] = functions;
        let distance = calling.registers.len();
        self.depth = caller.depth + distance;
        self.lanes = lanes;
        let passed = PARAMETERS..PARAMETERS + arguments.min(called.parameters);
        self.zero_registers(passed.end, lanes);
        for slot in passed.map(|slot| slot as usize) {
            self.registers[slot].copy_from(&caller.registers[distance + slot], [lanes, 0]);
        }
        let below = &caller.registers[LOCALS as usize];
        let locals = &mut self.registers[LOCALS as usize];
        match below.affine(lanes) {
            Some(below) => locals.set_affine([lanes, 0], below.plus(calling.locals)),
            None => lanes_in(lanes).for_each(|lane| {
                locals.set_value(U64, lane, below.word(lane).wrapping_add(calling.locals));
            }),
        }
        self.last_stop = 0;
        self.resume(Group { rank: 0, lanes });
    }

    /// Lets the lanes that made the call `callee` go on with its result.
    pub(super) fn take_result(&mut self, callee: &mut Self) {
        let sets @ [lanes, _] = [callee.lanes, self.lanes & !callee.lanes];
        match callee.code.has_result {
            true => {
                (self.field(LaneField::Result)).copy_from(callee.field(LaneField::Result), sets)
            }
            false => self.field(LaneField::Result).set_uniform(U64, sets, 0),
        }
        let rank = self.last_stop;
        self.resume(Group { rank, lanes });
    }
}
