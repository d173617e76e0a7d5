//! The order in which diverged lanes run the blocks of a function.
//!
//! The lanes that stand at the earliest block always run first, so they catch up with the others,
//! and all meet again where their ways join. For that, each block comes before its successors, the
//! blocks of a loop come before all that follows the loop, and a back edge comes last in its loop.

use crate::ptx::code::{BlockId, FunctionCode, Liveness, Stop, Terminator};

/// The blocks that can be reached, in the order in which they run.
pub(super) fn running_order(code: &FunctionCode, liveness: &Liveness) -> Vec<BlockId> {
    let mut ranks = vec![0; code.blocks.len()];
    for (rank, &id) in liveness.reverse_postorder.iter().enumerate() {
        ranks[id as usize] = rank;
    }
    // A block's key lists the ranks of the heads of its loops, from the outermost in, and then its own.
    let mut keys = vec![Vec::new(); code.blocks.len()];
    for &head in &liveness.reverse_postorder {
        let rank = ranks[head as usize];
        let mut unvisited = liveness.predecessors[head as usize].clone();
        unvisited.retain(|&before| is_back_edge(code, before));
        while let Some(id) = unvisited.pop() {
            // A loop that can be entered in its middle has predecessors that are not part of it.
            if ranks[id] >= rank && keys[id].last() != Some(&rank) {
                keys[id].push(rank);
                if id != head as usize {
                    unvisited.extend(&liveness.predecessors[id]);
                }
            }
        }
    }
    for (id, key) in keys.iter_mut().enumerate() {
        if is_back_edge(code, id) {
            key.push(usize::MAX);
        }
        key.push(ranks[id]);
    }
    let mut order = liveness.reverse_postorder.clone();
    order.sort_by_key(|&id| &keys[id as usize]);
    order
}

fn is_back_edge(code: &FunctionCode, id: usize) -> bool {
    matches!(code.blocks[id].end, Terminator::Pause(Stop::Loop, _))
}
