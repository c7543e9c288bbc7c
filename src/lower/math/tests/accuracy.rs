//! The errors of the transcendental functions, against the `libm` crate in f64. `--nocapture` shows the worst.

use super::*;
use crate::hlo::{BinaryOp, Op, UnaryOp};
use std::f64::consts::{FRAC_PI_2, LN_2};

const ULP_LIMIT: f64 = 4.0;
/// Odd, so that the low bits of the mantissa take every value.
const STRIDE: usize = 509;

on_each_machine!(are_within_four_ulp);
on_each_machine!(are_exact_where_users_count_on_it);
on_each_machine!(reduce_the_hardest_angles);
on_each_machine!(give_exact_f64_powers_and_roots);
on_each_machine!(keep_the_digits_of_extreme_f64_powers);
on_each_machine!(give_exact_remainders);

pub struct Function {
    pub op: Op,
    reference: fn(f64, f64) -> f64,
    /// Many of the arguments are uniform within this distance of zero.
    reach: f64,
}

const fn unary(op: UnaryOp, reference: fn(f64, f64) -> f64, reach: f64) -> Function {
    Function { op: Op::Unary(op), reference, reach }
}

pub static FUNCTIONS: [Function; 24] = [
    unary(UnaryOp::Exp, |x, _| libm::exp(x), 90.0),
    unary(UnaryOp::Exp2, |x, _| libm::exp2(x), 130.0),
    unary(UnaryOp::Expm1, |x, _| libm::expm1(x), 20.0),
    unary(UnaryOp::Log, |x, _| libm::log(x), 4.0),
    unary(UnaryOp::Log2, |x, _| libm::log2(x), 4.0),
    unary(UnaryOp::Log1p, |x, _| libm::log1p(x), 2.0),
    unary(UnaryOp::Tanh, |x, _| libm::tanh(x), 10.0),
    unary(UnaryOp::Logistic, |x, _| 1.0 / (1.0 + libm::exp(-x)), 90.0),
    unary(UnaryOp::Erf, |x, _| libm::erf(x), 5.0),
    unary(UnaryOp::Sin, |x, _| libm::sin(x), 3e5),
    unary(UnaryOp::Cos, |x, _| libm::cos(x), 3e5),
    unary(UnaryOp::Tan, |x, _| libm::tan(x), 3e5),
    unary(UnaryOp::Asin, |x, _| libm::asin(x), 1.0),
    unary(UnaryOp::Acos, |x, _| libm::acos(x), 1.0),
    unary(UnaryOp::Atan, |x, _| libm::atan(x), 4.0),
    unary(UnaryOp::Sinh, |x, _| libm::sinh(x), 90.0),
    unary(UnaryOp::Cosh, |x, _| libm::cosh(x), 90.0),
    unary(UnaryOp::Asinh, |x, _| libm::asinh(x), 4.0),
    unary(UnaryOp::Acosh, |x, _| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, 4.0),
    unary(UnaryOp::Atanh, |x, _| libm::atanh(x), 1.0),
    unary(UnaryOp::Cbrt, |x, _| libm::cbrt(x), 8.0),
    unary(UnaryOp::Rsqrt, |x, _| 1.0 / x.sqrt(), 4.0),
    Function { op: Op::Binary(BinaryOp::Power), reference: libm::pow, reach: 30.0 },
    Function { op: Op::Binary(BinaryOp::Atan2), reference: libm::atan2, reach: 4.0 },
];

/// No denormals: uniform within `reach`, near one in size, of any bits, by the zeros of `sin` and the ends of `exp`.
fn arguments(ty: ElementType, reach: f64, count: usize, rng: &mut fastrand::Rng) -> Array {
    let format = ty.float_format().unwrap();
    let argument = |position: usize| {
        let sign = if rng.bool() { 1.0 } else { -1.0 };
        let near = |number: f64, rng: &mut fastrand::Rng| float_bits(ty, sign * number) + rng.u64(..5) - 2;
        let bits = match position % 8 {
            0..3 => float_bits(ty, sign * reach * rng.f64()),
            3..5 => float_bits(ty, sign * libm::exp2(12.0 * rng.f64() - 8.0)),
            5 => rng.u64(..) >> (64 - ty.bits()),
            6 => near(FRAC_PI_2 * f64::from(rng.u32(1..200_000)), rng),
            _ => near(LN_2 * f64::from(rng.i32(format.bias - 2..format.bias + 3)), rng),
        };
        if is_denormal(ty, format.decode(bits)) { 0 } else { bits }
    };
    array_of(ty, (0..count).map(argument))
}

