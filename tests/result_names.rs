//! The names of results, from JAX's `jax.result_info` to the header, the manifest, files and `--expect`.
#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox};
use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};
use std::fs;

/// Gives a token, `x + x` and `-x`, the last two under these names.
fn module(first: &str, second: &str) -> String {
    format!(
        r#"func.func @main(%x: tensor<f32>) -> (!stablehlo.token, tensor<f32> {{jax.result_info = "{first}"}},
              tensor<f32> {{jax.result_info = "{second}"}}) {{
          %token = stablehlo.after_all : !stablehlo.token
          %sum = stablehlo.add %x, %x : tensor<f32>
          %negated = stablehlo.negate %x : tensor<f32>
          return %token, %sum, %negated : !stablehlo.token, tensor<f32>, tensor<f32>
        }}"#
    )
}

fn sandbox() -> Sandbox {
    Sandbox::with(&[
        ("m.mlir", &module("result['aux'][0]", "result['é']")),
        ("swapped.mlir", &module("result['é']", "result['aux'][0]")),
        ("tuple.mlir", &module("result[0]", "result[1]")),
        ("nameless.mlir", &module("", "")),
        ("odd.mlir", &module(r"result['*/ \22\0A']", "result['/*']")),
    ])
}

fn run(sandbox: &Sandbox, module: &str, further: &[&str]) -> Outcome {
    sandbox.xla_aot(&[&["run", module, "--input=f32[] 3"], further].concat())
}

fn save(sandbox: &Sandbox, file: &str, scalars: &[(&str, f32)]) {
    let bytes: Vec<_> = scalars.iter().map(|&(key, value)| (key, value.to_le_bytes())).collect();
    let views = bytes.iter().map(|(key, bytes)| (*key, TensorView::new(Dtype::F32, Vec::new(), bytes).unwrap()));
    fs::write(sandbox.path(file), safetensors::serialize(views, None).unwrap()).unwrap();
}

#[test]
fn names_reach_the_manifest_and_inspect_also_through_opt() {
    let sandbox = sandbox();
    fs::write(sandbox.path("text.hlo"), sandbox.xla_aot(&["opt", "m.mlir"]).succeeds()).unwrap();
    for module in ["m.mlir", "text.hlo"] {
        sandbox.xla_aot(&["compile", module, "--output=out"]).succeeds();
        let manifest: Value = serde_json::from_slice(&fs::read(sandbox.path("out/manifest.json")).unwrap()).unwrap();
        let names = [0, 1].map(|index| manifest["results"][index]["name"].clone());
        assert_eq!(names, [json!("result['aux'][0]"), json!("result['é']")]);
    }
    assert!(sandbox.xla_aot(&["inspect", "out"]).succeeds().contains("4 B  result['aux'][0]"));
    let names = xla_aot::Artifact::read(sandbox.path("out")).unwrap().result_names();
    assert_eq!(names, [Some("result['aux'][0]".into()), Some("result['é']".into())]);
}

#[test]
fn a_result_may_have_its_own_tolerance() {
    let sandbox = sandbox();
    let with = |atol: &str| run(&sandbox, "m.mlir", &["--expect=f32[] 6.5", "--expect=f32[] -3", atol]);
    with("--atol-of=aux.0=0.6").succeeds();
    with("--atol-of=aux.0=0.4").fails(1, "is 6, expected 6.5 (atol 4e-1)");
    with("--atol-of=é=0.6").fails(1, "is 6, expected 6.5");
    with("--atol-of=loss=0.6").fails(2, "\"loss\", which names no result");
    fs::write(sandbox.path("integers.mlir"), module("result['aux'][0]", "").replace("f32", "i32")).unwrap();
    let with = |atol: &str| {
        sandbox.xla_aot(&["run", "integers.mlir", "--input=s32[] 3", "--expect=s32[] 8", "--expect=s32[] -3", atol])
    };
    with("--atol-of=aux.0=2").succeeds();
    with("--atol-of=aux.0=1.9").fails(1, "is 6, expected 8");
    with("--atol=5").fails(1, "is 6, expected 8");
}

#[test]
fn the_header_finds_results_by_name() {
    let sandbox = sandbox();
    for module in ["m.mlir", "swapped.mlir", "odd.mlir"] {
        sandbox.xla_aot(&["compile", module]).succeeds();
    }
    let source = r#"#include "m.aot/m.h"
        #include "swapped.aot/swapped.h"
        #include "odd.aot/odd.h"
        _Static_assert(m_RESULT_INDEX_OF_aux_0 == 0 && swapped_RESULT_INDEX_OF_aux_0 == 1, "indices");
        _Static_assert(m_RESULT_BYTES_OF_aux_0 == 4 && odd_RESULT_INDEX_OF_result_1 == 1, "sizes and odd names");"#;
    fs::write(sandbox.path("check.c"), source).unwrap();
    Outcome::of(sandbox.command("cc").args(["-Wall", "-Werror", "-fsyntax-only", "check.c"])).succeeds();
}

