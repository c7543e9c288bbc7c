//! A warp's part of the block tile, whose accumulators it keeps in registers.
//!
//! With tensor cores, it is a grid of [fragments](super::mma). With FMAs, the warp's threads form a 4×8 grid that is
//! repeated over the tile, and each adds the outer product of its rows and its columns for every element of K.

use super::axes::Mn;
use super::math_unit::MathUnit;
use super::mma::{self, ACCUMULATOR_LANES, FRAGMENT_SIZE, FragmentLoader, HALF_FRAGMENT, QUAD_SIZE, WarpFragments};
use super::shared_tile::{SharedTile, TilePosition};
use crate::index::{Expr, vector_at};
use crate::kernel::{Builder, TensorType, Value};
use crate::lower::product::Side;

/// With FMAs, a warp's threads along M and N: the squarest grid of 32, which reads the fewest distinct factors.
pub const FMA_THREAD_GRID: Mn<i64> = Mn { m: 4, n: 8 };

pub struct WarpTile {
    pub unit: MathUnit,
    /// The operands' tiles.
    pub shared: Mn<SharedTile>,
    /// Its first row and column in the block tile.
    pub origin: Mn<Expr>,
    pub size: Mn<i64>,
    /// Which slice of the tiles' K it multiplies.
    pub slice: Expr,
    /// The elements of K in a slice.
    pub slice_k: i64,
    /// The thread's index in its warp.
    pub lane_id: Expr,
}

impl WarpTile {
    /// The thread's accumulators, all `zero`: a vector for each `mma`, or with FMAs for each of its rows.
    pub fn zeros(&self, b: &mut Builder, zero: Value) -> Vec<Value> {
        let Mn { m, n } = self.size;
        let (count, lanes) = match self.unit {
            MathUnit::TensorCores(_) => ((m / FRAGMENT_SIZE) * (n / HALF_FRAGMENT), ACCUMULATOR_LANES as i64),
            MathUnit::Fma(_) => (m / FMA_THREAD_GRID.m, n / FMA_THREAD_GRID.n),
        };
        vec![b.splat(zero, lanes as u32); count as usize]
    }

    /// Adds the product of one stage's tiles to the accumulators.
    pub fn multiply(&self, b: &mut Builder, stage: &Expr, accumulators: &[Value]) -> Vec<Value> {
        match self.unit {
            MathUnit::TensorCores(ty) => self.mma_multiply(b, ty, stage, accumulators),
            MathUnit::Fma(_) => self.fma_multiply(b, stage, accumulators),
        }
    }

    /// The row and column in the block tile of each lane of each accumulator.
    pub fn positions(&self) -> Vec<Vec<Mn<Expr>>> {
        match self.unit {
            MathUnit::TensorCores(ty) => self.mma_positions(ty),
            MathUnit::Fma(_) => {
                let own = Mn::from_fn(|side| self.thread_indices(side));
                let row = |m: &Expr| own.n.iter().map(|n| Mn { m: m.clone(), n: n.clone() }).collect();
                own.m.iter().map(row).collect()
            }
        }
    }

    /// With tensor cores, how many of a quad's rows or columns are neighbours. Otherwise 1.
    pub fn run_length(&self, side: Side) -> i64 {
        if let MathUnit::TensorCores(ty) = self.unit { self.fragments(ty)[side].run_length() } else { 1 }
    }

    fn mma_multiply(&self, b: &mut Builder, ty: TensorType, stage: &Expr, accumulators: &[Value]) -> Vec<Value> {
        let fragments = self.fragments(ty);
        let k_starts = (0..self.slice_k).step_by(fragments.m.loader.k() as usize);
        k_starts.fold(accumulators.to_vec(), |accumulators, k| {
            let Mn { m, n } = Mn::from_fn(|side| fragments[side].load(b, stage, &(&self.slice * self.slice_k + k)));
            mma::multiply(b, ty, Mn { m: &m, n: &n }, &accumulators)
        })
    }

