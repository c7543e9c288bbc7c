use crate::{check, map};
use half::{bf16, f16};

/// Bits of every size of exponent, many of them with few ones in the mantissa, so that ties occur.
fn samples(count: usize) -> Vec<u64> {
    let states =
        std::iter::successors(Some(1u64), |state| Some(state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1)));
    states
        .map(|state| (state ^ state >> 29) & if state >> 40 & 1 == 0 { u64::MAX } else { !0xfff })
        .take(count)
        .collect()
}

type Function<T> = fn(f64) -> T;

fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

#[test]
fn denormals_are_flushed_only_where_ftz_is_written() {
    check(&[
        ("add.rn.f32 %r0, 0f00000001, 0f00000001", 2),
        ("add.rn.ftz.f32 %r0, 0f00000001, 0f00800000", 0x80_0000),
        ("mul.rn.ftz.f32 %r0, 0f80800000, 0.5", 0x8000_0000),
        ("mul.rz.ftz.f32 %r0, 0f80800000, 0.5", 0x8000_0000),
        ("add.rn.f16 %h0, 1, 1", 2),
        ("add.rn.ftz.f16 %h0, 1, 1", 0),
        ("add.rn.ftz.f16x2 %r0, 0x3c000001, 0x3c000001", 0x4000_0000),
        ("neg.ftz.f16 %h0, 1", 0x8000),
        ("abs.ftz.f32 %r0, 0f80000001", 0),
        ("abs.f32 %r0, 0f80000001", 1),
        ("setp.eq.ftz.f32 %p0, 0f00000001, 0.0", 1),
        ("setp.eq.f32 %p0, 0f00000001, 0.0", 0),
        ("setp.eq.ftz.f16 %p0, 1, 0", 1),
        ("max.ftz.f32 %r0, 0f00000001, 0.0", 0),
        ("cvt.ftz.f64.f32 %d0, 0f00000001", 0),
        ("cvt.f64.f32 %d0, 0f00000001", 0x36a0 << 48),
        ("cvt.ftz.f32.f16 %r0, 1", 0x3380_0000),
        ("cvt.rn.ftz.f16.f32 %h0, 0f33800000", 1),
        ("cvt.rpi.ftz.s32.f32 %r0, 0f00000001", 0),
        ("cvt.rpi.s32.f32 %r0, 0f00000001", 1),
    ]);
}

#[test]
fn rounding_modes_saturation_and_nans_are_the_isas() {
    check(&[
        ("add.rp.f32 %r0, 1.0, 0f00000001", 0x3f80_0001),
        ("sub.rz.f32 %r0, 1.0, 0f00000001", 0x3f7f_ffff),
        ("sub.rm.f32 %r0, 1.0, 1.0", 0x8000_0000),
        ("mul.rz.f32 %r0, 0f7f000000, 4.0", 0x7f7f_ffff),
        ("mul.rp.f32 %r0, 0f7f000000, 4.0", 0x7f80_0000),
        ("mul.rp.f64 %d0, 0d0000000000000001, 0d0000000000000001", 1),
        ("fma.rm.f64 %d0, 0d0000000000000001, -1.0e-300, 1.0", 0x3fef_ffff_ffff_ffff),
        ("fma.rn.f32 %r0, 0f3f800001, 0f3f800001, 0fbf800002", 0x2880_0000),
        ("rcp.rz.f32 %r0, 3.0", 0x3eaa_aaaa),
        ("div.rm.f32 %r0, -1.0, 0.0", 0xff80_0000),
        ("add.sat.f32 %r0, 1.0, 1.0", 0x3f80_0000),
        ("add.sat.f32 %r0, 0f7fc00000, 1.0", 0),
        ("fma.rn.relu.bf16 %h0, 0xbf80, 0x3f80, 0", 0),
        ("add.f32 %r0, 0fffc00001, 1.0", 0x7fff_ffff),
        ("sqrt.rn.f32 %r0, -1.0", 0x7fff_ffff),
        ("min.f32 %r0, 0f7fc00000, 1.0", 0x3f80_0000),
        ("min.NaN.f32 %r0, 1.0, 0f7fc00000", 0x7fff_ffff),
        ("min.f32 %r0, 0.0, -0.0", 0x8000_0000),
        ("max.f64 %d0, -0.0, 0.0", 0),
        ("max.f32 %r0, 1.0, 0.0, 2.0", 0x4000_0000),
        ("max.bf16x2 %r0, 0x7fc03f80, 0x3f804000", 0x3f80_4000),
        ("copysign.f32 %r0, -2.0, 1.0", 0xbf80_0000),
        ("setp.ne.f32 %p0, 0f7fc00000, 1.0", 0),
        ("setp.neu.f32 %p0, 0f7fc00000, 1.0", 1),
        ("setp.nan.f64 %p0, 1.0, 0d7ff8000000000000", 1),
        ("setp.lt.f16x2 %p1|%p0, 0x00003c00, 0x3c000000", 1),
        ("set.lt.f16x2.f16x2 %r0, 0x00003c00, 0x3c000000", 0x3c00_0000),
        ("testp.subnormal.f32 %p0, 0f00000001", 1),
        ("testp.normal.f64 %p0, 0.0", 1),
    ]);
}

