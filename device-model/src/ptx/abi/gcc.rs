//! The kernel ABI of GCC's nvptx back end, in versions 12 to 16.
//!
//! An OpenMP thread is a whole warp. Outside `simd` regions its 32 lanes repeat each other
//! (`-muniform-simt`), and its stack is a "soft stack" in global memory (`-msoft-stack`). In
//! OpenACC a worker is a row of the team, and the lanes of that row are its vector.
//!
//! GCC's code expects the lanes of a warp to run in lockstep. Running them so throughout would be
//! slow, so this module tells from the names of registers where lanes differ.

use micsim_ptx::{Body, FunctionId, Image, Instruction, Operand, SourceLine, Symbol, Variable};
use micsim_sim_core::{DeviceFault, Geometry, Model, SourcePlace};

use super::Lock;
use super::{
    HostCall, KernelAbi, PerLaneArray, ReservedPointer, SyncRoutine, TeamLayout, TeamStart,
    WordRoutine,
};
use crate::memory::{STACK_SPACING, WARPS};
use crate::ptx::code::{Builtin, LaneMode};
use crate::ptx::sites;
use crate::ptx::warp::{BARRIERS, LANES};

/// For each warp, the pointer to its soft stack.
const STACK_POINTERS: PerLaneArray = PerLaneArray {
    name: "__nvptx_stacks",
    element_size: 8,
};

/// For each warp, -1 inside a `simd` region and 0 outside.
const INSIDE_SIMD: PerLaneArray = PerLaneArray {
    name: "__nvptx_uni",
    element_size: 4,
};

/// The kernels that run an OpenMP image's constructors and destructors, on one thread. Their only
/// argument is the top of that thread's soft stack.
const STACK_TAKING_ENTRIES: [&str; 2] = [
    "__do_global_ctors__entry__mgomp",
    "__do_global_dtors__entry__mgomp",
];

/// The device number with which device code asks for the host.
const HOST_DEVICE: i32 = -2;

/// In a `simd` region the stack is a local array of only 128 bytes, which calls overrun downwards.
/// So an OpenMP kernel's local variables start this far into a lane's local memory.
const ROOM_BELOW_LOCALS: u64 = 64 << 10;

pub(super) struct Gcc;

