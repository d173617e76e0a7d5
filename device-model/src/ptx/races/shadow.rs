//! The shadow of memory: the [`History`] of each element that a launch has touched.
//!
//! Memory is cut into pages, and a page has a shadow only once it is touched. The elements of a page
//! are as large as the smallest access to it so far. Each of a history's three entries has an array
//! of its own, which is allocated at its first use. So an array of doubles that is only read or only
//! written costs half a byte for each of its bytes, and one of floats at most three.

use std::ops::Range;

use super::records::Entry;
use crate::ptx::access::MemoryAccess;

const PAGE: u64 = 4096;

/// The accesses to one element that later ones are compared with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct History {
    /// The last write.
    pub(super) write: Entry,
    /// A read that is not atomic and holds no lock.
    pub(super) read: Entry,
    /// An access of another thread or of another kind, which neither of those stands for.
    pub(super) other: Entry,
}

/// What an access makes of a history.
#[derive(Clone, Copy)]
pub(super) struct Verdict {
    pub(super) next: History,
    /// Whether nothing was reported, so that the verdict also does for other elements with the same
    /// history.
    pub(super) is_reusable: bool,
}

struct Page {
    number: usize,
    /// The logarithm of the size of an element.
    shift: u32,
    /// The entries of [`History`], in its order. An empty array has none.
    planes: [Vec<Entry>; 3],
}

/// The histories of one address space, by offset.
#[derive(Default)]
pub(super) struct Shadow {
    /// For each page's number, 1 more than its index in `pages`, or 0.
    directory: Vec<u32>,
    pages: Vec<Page>,
}

impl Shadow {
    /// Replaces the history of each element of `access` with what `judge` makes of it and of the
    /// element's offset from `base`.
    #[inline]
    pub(super) fn update(
        &mut self,
        base: u64,
        access: &MemoryAccess,
        mut judge: impl FnMut(History, u64) -> Verdict,
    ) {
        let size = u64::from(access.size);
        if access.count == 1 || access.stride == 0 {
            let offset = access.addr - base;
            return self
                .page(offset, size)
                .update(offset..offset + size, &mut judge);
        }
        let mut last: Option<(History, Verdict)> = None;
        let mut judge = |history, offset| match last {
            Some((known, verdict)) if known == history && verdict.is_reusable => verdict,
            _ => last.insert((history, judge(history, offset))).1,
        };
        let ends = [
            access.addr,
            access.address_of(usize::from(access.count) - 1),
        ];
        let mut offset = ends[0].min(ends[1]) - base;
        let end = ends[0].max(ends[1]) - base + size;
        let stride = access.stride.unsigned_abs();
        while offset < end {
            let page = self.page(offset, size);
            let page_end = end.min((offset / PAGE + 1) * PAGE);
            if stride == size {
                page.update(offset..page_end, &mut judge);
                offset = page_end;
            }
            while offset < page_end {
                page.update(offset..offset + size, &mut judge);
                offset += stride;
            }
        }
    }

    /// [`update`](Self::update) for accesses that must each be judged, and whose index `judge` is
    /// given. Their addresses ascend.
    #[inline]
    pub(super) fn update_each(
        &mut self,
        base: u64,
        access: &MemoryAccess,
        mut judge: impl FnMut(usize, History, u64) -> Verdict,
    ) {
        let (size, count) = (u64::from(access.size), usize::from(access.count));
        let (mut index, mut offset) = (0, access.addr - base);
        while index < count {
            let page_end = (offset / PAGE + 1) * PAGE;
            let page = self.page(offset, size);
            while index < count && offset < page_end {
                page.update(offset..offset + size, &mut |history, offset| {
                    judge(index, history, offset)
                });
                (index, offset) = (index + 1, offset + access.stride as u64);
            }
        }
    }

    /// The page of `offset`, with elements of at most `size` bytes.
    #[inline]
    fn page(&mut self, offset: u64, size: u64) -> &mut Page {
        let number = (offset / PAGE) as usize;
        let shift = size.trailing_zeros();
        let index = match self.directory.get(number) {
            Some(&found @ 1..) => found as usize - 1,
            _ => self.add_page(number, shift),
        };
        let page = &mut self.pages[index];
        if shift < page.shift {
            page.split_elements(shift);
        }
        page
    }

    #[cold]
    fn add_page(&mut self, number: usize, shift: u32) -> usize {
        if number >= self.directory.len() {
            self.directory.resize(number + 1, 0);
        }
        let planes = Default::default();
        self.pages.push(Page {
            number,
            shift,
            planes,
        });
        self.directory[number] = self.pages.len() as u32;
        self.pages.len() - 1
    }

