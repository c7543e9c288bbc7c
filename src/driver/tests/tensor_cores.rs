//! The CUDA tile generator and fused attention, in the emulator and in ptxas's output.

use super::generator::whole_numbers;
use crate::array::{Array, Scalar, Tolerance};
use crate::artifact::{Artifact, TargetManifest};
use crate::driver::{artifact_of_lowered, compile, fusions, optimize, signature};
use crate::emit::cuda::{gpu_machine, ptxas};
use crate::hlo::Module;
use crate::import::parse_text;
use crate::interpreter;
use crate::lower::{Fusion, Schedule};
use crate::options::{CompileOptions, EmitKind, Flags, MatmulPrecision, Target};
use crate::runtime::{Executable, HostIo, LoadOptions};
use std::collections::BTreeSet;

/// PTX alone needs no ptxas.
fn emulated() -> CompileOptions {
    CompileOptions { target: Some(Target::Cuda), emit: vec![EmitKind::Ptx], ..Default::default() }
}

pub fn emulate(artifact: &Artifact, arguments: &[Array]) -> Array {
    let executable = Executable::load(artifact, &LoadOptions { emulate: true, ..Default::default() }).unwrap();
    executable.run(arguments, &mut HostIo::default()).unwrap().remove(0)
}

/// Compiles a module that is one fusion.
pub fn with_schedule(module: &Module, options: &CompileOptions, schedule: Schedule) -> Artifact {
    let (fused, machine) = (fusions(module)[0], gpu_machine(options).unwrap());
    let lowered = Fusion::new(module, fused, machine, &options.flags).lower(Some(schedule));
    let lowered = FromIterator::from_iter([(fused.clone(), lowered)]);
    artifact_of_lowered(module.clone(), lowered, options, &options.flags, |_| {}).unwrap()
}

/// Runs enough of the legal tilings that each value of each of their fields comes up.
fn check_tilings(text: &str, options: &CompileOptions) {
    let (mut module, machine) = (parse_text(text).unwrap(), gpu_machine(options).unwrap());
    let mut rng = fastrand::Rng::with_seed(1);
    let arguments =
        Vec::from_iter(signature(&module).parameters.iter().map(|array| whole_numbers(&array.shape, &mut rng)));
    let expected = interpreter::run(&module, &arguments, &mut HostIo::default()).unwrap().remove(0);
    optimize(std::slice::from_mut(&mut module), machine, options, &|_| {}).unwrap();
    let [fused] = fusions(&module)[..] else { panic!("more than one kernel") };
    let mut all = Fusion::new(&module, fused, machine, &options.flags).schedules();
    rng.shuffle(&mut all);
    let mut seen = BTreeSet::new();
    for schedule in all {
        let Schedule::Cuda(tiling) = schedule else { continue };
        let fields = [
            tiling.block_m,
            tiling.block_n,
            tiling.block_k,
            tiling.warps,
            tiling.stages,
            tiling.split_k,
            tiling.slices,
        ];
        if fields.into_iter().enumerate().filter(|&field| seen.insert(field)).count() == 0 {
            continue;
        }
        let artifact = with_schedule(&module, options, schedule);
        assert!(emulate(&artifact, &arguments) == expected, "{schedule} of {text}");
    }
    assert!(seen.len() >= 14, "{seen:?}");
}

/// Each operand either way round, at sizes that `cp.async` can and cannot copy.
fn check_every_transposition(ty: &str, sums: &str, options: &CompileOptions) {
    for (lhs, rhs, [left, right]) in [
        ("37,131", "131,45", [2, 1]),
        ("144,48", "48,144", [1, 2]),
        ("48,144", "144,80", [2, 1]),
        ("131,37", "41,131", [1, 2]),
    ] {
        let contracted = format!("lhs_contracting_dims={{{left}}}, rhs_contracting_dims={{{right}}}");
        let free = |dims: &'static str, dim: usize| dims.split(',').nth(2 - dim).unwrap();
        let text = format!(
            "ENTRY main {{ x = {ty}[2,{lhs}] parameter(0)  w = {ty}[2,{rhs}] parameter(1)
                y = {sums}[2,{},{}] dot(x, w), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, {contracted}  ROOT z = negate(y) }}",
            free(lhs, left),
            free(rhs, right)
        );
        check_tilings(&text, options);
    }
}

#[test]
fn tilings_of_halves_match_the_interpreter() {
    check_every_transposition("bf16", "f32", &emulated());
    check_every_transposition("f16", "f32", &emulated());
}

#[test]
fn tilings_of_bytes_and_tf32_match_the_interpreter() {
    check_every_transposition("s8", "s32", &emulated());
    check_every_transposition("f32", "f32", &emulated());
}

