//! Finds the way through the body of a loop that most of its trips take.
//!
//! At a branch the way either follows one successor, which makes the branch a *guard* of the loop, or
//! takes in both as far as where they join. Under `collapse(2)`, the test for the end of a row is a
//! guard, while the two arms of an `if` on the data are taken in. A branch on the data that seldom
//! leaves the way, as in a search, is an *exit*.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;

use super::registers::{RegisterPlacement, ends_in_full_stop, is_latch};
use crate::ptx::code::{BlockId, FunctionCode, Stop, Terminator};

/// A branch is an exit only if it keeps to the way this many times for each time that it leaves.
const RARE_EXIT: u64 = 16;

/// The way is given up beyond so many blocks.
const MAX_BLOCKS: usize = 64;

/// A block on the way.
#[derive(Clone, Copy)]
pub(super) struct PathBlock {
    pub(super) id: BlockId,
    /// Whether only some of the trips on the way run the block.
    pub(super) is_conditional: bool,
    /// For a block that ends in a guard, the value of its predicate on the way.
    pub(super) expected: Option<bool>,
    /// The same for a block that ends in an exit.
    pub(super) stays_if: Option<bool>,
}

/// The cycles through one block that pass no stop but those of loops.
pub(super) struct Cycles<'a> {
    pub(super) code: &'a FunctionCode,
    pub(super) placement: &'a RegisterPlacement,
    pub(super) head: BlockId,
    /// The blocks from which a back edge to `head` can be reached that way.
    members: FixedBitSet,
    /// How often the interpreter has left each block for its first successor, and for its second.
    branches: &'a [[u32; 2]],
}

impl<'a> Cycles<'a> {
    /// The cycles through each block to which a back edge leads.
    pub(super) fn all(
        code: &'a FunctionCode,
        placement: &'a RegisterPlacement,
        branches: &'a [[u32; 2]],
    ) -> impl Iterator<Item = Self> {
        let through = move |&head: &BlockId| {
            let mut waiting = placement.predecessors[head as usize].clone();
            waiting.retain(|&before| is_latch(&code.blocks[before]));
            let mut members = FixedBitSet::with_capacity(code.blocks.len());
            while let Some(id) = waiting.pop() {
                if !ends_in_full_stop(&code.blocks[id]) && !members.put(id) && id != head as usize {
                    waiting.extend(&placement.predecessors[id]);
                }
            }
            members[head as usize].then_some(Self {
                code,
                placement,
                head,
                members,
                branches,
            })
        };
        placement.reverse_postorder.iter().filter_map(through)
    }

    /// The blocks of the way in the order in which they run, with no guard among the `unpredictable`
    /// branches. `None` if one of those often ends a trip, or if the way runs into another loop.
    pub(super) fn usual_path(&self, unpredictable: &BTreeSet<BlockId>) -> Option<Vec<PathBlock>> {
        let (mut path, mut id) = (Vec::<PathBlock>::new(), self.head);
        while path.is_empty() || id != self.head {
            if path.len() > MAX_BLOCKS || path.iter().any(|block| block.id == id) {
                return None;
            }
            let mut block = PathBlock {
                id,
                is_conditional: false,
                expected: None,
                stays_if: None,
            };
            let mut arms = Vec::new();
            id = match self.code.blocks[id as usize].end {
                Terminator::Jump(next) | Terminator::Pause(Stop::Loop, next) => next,
                Terminator::Branch(_, ways) => {
                    let [first, second] = self.branches[id as usize].map(u64::from);
                    let may_guard = !unpredictable.contains(&id);
                    match self.arms(ways).filter(|_| first == second || !may_guard) {
                        Some((between, join)) => {
                            arms = between;
                            join
                        }
                        None => {
                            let stays = ways.map(|way| self.members[way as usize]);
                            let holds = (stays[0], first) >= (stays[1], second);
                            if may_guard {
                                block.expected = Some(holds);
                            } else if self.trips_until_exit(id, holds) >= RARE_EXIT {
                                block.stays_if = Some(holds);
                            } else {
                                return None;
                            }
                            ways[usize::from(!holds)]
                        }
                    }
                }
                _ => return None,
            };
            path.push(block);
            path.extend(arms.into_iter().map(|id| PathBlock {
                id,
                is_conditional: true,
                expected: None,
                stays_if: None,
            }));
        }
        Some(path)
    }

    /// How often the predicate of the block `id` has had the value `stays_if`, for each time that it has not.
    pub(super) fn trips_until_exit(&self, id: BlockId, stays_if: bool) -> u64 {
        let [stays, leaves] =
            [!stays_if, stays_if].map(|way| self.branches[id as usize][usize::from(way)]);
        stays.checked_div(leaves).unwrap_or(u32::MAX).into()
    }

    /// The blocks between a branch to `ways` and the block at which they join, and that block. `None`
    /// if either way can end the trip before then.
    fn arms(&self, ways: [BlockId; 2]) -> Option<(Vec<BlockId>, BlockId)> {
        let (mut arms, mut reached) = (Vec::new(), BTreeSet::from(ways));
        for &id in &self.placement.reverse_postorder {
            if !reached.remove(&id) {
                continue;
            } else if !self.members[id as usize] || id == self.head {
                return None;
            } else if reached.is_empty() {
                return Some((arms, id));
            } else if is_latch(&self.code.blocks[id as usize]) {
                return None;
            }
            arms.push(id);
            reached.extend(self.code.blocks[id as usize].end.successors());
        }
        None
    }
}
