//! The skeletons, against the interpreter at awkward sizes.

use super::differential::back_ends;
use crate::array::{Array, ArrayShape, ElementType, Scalar, Shape, Tolerance};
use crate::driver::compile;
use crate::runtime::{Executable, HostIo};
use crate::{import, interpreter};
use fastrand::Rng;
use num_complex::Complex64;

const EXACT: Option<Tolerance> = Some(Tolerance { rtol: 0.0, atol: 0.0 });

/// Without a tolerance, the bits must agree.
#[track_caller]
fn check(computations: &str, entry: &str, argument: fn(&ArrayShape, &mut Rng) -> Array, tolerance: Option<Tolerance>) {
    let text = format!("HloModule test\n{computations}\nENTRY main {{\n{entry}\n}}");
    let module = import::parse_text(&text).unwrap_or_else(|faults| panic!("{faults}\n{text}"));
    let mut rng = Rng::with_seed(3);
    let parameters = module.entry().parameter_shapes().flat_map(Shape::arrays);
    let arguments: Vec<Array> = parameters.map(|shape| argument(shape, &mut rng)).collect();
    let expected = interpreter::run(&module, &arguments, &mut HostIo::default()).unwrap();
    for (name, options, loads) in back_ends() {
        let artifact = compile(module.clone(), &options, "model", &|_| {}).unwrap();
        for load in loads {
            let results = Executable::load(&artifact, &load).unwrap().run(&arguments, &mut HostIo::default()).unwrap();
            match tolerance {
                None => assert!(results == expected, "{name}: {text}"),
                Some(tolerance) => {
                    let mismatch = results.iter().zip(&expected).find_map(|(got, want)| tolerance.mismatch(got, want));
                    mismatch.inspect(|mismatch| panic!("{name}: {mismatch}\n{text}"));
                }
            }
        }
    }
}

/// Any bits, among many ties, zeros of both signs, infinities and NaNs.
fn awkward(shape: &ArrayShape, rng: &mut Rng) -> Array {
    let mut array = numbers(shape, rng);
    let special = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY].map(Scalar::Float);
    let special = special.map(|value| Array::scalar(shape.ty, value).bits(0));
    for position in 0..array.element_count() {
        match rng.u8(..8) {
            0 => array.set_bits(position, special[rng.usize(..4)]),
            1..4 => array.set_bits(position, rng.u128(..1 << shape.ty.bits())),
            _ => {}
        }
    }
    array
}

/// Small whole numbers, whose sums are exact, with zeros of both signs.
fn numbers(shape: &ArrayShape, rng: &mut Rng) -> Array {
    let number = |_| Scalar::Float(f64::from(rng.u8(..4)) * if rng.bool() { 1.0 } else { -1.0 });
    Array::from_values(shape.clone(), (0..shape.element_count()).map(number))
}

fn fractions(shape: &ArrayShape, rng: &mut Rng) -> Array {
    let number = |_| Scalar::Complex(Complex64::new(rng.f64() - 0.5, rng.f64() - 0.5));
    Array::from_values(shape.clone(), (0..shape.element_count()).map(number))
}

/// Sorts keys of type `ty` along `dim`, with their positions. `comparator` sees keys `a`, `b` and positions `i`, `j`.
#[track_caller]
fn check_sort(ty: &str, dims: &str, dim: usize, comparator: &str, keys: fn(&ArrayShape, &mut Rng) -> Array) {
    let less = format!(
        "less {{ a = {ty}[] parameter(0)  b = {ty}[] parameter(1)  i = s32[] parameter(2)  j = s32[] parameter(3)
        {comparator} }}"
    );
    let entry = format!(
        "x = {ty}[{dims}] parameter(0)  p = s32[{dims}] iota(), iota_dimension={dim}
        ROOT r = ({ty}[{dims}], s32[{dims}]) sort(x, p), dimensions={{{dim}}}, is_stable=true, to_apply=less"
    );
    check(&less, &entry, keys, None);
}

