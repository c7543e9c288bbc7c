//! Long reductions in every skeleton: sums keep their precision, and terms their order.
//!
//! Equal terms are the worst case for rounding, and their sum is known without a reference.

use super::differential::{BackEnd, back_ends, compare, in_emulator};
use crate::array::{Array, Scalar, Tolerance};
use crate::driver::{compile, signature};
use crate::hlo::Module;
use crate::import::parse_text;
use crate::interpreter;
use crate::options::{Flags, MatmulPrecision};
use crate::runtime::{Executable, HostIo};

const COMBINERS: &str = "
    add { a = T[] parameter(0)  b = T[] parameter(1)  ROOT r = add(a, b) }
    add_both { a = T[] parameter(0)  b = T[] parameter(1)  c = T[] parameter(2)  d = T[] parameter(3)
        x = add(a, c)  y = add(b, d)  ROOT r = tuple(x, y) }
    larger { a = T[] parameter(0)  b = T[] parameter(1)  ROOT r = maximum(a, b) }
    log_add_exp { a = T[] parameter(0)  b = T[] parameter(1)  most = T[] call(a, b), to_apply=larger
        gap = subtract(a, b)  size = abs(gap)  less = negate(size)  ratio = exponential(less)
        more = log-plus-one(ratio)  ROOT r = add(most, more) }
    last_nonzero { a = T[] parameter(0)  b = T[] parameter(1)  zero = T[] constant(0)
        is_zero = compare(b, zero), direction=EQ  ROOT r = select(is_zero, a, b) }
    argmax { a = T[] parameter(0)  i = s32[] parameter(1)  b = T[] parameter(2)  j = s32[] parameter(3)
        greater = compare(a, b), direction=GT  is_nan = compare(a, a), direction=NE  wins = or(greater, is_nan)
        equal = compare(a, b), direction=EQ  earlier = compare(i, j), direction=LT  ties = and(equal, earlier)
        keeps = or(wins, ties)  value = select(wins, a, b)  index = select(keeps, i, j)  ROOT r = tuple(value, index) }";

fn module(ty: &str, entry: &str) -> Module {
    let text = format!("{COMBINERS}\nENTRY main {{ zero = T[] constant(0)  least = T[] constant(-inf)\n{entry} }}");
    let text = text.replace("T[", &format!("{ty}["));
    parse_text(&text).unwrap_or_else(|faults| panic!("{faults}\n{entry}"))
}

/// With all of f32's precision, and so without tensor cores for it.
fn precise_back_ends() -> Vec<BackEnd> {
    let mut all = back_ends();
    all.iter_mut().filter(|(name, ..)| *name == in_emulator().0).for_each(|(_, options, _)| {
        options.matmul_precision = Some(MatmulPrecision::Highest);
    });
    all
}

/// Each float argument has `argument(position)`, and the last result must have `expected(position)`.
#[track_caller]
fn check(module: &Module, argument: impl Fn(usize) -> f64, expected: impl Fn(usize) -> f64, rtol: f64) {
    let fill = |shape: &crate::array::ArrayShape, value: &dyn Fn(usize) -> f64| {
        Array::from_values(shape.clone(), (0..shape.element_count() as usize).map(|at| Scalar::Float(value(at))))
    };
    let arguments = Vec::from_iter(signature(module).parameters.iter().map(|array| fill(&array.shape, &argument)));
    let mut results = vec![("interpreter", interpreter::run(module, &arguments, &mut HostIo::default()).unwrap())];
    for (name, options, loads) in precise_back_ends() {
        let artifact = compile(module.clone(), &options, "m", &|_| {}).unwrap();
        let executable = Executable::load(&artifact, &loads[0]).unwrap();
        results.push((name, executable.run(&arguments, &mut HostIo::default()).unwrap()));
    }
    for (name, results) in results {
        let last = results.last().unwrap();
        let mismatch = Tolerance { rtol, atol: 0.0 }.mismatch(last, &fill(last.shape(), &expected));
        assert!(mismatch.is_none(), "{name}: {}\n{}", mismatch.unwrap(), crate::hlo::print(module));
    }
}

