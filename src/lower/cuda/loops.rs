//! Schedules a nest of loops: a thread for each vector of elements, unless another schedule suits it better.

use super::access::{most_trailing_lanes, vector_at, widest};
use super::{for_threads, reduction, scatter, transposing};
use crate::hlo::indexing::{assemble_index, pick};
use crate::index::delinearize;
use crate::lower::Lowered;
use crate::lower::skeleton::Loops;

pub fn loops(loops: &Loops) -> Lowered {
    let special = if loops.is_ordered.contains(&true) {
        scatter::by_target(loops)
    } else {
        reduction::by_teams(loops).or_else(|| transposing::through_tiles(loops))
    };
    special.unwrap_or_else(|| by_threads(loops))
}

fn by_threads(loops: &Loops) -> Lowered {
    let (ordered, parallel): (Vec<usize>, Vec<usize>) = (0..loops.dims.len()).partition(|&dim| loops.is_ordered[dim]);
    let [ordered_sizes, parallel_sizes] = [&ordered, &parallel].map(|dims| pick(&loops.dims, dims));
    widest(loops.fusion, most_trailing_lanes(loops), |e, b, lanes| {
        for_threads(b, parallel_sizes.iter().product::<i64>() / lanes, |b, vector| {
            b.repeat(ordered_sizes.iter().product::<i64>(), |b, step| {
                let elements = delinearize(&vector_at(&vector, lanes), &parallel_sizes);
                let parts = [(&parallel, elements), (&ordered, delinearize(&step, &ordered_sizes))];
                loops.body(e, b, &assemble_index(loops.dims.len(), parts));
            });
        });
    })
}
