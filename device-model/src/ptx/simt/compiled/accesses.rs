//! Compiles the checks of loads and stores.
//!
//! A check has up to three paths. The fast one finds the lines in the cache, or counts them. The
//! second calls [`context::check_together`]. If that fails too, the interpreter runs the segment.

use std::mem::offset_of;
use std::ops::Range;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I8X16, I32, I64};
use cranelift_codegen::ir::{self, InstBuilder, MemFlagsData, Value};
use cranelift_frontend::FunctionBuilder;
use micsim_sim_core::Access;

use super::context::{self, AccessShape, Callback, Context, MarksOfLines};
use super::lane_sets::only_stretch;
use super::operands::Operand;
use super::plan::Method;
use super::translate::{CheckValues, Lanes, Translator};
use crate::memory::lines::{COLD, LINE};
use crate::ptx::code::U64;
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::jit::operations::machine_type;
use crate::ptx::jit::stubs::{count_without_branch, entry_of, predicted_start_in_replica};
use crate::ptx::simt::private::PrivateWord;
use crate::ptx::simt::step::{Kind, Step};
use crate::ptx::warp::LANES;

pub(super) fn direction(step: &Step) -> Access {
    match step.kind {
        Kind::Store(_) => Access::Write,
        _ => Access::Read,
    }
}

/// Where the [`Context`] counts the bytes of one direction that have missed the cache.
fn offset_of_missed(access: Access) -> usize {
    offset_of!(Context, missed) + access as usize * size_of::<u64>()
}

/// The word that tells a callback of the accesses of a step, whose addresses lie `stride` apart.
fn shape(step: &Step, stride: u64) -> i64 {
    let (size, access) = (step.ty.size(), direction(step));
    let shape = AccessShape {
        stride,
        size,
        access,
    };
    shape.word() as i64
}

/// The blocks of a check.
#[derive(Clone, Copy)]
pub(super) struct Paths {
    /// The code that calls Rust.
    pub(super) slow: ir::Block,
    /// The code that follows the check, and takes the host's pointer.
    pub(super) found: ir::Block,
}

/// A field of the [`Context`] that checks read.
#[derive(Clone, Copy)]
enum Field {
    MinusBase,
    Shared,
    Table,
    Epoch,
}

impl Translator<'_, '_> {
    /// The address of lane 0 in a load or store.
    fn address(&mut self, step: &Step, base: Operand) -> Value {
        let (Kind::Load(at) | Kind::Store(at)) = step.kind else {
            unreachable!("only loads and stores have addresses")
        };
        let base = self.value_at(base, U64, None);
        self.b.ins().iadd_imm_s(base, at.offset)
    }

    fn field(&mut self, ty: ir::Type, offset: usize) -> Value {
        self.b.get(ty, self.context, offset)
    }

    /// Loads a field, unless that has been done before a loop over the lanes.
    fn check_value(&mut self, field: Field) -> Value {
        let (ty, offset) = match (self.loop_check_values, field) {
            (Some(values), _) => return values[field as usize],
            (_, Field::MinusBase) => (I64, offset_of!(Context, minus_base)),
            (_, Field::Shared) => (I64, offset_of!(Context, shared)),
            (_, Field::Table) => (I64, offset_of!(Context, table)),
            (_, Field::Epoch) => (I32, offset_of!(Context, epoch)),
        };
        self.field(ty, offset)
    }

    pub(super) fn check_values(&mut self) -> CheckValues {
        use Field::*;
        [MinusBase, Shared, Table, Epoch].map(|field| self.check_value(field))
    }

    /// Emits an access that is made once for all lanes. Returns the value of a load.
    pub(super) fn access_once(
        &mut self,
        step: &Step,
        method: Method,
        from: [Operand; 3],
        fallback: ir::Block,
    ) -> Option<Value> {
        let addr = self.address(step, from[0]);
        let (pointer, offset) = match method {
            Method::Private(stride) => (
                self.private_word(step, addr, stride, fallback),
                offset_of!(PrivateWord, value),
            ),
            _ => (self.check_common(step, addr, fallback), 0),
        };
        if direction(step) == Access::Read {
            return Some(self.b.get(machine_type(step.ty), pointer, offset));
        }
        let [_, last_lane] = self.end_lanes();
        let value = self.value_at(from[1], step.ty, Some(last_lane));
        self.b.set(pointer, offset, value);
        if method != Method::Common {
            let is_newer = self.b.ins().iconst(I8, 1);
            self.b
                .set(pointer, offset_of!(PrivateWord, is_newer), is_newer);
        }
        None
    }