/// Taken one after another, 2^17 of them lose 1e-3 of their sum.
const TENTH: f64 = 0.1_f32 as f64;

#[track_caller]
fn check_sum(entry: &str, total: f64) {
    check(&module("f32", entry), |_| TENTH, |_| total, 2e-5);
}

#[test]
fn reductions_and_windows_keep_their_precision() {
    let sum = |shape: &str, result: &str, dims: &str| {
        format!(
            "x = T[{shape}] parameter(0)  ROOT r = T[{result}] reduce(x, zero), dimensions={{{dims}}}, to_apply=add"
        )
    };
    check_sum(&sum("9001,17,5", "17", "0,2"), 45005.0 * TENTH);
    check_sum(&sum("3,2,20001,9", "2,9", "0,2"), 60003.0 * TENTH);
    for (shape, dim, terms) in [("300001", 0, 300001.0), ("40001,19", 0, 40001.0)] {
        let both = format!(
            "x = T[{shape}] parameter(0)  ROOT r = reduce(x, x, zero, zero), dimensions={{{dim}}}, to_apply=add_both"
        );
        check_sum(&both, terms * TENTH);
    }
    for (shape, window, terms) in [
        ("300003", "size=300001", 300001.0),
        ("301,203,2", "size=301x203x1", 301.0 * 203.0),
        ("3,20001,8", "size=5x20001x1 pad=1_1x0_0x0_0", 60003.0),
    ] {
        let pool =
            format!("x = T[{shape}] parameter(0)  ROOT r = reduce-window(x, zero), window={{{window}}}, to_apply=add");
        check_sum(&pool, terms * TENTH);
    }
}

#[test]
fn contractions_keep_their_precision() {
    for (lhs, rhs, result, depth) in [
        ("1000003", "1000003", "", 1000003.0),
        ("70001", "70001,17", "17", 70001.0),
        ("4,600001", "600001,4", "4,4", 600001.0),
    ] {
        let contracted = lhs.matches(',').count();
        let dot = format!(
            "x = T[{lhs}] parameter(0)  y = T[{rhs}] parameter(1)
            ROOT r = T[{result}] dot(x, y), lhs_contracting_dims={{{contracted}}}, rhs_contracting_dims={{0}}"
        );
        check_sum(&dot, depth * TENTH * TENTH);
    }
    // The gradients of an ordinary filter, and of a depthwise one.
    for (features, groups) in [(4, 1), (1, 4)] {
        let gradient = format!(
            "x = T[2,152,152,4] parameter(0)  y = T[2,150,150,4] parameter(1)
            ROOT r = T[3,3,{features},4] convolution(x, y), window={{size=150x150}}, dim_labels=f01b_i01o->01bf, batch_group_count={groups}"
        );
        check_sum(&gradient, 45000.0 * TENTH * TENTH);
    }
}

#[test]
fn scatters_keep_their_precision() {
    let histogram = |count: usize| {
        format!(
            "x = T[{count}] parameter(0)  bin = s32[] constant(1)  bins = s32[{count}] broadcast(bin), dimensions={{}}
            empty = T[3] broadcast(zero), dimensions={{}}
            ROOT r = T[3] scatter(empty, bins, x), update_window_dims={{}}, inserted_window_dims={{0}},
                scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=add"
        )
    };
    let middle = |total: f64| move |bin: usize| if bin == 1 { total } else { 0.0 };
    check(&module("f32", &histogram(20011)), |_| TENTH, middle(20011.0 * TENTH), 2e-5);
    for count in [512, 4096] {
        check(&module("bf16", &histogram(count)), |_| 1.0, middle(count as f64), 0.0);
    }
}

