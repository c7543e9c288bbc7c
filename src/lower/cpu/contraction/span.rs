//! The range of M, N or K that one task, block or strip covers.

use crate::index::Expr;
use crate::kernel::Builder;

/// One of the pieces of `0..total` when it is cut at every `step`.
pub struct Span {
    pub start: Expr,
    /// Its length, which is `step` for all but the last piece.
    pub count: Expr,
    step: i64,
    pub total: i64,
}

impl Span {
    pub fn new(b: &mut Builder, start: Expr, step: i64, total: i64) -> Self {
        let count = if total % step == 0 { step.into() } else { b.index_min(&(Expr::from(total) - &start), step) };
        Self { start, count, step, total }
    }

    /// How many chunks of `width` cover it.
    pub fn chunks(&self, width: i64) -> Expr {
        (&self.count + (width - 1)).floor_div(width)
    }

    /// Calls `body` with the offset and the width of each chunk of the span.
    ///
    /// `width` divides the step, unless one span is the whole. So only the very last chunk can be narrower, and its
    /// width is known when compiling.
    pub fn for_chunks(&self, b: &mut Builder, width: i64, mut body: impl FnMut(&mut Builder, Expr, i64)) {
        b.repeat(self.count.floor_div(width), |b, chunk| body(b, chunk * width, width));
        let remainder = self.total % width;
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
