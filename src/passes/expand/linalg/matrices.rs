//! Shorthands for terms of shape [batch, rows, columns], and the division of their sides into panels.

use crate::hlo::formula::Term;
use crate::hlo::{BinaryOp, Op, SliceDim};

pub const ROWS: usize = 1;
pub const COLUMNS: usize = 2;

/// A factorisation works through a panel one line at a time, then updates the rest of the matrix with a dot.
/// Every panel has one width, so that a loop can run over them; zeros fill the last.
#[derive(Clone, Copy)]
pub struct Panels {
    pub count: i64,
    pub width: i64,
}

impl Panels {
    const WIDEST: u64 = 32;

    pub fn covering(size: i64) -> Self {
        let count = (size as u64).div_ceil(Self::WIDEST);
        let width = if count == 1 { size as u64 } else { (size as u64).div_ceil(count).next_multiple_of(8) };
        Self { count: count as i64, width: width as i64 }
    }

    pub fn extent(self) -> i64 {
        self.count * self.width
    }

    pub fn start(self, panel: Term) -> Term {
        panel * self.width as u64
    }
}

impl Term<'_> {
    pub(super) fn transposed(self) -> Self {
        self.transpose(&[0, COLUMNS, ROWS])
    }

    pub(super) fn adjoint(self) -> Self {
        self.transposed().conj()
    }

    pub(super) fn matmul(self, other: Self) -> Self {
        self.dot(other, &[0], &[COLUMNS], &[ROWS])
    }

    pub(super) fn identity(self, rows: i64, columns: i64) -> Self {
        let zeros = self.zeros(self.ty, &[self.dims()[0], rows, columns]);
        zeros.unless(zeros.on_diagonal(), 1.0)
    }

    /// A square matrix as the corner of an identity of this size.
    pub(super) fn beside_identity(self, rows: i64, columns: i64) -> Self {
        let [batch, _, n] = self.sizes();
        let whole = self.resize(&[batch, rows, columns]);
        whole.unless(whole.on_diagonal() & whole.positions(COLUMNS).ge(n as u64), 1.0)
    }

    /// The whole Hermitian matrix of which this has one triangle.
    pub(super) fn hermitian(self, lower: bool) -> Self {
        let upper = if lower { self.adjoint() } else { self };
        let whole = upper.unless(upper.below_diagonal(), upper.adjoint());
        whole.unless(whole.on_diagonal(), whole.real().convert(whole.ty))
    }

    pub(super) fn on_diagonal(self) -> Self {
        self.positions(ROWS).eq(self.positions(COLUMNS))
    }

    pub(super) fn below_diagonal(self) -> Self {
        self.positions(ROWS).gt(self.positions(COLUMNS))
    }

    /// As one row.
    pub(super) fn diagonal(self) -> Self {
        let [batch, rows, columns] = self.sizes();
        let flat = self.reshape(&[batch, 1, rows * columns]);
        let limit = (rows.min(columns) - 1) * (columns + 1) + 1;
        let slice =
            [(batch, 1), (1, 1), (limit, columns + 1)].map(|(limit, stride)| SliceDim { start: 0, limit, stride });
        self.build(|b| b.apply(Op::Slice(slice.to_vec()), &[flat.id]))
    }

    /// LAPACK's `info` for a row that says which pivots are bad: the first of them counting from 1, or 0.
    pub(super) fn info(self) -> Self {
        (self.first_position(COLUMNS) + 1).unless(!self.any(COLUMNS), 0)
    }

    /// The size by which LAPACK chooses pivots.
    pub(super) fn taxicab_size(self) -> Self {
        if self.ty.is_complex() { self.real().abs() + self.imag().abs() } else { self.abs() }
    }

    pub(super) fn squared_size(self) -> Self {
        if self.ty.is_complex() { self.real() * self.real() + self.imag() * self.imag() } else { self * self }
    }

    pub(super) fn hypot(self, other: Self) -> Self {
        self.binary(BinaryOp::Complex, other).abs()
    }

    /// The number of magnitude 1 in this one's direction; 1 for zero.
    pub(super) fn phase(self) -> Self {
        let size = self.abs();
        self.map_parts(|part| part / size).unless(size.eq(0.0), 1.0)
    }

    /// The largest magnitude of a real or imaginary part along a dimension.
    pub(super) fn largest_part(self, dim: usize) -> Self {
        if self.ty.is_complex() { self.real().abs().max(self.imag().abs()) } else { self.abs() }.greatest(dim)
    }

    pub(super) fn times_real(self, factor: Self) -> Self {
        self.map_parts(|part| part * factor)
    }

    /// With its huge and tiny columns scaled to safety, and the row of factors that undoes that.
    pub(super) fn with_safe_columns(self) -> (Self, Self) {
        let scales = self.largest_part(ROWS).safe_scale();
        (self.times_real(scales), 1.0 / scales)
    }

    /// The Euclidean norm of each row, without overflow or underflow.
    pub(super) fn row_norms(self) -> Self {
        let scales = self.largest_part(COLUMNS).power_of_two_below();
        self.map_parts(|part| part / scales).squared_size().sum(COLUMNS).sqrt() * scales
    }
}
