//! Shadow memory: a cell for each granule of memory that a launch has touched.

use super::history::Stamp;
use rustc_hash::FxHashMap;

pub const PAGE_BYTES: u64 = 1024;
const LARGEST_GRANULE: u64 = 16;

/// The last writes of a granule, and the reads since.
#[derive(Clone, Copy, Default)]
pub struct Cell {
    pub write: Stamp,
    pub read: Stamp,
    /// A thread's number, with the flags of [`super::checker`].
    pub writer: u16,
    pub reader: u16,
}

/// Its granules are as large as the smallest access that it has had.
struct Page {
    granule_log2: u32,
    cells: Box<[Cell]>,
}

impl Page {
    #[cold]
    fn refine(&mut self, granule_log2: u32) {
        let split = self.granule_log2 - granule_log2;
        self.cells = (0..self.cells.len() << split).map(|at| self.cells[at >> split]).collect();
        self.granule_log2 = granule_log2;
    }
}

const RECENT_PAGES: usize = 64;

pub struct Shadow {
    pages: Vec<Page>,
    places: FxHashMap<u64, usize>,
    /// Some of `places`.
    recent: [(u64, usize); RECENT_PAGES],
}

impl Default for Shadow {
    fn default() -> Self {
        Self { pages: Vec::new(), places: FxHashMap::default(), recent: [(u64::MAX, 0); RECENT_PAGES] }
    }
}

impl Shadow {
    #[inline(never)]
    fn place(&mut self, page: u64, granule_log2: u32) -> usize {
        *self.places.entry(page).or_insert_with(|| {
            let cells = vec![Cell::default(); (PAGE_BYTES >> granule_log2) as usize].into();
            self.pages.push(Page { granule_log2, cells });
            self.pages.len() - 1
        })
    }

    /// The cells of a range within one page, and the size of their granules.
    #[inline(always)]
    pub fn cells(&mut self, address: u64, bytes: u64) -> (&mut [Cell], usize) {
        let (number, granule_log2) = (address / PAGE_BYTES, (address | bytes | LARGEST_GRANULE).trailing_zeros());
        let slot = number as usize % RECENT_PAGES;
        if self.recent[slot].0 != number {
            self.recent[slot] = (number, self.place(number, granule_log2));
        }
        let page = &mut self.pages[self.recent[slot].1];
        if granule_log2 < page.granule_log2 {
            page.refine(granule_log2);
        }
        let first = ((address % PAGE_BYTES) >> page.granule_log2) as usize;
        (&mut page.cells[first..first + (bytes >> page.granule_log2) as usize], 1 << page.granule_log2)
    }
}
