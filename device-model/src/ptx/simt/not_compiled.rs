//! Stands in for [the compiler](super::compiled) in a build without the `jit` feature.

use micsim_sim_core::Engine;

use super::accesses::WarpMemory;
use super::calls::Group;
use super::code::SimtCode;
use super::group::{GroupRun, Limits, Progress};
use super::observations::Observations;
use crate::ptx::access::BadAccess;

pub(super) enum Compiler {}

#[derive(Default)]
pub(super) struct CompiledFunction {}

impl Compiler {
    pub(super) fn new(_: Engine) -> Option<Self> {
        None
    }

    pub(super) fn update(
        &mut self,
        _: &mut CompiledFunction,
        _: &SimtCode,
        _: &mut Observations,
        _: &WarpMemory,
    ) {
        match *self {}
    }
}

impl GroupRun<'_, '_> {
    pub(super) fn run_compiled(&mut self, _: &mut Group, _: Limits) -> Result<Progress, BadAccess> {
        Ok(Progress::None)
    }
}
