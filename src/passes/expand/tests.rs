use crate::array::{Array, ArrayShape, ElementType, Scalar, Tolerance};
use crate::hlo::{Contraction, Op};
use crate::passes::tests::{check, check_on, check_sized, module, reduced_to_core};

const EXACT: Tolerance = Tolerance { rtol: 0.0, atol: 0.0 };

#[test]
fn a_sparse_product_skips_empty_rows_and_padding() {
    for (ty, dense, result) in [("f32", "4,3", "5,3"), ("s32", "4", "5"), ("c64", "4,1", "5,1"), ("f32", "4,0", "5,0")]
    {
        let entry = format!(
            "values = {ty}[6] parameter(0)  dense = {ty}[{dense}] parameter(1)
            starts = s32[6] constant({{0, 0, 2, 2, 5, 5}})  columns = s32[6] constant({{3, 0, 1, 1, 2, 4}})
            ROOT r = {ty}[{result}] custom-call(values, starts, columns, dense),
              custom_call_target=\"cpu_csr_sparse_dense_ffi\", api_version=API_VERSION_TYPED_FFI"
        );
        check("", &entry);
    }
}

#[test]
fn batch_norm() {
    check(
        "",
        "x = f32[3,4,5] parameter(0)  scale = f32[4] parameter(1)  offset = f32[4] parameter(2)
        g = f32[3,4,5] parameter(3)  variance = f32[4] multiply(offset, offset)
        i = f32[3,4,5] batch-norm-inference(x, scale, offset, scale, variance), epsilon=0.01, feature_index=1
        t = (f32[3,4,5], f32[4], f32[4]) batch-norm-training(x, scale, offset), epsilon=0.01, feature_index=1
        d = (f32[3,4,5], f32[4], f32[4]) batch-norm-grad(x, scale, offset, variance, g), epsilon=0.5, feature_index=1
        ROOT r = (f32[3,4,5], (f32[3,4,5], f32[4], f32[4]), (f32[3,4,5], f32[4], f32[4])) tuple(i, t, d)",
    );
}

#[test]
fn a_map_is_elementwise_where_its_callee_is_and_a_loop_elsewhere() {
    let simple = "f { a = f32[] parameter(0)  b = s32[] parameter(1)  c = f32[] convert(b)  k = f32[1] constant({3})
        s = f32[] reshape(k)  m = f32[] multiply(a, s)  ROOT r = f32[] subtract(m, c) }";
    let with_arrays = "f { a = f32[] parameter(0)  b = s32[] parameter(1)  v = f32[4] constant({1, 2, 4, 8})
        s = f32[2] dynamic-slice(v, b), dynamic_slice_sizes={2}
        ROOT r = f32[] reduce(s, a), dimensions={0}, to_apply=add }";
    let entry = "x = f32[2,3] parameter(0)  y = s32[2,3] parameter(1)
        ROOT r = f32[2,3] map(x, y), dimensions={0,1}, to_apply=f";
    for (callee, loops) in [(simple, false), (with_arrays, true)] {
        check(callee, entry);
        let reduced = reduced_to_core(&module(callee, entry)).unwrap();
        assert_eq!(reduced.entry().insts.iter().any(|inst| matches!(inst.op, Op::While { .. })), loops);
    }
}

#[test]
fn a_combiner_may_branch() {
    let computations = "first { t = (f32[], f32[]) parameter(0)  ROOT r = f32[] get-tuple-element(t), index=0 }
        second { t = (f32[], f32[]) parameter(0)  ROOT r = f32[] get-tuple-element(t), index=1 }
        larger { a = f32[] parameter(0)  b = f32[] parameter(1)  t = (f32[], f32[]) tuple(a, b)
            p = pred[] compare(a, b), direction=GE
            ROOT r = f32[] conditional(p, t, t), true_computation=first, false_computation=second }
        opposite { x = f32[] parameter(0)  ROOT r = f32[] negate(x) }
        by_number { a = f32[] parameter(0)  n = s32[] parameter(1)  one = f32[] constant(1)  t = (f32[], f32[]) tuple(a, one)
            ROOT r = f32[] conditional(n, t, t, a), branch_computations={first, second, opposite} }";
    let entry = "x = f32[40] parameter(0)  n = s32[40] parameter(1)  least = f32[] constant(-inf)
        a = f32[] reduce(x, least), dimensions={0}, to_apply=larger  b = f32[40] map(x, n), dimensions={0}, to_apply=by_number
        ROOT r = (f32[], f32[40]) tuple(a, b)";
    check(computations, entry);
    let reduced = reduced_to_core(&module(computations, entry)).unwrap();
    assert!(
        reduced.post_order().into_iter().all(|id| id == reduced.entry || super::map::is_all_scalar_code(&reduced[id]))
    );
}

