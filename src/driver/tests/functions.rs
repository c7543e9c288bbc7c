//! The special and complex functions at the hard points in `testdata/functions.txt`, on every back end.

use super::differential::back_ends;
use super::in_repository;
use crate::array::{Array, ArrayShape, ElementType, Scalar};
use crate::driver::compile;
use crate::hlo::Module;
use crate::import::parse_text;
use crate::interpreter;
use crate::runtime::{Executable, HostIo};
use num_complex::Complex64;
use std::collections::BTreeMap;

/// A line's text, and its numbers: the arguments, then the result.
type Row<'t> = (&'t str, Vec<Complex64>);

fn number(word: &str) -> Complex64 {
    let (re, im) = word.split_once(',').unwrap_or((word, "0"));
    Complex64::new(re.parse().unwrap(), im.parse().unwrap())
}

/// StableHLO if the name has a dialect, and otherwise HLO.
fn module(name: &str, operand: &ArrayShape, arity: usize) -> Module {
    let tensor = |ty: ElementType| match ty.is_complex() {
        true => format!("tensor<{}xcomplex<{}>>", operand.dims[0], ty.part()),
        false => format!("tensor<{}x{ty}>", operand.dims[0]),
    };
    let (given, result) =
        (tensor(operand.ty), tensor(if name.ends_with(".abs") { operand.ty.part() } else { operand.ty }));
    let list = |item: &dyn Fn(usize) -> String| Vec::from_iter((0..arity).map(item)).join(", ");
    let text = if name.contains('.') {
        let (parameters, operands) = (list(&|k| format!("%p{k}: {given}")), list(&|k| format!("%p{k}")));
        format!(
            "func.func @main({parameters}) -> {result} {{
               %y = \"{name}\"({operands}) : ({}) -> {result}
               return %y : {result}
             }}",
            list(&|_| given.clone())
        )
    } else {
        format!("ENTRY main {{ x = {operand} parameter(0)  ROOT y = {operand} {name}(x) }}")
    };
    parse_text(&text).unwrap_or_else(|faults| panic!("{faults}\n{text}"))
}

/// Each finite part within a few epsilons of the larger one. Beside a NaN, an infinity's sign is left open.
fn is_close(actual: Complex64, expected: Complex64, ty: ElementType) -> bool {
    let epsilon = 0.5f64.powi(ty.part().float_format().unwrap().mantissa_bits as i32);
    let size = [expected.re, expected.im].into_iter().filter(|part| part.is_finite()).map(f64::abs).fold(0.0, f64::max);
    [(actual.re, expected.re), (actual.im, expected.im)].into_iter().all(|(have, want)| {
        (have - want).abs() <= 8.0 * epsilon * size
            || have == want
            || have.is_nan() && want.is_nan()
            || expected.is_nan() && have == -want
    })
}

#[test]
fn hard_points_have_the_values_of_mpmath_and_scipy() {
    let table = std::fs::read_to_string(in_repository("testdata/functions.txt")).unwrap();
    let mut groups: BTreeMap<[&str; 2], Vec<Row>> = BTreeMap::new();
    for line in table.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let words: Vec<&str> = line.split_whitespace().filter(|&word| word != "=").collect();
        groups.entry([words[0], words[1]]).or_default().push((line, words[2..].iter().copied().map(number).collect()));
    }
    let mut failures = Vec::new();
    for ([name, ty], rows) in groups {
        let shape = ArrayShape::new(ElementType::from_name(ty).unwrap(), [rows.len() as i64]);
        let column = |k: usize| Array::from_values(shape.clone(), rows.iter().map(|row| Scalar::Complex(row.1[k])));
        let arguments: Vec<Array> = (0..rows[0].1.len() - 1).map(column).collect();
        let (module, expected) = (module(name, &shape, arguments.len()), column(arguments.len()));
        let mut runs = vec![("interpreter", interpreter::run(&module, &arguments, &mut HostIo::default()).unwrap())];
        for (back_end, options, loads) in back_ends() {
            let artifact = compile(module.clone(), &options, "model", &|_| {}).unwrap();
            let results = Executable::load(&artifact, &loads[0]).unwrap().run(&arguments, &mut HostIo::default());
            runs.push((back_end, results.unwrap()));
        }
        for (back_end, results) in runs {
            for (position, (line, _)) in rows.iter().enumerate() {
                let actual = results[0].get(position).to_complex();
                if !is_close(actual, expected.get(position).to_complex(), shape.ty) {
                    failures.push(format!("{line}, but {back_end} gives {actual:e}"));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
