//! The skeleton for every sort: a stable bottom-up merge sort of each row. A *run* is a sorted range of a row, and each
//! pass merges neighbouring runs in pairs, which doubles their length.
//!
//! ```text
//! kernel 1     a block of up to 256 threads for each tile of up to 1,024 elements, or for several short rows
//!                load the tile into shared memory
//!                for each pass                    between the two halves of a double buffer
//!                  barrier
//!                  a thread for a few positions:  find where they start in both runs, then merge sequentially
//!                store the tile
//!
//! kernel 2...  one launch for each further pass, in global memory, between the outputs and temporaries
//!                a thread for each 4 positions, likewise
//! ```
//!
//! Both find where to start by a binary search along the [merge path](merge_path).

mod merge_path;

use super::grid::{BLOCK_THREADS, WARP_SIZE, ceil_power_of_two, floor_power_of_two, for_threads};
use crate::index::Expr;
use crate::kernel::{Access, BufferId, Builder, Kernel};
use crate::lower::element::Elements;
use crate::lower::math::memory_prim;
use crate::lower::skeleton::Sort;
use crate::lower::{Argument, Launch, Lowered, ceil_div};
use merge_path::MergePass;

/// The most elements that a block sorts. On an H100, half as many are slower, and twice as many no quicker.
const MOST_BLOCK_ELEMENTS: i64 = 1024;
/// The most bytes that they may take. An estimate: double-buffered, five blocks fit in an A100's 164 KiB.
const MOST_BLOCK_BYTES: i64 = 16 << 10;
/// In global memory, a thread merges so many elements, over which it spreads the cost of its search. On an H100, 8 and 16
/// were slower.
const ELEMENTS_PER_THREAD: i64 = 4;

pub fn sort(sort: &Sort) -> Lowered {
    let element_bytes: usize = sort.types.iter().map(|ty| ty.bytes()).sum();
    let capacity = floor_power_of_two(MOST_BLOCK_BYTES / element_bytes as i64).min(MOST_BLOCK_ELEMENTS);
    let tile_length = ceil_power_of_two(sort.length).min(capacity);
    // A block takes several short rows, so as to have an element for each thread.
    let block_elements = tile_length.max(BLOCK_THREADS.min(capacity).min(ceil_power_of_two(sort.rows * tile_length)));
    let mut lowered = sort_tiles(sort, tile_length, block_elements);

    // Where an array is after so many global passes. It alternates so as to end in the output.
    let global_passes = sort.passes() - i64::from(tile_length.ilog2());
    let buffer_after = |passes: i64, array| {
        if (global_passes - passes) % 2 == 0 { Argument::Output(array) } else { Argument::Temporary(array) }
    };
    for argument in &mut lowered.launches[0].arguments {
        if let Argument::Output(array) = *argument {
            *argument = buffer_after(0, array);
        }
    }
    for pass in 0..global_passes {
        let buffers_after = |passes| (0..sort.types.len()).map(move |array| buffer_after(passes, array));
        let arguments = buffers_after(pass).chain(buffers_after(pass + 1)).collect();
        lowered.launches.push(Launch { kernel: global_pass(sort, tile_length << pass), arguments });
    }
    if global_passes > 0 {
        lowered.temporaries =
            sort.types.iter().map(|ty| (sort.rows * sort.length) as u64 * ty.bytes() as u64).collect();
    }
    lowered
}

/// Where some consecutive elements of a block start.
struct Slot {
    /// The offset in one half of the double buffer.
    offset: Expr,
    row: Expr,
    /// The position in that row.
    position: Expr,
}

