use crate::array::{Array, ArrayShape, ElementType, Scalar, Tolerance};
use crate::passes::tests::{check, check_on, module, run_reduced};
use crate::runtime::HostIo;
use num_complex::Complex64;

const TYPES: [(ElementType, f64); 2] = [(ElementType::C64, 4e-6), (ElementType::C128, 1e-14)];

const COMBINERS: &str = "
    sum { a = c64[] parameter(0)  b = c64[] parameter(1)  ROOT r = c64[] add(a, b) }
    product { a = c64[] parameter(0)  b = c64[] parameter(1)  ROOT r = c64[] multiply(a, b) }
    longer { a = c64[] parameter(0)  b = c64[] parameter(1)  x = f32[] abs(a)  y = f32[] abs(b)
        ROOT r = pred[] compare(x, y), direction=GE }";

fn array(ty: ElementType, values: &[Complex64]) -> Array {
    Array::from_values(ArrayShape::new(ty, [values.len() as i64]), values.iter().copied().map(Scalar::Complex))
}

/// Every pair of `parts`, with every choice of signs.
fn grid(parts: &[f64]) -> Vec<Complex64> {
    let signed = || parts.iter().flat_map(|&part| [part, -part]);
    signed().flat_map(|re| signed().map(move |im| Complex64::new(re, im))).collect()
}

#[track_caller]
fn check_function(name: &str, ty: ElementType, operands: &[&[Complex64]], rtol: f64) {
    let arguments: Vec<Array> = operands.iter().map(|values| array(ty, values)).collect();
    let shape = arguments[0].shape();
    let result = if name == "abs" { shape.with_type(ty.part()) } else { shape.clone() };
    let (second, names) =
        if operands.len() == 2 { (format!("y = {shape} parameter(1)"), "x, y") } else { (String::new(), "x") };
    let entry = format!("x = {shape} parameter(0)  {second}  ROOT r = {result} {name}({names})");
    // The interpreter works in f64, so it is no finer than that where terms cancel.
    let atol = if ty == ElementType::C128 { f64::EPSILON } else { 1e-37 };
    check_on(&module("", &entry), &arguments, Tolerance { rtol, atol });
}

#[test]
fn functions_on_the_axes_the_cuts_and_between() {
    let values = grid(&[0.0, 1e-6, 0.3, 0.9, 1.0, 2.5, 30.0]);
    let names = "abs negate sign sqrt rsqrt cbrt exponential exponential-minus-one exp2 log log2 log-plus-one logistic \
        sine cosine tan sinh cosh tanh asin acos asinh acosh atanh";
    for name in names.split_whitespace() {
        TYPES.iter().for_each(|&(ty, rtol)| check_function(name, ty, &[&values], rtol));
    }
}

#[test]
fn nothing_overflows_or_underflows_before_the_result_does() {
    let values = grid(&[0.0, 1e-36, 1e-20, 1.0, 1e20, 2e38]);
    for name in ["abs", "sign", "sqrt", "rsqrt", "log", "log-plus-one", "asin", "acos", "acosh", "atanh"] {
        check_function(name, ElementType::C64, &[&values], 4e-6);
    }
    check_function("exponential", ElementType::C64, &[&[Complex64::new(88.9, 0.8)]], 4e-6);
    check_function("tanh", ElementType::C64, &[&grid(&[0.0, 1.0, 60.0, 500.0])], 4e-6);
    let extreme = grid(&[1e-30, 3e-30]).into_iter().chain(grid(&[1e30, 3e30])).collect::<Vec<_>>();
    let turned: Vec<Complex64> = extreme.iter().map(|z| z * Complex64::new(0.5, 2.0)).collect();
    check_function("divide", ElementType::C64, &[&extreme, &turned], 4e-6);
}

#[test]
fn binary_functions() {
    let values = grid(&[0.0, 1.0, 1.75]);
    let (lhs, rhs): (Vec<Complex64>, Vec<Complex64>) =
        values.iter().flat_map(|&x| values.iter().map(move |&y| (x, y))).unzip();
    for name in ["add", "subtract", "multiply", "divide", "power"] {
        TYPES.iter().for_each(|&(ty, rtol)| check_function(name, ty, &[&lhs, &rhs], rtol));
    }
    check("", "x = c64[20] parameter(0)  y = c64[20] parameter(1)  ROOT r = c64[20] atan2(x, y)");
}

/// The values are those of C99's annex G.
#[test]
fn infinities() {
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    for (expression, [re, im], expected) in [
        ("sqrt(x)", [-inf, 2.0], [0.0, inf]),
        ("sqrt(x)", [nan, -inf], [inf, -inf]),
        ("exponential(x)", [inf, 0.0], [inf, 0.0]),
        ("exponential(x)", [-inf, 1.0], [0.0, 0.0]),
        ("log(x)", [0.0, 0.0], [-inf, 0.0]),
        ("tanh(x)", [-inf, nan], [-1.0, 0.0]),
        ("divide(one, x)", [inf, inf], [0.0, 0.0]),
        ("divide(one, x)", [0.0, 0.0], [inf, inf]),
    ] {
        let entry = format!("x = c64[1] parameter(0)  one = c64[1] constant({{(1, 1)}})  ROOT r = c64[1] {expression}");
        let argument = array(ElementType::C64, &[Complex64::new(re, im)]);
        let result = run_reduced(&module("", &entry), &[argument], &mut HostIo::default())[0].get(0).to_complex();
        assert_eq!([result.re, result.im], expected, "{expression} of {re}, {im}");
    }
}

