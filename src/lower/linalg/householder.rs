//! Householder reflectors, by LAPACK's conventions.

use super::notation::{Array, Number, Term};
use crate::kernel::{Operand, Prim};

/// H = I - tau v v^H, where H^H takes a vector to `beta` times the first unit vector.
pub struct Reflector<'b> {
    pub tau: Number<'b>,
    pub beta: Term<'b>,
}

/// Replaces the elements `head..end` of a row with their reflector's v, whose first element is 1.
pub fn reflector<'b>(x: Array<'b>, head: Term<'b>, end: impl Operand) -> Reflector<'b> {
    let (code, alpha) = (x.code(), x.get(head));
    let largest = code.variable(x.zero(x.lanes).re);
    x.each_vector(head + 1, end, |j| largest.update(|largest| largest.larger(x.get(j).largest_part())));
    let largest = largest.get().combine_lanes(Term::larger);
    let scale = largest.larger(alpha.largest_part()).power_of_two_below();
    let scaled = |number: Number<'b>| number * (1.0 / scale);

    // Doubles keep a long sum of singles accurate.
    let squares = code.variable(code.float(Prim::F64, 0.0).spread(x.lanes));
    x.each_vector(head + 1, end, |j| squares.update(|sum| sum + scaled(x.get(j)).squared_size().to_double()));
    let squares = squares.get().combine_lanes(|x, y| x + y);
    let is_needed = largest.ne(0.0) | alpha.imag().ne(0.0) | squares.is_nan();
    let norm = (squares + scaled(alpha).map(Term::to_double).squared_size()).sqrt().signed_to(x.prim());
    let beta = -norm.times_sign_of(alpha.re);
    let gap = scaled(alpha) - beta.into();
    let factor = (gap.like(1.0) / gap).only_if(is_needed);
    x.each_vector(head + 1, end, |j| x.update(j, |element| scaled(element) * factor));
    x.set(head, alpha.like(1.0));
    Reflector { tau: (-gap / beta).only_if(is_needed), beta: (beta * scale).if_else(is_needed, alpha.re) }
}