#[test]
fn scan() {
    let body = "step { x = f32[2] parameter(0)  c = f32[2] parameter(1)  n = f32[2] subtract(x, c)
        o = f32[2] multiply(n, x)  ROOT r = (f32[2], f32[2]) tuple(o, n) }";
    for (length, reverse) in [(5, false), (5, true), (0, false)] {
        let entry = format!(
            "x = f32[2,{length}] parameter(0)  c = f32[2] parameter(1)
            ROOT r = (f32[2,{length}], f32[2]) scan(x, c), dimensions={{1}}, num_carries=1, is_reverse={reverse},
                to_apply=step"
        );
        check(body, &entry);
    }
}

#[test]
fn top_k_keeps_the_earlier_of_equal_values() {
    for (ty, length, k) in
        [("f32", 9, 4), ("s32", 9, 9), ("s32", 301, 3), ("bf16", 700, 2), ("f32", 5000, 1), ("u8", 70, 0)]
    {
        for largest in [true, false] {
            let entry = format!(
                "x = {ty}[2,{length}] parameter(0)  ROOT r = ({ty}[2,{k}], s32[2,{k}]) topk(x), k={k}, largest={largest}"
            );
            check_sized(&module("", &entry), &[1.0], EXACT);
        }
    }
}

#[test]
fn top_k_sorts_only_a_part_of_a_long_row() {
    let whole = module("", "x = f32[1000000] parameter(0)  ROOT r = (f32[31250], s32[31250]) topk(x), k=31250");
    let reduced = crate::passes::tests::reduced_to_core(&whole).unwrap();
    let sorts = reduced.entry().insts.iter().filter(|inst| matches!(inst.op, Op::Sort { .. }));
    let sorted: i64 = sorts.map(|sort| sort.shape.arrays()[0].element_count()).sum();
    assert!((31250..400_000).contains(&sorted), "{sorted}");
}

#[test]
fn top_k_orders_nans_and_zeros_totally() {
    let values = (0..400).map(|position| match position {
        7 => 0.0,
        3 => -0.0,
        399 => f64::NAN,
        _ => -f64::NAN,
    });
    let row = Array::from_values(ArrayShape::new(ElementType::F32, [400]), values.map(Scalar::Float));
    check_on(&module("", "x = f32[400] parameter(0)  ROOT r = (f32[5], s32[5]) topk(x), k=5"), &[row], EXACT);
}

#[test]
fn top_k_custom_calls() {
    check(
        "gt { a = f32[] parameter(0)  b = f32[] parameter(1)  i = s32[] parameter(2)  j = s32[] parameter(3)
            ROOT r = pred[] compare(a, b), direction=GT }",
        r#"x = f32[6,4] parameter(0)  i = s32[6,4] iota(), iota_dimension=0  v = f32[] constant(-inf)  z = s32[] constant(0)
        t = (f32[6,2], s32[6,2]) custom-call(x), custom_call_target="TopK"
        a = (f32[3,4], s32[3,4]) custom-call(x, i, v, z), custom_call_target="ApproxTopK", called_computations={gt},
            backend_config={reduction_dim = 0 : i64, top_k = 3 : i64}
        ROOT r = ((f32[6,2], s32[6,2]), (f32[3,4], s32[3,4])) tuple(t, a)"#,
    );
}

