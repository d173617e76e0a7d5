//! Takes the place of the JIT when the crate is built without the `jit` feature.
//!
//! No [`Jit`] can then exist, so the scheduler interprets all code, whichever engine was asked for.

use micsim_sim_core::Engine;

use super::access::BadAccess;
use super::code::FunctionCode;
use super::engine::{EngineExit, EngineState};
use super::probe::Subscription;
use super::program::Program;
use crate::memory::Memory;

// Only the JIT uses these methods. Naming them keeps them from being reported as unused.
const _: () = {
    let _ = (
        Memory::access_strided::<std::iter::Empty<_>>,
        Memory::table_start,
    );
};

pub(super) enum Jit {}

impl Jit {
    pub(super) fn new(_: &Program, _: Engine, _: Subscription) -> Option<Self> {
        None
    }

    pub(super) fn record_interpreted(&mut self, _variant: usize, _instructions: u64, _bytes: u64) {
        match *self {}
    }

    pub(super) fn branches(&mut self, _: &FunctionCode) -> Option<&mut [[u32; 2]]> {
        match *self {}
    }

    pub(super) fn is_ready(
        &mut self,
        _: &Program,
        _variant: usize,
        _: &Memory,
        _share: usize,
    ) -> bool {
        match *self {}
    }

    pub(super) fn run(&mut self, _variant: usize, _: EngineState) -> Result<EngineExit, BadAccess> {
        match *self {}
    }
}
