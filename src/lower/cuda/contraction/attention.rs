//! Attention in one kernel, with an online softmax. Each warp has 16 rows of queries:
//!
//! ```text
//! for each slab of keys and values   multiply the queries by the keys, and finish each score where its sum is
//!                                    raise each row's maximum, and scale the sums so far to suit it
//!                                    multiply the scores' exponentials, still in registers, by the values
//! divide by each row's total
//! ```

use super::cores::Cores;
use super::slab::{Fetch, Matrix, Pipeline};
use super::tensor::{self, FRAGMENT, Fragments, round_to_tf32};
use crate::array::ElementType::F32;
use crate::hlo::indexing::GuardedIndex;
use crate::hlo::{Attention, GemmSizes, Op, Operand, Softmax, UnaryOp};
use crate::index::{Expr, delinearize};
use crate::kernel::{Binary, Builder, Predicate, Prim, TensorType, Value};
use crate::lower::cuda::access::lanes_dividing;
use crate::lower::cuda::team::WARP;
use crate::lower::cuda::{ceil_div, power_of_two_from};
use crate::lower::element::{Elements, round_sum};
use crate::lower::product::{Product, Side, add_sums};
use crate::lower::summation::Blocks;
use crate::lower::{Fusion, Lowered, math};

const MOST_WARPS: i64 = 4;
/// Of one column of a slab of keys or values.
const SLAB_BYTES: i64 = 128;
const TF32: Cores = Cores::Tensor(TensorType::Tf32);

/// What a thread has so far for its two rows. A row is shared by four neighbours.
struct Progress {
    /// The same in all four.
    largest: [Value; 2],
    /// Of this thread's exponentials only.
    totals: [Value; 2],
    /// For each eight columns: two lanes for each row.
    sums: Vec<Value>,
}

impl Progress {
    fn of(values: &[Value]) -> Self {
        Self { largest: [values[0], values[1]], totals: [values[2], values[3]], sums: values[4..].to_vec() }
    }

    fn values(&self) -> Vec<Value> {
        [&self.largest[..], &self.totals, &self.sums].concat()
    }

    /// Raises the rows' maxima to `largest`, and scales the sums to suit. Returns what is taken from each row's scores.
    fn raise(&mut self, b: &mut Builder, largest: [Value; 2]) -> [Value; 2] {
        let offsets = largest.map(|largest| {
            // A row that is all masked so far must give zeros, and not NaN.
            let (is_masked, zero) = (b.compare(Predicate::Eq, largest, f64::NEG_INFINITY), b.float(Prim::F32, 0.0));
            b.select(is_masked, zero, largest)
        });
        let scales = [0, 1].map(|row| exponential(b, self.largest[row], offsets[row]));
        self.totals = [0, 1].map(|row| b.binary(Binary::Mul, self.totals[row], scales[row]));
        let scales = b.vector(vec![scales[0], scales[0], scales[1], scales[1]]);
        self.sums.iter_mut().for_each(|sums| *sums = b.binary(Binary::Mul, *sums, scales));
        self.largest = largest;
        offsets
    }

    /// Takes in a slab's scores, which lie as `sums` do, and gives their exponentials.
    fn absorb(&mut self, b: &mut Builder, scores: &[[Value; 4]]) -> Vec<[Value; 4]> {
        let largest = [0, 1].map(|row| {
            let own = scores.iter().flat_map(|lanes| &lanes[2 * row..][..2]);
            let largest = own.fold(self.largest[row], |largest, &score| b.binary(Binary::Max, largest, score));
            across_row(b, Binary::Max, largest)
        });
        let offsets = self.raise(b, largest);
        let power = |lanes: &[Value; 4]| [0, 1, 2, 3].map(|lane| exponential(b, lanes[lane], offsets[lane / 2]));
        let powers: Vec<[Value; 4]> = scores.iter().map(power).collect();
        for (row, total) in self.totals.iter_mut().enumerate() {
            let own = powers.iter().flat_map(|lanes| &lanes[2 * row..][..2]).copied();
            let in_slab = own.reduce(|sum, power| b.add(sum, power)).expect("a slab has keys");
            *total = b.add(*total, in_slab);
        }
        powers
    }

    /// The progress over two runs of keys together.
    fn merge(b: &mut Builder, earlier: &[Value], later: &[Value]) -> Vec<Value> {
        let [mut earlier, mut later] = [earlier, later].map(Self::of);
        let largest = [0, 1].map(|row| b.binary(Binary::Max, earlier.largest[row], later.largest[row]));
        earlier.raise(b, largest);
        later.raise(b, largest);
        let totals = [0, 1].map(|row| b.add(earlier.totals[row], later.totals[row]));
        Self { largest, totals, sums: add_sums(b, &earlier.sums, &later.sums) }.values()
    }
}

