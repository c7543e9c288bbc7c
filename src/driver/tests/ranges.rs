//! Programs with symbolic dimensions must give JAX's results, for one size and for ranges.
//! `testdata/symbolic/export_symbolic.py` has the programs.

use super::differential::{BackEnd, as_hopper, back_ends, in_emulator, on_cpu};
use super::in_repository;
use crate::array::{Array, ArrayShape, ElementType, StoredArray, Tolerance, read_arrays};
use crate::driver::{EntryModules, compile_entries};
use crate::hlo::{Module, Op};
use crate::import::{self, ImportOptions, Source};
use crate::interpreter;
use crate::machine::Machine;
use crate::options::{CompileOptions, MatmulPrecision, Target};
use crate::runtime::{Executable, HostIo};

/// The arguments and JAX's results, for one choice of sizes.
struct Case {
    arguments: Vec<Array>,
    results: Vec<Array>,
}

fn source(name: &str) -> Source {
    Source::read(&in_repository(&format!("testdata/symbolic/{name}.mlirbc"))).unwrap()
}

fn with_dims(dims: &str) -> ImportOptions {
    ImportOptions { dims: dims.split(' ').map(|dim| dim.parse().unwrap()).collect(), ..ImportOptions::default() }
}

fn typed(array: &StoredArray) -> Array {
    let StoredArray::Typed(array) = array else { panic!("{array} is not a type of NumPy's") };
    array.clone()
}

fn cases(name: &str) -> Vec<Case> {
    let stored = read_arrays(&in_repository(&format!("testdata/symbolic/{name}.npz"))).unwrap().named;
    let listed = |prefix: String| {
        let find = |number| stored.iter().find(|(key, _)| *key == format!("{prefix}.{number}"));
        Vec::from_iter((0..).map_while(find).map(|(_, array)| typed(array)))
    };
    let case = |number| Case { arguments: listed(format!("{number}.in")), results: listed(format!("{number}.out")) };
    let cases = Vec::from_iter((0..).map(case).take_while(|case| !case.results.is_empty()));
    assert!(cases.len() >= 3);
    cases
}

fn check(context: &str, results: &[Array], case: &Case) {
    assert_eq!(results.len(), case.results.len());
    for (number, (actual, expected)) in results.iter().zip(&case.results).enumerate() {
        if let Some(mismatch) = (Tolerance { rtol: 2e-4, atol: 2e-4 }).mismatch(actual, expected) {
            panic!("{context}, given {}: result {number}: {mismatch}", case.arguments[0].shape());
        }
    }
}

fn check_ranges(name: &str, dims: &str, back_ends: Vec<BackEnd>) {
    let (source, options, cases) = (source(name), with_dims(dims), cases(name));
    let module = import::parse(&source, &options).unwrap();
    let entry = || EntryModules {
        name: name.into(),
        module: module.clone(),
        variants: import::variants(&source, &options).unwrap(),
    };
    for (back_end, options, loads) in back_ends {
        let matmul_precision = (options.target == Some(Target::Cuda)).then_some(MatmulPrecision::Highest);
        let options = CompileOptions { matmul_precision, ..options };
        let artifact = compile_entries(vec![entry()], &options, "model", &|_| {}).unwrap();
        let executables = Vec::from_iter(loads.iter().map(|load| Executable::load(&artifact, load).unwrap()));
        for case in &cases {
            let run = |executable: &Executable| executable.run(&case.arguments, &mut HostIo::default()).unwrap();
            let runs = Vec::from_iter(executables.iter().map(run));
            check(back_end, &runs[0], case);
            assert!(runs.iter().all(|run| *run == runs[0]), "the results depend on the number of threads");
        }
    }
}

fn check_program(name: &str) {
    for (case, dims) in cases(name).iter().zip(["b=1 n=4", "b=3 n=9", "b=5 n=18"]) {
        let module = import::parse(&source(name), &with_dims(dims)).unwrap();
        assert!(module.ranges.is_none());
        check("interpreter", &interpreter::run(&module, &case.arguments, &mut HostIo::default()).unwrap(), case);
    }
    check_ranges(name, "b=1..6 n=4..21", vec![on_cpu("native"), in_emulator(), as_hopper()]);
}

macro_rules! programs {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            check_program(stringify!($name));
        }
    )*};
}
programs!(attention combiners convolutions donation eigenvalues general_matrices indexing linear_algebra loops movement
    orders randomness reductions remainders reshapes scatters traps);

#[test]
fn tiles_and_blocks_stop_at_the_real_sizes() {
    for name in ["large_encoder", "large_products"] {
        check_ranges(name, "b=2..5 n=20..400", back_ends());
    }
}

#[test]
fn convolutions_mix_no_padding_into_real_pixels() {
    check_ranges("large_images", "b=2..5 n=20..400", vec![on_cpu("native")]);
}

#[test]
fn gradients_stop_at_the_real_sizes() {
    check_ranges("large_gradients", "b=2..5 n=20..400", vec![on_cpu("native"), in_emulator()]);
}

