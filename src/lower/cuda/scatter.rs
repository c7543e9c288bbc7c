//! The skeleton for a scatter in which several updates may have the same target, such as an embedding's gradient.
//!
//! It sorts the updates by target, and one thread applies all those of a target in their original order. So it needs
//! no atomics, and gives the same bits as a sequential loop. It is chosen when at least 64 updates may collide, and any
//! two windows either coincide or are disjoint. Otherwise each thread of `loops` goes through the updates in order.
//!
//! ```text
//! kernel 1   a thread for each update           key = target offset << index_bits | update's index
//! sort       the keys, with the sort skeleton   the updates of one target are then a contiguous segment
//! kernel 2   a thread for each sorted key and each vector of the window
//!              if the key is the first of its segment
//!                find the segment's end by binary search
//!                for each key in the segment    array[target] = combine(array[target], update)
//! ```
//!
//! The keys are in global memory. Only the sort uses shared memory.

use super::grid::for_threads;
use super::sort::sort;
use super::vectorize::{build_vectorized, most_trailing_lanes};
use crate::array::{ArrayShape, ElementType, Shape};
use crate::hlo::{self, Direction, Module, Op};
use crate::index::{Expr, delinearize, vector_at};
use crate::kernel::{Access, Binary, BufferId, Builder, Predicate, Prim, Value};
use crate::lower::element::Elements;
use crate::lower::skeleton::{Loops, Sort};
use crate::lower::{Argument, Fusion, Launch, Lowered};
use std::ops::Range;

/// With fewer updates than this, a thread goes through them all in less time than the sort takes. An estimate.
const FEWEST_UPDATES: i64 = 64;
/// The bits that a key may use: those of a positive `i64`, less one to spare.
const KEY_BITS: i64 = 62;

/// The temporaries, each of which holds all the keys. Number 0 is the sort's own.
const UNSORTED_KEYS: Argument = Argument::Temporary(1);
const SORTED_KEYS: Argument = Argument::Temporary(2);
const TEMPORARY_COUNT: usize = 3;

/// `None` if there are few updates, if windows may overlap in part, or if a key would be too wide.
pub fn sorted_by_target(loops: &Loops) -> Option<Lowered> {
    let (update_sizes, window_sizes) = loops.dims.split_at(loops.first_vector_dim);
    let ordered_iterations =
        |dims: Range<usize>| -> i64 { dims.filter(|&dim| loops.is_ordered[dim]).map(|dim| loops.dims[dim]).product() };
    let colliding_updates = ordered_iterations(0..loops.first_vector_dim);
    let may_overlap_in_part = ordered_iterations(loops.first_vector_dim..loops.dims.len()) > 1;
    let count: i64 = update_sizes.iter().product();
    let keys = Keys {
        count,
        index_bits: i64::from(count.ilog2() + 1),
        no_target: loops.fusion.computation.result_shape().arrays()[0].element_count(),
    };
    let keys_fit = keys.no_target >> (KEY_BITS - keys.index_bits) == 0;
    if colliding_updates < FEWEST_UPDATES || may_overlap_in_part || !keys_fit {
        return None;
    }
    let scatter = Scatter { loops, update_sizes, window_sizes, keys };
    // Updates in different batches never meet, so each batch's keys are sorted apart.
    let batches: i64 = update_sizes.iter().zip(&loops.is_ordered).take_while(|(_, is)| !**is).map(|it| it.0).product();
    let before = [scatter.compute_keys()].into_iter().chain(sort_keys(loops.fusion, [batches, count / batches]));
    let mut lowered = scatter.apply_updates();
    lowered.launches.splice(0..0, before);
    lowered.temporaries = vec![count as u64 * u64::from(Prim::I64.bytes()); TEMPORARY_COUNT];
    Some(lowered)
}

/// The format of the sort keys, one for each update.
#[derive(Clone, Copy)]
struct Keys {
    count: i64,
    /// The low bits hold the update's index, and the bits above them its target's offset.
    index_bits: i64,
    /// The offset that stands for a window out of bounds: one past the array's last.
    no_target: i64,
}

impl Keys {
    /// Adds an array of keys to the kernel's arguments.
    fn declare(self, b: &mut Builder, written: bool) -> BufferId {
        b.argument(Prim::I64, self.count, Access { written, may_alias: false })
    }
}

struct Scatter<'a> {
    loops: &'a Loops<'a>,
    /// The extents of the loops that number the updates.
    update_sizes: &'a [i64],
    /// The extents of the loops within one update's window.
    window_sizes: &'a [i64],
    keys: Keys,
}