#[test]
fn every_type_of_key_sorts_stably_in_short_and_long_rows() {
    for ty in ["pred", "s4", "u8", "s16", "u32", "s64", "f8e4m3fn", "f16", "bf16", "f32", "f64"] {
        let order = if ty.contains('f') { ", type=TOTALORDER" } else { "" };
        for (dims, dim, direction) in [("3,13", 1, "GT"), ("421,2", 0, "LT")] {
            check_sort(ty, dims, dim, &format!("ROOT r = pred[] compare(a, b), direction={direction}{order}"), awkward);
        }
    }
}

#[test]
fn zeros_are_equal_in_the_partial_order() {
    for (ty, dims) in [("f32", "9,1"), ("f32", "2,5"), ("bf16", "2,301"), ("f64", "2,401")] {
        check_sort(ty, dims, 1, "ROOT r = pred[] compare(b, a), direction=LT", numbers);
    }
}

#[test]
fn keys_may_be_computed_and_several() {
    let canonical = "zero = f32[] constant(0)  nan = f32[] constant(nan)
        az = pred[] compare(a, zero), direction=EQ  an = pred[] compare(a, a), direction=NE
        bz = pred[] compare(b, zero), direction=EQ  bn = pred[] compare(b, b), direction=NE
        a1 = f32[] select(az, zero, a)  a2 = f32[] select(an, nan, a1)
        b1 = f32[] select(bz, zero, b)  b2 = f32[] select(bn, nan, b1)
        first = pred[] compare(a2, b2), direction=LT, type=TOTALORDER
        tie = pred[] compare(a2, b2), direction=EQ, type=TOTALORDER
        second = pred[] compare(i, j), direction=GT  rest = pred[] and(tie, second)
        ROOT r = pred[] or(first, rest)";
    for dims in ["9,37", "1,523", "1,16391"] {
        check_sort("f32", dims, 1, canonical, awkward);
    }
}

#[test]
fn long_rows_are_sorted_in_parts() {
    check_sort("s16", "24581,2", 0, "ROOT r = pred[] compare(a, b), direction=GT", awkward);
}

#[test]
fn a_comparator_whose_sides_differ_has_no_key() {
    let comparator = "one = s32[] constant(1)  c = s32[] add(a, one)  ROOT r = pred[] compare(c, b), direction=LE";
    check_sort("s32", "2,45", 1, comparator, numbers);
}

#[test]
fn top_k_takes_the_earliest_of_equal_values() {
    for (ty, rows, length, k, largest) in [
        ("f32", "3,5", 5, 1, true),
        ("f32", "7", 67, 16, false),
        ("bf16", "2", 1031, 9, true),
        ("u32", "5", 64, 2, true),
        ("s8", "1", 70001, 3, false),
        ("f64", "2", 301, 4, true),
    ] {
        let entry = format!(
            "x = {ty}[{rows},{length}] parameter(0)
            ROOT r = ({ty}[{rows},{k}], s32[{rows},{k}]) topk(x), k={k}, largest={largest}"
        );
        check("", &entry, awkward, None);
    }
}

#[track_caller]
fn check_scans(types: &[&str], dims: &[i64], dim: usize, init: &str, combiner: &str) {
    let sizes = Vec::from_iter(dims.iter().map(i64::to_string)).join(",");
    let list = |item: &dyn Fn(usize, &str) -> String, separator: &str| {
        Vec::from_iter(types.iter().enumerate().map(|(number, ty)| item(number, ty))).join(separator)
    };
    let along = |on: String, off: &str| {
        Vec::from_iter((0..dims.len()).map(|other| if other == dim { on.as_str() } else { off })).join("x")
    };
    let operands = list(&|n, ty| format!("x{n} = {ty}[{sizes}] parameter({n})  z{n} = {ty}[] constant({init})"), "\n");
    let names = ["x", "z"].map(|name| list(&|n, _| format!("{name}{n}"), ", ")).join(", ");
    let shapes = list(&|_, ty| format!("{ty}[{sizes}]"), ", ");
    let shape = if types.len() == 1 { shapes } else { format!("({shapes})") };
    for pad in [format!("{}_0", dims[dim] - 1), format!("0_{}", dims[dim] - 1)] {
        let window = format!("size={} pad={}", along(dims[dim].to_string(), "1"), along(pad, "0_0"));
        let entry = format!("{operands}\nROOT r = {shape} reduce-window({names}), window={{{window}}}, to_apply=f");
        check(&format!("f {{ {combiner} }}"), &entry, numbers, EXACT);
    }
}

