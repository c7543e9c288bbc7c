//! The range of M, N or K that one task, block or strip covers.

use crate::index::Expr;
use crate::kernel::{Binary, Builder};
use crate::lower::ceil_div;
use crate::lower::cpu::tasks::{Part, Share};

/// One of the pieces into which `0..total` is cut.
pub struct Span {
    pub start: Expr,
    /// Its length, which is at most `step`.
    pub count: Expr,
    step: i64,
    pub total: i64,
    /// Whether it may end anywhere, as what is needed depends on the sizes of the call. If not, it ends at `total` or
    /// between two chunks.
    pub ends_early: bool,
}

impl Span {
    /// The piece from `start`, when the whole is cut at every `step`.
    pub fn new(b: &mut Builder, start: Expr, step: i64, total: i64) -> Self {
        let count = if total % step == 0 { step.into() } else { b.index_min(&(Expr::from(total) - &start), step) };
        Self { start, count, step, total, ends_early: false }
    }

    /// The same, without what lies from `end` on.
    pub fn up_to(b: &mut Builder, start: Expr, step: i64, total: i64, end: &Expr) -> Self {
        if end.as_constant() == Some(total) {
            return Self::new(b, start, step, total);
        }
        Self { count: b.clamp_index(&(end - &start), step + 1), start, step, total, ends_early: true }
    }

    /// A task's span of at most `step`. If `end` or the number of parts is known only at run time, the tasks share evenly
    /// what lies before `end`, in multiples of `unit`.
    pub fn of_task(b: &mut Builder, part: &Part, [step, unit]: [i64; 2], total: i64, end: &Expr) -> Self {
        let Share::Varying { start, count, .. } = Share::of(b, part, &(end + (unit - 1)).floor_div(unit)) else {
            return Self::up_to(b, &part.number * step, step, total, end);
        };
        let (start, most, ends_early) = (start * unit, count * unit, end.as_constant() != Some(total));
        let count = if ends_early {
            let excess = b.clamp_index(&(&start + &most - end), unit);
            b.clamp_index(&(most - excess), step.min(total) + 1)
        } else if total % unit != 0 {
            let (most, room) = (b.index_value(&most), b.index_value(&(end - &start)));
            let count = b.binary(Binary::Min, most, room);
            b.as_index(count, 1, step.min(total))
        } else {
            most
        };
        Self { start, count, step, total, ends_early }
    }

    /// The piece of at most `step` that starts at `offset` within this one. `step` divides the start of each.
    pub fn part(&self, b: &mut Builder, offset: &Expr, step: i64) -> Self {
        let start = self.chunk_start(b, offset, step);
        let end = if self.ends_early { &self.start + &self.count } else { self.total.into() };
        Self::up_to(b, start, step, self.total, &end)
    }

    /// Where the chunk of `width` at `offset` starts in the whole. Its range is tight, which that of the plain sum is
    /// not: a task's late start goes with a short length.
    pub fn chunk_start(&self, b: &mut Builder, offset: &Expr, width: i64) -> Expr {
        let start = &self.start + offset;
        if self.ends_early {
            return start;
        }
        b.assume_within(&start.floor_div(width), ceil_div(self.total, width)) * width
    }

    /// Whether its length is sure to be a multiple of `unit`.
    pub fn is_multiple_of(&self, unit: i64) -> bool {
        !self.ends_early && self.total % unit == 0 && self.step % unit == 0
    }

    /// How many chunks of `width` cover it.
    pub fn chunks(&self, width: i64) -> Expr {
        (&self.count + (width - 1)).floor_div(width)
    }

    /// Calls `body` with the offset and the width of each chunk of the span. The last may reach past an early end.
    ///
    /// `width` divides the start. So only the last chunk of the whole can be narrower, and its width is known when
    /// compiling.
    pub fn for_chunks(&self, b: &mut Builder, width: i64, mut body: impl FnMut(&mut Builder, Expr, i64)) {
        let remainder = self.total % width;
        if self.ends_early {
            let room = Expr::from(self.total - remainder) - &self.start;
            let beyond = b.clamp_index(&(&self.count - &room), width);
            let whole = b.assume_within(&(&self.count - &beyond), self.step + 1);
            b.repeat((whole + (width - 1)).floor_div(width), |b, chunk| body(b, chunk * width, width));
            if remainder > 0 {
                let (reaches_it, number) = (b.is_less(&0.into(), &beyond), room.floor_div(width));
                let number = b.assume_within(&number, ceil_div(self.step, width));
                b.when(reaches_it, |b| body(b, number * width, remainder));
            }
            return;
        }
        b.repeat(self.count.floor_div(width), |b, chunk| body(b, chunk * width, width));
        if remainder > 0 {
            let is_last_span = b.is_less(&0.into(), &self.count.modulo(width));
            let number = b.assume_within(&self.count.floor_div(width), ceil_div(self.step, width));
            b.when(is_last_span, |b| body(b, number * width, remainder));
        }
    }

    /// [`Self::for_chunks`], with each chunk as a vector of offsets.
    pub fn for_vectors(&self, b: &mut Builder, lanes: i64, mut body: impl FnMut(&mut Builder, Expr)) {
        self.for_chunks(b, lanes, |b, offset, lanes| body(b, offset + Expr::lane(lanes as u32)));
    }
}
