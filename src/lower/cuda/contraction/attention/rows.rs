//! All that a warp does with its 16 rows of a sweep, but for the products themselves.
//!
//! ```text
//! sums = start()
//! for each tile of keys
//!   products = the first dots                              the caller's
//!   weights = weigh(products, sums.statistics)
//!   weights.rescale(sums.outputs)
//!   sums.outputs += weights.fragments × values             the caller's
//! store(sums)
//! ```

use super::accumulators::{COLUMNS, ColumnOrder, PerRow, ROWS, as_fragments, in_row, reduce_quad, row_of};
use super::key_tiles::KeyTiles;
use super::online_softmax::{OnlineSoftmax, Scores};
use super::terms::Terms;
use crate::array::ElementType::{self, F32};
use crate::hlo::{Axis, BinaryOp, Limit, Limits, Sweep, Total};
use crate::index::{Expr, linearize};
use crate::kernel::{Binary, Builder, Predicate, Prim, Unary, Value};
use crate::lower::cuda::contraction::math_unit::MathUnit;
use crate::lower::cuda::contraction::mma::{ACCUMULATOR_LANES, HALF_FRAGMENT, QUAD_SIZE};
use crate::lower::cuda::vectorize::is_aligned_vector;
use crate::lower::element::{self, Elements};
use crate::lower::summation::Blocks;
use crate::lower::{empty_row, extent, math};
use std::array::from_fn;

pub struct Rows<'r> {
    pub tiles: &'r KeyTiles<'r>,
    pub batch: Expr,
    pub row_tile: Expr,
    /// The warp's first row, counted from the tile's.
    pub warp_start: Expr,
    /// The thread's index in its warp.
    pub lane_id: Expr,
    /// That of the products' columns.
    pub key_order: ColumnOrder,
    /// One for each of the sweep's last dots, which are its first totals.
    pub last_dots: Vec<OutputTile>,
}

/// The accumulators of a last dot.
pub struct OutputTile {
    pub unit: MathUnit,
    /// Their columns, of which any past the values' own are not stored.
    pub columns: i64,
    pub order: ColumnOrder,
}

/// A thread's state after some of the keys.
pub struct Sums {
    /// Those of the online softmax, or a reduction's partial results.
    pub statistics: Vec<Value>,
    /// The accumulators of each last dot.
    pub outputs: Vec<Vec<Value>>,
}

impl Sums {
    /// As the values that a loop carries.
    pub fn to_state(&self) -> Vec<Value> {
        [self.statistics.clone(), self.outputs.concat()].concat()
    }

    /// Sums like these, from such values.
    pub fn with_state(&self, state: &[Value]) -> Self {
        let mut values = state.iter().copied();
        let mut take = |like: &Vec<Value>| Vec::from_iter(values.by_ref().take(like.len()));
        Self { statistics: take(&self.statistics), outputs: self.outputs.iter().map(take).collect() }
    }
}

/// What one tile of keys adds to the last dots.
pub struct Weights {
    /// For each last dot, the M side's fragments in order of K.
    pub fragments: Vec<Vec<Value>>,
    scales: Option<Value>,
}

impl Weights {
    /// Brings the sums of the earlier tiles to the scale of these weights.
    pub fn rescale(&self, b: &mut Builder, outputs: &mut [Vec<Value>]) {
        if let Some(scales) = self.scales {
            rescale(b, outputs, scales);
        }
    }
}

/// How so many tiles, of so many keys each, are grouped to keep long sums accurate. `units` multiply the last dots.
pub fn key_blocks(units: impl Iterator<Item = MathUnit>, tiles: i64, tile_keys: i64) -> Blocks {
    Blocks::of(tiles, units.map(|unit| unit.additions(tile_keys)).fold(1, i64::max))
}

fn rescale(b: &mut Builder, outputs: &mut [Vec<Value>], scales: Value) {
    outputs.iter_mut().flatten().for_each(|sums| *sums = b.mul(*sums, scales));
}

/// How a total combines two terms, and the term that changes nothing.
fn combiner(total: &Total) -> (Binary, f64) {
    if total.op == BinaryOp::Maximum { (Binary::Max, f64::NEG_INFINITY) } else { (Binary::Add, 0.0) }
}