impl Scatter<'_> {
    fn compute_keys(&self) -> Launch {
        let (mut e, mut b) = Elements::start(self.loops.fusion);
        let buffer = self.keys.declare(&mut b, true);
        for_threads(&mut b, self.keys.count, |b, update| {
            let window_start = [delinearize(&update, self.update_sizes), vec![0.into(); self.window_sizes.len()]];
            let (target, is_in_bounds) = self.loops.scatter_target(&mut e, b, &window_start.concat());
            let (target, low_bits) = (b.index_value(&target), b.index_value(&update));
            let target = b.select(is_in_bounds, target, self.keys.no_target);
            let high_bits = b.shl(target, self.keys.index_bits);
            let key = b.or(high_bits, low_bits);
            b.store(buffer, &update, key);
        });
        let mut launch = e.finish(b).launches.remove(0);
        launch.arguments.push(UNSORTED_KEYS);
        launch
    }

    fn apply_updates(&self) -> Lowered {
        let (loops, keys) = (self.loops, self.keys);
        let mut lowered = build_vectorized(loops.fusion, most_trailing_lanes(loops), |e, b, lanes| {
            let sorted = SortedKeys { buffer: keys.declare(b, false), keys };
            let vectors = self.window_sizes.iter().product::<i64>() / lanes;
            for_threads(b, keys.count * vectors, |b, thread| {
                let start = thread.floor_div(vectors);
                let in_window = delinearize(&vector_at(&thread.modulo(vectors), lanes), self.window_sizes);
                let starts_segment = sorted.starts_segment(b, &start);
                b.when(starts_segment, |b| {
                    let end = sorted.segment_end(b, &start);
                    b.for_range(&start, &end, |b, position| {
                        let update = sorted.update(b, &position);
                        loops.body(e, b, &[delinearize(&update, self.update_sizes), in_window].concat());
                    });
                });
            });
        });
        lowered.launches[0].arguments.push(SORTED_KEYS);
        lowered
    }
}

/// The launches that sort each row of keys, for the same machine and flags as `scatter`.
fn sort_keys(scatter: Fusion, dims: [i64; 2]) -> Vec<Launch> {
    let mut module = Module::new("keys");
    let mut b = hlo::Builder::new(&mut module);
    let keys = b.parameter(ArrayShape::new(ElementType::S64, dims));
    let pair = vec![Shape::from(ArrayShape::scalar(ElementType::S64)); 2];
    let comparator = b.computation("less", &pair, |b, pair| b.compare(Direction::Lt, pair[0], pair[1]));
    let sorted = b.apply(Op::Sort { dim: 1, stable: true, comparator }, &[keys]);
    let computation = b.finish("sort", sorted);
    let fusion = Fusion {
        module: &module,
        computation: &computation,
        kind: &hlo::FusionKind::Sort,
        limits: hlo::Limits::NONE,
        ..scatter
    };
    let mut launches = sort(&Sort::of(fusion)).launches;
    for argument in launches.iter_mut().flat_map(|launch| &mut launch.arguments) {
        *argument = match argument {
            Argument::Operand(_) => UNSORTED_KEYS,
            Argument::Output(_) => SORTED_KEYS,
            Argument::Temporary(_) | Argument::Sizes => *argument,
        };
    }
    launches
}

/// The keys, ascending within each batch. A *segment* is a maximal range of them with the same target.
struct SortedKeys {
    buffer: BufferId,
    keys: Keys,
}

impl SortedKeys {
    /// The target of the key at `position`, which is clamped to be in bounds.
    fn target(&self, b: &mut Builder, position: &Expr) -> Value {
        let position = b.clamp_index(position, self.keys.count);
        let key = b.load(self.buffer, &position);
        b.lshr(key, self.keys.index_bits)
    }

    /// The index of the update whose key is at `position`.
    fn update(&self, b: &mut Builder, position: &Expr) -> Expr {
        let key = b.load(self.buffer, position);
        let update = b.and(key, (1 << self.keys.index_bits) - 1);
        b.as_index(update, 0, self.keys.count - 1)
    }

    /// Whether the key at `position` is the first of a segment whose target is in bounds.
    fn starts_segment(&self, b: &mut Builder, position: &Expr) -> Value {
        let (target, previous) = (self.target(b, position), self.target(b, &(position - 1)));
        let (is_first, differs) = (b.is_within(position, 1), b.compare(Predicate::Ne, target, previous));
        let is_new = b.or(is_first, differs);
        let is_in_bounds = b.compare(Predicate::Ne, target, self.keys.no_target);
        b.and(is_new, is_in_bounds)
    }

    /// One past the last position of the segment that begins at `start`. A binary search, whose step halves each time.
    fn segment_end(&self, b: &mut Builder, start: &Expr) -> Expr {
        let Keys { count, index_bits, .. } = self.keys;
        let (target, first) = (self.target(b, start), b.index_value(start));
        let first_step = b.bits(Prim::I64, 1 << (index_bits - 1));
        let last = b.fold(index_bits, &[first], |b, iteration, state| {
            let (last, iteration) = (state[0], b.index_value(&iteration));
            let step = b.lshr(first_step, iteration);
            let probe = b.add(last, step);
            let probe = b.binary(Binary::Min, probe, count - 1);
            let position = b.as_index(probe, 0, count - 1);
            let found = self.target(b, &position);
            let is_same = b.compare(Predicate::Eq, found, target);
            vec![b.select(is_same, probe, last)]
        })[0];
        b.as_index(last, 0, count - 1) + 1
    }
}