#[test]
fn narrow_floats_do_not_stall_with_any_combiner() {
    for ty in ["bf16", "f16"] {
        for (shape, dim) in [("9000", 0), ("9000,8", 0), ("3,9000", 1)] {
            let entry = format!(
                "x = T[{shape}] parameter(0)  ROOT r = reduce(x, least), dimensions={{{dim}}}, to_apply=log_add_exp"
            );
            check(&module(ty, &entry), |_| 0.0, |_| 9000_f64.ln(), 1e-2);
        }
        for (columns, window) in [(1, "400x1 pad=399_0x0_0"), (3, "400x1 pad=399_0x0_0")] {
            let entry = format!(
                "x = T[400,{columns}] parameter(0)  ROOT r = reduce-window(x, least), window={{size={window}}}, to_apply=log_add_exp"
            );
            check(&module(ty, &entry), |_| 0.0, |at| ((at / columns + 1) as f64).ln(), 1e-2);
        }
    }
}

/// The interpreter takes quadratic time over a scan, so it is left out.
#[test]
fn scans_keep_their_precision() {
    for (columns, reverse) in [(1, false), (1, true), (5, false), (5, true)] {
        let (length, pad) = (16381, if reverse { "0_16380" } else { "16380_0" });
        let entry = format!(
            "x = T[{length},{columns}] parameter(0)
            ROOT r = reduce-window(x, zero), window={{size={length}x1 pad={pad}x0_0}}, to_apply=add"
        );
        let module = module("f32", &entry);
        let shape = signature(&module).parameters[0].shape.clone();
        let terms = |at: i64| if reverse { length - at / columns } else { at / columns + 1 };
        let [argument, expected] = [&|_| 1, &terms as &dyn Fn(i64) -> i64].map(|count| {
            Array::from_values(shape.clone(), (0..length * columns).map(|at| Scalar::Float(count(at) as f64 * TENTH)))
        });
        for (name, options, loads) in back_ends() {
            let artifact = compile(module.clone(), &options, "m", &|_| {}).unwrap();
            let executable = Executable::load(&artifact, &loads[0]).unwrap();
            let results = executable.run(std::slice::from_ref(&argument), &mut HostIo::default()).unwrap();
            let mismatch = Tolerance { rtol: 2e-5, atol: 0.0 }.mismatch(&results[0], &expected);
            assert!(mismatch.is_none(), "{name}, {columns} columns: {}", mismatch.unwrap());
        }
    }
}

#[test]
fn argmax_gives_the_first_nan() {
    for (rows, length) in [(1, 32), (1, 77), (1, 70001), (3, 1000), (40, 4096)] {
        // Each row has NaNs from a place of its own on, at every third place.
        let first = |row: usize| (length * (row + 1) / (rows + 1)) | 1;
        let value = |row: usize, at: usize| {
            if at >= first(row) && (at - first(row)).is_multiple_of(3) { f64::NAN } else { (at % 11) as f64 }
        };
        for dim in [1, 0] {
            let shape = if dim == 1 { format!("{rows},{length}") } else { format!("{length},{rows}") };
            let entry = format!(
                "x = T[{shape}] parameter(0)  places = s32[{shape}] iota(), iota_dimension={dim}  none = s32[] constant(0)
                ROOT r = reduce(x, places, least, none), dimensions={{{dim}}}, to_apply=argmax"
            );
            let argument =
                |at: usize| if dim == 1 { value(at / length, at % length) } else { value(at % rows, at / rows) };
            check(&module("f32", &entry), argument, |row| first(row) as f64, 0.0);
        }
    }
}

#[test]
fn a_combiner_need_not_be_commutative() {
    for (shape, dims) in [("5,333", "1"), ("37,4,41", "0,2"), ("3000,5", "0"), ("20001", "0")] {
        let entry = format!(
            "x = T[{shape}] parameter(0)  ROOT r = reduce(x, zero), dimensions={{{dims}}}, to_apply=last_nonzero"
        );
        compare(&module("f32", &entry), &Flags::default()).unwrap();
    }
    let pool = "x = T[3,1500] parameter(0)
        ROOT r = reduce-window(x, zero), window={size=2x1100 stride=1x150 pad=1_0x400_400}, to_apply=last_nonzero";
    compare(&module("f32", pool), &Flags::default()).unwrap();
}
