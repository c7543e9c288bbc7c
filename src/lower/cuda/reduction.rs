//! Schedules loops whose elements have long reductions, which teams of threads share.
//!
//! Where the terms are neighbours in memory, so are a team's threads, and the team goes on to share the row's elements:
//! that makes a softmax or a norm one kernel. Where the results are neighbours, as in sums of columns and in a vector
//! times a matrix, neighbouring threads are in different teams.

use super::access::{arrays_of, lanes_dividing, most_copies, most_lanes, most_trailing_lanes, vector_at, widest};
use super::team::WARP;
use super::{BLOCK_THREADS, ceil_div, form_teams, power_of_two_from};
use crate::index::{Var, delinearize};
use crate::lower::Lowered;
use crate::lower::element::access::{Accesses, ReductionAccess};
use crate::lower::skeleton::Loops;

/// A row that is longer than this and than its reductions is shared among several teams, each of which repeats those.
const MOST_COLUMNS_PER_TEAM: i64 = 8192;
/// As many threads as keep a GPU's memory busy.
const ENOUGH_THREADS: i64 = 1 << 16;
/// How many elements of the large operands, together, a thread keeps in registers.
const MOST_KEPT_ELEMENTS: i64 = 64;
const USUAL_TURNS: i64 = 4;
const MOST_UNROLLED_TURNS: i64 = 8;

pub fn by_teams(loops: &Loops) -> Option<Lowered> {
    let reductions = long_reductions(loops);
    let terms = reductions.iter().map(|(_, reduction)| reduction.terms).max()?;
    let has_columns = |count: usize| loops.dims[count..].iter().any(|&size| size > 1);
    let along_rows = reductions.iter().filter(|(count, reduction)| reduction.is_contiguous || has_columns(*count));
    match along_rows.map(|&(count, _)| count).max() {
        Some(count) => Some(along_rows_of(loops, count, terms)),
        None => down_columns(loops, terms),
    }
}

fn along_rows_of(loops: &Loops, row_dims: usize, terms: i64) -> Lowered {
    let (row_sizes, column_sizes) = loops.dims.split_at(row_dims);
    let (rows, columns): (i64, i64) = (row_sizes.iter().product(), column_sizes.iter().product());
    let arrays = arrays_of(loops.fusion);
    widest(loops.fusion, lanes_dividing(terms, most_lanes(loops.fusion, &arrays)), |e, b, lanes| {
        let (unrolled_turns, vectors) = (unrolled_turns(loops, lanes), terms / lanes);
        let mut size = power_of_two_from(vectors / unrolled_turns.max(USUAL_TURNS)).max(WARP / lanes);
        while unrolled_turns > 1 && rows * size < ENOUGH_THREADS && 2 * size <= vectors {
            size *= 2;
        }
        let size = size.min(BLOCK_THREADS).min(power_of_two_from(vectors + 1) / 2);
        let column_lanes = lanes_dividing(columns, lanes);
        let share = columns.min(MOST_COLUMNS_PER_TEAM.max(terms)) / column_lanes;
        let pieces = ceil_div(columns / column_lanes, share);
        let (mut team, number, exists) = form_teams(b, rows * pieces, size, 1);
        (team.lanes, team.unrolled_turns) = (lanes, unrolled_turns);
        e.share_reductions(team.clone());
        let (row, start) = (delinearize(&number.floor_div(pieces), row_sizes), number.modulo(pieces) * share);
        team.deal(b, (&start, share, columns / column_lanes), &[], |b, vector, _, _| {
            let index = [row.clone(), delinearize(&vector_at(&vector, column_lanes), column_sizes)].concat();
            b.when_speculative(exists, |b| loops.body(e, b, &index));
            Vec::new()
        });
    })
}

/// `None` if the results alone make enough threads.
fn down_columns(loops: &Loops, terms: i64) -> Option<Lowered> {
    let results: i64 = loops.dims.iter().product();
    let most = most_trailing_lanes(loops);
    (results / most < ENOUGH_THREADS).then(|| {
        widest(loops.fusion, most, |e, b, lanes| {
            // Neighbours are to read at least 64 bytes together.
            let vectors = results / lanes;
            let least_stride = power_of_two_from(vectors).min((16 / lanes).max(4));
            let size = power_of_two_from(ENOUGH_THREADS / vectors).min(power_of_two_from(terms / USUAL_TURNS));
            let size = size.min(BLOCK_THREADS / least_stride);
            let (mut team, vector, exists) =
                form_teams(b, vectors, size, power_of_two_from(vectors).min(BLOCK_THREADS / size));
            team.unrolled_turns = unrolled_turns(loops, lanes);
            let is_first = b.is_within(&team.member, 1);
            e.share_reductions(team);
            let stores = b.and(is_first, exists);
            b.when_speculative(stores, |b| loops.body(e, b, &delinearize(&vector_at(&vector, lanes), &loops.dims)));
        })
    })
}

fn unrolled_turns(loops: &Loops, lanes: i64) -> i64 {
    let arrays = arrays_of(loops.fusion);
    let largest = arrays.iter().map(|array| array.element_count()).fold(0, i64::max);
    let words =
        arrays.iter().filter(|array| array.element_count() == largest).map(|array| array.ty.bytes().div_ceil(4));
    let kept = power_of_two_from(MOST_KEPT_ELEMENTS / words.sum::<usize>().max(2) as i64 + 1) / 2;
    (most_copies(loops.fusion, &arrays).min(kept) / lanes).clamp(1, MOST_UNROLLED_TURNS)
}

/// Those with a term for each thread of a warp, each with the number of leading dimensions that its index depends on.
fn long_reductions(loops: &Loops) -> Vec<(usize, ReductionAccess)> {
    let mut accesses = Accesses::new(loops.fusion);
    let index = accesses.any_index(&loops.dims);
    loops.follow(&mut accesses, &index);
    let with_count = |reduction: ReductionAccess| {
        let mut count = 0;
        // Any other variable may depend on every dimension.
        let dims_until = |var: Var| index.iter().position(|at| *at == var.into()).map_or(index.len(), |dim| dim + 1);
        reduction.index.iter().for_each(|at| at.visit_vars(&mut |&var| count = count.max(dims_until(var))));
        (count, reduction)
    };
    accesses.reductions.into_iter().filter(|reduction| reduction.terms >= WARP).map(with_count).collect()
}