#[test]
fn ragged_dots() {
    let batched = "lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}";
    for (lhs, rhs, sizes, result, dims) in [
        (
            "7,3",
            "3,4,2",
            "s32[4] constant({2, 0, 3, 1})",
            "7,2",
            "lhs_contracting_dims={1}, rhs_contracting_dims={0}, lhs_ragged_dims={0}, rhs_group_dims={1}".into(),
        ),
        (
            "2,5,3",
            "2,3,4,2",
            "s32[2,2] constant({{1, 4}, {3, 1}})",
            "2,5,4",
            format!("{batched}, lhs_ragged_dims={{1}}, rhs_group_dims={{3}}"),
        ),
        (
            "2,3,6",
            "2,6,4",
            "s64[2,3] constant({{1, 4, 1}, {3, 0, 1}})",
            "3,2,3,4",
            format!("{batched}, lhs_ragged_dims={{2}}"),
        ),
        ("2,3,6", "2,6,4", "s32[2] constant({4, 1})", "2,2,3,4", format!("{batched}, lhs_ragged_dims={{2}}")),
        (
            "2,9,3,4",
            "3,4,5",
            "s32[2,3] constant({{1, 4, 4}, {7, 0, 1}})",
            "2,9,3,5",
            "lhs_contracting_dims={3}, rhs_contracting_dims={1}, lhs_ragged_dims={1}, rhs_group_dims={0}".into(),
        ),
        (
            "2,9,3,4",
            "3,5,2,9",
            "s32[2,3] constant({{1, 4, 4}, {7, 0, 1}})",
            "3,4,5",
            "lhs_contracting_dims={0,1,2}, rhs_contracting_dims={2,3,0}, lhs_ragged_dims={1}".into(),
        ),
        ("4,3,2", "4,2,5", "s32[2] constant({1, 2})", "4,3,5", format!("{batched}, lhs_ragged_dims={{0}}")),
    ] {
        let operands = format!("a = f32[{lhs}] parameter(0)  b = f32[{rhs}] parameter(1)  g = {sizes}");
        check("", &format!("{operands}  ROOT r = f32[{result}] ragged-dot(a, b, g), {dims}"));
    }
}

/// For 100 ragged rows and a ragged depth of 100: the result's sizes, the right operand's, and the attributes.
const RAGGED_MODES: [(&str, [i64; 3], &str); 2] = [
    ("100,6", [5, 4, 6], "lhs_contracting_dims={1}, rhs_contracting_dims={1}, lhs_ragged_dims={0}, rhs_group_dims={0}"),
    ("5,4,2,3", [100, 2, 3], "lhs_contracting_dims={0}, rhs_contracting_dims={0}, lhs_ragged_dims={0}"),
];

#[test]
fn ragged_dots_keep_groups_of_any_sizes_apart() {
    let lists = [[20; 5], [0, 0, 100, 0, 0], [1, 1, 1, 1, 96], [0; 5], [33, 0, 7, 25, 0], [49, -3, 49, 49, 1000]];
    for ((result, rhs, dims), sizes) in RAGGED_MODES.iter().flat_map(|mode| lists.map(|sizes| (mode, sizes))) {
        let shapes = [&[100, 4][..], rhs].map(|dims| ArrayShape::new(ElementType::F32, dims));
        let entry = format!(
            "a = {} parameter(0)  b = {} parameter(1)  g = s32[5] parameter(2)
            ROOT r = f32[{result}] ragged-dot(a, b, g), {dims}",
            shapes[0], shapes[1]
        );
        let [lhs, rhs] = shapes.map(|shape| {
            let count = shape.element_count();
            let number = |at: i64| if at == count / 3 || at == count - 1 { f64::NAN } else { (at * at % 17) as f64 };
            Array::from_values(shape, (0..count).map(number).map(Scalar::Float))
        });
        let sizes = Array::from_values(ArrayShape::new(ElementType::S32, [5]), sizes.map(Scalar::Int));
        check_on(&module("", &entry), &[lhs, rhs, sizes], EXACT);
    }
}

#[test]
fn a_ragged_depth_with_large_products_holds_one_at_a_time() {
    let entry =
        "a = f32[512,2048] parameter(0)  g = s32[4] parameter(1)  ROOT r = f32[4,2048,2048] ragged-dot(a, a, g),
        lhs_contracting_dims={0}, rhs_contracting_dims={0}, lhs_ragged_dims={0}";
    let reduced = reduced_to_core(&module("", entry)).unwrap();
    let insts = reduced.post_order().into_iter().flat_map(|id| &reduced[id].insts);
    let products = Vec::from_iter(insts.filter(|inst| matches!(inst.op, Op::Dot(_))).map(|it| &it.shape.array().dims));
    assert_eq!(products, [&[1, 2048, 2048]]);
}

