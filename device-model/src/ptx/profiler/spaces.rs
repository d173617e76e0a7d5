//! Tells from an address which kind of memory a GPU would have it in.
//!
//! The engines have one flat memory, in which all teams use the same addresses for their stacks,
//! their shared variables and often their `malloc`s. On a card those are apart.

use std::ops::Range;

use micsim_ptx::{Space as PtxSpace, Symbol};
use micsim_sim_core::DeviceAddr;

use crate::memory::{LOCAL, Memory};
use crate::ptx::code::LOCAL_WINDOW;
use crate::ptx::program::Program;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Space {
    /// What the host has allocated or declared.
    Array,
    /// A variable of the device's libraries, which all teams share.
    Library,
    /// Global memory that belongs to one team: a stack, or a block of the device's `malloc`.
    Team,
    /// The shared variable of this index in the image.
    Shared(usize),
    /// A lane's local memory.
    Local,
}

/// The addresses from the lowest that something touches to the highest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Extent {
    pub(super) start: u64,
    pub(super) end: u64,
}

impl Extent {
    pub(super) fn hull(self, other: Self) -> Self {
        Self {
            start: self.start.min(other.start),
            end: self.end.max(other.end),
        }
    }

    pub(super) fn len(self) -> u64 {
        self.end - self.start
    }
}

pub(super) struct Spaces<'a> {
    memory: &'a Memory,
    /// All addresses from here on are arrays, apart from local memory.
    arrays_start: u64,
    /// The image's variables, in ascending order of address.
    variables: Vec<(Range<u64>, Space)>,
}

impl<'a> Spaces<'a> {
    pub(super) fn new(program: &Program, memory: &'a Memory) -> Self {
        let mut variables = Vec::new();
        for (index, variable) in program.image.variables().iter().enumerate() {
            let Some(start) = program.layout.address(Symbol::Variable(index)) else {
                continue;
            };
            let end = memory.block_at(start).map_or(start, |block| block.end());
            let space = match variable.space {
                PtxSpace::Shared => Space::Shared(index),
                _ => Space::Library,
            };
            variables.push((start.word()..end.word(), space));
        }
        variables.sort_by_key(|(range, _)| range.start);
        Self {
            memory,
            arrays_start: memory.host_span().start.word(),
            variables,
        }
    }

    pub(super) fn allocation_at(&self, address: u64) -> Option<Extent> {
        let block = self.memory.block_at(DeviceAddr::new(address))?;
        Some(Extent {
            start: block.start.word(),
            end: block.end().word(),
        })
    }

    /// The allocations in which `extent` starts and ends, and all between.
    pub(super) fn allocation(&self, extent: Extent) -> Extent {
        let ends = [extent.start, extent.end - 1].into_iter();
        ends.filter_map(|address| self.allocation_at(address))
            .fold(extent, Extent::hull)
    }

    /// The serial number of the allocation in which `extent` starts.
    pub(super) fn serial(&self, extent: Extent) -> u64 {
        self.memory.serial_at(DeviceAddr::new(extent.start))
    }

    #[inline]
    pub(super) fn of(&self, address: u64) -> Space {
        if address.wrapping_sub(LOCAL_WINDOW) < LOCAL as u64 {
            return Space::Local;
        }
        if address >= self.arrays_start {
            return Space::Array;
        }
        let after = self
            .variables
            .partition_point(|(range, _)| range.start <= address);
        match self.variables[..after].last() {
            Some((range, space)) if range.contains(&address) => *space,
            _ => Space::Team,
        }
    }
}
