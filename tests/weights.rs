//! `--bind`.
#![cfg(feature = "compiler")]

mod common;

use common::{Outcome, Sandbox, testdata};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use std::fs;

/// Writes f32 tensors of small whole numbers, so that sums of their products are exact in any order.
fn write_weights(sandbox: &Sandbox, file: &str, tensors: &[(&str, &[usize])]) {
    write_weights_as(sandbox, file, Dtype::F32, tensors);
}

/// The values are the same in every `dtype`.
fn write_weights_as(sandbox: &Sandbox, file: &str, dtype: Dtype, tensors: &[(&str, &[usize])]) {
    let mut rng = fastrand::Rng::with_seed(1);
    let encode = |value: i8| match dtype {
        Dtype::BF16 => half::bf16::from(value).to_le_bytes().to_vec(),
        Dtype::F16 => half::f16::from(value).to_le_bytes().to_vec(),
        Dtype::F32 => f32::from(value).to_le_bytes().to_vec(),
        Dtype::F64 => f64::from(value).to_le_bytes().to_vec(),
        Dtype::I64 => i64::from(value).to_le_bytes().to_vec(),
        _ => unreachable!("no test has {dtype}"),
    };
    let mut fill = |dims: &[usize]| (0..dims.iter().product()).flat_map(|_| encode(rng.i8(-4..5))).collect();
    let data: Vec<Vec<u8>> = tensors.iter().map(|(_, dims)| fill(dims)).collect();
    let views = (tensors.iter().zip(&data))
        .map(|(&(name, dims), bytes)| (name, TensorView::new(dtype, dims.to_vec(), bytes).unwrap()));
    fs::write(sandbox.path(file), safetensors::serialize(views, None).unwrap()).unwrap();
}

fn manifest(sandbox: &Sandbox, folder: &str) -> Value {
    serde_json::from_slice(&fs::read(sandbox.path(folder).join("manifest.json")).unwrap()).unwrap()
}

const STEP: &str = "HloModule step, input_output_alias={ {}: (1, {}, may-alias) }
ENTRY main {
  pair = (f32[2], f32[2]) parameter(0)
  state = f32[2] parameter(1)
  scale = f32[2] get-tuple-element(pair), index=0
  shift = f32[2] get-tuple-element(pair), index=1
  scaled = f32[2] multiply(state, scale)
  ROOT next = f32[2] add(scaled, shift)
}";

#[test]
fn bound_parameters_leave_the_signature() {
    let sandbox = Sandbox::with(&[("step.hlo", STEP)]);
    write_weights(&sandbox, "w.safetensors", &[("pair.0", &[2])]);
    sandbox.xla_aot(&["compile", "step.hlo", "--bind=w.safetensors"]).succeeds();
    let manifest = manifest(&sandbox, "step.aot");
    let parameter = |name| json!({"name": name, "type": "f32", "dims": [2]});
    assert_eq!(manifest["parameters"], json!([parameter("pair.1"), parameter("state")]));
    assert_eq!(manifest["results"][0]["alias"], 1);
    let run = |model: &[&str]| sandbox.xla_aot(&[&["run", "-if32[2] {1, 2}", "-if32[2] {10, 100}"], model].concat());
    let unbound = run(&["step.hlo", "--interpret", "--input=w.safetensors"]).succeeds();
    assert_eq!(run(&["step.aot"]).succeeds(), unbound);
    assert_eq!(run(&["step.hlo", "--interpret", "--bind=w.safetensors"]).succeeds(), unbound);
    run(&["step.aot", "--bind=w.safetensors"]).fails(2, "compiled already");
}

#[test]
fn what_cannot_be_bound_is_named() {
    let sandbox = Sandbox::with(&[("step.hlo", STEP), ("short.hlo", "ENTRY main { ROOT x = f32[<=2] parameter(0) }")]);
    let bind = |module, name, dims: &[usize]| {
        write_weights(&sandbox, "w.safetensors", &[(name, dims)]);
        sandbox.xla_aot(&["compile", module, "--bind=w.safetensors"])
    };
    bind("step.hlo", "state", &[2]).fails(2, "parameter 2 (state: f32[2]) cannot be bound: it is donated");
    bind("step.hlo", "pair.1", &[3]).fails(2, "cannot take f32[3]");
    bind("step.hlo", "other", &[2]).fails(2, "name no parameter");
    bind("short.hlo", "x", &[2]).fails(2, "its size is dynamic");
}

