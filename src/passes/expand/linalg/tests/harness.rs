//! Runs one operation in the interpreter, as it is and expanded, or compiled, and does sums on its results.

use crate::array::{Array, ArrayShape, ElementType, Scalar, Shape};
use crate::driver::compile;
use crate::driver::tests::differential::{BASELINE, BackEnd, in_emulator, on_cpu};
use crate::hlo::{Builder, CustomCallSpec, Module, Op};
use crate::runtime::Executable;
use crate::{interpreter, passes};
use num_complex::Complex64;
use std::ops::Mul;

pub const TYPES: [ElementType; 4] = [ElementType::F32, ElementType::F64, ElementType::C64, ElementType::C128];

/// For results of size 1 from well-conditioned problems.
pub fn tolerance(ty: ElementType) -> f64 {
    if ty.part() == ElementType::F32 { 2e-5 } else { 1e-13 }
}

fn module_of(op: &Op, arguments: &[Array], results: &[ArrayShape]) -> Module {
    let mut module = Module::new("case");
    let mut b = Builder::new(&mut module);
    let operands: Vec<_> = arguments.iter().map(|argument| b.parameter(argument.shape().clone())).collect();
    let shape = match results {
        [only] => only.clone().into(),
        several => Shape::Tuple(several.iter().cloned().map(Shape::from).collect()),
    };
    let root = b.push(op.clone(), &operands, shape);
    let computation = b.finish("main", root);
    module.entry = module.add(computation);
    module
}

/// Each way to run it must give the same bits.
fn compiled(module: &Module, arguments: &[Array], (_, options, loads): BackEnd) -> Vec<Array> {
    let artifact = compile(module.clone(), &options, "model", &|_| {}).unwrap();
    let run = |load| Executable::load(&artifact, load).unwrap().run(arguments, &mut Default::default()).unwrap();
    let mut runs = Vec::from_iter(loads.iter().map(run));
    assert!(runs.iter().all(|results| *results == runs[0]), "the results depend on the number of threads");
    runs.remove(0)
}

/// On this CPU, and on the oldest, whose vectors are the shortest.
pub fn on_cpus(op: Op, arguments: &[Array], results: &[ArrayShape]) -> [Vec<Array>; 2] {
    ["native", BASELINE].map(|cpu| compiled(&module_of(&op, arguments, results), arguments, on_cpu(cpu)))
}

/// For routines that are steps, which the interpreter cannot run expanded: its results, this CPU's, and those of the
/// CUDA emulator or, for half of the types, of the oldest CPU.
pub fn every_way(op: Op, arguments: &[Array], results: &[ArrayShape]) -> [Vec<Array>; 3] {
    let module = module_of(&op, arguments, results);
    let other =
        if matches!(results[0].ty, ElementType::F32 | ElementType::C128) { in_emulator() } else { on_cpu(BASELINE) };
    let [native, other] = [on_cpu("native"), other].map(|back_end| compiled(&module, arguments, back_end));
    [interpreter::run(&module, arguments, &mut Default::default()).unwrap(), native, other]
}

pub fn both_ways(op: Op, arguments: &[Array], results: &[ArrayShape]) -> [Vec<Array>; 2] {
    let mut module = module_of(&op, arguments, results);
    let interpreted = interpreter::run(&module, arguments, &mut Default::default()).unwrap();
    passes::expand::expand(&mut module, &passes::tests::GPU).unwrap();
    assert!(module.entry().insts.iter().all(|inst| inst.op != op), "{op:?} is not expanded");
    let expanded = interpreter::run(&module, arguments, &mut Default::default()).unwrap();
    assert!(expanded.iter().map(Array::shape).eq(results));
    [interpreted, expanded]
}

/// A `?` in the target stands for LAPACK's letter for `ty`.
pub fn custom_call(target: &str, ty: ElementType, config: &str) -> Op {
    let letter = ["s", "d", "c", "z"][TYPES.iter().position(|&other| other == ty).unwrap()];
    let spec = CustomCallSpec { target: target.replace('?', letter), config: config.into(), ..CustomCallSpec::seed() };
    Op::CustomCall(Box::new(spec))
}

