//! The skeleton for attention, `softmax(f(Q Kᵀ)) V`, as one kernel that never stores the scores: FlashAttention.
//!
//! The pass that fuses attention chooses it, when both dots can use tensor cores and a head has at most 128 elements.
//! `f` is any elementwise work, such as a scale, a bias or a mask.
//!
//! ```text
//! grid      a block for each batch and each 64 queries
//! block     up to 4 warps, each with 16 queries
//!           load the queries                            global -> shared memory, once
//!           for each tile of 32 or 64 keys
//!             start to load the next keys and values    global -> shared memory, in two stages
//!             scores = f(queries × keys)                mma; registers
//!             weights = online softmax of the scores    registers, with shuffles along each row
//!             output += weights × values                mma, whose M side is the weights as they lie in registers
//!           divide the output by each row's sum, and store it from registers
//! ```

mod online_softmax;

use super::axes::{Mn, OperandAxes};
use super::loader::{LoadRequest, TileLoader, store_pending};
use super::math_unit::MathUnit;
use super::mma::{self, ACCUMULATOR_LANES, FRAGMENT_SIZE, FragmentLoader, HALF_FRAGMENT, round_to_tf32};
use super::pipeline::Pipeline;
use super::shared_tile::TileShape;
use crate::array::ElementType::F32;
use crate::hlo::indexing::GuardedIndex;
use crate::hlo::{Attention, GemmSizes, Operand, Softmax};
use crate::index::{Expr, delinearize};
use crate::kernel::{Binary, Builder, Prim, TensorType, Value};
use crate::lower::cuda::grid::{WARP_SIZE, ceil_power_of_two, power_of_two_dividing};
use crate::lower::element::{Elements, round_sum};
use crate::lower::product::{Product, Side};
use crate::lower::summation::Blocks;
use crate::lower::{Fusion, Lowered, ceil_div, math};
use online_softmax::{COLUMNS, Lanes, OnlineSoftmax};

/// The most warps in a block. An estimate: one for each scheduler of a multiprocessor.
const MOST_WARPS: i64 = 4;
/// The keys in a tile, times the bytes of an element. An estimate: a thread's scores then take up to 32 registers.
const KEY_TILE_BYTES: i64 = 128;
/// Keys and values are double-buffered. With the widest heads, the tiles then take up to 96 KiB.
const MOST_STAGES: i64 = 2;
const TF32: MathUnit = MathUnit::TensorCores(TensorType::Tf32);