#[test]
fn work_on_weights_is_done_when_compiling() {
    let module = "ENTRY main {
      w = f32[640,512] parameter(0)
      x = bf16[512,640] parameter(1)
      turned = f32[512,640] transpose(w), dimensions={1,0}
      narrow = bf16[512,640] convert(turned)
      ROOT sum = bf16[512,640] add(narrow, x)
    }";
    let sandbox = Sandbox::with(&[("m.hlo", module)]);
    write_weights(&sandbox, "w.safetensors", &[("w", &[640, 512])]);
    sandbox.xla_aot(&["compile", "m.hlo", "--bind=w.safetensors", "--target=cuda"]).succeeds();
    assert_eq!(fs::metadata(sandbox.path("m.aot/m.constants.bin")).unwrap().len(), 2 * 640 * 512);
}

#[test]
fn large_constants_link() {
    let module = "ENTRY main { w = f32[300000] parameter(0) x = f32[300000] parameter(1) ROOT y = add(w, x) }";
    let sandbox = Sandbox::with(&[("m.hlo", module)]);
    write_weights(&sandbox, "w.safetensors", &[("w", &[300_000])]);
    sandbox.xla_aot(&["compile", "m.hlo", "--bind=w.safetensors"]).succeeds();
    Outcome::of(sandbox.command("cc").args(["-shared", "-Wl,-z,defs,-z,text", "m.aot/m.o", "-lm", "-lpthread"]))
        .succeeds();
}

#[test]
fn a_bound_model_gives_xlas_results() {
    let [module, inputs, results] = ["hlo", "in.npz", "out.npz"].map(|end| testdata(&format!("hlo/encoder.{end}")));
    Sandbox::with(&[]).xla_aot(&["run", &module, "--bind", &inputs, "--expect", &results]).succeeds();
}

/// Each has sizes that fill no whole panel.
const LAYERS: &str = "ENTRY main {
  x = f32[37,70] parameter(0)
  image = f32[1,9,9,5] parameter(1)
  plain = f32[70,53] parameter(2)
  turned = f32[3,19,70] parameter(3)
  batched = f32[2,35,41] parameter(4)
  filter = f32[3,3,5,35] parameter(5)
  narrow = f32[70,50] parameter(6)
  a = f32[37,53] dot(x, plain), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  b = f32[37,3,19] dot(x, turned), lhs_contracting_dims={1}, rhs_contracting_dims={2}
  halves = f32[37,2,35] reshape(x)
  c = f32[2,37,41] dot(halves, batched), lhs_batch_dims={1}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}
  d = f32[1,9,9,35] convolution(image, filter), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f
  stored = bf16[70,50] convert(narrow)
  e = f32[37,50] dot(x, stored), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT all = tuple(a, b, c, d, e)
}";

#[test]
fn contractions_with_bound_weights_agree_with_the_interpreter() {
    let sandbox = Sandbox::with(&[("m.hlo", LAYERS)]);
    write_weights(&sandbox, "in.safetensors", &[("x", &[37, 70]), ("image", &[1, 9, 9, 5])]);
    let weights: [(&str, &[usize]); 5] = [
        ("plain", &[70, 53]),
        ("turned", &[3, 19, 70]),
        ("batched", &[2, 35, 41]),
        ("filter", &[3, 3, 5, 35]),
        ("narrow", &[70, 50]),
    ];
    write_weights(&sandbox, "w.safetensors", &weights);
    let run = |options: &[&str]| sandbox.xla_aot(&[&["run", "m.hlo", "--input=in.safetensors"], options].concat());
    run(&["--interpret", "--input=w.safetensors", "--output=out.npz"]).succeeds();
    for target in [&["--target=cpu"][..], &["--target=cuda", "--emulate"]] {
        run(&[target, &["--bind=w.safetensors", "--expect=out.npz", "--rtol=0", "--atol=0"]].concat()).succeeds();
    }
}

