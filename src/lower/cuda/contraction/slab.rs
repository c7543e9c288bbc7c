//! Brings slabs of an operand into shared memory, ahead of their use.

use super::cores::{Cores, narrowest};
use super::layout::{Layout, Slabs};
use crate::hlo::InstId;
use crate::hlo::indexing::GuardedIndex;
use crate::index::{Expr, lanes_of};
use crate::kernel::{BufferId, Builder, Value};
use crate::lower::cuda::access::{CHUNK_BYTES, are_whole, is_aligned_run, lanes_dividing, vector_at};
use crate::lower::element::access::{Accesses, Load};
use crate::lower::element::{Elements, is_in_memory, zero};
use crate::lower::product::{Product, Side};
use crate::lower::{Fusion, math};

/// A thread that has more to fetch than this does so in a loop.
const MOST_UNROLLED_FETCHES: i64 = 8;
const SHORTEST_COPY_BYTES: i64 = 4;

type IndexMap<'a> = dyn Fn(&[Expr; 3]) -> GuardedIndex + 'a;

/// An operand as a batch of matrices, and the way to fetch it.
pub struct Matrix<'a> {
    fusion: Fusion<'a>,
    id: InstId,
    cores: Cores,
    /// Of the batch, the rows or columns, and the depth.
    sizes: [i64; 3],
    index: Box<IndexMap<'a>>,
    pub along_depth: bool,
    /// The elements that a thread fetches at once.
    pub lanes: i64,
    /// Whether they are plain memory, which `cp.async` copies. Otherwise threads compute them.
    pub is_copied: bool,
}

impl<'a> Matrix<'a> {
    pub fn of(product: &'a Product<'a>, side: Side, cores: Cores) -> Self {
        let sizes = [product.batches(), product.size(side), product.k()];
        Self::new(product, side, cores, sizes, move |[batch, free, term]| {
            product.operand_index(side, batch, free, term)
        })
    }

    /// One side of `product`, numbered as `index` says.
    pub fn new(
        product: &Product<'a>,
        side: Side,
        cores: Cores,
        sizes: [i64; 3],
        index: impl Fn(&[Expr; 3]) -> GuardedIndex + 'a,
    ) -> Self {
        let (fusion, index) = (product.fusion, Box::new(index));
        let id = narrowest(fusion.computation, product.operand(side));
        let mut matrix = Self { fusion, id, cores, sizes, index, along_depth: true, lanes: 1, is_copied: false };
        matrix.along_depth = matrix.is_contiguous_in_depth();
        let most = lanes_dividing(sizes[matrix.line_dim()], CHUNK_BYTES / cores.factor_bytes());
        let mut widths = (0..=most.ilog2()).rev().map(|bits| 1 << bits);
        (matrix.lanes, matrix.is_copied) =
            widths.find_map(|lanes| Some((lanes, matrix.try_lanes(lanes)?))).expect("one lane always does");
        matrix
    }

    fn line_dim(&self) -> usize {
        1 + usize::from(self.along_depth)
    }

    /// Judged by the largest array that it is computed from.
    fn is_contiguous_in_depth(&self) -> bool {
        let mut accesses = Accesses::new(self.fusion);
        let at: [Expr; 3] = accesses.any_index(&self.sizes).try_into().expect("three sizes");
        accesses.follow(self.id, &(self.index)(&at).index);
        let largest = accesses.loads.iter().max_by_key(|load| load.shape.element_count());
        largest.is_none_or(|load| match [1, 2].map(|dim| load.stride(&at[dim]).abs()) {
            [0, _] | [_, 1] => true,
            [free, depth] => (1..free).contains(&depth),
        })
    }

    /// If so many lanes load as one: whether they can be copied.
    fn try_lanes(&self, lanes: i64) -> Option<bool> {
        let mut sizes = self.sizes;
        sizes[self.line_dim()] /= lanes;
        let mut accesses = Accesses::new(self.fusion);
        let index = accesses.any_index(&sizes);
        let at = std::array::from_fn(|dim| vector_at(&index[dim], if dim == self.line_dim() { lanes } else { 1 }));
        let read = (self.index)(&at);
        accesses.follow(self.id, &read.index);
        let loads = accesses.loads.iter().map(|load| (load.shape.element_count(), &load.offset));
        let guards = Vec::from_iter(read.guards.into_iter().map(|(guard, _)| guard));
        if lanes_of(&guards) > 1 || !are_whole(loads) {
            return None;
        }
        let is_plain = |load: &Load| i64::from(load.offset.lanes()) == lanes && is_aligned_run(&load.offset);
        Some(
            self.fusion.machine.gpu().has_async_copy
                && self.fusion.computation.array(self.id).ty == self.cores.factor_type()
                && lanes * self.cores.factor_bytes() >= SHORTEST_COPY_BYTES
                && is_in_memory(self.fusion.computation, self.id)
                // The starts of any dynamic slices are loaded before it.
                && accesses.loads.last().is_some_and(is_plain),
        )
    }

    /// What lies at `at`, and the conditions for it to exist.
    fn read(&self, at: &[Expr; 3]) -> GuardedIndex {
        let mut read = (self.index)(at);
        read.guards.extend([1, 2].map(|dim| (at[dim].clone(), self.sizes[dim])));
        read
    }
}