/// One in every `STRIDE` of the bit patterns of f32, without denormals, in parts of `count`.
fn evenly_spread(count: usize) -> impl Iterator<Item = Array> {
    let (ty, format) = (ElementType::F32, ElementType::F32.float_format().unwrap());
    let pattern = move |number: usize| {
        let bits = (number * STRIDE) as u32 as u64;
        if is_denormal(ty, format.decode(bits)) { 0 } else { bits }
    };
    (0..(1 << 32) / STRIDE).step_by(count).map(move |first| array_of(ty, (first..first + count).map(pattern)))
}

/// In units of the last place that `ty` has at `exact`.
fn error(ty: ElementType, actual: f64, exact: f64) -> f64 {
    let format = ty.float_format().unwrap();
    let nearest = if ty == ElementType::F32 { (exact as f32).into() } else { exact };
    let least_normal = libm::ldexp(1.0, 1 - format.bias);
    let is_same = actual.to_bits() == nearest.to_bits() || (actual.is_nan() && exact.is_nan());
    let is_flushed = exact.abs() < least_normal && actual.abs() <= least_normal;
    if !nearest.is_finite() || exact == 0.0 || is_flushed {
        return if is_same || (is_flushed && exact != 0.0) { 0.0 } else { f64::INFINITY };
    }
    let ulps = libm::ldexp((actual - exact).abs(), format.mantissa_bits as i32 - libm::ilogb(exact));
    if ulps.is_nan() { f64::INFINITY } else { ulps }
}

/// With `DENSE=1` it takes minutes, and measures the table in `docs/numerics.md`.
fn are_within_four_ulp(machine: Machine) {
    let is_dense = std::env::var_os("DENSE").is_some();
    let (count, rounds) = if is_dense { (1 << 18, 4) } else { (4099, 1) };
    let mut faults = Vec::new();
    for (ty, function) in
        [ElementType::F32, ElementType::F64].into_iter().flat_map(|ty| FUNCTIONS.iter().map(move |f| (ty, f)))
    {
        let mut rng = fastrand::Rng::with_seed(3);
        let operand_count = if matches!(function.op, Op::Binary(_)) { 2 } else { 1 };
        let shapes = vec![Array::zeroed(ArrayShape::new(ty, [count as i64])); operand_count];
        let executable = machine.load(&module_of(&shapes, |b, x| vec![b.apply(function.op.clone(), x)]));
        let (mut worst, mut worst_at) = (0.0, [0.0; 2]);
        let spread = (is_dense && ty == ElementType::F32).then(|| evenly_spread(count)).into_iter().flatten();
        for first in spread.map(Some).chain(vec![None; rounds]) {
            let drawn = std::iter::repeat_with(|| arguments(ty, function.reach, count, &mut rng));
            let operands: Vec<Array> = first.into_iter().chain(drawn).take(operand_count).collect();
            let results = executable.run(&operands, &mut HostIo::default()).unwrap();
            for (position, actual) in results[0].values().enumerate() {
                let [x, y] = [0, operand_count - 1].map(|number| operands[number].get(position).to_f64());
                let error = error(ty, actual.to_f64(), (function.reference)(x, y));
                if error > worst {
                    (worst, worst_at) = (error, [x, y]);
                }
            }
        }
        let line =
            format!("{machine:?} {ty} {}: {worst:.2} ulp at {:?}", function.op.name(), &worst_at[..operand_count]);
        println!("{line}");
        faults.extend((worst > ULP_LIMIT).then_some(line));
    }
    assert_no_faults(&faults);
}

