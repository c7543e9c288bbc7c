//! Cumulative reductions in one pass.

use super::{register_lanes, share, task_count};
use crate::array::ElementType;
use crate::index::Expr;
use crate::kernel::{BufferId, Builder, Prim, Value};
use crate::lower::Lowered;
use crate::lower::element::{Elements, load, store};
use crate::lower::math::memory_prim;
use crate::lower::skeleton::Scan;

/// A strip of columns is long enough to stream from memory, and its running values stay in the nearest cache.
const STRIP_VECTORS: std::ops::RangeInclusive<i64> = 16..=256;

pub fn scan(scan: &Scan) -> Lowered {
    let (mut e, mut b) = Elements::start(scan.fusion);
    let tasks = task_count(
        &scan.fusion.machine,
        scan.dims.iter().product::<i64>() as f64 * scan.fusion.computation.insts.len() as f64 / 8.0,
    );
    match scan.column_dims.iter().product() {
        1 => scan.along_rows(&mut e, &mut b, tasks),
        columns => scan.down_columns(&mut e, &mut b, tasks, columns),
    }
    e.finish(b)
}

impl Scan<'_> {
    /// Each vector is scanned within its register, so only one operation for each waits for the vector before.
    fn along_rows(&self, e: &mut Elements, b: &mut Builder, tasks: i64) {
        let (rows, lanes): (i64, i64) = (self.outer_dims.iter().product(), register_lanes(&b.machine).min(self.length));
        let (first, last) = share(&b.tasks(tasks.min(rows)), tasks.min(rows), rows);
        let (initial, vectors) = (e.terms(b, self.combiner, self.inits, &[]), self.length / lanes);
        let blocks = self.blocks(vectors);
        b.for_range(&first, &last, |b, row| {
            // Stores a vector of results, and gives the total of its own terms in every lane.
            let mut scan_vector = |b: &mut Builder, done: Expr, lanes: i64, before: &[Value]| {
                let start = if self.reverse { Expr::from(self.length - lanes) - done } else { done };
                let index = self.index(&row, start + Expr::lane(lanes as u32), &0.into());
                let terms = e.terms(b, self.combiner, self.inputs, &index);
                let within = self.scan_lanes(b, terms, lanes as u32);
                let results = self.extend(b, before, &within);
                self.store(e, b, &index, &results);
                let last = if self.reverse { 0 } else { lanes as u32 - 1 };
                shuffle_all(b, &within, &vec![last; lanes as usize])
            };
            let initial: Vec<Value> = initial.iter().map(|&value| b.splat(value, lanes as u32)).collect();
            let state = b.fold(vectors, &blocks.running_state(&initial), |b, vector, state| {
                let total = scan_vector(b, &vector * lanes, lanes, self.total(state));
                self.advance(b, blocks, &vector, state, &total)
            });
            let rest = self.length % lanes;
            if rest > 0 {
                let before: Vec<Value> = self.total(&state).iter().map(|&value| b.lane(value, 0)).collect();
                scan_vector(b, (self.length - rest).into(), rest, &before);
            }
        });
    }

    /// In each round, the later half of every group of lanes takes in the total of the earlier half.
    fn scan_lanes(&self, b: &mut Builder, terms: Vec<Value>, lanes: u32) -> Vec<Value> {
        let in_order = |lane: u32| if self.reverse { lanes - 1 - lane } else { lane };
        let mut values: Vec<Value> = terms.into_iter().map(|term| b.splat(term, lanes)).collect();
        for half in (0..lanes.next_power_of_two().ilog2()).map(|bit| 1 << bit) {
            let is_later: Vec<i64> = (0..lanes).map(|lane| (in_order(lane) & half != 0).into()).collect();
            let end_of_earlier_half = |step: u32| (step & !(2 * half - 1)) + half - 1;
            let picks = (0..lanes).map(|lane| in_order(end_of_earlier_half(in_order(lane)).min(lanes - 1)));
            let (earlier, is_later) =
                (shuffle_all(b, &values, &Vec::from_iter(picks)), b.integers(Prim::I1, &is_later));
            let merged = self.extend(b, &earlier, &values);
            values = merged.into_iter().zip(values).map(|(merged, own)| b.select(is_later, merged, own)).collect();
        }
        values
    }

    /// Each lane follows a column. A row's last vector overlaps the one before, which is in the same strip.
    fn down_columns(&self, e: &mut Elements, b: &mut Builder, tasks: i64, columns: i64) {
        let (outer, lanes): (i64, i64) = (self.outer_dims.iter().product(), register_lanes(&b.machine).min(columns));
        let vectors = (columns + lanes - 1) / lanes;
        let strips = (tasks / outer).min(vectors / STRIP_VECTORS.start()).max(vectors / STRIP_VECTORS.end()).max(1);
        let tasks = tasks.min(outer * strips);
        let (first, last) = share(&b.tasks(tasks), tasks, outer * strips);
        let blocks = self.blocks(self.length);
        let initial = e.terms(b, self.combiner, self.inits, &[]);
        let initial = blocks.running_state(&initial);
        let types = self.types.iter().map(|&ty| self.combiner.wide(ty)).cycle().take(initial.len());
        let carries: Vec<(BufferId, ElementType)> =
            types.map(|ty| (b.local(memory_prim(ty), (vectors / strips + 1) * lanes), ty)).collect();
        let store_carry = |b: &mut Builder, slot: &Expr, carry: &[Value]| {
            carries.iter().zip(carry).for_each(|(&(buffer, ty), &value)| store(b, buffer, ty, slot, value));
        };
        b.for_range(&first, &last, |b, strip| {
            let (start, end) = share(&strip.modulo(strips), strips, vectors);
            let slot = |vector: &Expr| (vector - &start) * lanes + Expr::lane(lanes as u32);
            b.for_range(&start, &end, |b, vector| store_carry(b, &slot(&vector), &initial));
            b.repeat(self.length, |b, done| {
                let place = if self.reverse { Expr::from(self.length - 1) - &done } else { done.clone() };
                b.for_range(&start, &end, |b, vector| {
                    let column = b.index_min(&(&vector * lanes), columns - lanes) + Expr::lane(lanes as u32);
                    let (index, slot) = (self.index(&strip.floor_div(strips), place, &column), slot(&vector));
                    let carry: Vec<Value> = carries.iter().map(|&(buffer, ty)| load(b, buffer, ty, &slot)).collect();
                    let terms = e.terms(b, self.combiner, self.inputs, &index);
                    let carry = self.advance(b, blocks, &done, &carry, &terms);
                    store_carry(b, &slot, &carry);
                    self.store(e, b, &index, self.total(&carry));
                });
            });
        });
    }
}

fn shuffle_all(b: &mut Builder, vectors: &[Value], picks: &[u32]) -> Vec<Value> {
    vectors.iter().map(|&vector| b.shuffle(vector, vector, picks.iter().copied())).collect()
}
