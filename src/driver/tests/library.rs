//! Dots as calls of cuBLASLt: what is left to kernels, and that the emulator gives exactly the interpreter's results.

use super::generator::whole_numbers;
use crate::array::{Array, Shape};
use crate::artifact::{CudaBuild, Step, TargetManifest};
use crate::driver::compile;
use crate::options::{CompileOptions, EmitKind, Flags, Target};
use crate::runtime::{Executable, HostIo, LoadOptions};
use crate::{import, interpreter};
use fastrand::Rng;

const ROWS_BY_COLUMNS: &str = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";

#[track_caller]
fn checked(text: &str, slices_in_place: bool) -> CudaBuild {
    let module = import::parse_text(text).unwrap_or_else(|faults| panic!("{faults}\n{text}"));
    let mut rng = Rng::with_seed(5);
    let parameters = module.entry().parameter_shapes().flat_map(Shape::arrays);
    let arguments: Vec<Array> = parameters.map(|shape| whole_numbers(shape, &mut rng)).collect();
    let expected = interpreter::run(&module, &arguments, &mut HostIo::default()).unwrap();
    let checked = |shares_launches| {
        let flags = Flags {
            xla_gpu_enable_triton_gemm: false,
            xla_gpu_enable_dynamic_slice_fusion: slices_in_place,
            xla_gpu_experimental_share_launches: shares_launches,
            ..Flags::default()
        };
        let options =
            CompileOptions { target: Some(Target::Cuda), emit: vec![EmitKind::Emulator], flags, ..Default::default() };
        let artifact = compile(module.clone(), &options, "model", &|_| {}).unwrap();
        let executable = Executable::load(&artifact, &LoadOptions { emulate: true, ..Default::default() }).unwrap();
        for (actual, expected) in executable.run(&arguments, &mut HostIo::default()).unwrap().iter().zip(&expected) {
            assert!(actual.values().eq(expected.values()), "{text}");
        }
        artifact
    };
    checked(true);
    // Each kernel has its own step in this one.
    let artifact = checked(false);
    let TargetManifest::Cuda(mut cuda) = artifact.manifest.target else { unreachable!() };
    assert_eq!(artifact.manifest.libraries.contains(&"cublasLt".into()), !cuda.matmuls().is_empty());
    cuda.builds.remove(0)
}

/// A letter for each step: `k` for a kernel, `L` for the library and `c` for a copy.
fn outline(steps: &[Step]) -> String {
    let letter = |step: &Step| match step {
        Step::Launch { .. } => 'k',
        Step::Matmul(_) => 'L',
        _ => 'c',
    };
    steps.iter().map(letter).collect()
}

#[track_caller]
fn steps_of(lhs: &str, rhs: &str, body: &str) -> String {
    let text = format!("ENTRY main {{ x = {lhs} parameter(0)  y = {rhs} parameter(1)  {body} }}");
    outline(&checked(&text, true).routines[0])
}

#[test]
fn every_transposition_and_batch_is_read_where_it_lies() {
    for (lhs, lhs_dim) in [("f32[21,35]", 1), ("f32[35,21]", 0)] {
        for (rhs, rhs_dim) in [("f32[35,27]", 0), ("f32[27,35]", 1)] {
            let dot =
                format!("ROOT z = dot(x, y), lhs_contracting_dims={{{lhs_dim}}}, rhs_contracting_dims={{{rhs_dim}}}");
            assert_eq!(steps_of(lhs, rhs, &dot), "L");
        }
    }
    let heads = "lhs_batch_dims={1}, rhs_batch_dims={1}, lhs_contracting_dims={2}, rhs_contracting_dims={2}";
    assert_eq!(steps_of("f32[21,3,35]", "f32[27,3,35]", &format!("ROOT z = dot(x, y), {heads}")), "L");
    let shared = format!("w = f32[27,3,35] broadcast(y), dimensions={{0,2}}  ROOT z = dot(x, w), {heads}");
    assert_eq!(steps_of("f32[21,3,35]", "f32[27,35]", &shared), "L");
}

#[test]
fn an_operand_that_is_no_strided_matrix_is_rearranged_first() {
    let two_depths = "ROOT z = dot(x, y), lhs_contracting_dims={0,2}, rhs_contracting_dims={0,1}";
    assert_eq!(steps_of("f32[5,21,7]", "f32[5,7,27]", two_depths), "kL");
    let batch_last = "lhs_batch_dims={2}, rhs_batch_dims={2}, lhs_contracting_dims={1}, rhs_contracting_dims={0}";
    assert_eq!(steps_of("f32[21,35,3]", "f32[35,27,3]", &format!("ROOT z = dot(x, y), {batch_last}")), "kkL");
}

