//! Stubs: small compiled routines that all compiled functions share for their slow paths.
//!
//! A stub preserves every register. An ordinary call, even one that is never made, would have
//! Cranelift keep the values of the loop around it on the stack. A stub reaches Rust through a
//! *trampoline*, which must save all registers that Rust may change. That is slow, so each stub
//! handles its common cases itself.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{Block, InstBuilder, MemFlagsData, Signature, Value};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::FunctionBuilder;
use micsim_sim_core::{Access, DeviceRange};

use super::backend::{Backend, BuilderExt, signature};
use super::context::{ACCESS_LOG_CAPACITY, JitContext, Sizes, Stubs};
use super::descriptor::AccessDescriptor;
use crate::memory::lines::{COLD, ENTRY, LINE};
use crate::memory::{FIRST_SHARED, LOCAL, LocalExtent};
use crate::ptx::code::LOCAL_WINDOW;
use crate::ptx::warp::{LANES, Lane, Warp};

impl Stubs {
    pub(super) fn new(
        backend: &mut Backend,
        context: i64,
        memory: DeviceRange,
        sizes: Sizes,
        logs_accesses: bool,
    ) -> Option<Self> {
        let in_rust = trampoline(backend, context, JitContext::locate)?;
        let locate = stub(backend, context, |b, context| {
            locate(b, context, memory, sizes, in_rust)
        })?;
        let mut stubs = Self {
            locate,
            check_ranges: trampoline(backend, context, JitContext::check_ranges)?,
            log_access: 0,
        };
        if logs_accesses {
            let drain = trampoline(backend, context, JitContext::drain_access_log)?;
            stubs.log_access = stub(backend, context, |b, context| log_access(b, context, drain))?;
        }
        Some(stubs)
    }
}

/// Compiles a stub whose body `emit` builds from the context's address.
fn stub(
    backend: &mut Backend,
    context: i64,
    emit: impl FnOnce(&mut FunctionBuilder, Value),
) -> Option<i64> {
    let address = backend.define(Signature::new(CallConv::PreserveAll), |b, _| {
        let context = b.word(context);
        emit(b, context);
        b.ins().return_(&[]);
    });
    Some(address?.as_ptr() as i64)
}

/// Compiles a stub that calls a method of the context.
fn trampoline(
    backend: &mut Backend,
    context: i64,
    method: extern "C" fn(&mut JitContext),
) -> Option<i64> {
    let signature = signature(backend.convention(), &[I64], &[]);
    stub(backend, context, |b, context| {
        let method = b.word(method as usize as i64);
        b.call_at(method, signature, &[context]);
    })
}

/// Loads the two arguments of a stub.
fn arguments(b: &mut FunctionBuilder, context: Value) -> [Value; 2] {
    [0, 8].map(|offset| b.get(I64, context, offset_of!(JitContext, arguments) + offset))
}

/// The address of the entry for an offset in the region, in the line table that starts at `table`.
pub(in crate::ptx) fn entry_of(b: &mut FunctionBuilder, table: Value, offset: Value) -> Value {
    let line = b.ins().ushr_imm_u(offset, i64::from(LINE.ilog2()));
    let entry = b.ins().ishl_imm_u(line, i64::from(ENTRY.ilog2()));
    b.ins().iadd(table, entry)
}

/// The address of the [`Lane`] of the lowest member of the set `lanes`.
pub(super) fn first_lane(b: &mut FunctionBuilder, warp: Value, lanes: Value) -> Value {
    const { assert!(offset_of!(Warp, lanes) == 0) };
    let number = b.ins().ctz(lanes);
    let number = b.ins().uextend(I64, number);
    let offset = b.ins().imul_imm_u(number, size_of::<Lane>() as i64);
    b.ins().iadd(warp, offset)
}

/// Adds the bytes of a line to the counter at `base + offset`.
pub(super) fn count_line(b: &mut FunctionBuilder, base: Value, offset: usize) {
    let bytes = b.get(I64, base, offset);
    let bytes = b.ins().iadd_imm_u(bytes, LINE as i64);
    b.set(base, offset, bytes);
}

/// Raises a mark of a line table's `entry` to `epoch`, and if it was lower adds a line to the counter
/// at an offset from `base`. Goes to `otherwise` unless the line is wholly allocated. Where hits and
/// misses alternate at random, this is faster than a branch that the host would mispredict.
pub(in crate::ptx) fn count_without_branch(
    b: &mut FunctionBuilder,
    (entry, access): (Value, Access),
    epoch: Value,
    (base, counter): (Value, usize),
    otherwise: Block,
) {
    let mark = b
        .ins()
        .uload8(I32, MemFlagsData::trusted(), entry, access as i32);
    let is_not_whole = b
        .ins()
        .icmp_imm_u(IntCC::UnsignedLessThan, mark, i64::from(COLD));
    b.branch_if(is_not_whole, otherwise);
    let raised = b.ins().umax(mark, epoch);
    b.ins()
        .istore8(MemFlagsData::trusted(), raised, entry, access as i32);
    // A mark is a byte, so the higher bits of this difference are all its sign.
    let age = b.ins().isub(mark, epoch);
    let signs = b.ins().ushr_imm_u(age, 8);
    let bytes = b.ins().band_imm_u(signs, LINE as i64);
    let bytes = b.ins().uextend(I64, bytes);
    let total = b.get(I64, base, counter);
    let total = b.ins().iadd(total, bytes);
    b.set(base, counter, total);
}

