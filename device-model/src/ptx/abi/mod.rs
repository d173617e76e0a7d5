//! The kernel ABI: what the executor must know about the compiler that produced an image.
//!
//! PTX does not say how a compiler maps OpenMP or OpenACC onto a GPU: whether a thread is a lane or
//! a whole warp, which arguments a kernel expects, or which library functions talk to the driver.
//! The loader, the decoder, the scheduler and the footprint analysis ask a [`KernelAbi`] instead,
//! and name no compiler's symbols themselves. To support another compiler, add an implementation
//! beside [`gcc`] and [`clang`], and choose it in [`for_image`].

mod clang;
mod gcc;

use micsim_ptx::{Body, FunctionId, Image, Instruction, Variable};
use micsim_sim_core::{DeviceAddr, DeviceFault, Geometry, SourcePlace};

use super::code::{Builtin, LaneMode};
use super::warp::LANES;
use crate::memory::WARPS;

/// The ABI of the compiler that produced an image. PTX that is written by hand follows GCC's.
pub(super) fn for_image(image: &Image) -> &'static dyn KernelAbi {
    if clang::has_produced(image) {
        &clang::Clang
    } else {
        &gcc::Gcc
    }
}

/// The conventions of one compiler's device code.
pub(super) trait KernelAbi: Sync {
    // Loading an image.

    /// The shared arrays of which the loader must give each lane a copy of its own.
    fn per_lane_arrays(&self) -> &'static [PerLaneArray];

    /// Whether a global variable of the runtime is one that each team changes and nothing reads. It
    /// then counts as a team's own, so that it does not keep teams from running on several threads.
    fn is_never_read(&self, _variable: &str) -> bool {
        false
    }

    /// The `f64` variable that the loader sets to the seconds in one step of `%clock64`.
    fn clock_tick_variable(&self) -> Option<&'static str>;

    /// The bytes of dynamic shared memory that each team has.
    fn dynamic_shared_bytes(&self) -> u64;

    /// The PTX of functions that the compiler's code calls and that its own libraries lack.
    fn supplied_library(&self) -> Option<&'static str>;

    // Launching a kernel.

    /// Whether a kernel has a parameter for each word of its argument block. Otherwise it gets the
    /// block's address.
    fn unpacks_argument_block(&self) -> bool;

    /// How a launch's threads map onto lanes and warps, unless the compiler's code cannot run so.
    /// `has_tasks` says whether the user's code [creates tasks](Self::creates_tasks).
    fn team_layout(&self, geometry: Geometry, has_tasks: bool) -> Result<TeamLayout, DeviceFault>;

    /// Whether code in `object` creates tasks for the other threads of its team.
    fn creates_tasks(&self, image: &Image, object: usize) -> bool;

    /// Appends the values of a kernel's parameters for one team to `arguments`.
    fn kernel_arguments(&self, team: &TeamStart, arguments: &mut Vec<u64>);

    // Finding where the lanes of a warp differ, and where they must wait for each other.

    /// Whether `instruction` starts a `simd` region, in which the lanes of a thread differ.
    fn opens_simd(&self, body: &Body, instruction: &Instruction) -> bool;

    /// Whether `instruction` ends a `simd` region.
    fn closes_simd(&self, instruction: &Instruction) -> bool;

    /// The array with a `u32` for each warp that is not zero while the warp is in a `simd` region.
    fn simd_flag_array(&self) -> Option<&'static str>;

    /// The predicate register of `body` on which a branch assumes that the warp has reconverged.
    /// The decoder makes the lanes wait for each other before each branch on that register.
    fn reconvergence_predicate(&self, body: &Body) -> Option<u32>;

    /// Whether some lanes of a warp can synchronise apart from the others, by the mask that their
    /// instruction gives. Otherwise all lanes that wait do so for each other.
    fn has_member_masks(&self) -> bool;

    // Calls that the simulator serves.

    /// The name in C's `math.h` of a function that a GPU's toolkit would supply.
    fn maths_function<'a>(&self, name: &'a str) -> Option<&'a str>;

    /// How to mend a call of a function that nothing defines, if that is known.
    fn mend_for_undefined(&self, name: &str) -> Option<&'static str>;

    /// The builtin that runs in place of a function of the device's libraries.
    fn library_replacement(&self, name: &str) -> Option<Builtin>;

    /// What a call of [`Builtin::ReverseOffload`] with these arguments asks of the host.
    fn host_call(&self, arguments: [u64; 6]) -> Option<HostCall>;

    /// How a library function accesses whole words where its operand is smaller, if it does.
    fn word_routine(&self, name: &str) -> Option<WordRoutine>;

    /// Whether the compiler makes an atomic operation on 1 or 2 bytes into one on their 32-bit word,
    /// in the user's own function. That word may reach beyond the end of a block.
    fn widens_atomics_inline(&self) -> bool;

    // Relating accesses to the source, for reports and the checker.

    /// The line of the construct from which `kernel` was made, if the image has lines.
    fn kernel_place(&self, image: &Image, kernel: FunctionId) -> Option<SourcePlace>;

    /// The function whose parameters are the argument block of `kernel`, or its words.
    fn kernel_body(&self, image: &Image, kernel: FunctionId) -> FunctionId;

    /// Whether a library function performs an atomic operation for its caller.
    fn is_atomic_routine(&self, name: &str) -> bool;

    /// Whether a function is the body of a construct, and so is called only by the runtime.
    fn is_outlined(&self, name: &str) -> bool;

    /// Whether a function belongs to the device runtime, which starts teams and shares out work.
    fn is_runtime(&self, name: &str) -> bool;

    /// Whether a library function calls its first argument with its second.
    fn runs_outlined(&self, name: &str) -> bool;

    /// Whether a call of a function gives its caller the next piece of work that a team shares out
    /// as it goes. The caller's turn then ends, or else the first thread would take all the work.
    fn hands_out_work(&self, _name: &str) -> bool {
        false
    }

    /// How a library function synchronises threads, beyond the barriers that it executes. A runtime
    /// that is inlined into the user's code has no such functions.
    fn sync_routine(&self, _name: &str) -> Option<SyncRoutine> {
        None
    }

    /// Whether a variable of the user's PTX object is the compiler's or its runtime's own.
    fn is_runtime_variable(&self, variable: &Variable) -> bool {
        variable.name.starts_with("__")
    }

    /// What a register or variable points to, if the compiler reserves its name.
    fn reserved_pointer(&self, name: &str) -> Option<ReservedPointer>;
}

