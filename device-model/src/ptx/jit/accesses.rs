//! Compiles loads and stores, with their checks and their logging for a probe.
//!
//! An access has three paths. The fast one tests the address's bounds and alignment with one mask,
//! and then compares the line's mark in the [line table](crate::memory::lines) with the epoch. The
//! second counts a live line that misses the modelled cache. All else goes to the `locate` stub,
//! which either finds the host pointer or makes the function return a fault.
//!
//! Cranelift moves each 64-bit constant of a loop to before it, where the constant competes for a
//! register even if only a cold path uses it. So the cold paths here have no such constants.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, MemFlagsData, Signature, Value};
use cranelift_codegen::isa::CallConv;
use micsim_ptx::Type;
use micsim_sim_core::Access;

use super::backend::BuilderExt;
use super::context::{JitContext, Stubs};
use super::descriptor::AccessDescriptor;
use super::operations::{machine_type, reinterpret};
use super::stubs::{
    check_bounds, count_line, count_without_branch, entry_of, local_offset,
    predicted_start_in_replica, start_in_replica,
};
use super::translate::{CheckValues, Translator};
use crate::memory::lines::COLD;
use crate::memory::shared::{GRANULE_BITS, GRANULES};
use crate::ptx::code::{Address, Input, U64};
use crate::ptx::warp::Lane;

impl Translator<'_, '_> {
    /// The address on the device that `at` stands for.
    pub(super) fn address(&mut self, at: Address) -> Value {
        let base = self.read(at.base, U64);
        let addr = if at.offset == 0 {
            base
        } else {
            self.b.ins().iadd_imm_s(base, at.offset)
        };
        match self.environment.sizes.host_shifts {
            Some(shifts) => self.translate(addr, shifts),
            None => addr,
        }
    }

    /// Does what [`Memory::translate`](crate::memory::Memory::translate) does, with the table at
    /// the address `shifts`.
    fn translate(&mut self, addr: Value, shifts: i64) -> Value {
        let granule = self.b.ins().ushr_imm_u(addr, i64::from(GRANULE_BITS));
        let last_entry = self.b.word(GRANULES as i64);
        let index = self.b.ins().umin(granule, last_entry);
        let offset = self.b.ins().imul_imm_u(index, size_of::<u64>() as i64);
        let entry = self.b.ins().iadd_imm_s(offset, shifts);
        let shift = self.b.get(I64, entry, 0);
        self.b.ins().iadd(addr, shift)
    }

    /// Makes an access that has been checked already, at `displacement` from `pointer`. `stored` is the
    /// value of a store. Returns the value of a load.
    pub(super) fn prechecked_access(
        &mut self,
        (pointer, displacement): (Value, i32),
        ty: Type,
        stored: Option<Value>,
    ) -> Option<Value> {
        let outcome = self.transfer((pointer, displacement), ty, stored);
        let Some(is_silent) = stored.and(outcome) else {
            return outcome;
        };
        let context = self.b.word(self.environment.context);
        let count = self
            .b
            .get(I64, context, offset_of!(JitContext, loop_stores));
        let slot = self.b.ins().iadd(context, count);
        self.b
            .set(slot, offset_of!(JitContext, silent_loop_stores), is_silent);
        let count = self.b.ins().iadd_imm_u(count, 1);
        self.b
            .set(context, offset_of!(JitContext, loop_stores), count);
        None
    }

    /// Loads or stores at a host pointer. Returns the value of a load. For a store it returns, if the
    /// probe asks, a byte that is 1 if memory held the value already.
    fn transfer(
        &mut self,
        (pointer, displacement): (Value, i32),
        ty: Type,
        stored: Option<Value>,
    ) -> Option<Value> {
        let flags = MemFlagsData::trusted();
        let Some(stored) = stored else {
            return Some((self.b.ins()).load(machine_type(ty), flags, pointer, displacement));
        };
        let is_silent = self.environment.subscription.silent_stores.then(|| {
            let bits = Type::Bits(ty.bits());
            let new = reinterpret(self.b, stored, ty, bits);
            let old = (self.b.ins()).load(machine_type(bits), flags, pointer, displacement);
            self.b.ins().icmp(IntCC::Equal, old, new)
        });
        self.b.ins().store(flags, stored, pointer, displacement);
        is_silent
    }

