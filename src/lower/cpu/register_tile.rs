//! A tile of sums in vector registers, and the product of two matrices that a kernel has laid out for itself.

use super::vectors::register_lanes;
use crate::index::{Expr, vector_at};
use crate::kernel::{BufferId, Builder, Cast, Prim, Value};
use crate::machine::Machine;

/// The cycles that a tile is charged for a load. A guess, small so that it mostly breaks ties between tiles.
const LOAD_CYCLES: f64 = 0.04;
/// A vector of columns, which comes from L2, counts as this many loads of a row's factor, from L1. A guess.
const LOADS_PER_COLUMN_VECTOR: i64 = 3;

#[derive(Clone, Copy, Debug)]
pub struct TileShape {
    pub rows: i64,
    /// The registers in each row.
    pub vectors: i64,
}

impl TileShape {
    /// Whether there are registers for its sums, a vector of columns for each of its own, and a row's factor.
    pub fn fits(self, machine: &Machine, prim: Prim) -> bool {
        // A single row uses each vector of columns only once, and so holds one at a time.
        let columns = if self.rows == 1 { 1 } else { self.vectors };
        // Without a fused multiply-add, one register holds each product until it is added.
        let product = i64::from(!(machine.instructions.has_fma && prim.is_float()));
        self.rows * self.vectors + columns + product < i64::from(machine.cpu().vector_registers)
    }

    /// The estimated cycles of one step along K.
    pub fn step_cycles(self, machine: &Machine) -> f64 {
        let cpu = machine.cpu();
        let multiplying = (self.rows * self.vectors).max(cpu.sums_to_hide_latency) as f64 / cpu.fmas_per_cycle;
        let loading = LOAD_CYCLES * (self.rows + LOADS_PER_COLUMN_VECTOR * self.vectors) as f64;
        multiplying + loading + cpu.broadcast_cycles * self.rows as f64
    }

    /// The sums, row by row, of so many `steps` of `lhs × rhs`. Each step starts with `prefetch`.
    pub fn multiply(
        self,
        b: &mut Builder,
        [lhs, rhs]: [&Matrix; 2],
        steps: &Expr,
        prefetch: impl FnOnce(&mut Builder, &Expr),
    ) -> Vec<Value> {
        let (lanes, zero) = (register_lanes(&b.machine), b.float(Prim::F32, 0.0));
        let zeros = vec![b.splat(zero, lanes as u32); (self.rows * self.vectors) as usize];
        b.fold(steps, &zeros, |b, step, sums| {
            prefetch(b, &step);
            let columns = Vec::from_iter((0..self.vectors).map(|it| rhs.load(b, &step, &vector_at(&it.into(), lanes))));
            let mut next = Vec::new();
            for (own, row) in sums.chunks(columns.len()).zip(0..) {
                let factor = lhs.load(b, &Expr::from(row), &step);
                next.extend(columns.iter().zip(own).map(|(&column, &sum)| b.mul_add(factor, column, sum)));
            }
            next
        })
    }

    /// Moves the sums to `totals`. They replace what is there if the scalar `replaces` holds, or else are added to it.
    pub fn add_to(self, b: &mut Builder, totals: &Matrix, sums: &[Value], replaces: Value) {
        let (lanes, prim) = (register_lanes(&b.machine), b.describe(totals.buffer).prim);
        b.branch(replaces, |b, replaces| {
            for (&sum, number) in sums.iter().zip(0..) {
                let (row, columns) =
                    ((number / self.vectors).into(), vector_at(&(number % self.vectors).into(), lanes));
                let mut total = b.cast(Cast::Signed, sum, prim);
                if !replaces {
                    let earlier = totals.load(b, &row, &columns);
                    total = b.add(earlier, total);
                }
                totals.store(b, &row, &columns, total);
            }
            Vec::new()
        });
    }
}

/// Part of a buffer, as a row-major matrix.
#[derive(Clone)]
pub struct Matrix {
    pub buffer: BufferId,
    pub start: Expr,
    pub row_stride: i64,
}

impl Matrix {
    /// One that fills a new buffer in the workspace.
    pub fn local(b: &mut Builder, prim: Prim, rows: i64, columns: i64) -> Self {
        Self { buffer: b.local(prim, rows * columns), start: 0.into(), row_stride: columns }
    }

    /// The part from a row and a column on.
    pub fn part(&self, row: &Expr, column: &Expr) -> Self {
        Self { start: &self.start + row * self.row_stride + column, ..*self }
    }

    pub fn load(&self, b: &mut Builder, row: &Expr, column: &Expr) -> Value {
        b.load(self.buffer, &self.part(row, column).start)
    }

    pub fn store(&self, b: &mut Builder, row: &Expr, column: &Expr, value: Value) {
        b.store(self.buffer, &self.part(row, column).start, value);
    }
}
