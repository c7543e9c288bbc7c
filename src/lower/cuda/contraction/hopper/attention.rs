//! Attention, or a part of its gradient: a [`Sweep`]. All but the loads and the products is
//! [the other skeleton's](super::super::attention).
//!
//! ```text
//! producer, for each tile of rows       consumers, for each tile of rows
//!   load the queries                      for each tile of keys
//!   for each tile of keys                   products = queries × keys      wgmma, both from shared memory
//!     load the keys                         weights = the work on those    registers
//!     load the values                       output += weights × values     wgmma, whose rows are in registers
//!                                         store the output from registers
//! ```
//!
//! Queries, keys and values each have a ring, so a stage of keys is filled again while its values are still needed.
//! One consumer's products run while the other works on its weights.

use super::super::attention::{ColumnOrder, KeyTiles, OutputTile, Rows, Sums, SweepOperand, key_blocks};
use super::super::axes::{Mn, OperandAxes};
use super::super::math_unit::{MMA_K_BYTES, MathUnit};
use super::super::mma::{ACCUMULATOR_LANES, FRAGMENT_SIZE};
use super::super::shared_tile::TileShape;
use super::operand::{KOrder, Operand, Request, factor_types, wide_type, with_prologues};
use super::ring::{RING_BYTES, Ring};
use super::roles::{BlockTiles, Consumer, Role, specialise};
use super::tile::{SWIZZLE_BYTES, TileLayout, Tiles};
use super::{BLOCK_ROWS, Tiling, WARPGROUP_ROWS};
use crate::hlo::{Axis, FirstDot, LastDot, Sweep};
use crate::index::Expr;
use crate::kernel::{Builder, TensorType, Value, WarpgroupFactors, WarpgroupProducts, WarpgroupType};
use crate::lower::cuda::grid::REGISTER_BYTES;
use crate::lower::element::Elements;
use crate::lower::product::Product;
use crate::lower::{Fusion, Lowered, ceil_div};

/// The keys in a tile. Each is whole boxes of an N-major operand.
const TILE_KEYS: [i64; 2] = [128, 64];
/// With two stages a load has a whole step's time, which is longer than it takes.
const STAGES: i64 = 2;
/// The most of a consumer's registers for products, weights and sums. An estimate of what leaves enough for the rest.
const MOST_MATRIX_REGISTERS: i64 = 176;
/// The keys, or the rows, from which this skeleton gains on an H100.
const LONG_AXIS: i64 = 512;

/// What a ring holds.
#[derive(Clone, Copy)]
enum Stream {
    Queries,
    Keys,
    Values,
}

const STREAMS: [Stream; 3] = [Stream::Queries, Stream::Keys, Stream::Values];

/// An operand of one of the dots.
struct Factor<'f> {
    operand: Operand<'f>,
    /// The elements of one query, key or value, padded to whole products.
    width: i64,
}

pub struct Attention<'a> {
    fusion: Fusion<'a>,
    sweep: &'a Sweep<'a>,
    /// For each [`Stream`], the operand of each first dot, or of each last one.
    factors: [Vec<Factor<'a>>; 3],
}

impl<'a> Attention<'a> {
    /// `None` if this machine's `wgmma` cannot compute the sweep.
    pub fn of(fusion: Fusion<'a>, sweep: &'a Sweep<'a>) -> Option<Self> {
        let of_first = |is_keys| sweep.products.iter().map(move |first| first_factor(fusion, sweep, first, is_keys));
        let (queries, keys) = (of_first(false).collect::<Option<_>>()?, of_first(true).collect::<Option<_>>()?);
        let types = sweep.last_dots().map(|last| wide_type(&Product::new(fusion, last.dot.clone())));
        let mut types: Vec<WarpgroupType> = types.collect::<Option<_>>()?;
        // A tile's weights are made together, as equally many fragments for each last dot. TF32 holds the other types.
        if types.contains(&WarpgroupType::Tf32) {
            types.fill(WarpgroupType::Tf32);
        }
        let values = sweep.last_dots().zip(types).map(|(last, ty)| last_factor(fusion, sweep, last, ty));
        Some(Self { fusion, sweep, factors: [queries, keys, values.collect::<Option<_>>()?] })
    }