pub fn attention(fusion: Fusion) -> Lowered {
    let attention = Attention::ending_at(fusion.module, fusion.computation, fusion.computation.root);
    let Some(Attention { last, softmax: Some(softmax), .. }) = &attention else { unreachable!("a fused attention") };
    let sizes @ GemmSizes { batch: batches, m: query_count, n: value_width, k: key_count } = last.contraction.sizes();
    let (qk, pv) = (Product::new(fusion, softmax.first.clone()), Product::new(fusion, last.clone()));
    let (mut qk_unit, pv_unit) = (MathUnit::of(&qk), MathUnit::of(&pv));
    let loader = |operand, unit| first_dot_loader(&qk, softmax, sizes, operand, unit);
    // Weights in TF32 need the keys interleaved, which `ldmatrix` cannot do while it transposes. TF32's own loads can,
    // and it holds the narrower types exactly.
    let interleaves_keys = pv_unit == TF32;
    if interleaves_keys && !loader(softmax.keys, qk_unit).is_k_major {
        qk_unit = TF32;
    }
    let (query_loader, key_loader) = (loader(softmax.keys.other(), qk_unit), loader(softmax.keys, qk_unit));
    let value_loader = TileLoader::of(&pv, Side::N, pv_unit);

    let padded = |size| ceil_power_of_two(size).max(FRAGMENT_SIZE);
    let (head_size, output_width) = (padded(qk.k()), padded(value_width));
    let tile_keys = padded(key_count).min(KEY_TILE_BYTES / qk_unit.factor_bytes().max(pv_unit.factor_bytes()));
    let warps = ceil_power_of_two(ceil_div(query_count, FRAGMENT_SIZE)).min(MOST_WARPS);
    let (block_queries, iterations) = (warps * FRAGMENT_SIZE, ceil_div(key_count, tile_keys));
    let stages = iterations.min(MOST_STAGES);

    let (mut e, mut b) = Elements::start(fusion);
    let grid = [batches, ceil_div(query_count, block_queries)];
    let [batch, query_tile] = &delinearize(&b.tasks(grid.iter().product()), &grid)[..] else {
        unreachable!("two dimensions")
    };
    for (extent, start, length) in
        [(pv.needed_batches(), batch, 1), (pv.needed(Side::M), &(query_tile * block_queries), block_queries)]
    {
        let is_needed = extent.may_need(&e, &mut b, start, length);
        b.stop_unless(is_needed);
    }
    let thread = b.threads(warps * WARP_SIZE);
    let mut allocate = |loader: &TileLoader, side, shape, stages| {
        let tile = loader.allocate(&mut b, shape, stages);
        let MathUnit::TensorCores(ty) = tile.layout.unit else { unreachable!("fused attention uses tensor cores") };
        FragmentLoader { tile, ty, side, lane_id: thread.modulo(WARP_SIZE), is_interleaved: false }
    };
    let queries = allocate(&query_loader, Side::M, TileShape { free: block_queries, k: head_size }, 1);
    let keys = allocate(&key_loader, Side::N, TileShape { free: tile_keys, k: head_size }, stages);
    let values = allocate(&value_loader, Side::N, TileShape { free: output_width, k: tile_keys }, stages);
    let warp = Warp {
        pv: &pv,
        softmax,
        sizes,
        batch,
        block_start: query_tile * block_queries,
        warp_start: thread.floor_div(WARP_SIZE) * FRAGMENT_SIZE,
        queries,
        keys: FragmentLoader { is_interleaved: interleaves_keys, ..keys },
        values,
    };
    let origin = |free, k| OperandAxes { batch: batch.clone(), free, k };

    // The pipeline awaits these copies along with those of its first stage.
    let request = LoadRequest { thread: &thread, stage: 0.into(), is_needed: b.boolean(true) };
    let first_query = origin(warp.block_start.clone(), 0.into());
    let pending = query_loader.load(&mut e, &mut b, &request, warp.queries.tile, &first_query);
    store_pending(&mut b, pending);
    let initial = OnlineSoftmax::new(&mut b, (output_width / HALF_FRAGMENT) as usize).to_state();
    let summation = pv.blocks(iterations, pv_unit.additions(tile_keys));
    let state = Pipeline { thread: &thread, iterations, stages }.build(
        &mut e,
        &mut b,
        &summation.flat_state(&initial),
        |e, b, request, iteration| {
            let first_key = iteration * tile_keys;
            let mut pending = key_loader.load(e, b, request, warp.keys.tile, &origin(first_key.clone(), 0.into()));
            pending.extend(value_loader.load(e, b, request, warp.values.tile, &origin(0.into(), first_key)));
            pending
        },
        |e, b, iteration, state| {
            summation.flat_step(b, iteration, [&initial, state], &OnlineSoftmax::merge, |b, state| {
                let (stage, mut online) = (iteration.modulo(stages), OnlineSoftmax::from_state(state));
                let products = warp.multiply_keys(b, &stage);
                let scores = warp.scores(e, b, &products, &(iteration * tile_keys));
                let weights = online.update(b, &scores);
                online.output = warp.multiply_values(b, &stage, &weights, online.output);
                online.to_state()
            })
        },
    );
    warp.store_output(&mut e, &mut b, &OnlineSoftmax::from_state(Blocks::total(&state, initial.len())));
    e.finish(b)
}

/// The loader of the queries or the keys, which are the operands of `qk`. It numbers batches, queries and keys as the
/// last dot does, whose `sizes` these are.
fn first_dot_loader<'a>(
    qk: &Product<'a>,
    softmax: &'a Softmax<'a>,
    sizes: GemmSizes,
    operand: Operand,
    unit: MathUnit,
) -> TileLoader<'a> {
    let (side, is_keys) = (if operand == Operand::Lhs { Side::M } else { Side::N }, operand == softmax.keys);
    let sizes = OperandAxes { batch: sizes.batch, free: if is_keys { sizes.k } else { sizes.m }, k: qk.k() };
    TileLoader::with_index(qk, side, unit, sizes, move |at| {
        let unused = Expr::from(0);
        let (query, key) = if is_keys { (&unused, &at.free) } else { (&at.free, &unused) };
        GuardedIndex::unguarded(softmax.factor_index(operand, [&at.batch, query, key], &at.k))
    })
}

/// One warp's work, on its 16 queries.
struct Warp<'w> {
    /// The last dot: weights × values.
    pv: &'w Product<'w>,
    softmax: &'w Softmax<'w>,
    /// Those of the last dot: M counts the queries, K the keys, and N the elements of a value.
    sizes: GemmSizes,
    batch: &'w Expr,
    /// The block's first query.
    block_start: Expr,
    /// The warp's first query, counted from the block's.
    warp_start: Expr,
    queries: FragmentLoader,
    keys: FragmentLoader,
    values: FragmentLoader,
}