impl Rows<'_> {
    /// The sweep's total, if that is a reduction other than an online softmax's.
    fn reduction(&self) -> Option<&Total<'_>> {
        Some(&self.tiles.sweep.totals[0]).filter(|total| total.dot.is_none() && self.tiles.sweep.softmax.is_none())
    }

    fn row(&self, row: usize) -> Expr {
        &self.row_tile * self.tiles.tile.m + &self.warp_start + row_of(&self.lane_id, row)
    }

    /// The sums before any key.
    pub fn start(&self, b: &mut Builder) -> Sums {
        let statistics = match self.reduction() {
            Some(total) => vec![b.float(Prim::F32, combiner(total).1); ROWS],
            None if self.tiles.sweep.softmax.is_some() => OnlineSoftmax::new(b).to_state(),
            None => Vec::new(),
        };
        let zero = b.float(Prim::F32, 0.0);
        let zeros = b.splat(zero, ACCUMULATOR_LANES as u32);
        let outputs = self.last_dots.iter().map(|last| vec![zeros; (last.columns / HALF_FRAGMENT) as usize]);
        Sums { statistics, outputs: outputs.collect() }
    }

    /// Takes a tile's `products`, which are the accumulators of each first dot, into the `statistics`.
    pub fn weigh(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        key_tile: &Expr,
        products: &[Vec<Value>],
        statistics: &mut Vec<Value>,
    ) -> Weights {
        let sweep = self.tiles.sweep;
        if let Some(softmax) = &sweep.softmax {
            let mut online = OnlineSoftmax::from_state(statistics);
            let results = self.with_terms(e, b, key_tile, products, |e, b, tile| {
                let scores = tile.scores(e, b, &softmax.largest);
                let (max, exponents) = scores.exponents(b, online.max);
                [&max[..], &exponents].concat()
            });
            let (&max, exponents) = results.split_first_chunk().expect("a maximum for each row");
            let (scales, weights) = (online.raise(b, max), online.weigh(b, exponents));
            *statistics = online.to_state();
            let fragments = self.last_dots.iter().map(|last| as_fragments(b, last.unit, F32, &weights)).collect();
            return Weights { fragments, scales: Some(scales) };
        }
        if let Some(total) = self.reduction() {
            *statistics = self.with_terms(e, b, key_tile, products, |e, b, tile| {
                let (terms, op) = (tile.terms(e, b, total, F32), combiner(total).0);
                let extend = |row| {
                    let of_tile = in_row(b, op, &terms, row);
                    b.binary(op, statistics[row], of_tile)
                };
                (0..ROWS).map(extend).collect()
            });
            return Weights { fragments: Vec::new(), scales: None };
        }
        let all = self.with_terms(e, b, key_tile, products, |e, b, tile| {
            let of_total = |(total, &OutputTile { unit, .. }): (&Total, &OutputTile)| {
                let terms = tile.terms(e, b, total, unit.factor_type());
                as_fragments(b, unit, unit.factor_type(), &terms)
            };
            sweep.totals.iter().zip(&self.last_dots).flat_map(of_total).collect()
        });
        Weights { fragments: all.chunks(all.len() / self.last_dots.len()).map(Vec::from).collect(), scales: None }
    }

    /// Builds the `work` on a tile twice: for one that is clear, and for any other.
    fn with_terms(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        key_tile: &Expr,
        products: &[Vec<Value>],
        mut work: impl FnMut(&mut Elements, &mut Builder, &mut Tile) -> Vec<Value>,
    ) -> Vec<Value> {
        let KeyTiles { sweep, tile, conditions, fusion, .. } = self.tiles;
        let (row_count, key_count) = (sweep.size(Axis::Rows), sweep.size(Axis::Keys));
        let tile_at = |b: &mut Builder, key_tile: &Expr, conditions| {
            let key =
                |accumulator, column| key_tile * tile.n + self.key_order.column(&self.lane_id, accumulator, column);
            let keys = Vec::from_iter((0..products[0].len()).map(|it| from_fn(|column| key(it, column))));
            let terms = Terms {
                sweep,
                products,
                batch: &self.batch,
                rows: from_fn(|row| b.index_min(&self.row(row), row_count - 1)),
                keys: keys.iter().map(|keys| keys.each_ref().map(|key| b.index_min(key, key_count - 1))).collect(),
                conditions,
                known: Default::default(),
            };
            Tile { terms, keys, limits: fusion.limits }
        };
        tile_at(b, &0.into(), &[][..]).terms.hoist(e, b);
        let is_clear = self.tiles.is_clear(b, &self.row_tile, key_tile);
        b.branch(is_clear, |b, is_clear| {
            let mut tile = if is_clear {
                let whole = b.assume_within(key_tile, key_count / tile.n);
                tile_at(b, &whole, conditions)
            } else {
                tile_at(b, key_tile, &[])
            };
            work(e, b, &mut tile)
        })
    }

    /// Combines the sums of two ranges of keys.
    pub fn merge(&self, b: &mut Builder, mut earlier: Sums, mut later: Sums) -> Sums {
        let combine = |b: &mut Builder, op, earlier: &[Value], later: &[Value]| {
            Vec::from_iter(earlier.iter().zip(later).map(|(&earlier, &later)| b.binary(op, earlier, later)))
        };
        let statistics = if self.tiles.sweep.softmax.is_some() {
            let [first, second] = [&earlier, &later].map(|sums| OnlineSoftmax::from_state(&sums.statistics));
            let (merged, scales) = first.merge(b, second);
            rescale(b, &mut earlier.outputs, scales[0]);
            rescale(b, &mut later.outputs, scales[1]);
            merged.to_state()
        } else {
            combine(b, combiner(&self.tiles.sweep.totals[0]).0, &earlier.statistics, &later.statistics)
        };
        let outputs = earlier.outputs.iter().zip(&later.outputs).map(|(a, z)| combine(b, Binary::Add, a, z)).collect();
        Sums { statistics, outputs }
    }

    /// Finishes and stores every output.
    pub fn store(&self, e: &mut Elements, b: &mut Builder, Sums { statistics, outputs }: &Sums) {
        let sweep = self.tiles.sweep;
        let online = sweep.softmax.as_ref().map(|_| OnlineSoftmax::from_state(statistics));
        let sums = online.map(|online| online.sums(b));
        for (number, total) in sweep.totals.iter().enumerate() {
            if let Some(output) = outputs.get(number) {
                let scales = sums.map(|sums| {
                    let usual = sums.map(|sum| b.unary(Unary::RoughReciprocal, sum));
                    self.unless_empty(e, b, sums, usual, empty_row::weight)
                });
                self.store_dot(e, b, number, output, scales);
                continue;
            }
            let results = match online.zip(sums) {
                Some((online, _)) if total.op == BinaryOp::Maximum => online.max,
                Some((_, sums)) => self.unless_empty(e, b, sums, sums, empty_row::sum),
                None => from_fn(|row| reduce_quad(b, combiner(total).0, statistics[row])),
            };
            for (row, result) in results.into_iter().enumerate() {
                // The quad's first thread stores it.
                self.store_lanes(e, b, number, row, (self.lane_id.modulo(QUAD_SIZE), 1), result);
            }
        }
    }

    /// The `usual` value for each row but one whose softmax has a sum of zero.
    fn unless_empty(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        sums: PerRow,
        usual: PerRow,
        if_empty: fn(&mut Elements, &mut Builder, &Sweep, [&Expr; 2], Value) -> Value,
    ) -> PerRow {
        let sweep = self.tiles.sweep;
        from_fn(|row| {
            let is_empty = b.compare(Predicate::Eq, sums[row], 0.0);
            let in_batch = b.index_min(&self.row(row), sweep.size(Axis::Rows) - 1);
            let unusual = if_empty(e, b, sweep, [&self.batch, &in_batch], is_empty);
            b.select(is_empty, unusual, usual[row])
        })
    }

    /// Stores as many columns at a time as the thread has side by side, if they are always neighbours in memory.
    fn store_dot(&self, e: &mut Elements, b: &mut Builder, number: usize, sums: &[Value], scales: Option<PerRow>) {
        let (order, total) = (self.last_dots[number].order, &self.tiles.sweep.totals[number]);
        let width = total.dot.as_ref().expect("a last dot").width();
        let mut places = Vec::from_iter((0..sums.len()).flat_map(|it| (0..COLUMNS).map(move |column| (it, column))));
        places.sort_by_key(|&(accumulator, column)| order.column(&0.into(), accumulator, column).low());
        let columns =
            |run: &[(usize, usize)]| order.column(&self.lane_id, run[0].0, run[0].1) + Expr::lane(run.len() as u32);
        let are_vectors = |&lanes: &usize| {
            width % lanes as i64 == 0
                && places.chunks(lanes).all(|run| is_aligned_vector(&self.place(number, 0, &columns(run)).1))
        };
        let lanes = Some(order.neighbours()).filter(are_vectors).unwrap_or(1);
        for row in 0..ROWS {
            for run in places.chunks(lanes) {
                let results =
                    run.iter().map(|&(it, column)| b.lane(sums[it], (row * COLUMNS + column) as u32)).collect();
                let results = b.vector(results);
                let results = scales.map_or(results, |scales| b.mul(results, scales[row]));
                self.store_lanes(e, b, number, row, (columns(run), width), results);
            }
        }
    }

    /// The index and the offset in an output of some columns of one of the thread's rows.
    fn place(&self, number: usize, row: usize, columns: &Expr) -> (Vec<Expr>, Expr) {
        let (sweep, total) = (self.tiles.sweep, &self.tiles.sweep.totals[number]);
        let index = sweep.index_at(&total.output_index, [&self.batch, &self.row(row), &0.into()], columns);
        let offset = linearize(&index, &sweep.computation.array(total.output).dims);
        (index, offset)
    }

    /// Stores what an output makes of a total's results, if the row exists and the columns are within their count.
    fn store_lanes(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        number: usize,
        row: usize,
        columns: (Expr, i64),
        results: Value,
    ) {
        let (sweep, total) = (self.tiles.sweep, &self.tiles.sweep.totals[number]);
        let (index, offset) = self.place(number, row, &columns.0);
        e.guarded(b, &[(self.row(row), sweep.size(Axis::Rows)), columns], |e, b, inside| {
            if inside {
                let results = math::convert(b, F32, sweep.computation.array(total.id).ty, results);
                let value = e.value_given(b, total.output, &index, &[(total.id, results)]);
                element::store(b, e.output(number), sweep.computation.array(total.output).ty, &offset, value);
            }
            Vec::new()
        });
    }
}