impl KernelAbi for Gcc {
    fn per_lane_arrays(&self) -> &'static [PerLaneArray] {
        &[STACK_POINTERS, INSIDE_SIMD]
    }

    /// Only the host's libgomp decides by this count of threads how long to spin.
    fn is_never_read(&self, variable: &str) -> bool {
        variable == "gomp_managed_threads"
    }

    fn clock_tick_variable(&self) -> Option<&'static str> {
        Some("__nvptx_clocktick")
    }

    /// As much as GCC 14's plugin adds to each team for `omp_low_lat_mem_alloc`.
    fn dynamic_shared_bytes(&self) -> u64 {
        8 << 10
    }

    fn supplied_library(&self) -> Option<&'static str> {
        None
    }

    fn unpacks_argument_block(&self) -> bool {
        false
    }

    /// The name also matches `GOMP_taskloop`.
    fn creates_tasks(&self, image: &Image, object: usize) -> bool {
        image.mentions(object, "GOMP_task")
    }

    fn team_layout(&self, geometry: Geometry, has_tasks: bool) -> Result<TeamLayout, DeviceFault> {
        let threads = geometry.threads;
        let layout = if geometry.model == Model::OpenMp {
            TeamLayout {
                mode: LaneMode::Uniform,
                width: LANES as u32,
                height: threads,
                locals_offset: ROOM_BELOW_LOCALS,
                // libgomp 12 hangs if the first thread wakes more threads for its tasks than have
                // reached the closing barrier. On a GPU the idle threads get there long before.
                first_warp_lags: has_tasks,
            }
        } else {
            TeamLayout {
                mode: LaneMode::Independent,
                width: geometry.lanes,
                height: threads,
                locals_offset: 0,
                // The first warp broadcasts to the others through shared memory. Before a call of
                // a routine, GCC has no barrier that keeps the next broadcast from overwriting one
                // that the others are still reading.
                first_warp_lags: true,
            }
        };
        // A worker that spans several warps needs a barrier of its own, besides the team's.
        if layout.width as usize > LANES && threads as usize >= BARRIERS {
            return Err(DeviceFault::Unsupported(format!(
                "{threads} workers with a vector length above {LANES}: \
                 there are barriers for only {}",
                BARRIERS - 1
            )));
        }
        if !(1..=WARPS).contains(&layout.warps()) {
            return Err(DeviceFault::Unsupported(format!(
                "a team of {threads} threads of {} lanes: it can have 1 to {} lanes in all",
                layout.width,
                WARPS * LANES
            )));
        }
        Ok(layout)
    }

    /// An OpenMP kernel also takes the start of all teams' soft stacks, and the size of one stack.
    fn kernel_arguments(&self, start: &TeamStart, arguments: &mut Vec<u64>) {
        if STACK_TAKING_ENTRIES.contains(&start.kernel) {
            return arguments.push(start.stacks.word() + STACK_SPACING as u64);
        }
        arguments.push(start.argument_block.word());
        if start.layout.thread_is_warp() {
            // The kernel steps over the stacks of earlier teams, but all teams use the same ones.
            let stacks_of_a_team = (start.layout.warps() * STACK_SPACING) as u64;
            let skipped = u64::from(start.team).wrapping_mul(stacks_of_a_team);
            arguments.push(start.stacks.word().wrapping_sub(skipped));
            arguments.push(STACK_SPACING as u64);
        }
    }

    /// A region starts by reading `%laneid`. Prologues read it too, into a register `%ustmp`, but
    /// only to pick the one lane that performs an atomic operation for all.
    fn opens_simd(&self, body: &Body, instruction: &Instruction) -> bool {
        match &instruction.operands[..] {
            [to, Operand::Name("%laneid", _), ..] => !register_name(body, to).starts_with("%ustmp"),
            _ => false,
        }
    }

    fn closes_simd(&self, instruction: &Instruction) -> bool {
        instruction.opcode == "bar.warp.sync" && instruction.guard.is_none()
    }

    fn simd_flag_array(&self) -> Option<&'static str> {
        Some(INSIDE_SIMD.name)
    }

    /// OpenACC code sets a predicate with `setp.ne.u32 %p,%x,0`, on which all lanes but the first
    /// skip serial code. GCC puts no synchronisation after a vector loop, since a real warp cannot
    /// help waiting for all its lanes.
    fn reconvergence_predicate(&self, body: &Body) -> Option<u32> {
        for instruction in &body.instructions {
            if instruction.opcode == "setp.ne.u32"
                && let [Operand::Register(predicate), lane, Operand::Integer(0)] =
                    &instruction.operands[..]
                && register_name(body, lane) == "%x"
            {
                return Some(*predicate);
            }
        }
        None
    }

    fn has_member_masks(&self) -> bool {
        false
    }

    /// GCC links newlib's own maths library into the image.
    fn maths_function<'a>(&self, _: &'a str) -> Option<&'a str> {
        None
    }

    fn mend_for_undefined(&self, _: &str) -> Option<&'static str> {
        None
    }

    fn library_replacement(&self, name: &str) -> Option<Builtin> {
        match name {
            // newlib's `exit` would end one thread and strand the others at a barrier.
            "exit" | "_exit" => Some(Builtin::Exit),
            // libgomp's version would spin until a host that polls the device's memory answers.
            "GOMP_target_ext" => Some(Builtin::ReverseOffload),
            _ => None,
        }
    }

    /// The arguments are the first six of `GOMP_target_ext`.
    fn host_call(&self, [device, function, items @ ..]: [u64; 6]) -> Option<HostCall> {
        (device as i32 == HOST_DEVICE && function != 0).then_some(HostCall { function, items })
    }

    fn widens_atomics_inline(&self) -> bool {
        false
    }

    /// These are newlib's string functions, and libatomic's and libgcc's operations on 1 or 2 bytes.
    fn word_routine(&self, name: &str) -> Option<WordRoutine> {
        const STRING_ROUTINES: [&str; 13] = [
            "memchr",
            "memrchr",
            "rawmemchr",
            "stpcpy",
            "stpncpy",
            "strcat",
            "strchr",
            "strcmp",
            "strcpy",
            "strlen",
            "strncat",
            "strncmp",
            "strncpy",
        ];
        match name.rsplit_once('_') {
            _ if STRING_ROUTINES.contains(&name) => Some(WordRoutine::String),
            Some(("__atomic_load" | "__atomic_store", _)) => None,
            Some((_, "1")) if self.is_atomic_routine(name) => Some(WordRoutine::Atomic { bits: 8 }),
            Some((_, "2")) if self.is_atomic_routine(name) => {
                Some(WordRoutine::Atomic { bits: 16 })
            }
            _ => None,
        }
    }

    /// An OpenMP kernel is a wrapper around outlined functions, and the first of them that has
    /// lines has those of the construct's head.
    fn kernel_place(&self, image: &Image, kernel: FunctionId) -> Option<SourcePlace> {
        const MAX_WRAPPERS: usize = 4;
        let object = image.functions()[kernel].object;
        let mut function = kernel;
        for _ in 0..MAX_WRAPPERS {
            let body = image.body(function).ok()?;
            if let Some(location) = directive_location(&body) {
                return sites::place(image, object, location);
            }
            function = first_outlined_function(image, object, &body)?;
        }
        None
    }

    /// An OpenMP kernel only prepares its soft stack, and passes its arguments on to `NAME$impl`.
    fn kernel_body(&self, image: &Image, kernel: FunctionId) -> FunctionId {
        let function = &image.functions()[kernel];
        match image.resolve(function.object, &format!("{}$impl", function.name)) {
            Some(Symbol::Function(body)) => body,
            _ => kernel,
        }
    }

    /// GCC calls these routines for the sizes that PTX has no atomic instruction for.
    fn is_atomic_routine(&self, name: &str) -> bool {
        name.starts_with("__sync_") || name.starts_with("__atomic_")
    }

    fn is_outlined(&self, name: &str) -> bool {
        name.contains("_omp_fn")
    }

    fn is_runtime(&self, name: &str) -> bool {
        ["gomp_", "GOMP_", "omp_"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
    }

    fn runs_outlined(&self, name: &str) -> bool {
        name == "GOMP_teams_reg" || name.starts_with("GOMP_parallel")
    }

    /// GCC computes a static schedule inline, so a loop that calls the library for its iterations
    /// nearly always has a dynamic one.
    fn hands_out_work(&self, name: &str) -> bool {
        let is_sharing = name.starts_with("GOMP_loop_") || name.starts_with("GOMP_sections");
        is_sharing && (name.ends_with("_start") || name.ends_with("_next"))
    }

    /// libgomp 12 builds its barrier from atomic operations, and a thread may pass it without
    /// executing a barrier instruction. Threads that leave a cancelled barrier have not all met.
    fn sync_routine(&self, name: &str) -> Option<SyncRoutine> {
        const HANDOVERS: [&str; 9] = [
            "GOMP_task",
            "GOMP_ordered_start",
            "GOMP_doacross_wait",
            "GOMP_doacross_ull_wait",
            "GOMP_workshare_task_reduction_unregister",
            "gomp_barrier_handle_tasks",
            "gomp_ordered_sync",
            "gomp_task_maybe_wait_for_dependencies",
            "gomp_team_barrier_wait_cancel",
        ];
        Some(match name {
            "GOMP_atomic_start" => SyncRoutine::Lock(Some(Lock::Atomic)),
            "GOMP_atomic_end" => SyncRoutine::Unlock(Some(Lock::Atomic)),
            "GOMP_critical_start" => SyncRoutine::Lock(Some(Lock::Critical)),
            "GOMP_critical_end" => SyncRoutine::Unlock(Some(Lock::Critical)),
            "GOMP_critical_name_start" | "omp_set_lock" | "omp_set_nest_lock" => {
                SyncRoutine::Lock(None)
            }
            "GOMP_critical_name_end" | "omp_unset_lock" | "omp_unset_nest_lock" => {
                SyncRoutine::Unlock(None)
            }
            "omp_test_lock" | "omp_test_nest_lock" => SyncRoutine::TryLock,
            _ if HANDOVERS.iter().any(|prefix| name.starts_with(prefix)) => SyncRoutine::Handover,
            _ if name.starts_with("gomp_team_barrier_wait") => SyncRoutine::Barrier,
            _ => return None,
        })
    }

    /// OpenACC's gang-private variables share one array. Fortran's module variables have `_MOD_`.
    fn is_runtime_variable(&self, Variable { name, .. }: &Variable) -> bool {
        name.starts_with("__") && name != "__gang_private_shared" && !name.contains("_MOD_")
    }

    fn reserved_pointer(&self, name: &str) -> Option<ReservedPointer> {
        match name {
            "%frame" => Some(ReservedPointer::Frame),
            "%stack" => Some(ReservedPointer::Stack),
            "__oacc_bcast" => Some(ReservedPointer::BroadcastBuffer),
            _ => None,
        }
    }
}

