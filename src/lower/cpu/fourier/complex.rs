//! Complex numbers as pairs of vectors, and arrays of them in the workspace.

use crate::index::{Expr, vector_at};
use crate::kernel::{Binary, BufferId, Builder, Prim, Unary, Value};

/// The numbers of the two parts, as planes of an array and in a [`LineBuffer`].
pub const REAL: i64 = 0;
pub const IMAGINARY: i64 = 1;

#[derive(Clone, Copy)]
pub struct Complex {
    pub re: Value,
    pub im: Value,
}

/// The two values of an expression with ± in it.
pub struct PlusMinus {
    pub plus: Complex,
    pub minus: Complex,
}

impl Complex {
    pub fn map(self, mut change: impl FnMut(Value) -> Value) -> Self {
        Self { re: change(self.re), im: change(self.im) }
    }

    /// Applies `op` to the real parts, and to the imaginary parts.
    pub fn each_part(self, b: &mut Builder, op: Binary, other: Self) -> Self {
        Self { re: b.binary(op, self.re, other.re), im: b.binary(op, self.im, other.im) }
    }

    pub fn conjugate(self, b: &mut Builder) -> Self {
        Self { re: self.re, im: b.unary(Unary::Neg, self.im) }
    }

    pub fn times(self, b: &mut Builder, other: Self) -> Self {
        let (im_im, im_re) = (b.mul(self.im, other.im), b.mul(self.im, other.re));
        let minus_im_im = b.unary(Unary::Neg, im_im);
        Self { re: b.mul_add(self.re, other.re, minus_im_im), im: b.mul_add(self.re, other.im, im_re) }
    }

    /// `self ± i × other`.
    pub fn plus_minus_i_times(self, b: &mut Builder, other: Self) -> PlusMinus {
        PlusMinus {
            plus: Self { re: b.sub(self.re, other.im), im: b.add(self.im, other.re) },
            minus: Self { re: b.add(self.re, other.im), im: b.sub(self.im, other.re) },
        }
    }
}

/// A line of complex numbers for each lane, in the workspace. It is laid out as `[slot][part][lane]`.
#[derive(Clone, Copy)]
pub struct LineBuffer {
    pub buffer: BufferId,
    lanes: i64,
}

impl LineBuffer {
    pub fn new(b: &mut Builder, prim: Prim, slots: i64, lanes: i64) -> Self {
        Self { buffer: b.local(prim, 2 * slots * lanes), lanes }
    }

    /// The offset of the vector that holds one part of a slot.
    pub fn offset(self, part: impl Into<Expr>, slot: &Expr) -> Expr {
        self.real_offset(&(slot * 2 + part))
    }

    /// The offset of a vector when the buffer is seen as a real line of twice the length.
    pub fn real_offset(self, position: &Expr) -> Expr {
        vector_at(position, self.lanes)
    }

    pub fn load(self, b: &mut Builder, slot: &Expr) -> Complex {
        Complex {
            re: b.load(self.buffer, &self.offset(REAL, slot)),
            im: b.load(self.buffer, &self.offset(IMAGINARY, slot)),
        }
    }

    pub fn store(self, b: &mut Builder, slot: &Expr, value: Complex) {
        b.store(self.buffer, &self.offset(REAL, slot), value.re);
        self.store_imaginary(b, slot, value.im);
    }

    pub fn store_imaginary(self, b: &mut Builder, slot: &Expr, value: Value) {
        b.store(self.buffer, &self.offset(IMAGINARY, slot), value);
    }
}
