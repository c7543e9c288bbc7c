//! Copies a group of lines between the arrays and the workspace, where each line is in one lane.
//!
//! Where lines are contiguous in the array, it moves tiles of `lanes` × `lanes` elements, and transposes each with
//! shuffles. Elsewhere it moves one element of each line at a time.

use super::Fourier;
use super::complex::LineBuffer;
use crate::array::ArrayShape;
use crate::index::{Expr, linearize, vector_at};
use crate::kernel::{BufferId, Builder, Value};
use crate::lower::cpu::vectors::for_overlapping_chunks;
use crate::machine::Machine;

/// The lines that are transformed together, one in each lane.
pub struct Group {
    /// The first line's coordinates along the operand's batch, count and rest dimensions.
    pub first: Vec<Expr>,
    /// Which of those the lanes run along.
    pub axis: usize,
    /// The run that it belongs to, if any, and its number within that.
    pub place: Option<(Run, Expr)>,
}

/// Neighbouring groups whose results wait in the workspace, as `[part][position][group][lane]`, to be stored together.
#[derive(Clone, Copy)]
pub struct Run {
    pub buffer: BufferId,
    pub groups: i64,
}

/// The groups in a run, for a result of these sizes whose lines lie along `axis`. It is 1 if runs would not pay.
///
/// Alone, a group stores one vector in each of many rows. If those are pages apart, each store waits for its cache line.
pub fn groups_in_run(machine: &Machine, result: &ArrayShape, axis: usize) -> i64 {
    /// All three are guesses.
    const RUN_BYTES: i64 = 512;
    const PAGE_BYTES: i64 = 4096;
    const FEWEST_RUNS: i64 = 16;
    let &[parts, batch, length, count, rest] = &result.dims[..] else { unreachable!("five dimensions") };
    let (bytes, l2_bytes) = (result.ty.bytes() as i64, machine.cpu().l2_bytes);
    let neighbours = if rest > 1 { [1, 1, rest] } else { [1, count, 1] }[axis];
    let pays = neighbours * bytes >= RUN_BYTES
        && count * rest * bytes >= PAGE_BYTES
        && batch * count * rest * bytes >= FEWEST_RUNS * RUN_BYTES
        && result.byte_size() as i64 > l2_bytes
        && parts * length * RUN_BYTES <= l2_bytes / 2;
    if pays { RUN_BYTES / i64::from(machine.vector_bytes) } else { 1 }
}

impl Group {
    /// The batch, count and rest of the line in a lane.
    pub fn line(&self, lane: &Expr) -> [Expr; 3] {
        std::array::from_fn(|axis| if axis == self.axis { &self.first[axis] + lane } else { self.first[axis].clone() })
    }
}

impl Fourier<'_> {
    /// Copies the group from the operand to `to`. `offset` says where each part of each position goes.
    pub(super) fn read(&mut self, b: &mut Builder, group: &Group, to: LineBuffer, offset: impl Fn(i64, &Expr) -> Expr) {
        let &[parts, _, _, length, rest] = self.operand_dims else { unreachable!("five dimensions") };
        let (lanes, width) = (self.lanes, self.positions_at_a_time(length, rest));
        let all = Expr::lane(lanes as u32);
        for_overlapping_chunks(b, length, width, |b, start| {
            // This loop is unrolled, since the real and the imaginary plane are usually computed in different ways.
            for part in 0..parts {
                let mut load = |b: &mut Builder, lane: &Expr, position: Expr| {
                    let [batch, count, rest] = group.line(lane);
                    let value = self.e.value(b, self.operand, &[part.into(), batch, count, position, rest]);
                    b.splat(value, lanes as u32)
                };
                let vectors = match width {
                    1 => vec![load(b, &all, start.clone())],
                    _ => (0..lanes).map(|lane| load(b, &lane.into(), &start + &all)).collect(),
                };
                for (vector, step) in b.transpose(vectors).into_iter().zip(0..) {
                    b.store(to.buffer, &offset(part, &(&start + step)), vector);
                }
            }
        });
    }

    /// Copies the group from `from` to the output. `offset` says where each part of each position is.
    pub(super) fn write(
        &self,
        b: &mut Builder,
        group: &Group,
        from: LineBuffer,
        offset: impl Fn(&mut Builder, &Expr, &Expr) -> Expr,
    ) {
        let &[parts, _, length, count, rest] = self.result_dims else { unreachable!("five dimensions") };
        let (width, all) = (self.positions_at_a_time(length, count * rest), Expr::lane(self.lanes as u32));
        b.repeat(parts, |b, part| {
            for_overlapping_chunks(b, length, width, |b, start| {
                let load = |step: i64| {
                    let offset = offset(b, &part, &(&start + step));
                    b.load(from.buffer, &offset)
                };
                let vectors: Vec<Value> = (0..width).map(load).collect();
                for (vector, lane) in b.transpose(vectors).into_iter().zip(0..) {
                    let ([batch, count, rest], position) = match width {
                        1 => (group.line(&all), start.clone()),
                        _ => (group.line(&lane.into()), &start + &all),
                    };
                    if let Some((run, number)) = &group.place {
                        let slot = (&part * length + position) * run.groups + number;
                        b.store(run.buffer, &vector_at(&slot, self.lanes), vector);
                    } else {
                        let index = [part.clone(), batch, position, count, rest];
                        b.store(self.e.output(0), &linearize(&index, self.result_dims), vector);
                    }
                }
            });
        });
    }

    /// Copies a finished run to the output. `first` is its first group.
    pub(super) fn write_run(&self, b: &mut Builder, first: &Group, run: Run) {
        let &[parts, _, length, ..] = self.result_dims else { unreachable!("five dimensions") };
        b.repeat(parts, |b, part| {
            b.repeat(length, |b, position| {
                for number in 0..run.groups {
                    let slot = (&part * length + &position) * run.groups + number;
                    let vector = b.load(run.buffer, &vector_at(&slot, self.lanes));
                    let [batch, count, rest] = first.line(&vector_at(&number.into(), self.lanes));
                    let index = [part.clone(), batch, position.clone(), count, rest];
                    b.store(self.e.output(0), &linearize(&index, self.result_dims), vector);
                }
            });
        });
    }

    /// `lanes` if lines of this length and stride can be moved in transposed tiles, and otherwise 1.
    fn positions_at_a_time(&self, length: i64, stride: i64) -> i64 {
        if stride == 1 && self.lanes.count_ones() == 1 && length >= self.lanes { self.lanes } else { 1 }
    }
}
