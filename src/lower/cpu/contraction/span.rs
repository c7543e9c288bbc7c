//! The range of M, N or K that one task, block or strip covers.

use crate::index::Expr;
use crate::kernel::Builder;
use crate::lower::ceil_div;
use crate::lower::cpu::tasks::Share;

/// One of the pieces into which `0..total` is cut.
pub struct Span {
    pub start: Expr,
    /// Its length, which is `step` for all but the last piece, unless it ends early.
    pub count: Expr,
    step: i64,
    pub total: i64,
    /// Whether it may end before `step` and `total` would end it, as what is needed depends on the sizes of the call.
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

    /// A task's span of at most `step`. If `end` is known only at run time, the tasks share evenly what lies before it,
    /// in multiples of `unit`.
    pub fn of_task(b: &mut Builder, task: &Expr, [step, unit]: [i64; 2], total: i64, end: &Expr) -> Self {
        match Share::of(b, task, ceil_div(total, step), &(end + (unit - 1)).floor_div(unit)) {
            Share::Fixed(_) => Self::up_to(b, task * step, step, total, end),
            Share::Varying { start, count, .. } => {
                let (start, most) = (start * unit, count * unit);
                let excess = b.clamp_index(&(&start + &most - end), unit);
                Self { count: b.clamp_index(&(most - excess), step + 1), start, step, total, ends_early: true }
            }
        }
    }

    /// The piece of at most `step` that starts at `offset` within this one.
    pub fn part(&self, b: &mut Builder, offset: &Expr, step: i64) -> Self {
        let start = &self.start + offset;
        let end = if self.ends_early { &self.start + &self.count } else { self.total.into() };
        Self::up_to(b, start, step, self.total, &end)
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
            let last_span_start = (self.total - 1) / self.step * self.step;
            let is_last_span = b.is_within(&(&self.start - last_span_start), 1);
            b.when(is_last_span, |b| body(b, (self.total - remainder - last_span_start).into(), remainder));
        }
    }

    /// [`Self::for_chunks`], with each chunk as a vector of offsets.
    pub fn for_vectors(&self, b: &mut Builder, lanes: i64, mut body: impl FnMut(&mut Builder, Expr)) {
        self.for_chunks(b, lanes, |b, offset, lanes| body(b, offset + Expr::lane(lanes as u32)));
    }
}
