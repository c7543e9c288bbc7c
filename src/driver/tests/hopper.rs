//! The kernels for `sm_90a`, in the emulator and in ptxas's output.

use super::generator::whole_numbers;
use super::tensor_cores::{attention, disassembly, emulate, with_schedule};
use crate::array::{Array, Scalar, Tolerance};
use crate::artifact::{Artifact, CudaKernel, TargetManifest};
use crate::driver::{compile, fusions, optimize, signature};
use crate::emit::cuda::gpu_machine;
use crate::hlo::Module;
use crate::import::parse_text;
use crate::interpreter;
use crate::lower::{Fusion, Schedule};
use crate::options::{CompileOptions, EmitKind, MatmulPrecision, Target};
use crate::runtime::{Executable, HostIo, LoadOptions};

/// For PTX alone, which needs no ptxas.
pub fn options() -> CompileOptions {
    let (arch, emit) = (vec!["sm_90a".into()], vec![EmitKind::Ptx]);
    let mut options = CompileOptions { target: Some(Target::Cuda), arch, emit, ..Default::default() };
    options.flags.xla_gpu_experimental_enable_hopper_kernels = true;
    options
}

fn kernels(artifact: &Artifact) -> &[CudaKernel] {
    let TargetManifest::Cuda(cuda) = &artifact.manifest.target else { panic!("not for CUDA") };
    &cuda.builds[0].kernels
}

pub fn uses_tma(artifact: &Artifact) -> bool {
    kernels(artifact).iter().any(|kernel| !kernel.tensor_maps.is_empty())
}

fn ptx(artifact: &Artifact, name: &str) -> String {
    String::from_utf8(artifact.file(&format!("{name}.sm_90a.ptx")).unwrap().into()).unwrap()
}

/// Whole numbers for a module's parameters, and what the interpreter makes of them.
fn case(module: &Module) -> (Vec<Array>, Array) {
    let mut rng = fastrand::Rng::with_seed(1);
    let arguments = Vec::from_iter(signature(module).parameters.iter().map(|it| whole_numbers(&it.shape, &mut rng)));
    let expected = interpreter::run(module, &arguments, &mut HostIo::default()).unwrap().remove(0);
    (arguments, expected)
}

/// A module that is one fusion, compiled with each of its Hopper tilings.
fn with_each_tiling(mut module: Module) -> Vec<(Schedule, Artifact)> {
    let (options, machine) = (options(), gpu_machine(&options()).unwrap());
    optimize(std::slice::from_mut(&mut module), machine, &options, &|_| {}).unwrap();
    let [fused] = fusions(&module)[..] else { panic!("more than one fusion") };
    let mut schedules = Fusion::new(&module, fused, machine, &options.flags).schedules();
    schedules.retain(|schedule| matches!(schedule, Schedule::Hopper(_)));
    assert!(!schedules.is_empty());
    schedules.into_iter().map(|schedule| (schedule, with_schedule(&module, &options, schedule))).collect()
}

/// Compiles with the flag, and compares the result exactly.
#[track_caller]
fn check(text: &str) -> Artifact {
    let module = parse_text(text).unwrap();
    let ((arguments, expected), artifact) = (case(&module), compile(module, &options(), "m", &|_| {}).unwrap());
    assert!(uses_tma(&artifact) && emulate(&artifact, &arguments) == expected, "{text}");
    artifact
}

/// Each operand has K innermost or not, as `are_k_major` says.
fn product([lhs, rhs]: [&str; 2], [batches, m, n, k]: [i64; 4], are_k_major: [bool; 2]) -> String {
    let dims = |free: i64, is_k_major| if is_k_major { (format!("{free},{k}"), 2) } else { (format!("{k},{free}"), 1) };
    let ((x, left), (w, right)) = (dims(m, are_k_major[0]), dims(n, are_k_major[1]));
    format!(
        "ENTRY main {{ x = {lhs}[{batches},{x}] parameter(0)  w = {rhs}[{batches},{w}] parameter(1)
            y = f32[{batches},{m},{n}] dot(x, w), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
                lhs_contracting_dims={{{left}}}, rhs_contracting_dims={{{right}}}
            ROOT z = negate(y) }}"
    )
}

const MAJORS: [[bool; 2]; 4] = [[true, true], [true, false], [false, true], [false, false]];

#[test]
fn every_tiling_matches_the_interpreter_either_way_round() {
    for are_k_major in MAJORS {
        let module = parse_text(&product(["bf16"; 2], [1, 136, 264, 72], are_k_major)).unwrap();
        let (arguments, expected) = case(&module);
        for (schedule, artifact) in with_each_tiling(module) {
            assert_eq!(kernels(&artifact).len(), 1, "a prologue for {are_k_major:?}");
            assert!(emulate(&artifact, &arguments) == expected, "{schedule} with {are_k_major:?}");
        }
    }
}

