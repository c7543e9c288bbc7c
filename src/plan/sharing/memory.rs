//! The buffers of a composed kernel: its arguments, and the arrays that a loop keeps in shared memory.

use super::member::Member;
use super::parts::Part;
use crate::artifact::{CUDA_ALIGNMENT, SCRATCH_ALIGNMENT, Slice};
use crate::kernel::{Access, BufferId, Builder, MOST_SHARING_THREADS, Prim};
use crate::machine::GpuModel;
use crate::plan::footprint::{Touch, disjoint_ranges};
use rustc_hash::FxHashMap;

/// With a member's own shared memory, this is the 48 KiB that a block may have on every GPU.
const MOST_RESIDENT_BYTES: u64 = 32 << 10;
/// So much of what a loop only reads is taken to stay in the L1 cache. It is the least that shared memory leaves there.
const MOST_CACHED_BYTES: u64 = 28 << 10;

/// Declares an argument for each distinct slice, when it is first asked for.
pub struct Arguments {
    accesses: FxHashMap<Slice, Access>,
    buffers: FxHashMap<Slice, BufferId>,
    pub slices: Vec<Slice>,
}

impl Arguments {
    /// `touched` is all that the kernel touches.
    pub fn new(touched: Vec<Touch>) -> Self {
        let mut written: FxHashMap<Slice, bool> = FxHashMap::default();
        touched.into_iter().for_each(|(slice, is_written)| *written.entry(slice).or_default() |= is_written);
        // The arena gives the same bytes to arrays of different sizes.
        let access = |&slice: &Slice| {
            let overlapping = || written.iter().filter(|(other, _)| slice.overlaps(**other));
            let is_written = overlapping().any(|(_, is_written)| *is_written);
            (slice, Access { written: is_written, may_alias: is_written && overlapping().count() > 1 })
        };
        Self { accesses: written.keys().map(access).collect(), buffers: FxHashMap::default(), slices: Vec::new() }
    }

    /// As bytes.
    pub fn buffer(&mut self, b: &mut Builder, slice: Slice) -> BufferId {
        *self.buffers.entry(slice).or_insert_with(|| {
            self.slices.push(slice);
            b.argument(Prim::I8, slice.bytes as i64, self.accesses[&slice])
        })
    }
}

/// Where a loop within a kernel has its arrays. What one member writes for another would go by way of the L2 cache,
/// so it is moved to shared memory before the loop, and back after it.
pub struct Residence {
    /// Those ranges. None overlaps another, and each slice of the loop is within one or outside all.
    pub resident: Vec<Slice>,
    cached: Vec<Slice>,
}

impl Residence {
    /// What overlaps a slice in `divided` stays in global memory.
    pub fn choose(looped: &Part, divided: &[Slice]) -> Self {
        let looped = std::slice::from_ref(looped);
        let touched = Part::touched(looped);
        let tested = Part::all(looped).into_iter().filter_map(Part::tested);
        let loaded = Part::members(looped).into_iter().flat_map(Member::loaded).chain(tested);
        // Kernels take shared memory to be aligned.
        let is_aligned = touched.iter().all(|(slice, _)| slice.offset.is_multiple_of(CUDA_ALIGNMENT.into()));
        let mut ranges = disjoint_ranges(touched);
        let mut is_loaded = vec![false; ranges.len()];
        for slice in loaded.filter(|slice| slice.bytes > 0) {
            let after = ranges.partition_point(|(range, _)| (range.space, range.offset) <= (slice.space, slice.offset));
            is_loaded[after - 1] = true;
        }
        let mut is_loaded = is_loaded.into_iter();
        ranges.retain(|_| is_loaded.next() == Some(true));
        ranges.retain(|&(range, _)| !divided.iter().any(|&slice| range.overlaps(slice)));
        ranges.sort_by_key(|(range, _)| range.bytes);
        let smallest = |are_written: bool, mut room: u64| {
            let fits = |range: &Slice| {
                room.checked_sub(range.bytes.next_multiple_of(SCRATCH_ALIGNMENT)).map(|left| room = left).is_some()
            };
            ranges.iter().filter(|range| range.1 == are_written).map(|range| range.0).take_while(fits).collect()
        };
        Self {
            resident: if is_aligned { smallest(true, MOST_RESIDENT_BYTES) } else { Vec::new() },
            cached: smallest(false, MOST_CACHED_BYTES),
        }
    }

    /// Whether a load from the slice stays within the multiprocessor.
    pub fn is_near(&self, slice: Slice) -> bool {
        self.resident.iter().chain(&self.cached).any(|&range| range.overlaps(slice))
    }

    /// To fetch the resident ranges and fill the cache. Nothing waits for the stores after the loop.
    pub fn moving_cycles(&self, gpu: &GpuModel) -> f64 {
        let pass_bytes = u64::from(MOST_SHARING_THREADS * CUDA_ALIGNMENT);
        let passes = self.resident.iter().chain(&self.cached).map(|range| range.bytes.div_ceil(pass_bytes));
        passes.sum::<u64>() as f64 * gpu.fetch_cycles
    }
}