/// The offsets from this on count from the start of the host's data in a replica. Lane 0's element may lie a little
/// below that data, where no block does.
const LOWEST_SHARED: i64 = (FIRST_SHARED - LANES * size_of::<u64>()) as i64;

/// The same as [`start_in_replica`], by a branch, which keeps the test out of the time that a load takes. The code
/// expects an offset of the host's data if `expects_shared`, and has that start as `usual`. `other` loads the other start.
pub(in crate::ptx) fn predicted_start_in_replica(
    b: &mut FunctionBuilder,
    offset: Value,
    (expects_shared, usual): (bool, Value),
    other: impl FnOnce(&mut FunctionBuilder) -> Value,
) -> Value {
    let unexpected = if expects_shared {
        IntCC::SignedLessThan
    } else {
        IntCC::SignedGreaterThanOrEqual
    };
    let is_other = b.ins().icmp_imm_s(unexpected, offset, LOWEST_SHARED);
    let (rare, after) = (b.cold_block(), b.next_block());
    b.ins().brif(is_other, rare, &[], after, &[usual.into()]);
    b.seal_block(rare);
    b.switch_to_block(rare);
    let start = other(b);
    b.ins().jump(after, &[start.into()]);
    b.seal_block(after);
    b.switch_to_block(after);
    b.append_block_param(after, I64)
}

/// Which of a replica's two starts, its own and that of the host's data, an offset counts from.
pub(super) fn start_in_replica(
    b: &mut FunctionBuilder,
    offset: Value,
    [own, shared]: [Value; 2],
) -> Value {
    let is_own = b
        .ins()
        .icmp_imm_s(IntCC::SignedLessThan, offset, LOWEST_SHARED);
    b.ins().select(is_own, own, shared)
}

/// The offset of `addr` in a lane's local memory. Goes to `slow` unless the address lies there, and is a multiple of
/// `size`. A store widens the [`LocalExtent`] that `stores` gives as an offset from a context.
pub(in crate::ptx) fn local_offset(
    b: &mut FunctionBuilder,
    (addr, size): (Value, u64),
    stores: Option<(Value, usize)>,
    slow: Block,
) -> Value {
    let offset = b.ins().iadd_imm_s(addr, LOCAL_WINDOW.wrapping_neg() as i64);
    check_bounds(b, offset, LOCAL as u64, size, slow);
    if let Some(extent) = stores {
        note_local_store(b, extent, offset);
    }
    offset
}

/// Goes to `slow` unless `offset` is below `len` and a multiple of `size`. `len` is a power of two, so
/// one mask tests both.
pub(super) fn check_bounds(
    b: &mut FunctionBuilder,
    offset: Value,
    len: u64,
    size: u64,
    slow: Block,
) {
    let bad_bits = len.wrapping_neg() | (size - 1);
    let outside_or_misaligned = b.ins().band_imm_s(offset, bad_bits as i64);
    b.branch_if(outside_or_misaligned, slow);
}

/// Widens the [`LocalExtent`] at an offset from `context` by a store to `offset` in local memory.
fn note_local_store(b: &mut FunctionBuilder, (context, extent): (Value, usize), offset: Value) {
    let [lowest, highest] = [
        extent + offset_of!(LocalExtent, lowest),
        extent + offset_of!(LocalExtent, highest),
    ];
    let [low, high] = [lowest, highest].map(|field| b.get(I64, context, field));
    let [low, high] = [b.ins().umin(low, offset), b.ins().umax(high, offset)];
    b.set(context, lowest, low);
    b.set(context, highest, high);
}

