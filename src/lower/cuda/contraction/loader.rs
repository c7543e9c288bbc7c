//! Loads tiles of an operand from global into shared memory.
//!
//! The block's threads take the tile's vectors round-robin, 128 bytes of each line at a time. So their loads are
//! coalesced, and a thread's loads from a longer line differ only in a constant that the instruction holds.
//!
//! An operand that is plain memory is copied by `cp.async`, and so is a concatenation of such parts, if no tile spans
//! two. Any other goes through registers, where the fused operations compute it.

use super::axes::OperandAxes;
use super::math_unit::{MathUnit, before_widening};
use super::shared_tile::{Layout, SharedTile, TileCoordinates, TilePosition, TileShape};
use crate::hlo::indexing::GuardedIndex;
use crate::hlo::{Dot, InstId};
use crate::index::{Expr, delinearize, lanes_of, vector_at};
use crate::kernel::{BufferId, Builder, Value};
use crate::lower::cuda::grid::power_of_two_dividing;
use crate::lower::cuda::vectorize::{GlobalLoad, WIDEST_ACCESS_BYTES, is_aligned_vector, loads_are_vectorized};
use crate::lower::element::access::{Accesses, Load};
use crate::lower::element::{Elements, is_in_memory, zero};
use crate::lower::extent::{Extent, limited_taps};
use crate::lower::product::{Product, Side};
use crate::lower::{Fusion, ceil_div, math};

/// A thread with more vectors than this to load from a tile uses a loop. An estimate: they take up to 32 registers.
const MOST_UNROLLED_LOADS: i64 = 8;
/// By how much that loop is unrolled. An estimate.
const LOOP_UNROLL_FACTOR: i64 = 4;
/// `cp.async` copies 4, 8 or 16 bytes.
const NARROWEST_ASYNC_COPY_BYTES: i64 = 4;
/// A line of the L1 and L2 caches.
const CACHE_LINE_BYTES: i64 = 128;

/// From a batch, a row or column, and a position along K, to an index of the operand.
type IndexMap<'a> = dyn Fn(&OperandAxes<Expr>) -> GuardedIndex + 'a;

/// An operand seen as a batch of matrices, and the way to load its tiles.
pub struct TileLoader<'a> {
    fusion: Fusion<'a>,
    operand: InstId,
    unit: MathUnit,
    sizes: OperandAxes<i64>,
    index: Box<IndexMap<'a>>,
    /// The convolution whose input this is, if any.
    convolution: Option<Dot<'a>>,
    /// Whether it is contiguous along K, and not along M or N.
    pub is_k_major: bool,
    /// The elements that a thread loads at once.
    pub lanes: i64,
    /// Whether `cp.async` copies them.
    pub is_async: bool,
    /// If it is a concatenation of rows or columns that `cp.async` can copy, the loader of each part.
    parts: Vec<TileLoader<'a>>,
}

/// What a block is asked to load into.
pub struct LoadRequest<'r> {
    /// The thread's index in its block.
    pub thread: &'r Expr,
    pub stage: Expr,
    /// False past the end of the main loop, where the stage may be filled with anything.
    pub is_needed: Value,
}

/// A vector that a thread has loaded and is yet to store in shared memory, so that it can compute while it waits.
pub struct PendingStore {
    buffer: BufferId,
    offset: Expr,
    value: Value,
}

pub fn store_pending(b: &mut Builder, pending: Vec<PendingStore>) {
    for PendingStore { buffer, offset, value } in pending {
        b.store(buffer, &offset, value);
    }
}

impl<'a> TileLoader<'a> {
    /// For the operand on one side of a product.
    pub fn of(product: &'a Product<'a>, side: Side, unit: MathUnit) -> Self {
        let whole = Self::of_whole(product, side, unit);
        let parts = if side == Side::N { product.column_parts() } else { product.swapped().column_parts() };
        let parts = Vec::from_iter(parts.iter().flatten().map(|part| Self::of_whole(part, Side::N, unit)));
        let are_copied = parts.iter().all(|part| part.is_async && part.is_k_major == whole.is_k_major);
        if are_copied { Self { parts, ..whole } } else { whole }
    }

    fn of_whole(product: &Product<'a>, side: Side, unit: MathUnit) -> Self {
        let (sizes, own) =
            (OperandAxes { batch: product.batches(), free: product.size(side), k: product.k() }, product.clone());
        Self::with_index(product, side, unit, sizes, move |at| own.operand_index(side, &at.batch, &at.free, &at.k))
    }

