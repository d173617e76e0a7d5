//! The messages between the shim and the server.
//!
//! On a new connection the server first sends [`ShimCommand::Window`]. From then on the shim sends
//! a [`Request`], and the server sends [`ShimCommand`]s until one of them ends the request. The
//! shim answers each other command with one word. For example, a small download is:
//!
//! ```text
//! shim:   Request for GOMP_OFFLOAD_dev2host
//! server: Write(64 bytes at the destination)    after putting the bytes into the window
//! shim:   64
//! server: Return(1)
//! ```
//!
//! Every message has a fixed size and, apart from a request's symbol, consists of little-endian
//! 64-bit words. It travels on the connection's socket, or through a [`Mailbox`](crate::Mailbox) if
//! its receiver is spinning. All other bytes pass through the *window*, a shared-memory file that
//! belongs to the connection.

use std::array;

/// The most bytes that pass through the window at once.
pub const WINDOW_BYTES: u64 = 1 << 20;

/// A longer range passes through the window in pieces of at most this size, so that both sides can copy at once.
pub const PIECE_BYTES: u64 = WINDOW_BYTES / 8;

/// The symbols of the requests that the shim makes itself, and that forward no call.
pub mod own_symbol {
    /// Returns the simulated time in nanoseconds.
    pub const CLOCK: &str = "clock";
    /// Takes an OpenACC kernel, its construct's dimensions and the address of four words. Stores
    /// there the address of the kernel's name, and the gangs, workers and vector length that the
    /// kernel will run with.
    pub const DESCRIBE_LAUNCH: &str = "describe_launch";
    /// Waits until a `nowait` region has ended, and returns libgomp's task for it.
    pub const NEXT_COMPLETION: &str = "next_completion";
    /// Reports that the thread has crashed. The arguments are the address that the thread touched,
    /// whether it was writing, the signal, and the return addresses on its stack.
    pub const CRASH: &str = "crash";
    /// The process has entered another namespace.
    pub const ENTERED_NAMESPACE: &str = "entered_namespace";
    /// Resumes the launch that a [`ReverseOffload`](super::ShimCommand::ReverseOffload) paused.
    pub const RESUME: &str = "resume";
    /// Takes the address of a buffer, and whether the process runs under Valgrind. Stores a
    /// [`StartOrder`](crate::StartOrder) in the buffer, and returns its size.
    pub const PROCESS_STARTS: &str = "process_starts";
    /// Only brings its log of the host's computing, and returns when that computing is over.
    pub const HOST_WORK: &str = "host_work";
    /// No thread of a process that takes turns will run before the next reply. Has no reply itself.
    pub const IDLE: &str = "idle";
}

/// Bytes in the program's address space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryRange {
    /// The first byte's address.
    pub address: u64,
    /// The number of bytes.
    pub bytes: u64,
}

impl MemoryRange {
    /// Where the range lies in the window when it is read or written. So the shim can copy one piece of
    /// a long range while the server copies the piece before it.
    pub fn window_offset(self) -> u64 {
        self.address % WINDOW_BYTES
    }
}

/// Whether the server is to carry out a call, or is only told of one that libgomp carries out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CallPhase {
    /// The server is to carry out the call.
    #[default]
    Serve,
    /// libgomp is about to carry out the call.
    Begin,
    /// libgomp has carried out the call. The request's first argument is the call's result.
    End,
    /// The call is MPI's, and the request's arguments are an [`MpiCall`](crate::mpi::MpiCall).
    Mpi,
}

/// Whether the Valgrind tool watches the process's own accesses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WatchState {
    /// It does not.
    #[default]
    Unwatched,
    /// It does, and its log is empty.
    Quiet,
    /// It does, and its log has records for the server to take.
    HasRecords,
}

impl WatchState {
    /// The state that has this number, as the tool gives it.
    pub(crate) fn of(number: u64) -> Self {
        match number {
            1 => Self::Quiet,
            2 => Self::HasRecords,
            _ => Self::Unwatched,
        }
    }
}

/// A call that the program or libgomp made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request<'a> {
    /// The function's name, of at most 48 bytes.
    pub symbol: &'a str,
    /// What the server is to do about the call.
    pub phase: CallPhase,
    /// The operating system's id of the calling thread.
    pub thread: u64,
    /// The queue whose callback made the call, or 0.
    pub callback_queue: u64,
    /// The call's return address.
    pub caller: u64,
    /// The address of the 14 words that lie below the caller's stack. They hold the six argument
    /// registers, then `rbx`, `rbp` and `r12` to `r15`, then padding and the return address.
    pub frame: u64,
    /// The size of the [log](crate::HostLogEntry) of what the host has computed before the call.
    pub host_log_bytes: u64,
    /// Whether the process's threads take turns, so that [`own_symbol::IDLE`] will follow.
    pub takes_turns: bool,
    /// Whether the process's own accesses are watched.
    pub watch: WatchState,
    /// Ranges of memory that the server will want to read. The shim has already put them into the
    /// window, end to end, which saves a round trip.
    pub attached: [MemoryRange; 3],
    /// The argument registers, then the arguments on the stack. Arguments that the function does
    /// not have are garbage, and so are the bits that an argument's C type leaves out.
    pub arguments: [u64; 17],
}

