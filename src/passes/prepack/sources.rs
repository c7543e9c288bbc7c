//! Finds the arrays of which a contraction's operand is made, and sees each as a batch of matrices.
//!
//! A quantised operand has several: its integers, and perhaps a scale and a zero point for each group along the depth.

use super::layout::Layout;
use crate::hlo::indexing::rearranged_index;
use crate::hlo::{Computation, Contraction, MatrixDims, Op, Operand};
use crate::index::{Atom, Expr, Var, linearize};
use rustc_hash::FxHashSet;

/// A parameter of the fusion that has elements for each of the operand's columns, and several along its depth.
pub struct Source {
    pub parameter: usize,
    dims: Vec<i64>,
    matrix: MatrixDims,
}

impl Source {
    pub fn in_panels(&self, width: i64) -> Layout {
        Layout::new(&self.dims, &self.matrix, width)
    }
}

/// Those from which only views and elementwise operations lead to the operand, the largest first.
pub fn sources(body: &Computation, contraction: &Contraction, operand: Operand) -> Vec<Source> {
    /// Bounds the search.
    const MOST_ELEMENTS: usize = 100;
    let Some(matrix) = contraction.matrix_dims(operand) else { return Vec::new() };
    let dims = &contraction.shapes[operand].dims;
    let index = dims.iter().zip(0..).map(|(&size, id)| Expr::from(Var { id, low: 0, high: size - 1, lanes: 1 }));
    let (mut pending, mut seen) = (vec![(contraction.operands[operand], Vec::from_iter(index))], FxHashSet::default());
    let mut found: Vec<Source> = Vec::new();
    while let Some((id, index)) = pending.pop().filter(|_| seen.len() < MOST_ELEMENTS) {
        let inst = &body[id];
        if !seen.insert(id) {
            continue;
        }
        if let Op::Parameter(parameter) = inst.op {
            let shape = inst.shape.array();
            let digits = digits(&linearize(&index, &shape.dims), shape.element_count());
            found.extend(digits.and_then(|digits| as_source(parameter, &digits, &matrix, dims)));
        } else if inst.op.is_elementwise() || inst.op == Op::BitcastConvert {
            pending.extend(inst.operands.iter().map(|&operand| (operand, index.clone())));
        } else if let Some(&operand) = inst.operands.first() {
            pending.extend(rearranged_index(inst, &body.array(operand).dims, &index).map(|index| (operand, index)));
        }
    }
    found.sort_by_key(|source| (-source.dims.iter().product::<i64>(), source.parameter));
    found
}

/// A dimension of a source, which is one of the operand's or a part of it.
struct Digit {
    size: i64,
    dim: usize,
    /// How far the operand's coordinate moves for each step of this one.
    unit: i64,
}

/// The digits of an offset that takes each of `count` values, the most significant first.
fn digits(offset: &Expr, count: i64) -> Option<Vec<Digit>> {
    let mut terms = offset.terms().to_vec();
    terms.sort_by_key(|&(_, stride)| -stride);
    let (mut digits, mut left) = (Vec::new(), count);
    for (atom, stride) in terms {
        let ((dim, unit), size) = (part_of_coordinate(&atom)?, Expr::from(atom).high() + 1);
        left = Some(stride).filter(|stride| stride * size == left)?;
        digits.push(Digit { size, dim, unit });
    }
    (left == 1).then_some(digits)
}

fn part_of_coordinate(atom: &Atom) -> Option<(usize, i64)> {
    let (whole, divisor) = match atom {
        Atom::Var(var) => return Some((var.id as usize, 1)),
        Atom::Div(whole, divisor) => (whole, *divisor),
        Atom::Mod(whole, _) => (whole, 1),
    };
    let ([(inner, 1)], 0) = (whole.terms(), whole.constant_term()) else { return None };
    part_of_coordinate(inner).map(|(dim, unit)| (dim, unit * divisor))
}

fn as_source(parameter: usize, digits: &[Digit], operand: &MatrixDims, operand_dims: &[i64]) -> Option<Source> {
    let [batch, free, contracted] = [&operand.batch, &operand.free, &operand.contracted].map(|group| {
        let place = |digit: usize| group.iter().position(|&dim| dim == digits[digit].dim);
        let mut own = Vec::from_iter((0..digits.len()).filter(|&digit| place(digit).is_some()));
        own.sort_by_key(|&digit| (place(digit), -digits[digit].unit));
        own
    });
    let dims = Vec::from_iter(digits.iter().map(|digit| digit.size));
    let size = |dims: &[i64], group: &[usize]| group.iter().map(|&dim| dims[dim]).product::<i64>();
    (size(&dims, &free) == size(operand_dims, &operand.free) && !contracted.is_empty()).then_some(Source {
        parameter,
        dims,
        matrix: MatrixDims { batch, free, contracted },
    })
}
