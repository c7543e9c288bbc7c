use crate::passes::tests::{CLOSE, check, check_sized, module, reduced_to_core};

/// Checks one operation on `x`, which is `f32[<=5,<=4]`, at several sizes down to none.
#[track_caller]
fn check_operation(computations: &str, operation: &str) {
    let entry =
        format!("x = f32[<=5,<=4] parameter(0)  zero = f32[] constant(0)  least = f32[] constant(-inf)\n{operation}");
    check_sized(&module(computations, &entry), &[1.0, 0.8, 0.6, 0.3, 0.0], CLOSE);
}

#[test]
fn every_kind_of_type_crosses_the_edge() {
    for ty in ["pred", "s4", "u8", "f8e5m2", "bf16", "s64", "c64"] {
        check("", &format!("x = {ty}[2,<=5] parameter(0)  ROOT r = {ty}[<=5,2] transpose(x), dimensions={{1,0}}"));
    }
}

#[test]
fn sizes_are_set_and_read() {
    check(
        "",
        r#"x = f32[6] parameter(0)  n = s32[] parameter(1)
        d = f32[<=6] set-dimension-size(x, n), dimensions={0}  e = f32[<=6] exponential(d)
        m = s32[] get-dimension-size(e), dimensions={0}  fixed = s32[] get-dimension-size(x), dimensions={0}
        p = (f32[6], s32[]) custom-call(e), custom_call_target="PadToStatic"
        s = f32[<=6] custom-call(x, m), custom_call_target="SliceToDynamic"
        ROOT r = (f32[<=6], s32[], s32[], (f32[6], s32[]), f32[<=6]) tuple(e, m, fixed, p, s)"#,
    );
}

#[test]
fn data_movement() {
    for operation in [
        "ROOT r = f32[<=5,2,<=4] broadcast(x), dimensions={0,2}",
        "ROOT r = f32[<=5,<=4] reverse(x), dimensions={0,1}",
        "ROOT r = f32[<=2,<=4] slice(x), slice={[1:5:2], [0:4]}",
        "k = f32[] constant(7)  ROOT r = f32[<=12,<=5] pad(x, k), padding=1_2_1x0_1",
        "y = f32[<=5,2] parameter(1)  ROOT r = f32[<=5,<=10] concatenate(x, y, x), dimensions={1}",
    ] {
        check_operation("", operation);
    }
}

#[test]
fn reshapes() {
    for operation in [
        "ROOT r = f32[<=20] reshape(x)",
        "ROOT r = f32[1,<=5,1,<=4] reshape(x)",
        "y = f32[<=5,6] parameter(1)  ROOT r = f32[<=10,3] reshape(y)",
        "y = f32[3,<=5] parameter(1)  ROOT r = f32[<=15] reshape(y)",
        "y = f32[<=5,2] parameter(1)  f = f32[<=10] reshape(y)  ROOT r = f32[2,<=5] reshape(f)",
        "m = s32[] get-dimension-size(x), dimensions={0}  n = s32[] get-dimension-size(x), dimensions={1}
        ROOT r = f32[<=4,<=5] dynamic-reshape(x, n, m)",
    ] {
        check_operation("", operation);
    }
}

#[test]
fn reductions() {
    for operation in [
        "ROOT r = f32[<=4] reduce(x, zero), dimensions={0}, to_apply=add",
        "ROOT r = f32[] reduce(x, least), dimensions={0,1}, to_apply=max",
        "ROOT r = f32[<=3,<=3] reduce-window(x, zero), window={size=3x2 stride=2x1 pad=1_1x0_0}, to_apply=add",
        "w = f32[<=3,<=2] reduce-window(x, least), window={size=2x2 stride=2x2 pad=0_1x0_0}, to_apply=max
        ROOT r = f32[<=5,<=4] select-and-scatter(x, w, zero), window={size=2x2 stride=2x2 pad=0_1x0_0}, select=ge, scatter=add",
        "ROOT r = f32[<=5,<=5] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}",
        "ROOT r = f32[<=5,<=4] sort(x), dimensions={0}, to_apply=ge",
        "ROOT r = (f32[<=5,<=3], s32[<=5,<=3]) topk(x), k=3",
    ] {
        check_operation("", operation);
    }
}

