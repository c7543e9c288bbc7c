//! Lists the register tiles and blocks of K that a product may use, and works out a whole [`Tiling`] from one of them.

use super::operands::{decoded_sources, is_affine, is_plain_load, packing_direction, sliding_rows, steps_that_share};
use super::task_size::with_best_task_size;
use super::tiling::{Reading, Source, Tiling};
use crate::lower::ceil_div;
use crate::lower::cpu::register_tile::TileShape;
use crate::lower::product::{KSplit, Product, Side};
use serde::{Deserialize, Serialize};

/// The most rows in a register tile, unless the product is [skinny](Tilings::is_skinny). A guess.
const MOST_TILE_ROWS: i64 = 8;
/// The widths that a register tile may have, in vectors. A guess that keeps the search short.
pub const TILE_VECTORS: [i64; 5] = [1, 2, 3, 4, 8];

/// The steps of K in a block. A guess, which a tuner may change: 8 rows of f32 then take half of a 32 KiB L1.
const BLOCK_K: i64 = 512;
/// A skinny product reads each step of K as a separate stream from memory, so its blocks are short: this many steps for
/// each row of the tile, up to [`MOST_SKINNY_BLOCK_K`]. A guess.
const SKINNY_BLOCK_K_PER_ROW: i64 = 8;
/// A guess at how many streams the hardware's prefetchers can follow.
const MOST_SKINNY_BLOCK_K: i64 = 32;
/// The fewest rows in a block that is packed along M, so that each step of K reads over a cache line of f32. A guess.
const LEAST_BLOCK_ROWS: i64 = 24;

/// With more rows, narrow weights are decoded once into a packed block, and not again for each strip.
const MOST_DECODING_ROWS: i64 = 24;
/// Scaled weights cost more to decode, so their limit is the vector registers over this, which is about two strips.
const REGISTERS_PER_SCALED_ROW: u32 = 2;
/// Decoding in the microkernel takes the registers of this many more rows.
const DECODING_ROWS: i64 = 2;
/// Narrow weights come from memory, so wider panels would gain nothing for their padding.
const WIDEST_DECODING_VECTORS: i64 = 4;

/// With more rows, fetching the columns is too small a part of the time to pay for prefetching them. A guess.
const MOST_ROWS_TO_PREFETCH: i64 = 256;
/// A skinny product with more rows than this prefetches only a much larger operand. A guess.
const MOST_SKINNY_ROWS_TO_PREFETCH_EAGERLY: i64 = 2;
/// How much larger. A guess.
const SKINNY_PREFETCH_FACTOR: i64 = 4;

/// The values of [`Sizes::least_tasks`] that a tuner tries, the default first. Guesses for few cores and for many.
const LEAST_TASKS: [i64; 3] = [1, 16, 64];

/// The sizes from which the rest of a tiling follows, and among which a tuner chooses. Tuning files hold them as JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sizes {
    pub tile_rows: i64,
    pub tile_columns: i64,
    /// The most steps of K in a block.
    #[serde(rename = "block_depth")]
    pub block_k: i64,
    /// The work is cut into at least this many tasks, if it has that many tiles.
    pub least_tasks: i64,
}

/// Something that a tuner may try.
pub struct Ranked<T> {
    /// How unlike the default it is. The nearest are tried first.
    pub distance: usize,
    pub candidate: T,
}

/// The estimated cycles for one step of K over the whole M×N result, including what is wasted at its edges.
fn step_cycles(tile: TileShape, product: &Product, lanes: i64) -> f64 {
    let (machine, strips) = (&product.fusion.machine, ceil_div(product.size(Side::M), tile.rows));
    let tiles = strips * ceil_div(product.size(Side::N), tile.vectors * lanes);
    // Each strip reads the columns from L2 again, and a low one has too little to multiply meanwhile.
    let reread_bytes = if strips > 1 { tile.vectors * i64::from(machine.vector_bytes) } else { 0 };
    tiles as f64 * tile.step_cycles(machine).max(reread_bytes as f64 / machine.cpu().l2_bytes_per_cycle)
}

/// Whether a product has too many rows to decode, for each strip, weights that are made of so many `sources`.
fn decodes_once(product: &Product, sources: usize) -> bool {
    let registers = product.fusion.machine.cpu().vector_registers;
    let most_rows = if sources > 1 { (registers / REGISTERS_PER_SCALED_ROW).into() } else { MOST_DECODING_ROWS };
    sources > 0 && product.size(Side::M) > most_rows
}

