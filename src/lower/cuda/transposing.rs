//! The skeleton for a loop fusion that reads an operand transposed. It passes tiles of that operand through shared
//! memory, so that both its loads and the output's stores are coalesced.
//!
//! It is chosen when a large operand is strided along the output's innermost dimension, and contiguous along another.
//! The loops are grouped into three [axes](Axes): `outer`, `read` and `write`.
//!
//! ```text
//! grid      a block of 256 threads for each outer index and each 32×32 tile (64×64 for elements under 4 bytes)
//! block     for each of the thread's lines y       x = thread % tile size, so a warp runs along x
//!             tile[y][x] = operand[read = x, write = y]
//!           barrier
//!           for each of the thread's lines y
//!             compute and store output[read = y, write = x], with tile[x][y] for the operand
//! ```
//!
//! Shared memory holds a tile for each transposed operand, up to four. Other operands are loaded directly.

use super::grid::{BANK_BYTES, BLOCK_THREADS, WARP_SIZE};
use crate::index::{Expr, Var, delinearize};
use crate::kernel::{BufferId, Builder, Value};
use crate::lower::element::access::{Accesses, Load, is_large};
use crate::lower::element::{Elements, OperandRead, OperandSource};
use crate::lower::skeleton::Loops;
use crate::lower::{Lowered, ceil_div};
use std::rc::Rc;

/// A smaller array stays in the L1 cache, however it is read. An estimate.
const FEWEST_ELEMENTS: i64 = 1 << 12;
/// The least length of either axis, and the least stride, that is worth a tile. Below it, tiles are mostly empty, and
/// strided loads still share their sectors: a sector's 32 bytes hold eight f32.
const SHORTEST_AXIS: i64 = 8;
/// The most operands that are tiled. An estimate: four tiles take up to 33 KiB of shared memory.
const MOST_TILES: usize = 4;

/// Something for each of three consecutive groups of loops, the outermost first.
#[derive(Clone, Copy)]
struct Axes<T> {
    outer: T,
    /// The loops along which the transposed operand is contiguous.
    read: T,
    /// The remaining loops, along which the output is contiguous.
    write: T,
}

impl<T> Axes<T> {
    fn from_vec(values: Vec<T>) -> Self {
        let Ok([outer, read, write]) = <[T; 3]>::try_from(values) else { unreachable!("three axes") };
        Self { outer, read, write }
    }

    fn to_array(&self) -> [&T; 3] {
        [&self.outer, &self.read, &self.write]
    }

    fn map<U>(&self, mut change: impl FnMut(&T) -> U) -> Axes<U> {
        Axes { outer: change(&self.outer), read: change(&self.read), write: change(&self.write) }
    }

    fn zip_with<U, V>(&self, other: &Axes<U>, mut join: impl FnMut(&T, &U) -> V) -> Axes<V> {
        Axes {
            outer: join(&self.outer, &other.outer),
            read: join(&self.read, &other.read),
            write: join(&self.write, &other.write),
        }
    }
}

/// A tile of a transposed operand, in shared memory.
struct Tile {
    operand: BufferId,
    /// The offset in the operand, in terms of the analysis's variable for each axis.
    offset: Expr,
    shared: BufferId,
    /// The elements from one line of the tile to the next.
    pitch: i64,
}

