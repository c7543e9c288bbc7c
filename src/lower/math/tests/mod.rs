//! The element maths, run through the whole compiler on each kind of machine.

mod accuracy;
mod conversions;
mod operations;

use crate::array::{Array, ArrayShape, ElementType, Scalar};
use crate::hlo::{Builder, InstId, Module};
use crate::options::{CompileOptions, EmitKind, Target};
use crate::runtime::tests::GuardPages;
use crate::runtime::{Executable, HostIo, LoadOptions};
use crate::{driver, interpreter};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Machine {
    Native,
    /// Without FMA, f16 conversion or rounding instructions.
    Baseline,
    EmulatedGpu,
}

/// A test of that name for each machine, in a module named as the check is.
macro_rules! on_each_machine {
    ($check:ident) => {
        mod $check {
            use crate::lower::math::tests::Machine;

            #[test]
            fn native() {
                super::$check(Machine::Native);
            }

            #[test]
            #[cfg_attr(not(target_arch = "x86_64"), ignore = "runs x86-64 code")]
            fn baseline() {
                super::$check(Machine::Baseline);
            }

            #[test]
            fn emulated_gpu() {
                super::$check(Machine::EmulatedGpu);
            }
        }
    };
}
use on_each_machine;

impl Machine {
    fn load(self, module: &Module) -> Executable {
        let emulate = self == Self::EmulatedGpu;
        let options = CompileOptions {
            target: Some(if emulate { Target::Cuda } else { Target::Cpu }),
            cpu: (self == Self::Baseline).then(|| "x86-64".into()),
            emit: emulate.then_some(EmitKind::Emulator).into_iter().collect(),
            ..CompileOptions::default()
        };
        let artifact = driver::compile(module.clone(), &options, "math", &|_| {}).unwrap();
        Executable::load(&artifact, &LoadOptions { emulate, ..GuardPages::AtStart.load_options() }).unwrap()
    }

    fn run(self, module: &Module, arguments: &[Array]) -> Vec<Array> {
        self.load(module).run(arguments, &mut HostIo::default()).unwrap()
    }
}

fn interpret(module: &Module, arguments: &[Array]) -> Vec<Array> {
    interpreter::run(module, arguments, &mut HostIo::default()).unwrap()
}

/// A module that takes arrays shaped as `arguments` and gives what `results` builds from them.
fn module_of(arguments: &[Array], results: impl FnOnce(&mut Builder, &[InstId]) -> Vec<InstId>) -> Module {
    let mut module = Module::new("math");
    let mut b = Builder::new(&mut module);
    let parameters: Vec<InstId> = arguments.iter().map(|argument| b.parameter(argument.shape().clone())).collect();
    let results = results(&mut b, &parameters);
    let root = b.tuple(&results);
    let entry = b.finish("main", root);
    module.entry = module.add(entry);
    module
}

fn array_of(ty: ElementType, bits: impl IntoIterator<Item = u64>) -> Array {
    let bytes: Vec<u8> = bits.into_iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(ty.bytes())).collect();
    Array::from_bytes(ArrayShape::new(ty, [(bytes.len() / ty.bytes()) as i64]), bytes)
}

fn real_types() -> impl Iterator<Item = ElementType> {
    ElementType::ALL.iter().copied().filter(|ty| !ty.is_complex())
}

fn float_bits(ty: ElementType, number: f64) -> u64 {
    Scalar::Float(number).to_bits(ty) as u64
}

/// The bits of the values at which operations on `ty` tend to go wrong.
fn edge_values(ty: ElementType) -> Vec<u64> {
    let mut values: Vec<u64> = match ty.float_format() {
        _ if ty.bits() <= 4 => (0..1 << ty.bits()).collect(),
        Some(format) => {
            let numbers = [0.0, 0.3, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 100.0, 8388609.0, 1e20, f64::INFINITY, f64::NAN];
            let extremes = [1, 1 << format.mantissa_bits, format.max_finite(), float_bits(ty, 0.5) - 1];
            let magnitudes = numbers.map(|number| float_bits(ty, number)).into_iter().chain(extremes);
            magnitudes.flat_map(|bits| [bits, bits | format.sign_bit()]).collect()
        }
        None => {
            let (width, top) = (i128::from(ty.bits()), 1 << (ty.bits() - 1));
            let numbers = [0, 1, 2, 3, 7, 64, 65, width - 1, width, top / 3, top - 1, top];
            numbers.into_iter().flat_map(|n| [n, -n]).map(|n| Scalar::Int(n).to_bits(ty) as u64).collect()
        }
    };
    values.sort_unstable();
    values.dedup();
    values
}

/// How many values of `ty` apart two elements are. All NaNs are alike, and infinitely far from anything else.
fn distance(ty: ElementType, first: u128, second: u128) -> u128 {
    let is_nan = |bits| Scalar::from_bits(ty, bits).to_f64().is_nan();
    match (first == second, ty.is_float()) {
        (true, _) => 0,
        (false, true) if is_nan(first) && is_nan(second) => 0,
        (false, true) if is_nan(first) || is_nan(second) => u128::MAX,
        _ => first.abs_diff(second),
    }
}

/// Whether the type that `ty` is computed in has only a denormal for this number.
fn is_denormal(ty: ElementType, number: f64) -> bool {
    let least = if ty == ElementType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    number != 0.0 && number.abs() < least
}

#[track_caller]
fn assert_no_faults(faults: &[String]) {
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}
