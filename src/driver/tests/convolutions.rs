//! The CPU's own skeletons for convolutions, Winograd's above all, against the interpreter's sums in f64.

use super::differential::{BASELINE, compare, compare_on, on_cpu};
use crate::array::{Array, ArrayShape, ElementType, Scalar};
use crate::driver::compile;
use crate::hlo::Module;
use crate::import::parse_text;
use crate::interpreter;
use crate::options::{CompileOptions, MatmulPrecision};
use crate::runtime::{Executable, HostIo};
use fastrand::Rng;

/// The filter is shared among tasks, and the channels fill no vector.
const MANY_PATCHES: &str = "x = TY[2,21,22,19] parameter(0)  w = TY[3,3,19,25] parameter(1)
    ROOT y = convolution(x, w), window={size=3x3 pad=1_1x2_0 rhs_reversal=1x0}, dim_labels=b01f_01io->b01f";
/// The input is shared, and the channels come in several blocks. The layouts are PyTorch's.
const FEW_PATCHES: &str = "x = TY[1,136,7,8] parameter(0)  w = TY[72,136,3,3] parameter(1)
    ROOT y = convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=bf01_oi01->bf01";

fn module(entry: &str, ty: ElementType) -> Module {
    parse_text(&format!("ENTRY main {{ {} }}", entry.replace("TY", ty.name()))).unwrap()
}

/// The interpreter's results, and those of each processor. `spoil` may change the input and the filter.
fn results(entry: &str, spoil: impl Fn(&mut [Vec<f64>])) -> (Vec<f64>, Vec<Vec<f64>>) {
    let (single, mut rng) = (module(entry, ElementType::F32), Rng::with_seed(3));
    let shapes: Vec<&ArrayShape> = single.entry().parameter_shapes().map(|shape| shape.array()).collect();
    let random = |shape: &&ArrayShape| (0..shape.element_count()).map(|_| f64::from(rng.f32() - 0.5)).collect();
    let mut values: Vec<Vec<f64>> = shapes.iter().map(random).collect();
    spoil(&mut values);
    let arguments = |ty| {
        let array = |(shape, values): (&&ArrayShape, &Vec<f64>)| {
            Array::from_values(shape.with_type(ty), values.iter().copied().map(Scalar::Float))
        };
        Vec::from_iter(shapes.iter().zip(&values).map(array))
    };
    let numbers = |results: Vec<Array>| Vec::from_iter(results[0].values().map(Scalar::to_f64));
    let exact =
        interpreter::run(&module(entry, ElementType::F64), &arguments(ElementType::F64), &mut HostIo::default());
    let run = |name| {
        let (_, options, loads) = on_cpu(name);
        let artifact = compile(single.clone(), &options, "model", &|_| {}).unwrap();
        let runs = Vec::from_iter(loads.iter().map(|load| {
            let executable = Executable::load(&artifact, load).unwrap();
            executable.run(&arguments(ElementType::F32), &mut HostIo::default()).unwrap()
        }));
        assert!(runs[0] == runs[1], "{name}: the results depend on the number of threads");
        numbers(runs[0].clone())
    };
    (numbers(exact.unwrap()), ["native", BASELINE].map(run).into())
}

/// In the L2 norm, over the results that should be finite.
fn relative_error(actual: &[f64], expected: &[f64]) -> f64 {
    let pairs = || actual.iter().zip(expected).filter(|(_, expected)| expected.is_finite());
    let error: f64 = pairs().map(|(actual, expected)| (actual - expected).powi(2)).sum();
    (error / pairs().map(|(_, expected)| expected.powi(2)).sum::<f64>()).sqrt()
}

#[test]
fn the_error_is_small_and_what_is_not_finite_reaches_only_its_own_windows() {
    for entry in [MANY_PATCHES, FEW_PATCHES] {
        let (expected, runs) = results(entry, |values| {
            [values[0][0], values[0][3001], values[0][5000]] = [f64::INFINITY, f64::NAN, f64::NEG_INFINITY];
            // The middle tap, which never lies over padding.
            let middle = if entry == FEW_PATCHES { 4 } else { 5 * 19 * 25 };
            values[1][middle] = f64::INFINITY;
        });
        let class = |number: &f64| if number.is_finite() { "finite".into() } else { number.to_string() };
        assert!(expected.iter().filter(|number| number.is_finite()).count() > expected.len() / 2);
        for actual in runs {
            assert!(actual.iter().map(class).eq(expected.iter().map(class)), "{entry}");
            assert!(relative_error(&actual, &expected) < 1e-5, "{entry}");
        }
    }
}

#[test]
fn a_result_that_fits_is_given_even_if_the_transforms_overflow() {
    let (expected, runs) = results(MANY_PATCHES, |values| {
        values[0].iter_mut().for_each(|pixel| *pixel *= 2_f64.powi(128));
        values[1].iter_mut().for_each(|weight| *weight /= 1024.0);
    });
    for actual in runs {
        assert!(relative_error(&actual, &expected) < 1e-5);
    }
}

#[test]
fn the_highest_precision_sums_directly() {
    // Direct sums of whole numbers are exact, and Winograd's are not.
    let error = compare(&module(MANY_PATCHES, ElementType::F32), &Default::default()).unwrap_err();
    assert!(error.to_string().starts_with("native: result 0"), "{error}");
    let highest = format!("{MANY_PATCHES}, operand_precision={{highest,highest}}");
    compare(&module(&highest, ElementType::F32), &Default::default()).unwrap();

    let (name, options, loads) = on_cpu("native");
    let by_option = (name, CompileOptions { matmul_precision: Some(MatmulPrecision::Highest), ..options }, loads);
    compare_on(vec![by_option], &module(MANY_PATCHES, ElementType::F32), &Default::default()).unwrap();
}

#[test]
fn pixels_that_negative_padding_crops_reach_nothing() {
    let cropping = "x = TY[1,26,26,32] parameter(0)  w = TY[3,3,32,32] parameter(1)
        ROOT y = convolution(x, w), window={size=3x3 pad=0_-2x0_0}, dim_labels=b01f_01io->b01f";
    let (expected, runs) = results(cropping, |values| values[0][24 * 26 * 32..].fill(1e30));
    assert!(runs.iter().all(|actual| relative_error(actual, &expected) < 1e-5));
}

#[test]
fn an_infinite_weight_of_a_sliding_window_adds_nothing_over_padding() {
    let depthwise = "x = TY[1,9,21,32] parameter(0)  w = TY[3,3,1,32] parameter(1)
        ROOT y = convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f, feature_group_count=32";
    let (expected, runs) = results(depthwise, |values| values[1][0] = f64::INFINITY);
    let are_finite = |numbers: &[f64]| Vec::from_iter(numbers.iter().map(|number| number.is_finite()));
    assert!(runs.iter().all(|actual| are_finite(actual) == are_finite(&expected)));
}
