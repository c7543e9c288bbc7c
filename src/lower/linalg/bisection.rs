//! The eigenvalues of a real symmetric tridiagonal matrix, one in each lane, by bisection.
//!
//! The signs of the pivots of T - x I count the eigenvalues on either side of x. Each count settles one bit, so small
//! eigenvalues are as accurate, for their size, as the elements determine them.

use super::Arguments;
use super::notation::{Lanes, Term};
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
    code.in_parallel([batch, values.length() / lanes], 24 * bits * n, |[matrix, vector]| {
        let (diagonal, beside, ranks) = (diagonal.at(matrix), beside.at(matrix), Lanes::new(vector * lanes, lanes));
        let zero = code.int(0).signed_to(integer).spread(lanes);
        let found = code.variable(zero);
        code.each_down(0, bits, |bit| {
            let trial = found.get() | (code.int(1) << bit).signed_to(integer);
            let x = from_key(trial);
            let (pivot, at_or_above) = (code.variable(x.like(1.0).spread(lanes)), code.variable(zero));
            code.each(0, n, |i| {
                let next = (-beside.get(i)).mul_add(beside.get(i) / pivot.get(), diagonal.get(i) - x);
                at_or_above.update(|count| count - next.ge(0.0).signed_to(integer));
                pivot.set(next.unless(next.eq(0.0), next.tiniest()));
            });
            found.update(|found| found.unless(at_or_above.get().gt(ranks.past(0).signed_to(integer)), trial));
        });
        values.at(matrix).set(ranks, from_key(found.get()));
    });
}

/// The float that has this place among all floats, in ascending order.
fn from_key(key: Term) -> Term {
    (!key).unless(key.lt(0), key ^ key.sign_bit()).to_float_bits()
}