#[test]
fn each_type_is_multiplied_as_it_is_and_packed_only_if_it_must_be() {
    for (types, instruction) in [
        (["f16"; 2], "k16.f32.f16.f16"),
        (["f32"; 2], "k8.f32.tf32.tf32"),
        (["f8e4m3fn"; 2], "k32.f32.e4m3.e4m3"),
        (["f8e5m2", "f8e4m3fn"], "k32.f32.e5m2.e4m3"),
    ] {
        for are_k_major in MAJORS {
            let artifact = check(&product(types, [2, 16, 48, 272], are_k_major));
            let transposed = are_k_major.iter().filter(|&&is_k_major| !is_k_major && types[0] != "f16").count();
            let packed = artifact.manifest.scratch_bytes > 0;
            assert!(
                ptx(&artifact, "m").contains(instruction) && packed == (transposed > 0),
                "{types:?} {are_k_major:?}"
            );
            // No line of these is a multiple of 16 bytes.
            check(&product(types, [2, 19, 45, 131], are_k_major));
        }
    }
}

#[test]
fn a_block_takes_many_tiles_and_goes_round_its_ring() {
    // Some blocks have two tiles and some three. Three steps a tile do not divide the stages.
    let artifact = check(&product(["bf16"; 2], [300, 9, 16, 136], [true, true]));
    assert_eq!(kernels(&artifact)[0].blocks, 132);
    check(&product(["bf16"; 2], [1, 16, 16, 1400], [true, false]));
}

#[test]
fn views_and_dynamic_slices_are_read_in_place() {
    let artifact = check(
        "ENTRY main { heads = bf16[24,3,2,80] parameter(0)  layers = bf16[5,64,40] parameter(1)  layer = s32[] parameter(2)
            bias = f32[40] parameter(3)  zero = s32[] constant(0)  five = s32[] constant(5)  size = abs(layer)
            number = remainder(size, five)
            cut = bf16[24,3,2,64] slice(heads), slice={[0:24], [0:3], [0:2], [8:72]}
            one = bf16[1,64,40] dynamic-slice(layers, number, zero, zero), dynamic_slice_sizes={1,64,40}
            w = bf16[64,40] reshape(one)  ws = bf16[2,3,64,40] broadcast(w), dimensions={2,3}
            y = f32[2,3,24,40] dot(cut, ws), lhs_batch_dims={2,1}, rhs_batch_dims={0,1}, lhs_contracting_dims={3}, rhs_contracting_dims={2}
            biases = f32[2,3,24,40] broadcast(bias), dimensions={3}  ROOT z = add(y, biases) }",
    );
    let maps = &kernels(&artifact).last().unwrap().tensor_maps;
    assert_eq!(Vec::from_iter(maps.iter().map(|map| (map.offset, map.dims[2]))), [(16, 6), (0, 5)]);
}

#[test]
fn long_sums_keep_their_precision() {
    for (ty, depth) in [("f16", 20_011), ("f32", 9_000)] {
        let module = parse_text(&product([ty; 2], [1, 9, 9, depth], [true, true])).unwrap();
        // It has few enough bits for TF32.
        let factor = 0.1_f64.mul_add(8192.0, 0.5).floor() / 8192.0;
        let shape = signature(&module).parameters[0].shape.clone();
        let factors = Array::from_values(shape, std::iter::repeat_n(Scalar::Float(factor), 9 * depth as usize));
        for (schedule, artifact) in with_each_tiling(module) {
            let errors = emulate(&artifact, &[factors.clone(), factors.clone()]);
            let mut errors = errors.values().map(|sum| sum.to_f64() / (factor * factor * depth as f64) + 1.0);
            assert!(errors.all(|error| error.abs() < 5e-6), "{ty} with {schedule}");
        }
    }
}

#[test]
fn tf32_factors_are_rounded_and_not_cut() {
    let module = parse_text(&product(["f32"; 2], [1, 32, 32, 32], [true, false])).unwrap();
    let shape = signature(&module).parameters[0].shape.clone();
    let nearly_one = Array::from_values(shape, std::iter::repeat_n(Scalar::Float(1.0 - 2f64.powi(-14)), 32 * 32));
    let artifact = compile(module, &options(), "m", &|_| {}).unwrap();
    let sums = emulate(&artifact, &[nearly_one.clone(), nearly_one]);
    assert!(uses_tma(&artifact) && sums.values().all(|sum| sum.to_f64() == -32.0));
}

#[test]
fn the_flag_chooses_them_only_where_they_apply() {
    let compiled = |types, options: &CompileOptions| {
        compile(parse_text(&product(types, [1, 64, 64, 64], [true, true])).unwrap(), options, "m", &|_| {}).unwrap()
    };
    let (highest, portable) = (Some(MatmulPrecision::Highest), vec!["sm_90".into()]);
    let highest = CompileOptions { matmul_precision: highest, ..options() };
    assert!(!uses_tma(&compiled(["bf16"; 2], &CompileOptions { arch: portable, ..options() })));
    assert!(!uses_tma(&compiled(["f32"; 2], &highest)));
    // The sums of 8-bit products are coarse, so the highest precision widens them.
    assert!(ptx(&compiled(["f8e4m3fn"; 2], &highest), "m").contains("k16.f32.bf16.bf16"));
}