impl dyn KernelAbi {
    /// The bytes from one lane's copy of a variable to the next, if each lane has a copy.
    pub(super) fn lane_spacing(&self, variable: &str) -> Option<u64> {
        let arrays = self.per_lane_arrays();
        let array = arrays.iter().find(|array| array.name == variable)?;
        Some((array.element_size * WARPS) as u64)
    }
}

/// The builtin for a function that NVIDIA's driver supplies to any compiler's code.
pub(super) fn system_call(name: &str) -> Option<Builtin> {
    match name {
        "vprintf" => Some(Builtin::Printf),
        "malloc" => Some(Builtin::Malloc),
        "free" => Some(Builtin::Free),
        _ => None,
    }
}

/// A shared array with an element for each warp of a team.
///
/// On a GPU the lanes of a warp share their element. Here they run one after another and can be at
/// different depths of calls, so each lane has a copy of the whole array.
#[derive(Clone, Copy)]
pub(super) struct PerLaneArray {
    pub(super) name: &'static str,
    pub(super) element_size: usize,
}

/// How the threads of a team map onto lanes and warps.
#[derive(Clone, Copy)]
pub(super) struct TeamLayout {
    /// The mode in which the kernel starts: [`LaneMode::Uniform`] or [`LaneMode::Independent`].
    pub(super) mode: LaneMode,
    /// `%ntid.x`.
    pub(super) width: u32,
    /// `%ntid.y`.
    pub(super) height: u32,
    /// How far into a lane's local memory the kernel's local variables start.
    pub(super) locals_offset: u64,
    /// Whether the first warp that a barrier releases lets the others run before it.
    pub(super) first_warp_lags: bool,
}

impl TeamLayout {
    /// Whether the lanes of each warp lie in one row, as they do in all that GCC and Clang launch.
    pub(super) fn has_warps_in_rows(self) -> bool {
        self.height == 1 || (self.width as usize).is_multiple_of(LANES)
    }

    /// The number of lanes in a team.
    pub(super) fn lanes(&self) -> usize {
        self.width as usize * self.height as usize
    }

    /// The number of warps in a team.
    pub(super) fn warps(&self) -> usize {
        self.lanes().div_ceil(LANES)
    }

    /// Whether a whole warp is one thread, as opposed to each lane.
    pub(super) fn thread_is_warp(&self) -> bool {
        self.mode == LaneMode::Uniform
    }
}

/// What the arguments of a kernel can depend on.
pub(super) struct TeamStart<'a> {
    /// The name of the kernel.
    pub(super) kernel: &'a str,
    pub(super) layout: TeamLayout,
    /// The number of the team.
    pub(super) team: u32,
    /// The block of arguments that the host passed.
    pub(super) argument_block: DeviceAddr,
    /// The words of that block, if the ABI [unpacks](KernelAbi::unpacks_argument_block) it.
    pub(super) argument_words: &'a [u64],
    /// Where the warps' stacks start. All teams use the same stacks.
    pub(super) stacks: DeviceAddr,
}

/// A library function that accesses the whole aligned word around the bytes that it was given.
///
/// On a card the rest of that word is always there, even at the end of a block. So such a function
/// may access any word whose first byte is allocated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WordRoutine {
    /// Loads a string by words until one holds its end. Its stores are exact.
    String,
    /// Updates the operand of so many bits that its first argument points to.
    Atomic { bits: u8 },
}

/// A function of the runtime library that orders the accesses of threads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SyncRoutine {
    /// Waits for the other threads at the barrier that its first argument points to.
    Barrier,
    /// Takes this lock, or with `None` the one that its first argument points to.
    Lock(Option<Lock>),
    /// Takes the lock that its first argument points to, unless it returns 0.
    TryLock,
    Unlock(Option<Lock>),
    /// Runs tasks, or waits for work of other threads.
    Handover,
}

/// A request for the host to run a region.
pub(super) struct HostCall {
    /// The region's address on the device.
    pub(super) function: u64,
    /// The number of mapped items, and where their addresses, sizes and kinds lie.
    pub(super) items: [u64; 4],
}

/// What a register or variable with a reserved name points to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReservedPointer {
    /// A register with the address of the function's local variables.
    Frame,
    /// A register with the top of the function's stack, which lies below its local variables.
    Stack,
    /// A shared array through which one warp copies its registers to the same registers of others.
    BroadcastBuffer,
}

/// A lock of the device's runtime library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lock {
    /// The lock under which a compiler does what it has no atomic instruction for.
    Atomic,
    /// The lock of all `critical` constructs that have no name.
    Critical,
    /// A user's lock or that of a named `critical` construct, by its address.
    At(u64),
}
