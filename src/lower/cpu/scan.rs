//! The skeletons for cumulative reductions, such as `cumsum`. Both take one pass over the array.
//!
//! One is chosen for every fusion of kind `Scan`. If the scanned axis is the innermost, the lanes run along it:
//!
//! ```text
//! for each row                           divided among tasks
//!   for each vector of the row
//!     scan its lanes, in log2(lanes) rounds of shuffles
//!     output = combine(total, those);  total = combine(total, their last)
//! ```
//!
//! Otherwise each lane follows a column of its own:
//!
//! ```text
//! for each outer index, and strip of columns     divided among tasks
//!   for each position along the scanned axis
//!     for each vector of the strip               output = totals[vector] = combine(totals[vector], input)
//! ```

use super::tasks::{OwnRows, even_part, task_count};
use super::vectors::{overlapping_start, register_lanes};
use crate::array::ElementType;
use crate::index::{Expr, vector_at};
use crate::kernel::{BufferId, Builder, Prim, Value};
use crate::lower::element::{Elements, load, store};
use crate::lower::extent::Extent;
use crate::lower::math::memory_prim;
use crate::lower::skeleton::Scan;
use crate::lower::{Lowered, ceil_div};

/// Strips are not cut narrower than this to make tasks, so that they stream from memory. A guess.
const LEAST_STRIP_VECTORS: i64 = 16;
/// Strips are cut to about this width, so that their totals stay in L1. A guess: with AVX2 they take 8 KiB.
const MOST_STRIP_VECTORS: i64 = 256;
/// The elements that one of the fusion's instructions takes in a cycle. A guess, which only sets the number of tasks.
const ELEMENTS_PER_CYCLE: f64 = 8.0;

pub fn scan(scan: &Scan) -> Lowered {
    let (mut e, mut b) = Elements::start(scan.fusion);
    let (elements, instructions) = (scan.dims.iter().product::<i64>(), scan.fusion.computation.insts.len());
    let cycles = elements as f64 * instructions as f64 / ELEMENTS_PER_CYCLE;
    match scan.column_dims.iter().product() {
        1 => scan.along_rows(&mut e, &mut b, cycles),
        columns => scan.down_columns(&mut e, &mut b, cycles, columns),
    }
    e.finish(b)
}