#[test]
fn tilings_without_tensor_cores_match_the_interpreter() {
    check_every_transposition(
        "f32",
        "f32",
        &CompileOptions { matmul_precision: Some(MatmulPrecision::Highest), ..emulated() },
    );
    check_every_transposition("f64", "f64", &emulated());
}

#[test]
fn tilings_of_a_convolution_match_the_interpreter() {
    let text = "ENTRY main { x = bf16[2,11,9,16] parameter(0)  w = bf16[3,3,16,37] parameter(1)
        ROOT y = f32[2,6,9,37] convolution(x, w), window={size=3x3 stride=2x1 pad=1_1x1_1}, dim_labels=b01f_01io->b01f }";
    check_tilings(text, &emulated());
}

#[test]
fn tilings_of_concatenated_operands_match_the_interpreter() {
    // Tiles of up to 32 lie within one part, and are copied from it. Wider ones go through registers.
    let text = "ENTRY main { a = f32[32,136] parameter(0)  b = f32[27,136] parameter(1)
        c = f32[136,32] parameter(2)  d = f32[136,64] parameter(3)  e = f32[136,20] parameter(4)
        x = f32[59,136] concatenate(a, b), dimensions={0}  w = f32[136,116] concatenate(c, d, e), dimensions={1}
        ROOT y = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0} }";
    check_tilings(text, &emulated());
}

#[test]
fn tilings_with_a_residual_match_the_interpreter() {
    // No tile is ragged, so the epilogue is unrolled.
    let text = "ENTRY main { x = f32[128,64] parameter(0)  w = f32[64,64] parameter(1)  r = f32[128,64] parameter(2)
        d = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}  ROOT y = add(d, r) }";
    check_tilings(text, &emulated());
}

#[test]
fn a_long_depth_within_one_block_keeps_its_precision() {
    const DEPTH: i64 = 20_011;
    let highest = CompileOptions { matmul_precision: Some(MatmulPrecision::Highest), ..emulated() };
    for (ty, options) in [("f16", emulated()), ("f32", highest)] {
        let text = format!(
            "ENTRY main {{ x = {ty}[9,{DEPTH}] parameter(0)
                ROOT y = f32[9,9] dot(x, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}} }}"
        );
        let (mut module, machine) = (parse_text(&text).unwrap(), gpu_machine(&options).unwrap());
        let shape = signature(&module).parameters[0].shape.clone();
        let tenths = Array::from_values(shape, std::iter::repeat_n(Scalar::Float(0.1), 9 * DEPTH as usize));
        let expected = tenths.get(0).to_f64().powi(2) * DEPTH as f64;
        optimize(std::slice::from_mut(&mut module), machine, &options, &|_| {}).unwrap();
        let mut all = Fusion::new(&module, fusions(&module)[0], machine, &options.flags).schedules().into_iter();
        let unsplit = all.find(|schedule| matches!(schedule, Schedule::Cuda(tiling) if tiling.split_k == 1)).unwrap();
        let sums = emulate(&with_schedule(&module, &options, unsplit), &[tenths]);
        sums.values().for_each(|sum| assert!((sum.to_f64() / expected - 1.0).abs() < 5e-6, "{ty}: {sum:?}"));
    }
}

#[test]
fn no_f16_instruction_flushes_denormals() {
    let text = "ENTRY main { x = f16[65536] parameter(0)  y = f16[65536] parameter(1)
        product = multiply(x, y)  sum = add(product, y)  negated = negate(sum)  size = abs(negated)
        larger = maximum(size, x)  whole = floor(larger)  is_less = compare(x, y), direction=LT
        chosen = select(is_less, whole, product)  wide = f64[65536] convert(chosen)  count = s32[65536] convert(sum)
        back = f16[65536] convert(count)  ROOT all = tuple(wide, back, larger) }";
    let options = CompileOptions { arch: vec!["sm_75".into(), "sm_90a".into()], ..emulated() };
    let artifact = compile(parse_text(text).unwrap(), &options, "m", &|_| {}).unwrap();
    for file in ["m.sm_75.ptx", "m.sm_90a.ptx"] {
        let ptx = String::from_utf8_lossy(artifact.file(file).unwrap());
        let on_halves = Vec::from_iter(ptx.split_whitespace().filter(|word| word.contains(".f16")));
        assert!(!on_halves.is_empty() && !on_halves.iter().any(|word| word.contains(".ftz")), "{on_halves:?}");
    }
}

