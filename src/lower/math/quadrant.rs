//! Reduces an angle to the nearest multiple of π/2 and what is left.
//!
//! Ordinary angles subtract that multiple in parts, as Cody and Waite do. Huge ones take Payne and Hanek's way, in a
//! branch: the angle's mantissa is multiplied, as an integer, by just those bits of 2/π that its exponent makes matter.

use super::coefficients::TWO_OVER_PI;
use super::exponential::Rounded;
use super::pair::Pair;
use super::term::{Term, patch_rare_lanes};
use crate::kernel::Prim;
use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

/// π/2 as a sum of two f64.
pub const HALF_PI: [f64; 2] = [FRAC_PI_2, 6.123233995736766e-17];

/// π/2 as a sum of f32. All are positive, so that subtracting no multiple of them keeps the sign of zero.
const HALF_PI_SINGLES: [f64; 3] = [1.570796251296997, 7.549789415861596e-8, 5.390302529957765e-15];

/// π/2 as a sum of f64. All but the last have 33 bits, so that their multiples below 2^20 are exact.
const HALF_PI_DOUBLES: [f64; 4] =
    [1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32];

/// The angle `quadrant × π/2 + rest`.
pub struct Reduced<'b> {
    /// An integer of the angle's width. Only its low two bits count.
    pub quadrant: Term<'b>,
    /// At most a little over π/4 in size. For f32, its low part is zero.
    pub rest: Pair<'b>,
}

/// Angles are huge from 2 to this power.
fn least_huge_exponent(x: Term<'_>) -> i32 {
    x.by_width(18, 20)
}

pub fn reduce(x: Term<'_>) -> Reduced<'_> {
    let is_huge = x.abs().ge(libm::ldexp(1.0, least_huge_exponent(x)));
    let Reduced { quadrant, rest } = reduce_ordinary(x);
    if x.prim() == Prim::F32 {
        let [quadrant, rest] = patch_rare_lanes(is_huge, [quadrant, rest.high], [x], |[x]| {
            let Reduced { quadrant, rest } = reduce_huge(x);
            [quadrant, rest.high]
        });
        return Reduced { quadrant, rest: rest.into() };
    }
    let [quadrant, high, low] = patch_rare_lanes(is_huge, [quadrant, rest.high, rest.low], [x], |[x]| {
        let Reduced { quadrant, rest } = reduce_huge(x);
        [quadrant, rest.high, rest.low]
    });
    Reduced { quadrant, rest: Pair { high, low } }
}

fn reduce_ordinary(x: Term<'_>) -> Reduced<'_> {
    let nearest = Rounded::product(x, FRAC_2_PI, 0);
    let (n, [first, second, third, last]) = (nearest.number(), HALF_PI_DOUBLES);
    let rest = if x.prim() == Prim::F64 {
        let rest = Pair::sum(n.mul_add(-first, x), n * -second).plus(n * -third);
        Pair { low: n.mul_add(-last, rest.low), ..rest }
    } else {
        let (prim, parts): (Prim, &[f64]) = if x.machine().instructions.has_fma {
            (Prim::F32, &HALF_PI_SINGLES)
        } else {
            (Prim::F64, &[first, second + third])
        };
        let rest = parts.iter().fold(x.signed_to(prim), |rest, part| n.signed_to(prim).mul_add(-part, rest));
        rest.signed_to(Prim::F32).into()
    };
    Reduced { quadrant: nearest.low_bits(), rest }
}

fn reduce_huge(x: Term<'_>) -> Reduced<'_> {
    let limbs = quarter_turns(x);
    // Half a quadrant more makes cutting off the fraction round to the nearest.
    let raised = limbs[0] + (1 << 29);
    let quadrant = (raised >> 30).unsigned_to(x.to_bits().prim());
    let leading = (raised & ((1 << 30) - 1)).signed_to(Prim::F64) * libm::ldexp(1.0, -30) - 0.5;
    let later = limbs[1..]
        .iter()
        .zip(1..)
        .map(|(limb, place)| limb.unsigned_to(Prim::F64) * libm::ldexp(1.0, -30 - 32 * place));
    // Zero times infinity gives the NaN that is due.
    let sign = x.mul_add(0.0, 1.0).times_sign_of(x);
    let rest = if x.prim() == Prim::F32 {
        ((later.fold(leading, |sum, part| sum + part) * FRAC_PI_2).signed_to(Prim::F32) * sign).into()
    } else {
        let Pair { high, low } = later.fold(Pair::from(leading), Pair::plus) * Pair::constant(x, HALF_PI);
        Pair::sum(high * sign, low * sign)
    };
    Reduced { quadrant: quadrant.unless(x.lt(0.0), -quadrant), rest }
}

/// `|x| × 2/π` modulo 4 for a huge `x`, in limbs of 32 bits. The first limb has the two bits above the point.
///
/// No f32 is within 2^-30 of a multiple of π/2, and no f64 within 2^-62, so two or four limbs leave enough digits.
fn quarter_turns(x: Term<'_>) -> Vec<Term<'_>> {
    let mantissa_bits = i64::from(x.format().mantissa_bits);
    let mantissa = ((x.to_bits() & ((1 << mantissa_bits) - 1)) | (1 << mantissa_bits)).unsigned_to(Prim::I64);
    let factors = x.by_width(vec![mantissa], vec![mantissa & 0xffff_ffff, mantissa >> 32]);
    let window = window_of_two_over_pi(x, 3 * factors.len());
    // Long multiplication, from the lowest limb up. What overflows is whole turns.
    let zero = mantissa.like(0);
    let mut product = vec![zero; window.len()];
    for (place, &factor) in factors.iter().enumerate() {
        let mut carry = zero;
        for (limb, word) in product[place..].iter_mut().zip(window.iter().rev()) {
            let sum = factor * word.unsigned_to(Prim::I64) + *limb + carry;
            (*limb, carry) = (sum & 0xffff_ffff, sum >> 32);
        }
    }
    product[factors.len()..].iter().rev().map(|limb| limb.unsigned_to(Prim::I32)).collect()
}

/// `count` words of 2/π, from the bit whose product with the last place of `x` is 2. A barrel shifter picks them from
/// constants, as lanes cannot look up a table.
fn window_of_two_over_pi(x: Term<'_>, count: usize) -> Vec<Term<'_>> {
    let (format, least) = (x.format(), least_huge_exponent(x));
    let exponent_field = (x.abs().to_bits() >> i64::from(format.mantissa_bits)).unsigned_to(Prim::I32);
    let shift = exponent_field - i64::from(format.bias + least);
    let stages = ((format.bias - least) / 32).ilog2() + 1;
    let first = least - format.mantissa_bits as i32 - 2;
    let starts = (first..).step_by(32).take(count + (1 << stages));
    let mut words = Vec::from_iter(starts.map(|start| shift.like(word_of_two_over_pi(start))));
    for step in (0..stages).rev().map(|stage| 1 << stage) {
        let moves = (shift & (32 * step as i64)).ne(0);
        words = words.iter().zip(&words[step..]).map(|(word, &later)| word.unless(moves, later)).collect();
    }
    let bits = shift & 31;
    words.windows(2).map(|pair| (pair[0] << bits) | ((pair[1] >> 1) >> (bits ^ 31))).collect()
}

/// 32 bits, where bit 0 is the first after the point.
fn word_of_two_over_pi(start: i32) -> i64 {
    let bit = |at: i32| usize::try_from(at).map_or(0, |at| TWO_OVER_PI[at / 64] >> (63 - at % 64) & 1);
    (start..start + 32).fold(0, |word, at| 2 * word + bit(at) as i64)
}
