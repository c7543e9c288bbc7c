//! Each back end must give exactly what the interpreter gives, on whole numbers small enough that no sum rounds.

use super::generator::whole_numbers;
use super::{in_repository, modules_in, read_module};
use crate::array::{Array, ArrayShape, ElementType, Tolerance};
use crate::driver::{compile, global_signature};
use crate::hlo::{Builder, Module};
use crate::interpreter;
use crate::options::{CompileOptions, EmitKind, Flags, Target};
use crate::runtime::tests::GuardPages;
use crate::runtime::{Executable, HostIo, LoadOptions};
use anyhow::{Context, Result, anyhow, bail};
use fastrand::Rng;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// A name, how to compile, and each way to run.
pub type BackEnd = (&'static str, CompileOptions, Vec<LoadOptions>);

pub const BASELINE: &str = if cfg!(target_arch = "x86_64") { "x86-64" } else { "generic" };

/// A processor for each instruction set that this one has.
pub fn processors() -> Vec<&'static str> {
    let mut names = vec![BASELINE];
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        let levels = [
            ("x86-64-v2", has!("sse4.2")),
            ("sandybridge", has!("avx")),
            ("x86-64-v3", has!("avx2")),
            ("alderlake", has!("avxvnni")),
            ("x86-64-v4", has!("avx512vl")),
        ];
        names.extend(levels.into_iter().filter_map(|(name, is_here)| is_here.then_some(name)));
    }
    names
}

/// On one thread and on several, with guard pages against either end of every buffer.
pub fn on_cpu(name: &'static str) -> BackEnd {
    let options = CompileOptions { target: Some(Target::Cpu), cpu: Some(name.into()), ..Default::default() };
    let load = |threads, guard: GuardPages| LoadOptions { threads: NonZeroUsize::new(threads), ..guard.load_options() };
    (name, options, vec![load(1, GuardPages::AtEnd), load(13, GuardPages::AtStart)])
}

/// It checks the bounds of each access itself.
pub fn in_emulator() -> BackEnd {
    let options = CompileOptions { target: Some(Target::Cuda), emit: vec![EmitKind::Emulator], ..Default::default() };
    ("emulator", options, vec![LoadOptions { emulate: true, ..Default::default() }])
}

/// The same for `sm_90a`, with its own kernels wherever they apply.
pub fn as_hopper() -> BackEnd {
    ("emulator as Hopper", super::hopper::options(), in_emulator().2)
}

pub fn back_ends() -> Vec<BackEnd> {
    vec![on_cpu("native"), on_cpu(BASELINE), in_emulator()]
}

pub fn compare(module: &Module, flags: &Flags) -> Result<()> {
    compare_on(back_ends(), module, flags)
}

pub fn compare_on(back_ends: Vec<BackEnd>, module: &Module, flags: &Flags) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    let parameters = global_signature(module)?.0.parameters;
    let arguments: Vec<Array> = parameters.iter().map(|parameter| whole_numbers(&parameter.shape, &mut rng)).collect();
    let expected = interpreter::run(module, &arguments, &mut HostIo::default()).context("interpreter")?;
    back_ends.into_iter().try_for_each(|(name, options, loads)| {
        check(module, &arguments, &expected, &(name, CompileOptions { flags: flags.clone(), ..options }, loads))
    })
}

pub fn check(module: &Module, arguments: &[Array], expected: &[Array], (name, options, loads): &BackEnd) -> Result<()> {
    let run = || -> Result<Vec<Vec<Array>>> {
        let artifact = compile(module.clone(), options, "model", &|_| {})?;
        loads.iter().map(|load| Executable::load(&artifact, load)?.run(arguments, &mut HostIo::default())).collect()
    };
    let runs = catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Err(anyhow!("panicked"))).context(*name)?;
    assert_eq!(runs[0].len(), expected.len());
    for (position, (actual, expected)) in runs[0].iter().zip(expected).enumerate() {
        if let Some(mismatch) = (Tolerance { rtol: 0.0, atol: 0.0 }).mismatch(actual, expected) {
            bail!("{name}: result {position}: {mismatch}");
        }
    }
    if runs.iter().any(|run| *run != runs[0]) {
        bail!("{name}: the results depend on the number of threads");
    }
    Ok(())
}

#[test]
fn written_modules_match_the_interpreter() {
    let modules = modules_in("testdata/hlo/exact").into_iter();
    let all = || processors().into_iter().chain(["native"]).map(on_cpu).chain([in_emulator()]).collect();
    let failures: Vec<String> = modules
        .filter_map(|(name, module)| {
            Some(format!("{name}: {:#}", compare_on(all(), &module, &Flags::default()).err()?))
        })
        .collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_flags_of_passes_leave_the_results_alone() {
    let opposite = Flags {
        xla_gpu_dot_merger_threshold_mb: 0,
        xla_gpu_enable_dynamic_slice_fusion: false,
        xla_gpu_enable_while_loop_double_buffering: true,
        ..Flags::default()
    };
    for name in ["shared_operand", "stacked_products"] {
        compare(&read_module(&in_repository(&format!("testdata/hlo/exact/{name}.hlo"))), &opposite).unwrap();
    }
}

#[test]
fn a_concatenation_may_have_more_parts_than_a_cuda_kernel_has_arguments() {
    let mut module = Module::new("wide");
    let mut b = Builder::new(&mut module);
    let parts = Vec::from_iter((0..4200).map(|_| b.parameter(ArrayShape::new(ElementType::S32, [1]))));
    let root = b.concatenate(&parts, 0);
    let entry = b.finish("main", root);
    module.entry = module.add(entry);
    compare(&module, &Flags::default()).unwrap();
}