/// Three heads. The softmax is in f32, and a query sees the keys from `first_seen` up to its own place and `ahead` more.
pub fn attention(
    [ty, value_ty]: [&str; 2],
    [rows, keys, head, width]: [i64; 4],
    are_keys_turned: bool,
    [first_seen, ahead]: [i64; 2],
) -> Module {
    let (scores, each_row) = (format!("[3,{rows},{keys}]"), format!("f32[3,{rows}]"));
    let (key_dims, [batch, depth]) =
        if are_keys_turned { (format!("3,{head},{keys}"), [0, 1]) } else { (format!("{keys},3,{head}"), [1, 2]) };
    parse_text(&format!(
        "most {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = maximum(a, b) }}
        sum {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = add(a, b) }}
        ENTRY main {{
            q = {ty}[{rows},3,{head}] parameter(0)  k = {ty}[{key_dims}] parameter(1)
            v = {value_ty}[{keys},3,{width}] parameter(2)  bias = f32[{rows},{keys}] parameter(3)
            products = f32{scores} dot(q, k), lhs_batch_dims={{1}}, lhs_contracting_dims={{2}}, rhs_batch_dims={{{batch}}}, rhs_contracting_dims={{{depth}}}
            eighth = f32[] constant(0.125)  eighths = f32{scores} broadcast(eighth), dimensions={{}}
            biases = f32{scores} broadcast(bias), dimensions={{1,2}}  biased = add(products, biases)  scaled = multiply(biased, eighths)
            row = s32{scores} iota(), iota_dimension=1  key = s32{scores} iota(), iota_dimension=2
            ahead = s32[] constant({ahead})  aheads = s32{scores} broadcast(ahead), dimensions={{}}  last = add(row, aheads)
            first = s32[] constant({first_seen})  firsts = s32{scores} broadcast(first), dimensions={{}}
            is_early = compare(key, last), direction=LE  is_late = compare(key, firsts), direction=GE  is_seen = and(is_early, is_late)
            least = f32[] constant(-inf)  hidden = f32{scores} broadcast(least), dimensions={{}}  masked = select(is_seen, scaled, hidden)
            largest = {each_row} reduce(masked, least), dimensions={{2}}, to_apply=most
            offsets = f32{scores} broadcast(largest), dimensions={{0,1}}  exponents = subtract(masked, offsets)  powers = exponential(exponents)
            zero = f32[] constant(0)  total = {each_row} reduce(powers, zero), dimensions={{2}}, to_apply=sum
            totals = f32{scores} broadcast(total), dimensions={{0,1}}  shares = divide(powers, totals)  weights = {value_ty}{scores} convert(shares)
            ROOT means = f32[3,{rows},{width}] dot(weights, v), lhs_batch_dims={{0}}, lhs_contracting_dims={{2}}, rhs_batch_dims={{1}}, rhs_contracting_dims={{0}}
        }}"
    ))
    .unwrap()
}

#[track_caller]
fn check_attention(module: Module, tolerance: f64) {
    let (parameters, mut rng) = (signature(&module).parameters, fastrand::Rng::with_seed(2));
    let arguments = Vec::from_iter(parameters.iter().map(|array| whole_numbers(&array.shape, &mut rng)));
    let expected = interpreter::run(&module, &arguments, &mut HostIo::default()).unwrap().remove(0);
    let artifact = compile(module, &emulated(), "m", &|_| {}).unwrap();
    let TargetManifest::Cuda(cuda) = &artifact.manifest.target else { panic!("not for CUDA") };
    assert_eq!((cuda.builds[0].routines[0].len(), artifact.manifest.scratch_bytes), (1, 0), "{parameters:?}");
    let mismatch = Tolerance { rtol: tolerance, atol: tolerance }.mismatch(&emulate(&artifact, &arguments), &expected);
    assert!(mismatch.is_none(), "{parameters:?}: {}", mismatch.unwrap());
}

#[test]
fn attention_is_one_kernel_that_stores_no_scores() {
    // With the last, the first tile of keys is all masked, and so are the first rows.
    let cases = [([17, 40, 16, 16], false, 0), ([70, 75, 24, 21], true, 0), ([33, 150, 64, 40], false, 66)];
    for (types, tolerance) in [
        (["bf16", "bf16"], 2e-2),
        (["f16", "f16"], 3e-3),
        (["f32", "f32"], 3e-3),
        (["bf16", "f32"], 3e-3),
        (["f8e5m2", "f16"], 3e-3),
    ] {
        for (sizes, are_keys_turned, first_seen) in cases {
            check_attention(attention(types, sizes, are_keys_turned, [first_seen, 50]), tolerance);
        }
    }
}

