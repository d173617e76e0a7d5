//! What the accesses of each instruction mean for races, as far as the kernel's text shows.
//!
//! PTX has lost some of what the program said. An atomic read is a plain load, an atomic update of
//! a floating-point number is a plain load and a loop of compare-and-swaps, and the lanes of an
//! OpenMP thread all make the accesses that the program makes once. This module recovers that from
//! the instructions around an access.

use std::collections::BTreeMap;

use micsim_ptx::{Body, FunctionId, Instruction, Operand};

use crate::ptx::abi::{KernelAbi, WordRoutine};
use crate::ptx::instructions::{RegisterUses, address_of, callee_of, mnemonic, reachable};
use crate::ptx::program::Program;
use crate::ptx::sites::Site;

/// The library functions whose accesses are their caller's. String functions are not among them,
/// since they load bytes beyond the string.
const DATA_ROUTINES: [&str; 4] = ["memcpy", "memmove", "memset", "memcmp"];

/// A value is followed through this many instructions, and is then taken to be used.
const MAX_FOLLOWED: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SiteKind {
    Plain,
    Atomic,
    /// An atomic operation that can order threads, but is never said to race: one of the runtime's,
    /// or one that updates one or two bytes by rewriting the word around them.
    Unreported,
    /// Any other access of the runtime, or of a library function.
    Runtime,
}

#[derive(Clone, Copy)]
pub(super) struct SiteRole {
    pub(super) kind: SiteKind,
    /// Whether the thread acts on the value that it loads, and does not only update the same place.
    /// Only then can it learn from the value that another thread has finished something.
    pub(super) observes: bool,
    /// Whether the lanes of an OpenMP thread only repeat each other here, outside a `simd` loop.
    pub(super) is_repeated_by_lanes: bool,
}

impl SiteRole {
    const RUNTIME: Self = Self {
        kind: SiteKind::Runtime,
        observes: false,
        is_repeated_by_lanes: false,
    };
}

/// The roles of an image's sites, each worked out when it is first needed.
#[derive(Default)]
pub(super) struct Roles {
    by_site: Vec<Option<SiteRole>>,
    /// The role of each instruction, for the functions that have been analysed.
    by_function: BTreeMap<FunctionId, Vec<SiteRole>>,
}

impl Roles {
    #[inline]
    pub(super) fn of(&mut self, program: &Program, site: Site) -> SiteRole {
        match self.by_site.get(site.index()) {
            Some(&Some(role)) => role,
            _ => self.work_out(program, site),
        }
    }

    #[cold]
    fn work_out(&mut self, program: &Program, site: Site) -> SiteRole {
        let mut role = SiteRole::RUNTIME;
        if let Some((function, index)) = program.sites().instruction(site) {
            let roles = self.by_function.entry(function).or_insert_with(|| {
                let body = program.image.body(function);
                let is_runtime = program
                    .abi
                    .is_runtime(&program.image.functions()[function].name);
                body.map_or(Vec::new(), |body| roles_in(&body, program.abi, is_runtime))
            });
            role = roles.get(index).copied().unwrap_or(role);
        }
        if site.index() >= self.by_site.len() {
            self.by_site.resize(site.index() + 1, None);
        }
        self.by_site[site.index()] = Some(role);
        role
    }
}

/// `is_runtime` says that the function is the runtime's, though it lies in the user's object.
fn roles_in(body: &Body, abi: &dyn KernelAbi, is_runtime: bool) -> Vec<SiteRole> {
    let uses = RegisterUses::of(body);
    let repeated = repeated_by_lanes(body, abi);
    let role_of = |index: usize| {
        let kind = match kind_of(body, index, &uses, abi) {
            SiteKind::Plain if is_runtime => SiteKind::Runtime,
            SiteKind::Atomic if is_runtime => SiteKind::Unreported,
            kind => kind,
        };
        let observes = match mnemonic(&body.instructions[index]) {
            "ld" | "atom" => is_acted_on(body, index, &uses),
            name => name == "call",
        };
        let is_repeated_by_lanes = repeated[index];
        SiteRole {
            kind,
            observes,
            is_repeated_by_lanes,
        }
    };
    (0..body.instructions.len()).map(role_of).collect()
}

