//! Loops over vectors that need no remainder loop.
//!
//! The last vector is moved back until it fits, and so may overlap the one before. There is then one copy of the body,
//! which must be safe to run twice on an element.

use crate::index::Expr;
use crate::kernel::{Builder, Prim};
use crate::lower::ceil_div;
use crate::machine::Machine;

/// How many values of 32 bits a vector register holds.
pub fn register_lanes(machine: &Machine) -> i64 {
    i64::from(machine.vector_bytes / Prim::I32.bytes())
}

/// The start of one of the chunks of `width` that cover `0..length`. The last ends at `length`.
pub fn overlapping_start(b: &mut Builder, chunk: &Expr, width: i64, length: i64) -> Expr {
    b.index_min(&(chunk * width), length - width)
}

/// Calls `body` with the start of each chunk of `width` in `0..length`.
pub fn for_overlapping_chunks(b: &mut Builder, length: i64, width: i64, body: impl FnOnce(&mut Builder, Expr)) {
    b.repeat(ceil_div(length, width), |b, chunk| {
        let start = overlapping_start(b, &chunk, width, length);
        body(b, start);
    });
}

/// Calls `body` with each vector of indices in `0..length`.
pub fn for_overlapping_vectors(b: &mut Builder, length: i64, body: impl FnOnce(&mut Builder, Expr)) {
    let lanes = register_lanes(&b.machine).min(length);
    for_overlapping_chunks(b, length, lanes, |b, start| body(b, start + Expr::lane(lanes as u32)));
}