    /// Every legal tiling. The largest that the sizes and the multiprocessors fill is first.
    pub fn tilings(&self) -> Vec<Tiling> {
        let with_rows = |block_m| TILE_KEYS.map(|block_n| Tiling { block_m, block_n, stages: STAGES });
        let mut tilings = Vec::from_iter(BLOCK_ROWS.into_iter().rev().flat_map(with_rows).filter(|&it| self.fits(it)));
        let [batches, rows, keys] = [Axis::Batch, Axis::Rows, Axis::Keys].map(|axis| self.sweep.size(axis));
        let multiprocessors = self.fusion.machine.gpu().multiprocessors;
        let wants_one_consumer = rows <= WARPGROUP_ROWS || batches * ceil_div(rows, WARPGROUP_ROWS) <= multiprocessors;
        tilings.sort_by_key(|tiling| (wants_one_consumer && tiling.consumers() > 1, tiling.block_n >= 2 * keys));
        tilings
    }

    /// Whether it is likely to beat the other skeleton. Its start, and any prologue, take a long sweep to pay for.
    pub fn is_quicker(&self) -> bool {
        let is_in_place = self.factors.iter().flatten().all(|factor| factor.operand.packed_bytes().is_none());
        self.sweep.size(Axis::Keys) >= LONG_AXIS && (is_in_place || self.sweep.size(Axis::Rows) >= LONG_AXIS)
    }

    fn fits(&self, tiling: Tiling) -> bool {
        let ring_bytes = |stream| {
            let tile_bytes = |factor: &Factor| TileLayout::of(&factor.operand, shape(stream, factor, tiling)).bytes();
            RING_BYTES + stages(stream, tiling) * self.factors(stream).iter().map(tile_bytes).sum::<i64>()
        };
        // A thread has half as many sums as its warpgroup has columns.
        let products = self.sweep.products.len() as i64 * tiling.block_n / 2;
        let weights = self.units().map(|unit| tiling.block_n / 2 * unit.factor_bytes() / REGISTER_BYTES);
        let levels = key_blocks(self.units(), ceil_div(self.sweep.size(Axis::Keys), tiling.block_n), tiling.block_n)
            .levels() as i64;
        let sums = self.factors(Stream::Values).iter().map(|values| values.width / 2 * (1 + levels));
        products + weights.chain(sums).sum::<i64>() <= MOST_MATRIX_REGISTERS
            && STREAMS.map(ring_bytes).iter().sum::<i64>() <= self.fusion.machine.gpu().block_shared_bytes
    }

    fn factors(&self, stream: Stream) -> &[Factor<'a>] {
        &self.factors[stream as usize]
    }

    /// For each last dot, the `mma.sync` whose fragments its weights are made as.
    fn units(&self) -> impl Iterator<Item = MathUnit> {
        self.factors(Stream::Values).iter().map(|values| match values.operand.ty {
            WarpgroupType::F16 => MathUnit::TensorCores(TensorType::F16),
            WarpgroupType::Bf16 => MathUnit::TensorCores(TensorType::Bf16),
            WarpgroupType::Tf32 => MathUnit::TensorCores(TensorType::Tf32),
            WarpgroupType::E4M3 | WarpgroupType::E5M2 => unreachable!("weights have at least 16 bits"),
        })
    }

    /// `tiling` is one of [`Self::tilings`].
    pub fn lower(&self, tiling: Tiling) -> Lowered {
        let key_tiles = &KeyTiles::new(self.fusion, self.sweep, Mn { m: tiling.block_m, n: tiling.block_n });
        let (mut e, mut b) = Elements::start(self.fusion);
        let tiles = STREAMS.map(|stream| {
            let (factors, stages) = (self.factors(stream).iter(), stages(stream, tiling));
            factors.map(|it| Tiles::allocate(&mut e, &mut b, &it.operand, shape(stream, it, tiling), stages)).collect()
        });
        let rings = STREAMS.map(|stream| Ring::allocate(&mut b, stages(stream, tiling)));
        let (block, tasks) = (Block { attention: self, tiling, key_tiles, tiles, rings }, key_tiles.tasks());
        let own_tiles = BlockTiles::launch(&mut b, tasks);
        specialise(&mut b, tiling.consumers(), &block.rings.each_ref(), |b, role| {
            // Keys and values go round their rings together, and so share a cursor.
            own_tiles.fold(b, 2, |b, task, cursors| {
                let [batch, row_tile] = key_tiles.place(b, &task);
                let (is_needed, cursors) = (key_tiles.is_needed(&e, b, &batch, &row_tile), [cursors[0], cursors[1]]);
                b.branch(is_needed, |b, is_needed| {
                    let streamed = match &role {
                        _ if !is_needed => return cursors.into(),
                        Role::Producer => block.load(&mut e, b, [&batch, &row_tile], cursors),
                        Role::Consumer(consumer) => block.sweep(&mut e, b, consumer, [&batch, &row_tile], cursors),
                    };
                    vec![block.ring(Stream::Queries).moved(b, cursors[0], 1), streamed]
                })
            })
        });
        with_prologues(&Vec::from_iter(self.factors.iter().flatten().map(|factor| &factor.operand)), e.finish(b))
    }
}

