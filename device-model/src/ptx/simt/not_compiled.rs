//! Stands in for [the compiler](super::compiled) in a build without the `jit` feature.

use micsim_sim_core::{Engine, Work};

use super::calls::{Activation, Group, Limits, Progress};
use super::code::SimtCode;
use super::counting::{Counts, LaneInstructions};
use super::observations::Observations;
use super::warp_memory::WarpMemory;
use super::{Rounds, SimtWarp};
use crate::ptx::access::BadAccess;
use crate::ptx::warp::{BarrierArrival, Warp};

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

impl CompiledFunction {
    pub(super) fn run(
        &mut self,
        _: &mut Activation,
        _: &mut Observations,
        _: &mut WarpMemory,
        _: (&mut Counts, &mut LaneInstructions, &mut BarrierArrival),
        _: (&mut Group, Limits),
    ) -> Result<Progress, Box<BadAccess>> {
        Ok(Progress::None)
    }

    pub(super) fn run_rounds(
        &mut self,
        _: (&SimtCode, &mut Observations),
        _: (&mut [SimtWarp], &[Warp]),
        _: (WarpMemory, &mut BarrierArrival),
        _: &mut Rounds,
        _: &mut Work,
    ) -> Result<(), Box<BadAccess>> {
        Ok(())
    }
}
