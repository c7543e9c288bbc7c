//! Sorts by merging runs: within a block's shared memory while they fit, and then with a launch for each doubling.
//! A thread finds the element that belongs at its place by bisection.

use super::team::WARP;
use super::{BLOCK_THREADS, ceil_div, for_threads, power_of_two_from};
use crate::index::Expr;
use crate::kernel::{Access, Binary, BufferId, Builder, Cast, Kernel, Predicate, Prim, Value};
use crate::lower::element::Elements;
use crate::lower::math::memory_prim;
use crate::lower::skeleton::{MergeInput, Sort};
use crate::lower::{Argument, Launch, Lowered};

/// A block sorts tiles of no more elements and bytes than these.
const LONGEST_TILE: i64 = 1024;
const MOST_TILE_BYTES: i64 = 16 << 10;
/// In global memory, a thread merges so many elements after one bisection.
const ELEMENTS_PER_THREAD: i64 = 8;

pub fn sort(sort: &Sort) -> Lowered {
    let element_bytes: usize = sort.types.iter().map(|ty| ty.bytes()).sum();
    let room = (1 << (MOST_TILE_BYTES / element_bytes as i64).max(1).ilog2()).min(LONGEST_TILE);
    let tile = power_of_two_from(sort.length).min(room);
    let mut lowered =
        sort_tiles(sort, tile, tile.max(BLOCK_THREADS.min(room).min(power_of_two_from(sort.rows * tile))));

    // The runs go back and forth so as to end in the outputs.
    let passes = sort.passes() - i64::from(tile.ilog2());
    let home = |pass: i64, number| {
        if (passes - pass) % 2 == 0 { Argument::Output(number) } else { Argument::Temporary(number) }
    };
    for argument in &mut lowered.launches[0].arguments {
        if let Argument::Output(number) = *argument {
            *argument = home(0, number);
        }
    }
    for pass in 0..passes {
        let arguments =
            [pass, pass + 1].into_iter().flat_map(|pass| (0..sort.types.len()).map(move |number| home(pass, number)));
        lowered.launches.push(Launch { kernel: merge_pass(sort, tile << pass), arguments: arguments.collect() });
    }
    if passes > 0 {
        lowered.temporaries =
            sort.types.iter().map(|ty| (sort.rows * sort.length) as u64 * ty.bytes() as u64).collect();
    }
    lowered
}

/// Each block has `slots` elements, in one tile or several.
fn sort_tiles(sort: &Sort, tile: i64, slots: i64) -> Lowered {
    let (mut e, mut b) = Elements::start(sort.fusion);
    let outputs: Vec<BufferId> = (0..sort.types.len()).map(|number| e.output(number)).collect();
    let halves = Vec::from_iter(sort.types.iter().map(|&ty| b.local(memory_prim(ty), 2 * slots)));
    let (tiles, threads) = (ceil_div(sort.length, tile), slots.clamp(WARP, BLOCK_THREADS));
    let (block, thread) = (b.tasks(ceil_div(sort.rows * tiles * tile, slots)), b.threads(threads));
    // The body gets a slot, and the row and place of the element there.
    let mut for_slots = |b: &mut Builder, body: &mut dyn FnMut(&mut Elements, &mut Builder, [&Expr; 3])| {
        b.repeat(ceil_div(slots, threads), |b, turn| {
            let slot = turn * threads + &thread;
            let number = &block * (slots / tile) + slot.floor_div(tile);
            let (row, place) = (number.floor_div(tiles), number.modulo(tiles) * tile + slot.modulo(tile));
            let guards = [(slot.clone(), slots), (row.clone(), sort.rows), (place.clone(), sort.length)];
            e.guarded(b, &guards, |e, b, inside| {
                if inside {
                    body(e, b, [&slot, &row, &place]);
                }
                Vec::new()
            });
        });
    };
    for_slots(&mut b, &mut |e, b, [slot, row, place]| {
        let values = sort.unsorted(e, b, row, place);
        sort.store(b, &halves, slot, &values);
    });
    let passes = i64::from(tile.ilog2());
    b.repeat(passes, |b, pass| {
        b.barrier();
        for_slots(b, &mut |_, b, [slot, _, place]| {
            let offset = |at: &Expr| pass.modulo(2) * slots + slot.floor_div(tile) * tile + at.modulo(tile);
            let merge = Merge { sort, from: &halves, offset: &offset, doublings: pass.clone() };
            let (heads, ends) = merge.find(b, place);
            let taken = merge.take(b, heads, ends).1;
            sort.store(b, &halves, &((&pass + 1).modulo(2) * slots + slot), &taken);
        });
    });
    // A thread reads only what it wrote itself.
    for_slots(&mut b, &mut |_, b, [slot, row, place]| {
        let values = sort.load(b, &halves, &(slot + passes % 2 * slots));
        sort.store(b, &outputs, &sort.offset(row, place), &values);
    });
    e.finish(b)
}