fn padded(size: i64, multiple: i64) -> i64 {
    ceil_div(size, multiple) * multiple
}

/// The keys or the queries of a first dot.
fn first_factor<'a>(
    fusion: Fusion<'a>,
    sweep: &'a Sweep<'a>,
    first: &'a FirstDot,
    is_keys: bool,
) -> Option<Factor<'a>> {
    let operand = if is_keys { first.keys } else { first.keys.other() };
    let SweepOperand { product, side, sizes, index } = SweepOperand::of_first(fusion, sweep, first, operand);
    let k = sizes.k;
    // Tensor cores add the whole head, and may add only so many 8-bit products.
    let ty = if k <= SWIZZLE_BYTES { factor_types(&product)?[side as usize] } else { wide_type(&product)? };
    let operand = Request { side, ty, sizes, index, k_order: KOrder::Plain }.locate(&product)?;
    Some(Factor { width: padded(k, MMA_K_BYTES / operand.factor_bytes()), operand })
}

/// The values of a last dot.
fn last_factor<'a>(
    fusion: Fusion<'a>,
    sweep: &'a Sweep<'a>,
    last: &'a LastDot,
    ty: WarpgroupType,
) -> Option<Factor<'a>> {
    let SweepOperand { product, side, sizes, index } = SweepOperand::of_last(fusion, sweep, last);
    let k_order = if ty == WarpgroupType::Tf32 { KOrder::Interleaved } else { KOrder::Plain };
    let operand = Request { side, ty, sizes, index, k_order }.locate(&product)?;
    let multiple = if operand.is_k_major { FRAGMENT_SIZE } else { SWIZZLE_BYTES / operand.factor_bytes() };
    Some(Factor { width: padded(last.width(), multiple), operand })
}

fn shape(stream: Stream, factor: &Factor, tiling: Tiling) -> TileShape {
    match stream {
        Stream::Queries => TileShape { free: tiling.block_m, k: factor.width },
        Stream::Keys => TileShape { free: tiling.block_n, k: factor.width },
        Stream::Values => TileShape { free: factor.width, k: tiling.block_n },
    }
}

/// The next queries are loaded while the last output is stored, which needs no second stage.
fn stages(stream: Stream, tiling: Tiling) -> i64 {
    if let Stream::Queries = stream { 1 } else { tiling.stages }
}

/// A block's work on one tile of rows. Each role takes the cursors of the queries and of the keys, and gives the latter.
struct Block<'b> {
    attention: &'b Attention<'b>,
    tiling: Tiling,
    key_tiles: &'b KeyTiles<'b>,
    tiles: [Vec<Tiles<'b>>; 3],
    rings: [Ring; 3],
}