#[test]
fn conversions_round_and_saturate() {
    check(&[
        ("cvt.rni.s32.f32 %r0, 2.5", 2),
        ("cvt.rmi.s32.f32 %r0, -2.5", 0xffff_fffd),
        ("cvt.rzi.s32.f32 %r0, 1.0e20", 0x7fff_ffff),
        ("cvt.rzi.u16.f32 %h0, -3.0", 0),
        ("cvt.rzi.u64.f64 %d0, 1.0e30", u64::MAX),
        ("cvt.rzi.s32.f32 %r0, 0f7fc00000", 0),
        ("cvt.rzi.s32.f64 %r0, 0d7ff8000000000000", 0x8000_0000),
        ("cvt.rzi.u64.f32 %d0, 0f7fc00000", 1 << 63),
        ("cvt.rpi.f32.f32 %r0, -0.5", 0x8000_0000),
        ("cvt.rni.f64.f64 %d0, 3.5", 4f64.to_bits()),
        ("cvt.sat.f32.f32 %r0, 7.0", 0x3f80_0000),
        ("cvt.rn.f32.u64 %r0, -1", 0x5f80_0000),
        ("cvt.rz.f32.s32 %r0, 0x7fffffff", 0x4eff_ffff),
        ("cvt.rn.f16.s32 %h0, 65520", 0x7c00),
        ("cvt.rz.f32.f64 %r0, 1.0e300", 0x7f7f_ffff),
        ("cvt.rn.satfinite.f16.f32 %h0, 0fff800000", 0xfbff),
        ("cvt.rn.f16.f32 %h0, 0fffc00000", 0x7fff),
        ("cvt.rn.relu.f16x2.f32 %r0, 1.0, -1.0", 0x3c00_0000),
        ("cvt.rn.bf16x2.f32 %r0, 1.0, 0fffc00000", 0x3f80_7fff),
        ("cvt.rna.tf32.f32 %r0, 0f3f801000", 0x3f80_2000),
        ("cvt.rn.tf32.f32 %r0, 0f3f801000", 0x3f80_0000),
        ("cvt.rz.tf32.f32 %r0, 0f3f803fff", 0x3f80_2000),
        ("cvt.rn.satfinite.e4m3x2.f32 %h0, 1000.0, 0f3b000000", 0x7e01),
        ("cvt.rn.satfinite.e4m3x2.f32 %h0, 0f7fc00000, -1.0625", 0x7fb8),
        ("cvt.rn.satfinite.e5m2x2.f16x2 %h0, 0x7c003c00", 0x7b3c),
        ("cvt.rn.f16x2.e4m3x2 %r0, 0x7e7f", 0x5f00_7fff),
    ]);
}

#[test]
fn halves_agree_with_another_implementation() {
    let (all, samples) = (Vec::from_iter(0..1 << 16), samples(20_000));
    let agree = |body: &str, operands: &[u64], expected: &dyn Fn(u64) -> Option<u32>| {
        for (&operand, found) in operands.iter().zip(map(body, operands)) {
            assert!(expected(operand).is_none_or(|expected| found == expected.into()), "{body} of {operand:#x}");
        }
    };
    let half = |value: f32| (!value.is_nan()).then(|| f16::from_f32(value).to_bits().into());
    let brain = |value: f32| (!value.is_nan()).then(|| bf16::from_f32(value).to_bits().into());
    let widen = |bits: u64| f16::from_bits(bits as u16).to_f32();
    let widened = |bits| Some(widen(bits)).filter(|value| !value.is_nan()).map(f32::to_bits);
    agree("cvt.f32.f16 %r0, %h1", &all, &widened);
    agree("cvt.f64.f16 %d2, %h1; cvt.rz.f32.f64 %r0, %d2", &all, &widened);
    agree("cvt.rn.f16.f32 %h0, %r1", &samples, &|bits| half(single(bits)));
    agree("cvt.rn.bf16.f32 %h0, %r1", &samples, &|bits| brain(single(bits)));
    agree("cvt.f64.f32 %d2, %r1; cvt.rn.bf16.f64 %h0, %d2", &samples, &|bits| brain(single(bits)));
    // An f32 has more than twice the precision, so rounding twice does no harm.
    agree("mov.b32 {%h2, %h3}, %r1; add.f16 %h0, %h2, %h3", &samples, &|bits| half(widen(bits) + widen(bits >> 16)));
    agree("mov.b32 {%h2, %h3}, %r1; mul.f16 %h0, %h2, %h3", &samples, &|bits| half(widen(bits) * widen(bits >> 16)));
}