/// How badly a tile suits a microkernel that decodes weights from so many `sources`: whether it is too large, and how
/// often it would scale each weight.
fn decoding_drawbacks(tile: TileShape, product: &Product, sources: usize, is_skinny: bool) -> (bool, i64) {
    if sources == 0 || decodes_once(product, sources) {
        return (false, 0);
    }
    // Each vector of scaled columns also holds its word and its scale.
    let (more_rows, scalings) =
        if sources > 1 { (DECODING_ROWS, ceil_div(product.size(Side::M), tile.rows)) } else { (0, 0) };
    let fits = TileShape { rows: tile.rows + more_rows, ..tile }.fits(&product.fusion.machine, product.prim());
    (!fits || !is_skinny && tile.vectors > WIDEST_DECODING_VECTORS, scalings)
}

/// The tiling that looks quickest.
pub fn default_tiling(product: &Product) -> Tiling {
    let tilings = Tilings::of(product);
    tilings.with(tilings.default_sizes())
}

/// The tilings that one orientation of a product allows.
pub struct Tilings<'a> {
    product: &'a Product<'a>,
    row_source: Source,
    column_source: Source,
    lanes: i64,
    unrolled_steps: i64,
    /// Whether one strip holds all of M and the columns load well as vectors. Each is then read once, so is not packed.
    is_skinny: bool,
    /// The tiles that fit the registers, the quickest first.
    tiles: Vec<TileShape>,
}

impl<'a> Tilings<'a> {
    pub fn of(product: &'a Product<'a>) -> Self {
        let (machine, m) = (product.fusion.machine, product.size(Side::M));
        let lanes = i64::from(machine.vector_bytes / product.prim().bytes());

        let sliding = sliding_rows(product);
        let row_source =
            match sliding.as_ref().map_or_else(|| packing_direction(product, Side::M, lanes), |_| Source::AlongK) {
                Source::AlongK if is_plain_load(product, lanes) => Source::InPlace,
                direction => direction,
            };
        let (column_direction, panel_width) = (packing_direction(product, Side::N, lanes), product.panel_width());
        let is_one_strip = TileShape { rows: m, vectors: 2 }.fits(&machine, product.prim());
        let is_skinny = panel_width.is_none() && column_direction == Source::AlongFree && is_one_strip;
        let sources = decoded_sources(product);
        let column_source = match panel_width {
            Some(_) if decodes_once(product, sources) => Source::AlongFree,
            Some(_) => Source::InPlace,
            None if is_skinny => Source::InPlace,
            None => column_direction,
        };

        let heights = if is_skinny { m..=m } else { 1..=MOST_TILE_ROWS };
        let mut tiles: Vec<TileShape> = heights
            .flat_map(|rows| TILE_VECTORS.map(|vectors| TileShape { rows, vectors }))
            .filter(|tile| tile.fits(&machine, product.prim()))
            .filter(|tile| panel_width.is_none_or(|width| width == tile.vectors * lanes))
            .collect();
        let unrolled_steps = panel_width.map_or(1, |_| steps_that_share(product));
        tiles.sort_by(|&a, &b| step_cycles(a, product, lanes).total_cmp(&step_cycles(b, product, lanes)));
        let takes_row_pairs = column_source != Source::InPlace && product.matrix_instruction().is_some();
        // The worst drawback comes first, and tiles that have the same ones stay in order of speed.
        tiles.sort_by_cached_key(|&tile| {
            let straddles_image_rows = sliding.as_ref().is_some_and(|sliding| sliding.width() % tile.rows != 0);
            let for_decoding = decoding_drawbacks(tile, product, sources, is_skinny);
            (for_decoding, takes_row_pairs && tile.rows % 2 == 1, straddles_image_rows)
        });
        Self { product, row_source, column_source, lanes, unrolled_steps, is_skinny, tiles }
    }

    /// The sizes that look quickest.
    fn default_sizes(&self) -> Sizes {
        let tile = self.tiles[0];
        let block_k =
            if self.is_skinny { (SKINNY_BLOCK_K_PER_ROW * tile.rows).min(MOST_SKINNY_BLOCK_K) } else { BLOCK_K };
        Sizes { tile_rows: tile.rows, tile_columns: tile.vectors * self.lanes, block_k, least_tasks: 1 }
    }

    /// Every tile, with the default block of K, half of it and twice it, and with each of [`LEAST_TASKS`].
    pub fn all(&self) -> Vec<Ranked<Sizes>> {
        let default_k = self.default_sizes().block_k;
        let mut all = Vec::new();
        for (tile_distance, tile) in self.tiles.iter().enumerate() {
            let (tile_rows, tile_columns) = (tile.rows, tile.vectors * self.lanes);
            for block_k in [default_k, default_k / 2, default_k * 2] {
                for (task_distance, least_tasks) in LEAST_TASKS.into_iter().enumerate() {
                    all.push(Ranked {
                        distance: tile_distance + usize::from(block_k != default_k) + task_distance,
                        candidate: Sizes { tile_rows, tile_columns, block_k, least_tasks },
                    });
                }
            }
        }
        all
    }

