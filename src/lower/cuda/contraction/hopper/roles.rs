//! Divides a block into a producer and consumers, each of which goes through the block's tiles at its own pace.

use super::ring::Ring;
use crate::index::Expr;
use crate::kernel::{Builder, HopperStatement, Value};
use crate::lower::cuda::grid::WARP_SIZE;

pub const WARPGROUP_WARPS: i64 = 4;
const WARPGROUP_THREADS: i64 = WARPGROUP_WARPS * WARP_SIZE;

/// Three warpgroups start with 168 registers a thread, which is too few for the widest accumulators. So the producer
/// hands most of its own to the consumers: 40 + 2 × 232 = 3 × 168. Two warpgroups start with all that a thread may have.
const STARTING_REGISTERS: u32 = 168;
const PRODUCER_REGISTERS: u32 = 40;
const CONSUMER_REGISTERS: u32 = 232;

pub enum Role {
    Producer,
    Consumer(Consumer),
}

/// One thread of a consumer warpgroup.
pub struct Consumer {
    /// Among the consumers.
    pub warpgroup: Expr,
    /// Among the consumers' warps. Warp `w` has the tile's rows from `16 w`.
    pub warp: Expr,
    pub lane_id: Expr,
}

/// Initialises the rings, and builds each role's work. After that the block has no barrier in common.
pub fn specialise(b: &mut Builder, consumers: i64, rings: &[&Ring], mut work: impl FnMut(&mut Builder, Role)) {
    let thread = b.threads((1 + consumers) * WARPGROUP_THREADS);
    let (warp, is_first) = (b.warp_uniform(&thread.floor_div(WARP_SIZE)), b.is_within(&thread, 1));
    b.when(is_first, |b| {
        rings.iter().for_each(|ring| ring.initialise(b, consumers));
        b.hopper(HopperStatement::PublishBarriers);
    });
    b.barrier();
    let is_producer = b.is_within(&warp, WARPGROUP_WARPS);
    b.branch(is_producer, |b, is_producer| {
        if consumers > 1 {
            b.hopper(match is_producer {
                true => HopperStatement::ReleaseRegisters { from: STARTING_REGISTERS, to: PRODUCER_REGISTERS },
                false => HopperStatement::AcquireRegisters(CONSUMER_REGISTERS),
            });
        }
        if is_producer {
            b.when(is_first, |b| work(b, Role::Producer));
        } else {
            let warp = b.assume_within(&(&warp - WARPGROUP_WARPS), consumers * WARPGROUP_WARPS);
            let (warpgroup, lane_id) = (warp.floor_div(WARPGROUP_WARPS), thread.modulo(WARP_SIZE));
            work(b, Role::Consumer(Consumer { warpgroup, warp, lane_id }));
        }
        Vec::new()
    });
}

/// The tiles that one block of a persistent grid takes.
pub struct BlockTiles {
    total: i64,
    blocks: i64,
    block: Expr,
}

impl BlockTiles {
    /// Sets the kernel's grid.
    pub fn launch(b: &mut Builder, total: i64) -> Self {
        let blocks = total.min(b.machine.gpu().multiprocessors);
        Self { total, blocks, block: b.tasks(blocks) }
    }

    /// Threads the rings' cursors through `body`, for the number of each of the block's tiles.
    pub fn fold(&self, b: &mut Builder, rings: usize, body: impl FnOnce(&mut Builder, Expr, &[Value]) -> Vec<Value>) {
        let (count, cursors) =
            ((&self.block * -1 + (self.total - 1)).floor_div(self.blocks) + 1, vec![Ring::start(b); rings]);
        b.fold(count, &cursors, |b, turn, cursors| {
            let tile = b.assume_within(&(turn * self.blocks + &self.block), self.total);
            body(b, tile, cursors)
        });
    }
}