#[test]
fn what_was_fused_with_a_dot_runs_before_and_after_the_call() {
    let body = format!(
        "n = negate(x)  d = dot(n, y), {ROWS_BY_COLUMNS}  i = f32[21,35] iota(), iota_dimension=1
        s = add(d, i)  p = multiply(s, x)  ROOT both = tuple(s, p)"
    );
    assert_eq!(steps_of("f32[21,35]", "f32[35,35]", &body), "kLk");
}

#[test]
fn each_type_is_taken_as_it_is_or_converted_or_left_to_a_kernel() {
    for (lhs, rhs, result, steps) in [
        ("bf16", "bf16", "bf16", "L"),
        ("f16", "f16", "f32", "L"),
        ("f64", "f64", "f64", "L"),
        ("f32", "f32", "bf16", "Lk"),
        ("f8e4m3fn", "f8e4m3fn", "f32", "kkL"),
        // The right operand must be transposed for the library.
        ("s8", "s8", "s32", "kkLk"),
        ("s32", "s32", "s32", "k"),
    ] {
        let dot = format!("ROOT z = {result}[21,28] dot(x, y), {ROWS_BY_COLUMNS}");
        assert_eq!(steps_of(&format!("{lhs}[21,36]"), &format!("{rhs}[36,28]"), &dot), steps, "{lhs} to {result}");
    }
    let odd = format!("ROOT z = s32[21,27] dot(x, y), {ROWS_BY_COLUMNS}");
    assert_eq!(steps_of("s8[21,35]", "s8[35,27]", &odd), "k");
}

#[test]
fn a_slice_is_read_in_place_unless_that_is_turned_off() {
    let text = format!(
        "ENTRY main {{ x = f32[50,40] parameter(0)  y = f32[35,27] parameter(1)
        part = slice(x), slice={{[3:45:2], [1:36]}}  ROOT z = dot(part, y), {ROWS_BY_COLUMNS} }}"
    );
    let in_place = checked(&text, true);
    assert_eq!((outline(&in_place.routines[0]).as_str(), in_place.matmuls()[0].alignments()), ("L", [16, 4, 16]));
    assert_eq!(outline(&checked(&text, false).routines[0]), "kL");
}

/// Stacks the products of `x` with one of five matrices on each of four trips, where `index` makes `at` of `i`.
fn scan(index: &str) -> String {
    let state = "(s32[], f32[21,35], f32[5,35,27], f32[4,21,27])";
    format!(
        "more {{ s = {state} parameter(0)  i = get-tuple-element(s), index=0  n = s32[] constant(4)
            ROOT r = compare(i, n), direction=LT }}
        step {{ s = {state} parameter(0)  i = get-tuple-element(s), index=0  x = get-tuple-element(s), index=1
            ws = get-tuple-element(s), index=2  ys = get-tuple-element(s), index=3
            zero = s32[] constant(0)  one = s32[] constant(1)  five = s32[] constant(5)  {index}
            part = f32[1,35,27] dynamic-slice(ws, at, zero, zero), dynamic_slice_sizes={{1,35,27}}  w = f32[35,27] reshape(part)
            d = dot(x, w), {ROWS_BY_COLUMNS}  y = f32[1,21,27] reshape(d)
            more_ys = dynamic-update-slice(ys, y, i, zero, zero)  next = add(i, one)
            ROOT r = tuple(next, x, ws, more_ys) }}
        ENTRY main {{ x = f32[21,35] parameter(0)  ws = f32[5,35,27] parameter(1)  ys = f32[4,21,27] parameter(2)
            zero = s32[] constant(0)  first = tuple(zero, x, ws, ys)
            last = {state} while(first), condition=more, body=step  ROOT r = get-tuple-element(last), index=3 }}"
    )
}

#[test]
fn a_counted_loop_steps_through_slices_in_place_where_the_host_can_follow_it() {
    let wrapped =
        "j = subtract(i, five)  low = compare(j, zero), direction=LT  up = add(j, five)  at = select(low, up, j)";
    for (index, matrices) in [
        ("at = add(i, one)", Some([1, 1])),
        ("j = subtract(five, i)  at = subtract(j, one)", Some([4, -1])),
        (wrapped, Some([0, 1])),
        // Clamped on the last trip only, and no straight line.
        ("at = add(i, i)", None),
        ("at = multiply(i, i)", None),
    ] {
        let gemm = checked(&scan(index), true).matmuls()[0].gemm;
        assert_eq!(
            [gemm.a.offset, gemm.a.trip_stride],
            matrices.unwrap_or([0, 0]).map(|count| count * 35 * 27),
            "{index}"
        );
    }
    assert!(!checked(&scan("at = add(i, one)"), false).matmuls()[0].gemm.moves());
}