    /// Checks and makes an access to any address. If the address is bad, the function returns a fault.
    /// `stored` is the value of a store. Returns the value of a load.
    pub(super) fn checked_access(
        &mut self,
        at: Address,
        ty: Type,
        stored: Option<Value>,
    ) -> Option<Value> {
        let access = stored.map_or(Access::Read, |_| Access::Write);
        let descriptor = AccessDescriptor::new(at, ty, access);
        let (slow, done) = (self.b.cold_block(), self.b.create_block());
        let (addr, values) = (self.address(at), self.check_values());
        let (offset, in_region) = if at.seems_local {
            let offset = self.check_local(addr, ty, access, slow);
            (offset, self.b.ins().isub(offset, values.minus_base))
        } else {
            let offset = self.b.ins().iadd(addr, values.minus_base);
            check_bounds(
                self.b,
                offset,
                self.environment.sizes.covered,
                ty.size(),
                slow,
            );
            let is_gathered =
                matches!(at.base, Input::Register(base) if self.gathered[base as usize]);
            let misses_at_random = is_gathered && self.environment.misses_often;
            self.check_line(offset, access, misses_at_random, slow);
            (offset, addr)
        };
        // Each path makes the access itself, so the fast one needs no register for its pointer.
        let finish = |this: &mut Self, pointer| {
            let outcome = this.transfer((pointer, 0), ty, stored);
            (this.b.ins()).jump(done, outcome.map(BlockArg::from).as_slice());
            outcome
        };
        let start = match at.seems_local {
            true => values.region,
            false => self.predicted_start_for(offset),
        };
        let pointer = self.b.ins().iadd(start, in_region);
        finish(self, pointer);

        self.b.seal_block(slow);
        self.b.switch_to_block(slow);
        let context = self.context_from_stack();
        let arguments = offset_of!(JitContext, arguments);
        self.b.set(context, arguments, addr);
        self.store_constant(context, arguments + 8, descriptor.0);
        self.call_stub(context, offset_of!(Stubs, locate));
        let pointer = self.b.get(I64, context, offset_of!(JitContext, result));
        let (fault, found) = (self.fault(), self.b.cold_block());
        self.b.ins().brif(pointer, found, &[], fault, &[]);
        self.b.seal_block(found);
        self.b.switch_to_block(found);
        let outcome = finish(self, pointer);

        let outcome = outcome.map(|value| {
            let ty = self.b.func.dfg.value_type(value);
            self.b.append_block_param(done, ty)
        });
        self.b.seal_block(done);
        self.b.switch_to_block(done);
        self.log_access(addr, descriptor, stored.and(outcome));
        outcome.filter(|_| stored.is_none())
    }

    /// What gives the host pointer when it is added to the address whose `offset` has been checked.
    pub(super) fn start_for(&mut self, offset: Value) -> Value {
        let CheckValues { region, shared, .. } = self.check_values();
        match self.environment.sizes.is_replica {
            true => start_in_replica(self.b, offset, [region, shared]),
            false => region,
        }
    }

    /// The same for a single access. A library mostly accesses its own variables and the stack.
    fn predicted_start_for(&mut self, offset: Value) -> Value {
        let CheckValues { region, shared, .. } = self.check_values();
        let (expected, other) = match (
            self.environment.sizes.is_replica,
            self.activation().is_library,
        ) {
            (false, _) => return region,
            (true, true) => ((false, region), offset_of!(JitContext, shared)),
            (true, false) => ((true, shared), offset_of!(JitContext, region)),
        };
        let slot = self.context_slot;
        predicted_start_in_replica(self.b, offset, expected, |b| {
            let on_stack = b.ins().stack_addr(I64, slot, 0);
            let context = b.get(I64, on_stack, 0);
            b.get(I64, context, other)
        })
    }