#[test]
fn a_sharded_checkpoint_is_read_through_its_index() {
    let sandbox = Sandbox::with(&[("step.hlo", STEP)]);
    fs::create_dir(sandbox.path("saved")).unwrap();
    write_weights(&sandbox, "saved/a.safetensors", &[("pair.0", &[2])]);
    write_weights(&sandbox, "saved/b.safetensors", &[("state", &[2]), ("pair.1", &[2])]);
    let index = "saved/model.safetensors.index.json";
    let place_second_in = |shard: &str| {
        let map = json!({"pair.0": "a.safetensors", "pair.1": shard});
        fs::write(sandbox.path(index), json!({"metadata": {"total_size": 16}, "weight_map": map}).to_string()).unwrap();
        sandbox.xla_aot(&["compile", "step.hlo", "--bind", index, "--depfile=step.d"])
    };
    place_second_in("a.safetensors").fails(2, "it places \"pair.1\" in a.safetensors, which has no such tensor");
    place_second_in("c.safetensors").fails(2, "cannot read saved/c.safetensors");
    place_second_in("../b.safetensors").fails(2, "outside its folder");
    place_second_in("pytorch_model.bin").fails(2, "is not a .safetensors");
    place_second_in("b.safetensors").succeeds();
    let depfile = fs::read_to_string(sandbox.path("step.d")).unwrap();
    assert!([index, "saved/a.safetensors", "saved/b.safetensors"].iter().all(|file| depfile.contains(file)));

    // With a state of zeros, the result is `pair.1`.
    fs::write(
        sandbox.path("shift.hlo"),
        "ENTRY main { pair.1 = f32[2] parameter(0) state = f32[2] parameter(1) ROOT y = copy(pair.1) }",
    )
    .unwrap();
    let shift = sandbox.xla_aot(&["run", "shift.hlo", "--interpret", "-i", "saved/b.safetensors"]).succeeds();
    assert_eq!(sandbox.xla_aot(&["run", "step.aot", "-if32[2] {0, 0}"]).succeeds(), shift);
    assert_eq!(sandbox.xla_aot(&["run", "step.hlo", "--interpret", "-i", index, "-if32[2] {0, 0}"]).succeeds(), shift);
}

/// What JAX exports for `lambda x: x * W`.
const HOISTED: &str = r#"HloModule jit__lambda
ENTRY main.1 {
  x.1 = f32[300] parameter(1), metadata={op_name="x"}
  Arg_0.1 = f32[300] parameter(0)
  ROOT mul.1 = f32[300] multiply(x.1, Arg_0.1), metadata={op_name="jit(<lambda>)/mul"}
}"#;

const HOISTED_STABLEHLO: &str =
    "func.func @main(%arg0: tensor<300xf32> {jax.const = true}, %arg1: tensor<300xf32>) -> tensor<300xf32> {
  %0 = stablehlo.multiply %arg1, %arg0 : tensor<300xf32>
  return %0 : tensor<300xf32>
}";

#[test]
fn hoisted_constants_must_be_bound_or_accepted() {
    let sandbox = Sandbox::with(&[("a.hlo", HOISTED), ("b.mlir", HOISTED_STABLEHLO)]);
    sandbox.xla_aot(&["opt", "a.hlo", "--format=pb", "-o", "a.pb"]).succeeds();
    sandbox.xla_aot(&["opt", "b.mlir", "-o", "b.hlo"]).succeeds();
    for (module, constant, argument) in
        [("a.hlo", "Arg_0", "x"), ("a.pb", "Arg_0", "x"), ("b.mlir", "arg0", "arg1"), ("b.hlo", "arg0", "arg1")]
    {
        let compile = |more: &[&str]| sandbox.xla_aot(&[&["compile", module, "-o", "out"], more].concat());
        let bind = |name| {
            write_weights(&sandbox, "w.safetensors", &[(name, &[300])]);
            compile(&["--bind=w.safetensors"])
        };
        compile(&[]).fails(2, "jax.config.update(\"jax_embedded_constants_max_bytes\"");
        bind(argument).fails(2, "JAX has hoisted constants");
        bind(constant).succeeds();
        compile(&["--hoisted-constants=parameters"]).succeeds();
        assert_eq!(manifest(&sandbox, "out")["parameters"].as_array().unwrap().len(), 2);
    }
    let (module, options) = (xla_aot::Module::parse(HOISTED).unwrap(), xla_aot::CompileOptions::cpu());
    assert!(module.compile(&options).unwrap_err().to_string().contains("JAX has hoisted constants"));
    assert_eq!(module.compile(&options.hoisted_constants_as_parameters()).unwrap().parameters().len(), 2);
}

