//! Sizes and coordinates along the named axes of a GEMM.

use crate::index::Expr;
use crate::lower::product::Side;
use std::ops::Index;

/// Something for M, the rows, and for N, the columns; or for the operands that span them.
#[derive(Clone, Copy, Debug)]
pub struct Mn<T> {
    pub m: T,
    pub n: T,
}

impl<T> Mn<T> {
    /// Calls `make` for M and then for N.
    pub fn from_fn(mut make: impl FnMut(Side) -> T) -> Self {
        Self { m: make(Side::M), n: make(Side::N) }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        [&self.m, &self.n].into_iter()
    }
}

impl<T> Index<Side> for Mn<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        match side {
            Side::M => &self.m,
            Side::N => &self.n,
        }
    }
}

/// Something for each axis of one operand.
#[derive(Clone, Copy, Debug)]
pub struct OperandAxes<T> {
    pub batch: T,
    /// M or N, whichever the operand spans.
    pub free: T,
    pub k: T,
}

/// An element of the product, as one split of K computes it.
pub struct ResultIndex {
    /// Zero without split-K.
    pub split: Expr,
    pub batch: Expr,
    pub m: Expr,
    pub n: Expr,
}