    /// The offset in the region of an address in the lane's local memory. Goes to `slow` for any other.
    fn check_local(&mut self, addr: Value, ty: Type, access: Access, slow: Block) -> Value {
        let context = self.b.word(self.environment.context);
        let extent = (context, offset_of!(JitContext, local_stores));
        let stores = (access == Access::Write).then_some(extent);
        let distance = local_offset(self.b, (addr, ty.size()), stores, slow);
        let local = self.load_from(self.lane, I64, offset_of!(Lane, local));
        self.b.ins().iadd(local, distance)
    }

    /// Looks `offset` up in the line table, and goes to `slow` unless that shows its line to be live.
    fn check_line(&mut self, offset: Value, access: Access, misses_at_random: bool, slow: Block) {
        let CheckValues { table, epoch, .. } = self.check_values();
        let entry = entry_of(self.b, table, offset);
        let missed = JitContext::offset_of_missed(access);
        if misses_at_random {
            let context = self.context_from_stack();
            return count_without_branch(self.b, (entry, access), epoch, (context, missed), slow);
        }
        let flags = MemFlagsData::trusted();
        let mark = self.b.ins().uload8(I32, flags, entry, access as i32);
        let misses = self.b.ins().icmp(IntCC::UnsignedLessThan, mark, epoch);
        // Library functions leave all misses to the stub, which keeps their code small.
        if self.activation().is_library {
            return self.b.branch_if(misses, slow);
        }
        let (miss, hit) = (self.b.cold_block(), self.b.create_block());
        self.b.ins().brif(misses, miss, &[], hit, &[]);

        // The stub could count a live line that enters the cache too. But scattered accesses miss nearly
        // always, and the fewer instructions lie between them, the more of them the host overlaps.
        self.b.seal_block(miss);
        self.b.switch_to_block(miss);
        let is_not_live = (self.b.ins()).icmp_imm_u(IntCC::UnsignedLessThan, mark, i64::from(COLD));
        self.b.branch_if(is_not_live, slow);
        let context = self.context_from_stack();
        count_line(self.b, context, missed);
        self.b.ins().istore8(flags, epoch, entry, access as i32);
        self.b.ins().jump(hit, &[]);
        self.b.seal_block(hit);
        self.b.switch_to_block(hit);
    }

    /// Logs an access that has passed its check, if the probe observes its address.
    fn log_access(&mut self, addr: Value, descriptor: AccessDescriptor, is_silent: Option<Value>) {
        let Some(observed) = self.environment.observed else {
            return;
        };
        let after = self.b.create_block();
        // A local address lies beyond the device's, and so is never observed.
        let to_start = observed.start.word().wrapping_neg() as i64;
        let distance = self.b.ins().iadd_imm_s(addr, to_start);
        let is_unobserved = self.b.ins().icmp_imm_u(
            IntCC::UnsignedGreaterThanOrEqual,
            distance,
            observed.len as i64,
        );
        self.b.branch_if(is_unobserved, after);
        let mut descriptor = self.b.word(descriptor.0 as i64);
        if let Some(is_silent) = is_silent {
            let flag = self.b.ins().uextend(I64, is_silent);
            let flag = self.b.ins().ishl_imm_u(flag, AccessDescriptor::SILENT_BIT);
            descriptor = self.b.ins().bor(descriptor, flag);
        }
        self.call_stub_with(offset_of!(Stubs, log_access), [addr, descriptor]);
        self.b.ins().jump(after, &[]);
        self.b.seal_block(after);
        self.b.switch_to_block(after);
    }

    /// Calls the stub at an offset in [`Stubs`].
    fn call_stub(&mut self, context: Value, stub: usize) {
        let address = (self.b).get(I64, context, offset_of!(JitContext, stubs) + stub);
        (self.b).call_at(address, Signature::new(CallConv::PreserveAll), &[]);
    }

    /// Calls the stub at an offset in [`Stubs`], and passes the arguments through the context.
    pub(super) fn call_stub_with(&mut self, stub: usize, arguments: [Value; 2]) {
        let context = self.context_from_stack();
        for (argument, offset) in arguments.into_iter().zip([0, 8]) {
            self.b.set(
                context,
                offset_of!(JitContext, arguments) + offset,
                argument,
            );
        }
        self.call_stub(context, stub);
    }
}