const SYMBOL_BYTES: usize = 48;
/// Eight single fields, the attached ranges, and the arguments.
const REQUEST_WORDS: usize = 8 + 2 * 3 + 17;

impl<'a> Request<'a> {
    /// The size of an encoded request.
    pub const BYTES: usize = SYMBOL_BYTES + 8 * REQUEST_WORDS;

    /// The request's bytes.
    pub fn encode(&self) -> [u8; Request::BYTES] {
        let mut bytes = [0; Request::BYTES];
        bytes[..SYMBOL_BYTES][..self.symbol.len()].copy_from_slice(self.symbol.as_bytes());
        let head = [
            self.phase as u64,
            self.thread,
            self.callback_queue,
            self.caller,
            self.frame,
            self.host_log_bytes,
            self.takes_turns.into(),
            self.watch as u64,
        ];
        let attached = self
            .attached
            .iter()
            .flat_map(|range| [range.address, range.bytes]);
        put_words(
            &mut bytes[SYMBOL_BYTES..],
            head.into_iter().chain(attached).chain(self.arguments),
        );
        bytes
    }

    /// The request in these bytes, unless they are malformed.
    pub fn decode(bytes: &'a [u8; Request::BYTES]) -> Option<Self> {
        let (symbol, words) = bytes.split_at(SYMBOL_BYTES);
        let [
            phase,
            thread,
            callback_queue,
            caller,
            frame,
            host_log_bytes,
            takes_turns,
            watch,
            rest @ ..,
        ] = get_words::<REQUEST_WORDS>(words);
        let attached: [MemoryRange; 3] = array::from_fn(|index| MemoryRange {
            address: rest[2 * index],
            bytes: rest[2 * index + 1],
        });
        let mut room_in_window = WINDOW_BYTES;
        for range in attached {
            room_in_window = room_in_window.checked_sub(range.bytes)?;
        }
        let phases = [
            CallPhase::Serve,
            CallPhase::Begin,
            CallPhase::End,
            CallPhase::Mpi,
        ];
        Some(Self {
            symbol: str::from_utf8(symbol).ok()?.trim_end_matches('\0'),
            phase: phases.into_iter().find(|known| *known as u64 == phase)?,
            thread,
            callback_queue,
            caller,
            frame,
            host_log_bytes,
            takes_turns: takes_turns != 0,
            watch: WatchState::of(watch),
            attached,
            arguments: *rest.last_chunk()?,
        })
    }
}

/// What the server commands the shim to do. Where a command has a *text*, its operand is the
/// length of that text, which lies at the start of the window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShimCommand {
    /// The window is the server's file with this descriptor. Has no answer.
    Window(u64),
    /// Ends the request with this result.
    Return(u64),
    /// Ends the request: libgomp prints the text and ends the program.
    Fatal(u64),
    /// Ends the request: libgomp runs a region on the host for the device. The operands are the
    /// function, the count of items, their addresses, sizes and kinds, and the device. The region's
    /// requests use the same connection, and the shim then sends [`own_symbol::RESUME`].
    ReverseOffload([u64; 6]),
    /// Copies memory to its [place](MemoryRange::window_offset) in the window. The answer is how many bytes could be read.
    /// The flag says that the server knows all of them to be accessible.
    Read(MemoryRange, bool),
    /// Copies such a place to memory, with such a flag. The answer is how many bytes could be written.
    Write(MemoryRange, bool),
    /// Stores a kernel's changes to whole pages. For each page the window holds its old bytes and
    /// then its new ones, and only those that differ are stored. The pages must be writable.
    WriteChanges(MemoryRange),
    /// From now on, reports the program's calls of its offload runtime.
    ObserveCalls,
    /// Passes a command and its two operands to the Valgrind tool's watching. The answer is the
    /// length of the tool's records, which are in the window.
    Watch([u64; 3]),
    /// Calls one of Clang's user-defined mappers, given its address and an item's base, start, size,
    /// type and name. The answer is the address of a count and then five such words for each part.
    RunMapper([u64; 6]),
    /// Allocates this many bytes with `malloc`. The answer is their address.
    Allocate(u64),
    /// Writes the text to the program's standard output.
    Print(u64),
    /// Has libgomp print the text as an error.
    PrintError(u64),
    /// Answers with the address of the symbol that the text names, or 0 if no library defines it.
    AddressOf(u64),
    /// Answers with the user's default for this OpenACC launch dimension, or 0.
    DefaultDimension(u64),
    /// Has libgomp print the text if `GOMP_DEBUG` is set.
    Debug(u64),
    /// Answers with the return address at this depth of the thread's stack, or 0.
    Frame(u64),
}

