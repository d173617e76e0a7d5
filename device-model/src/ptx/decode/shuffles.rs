//! Merges a run of shuffles into one stop, a [`WarpOp::Exchange`].
//!
//! OpenACC code shuffles every live register, 32 bits at a time, before each vector loop. A stop
//! for each half would cost more than most such loops. A 64-bit register takes four instructions:
//!
//! ```text
//!   mov.b64 {%lo,%hi},%from;
//!   shfl.sync.idx.b32 %lo,%lo,0,31,-1;
//!   shfl.sync.idx.b32 %hi,%hi,0,31,-1;
//!   mov.b64 %to,{%lo,%hi};
//! ```
//!
//! Consecutive shuffles merge if all have the same source lane, and no two share a register.

use micsim_ptx::{Body, Instruction, Operand};

use super::{Decoded, Decoder};
use crate::ptx::code::{Input, LaneField, Operation, Stop, U32, U64, WarpOp};

/// The instructions that shuffle one whole register: one for 32 bits, or four for 64.
struct RegisterShuffle<'i, 'a> {
    instructions: usize,
    /// One of the `shfl` instructions, which says the source lane.
    shuffle: &'i Instruction<'a>,
    from: u32,
    to: u32,
}

/// How often each register of `body` is named.
pub(super) fn use_counts(body: &Body) -> Vec<u32> {
    fn count(operand: &Operand, use_counts: &mut [u32]) {
        match operand {
            &Operand::Register(register)
            | &Operand::Not(register)
            | &Operand::Address(micsim_ptx::AddressBase::Register(register), _) => {
                use_counts[register as usize] += 1
            }
            Operand::Vector(parts) | Operand::List(parts) => {
                parts.iter().for_each(|part| count(part, use_counts))
            }
            _ => {}
        }
    }
    let mut use_counts = vec![0; body.registers.len()];
    for instruction in &body.instructions {
        for operand in &instruction.operands {
            count(operand, &mut use_counts);
        }
    }
    use_counts
}

/// The register that `instruction` shuffles in place, if its segment is constant.
fn shuffled(instruction: &Instruction) -> Option<u32> {
    match instruction.operands[..] {
        [
            Operand::Register(to),
            Operand::Register(from),
            Operand::Integer(_) | Operand::Register(_),
            Operand::Integer(_),
            ..,
        ] => (to == from && instruction.opcode.starts_with("shfl.")).then_some(to),
        _ => None,
    }
}

/// Whether two shuffles have the same source lane.
fn are_alike(a: &Instruction, b: &Instruction) -> bool {
    a.opcode == b.opcode && a.operands[2..] == b.operands[2..]
}

impl RegisterShuffle<'_, '_> {
    fn merges_with(&self, other: &Self) -> bool {
        let own = [self.from, self.to];
        let shares_register = own.contains(&other.from) || own.contains(&other.to);
        are_alike(self.shuffle, other.shuffle) && !shares_register
    }

    /// Whether the shuffle leaves alone the registers that name its source lane and its members.
    fn keeps_operands(&self) -> bool {
        let shuffled = [self.from, self.to].map(Operand::Register);
        let operands = &self.shuffle.operands[2..];
        !operands.iter().any(|operand| shuffled.contains(operand))
    }
}

impl<'a> Decoder<'a> {
    /// Decodes the run of shuffles that starts at the instruction `first`, if one does, and returns
    /// the number of its instructions.
    pub(super) fn shuffle_run(&mut self, first: usize) -> Option<usize> {
        let mut groups: Vec<RegisterShuffle> = Vec::new();
        let mut end = first;
        while let Some(group) = self.group(end) {
            let mut labels_inside = self.labels.range(first + 1..end + group.instructions);
            if labels_inside.next().is_some()
                || !group.keeps_operands()
                || !groups.iter().all(|other| group.merges_with(other))
            {
                break;
            }
            end += group.instructions;
            groups.push(group);
        }
        let length = end - first;
        if length <= 1 {
            return None;
        }
        self.exchange(&groups).ok()?;
        self.block().cost.0 += length as u64;
        Some(length)
    }

    /// The unpredicated shuffle of one register that starts at the instruction `first`, if one
    /// does.
    fn group(&self, first: usize) -> Option<RegisterShuffle<'a, 'a>> {
        let bits = |register: u32| self.body.registers[register as usize].ty.bits();
        let rest = &self.body.instructions[first..];
        let group = match rest {
            _ if !self.has_lanes() => return None,
            [shuffle, ..] if shuffle.opcode.starts_with("shfl.") => {
                let register = shuffled(shuffle).filter(|&register| bits(register) == 32)?;
                RegisterShuffle {
                    instructions: 1,
                    shuffle,
                    from: register,
                    to: register,
                }
            }
            [split, low, high, join_halves, ..]
                if split.opcode == "mov.b64" && join_halves.opcode == "mov.b64" =>
            {
                let halves = [shuffled(low)?, shuffled(high)?];
                let pair = Operand::Vector(halves.map(Operand::Register).into());
                let ([parts, Operand::Register(from)], [Operand::Register(to), same]) =
                    (&split.operands[..], &join_halves.operands[..])
                else {
                    return None;
                };
                // The halves are never computed, so nothing else may read them.
                let are_private = halves
                    .iter()
                    .all(|&half| self.use_counts[half as usize] == 4 && bits(half) == 32);
                let is_whole =
                    *parts == pair && *same == pair && bits(*from) == 64 && bits(*to) == 64;
                (are_private && is_whole && are_alike(low, high)).then_some(RegisterShuffle {
                    instructions: 4,
                    shuffle: low,
                    from: *from,
                    to: *to,
                })?
            }
            _ => return None,
        };
        rest[..group.instructions]
            .iter()
            .all(|instruction| instruction.guard.is_none())
            .then_some(group)
    }

    /// Copies each source register to its destination, and then exchanges the destinations in
    /// place.
    fn exchange(&mut self, groups: &[RegisterShuffle]) -> Decoded {
        self.release_temporaries();
        let source =
            self.source_lane(groups[0].shuffle.opcode, &groups[0].shuffle.operands[2..])?;
        self.put(LaneField::Target, U32, source);
        self.put_members(groups[0].shuffle.operands.get(4))?;
        for group in groups.iter().filter(|group| group.from != group.to) {
            let [from, to] =
                [group.from, group.to].map(|register| self.registers[register as usize]);
            self.compute_into(to, Operation::Move, U64, &[Input::Register(from)]);
        }
        self.code.exchanges.push(
            groups
                .iter()
                .map(|group| self.registers[group.to as usize])
                .collect(),
        );
        self.pause(Stop::WarpSync(WarpOp::Exchange(
            self.code.exchanges.len() as u32 - 1,
        )));
        Ok(())
    }
}
