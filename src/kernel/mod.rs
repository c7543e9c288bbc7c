//! The kernel IR that both targets share: structured loops and branches over typed vectors.
//!
//! Kernels are made with [`Builder`], which shares equal values and hoists invariant ones out of loops.

mod arithmetic;
mod block_cost;
mod builder;
mod calls;
mod control;
mod cost;
mod divisions;
mod early_loads;
mod gpu;
mod hopper;
mod indices;
mod ir;
mod memory;
mod queries;

pub use arithmetic::Operand;
pub use block_cost::{MOST_SHARING_THREADS, WARP_THREADS};
pub use builder::Builder;
pub use hopper::*;
pub use ir::*;
pub use memory::LanePattern;

/// Cuts `count` lanes into vectors, as starts and widths: powers of two, then whatever is short of a `register`.
///
/// LLVM takes a longer vector of any other width apart lane by lane wherever it crosses a branch or a loop.
pub fn vector_pieces(count: i64, register: i64) -> Vec<(i64, i64)> {
    let piece_at = |start: i64| {
        (start < count)
            .then(|| (start, if count - start > register { 1 << (count - start).ilog2() } else { count - start }))
    };
    std::iter::successors(piece_at(0), |&(start, lanes)| piece_at(start + lanes)).collect()
}
