//! A best-fit allocator of offsets, in a block that grows as needed.

use std::collections::{BTreeMap, BTreeSet};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Gap {
    bytes: u64,
    offset: u64,
}

/// No two gaps are adjacent.
#[derive(Default)]
pub struct Heap {
    size: u64,
    /// The size of the gap at each offset.
    gaps: BTreeMap<u64, u64>,
    gaps_by_size: BTreeSet<Gap>,
}

impl Heap {
    /// The end of the highest allocation so far.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Takes the smallest gap that fits. If none does, the block grows, from the gap at its end if there is one.
    pub fn allocate(&mut self, bytes: u64) -> u64 {
        let best_fit = self.gaps_by_size.range(Gap { bytes, offset: 0 }..).next().map(|gap| gap.offset);
        let offset = best_fit.or(self.gap_ending_at(self.size)).unwrap_or(self.size);
        let gap = self.take_gap(offset);
        if gap > bytes {
            self.free(offset + bytes, gap - bytes);
        }
        self.size = self.size.max(offset + bytes);
        offset
    }

    pub fn free(&mut self, mut offset: u64, mut bytes: u64) {
        bytes += self.take_gap(offset + bytes);
        if let Some(before) = self.gap_ending_at(offset) {
            bytes += self.take_gap(before);
            offset = before;
        }
        self.gaps.insert(offset, bytes);
        self.gaps_by_size.insert(Gap { bytes, offset });
    }

    /// Its offset.
    fn gap_ending_at(&self, end: u64) -> Option<u64> {
        let (&offset, bytes) = self.gaps.range(..end).next_back()?;
        (offset + bytes == end).then_some(offset)
    }

    /// Removes the gap that starts at `offset`, and returns its size, or 0 if there is none.
    fn take_gap(&mut self, offset: u64) -> u64 {
        let bytes = self.gaps.remove(&offset).unwrap_or(0);
        self.gaps_by_size.remove(&Gap { bytes, offset });
        bytes
    }
}
