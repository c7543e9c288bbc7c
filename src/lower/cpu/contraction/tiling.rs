//! A contraction's tiling: the sizes of its register tiles, blocks and tasks, and the layout of its packed operands.

use crate::index::{Expr, delinearize};
use crate::lower::ceil_div;
use crate::lower::product::{KSplit, Product, Side};

/// Where the microkernel gets an operand's factors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// From the operand itself, with no packing.
    InPlace,
    /// From a packed block, which is filled by loading vectors along K.
    AlongK,
    /// From a packed block, which is filled by loading vectors along the operand's free dimension, M or N.
    AlongFree,
}

/// How one operand is read.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub source: Source,
    /// Whether packing prefetches a few steps of K ahead.
    pub prefetches_while_packing: bool,
}

/// Every decision about one contraction's kernel. The names in brackets are those of BLIS.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    pub rows: Reading,
    pub columns: Reading,
    /// The sums in one vector register.
    pub lanes: i64,
    /// The height of the register tile (mr).
    pub tile_rows: i64,
    /// The width of the register tile, and of a panel (nr). A multiple of `lanes`.
    pub tile_columns: i64,
    /// The rows that are packed at a time (mc). A multiple of `tile_rows`, and of `lanes` if packed along M.
    pub block_rows: i64,
    /// The most rows of a task, which has fewer on many threads. A multiple of `block_rows`.
    pub task_rows: i64,
    /// The most columns of a task, which are all packed at a time (nc). A multiple of `tile_columns`.
    pub task_columns: i64,
    /// The blocks of K that a task sums. If that is not all of them, a second kernel adds the parts.
    pub task_k_blocks: i64,
    /// The size of a block of K (kc). Either `outer` is 1, or `inner` is the whole inner dimension.
    pub block_k_shape: KSplit<i64>,
    /// The steps of K that a loop takes at once, where it reads the columns' operand itself. It divides a block's start.
    pub unrolled_steps: i64,
    /// Whether the microkernel prefetches the next block of the columns' operand.
    pub prefetches_next_block: bool,
}

impl Tiling {
    pub fn reading(&self, side: Side) -> Reading {
        match side {
            Side::M => self.rows,
            Side::N => self.columns,
        }
    }

    pub fn packs_both(&self) -> bool {
        self.rows.source != Source::InPlace && self.columns.source != Source::InPlace
    }

    pub fn strips_per_task(&self) -> i64 {
        self.task_rows / self.tile_rows
    }

    /// The steps of K in a block.
    pub fn block_k(&self) -> i64 {
        self.block_k_shape.outer * self.block_k_shape.inner
    }

    /// How many blocks cover each dimension of K.
    fn k_blocks(&self, product: &Product) -> KSplit<i64> {
        let (k, block) = (product.k_shape(), self.block_k_shape);
        KSplit { outer: ceil_div(k.outer, block.outer), inner: ceil_div(k.inner, block.inner) }
    }

    pub fn k_block_count(&self, product: &Product) -> i64 {
        let blocks = self.k_blocks(product);
        blocks.outer * blocks.inner
    }

    /// Into how many parts K is split among tasks.
    pub fn k_parts(&self, product: &Product) -> i64 {
        ceil_div(self.k_block_count(product), self.task_k_blocks)
    }

    /// Where the block of K with a given number starts.
    pub fn k_block_start(&self, product: &Product, number: &Expr) -> KSplit<Expr> {
        let blocks = self.k_blocks(product);
        let [outer, inner] = delinearize(number, &[blocks.outer, blocks.inner]).try_into().expect("two coordinates");
        KSplit { outer: outer * self.block_k_shape.outer, inner: inner * self.block_k_shape.inner }
    }

    /// Coordinates within a block of K, as one number below [`Self::block_k`].
    pub fn flat_k(&self, k: KSplit<&Expr>) -> Expr {
        k.outer * self.block_k_shape.inner + k.inner
    }

    /// Where a packed block has the factor of a row or column. Both `free` and `k` count from the start of the block.
    ///
    /// ```text
    /// rows, packed along M    [k][row]
    /// rows, packed along K    [row][k]
    /// columns                 [panel][k][column of the panel]
    /// ```
    pub fn packed_offset(&self, side: Side, free: &Expr, k: KSplit<&Expr>) -> Expr {
        let k = &self.flat_k(k);
        match side {
            Side::M if self.rows.source == Source::AlongFree => k * self.block_rows + free,
            Side::M => free * self.block_k() + k,
            Side::N => {
                let (panel, column) = (free.floor_div(self.tile_columns), free.modulo(self.tile_columns));
                (panel * self.block_k() + k) * self.tile_columns + column
            }
        }
    }
}