    /// The tiling that follows from `sizes`.
    pub fn with(&self, sizes: Sizes) -> Tiling {
        let Sizes { tile_rows, tile_columns, block_k, least_tasks } = sizes;
        let (block_rows, prefetches_next_block) = (self.block_rows(tile_rows), self.prefetches_next_block());
        let with_smallest_tasks = Tiling {
            rows: Reading {
                source: self.row_source,
                prefetches_while_packing: self.packs_from_memory(Side::M, self.row_source),
            },
            columns: Reading {
                source: self.column_source,
                prefetches_while_packing: !prefetches_next_block
                    && self.product.panel_width().is_none()
                    && self.packs_from_memory(Side::N, self.column_source),
            },
            lanes: self.lanes,
            tile_rows,
            tile_columns,
            block_rows,
            task_rows: block_rows,
            task_columns: tile_columns,
            task_k_blocks: 1,
            block_k_shape: self.block_k_shape(block_k.min(self.product.longest_chain())),
            unrolled_steps: self.unrolled_steps,
            prefetches_next_block,
        };
        with_best_task_size(with_smallest_tasks, self.product, least_tasks)
    }

    /// Cuts K into nearly equal blocks of about `most` steps or fewer. A cut of the inner dimension is between vectors.
    fn block_k_shape(&self, most: i64) -> KSplit<i64> {
        let k = self.product.k_shape();
        let even_size = |total: i64, most: i64| ceil_div(total, ceil_div(total, most));
        if k.inner > most {
            let unit = self.lanes.max(self.unrolled_steps);
            KSplit { outer: 1, inner: ceil_div(even_size(k.inner, most), unit) * unit }
        } else {
            KSplit { outer: even_size(k.outer, most / k.inner), inner: k.inner }
        }
    }

    /// One strip, unless rows are packed in vectors along M: then enough strips to make whole vectors.
    fn block_rows(&self, tile_rows: i64) -> i64 {
        if self.row_source != Source::AlongFree {
            return tile_rows;
        }
        let mut multiples = (1..).map(|strips| strips * tile_rows);
        multiples.find(|&rows| rows % self.lanes == 0 && rows >= LEAST_BLOCK_ROWS).expect("a common multiple")
    }

    /// Whether the columns' operand is large, takes much of the time to fetch, and has simple addresses.
    fn prefetches_next_block(&self) -> bool {
        let (product, rows) = (self.product, self.product.needed(Side::M));
        let m = (rows.total as f64 * rows.usual_fraction(product.fusion.dimensions)) as i64;
        let is_reluctant = self.is_skinny && m > MOST_SKINNY_ROWS_TO_PREFETCH_EAGERLY;
        let least_blocks = if is_reluctant { SKINNY_PREFETCH_FACTOR } else { 1 };
        product.operand_bytes(Side::N) >= least_blocks * product.fusion.machine.cpu().l2_bytes / 2
            && m <= MOST_ROWS_TO_PREFETCH
            && (product.panel_width().is_some() || is_affine(product, Side::N))
    }

    /// Whether packing takes long, regular strides through an operand that is too large to be in L2 already.
    fn packs_from_memory(&self, side: Side, source: Source) -> bool {
        source == Source::AlongFree
            && self.product.operand_bytes(side) >= self.product.fusion.machine.cpu().l2_bytes
            && is_affine(self.product, side)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hlo::Op;
    use crate::import::parse_text;
    use crate::lower::Fusion;
    use crate::machine::{Machine, VectorUnit};
    use crate::options::Flags;
    use crate::passes::optimize;

    #[test]
    fn a_tile_is_not_made_low_to_divide_the_rows() {
        let (machine, flags) = (Machine::for_cpu(VectorUnit::AVX512), Flags::default());
        for rows in [22, 26, 27, 33, 51, 57] {
            let text = format!(
                "ENTRY main {{ x = f32[{rows},384] parameter(0)  w = f32[384,1536] parameter(1)
                   ROOT y = dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}} }}"
            );
            let mut module = parse_text(&text).unwrap();
            optimize(&mut module, &machine, &flags, None, &|_| {}).unwrap();
            let mut ops = module.entry().insts.iter().map(|inst| &inst.op);
            let spec = ops.find_map(|op| if let Op::Fusion(spec) = op { Some(spec) } else { None }).unwrap();
            let tiling = default_tiling(&Product::of(Fusion::new(&module, spec, machine, &flags)));
            assert!(tiling.tile_rows >= 4, "{rows} rows: {tiling:?}");
        }
    }
}
