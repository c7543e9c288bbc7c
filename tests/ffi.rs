//! Handlers of XLA's FFI that are built against jaxlib's own headers. JAX runs the same ones for the expected results.
#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, lacks};

const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/peer");

fn source(name: &str) -> String {
    format!("{}/tests/ffi/{name}", env!("CARGO_MANIFEST_DIR"))
}

const NORM: &str = r#"HloModule norm
fails {
  x = f32[2] parameter(0)
  one = f32[] constant(1)
  y = f32[] custom-call(one), custom_call_target="RmsNorm", api_version=API_VERSION_TYPED_FFI, backend_config={eps = 0.0 : f32}
  ROOT both = f32[2] broadcast(y), dimensions={}
}
works {
  x = f32[2] parameter(0)
  ROOT y = f32[2] custom-call(x), custom_call_target="RmsNorm", api_version=API_VERSION_TYPED_FFI, backend_config={eps = 7.0 : f32}
}
ENTRY main {
  x = f32[2] parameter(0)
  p = pred[] parameter(1)
  ROOT y = f32[2] conditional(p, x, x), true_computation=fails, false_computation=works
}"#;

const DYNAMIC: &str = r#"HloModule dynamic
ENTRY main {
  x = f32[<=3,<=4] parameter(0)
  sizes = s32[2] parameter(1)
  ROOT r = (f32[<=4,<=5], s32[5]) custom-call(x, sizes), custom_call_target="echo", api_version=API_VERSION_TYPED_FFI, shape_operands=1
}"#;

/// A module of one call, with these attributes, that takes its parameter if it has one.
fn calling(target: &str, operand: Option<&str>, result: &str, rest: &str) -> String {
    let (parameter, x) = operand.map_or((String::new(), ""), |shape| (format!("x = {shape} parameter(0)"), "x"));
    format!(
        "HloModule m\nENTRY main {{\n{parameter}\nROOT r = {result} custom-call({x}), custom_call_target=\"{target}\", \
         api_version=API_VERSION_TYPED_FFI{rest}\n}}"
    )
}

#[test]
fn handlers_run_as_they_do_in_jax() {
    if lacks(&["c++", PEER]) {
        return;
    }
    let sandbox = Sandbox::with(&[
        ("norm.hlo", NORM),
        ("dynamic.hlo", DYNAMIC),
        ("later.hlo", &calling("later", Some("f32[2]"), "f32[2]", "")),
        ("mistyped.hlo", &calling("increment", Some("s32[2]"), "f32[2]", "")),
        ("scratch.hlo", &calling("scratch", None, "s32[]", "")),
        ("stream.hlo", &calling("on_stream", None, "s32[]", "")),
    ]);
    let tool = |program: &str, arguments: &[&str]| Outcome::of(sandbox.command(program).args(arguments)).succeeds();
    let headers = tool(PEER, &["-c", "import jax; print(jax.ffi.include_dir())"]);
    tool("c++", &["-std=c++17", "-fPIC", "-isystem", headers.trim(), "-c", &source("handlers.cc")]);
    tool("c++", &["-shared", "handlers.o", "-o", "handlers.so"]);
    tool(PEER, &[&source("export_calls.py")]);

    let run =
        |arguments: &[&str]| sandbox.xla_aot(&[&["run", "--custom-call-library=handlers.so"], arguments].concat());
    let symbol = "--custom-call-symbol=mine.rms-norm=RmsNorm";
    for (form, name) in [("hlo", "printed.hlo"), ("pb", "printed.pb")] {
        sandbox.xla_aot(&["opt", "model.hlo", "--format", form, "-o", name]).succeeds();
    }
    for module in ["model.hlo", "model.mlir", "model.mlirbc", "model.pb", "printed.hlo", "printed.pb"] {
        run(&[module, symbol, "--input=x.npy", "--expect=expected.npz"]).succeeds();
    }
    run(&["model.hlo", "--input=x.npy"]).fails(2, "--custom-call-symbol TARGET=SYMBOL");

    let given = run(&["dynamic.hlo", "--input=f32[2,3] {{1, 2, 3}, {4, 5, 6}}", "--input=s32[2] {3, 2}"]).succeeds();
    assert_eq!(given, "f32[3,2] {{1, 2}, {3, 4}, {5, 6}}\ns32[5] {11, 2, 3, 3, 2}\n");
    assert_eq!(run(&["scratch.hlo"]).succeeds(), "s32[] 0\n");
    run(&["later.hlo", "--input=f32[2] {nan, 1}"]).fails(2, "the custom call later failed: a late NaN\n");
    run(&["mistyped.hlo", "--input=s32[2] {1, 2}"]).fails(2, "expected F32 but got S32");
    run(&["stream.hlo"]).fails(2, "there is no stream on the CPU");

    assert_eq!(sandbox.xla_aot(&["compile", "norm.hlo"]).status, Some(0));
    tool("cc", &["-std=c11", "-Inorm.aot", "-c", &source("main.c")]);
    tool("c++", &["main.o", "handlers.o", "norm.aot/norm.o", "-lm", "-lpthread", "-o", "main"]);
    assert_eq!(tool("./main", &[]), "0.75 -0.75\nheard: RmsNorm: x must have a dimension\nerror 7\n");
}