#[test]
fn ragged_dots_multiply_each_row_about_once() {
    for (rhs, result, dims) in [
        ("64,32,32", "16384,32", "lhs_contracting_dims={1}, rhs_contracting_dims={1}, rhs_group_dims={0}"),
        ("16384,32", "64,32,32", "lhs_contracting_dims={0}, rhs_contracting_dims={0}"),
    ] {
        let entry = format!(
            "a = f32[16384,32] parameter(0)  b = f32[{rhs}] parameter(1)  g = s32[64] parameter(2)
            ROOT r = f32[{result}] ragged-dot(a, b, g), lhs_ragged_dims={{0}}, {dims}"
        );
        let reduced = reduced_to_core(&module("", &entry)).unwrap();
        let dots = reduced.entry().ids().filter_map(|id| Contraction::of(reduced.entry(), id));
        let rows = dots.map(|dot| dot.sizes().multiply_adds()).sum::<i64>() / (32 * 32);
        assert!((16384..2 * 16384).contains(&rows), "{rows} rows");
    }
}

#[test]
fn scaled_dot() {
    check(
        "",
        "a = f8e4m3fn[4,8] parameter(0)  b = bf16[8,3] parameter(1)  one = bf16[] constant(1)
        s = f8e8m0fnu[2,2] constant({{1, 4}, {0.5, 2}})
        ROOT r = f32[4,3] scaled-dot(a, b, s, one), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
    );
}

#[test]
fn dot_algorithms() {
    for algorithm in ["bf16_bf16_f32", "f16_f16_f32", "tf32_tf32_f32", "bf16_bf16_f32_x6", "f32_f32_f32", "f64_f64_f64"]
    {
        let entry = format!(
            "a = f32[4,8] parameter(0)  b = f32[8,3] parameter(1)
            ROOT r = f32[4,3] dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}, algorithm=dot_{algorithm}"
        );
        check("", &entry);
    }
}

#[test]
fn bitcasts_between_widths() {
    for (wide, narrow) in [
        ("u64[3]", "s16[3,4]"),
        ("f32[2,3]", "u8[2,3,4]"),
        ("f64[]", "u32[2]"),
        ("u8[5]", "s4[5,2]"),
        ("u16[2]", "u2[2,8]"),
        ("u32[2]", "f4e2m1fn[2,8]"),
    ] {
        for (from, to) in [(wide, narrow), (narrow, wide)] {
            let entry = format!("x = {from} parameter(0)  ROOT r = {to} bitcast-convert(x)");
            check_sized(&module("", &entry), &[1.0], EXACT);
        }
    }
}

#[test]
fn bit_generators() {
    for algorithm in ["rng_three_fry", "rng_philox", "rng_default"] {
        for (words, shape) in
            [(2, "u32[]"), (2, "u32[3,4,2]"), (3, "u32[3,5,5]"), (2, "u64[3,3]"), (3, "u8[7]"), (2, "s16[0,3]")]
        {
            let entry = format!(
                "s = u64[{words}] parameter(0)  ROOT r = (u64[{words}], {shape}) rng-bit-generator(s), algorithm={algorithm}"
            );
            let module = module("", &entry);
            check_sized(&module, &[1.0], EXACT);
            let about_to_carry =
                Array::from_values(ArrayShape::new(ElementType::U64, [words]), (0..words).map(|_| Scalar::Int(-2)));
            check_on(&module, &[about_to_carry], EXACT);
        }
    }
}

#[test]
fn distributions() {
    for (ty, distribution) in [
        ("f32", "uniform"),
        ("bf16", "uniform"),
        ("f64", "uniform"),
        ("s8", "uniform"),
        ("s64", "uniform"),
        ("f32", "normal"),
        ("f64", "normal"),
    ] {
        let entry = format!(
            "a = {ty}[] constant(-3)  b = {ty}[] constant(100)  ROOT r = {ty}[5,7] rng(a, b), distribution=rng_{distribution}"
        );
        check("", &entry);
    }
}

#[test]
fn the_random_state_passes_through_conditions_bodies_branches_and_maps() {
    let draw = "lo = f32[] constant(0)  hi = f32[] constant(1)  u = f32[] rng(lo, hi), distribution=rng_uniform";
    check(
        &format!(
            "noisy {{ x = f32[] parameter(0)  {draw}  ROOT r = f32[] add(x, u) }}
            quiet {{ ROOT x = f32[] parameter(0) }}
            proceed {{ x = f32[] parameter(0)  {draw}  s = f32[] add(x, u)  limit = f32[] constant(6)
                ROOT r = pred[] compare(s, limit), direction=LT }}
            step {{ x = f32[] parameter(0)  {draw}  half = f32[] constant(0.5)  p = pred[] compare(u, half), direction=LT
                ROOT r = f32[] conditional(p, x, x), true_computation=noisy, false_computation=quiet }}"
        ),
        "x = f32[] parameter(0)  v = f32[3] parameter(1)
        w = f32[] while(x), condition=proceed, body=step
        s = u64[2] rng-get-and-update-state(), delta=5
        m = f32[3] map(v), dimensions={0}, to_apply=noisy
        ROOT r = (f32[], u64[2], f32[3]) tuple(w, s, m)",
    );
}

