//! Gives the variables and functions of an image their addresses, and the variables their values.
//!
//! PTX's global, shared and constant spaces are all one flat memory here. Teams take turns at
//! the same addresses, so one copy of a shared variable serves them all. The variables that the host knows lie
//! together where probes see them as host data. Every other variable has a block of its own, so
//! that an overrun faults.

use micsim_ptx::{FunctionId, Image, InitialValue, Linkage, Space, Symbol, Variable};
use micsim_sim_core::{DeviceAddr, DeviceFault, DeviceRange, HostAddr, demangled};

use super::abi::KernelAbi;
use super::warp::LANES;
use crate::memory::lines::LINE;
use crate::memory::{self, Memory, Pool};

/// The distance between the addresses of functions. C++ keeps a flag in the lowest bit.
pub(super) const FUNCTION_SPACING: u64 = 8;

const ALIGNMENT: u64 = memory::ALIGNMENT as u64;

/// Where the parts of an image lie.
#[derive(Default)]
pub(super) struct ImageLayout {
    /// The address of each variable of the image, unless nothing defines it.
    addresses: Vec<Option<DeviceAddr>>,
    /// A block that gives each function an address that is unique on the device.
    pub(super) functions: DeviceRange,
    /// All blocks that were allocated for the image, to free when it is unloaded.
    blocks: Vec<(Pool, DeviceAddr)>,
}

/// The bytes that hold a variable at its alignment, or `None` if the loader gives it no memory.
fn bytes_needed(variable: &Variable, abi: &'static dyn KernelAbi) -> Option<u64> {
    let lane_spacing = abi.lane_spacing(&variable.name);
    let size = match (variable.linkage, variable.space, lane_spacing) {
        (Linkage::Extern, Space::Shared, None) if variable.size == 0 => abi.dynamic_shared_bytes(),
        (Linkage::Extern, ..) | (_, Space::Local, _) => return None,
        (_, _, Some(spacing)) => variable.size.max(spacing * LANES as u64),
        _ => variable.size,
    };
    Some(size.saturating_add(variable.alignment.saturating_sub(ALIGNMENT)))
}

impl ImageLayout {
    /// Places `image` in `memory`. `declared` are the variables that the host knows. A failure
    /// leaves nothing allocated.
    pub(super) fn new(
        image: &Image,
        abi: &'static dyn KernelAbi,
        declared: &[Symbol],
        memory: &mut Memory,
    ) -> Result<Self, DeviceFault> {
        let mut layout = Self::default();
        match layout.place(image, abi, declared, memory) {
            Ok(()) => Ok(layout),
            Err(fault) => {
                layout.free(memory);
                Err(fault)
            }
        }
    }

    fn place(
        &mut self,
        image: &Image,
        abi: &'static dyn KernelAbi,
        declared: &[Symbol],
        memory: &mut Memory,
    ) -> Result<(), DeviceFault> {
        let len = image.functions().len() as u64 * FUNCTION_SPACING;
        self.functions = DeviceRange::new(
            self.reserve(memory, Pool::Scratch, len, "its functions")?,
            len,
        );
        self.addresses = vec![None; image.variables().len()];
        self.place_declared(image, abi, declared, memory)?;
        for (index, variable) in image.variables().iter().enumerate() {
            if let (None, Some(size)) = (self.addresses[index], bytes_needed(variable, abi)) {
                // Whole lines make the checks of the libraries' variables cheap.
                let size = size.checked_next_multiple_of(LINE as u64).unwrap_or(size);
                let what = format!("the variable `{}`", demangled(&variable.name));
                let start = self.reserve(memory, Pool::Scratch, size, &what)?;
                let slot = DeviceRange::new(start, size);
                self.assign_slot(memory, index, variable, slot)?;
                if variable.space == Space::Shared || abi.is_never_read(&variable.name) {
                    // The scheduler copies the elements of a per-lane array itself.
                    memory.give_to_teams(slot, abi.lane_spacing(&variable.name).is_some());
                }
            }
        }
        for (variable, address) in image.variables().iter().zip(&self.addresses) {
            if let Some(address) = *address {
                self.initialize(image, variable, memory.bytes(address, variable.size)?)?;
            }
        }
        Ok(())
    }

    /// Places the variables that the host knows. They share a block, as they share a segment on a
    /// card. Each has a margin, so that a small overrun harms no other.
    fn place_declared(
        &mut self,
        image: &Image,
        abi: &'static dyn KernelAbi,
        declared: &[Symbol],
        memory: &mut Memory,
    ) -> Result<(), DeviceFault> {
        let mut slots = Vec::new();
        let mut end = ALIGNMENT;
        for symbol in declared {
            if let Symbol::Variable(index) = *symbol
                && let Some(size) = bytes_needed(&image.variables()[index], abi)
            {
                slots.push((index, end, size));
                let units_with_margin = size.div_ceil(ALIGNMENT).saturating_add(1);
                end = end.saturating_add(units_with_margin.saturating_mul(ALIGNMENT));
            }
        }
        let segment = self.reserve(memory, Pool::Variables, end, "its declared variables")?;
        for (index, offset, size) in slots {
            let slot = DeviceRange::new(segment.wrapping_add(offset), size);
            self.assign_slot(memory, index, &image.variables()[index], slot)?;
        }
        Ok(())
    }