#[test]
fn sorts_and_factorisations_branch_to_smaller_bounds() {
    check_ranges("large_orders", "b=2..5 n=20..400", vec![on_cpu("native"), in_emulator()]);
    let module = import::parse(&source("large_orders"), &with_dims("b=2..5 n=20..400")).unwrap();
    let insts = || module.computations.iter().flat_map(|computation| &computation.insts);
    assert!(insts().filter(|inst| matches!(inst.op, Op::Conditional(_))).count() >= 3);
    assert!(insts().any(|inst| matches!(inst.op, Op::TopK { k: 3, .. })));
}

#[test]
fn a_guarded_softmax_over_a_cache_of_variable_length_is_fused() {
    check_ranges("large_guards", "b=2..5 n=20..400", back_ends());
    let mut module = import::parse(&source("large_guards"), &with_dims("b=2..5 n=200..400")).unwrap();
    let machine: Machine = crate::emit::cpu::CpuTarget::of(&on_cpu("native").1).unwrap().machine;
    crate::passes::optimize(&mut module, &machine, &Default::default(), None, &|_| {}).unwrap();
    let fusions = crate::driver::fusions(&module);
    assert!(fusions.iter().any(|fusion| matches!(fusion.kind, crate::hlo::FusionKind::Attention(_))));
}

/// Without limits the results would still be right, so only this notices their loss.
#[test]
fn each_large_kernel_skips_the_padding_of_both_dimensions() {
    check_limits("large_encoder", 7);
    check_limits("large_gradients", 5);
}

fn check_limits(name: &str, least_kernels: usize) {
    let mut module = import::parse(&source(name), &with_dims("b=2..5 n=200..400")).unwrap();
    let machine: Machine = crate::emit::cpu::CpuTarget::of(&on_cpu("native").1).unwrap().machine;
    crate::passes::optimize(&mut module, &machine, &Default::default(), None, &|_| {}).unwrap();
    let mut checked = 0;
    for inst in module.computations.iter().flat_map(|computation| &computation.insts) {
        let is_large = inst
            .shape
            .arrays()
            .iter()
            .any(|array: &&ArrayShape| array.ty == ElementType::F32 && array.element_count() > 20_000);
        if let Op::Fusion(spec) = &inst.op
            && is_large
            && spec.kind != crate::hlo::FusionKind::BlockLoop
        {
            let names: Vec<&str> = spec.limits.outputs.iter().flat_map(|limit| limit.size.dimensions()).collect();
            assert!(names.contains(&"b") && names.contains(&"n"), "{} needs {}", inst.origin.name, spec.limits);
            checked += 1;
        }
    }
    assert!(checked >= least_kernels);
}

#[test]
fn ranges_may_be_wide() {
    check_ranges("remainders", "b=1..6 n=4..300000", vec![on_cpu("native")]);
}

#[test]
fn variants_cover_each_valid_size_once() {
    let variants = import::variants(&source("reductions"), &with_dims("b=1..64 n=1..512")).unwrap();
    assert!((4..=12).contains(&variants.len()));
    for (b, n) in (1..=64).flat_map(|b| (4..=512).map(move |n| (b, n))) {
        let holds = |variant: &&Module| {
            let dimensions = &variant.ranges.as_ref().unwrap().dimensions;
            dimensions.iter().zip([b, n]).all(|(dimension, size)| (dimension.least..=dimension.most).contains(&size))
        };
        assert_eq!(variants.iter().filter(holds).count(), 1, "b={b}, n={n}");
    }
}

#[test]
fn the_sizes_of_results_are_as_short_as_jax_writes_them() {
    let module = import::parse(&source("convolutions"), &with_dims("b=1..8 n=4..500")).unwrap();
    let height = &module.ranges.unwrap().results[0][1];
    assert!(height.length() < 30, "{height}");
    for n in 4..=500 {
        assert_eq!(height.evaluate(&|_| n), ((n + 1) / 2 / 2 + 1) / 2);
    }
}

#[test]
fn sizes_that_cannot_be_compiled_are_refused_with_the_cause() {
    let refusal = |name, dims| import::parse(&source(name), &with_dims(dims)).unwrap_err().0.remove(0);
    let missing = refusal("reductions", "b=2");
    assert_eq!(missing.message, "the module has symbolic dimensions with no size: n");
    assert!(missing.help.unwrap().contains("`--dim n=N`"));
    for (name, dims, cause) in [
        ("reductions", "b=2 n=3", "not take b=2, n=3: Input shapes do not match the symbolic shape constraint n >= 4"),
        ("reductions", "b=2 n=1..3", "constraint n >= 4"),
        ("reductions", "b=0 n=4", "Expected value >= 1 for dimension variable 'b'"),
        ("eigenvalues", "b=1..65", "for each size of b, of which there may be 64, but are 65"),
        ("reshapes", "b=1..100000 n=4..100000", "without overflow"),
    ] {
        let message = refusal(name, dims).message;
        assert!(message.contains(cause), "{message}");
    }
}