/// A tile's terms, of which some may be for keys that do not exist.
struct Tile<'t> {
    terms: Terms<'t>,
    keys: Vec<[Expr; COLUMNS]>,
    limits: &'t Limits,
}

impl Tile<'_> {
    /// A total's terms in type `ty`. Those past the end change nothing.
    fn terms(&mut self, e: &mut Elements, b: &mut Builder, total: &Total, ty: ElementType) -> Vec<Value> {
        let terms = self.terms.values(e, b, total.term, ty);
        self.masked(e, b, total, ty, terms)
    }

    /// The same for the maximum of a softmax. Scaling leaves -inf as it is.
    fn scores(&mut self, e: &mut Elements, b: &mut Builder, largest: &Total) -> Scores {
        let Scores { unscaled, scale } = self.terms.scores(e, b, largest.term);
        Scores { unscaled: self.masked(e, b, largest, F32, unscaled), scale }
    }

    fn masked(&self, e: &Elements, b: &mut Builder, total: &Total, ty: ElementType, terms: Vec<Value>) -> Vec<Value> {
        let (sweep, nothing) = (self.terms.sweep, b.float(Prim::F32, combiner(total).1));
        let nothing = math::convert(b, F32, ty, nothing);
        let inputs = &sweep.computation[total.id].operands[..1];
        let has_masks = total.dot.is_none() && Limits::are_masks_for(sweep.computation, inputs);
        let limits: &[Limit] = if has_masks { self.limits.of(total.id) } else { &[] };
        let mask = |(accumulator, terms): (usize, Value)| {
            let counts = Vec::from_iter((0..ACCUMULATOR_LANES).map(|lane| {
                let is_key = b.is_within(&self.keys[accumulator][lane % COLUMNS], sweep.size(Axis::Keys));
                limits.iter().fold(is_key, |so_far, limit| {
                    let position = linearize(&self.terms.index(&total.term_index, accumulator, lane), &total.term_dims);
                    let is_within = extent::is_within(e, b, limit, &position);
                    b.and(is_within, so_far)
                })
            }));
            let counts = if counts.iter().all(|&it| it == counts[0]) { counts[0] } else { b.vector(counts) };
            let terms = b.select(counts, terms, nothing);
            b.splat(terms, ACCUMULATOR_LANES as u32)
        };
        terms.into_iter().enumerate().map(mask).collect()
    }
}
