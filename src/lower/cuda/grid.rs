//! The sizes of warps and blocks, and the plain one-dimensional grid.

use crate::index::Expr;
use crate::kernel::{Builder, WARP_THREADS};
use crate::lower::ceil_div;

/// The threads in a warp, on every NVIDIA GPU.
pub const WARP_SIZE: i64 = WARP_THREADS as i64;
/// Shared memory has 32 banks of one 4-byte word, on every NVIDIA GPU that we target.
pub const BANKS: i64 = 32;
pub const BANK_BYTES: i64 = 4;
/// The width of a register.
pub const REGISTER_BYTES: i64 = 4;
/// The threads in a block, outside contractions. It is the customary size, and the largest power of two at which each
/// thread can still have its 255 registers, out of a multiprocessor's 65,536.
pub const BLOCK_THREADS: i64 = 256;

/// Launches at least `count` threads, and runs `body` in the first `count` with the thread's index in the grid.
pub fn for_threads(b: &mut Builder, count: i64, body: impl FnOnce(&mut Builder, Expr)) {
    let block_threads = BLOCK_THREADS.min(ceil_div(count, WARP_SIZE) * WARP_SIZE);
    let thread = b.tasks(ceil_div(count, block_threads)) * block_threads + b.threads(block_threads);
    let is_active = b.is_within(&thread, count);
    let thread = b.index_value(&thread);
    b.when(is_active, |b| {
        let thread = b.as_index(thread, 0, count - 1);
        body(b, thread);
    });
}

/// The least power of two that is at least `size`.
pub fn ceil_power_of_two(size: i64) -> i64 {
    (size as u64).next_power_of_two() as i64
}

/// The greatest power of two that is at most `size`, or 1 if `size` is 0.
pub fn floor_power_of_two(size: i64) -> i64 {
    1 << size.max(1).ilog2()
}

/// The greatest power of two that divides `size`, up to `most`, which is a power of two.
pub fn power_of_two_dividing(size: i64, most: i64) -> i64 {
    most.min(1 << size.trailing_zeros())
}
