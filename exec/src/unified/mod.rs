//! A process's memory as unified memory, for any offload runtime.
//!
//! A front end says which memory kernels may use: all of it, or the blocks that the program has
//! allocated as *managed*. It then gives each launch the [`ProgramMemory`] that
//! [`UnifiedMemory::for_launch`] makes. Through that object the device fetches and stores the
//! values, and the runtime learns the names of pages.
//!
//! Pages go back to the host when `host_watch` sees the host touch them. If the host is not watched, only its
//! writes can be noticed, and late: a page's hash has changed when a kernel next needs the page.

mod names;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use micsim_host_runtime::ProgramMemory;
use micsim_shim::{MemoryRange, ShimCommand, WINDOW_BYTES};
use micsim_sim_core::shared_memory::{HOST_PAGE, HostRegion, SharedHostMemory};
use micsim_sim_core::{DeviceFault, HostAddr, HostRange};
use rangemap::RangeSet;
use xxhash_rust::xxh3::xxh3_64;

use self::names::VariableNames;
use crate::connection::ProgramError;
use crate::lock::lock;
use crate::procfs;
use crate::shared_connection::SharedConnection;
use crate::symbols::NamedMemory;

const PAGE: usize = HOST_PAGE as usize;

/// The unified memory of one process. It has none until a front end shares some.
#[derive(Default)]
pub(crate) struct UnifiedMemory(Arc<Mutex<UnifiedState>>);

#[derive(Default)]
struct UnifiedState {
    shares_all: bool,
    /// The size of each managed block, by its address.
    managed: BTreeMap<HostAddr, u64>,
    names: VariableNames,
    /// By address, the hash of each page as the device last had it.
    hashes: BTreeMap<u64, u64>,
    /// The pages whose hashes have changed, of which the runtime has not been told.
    changed: Vec<HostRange>,
    has_launched: bool,
    /// Whether the host's touches are seen, so that no hashes are needed.
    is_watched: bool,
    /// The pages that kernels have touched, until they are taken.
    touched: Vec<HostRange>,
}

impl UnifiedMemory {
    /// Lets kernels use all of the process's memory.
    pub(crate) fn share_all(&self) {
        lock(&self.0).shares_all = true;
    }

    pub(crate) fn shares_all(&self) -> bool {
        lock(&self.0).shares_all
    }

    /// Lets kernels use the pages of `block`, until [`remove_managed`](Self::remove_managed).
    pub(crate) fn add_managed(&self, block: HostRange) {
        lock(&self.0).managed.insert(block.start, block.len);
    }

    pub(crate) fn remove_managed(&self, start: HostAddr) {
        lock(&self.0).managed.remove(&start);
    }

    /// Whether kernels may use any of the process's memory.
    pub(crate) fn is_in_use(&self) -> bool {
        let state = lock(&self.0);
        state.shares_all || !state.managed.is_empty()
    }

    /// Whether kernels may use all of `range`.
    pub(crate) fn contains(&self, range: HostRange) -> bool {
        let state = lock(&self.0);
        let block = state.managed.range(..=range.start).next_back();
        state.shares_all
            || block.is_some_and(|(&start, &len)| HostRange::new(start, len).contains(range))
    }

    /// Whether any kernel has run with unified memory.
    pub(crate) fn has_launched(&self) -> bool {
        lock(&self.0).has_launched
    }

    /// The host's touches of the pages that [`take_touched_pages`](Self::take_touched_pages) gives
    /// will be reported to the runtime.
    pub(crate) fn set_watched(&self) {
        lock(&self.0).is_watched = true;
    }

    /// The pages that kernels have touched since the last call.
    pub(crate) fn take_touched_pages(&self) -> Vec<HostRange> {
        std::mem::take(&mut lock(&self.0).touched)
    }

    /// Remembers what the source calls some memory. An earlier entry of `named` beats a later one.
    pub(crate) fn name(&self, named: Vec<NamedMemory>) {
        lock(&self.0).names.add(named);
    }