#[test]
fn only_jaxs_nameless_leading_arrays_count_as_hoisted() {
    let compile = |module: String| Sandbox::with(&[("m.hlo", &module)]).xla_aot(&["compile", "m.hlo"]);
    let without_names = HOISTED.replace(r#", metadata={op_name="x"}"#, "");
    let without_arguments = without_names.replace("x.1", "Arg_1.1");
    compile(without_names).fails(0, "warning: it seems that JAX has hoisted constants");
    compile(without_arguments.clone()).fails(2, "`Arg_0.1` (f32[300]) and 1 more");
    // Older versions of JAX name no parameter.
    compile(without_arguments.replace("/mul", "/jit(main)/mul")).succeeds();
    compile(without_arguments.replace(r#", metadata={op_name="jit(<lambda>)/mul"}"#, "")).succeeds();
    compile(HOISTED.replace("parameter(0)", r#"parameter(0), metadata={op_name="w"}"#)).succeeds();
    compile(HOISTED.replace("jit__lambda", "by_hand")).succeeds();
}

/// Compiles the modules into one artifact for each target, with `weights` bound as `dtype`. Checks that it holds them
/// once, and that each entry gives exactly what the interpreter does for f32 weights. Each module's other parameters
/// are integers.
fn check_stored_once(modules: &[String], weights: &[(&str, &[usize])], dtype: Dtype) {
    let names = Vec::from_iter((0..modules.len()).map(|number| format!("e{number}")));
    let files = Vec::from_iter(names.iter().map(|name| format!("{name}.hlo")));
    let sandbox = Sandbox::with(&Vec::from_iter(files.iter().zip(modules).map(|(file, text)| (&**file, &**text))));
    write_weights(&sandbox, "wide.safetensors", weights);
    write_weights_as(&sandbox, "w.safetensors", dtype, weights);
    for file in &files {
        let output = format!("--output={file}.npz");
        sandbox
            .xla_aot(&["run", file, "--interpret", "--bind=wide.safetensors", "--random-inputs", &output])
            .succeeds();
    }
    let size = |file: &str| fs::metadata(sandbox.path(file)).unwrap().len();
    let targets = [("--target=cpu", "out/m.o", None), ("--target=cuda", "out/m.constants.bin", Some("--emulate"))];
    for (target, stored, emulate) in targets {
        let options = ["--bind=w.safetensors", "--name=m", "--output=out", target];
        let compile = ["compile"].into_iter().chain(files.iter().map(String::as_str)).chain(options);
        let emit = emulate.map(|_| "--emit=emulator");
        sandbox.xla_aot(&Vec::from_iter(compile.chain(emit))).succeeds();
        let (stored, weights) = (size(stored), size("w.safetensors"));
        assert!(stored <= weights + weights / 10, "{target}: {stored} bytes for {weights} of weights");
        for (name, file) in names.iter().zip(&files) {
            let (entry, expect) = (format!("--entry={name}"), format!("--expect={file}.npz"));
            let run = ["run", "out", "--random-inputs", "--rtol=0", "--atol=0", &expect];
            let entry = (files.len() > 1).then_some(entry.as_str());
            sandbox.xla_aot(&Vec::from_iter(run.into_iter().chain(entry).chain(emulate))).succeeds();
        }
    }
}

/// A language model whose logits come from its embedding. Tokens are spread over several panels of that.
fn tied_model(tokens: usize) -> String {
    format!(
        "ENTRY main {{
          table = f32[2003,96] parameter(0)
          positions = f32[512,96] parameter(1)
          up = f32[96,640] parameter(2)
          down = f32[96,640] parameter(3)
          small = s32[{tokens}] parameter(4)
          stride = s32[] constant(667)
          strides = s32[{tokens}] broadcast(stride), dimensions={{}}
          tokens = s32[{tokens}] multiply(small, strides)
          words = f32[{tokens},96] gather(table, tokens), offset_dims={{1}}, collapsed_slice_dims={{0}},
            start_index_map={{0}}, index_vector_dim=1, slice_sizes={{1,96}}
          places = f32[{tokens},96] slice(positions), slice={{[0:{tokens}], [0:96]}}
          x = f32[{tokens},96] add(words, places)
          wide = f32[{tokens},640] dot(x, up), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
          signs = f32[{tokens},640] sign(wide)
          y = f32[{tokens},96] dot(signs, down), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
          ROOT logits = f32[{tokens},2003] dot(y, table), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
        }}"
    )
}

const TIED_WEIGHTS: [(&str, &[usize]); 4] =
    [("table", &[2003, 96]), ("positions", &[512, 96]), ("up", &[96, 640]), ("down", &[96, 640])];

#[test]
fn a_tied_embedding_is_stored_once() {
    check_stored_once(&[tied_model(12)], &TIED_WEIGHTS, Dtype::F32);
}

#[test]
fn prefill_and_decode_share_their_weights() {
    check_stored_once(&[1, 2, 20].map(tied_model), &TIED_WEIGHTS, Dtype::F32);
}

#[test]
fn entries_that_rearrange_a_weight_differently_share_it() {
    let entry = |work: &str| {
        format!(
            "ENTRY main {{
              w = f32[512,512] parameter(0)
              x = s32[] parameter(1)
              changed = {work}
              scale = f32[] convert(x)
              all = f32[512,512] broadcast(scale), dimensions={{}}
              ROOT y = add(changed, all)
            }}"
        )
    };
    let entries = ["f32[512,512] transpose(w), dimensions={1,0}", "negate(w)", "copy(w)"].map(entry);
    check_stored_once(&entries, &[("w", &[512, 512])], Dtype::F32);
}

/// One matrix is read before a loop, in it, and in a branch within it. A stack is transposed, and read a layer a trip.
const LOOPED: &str = "
multiply { given = (f32[8,384], f32[384,384]) parameter(0)
  x = get-tuple-element(given), index=0
  w = get-tuple-element(given), index=1
  ROOT y = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0} }