fn merge_pass(sort: &Sort, width: i64) -> Kernel {
    let (mut b, length) = (Builder::new(sort.fusion.machine), sort.length);
    let [from, to] = [false, true].map(|written| {
        let argument = |&ty| b.argument(memory_prim(ty), sort.rows * length, Access { written, may_alias: false });
        sort.types.iter().map(argument).collect::<Vec<_>>()
    });
    let count = if sort.is_consistent() { ELEMENTS_PER_THREAD.min(width) } else { 1 };
    let per_row = ceil_div(length, count);
    for_threads(&mut b, sort.rows * per_row, |b, thread| {
        let (row, first) = (thread.floor_div(per_row), thread.modulo(per_row) * count);
        let offset = |at: &Expr| sort.offset(&row, at);
        let merge = Merge { sort, from: &from, offset: &offset, doublings: i64::from(width.ilog2()).into() };
        let ((heads, ends), last) = (merge.find(b, &first), b.index_min(&(&first + count), length));
        b.fold_range(&first, &last, &heads, |b, place, heads| {
            let (takes_right, taken) = merge.take(b, [heads[0], heads[1]], ends);
            sort.store(b, &to, &offset(&place), &taken);
            let right_step = b.cast(Cast::Unsigned, takes_right, b.prim(heads[0]));
            let left_step = b.xor(right_step, 1);
            vec![b.add(heads[0], left_step), b.add(heads[1], right_step)]
        });
    });
    b.finish()
}

/// The merging of each two neighbouring runs of a row.
struct Merge<'a> {
    sort: &'a Sort<'a>,
    from: &'a [BufferId],
    offset: &'a dyn Fn(&Expr) -> Expr,
    /// A whole run has two to the power of this many elements.
    doublings: Expr,
}

impl Merge<'_> {
    /// In a type that holds any sum of a few places.
    fn number(&self, b: &mut Builder, index: &Expr) -> Value {
        let value = b.index_value(index);
        b.cast(Cast::Signed, value, if self.sort.length < 1 << 28 { Prim::I32 } else { Prim::I64 })
    }

    fn width(&self, b: &mut Builder) -> Value {
        let [one, doublings] = [&1.into(), &self.doublings].map(|index| self.number(b, index));
        b.shl(one, doublings)
    }

    /// The heads and ends of the runs when the element at `place` is the next to be merged.
    fn find(&self, b: &mut Builder, place: &Expr) -> ([Value; 2], [Value; 2]) {
        let (place, width) = (self.number(b, place), self.width(b));
        let both = b.add(width, width);
        let mask = b.sub(both, 1);
        let rank = b.and(place, mask);
        let start = b.sub(place, rank);
        let ends = [width, both].map(|size| {
            let end = b.add(start, size);
            b.binary(Binary::Min, end, self.sort.length)
        });
        if self.sort.is_consistent() {
            (self.heads_after(b, [start, ends[0]], ends, rank), ends)
        } else {
            self.narrow_to(b, [start, ends[0]], ends, rank)
        }
    }

    /// Whether the next element is the right run's, and that element.
    fn take(&self, b: &mut Builder, heads: [Value; 2], ends: [Value; 2]) -> (Value, Vec<Value>) {
        let [left, right] = heads.map(|head| self.load(b, head));
        let left = MergeInput { head: heads[0], end: ends[0], element: &left };
        self.sort.take_next(b, left, MergeInput { head: heads[1], end: ends[1], element: &right })
    }

    fn load(&self, b: &mut Builder, at: Value) -> Vec<Value> {
        let at = b.binary(Binary::UMin, at, self.sort.length - 1);
        let at = b.as_index(at, 0, self.sort.length - 1);
        self.sort.load(b, self.from, &(self.offset)(&at))
    }

    /// Where the runs are at once `count` elements have been merged, starting from `heads`.
    fn heads_after(&self, b: &mut Builder, heads: [Value; 2], ends: [Value; 2], count: Value) -> [Value; 2] {
        let furthest = b.add(heads[0], count);
        let sum = b.add(furthest, heads[1]);
        let least = b.sub(sum, ends[1]);
        let bounds = [b.binary(Binary::Max, least, heads[0]), b.binary(Binary::Min, furthest, ends[0])];
        let bounds = b.fold(&self.doublings + 1, &bounds, |b, _, bounds| {
            let both = b.add(bounds[0], bounds[1]);
            let probe = b.lshr(both, 1);
            let after = b.add(probe, 1);
            let partner = b.sub(sum, after);
            let (left, right) = (self.load(b, probe), self.load(b, partner));
            let (right_is_less, is_settled) =
                (self.sort.is_less(b, &right, &left), b.compare(Predicate::Eq, bounds[0], bounds[1]));
            let stays_low = b.or(right_is_less, is_settled);
            vec![b.select(stays_low, bounds[0], after), b.select(stays_low, probe, bounds[1])]
        });
        [bounds[0], b.sub(sum, bounds[0])]
    }

    /// The heads and ends of the parts of the runs that hold only the element of `rank`. It halves the merge again and
    /// again, at cuts that all threads share, so that none is lost or repeated whatever the comparator says.
    fn narrow_to(&self, b: &mut Builder, heads: [Value; 2], ends: [Value; 2], rank: Value) -> ([Value; 2], [Value; 2]) {
        let last = b.fold(&self.doublings + 1, &[heads, ends].concat(), |b, level, state| {
            let (width, level) = (self.width(b), self.number(b, &level));
            let (half, [left, right]) = (b.lshr(width, level), [0, 1].map(|run| b.sub(state[run + 2], state[run])));
            let size = b.add(left, right);
            let count = b.binary(Binary::Min, half, size);
            let cut = self.heads_after(b, [state[0], state[1]], [state[2], state[3]], count);
            let bit = b.and(rank, half);
            let is_before = b.compare(Predicate::Eq, bit, 0);
            let heads = [0, 1].map(|run| b.select(is_before, state[run], cut[run]));
            [heads, [0, 1].map(|run| b.select(is_before, cut[run], state[run + 2]))].concat()
        });
        ([last[0], last[1]], [last[2], last[3]])
    }
}