#[test]
fn printed_results_show_names_that_say_more_than_positions() {
    let sandbox = sandbox();
    assert_eq!(run(&sandbox, "tuple.mlir", &[]).succeeds(), "f32[] 6\nf32[] -3\n");
    assert_eq!(run(&sandbox, "m.mlir", &[]).succeeds(), "/* result['aux'][0] */ f32[] 6\n/* result['é'] */ f32[] -3\n");
    let printed = run(&sandbox, "odd.mlir", &[]).succeeds();
    let literals = Vec::from_iter(printed.lines().flat_map(|line| ["--expect", line]));
    run(&sandbox, "odd.mlir", &literals).succeeds();
}

#[test]
fn expect_matches_by_name_and_names_what_is_missing_or_spare() {
    let sandbox = sandbox();
    save(&sandbox, "both.safetensors", &[("result['é']", -3.0), ("aux.0", 6.0)]);
    save(&sandbox, "one.safetensors", &[("aux.0", 6.0)]);
    save(&sandbox, "renamed.safetensors", &[("aux.0", 6.0), ("loss", -3.0)]);
    run(&sandbox, "m.mlir", &["--expect=both.safetensors"]).succeeds();
    run(&sandbox, "m.mlir", &["--expect=f32[] -3", "--expect=one.safetensors"]).succeeds();
    run(&sandbox, "swapped.mlir", &["--expect=both.safetensors"]).fails(1, r#"result 0 "result['é']" (f32[]): "#);
    for message in [r#"key "loss", which names no result"#, "nothing is expected of result 1 (result['é']: f32[])"] {
        run(&sandbox, "m.mlir", &["--expect=renamed.safetensors"]).fails(1, message);
    }
    run(&sandbox, "m.mlir", &["--expect=both.safetensors", "--expect=one.safetensors"]).fails(1, "a second time");
    run(&sandbox, "nameless.mlir", &["--expect=both.safetensors"]).fails(2, "the results have no names");
}

#[test]
fn a_saved_file_notices_that_names_have_moved() {
    let sandbox = sandbox();
    run(&sandbox, "m.mlir", &["--output=saved.npz"]).succeeds();
    let archive = zip::ZipArchive::new(fs::File::open(sandbox.path("saved.npz")).unwrap()).unwrap();
    assert_eq!(Vec::from_iter(archive.file_names().map(Result::unwrap)), ["arr_0.npy", "arr_1.npy"]);
    run(&sandbox, "m.mlir", &["--expect=saved.npz"]).succeeds();
    run(&sandbox, "nameless.mlir", &["--expect=saved.npz"]).succeeds();
    let message = r#"result 1 is "result['aux'][0]", but arr_1 of saved.npz is "result['é']""#;
    run(&sandbox, "swapped.mlir", &["--expect=saved.npz"]).fails(1, message);
    sandbox.xla_aot(&["compile", "m.mlir", "--emit=exe"]).succeeds();
    fs::write(sandbox.path("three.hlo"), "ENTRY main { ROOT x = f32[] constant(3) }").unwrap();
    sandbox.xla_aot(&["run", "three.hlo", "--output=three.npy"]).succeeds();
    Outcome::of(sandbox.command("m.aot/m").args(["--input", "three.npy", "--output", "saved.npz"])).succeeds();
    run(&sandbox, "m.mlir", &["--expect=saved.npz"]).succeeds();
    run(&sandbox, "swapped.mlir", &["--expect=saved.npz"]).fails(1, message);
    // A file without names, as NumPy and earlier releases write it, goes by order.
    run(&sandbox, "nameless.mlir", &["--output=plain.npz"]).succeeds();
    run(&sandbox, "swapped.mlir", &["--expect=plain.npz"]).succeeds();
}

#[test]
fn a_blessed_golden_fails_after_a_renaming() {
    let sandbox = sandbox();
    let suite = "[[case]]\nname = 'm'\npin = 'results'\nmodule = 'm.mlir'\ninputs = ['f32[] 3']\ngolden = 'm.npz'";
    fs::write(sandbox.path("m.test.toml"), suite).unwrap();
    sandbox.xla_aot(&["test", ".", "--bless"]).succeeds();
    sandbox.xla_aot(&["test", "."]).succeeds();
    sandbox.edit("m.mlir", "'aux'", "'extra'");
    let outcome = sandbox.xla_aot(&["test", "."]);
    assert!(outcome.status == Some(1) && outcome.stdout.contains("but arr_0 of m.npz is"), "{outcome:#?}");
}
