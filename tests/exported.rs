//! The files of `jax.export`: their arguments, names and platforms. `testdata/exported/export.py` writes them.

#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, testdata};

/// Runs a module on the arguments of its function.
fn run(module: &str, flags: &[&str]) -> Outcome {
    let inputs = testdata(&format!("exported/{}.in.npz", module.split('.').next().unwrap()));
    let module = testdata(&format!("exported/{module}"));
    Sandbox::with(&[]).xla_aot(&[&["run", &module, "--input", &inputs], flags].concat())
}

fn gives_jaxs_results(module: &str, flags: &[&str]) {
    let results = testdata(&format!("exported/{}.out.npz", module.split('.').next().unwrap()));
    run(module, &[&["--expect", &results, "--rtol=1e-4"], flags].concat()).succeeds();
}

fn parameter_names(module: &str) -> Vec<String> {
    let shown = Sandbox::with(&[]).xla_aot(&["inspect", &testdata(&format!("exported/{module}"))]).succeeds();
    let parameters = shown.lines().skip_while(|line| *line != "Parameters").skip(2).take_while(|line| !line.is_empty());
    parameters.map(|line| line.split_whitespace().last().unwrap().into()).collect()
}

#[test]
fn an_export_takes_every_argument_of_its_function() {
    gives_jaxs_results("layer.jaxexp", &[]);
    gives_jaxs_results("layer.jaxexp", &["--interpret"]);
    // It is for the CPU alone.
    gives_jaxs_results("layer.jaxexp", &["--target=cuda", "--emulate", "--matmul-precision=highest"]);

    let names = ["params['spare']", "params['w']", "arg1.count", "arg1.key", "x", "scale"];
    assert_eq!(parameter_names("layer.jaxexp"), names);
}

#[test]
fn the_tokens_of_ordered_effects_are_not_arguments() {
    gives_jaxs_results("ordered.jaxexp", &[]);
    gives_jaxs_results("ordered.jaxexp", &["--interpret"]);
    assert_eq!(parameter_names("ordered.jaxexp"), ["arg0", "x"]);
}

#[test]
fn the_targets_platform_is_taken_in_every_form() {
    for module in ["solve.jaxexp", "solve.mlirbc", "solve.mlir"] {
        gives_jaxs_results(module, &[]);
        gives_jaxs_results(module, &["--interpret"]);
        let printed = run(module, &["--target=cuda", "--emulate"]).succeeds();
        assert!(printed.trim_end().ends_with("f32[] 2"), "{printed}");
    }
    gives_jaxs_results("marked.jaxexp", &[]);
}

#[test]
fn an_export_that_another_calls_numbers_its_platforms_in_its_own_way() {
    gives_jaxs_results("nested.jaxexp", &[]);
    gives_jaxs_results("nested_in_one.jaxexp", &[]);
    assert!(run("nested.jaxexp", &["--target=cuda", "--emulate"]).succeeds().contains("s32[] 21"));
}

#[test]
fn the_library_takes_the_platform_that_it_compiles_for() {
    let module = xla_aot::Module::read(testdata("exported/marked.jaxexp")).unwrap();
    module.compile(&xla_aot::CompileOptions::cpu()).unwrap();
    let refusal = module.compile(&xla_aot::CompileOptions::cuda()).unwrap_err().to_string();
    assert!(refusal.contains("but not for `cuda`"), "{refusal}");
}

#[test]
fn a_platform_is_never_guessed_where_it_matters() {
    run("marked.jaxexp", &["--target=cuda", "--emulate"]).fails(2, "exported for `tpu` and `cpu`, but not for `cuda`");
    for module in ["marked.mlirbc", "marked.mlir"] {
        run(module, &[]).fails(2, "--platform-index");
        gives_jaxs_results(module, &["--platform-index=1"]);
        assert!(run(module, &["--platform-index=0"]).succeeds().contains("s32[] 50"));
        run(module, &["--platform-index=2"]).fails(2, "must be below 2");
    }
    run("solve.jaxexp", &["--platform-index=2"]).fails(2, "hipsolver_getrf_ffi");
}
