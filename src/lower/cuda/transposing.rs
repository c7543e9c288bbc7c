//! Schedules loops that read an operand across its rows. A block loads a square of it along those rows, and turns that
//! in shared memory.

use super::team::WARP;
use super::{BLOCK_THREADS, ceil_div};
use crate::index::{Expr, Var, delinearize};
use crate::kernel::{BufferId, Builder, Value};
use crate::lower::Lowered;
use crate::lower::element::access::{Accesses, Load};
use crate::lower::element::{Elements, OperandRead, OperandSource};
use crate::lower::skeleton::Loops;
use std::rc::Rc;

/// A smaller array stays in the cache, however it is read.
const FEWEST_ELEMENTS: i64 = 1 << 12;
/// With a shorter side, squares are mostly empty, and strided loads still share their sectors.
const SHORTEST_SIDE: i64 = 8;
const MOST_SQUARES: usize = 4;

pub fn through_tiles(loops: &Loops) -> Option<Lowered> {
    let elements: i64 = loops.dims.iter().product();
    let parts = (elements >= FEWEST_ELEMENTS).then(|| three_parts(loops))??;
    let sizes = parts.map(|dims| dims.iter().product::<i64>());
    let index = |at: &[Expr]| Vec::from_iter((0..3).flat_map(|part| delinearize(&at[part], parts[part])));
    let mut accesses = Accesses::new(loops.fusion);
    let any = accesses.any_index(&sizes);
    loops.follow(&mut accesses, &index(&any));
    let mut turned = crossing_loads(&accesses, &any, elements, 2);
    turned.retain(|load| load.stride(&any[1]).abs() == 1);
    turned.truncate(MOST_SQUARES);
    let bytes = turned.iter().map(|load| load.shape.ty.bytes()).max()?;
    if sizes[1].min(sizes[2]) < SHORTEST_SIDE {
        return None;
    }
    let offset_at = |offset: &Expr, at: &[Expr]| {
        offset
            .substitute(&|var| at[any.iter().position(|known| *known == (*var).into()).expect("a coordinate")].clone())
    };

    let (mut e, mut b) = Elements::start(loops.fusion);
    let turned = Vec::from_iter(turned.into_iter().map(|load| (e.operand(load.operand), load.offset)));
    let side = if bytes < 4 && sizes[1].min(sizes[2]) >= 2 * WARP { 2 * WARP } else { WARP };
    let grid = [sizes[0], ceil_div(sizes[1], side), ceil_div(sizes[2], side)];
    let (block, thread) = (delinearize(&b.tasks(grid.iter().product()), &grid), b.threads(BLOCK_THREADS));
    let (turns, along) = (side * side / BLOCK_THREADS, thread.modulo(side));
    let across = |turn: Expr| turn * (BLOCK_THREADS / side) + thread.floor_div(side);
    let in_whole = |within: [&Expr; 2]| [block[0].clone(), &block[1] * side + within[0], &block[2] * side + within[1]];
    let allocate = |&(operand, _): &(BufferId, Expr)| {
        // An odd number of words, so that a column of the square is in all the banks.
        let prim = b.describe(operand).prim;
        let pitch = side + i64::from(4 / prim.bytes()).max(1);
        (b.local(prim, side * pitch), pitch)
    };
    let squares = Vec::from_iter(turned.iter().map(allocate));
    for line in (0..turns).map(|turn| across(turn.into())) {
        let at = in_whole([&along, &line]);
        let at = [0, 1, 2].map(|part| b.index_min(&at[part], sizes[part] - 1));
        for ((operand, offset), &(square, pitch)) in turned.iter().zip(&squares) {
            let value = b.load(*operand, &offset_at(offset, &at));
            b.store(square, &(&line * pitch + &along), value);
        }
    }
    b.barrier();
    b.repeat(turns, |b, turn| {
        let line = across(turn);
        let at = in_whole([&line, &along]);
        e.guarded(b, &[1, 2].map(|part| (at[part].clone(), sizes[part])), |e, b, inside| {
            if inside {
                let at = [0, 1, 2].map(|part| as_variable(b, &at[part], sizes[part]));
                let preload = |((operand, offset), &(square, pitch)): (&(BufferId, Expr), &(BufferId, i64))| {
                    (*operand, offset_at(offset, &at), b.load(square, &(&along * pitch + &line)))
                };
                let staged = Staged(turned.iter().zip(&squares).map(preload).collect());
                e.reading_from(Rc::new(staged), |e| loops.body(e, b, &index(&at)));
            }
            Vec::new()
        });
    });
    Some(e.finish(b))
}

/// A single variable, as the analysis had, so that the offsets that follow from it take the same form.
fn as_variable(b: &mut Builder, index: &Expr, size: i64) -> Expr {
    let value = b.index_value(index);
    b.as_index(value, 0, size - 1)
}

/// Gives the body the elements that the block has already staged in shared memory, each with its buffer and offset.
struct Staged(Vec<(BufferId, Expr, Value)>);

impl OperandSource for Staged {
    fn read(&self, b: &mut Builder, read: &OperandRead) -> Value {
        match self.0.iter().find(|(buffer, offset, _)| (*buffer, offset) == (read.buffer, read.offset)) {
            Some(&(.., staged)) => read.decode(b, staged),
            None => read.load(b),
        }
    }
}

/// The dimensions in three runs, of which the second is contiguous in some operand.
fn three_parts<'l>(loops: &'l Loops) -> Option<[&'l [i64]; 3]> {
    let (dims, mut accesses) = (&loops.dims, Accesses::new(loops.fusion));
    let index = accesses.any_index(dims);
    loops.follow(&mut accesses, &index);
    let minor = dims.iter().rposition(|&size| size > 1)?;
    crossing_loads(&accesses, &index, dims.iter().product(), minor).iter().find_map(|load| {
        let stride = |dim: usize| load.stride(&index[dim]).abs();
        let end = (0..minor).find(|&dim| stride(dim) == 1)? + 1;
        let continues = |dim: usize| dims[dim] == 1 || stride(dim) == dims[dim + 1..end].iter().product::<i64>();
        let start = (0..end).rev().take_while(|&dim| continues(dim)).last()?;
        Some([&dims[..start], &dims[start..end], &dims[end..]])
    })
}

/// The distinct loads of large operands that jump along `minor`, and that can be made ahead of the body, since they
/// depend on nothing but `index`.
fn crossing_loads<'a>(accesses: &Accesses<'a>, index: &[Expr], elements: i64, minor: usize) -> Vec<Load<'a>> {
    let mut loads: Vec<Load> = Vec::new();
    for load in &accesses.loads {
        let (len, mut is_known) = (load.shape.element_count(), true);
        load.offset.visit_vars(&mut |&var: &Var| is_known &= index.contains(&var.into()));
        if is_known
            && load.offset.is_within(len)
            && 4 * len >= elements
            && load.stride(&index[minor]).abs() >= SHORTEST_SIDE
            && !loads.contains(load)
        {
            loads.push(load.clone());
        }
    }
    loads
}