    /// The same, with the caller's own sizes and index map.
    pub fn with_index(
        product: &Product<'a>,
        side: Side,
        unit: MathUnit,
        sizes: OperandAxes<i64>,
        index: impl Fn(&OperandAxes<Expr>) -> GuardedIndex + 'a,
    ) -> Self {
        let (fusion, index) = (product.fusion, Box::new(index));
        let operand = before_widening(fusion.computation, product.operand(side));
        let is_input =
            |dot: &Dot| dot.contraction.is_convolution() && dot.contraction.operands.lhs == product.operand(side);
        let convolution = Dot::first_in(fusion.computation).filter(is_input);
        let mut loader = Self {
            fusion,
            operand,
            unit,
            sizes,
            index,
            convolution,
            is_k_major: true,
            lanes: 1,
            is_async: false,
            parts: Vec::new(),
        };
        loader.is_k_major = loader.is_contiguous_along_k();
        let line_length = if loader.is_k_major { sizes.k } else { sizes.free };
        let most_lanes = power_of_two_dividing(line_length, WIDEST_ACCESS_BYTES / unit.factor_bytes());
        let mut widest_first = (0..=most_lanes.ilog2()).rev().map(|bits| 1 << bits);
        let (lanes, loads) = widest_first
            .find_map(|lanes| Some((lanes, loader.vectorized_loads(lanes)?)))
            .expect("one lane is always a vector");
        Self { lanes, is_async: loader.can_copy_async(lanes, &loads), ..loader }
    }

    /// Whether each tile of so many rows or columns lies within one of the parts.
    fn loads_by_parts(&self, free: i64) -> bool {
        self.parts.split_last().is_some_and(|(_, earlier)| earlier.iter().all(|part| part.sizes.free % free == 0))
    }

    /// The loader that does the work for tiles of so many rows or columns: this one, or the slowest of its parts'.
    pub fn for_tiles_of(&self, free: i64) -> &Self {
        self.parts.iter().min_by_key(|part| part.lanes).filter(|_| self.loads_by_parts(free)).unwrap_or(self)
    }

    /// See [`limited_taps`].
    fn limited_taps(&self, k: &Expr) -> Vec<(Extent, Expr)> {
        self.convolution
            .as_ref()
            .map_or(Vec::new(), |dot| limited_taps(&self.fusion, dot, &delinearize(k, &dot.contraction.depth)))
    }

    /// Judged by the largest array that the operand is computed from.
    fn is_contiguous_along_k(&self) -> bool {
        let mut accesses = Accesses::new(self.fusion);
        let at = any_index(&mut accesses, self.sizes);
        accesses.follow(self.operand, &(self.index)(&at).index);
        let largest = accesses.loads.iter().max_by_key(|load| load.shape.element_count());
        largest.is_none_or(|load| {
            let (free_stride, k_stride) = (load.stride(&at.free).abs(), load.stride(&at.k).abs());
            free_stride == 0 || k_stride == 1 || (1..free_stride).contains(&k_stride)
        })
    }