fn are_exact_where_users_count_on_it(machine: Machine) {
    let powers = || (-126..128).map(|n| (f64::from(n), libm::ldexp(1.0, n)));
    let cases: Vec<(UnaryOp, Vec<(f64, f64)>)> = vec![
        (UnaryOp::Exp, vec![(0.0, 1.0), (-1e-10, 1.0), (-1e9, 0.0), (89.0, f64::INFINITY)]),
        (UnaryOp::Exp2, powers().collect()),
        (UnaryOp::Log2, powers().map(|(n, power)| (power, n)).collect()),
        (UnaryOp::Log, vec![(1.0, 0.0)]),
        (UnaryOp::Tanh, vec![(1e-20, 1e-20), (12.0, 1.0), (-1e9, -1.0)]),
        (UnaryOp::Logistic, vec![(0.0, 0.5), (20.0, 1.0), (-100.0, 0.0)]),
        (UnaryOp::Erf, vec![(4.5, 1.0), (-1e9, -1.0)]),
        (UnaryOp::Cos, vec![(0.0, 1.0), (1e-5, 1.0)]),
        (UnaryOp::Cosh, vec![(0.0, 1.0)]),
        (UnaryOp::Cbrt, (-200..200).map(f64::from).map(|n| (n.powi(3), n)).collect()),
    ];
    let singles =
        |numbers: Vec<f64>| array_of(ElementType::F32, numbers.into_iter().map(|n| float_bits(ElementType::F32, n)));
    let check = |op: Op, operands: &[Array], expected: Array| {
        let results = machine.run(&module_of(operands, |b, x| vec![b.apply(op.clone(), x)]), operands);
        assert_eq!(results[0].values().collect::<Vec<_>>(), expected.values().collect::<Vec<_>>(), "{op:?}");
    };
    for (op, pairs) in cases {
        let (operands, results) = pairs.into_iter().unzip();
        check(Op::Unary(op), &[singles(operands)], singles(results));
    }
    let (bases, exponents): (Vec<f64>, Vec<f64>) =
        (-15..=15).flat_map(|base| (0..=6).map(move |exponent| (f64::from(base), f64::from(exponent)))).unzip();
    let expected = bases.iter().zip(&exponents).map(|(base, &exponent)| base.powi(exponent as i32)).collect();
    check(Op::Binary(BinaryOp::Power), &[singles(bases), singles(exponents)], singles(expected));
}

/// Checks `op` at each of `points`, rounded to `ty`, against `reference`.
fn check_at<const N: usize>(
    machine: Machine,
    ty: ElementType,
    op: &Op,
    points: &[[f64; N]],
    reference: impl Fn([f64; N]) -> f64,
    ulp_limit: f64,
) {
    let operands: [Array; N] =
        std::array::from_fn(|number| array_of(ty, points.iter().map(|point| float_bits(ty, point[number]))));
    let results = machine.run(&module_of(&operands, |b, x| vec![b.apply(op.clone(), x)]), &operands);
    let fault = |(position, actual): (usize, Scalar)| {
        let point = operands.each_ref().map(|operand| operand.get(position).to_f64());
        let (actual, exact) = (actual.to_f64(), reference(point));
        (error(ty, actual, exact) > ulp_limit)
            .then(|| format!("{ty} {} of {point:?} is {actual:e}, not {exact:e}", op.name()))
    };
    assert_no_faults(&Vec::from_iter(results[0].values().enumerate().filter_map(fault)));
}

/// Every exponent, with small angles in the lanes between; and the floats that lie nearest to multiples of π/2.
fn reduce_the_hardest_angles(machine: Machine) {
    let nearest =
        [libm::ldexp(16367173.0, 72), libm::ldexp(6381956970095103.0, 797), 45.553093477052, 321307.9594422229];
    for ty in [ElementType::F32, ElementType::F64] {
        let mut rng = fastrand::Rng::with_seed(5);
        let exponents = (0..=ty.float_format().unwrap().bias).flat_map(|exponent| [exponent, exponent, -1]);
        let sizes = exponents.map(|exponent| libm::ldexp(1.0 + rng.f64(), exponent)).chain(nearest);
        let points = Vec::from_iter(sizes.flat_map(|size| [[size], [-size]]));
        for function in
            FUNCTIONS.iter().filter(|f| matches!(f.op, Op::Unary(UnaryOp::Sin | UnaryOp::Cos | UnaryOp::Tan)))
        {
            // NVIDIA promises 2 for libdevice's.
            let f64_limit = if machine == Machine::EmulatedGpu { 2.0 } else { 1.0 };
            let limit = if ty == ElementType::F32 { 3.0 } else { f64_limit };
            check_at(machine, ty, &function.op, &points, |[x]| (function.reference)(x, x), limit);
        }
    }
}

