//! What the shim needs from the C library, and how the shim finds libgomp's functions.
//!
//! The shim is compiled without dependencies, so it declares these functions and constants itself,
//! with their values on x86-64 Linux. It is not linked with libgomp, because it is also loaded into
//! processes that have none, and looks up libgomp's functions by name when it needs them.

use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};

use super::exit_with_error;
use crate::message::MemoryRange;

pub(super) const PAGE_BYTES: usize = 4096;

const MPI_LIBRARIES: [&CStr; 3] = [c"libmpi.so.40", c"libmpich.so.12", c"libmpi.so.12"];
const RTLD_NEXT: *mut c_void = ptr::without_provenance_mut(usize::MAX);
const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;
const SYS_POLL: c_long = 7;
const SYS_PREAD: c_long = 17;
const SYS_PWRITE: c_long = 18;
const SYS_GETTID: c_long = 186;

unsafe extern "C" {
    pub(super) safe static stdout: *mut c_void;
    pub(super) safe fn _exit(status: c_int) -> !;
    pub(super) safe fn malloc(bytes: usize) -> *mut c_void;
    pub(super) safe fn pthread_atfork(
        prepare: Option<extern "C" fn()>,
        parent: Option<extern "C" fn()>,
        child: Option<extern "C" fn()>,
    ) -> c_int;
    pub(super) fn malloc_usable_size(block: *mut c_void) -> usize;
    pub(super) fn free(block: *mut c_void);
    pub(super) fn fwrite(data: *const u8, size: usize, count: usize, stream: *mut c_void) -> usize;
    pub(super) fn fflush(stream: *mut c_void) -> c_int;
    pub(super) fn mprotect(address: usize, bytes: usize, protection: c_int) -> c_int;
    safe fn __errno_location() -> *mut c_int;
    fn backtrace(addresses: *mut u64, room: c_int) -> c_int;
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dladdr(address: usize, info: *mut [*const c_char; 4]) -> c_int;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn syscall(number: c_long, ...) -> c_long;
}

/// Any function whose arguments and result are integers or pointers: on x86-64 all are called
/// alike.
pub(super) type Function = unsafe extern "C" fn(u64, ...) -> u64;

pub(super) fn thread_id() -> u64 {
    // SAFETY: `gettid` takes no arguments and cannot fail.
    unsafe { syscall(SYS_GETTID) as u64 }
}

/// Calls `work`, and then gives `errno` the value that the program last saw.
pub(super) fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let errno = __errno_location();
    // SAFETY: the C library gives each thread an `errno` that lives as long as the thread.
    let before = unsafe { errno.read() };
    let result = work();
    // SAFETY: as above.
    unsafe { errno.write(before) };
    result
}

/// Copies as much of a range as can be read into a file, and returns the number of bytes. The C
/// library's `pwrite` would not do: AddressSanitizer replaces that function, and reports a range
/// that reaches past the end of its object.
pub(super) fn copy_to_file(file: &File, range: MemoryRange, offset: u64) -> u64 {
    let descriptor = c_long::from(file.as_raw_fd());
    // SAFETY: the kernel only reads the range, and checks it.
    let copied = unsafe { syscall(SYS_PWRITE, descriptor, range.address, range.bytes, offset) };
    copied.max(0) as u64
}

/// Fills as much of a range as can be written from its place in the window, and says how much that is.
///
/// # Safety
/// Overwriting the range must break no invariant of the code that owns that memory.
pub(super) unsafe fn copy_from_file(file: &File, range: MemoryRange) -> u64 {
    let descriptor = c_long::from(file.as_raw_fd());
    // SAFETY: the kernel checks the range, and the caller vouches for its contents.
    let copied = unsafe {
        syscall(
            SYS_PREAD,
            descriptor,
            range.address,
            range.bytes,
            range.window_offset(),
        )
    };
    copied.max(0) as u64
}

