//! Tells whether the lanes of a warp are in a loop in which each goes through data of its own.
//!
//! A thread that loops over its own row of a matrix runs faster alone than beside the other lanes: the
//! [JIT](crate::ptx::jit) checks its accesses as ranges, whereas here each lane's would be checked in
//! each trip. The answer follows from the values of live registers, so it is the same on any engine.

use crate::memory::lines::LINE;
use crate::ptx::access::is_local;
use crate::ptx::arithmetic::evaluate;
use crate::ptx::code::{BlockId, FunctionCode, Input, Op, Register, Stop, Terminator};

/// A trip is followed through at most so many blocks.
const MAX_BLOCKS: usize = 8;

/// Whether two neighbouring lanes that stand at the end of the block `latch` are in such a loop. `value`
/// gives a register of the first of them or of the second.
pub(super) fn has_own_streams(
    code: &FunctionCode,
    latch: BlockId,
    value: impl Fn(usize, Register) -> u64,
) -> bool {
    let trip_of = |lane| addresses_of_trip(code, latch, |register| value(lane, register));
    let Some((first, second)) = trip_of(0).and_then(|first| Some((first, trip_of(1)?))) else {
        return false;
    };
    let is_apart = |(a, b): &(&u64, u64)| a.abs_diff(*b) >= LINE as u64;
    let apart = first.iter().zip(second).filter(is_apart).count();
    apart > 0 && 2 * apart >= first.len()
}

/// The global addresses of a lane's next trip, as far as they and its way do not depend on what it loads.
/// `None` unless the lane stands at a back edge, or if the trip is long or has a stop.
fn addresses_of_trip(
    code: &FunctionCode,
    latch: BlockId,
    value: impl Fn(Register) -> u64,
) -> Option<Vec<u64>> {
    let Terminator::Pause(Stop::Loop, mut id) = code.blocks[latch as usize].end else {
        return None;
    };
    // For each register that the trip has written, its value if that is known.
    let mut written: Vec<Option<Option<u64>>> = vec![None; code.registers.len()];
    let read = |written: &[Option<Option<u64>>], input| match input {
        Input::Register(register) => {
            written[register as usize].unwrap_or_else(|| Some(value(register)))
        }
        Input::Constant(word) => Some(word),
    };
    let mut addresses = Vec::new();
    for _ in 0..MAX_BLOCKS {
        let block = &code.blocks[id as usize];
        for op in &block.ops {
            let mut result = None;
            match *op {
                Op::Compute {
                    operation,
                    ty,
                    from: [a, b, c],
                    ..
                } => {
                    if let Some(a) = read(&written, a)
                        && let Some(b) = read(&written, b)
                        && let Some(c) = read(&written, c)
                    {
                        result = Some(evaluate(operation, ty, [a, b, c]));
                    }
                }
                Op::Load { at, .. } | Op::Store { at, .. } => {
                    let base = read(&written, at.base);
                    let address = base.map(|base| base.wrapping_add_signed(at.offset));
                    addresses.extend(address.filter(|&address| !is_local(address)));
                }
                _ => {}
            }
            if let Some(register) = op.written() {
                written[register as usize] = Some(result);
            }
        }
        id = match block.end {
            _ if id == latch => return Some(addresses),
            Terminator::Jump(next) => next,
            Terminator::Branch(predicate, ways) => match read(&written, Input::Register(predicate))
            {
                Some(holds) => ways[usize::from(holds & 1 == 0)],
                None => return Some(addresses),
            },
            _ => return None,
        };
    }
    None
}
