//! The kernels of [`LinalgStep`]s. `passes/expand/linalg/` strings them together, with ordinary operations between.
//!
//! | Files | Steps |
//! |---|---|
//! | `cholesky`, `lu`, `qr`, `solve` | Blocked, on the matrices in strips that `strips` describes |
//! | `tridiagonal`, `bidiagonal` | Reductions by the reflectors of `householder` |
//! | `bisection` | Eigenvalues and singular values of the reduced forms |
//! | `divide_and_conquer`, `deflation`, `secular` | Their vectors |
//! | `pivoted_qr` | QR with column pivoting |
//! | `balance`, `hessenberg`, `schur`, `sweep`, `eigenvectors` | The Schur form and eigenvectors of a general matrix |
//!
//! A step is written once, in `notation`. On the CPU it has vectors along rows, and on a GPU a thread for each task.
//! A GPU takes steps only for the routines that have no other method.
//! Each step's comment lists its arrays in order, without the batch: the updated operands, the other operands, and
//! the results that it makes.

mod balance;
mod bidiagonal;
mod bisection;
mod cholesky;
mod deflation;
mod divide_and_conquer;
mod eigenvectors;
mod hessenberg;
mod householder;
mod lu;
mod notation;
mod pivoted_qr;
mod qr;
mod schur;
mod secular;
mod solve;
mod strips;
mod sweep;
mod tridiagonal;

use super::element::Elements;
use super::math::term::formula;
use super::{Fusion, Lowered};
use crate::hlo::{Algorithm, LinalgStep, Op};
use crate::kernel::{BufferId, Prim};
use notation::{Array, Code, Element, Term};
use secular::Spectrum;

pub fn step(fusion: Fusion) -> Lowered {
    let (computation, root) = (fusion.computation, &fusion.computation[fusion.computation.root]);
    let Op::Linalg(step) = root.op else { unreachable!("the root is a step") };
    let (mut e, mut b) = Elements::start(fusion);
    let mut arrays =
        Vec::from_iter(root.operands.iter().map(|&id| (e.whole_operand(id), &computation.array(id).dims[..])));
    let results = root.shape.arrays().into_iter().enumerate();
    arrays.extend(results.skip(step.updated).map(|(number, shape)| (e.output(number), &shape.dims[..])));
    let zero = b.bits(Prim::I64, 0);
    formula(&mut b, zero, |zero| {
        let mut arguments = Arguments { code: zero.code(), step, arrays: arrays.into_iter() };
        build(step.algorithm, &mut arguments);
        assert_eq!(arguments.arrays.len(), 0, "{} has arrays left over", step.algorithm.name());
        zero
    });
    let mut lowered = e.finish(b);
    // A panel has less left to do in each trip, and an iteration ends when it converges.
    lowered.launches[0].kernel.work_varies = true;
    lowered
}

fn build(algorithm: Algorithm, arguments: &mut Arguments) {
    match algorithm {
        Algorithm::CholeskyPanel => cholesky::panel(arguments),
        Algorithm::LuPanel => lu::panel(arguments),
        Algorithm::QrPanel => qr::panel(arguments),
        Algorithm::FormQ | Algorithm::MultiplyByQ | Algorithm::MultiplyByAdjointQ => qr::multiply(arguments),
        Algorithm::SolveStrips => solve::strips(arguments),
        Algorithm::SolveLower => solve::by_rows(arguments, true),
        Algorithm::SolveUpper => solve::by_rows(arguments, false),
        Algorithm::SolveLowerTransposed => solve::by_columns(arguments, true),
        Algorithm::SolveUpperTransposed => solve::by_columns(arguments, false),
        Algorithm::Tridiagonalise => tridiagonal::reduce(arguments),
        Algorithm::Bidiagonalise => bidiagonal::reduce(arguments),
        Algorithm::Bisect => bisection::greatest_eigenvalues(arguments),
        Algorithm::MergeTridiagonal => divide_and_conquer::merge(arguments, Spectrum::Eigenvalues),
        Algorithm::MergeBidiagonal => divide_and_conquer::merge(arguments, Spectrum::SingularValues),
        Algorithm::MixVectors => divide_and_conquer::mix_vectors(arguments),
        Algorithm::PivotedQr => pivoted_qr::factor(arguments),
        Algorithm::Isolate => balance::balance(arguments, false),
        Algorithm::Balance => balance::balance(arguments, true),
        Algorithm::Hessenberg => hessenberg::reduce(arguments),
        Algorithm::HessenbergEigenvalues => schur::iterate(arguments, false),
        Algorithm::Schur => schur::iterate(arguments, true),
        Algorithm::SchurEigenvectors => eigenvectors::back_substitute(arguments),
    }
}

/// A step's arrays, to be taken in order.
struct Arguments<'b, 'f> {
    code: Code<'b>,
    step: LinalgStep,
    arrays: std::vec::IntoIter<(BufferId, &'f [i64])>,
}

impl<'b> Arguments<'b, '_> {
    fn take<T: Element<'b>>(&mut self) -> Array<'b, T> {
        let mut next = || self.arrays.next().expect("another array");
        let (re, dims) = next();
        Array::new(self.code, re, (T::MAY_BE_COMPLEX && self.step.is_split).then(|| next().0), dims)
    }

    /// Arrays that are complex if the step's matrices are.
    fn numbers<const COUNT: usize>(&mut self) -> [Array<'b>; COUNT] {
        std::array::from_fn(|_| self.take())
    }

    /// Arrays of real numbers or of integers.
    fn terms<const COUNT: usize>(&mut self) -> [Array<'b, Term<'b>>; COUNT] {
        std::array::from_fn(|_| self.take())
    }

    /// An s32 scalar, which has no batch.
    fn counter(&mut self) -> Term<'b> {
        self.take::<Term>().position(0)
    }
}
