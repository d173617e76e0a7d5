//! The device side of the eleven entries of GCC's `intelmic` plugin.
//!
//! Each method here bears its entry's name, and its comment lists the entry's variables. A copy
//! between host and device takes two entries: the first phase names the device range, and the
//! second carries the data. Between the two, the range is kept for the sender's pipeline, so copies
//! on different queues can interleave.

use micsim_sim_core::wire::{Entry, Passing};
use micsim_sim_core::{DeviceAddr, DeviceFault, DeviceRange, Direction, Geometry};

use crate::call::{Call, ExpectedVariable};
use crate::device::{DeviceModel, PendingCopy};
use crate::memory::Pool;

/// An input of 8 bytes: an address or a size.
const WORD: ExpectedVariable = (Passing::In, Some(8));
const GEOMETRY: ExpectedVariable = (Passing::In, Some(16));
const FUNCTION_NAME: ExpectedVariable = (Passing::InFunction, None);
const ARGUMENT_BLOCK: ExpectedVariable = (Passing::In, None);

impl DeviceModel {
    pub(crate) fn call_entry(
        &mut self,
        entry: Entry,
        pipeline: u64,
        call: &mut Call<'_>,
    ) -> Result<(), DeviceFault> {
        match entry {
            Entry::InitProc => call.expect(&[]),
            Entry::TableP1 => self.table_p1(call),
            Entry::TableP2 => self.table_p2(call),
            Entry::Alloc => self.alloc(call),
            Entry::Free => self.free(call),
            Entry::Host2TgtP1 => self.first_phase(Direction::H2d, pipeline, call),
            Entry::Host2TgtP2 => self.host2tgt_p2(pipeline, call),
            Entry::Tgt2HostP1 => self.first_phase(Direction::D2h, pipeline, call),
            Entry::Tgt2HostP2 => self.tgt2host_p2(pipeline, call),
            Entry::Tgt2Tgt => self.tgt2tgt(call),
            Entry::Run => self.run(call),
        }
    }

    /// Out: the numbers of kernels and of variables in the image that was loaded last.
    fn table_p1(&mut self, call: &mut Call<'_>) -> Result<(), DeviceFault> {
        call.expect(&[(Passing::Out, Some(4)); 2])?;
        let table = self.libraries.latest_table()?;
        call.write_output(&(table.kernels.len() as u32).to_le_bytes())?;
        call.write_output(&(table.variables.len() as u32).to_le_bytes())
    }

    /// Out: that image's address table, with the address of each kernel, and then the address and
    /// size of each variable.
    fn table_p2(&mut self, call: &mut Call<'_>) -> Result<(), DeviceFault> {
        let table = self.libraries.latest_table()?;
        let words = table.kernels.iter().chain(table.variables.as_flattened());
        let bytes: Vec<u8> = words.flat_map(|word| word.to_le_bytes()).collect();
        call.expect(&[(Passing::Out, Some(bytes.len() as u64))])?;
        call.write_output(&bytes)
    }

    /// In: a size. Out: the address of the allocation, or null if the device is too full.
    fn alloc(&mut self, call: &mut Call<'_>) -> Result<(), DeviceFault> {
        call.expect(&[WORD, (Passing::Out, Some(8))])?;
        let addr = self
            .memory
            .alloc(call.read_word()?)
            .unwrap_or(DeviceAddr::NULL);
        call.write_output(&addr.word().to_le_bytes())
    }

    /// In: the address of an allocation, or null.
    fn free(&mut self, call: &mut Call<'_>) -> Result<(), DeviceFault> {
        call.expect(&[WORD])?;
        match call.read_addr()? {
            DeviceAddr::NULL => Ok(()),
            addr => self.memory.free(addr),
        }
    }

    /// `host2tgt_p1` and `tgt2host_p1`. In: the device address and the size of the copy.
    fn first_phase(
        &mut self,
        direction: Direction,
        pipeline: u64,
        call: &mut Call<'_>,
    ) -> Result<(), DeviceFault> {
        self.pending_copies.remove(&pipeline);
        call.expect(&[WORD; 2])?;
        let range = DeviceRange::new(call.read_addr()?, call.read_word()?);
        self.memory.check(range.start, range.len)?;
        self.pending_copies
            .insert(pipeline, PendingCopy { direction, range });
        Ok(())
    }