fn kind_of(body: &Body, index: usize, uses: &RegisterUses, abi: &dyn KernelAbi) -> SiteKind {
    let instruction = &body.instructions[index];
    let is_fence = |index: usize| {
        let neighbour = body.instructions.get(index);
        neighbour.is_some_and(|neighbour| matches!(mnemonic(neighbour), "membar" | "fence"))
    };
    // GCC puts the constant that it stores into a register only after the fence.
    let follows_fence = || {
        let mut earlier = (0..index).rev();
        let previous = earlier.find(|&it| mnemonic(&body.instructions[it]) != "mov");
        previous.is_some_and(is_fence)
    };
    let mut suffixes = instruction.opcode.split('.');
    let is_ordered =
        suffixes.any(|suffix| matches!(suffix, "volatile" | "relaxed" | "acquire" | "release"));
    match mnemonic(instruction) {
        "atom" | "red" => SiteKind::Atomic,
        "ld" if is_ordered || is_fence(index + 1) || seeds_swap(body, index, uses) => {
            SiteKind::Atomic
        }
        "st" if is_ordered || follows_fence() => SiteKind::Atomic,
        "ld" | "st" => SiteKind::Plain,
        _ => match callee_of(instruction) {
            Some(name) if DATA_ROUTINES.contains(&name) => SiteKind::Plain,
            Some(name) if abi.is_atomic_routine(name) => match abi.word_routine(name) {
                Some(WordRoutine::Atomic { .. }) => SiteKind::Unreported,
                _ => SiteKind::Atomic,
            },
            _ => SiteKind::Runtime,
        },
    }
}

fn is_swap(instruction: &Instruction) -> bool {
    mnemonic(instruction) == "atom" && instruction.opcode.contains(".cas.")
}

/// Whether the load `index` gives a compare-and-swap the value that it expects.
fn seeds_swap(body: &Body, index: usize, uses: &RegisterUses) -> bool {
    let mut found = false;
    uses.follow(body, index, MAX_FOLLOWED, |user, register| {
        found |= is_swap(user) && user.operands.get(2) == Some(&Operand::Register(register));
        mnemonic(user) == "mov"
    });
    found
}

/// Whether the value that the instruction `index` loads has any other use than to update the place
/// that it came from. A loop that repeats a compare-and-swap until it succeeds is such an update.
fn is_acted_on(body: &Body, index: usize, uses: &RegisterUses) -> bool {
    let own_address = address_of(&body.instructions[index]);
    let (mut escapes, mut decides, mut is_swapped) = (false, false, false);
    let is_complete = uses.follow(body, index, MAX_FOLLOWED, |user, register| {
        if user.guard.is_some_and(|guard| guard.register == register) {
            decides = true;
        } else if address_of(user).is_some() || mnemonic(user) == "call" {
            escapes |= address_of(user) != own_address || mnemonic(user) == "ld";
            is_swapped |= is_swap(user);
        } else {
            return true;
        }
        false
    });
    !is_complete || escapes || (decides && !is_swapped)
}

/// For each instruction, whether the lanes of an OpenMP thread repeat each other there. They differ
/// from the start of a `simd` region up to the shuffles and votes with which they combine their
/// results, and throughout a function that has no such region, if it is called from one.
fn repeated_by_lanes(body: &Body, abi: &dyn KernelAbi) -> Vec<bool> {
    let instructions = &body.instructions;
    let opens = |index: usize| abi.opens_simd(body, &instructions[index]);
    let closes = |index: usize| abi.closes_simd(&instructions[index]);
    let combines = |index: usize| {
        let instruction = &instructions[index];
        instruction.guard.is_none() && matches!(mnemonic(instruction), "shfl" | "vote")
    };
    let all = 0..instructions.len();
    if !all.clone().any(opens) {
        return vec![false; instructions.len()];
    }
    let inside = reachable(body, all.clone().filter(|&index| opens(index)), |index| {
        closes(index) || combines(index)
    });
    let outside = reachable(
        body,
        all.clone().filter(|&index| index == 0 || closes(index)),
        opens,
    );
    all.map(|index| outside[index] || !inside[index]).collect()
}
