//! Compiles the accesses that each lane makes to its own local memory, as to a private array.
//!
//! Local memory has no marks in the line table and is no traffic, so an access only has to lie within it.

use std::mem::offset_of;

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};
use micsim_sim_core::Access;

use super::accesses::{Paths, direction};
use super::context::Context;
use super::translate::Translator;
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::jit::stubs::local_offset;
use crate::ptx::simt::step::Step;
use crate::ptx::warp::Lane;

impl Translator<'_, '_> {
    /// Passes an aligned access to the local memory of `lane`, whose private words have been released.
    pub(super) fn check_local(&mut self, step: &Step, addr: Value, lane: Value, paths: Paths) {
        let extent = (self.context, offset_of!(Context, local_stores));
        let stores = (direction(step) == Access::Write).then_some(extent);
        let distance = local_offset(self.b, (addr, step.ty.size()), stores, paths.slow);
        let lanes = self
            .b
            .get(I64, self.context, offset_of!(Context, warp.lane_states));
        let skipped = self.b.ins().imul_imm_u(lane, size_of::<Lane>() as i64);
        let state = self.b.ins().iadd(lanes, skipped);
        let start = self.b.get(I64, state, offset_of!(Lane, local));
        let offset = self.b.ins().iadd(start, distance);
        let region = self.b.get(I64, self.context, offset_of!(Context, region));
        let pointer = self.b.ins().iadd(region, offset);
        self.b.ins().jump(paths.found, &[pointer.into()]);
    }
}
