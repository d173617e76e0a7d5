//! Follows the interpreter through one team whose threads are one lane each, and writes its [`Script`].
//!
//! A word *varies* if it derives from the address of the launch's arguments or from the host's data. Only
//! operations on such words become steps. Where one decides a branch, a call or an address below the
//! host's data, the script expects the word that it had, which from then on counts as constant.

use std::collections::BTreeMap;
use std::ops::Range;

use micsim_ptx::Type;
use micsim_sim_core::{Access, DeviceAddr, DeviceRange};

use super::script::{ARGUMENT_BLOCK, Script, ScriptCounts, Step, ValueId};
use crate::memory::{FIRST_SHARED, Memory};
use crate::ptx::access::is_local;
use crate::ptx::code::{
    Address, Builtin, Call, Callee, FunctionCode, Input, LOCALS, LaneField, Op, Operation,
    PARAMETERS, Stop, Terminator,
};
use crate::ptx::program::Program;

/// A longer script would be no faster than the team, and a longer team would take too long to record.
const MAX_STEPS: usize = 512;
const MAX_OPERATIONS: usize = 1 << 15;

/// The value that a word is, if it varies.
type Origin = Option<ValueId>;

/// The origins of the words of one thread.
#[derive(Clone, Default)]
struct Thread {
    /// Those of its frames, as far as any varies.
    frames: Vec<Origin>,
    fields: [Origin; LaneField::COUNT],
}

/// A byte that the team has stored below the host's data.
#[derive(Clone, Copy)]
struct StoredByte {
    byte: u8,
    origin: Origin,
    /// The first offset and the size of the store.
    store: (usize, usize),
}

pub(in crate::ptx) struct Recorder {
    script: Script,
    /// Whether each of the script's values still varies.
    varies: Vec<bool>,
    threads: Vec<Thread>,
    /// The running thread, where its top frame starts, and where a callee's would.
    thread: usize,
    frame: usize,
    next_frame: usize,
    stored: BTreeMap<usize, StoredByte>,
    found: BTreeMap<usize, u8>,
    /// The offsets of the blocks that the team has from `malloc`, which were zeroed.
    blocks: Vec<Range<usize>>,
    /// The offsets of the variables that [only count](crate::ptx::abi::KernelAbi::is_never_read). They
    /// differ in each team, so the script accesses them as it does the host's data.
    counters: Vec<Range<usize>>,
    heap_calls: u64,
    operations: usize,
    /// Whether the team has done something that no script can.
    has_failed: bool,
}

impl Recorder {
    /// For a team of so many `threads` whose first frames have `words` from [`LOCALS`] on.
    pub(in crate::ptx) fn new(
        threads: usize,
        words: &[u64],
        argument_block: DeviceAddr,
        program: &Program,
        memory: &Memory,
    ) -> Self {
        let counters = program
            .variables()
            .filter(|(it, _)| program.abi.is_never_read(&it.name));
        let offsets = |range: DeviceRange| {
            memory.offset_of(range.start.word())..memory.offset_of(range.end().word())
        };
        let mut script = Script::default();
        (script.scratch_layout, script.values) =
            (memory.scratch_layout(), vec![argument_block.word()]);
        let mut thread = Thread::default();
        thread.frames.resize(LOCALS as usize, None);
        let origin = |&word| (word == argument_block.word()).then_some(ARGUMENT_BLOCK);
        thread.frames.extend(words.iter().map(origin));
        Self {
            script,
            varies: vec![true],
            threads: vec![thread; threads],
            thread: 0,
            frame: 0,
            next_frame: 0,
            stored: BTreeMap::new(),
            found: BTreeMap::new(),
            blocks: Vec::new(),
            counters: counters.map(|(_, range)| offsets(range)).collect(),
            heap_calls: 0,
            operations: 0,
            has_failed: false,
        }
    }

    /// Notes that a thread goes on in `code`, whose frame starts at `frame` among its own. Returns false if
    /// the recording has failed.
    pub(in crate::ptx) fn resume(
        &mut self,
        thread: usize,
        frame: usize,
        code: &FunctionCode,
    ) -> bool {
        (self.thread, self.frame, self.next_frame) = (thread, frame, frame + code.registers.len());
        self.has_failed |= self.script.steps.len() > MAX_STEPS || self.operations > MAX_OPERATIONS;
        !self.has_failed
    }

    fn word(&mut self, index: usize) -> &mut Origin {
        let frames = &mut self.threads[self.thread].frames;
        frames.resize(frames.len().max(index + 1), None);
        &mut frames[index]
    }