pub fn numbers(array: &Array) -> Vec<f64> {
    array.values().map(Scalar::to_f64).collect()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    elements: Vec<Complex64>,
}

impl Matrix {
    pub fn new<T: Into<Complex64>>(rows: usize, columns: usize, mut element: impl FnMut(usize, usize) -> T) -> Self {
        let elements = (0..rows * columns).map(|at| element(at / columns, at % columns).into()).collect();
        Self { rows, columns, elements }
    }

    pub fn of<T: Into<Complex64> + Copy, const COLUMNS: usize>(rows: &[[T; COLUMNS]]) -> Self {
        Self::new(rows.len(), COLUMNS, |i, j| rows[i][j])
    }

    /// Parts below 1 that every type holds exactly.
    pub fn random(rng: &mut fastrand::Rng, ty: ElementType, rows: usize, columns: usize) -> Self {
        let mut part = || f64::from(rng.i16(..)) / 32768.0;
        Self::new(rows, columns, |_, _| Complex64::new(part(), if ty.is_complex() { part() } else { 0.0 }))
    }

    pub fn identity(rows: usize, columns: usize) -> Self {
        Self::new(rows, columns, |i, j| f64::from(i == j))
    }

    /// One matrix of an array with one batch dimension. A vector is a row.
    pub fn read(array: &Array, problem: usize) -> Self {
        let (columns, rows) = array.shape().dims[1..].split_last().unwrap();
        let (rows, columns) = (rows.iter().product::<i64>() as usize, *columns as usize);
        Self::new(rows, columns, |i, j| array.get((problem * rows + i) * columns + j).to_complex())
    }

    pub fn batch(ty: ElementType, matrices: &[Self]) -> Array {
        let dims = [matrices.len(), matrices[0].rows, matrices[0].columns].map(|size| size as i64);
        let values = matrices.iter().flat_map(|matrix| matrix.elements.iter().copied().map(Scalar::Complex));
        Array::from_values(ArrayShape::new(ty, dims), values)
    }

    pub fn at(&self, row: usize, column: usize) -> Complex64 {
        self.elements[row * self.columns + column]
    }

    pub fn map<T: Into<Complex64>>(&self, image: impl Fn(usize, usize, Complex64) -> T) -> Self {
        Self::new(self.rows, self.columns, |i, j| image(i, j, self.at(i, j)))
    }

    pub fn transpose(&self) -> Self {
        Self::new(self.columns, self.rows, |i, j| self.at(j, i))
    }

    pub fn adjoint(&self) -> Self {
        self.transpose().map(|_, _, x| x.conj())
    }

    pub fn corner(&self, rows: usize, columns: usize) -> Self {
        Self::new(rows, columns, |i, j| self.at(i, j))
    }

    /// One triangle with the diagonal, and `other` in the other.
    pub fn triangle(&self, lower: bool, other: f64) -> Self {
        self.map(|i, j, x| if i == j || (i > j) == lower { x } else { other.into() })
    }

    /// Relative to the largest expected element.
    #[track_caller]
    pub fn assert_near(&self, expected: &Self, ty: ElementType) {
        assert_eq!((self.rows, self.columns), (expected.rows, expected.columns));
        let allowed = expected.elements.iter().fold(0.0, |most, x| x.norm().max(most)) * tolerance(ty);
        for (position, (actual, expected)) in self.elements.iter().zip(&expected.elements).enumerate() {
            let (rows, columns) = (self.rows, self.columns);
            assert!(
                (actual - expected).norm() <= allowed,
                "{ty} {rows}x{columns} at {position}: {actual}, not {expected}"
            );
        }
    }

    #[track_caller]
    pub fn assert_orthonormal_columns(&self, ty: ElementType) {
        (&self.adjoint() * self).assert_near(&Self::identity(self.columns, self.columns), ty);
    }
}

impl Mul for &Matrix {
    type Output = Matrix;

    fn mul(self, other: Self) -> Matrix {
        assert_eq!(self.columns, other.rows);
        let element = |i, j| (0..self.columns).map(|k| self.at(i, k) * other.at(k, j)).sum::<Complex64>();
        Matrix::new(self.rows, other.columns, element)
    }
}
