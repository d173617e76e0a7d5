//! Compiles the test that lets one loop over the lanes both load and store adjacent elements.
//!
//! In lockstep all lanes load before any stores. The loop has the same effect unless the elements overlap.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, InstBuilder};

use super::context;
use super::lane_loop::LaneStep;
use super::translate::Translator;
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::simt::code::Rank;
use crate::ptx::warp::LANES;

impl Translator<'_, '_> {
    /// Goes to `fallback` if one lane of a loop with these `steps` may store to an element that another loads.
    pub(super) fn check_overlaps(&mut self, rank: Rank, steps: &[LaneStep], fallback: ir::Block) {
        let (stores, loads): (Vec<_>, Vec<_>) = steps.iter().partition(|step| step.is_store());
        let elements = |it: &LaneStep| Some((it.pointer?, it.step.ty.size() as i64));
        let loads = Vec::from_iter(loads.into_iter().filter_map(elements));
        let store = stores.into_iter().find_map(elements);
        let Some((stored, stored_size)) = store.filter(|_| !loads.is_empty()) else {
            return;
        };
        let overlap = self.b.cold_block();
        for (loaded, loaded_size) in loads {
            let apart = self.b.create_block();
            let distance = self.b.ins().isub(stored, loaded);
            if stored_size == loaded_size {
                let is_own = self.b.ins().icmp_imm_u(IntCC::Equal, distance, 0);
                self.b.branch_if(is_own, apart);
            }
            let [below, above] = [stored_size, loaded_size].map(|size| size * LANES as i64 - 1);
            let from_lowest = self.b.ins().iadd_imm_u(distance, below);
            let is_near = (self.b.ins()).icmp_imm_u(
                IntCC::UnsignedLessThanOrEqual,
                from_lowest,
                below + above,
            );
            self.b.ins().brif(is_near, overlap, &[], apart, &[]);
            self.b.seal_block(apart);
            self.b.switch_to_block(apart);
        }
        let after = self.b.create_block();
        self.b.ins().jump(after, &[]);
        self.b.seal_block(overlap);
        self.b.switch_to_block(overlap);
        let rank = self.b.word(rank.into());
        self.call_back(context::note_overlap, &[rank]);
        self.b.ins().jump(fallback, &[]);
        self.b.seal_block(after);
        self.b.switch_to_block(after);
    }
}
