//! What a softmax gives for a row of -inf alone, in which an online softmax finds no weights at all.
//!
//! In the module its powers are NaN, and so is all that is made of them, unless a guard puts zeros in their place.

use super::element::Elements;
use super::math;
use crate::array::ElementType::F32;
use crate::hlo::{Axis, InstId, Sweep};
use crate::index::Expr;
use crate::kernel::{Builder, Prim, Value};

/// The sum of a row's weights, which is 0 or NaN. `at` is a batch and a row.
pub fn weight(e: &mut Elements, b: &mut Builder, sweep: &Sweep, at: [&Expr; 2], is_empty: Value) -> Value {
    let last = sweep.last_dots().next().expect("a last dot");
    total(e, b, sweep, at, is_empty, (last.weights(), &last.weight_index))
}

/// The sum of its powers, likewise.
pub fn sum(e: &mut Elements, b: &mut Builder, sweep: &Sweep, at: [&Expr; 2], is_empty: Value) -> Value {
    let sum = &sweep.softmax.as_ref().expect("a softmax").sum;
    total(e, b, sweep, at, is_empty, (sweep.computation[sum.id].operands[0], &sum.term_index))
}

/// Adds up an instruction's elements over the keys, if the row `is_empty`.
fn total(
    e: &mut Elements,
    b: &mut Builder,
    sweep: &Sweep,
    [batch, row]: [&Expr; 2],
    is_empty: Value,
    (terms, index): (InstId, &[Expr]),
) -> Value {
    let (softmax, ty) = (sweep.softmax.as_ref().expect("a softmax"), |id| sweep.computation.array(id).ty);
    let Some(power) = softmax.guarded_power else { return b.float(Prim::F32, f64::NAN) };
    let given = [(softmax.largest.id, f64::NEG_INFINITY), (power, f64::NAN), (softmax.sum.id, f64::NAN)];
    let given = given.map(|(id, value)| {
        let value = b.float(Prim::F32, value);
        (id, math::convert(b, F32, ty(id), value))
    });
    let zero = b.float(Prim::F32, 0.0);
    b.rare_branch(is_empty, |b, is_empty| {
        b.fold(if is_empty { sweep.size(Axis::Keys) } else { 0 }, &[zero], |b, key, so_far| {
            let term = e.value_given(b, terms, &sweep.index_at(index, [batch, row, &key], &0.into()), &given);
            let term = math::convert(b, ty(terms), F32, term);
            vec![b.add(so_far[0], term)]
        })
    })[0]
}