/// The loader's handle of libgomp, if this process has it.
pub(super) fn libgomp() -> Option<NonNull<c_void>> {
    loaded(c"libgomp.so.1")
}

fn loaded(library: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the name ends in NUL, and RTLD_NOLOAD runs no constructor.
    NonNull::new(unsafe { dlopen(library.as_ptr(), RTLD_LAZY | RTLD_NOLOAD) })
}

/// Loads a library, and returns the loader's handle of it.
pub(super) fn open_library(path: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the path ends in NUL, and names a library that has no constructor.
    NonNull::new(unsafe { dlopen(path.as_ptr(), RTLD_LAZY) })
}

/// The handle of a further library that [`find`] searches with its dependencies, or null.
static FURTHER_LIBRARY: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());

/// Has [`find`] also search the library in which `address` lies.
pub(super) fn also_search_library_at(address: u64) {
    let mut info = [ptr::null(); 4];
    // SAFETY: `info` has the size of a `Dl_info`, whose first member is then the library's path.
    // RTLD_NOLOAD runs no constructor.
    unsafe {
        if dladdr(address as usize, &mut info) != 0 {
            FURTHER_LIBRARY.store(dlopen(info[0], RTLD_LAZY | RTLD_NOLOAD), Ordering::Relaxed);
        }
    }
}

/// The definition of `name` that the program would have used without the shim. libgomp is also
/// searched directly, because the loader's global search order leaves out a libgomp that came with
/// a library opened at run time, such as a Python extension. So are the MPI libraries.
pub(super) fn find(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the handle is a pseudo-handle or comes from `dlopen`, and the name ends in NUL.
    let look_in = |library| NonNull::new(unsafe { dlsym(library, name.as_ptr()) });
    let in_mpi = || {
        MPI_LIBRARIES
            .into_iter()
            .find_map(|mpi| look_in(loaded(mpi)?.as_ptr()))
    };
    let further = || NonNull::new(FURTHER_LIBRARY.load(Ordering::Relaxed));
    look_in(RTLD_NEXT)
        .or_else(|| look_in(further()?.as_ptr()))
        .or_else(|| look_in(libgomp()?.as_ptr()))
        .or_else(in_mpi)
}

/// Like [`find`], but the definition that the program itself uses: that may be the shim's, or the
/// program's own copy of a library's variable.
pub(super) fn find_as_the_program(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the null handle is `RTLD_DEFAULT`, and the name ends in NUL.
    NonNull::new(unsafe { dlsym(ptr::null_mut(), name.as_ptr()) }).or_else(|| find(name))
}

/// The return addresses on this thread's stack, innermost first, and then zeros.
pub(super) fn return_addresses() -> [u64; 32] {
    let mut frames = [0; 32];
    // SAFETY: the array has the room that is stated.
    unsafe { backtrace(frames.as_mut_ptr(), frames.len() as c_int) };
    frames
}

/// Whether `file` has input, or has hung up, within `milliseconds`.
pub(super) fn has_input(file: &impl AsRawFd, milliseconds: c_int) -> bool {
    /// The descriptor, then `POLLIN` and room for the events that have come.
    #[repr(C)]
    struct PollFd(c_int, [i16; 2]);
    // SAFETY: the pointer leads to one `struct pollfd`.
    unsafe {
        syscall(
            SYS_POLL,
            &mut PollFd(file.as_raw_fd(), [1, 0]),
            1_usize,
            milliseconds,
        ) > 0
    }
}

/// The function at an address.
pub(super) fn function(address: NonNull<c_void>) -> Function {
    // SAFETY: any non-null address is a valid function pointer; calling it is the unsafe part.
    unsafe { std::mem::transmute(address) }
}

/// Like [`find`], for a function that the shim cannot do without.
pub(super) fn require(name: &CStr) -> NonNull<c_void> {
    find(name).unwrap_or_else(|| {
        exit_with_error(format_args!(
            "no library defines {}",
            name.to_string_lossy()
        ))
    })
}
