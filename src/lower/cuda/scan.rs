//! The skeleton for a scan, such as a cumulative sum. It takes one pass and no shared memory.
//!
//! Every scan fusion gets it; the `expand` pass has already cut long scans into shorter ones. If the scanned axis is
//! the innermost, each row has a [thread group](ThreadGroup):
//!
//! ```text
//! grid      a group for each row: a warp, or part of one for a short row
//! group     for each `size` vectors of the row, one for each thread
//!             each thread scans the lanes of its vector               in registers
//!             the group scans the threads' totals                     butterfly shuffles
//!             each thread stores carry + lower ranks + own prefixes
//!             carry += the group's total
//! ```
//!
//! Otherwise the columns are independent and contiguous, and threads need not cooperate:
//!
//! ```text
//! grid      a thread for each vector of columns
//! thread    for each position along the axis:  total += input;  store total
//! ```

use super::grid::{WARP_SIZE, ceil_power_of_two, for_threads, power_of_two_dividing};
use super::thread_group::{GroupLayout, ThreadGroup};
use super::vectorize::{arrays_of, build_vectorized, most_lanes};
use crate::index::{Expr, vector_at};
use crate::kernel::{Builder, Value};
use crate::lower::element::Elements;
use crate::lower::skeleton::Scan;
use crate::lower::{Lowered, ceil_div};

pub fn scan(scan: &Scan) -> Lowered {
    let lanes_dividing = |size| power_of_two_dividing(size, most_lanes(scan.fusion, &arrays_of(scan.fusion)));
    match scan.column_dims.iter().product() {
        1 => build_vectorized(scan.fusion, lanes_dividing(scan.length), |e, b, lanes| scan_rows(scan, e, b, lanes)),
        columns => {
            build_vectorized(scan.fusion, lanes_dividing(columns), |e, b, lanes| scan_columns(scan, e, b, lanes))
        }
    }
}

fn scan_columns(scan: &Scan, e: &mut Elements, b: &mut Builder, lanes: i64) {
    let vectors = scan.column_dims.iter().product::<i64>() / lanes;
    for_threads(b, scan.outer_dims.iter().product::<i64>() * vectors, |b, thread| {
        let (outer, columns) = (thread.floor_div(vectors), vector_at(&thread.modulo(vectors), lanes));
        let initial = e.terms(b, scan.combiner, scan.inits, &[]);
        let initial = Vec::from_iter(initial.into_iter().map(|value| b.splat(value, lanes as u32)));
        let summation = scan.blocks(scan.length);
        b.fold(scan.length, &summation.running_state(&initial), |b, iteration, state| {
            let position = if scan.reverse { Expr::from(scan.length - 1) - &iteration } else { iteration.clone() };
            let index = scan.index(&outer, position, &columns);
            let terms = e.terms(b, scan.combiner, scan.inputs, &index);
            let state = scan.advance(b, summation, &iteration, state, &terms);
            scan.store(e, b, &index, scan.total(&state));
            state
        });
    });
}

fn scan_rows(scan: &Scan, e: &mut Elements, b: &mut Builder, lanes: i64) {
    let (rows, vectors) = (scan.outer_dims.iter().product(), scan.length / lanes);
    let size = ceil_power_of_two(vectors).min(WARP_SIZE);
    let group = ThreadGroup::launch(b, GroupLayout { count: rows, size, stride: 1 });
    let initial = e.terms(b, scan.combiner, scan.inits, &[]);
    let iterations = ceil_div(vectors, size);
    let summation = scan.blocks(iterations);
    // Maps between a lane and its position in the order of the scan, either way.
    let in_scan_order = |lane: i64| if scan.reverse { lanes - 1 - lane } else { lane };
    b.fold(iterations, &summation.running_state(&initial), |b, iteration, state| {
        // Threads past the end of the row scan its last vector again. They come last, so no stored result includes it.
        let position = &iteration * size + &group.rank;
        let clamped = b.index_min(&position, vectors - 1);
        let vector = if scan.reverse { Expr::from(vectors - 1) - clamped } else { clamped };
        let index = scan.index(&group.index, vector_at(&vector, lanes), &0.into());
        let terms = e.terms(b, scan.combiner, scan.inputs, &index);

        let mut prefixes: Vec<Vec<Value>> = Vec::new();
        for lane in (0..lanes).map(in_scan_order) {
            let term = Vec::from_iter(terms.iter().map(|&vector| b.lane(vector, lane as u32)));
            prefixes.push(prefixes.last().map_or(term.clone(), |before| scan.extend(b, before, &term)));
        }
        let own_total = prefixes.last().expect("a vector has a lane").clone();
        let GroupScan { before, total } = scan_group(scan, b, &group, scan.total(state), own_total);
        let by_lane =
            Vec::from_iter((0..lanes).map(|lane| scan.extend(b, &before, &prefixes[in_scan_order(lane) as usize])));
        let results: Vec<Value> =
            (0..terms.len()).map(|array| b.vector(by_lane.iter().map(|result| result[array]).collect())).collect();

        let is_in_row = b.is_within(&position, vectors);
        let stores = b.and(is_in_row, group.is_active);
        b.when(stores, |b| scan.store(e, b, &index, &results));
        scan.advance(b, summation, &iteration, state, &total)
    });
}

/// An exclusive scan across a group's threads.
struct GroupScan {
    /// The carry, combined with the values of all lower ranks.
    before: Vec<Value>,
    /// The values of all ranks combined, without the carry.
    total: Vec<Value>,
}

/// Each shuffle doubles the aligned range of ranks whose total a thread has. The partners that were lower together
/// cover exactly the ranks below the thread's own.
fn scan_group(scan: &Scan, b: &mut Builder, group: &ThreadGroup, carry: &[Value], own: Vec<Value>) -> GroupScan {
    let (mut total, mut partners) = (own, Vec::new());
    for distance in (0..group.size.ilog2()).map(|bit| 1 << bit) {
        let partner = group.shuffle_xor(b, &total, distance);
        total = partner.merge_in_order(b, &total, &|b, earlier, later| scan.extend(b, earlier, later));
        partners.push(partner);
    }
    let before = partners.into_iter().rev().fold(carry.to_vec(), |before, partner| {
        let extended = scan.extend(b, &before, &partner.values);
        b.select_all(partner.is_lower, &extended, &before)
    });
    GroupScan { before, total }
}
