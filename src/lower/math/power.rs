//! Powers and cube roots, on f32 and f64.

use super::term::Term;
use super::{exponential, logarithm};
use crate::kernel::Prim;

/// C's `pow`. Its logarithm has extra precision, so that results which the type can hold come out exactly.
pub fn power<'b>(base: Term<'b>, exponent: Term<'b>) -> Term<'b> {
    let magnitude = if base.prim() == Prim::F32 {
        exponential::exp_to_single(logarithm::log_to_double(base.abs()) * exponent.signed_to(Prim::F64))
    } else {
        exponential::exp_of_pair(logarithm::log_to_pair(base.abs()).times(exponent))
    };
    // From this number up to twice it, a float's last place is one. Beyond that all floats are even.
    let (format, size) = (base.format(), exponent.abs());
    let unit_place = libm::ldexp(1.0, format.mantissa_bits as i32);
    let is_short = size.lt(unit_place);
    let aligned = (size + unit_place).if_else(is_short, size.at_most(2.0 * unit_place));
    let is_fractional = is_short & (aligned - unit_place).ne(size);
    let sign = (aligned.to_bits() << (i64::from(base.prim().bits()) - 1)).unless(is_fractional, 0) & base.to_bits();
    let is_negative = base.le(-libm::ldexp(1.0, 1 - format.bias)) & base.gt(f64::NEG_INFINITY);
    let is_one = exponent.eq(0.0) | base.eq(1.0) | (base.eq(-1.0) & size.eq(f64::INFINITY));
    (magnitude.to_bits() | sign).to_float_bits().unless(is_fractional & is_negative, f64::NAN).unless(is_one, 1.0)
}

pub fn cbrt(x: Term<'_>) -> Term<'_> {
    // A float's top word is nearly its logarithm, so a third of it starts Newton's method within 3.3%.
    let (format, below_word, magnitude) = (x.format(), i64::from(x.prim().bits()) - 32, x.abs());
    let offset =
        libm::ldexp(2.0 * f64::from(format.bias) / 3.0 - 0.0335, format.mantissa_bits as i32 - below_word as i32);
    let word = (magnitude.to_bits() >> below_word).unsigned_to(Prim::I32);
    let third = word.signed_to(Prim::F32).mul_add(1.0 / 3.0, offset).signed_to(Prim::I32);
    let guess = (third.unsigned_to(x.to_bits().prim()) << below_word).to_float_bits();
    let step = |root, _| (magnitude / (root * root) - root).mul_add(1.0 / 3.0, root);
    let root = (0..x.by_width(3, 4)).fold(guess, step);
    root.unless(x.eq(0.0), 0.0).times_sign_of(x).if_else(magnitude.lt(f64::INFINITY), x)
}