    fn mma_positions(&self, ty: TensorType) -> Vec<Vec<Mn<Expr>>> {
        let (fragments, mut positions) = (self.fragments(ty), Vec::new());
        let (quad, thread_in_quad) = (self.lane_id.floor_div(QUAD_SIZE), self.lane_id.modulo(QUAD_SIZE));
        for m_fragment in 0..self.size.m / FRAGMENT_SIZE {
            for n_half in 0..self.size.n / HALF_FRAGMENT {
                let position = |lane: i64| Mn {
                    m: fragments.m.position(2 * m_fragment + lane / 2, &quad),
                    n: fragments.n.position(n_half, &(&thread_in_quad * 2 + lane % 2)),
                };
                positions.push((0..ACCUMULATOR_LANES as i64).map(position).collect());
            }
        }
        positions
    }

    fn fragments(&self, ty: TensorType) -> Mn<WarpFragments> {
        Mn::from_fn(|side| {
            let (tile, lane_id) = (self.shared[side], self.lane_id.clone());
            let loader = FragmentLoader { tile, ty, side, lane_id, is_interleaved: false };
            WarpFragments { loader, start: self.origin[side].clone(), size: self.size[side] }
        })
    }

    /// A loop over K, one 16-byte chunk at a time.
    fn fma_multiply(&self, b: &mut Builder, stage: &Expr, accumulators: &[Value]) -> Vec<Value> {
        let chunks = self.slice_k / self.shared.m.layout.chunk_length();
        b.fold(chunks, accumulators, |b, chunk, accumulators| {
            let chunk = &self.slice * chunks + chunk;
            let factors = Mn::from_fn(|side| self.load_factors(b, side, stage, &chunk));
            factors.m.into_iter().zip(factors.n).fold(accumulators.to_vec(), |accumulators, (rows, columns)| {
                let columns = b.vector(columns);
                rows.into_iter().zip(accumulators).map(|(row, sums)| b.mul_add(row, columns, sums)).collect()
            })
        })
    }

    /// With FMAs, how many of a thread's rows or columns are consecutive, so that one vector load reads them.
    fn consecutive_count(&self, side: Side) -> i64 {
        let layout = self.shared[side].layout;
        if layout.is_k_major { 1 } else { layout.chunk_length().min(self.size[side] / FMA_THREAD_GRID[side]) }
    }

    /// With FMAs, the thread's rows or columns in the block tile. Neighbouring threads read neighbouring banks.
    fn thread_indices(&self, side: Side) -> Vec<Expr> {
        let (threads, consecutive) = (FMA_THREAD_GRID[side], self.consecutive_count(side));
        let thread = match side {
            Side::M => self.lane_id.floor_div(FMA_THREAD_GRID.n),
            Side::N => self.lane_id.modulo(FMA_THREAD_GRID.n),
        };
        let index = |own: i64| {
            let vector = &thread + own / consecutive * threads;
            &self.origin[side] + vector * consecutive + own % consecutive
        };
        (0..self.size[side] / threads).map(index).collect()
    }

    /// With FMAs, for each element of a chunk of K, the factors of the thread's rows or columns.
    fn load_factors(&self, b: &mut Builder, side: Side, stage: &Expr, chunk: &Expr) -> Vec<Vec<Value>> {
        let (tile, indices, consecutive) = (self.shared[side], self.thread_indices(side), self.consecutive_count(side));
        let chunk_length = tile.layout.chunk_length();
        if tile.layout.is_k_major {
            let load = |line| {
                let position = TilePosition { line, in_line: vector_at(chunk, chunk_length) };
                b.load(tile.buffer, &tile.offset(stage, &position))
            };
            let vectors = Vec::from_iter(indices.into_iter().map(load));
            let factors_at = |k| vectors.iter().map(|&vector| b.lane(vector, k)).collect();
            return (0..chunk_length as u32).map(factors_at).collect();
        }
        let factors_at = |k: i64| {
            let load = |first: &Expr| {
                let in_line = first + Expr::lane(consecutive as u32);
                let position = TilePosition { line: chunk * chunk_length + k, in_line };
                let vector = b.load(tile.buffer, &tile.offset(stage, &position));
                Vec::from_iter((0..consecutive as u32).map(|lane| b.lane(vector, lane)))
            };
            indices.iter().step_by(consecutive as usize).flat_map(load).collect()
        };
        (0..chunk_length).map(factors_at).collect()
    }
}
