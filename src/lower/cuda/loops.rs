//! The skeleton for a loop fusion: elementwise work, data movement, short reductions and updates in place.
//!
//! It is the default, chosen unless [`reduction`], [`transposing`] or [`scatter`] applies. Each thread computes one
//! vector of consecutive output elements, and so accesses up to 16 bytes at a time. Neighbouring threads have
//! neighbouring vectors, so a warp's accesses are coalesced.
//!
//! ```text
//! grid      the output's vectors in row-major order, 256 to a block
//! thread    for each iteration of the ordered loops       only a scatter has any
//!             load, compute and store one vector          all in registers; no shared memory
//!
//! f32, 4 lanes    element   0 1 2 3 | 4 5 6 7 | 8 9 10 11 | ...
//!                 thread       0    |    1    |     2     | ...
//! ```

use super::grid::{BLOCK_THREADS, for_threads};
use super::vectorize::{build_vectorized, most_trailing_lanes};
use super::{reduction, scatter, transposing};
use crate::hlo::indexing::{assemble_index, pick};
use crate::index::{delinearize, vector_at};
use crate::lower::extent::Extent;
use crate::lower::skeleton::Loops;
use crate::lower::{Lowered, ceil_div};

/// Lowers a loop fusion with the first skeleton that applies.
pub fn loops(loops: &Loops) -> Lowered {
    let specialized = if loops.is_ordered.contains(&true) {
        scatter::sorted_by_target(loops)
    } else {
        reduction::with_thread_groups(loops).or_else(|| transposing::through_shared_memory(loops))
    };
    specialized.unwrap_or_else(|| thread_per_vector(loops))
}

fn thread_per_vector(loops: &Loops) -> Lowered {
    let (ordered, parallel): (Vec<usize>, Vec<usize>) = (0..loops.dims.len()).partition(|&dim| loops.is_ordered[dim]);
    let (ordered_sizes, parallel_sizes) = (pick(&loops.dims, &ordered), pick(&loops.dims, &parallel));
    build_vectorized(loops.fusion, most_trailing_lanes(loops), |e, b, lanes| {
        let block_elements = BLOCK_THREADS * lanes;
        let block = b.tasks(ceil_div(parallel_sizes.iter().product(), block_elements));
        let is_needed =
            Extent::merged(&pick(&loops.extents, &parallel)).may_need(e, b, &(block * block_elements), block_elements);
        b.stop_unless(is_needed);
        let iterations = Extent::merged(&pick(&loops.extents, &ordered)).end(e, b);
        for_threads(b, parallel_sizes.iter().product::<i64>() / lanes, |b, vector| {
            b.repeat(&iterations, |b, iteration| {
                let elements = delinearize(&vector_at(&vector, lanes), &parallel_sizes);
                let parts = [(&parallel, elements), (&ordered, delinearize(&iteration, &ordered_sizes))];
                loops.body(e, b, &assemble_index(loops.dims.len(), parts));
            });
        });
    })
}