    fn field(&mut self, field: LaneField) -> &mut Origin {
        &mut self.threads[self.thread].fields[field as usize]
    }

    fn origin(&mut self, input: Input) -> Origin {
        let Input::Register(register) = input else {
            return None;
        };
        let origin = *self.word(self.frame + register as usize);
        origin.filter(|&value| self.varies[value])
    }

    /// A new value, which is `word` in this run.
    fn value(&mut self, word: u64, varies: bool) -> ValueId {
        self.script.values.push(word);
        self.varies.push(varies);
        self.varies.len() - 1
    }

    fn operand(&mut self, origin: Origin, word: u64) -> ValueId {
        origin.unwrap_or_else(|| self.value(word, false))
    }

    /// Has the script expect the word that a value has in this run.
    fn fix(&mut self, origin: Origin) {
        if let Some(value) = origin.filter(|&value| std::mem::take(&mut self.varies[value])) {
            let word = self.script.values[value];
            self.script.steps.push(Step::Expect(value, word));
        }
    }

    fn compute(
        &mut self,
        operation: Operation,
        ty: Type,
        operands: [(Origin, u64); 3],
        result: u64,
    ) -> Origin {
        match operands.map(|(origin, _)| origin) {
            [None, None, None] => None,
            [first, ..] if operation == Operation::Move && ty.bits() == 64 => first,
            _ => {
                let from = operands.map(|(origin, word)| self.operand(origin, word));
                let to = self.value(result, true);
                self.script.steps.push(Step::Compute {
                    operation,
                    ty,
                    to,
                    from,
                });
                Some(to)
            }
        }
    }

    /// The origin of a value that had `origin`, once it has been extended to `result` as a `ty`.
    fn extended(&mut self, ty: Type, origin: Origin, result: u64) -> Origin {
        self.compute(
            Operation::Move,
            ty,
            [(origin, 0), (None, 0), (None, 0)],
            result,
        )
    }

    /// Notes an operation whose [inputs](Op::inputs) were `words`, and that has computed, loaded or passed
    /// on `result`.
    pub(in crate::ptx) fn operation(
        &mut self,
        op: &Op,
        words: [u64; 3],
        result: u64,
        memory: &Memory,
    ) {
        self.operations += 1;
        let origins = op.inputs().map(|input| self.origin(input));
        let operands = [0, 1, 2].map(|index| (origins[index], words[index]));
        let origin = match *op {
            Op::Compute { operation, ty, .. } => self.compute(operation, ty, operands, result),
            Op::Load { ty, at, .. } => {
                self.access(Access::Read, (ty, at), operands[0], (None, result), memory)
            }
            Op::Store { ty, at, .. } => {
                self.access(Access::Write, (ty, at), operands[0], operands[1], memory)
            }
            Op::ReadField { field, .. } => *self.field(field),
            Op::WriteField { ty, .. } | Op::SetArgument { ty, .. } => {
                self.extended(ty, origins[0], result)
            }
        };
        match *op {
            Op::WriteField { field, .. } => *self.field(field) = origin,
            Op::SetArgument { index, .. } => {
                *self.word(self.next_frame + (PARAMETERS + index) as usize) = origin
            }
            _ => op
                .written()
                .into_iter()
                .for_each(|to| *self.word(self.frame + to as usize) = origin),
        }
    }

    /// Notes a load or a store of `word`. Returns the origin of what a load gives.
    fn access(
        &mut self,
        access: Access,
        (ty, at): (Type, Address),
        (base_origin, base): (Origin, u64),
        (origin, word): (Origin, u64),
        memory: &Memory,
    ) -> Origin {
        let addr = base.wrapping_add_signed(at.offset);
        let (start, size) = (memory.offset_of(addr), ty.size() as usize);
        let is_counter = self.counters.iter().any(|it| it.contains(&start));
        if is_counter || start >= FIRST_SHARED && !is_local(addr) {
            self.fix(base_origin.filter(|_| is_counter));
            let (base, lowest) = (self.operand(base_origin, base), start.min(FIRST_SHARED));
            let value = origin.unwrap_or_else(|| self.value(word, access == Access::Read));
            let offset = at.offset;
            self.script.steps.push(Step::Access {
                access,
                ty,
                value,
                base,
                offset,
                lowest,
            });
            return Some(value);
        }
        if !memory.is_resident_at(start) {
            self.has_failed = true;
            return None;
        }
        self.fix(base_origin);
        let store = (start, size);
        let bytes = (start..start + size).zip(word.to_le_bytes());
        self.fix_overlapped(store);
        if access == Access::Write {
            self.stored.extend(bytes.map(|(offset, byte)| {
                (
                    offset,
                    StoredByte {
                        byte,
                        origin,
                        store,
                    },
                )
            }));
            return None;
        }
        for (offset, byte) in bytes {
            if !self.stored.contains_key(&offset)
                && !self.blocks.iter().any(|it| it.contains(&offset))
            {
                self.found.insert(offset, byte);
            }
        }
        let stored = self.stored.get(&start).and_then(|first| first.origin);
        self.extended(ty, stored.filter(|&value| self.varies[value]), word)
    }