/// On an H100 the first of each pair is the quicker with them, by a fifth or more, and the second without.
#[test]
fn by_default_they_are_chosen_where_they_are_quicker() {
    let by_default = CompileOptions { flags: Default::default(), ..options() };
    let gemm = |ty, sizes| parse_text(&product([ty; 2], sizes, [true, false])).unwrap();
    let attention = |ty, sizes| attention([ty; 2], sizes, false, [0, 0]);
    for pair in [
        [gemm("bf16", [1, 1024, 1024, 1024]), gemm("bf16", [1, 256, 256, 16384])],
        [gemm("f32", [1, 2048, 2048, 2048]), gemm("f32", [1, 64, 8192, 2048])],
        [attention("bf16", [16, 4096, 128, 128]), attention("bf16", [1024, 64, 64, 64])],
    ] {
        assert_eq!(pair.map(|module| uses_tma(&compile(module, &by_default, "m", &|_| {}).unwrap())), [true, false]);
    }
}

#[test]
fn every_tiling_of_attention_matches_the_interpreter() {
    let cases = [([17, 40, 16, 16], false, 0), ([70, 75, 24, 21], true, 0), ([133, 280, 80, 72], false, 130)];
    for (types, tolerance) in
        [(["bf16", "bf16"], 2e-2), (["f16", "f16"], 3e-3), (["f32", "f32"], 3e-3), (["f8e4m3fn", "f16"], 3e-3)]
    {
        for (sizes, are_keys_turned, first_seen) in cases {
            let module = attention(types, sizes, are_keys_turned, [first_seen, 150]);
            let (arguments, expected) = case(&module);
            for (schedule, artifact) in with_each_tiling(module) {
                let mismatch =
                    Tolerance { rtol: tolerance, atol: tolerance }.mismatch(&emulate(&artifact, &arguments), &expected);
                assert!(mismatch.is_none(), "{types:?} {sizes:?} with {schedule}: {}", mismatch.unwrap());
            }
        }
    }
}

#[test]
fn attention_merges_its_blocks_of_keys() {
    let module = attention(["f32"; 2], [22, 12_300, 16, 8], false, [3000, 12_290]);
    let ((arguments, expected), artifact) = (case(&module), compile(module, &options(), "m", &|_| {}).unwrap());
    let mismatch = Tolerance { rtol: 3e-3, atol: 3e-3 }.mismatch(&emulate(&artifact, &arguments), &expected);
    assert!(uses_tma(&artifact) && mismatch.is_none(), "{}", mismatch.unwrap());
}

#[test]
fn a_wrong_swizzle_is_caught() {
    let module = parse_text(&product(["bf16"; 2], [1, 64, 64, 64], [true, true])).unwrap();
    let ((arguments, expected), artifact) = (case(&module), compile(module, &options(), "m", &|_| {}).unwrap());
    let is_right = |ptx: String| {
        let mut files = artifact.files.clone();
        files.insert("m.sm_90a.ptx".into(), ptx.into_bytes());
        let load = LoadOptions { emulate: true, ..Default::default() };
        let executable = Executable::load(&Artifact::new(artifact.manifest.clone(), files), &load).unwrap();
        executable.run(&arguments, &mut HostIo::default()).is_ok_and(|results| results[0] == expected)
    };
    // A descriptor's top two bits are 1 for the 128-byte swizzle, and 2 for the 64-byte one.
    let shipped = ptx(&artifact, "m");
    let [high_word, wrong] = [1u32, 2].map(|swizzle| format!(", {}}};", swizzle << 30 | 64));
    assert!(!is_right(shipped.replace(&high_word, &wrong)));
    assert!(is_right(shipped));
}

#[test]
fn the_machine_code_has_wgmma_and_tma_and_no_spills() {
    let large = |types| parse_text(&product(types, [1, 4096, 4096, 4096], [true, false])).unwrap();
    let attention = |ty, head| attention([ty; 2], [4096, 4096, head, head], false, [0, 0]);
    for (module, instruction) in [
        (large(["bf16"; 2]), "HGMMA.64x256x16.F32.BF16"),
        (large(["f32"; 2]), "HGMMA.64x256x8.F32.TF32"),
        (large(["f8e4m3fn"; 2]), "QGMMA.64x128x32.F32.E4M3"),
        (attention("bf16", 128), "HGMMA.64x128x16.F32.BF16"),
    ] {
        let listing = disassembly(module, "sm_90a", options().flags);
        assert!(listing.contains(instruction) && listing.contains("UTMALDG"), "no {instruction} in {listing}");
        // ptxas ends a group after every product if it cannot prove that they may overlap.
        let products = Vec::from_iter(listing.lines().filter(|line| line.contains("GMMA")));
        assert!(4 * products.iter().filter(|line| line.contains("gsb0")).count() <= products.len(), "{products:#?}");
    }
}