    /// The loads that a vector of so many lanes takes, if they are vectorised and all lanes have the same guards.
    fn vectorized_loads(&self, lanes: i64) -> Option<Vec<Load<'a>>> {
        let (free_lanes, k_lanes) = if self.is_k_major { (1, lanes) } else { (lanes, 1) };
        let vectors = OperandAxes { free: self.sizes.free / free_lanes, k: self.sizes.k / k_lanes, ..self.sizes };
        let mut accesses = Accesses::new(self.fusion);
        let OperandAxes { batch, free, k } = any_index(&mut accesses, vectors);
        let at = OperandAxes { batch, free: vector_at(&free, free_lanes), k: vector_at(&k, k_lanes) };
        let (read, taps) = ((self.index)(&at), self.limited_taps(&at.k).into_iter().map(|(_, tap)| tap));
        accesses.follow(self.operand, &read.index);
        let as_global =
            |load: &Load| GlobalLoad { array_elements: load.shape.element_count(), offset: load.offset.clone() };
        let loads = Vec::from_iter(accesses.loads.iter().map(as_global));
        let guards = Vec::from_iter(read.guards.into_iter().map(|(guard, _)| guard).chain(taps));
        (lanes_of(&guards) == 1 && loads_are_vectorized(&loads)).then_some(accesses.loads)
    }

    /// Whether a vector that takes these `loads` is a plain copy of memory, which `cp.async` can make.
    fn can_copy_async(&self, lanes: i64, loads: &[Load]) -> bool {
        let is_full_vector = |load: &Load| i64::from(load.offset.lanes()) == lanes && is_aligned_vector(&load.offset);
        self.fusion.machine.gpu().has_async_copy
            && self.fusion.computation.array(self.operand).ty == self.unit.factor_type()
            && lanes * self.unit.factor_bytes() >= NARROWEST_ASYNC_COPY_BYTES
            && is_in_memory(self.fusion.computation, self.operand)
            // The data is the last load. Any before it are the starts of dynamic slices.
            && loads.last().is_some_and(is_full_vector)
    }

    /// How many times in turn a thread waits for global memory, if it loads so many `elements` of a tile through
    /// registers.
    pub fn round_trips(&self, elements: i64) -> i64 {
        let vectors = elements / self.lanes;
        if vectors <= MOST_UNROLLED_LOADS { 1 } else { vectors / LOOP_UNROLL_FACTOR }
    }

    /// Allocates shared memory for so many stages of tiles.
    pub fn allocate(&self, b: &mut Builder, shape: TileShape, stages: i64) -> SharedTile {
        let layout = Layout { unit: self.unit, is_k_major: self.is_k_major, shape };
        let buffer = b.local(math::memory_prim(self.unit.factor_type()), stages * layout.element_count());
        SharedTile { layout, buffer }
    }

    /// Starts to load the tile whose first element is at `origin`, with zeros beyond the operand's edges. The caller
    /// completes it by awaiting the copies and making the stores that are returned.
    pub fn load(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        request: &LoadRequest,
        tile: SharedTile,
        origin: &OperandAxes<Expr>,
    ) -> Vec<PendingStore> {
        if self.loads_by_parts(tile.layout.shape.free) {
            self.load_from_part(e, b, request, tile, origin);
            return Vec::new();
        }
        let (threads, vectors) = (request.thread.high() + 1, tile.layout.element_count() / self.lanes);
        let mut load_unrolled = |b: &mut Builder, first: Expr, count: i64| -> Vec<PendingStore> {
            let load = |copy| self.load_vector(e, b, request, tile, origin, (&first + copy) * threads + request.thread);
            (0..count).filter_map(load).collect()
        };
        let per_thread = vectors / threads;
        if (1..=MOST_UNROLLED_LOADS).contains(&per_thread) {
            return load_unrolled(b, 0.into(), per_thread);
        }
        // Either some threads have no vector, or each has too many to keep in registers.
        let unroll = per_thread.clamp(1, LOOP_UNROLL_FACTOR);
        let has_vector = b.is_within(request.thread, vectors);
        b.when(has_vector, |b| {
            b.repeat(per_thread.max(1) / unroll, |b, trip| {
                let pending = load_unrolled(b, trip * unroll, unroll);
                store_pending(b, pending);
            });
        });
        Vec::new()
    }

    /// Branches to the part that holds the tile, in the same way for the whole block.
    fn load_from_part(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        request: &LoadRequest,
        tile: SharedTile,
        origin: &OperandAxes<Expr>,
    ) {
        let size = tile.layout.shape.free;
        let mut number = origin.free.floor_div(size);
        for part in &self.parts {
            let tiles = ceil_div(part.sizes.free, size);
            let holds_tile = b.is_within(&number, tiles);
            b.when(holds_tile, |b| {
                let origin = OperandAxes { free: b.assume_within(&number, tiles) * size, ..origin.clone() };
                let pending = part.load(e, b, request, tile, &origin);
                store_pending(b, pending);
            });
            number = number - tiles;
        }
    }

    /// Starts to load the tile's vector of this index. `None` if `cp.async` stores it too.
    fn load_vector(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        request: &LoadRequest,
        tile: SharedTile,
        origin: &OperandAxes<Expr>,
        vector: Expr,
    ) -> Option<PendingStore> {
        let length = tile.layout.line_length();
        let segment_length = length.min(CACHE_LINE_BYTES / self.unit.factor_bytes());
        let order = [length / segment_length, tile.layout.element_count() / length, segment_length / self.lanes];
        let [segment, line, in_segment] = delinearize(&vector, &order).try_into().expect("three sizes");
        let position = TilePosition { line, in_line: segment * segment_length + vector_at(&in_segment, self.lanes) };
        let TileCoordinates { free, k } = tile.layout.coordinates(&position);
        let at = OperandAxes { batch: origin.batch.clone(), free: &origin.free + free, k: &origin.k + k };
        let mut read = (self.index)(&at);
        read.guards.extend(self.limited_taps(&at.k).iter().map(|(extent, tap)| extent.guard(e, b, tap)));
        read.guards.extend([(at.free, self.sizes.free), (at.k, self.sizes.k)]);
        let target = tile.offset(&request.stage, &position);
        if let Some((buffer, source)) = self.is_async.then(|| e.location(b, self.operand, &read.index)).flatten()
            && source.lanes() == target.lanes()
            && is_aligned_vector(&source)
        {
            let is_in_bounds = read.guards.iter().fold(request.is_needed, |all, (guard, size)| {
                let holds = b.is_within(guard, *size);
                b.and(all, holds)
            });
            b.start_copy((buffer, &source), (tile.buffer, &target), is_in_bounds);
            return None;
        }
        let (from, to) = (self.fusion.computation.array(self.operand).ty, self.unit.factor_type());
        let value = e.guarded(b, &read.guards, |e, b, inside| {
            vec![if inside { e.value(b, self.operand, &read.index) } else { zero(b, from) }]
        })[0];
        Some(PendingStore { buffer: tile.buffer, offset: target, value: math::convert(b, from, to, value) })
    }
}

/// An index that stands for any within these sizes.
fn any_index(accesses: &mut Accesses, sizes: OperandAxes<i64>) -> OperandAxes<Expr> {
    let [batch, free, k] = accesses.any_index(&[sizes.batch, sizes.free, sizes.k]).try_into().expect("three sizes");
    OperandAxes { batch, free, k }
}
