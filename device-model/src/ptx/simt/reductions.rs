//! Finds the reductions across a warp: runs of blocks that only shuffle values and combine them.
//!
//! Compilers write one as five shuffles, unrolled or in a loop with constant bounds, and shuffle a
//! 64-bit value in two halves. The analysis follows the blocks with symbolic values, so that
//! [compiled code](super::compiled) can compute their results at once, without the steps between.

use std::collections::{BTreeMap, BTreeSet};

use micsim_ptx::Type;

use super::code::{End, Rank, Reduction, SimtCode, Term, TermId, Value};
use super::registers::{Slot, is_integer};
use super::step::{Kind, Step};
use crate::ptx::arithmetic::evaluate;
use crate::ptx::code::{LaneField, Operation, Stop, WarpOp};
use crate::ptx::warp::LANES;

/// The most blocks that a reduction runs, and the fewest shuffles that make one worth having.
const MAX_BLOCKS: usize = 32;
const MIN_SHUFFLES: u32 = 2;

/// What a register holds for each lane.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Symbol {
    Constant(u64),
    Whole(TermId),
    /// The low or the high 32 bits of a term, extended with zeros.
    Low(TermId),
    High(TermId),
    /// A term whose low 32 bits have been cleared.
    Upper(TermId),
}

impl Symbol {
    /// The value as far as it fits into so many `bits`.
    fn truncated(self, bits: u8) -> Option<Self> {
        match (self, bits) {
            (Self::Constant(_), _) | (_, 64) | (Self::Low(_) | Self::High(_), 32) => Some(self),
            (Self::Whole(term), 32) => Some(Self::Low(term)),
            _ => None,
        }
    }
}

/// Gives each block that starts a reduction its [`Reduction`], and marks the blocks inside.
pub(super) fn find_all(code: &mut SimtCode) {
    let mut predecessors = vec![Vec::new(); code.blocks.len()];
    for (rank, block) in (0..).zip(&code.blocks) {
        for &next in block.end.successors() {
            predecessors[next as usize].push(rank);
        }
    }
    for first in 0..code.blocks.len() {
        let block = &code.blocks[first];
        if !block.is_inside_reduction
            && block.source_operation().is_some()
            && let Some(reduction) = Walk::new(code, &predecessors, first as Rank).run()
        {
            for &rank in reduction
                .blocks
                .iter()
                .filter(|&&rank| rank as usize != first)
            {
                code.blocks[rank as usize].is_inside_reduction = true;
            }
            code.blocks[first].reduction = Some(Box::new(reduction));
        }
    }
}

/// A whole warp on its way through the blocks.
struct Walk<'a> {
    code: &'a SimtCode,
    predecessors: &'a [Vec<Rank>],
    /// The registers that have been written, and those that are known to be constant at the start.
    symbols: BTreeMap<Slot, Symbol>,
    so_far: Reduction,
}

impl<'a> Walk<'a> {
    fn new(code: &'a SimtCode, predecessors: &'a [Vec<Rank>], first: Rank) -> Self {
        let (before, behind): (Vec<Rank>, Vec<Rank>) =
            (predecessors[first as usize].iter()).partition(|&&rank| rank < first);
        let mut walk = Self {
            code,
            predecessors,
            symbols: BTreeMap::new(),
            so_far: Reduction {
                next: first,
                is_loop: !behind.is_empty(),
                ..Reduction::default()
            },
        };
        // A loop's bounds are the constants that the only block before it sets.
        if let (&[before], true) = (&before[..], walk.so_far.is_loop) {
            let block = &code.blocks[before as usize];
            for step in block.steps.iter().chain(&block.synchronisation) {
                let constant = walk.constant_result(step);
                step.visit_slots(&mut |slot, writes| match constant {
                    Some(word) if writes => _ = walk.symbols.insert(slot, Symbol::Constant(word)),
                    None if writes => _ = walk.symbols.remove(&slot),
                    _ => {}
                });
            }
        }
        walk
    }

    /// The longest reduction from the first block on.
    fn run(mut self) -> Option<Reduction> {
        let mut longest = None;
        while self.so_far.blocks.len() < MAX_BLOCKS && self.run_block().is_some() {
            if self.so_far.shuffles >= MIN_SHUFFLES && self.is_closed() {
                let so_far = self.so_far.clone();
                let whole = self
                    .outputs()
                    .map(|outputs| Reduction { outputs, ..so_far });
                longest = whole.or(longest);
            }
        }
        longest
    }

    /// Whether the walk has left its blocks, and all but the first can be reached only through that.
    fn is_closed(&self) -> bool {
        let (first, inside) = (
            self.so_far.blocks[0],
            BTreeSet::from_iter(&self.so_far.blocks),
        );
        let is_sealed = |&&rank: &&Rank| {
            let mut before = self.predecessors[rank as usize].iter();
            before.all(|before| inside.contains(before) || rank == first && *before < first)
        };
        !inside.contains(&self.so_far.next) && inside.iter().all(is_sealed)
    }

    /// The values of the registers that are needed next, unless one of them holds half a value.
    fn outputs(&self) -> Option<Vec<(Slot, Value)>> {
        let live = &self.code.blocks[self.so_far.next as usize].live_at_start;
        let needed = self
            .symbols
            .iter()
            .filter(|&(&slot, _)| live[slot as usize]);
        let outputs = needed.map(|(&slot, &symbol)| {
            let value = match (symbol, self.code.types[slot as usize].bits()) {
                (Symbol::Constant(word), _) => Value::Constant(word),
                (Symbol::Whole(term), 64) | (Symbol::Low(term), 32) => Value::Term(term),
                _ => return None,
            };
            Some((slot, value))
        });
        outputs.collect()
    }