#[test]
fn scans_run_both_ways_along_any_axis() {
    for (ty, op, init, dims, dim) in [
        ("f32", "add", "0", &[5, 77][..], 1),
        ("f32", "add", "3", &[9], 0),
        ("bf16", "add", "0", &[2, 31, 1], 1),
        ("s64", "maximum", "-2", &[2, 11, 3], 1),
        ("pred", "xor", "false", &[13, 3, 7], 0),
        ("f64", "add", "0", &[9, 4203], 0),
    ] {
        let combiner = format!("a = {ty}[] parameter(0)  b = {ty}[] parameter(1)  ROOT r = {ty}[] {op}(a, b)");
        check_scans(&[ty], dims, dim, init, &combiner);
    }
}

#[test]
fn a_scan_keeps_the_order_of_its_terms() {
    let last_positive = "a = f32[] parameter(0)  i = s8[] parameter(1)  b = f32[] parameter(2)  j = s8[] parameter(3)
        zero = f32[] constant(0)  p = pred[] compare(b, zero), direction=GT  q = pred[] compare(a, zero), direction=GT
        kept = f32[] select(q, a, zero)  v = f32[] select(p, b, kept)  n = s8[] add(i, j)
        ROOT r = (f32[], s8[]) tuple(v, n)";
    for dim in [0, 1] {
        check_scans(&["f32", "s8"], &[19, 27], dim, "0", last_positive);
    }
}

#[test]
fn a_shared_scatter_applies_colliding_windows_in_order() {
    let shift_in = "f { a = s32[] parameter(0)  b = s32[] parameter(1)  three = s32[] constant(3)
        c = s32[] multiply(a, three)  ROOT r = s32[] add(c, b) }";
    let entry = "x = s32[3,139] parameter(0)  i = s32[1100,1] parameter(1)  u = s32[1100,139] parameter(2)
        ROOT r = s32[3,139] scatter(x, i, u), update_window_dims={1}, inserted_window_dims={0},
            scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=f";
    check(shift_in, entry, numbers, None);
}

/// Indices from just below to just above a destination of 7, and any other array as `others` makes it.
fn with_indices(shape: &ArrayShape, rng: &mut Rng, others: fn(&ArrayShape, &mut Rng) -> Array) -> Array {
    if shape.ty != ElementType::S16 {
        return others(shape, rng);
    }
    Array::from_values(shape.clone(), (0..shape.element_count()).map(|_| Scalar::Int(rng.i128(-1..9))))
}

#[test]
fn a_staged_scatter_applies_colliding_updates_in_order_and_drops_those_outside() {
    let shift_in = "f { a = s32[] parameter(0)  b = s32[] parameter(1)  three = s32[] constant(3)
        c = s32[] multiply(a, three)  ROOT r = s32[] add(c, b) }";
    for (whole, indices, updates, dims) in [
        (
            "7,7",
            "331,2",
            "331",
            "update_window_dims={}, inserted_window_dims={0,1}, scatter_dims_to_operand_dims={0,1}",
        ),
        ("7,3", "203,1", "203,3", "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}"),
        ("7", "150,1", "2,150", "update_window_dims={0}, inserted_window_dims={}, scatter_dims_to_operand_dims={0}"),
    ] {
        // Only the order of whole windows is defined, so those that overlap in part are added.
        let combiner = if whole == "7" { shift_in.replace("constant(3)", "constant(1)") } else { shift_in.into() };
        let entry = format!(
            "x = s32[{whole}] parameter(0)  i = s16[{indices}] parameter(1)  u = s32[{updates}] parameter(2)
            v = multiply(u, u)  ROOT r = s32[{whole}] scatter(x, i, v), {dims}, index_vector_dim=1, to_apply=f"
        );
        check(&combiner, &entry, |shape, rng| with_indices(shape, rng, numbers), None);
    }
}