    pub(super) fn new_paths(&mut self) -> Paths {
        Paths {
            slow: self.b.cold_block(),
            found: self.b.create_block(),
        }
    }

    /// Checks and counts the running lanes' adjacent elements, and returns the pointer to lane 0's.
    pub(super) fn check_adjacent(
        &mut self,
        step: &Step,
        base: Operand,
        fallback: ir::Block,
    ) -> Value {
        let addr = self.address(step, base);
        let (paths, stride) = (self.new_paths(), step.ty.size());
        let offset = self.offset_in_table(step, addr, stride, paths.slow);
        let pointer = self.pointer(offset);
        self.check_lines(step, offset, pointer, paths);
        self.finish_check(
            context::check_together,
            (step, addr, stride),
            paths,
            fallback,
        )
    }

    /// Checks and counts an access to an address that all lanes share, and returns the host's pointer. No line
    /// leaves the cache during a run, so an address that has passed the line table need not be checked again.
    fn check_common(&mut self, step: &Step, addr: Value, fallback: ir::Block) -> Value {
        let paths = self.new_paths();
        let index = (self.plan.remembering.iter()).position(|&number| number == step.number);
        let remembered = index.map(|index| {
            let arrays = [
                offset_of!(Context, checked_addresses),
                offset_of!(Context, checked_pointers),
            ];
            arrays.map(|start| start + index * size_of::<u64>())
        });
        if let Some([address, pointer]) = remembered {
            let (last, check) = (self.field(I64, address), self.b.create_block());
            let has_moved = self.b.ins().icmp(IntCC::NotEqual, addr, last);
            self.b.branch_if(has_moved, check);
            let pointer = self.field(I64, pointer);
            (self.b.ins()).brif(pointer, paths.found, &[pointer.into()], check, &[]);
            self.b.seal_block(check);
            self.b.switch_to_block(check);
        }
        let pointer = self.check_line(step, addr, paths.slow);
        if let Some([last_address, last_pointer]) = remembered {
            self.b.set(self.context, last_address, addr);
            self.b.set(self.context, last_pointer, pointer);
        }
        self.b.ins().jump(paths.found, &[pointer.into()]);
        self.finish_check(context::check_together, (step, addr, 0), paths, fallback)
    }

    /// Emits the slow path of a check, which asks `callback`. Returns the pointer that either path has found.
    pub(super) fn finish_check(
        &mut self,
        callback: Callback,
        (step, addr, stride): (&Step, Value, u64),
        paths: Paths,
        fallback: ir::Block,
    ) -> Value {
        self.b.seal_block(paths.slow);
        self.b.switch_to_block(paths.slow);
        let arguments = [addr, self.running_bits(), self.b.word(shape(step, stride))];
        let pointer = self.call_back(callback, &arguments);
        self.b
            .ins()
            .brif(pointer, paths.found, &[pointer.into()], fallback, &[]);

        let pointer = self.b.append_block_param(paths.found, I64);
        self.b.seal_block(paths.found);
        self.b.switch_to_block(paths.found);
        pointer
    }

    /// The host's pointer for an offset in the memory.
    fn pointer(&mut self, offset: Value) -> Value {
        let (mut start, context) = (self.check_value(Field::Shared), self.context);
        if self.plan.is_replica {
            let own = |b: &mut FunctionBuilder| b.get(I64, context, offset_of!(Context, region));
            start = predicted_start_in_replica(self.b, offset, (true, start), own);
        }
        self.b.ins().iadd(start, offset)
    }

    /// The offset of `addr` in the memory. Goes to `slow` unless the address is aligned, has marks in
    /// the line table, and no element at `stride` from it lies in a per-lane array.
    fn offset_in_table(&mut self, step: &Step, addr: Value, stride: u64, slow: ir::Block) -> Value {
        let minus_base = self.check_value(Field::MinusBase);
        let offset = self.b.ins().iadd(addr, minus_base);
        // A vector of marks must not overhang the table.
        let (size, end) = (step.ty.size(), self.plan.conditions.covered - 16 * LINE);
        let Some(arrays) = self.plan.arrays.clone() else {
            let is_bad = self.is_no_element_of(0..end, offset, size);
            self.b.branch_if(is_bad, slow);
            return offset;
        };
        // The host's data lies above the arrays, and the stacks below.
        let (below, passed) = (self.b.cold_block(), self.b.create_block());
        let is_not_above =
            self.is_no_element_of(arrays.end.next_multiple_of(LINE)..end, offset, size);
        self.b.ins().brif(is_not_above, below, &[], passed, &[]);
        self.b.seal_block(below);
        self.b.switch_to_block(below);
        let end_below = arrays.start.saturating_sub(stride as usize * (LANES - 1));
        let is_bad = self.is_no_element_of(0..end_below, offset, size);
        self.b.ins().brif(is_bad, slow, &[], passed, &[]);
        self.b.seal_block(passed);
        self.b.switch_to_block(passed);
        offset
    }

