//! The three transforms of F(4, 3), along one dimension. Each is applied to the columns of a patch and then to its rows.
//!
//! They evaluate and interpolate polynomials at 0, ±`A`, ±`B` and infinity. These points give half the error of the
//! usual ±1 and ±2. The divisions of interpolation are all left to the output's transform, where they cost least.

use crate::kernel::{Builder, Value};

pub const TAPS: usize = 3;
pub const OUTPUTS: usize = 4;
pub const POINTS: usize = TAPS + OUTPUTS - 1;

const A: f64 = 0.625;
const B: f64 = 1.5;

pub fn of_filter(b: &mut Builder, g: [Value; TAPS]) -> [Value; POINTS] {
    let [[plus_a, minus_a], [plus_b, minus_b]] = [A, B].map(|point| {
        let even = b.mul_add(g[2], point * point, g[0]);
        [point, -point].map(|point| b.mul_add(g[1], point, even))
    });
    [g[0], plus_a, minus_a, plus_b, minus_b, g[2]]
}

/// The coefficients for a point are those of the polynomial whose roots are the other finite points.
pub fn of_input(b: &mut Builder, d: [Value; POINTS]) -> [Value; POINTS] {
    let [zero, infinity] = [0, 1].map(|first| {
        let upper = b.mul_add(d[first + 2], -(A * A + B * B), d[first + 4]);
        b.mul_add(d[first], A * A * B * B, upper)
    });
    let [[plus_a, minus_a], [plus_b, minus_b]] = [(A, B), (B, A)].map(|(point, other)| {
        let [odd, even] = [1, 2].map(|first| b.mul_add(d[first], -other * other, d[first + 2]));
        [point, -point].map(|point| b.mul_add(odd, point, even))
    });
    [zero, plus_a, minus_a, plus_b, minus_b, infinity]
}

pub fn of_output(b: &mut Builder, m: [Value; POINTS]) -> [Value; OUTPUTS] {
    let [of_a, of_b] = [1, 3].map(|plus| [b.add(m[plus], m[plus + 1]), b.sub(m[plus], m[plus + 1])]);
    // A point's power, over the product of its distances to the other finite points.
    let weight = |point: f64, other: f64, power: usize| {
        point.powi(power as i32) / (2.0 * point * point * (point * point - other * other))
    };
    std::array::from_fn(|power| {
        let sum = b.mul(of_a[power % 2], weight(A, B, power));
        let sum = b.mul_add(of_b[power % 2], weight(B, A, power), sum);
        match power {
            0 => b.mul_add(m[0], 1.0 / (A * A * B * B), sum),
            3 => b.add(m[5], sum),
            _ => sum,
        }
    })
}