#[test]
fn rounding_down_and_up_gives_the_neighbours_of_the_exact_result() {
    let operands = Vec::from_iter(samples(2000).into_iter().map(|bits| bits & !(0xf << 59) | 8 << 59));
    const B: f64 = 0.1;
    // With each, the nearest result, and something that has the sign of the exact result less that one.
    let cases: [(&str, Function<(f64, f64)>); 4] = [
        ("add.MODE.f64 %d0, %d1, 0.1", |a| (a + B, B - (a + B - a))),
        ("mul.MODE.f64 %d0, %d1, 0.1", |a| (a * B, a.mul_add(B, -(a * B)))),
        ("div.MODE.f64 %d0, %d1, 0.1", |a| (a / B, (a / B).mul_add(-B, a))),
        ("abs.f64 %d1, %d1; sqrt.MODE.f64 %d0, %d1", |a| {
            (a.abs().sqrt(), a.abs().sqrt().mul_add(-a.abs().sqrt(), a.abs()))
        }),
    ];
    for (body, function) in cases {
        let [down, up] = ["rm", "rp"].map(|mode| map(&body.replace("MODE", mode), &operands));
        for ((&bits, down), up) in operands.iter().zip(down).zip(up) {
            let (nearest, error) = function(f64::from_bits(bits));
            let below = if error < 0.0 { nearest.next_down() } else { nearest };
            let above = if error > 0.0 { nearest.next_up() } else { nearest };
            assert_eq!([down, up].map(f64::from_bits), [below, above], "{body} of {bits:#x}");
        }
    }
}

#[test]
fn approximations_are_within_the_isas_bounds_and_not_exact() {
    let operands = Vec::from_iter((1..500).map(|step| u64::from((step as f32 / 163.0).to_bits())));
    let cases: [(&str, Function<f64>, f64); 9] = [
        ("ex2.approx.ftz.f32 %r0, %r1", f64::exp2, -22.0),
        ("lg2.approx.f32 %r0, %r1", f64::log2, -22.0),
        ("sin.approx.f32 %r0, %r1", f64::sin, -20.5),
        ("cos.approx.f32 %r0, %r1", f64::cos, -20.5),
        ("rcp.approx.f32 %r0, %r1", f64::recip, -23.0),
        ("sqrt.approx.f32 %r0, %r1", f64::sqrt, -23.0),
        ("rsqrt.approx.f32 %r0, %r1", |x| x.sqrt().recip(), -22.9),
        ("tanh.approx.f32 %r0, %r1", f64::tanh, -11.0),
        ("div.full.f32 %r0, %r1, 3.0", |x| x / 3.0, -22.0),
    ];
    for (body, function, bound) in cases {
        let pairs = operands.iter().zip(map(body, &operands));
        let pairs = Vec::from_iter(pairs.map(|(&x, found)| (single(found), function(single(x).into()))));
        assert!(
            pairs.iter().all(|&(found, exact)| (f64::from(found) - exact).abs() <= bound.exp2() * exact.abs()),
            "{body}"
        );
        assert!(pairs.iter().filter(|&&(found, exact)| found != exact as f32).count() > 250, "{body}");
    }
    check(&[
        ("ex2.approx.f32 %r0, 0.0", 0x3f80_0000),
        ("ex2.approx.f32 %r0, 0fff800000", 0),
        ("ex2.approx.ftz.f32 %r0, -130.0", 0),
        ("ex2.approx.f32 %r0, -130.0", 0x8_0000),
        ("div.approx.f32 %r0, 0f7f000000, 0f7f000000", 0),
        ("rcp.approx.ftz.f64 %d0, 3.0", 0x3fd5_5555 << 32),
    ]);
}