/// `None` if no operand is read transposed, or the arrays are too small for tiles to pay.
pub fn through_shared_memory(loops: &Loops) -> Option<Lowered> {
    let elements: i64 = loops.dims.iter().product();
    let dims = (elements >= FEWEST_ELEMENTS).then(|| find_axes(loops))??;
    let sizes = dims.map(|dims| dims.iter().product::<i64>());
    let loop_index = |at: &Axes<Expr>| {
        let Axes { outer, read, write } = at.zip_with(&dims, |at, dims| delinearize(at, dims));
        [outer, read, write].concat()
    };
    let mut accesses = Accesses::new(loops.fusion);
    let variables = accesses.any_index(&sizes.to_array().map(|&size| size));
    let any = Axes::from_vec(variables.clone());
    loops.follow(&mut accesses, &loop_index(&any));
    let mut transposed = strided_loads(&accesses, &variables, elements, &any.write);
    transposed.retain(|load| load.stride(&any.read).abs() == 1);
    transposed.truncate(MOST_TILES);
    let element_bytes = transposed.iter().map(|load| load.shape.ty.bytes() as i64).max()?;
    let shorter_axis = sizes.read.min(sizes.write);
    if shorter_axis < SHORTEST_AXIS {
        return None;
    }
    let offset_at = |tile: &Tile, at: &Axes<Expr>| {
        tile.offset.substitute(&|&var| {
            let axis = variables.iter().position(|variable| *variable == var.into()).expect("an axis's variable");
            at.to_array()[axis].clone()
        })
    };

    let (mut e, mut b) = Elements::start(loops.fusion);
    let is_double = element_bytes < BANK_BYTES && shorter_axis >= 2 * WARP_SIZE;
    let tile_size = if is_double { 2 * WARP_SIZE } else { WARP_SIZE };
    let grid = [sizes.outer, ceil_div(sizes.read, tile_size), ceil_div(sizes.write, tile_size)];
    let block = Axes::from_vec(delinearize(&b.tasks(grid.iter().product()), &grid));
    let thread = b.threads(BLOCK_THREADS);
    let lines_per_iteration = BLOCK_THREADS / tile_size;
    let iterations = tile_size / lines_per_iteration;
    let x = thread.modulo(tile_size);
    let y_at = |iteration: Expr| iteration * lines_per_iteration + thread.floor_div(tile_size);
    let global = |read: &Expr, write: &Expr| Axes {
        outer: block.outer.clone(),
        read: &block.read * tile_size + read,
        write: &block.write * tile_size + write,
    };
    let allocate = |load: Load| {
        let operand = e.operand(load.operand);
        let prim = b.describe(operand).prim;
        // Each line is padded by one bank, or one element if that is wider, so that a column has no bank conflicts.
        let pitch = tile_size + (BANK_BYTES / i64::from(prim.bytes())).max(1);
        Tile { operand, offset: load.offset, shared: b.local(prim, tile_size * pitch), pitch }
    };
    let tiles = Vec::from_iter(transposed.into_iter().map(allocate));

    // Loads past an edge are clamped. What they give is never used.
    for y in (0..iterations).map(|iteration| y_at(iteration.into())) {
        let at = global(&x, &y).zip_with(&sizes, |at, size| b.index_min(at, size - 1));
        for tile in &tiles {
            let value = b.load(tile.operand, &offset_at(tile, &at));
            b.store(tile.shared, &(&y * tile.pitch + &x), value);
        }
    }
    b.barrier();
    b.repeat(iterations, |b, iteration| {
        let y = y_at(iteration);
        let at = global(&y, &x);
        e.guarded(b, &[(at.read.clone(), sizes.read), (at.write.clone(), sizes.write)], |e, b, inside| {
            if inside {
                let at = at.zip_with(&sizes, |at, &size| as_variable(b, at, size));
                let preload = |tile: &Tile| Preloaded {
                    operand: tile.operand,
                    offset: offset_at(tile, &at),
                    value: b.load(tile.shared, &(&x * tile.pitch + &y)),
                };
                let source = FromTiles(tiles.iter().map(preload).collect());
                e.reading_from(Rc::new(source), |e| loops.body(e, b, &loop_index(&at)));
            }
            Vec::new()
        });
    });
    Some(e.finish(b))
}

/// Wraps an index in one variable. The body's offsets then have the form that the analysis found, so that
/// [`FromTiles`] can match them.
fn as_variable(b: &mut Builder, index: &Expr, size: i64) -> Expr {
    let value = b.index_value(index);
    b.as_index(value, 0, size - 1)
}

/// An operand's element that the thread has read from a tile.
struct Preloaded {
    operand: BufferId,
    offset: Expr,
    value: Value,
}

/// Answers the body's loads with these elements where they match, and otherwise from global memory.
struct FromTiles(Vec<Preloaded>);

impl OperandSource for FromTiles {
    fn read(&self, b: &mut Builder, read: &OperandRead) -> Value {
        match self.0.iter().find(|element| element.operand == read.buffer && element.offset == *read.offset) {
            Some(element) => read.decode(b, element.value),
            None => read.load(b),
        }
    }
}

/// Groups the loops' extents into axes, after the first strided load that is contiguous along some outer loops.
fn find_axes<'l>(loops: &'l Loops) -> Option<Axes<&'l [i64]>> {
    let (dims, (index, accesses)) = (&loops.dims, loops.accesses());
    let innermost = dims.iter().rposition(|&size| size > 1)?;
    strided_loads(&accesses, &index, dims.iter().product(), &index[innermost]).iter().find_map(|load| {
        let stride = |dim: usize| load.stride(&index[dim]).abs();
        let end = (0..innermost).find(|&dim| stride(dim) == 1)? + 1;
        let is_contiguous = |dim: usize| dims[dim] == 1 || stride(dim) == dims[dim + 1..end].iter().product::<i64>();
        let start = (0..end).rev().take_while(|&dim| is_contiguous(dim)).last()?;
        Some(Axes { outer: &dims[..start], read: &dims[start..end], write: &dims[end..] })
    })
}

/// The distinct loads of large operands that are strided along the variable `innermost`. Only those count that can be
/// made ahead of the body: they depend on nothing but `index`, and are always in bounds.
fn strided_loads<'a>(accesses: &Accesses<'a>, index: &[Expr], elements: i64, innermost: &Expr) -> Vec<Load<'a>> {
    let mut loads: Vec<Load> = Vec::new();
    for load in &accesses.loads {
        let (operand_elements, mut depends_only_on_index) = (load.shape.element_count(), true);
        load.offset.visit_vars(&mut |&var: &Var| depends_only_on_index &= index.contains(&var.into()));
        if depends_only_on_index
            && load.offset.is_within(operand_elements)
            && is_large(operand_elements, elements)
            && load.stride(innermost).abs() >= SHORTEST_AXIS
            && !loads.contains(load)
        {
            loads.push(load.clone());
        }
    }
    loads
}
