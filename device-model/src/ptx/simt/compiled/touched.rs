//! Compiles what an access does in a [replica](crate::memory::replica): it waits for its turn if it must,
//! and notes the words that it touches.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};

use super::accesses::{Paths, direction};
use super::context::Context;
use super::translate::Translator;
use crate::memory::FIRST_SHARED;
use crate::memory::lines::LINE;
use crate::memory::replica::ReplicaView;
use crate::memory::touched::WORD;
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::jit::stubs::{go_if_touched, set_touched_bits};
use crate::ptx::simt::step::Step;

impl Translator<'_, '_> {
    /// Ends a check that has passed in a replica, where `own` points if the access is not to the host's
    /// data. Otherwise this sets the bits of the running lanes, which have no gap if there is a stride.
    pub(super) fn touch(
        &mut self,
        step: &Step,
        offset: Value,
        stride: u64,
        own: Value,
        paths: Paths,
    ) {
        // Lane 0's element may lie a little below the host's data, where no block does.
        let is_own = self.b.ins().icmp_imm_u(
            IntCC::UnsignedLessThan,
            offset,
            (FIRST_SHARED - 4 * LINE) as i64,
        );
        self.found_if(is_own, own, paths);
        let view = self
            .b
            .ins()
            .iadd_imm_u(self.context, offset_of!(Context, replica) as i64);
        let (touched, access) = (self.b.create_block(), direction(step));
        let near_ordered = (view, offset_of!(ReplicaView, near_ordered));
        if stride == 0 {
            go_if_touched(self.b, view, offset, access, touched);
            self.go_if_within(offset, near_ordered, paths.slow);
            set_touched_bits(self.b, view, offset, step.ty.size(), access);
        } else {
            let [first, last] = self
                .end_lanes()
                .map(|lane| self.element(offset, lane, stride));
            let last = self.b.ins().iadd_imm_u(last, stride as i64 - 1);
            let bits =
                [first, last].map(|end| self.b.ins().ushr_imm_u(end, i64::from(WORD.ilog2())));
            let field = offset_of!(ReplicaView, touched) + access as usize * size_of::<u64>();
            let start = self.b.get(I64, view, field);
            let words = bits.map(|bit| {
                let index = self.b.ins().ushr_imm_u(bit, 6);
                self.element(start, index, 8)
            });
            let [head, tail] = words.map(|word| self.b.get(I64, word, 0));
            let both = self.b.ins().band(head, tail);
            let are_all_set = self.b.ins().icmp_imm_s(IntCC::Equal, both, -1);
            self.b.branch_if(are_all_set, touched);
            self.go_if_within(offset, near_ordered, paths.slow);
            self.set_touched_run(bits, words);
        }
        self.b.ins().jump(touched, &[]);
        self.b.seal_block(touched);
        self.b.switch_to_block(touched);
        let shared = self.b.get(I64, view, offset_of!(ReplicaView, shared));
        let pointer = self.b.ins().iadd(shared, offset);
        self.b.ins().jump(paths.found, &[pointer.into()]);
    }

    /// Sets the bits from `first` to `last`, which lie in the words at these addresses, or in one word.
    fn set_touched_run(&mut self, [first, last]: [Value; 2], [first_word, last_word]: [Value; 2]) {
        let (all, above_last) = (self.b.word(-1), self.b.ins().bnot(last));
        let [from_first, to_last] = [
            self.b.ins().ishl(all, first),
            self.b.ins().ushr(all, above_last),
        ];
        let in_one_word = self.b.ins().icmp(IntCC::Equal, first_word, last_word);
        let both = self.b.ins().band(from_first, to_last);
        for (word, own_bits) in [(first_word, from_first), (last_word, to_last)] {
            let own_bits = self.b.ins().select(in_one_word, both, own_bits);
            let old = self.b.get(I64, word, 0);
            let new = self.b.ins().bor(old, own_bits);
            self.b.set(word, 0, new);
        }
    }
}
