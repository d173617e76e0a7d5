//! The images that a device has loaded, which the protocol calls libraries.
//!
//! Loading an image gives each of its variables device memory, and each kernel and function an
//! address. The host then fetches those addresses as the image's [`AddressTable`]. This module also
//! resolves the pointers to code that arrive later: a device address, a name, or the host's address
//! of a function that the device has too.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::thread::available_parallelism;

use micsim_sim_core::tables::{SymbolRow, TableId, TableList};
use micsim_sim_core::wire::LINK_BIT;
use micsim_sim_core::{
    DeviceAddr, DeviceFault, DeviceRange, DeviceSpec, Image, Linkage, Options, Routine,
    SourcePlace, Variable,
};
use rustix::process::{Resource, getrlimit};

use crate::memory::{Memory, Pool};
use crate::ptx::{PtxImage, Settings};

/// The start of the addresses of code. They only identify functions: no memory lies behind them,
/// and no address is used twice.
const FIRST_CODE: u64 = 0xffff_c000_0000_0000;
/// The distance between the code addresses of two devices.
const CODE_SPACING: u64 = 1 << 36;

/// The kernel or function at a code address.
pub(crate) enum DeviceFunction {
    Rust(Routine),
    /// The kernel with the index `kernel` in the PTX part of the library with the number `library`.
    Ptx {
        library: u64,
        kernel: usize,
    },
}

/// The device addresses of an image's kernels and variables, in the order of the host's table.
#[derive(Default)]
pub(crate) struct AddressTable {
    pub(crate) kernels: Vec<u64>,
    /// The address and the size of each variable that the host pairs by position.
    pub(crate) variables: Vec<[u64; 2]>,
}

/// One loaded image.
struct Library {
    table: AddressTable,
    /// The name and the memory of each variable of the Rust code.
    variables: Vec<(String, DeviceRange)>,
    ptx: Option<PtxImage>,
    /// The image's table in [`Libraries::functions`].
    functions: TableId,
    /// The image's table in [`Libraries::named_variables`].
    named_variables: TableId,
}

/// All the images of one device.
pub(crate) struct Libraries {
    /// By the number that the host gave each image.
    loaded: BTreeMap<u64, Library>,
    /// The image that `table_p1` and `table_p2` describe: the one that was loaded last, unless that
    /// load failed or the image has been unloaded.
    latest: Option<u64>,
    code: BTreeMap<DeviceAddr, DeviceFunction>,
    /// The code address that was assigned last.
    last_code: DeviceAddr,
    /// Kernels and functions by name, for function pointers that cross the link as names.
    functions: TableList,
    /// The variables that the host pairs by name.
    pub(crate) named_variables: TableList,
    /// The host address and the device address of each indirect function, sorted by host address.
    indirect: Vec<(u64, DeviceAddr)>,
}

impl Libraries {
    pub(crate) fn new(device: usize) -> Self {
        Self {
            loaded: BTreeMap::new(),
            latest: None,
            code: BTreeMap::new(),
            last_code: DeviceAddr::new(FIRST_CODE + device as u64 * CODE_SPACING),
            functions: TableList::default(),
            named_variables: TableList::default(),
            indirect: Vec::new(),
        }
    }

    /// Loads `image` under `number`, and returns the source line of each of its kernels.
    pub(crate) fn load(
        &mut self,
        number: u64,
        image: &Image,
        memory: &mut Memory,
        spec: &DeviceSpec,
        options: &Options,
    ) -> Result<Vec<Option<SourcePlace>>, DeviceFault> {
        self.latest = None;
        if self.loaded.contains_key(&number) {
            return Err(DeviceFault::Malformed(format!(
                "image number {number} is in use"
            )));
        }
        let settings = Settings {
            engine: options.engine,
            cache: spec.cache,
            tick: 1.0 / spec.clock.per_second(),
            jobs: options
                .jobs
                .or_else(default_jobs)
                .map_or(1, NonZeroUsize::get),
        };
        let mut ptx = image
            .ptx
            .as_ref()
            .map(|source| PtxImage::load(source, memory, &settings))
            .transpose()?;
        if let Some(ptx) = &mut ptx {
            ptx.use_host_variables(&image.host_variables);
        }

        let mut table = AddressTable::default();
        let mut variables = Vec::new();
        let mut named_rows = Vec::new();
        for variable in &image.variables {
            let range = place_variable(variable, memory)?;
            let addr = range.start.word();
            let size = variable.initial.len() as u64;
            match variable.linkage {
                Linkage::Named => named_rows.push(SymbolRow::new(&variable.name, addr)),
                Linkage::Link => table.variables.push([addr, size | LINK_BIT]),
                _ => table.variables.push([addr, size]),
            }
            variables.push((variable.name.clone(), range));
        }

        let mut function_rows = Vec::new();
        let mut places = Vec::new();
        for kernel in &image.kernels {
            let addr = self.add_code(DeviceFunction::Rust(kernel.clone()));
            function_rows.push(SymbolRow::new(&kernel.name, addr));
            table.kernels.push(addr);
            places.push(None);
        }
        for function in &image.functions {
            let addr = self.add_code(DeviceFunction::Rust(function.clone()));
            function_rows.push(SymbolRow::new(&function.name, addr));
        }

        // In the address table, the PTX kernels and variables follow the Rust ones.
        if let (Some(source), Some(ptx)) = (&image.ptx, &ptx) {
            for (kernel, name) in source.kernels.iter().enumerate() {
                let addr = self.add_code(DeviceFunction::Ptx {
                    library: number,
                    kernel,
                });
                function_rows.push(SymbolRow::new(name, addr));
                table.kernels.push(addr);
                places.push(ptx.kernel_place(kernel));
            }
            for range in ptx.variables() {
                table.variables.push([range.start.word(), range.len]);
            }
        }

        let library = Library {
            table,
            variables,
            ptx,
            functions: self.functions.add(function_rows),
            named_variables: self.named_variables.add(named_rows),
        };
        self.loaded.insert(number, library);
        self.latest = Some(number);
        Ok(places)
    }