keep { ROOT x = f32[8,384] parameter(0) }
condition { state = (s32[], f32[8,384], f32[384,384], f32[5,384,384]) parameter(0)
  layer = get-tuple-element(state), index=0
  layers = s32[] constant(5)
  ROOT more = compare(layer, layers), direction=LT }
body { state = (s32[], f32[8,384], f32[384,384], f32[5,384,384]) parameter(0)
  layer = get-tuple-element(state), index=0
  x = get-tuple-element(state), index=1
  w = get-tuple-element(state), index=2
  stack = get-tuple-element(state), index=3
  zero = s32[] constant(0)
  one = s32[] constant(1)
  turned = f32[5,384,384] transpose(stack), dimensions={0,2,1}
  slice = f32[1,384,384] dynamic-slice(turned, layer, zero, zero), dynamic_slice_sizes={1,384,384}
  own = f32[384,384] reshape(slice)
  a = dot(x, own), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  b = sign(a)
  is_late = compare(layer, one), direction=GT
  given = tuple(b, w)
  c = f32[8,384] conditional(is_late, given, b), true_computation=multiply, false_computation=keep
  d = sign(c)
  e = dot(d, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  next = add(layer, one)
  ROOT after = tuple(next, e, w, stack) }
ENTRY main {
  w = f32[384,384] parameter(0)
  stack = f32[5,384,384] parameter(1)
  whole = s32[8,384] parameter(2)
  x = f32[8,384] convert(whole)
  first = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  zero = s32[] constant(0)
  initial = tuple(zero, first, w, stack)
  last = (s32[], f32[8,384], f32[384,384], f32[5,384,384]) while(initial), condition=condition, body=body
  ROOT y = get-tuple-element(last), index=1
}";

const LOOPED_WEIGHTS: [(&str, &[usize]); 2] = [("w", &[384, 384]), ("stack", &[5, 384, 384])];

#[test]
fn a_weight_in_loops_and_branches_is_stored_once() {
    check_stored_once(&[LOOPED.into()], &LOOPED_WEIGHTS, Dtype::F32);
}

#[test]
fn narrow_checkpoints_stay_narrow() {
    check_stored_once(&[1, 12].map(tied_model), &TIED_WEIGHTS, Dtype::BF16);
    check_stored_once(&[LOOPED.into()], &LOOPED_WEIGHTS, Dtype::F16);
}

#[test]
fn narrow_weights_are_not_widened_into_scratch_memory() {
    let sandbox = Sandbox::with(&[("m.hlo", LOOPED)]);
    write_weights_as(&sandbox, "w.safetensors", Dtype::BF16, &LOOPED_WEIGHTS);
    for target in ["--target=cpu", "--target=cuda"] {
        sandbox.xla_aot(&["compile", "m.hlo", "--bind=w.safetensors", target]).succeeds();
        assert!(manifest(&sandbox, "m.aot")["scratch_bytes"].as_u64().unwrap() < 384 * 384 * 4, "{target}");
    }
}

#[test]
fn narrow_inputs_are_widened_and_wide_ones_get_advice() {
    let sandbox = Sandbox::with(&[("step.hlo", STEP), ("count.hlo", "ENTRY main { ROOT n = s32[2] parameter(0) }")]);
    let run = |dtype| {
        write_weights_as(&sandbox, "w.safetensors", dtype, &[("pair.0", &[2]), ("pair.1", &[2]), ("state", &[2])]);
        sandbox.xla_aot(&["run", "step.hlo", "--input=w.safetensors"])
    };
    let expected = run(Dtype::F32).succeeds();
    assert_eq!(run(Dtype::BF16).succeeds(), expected);
    assert_eq!(run(Dtype::F16).succeeds(), expected);
    run(Dtype::F64).fails(2, "array = array.astype(np.float32)");
    write_weights_as(&sandbox, "n.safetensors", Dtype::I64, &[("n", &[2])]);
    sandbox.xla_aot(&["compile", "count.hlo", "--bind=n.safetensors"]).fails(2, "array = array.astype(np.int32)");
}