#[test]
fn a_staged_scatter_drops_a_constant_index_that_is_outside() {
    let near = [-1, -7, 16].map(|index| ("16", "0", "s32", index));
    let extreme = [i64::MIN, i64::MAX].map(|index| ("16,3", "0,1", "s64", index));
    for (dims, all_dims, ty, index) in near.into_iter().chain(extreme) {
        let entry = format!(
            "x = f32[{dims}] parameter(0)  u = f32[64] parameter(1)  v = exponential(u)
            c = {ty}[] constant({index})  i = {ty}[64,1] broadcast(c), dimensions={{}}
            ROOT r = f32[{dims}] scatter(x, i, v), update_window_dims={{}}, inserted_window_dims={{{all_dims}}},
                scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=f"
        );
        check("f { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }", &entry, numbers, EXACT);
    }
}

#[test]
fn a_scatter_that_does_not_round_may_go_to_copies() {
    for (ty, op) in [("s32", "add"), ("f32", "minimum"), ("pred", "xor")] {
        let combiner = format!("f {{ a = {ty}[] parameter(0)  b = {ty}[] parameter(1)  ROOT r = {op}(a, b) }}");
        let entry = format!(
            "x = {ty}[11] parameter(0)  i = s16[65539,1] parameter(1)  u = {ty}[65539] parameter(2)
            ROOT r = {ty}[11] scatter(x, i, u), update_window_dims={{}}, inserted_window_dims={{0}},
                scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=f"
        );
        check(&combiner, &entry, |shape, rng| with_indices(shape, rng, numbers), None);
    }
}

#[test]
fn short_rows_are_reduced_a_vector_at_a_time() {
    for (ty, op, rows, length) in [
        ("f32", "add", 43, 25),
        ("f32", "maximum", 19, 7),
        ("f64", "add", 35, 13),
        ("s8", "xor", 66, 100),
        ("bf16", "minimum", 21, 16),
        ("s32", "add", 3, 139),
    ] {
        let combiner = format!("f {{ a = {ty}[] parameter(0)  b = {ty}[] parameter(1)  ROOT r = {op}(a, b) }}");
        let entry = format!(
            "x = {ty}[{rows},{length}] parameter(0)  z = {ty}[] constant(-1)
            t = {ty}[{rows}] reduce(x, z), dimensions={{1}}, to_apply=f  ROOT r = multiply(t, t)"
        );
        check(&combiner, &entry, numbers, EXACT);
    }
}

#[test]
fn products_of_bf16_and_of_few_sums_take_any_depth() {
    for (ty, m, n, k) in [("bf16", 9, 37, 51), ("bf16", 21, 18, 1030), ("f32", 1, 25, 1003), ("f32", 4, 7, 601)] {
        for (rhs, dim) in [(format!("{k},{n}"), 0), (format!("{n},{k}"), 1)] {
            let entry = format!(
                "x = {ty}[{m},{k}] parameter(0)  w = {ty}[{rhs}] parameter(1)
                ROOT r = f32[{m},{n}] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{{dim}}}"
            );
            check("", &entry, numbers, EXACT);
        }
    }
}

#[test]
fn the_last_group_of_a_depth_may_be_incomplete() {
    // What is read past the end of a row must not reach its sums, even times zero.
    fn with_nan_starting_a_row(shape: &ArrayShape, rng: &mut Rng) -> Array {
        let mut array = numbers(shape, rng);
        array.set_bits(5 * shape.dims[1] as usize, Array::scalar(shape.ty, Scalar::Float(f64::NAN)).bits(0));
        array
    }
    for (ty, sum, k) in
        [("s8", "s32", 125), ("s8", "s32", 190), ("u8", "s32", 2303), ("bf16", "f32", 63), ("bf16", "f32", 1087)]
    {
        let entry = format!(
            "x = {ty}[17,{k}] parameter(0)  w = {ty}[19,{k}] parameter(1)
            ROOT r = {sum}[17,19] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}"
        );
        check("", &entry, with_nan_starting_a_row, EXACT);
    }
}

