//! Asks Linux whether a range of a program's memory can be copied without a fault.
//!
//! The shim can find that out itself, but only page by page, which takes half as long as the copy. Since Linux 6.11
//! one query about the mapping around the range does.

use std::cell::OnceCell;
use std::fs::File;

use linux_raw_sys::general::{PROCFS_IOCTL_MAGIC, procmap_query, procmap_query_flags};
use micsim_shim::MemoryRange;
use micsim_sim_core::Access;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};
use rustix::process::Pid;

const PROCMAP_QUERY: Opcode = opcode::read_write::<procmap_query>(PROCFS_IOCTL_MAGIC, 17);

/// For a shorter range the query would spare nothing.
const LEAST_BYTES: u64 = 64 << 10;

/// The mappings of one process.
pub(crate) struct Mappings {
    pid: Pid,
    /// Its `maps` file, from the first query on.
    file: OnceCell<Option<File>>,
}

impl Mappings {
    pub(crate) fn of(pid: Pid) -> Self {
        let file = OnceCell::new();
        Self { pid, file }
    }

    /// Whether a long `range` is known to lie in one mapping that allows `access`. That must be an anonymous one, since
    /// the pages beyond the end of a file fault.
    pub(crate) fn allow(&self, range: MemoryRange, access: Access) -> bool {
        let mapping = (range.bytes >= LEAST_BYTES).then(|| self.around(range.address, access));
        (mapping.flatten())
            .is_some_and(|it| it.inode == 0 && range.bytes <= it.vma_end - range.address)
    }

    /// The mapping that has `address`, if it allows `access`.
    #[allow(unsafe_code)]
    fn around(&self, address: u64, access: Access) -> Option<procmap_query> {
        let open = || File::open(format!("/proc/{}/maps", self.pid.as_raw_pid())).ok();
        let file = self.file.get_or_init(open).as_ref()?;
        // SAFETY: the structure has only integers.
        let mut query: procmap_query = unsafe { std::mem::zeroed() };
        (query.size, query.query_addr) = (size_of::<procmap_query>() as u64, address);
        query.query_flags = match access {
            Access::Read => procmap_query_flags::PROCMAP_QUERY_VMA_READABLE,
            Access::Write => procmap_query_flags::PROCMAP_QUERY_VMA_WRITABLE,
        } as u64;
        // SAFETY: this request takes such a structure. It names no buffer, so the kernel writes nothing else.
        unsafe { ioctl(file, Updater::<PROCMAP_QUERY, _>::new(&mut query)) }.ok()?;
        Some(query)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use memmap2::{Mmap, MmapMut};

    use super::*;

    const BYTES: usize = 4 * LEAST_BYTES as usize;

    #[test]
    fn only_a_range_in_an_anonymous_mapping_with_that_access_is_allowed() {
        let mappings = Mappings::of(rustix::process::getpid());
        let range_of = |bytes: &[u8]| MemoryRange {
            address: bytes.as_ptr() as u64,
            bytes: bytes.len() as u64,
        };
        let allowed = |range| [Access::Read, Access::Write].map(|it| mappings.allow(range, it));
        let writable = MmapMut::map_anon(BYTES).unwrap();
        // An older kernel may not know the query, and then allows nothing.
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        let mut numbers = release
            .split(['.', '-'])
            .map(|part| part.parse::<u32>().ok());
        let is_recent = (numbers.next(), numbers.next()) >= (Some(Some(6)), Some(Some(11)));
        let answers = is_recent || mappings.allow(range_of(&writable), Access::Read);
        assert_eq!(allowed(range_of(&writable)), [answers; 2]);

        let beyond = MemoryRange {
            bytes: 1 << 46,
            ..range_of(&writable)
        };
        assert_eq!(allowed(beyond), [false; 2]);
        assert_eq!(
            allowed(MemoryRange {
                address: 8,
                ..range_of(&writable)
            }),
            [false; 2]
        );
        let read_only = writable.make_read_only().unwrap();
        assert_eq!(allowed(range_of(&read_only)), [answers, false]);

        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[1; BYTES]).unwrap();
        #[allow(unsafe_code)]
        // SAFETY: nothing changes the file.
        let of_file = unsafe { Mmap::map(&file) }.unwrap();
        assert_eq!(allowed(range_of(&of_file)), [false; 2]);
    }
}