/// `exp(score - offset)`.
fn exponential(b: &mut Builder, score: Value, offset: Value) -> Value {
    let exponent = b.binary(Binary::Sub, score, offset);
    math::elementwise(b, &Op::Unary(UnaryOp::Exp), &[F32], F32, &[exponent])
}

fn across_row(b: &mut Builder, op: Binary, value: Value) -> Value {
    [1, 2].into_iter().fold(value, |own, distance| {
        let other = b.warp_exchange(own, distance);
        b.binary(op, own, other)
    })
}

fn tensor_type(cores: Cores) -> TensorType {
    let Cores::Tensor(ty) = cores else { unreachable!("only attention for tensor cores is fused") };
    ty
}

/// The sums of one product as the rows' fragments of the next, for one step of its depth after another.
fn as_fragments(b: &mut Builder, cores: Cores, sums: &[[Value; 4]]) -> Vec<Value> {
    if cores == TF32 {
        let fragment = |lanes: &[Value; 4]| {
            let words = b.vector([0, 2, 1, 3].map(|lane| lanes[lane]).into());
            round_to_tf32(b, words)
        };
        return sums.iter().map(fragment).collect();
    }
    let fragment = |halves: &[[Value; 4]]| {
        let numbers = b.vector(halves.concat());
        let narrow = math::convert(b, F32, cores.factor_type(), numbers);
        let stored = math::to_memory(b, cores.factor_type(), narrow);
        b.reinterpret(stored, Prim::I32)
    };
    sums.chunks(2).map(fragment).collect()
}

/// The queries and the keys.
fn first_factors<'a>(fusion: Fusion<'a>, softmax: &'a Softmax<'a>, sizes: GemmSizes, cores: Cores) -> [Matrix<'a>; 2] {
    let first = Product::new(fusion, softmax.first.clone());
    [(softmax.keys.other(), sizes.m), (softmax.keys, sizes.k)].map(|(operand, size)| {
        let side = if operand == Operand::Lhs { Side::M } else { Side::N };
        Matrix::new(&first, side, cores, [sizes.batch, size, first.k()], move |[batch, free, term]| {
            let none = Expr::from(0);
            let at = if operand == softmax.keys { [batch, &none, free] } else { [batch, free, &none] };
            GuardedIndex::unguarded(softmax.factor_index(operand, at, term))
        })
    })
}