impl Scan<'_> {
    /// The outer indices that are needed, and the steps along each line. A reversed scan starts in the padding.
    fn needed(&self) -> (Extent, Extent) {
        let extents = Extent::of_each(self.dims, &self.fusion.limits.outputs);
        let (outer, line) = (&extents[..self.outer_dims.len()], &extents[self.outer_dims.len()]);
        (Extent::merged(outer), if self.reverse { Extent::new(self.length, Vec::new()) } else { line.clone() })
    }

    /// Each vector is scanned on its own first, so only one operation for each waits for the vector before.
    fn along_rows(&self, e: &mut Elements, b: &mut Builder, cycles: f64) {
        let lanes = register_lanes(&b.machine).min(self.length);
        let (outer, line) = self.needed();
        let (rows, needed_vectors) = (OwnRows::declare(e, b, cycles, outer), line.whole_chunks(e, b, lanes));
        let (initial, vectors) = (e.terms(b, self.combiner, self.inits, &[]), self.length / lanes);
        let blocks = self.blocks(vectors);
        rows.for_each(e, b, |e, b, row| {
            // Stores the results for the `lanes` elements that follow the first `done`, whose total is `before`.
            // Returns the total of those lanes alone, in every lane.
            let mut scan_vector = |b: &mut Builder, done: Expr, lanes: i64, before: &[Value]| {
                let start = if self.reverse { Expr::from(self.length - lanes) - done } else { done };
                let index = self.index(&row, start + Expr::lane(lanes as u32), &0.into());
                let terms = e.terms(b, self.combiner, self.inputs, &index);
                let scanned = self.scan_lanes(b, terms, lanes as u32);
                let results = self.extend(b, before, &scanned);
                self.store(e, b, &index, &results);
                let last_lane = if self.reverse { 0 } else { lanes as u32 - 1 };
                shuffle_all(b, &scanned, &vec![last_lane; lanes as usize])
            };
            let initial: Vec<Value> = initial.iter().map(|&value| b.splat(value, lanes as u32)).collect();
            let state = b.fold(&needed_vectors, &blocks.running_state(&initial), |b, vector, state| {
                let total = scan_vector(b, &vector * lanes, lanes, self.total(state));
                self.advance(b, blocks, &vector, state, &total)
            });
            let remainder = self.length % lanes;
            if remainder > 0 {
                let before: Vec<Value> = self.total(&state).iter().map(|&value| b.lane(value, 0)).collect();
                scan_vector(b, (self.length - remainder).into(), remainder, &before);
            }
        });
    }

    /// An inclusive scan across a vector's lanes, by Sklansky's method. In each round, the lanes form groups of twice
    /// `half`, and the later half of each group takes in the total of the earlier half.
    fn scan_lanes(&self, b: &mut Builder, terms: Vec<Value>, lanes: u32) -> Vec<Value> {
        // Maps a lane to its step in the order of the scan, and a step back to its lane.
        let scan_order = |lane: u32| if self.reverse { lanes - 1 - lane } else { lane };
        let mut values: Vec<Value> = terms.into_iter().map(|term| b.splat(term, lanes)).collect();
        for half in (0..lanes.next_power_of_two().ilog2()).map(|bit| 1 << bit) {
            let end_of_earlier_half = |lane: u32| {
                let group_start = scan_order(lane) & !(2 * half - 1);
                scan_order((group_start + half - 1).min(lanes - 1))
            };
            let earlier = shuffle_all(b, &values, &Vec::from_iter((0..lanes).map(end_of_earlier_half)));
            let is_later: Vec<i64> = (0..lanes).map(|lane| (scan_order(lane) & half != 0).into()).collect();
            let is_later = b.integers(Prim::I1, &is_later);
            let merged = self.extend(b, &earlier, &values);
            values = b.select_all(is_later, &merged, &values);
        }
        values
    }

    /// The last vector of the columns may overlap the one before, which is in the same strip and so in the same task.
    fn down_columns(&self, e: &mut Elements, b: &mut Builder, cycles: f64, columns: i64) {
        let (outer, lanes): (i64, i64) = (self.outer_dims.iter().product(), register_lanes(&b.machine).min(columns));
        let (vectors, tasks) = (ceil_div(columns, lanes), task_count(&b.machine, cycles));
        let strips = (tasks / outer).min(vectors / LEAST_STRIP_VECTORS).max(vectors / MOST_STRIP_VECTORS).max(1);
        let (needed_outer, line) = self.needed();
        let needed_strips = Extent::merged(&[needed_outer, Extent::new(strips, Vec::new())]);
        let (own_strips, steps) = (OwnRows::declare(e, b, cycles, needed_strips), line.end(e, b));
        let blocks = self.blocks(self.length);
        let initial = blocks.running_state(&e.terms(b, self.combiner, self.inits, &[]));

        // A buffer for each value of the running state, with a slot for each column of a strip.
        let types = self.types.iter().map(|&ty| self.combiner.wide(ty)).cycle().take(initial.len());
        let states: Vec<(BufferId, ElementType)> =
            types.map(|ty| (b.local(memory_prim(ty), (vectors / strips + 1) * lanes), ty)).collect();
        let store_state = |b: &mut Builder, slot: &Expr, state: &[Value]| {
            states.iter().zip(state).for_each(|(&(buffer, ty), &value)| store(b, buffer, ty, slot, value));
        };
        own_strips.for_each(e, b, |e, b, number| {
            let (outer_index, strip) = (number.floor_div(strips), even_part(&number.modulo(strips), strips, vectors));
            let slot = |vector: &Expr| vector_at(&(vector - &strip.start), lanes);
            b.for_range(&strip.start, &strip.end, |b, vector| store_state(b, &slot(&vector), &initial));
            b.repeat(&steps, |b, step| {
                let position = if self.reverse { Expr::from(self.length - 1) - &step } else { step.clone() };
                b.for_range(&strip.start, &strip.end, |b, vector| {
                    let column = overlapping_start(b, &vector, lanes, columns) + Expr::lane(lanes as u32);
                    let (index, slot) = (self.index(&outer_index, position, &column), slot(&vector));
                    let state: Vec<Value> = states.iter().map(|&(buffer, ty)| load(b, buffer, ty, &slot)).collect();
                    let terms = e.terms(b, self.combiner, self.inputs, &index);
                    let state = self.advance(b, blocks, &step, &state, &terms);
                    store_state(b, &slot, &state);
                    self.store(e, b, &index, self.total(&state));
                });
            });
        });
    }
}

/// The same lanes of each of `vectors`.
fn shuffle_all(b: &mut Builder, vectors: &[Value], lanes: &[u32]) -> Vec<Value> {
    vectors.iter().map(|&vector| b.shuffle(vector, vector, lanes.iter().copied())).collect()
}
