//! The eigenvalues of a real symmetric tridiagonal matrix, one in each lane, by bisection.
//!
//! The signs of the pivots of T - x I count the eigenvalues on either side of x. Counts settle its bits one by one, so
//! small eigenvalues are as accurate, for their size, as the elements determine them.

use super::Arguments;
use super::notation::{Array, Lanes, Term};
use crate::kernel::Prim;

/// The registers in each trip, which hide the latency of a division.
const REGISTERS: i64 = 4;

/// Arrays: the diagonal; the element to the left of each of those, which starts with zero; then the greatest
/// eigenvalues, in descending order. Any beyond the order of the matrix are undefined.
pub fn greatest_eigenvalues(arguments: &mut Arguments) {
    let (code, [diagonal, beside, values]) = (arguments.code, arguments.terms());
    let ([batch, n], prim) = (diagonal.dims(), values.prim());
    let lanes = values.in_registers(REGISTERS).lanes;
    assert_eq!(values.length() % lanes, 0, "the results are not padded");
    let (bits, integer) = (i64::from(prim.bits()), Prim::integer(prim.bits()));
    // A few values leave registers idle, which can try three points at once.
    let digit_bits = if 2 * lanes <= REGISTERS * code.register_lanes(prim) { 2 } else { 1 };
    code.in_parallel([batch, values.length() / lanes], 24 * bits * n, |[matrix, vector]| {
        let (diagonal, beside, ranks) = (diagonal.at(matrix), beside.at(matrix), Lanes::new(vector * lanes, lanes));
        let found = code.variable(code.int(0).signed_to(integer).spread(lanes));
        code.each_down(0, bits / digit_bits, |place| {
            let digit = |digit: i64| (code.int(digit) << (place * digit_bits)).signed_to(integer);
            let trials = Vec::from_iter((1..1 << digit_bits).map(|value| found.get() | digit(value)));
            let below = count_below(diagonal, beside, &Vec::from_iter(trials.iter().copied().map(from_key)));
            for (trial, below) in trials.into_iter().zip(below) {
                found.update(|found| found.unless((below + ranks.past(0).signed_to(integer)).lt(n), trial));
            }
        });
        values.at(matrix).set(ranks, from_key(found.get()));
    });
}

/// How many eigenvalues lie below each point. A zero pivot counts by its sign, and makes the next infinite.
fn count_below<'b>(diagonal: Array<'b, Term<'b>>, beside: Array<'b, Term<'b>>, points: &[Term<'b>]) -> Vec<Term<'b>> {
    let code = diagonal.code();
    let start = |x: &Term<'b>| [x.like(1.0), x.to_bits().like(0)].map(|it| code.variable(it.spread(x.lanes().into())));
    let states = Vec::from_iter(points.iter().map(start));
    code.each(0, diagonal.length(), |i| {
        let beside = beside.get(i);
        for (&x, [pivot, count]) in points.iter().zip(&states) {
            pivot.update(|pivot| (-beside).mul_add((beside / pivot).if_else(beside.ne(0.0), 0.0), diagonal.get(i) - x));
            count.update(|count| count + (pivot.get().to_bits() >> i64::from(x.prim().bits() - 1)));
        }
    });
    states.iter().map(|[_, count]| count.get()).collect()
}

/// The float that has this place among all floats, in ascending order.
fn from_key(key: Term) -> Term {
    (!key).unless(key.lt(0), key ^ key.sign_bit()).to_float_bits()
}
