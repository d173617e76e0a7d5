//! Compiles the holding and the release of [private words](crate::ptx::simt::private).

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{self, InstBuilder, Value};

use super::context::{self, Context};
use super::translate::Translator;
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::simt::private::{Copies, LOCAL_ENTRIES, PrivateWord, PrivateWords, entry_of_array};
use crate::ptx::simt::step::Step;

impl Translator<'_, '_> {
    /// The pointer to the [`PrivateWord`] that is held for the running lanes.
    pub(super) fn private_word(
        &mut self,
        step: &Step,
        addr: Value,
        stride: u64,
        fallback: ir::Block,
    ) -> Value {
        let entry = if stride == 0 {
            let word = self.b.ins().ushr_imm_u(addr, 3);
            self.b.ins().band_imm_u(word, LOCAL_ENTRIES as i64 - 1)
        } else {
            self.b.word(entry_of_array(step.ty.size() as usize) as i64)
        };
        let distance = self
            .b
            .ins()
            .imul_imm_u(entry, size_of::<PrivateWord>() as i64);
        let words = self.b.get(I64, self.context, offset_of!(Context, private));
        const { assert!(offset_of!(PrivateWords, entries) == 0) };
        let word = self.b.ins().iadd(words, distance);
        let paths = self.new_paths();
        const { assert!(size_of::<Copies>() == 8 && cfg!(target_endian = "little")) };
        let layout = step.ty.size() << (8 * offset_of!(Copies, size))
            | stride << (8 * offset_of!(Copies, stride));
        let lanes = self.running_bits();
        let lanes = self.b.ins().uextend(I64, lanes);
        let copies = self.b.ins().bor_imm_u(lanes, layout as i64);
        for (offset, wanted) in [
            (offset_of!(PrivateWord, start), addr),
            (offset_of!(PrivateWord, copies), copies),
        ] {
            let held = self.b.get(I64, word, offset);
            let differs = self.b.ins().icmp(IntCC::NotEqual, wanted, held);
            self.b.branch_if(differs, paths.slow);
        }
        self.b.ins().jump(paths.found, &[word.into()]);
        self.finish_check(context::hold_word, (step, addr, stride), paths, fallback)
    }

    /// Writes back the private words of local memory, if any are held.
    pub(super) fn release_local_words(&mut self) {
        let words = self.b.get(I64, self.context, offset_of!(Context, private));
        let used = self.b.get(I32, words, offset_of!(PrivateWords, used));
        let held = self.b.ins().band_imm_u(used, (1 << LOCAL_ENTRIES) - 1);
        let [release, after] = [self.b.cold_block(), self.b.create_block()];
        self.b.ins().brif(held, release, &[], after, &[]);
        self.b.seal_block(release);
        self.b.switch_to_block(release);
        self.call_back(context::release_local_words, &[]);
        self.b.ins().jump(after, &[]);
        self.b.seal_block(after);
        self.b.switch_to_block(after);
    }
}
