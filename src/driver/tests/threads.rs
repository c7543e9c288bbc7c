//! More threads get smaller tasks, and the same bits.

use super::differential::{check, on_cpu};
use super::generator::whole_numbers;
use crate::array::{Array, random_array};
use crate::driver::{compile, program, signature};
use crate::emit::cpu::CpuTarget;
use crate::hlo::Module;
use crate::import::parse_text;
use crate::interpreter;
use crate::runtime::tests::GuardPages;
use crate::runtime::{Executable, HostIo, LoadOptions};
use fastrand::Rng;
use std::num::NonZeroUsize;

const THREADS: [usize; 6] = [1, 2, 3, 7, 32, 64];

const LIBRARY: &str = "
    add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = add(a, b) }
    less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = compare(a, b), direction=LT }";

fn module(entry: &str) -> Module {
    let text = format!("{LIBRARY}\nENTRY main {{ zero = f32[] constant(0)\n{entry} }}");
    parse_text(&text).unwrap_or_else(|faults| panic!("{faults}\n{entry}"))
}

/// The module has `kernels`, of which one is divided anew for more threads. On whole numbers it gives the interpreter's
/// results, and on others the same bits for any threads.
#[track_caller]
fn check_divided(entry: &str, kernels: usize) {
    let (module, machine) = (module(entry), CpuTarget::new(None, None).unwrap().machine);
    let program = program(vec![module.clone()], machine, &Default::default(), None, &|_| {}).unwrap();
    assert_eq!(program.kernels.len(), kernels, "{entry}");
    assert!(program.kernels.iter().any(|(_, kernel)| !kernel.finer_divisions.is_empty()), "{entry}");

    let (parameters, mut rng) = (signature(&module).parameters, Rng::with_seed(1));
    let whole = Vec::from_iter(parameters.iter().map(|parameter| whole_numbers(&parameter.shape, &mut rng)));
    let expected = interpreter::run(&module, &whole, &mut HostIo::default()).unwrap();
    let load = |threads| LoadOptions { threads: NonZeroUsize::new(threads), ..GuardPages::AtEnd.load_options() };
    let (name, options, _) = on_cpu("native");
    check(&module, &whole, &expected, &(name, options.clone(), THREADS.map(load).into())).unwrap();

    let rounding = Vec::from_iter(parameters.iter().map(|parameter| random_array(&parameter.shape, &mut rng)));
    let artifact = compile(module, &options, "model", &|_| {}).unwrap();
    let run = |threads| Executable::load(&artifact, &load(threads)).unwrap().run(&rounding, &mut HostIo::default());
    let results: [Vec<Array>; THREADS.len()] = THREADS.map(|threads| run(threads).unwrap());
    assert!(results.iter().all(|result| *result == results[0]), "{entry}");
}

fn product(ty: &str, [m, k, n]: [i64; 3]) -> String {
    format!(
        "x = {ty}[{m},{k}] parameter(0)  y = {ty}[{k},{n}] parameter(1)  bias = {ty}[{m},{n}] parameter(2)
        p = {ty}[{m},{n}] dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}  ROOT r = add(p, bias)"
    )
}

#[test]
fn loops_are_divided_along_several_dimensions() {
    check_divided("x = f32[5,3,20011] parameter(0)  y = multiply(x, x)  ROOT r = add(x, y)", 1);
    check_divided("x = f32[301,1003] parameter(0)  ROOT r = reduce(x, zero), dimensions={1}, to_apply=add", 1);
    check_divided("x = f32[17,20003] parameter(0)  ROOT r = transpose(x), dimensions={1,0}", 1);
    check_divided("x = f32[101,97] parameter(0)  ROOT r = sort(x), dimensions={1}, to_apply=less", 1);
}

#[test]
fn products_are_divided_along_rows_and_columns() {
    check_divided(&product("f32", [101, 70, 203]), 1);
    let convolution = "x = f32[2,19,17,12] parameter(0)  w = f32[3,3,12,70] parameter(1)
        ROOT r = f32[2,19,17,70] convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f";
    // At the default precision this takes Winograd's algorithm, whose sums are not exact.
    check_divided(&format!("{convolution}, operand_precision={{highest,highest}}"), 1);
    let depthwise = "x = f32[2,39,17,72] parameter(0)  w = f32[3,3,1,72] parameter(1)
        ROOT r = convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f, feature_group_count=72";
    check_divided(depthwise, 1);
}

#[test]
fn products_with_small_results_split_k() {
    check_divided(&product("f32", [1, 3001, 301]), 2);
    check_divided(&product("f32", [37, 4003, 35]), 2);
    check_divided(&product("s32", [37, 4003, 35]), 2);
    let merged = "x = f32[1,4003] parameter(0)  v = f32[4003,290] parameter(1)  w = f32[4003,150] parameter(2)
        both = concatenate(v, w), dimensions={1}
        p = f32[1,440] dot(x, both), lhs_contracting_dims={1}, rhs_contracting_dims={0}  ROOT r = negate(p)";
    check_divided(merged, 2);
}

#[test]
fn long_dots_are_summed_in_parts() {
    let dot = |lhs: &str, rhs: &str, result: &str, dims: &str| {
        format!("x = f32[{lhs}] parameter(0)  y = f32[{rhs}] parameter(1)  ROOT r = f32[{result}] dot(x, y), {dims}")
    };
    check_divided(&dot("262144", "262144", "", "lhs_contracting_dims={0}, rhs_contracting_dims={0}"), 2);
    let batched = "lhs_batch_dims={1}, rhs_batch_dims={0}, lhs_contracting_dims={0,3}, rhs_contracting_dims={1,2}";
    check_divided(&dot("503,2,3,130", "2,503,130", "2,3", batched), 2);
}