    /// Removes an image's symbols and frees its variables. An unknown number is ignored.
    pub(crate) fn unload(&mut self, number: u64, memory: &mut Memory) -> Result<(), DeviceFault> {
        let Some(library) = self.loaded.remove(&number) else {
            return Ok(());
        };
        self.latest.take_if(|latest| *latest == number);
        self.named_variables.remove(library.named_variables);
        for row in self.functions.remove(library.functions).unwrap_or_default() {
            self.code.remove(&DeviceAddr::new(row.addr));
        }
        if let Some(ptx) = library.ptx {
            ptx.unload(memory);
        }
        for (_, range) in library.variables {
            memory.free_in(Pool::Variables, range.start)?;
        }
        Ok(())
    }

    /// Assigns the next code address to a function, and returns that address.
    fn add_code(&mut self, code: DeviceFunction) -> u64 {
        self.last_code = self.last_code.wrapping_add(16);
        self.code.insert(self.last_code, code);
        self.last_code.word()
    }

    /// The address table of the image that was loaded last.
    pub(crate) fn latest_table(&self) -> Result<&AddressTable, DeviceFault> {
        let library = self.latest.and_then(|number| self.loaded.get(&number));
        library
            .map(|library| &library.table)
            .ok_or_else(|| DeviceFault::Malformed("there is no newly loaded image".into()))
    }

    pub(crate) fn function_at(&self, addr: DeviceAddr) -> Result<&DeviceFunction, DeviceFault> {
        self.code
            .get(&addr)
            .ok_or(DeviceFault::UnknownFunction(addr))
    }

    pub(crate) fn ptx(&mut self, library: u64) -> Option<&mut PtxImage> {
        self.loaded.get_mut(&library)?.ptx.as_mut()
    }

    pub(crate) fn function_named(&self, name: &str) -> Result<DeviceAddr, DeviceFault> {
        self.functions
            .find_addr(name)
            .map(DeviceAddr::new)
            .ok_or_else(|| DeviceFault::UnknownName(name.into()))
    }

    /// The memory of the variable `name`. Variables of Rust code take precedence over those in PTX.
    pub(crate) fn variable(&self, name: &str) -> Option<DeviceRange> {
        let mut in_rust = self.loaded.values().flat_map(|library| &library.variables);
        if let Some((_, range)) = in_rust.find(|(known, _)| known == name) {
            return Some(*range);
        }
        self.loaded
            .values()
            .find_map(|library| library.ptx.as_ref()?.lookup_variable(name))
    }

    /// Pairs the host's functions, given by name and address, with the device's functions of the
    /// same names. Names that the device lacks are skipped.
    pub(crate) fn set_indirect(&mut self, host_functions: &[(&str, u64)]) {
        self.indirect.clear();
        for &(name, host_addr) in host_functions {
            if let Ok(device_addr) = self.function_named(name) {
                self.indirect.push((host_addr, device_addr));
            }
        }
        self.indirect.sort_unstable();
    }

    /// Translates the host's address of an indirect function to the device's. Any other pointer is
    /// taken to be a device address already.
    pub(crate) fn translate(&self, pointer: u64) -> DeviceAddr {
        let found = self
            .indirect
            .binary_search_by_key(&pointer, |(host, _)| *host);
        found.map_or(DeviceAddr::new(pointer), |index| self.indirect[index].1)
    }
}

/// Allocates a variable and stores its initial value. For a `link` variable, the device holds only
/// a pointer, which starts as null.
fn place_variable(variable: &Variable, memory: &mut Memory) -> Result<DeviceRange, DeviceFault> {
    let initial = if variable.linkage == Linkage::Link {
        &[0; 8]
    } else {
        variable.initial.as_slice()
    };
    let len = initial.len() as u64;
    let no_room = || DeviceFault::BadImage(format!("there is no room for `{}`", variable.name));
    let start = memory.alloc_in(Pool::Variables, len)?.ok_or_else(no_room)?;
    memory.overwrite(start, len)?.copy_from_slice(initial);
    Ok(DeviceRange::new(start, len))
}

/// A job for each core. Jobs take address space that the data may need, so there is no default under a
/// limit on that.
fn default_jobs() -> Option<NonZeroUsize> {
    let is_unlimited = getrlimit(Resource::As).current.is_none();
    available_parallelism().ok().filter(|_| is_unlimited)
}
