//! Has the host prefetch the lines that follow a warp's elements, where those have missed the modelled cache.
//!
//! The host's own prefetcher loses a stream at the end of each warp's piece. Cranelift has no instruction for
//! prefetching, so compiled code calls a routine that changes no register.

use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::isa::CallConv;

use super::translate::Translator;
use crate::ptx::jit::backend::{BuilderExt, signature};

/// Prefetches four lines, which a warp's elements of 8 bytes fill, 1 KiB after `elements`. The context comes first so that
/// it can stay in the register in which compiled code has received it.
#[cfg(target_arch = "x86_64")]
// SAFETY: the routine changes no register and no memory, and a prefetch of any address is harmless.
#[unsafe(naked)]
extern "sysv64" fn prefetch(_context: *const u8, _elements: *const u8) {
    std::arch::naked_asm!(
        "prefetcht0 [rsi + 1024]",
        "prefetcht0 [rsi + 1088]",
        "prefetcht0 [rsi + 1152]",
        "prefetcht0 [rsi + 1216]",
        "ret"
    )
}

#[cfg(target_arch = "x86_64")]
const ROUTINE: Option<*const ()> = Some(prefetch as *const ());
#[cfg(not(target_arch = "x86_64"))]
const ROUTINE: Option<*const ()> = None;

impl Translator<'_, '_> {
    /// `elements` is the host's pointer to lane 0's.
    pub(super) fn prefetch_after(&mut self, elements: Value) {
        if let Some(routine) = ROUTINE {
            let (routine, preserving) = (
                self.b.word(routine as i64),
                signature(CallConv::PreserveAll, &[I64, I64], &[]),
            );
            self.b
                .call_at(routine, preserving, &[self.context, elements]);
        }
    }
}