    /// Fixes the stored values of which an access covers only a part, or more than the whole.
    fn fix_overlapped(&mut self, access @ (start, size): (usize, usize)) {
        let overlapped = self
            .stored
            .range(start..start + size)
            .map(|(_, byte)| *byte);
        for byte in Vec::from_iter(overlapped.filter(|byte| byte.store != access)) {
            self.fix(byte.origin);
        }
    }

    /// Notes the end of a block. What the scheduler is to read at a stop gets fixed, and what it writes is
    /// constant.
    pub(in crate::ptx) fn end(&mut self, end: Terminator) {
        let mut read = Vec::new();
        match end {
            Terminator::Branch(predicate, _) => read.push(self.origin(Input::Register(predicate))),
            Terminator::Jump(_) | Terminator::Pause(Stop::Loop | Stop::Spin, _) => {}
            Terminator::Finish(Stop::Return | Stop::Exit) => {}
            Terminator::Pause(Stop::Barrier { waits }, _) => {
                read.extend(LaneField::BARRIER_OPERANDS.map(|field| *self.field(field)));
                // Without a wait the result stays as it is.
                read.push(self.field(LaneField::Result).take().filter(|_| !waits));
            }
            Terminator::Pause(Stop::Call(Call { callee, arguments }), _) => {
                let first = self.next_frame + PARAMETERS as usize;
                let frames = &mut self.threads[self.thread].frames;
                frames.resize(first + arguments as usize, None);
                frames[self.next_frame..first].fill(None);
                match callee {
                    Callee::Function(_) => {}
                    Callee::Pointer => read.push(*self.field(LaneField::Target)),
                    Callee::Builtin(Builtin::Malloc | Builtin::Free) => {
                        read.push(*self.word(first));
                        *self.field(LaneField::Result) = None;
                    }
                    Callee::Builtin(_) => self.has_failed = true,
                }
            }
            _ => self.has_failed = true,
        }
        read.into_iter().for_each(|origin| self.fix(origin));
    }

    /// Notes a call of `malloc` for `size` bytes that has returned `addr`.
    pub(in crate::ptx) fn allocated(&mut self, addr: u64, size: u64, memory: &Memory) {
        let start = memory.offset_of(addr);
        self.heap_calls += 1;
        match memory.is_resident_at(start) {
            true => self
                .blocks
                .push(start..start + size.next_multiple_of(8) as usize),
            false => self.has_failed = true,
        }
    }

    pub(in crate::ptx) fn freed(&mut self, addr: u64, memory: &Memory) {
        self.heap_calls += 1;
        match (self.blocks.iter()).position(|block| block.start == memory.offset_of(addr)) {
            Some(index) => {
                let block = self.blocks.swap_remove(index);
                self.stored.extract_if(block, |_, _| true).for_each(drop);
            }
            None => self.has_failed |= addr != 0,
        }
    }

    /// The script of a team that has ended with `counts`, if it has one.
    pub(in crate::ptx) fn finish(self, counts: ScriptCounts) -> Option<Script> {
        let mut script = self.script;
        if self.has_failed || !self.blocks.is_empty() || script.steps.len() > MAX_STEPS {
            return None;
        }
        for (offset, byte) in self.found {
            script.found.push(offset, byte);
        }
        for (
            offset,
            StoredByte {
                byte,
                origin,
                store,
            },
        ) in self.stored
        {
            script.left.push(offset, byte);
            if let Some(value) = origin.filter(|&value| self.varies[value] && offset == store.0) {
                script.left_values.push((store.0, store.1, value));
            }
        }
        script.counts = ScriptCounts {
            heap_calls: self.heap_calls,
            ..counts
        };
        Some(script)
    }
}
