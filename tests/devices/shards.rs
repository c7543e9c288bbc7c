//! Bound weights that are tiled, of which each device holds only its shards.

use super::*;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use std::fs;
use xla_aot::{Array, Artifact, Executable, LoadOptions};

pub const BIND: &str = "--bind=weights.safetensors";
pub const X: &str = "--input=f32[4,6] {{1,2,3,4,5,6}, {1,1,1,2,2,2}, {0,0,0,1,1,1}, {6,5,4,3,2,1}}";
/// `x[i][j] * scale[i] + shift[i][j % 3] + bias`
pub const Y: &str = "f32[4,6] {{111, 113, 115, 114, 116, 118}, {115, 116, 117, 117, 118, 119}, \
    {116, 117, 118, 119, 120, 121}, {143, 140, 137, 131, 128, 125}}\n";

fn encode(dtype: Dtype, values: impl IntoIterator<Item = i8>) -> Vec<u8> {
    let encode = |value: i8| match dtype {
        Dtype::BF16 => half::bf16::from(value).to_le_bytes().to_vec(),
        Dtype::F16 => half::f16::from(value).to_le_bytes().to_vec(),
        _ => f32::from(value).to_le_bytes().to_vec(),
    };
    values.into_iter().flat_map(encode).collect()
}

/// `m.hlo`, and in `weights.safetensors` all its parameters but `x`.
pub fn scale_rows(dtype: Dtype) -> Sandbox {
    let sandbox = Sandbox::with(&[("m.hlo", &fs::read_to_string(testdata("sharded/scale_rows.hlo")).unwrap())]);
    let tensors = [("scale", vec![4], 1..5), ("shift", vec![4, 3], 10..22), ("bias", vec![], 100..101)];
    let tensors = tensors.map(|(name, dims, values)| (name, dims, encode(dtype, values)));
    let views = tensors.iter().map(|(name, dims, bytes)| (name, TensorView::new(dtype, dims.clone(), bytes).unwrap()));
    fs::write(sandbox.path("weights.safetensors"), safetensors::serialize(views, None).unwrap()).unwrap();
    sandbox
}

fn manifest(sandbox: &Sandbox) -> Value {
    serde_json::from_slice(&fs::read(sandbox.path("m.aot/manifest.json")).unwrap()).unwrap()
}

#[test]
fn tiled_weights_give_the_results_of_the_interpreter() {
    for dtype in [Dtype::F32, Dtype::BF16, Dtype::F16] {
        for target in [&["--interpret"], TARGETS[0], TARGETS[1]] {
            assert_eq!(scale_rows(dtype).xla_aot(&[&["run", "m.hlo", BIND, X], target].concat()).succeeds(), Y);
        }
    }
    // JAX's results, with every parameter bound.
    let [run, module, input, expect] = sharded("two_maps");
    for target in [TARGETS[0], &[TARGETS[1], &["--matmul-precision=highest"]].concat()] {
        let arguments = [&run, &module, &input.replace("--input", "--bind"), &expect];
        Outcome::of(Sandbox::with(&[]).command(BINARY).args(arguments).args(target)).succeeds();
    }
}

#[test]
fn a_file_has_only_the_shards_of_its_devices_and_they_stay_narrow() {
    for (dtype, ty) in [(Dtype::F32, "f32"), (Dtype::BF16, "bf16")] {
        let sandbox = scale_rows(dtype);
        sandbox.xla_aot(&["compile", "m.hlo", BIND, "--name=m"]).succeeds();
        let manifest = manifest(&sandbox);
        assert_eq!(manifest["format_version"], 4);
        assert_eq!(manifest["parameters"], json!([{"name": "x", "type": "f32", "dims": [2, 3]}]));
        let tiling = |tiles: &[i64]| json!({"tiles": tiles, "holders": [0, 1, 2, 3]});
        let expected = json!({
            "files": ["m.shards.0.bin", "m.shards.0.bin", "m.shards.2.bin", "m.shards.2.bin"],
            "file_bytes": 128 + 6 * dtype.bitsize() / 8,
            "weights": [
                {"name": "scale", "type": ty, "dims": [2], "tiling": tiling(&[2]), "offset": 64},
                {"name": "shift", "type": ty, "dims": [2, 3], "tiling": tiling(&[2, 1]), "offset": 128},
            ],
        });
        assert_eq!(manifest["bound_shards"], expected);
        let file = fs::read(sandbox.path("m.aot/m.shards.2.bin")).unwrap();
        assert!(file[64..].starts_with(&encode(dtype, 3..5)) && file[128..] == encode(dtype, 16..22));
        assert_eq!(sandbox.xla_aot(&["run", "m.aot", X]).succeeds(), Y);
        // No device gathers a weight, or has it as a constant.
        let fused = sandbox.xla_aot(&["opt", "m.hlo", BIND, "--stage=hlo"]).succeeds();
        assert!(!fused.contains("[4]") && !fused.contains("[4,3]"), "{fused}");
    }
}