    fn run_block(&mut self) -> Option<()> {
        let rank = self.so_far.next;
        let block = &self.code.blocks[rank as usize];
        for step in &block.steps {
            let result = self.result(step)?;
            self.write(step.to, result)?;
        }
        self.so_far.next = match block.end {
            End::Jump(next) | End::Stop(Stop::Loop, next) => next,
            End::Branch(predicate, ways) => ways[usize::from(self.constant(predicate)? & 1 == 0)],
            End::Stop(Stop::WarpSync(WarpOp::Shuffle | WarpOp::Exchange(_)), next) => {
                self.shuffle(block.synchronisation.as_ref()?)?;
                next
            }
            End::Stop(..) => return None,
        };
        self.so_far.blocks.push(rank);
        Some(())
    }

    fn constant(&self, slot: Slot) -> Option<u64> {
        match self.symbols.get(&slot) {
            Some(&Symbol::Constant(word)) => Some(word),
            _ => self.code.constant(slot),
        }
    }

    fn constant_result(&self, step: &Step) -> Option<u64> {
        let (&Kind::Compute(operation), [a, b, c]) = (&step.kind, step.from) else {
            return None;
        };
        let operands = [self.constant(a)?, self.constant(b)?, self.constant(c)?];
        Some(evaluate(operation, step.ty, operands))
    }

    /// The number of a term, which equal terms share.
    fn term(&mut self, term: Term) -> TermId {
        let terms = &mut self.so_far.terms;
        terms
            .iter()
            .position(|&known| known == term)
            .unwrap_or_else(|| {
                terms.push(term);
                terms.len() - 1
            })
    }

    fn read(&mut self, slot: Slot, bits: u8) -> Option<Symbol> {
        let known = self.constant(slot).map(Symbol::Constant);
        let symbol = known.or(self.symbols.get(&slot).copied());
        let symbol = symbol.unwrap_or_else(|| Symbol::Whole(self.term(Term::Input(slot))));
        symbol.truncated(bits.min(self.code.types[slot as usize].bits()))
    }

    fn write(&mut self, slot: Slot, symbol: Symbol) -> Option<()> {
        let symbol = symbol.truncated(self.code.types[slot as usize].bits())?;
        self.symbols.insert(slot, symbol);
        Some(())
    }

    fn result(&mut self, step: &Step) -> Option<Symbol> {
        use Operation::*;
        use Symbol::{Constant, High, Low, Upper, Whole};
        if let Some(word) = self.constant_result(step) {
            return Some(Constant(word));
        }
        let (&Kind::Compute(operation), ty) = (&step.kind, step.ty) else {
            return None;
        };
        let bits = |slot: Slot| self.code.types[slot as usize].bits();
        // A signed value, or one in a narrower register, may be extended with its sign.
        let widest = bits(step.to).max(operation.result_type(ty).bits());
        let is_signed = |ty| matches!(ty, Type::Signed(_));
        let extends_sign =
            |slot: &Slot| is_signed(self.code.types[*slot as usize]) && bits(*slot) < ty.bits();
        if is_signed(ty) && widest > ty.bits() || step.from.iter().any(extends_sign) {
            return None;
        }
        let operands = [
            self.read(step.from[0], ty.bits())?,
            self.read(step.from[1], ty.bits())?,
        ];
        let is_plain_64 = matches!(ty, Type::Bits(64) | Type::Unsigned(64));
        Some(match (operation, operands) {
            (Move, [value, _]) => value,
            (Convert(to @ (Type::Bits(_) | Type::Unsigned(_))), [value, _]) if is_integer(ty) => {
                value.truncated(to.bits())?
            }
            (ShiftRight, [Whole(term), Constant(32)]) if is_plain_64 => High(term),
            (ShiftLeft, [High(term), Constant(32)]) if is_plain_64 => Upper(term),
            (Or, [Upper(term), Low(same)] | [Low(term), Upper(same)]) if term == same => {
                Whole(term)
            }
            (Add | Multiply | Minimum | Maximum | And | Or | Xor, [Whole(a), Whole(b)]) => {
                Whole(self.term(Term::Combined(operation, ty, [a, b])))
            }
            (Add | Multiply | Minimum | Maximum | And | Or | Xor, [Low(a), Low(b)])
                if ty.bits() == 32 =>
            {
                Low(self.term(Term::Combined(operation, ty, [a, b])))
            }
            _ => return None,
        })
    }

    fn shuffle(&mut self, step: &Step) -> Option<()> {
        let Kind::Shuffle(Some(operation @ (Operation::Xor | Operation::Add)), pairs) = &step.kind
        else {
            return None;
        };
        if self.code.has_member_masks {
            self.constant(self.code.field(LaneField::Count))?;
        }
        let distance = self.constant(step.from[0])? as u32;
        if !distance.is_power_of_two() || distance as usize >= LANES {
            return None;
        }
        for &[to, from] in pairs {
            let (part, term): (fn(TermId) -> Symbol, _) = match self.read(from, 64)? {
                Symbol::Whole(term) => (Symbol::Whole, term),
                Symbol::Low(term) => (Symbol::Low, term),
                Symbol::High(term) => (Symbol::High, term),
                Symbol::Constant(_) | Symbol::Upper(_) => return None,
            };
            let shuffled = self.term(Term::Shuffled(*operation, distance as usize, term));
            self.write(to, part(shuffled))?;
        }
        self.so_far.shuffles += 1;
        Some(())
    }
}