/// The name of the register that `operand` is, or "" if it is no register.
fn register_name<'a>(body: &Body<'a>, operand: &Operand) -> &'a str {
    match *operand {
        Operand::Register(register) => body.registers[register as usize].name,
        _ => "",
    }
}

/// The line of the directive in an outlined function. The function's first line is often that of
/// the loop, so this is the earliest line of the function that lies at most a little before it.
fn directive_location(body: &Body) -> Option<SourceLine> {
    const MAX_LINES_BEFORE_LOOP: u32 = 3;
    let instructions = body.instructions.iter();
    let locations = instructions.filter_map(|instruction| instruction.location);
    let first = locations.clone().find(|location| location.line > 0)?;
    let earliest = SourceLine {
        line: first.line.saturating_sub(MAX_LINES_BEFORE_LOOP).max(1),
        ..first
    };
    locations.filter(|&location| location >= earliest).min()
}

/// The first outlined function that `body` names.
fn first_outlined_function(image: &Image, object: usize, body: &Body) -> Option<FunctionId> {
    for instruction in &body.instructions {
        for operand in &instruction.operands {
            if let Operand::Name(name, _) = *operand
                && Gcc.is_outlined(name)
                && let Some(Symbol::Function(outlined)) = image.resolve(object, name)
            {
                return Some(outlined);
            }
        }
    }
    None
}