#[test]
fn convolution_and_batch_norm() {
    check(
        "",
        "x = f32[<=3,<=9,<=4] parameter(0)  k = f32[3,<=4,2] parameter(1)  s = f32[2] parameter(2)
        c = f32[<=3,<=5,2] convolution(x, k), window={size=3 stride=2 pad=1_1}, dim_labels=b0f_0io->b0f
        t = (f32[<=3,<=5,2], f32[2], f32[2]) batch-norm-training(c, s, s), epsilon=0.1, feature_index=2
        v = f32[2] get-tuple-element(t), index=2
        g = (f32[<=3,<=5,2], f32[2], f32[2]) batch-norm-grad(c, s, s, v, c), epsilon=0.1, feature_index=2
        ROOT r = ((f32[<=3,<=5,2], f32[2], f32[2]), (f32[<=3,<=5,2], f32[2], f32[2])) tuple(t, g)",
    );
}

#[test]
fn a_dynamic_batch_passes_through() {
    for operation in [
        "ROOT r = c64[<=5,3,2] fft(x), fft_type=RFFT, fft_length={3}",
        "ROOT r = u16[<=5,3,3,2] bitcast-convert(x)",
        "b = f32[<=5,3,2] parameter(1)
        ROOT r = f32[<=5,3,2] triangular-solve(x, b), left_side=true, lower=true, unit_diagonal=true, transpose_a=NO_TRANSPOSE",
        r#"ROOT r = (f32[<=5,3,3], s32[<=5,3], s32[<=5]) custom-call(x), custom_call_target="lapack_sgetrf_ffi""#,
    ] {
        check("", &format!("x = f32[<=5,3,3] parameter(0)\n{operation}"));
    }
}

#[test]
fn computed_indices() {
    for operation in [
        "ROOT r = f32[2,<=4] dynamic-slice(x, at, at), dynamic_slice_sizes={2,4}",
        "u = f32[<=3,<=4] parameter(2)  ROOT r = f32[<=8,<=4] dynamic-update-slice(x, u, at, at)",
        "ROOT r = f32[<=6,2,<=4] gather(x, i), offset_dims={1,2}, collapsed_slice_dims={}, start_index_map={0},
            index_vector_dim=1, slice_sizes={2,4}",
        "u = f32[<=6,<=4] parameter(2)
        ROOT r = f32[<=8,<=4] scatter(x, i, u), update_window_dims={1}, inserted_window_dims={0},
            scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add",
    ] {
        check(
            "",
            &format!("x = f32[<=8,<=4] parameter(0)  i = s32[<=6] parameter(1)  at = s32[] constant(6)\n{operation}"),
        );
    }
}

#[test]
fn a_loop_grows_an_array_and_branches_disagree_on_it() {
    check(
        "short { x = f32[<=8] parameter(0)  n = s32[] get-dimension-size(x), dimensions={0}  six = s32[] constant(6)
            ROOT r = pred[] compare(n, six), direction=LT }
        grow { x = f32[<=8] parameter(0)  zero = f32[] constant(0)  s = f32[] reduce(x, zero), dimensions={0}, to_apply=add
            v = f32[1] reshape(s)  c = f32[<=9] concatenate(x, v), dimensions={0}  ROOT r = f32[<=8] slice(c), slice={[0:8]} }
        same { ROOT x = f32[<=8] parameter(0) }
        whole { x = f32[] parameter(0)  ROOT r = f32[8] broadcast(x), dimensions={} }",
        "x = f32[<=8] parameter(0)  k = f32[] parameter(1)  yes = pred[] constant(true)  no = pred[] constant(false)
        w = f32[<=8] while(x), condition=short, body=grow
        a = f32[<=8] conditional(yes, w, k), true_computation=same, false_computation=whole
        b = f32[<=8] conditional(no, w, k), true_computation=same, false_computation=whole
        ROOT r = (f32[<=8], f32[<=8]) tuple(a, b)",
    );
}

#[test]
fn what_cannot_be_masked_is_refused() {
    for (entry, reason) in [
        (
            "x = c64[<=8] parameter(0)  ROOT r = c64[<=8] fft(x), fft_type=FFT, fft_length={8}",
            "only the batch dimensions",
        ),
        ("x = f32[<=12] parameter(0)  ROOT r = f32[<=3,<=4] reshape(x)", "use dynamic-reshape"),
        ("x = f32[<=4] parameter(0)  ROOT r = f32[4] negate(x)", "f32[<=4] is passed on as f32[4]"),
    ] {
        let faults = reduced_to_core(&module("", entry)).unwrap_err();
        assert!(faults.0[0].span.is_some() && faults.to_string().contains(reason), "{faults}");
    }
}