/// The kernel that sorts each tile in shared memory. A block has `block_elements`, in one tile or several.
fn sort_tiles(sort: &Sort, tile_length: i64, block_elements: i64) -> Lowered {
    let (mut e, mut b) = Elements::start(sort.fusion);
    let outputs: Vec<BufferId> = (0..sort.types.len()).map(|array| e.output(array)).collect();
    let shared = Vec::from_iter(sort.types.iter().map(|&ty| b.local(memory_prim(ty), 2 * block_elements)));
    let (tiles_per_row, tiles_per_block) = (ceil_div(sort.length, tile_length), block_elements / tile_length);
    let threads = block_elements.clamp(WARP_SIZE, BLOCK_THREADS);
    let (block, thread) = (b.tasks(ceil_div(sort.rows * tiles_per_row, tiles_per_block)), b.threads(threads));
    // Runs `body` for each of the thread's slots of so many elements, unless it holds none.
    let mut for_slots = |b: &mut Builder, length: i64, body: &mut dyn FnMut(&mut Elements, &mut Builder, &Slot)| {
        b.repeat(ceil_div(block_elements, threads * length), |b, iteration| {
            let offset = (iteration * threads + &thread) * length;
            let tile = &block * tiles_per_block + offset.floor_div(tile_length);
            let position = tile.modulo(tiles_per_row) * tile_length + offset.modulo(tile_length);
            let slot = Slot { offset, row: tile.floor_div(tiles_per_row), position };
            let guards = [
                (slot.offset.clone(), block_elements),
                (slot.row.clone(), sort.rows),
                (slot.position.clone(), sort.length),
            ];
            e.guarded(b, &guards, |e, b, inside| {
                if inside {
                    body(e, b, &slot);
                }
                Vec::new()
            });
        });
    };
    for_slots(&mut b, 1, &mut |e, b, slot| {
        let element = sort.unsorted(e, b, &slot.row, &slot.position);
        sort.store(b, &shared, &slot.offset, &element);
    });
    let passes = i64::from(tile_length.ilog2());
    // A slot must lie within one pair of runs, so the first passes take each element alone.
    let longest_slot = if sort.is_consistent() { (tile_length / threads).max(1) } else { 1 };
    let first_passes = i64::from(longest_slot.ilog2().saturating_sub(1));
    for (passes, length) in [(0..first_passes, 1), (first_passes..passes, longest_slot)] {
        b.repeat(passes.end - passes.start, |b, pass| {
            let pass = pass + passes.start;
            let (read_half, written_half) = (pass.modulo(2) * block_elements, (&pass + 1).modulo(2) * block_elements);
            b.barrier();
            for_slots(b, length, &mut |_, b, slot| {
                let tile_start = slot.offset.floor_div(tile_length) * tile_length;
                let at = |half: &Expr, position: &Expr| half + &tile_start + position.modulo(tile_length);
                let offset = |position: &Expr| at(&read_half, position);
                let pass = MergePass { sort, inputs: &shared, offset: &offset, log2_run_length: pass.clone() };
                pass.merge(b, &slot.position, length, |b, position, element| {
                    sort.store(b, &shared, &at(&written_half, position), element)
                });
            });
        });
    }
    b.barrier();
    for_slots(&mut b, 1, &mut |_, b, slot| {
        let element = sort.load(b, &shared, &(&slot.offset + passes % 2 * block_elements));
        sort.store(b, &outputs, &sort.offset(&slot.row, &slot.position), &element);
    });
    e.finish(b)
}

/// The kernel that merges runs of `run_length` in global memory. Its arguments are the arrays to read, then to write.
fn global_pass(sort: &Sort, run_length: i64) -> Kernel {
    let (mut b, length) = (Builder::new(sort.fusion.machine), sort.length);
    let mut declare = |written| {
        let argument = |&ty| b.argument(memory_prim(ty), sort.rows * length, Access { written, may_alias: false });
        Vec::from_iter(sort.types.iter().map(argument))
    };
    let (inputs, outputs) = (declare(false), declare(true));
    let per_thread = if sort.is_consistent() { ELEMENTS_PER_THREAD.min(run_length) } else { 1 };
    let threads_per_row = ceil_div(length, per_thread);
    for_threads(&mut b, sort.rows * threads_per_row, |b, thread| {
        let (row, start) = (thread.floor_div(threads_per_row), thread.modulo(threads_per_row) * per_thread);
        let offset = |position: &Expr| sort.offset(&row, position);
        let log2_run_length = i64::from(run_length.ilog2()).into();
        let pass = MergePass { sort, inputs: &inputs, offset: &offset, log2_run_length };
        pass.merge(b, &start, per_thread, |b, position, element| sort.store(b, &outputs, &offset(position), element));
    });
    b.finish()
}
