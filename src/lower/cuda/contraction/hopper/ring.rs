//! A ring of stages in shared memory, which the producer fills and the consumers empty.
//!
//! Each stage has two barriers. A phase of `full` ends when TMA has copied the stage's bytes, and one of `empty` when
//! every consumer warp has released it. Each side has its own *cursor*, which counts stages modulo two laps: its lap
//! is the parity of the phase to wait for.

use super::roles::{Consumer, WARPGROUP_WARPS};
use crate::index::Expr;
use crate::kernel::{BufferId, Builder, HopperStatement, Prim, SharedElement, Value};

/// The shared memory that a ring's barriers take, for up to eight stages.
pub const RING_BYTES: i64 = 128;
pub const MOST_STAGES: i64 = 8;

pub struct Ring {
    full: BufferId,
    empty: BufferId,
    stages: i64,
}

impl Ring {
    pub fn allocate(b: &mut Builder, stages: i64) -> Self {
        Self { full: b.local(Prim::I64, stages), empty: b.local(Prim::I64, stages), stages }
    }

    /// For one thread to do, before any other uses the ring.
    pub fn initialise(&self, b: &mut Builder, consumers: i64) {
        for stage in 0..self.stages {
            for (buffer, arrivals) in [(self.full, 1), (self.empty, (consumers * WARPGROUP_WARPS) as u32)] {
                let barrier = b.shared_element(buffer, &stage.into());
                b.hopper(HopperStatement::InitBarrier { barrier, arrivals });
            }
        }
    }

    /// The cursor of any ring, at the start.
    pub fn start(b: &mut Builder) -> Value {
        b.bits(Prim::I32, 0)
    }

    /// The cursor so many stages later, or earlier.
    pub fn moved(&self, b: &mut Builder, cursor: Value, steps: impl Into<Expr>) -> Value {
        let moved = self.position(b, cursor) + steps.into().modulo(2 * self.stages);
        b.index_as(&moved.modulo(2 * self.stages), Prim::I32)
    }

    fn position(&self, b: &mut Builder, cursor: Value) -> Expr {
        b.as_index(cursor, 0, 2 * self.stages - 1)
    }

    /// Waits until the stage is empty. Returns it, and the barrier at which the caller is to copy so many bytes.
    pub fn acquire(&self, b: &mut Builder, cursor: Value, bytes: i64) -> (Expr, SharedElement) {
        let position = self.position(b, cursor);
        // What empties it is the consumers' lap before, and in the first lap that passes at once.
        self.wait(b, self.empty, &position, position.floor_div(self.stages) * -1 + 1);
        let stage = position.modulo(self.stages);
        let barrier = b.shared_element(self.full, &stage);
        b.hopper(HopperStatement::Arrive { barrier, expected_bytes: bytes as u32 });
        (stage, barrier)
    }

    /// Waits until the stage is full, and returns it.
    pub fn receive(&self, b: &mut Builder, cursor: Value) -> Expr {
        let position = self.position(b, cursor);
        self.wait(b, self.full, &position, position.floor_div(self.stages));
        position.modulo(self.stages)
    }

    /// Tells the producer that this warp has done with the stage. Its products on that must have been awaited.
    pub fn release(&self, b: &mut Builder, cursor: Value, consumer: &Consumer) {
        let (stage, is_first) = (self.position(b, cursor).modulo(self.stages), b.is_within(&consumer.lane_id, 1));
        let barrier = b.shared_element(self.empty, &stage);
        b.when(is_first, |b| b.hopper(HopperStatement::Arrive { barrier, expected_bytes: 0 }));
    }

    fn wait(&self, b: &mut Builder, barriers: BufferId, position: &Expr, parity: Expr) {
        let barrier = b.shared_element(barriers, &position.modulo(self.stages));
        let parity = b.index_as(&parity, Prim::I32);
        b.hopper(HopperStatement::Wait { barrier, parity });
    }
}