    /// The memory for a launch by the thread that waits on `connection`, if kernels may use any.
    pub(crate) fn for_launch(
        &self,
        process: u32,
        connection: &Arc<SharedConnection>,
    ) -> Option<Arc<dyn ProgramMemory>> {
        if !self.is_in_use() {
            return None;
        }
        let mut state = lock(&self.0);
        state.has_launched = true;
        let regions = match state.shares_all {
            true => procfs::readable_regions(connection.pid),
            false => state.managed_regions(),
        };
        Some(Arc::new(LaunchMemory {
            process,
            connection: connection.clone(),
            regions,
            state: self.0.clone(),
        }))
    }
}

impl UnifiedState {
    /// The whole pages that hold the managed blocks.
    fn managed_regions(&self) -> Vec<HostRegion> {
        let mut pages = RangeSet::new();
        for (start, len) in &self.managed {
            let end = start.word() + len.max(&1);
            pages.insert(start.word() / HOST_PAGE * HOST_PAGE..end.next_multiple_of(HOST_PAGE));
        }
        let region = |pages: std::ops::Range<u64>| HostRegion {
            range: HostRange::new(HostAddr::new(pages.start), pages.end - pages.start),
            is_writable: true,
        };
        pages.into_iter().map(region).collect()
    }

    /// Records the hashes of the pages `bytes` at `start`, and returns those that had others.
    fn rehash(&mut self, start: HostAddr, bytes: &[u8]) -> Vec<HostRange> {
        let mut changed = Vec::new();
        if self.is_watched {
            return changed;
        }
        for (page, bytes) in (start.word()..).step_by(PAGE).zip(bytes.chunks(PAGE)) {
            let hash = xxh3_64(bytes);
            if self
                .hashes
                .insert(page, hash)
                .is_some_and(|old| old != hash)
            {
                changed.push(HostRange::new(HostAddr::new(page), HOST_PAGE));
            }
        }
        changed
    }
}

/// A process's memory during one launch.
struct LaunchMemory {
    process: u32,
    connection: Arc<SharedConnection>,
    regions: Vec<HostRegion>,
    state: Arc<Mutex<UnifiedState>>,
}

impl fmt::Debug for LaunchMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the memory of process {}", self.process)
    }
}

impl SharedHostMemory for LaunchMemory {
    fn regions(&self) -> Vec<HostRegion> {
        self.regions.clone()
    }

    fn read(&self, from: HostAddr, into: &mut [u8]) -> Result<(), DeviceFault> {
        self.connection.lock().read(from, into)?;
        let mut state = lock(&self.state);
        let changed = state.rehash(from, into);
        state.changed.extend(changed);
        Ok(())
    }

    fn write_changes(&self, to: HostAddr, old: &[u8], new: &[u8]) -> Result<(), DeviceFault> {
        const PIECE: usize = WINDOW_BYTES as usize / 2;
        let mut connection = self.connection.lock();
        let pieces = old.chunks(PIECE).zip(new.chunks(PIECE));
        for (address, (old, new)) in (to.word()..).step_by(PIECE).zip(pieces) {
            let pairs = old.chunks(PAGE).zip(new.chunks(PAGE));
            let in_turn = Vec::from_iter(pairs.flat_map(|(old, new)| [old, new])).concat();
            let bytes = new.len() as u64;
            let command = ShimCommand::WriteChanges(MemoryRange { address, bytes });
            connection.fill_window(&in_turn);
            connection.ask(command).map_err(ProgramError::Gone)?;
        }
        lock(&self.state).rehash(to, new);
        Ok(())
    }
}

impl ProgramMemory for LaunchMemory {
    fn process(&self) -> u32 {
        self.process
    }

    fn variable_at(&self, addr: HostAddr) -> Option<Arc<str>> {
        let regions = &self.regions;
        let region = regions.get(regions.partition_point(|it| it.range.end() <= addr))?;
        lock(&self.state).names.at(addr, region.range.start)
    }

    fn kernel_touched(&self, pages: &[HostRange]) -> Vec<HostRange> {
        let mut state = lock(&self.state);
        state.touched.extend_from_slice(pages);
        std::mem::take(&mut state.changed)
    }
}
