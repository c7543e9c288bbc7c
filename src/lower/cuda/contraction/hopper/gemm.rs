//! The GEMM. A step along K is one box deep: 128 bytes, or four `wgmma`s.

use super::super::axes::{Mn, OperandAxes};
use super::super::cost::{operand_bytes, overlapped};
use super::super::shared_tile::TileShape;
use super::epilogue::Epilogue;
use super::operand::{Operand, Request, factor_types, with_prologues};
use super::ring::{MOST_STAGES, RING_BYTES, Ring};
use super::roles::{BlockTiles, Consumer, Role, specialise};
use super::tile::{SWIZZLE_BYTES, Tiles};
use super::{BLOCK_ROWS, Tiling, WARPGROUP_ROWS};
use crate::index::{Expr, delinearize};
use crate::kernel::{Builder, HopperStatement, Prim, Value, WarpgroupProducts};
use crate::lower::cuda::contraction::GROUP_M;
use crate::lower::cuda::contraction::math_unit::MMA_K_BYTES;
use crate::lower::cuda::grid::{REGISTER_BYTES, power_of_two_dividing};
use crate::lower::element::Elements;
use crate::lower::product::{Product, Side};
use crate::lower::summation::LONGEST_CHAIN;
use crate::lower::{Lowered, ceil_div};

/// Each is whole boxes of an N-major operand, and the last is the most that a `wgmma` takes.
const BLOCK_COLUMNS: [i64; 3] = [64, 128, 256];
/// The most columns if a thread needs two sets of sums.
const MOST_COLUMNS_IN_CHAINS: i64 = 128;
/// The results that `wgmma` takes through one step in a cycle, in any type: 2,048 multiply-adds of 16 bits.
const RESULTS_PER_CYCLE: f64 = 32.0;
/// What TMA brings to one multiprocessor from the L2 cache, as measured on an H100.
const COPIED_BYTES_PER_CYCLE: f64 = 75.0;

pub struct Gemm<'a> {
    product: &'a Product<'a>,
    operands: Mn<Operand<'a>>,
    block_k: i64,
    steps: i64,
    /// The steps that tensor cores add up, after which ordinary additions take the sums.
    chain: i64,
}

impl<'a> Gemm<'a> {
    /// `None` if this machine's `wgmma` cannot compute the product.
    pub fn of(product: &'a Product<'a>) -> Option<Self> {
        let [m, n] = factor_types(product)?;
        let locate = |side, ty| Request::of(product, side, ty).locate(product);
        let operands = Mn { m: locate(Side::M, m)?, n: locate(Side::N, n)? };
        let block_k = SWIZZLE_BYTES / operands.m.factor_bytes();
        let steps = ceil_div(product.k(), block_k);
        // Sums of 8-bit products keep only about 14 bits in the tensor cores.
        let is_coarse = operands.m.factor_bytes() == 1;
        let chain = if is_coarse { 1 } else { product.blocks(steps, SWIZZLE_BYTES / MMA_K_BYTES).length };
        (steps <= chain * LONGEST_CHAIN).then_some(Self { product, operands, block_k, steps, chain })
    }

    /// Every legal tiling, each with as many stages as fit. The one that looks quickest is first.
    pub fn tilings(&self) -> Vec<Tiling> {
        let most_columns = if self.chain < self.steps { MOST_COLUMNS_IN_CHAINS } else { i64::MAX };
        let mut tilings = Vec::new();
        for block_m in BLOCK_ROWS {
            for block_n in BLOCK_COLUMNS.into_iter().filter(|&columns| columns <= most_columns) {
                let tiling = Tiling { block_m, block_n, stages: MOST_STAGES };
                let free =
                    self.product.fusion.machine.gpu().block_shared_bytes - Epilogue::shared_bytes(tiling) - RING_BYTES;
                tilings
                    .push(Tiling { stages: MOST_STAGES.min(free / ((block_m + block_n) * SWIZZLE_BYTES)), ..tiling });
            }
        }
        tilings.sort_by(|&first, &second| self.cycles(first).total_cmp(&self.cycles(second)));
        tilings
    }

    /// An estimate, which compares with those of [the other skeleton](super::super::cost). A step takes as long as the
    /// slowest of its products, its reads of shared memory and its copies.
    pub fn cycles(&self, tiling: Tiling) -> f64 {
        let (gpu, Tiling { block_m, block_n, .. }) = (self.product.fusion.machine.gpu(), tiling);
        let products = (block_m * block_n) as f64 / RESULTS_PER_CYCLE;
        let reads =
            (tiling.consumers() * (WARPGROUP_ROWS + block_n) * SWIZZLE_BYTES) as f64 / gpu.shared_bytes_per_cycle;
        let copies = ((block_m + block_n) * SWIZZLE_BYTES) as f64 / COPIED_BYTES_PER_CYCLE;
        let epilogue = (block_m * block_n * REGISTER_BYTES) as f64 / gpu.global_bytes_per_cycle;
        let turns = ceil_div(self.grid(tiling).iter().product(), gpu.multiprocessors);
        let work = turns as f64 * (self.steps as f64 * overlapped(&[products, reads.max(copies)]) + epilogue);
        let memory = operand_bytes(self.product) as f64 / gpu.memory_bytes_per_cycle;
        // A prologue reads an operand and writes it again.
        let packed = self.operands.iter().filter_map(Operand::packed_bytes);
        let prologues = packed.map(|bytes| gpu.launch_cycles / 2.0 + 2.0 * bytes as f64 / gpu.memory_bytes_per_cycle);
        prologues.sum::<f64>() + gpu.fetch_cycles + overlapped(&[work, memory])
    }