fn give_exact_f64_powers_and_roots(machine: Machine) {
    let (ty, power) = (ElementType::F64, Op::Binary(BinaryOp::Power));
    let fits = |&(base, n): &(i64, u32)| base.abs().checked_pow(n).is_some_and(|result| result < 1 << 53);
    let whole = (-200..=200).flat_map(|base| (0..53).map(move |n| (base, n))).filter(fits);
    let mut points = Vec::from_iter(whole.map(|(base, n)| [base as f64, f64::from(n)]));
    points.extend((-1022..1024).flat_map(|n| [[2.0, f64::from(n)], [0.5, f64::from(-n)]]));
    points.extend((0..23).map(|n| [10.0, f64::from(n)]));
    check_at(machine, ty, &power, &points, |[base, n]| base.powi(n as i32), 0.0);
    let numbers = || (1..2000).map(|n| f64::from(n * 37));
    check_at(machine, ty, &power, &Vec::from_iter(numbers().map(|n| [n * n, 0.5])), |[x, _]| x.sqrt(), 0.0);
    let cubes = Vec::from_iter(numbers().map(|n| [n.powi(3)]));
    check_at(machine, ty, &Op::Unary(UnaryOp::Cbrt), &cubes, |[x]| libm::cbrt(x).round(), 0.0);
}

#[test]
fn a_gpus_f64_powers_take_and_give_denormals() {
    let two_to = |exponent| libm::ldexp(1.0, exponent);
    let points = [[two_to(-1060), 0.5], [two_to(-1060), -0.25], [-2.0, -1031.0], [0.3, 600.0], [0.5, 1100.0]];
    let (power, points) = (Op::Binary(BinaryOp::Power), points.map(|point| point.map(f64::to_bits)));
    let operands = [0, 1].map(|number| array_of(ElementType::F64, points.map(|point| point[number])));
    let results = Machine::EmulatedGpu.run(&module_of(&operands, |b, x| vec![b.apply(power, x)]), &operands);
    for (position, [base, exponent]) in points.map(|point| point.map(f64::from_bits)).into_iter().enumerate() {
        let (actual, exact) = (results[0].bits(position) as u64, libm::pow(base, exponent).to_bits());
        assert!(actual.abs_diff(exact) <= 2, "{base:e} to the {exponent} is {actual:#x}, not {exact:#x}");
    }
}

/// Near the ends of the range, the exponent magnifies the logarithm's error 700 times.
fn keep_the_digits_of_extreme_f64_powers(machine: Machine) {
    let mut rng = fastrand::Rng::with_seed(6);
    let point = |_| {
        let base = libm::exp((rng.f64() - 0.5) * libm::exp2(f64::from(rng.i32(-6..4))));
        [base, (rng.f64() - 0.5) * 1440.0 / libm::log(base)]
    };
    let (points, power) = (Vec::from_iter((0..4099).map(point)), Op::Binary(BinaryOp::Power));
    check_at(machine, ElementType::F64, &power, &points, |[x, y]| libm::pow(x, y), 1.0);
}

/// At quotients of all sizes, beside whole ones, and with divisors near the least normal number.
fn give_exact_remainders(machine: Machine) {
    for ty in [ElementType::F32, ElementType::F64] {
        let (format, mut rng) = (ty.float_format().unwrap(), fastrand::Rng::with_seed(7));
        let point = |position: i32| {
            let exponent = if position % 64 == 0 { rng.i32(2..60) - format.bias } else { rng.i32(-30..30) };
            let divisor = format.decode(float_bits(ty, libm::ldexp(1.0 + rng.f64(), exponent)));
            let quotient = libm::ldexp(rng.f64(), position / 64 - 2);
            let dividend = divisor * if rng.bool() { quotient.ceil() } else { quotient.max(0.5) };
            [dividend, divisor].map(|size| if rng.bool() { size } else { -size })
        };
        let points = Vec::from_iter((0..4099).map(point));
        check_at(machine, ty, &Op::Binary(BinaryOp::Remainder), &points, |[x, y]| libm::fmod(x, y), 0.0);
    }
}