    /// Forgets the accesses to a range of offsets.
    pub(super) fn forget(&mut self, range: Range<u64>) {
        for number in range.start / PAGE..range.end.div_ceil(PAGE) {
            let Some(&found @ 1..) = self.directory.get(number as usize) else {
                continue;
            };
            let page = &mut self.pages[found as usize - 1];
            let elements =
                page.elements(range.start.max(number * PAGE)..range.end.min((number + 1) * PAGE));
            for plane in page.planes.iter_mut().filter(|plane| !plane.is_empty()) {
                plane[elements.clone()].fill(Entry::NONE);
            }
        }
    }

    pub(super) fn clear(&mut self) {
        for page in self.pages.drain(..) {
            self.directory[page.number] = 0;
        }
    }

    /// About how many entries there are.
    #[inline]
    pub(super) fn entry_count(&self) -> usize {
        self.pages.len() * PAGE as usize / 4
    }

    /// Passes all entries to `visit`.
    pub(super) fn visit(&mut self, visit: &mut dyn FnMut(&mut [Entry])) {
        for plane in self.pages.iter_mut().flat_map(|page| &mut page.planes) {
            visit(plane);
        }
    }
}

impl Page {
    /// The indices of the elements that have any of these offsets, which lie in this page.
    #[inline]
    fn elements(&self, offsets: Range<u64>) -> Range<usize> {
        let index = |offset: u64| ((offset % PAGE) >> self.shift) as usize;
        index(offsets.start)..index(offsets.end - 1) + 1
    }

    #[inline]
    fn entries(&self, element: usize) -> [Entry; 3] {
        let [write, read, other] = &self.planes;
        let entry = |plane: &Vec<Entry>| plane.get(element).copied().unwrap_or_default();
        [entry(write), entry(read), entry(other)]
    }

    /// Judges the elements at `offsets`, once for each run of equal histories if that will do.
    #[inline(always)]
    fn update(&mut self, offsets: Range<u64>, judge: &mut impl FnMut(History, u64) -> Verdict) {
        let mut elements = self.elements(offsets);
        while elements.start < elements.end {
            let first = elements.start;
            let old @ [write, read, other] = self.entries(first);
            let history = History { write, read, other };
            let offset = self.number as u64 * PAGE + ((first as u64) << self.shift);
            let Verdict { next, is_reusable } = judge(history, offset);
            elements.start += 1;
            if is_reusable && elements.start < elements.end {
                elements.start = self.end_of_run(old, elements.clone());
            }
            if next != history {
                self.replace(
                    first..elements.start,
                    old,
                    [next.write, next.read, next.other],
                );
            }
        }
    }

    /// The first of `elements` that has other entries than these, or the end.
    fn end_of_run(&self, entries: [Entry; 3], mut elements: Range<usize>) -> usize {
        for (plane, entry) in self.planes.iter().zip(entries) {
            if let Some(part) = plane.get(elements.clone()) {
                elements.end = elements.start + leading(part, entry);
            }
        }
        elements.end
    }

    #[inline]
    fn replace(&mut self, elements: Range<usize>, old: [Entry; 3], new: [Entry; 3]) {
        for index in 0..3 {
            if old[index] != new[index] {
                let plane = &mut self.planes[index];
                if plane.is_empty() {
                    *plane = vec![Entry::NONE; (PAGE >> self.shift) as usize];
                }
                plane[elements.clone()].fill(new[index]);
            }
        }
    }

    /// Cuts the elements into smaller ones, each with the history of the whole.
    #[cold]
    fn split_elements(&mut self, shift: u32) {
        let parts = 1 << (self.shift - shift);
        for plane in &mut self.planes {
            let mut split = Vec::with_capacity(plane.len() * parts);
            split.extend(
                plane
                    .iter()
                    .flat_map(|&entry| std::iter::repeat_n(entry, parts)),
            );
            *plane = split;
        }
        self.shift = shift;
    }
}

/// How many of the first `entries` equal `entry`. Whole chunks are compared as vectors.
fn leading(entries: &[Entry], entry: Entry) -> usize {
    const CHUNK: usize = 16;
    let (chunks, _) = entries.as_chunks::<CHUNK>();
    let is_equal =
        |chunk: &&[Entry; CHUNK]| chunk.iter().fold(true, |all, &one| all & (one == entry));
    let whole = chunks.iter().take_while(is_equal).count() * CHUNK;
    whole
        + entries[whole..]
            .iter()
            .take_while(|&&one| one == entry)
            .count()
}
