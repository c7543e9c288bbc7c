//! C's `fmod`, which is exact, on f32 and f64.

use super::term::{Term, patch_rare_lanes};
use crate::kernel::{Builder, Value};

/// With FMA, one step gives the remainder of any quotient that the type can count. Other lanes call the library.
pub fn remainder<'b>(x: Term<'b>, y: Term<'b>) -> Term<'b> {
    if !x.machine().instructions.has_fma {
        return x.library("fmod", &[y]);
    }
    let (format, dividend, divisor) = (x.format(), x.abs(), y.abs());
    let (unit_place, ratio) = (libm::ldexp(1.0, format.mantissa_bits as i32), dividend / divisor);
    // The nearest whole quotient is the right one, or one more.
    let rest = (unit_place - (ratio + unit_place)).mul_add(divisor, dividend);
    let usual = rest.unless(rest.lt(0.0), rest + divisor).times_sign_of(x);
    // Below this, a negative `rest` might be flushed to zero.
    let least_divisor = libm::ldexp(unit_place, 2 - format.bias);
    let is_usual = ratio.lt(unit_place) & divisor.ge(least_divisor) & divisor.lt(f64::INFINITY);
    patch_rare_lanes(!is_usual, [usual], [x, y], |[x, y]| [x.build(|b, x| fmod_in_loop(b, x, y.value()))])[0]
}

/// One call in the code: each trip takes the first lane off each operand, and puts its result last.
fn fmod_in_loop(b: &mut Builder, x: Value, y: Value) -> Value {
    let lanes = b.lanes(x).max(b.lanes(y));
    let operands = [x, y].map(|operand| b.splat(operand, lanes));
    b.fold(i64::from(lanes), &operands, |b, _, queues| {
        let firsts = [0, 1].map(|number| b.lane(queues[number], 0));
        let result = b.library("fmod", &firsts);
        queues.iter().map(|&queue| b.shuffle(queue, result, 1..=lanes)).collect()
    })[0]
}