#[test]
fn attention_merges_its_blocks_of_keys() {
    check_attention(attention(["f32"; 2], [22, 8300, 16, 8], false, [3000, 8290]), 3e-3);
    // The masked keys are skipped, so it takes more to leave several blocks.
    check_attention(attention(["f32"; 2], [22, 11400, 16, 8], false, [3000, 11390]), 3e-3);
}

#[test]
fn attention_merges_a_block_of_keys_that_an_input_masks() {
    const KEYS: i64 = 8300;
    let module = attention(["f32"; 2], [22, KEYS, 16, 8], false, [0, KEYS]);
    let (parameters, mut rng) = (signature(&module).parameters, fastrand::Rng::with_seed(2));
    let mut arguments = Vec::from_iter(parameters.iter().map(|array| whole_numbers(&array.shape, &mut rng)));
    let bias = |at| Scalar::Float(if at % KEYS < 3000 { f64::NEG_INFINITY } else { 0.0 });
    arguments[3] = Array::from_values(parameters[3].shape.clone(), (0..22 * KEYS).map(bias));
    let expected = interpreter::run(&module, &arguments, &mut HostIo::default()).unwrap().remove(0);
    for options in [emulated(), super::hopper::options()] {
        let means = emulate(&compile(module.clone(), &options, "m", &|_| {}).unwrap(), &arguments);
        let mismatch = Tolerance { rtol: 3e-3, atol: 3e-3 }.mismatch(&means, &expected);
        assert!(mismatch.is_none(), "{:?}: {}", options.arch, mismatch.unwrap());
    }
}

/// What NVIDIA's disassembler, which `scripts/setup --tests` puts beside ptxas, makes of the cubin. No kernel may spill.
pub fn disassembly(module: Module, arch: &str, flags: Flags) -> String {
    let mut options =
        CompileOptions { target: Some(Target::Cuda), arch: vec![arch.into()], flags, ..Default::default() };
    options.flags.xla_gpu_fail_ptx_compilation_on_register_spilling = true;
    let (artifact, cubin) = (compile(module, &options, "m", &|_| {}).unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&cubin, artifact.file(&format!("m.{arch}.cubin")).unwrap()).unwrap();
    let tool = ptxas(&options).unwrap().unwrap().path.with_file_name("nvdisasm");
    let listing = std::process::Command::new(&tool)
        .arg(cubin.path())
        .output()
        .unwrap_or_else(|error| panic!("{tool:?}: {error}"));
    String::from_utf8(listing.stdout).unwrap()
}

/// The instructions of the first loop that has an `HMMA`.
fn main_loop(listing: &str) -> Vec<&str> {
    let lines = Vec::from_iter(listing.lines().map(str::trim));
    let ending_at = |end: usize| {
        let label = lines[end].split_once("BRA")?.1.split(['(', ')']).nth(1)?;
        let start = lines[..end].iter().position(|line| line.strip_suffix(':') == Some(label))?;
        Some(Vec::from_iter(lines[start..=end].iter().copied().filter(|line| line.starts_with("/*"))))
    };
    (0..lines.len()).filter_map(ending_at).find(|body| body.iter().any(|line| line.contains("HMMA"))).expect("a loop")
}

#[test]
fn a_large_tf32_product_takes_at_most_four_instructions_for_each_mma() {
    for arch in ["sm_80", "sm_90"] {
        let text = "ENTRY main { x = f32[1024,1024] parameter(0)  w = f32[1024,1024] parameter(1)
            ROOT y = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0} }";
        let listing = disassembly(parse_text(text).unwrap(), arch, Flags::default());
        let body = main_loop(&listing);
        let count = |name: &str| body.iter().filter(|line| line.contains(name)).count();
        assert!(count("LDGSTS") > 0 && body.len() <= 4 * count("HMMA"), "{arch}: {}", body.join("\n"));
    }
}

#[test]
fn the_machine_code_uses_tensor_cores_and_wide_accesses() {
    let has_all = |module: Module, instructions: &[&str]| {
        let listing = disassembly(module, "sm_80", Flags::default());
        instructions
            .iter()
            .for_each(|instruction| assert!(listing.contains(instruction), "no {instruction} in {listing}"));
    };
    let of_two = |operation: &str| {
        parse_text(&format!(
            "ENTRY main {{ x = bf16[1024,1024] parameter(0)  y = bf16[1024,1024] parameter(1)  ROOT z = {operation} }}"
        ))
        .unwrap()
    };
    let pipelined = ["HMMA.16816.F32.BF16", "LDSM", "LDGSTS"];
    has_all(of_two("dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}"), &pipelined);
    has_all(of_two("add(x, y)"), &["LDG.E.128", "STG.E.128"]);
    has_all(attention(["bf16"; 2], [256, 256, 128, 128], false, [0, 50]), &pipelined);
}