#[test]
fn shallow_products_finish_whole_and_partial_tiles() {
    for (ty, batch, m, n, k) in
        [("f32", 1, 53, 211, 5), ("f32", 3, 10, 96, 64), ("f64", 2, 31, 41, 9), ("bf16", 1, 25, 70, 33)]
    {
        let product = format!(
            "x = {ty}[{batch},{m},{k}] parameter(0)  w = {ty}[{batch},{n},{k}] parameter(1)  bias = {ty}[{n}] parameter(2)
            d = {ty}[{batch},{m},{n}] dot(x, w), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{2}},
                rhs_contracting_dims={{2}}
            all = {ty}[{batch},{m},{n}] broadcast(bias), dimensions={{2}}"
        );
        for result in ["tuple(d)", "add(d, all)"] {
            check("", &format!("{product}  ROOT r = {result}"), numbers, EXACT);
        }
    }
}

#[test]
fn short_sums_over_all_pairs_read_a_transposed_operand() {
    let add = "add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = add(a, b) }";
    for (m, n, k) in [(150, 67, 2), (70, 97, 3), (41, 64, 7), (33, 45, 20)] {
        let all = format!("f32[2,{m},{n},{k}]");
        let entry = format!(
            "x = f32[2,{m},{k}] parameter(0)  y = f32[2,{n},{k}] parameter(1)  zero = f32[] constant(0)
            rows = {all} broadcast(x), dimensions={{0,1,3}}  columns = {all} broadcast(y), dimensions={{0,2,3}}
            d = subtract(rows, columns)  s = multiply(d, d)
            distances = f32[2,{m},{n}] reduce(s, zero), dimensions={{3}}, to_apply=add
            products = f32[2,{m},{n}] dot(x, y), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{2}},
                rhs_contracting_dims={{2}}
            ROOT r = tuple(distances, products)"
        );
        check(add, &entry, numbers, EXACT);
    }
}

#[test]
fn convolutions_of_planes_take_any_width() {
    for (width, stride, pad) in [(21, 1, 1), (7, 1, 1), (13, 1, 0), (37, 2, 1)] {
        let [height, result_width] = [6, width].map(|size| (size + 2 * pad - 3) / stride + 1);
        let entry = format!(
            "x = f32[2,5,6,{width}] parameter(0)  w = f32[9,5,3,3] parameter(1)
            ROOT r = f32[2,9,{height},{result_width}] convolution(x, w), dim_labels=bf01_oi01->bf01,
                window={{size=3x3 stride={stride}x{stride} pad={pad}_{pad}x{pad}_{pad}}}"
        );
        check("", &entry, numbers, EXACT);
    }
}

#[test]
fn transposes_cover_every_element() {
    for (ty, dims, permutation) in [
        ("f32", &[131, 203][..], &[1, 0][..]),
        ("bf16", &[2, 16, 24], &[0, 2, 1]),
        ("f64", &[2, 7, 7, 19], &[0, 3, 1, 2]),
        ("s8", &[2, 19, 5, 3], &[0, 2, 3, 1]),
        ("s32", &[9, 3, 11], &[2, 1, 0]),
    ] {
        let list = |items: Vec<i64>| Vec::from_iter(items.iter().map(i64::to_string)).join(",");
        let from = format!("{ty}[{}]", list(dims.to_vec()));
        let to = format!("{ty}[{}]", list(permutation.iter().map(|&dim| dims[dim as usize]).collect()));
        let entry = format!(
            "x = {from} parameter(0)  y = {to} parameter(1)
            t = {to} transpose(x), dimensions={{{}}}  ROOT r = {to} subtract(y, t)",
            list(permutation.to_vec())
        );
        check("", &entry, numbers, None);
    }
}