    /// Whether `offset` is not that of an aligned element of `size` bytes in `offsets`, which start with one.
    fn is_no_element_of(&mut self, offsets: Range<usize>, offset: Value, size: u64) -> Value {
        let distance = self.b.ins().iadd_imm_s(offset, -(offsets.start as i64));
        // The rotation gives a misaligned offset a huge number.
        let number = self.b.ins().rotr_imm_u(distance, i64::from(size.ilog2()));
        let elements = (offsets.len() as u64 / size) as i64;
        (self.b.ins()).icmp_imm_u(IntCC::UnsignedGreaterThanOrEqual, number, elements)
    }

    /// Passes and counts one element in a line that is wholly allocated, or in the allocated part of a block's last.
    /// Returns the host's pointer. Any other address goes to `slow`.
    fn check_line(&mut self, step: &Step, addr: Value, slow: ir::Block) -> Value {
        let (offset, access) = (self.offset_in_table(step, addr, 0, slow), direction(step));
        let table = self.check_value(Field::Table);
        let entry = entry_of(self.b, table, offset);
        let mark = (self.b.ins()).uload8(I32, MemFlagsData::trusted(), entry, access as i32);
        let epoch = self.check_value(Field::Epoch);
        let misses = self.b.ins().icmp(IntCC::UnsignedLessThan, mark, epoch);
        let [miss, partial] = [(); 2].map(|()| self.b.cold_block());
        let passed = self.b.create_block();
        self.b.ins().brif(misses, miss, &[], passed, &[]);

        self.b.seal_block(miss);
        self.b.switch_to_block(miss);
        count_without_branch(
            self.b,
            (entry, access),
            epoch,
            (self.context, offset_of_missed(access)),
            partial,
        );
        self.b.ins().jump(passed, &[]);

        self.b.seal_block(partial);
        self.b.switch_to_block(partial);
        let start = self.b.ins().ireduce(I32, offset);
        let start = self.b.ins().band_imm_u(start, LINE as i64 - 1);
        let end = self.b.ins().iadd_imm_u(start, step.ty.size() as i64);
        let is_allocated = self.b.ins().icmp(IntCC::UnsignedLessThanOrEqual, end, mark);
        self.b.ins().brif(is_allocated, passed, &[], slow, &[]);

        self.b.seal_block(passed);
        self.b.switch_to_block(passed);
        self.pointer(offset)
    }

    /// Checks and counts the access of one `lane`, and returns the host's pointer. After a fault the
    /// code goes to `fallback` with the lanes that are left.
    pub(super) fn check_lane(
        &mut self,
        step: &Step,
        (addr, seems_local): (Value, bool),
        lane: Value,
        fallback: ir::Block,
    ) -> Value {
        let paths = self.new_paths();
        match seems_local {
            true => self.check_local(step, addr, lane, paths),
            false => {
                let pointer = self.check_line(step, addr, paths.slow);
                self.b.ins().jump(paths.found, &[pointer.into()]);
            }
        }

        self.b.seal_block(paths.slow);
        self.b.switch_to_block(paths.slow);
        let arguments = [addr, lane, self.b.word(shape(step, 0))];
        let pointer = self.call_back(context::check_lane, &arguments);
        self.found_if(pointer, pointer, paths);
        let (lanes, all) = (
            self.running_bits(),
            self.b.ins().iconst(I32, i64::from(u32::MAX)),
        );
        let from_here = self.b.ins().ishl(all, lane);
        let left = self.b.ins().band(lanes, from_here);
        self.b.def_var(self.lanes, left);
        self.b.ins().jump(fallback, &[]);

        self.b.seal_block(paths.found);
        self.b.switch_to_block(paths.found);
        self.b.append_block_param(paths.found, I64)
    }