#[test]
fn what_no_handler_can_be_given_is_refused() {
    let refused = |module: String, flags: &[&str], message: &str| {
        Sandbox::with(&[("m.hlo", &module)]).xla_aot(&[&["compile", "m.hlo"], flags].concat()).fails(2, message);
    };
    let with = |rest: &str| calling("mine", Some("f32[2]"), "f32[2]", rest);
    refused(with(""), &["--target=cuda"], "FFI handlers of your own can be called only on the CPU");
    refused(with(", backend_config={a = [1, 2]}"), &[], "in its attribute `a`");
    refused(with(", backend_config={a = 1.0 : f16}"), &[], "no attribute of f16");
    refused(with(", backend_config={a = dense<1> : tensor<99999999999xi8>}"), &[], "too large for an attribute");
    refused(with(", backend_config=\"bytes\""), &[], "not a dictionary");
    refused(with(", output_to_operand_aliasing={{}: (1, {})}"), &[], "it aliases result [] with operand [1]");
    refused(with(""), &["--custom-call-symbol=mine=not.c"], "the name of a C function");
    refused(calling("mine", Some("s4[2]"), "f32[2]", ""), &[], "a handler cannot be given s4[2]");
    refused(calling("mine", None, "f32[<=2]", ""), &[], "shape_operands=1");
    for target in ["lapack_sggev_ffi", "cusolver_csrlsvqr_ffi", "cusparse_csr_matvec_ffi", "mosaic_gpu_v2"] {
        refused(calling(target, None, "f32[]", ""), &[], "not supported");
    }
}

const SYMBOLIC: &str = r#"func.func @main(%x: tensor<?xf32>, %y: tensor<2xf32>) -> (tensor<?xf32>, tensor<2xf32>) {
  %0 = stablehlo.custom_call @"my.target"(%y) {api_version = 4 : i32, backend_config = {}} : (tensor<2xf32>) -> tensor<2xf32>
  return %x, %0 : tensor<?xf32>, tensor<2xf32>
}"#;

#[test]
fn a_symbol_serves_every_variant_and_need_be_for_only_one_entry() {
    let sandbox = Sandbox::with(&[("m.mlir", SYMBOLIC), ("other.hlo", "ENTRY main { x = f32[] parameter(0) }")]);
    let flags = ["--dim=arg0_0=1..64", "--custom-call-symbol=my.target=Mine", "--custom-call-symbol=typo=Spare"];
    let outcome = sandbox.xla_aot(&[&["compile", "m.mlir", "other.hlo"], &flags[..]].concat());
    let warnings = Vec::from_iter(outcome.stderr.lines().filter(|line| line.starts_with("warning")));
    assert_eq!(warnings, [r#"warning: --custom-call-symbol gives Spare for "typo", but no custom call uses it"#]);

    let module = xla_aot::Module::parse_with_sizes(SYMBOLIC, &[("arg0_0", 1..=64)]).unwrap();
    let artifact =
        module.with_custom_call_symbol("my.target", "Mine").compile(&xla_aot::CompileOptions::cpu()).unwrap();
    artifact.write(sandbox.path("rust.aot")).unwrap();
    assert!(std::fs::read_to_string(sandbox.path("rust.aot/manifest.json")).unwrap().contains(r#""Mine""#));
}
