//! The software-pipelined main loop, which loads later tiles while it multiplies the current ones.
//!
//! ```text
//! for i in 0..stages - 1         load the tiles of iteration i into stage i
//! for i in 0..iterations
//!   wait for the copies of iteration i;  barrier
//!   start to load the tiles of iteration i + stages - 1, into the stage that iteration i - 1 used
//!   compute on stage i % stages
//!   store what was loaded through registers
//! ```
//!
//! A pipeline of one stage has one iteration, whose tiles are loaded before the loop.

use super::loader::{LoadRequest, PendingStore, store_pending};
use crate::index::Expr;
use crate::kernel::{Builder, Value};
use crate::lower::element::Elements;

pub struct Pipeline<'p> {
    /// The thread's index in its block.
    pub thread: &'p Expr,
    /// It may be known only at run time, and may be 0.
    pub iterations: Expr,
    pub stages: i64,
}

impl Pipeline<'_> {
    /// Builds the loop and returns its last state. `load` and `compute` each get the iteration that they are for.
    ///
    /// Afterwards no copy is in flight, but other warps may still be reading shared memory.
    pub fn build<'a>(
        &self,
        e: &mut Elements<'a>,
        b: &mut Builder,
        initial: &[Value],
        load: impl Fn(&mut Elements<'a>, &mut Builder, &LoadRequest, &Expr) -> Vec<PendingStore>,
        compute: impl FnOnce(&mut Elements<'a>, &mut Builder, &Expr, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let (has_async_copy, ahead) = (b.machine.gpu().has_async_copy, (self.stages - 1).max(1));
        // Every iteration commits a group of copies, even past the end, so the number in flight is constant.
        let start_load = |e: &mut Elements<'a>, b: &mut Builder, iteration: Expr| {
            let most = self.iterations.high();
            let is_needed = b.is_within(&(&iteration + most - &self.iterations), most);
            let request = LoadRequest { thread: self.thread, stage: iteration.modulo(self.stages), is_needed };
            let iteration = b.index_min(&iteration, most - 1);
            let pending = load(e, b, &request, &iteration);
            if has_async_copy {
                b.commit_copies();
            }
            pending
        };
        b.repeat(ahead, |b, iteration| {
            let pending = start_load(e, b, iteration);
            store_pending(b, pending);
        });
        let last = b.fold(&self.iterations, initial, |b, iteration, state| {
            if has_async_copy {
                b.await_copies(ahead as u32 - 1);
            }
            // After this, the iteration's tiles have all arrived, and every warp is done with the stage to fill next.
            b.barrier();
            let pending = if self.stages > 1 { start_load(e, b, &iteration + ahead) } else { Vec::new() };
            let next = compute(e, b, &iteration, state);
            store_pending(b, pending);
            next
        });
        if has_async_copy {
            b.await_copies(0);
        }
        last
    }
}
