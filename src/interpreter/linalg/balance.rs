//! Balancing: exact similarity transformations that make a matrix's eigenvalues easier to find.

use super::matrix::{Matrix, Number};
use std::ops::Range;

/// The balanced matrix is D^-1 P^T a P D.
pub struct Balancing {
    /// Which row and column of the original each one is.
    pub order: Vec<usize>,
    /// The diagonal of D, powers of two.
    pub scales: Vec<f64>,
}

pub fn balance<T: Number>(a: &mut Matrix<T>, with_scaling: bool) -> Balancing {
    let (order, coupled) = isolate_eigenvalues(a);
    Balancing { order, scales: equalise_norms(a, if with_scaling { coupled } else { 0..0 }) }
}

/// Permutes the matrix so that it is upper triangular but for one diagonal block. Gives the order and that block.
fn isolate_eigenvalues<T: Number>(a: &mut Matrix<T>) -> (Vec<usize>, Range<usize>) {
    let (mut order, mut block) = (Vec::from_iter(0..a.rows), 0..a.rows);
    let mut swap = |a: &mut Matrix<T>, first, second| {
        a.swap_rows(first, second);
        a.swap_columns(first, second);
        order.swap(first, second);
    };
    loop {
        let before = block.clone();
        for i in before.clone().rev() {
            if block.clone().all(|j| i == j || a[(i, j)] == T::ZERO) {
                block.end -= 1;
                swap(a, i, block.end);
            }
        }
        if block == before {
            break;
        }
    }
    loop {
        let before = block.clone();
        for j in before.clone() {
            if block.clone().all(|i| i == j || a[(i, j)] == T::ZERO) {
                swap(a, j, block.start);
                block.start += 1;
            }
        }
        if block == before {
            return (order, block);
        }
    }
}

/// Scales until each row of the block has about the norm of its column.
fn equalise_norms<T: Number>(a: &mut Matrix<T>, block: Range<usize>) -> Vec<f64> {
    // Keeps the elements outside the block, and the eigenvectors, finite.
    let widest = libm::scalbn(1.0, 500);
    let (mut scales, mut settled) = (vec![1.0; a.rows], false);
    while !std::mem::replace(&mut settled, true) {
        for i in block.clone() {
            let column = block.clone().fold(0.0, |norm: f64, k| norm.hypot(a[(k, i)].abs()));
            let row = block.clone().fold(0.0, |norm: f64, k| norm.hypot(a[(i, k)].abs()));
            let mut factor = 1.0;
            while 2.0 * column * factor < row / factor && scales[i] * factor < widest {
                factor *= 2.0;
            }
            while column * factor >= 2.0 * row / factor && scales[i] * factor > 1.0 / widest {
                factor /= 2.0;
            }
            if column.min(row) > 0.0 && column * factor + row / factor < 0.95 * (column + row) {
                for k in (0..a.rows).filter(|&k| k != i) {
                    (a[(k, i)], a[(i, k)]) = (a[(k, i)] * factor, a[(i, k)] / factor);
                }
                scales[i] *= factor;
                settled = false;
            }
        }
    }
    scales
}