impl Warp<'_> {
    /// The accumulators of queries × keys, for one stage's keys.
    fn multiply_keys(&self, b: &mut Builder, stage: &Expr) -> Vec<Value> {
        let TileShape { free: tile_keys, k: head_size } = self.keys.tile.layout.shape;
        let zero = b.float(Prim::F32, 0.0);
        let zeros = vec![b.splat(zero, ACCUMULATOR_LANES as u32); (tile_keys / HALF_FRAGMENT) as usize];
        (0..head_size).step_by(self.keys.k() as usize).fold(zeros, |products, k| {
            let queries = self.queries.load(b, &0.into(), &self.warp_start, k);
            let keys = load_fragments(b, &self.keys, stage, k);
            mma::multiply(b, self.keys.ty, Mn { m: &[queries], n: &keys }, &products)
        })
    }

    /// Applies the elementwise work between the first dot and the softmax. A key past the end scores -inf.
    fn scores(&self, e: &mut Elements, b: &mut Builder, products: &[Value], first_key: &Expr) -> Vec<Lanes> {
        let GemmSizes { m: query_count, k: key_count, .. } = self.sizes;
        let (first_dot, masked) = (&self.softmax.first, b.float(Prim::F32, f64::NEG_INFINITY));
        let mut score = |accumulator: usize, lane: usize| {
            let Mn { m: query, n: key } = self.position(&self.keys, first_key, accumulator, lane);
            let (product, is_key) = (b.lane(products[accumulator], lane as u32), b.is_within(&key, key_count));
            let product = round_sum(b, &first_dot.contraction, product);
            let (query, key) = (b.index_min(&query, query_count - 1), b.index_min(&key, key_count - 1));
            let (id, index) = self.softmax.score([self.batch, &query, &key]);
            let score = e.value_given(b, id, &index, (first_dot.id, product));
            let score = math::convert(b, self.pv.fusion.computation.array(id).ty, F32, score);
            b.select(is_key, score, masked)
        };
        (0..products.len()).map(|accumulator| std::array::from_fn(|lane| score(accumulator, lane))).collect()
    }

    /// Adds weights × one stage's values to the `output` accumulators.
    fn multiply_values(&self, b: &mut Builder, stage: &Expr, weights: &[Lanes], output: Vec<Value>) -> Vec<Value> {
        let weights = as_fragments(b, self.values.tile.layout.unit, weights);
        weights.into_iter().zip(0..).fold(output, |output, (weights, fragment)| {
            let values = load_fragments(b, &self.values, stage, fragment * self.values.k());
            mma::multiply(b, self.values.ty, Mn { m: &[weights], n: &values }, &output)
        })
    }

    /// Normalises the output, and stores it two columns at a time if they are always neighbours in memory.
    fn store_output(&self, e: &mut Elements, b: &mut Builder, online: &OnlineSoftmax) {
        let lanes = power_of_two_dividing(self.pv.minor_size(Side::N), COLUMNS as i64) as u32;
        let denominators = online.denominators(b);
        for (accumulator, &sums) in online.output.iter().enumerate() {
            for lane in (0..ACCUMULATOR_LANES).step_by(lanes as usize) {
                let Mn { m: query, n: columns } = self.position(&self.values, &Expr::lane(lanes), accumulator, lane);
                e.guarded(b, &[(query.clone(), self.sizes.m), (columns.clone(), self.sizes.n)], |e, b, inside| {
                    if inside {
                        let sums = b.lane_range(sums, lane as u32, lanes);
                        let means = b.binary(Binary::Div, sums, denominators[lane / COLUMNS]);
                        self.pv.finish(e, b, self.batch, &query, &columns, means);
                    }
                    Vec::new()
                });
            }
        }
    }

    /// The query and the column of one lane of an accumulator, in a product whose columns start at `first_column`.
    fn position(&self, columns: &FragmentLoader, first_column: &Expr, accumulator: usize, lane: usize) -> Mn<Expr> {
        let (fragment, n_half) = (accumulator as i64 / 2, accumulator as i64 % 2);
        let Mn { m, n } = mma::accumulator_position(Mn { m: &self.queries, n: columns }, n_half, lane as i64);
        Mn { m: &self.block_start + &self.warp_start + m, n: first_column + fragment * FRAGMENT_SIZE + n }
    }
}

/// The fragments at `k` for all of a tile's columns.
fn load_fragments(b: &mut Builder, loader: &FragmentLoader, stage: &Expr, k: i64) -> Vec<Value> {
    let starts = (0..loader.tile.layout.shape.free).step_by(FRAGMENT_SIZE as usize);
    starts.map(|start| loader.load(b, stage, &start.into(), k)).collect()
}

/// Turns the accumulators of one product into the M side's fragments for the next, in order of K. No value has to move
/// between threads.
fn as_fragments(b: &mut Builder, unit: MathUnit, accumulators: &[Lanes]) -> Vec<Value> {
    if unit == TF32 {
        // An accumulator's lanes go row by row, and a fragment's registers column by column.
        let fragment = |&[upper_left, upper_right, lower_left, lower_right]: &Lanes| {
            let words = b.vector(vec![upper_left, lower_left, upper_right, lower_right]);
            round_to_tf32(b, words)
        };
        return accumulators.iter().map(fragment).collect();
    }
    // A 16-bit fragment is two accumulators, with two lanes to a word.
    let fragment = |pair: &[Lanes]| {
        let numbers = b.vector(pair.concat());
        let narrow = math::convert(b, F32, unit.factor_type(), numbers);
        let stored = math::to_memory(b, unit.factor_type(), narrow);
        b.reinterpret(stored, Prim::I32)
    };
    accumulators.chunks(2).map(fragment).collect()
}
