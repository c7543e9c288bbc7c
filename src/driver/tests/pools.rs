//! `select-and-scatter`, which is a max-pool's gradient: its results against the interpreter's, and its work.

use super::differential::{BASELINE, back_ends, check, on_cpu};
use crate::array::{Array, ArrayShape, ElementType, Scalar, Shape};
use crate::driver::compile;
use crate::hlo::Module;
use crate::import::parse_text;
use crate::interpreter;
use crate::runtime::HostIo;
use fastrand::Rng;

const ADD: &str = "ROOT r = add(a, b)";
/// Its result depends on the order of the windows.
const HALVE_AND_ADD: &str = "half = TYPE[] constant(0.5)  c = multiply(a, half)  ROOT r = add(c, b)";

/// The gradients of pools of one type, each given by its operand's sizes, its window and its scatter computation.
fn gradients(ty: &str, pools: &[(&str, &str, &str)]) -> Module {
    let mut text =
        String::from("ge { a = TYPE[] parameter(0)  b = TYPE[] parameter(1)  ROOT r = compare(a, b), direction=GE }\n");
    let mut entry = String::from("init = TYPE[] constant(2)\n");
    for (n, (dims, window, scatter)) in pools.iter().enumerate() {
        text += &format!("scatter{n} {{ a = TYPE[] parameter(0)  b = TYPE[] parameter(1)  {scatter} }}\n");
        let windowed = format!(
            "x = f32[{dims}] parameter(0)  z = f32[] constant(0)  ROOT r = reduce-window(x, z), window={{{window}}}, to_apply=f"
        );
        let windowed = parse_text(&format!(
            "f {{ a = f32[] parameter(0)  b = f32[] parameter(1)  {ADD} }} ENTRY main {{ {windowed} }}"
        ))
        .unwrap();
        let counts = Vec::from_iter(windowed.entry().result_shape().array().dims.iter().map(i64::to_string)).join(",");
        entry += &format!(
            "x{n} = TYPE[{dims}] parameter({})  s{n} = TYPE[{counts}] parameter({})
            g{n} = select-and-scatter(x{n}, s{n}, init), window={{{window}}}, select=ge, scatter=scatter{n}\n",
            2 * n,
            2 * n + 1
        );
    }
    let results = Vec::from_iter((0..pools.len()).map(|n| format!("g{n}"))).join(", ");
    let text = format!("{text} ENTRY main {{ {entry} ROOT r = tuple({results}) }}").replace("TYPE", ty);
    parse_text(&text).unwrap_or_else(|faults| panic!("{faults}"))
}

#[test]
fn every_kind_of_window_chooses_in_order_among_ties_and_nans() {
    let module = gradients(
        "f32",
        &[
            ("2,9,8,3", "size=1x2x2x1 stride=1x2x2x1", ADD),
            ("37", "size=3 stride=3", ADD),
            ("11,13", "size=3x2 stride=4x3 pad=1_2x-1_1", ADD),
            ("9,20,3", "size=9x20x1", ADD),
            ("2,40,41", "size=1x40x41", ADD),
            ("3,12,11", "size=1x3x3 stride=1x2x2 pad=0_0x1_1x0_1", ADD),
            ("150", "size=70 pad=80_90", ADD),
            ("40", "size=40 pad=39_0", ADD),
            ("21", "size=5 stride=2 pad=-3_4 lhs_dilate=3", ADD),
            ("30,7", "size=4x2 pad=2_1x0_0 rhs_dilate=3x2", ADD),
            ("100", "size=9 pad=10_3", HALVE_AND_ADD),
            ("6,8", "size=2x2 stride=2x2", HALVE_AND_ADD),
        ],
    );
    let mut rng = Rng::with_seed(2);
    let argument = |(number, shape): (usize, &Shape)| {
        let value =
            |_| Scalar::Float(if number % 2 == 0 && rng.u8(..12) == 0 { f64::NAN } else { rng.i8(-4..5).into() });
        Array::from_values(shape.array().clone(), (0..shape.array().element_count()).map(value))
    };
    let arguments = Vec::from_iter(module.entry().parameter_shapes().enumerate().map(argument));
    let expected = interpreter::run(&module, &arguments, &mut HostIo::default()).unwrap();
    back_ends().iter().for_each(|back_end| check(&module, &arguments, &expected, back_end).unwrap());
}

#[test]
fn a_narrow_sum_of_many_windows_does_not_stall() {
    // All 510 windows cover the first element, and choose it. Sums in bf16 would stop at 256.
    let module = gradients("bf16", &[("2", "size=511 pad=509_509", ADD)]);
    let array = |values: &[f64]| {
        let shape = ArrayShape::new(ElementType::Bf16, [values.len() as i64]);
        Array::from_values(shape, values.iter().copied().map(Scalar::Float))
    };
    let (arguments, expected) = ([array(&[1.0, 0.0]), array(&[1.0; 510])], [array(&[512.0, 2.0])]);
    assert!(interpreter::run(&module, &arguments, &mut HostIo::default()).unwrap() == expected);
    back_ends().iter().for_each(|back_end| check(&module, &arguments, &expected, back_end).unwrap());
}

#[test]
fn work_follows_the_windows_times_their_size() {
    for (dims, window, scatter, terms) in [
        ("512,512,16", "size=512x512x1 stride=512x512x1", ADD, 512 * 512 * 16),
        ("512,512,16", "size=512x512x1", ADD, 512 * 512 * 16),
        ("200,200", "size=31x31 pad=15_15x15_15", ADD, 200 * 200 * 31 * 31),
        ("256,256", "size=64x64 stride=16x16", ADD, 13 * 13 * 64 * 64),
        ("20000", "size=100 rhs_dilate=100", ADD, 10100 * 100),
        ("20000", "size=1000", HALVE_AND_ADD, 19001 * 1000),
    ] {
        let module = gradients("f32", &[(dims, window, scatter)]);
        let manifest = compile(module, &on_cpu(BASELINE).1, "model", &|_| {}).unwrap().manifest;
        let flops: u64 = manifest.entries[0].work.iter().map(|kernel| kernel.site.flops * kernel.runs).sum();
        assert!((terms..=10 * terms).contains(&flops), "{window}: {flops}");
        assert!(manifest.scratch_bytes < 2 << 20, "{window}: {}", manifest.scratch_bytes);
    }
}