#[test]
fn narrow_parts_are_concatenated_in_blocks_of_rows() {
    for (ty, rows, inner) in [("f32", "77", ""), ("s8", "64", ""), ("f64", "3,15", ",2")] {
        let (widths, dim) = ([1, 3, 2, 1, 19, 4, 7, 1, 1, 5, 3, 2], rows.split(',').count());
        let shape = |width: i64| format!("{ty}[{rows},{width}{inner}]");
        let part = |(at, &width): (usize, &i64)| {
            format!("x{at} = {0} parameter({1})  p{at} = {0} multiply(x{at}, x{at})\n", shape(width), at + 1)
        };
        let names = Vec::from_iter((0..widths.len()).map(|at| format!("p{at}"))).join(",");
        let (parts, whole) = (String::from_iter(widths.iter().enumerate().map(part)), shape(widths.iter().sum()));
        let entry = format!(
            "y = {whole} parameter(0)  {parts}  c = {whole} concatenate({names}), dimensions={{{dim}}}
            ROOT r = {whole} subtract(y, c)"
        );
        check("", &entry, numbers, None);
    }
}

#[test]
fn rows_of_a_few_words_are_summed() {
    for length in [6, 8, 10, 12] {
        let entry = format!(
            "x = s32[67,{length}] parameter(0)  p = s32[67,{length}] popcnt(x)  z = s32[] constant(0)
            ROOT r = s32[67] reduce(p, z), dimensions={{1}}, to_apply=add"
        );
        let combiner = "add { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT r = s32[] add(a, b) }";
        check(combiner, &entry, awkward, None);
    }
}

#[test]
fn strided_convolutions_read_few_channels_up_to_the_edges() {
    let (last, first) = ("b01f_01io->b01f", "bf01_oi01->bf01");
    for (ty, image, filter, result, labels) in [
        ("f32", "2,9,32,3", "7,7,3,20", "2,5,16,20", last),
        ("s32", "1,9,31,2", "7,7,2,17", "1,5,16,17", last),
        ("f32", "2,3,9,32", "20,3,7,7", "2,20,5,16", first),
    ] {
        let entry = format!(
            "x = {ty}[{image}] parameter(0)  w = {ty}[{filter}] parameter(1)
            ROOT r = {ty}[{result}] convolution(x, w), window={{size=7x7 stride=2x2 pad=3_3x3_3}}, dim_labels={labels}"
        );
        check("", &entry, numbers, Some(Tolerance { rtol: 0.0, atol: 0.0 }));
    }
}

#[test]
fn fourier_transforms_take_any_lengths_and_batches() {
    for (real, complex, batch, lengths) in [
        ("f32", "c64", 11, &[128][..]),
        ("f32", "c64", 9, &[45]),
        ("f64", "c128", 5, &[154]),
        ("f32", "c64", 3, &[2]),
        ("f32", "c64", 1, &[1300]),
        ("f32", "c64", 4, &[68]),
        ("f64", "c128", 1, &[131]),
        ("f32", "c64", 9, &[67]),
        ("f32", "c64", 1, &[73728]),
        ("f32", "c64", 2, &[6, 9, 20]),
        ("f64", "c128", 1, &[36, 35, 30]),
    ] {
        let list = |sizes: &[i64]| Vec::from_iter(sizes.iter().map(i64::to_string)).join(",");
        let (&last, others) = lengths.split_last().unwrap();
        let shape = |ty: &str, last: i64| format!("{ty}[{}]", list(&[&[batch], others, &[last]].concat()));
        let (whole, signal, half) = (shape(complex, last), shape(real, last), shape(complex, last / 2 + 1));
        let size = (lengths.iter().product::<i64>() as f64).sqrt();
        for (kind, from, to, scale) in [
            ("FFT", &whole, &whole, size),
            ("IFFT", &whole, &whole, 1.0 / size),
            ("RFFT", &signal, &half, size),
            ("IRFFT", &half, &signal, 1.0 / size),
        ] {
            let entry = format!(
                "x = {from} parameter(0)  ROOT r = {to} fft(x), fft_type={kind}, fft_length={{{}}}",
                list(lengths)
            );
            let atol = scale * if real == "f32" { 1e-6 } else { 1e-14 };
            check("", &entry, fractions, Some(Tolerance { rtol: 0.0, atol }));
        }
    }
}