/// The body of the stub that checks an access. It handles a live line that enters the cache, the
/// last line of a block, and local memory. For all else it calls the trampoline `in_rust`.
fn locate(
    b: &mut FunctionBuilder,
    context: Value,
    memory: DeviceRange,
    sizes: Sizes,
    in_rust: i64,
) {
    let return_pointer = |b: &mut FunctionBuilder, offset| {
        let fields = [
            offset_of!(JitContext, region),
            offset_of!(JitContext, shared),
        ];
        let starts = fields.map(|field| b.get(I64, context, field));
        let start = match sizes.is_replica {
            true => start_in_replica(b, offset, starts),
            false => starts[0],
        };
        let addr = b.ins().iadd_imm_s(offset, memory.start.word() as i64);
        let pointer = b.ins().iadd(start, addr);
        b.set(context, offset_of!(JitContext, result), pointer);
        b.ins().return_(&[]);
    };
    let [partial, outside, otherwise] = [(); 3].map(|()| b.create_block());
    // The descriptor is stored in halves, and a load of both would have to wait for the cache.
    let addr = b.get(I64, context, offset_of!(JitContext, arguments));
    let descriptor = b.get(I32, context, offset_of!(JitContext, arguments) + 8);
    let descriptor = b.ins().uextend(I64, descriptor);
    let size_less_one = b
        .ins()
        .band_imm_u(descriptor, AccessDescriptor::ALIGNMENT as i64);
    let misaligned = b.ins().band(addr, size_less_one);
    b.branch_if(misaligned, otherwise);
    let offset = b
        .ins()
        .iadd_imm_s(addr, memory.start.word().wrapping_neg() as i64);
    let beyond = b
        .ins()
        .band_imm_s(offset, sizes.covered.wrapping_neg() as i64);
    b.branch_if(beyond, outside);

    // In the region: a mark from `COLD` up to below the epoch is a live line that is not cached.
    let writes = b.ins().ushr_imm_u(
        descriptor,
        i64::from(AccessDescriptor::ALIGNMENT.count_ones()),
    );
    let writes = b.ins().band_imm_u(writes, 1);
    let table = b.get(I64, context, offset_of!(JitContext, table));
    let entry = entry_of(b, table, offset);
    let at = b.ins().iadd(entry, writes);
    let mark = b.get(I8, at, 0);
    let epoch = b.get(I8, context, offset_of!(JitContext, epoch));
    let age = b.ins().iadd_imm_s(mark, -i64::from(COLD));
    let oldest = b.ins().iadd_imm_s(epoch, -i64::from(COLD));
    let not_cold = b.ins().icmp(IntCC::UnsignedGreaterThanOrEqual, age, oldest);
    b.branch_if(not_cold, partial);
    b.set(at, 0, epoch);
    let direction = b.ins().imul_imm_u(writes, 8);
    let counters = b.ins().iadd(context, direction);
    count_line(b, counters, offset_of!(JitContext, missed));
    return_pointer(b, offset);

    // A mark below `COLD` is the number of the line's bytes that are allocated.
    b.switch_to_block(partial);
    let mark = b.ins().uextend(I64, mark);
    let last_byte = b.ins().bor(offset, size_less_one);
    let last_byte = b.ins().band_imm_u(last_byte, LINE as i64 - 1);
    let is_beyond = b
        .ins()
        .icmp(IntCC::UnsignedGreaterThanOrEqual, last_byte, mark);
    b.branch_if(is_beyond, otherwise);
    return_pointer(b, offset);

    // Outside the region: the address may be in the running lane's local memory.
    b.switch_to_block(outside);
    let local = b.ins().iadd_imm_s(addr, LOCAL_WINDOW.wrapping_neg() as i64);
    let beyond = b.ins().band_imm_s(local, -(LOCAL as i64));
    b.branch_if(beyond, otherwise);
    // A load need not be noted, but that does no harm.
    note_local_store(b, (context, offset_of!(JitContext, local_stores)), local);
    let warp = b.get(I64, context, offset_of!(JitContext, warp));
    let sweep = b.get(I32, warp, offset_of!(Warp, sweep));
    let lane = first_lane(b, warp, sweep);
    let start = b.get(I64, lane, offset_of!(Lane, local));
    let offset = b.ins().iadd(start, local);
    return_pointer(b, offset);

    b.switch_to_block(otherwise);
    b.call_stub(in_rust);
}

/// The body of the stub that logs an access. It calls the trampoline `drain` when the log is full.
fn log_access(b: &mut FunctionBuilder, context: Value, drain: i64) {
    let logged = b.get(I64, context, offset_of!(JitContext, logged));
    let offset = b.ins().imul_imm_u(logged, size_of::<[u64; 2]>() as i64);
    let slot = b.ins().iadd(context, offset);
    let [addr, descriptor] = arguments(b, context);
    let warp = b.get(I64, context, offset_of!(JitContext, warp));
    let sweep = b.get(I32, warp, offset_of!(Warp, sweep));
    let lane = b.ins().ctz(sweep);
    let lane = b.ins().uextend(I64, lane);
    let lane = b.ins().ishl_imm_u(lane, AccessDescriptor::LANE_SHIFT);
    let descriptor = b.ins().bor(descriptor, lane);
    for (word, offset) in [(addr, 0), (descriptor, 8)] {
        b.set(slot, offset_of!(JitContext, access_log) + offset, word);
    }
    let logged = b.ins().iadd_imm_u(logged, 1);
    b.set(context, offset_of!(JitContext, logged), logged);
    let is_full = b
        .ins()
        .icmp_imm_u(IntCC::Equal, logged, ACCESS_LOG_CAPACITY as i64);
    let full = b.cold_block();
    b.branch_if(is_full, full);
    b.ins().return_(&[]);
    b.switch_to_block(full);
    b.call_stub(drain);
}
