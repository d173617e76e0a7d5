//! Compiles loads and stores, with their checks and their logging for a probe.
//!
//! An access has three paths. The fast one tests the address's bounds and alignment with one mask,
//! and then compares the line's mark in the [line table](crate::memory::lines) with the epoch. The
//! second counts a live line that misses the modelled cache. All else goes to the `locate` stub,
//! which either finds the offset or makes the function return a fault.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, InstBuilder, MemFlagsData, Value};
use micsim_ptx::Type;
use micsim_sim_core::Access;

use super::backend::BuilderExt;
use super::context::JitContext;
use super::descriptor::AccessDescriptor;
use super::operations::{machine_type, reinterpret};
use super::stubs::{
    count_line, count_without_branch, entry_of, note_local_store, start_in_replica,
};
use super::translate::{CheckValues, Translator};
use crate::memory::LOCAL;
use crate::memory::lines::COLD;
use crate::memory::shared::{GRANULE_BITS, GRANULES};
use crate::ptx::code::{Address, Input, LOCAL_WINDOW, U64};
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

    /// Notes for a probe an access that has been checked already. `stored` is the value of a store, and
    /// absent for a load.
    pub(super) fn note_prechecked(&mut self, pointer: Value, ty: Type, stored: Option<Input>) {
        if let Some(is_silent) = self.is_silent(pointer, ty, stored) {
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
        }
    }

    /// A byte that is 1 if `pointer` leads to the value `stored` already. There is none for a load,
    /// or unless the probe asks.
    fn is_silent(&mut self, pointer: Value, ty: Type, stored: Option<Input>) -> Option<Value> {
        let stored = stored.filter(|_| self.environment.subscription.silent_stores)?;
        let bits = Type::Bits(ty.bits());
        let new = self.read(stored, ty);
        let new = reinterpret(self.b, new, ty, bits);
        let old = self.b.get(machine_type(bits), pointer, 0);
        Some(self.b.ins().icmp(IntCC::Equal, old, new))
    }

    /// The host pointer for any address. If the address is bad, the function returns a fault.
    pub(super) fn checked_pointer(
        &mut self,
        at: Address,
        ty: Type,
        stored: Option<Input>,
    ) -> Value {
        let access = stored.map_or(Access::Read, |_| Access::Write);
        let slow = self.b.cold_block();
        // The parameter of `found` is the access's offset in the region.
        let found = self.b.create_block();
        let descriptor = AccessDescriptor::new(at, ty, access);
        let memory = self.environment.memory;
        let (start, len) = if at.seems_local {
            (LOCAL_WINDOW, LOCAL as u64)
        } else {
            (memory.start.word(), self.environment.sizes.covered)
        };
        let (addr, values) = (self.address(at), self.check_values());
        let distance = if at.seems_local {
            self.b.ins().iadd_imm_s(addr, start.wrapping_neg() as i64)
        } else {
            self.b.ins().isub(addr, values.base)
        };
        // `len` is a power of two, so one mask tests both the bounds and the alignment.
        let bad_bits = len.wrapping_neg() | (ty.size() - 1);
        let outside_or_misaligned = self.b.ins().band_imm_s(distance, bad_bits as i64);
        self.b.branch_if(outside_or_misaligned, slow);
        if at.seems_local {
            let local = self.load_from(self.lane, I64, offset_of!(Lane, local));
            let offset = self.b.ins().iadd(local, distance);
            if access == Access::Write {
                let context = self.b.word(self.environment.context);
                note_local_store(
                    self.b,
                    (context, offset_of!(JitContext, local_stores)),
                    distance,
                );
            }
            self.b.ins().jump(found, &[offset.into()]);
        } else {
            let is_gathered =
                matches!(at.base, Input::Register(base) if self.gathered[base as usize]);
            let misses_at_random = is_gathered && self.environment.misses_often;
            self.check_line(distance, access, misses_at_random, [found, slow]);
        }

        self.b.seal_block(slow);
        self.b.switch_to_block(slow);
        // Computing the address again spares the fast path a register.
        let slow_addr = self.b.ins().iadd_imm_s(distance, start as i64);
        let located = self.query_stub(
            self.environment.stubs.locate,
            slow_addr,
            descriptor.0 as i64,
        );
        self.b
            .ins()
            .brif(located, found, &[located.into()], self.fault, &[]);

        let offset = self.b.append_block_param(found, I64);
        self.b.seal_block(found);
        self.b.switch_to_block(found);
        let start = match self.environment.sizes.is_replica {
            true => start_in_replica(self.b, offset, [values.region, values.shared]),
            false => values.region,
        };
        let pointer = self.b.ins().iadd(start, offset);
        let is_silent = self.is_silent(pointer, ty, stored);
        self.log_access(addr, descriptor, is_silent);
        pointer
    }

    /// Looks `offset` up in the line table. Goes to `found` if its line is live, and to `slow` if
    /// the table does not show that.
    fn check_line(
        &mut self,
        offset: Value,
        access: Access,
        misses_at_random: bool,
        [found, slow]: [Block; 2],
    ) {
        let CheckValues { table, epoch, .. } = self.check_values();
        let entry = entry_of(self.b, table, offset);
        if misses_at_random {
            let context = self.b.word(self.environment.context);
            let missed = offset_of!(JitContext, missed) + access as usize * size_of::<u64>();
            count_without_branch(self.b, (entry, access), epoch, (context, missed), slow);
            self.b.ins().jump(found, &[offset.into()]);
            return;
        }
        let mark = self
            .b
            .ins()
            .uload8(I32, MemFlagsData::trusted(), entry, access as i32);
        let misses = self.b.ins().icmp(IntCC::UnsignedLessThan, mark, epoch);
        // Library functions leave all misses to the stub, which keeps their code small.
        let miss = if self.environment.in_library {
            slow
        } else {
            self.b.cold_block()
        };
        self.b
            .ins()
            .brif(misses, miss, &[], found, &[offset.into()]);
        if miss != slow {
            self.b.seal_block(miss);
            self.b.switch_to_block(miss);
            self.count_cache_miss(entry, mark, access, slow);
            self.b.ins().jump(found, &[offset.into()]);
        }
    }

    /// Counts a live line that enters the cache, or goes to `otherwise` if the line is not known to
    /// be live. The stub could do this, but scattered accesses miss nearly always, and the fewer
    /// instructions lie between them, the more of them the host's processor overlaps.
    fn count_cache_miss(&mut self, entry: Value, mark: Value, access: Access, otherwise: Block) {
        let is_not_live = self
            .b
            .ins()
            .icmp_imm_u(IntCC::UnsignedLessThan, mark, i64::from(COLD));
        self.b.branch_if(is_not_live, otherwise);
        let epoch = self.check_values().epoch;
        self.b
            .ins()
            .istore8(MemFlagsData::trusted(), epoch, entry, access as i32);
        let context = self.b.word(self.environment.context);
        count_line(
            self.b,
            context,
            offset_of!(JitContext, missed) + access as usize * size_of::<u64>(),
        );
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
        self.call_stub_with(self.environment.stubs.log_access, [addr, descriptor]);
        self.b.ins().jump(after, &[]);
        self.b.seal_block(after);
        self.b.switch_to_block(after);
    }

    /// Calls a stub, and passes the arguments through the context.
    pub(super) fn call_stub_with(&mut self, stub: i64, arguments: [Value; 2]) {
        let context = self.b.word(self.environment.context);
        for (argument, offset) in arguments.into_iter().zip([0, 8]) {
            self.b.set(
                context,
                offset_of!(JitContext, arguments) + offset,
                argument,
            );
        }
        self.b.call_stub(stub);
    }

    /// Calls a stub with one computed and one constant argument, and returns its result.
    pub(super) fn query_stub(&mut self, stub: i64, variable: Value, constant: i64) -> Value {
        let constant = self.b.word(constant);
        self.call_stub_with(stub, [variable, constant]);
        let context = self.b.word(self.environment.context);
        self.b.get(I64, context, offset_of!(JitContext, result))
    }
}