    /// The tiles, as batches, groups of rows, columns, and rows in a group. See [`GROUP_M`].
    fn grid(&self, tiling: Tiling) -> [i64; 4] {
        let tiles_m = ceil_div(self.product.size(Side::M), tiling.block_m);
        let group_m = power_of_two_dividing(tiles_m, GROUP_M);
        [self.product.batches(), tiles_m / group_m, ceil_div(self.product.size(Side::N), tiling.block_n), group_m]
    }

    /// `tiling` is one of [`Self::tilings`].
    pub fn lower(&self, tiling: Tiling) -> Lowered {
        let (product, grid, size) = (self.product, self.grid(tiling), Mn { m: tiling.block_m, n: tiling.block_n });
        let (mut e, mut b) = Elements::start(product.fusion);
        let tiles = Mn::from_fn(|side| {
            let shape = TileShape { free: size[side], k: self.block_k };
            Tiles::allocate(&mut e, &mut b, &self.operands[side], shape, tiling.stages)
        });
        let (epilogue, ring) = (Epilogue::allocate(&mut b, tiling), Ring::allocate(&mut b, tiling.stages));
        let main_loop = MainLoop { gemm: self, tiles, ring, columns: tiling.block_n };
        let own_tiles = BlockTiles::launch(&mut b, grid.iter().product());
        specialise(&mut b, tiling.consumers(), &[&main_loop.ring], |b, role| {
            own_tiles.fold(b, 1, |b, tile, cursors| {
                let [batch, group, tile_n, m_in_group] = &delinearize(&tile, &grid)[..] else { unreachable!("four") };
                let origin = Mn { m: (group * grid[3] + m_in_group) * size.m, n: tile_n * size.n };
                let mut is_needed = product.needed_batches().may_need(&e, b, batch, 1);
                for side in [Side::M, Side::N] {
                    let has_needed = product.needed(side).may_need(&e, b, &origin[side], size[side]);
                    is_needed = b.and(is_needed, has_needed);
                }
                b.branch(is_needed, |b, is_needed| match &role {
                    _ if !is_needed => cursors.to_vec(),
                    Role::Producer => vec![main_loop.load(&mut e, b, batch, &origin, cursors[0])],
                    Role::Consumer(consumer) => {
                        let [sums, cursor] = main_loop.multiply(b, consumer, cursors[0]);
                        epilogue.build((&mut e, b), product, consumer, (batch, origin.clone()), sums);
                        vec![cursor]
                    }
                })
            })
        });
        with_prologues(&[&self.operands.m, &self.operands.n], e.finish(b))
    }
}

/// Both sides of the loop over K, for one tile. Each takes the ring's cursor and gives it back.
struct MainLoop<'m> {
    gemm: &'m Gemm<'m>,
    tiles: Mn<Tiles<'m>>,
    ring: Ring,
    columns: i64,
}

impl MainLoop<'_> {
    fn load(&self, e: &mut Elements, b: &mut Builder, batch: &Expr, origin: &Mn<Expr>, cursor: Value) -> Value {
        b.fold(self.gemm.steps, &[cursor], |b, step, cursor| {
            let (stage, barrier) = self.ring.acquire(b, cursor[0], self.tiles.iter().map(Tiles::stage_bytes).sum());
            for side in [Side::M, Side::N] {
                let at = OperandAxes { batch: batch.clone(), free: origin[side].clone(), k: &step * self.gemm.block_k };
                self.tiles[side].load(e, b, &at, &stage, barrier);
            }
            vec![self.ring.moved(b, cursor[0], 1)]
        })[0]
    }

    /// The warpgroup's sums, and the cursor.
    fn multiply(&self, b: &mut Builder, consumer: &Consumer, cursor: Value) -> [Value; 2] {
        let Gemm { steps, chain, .. } = *self.gemm;
        if chain == steps {
            return self.multiply_chain(b, consumer, &steps.into(), cursor);
        }
        let zeros = self.zeros(b);
        let state = b.fold(ceil_div(steps, chain), &[zeros, cursor], |b, number, state| {
            let length = b.index_min(&(number * -chain + steps), chain);
            let [sums, cursor] = self.multiply_chain(b, consumer, &length, state[1]);
            vec![b.add(state[0], sums), cursor]
        });
        [state[0], state[1]]
    }

    /// The same for so many steps. One step's products run while the next are started, so a stage is released a step late.
    fn multiply_chain(&self, b: &mut Builder, consumer: &Consumer, steps: &Expr, cursor: Value) -> [Value; 2] {
        let (zeros, k) = (self.zeros(b), self.gemm.block_k.min(self.gemm.product.k()));
        let release_previous = |b: &mut Builder, cursor| {
            let previous = self.ring.moved(b, cursor, -1);
            self.ring.release(b, previous, consumer);
        };
        let state = b.fold(steps, &[zeros, cursor], |b, step, state| {
            let stage = self.ring.receive(b, state[1]);
            let rows = self.tiles.m.factors(b, &stage, &(&consumer.warpgroup * WARPGROUP_ROWS), k);
            let columns = self.tiles.n.factors(b, &stage, &0.into(), k);
            let sums = (steps.high() > 1).then_some(state[0]);
            let sums = b.start_products(WarpgroupProducts { rows, columns, sums }, self.columns);
            let is_later = b.is_less(&0.into(), &step);
            b.when(is_later, |b| {
                b.hopper(HopperStatement::AwaitEarlierProducts);
                release_previous(b, state[1]);
            });
            vec![sums, self.ring.moved(b, state[1], 1)]
        });
        let sums = b.await_products(state[0]);
        release_previous(b, state[1]);
        [sums, state[1]]
    }

    fn zeros(&self, b: &mut Builder) -> Value {
        let zero = b.float(Prim::F32, 0.0);
        b.splat(zero, self.columns as u32 / 2)
    }
}