#[test]
fn gamma_functions() {
    let special = [0.0, -3.0, 1.0, 2.0, 1e-30, -1e-30, 1e30, -2.5, -170.25, 9.999, 10.0, f64::INFINITY, f64::NAN];
    let values: Vec<f64> = (-60..120).map(|step| f64::from(step) * 0.173).chain(special).collect();
    for (ty, rtol, atol) in [(ElementType::F32, 2e-7, 0.0), (ElementType::F64, 1e-14, 1e-14)] {
        let shape = ArrayShape::new(ty, [values.len() as i64]);
        for target in ["cpu_lgamma_ffi", "cpu_digamma_ffi"] {
            let entry =
                format!(r#"x = {shape} parameter(0)  ROOT r = {shape} custom-call(x), custom_call_target="{target}""#);
            let argument = Array::from_values(shape.clone(), values.iter().copied().map(Scalar::Float));
            check_on(&module("", &entry), &[argument], Tolerance { rtol, atol });
        }
    }
}

#[test]
fn identities_and_collectives_on_one_device() {
    check(
        "",
        r#"x = f32[4,2] parameter(0)  y = f32[5,2] parameter(1)  t = token[] after-all()
        a = f32[4,2] custom-call(x), custom_call_target="Sharding"
        b = f32[4,2] add-dependency(a, t)  c = f32[4,2] opt-barrier(b)  d = f32[4,2] copy(c)
        e = f32[4,2] all-reduce(d), replica_groups={}, to_apply=add
        f = f32[4,2] all-gather(e), replica_groups={{0}}, dimensions={0}
        g = f32[4,2] collective-permute(f), source_target_pairs={{0,0}}
        z = f32[4,2] collective-permute(f), source_target_pairs={}
        from = s32[2] constant({2, 0})  sizes = s32[2] constant({2, 1})  to = s32[2] constant({0, 4})
        h = f32[5,2] ragged-all-to-all(g, y, from, sizes, to, sizes), replica_groups={{0}}
        id = u32[] replica-id()
        ROOT r = (f32[4,2], f32[5,2], u32[]) tuple(z, h, id)"#,
    );
}

#[test]
fn long_cumulative_windows_become_short_ones() {
    for (length, combiner, init) in [(137, "add", "0"), (600, "add", "0"), (192, "max", "0.5")] {
        for pad in [format!("{}_0", length - 1), format!("0_{}", length - 1)] {
            let entry = format!(
                "x = f32[{length},2] parameter(0)  z = f32[] constant({init})
                ROOT r = f32[{length},2] reduce-window(x, z), window={{size={length}x1 pad={pad}x0_0}}, to_apply={combiner}"
            );
            let module = module("", &entry);
            check_sized(&module, &[1.0], Tolerance { rtol: 1e-5, atol: 1e-4 });
            for inst in &reduced_to_core(&module).unwrap().entry().insts {
                assert!(
                    !matches!(&inst.op, Op::ReduceWindow { window, .. } if window.iter().any(|dim| dim.size > 128))
                );
            }
        }
    }
}

#[test]
fn a_cumulative_window_keeps_its_order_and_counts_its_start_once() {
    check(
        "last_positive { a = f32[] parameter(0)  i = s32[] parameter(1)  b = f32[] parameter(2)  j = s32[] parameter(3)
            zero = f32[] constant(0)  p = pred[] compare(b, zero), direction=GT
            v = f32[] select(p, b, a)  n = s32[] add(i, j)  ROOT r = (f32[], s32[]) tuple(v, n) }",
        "x = f32[50] parameter(0)  y = s32[50] parameter(1)  z = f32[] constant(0)  n = s32[] constant(0)
        one = f32[] constant(1)
        f = (f32[50], s32[50]) reduce-window(x, y, z, n), window={size=50 pad=49_0}, to_apply=last_positive
        b = (f32[50], s32[50]) reduce-window(x, y, z, n), window={size=50 pad=0_49}, to_apply=last_positive
        s = f32[50] reduce-window(x, one), window={size=50 pad=49_0}, to_apply=add
        ROOT r = ((f32[50], s32[50]), (f32[50], s32[50]), f32[50]) tuple(f, b, s)",
    );
}