pub fn attention(fusion: Fusion) -> Lowered {
    let attention = Attention::ending_at(fusion.module, fusion.computation, fusion.computation.root);
    let Some(Attention { last, softmax: Some(softmax), .. }) = &attention else { unreachable!("a fused attention") };
    let sizes @ GemmSizes { batch: batches, m: row_count, n: width, k: key_count } = last.contraction.sizes();
    let [first, last] = [&softmax.first, last].map(|dot| Product::new(fusion, dot.clone()));
    let (mut first_cores, last_cores) = (Cores::of(&first), Cores::of(&last));
    let is_dealt = last_cores == TF32;
    // `ldmatrix` cannot both transpose and deal. TF32 holds the narrower types exactly.
    if is_dealt && !first_factors(fusion, softmax, sizes, first_cores)[1].along_depth {
        first_cores = TF32;
    }
    let [queries, keys] = first_factors(fusion, softmax, sizes, first_cores);
    let values = Matrix::of(&last, Side::N, last_cores);
    let [head, padded_width, padded_keys] =
        [first.k(), width, key_count].map(|size| power_of_two_from(size).max(FRAGMENT));
    let slab_keys = padded_keys.min(SLAB_BYTES / first_cores.factor_bytes().max(last_cores.factor_bytes()));
    let (warps, steps) =
        (power_of_two_from(ceil_div(row_count, FRAGMENT)).min(MOST_WARPS), ceil_div(key_count, slab_keys));

    let (mut e, mut b) = Elements::start(fusion);
    let (grid, stages) = ([batches, ceil_div(row_count, warps * FRAGMENT)], steps.min(2));
    let (block, thread) = (delinearize(&b.tasks(grid.iter().product()), &grid), b.threads(warps * WARP));
    let (batch, top, warp_top) = (&block[0], &block[1] * (warps * FRAGMENT), thread.floor_div(WARP) * FRAGMENT);
    let fragments = |slabs, cores, side, is_dealt| Fragments {
        slabs,
        ty: tensor_type(cores),
        side,
        lane: thread.modulo(WARP),
        is_dealt,
    };
    let of_queries = fragments(queries.allocate(&mut b, [warps * FRAGMENT, head], 1), first_cores, Side::M, false);
    let of_keys = fragments(keys.allocate(&mut b, [slab_keys, head], stages), first_cores, Side::N, is_dealt);
    let of_values = fragments(values.allocate(&mut b, [padded_width, slab_keys], stages), last_cores, Side::N, false);
    let load_all = |b: &mut Builder, of: &Fragments, stage: &Expr, depth: i64| {
        Vec::from_iter(
            (0..of.slabs.layout.width / FRAGMENT).map(|number| of.load(b, stage, &(number * FRAGMENT).into(), depth)),
        )
    };

    // The queries' copies end with those of the first slab.
    let once = Fetch { thread: &thread, stage: 0.into(), is_wanted: b.boolean(true) };
    for held in queries.fetch(&mut e, &mut b, &once, of_queries.slabs, [batch.clone(), top.clone(), 0.into()]) {
        held.store(&mut b);
    }
    let (zero, masked) = (b.float(Prim::F32, 0.0), b.float(Prim::F32, f64::NEG_INFINITY));
    let zeros = b.splat(zero, 4);
    let start =
        Progress { largest: [masked; 2], totals: [zero; 2], sums: vec![zeros; padded_width as usize / 8] }.values();
    let summation = last.blocks(steps, last_cores.additions(slab_keys));
    let end = Pipeline { thread: &thread, steps, stages }.run(
        (&mut e, &mut b),
        &summation.flat_state(&start),
        |e, b, fetch, step| {
            let mut held = keys.fetch(e, b, fetch, of_keys.slabs, [batch.clone(), step * slab_keys, 0.into()]);
            held.extend(values.fetch(e, b, fetch, of_values.slabs, [batch.clone(), 0.into(), step * slab_keys]));
            held
        },
        |e, b, step, state| {
            summation.flat_step(b, step, [&start, state], &Progress::merge, |b, progress| {
                let (stage, mut progress) = (step.modulo(stages), Progress::of(progress));
                let mut products = vec![zeros; slab_keys as usize / 8];
                for depth in (0..head).step_by(of_keys.depth() as usize) {
                    let (rows, columns) =
                        (of_queries.load(b, &0.into(), &warp_top, depth), load_all(b, &of_keys, &stage, depth));
                    products = tensor::multiply(b, of_keys.ty, &[rows], &columns, &products);
                }
                let scores_of = |(products, number): (Value, i64)| {
                    [0, 1, 2, 3].map(|lane| {
                        let [down, across] = tensor::sum_position([&of_queries, &of_keys], number % 2, lane);
                        let (row, key) = (&top + &warp_top + down, step * slab_keys + number / 2 * FRAGMENT + across);
                        let (product, exists) = (b.lane(products, lane as u32), b.is_within(&key, key_count));
                        let product = round_sum(b, &softmax.first.contraction, product);
                        let (id, index) = softmax.score([
                            batch,
                            &b.index_min(&row, row_count - 1),
                            &b.index_min(&key, key_count - 1),
                        ]);
                        let score = e.value_given(b, id, &index, (softmax.first.id, product));
                        let score = math::convert(b, fusion.computation.array(id).ty, F32, score);
                        b.select(exists, score, masked)
                    })
                };
                let scores: Vec<[Value; 4]> = products.into_iter().zip(0..).map(scores_of).collect();
                let powers = progress.absorb(b, &scores);
                for (rows, number) in as_fragments(b, last_cores, &powers).into_iter().zip(0..) {
                    let columns = load_all(b, &of_values, &stage, number * of_values.depth());
                    progress.sums = tensor::multiply(b, of_values.ty, &[rows], &columns, &progress.sums);
                }
                progress.values()
            })
        },
    );

    let (Progress { totals, sums, .. }, lanes) =
        (Progress::of(Blocks::total(&end, start.len())), lanes_dividing(last.minor_size(Side::N), 2));
    let totals = totals.map(|total| across_row(&mut b, Binary::Add, total));
    for (sums, number) in sums.into_iter().zip(0..) {
        for lane in (0..4).step_by(lanes as usize) {
            let [down, across] = tensor::sum_position([&of_queries, &of_values], number % 2, lane);
            let (row, column) = (&top + &warp_top + down, across + number / 2 * FRAGMENT + Expr::lane(lanes as u32));
            e.guarded(&mut b, &[(row.clone(), row_count), (column.clone(), width)], |e, b, inside| {
                if inside {
                    let own = b.lane_range(sums, lane as u32, lanes as u32);
                    let means = b.binary(Binary::Div, own, totals[lane as usize / 2]);
                    last.finish(e, b, batch, &row, &column, means);
                }
                Vec::new()
            });
        }
    }
    e.finish(b)
}