#[test]
fn annotated_weights_are_tiled_even_if_the_devices_do_not_divide_them() {
    let module = "HloModule m, num_partitions=3
        ENTRY main { x = f32[4,6] parameter(0)
            shift = f32[4,3] parameter(1), sharding={devices=[3,1]<=[3]}
            scale = f32[4] parameter(2), sharding={devices=[3]<=[3]}
            bias = f32[] parameter(3)
            scales = f32[4,6] broadcast(scale), dimensions={0}  scaled = multiply(x, scales)
            shifts = f32[4,6] concatenate(shift, shift), dimensions={1}  shifted = add(scaled, shifts)
            biases = f32[4,6] broadcast(bias), dimensions={}
            ROOT y = f32[4,6] add(shifted, biases), sharding={devices=[3,1]<=[3]} }";
    for (dtype, ty) in [(Dtype::F32, "f32"), (Dtype::BF16, "bf16")] {
        let sandbox = scale_rows(dtype);
        fs::write(sandbox.path("m.hlo"), module).unwrap();
        for target in TARGETS {
            assert_eq!(sandbox.xla_aot(&[&["run", "m.hlo", BIND, X], target].concat()).succeeds(), Y);
        }
        sandbox.xla_aot(&["compile", "m.hlo", BIND, "--name=m"]).succeeds();
        let tiling = json!({"tiles": [3, 1], "holders": [0, 1, 2], "padding": [2, 0]});
        let shift = json!({"name": "shift", "type": ty, "dims": [2, 3], "tiling": tiling, "offset": 64});
        assert_eq!(manifest(&sandbox)["bound_shards"]["weights"][0], shift);
        assert_eq!(sandbox.xla_aot(&["run", "m.aot", X]).succeeds(), Y);
    }
}

#[test]
fn the_arrays_of_a_tuple_keep_their_shardings() {
    let module = "HloModule m, num_partitions=2
        ENTRY main { pair = (f32[4], f32[4]) parameter(0), sharding={{devices=[2]<=[2]}, {replicated}}
            w = get-tuple-element(pair), index=0  x = get-tuple-element(pair), index=1  ROOT y = subtract(x, w) }";
    let sandbox =
        Sandbox::with(&[("m.hlo", module), ("w.hlo", "ENTRY main { ROOT w = f32[4] constant({1, 2, 3, 4}) }")]);
    sandbox.xla_aot(&["run", "w.hlo", "--interpret", "-o", "w.npy"]).succeeds();
    sandbox.xla_aot(&["compile", "m.hlo", "--bind=w.npy"]).succeeds();
    let manifest = manifest(&sandbox);
    assert_eq!(manifest["bound_shards"]["weights"][0]["tiling"], json!({"tiles": [2], "holders": [0, 1]}));
    assert_eq!(manifest["devices"]["tilings"]["parameters"], json!([{"tiles": [], "holders": []}]));
    let outcome = sandbox.xla_aot(&["run", "m.aot", "--input=f32[4] {10, 20, 30, 40}"]);
    assert_eq!(outcome.succeeds(), "f32[4] {9, 18, 27, 36}\n");
}

#[test]
fn an_artifact_without_tiled_weights_keeps_its_version() {
    let sandbox = scale_rows(Dtype::F32);
    let bias = encode(Dtype::F32, [100]);
    let bias = [("bias", TensorView::new(Dtype::F32, Vec::new(), &bias).unwrap())];
    fs::write(sandbox.path("bias.safetensors"), safetensors::serialize(bias, None).unwrap()).unwrap();
    sandbox.xla_aot(&["compile", "m.hlo", BIND, "--name=m"]).succeeds();
    sandbox.xla_aot(&["compile", "m.hlo", "--bind=bias.safetensors", "--name=m"]).succeeds();
    let manifest = manifest(&sandbox);
    assert!(manifest["format_version"] == 1 && manifest.get("bound_shards").is_none(), "{manifest}");
    assert!(!sandbox.path("m.aot/m.shards.0.bin").exists());
}

