//! The tiles of a sweep's factors in shared memory, and a warp's products of them with `mma.sync`.

use super::accumulators::ColumnOrder;
use super::factors::{Factor, Factors};
use super::rows::OutputTile;
use crate::index::Expr;
use crate::kernel::{Builder, Prim, Value};
use crate::lower::cuda::contraction::axes::{Mn, OperandAxes};
use crate::lower::cuda::contraction::loader::{LoadRequest, PendingStore, store_pending};
use crate::lower::cuda::contraction::math_unit::MathUnit;
use crate::lower::cuda::contraction::mma::{
    self, ACCUMULATOR_LANES, FRAGMENT_SIZE, FragmentLoader, HALF_FRAGMENT, WarpFragments,
};
use crate::lower::cuda::contraction::shared_tile::{Layout, SharedTile, TileShape};
use crate::lower::cuda::grid::WARP_SIZE;
use crate::lower::element::Elements;
use crate::lower::product::Side;

pub struct Warp<'w> {
    factors: &'w Factors<'w>,
    /// The thread's index in its block.
    thread: &'w Expr,
    batch: &'w Expr,
    /// The warp's first row, counted from the block's.
    pub start: Expr,
    /// One for each of the `factors`.
    queries: Vec<FragmentLoader>,
    keys: Vec<FragmentLoader>,
    values: Vec<WarpFragments>,
}

impl<'w> Warp<'w> {
    pub fn new(
        b: &mut Builder,
        factors: &'w Factors<'w>,
        tile: Mn<i64>,
        stages: i64,
        thread: &'w Expr,
        batch: &'w Expr,
    ) -> Self {
        let fragments = |tile: SharedTile, side, is_interleaved| {
            let MathUnit::TensorCores(ty) = tile.layout.unit else { unreachable!("fused attention uses tensor cores") };
            FragmentLoader { tile, ty, side, lane_id: thread.modulo(WARP_SIZE), is_interleaved }
        };
        let mut of_first = |factor: &Factor, side, stages, is_interleaved| {
            fragments(
                factor.loader.allocate(b, TileShape { free: tile[side], k: factor.width }, stages),
                side,
                is_interleaved,
            )
        };
        let queries = factors.queries.iter().map(|queries| of_first(queries, Side::M, 1, false)).collect();
        let keys =
            Vec::from_iter(factors.keys.iter().map(|keys| of_first(keys, Side::N, stages, factors.interleaves_keys)));
        let values = factors.values.iter().map(|&Factor { ref loader, unit, width, in_keys }| {
            let shape = TileShape { free: width, k: tile.n };
            let layout = Layout { unit, is_k_major: loader.is_k_major, shape };
            let tile =
                in_keys.map_or_else(|| loader.allocate(b, shape, stages), |it| SharedTile { layout, ..keys[it].tile });
            WarpFragments { loader: fragments(tile, Side::N, false), start: 0.into(), size: width }
        });
        let start = thread.floor_div(WARP_SIZE) * FRAGMENT_SIZE;
        Self { factors, thread, batch, start, values: values.collect(), queries, keys }
    }

    pub fn output_tiles(&self) -> Vec<OutputTile> {
        let of_values = |values: &WarpFragments| OutputTile {
            unit: values.loader.tile.layout.unit,
            columns: values.size,
            order: if values.run_length() > 1 { ColumnOrder::Dealt(values.run_length()) } else { ColumnOrder::Plain },
        };
        self.values.iter().map(of_values).collect()
    }

    fn origin(&self, free: Expr, k: Expr) -> OperandAxes<Expr> {
        OperandAxes { batch: self.batch.clone(), free, k }
    }

    /// Starts to load the queries, which the pipeline awaits along with its first stage. If it `keeps` them in
    /// registers, it waits for them itself, and returns the fragments for each first dot.
    pub fn load_queries(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        first_row: Expr,
        keeps: bool,
    ) -> Option<Vec<Vec<Value>>> {
        let request = LoadRequest { thread: self.thread, stage: 0.into(), is_needed: b.boolean(true) };
        for (factor, queries) in self.factors.queries.iter().zip(&self.queries) {
            let pending = factor.loader.load(e, b, &request, queries.tile, &self.origin(first_row.clone(), 0.into()));
            store_pending(b, pending);
        }
        keeps.then(|| {
            b.commit_copies();
            b.await_copies(0);
            b.barrier();
            let fragments =
                |queries: &FragmentLoader| steps(queries).map(|k| self.query_fragment(b, queries, k)).collect();
            self.queries.iter().map(fragments).collect()
        })
    }

    fn query_fragment(&self, b: &mut Builder, queries: &FragmentLoader, k: i64) -> Value {
        queries.load(b, &0.into(), &self.start, k)
    }

    /// Starts to load the keys and the values from `first_key` on.
    pub fn load_stage(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        request: &LoadRequest,
        first_key: &Expr,
    ) -> Vec<PendingStore> {
        let mut pending = Vec::new();
        for (factor, keys) in self.factors.keys.iter().zip(&self.keys) {
            pending.extend(factor.loader.load(e, b, request, keys.tile, &self.origin(first_key.clone(), 0.into())));
        }
        for (factor, values) in self.factors.values.iter().zip(&self.values).filter(|(it, _)| it.in_keys.is_none()) {
            pending.extend(factor.loader.load(
                e,
                b,
                request,
                values.loader.tile,
                &self.origin(0.into(), first_key.clone()),
            ));
        }
        pending
    }

    /// The accumulators of each first dot, for one stage's keys.
    pub fn multiply_keys(&self, b: &mut Builder, stage: &Expr, kept: Option<&[Vec<Value>]>) -> Vec<Vec<Value>> {
        let (zero, tile_keys) = (b.float(Prim::F32, 0.0), self.keys[0].tile.layout.shape.free);
        let zeros = vec![b.splat(zero, ACCUMULATOR_LANES as u32); (tile_keys / HALF_FRAGMENT) as usize];
        let product = |(number, keys): (usize, &FragmentLoader)| {
            steps(keys).enumerate().fold(zeros.clone(), |products, (step, k)| {
                let queries =
                    kept.map_or_else(|| self.query_fragment(b, &self.queries[number], k), |it| it[number][step]);
                let starts = (0..tile_keys).step_by(FRAGMENT_SIZE as usize);
                let fragments = Vec::from_iter(starts.map(|start| keys.load(b, stage, &start.into(), k)));
                mma::multiply(b, keys.ty, Mn { m: &[queries], n: &fragments }, &products)
            })
        };
        self.keys.iter().enumerate().map(product).collect()
    }

    /// Adds weights × one stage's values to the accumulators of each last dot.
    pub fn multiply_values(&self, b: &mut Builder, stage: &Expr, weights: &[Vec<Value>], outputs: &mut [Vec<Value>]) {
        for ((values, weights), output) in self.values.iter().zip(weights).zip(outputs) {
            for (k, &weights) in steps(&values.loader).zip(weights) {
                let fragments = values.load(b, stage, &k.into());
                *output = mma::multiply(b, values.loader.ty, Mn { m: &[weights], n: &fragments }, output);
            }
        }
    }
}

/// Where along K each of a tile's fragments starts.
fn steps(loader: &FragmentLoader) -> impl Iterator<Item = i64> + use<> {
    (0..loader.tile.layout.shape.k).step_by(loader.k() as usize)
}
