//! Schedules a scatter whose windows may coincide. The updates are sorted by their target, and a thread then applies all
//! those of one target in their order. So nothing needs atomics, and the bits are those of one pass over the updates.

use super::access::{most_trailing_lanes, vector_at, widest};
use super::for_threads;
use super::sort::sort;
use crate::array::{ArrayShape, ElementType, Shape};
use crate::hlo::{self, Direction, Module, Op};
use crate::index::{Expr, delinearize};
use crate::kernel::{Access, BufferId, Builder, Predicate, Prim, Value};
use crate::lower::element::Elements;
use crate::lower::skeleton::{Loops, Sort};
use crate::lower::{Argument, Fusion, Lowered};

/// A thread goes through fewer updates than this in less time than sorting them takes.
const FEWEST_UPDATES: i64 = 64;

/// `None` if there are few updates, or windows may overlap in part.
pub fn by_target(loops: &Loops) -> Option<Lowered> {
    let (outer, window) = loops.dims.split_at(loops.first_vector_dim);
    let ordered = |dims: std::ops::Range<usize>| {
        dims.filter(|&dim| loops.is_ordered[dim]).map(|dim| loops.dims[dim]).product::<i64>()
    };
    // A key is a target's offset above the update's number. An update that is out of bounds gets the offset `nowhere`.
    let (count, nowhere) =
        (outer.iter().product::<i64>(), loops.fusion.computation.result_shape().arrays()[0].element_count());
    let shift = i64::from(count.ilog2() + 1);
    if ordered(0..outer.len()) < FEWEST_UPDATES
        || ordered(outer.len()..loops.dims.len()) > 1
        || nowhere >> (62 - shift) > 0
    {
        return None;
    }
    let with_keys = |b: &mut Builder, written| b.argument(Prim::I64, count, Access { written, may_alias: false });

    let (mut e, mut b) = Elements::start(loops.fusion);
    let keys = with_keys(&mut b, true);
    for_threads(&mut b, count, |b, number| {
        let index = [delinearize(&number, outer), vec![0.into(); window.len()]].concat();
        let (target, inside) = loops.scatter_target(&mut e, b, &index);
        let (target, own) = (b.index_value(&target), b.index_value(&number));
        let target = b.select(inside, target, nowhere);
        let upper = b.shl(target, shift);
        let key = b.or(upper, own);
        b.store(keys, &number, key);
    });
    let mut keying = e.finish(b).launches.remove(0);
    keying.arguments.push(Argument::Temporary(1));

    let mut lowered = widest(loops.fusion, most_trailing_lanes(loops), |e, b, lanes| {
        let sorted = SortedKeys { buffer: with_keys(b, false), count, shift };
        let vectors = window.iter().product::<i64>() / lanes;
        for_threads(b, count * vectors, |b, thread| {
            let (start, within) =
                (thread.floor_div(vectors), delinearize(&vector_at(&thread.modulo(vectors), lanes), window));
            let leads = sorted.leads(b, &start, nowhere);
            b.when(leads, |b| {
                let end = sorted.end_of_run(b, &start);
                b.for_range(&start, &end, |b, place| {
                    let number = sorted.number(b, &place);
                    loops.body(e, b, &[delinearize(&number, outer), within].concat());
                });
            });
        });
    });
    lowered.launches[0].arguments.push(Argument::Temporary(2));
    let mut sorting = sort_keys(loops.fusion, count).launches;
    for argument in sorting.iter_mut().flat_map(|launch| &mut launch.arguments) {
        *argument = match argument {
            Argument::Operand(_) => Argument::Temporary(1),
            Argument::Output(_) => Argument::Temporary(2),
            _ => *argument,
        };
    }
    lowered.launches.splice(0..0, [keying].into_iter().chain(sorting));
    lowered.temporaries = vec![count as u64 * u64::from(Prim::I64.bytes()); 3];
    Some(lowered)
}

/// It has one operand, one output and one temporary, all of a size.
fn sort_keys(like: Fusion, count: i64) -> Lowered {
    let mut module = Module::new("keys");
    let mut b = hlo::Builder::new(&mut module);
    let keys = b.parameter(ArrayShape::new(ElementType::S64, [count]));
    let pair = vec![Shape::from(ArrayShape::scalar(ElementType::S64)); 2];
    let comparator = b.computation("less", &pair, |b, pair| b.compare(Direction::Lt, pair[0], pair[1]));
    let sorted = b.apply(Op::Sort { dim: 0, stable: true, comparator }, &[keys]);
    let computation = b.finish("sort", sorted);
    sort(&Sort::of(Fusion { module: &module, computation: &computation, kind: &hlo::FusionKind::Sort, ..like }))
}

struct SortedKeys {
    buffer: BufferId,
    count: i64,
    shift: i64,
}

impl SortedKeys {
    fn target(&self, b: &mut Builder, place: &Expr) -> Value {
        let place = b.clamp_index(place, self.count);
        let key = b.load(self.buffer, &place);
        b.lshr(key, self.shift)
    }

    fn number(&self, b: &mut Builder, place: &Expr) -> Expr {
        let key = b.load(self.buffer, place);
        let number = b.and(key, (1 << self.shift) - 1);
        b.as_index(number, 0, self.count - 1)
    }

    /// Whether the update at `place` is the first of a target that exists.
    fn leads(&self, b: &mut Builder, place: &Expr, nowhere: i64) -> Value {
        let [target, before] = [place, &(place - 1)].map(|place| self.target(b, place));
        let (is_first, differs) = (b.is_within(place, 1), b.compare(Predicate::Ne, target, before));
        let (is_new, exists) = (b.or(is_first, differs), b.compare(Predicate::Ne, target, nowhere));
        b.and(is_new, exists)
    }

    /// Where the updates with the target of that at `start` end, by bisection.
    fn end_of_run(&self, b: &mut Builder, start: &Expr) -> Expr {
        let (target, first, longest) =
            (self.target(b, start), b.index_value(start), b.bits(Prim::I64, 1 << (self.shift - 1)));
        let last = b.fold(self.shift, &[first], |b, level, last| {
            let level = b.index_value(&level);
            let step = b.lshr(longest, level);
            let further = b.add(last[0], step);
            let further = b.binary(crate::kernel::Binary::Min, further, self.count - 1);
            let place = b.as_index(further, 0, self.count - 1);
            let found = self.target(b, &place);
            let is_same = b.compare(Predicate::Eq, found, target);
            vec![b.select(is_same, further, last[0])]
        });
        b.as_index(last[0], 0, self.count - 1) + 1
    }
}