    /// Zeroes `slot`, and puts the variable number `index` at the first aligned address in it.
    fn assign_slot(
        &mut self,
        memory: &mut Memory,
        index: usize,
        variable: &Variable,
        slot: DeviceRange,
    ) -> Result<(), DeviceFault> {
        memory.overwrite(slot.start, slot.len)?.fill(0);
        self.addresses[index] = Some(DeviceAddr::new(
            slot.start.word().next_multiple_of(variable.alignment),
        ));
        Ok(())
    }

    /// Allocates a block. `what` names its contents for the message if there is no room.
    fn reserve(
        &mut self,
        memory: &mut Memory,
        pool: Pool,
        size: u64,
        what: &str,
    ) -> Result<DeviceAddr, DeviceFault> {
        let no_room =
            || DeviceFault::BadImage(format!("there is no room for the {size} bytes of {what}"));
        let start = memory.alloc_in(pool, size)?.ok_or_else(no_room)?;
        self.blocks.push((pool, start));
        Ok(start)
    }

    /// Writes a variable's initial values into its `bytes`.
    fn initialize(
        &self,
        image: &Image,
        variable: &Variable,
        bytes: &mut [u8],
    ) -> Result<(), DeviceFault> {
        let address_of = |name: &str, offset| {
            let symbol = image.resolve(variable.object, name);
            match symbol.and_then(|symbol| self.address(symbol)) {
                Some(address) => Ok(address.word().wrapping_add_signed(offset)),
                None => Err(DeviceFault::BadImage(format!(
                    "`{}` refers to `{}`, which nothing defines",
                    demangled(&variable.name),
                    demangled(name)
                ))),
            }
        };
        let elements = bytes.chunks_exact_mut(variable.element.size() as usize);
        for (element, initial) in elements.zip(&variable.initializer) {
            let word = match initial {
                InitialValue::Number(bits) => *bits,
                InitialValue::Address(name, offset) => address_of(name, *offset)?,
                InitialValue::AddressByte(name, offset, first_bit) => {
                    address_of(name, *offset)? >> first_bit & 0xff
                }
            };
            element.copy_from_slice(&word.to_le_bytes()[..element.len()]);
        }
        Ok(())
    }

    pub(super) fn address(&self, symbol: Symbol) -> Option<DeviceAddr> {
        match symbol {
            Symbol::Function(function) => self
                .functions
                .start
                .checked_add(function as u64 * FUNCTION_SPACING),
            Symbol::Variable(variable) => self.addresses[variable],
        }
    }

    /// Makes the variable `name` stand for the host's at `addr`, which only a kernel that follows
    /// the host's pointers can reach.
    pub(super) fn move_to_host(&mut self, image: &Image, name: &str, addr: HostAddr) {
        if let Some(Symbol::Variable(variable)) = image.find(name) {
            self.addresses[variable] = Some(DeviceAddr::new(addr.word()));
        }
    }

    /// Where the variable `name` is, even if it is private.
    pub(super) fn find(&self, image: &Image, name: &str) -> Option<DeviceRange> {
        let Symbol::Variable(variable) = image.find(name)? else {
            return None;
        };
        Some(DeviceRange::new(
            self.addresses[variable]?,
            image.variables()[variable].size,
        ))
    }

    /// Where the image's shared variables are.
    pub(super) fn shared_variables(
        &self,
        image: &Image,
        abi: &'static dyn KernelAbi,
    ) -> Vec<DeviceRange> {
        let mut ranges = Vec::new();
        for (variable, address) in image.variables().iter().zip(&self.addresses) {
            if variable.space == Space::Shared
                && let (Some(start), Some(size)) = (*address, bytes_needed(variable, abi))
            {
                ranges.push(DeviceRange::new(start, size));
            }
        }
        ranges
    }

    /// The function that a pointer leads to, if it leads to one of this image.
    pub(super) fn function_at(&self, addr: DeviceAddr) -> Option<FunctionId> {
        let offset = addr.offset_from(self.functions.start)?;
        (offset < self.functions.len && offset % FUNCTION_SPACING == 0)
            .then_some((offset / FUNCTION_SPACING) as usize)
    }

    /// Frees all blocks of the image.
    pub(super) fn free(&mut self, memory: &mut Memory) {
        for (pool, start) in self.blocks.drain(..) {
            // A kernel that passed a variable to `free` has freed it already.
            let _ = memory.free_in(pool, start);
        }
    }
}