#[test]
fn entries_share_the_shards_that_are_equal() {
    let sandbox = scale_rows(Dtype::F32);
    fs::copy(sandbox.path("m.hlo"), sandbox.path("swapped.hlo")).unwrap();
    let cut = "sharding={devices=[2,2]<=[4] last";
    sandbox.edit("swapped.hlo", cut, &cut.replace("<=[4]", "<=[2,2]T(1,0)"));
    sandbox.xla_aot(&["compile", "m.hlo", "swapped.hlo", BIND, "-o", "m.aot"]).succeeds();
    let manifest = manifest(&sandbox);
    let offsets = |entry: usize| [0, 1].map(|at| &manifest["entries"][entry]["bound_shards"]["weights"][at]["offset"]);
    assert_eq!([offsets(0), offsets(1)], [[64, 128], [192, 128]]);
    assert_eq!(sandbox.xla_aot(&["run", "m.aot", "--entry=m", X]).succeeds(), Y);
    let swapped = sandbox.xla_aot(&["run", "swapped.hlo", "--interpret", BIND, X]).succeeds();
    assert_ne!(swapped, Y);
    assert_eq!(sandbox.xla_aot(&["run", "m.aot", "--entry=swapped", X]).succeeds(), swapped);
}

#[test]
fn a_damaged_or_missing_file_of_shards_is_refused() {
    let sandbox = scale_rows(Dtype::F32);
    sandbox.xla_aot(&["compile", "m.hlo", BIND, "--name=m"]).succeeds();
    fs::copy(sandbox.path("m.aot/m.shards.0.bin"), sandbox.path("m.aot/m.shards.2.bin")).unwrap();
    sandbox.xla_aot(&["run", "m.aot", X]).fails(2, "m.shards.2.bin does not match its checksum");
    fs::remove_file(sandbox.path("m.aot/m.shards.2.bin")).unwrap();
    sandbox.xla_aot(&["run", "m.aot", X]).fails(2, "cannot read m.aot/m.shards.2.bin");
}

#[test]
fn rust_sees_only_the_parameters_that_are_left() {
    let sandbox = scale_rows(Dtype::BF16);
    sandbox.xla_aot(&["compile", "m.hlo", BIND]).succeeds();
    let artifact = Artifact::read(sandbox.path("m.aot")).unwrap();
    assert_eq!(Vec::from_iter(artifact.parameters().into_iter().map(|(name, _)| name)), ["x"]);
    let executable = Executable::load(&artifact, &LoadOptions::default()).unwrap();
    for x in [1, 2] {
        let results = executable.run(&[Array::new(&[4, 6], &[x as f32; 24]).unwrap()]).unwrap();
        let expected = (0..24).map(|at| (x * (at / 6 + 1) + 10 + at / 6 * 3 + at % 3 + 100) as f32);
        assert_eq!(results[0].to_vec::<f32>().unwrap(), Vec::from_iter(expected));
    }
}

#[test]
fn a_c_program_gives_each_device_its_file() {
    let sandbox = scale_rows(Dtype::BF16);
    sandbox.xla_aot(&["compile", "m.hlo", BIND, "--name=m"]).succeeds();
    let build = |compiler: &str, language: &[&str], source: &str| {
        let mut command = sandbox.command(compiler);
        command.args(["-Wall", "-Wextra", "-pedantic", "-Im.aot", "-o", "program"]).args(language);
        Outcome::of(command.args([source, "-xnone", "m.aot/m.o", "-lm", "-lpthread"]))
    };
    for (compiler, language) in [("cc", "-std=c99"), ("c++", "-xc++")] {
        build(compiler, &[language], &format!("{}/tests/c/shards.c", env!("CARGO_MANIFEST_DIR"))).succeeds();
        assert_eq!(sandbox.shell("./program").succeeds(), "passed\n");
    }
    // A program that gives no shards, with the new header or with an old one.
    for (start, message) in
        [("#include \"m.h\"", "too few arguments"), ("int m_run(void *, void *, void *, void *);", "m_run")]
    {
        fs::write(sandbox.path("old.c"), format!("{start}\nint main(void) {{ return m_run(0, 0, 0, 0); }}\n")).unwrap();
        build("cc", &[], "old.c").fails(1, message);
    }
}