#[test]
fn conversions_parts_and_selection() {
    check(
        "",
        "z = c64[4] parameter(0)  x = f32[4] parameter(1)  n = s32[4] parameter(2)  p = pred[4] parameter(3)
        wide = c128[4] convert(z)  from_int = c64[4] convert(n)  made = c64[4] complex(x, x)
        chosen = c64[4] select(p, z, made)  same = pred[4] compare(chosen, z), direction=EQ
        im = f32[4] imag(z)  own = f32[4] real(x)  none = f32[4] imag(x)  counted = c64[4] iota(), iota_dimension=0
        ROOT r = (c128[4], c64[4], pred[4], f32[4], f32[4], f32[4], c64[4]) tuple(wide, from_int, same, im, own, none, counted)",
    );
}

#[test]
fn data_movement() {
    check(
        "",
        "z = c64[3,4] parameter(0)  i = s32[] parameter(1)  rows = s32[5] parameter(2)  k = c64[] constant((2, -3))
        t = c64[4,3] transpose(z), dimensions={1,0}  v = c64[4,3] reverse(t), dimensions={0}
        p = c64[4,6] pad(v, k), padding=0_0x1_0_1  c = c64[4,9] concatenate(p, t), dimensions={1}
        s = c64[2,2] dynamic-slice(c, i, i), dynamic_slice_sizes={2,2}  u = c64[3,4] dynamic-update-slice(z, s, i, i)
        ROOT g = c64[5,4] gather(u, rows), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0},
            index_vector_dim=1, slice_sizes={1,4}",
    );
}

#[test]
fn combiners() {
    for combiner in ["sum", "product"] {
        let entry = format!(
            "z = c64[4,3] parameter(0)  u = c64[2,3] parameter(1)  i = s32[2] constant({{3, 3}})  k = c64[] constant((1, 0))
            a = c64[3] reduce(z, k), dimensions={{0}}, to_apply={combiner}
            w = c64[2,3] reduce-window(z, k), window={{size=2x1 stride=2x1}}, to_apply={combiner}
            s = c64[4,3] scatter(z, i, u), update_window_dims={{1}}, inserted_window_dims={{0}},
                scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply={combiner}
            e = c64[4,3] select-and-scatter(z, u, k), window={{size=3x2 stride=2x1 pad=0_1x1_0}}, select=longer, scatter={combiner}
            ROOT r = (c64[3], c64[2,3], c64[4,3], c64[4,3]) tuple(a, w, s, e)"
        );
        check(COMBINERS, &entry);
    }
}

#[test]
fn real_and_complex_operands_together() {
    check(
        "by_imag { i = s32[] parameter(0)  j = s32[] parameter(1)  a = c64[] parameter(2)  b = c64[] parameter(3)
            x = f32[] imag(a)  y = f32[] imag(b)  ROOT r = pred[] compare(x, y), direction=LT }
        both { a = c64[] parameter(0)  i = s32[] parameter(1)  b = c64[] parameter(2)  j = s32[] parameter(3)
            c = c64[] add(a, b)  k = s32[] maximum(i, j)  ROOT r = (c64[], s32[]) tuple(c, k) }",
        "n = s32[6] parameter(0)  z = c64[6] parameter(1)  zero = c64[] constant((0, 0))  least = s32[] constant(-9)
        s = (s32[6], c64[6]) sort(n, z), dimensions={0}, to_apply=by_imag
        t = (c64[], s32[]) reduce(z, n, zero, least), dimensions={0}, to_apply=both
        ROOT r = ((s32[6], c64[6]), (c64[], s32[])) tuple(s, t)",
    );
}

#[test]
fn contractions() {
    check(
        "",
        "a = c64[2,5,3] parameter(0)  b = c64[2,3,4] parameter(1)
        d = c64[2,5,4] dot(a, b), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}
        c = c64[2,4,4] convolution(a, b), window={size=2}, dim_labels=b0f_0io->b0f
        ROOT r = (c64[2,5,4], c64[2,4,4]) tuple(d, c)",
    );
}

#[test]
fn loops_branches_and_nested_tuples() {
    check(
        "more { s = (s32[], (c64[2])) parameter(0)  i = s32[] get-tuple-element(s), index=0  n = s32[] constant(9)
            ROOT r = pred[] compare(i, n), direction=LT }
        square_root { z = c64[2] parameter(0)  ROOT r = c64[2] sqrt(z) }
        opposite { z = c64[2] parameter(0)  ROOT r = c64[2] negate(z) }
        step { s = (s32[], (c64[2])) parameter(0)  i = s32[] get-tuple-element(s), index=0  two = s32[] constant(2)
            t = (c64[2]) get-tuple-element(s), index=1  z = c64[2] get-tuple-element(t), index=0
            b = s32[] and(i, two)  next = s32[] add(i, two)
            y = c64[2] conditional(b, z, z), branch_computations={square_root, opposite}
            u = (c64[2]) tuple(y)  ROOT r = (s32[], (c64[2])) tuple(next, u) }",
        "s = (s32[], (c64[2])) parameter(0)  ROOT r = (s32[], (c64[2])) while(s), condition=more, body=step",
    );
}

#[test]
fn the_host_sees_interleaved_parts() {
    let module = module(
        "",
        "t = token[] after-all()  fed = (c64[2], token[]) infeed(t)  z = c64[2] get-tuple-element(fed), index=0
        u = token[] get-tuple-element(fed), index=1  square = c64[2] multiply(z, z)
        ROOT r = token[] outfeed(square, u), outfeed_shape=c64[2]",
    );
    let pairs =
        |values: [f64; 4]| Array::from_values(ArrayShape::new(ElementType::F32, [2, 2]), values.map(Scalar::Float));
    let mut host = HostIo::default();
    host.feed(None, pairs([1.0, 2.0, 0.0, 3.0]));
    run_reduced(&module, &[], &mut host);
    assert_eq!(host.sent()[&None], [pairs([-3.0, 4.0, -9.0, 0.0])]);
}