impl Block<'_> {
    fn ring(&self, stream: Stream) -> &Ring {
        &self.rings[stream as usize]
    }

    fn load(&self, e: &mut Elements, b: &mut Builder, [batch, row_tile]: [&Expr; 2], cursors: [Value; 2]) -> Value {
        let (first, count) = self.key_tiles.range(e, b, row_tile);
        let mut fill = |b: &mut Builder, stream: Stream, cursor, free, k| {
            let (tiles, origin) = (&self.tiles[stream as usize], OperandAxes { batch: batch.clone(), free, k });
            if !tiles.is_empty() {
                let (stage, barrier) = self.ring(stream).acquire(b, cursor, tiles.iter().map(Tiles::stage_bytes).sum());
                tiles.iter().for_each(|tiles| tiles.load(e, b, &origin, &stage, barrier));
            }
        };
        fill(b, Stream::Queries, cursors[0], row_tile * self.tiling.block_m, 0.into());
        b.fold(count, &cursors[1..], |b, step, cursor| {
            let first_key = (first + step) * self.tiling.block_n;
            fill(b, Stream::Keys, cursor[0], first_key.clone(), 0.into());
            fill(b, Stream::Values, cursor[0], 0.into(), first_key);
            vec![self.ring(Stream::Keys).moved(b, cursor[0], 1)]
        })[0]
    }

    fn sweep(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        consumer: &Consumer,
        [batch, row_tile]: [&Expr; 2],
        [query_cursor, cursor]: [Value; 2],
    ) -> Value {
        let (attention, key_tiles, ring) = (self.attention, self.key_tiles, self.ring(Stream::Keys));
        let widths = attention.factors(Stream::Values).iter().map(|values| values.width);
        let output_tile = |(unit, columns)| OutputTile { unit, columns, order: ColumnOrder::Plain };
        let rows = Rows {
            tiles: key_tiles,
            batch: batch.clone(),
            row_tile: row_tile.clone(),
            warp_start: &consumer.warp * FRAGMENT_SIZE,
            lane_id: consumer.lane_id.clone(),
            key_order: ColumnOrder::Plain,
            last_dots: attention.units().zip(widths).map(output_tile).collect(),
        };
        let ((first, count), empty) = (key_tiles.range(e, b, row_tile), rows.start(b));
        let last_tile = ceil_div(attention.sweep.size(Axis::Keys), self.tiling.block_n) - 1;
        let (blocks, initial) =
            (key_blocks(attention.units(), key_tiles.longest().max(1), self.tiling.block_n), empty.to_state());
        let merge = |b: &mut Builder, earlier: &[Value], later: &[Value]| {
            rows.merge(b, empty.with_state(earlier), empty.with_state(later)).to_state()
        };
        self.ring(Stream::Queries).receive(b, query_cursor);
        let state = blocks.fold_blocks(b, &initial, &merge, |b, taken| {
            let steps = b.clamp_index(&(&count - &taken), blocks.length + 1);
            b.fold(steps, &initial, |b, step, state| {
                let (step, Sums { mut statistics, mut outputs }) = (&taken + step, empty.with_state(state));
                let (cursor, key_tile) =
                    (ring.moved(b, cursor, step.clone()), b.index_min(&(&first + step), last_tile));
                let products = self.multiply_keys(b, consumer, cursor);
                let weights = rows.weigh(e, b, &key_tile, &products, &mut statistics);
                weights.rescale(b, &mut outputs);
                Sums { statistics, outputs: self.multiply_values(b, consumer, cursor, weights.fragments, outputs) }
                    .to_state()
            })
        });
        self.ring(Stream::Queries).release(b, query_cursor, consumer);
        rows.store(e, b, &empty.with_state(&state));
        ring.moved(b, cursor, count)
    }

    /// The accumulators of each first dot.
    fn multiply_keys(&self, b: &mut Builder, consumer: &Consumer, cursor: Value) -> Vec<Vec<Value>> {
        let ([queries, keys, _], stage) = (&self.tiles, self.ring(Stream::Keys).receive(b, cursor));
        let started =
            queries.iter().zip(keys).zip(self.attention.factors(Stream::Keys)).map(|((queries, keys), factor)| {
                let rows = queries.factors(b, &0.into(), &(&consumer.warpgroup * WARPGROUP_ROWS), factor.width);
                let columns = keys.factors(b, &stage, &0.into(), factor.width);
                b.start_products(WarpgroupProducts { rows, columns, sums: None }, self.tiling.block_n)
            });
        let started = Vec::from_iter(started);
        let products = await_accumulators(b, &started);
        self.ring(Stream::Keys).release(b, cursor, consumer);
        products
    }

    /// Adds weights × values to the accumulators of each last dot.
    fn multiply_values(
        &self,
        b: &mut Builder,
        consumer: &Consumer,
        cursor: Value,
        weights: Vec<Vec<Value>>,
        outputs: Vec<Vec<Value>>,
    ) -> Vec<Vec<Value>> {
        if outputs.is_empty() {
            return outputs;
        }
        let ([_, _, values], stage) = (&self.tiles, self.ring(Stream::Values).receive(b, cursor));
        let started = values.iter().zip(weights).zip(outputs).map(|((values, matrices), accumulators)| {
            let columns = values.factors(b, &stage, &0.into(), self.tiling.block_n);
            let rows = WarpgroupFactors { ty: columns.ty, is_k_major: true, matrices };
            let lanes =
                accumulators.iter().flat_map(|&sums| (0..ACCUMULATOR_LANES as u32).map(move |lane| (sums, lane)));
            let lanes = Vec::from_iter(lanes.map(|(sums, lane)| b.lane(sums, lane)));
            let width = 2 * lanes.len() as i64;
            let sums = Some(b.vector(lanes));
            b.start_products(WarpgroupProducts { rows, columns, sums }, width)
        });
        let started = Vec::from_iter(started);
        let outputs = await_accumulators(b, &started);
        self.ring(Stream::Values).release(b, cursor, consumer);
        outputs
    }
}

/// The sums of each of these products, as an accumulator for each eight columns.
fn await_accumulators(b: &mut Builder, started: &[Value]) -> Vec<Vec<Value>> {
    let awaited = Vec::from_iter(started.iter().map(|&sums| b.await_products(sums)));
    let split = |sums| {
        let starts = (0..b.lanes(sums)).step_by(ACCUMULATOR_LANES);
        starts.map(|start| b.lane_range(sums, start, ACCUMULATOR_LANES as u32)).collect()
    };
    awaited.into_iter().map(split).collect()
}
