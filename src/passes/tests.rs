//! For the tests of the passes that lead to the core: checks that a module reduced to the core still gives what the interpreter gives for the original.

use super::dynamic_dims::remove_dynamic_dims;
use super::expand::expand;
use super::inline_calls::inline_calls;
use super::split_complex::split_complex;
use super::support::check_support;
use crate::array::{Array, ArrayShape, Scalar, Shape, Tolerance, TypeClass};
use crate::artifact::Architecture;
use crate::hlo::{Diagnostics, HloStage, Module, verify, verify_stage};
use crate::machine::{Machine, VectorUnit};
use crate::runtime::{HostIo, buffer};
use crate::{import, interpreter};
use fastrand::Rng;
use num_complex::Complex64;

pub const CLOSE: Tolerance = Tolerance { rtol: 2e-5, atol: 2e-5 };

/// Scalar computations that any test may call.
const LIBRARY: &str = "
    add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }
    max { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] maximum(a, b) }
    ge { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = pred[] compare(a, b), direction=GE }";

/// A module of `computations`, with `entry` as the body of its entry computation.
#[track_caller]
pub fn module(computations: &str, entry: &str) -> Module {
    let module = import::parse_text(&format!("HloModule test\n{LIBRARY}\n{computations}\nENTRY main {{\n{entry}\n}}"));
    module.unwrap_or_else(|faults| panic!("{faults}\n{entry}"))
}

pub const CPU: Machine = Machine::for_cpu(VectorUnit::AVX2);
/// The target for which the most is expanded.
pub const GPU: Machine = Machine::for_gpu(Architecture::DEFAULT, true);

pub fn reduced_to_core(module: &Module) -> Result<Module, Diagnostics> {
    check_support(module, &CPU)?;
    let mut module = module.clone();
    let expand_and_inline = |module: &mut Module| expand(module, &GPU).map(|()| inline_calls(module));
    for pass in [remove_dynamic_dims, expand_and_inline, split_complex] {
        pass(&mut module)?;
        verify(&module).expect("a valid module after the pass");
    }
    verify_stage(&module, HloStage::Core).unwrap_or_else(|faults| panic!("{faults}"));
    Ok(module)
}

/// Numbers of either sign. Every dynamic dimension gets the same share of its bound, so that those of one bound agree.
fn argument(shape: &ArrayShape, share: f64, rng: &mut Rng) -> Array {
    let mut actual = ArrayShape::new(shape.ty, &shape.dims[..]);
    shape.dynamic_dims.iter().for_each(|&dim| actual.dims[dim] = (shape.dims[dim] as f64 * share).round() as i64);
    let values = (0..actual.element_count()).map(|_| match shape.ty.class() {
        TypeClass::Pred => Scalar::Int(rng.bool().into()),
        TypeClass::Signed => Scalar::Int(rng.i128(-2..8)),
        TypeClass::Unsigned => Scalar::Int(rng.u64(..).into()),
        TypeClass::Float | TypeClass::Complex => {
            Scalar::Complex(Complex64::new(rng.f64(), rng.f64()) * 4.0 - Complex64::new(2.0, 2.0))
        }
    });
    Array::from_values(actual.clone(), values)
}

/// Compares on random arguments, with dynamic dimensions at each of `shares` of their bounds.
#[track_caller]
pub fn check_sized(module: &Module, shares: &[f64], tolerance: Tolerance) {
    let mut rng = Rng::with_seed(7);
    for &share in shares {
        let parameters = module.entry().parameter_shapes().flat_map(Shape::arrays);
        check_on(module, &Vec::from_iter(parameters.map(|shape| argument(shape, share, &mut rng))), tolerance);
    }
}

#[track_caller]
pub fn check(computations: &str, entry: &str) {
    check_sized(&module(computations, entry), &[1.0, 0.6, 0.3], CLOSE);
}

#[track_caller]
pub fn check_on(module: &Module, arguments: &[Array], tolerance: Tolerance) {
    let expected = interpreter::run(module, arguments, &mut seeded_host()).unwrap();
    let actual = run_reduced(module, arguments, &mut seeded_host());
    assert_eq!(actual.len(), expected.len());
    for (position, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        assert_eq!(actual.shape(), expected.shape(), "result {position}");
        if let Some(mismatch) = tolerance.mismatch(actual, expected) {
            let root = &module.entry()[module.entry().outputs()[position.min(module.entry().outputs().len() - 1)]];
            panic!("result {position}, of {}: {mismatch}", root.op.name());
        }
    }
}

fn seeded_host() -> HostIo {
    let mut host = HostIo::default();
    host.seed = 0x1234_5678_9abc_def0;
    host
}

/// Passes the arrays as bytes, as the runtime does, with garbage in the padding.
pub fn run_reduced(module: &Module, arguments: &[Array], host: &mut HostIo) -> Vec<Array> {
    let reduced = reduced_to_core(module).unwrap_or_else(|faults| panic!("{faults}"));
    let [before, after] = [module, &reduced].map(|module| module.entry().parameter_shapes().flat_map(Shape::arrays));
    let arguments = before.zip(after).zip(arguments).map(|((before, after), argument)| {
        let mut bytes = buffer::encode(before, argument).into_owned();
        let marked = Array::from_bytes(argument.shape().clone(), vec![1; argument.bytes().len()]);
        let marks = buffer::encode(before, &marked);
        bytes
            .iter_mut()
            .zip(&marks[..before.byte_size()])
            .filter(|(_, mark)| **mark == 0)
            .for_each(|(byte, _)| *byte = 0xff);
        Array::from_bytes(after.clone(), bytes)
    });
    let results = interpreter::run(&reduced, &Vec::from_iter(arguments), host).unwrap();
    let shapes = module.entry().result_shape().arrays();
    shapes
        .into_iter()
        .zip(results)
        .map(|(shape, result)| buffer::decode(shape, result.bytes().to_vec()).unwrap())
        .collect()
}