    /// Goes to `found` if `condition` holds, and else goes on in a new block.
    pub(super) fn found_if(&mut self, condition: Value, pointer: Value, paths: Paths) {
        let next = self.b.next_block();
        self.b
            .ins()
            .brif(condition, paths.found, &[pointer.into()], next, &[]);
        self.b.seal_block(next);
        self.b.switch_to_block(next);
    }

    /// The offsets of the lowest and the highest running lane's elements. Goes to `slow` if the lanes
    /// have a gap.
    fn end_elements(&mut self, offset: Value, size: u64, slow: ir::Block) -> [Value; 2] {
        if let Lanes::Constant(lanes) = self.running()
            && only_stretch(lanes).is_some()
        {
            return (self.end_lanes()).map(|lane| self.element(offset, lane, size));
        }
        let (lanes, [part, known]) = (
            self.running_bits(),
            [self.b.cold_block(), self.b.create_block()],
        );
        let is_part = self.b.ins().icmp_imm_s(IntCC::NotEqual, lanes, -1);
        let last = self
            .b
            .ins()
            .iadd_imm_u(offset, (LANES as i64 - 1) * size as i64);
        self.b
            .ins()
            .brif(is_part, part, &[], known, &[offset.into(), last.into()]);

        self.b.seal_block(part);
        self.b.switch_to_block(part);
        let below = self.b.ins().iadd_imm_s(lanes, -1);
        let filled = self.b.ins().bor(lanes, below);
        let above = self.b.ins().iadd_imm_u(filled, 1);
        let beyond_gap = self.b.ins().band(lanes, above);
        self.b.branch_if(beyond_gap, slow);
        let ends = self
            .end_lanes()
            .map(|lane| self.element(offset, lane, size).into());
        self.b.ins().jump(known, &ends);

        self.b.seal_block(known);
        self.b.switch_to_block(known);
        [(); 2].map(|()| self.b.append_block_param(known, I64))
    }

    /// Passes the elements of lanes without a gap, if their lines are wholly allocated. The marks of
    /// all the lines are tested and raised as one vector.
    fn check_lines(&mut self, step: &Step, offset: Value, pointer: Value, paths: Paths) {
        let [first, last] = self.end_elements(offset, step.ty.size(), paths.slow);
        let (in_line, span) = (
            self.b.ins().band_imm_u(first, LINE as i64 - 1),
            self.b.ins().isub(last, first),
        );
        let (masks, reach) = (
            self.field(I64, offset_of!(Context, marks_of_lines)),
            self.b.ins().iadd(in_line, span),
        );
        let mask = self.element(masks, reach, size_of::<MarksOfLines>() as u64);
        let unaligned = MemFlagsData::new().with_notrap();
        let mask = self
            .b
            .ins()
            .load(I8X16, unaligned, mask, 16 * direction(step) as i32);
        let table = self.check_value(Field::Table);
        let entry = entry_of(self.b, table, first);
        let marks = self.b.ins().load(I8X16, unaligned, entry, 0);
        let is_any_below = |this: &mut Self, floors: Value| {
            let shortfalls = this.b.ins().usub_sat(floors, marks);
            this.b.ins().vany_true(shortfalls)
        };
        let epochs = offset_of!(Context, epochs) as i32;
        let epochs = self.b.ins().load(I8X16, unaligned, self.context, epochs);
        let epochs = self.b.ins().band(mask, epochs);
        let (any_misses, miss) = (is_any_below(self, epochs), self.b.next_block());
        (self.b.ins()).brif(any_misses, miss, &[], paths.found, &[pointer.into()]);

        self.b.seal_block(miss);
        self.b.switch_to_block(miss);
        let colds = self.vector(I8X16, [COLD; 16]);
        let colds = self.b.ins().band(mask, colds);
        let any_is_not_whole = is_any_below(self, colds);
        self.b.branch_if(any_is_not_whole, paths.slow);
        let raised = self.b.ins().umax(marks, epochs);
        self.b.ins().store(unaligned, raised, entry, 0);
        let are_same = self.b.ins().icmp(IntCC::Equal, raised, marks);
        let are_same = self.b.ins().vhigh_bits(I64, are_same);
        let misses = self.b.ins().bxor_imm_u(are_same, 0xffff);
        let lines = self.b.ins().popcnt(misses);
        let bytes = self.b.ins().imul_imm_u(lines, LINE as i64);
        self.add_to_context(offset_of_missed(direction(step)), bytes);
        self.prefetch_after(pointer);
        self.b.ins().jump(paths.found, &[pointer.into()]);
    }
}