impl ShimCommand {
    /// The size of an encoded command.
    pub const BYTES: usize = 8 * 7;

    /// The command's bytes.
    pub fn encode(self) -> [u8; Self::BYTES] {
        let (tag, operands): (u64, &[u64]) = match self {
            Self::Window(descriptor) => (0, &[descriptor]),
            Self::Return(result) => (1, &[result]),
            Self::Fatal(text) => (2, &[text]),
            Self::ReverseOffload(ref arguments) => (3, arguments),
            Self::Read(range, flag) => (4, &[range.address, range.bytes, flag.into()]),
            Self::Write(range, flag) => (5, &[range.address, range.bytes, flag.into()]),
            Self::Allocate(bytes) => (6, &[bytes]),
            Self::Print(text) => (7, &[text]),
            Self::PrintError(text) => (8, &[text]),
            Self::AddressOf(text) => (9, &[text]),
            Self::DefaultDimension(axis) => (10, &[axis]),
            Self::Debug(text) => (11, &[text]),
            Self::WriteChanges(range) => (12, &[range.address, range.bytes]),
            Self::ObserveCalls => (13, &[]),
            Self::Frame(depth) => (14, &[depth]),
            Self::Watch(ref operands) => (15, operands),
            Self::RunMapper(ref operands) => (16, operands),
        };
        let mut bytes = [0; Self::BYTES];
        put_words(
            &mut bytes,
            [tag].into_iter().chain(operands.iter().copied()),
        );
        bytes
    }

    /// The command in these bytes, unless they are malformed.
    pub fn decode(bytes: &[u8; Self::BYTES]) -> Option<Self> {
        let [tag, operands @ ..] = get_words::<7>(bytes);
        let [first, second, third, ..] = operands;
        let range = MemoryRange {
            address: first,
            bytes: second,
        };
        Some(match tag {
            0 => Self::Window(first),
            1 => Self::Return(first),
            2 => Self::Fatal(first),
            3 => Self::ReverseOffload(operands),
            4 => Self::Read(range, third != 0),
            5 => Self::Write(range, third != 0),
            6 => Self::Allocate(first),
            7 => Self::Print(first),
            8 => Self::PrintError(first),
            9 => Self::AddressOf(first),
            10 => Self::DefaultDimension(first),
            11 => Self::Debug(first),
            12 => Self::WriteChanges(range),
            13 => Self::ObserveCalls,
            14 => Self::Frame(first),
            15 => Self::Watch([first, second, third]),
            16 => Self::RunMapper(operands),
            _ => return None,
        })
    }
}

pub(crate) fn put_words(bytes: &mut [u8], words: impl Iterator<Item = u64>) {
    for (slot, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
        *slot = word.to_le_bytes();
    }
}

pub(crate) fn get_words<const COUNT: usize>(bytes: &[u8]) -> [u64; COUNT] {
    let words = bytes.as_chunks().0;
    array::from_fn(|index| u64::from_le_bytes(words[index]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_survives_encoding() {
        let request = Request {
            symbol: "GOMP_OFFLOAD_openacc_async_queue_callback",
            phase: CallPhase::End,
            thread: 1,
            callback_queue: 2,
            caller: 3,
            frame: 4,
            host_log_bytes: 5,
            takes_turns: true,
            watch: WatchState::HasRecords,
            attached: array::from_fn(|index| MemoryRange {
                address: 10 + index as u64,
                bytes: 20 + index as u64,
            }),
            arguments: array::from_fn(|index| u64::MAX - index as u64),
        };
        assert_eq!(Request::decode(&request.encode()), Some(request));
    }

    #[test]
    fn attachments_larger_than_the_window_are_malformed() {
        let half = MemoryRange {
            address: 8,
            bytes: WINDOW_BYTES / 2,
        };
        let request = Request {
            attached: [half; 3],
            ..Request::default()
        };
        assert_eq!(Request::decode(&request.encode()), None);
    }

    #[test]
    fn every_command_survives_encoding() {
        let mut bytes = [0; ShimCommand::BYTES];
        let mut tag = 0;
        loop {
            put_words(&mut bytes, [tag, 1, 2, 3, 4, 5, 6].into_iter());
            let Some(command) = ShimCommand::decode(&bytes) else {
                break;
            };
            assert_eq!(ShimCommand::decode(&command.encode()), Some(command));
            tag += 1;
        }
        assert_eq!(tag, 17);
    }
}
