//! What the SIMT interpreter has seen of a function, for which the function is then compiled.
//!
//! Observations only decide how fast a function runs. Compiled code tests each before it relies on
//! it, and leaves all else to the interpreter, which adds to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::code::{Rank, SimtCode};
use super::registers::{Register, Slot};
use crate::ptx::access::is_local;

/// How the running lanes hold their values in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    /// As a formula with this stride. A predicate of stride 0 holds in all lanes or in none.
    Affine(u64),
    /// As a word for each lane.
    Varying,
}

impl Form {
    pub(super) const UNIFORM: Self = Self::Affine(0);
}

/// The form of each live register.
pub(super) type Forms = BTreeMap<Slot, Form>;

/// Registers with their forms.
pub(super) type FormList = Arc<[(Slot, Form)]>;

/// Writes down the form that `lanes` have in a register, and that all other lanes have words.
#[inline]
pub(super) fn describe(register: &mut Register, form: Form, lanes: u32) {
    register.affine = 0;
    describe_also(register, form, lanes);
}

/// Writes down the form that further `lanes` have in a register. A predicate takes no notice.
#[inline]
pub(super) fn describe_also(register: &mut Register, form: Form, lanes: u32) {
    match form {
        Form::Affine(stride) => {
            register.formula.stride = stride;
            register.affine |= lanes;
        }
        Form::Varying => register.affine &= !lanes,
    }
}

/// Makes `forms` also cover a register that has `form`. Returns whether that has changed them.
pub(super) fn widen(forms: &mut Forms, slot: Slot, form: Form) -> bool {
    let wider = match forms.get(&slot) {
        Some(&known) if known != form => Form::Varying,
        _ => form,
    };
    forms.insert(slot, wider) != Some(wider)
}

/// What a step has done that its operands' forms do not show.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Seen {
    /// The step has accessed a [private word](super::private) that was the same in all lanes.
    pub(super) private: bool,
    /// Each lane has made an access of its own, the first of them to local memory.
    pub(super) local: bool,
    /// The elements of a per-lane array have differed between lanes, or a result has lacked the formula that it might have had.
    pub(super) irregular: bool,
}

impl Seen {
    pub(super) const PRIVATE: Self = Self {
        private: true,
        local: false,
        irregular: false,
    };

    /// Each lane has made an access of its own, the first at `addr`. `is_private` says whether that was to
    /// the lanes' copies of one word.
    pub(super) fn of_separate_accesses(addr: u64, is_private: bool) -> Self {
        Self {
            private: false,
            local: is_local(addr),
            irregular: is_private && !is_local(addr),
        }
    }
}

/// Finds the set of lanes that runs a block most often, by Boyer and Moore's majority vote.
#[derive(Clone, Copy, Default)]
pub(super) struct LaneVote {
    leader: u32,
    /// The leader's votes, less those for other sets since it took the lead.
    lead: u32,
    votes: u32,
    /// Whether more than one set of lanes has run the block.
    pub(super) is_contested: bool,
}

impl LaneVote {
    /// Only the first visits vote. Later the interpreter sees just what compiled code leaves to it.
    const VOTES: u32 = 64;

    /// Notes that `lanes` run the block. Returns whether they are the first to differ from others.
    fn add(&mut self, lanes: u32) -> bool {
        let differs = self.votes > 0 && lanes != self.leader;
        if self.votes < Self::VOTES {
            self.votes += 1;
            match (self.lead, differs) {
                (0, _) => (self.leader, self.lead) = (lanes, 1),
                (_, false) => self.lead += 1,
                (_, true) => self.lead -= 1,
            }
        }
        differs && !std::mem::replace(&mut self.is_contested, true)
    }

    /// The block's *usual lanes*: a set that has made at least a quarter of the visits.
    pub(super) fn usual(self) -> Option<u32> {
        (self.lead > 0 && 4 * self.lead >= self.votes).then_some(self.leader)
    }
}

#[derive(Clone, Default)]
pub(super) struct BlockObservations {
    pub(super) visits: u32,
    pub(super) lanes: LaneVote,
    /// The forms with which lanes have started the block.
    pub(super) forms: Forms,
    /// Whether lanes have parted at the block's branch.
    pub(super) parts: bool,
    /// Whether compiled code has found that lanes store to elements which other lanes have just loaded.
    #[cfg(feature = "jit")]
    pub(super) overlaps: bool,
    /// Whether the block has been the [limit](super::calls::Limits::rank) of lanes that could have run compiled code.
    /// The code tests for its limit only on the way past such blocks.
    #[cfg(feature = "jit")]
    pub(super) is_limit: bool,
}

pub(super) struct Observations {
    pub(super) blocks: Vec<BlockObservations>,
    /// By the steps' numbers.
    pub(super) steps: Vec<Seen>,
    /// The steps in the blocks that have been visited.
    pub(super) visited_steps: u64,
    /// The steps that have been interpreted since the function was last compiled.
    pub(super) interpreted: u64,
    /// All steps that have been interpreted for lanes that no probe followed. Only those take the usual ways.
    pub(super) unfollowed: u64,
    /// Whether anything new has been seen since then.
    pub(super) has_news: bool,
}

/// The forms at a block are noted at so many visits, and whenever compiled code declines them.
const OBSERVED_VISITS: u32 = 4;

impl Observations {
    pub(super) fn new(code: &SimtCode) -> Self {
        Self {
            blocks: vec![BlockObservations::default(); code.blocks.len()],
            steps: vec![Seen::default(); code.step_count],
            visited_steps: 0,
            interpreted: 0,
            unfollowed: 0,
            has_news: false,
        }
    }

    /// Notes that `lanes` are about to run a block on the interpreter.
    pub(super) fn visit(
        &mut self,
        code: &SimtCode,
        rank: Rank,
        registers: &[Register],
        lanes: u32,
        was_declined: bool,
    ) {
        let (block, seen) = (&code.blocks[rank as usize], &mut self.blocks[rank as usize]);
        let steps = block.steps.len() as u64 + 1;
        self.interpreted += steps;
        if seen.visits == 0 {
            self.visited_steps += steps;
            self.has_news = true;
        }
        seen.visits = seen.visits.saturating_add(1);
        self.has_news |= seen.lanes.add(lanes);
        if seen.visits <= OBSERVED_VISITS || was_declined {
            for slot in block.live_at_start.ones() {
                let (register, ty) = (&registers[slot], code.types[slot]);
                // Any stride fits one lane, so its word says nothing of the form.
                let has_one_value = lanes.is_power_of_two() || block.first_lane_only[slot];
                if has_one_value && register.known_formula(ty, lanes).is_none() {
                    if block.first_lane_only[slot] && !seen.forms.contains_key(&(slot as Slot)) {
                        seen.forms.insert(slot as Slot, Form::UNIFORM);
                    }
                    continue;
                }
                let formula = register.fitted_formula(ty, lanes);
                let form = formula.map_or(Form::Varying, |formula| Form::Affine(formula.stride));
                self.has_news |= widen(&mut seen.forms, slot as Slot, form);
            }
        }
    }

    #[inline]
    pub(super) fn note_step(&mut self, number: usize, seen: Seen) {
        let known = &mut self.steps[number];
        let all = Seen {
            private: known.private | seen.private,
            local: known.local | seen.local,
            irregular: known.irregular | seen.irregular,
        };
        self.has_news |= std::mem::replace(known, all) != all;
    }

    pub(super) fn note_parting(&mut self, rank: Rank) {
        self.has_news |= !std::mem::replace(&mut self.blocks[rank as usize].parts, true);
    }
}