    /// Returns the range that the first phase announced, after checking that this call has the same
    /// direction and size.
    fn second_phase(
        &mut self,
        direction: Direction,
        pipeline: u64,
        call: &Call<'_>,
    ) -> Result<DeviceRange, DeviceFault> {
        let range = match self.pending_copies.remove(&pipeline) {
            Some(copy) if copy.direction == direction => copy.range,
            _ => {
                let cause = "the second phase of a copy came without its first phase";
                return Err(DeviceFault::Malformed(cause.into()));
            }
        };
        let passing = match direction {
            Direction::H2d => Passing::In,
            Direction::D2h => Passing::Out,
        };
        call.expect(&[(passing, Some(range.len))])?;
        Ok(range)
    }

    /// In: the data.
    fn host2tgt_p2(&mut self, pipeline: u64, call: &mut Call<'_>) -> Result<(), DeviceFault> {
        let DeviceRange { start, len } = self.second_phase(Direction::H2d, pipeline, call)?;
        if call.elided {
            self.memory.check(start, len)
        } else {
            call.read_payload(self.memory.overwrite(start, len)?)
        }
    }

    /// Out: the data.
    fn tgt2host_p2(&mut self, pipeline: u64, call: &mut Call<'_>) -> Result<(), DeviceFault> {
        let DeviceRange { start, len } = self.second_phase(Direction::D2h, pipeline, call)?;
        if call.elided {
            self.memory.check(start, len)
        } else {
            call.write_output(self.memory.bytes(start, len)?)
        }
    }

    /// In: the destination, the source and the size.
    fn tgt2tgt(&mut self, call: &mut Call<'_>) -> Result<(), DeviceFault> {
        call.expect(&[WORD; 3])?;
        let to = call.read_addr()?;
        let from = call.read_addr()?;
        let len = call.read_word()?;
        if call.elided {
            return self.memory.check(from, len).and(self.memory.check(to, len));
        }
        self.memory.copy_within(to, from, len)
    }

    /// In: the kernel, by address or by name, and the address of its argument block. Two more
    /// variables are optional: the geometry, and the contents of an argument block, which then
    /// replaces the one at the address.
    fn run(&mut self, call: &mut Call<'_>) -> Result<(), DeviceFault> {
        let variables = call.variables();
        let count = variables.len();
        let name_size = match variables.first() {
            Some(first) if first.passing == Passing::InFunction => Some(first.size),
            _ => None,
        };
        let inline_args_size = variables.get(3).map(|variable| variable.size);
        let kernel_variable = if name_size.is_some() {
            FUNCTION_NAME
        } else {
            WORD
        };
        let expected = [kernel_variable, WORD, GEOMETRY, ARGUMENT_BLOCK];
        call.expect(&expected[..count.clamp(2, 4)])?;

        let kernel = match name_size {
            Some(size) => self.libraries.function_named(call.read_name(size)?)?,
            None => call.read_addr()?,
        };
        let mut args = call.read_addr()?;
        let mut geometry = Geometry::default();
        if count > 2 {
            geometry = Geometry::from_wire(call.read_array()?);
        }
        if let Some(size) = inline_args_size {
            args = self.store_argument_block(call.read_bytes(size)?)?;
        }

        let geometry = self.spec.resolve(geometry);
        let outcome = self.launch(kernel, args, geometry, call.host, call.reply);
        // The temporary argument block is freed even if the kernel failed.
        if inline_args_size.is_some() {
            self.memory.free_in(Pool::Scratch, args)?;
        }
        let work = outcome?;
        let estimate = self.estimator.estimate(&work, call.reply.profile.as_ref());
        self.clock = self.clock + estimate.time;
        call.reply.work = Some(work);
        Ok(())
    }

    /// Copies the arguments that came with a launch into a temporary block of device memory.
    fn store_argument_block(&mut self, words: &[u8]) -> Result<DeviceAddr, DeviceFault> {
        let no_room =
            || DeviceFault::Unsupported("an argument block that the device has no room for".into());
        let addr = self
            .memory
            .alloc_in(Pool::Scratch, words.len() as u64)?
            .ok_or_else(no_room)?;
        self.memory
            .overwrite(addr, words.len() as u64)?
            .copy_from_slice(words);
        Ok(addr)
    }
}
