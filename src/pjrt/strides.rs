//! Copies an array from one layout in memory to another.

use std::ptr;

/// A dimension's size, and the bytes from each element to the next along it, in the source and in the destination.
#[derive(Clone, Copy)]
struct Axis {
    size: isize,
    from: isize,
    to: isize,
}

/// The side of the squares in which a transposed array is copied, so that both sides stay in the cache.
const TILE: isize = 32;

/// The strides, in bytes, of a dense array whose dimensions are ordered so, from the fastest.
pub fn dense_strides(dims: &[i64], minor_to_major: impl Iterator<Item = usize>, width: usize) -> Vec<i64> {
    let (mut strides, mut stride) = (vec![0; dims.len()], width as i64);
    for dim in minor_to_major {
        strides[dim] = stride;
        stride *= dims[dim];
    }
    strides
}

/// Each side is the address of the first element and the strides, which may be negative or, in the source, zero.
///
/// # Safety
/// Every element of `width` bytes lies in memory that may be read, or written. The two arrays do not overlap.
pub unsafe fn copy(dims: &[i64], width: usize, from: (*const u8, &[i64]), to: (*mut u8, &[i64])) {
    if dims.contains(&0) {
        return;
    }
    let axis = |dim: usize| Axis { size: dims[dim] as isize, from: from.1[dim] as isize, to: to.1[dim] as isize };
    let mut axes = Vec::from_iter((0..dims.len()).map(axis).filter(|axis| axis.size > 1));
    // Inner dimensions that are dense on both sides make one longer element.
    let mut run = width as isize;
    while let Some(inner) = axes.pop_if(|inner| inner.from == run && inner.to == run) {
        run *= inner.size;
    }
    // SAFETY: the caller's promise. A run of a known length is one load and one store.
    unsafe {
        match run {
            1 => copy_runs(&axes, from.0, to.0, &|from, to| ptr::copy_nonoverlapping(from, to, 1)),
            2 => copy_runs(&axes, from.0, to.0, &|from, to| ptr::copy_nonoverlapping(from, to, 2)),
            4 => copy_runs(&axes, from.0, to.0, &|from, to| ptr::copy_nonoverlapping(from, to, 4)),
            8 => copy_runs(&axes, from.0, to.0, &|from, to| ptr::copy_nonoverlapping(from, to, 8)),
            _ => copy_runs(&axes, from.0, to.0, &|from, to| ptr::copy_nonoverlapping(from, to, run as usize)),
        }
    }
}

fn copy_runs(axes: &[Axis], from: *const u8, to: *mut u8, copy_run: &impl Fn(*const u8, *mut u8)) {
    let step = |axis: &Axis, at: isize, from: *const u8, to: *mut u8| {
        (from.wrapping_offset(at * axis.from), to.wrapping_offset(at * axis.to))
    };
    match axes {
        [] => copy_run(from, to),
        [rows, columns] => {
            let tiles = |axis: &Axis| {
                let size = axis.size;
                (0..size).step_by(TILE as usize).map(move |first| first..size.min(first + TILE))
            };
            for (down, across) in tiles(rows).flat_map(|down| tiles(columns).map(move |across| (down.clone(), across)))
            {
                for (from, to) in down.map(|row| step(rows, row, from, to)) {
                    across
                        .clone()
                        .map(|column| step(columns, column, from, to))
                        .for_each(|(from, to)| copy_run(from, to));
                }
            }
        }
        [outer, inner @ ..] => {
            (0..outer.size)
                .map(|at| step(outer, at, from, to))
                .for_each(|(from, to)| copy_runs(inner, from, to, copy_run));
        }
    }
}