/// Which slab a block is to fetch.
pub struct Fetch<'f> {
    pub thread: &'f Expr,
    pub stage: Expr,
    /// Otherwise the stage may get anything.
    pub is_wanted: Value,
}

/// What a thread has loaded and is yet to store, so that it can do other work while it waits.
pub struct Held(BufferId, Expr, Value);

impl Held {
    pub fn store(self, b: &mut Builder) {
        b.store(self.0, &self.1, self.2);
    }
}

impl Matrix<'_> {
    pub fn allocate(&self, b: &mut Builder, [width, depth]: [i64; 2], stages: i64) -> Slabs {
        let layout = Layout { cores: self.cores, along_depth: self.along_depth, width, depth };
        Slabs { layout, buffer: b.local(math::memory_prim(self.cores.factor_type()), stages * layout.element_count()) }
    }

    /// The block's threads fetch the slab whose first element is at `corner`, with zeros beyond the operand's edges.
    pub fn fetch(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        fetch: &Fetch,
        slabs: Slabs,
        corner: [Expr; 3],
    ) -> Vec<Held> {
        let (threads, vectors) = (fetch.thread.high() + 1, slabs.layout.element_count() / self.lanes);
        let mut fetch_turns = |b: &mut Builder, first: Expr, count: i64| -> Vec<Held> {
            let fetch_turn =
                |turn| self.fetch_vector(e, b, fetch, slabs, &corner, (&first + turn) * threads + fetch.thread);
            (0..count).filter_map(fetch_turn).collect()
        };
        let turns = vectors / threads;
        if (1..=MOST_UNROLLED_FETCHES).contains(&turns) {
            return fetch_turns(b, 0.into(), turns);
        }
        let count = turns.clamp(1, MOST_UNROLLED_FETCHES / 2);
        let takes_part = b.is_within(fetch.thread, vectors);
        b.when(takes_part, |b| {
            b.repeat(turns.max(1) / count, |b, round| {
                fetch_turns(b, round * count, count).into_iter().for_each(|held| held.store(b));
            });
        });
        Vec::new()
    }

    fn fetch_vector(
        &self,
        e: &mut Elements,
        b: &mut Builder,
        fetch: &Fetch,
        slabs: Slabs,
        corner: &[Expr; 3],
        number: Expr,
    ) -> Option<Held> {
        let per_line = slabs.layout.line_length() / self.lanes;
        let (line, place) = (number.floor_div(per_line), vector_at(&number.modulo(per_line), self.lanes));
        let [free, term] = slabs.layout.coordinates(&line, &place);
        let read = self.read(&[corner[0].clone(), &corner[1] + free, &corner[2] + term]);
        let target = slabs.offset(&fetch.stage, &line, &place);
        if let Some((buffer, source)) = self.is_copied.then(|| e.location(b, self.id, &read.index)).flatten()
            && source.lanes() == target.lanes()
            && is_aligned_run(&source)
        {
            let exists = read.guards.iter().fold(fetch.is_wanted, |all, (guard, size)| {
                let holds = b.is_within(guard, *size);
                b.and(all, holds)
            });
            b.start_copy((buffer, &source), (slabs.buffer, &target), exists);
            return None;
        }
        let (from, to) = (self.fusion.computation.array(self.id).ty, self.cores.factor_type());
        let value = e.guarded(b, &read.guards, |e, b, inside| {
            vec![if inside { e.value(b, self.id, &read.index) } else { zero(b, from) }]
        });
        Some(Held(slabs.buffer, target, math::convert(b, from, to, value[0])))
    }
}

/// A loop over slabs, each of which is fetched while the `stages - 1` before it are used. One stage serves one step.
pub struct Pipeline<'p> {
    pub thread: &'p Expr,
    pub steps: i64,
    pub stages: i64,
}

impl Pipeline<'_> {
    /// `fetch` and `compute` are given a step. Afterwards no copy is under way, but other warps may still be reading.
    pub fn run<'a>(
        &self,
        (e, b): (&mut Elements<'a>, &mut Builder),
        initial: &[Value],
        fetch: impl Fn(&mut Elements<'a>, &mut Builder, &Fetch, &Expr) -> Vec<Held>,
        compute: impl FnOnce(&mut Elements<'a>, &mut Builder, &Expr, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let (has_copies, ahead) = (b.machine.gpu().has_async_copy, (self.stages - 1).max(1));
        let start_fetch = |e: &mut Elements<'a>, b: &mut Builder, step: Expr| {
            let is_wanted = b.is_within(&step, self.steps);
            let wanted = Fetch { thread: self.thread, stage: step.modulo(self.stages), is_wanted };
            let step = b.index_min(&step, self.steps - 1);
            let held = fetch(e, b, &wanted, &step);
            has_copies.then(|| b.commit_copies());
            held
        };
        b.repeat(ahead, |b, step| start_fetch(e, b, step).into_iter().for_each(|held| held.store(b)));
        let last = b.fold(self.steps, initial, |b, step, state| {
            has_copies.then(|| b.await_copies(ahead as u32 - 1));
            // This step's slabs have all arrived, and every warp is done with the stage that is filled next.
            b.barrier();
            let held = if self.stages > 1 { start_fetch(e, b, &step + ahead) } else { Vec::new() };
            let next = compute(e, b, &step, state);
            held.into_iter().for_each(|held| held.store(b));
            next
        });
        has_copies.then(|| b.await_copies(0));
        last
    }
}
